/* Runs one region after another, and carries their tensors from each to the next. */
#include "compile/region.h"

#include "base/layout.h"
#include "base/memory.h"
#include "base/progress.h"
#include "runtime/owned.h"
#include "runtime/processor.h"
#include "runtime/transfer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct Value {
    ow_tensor tensor;
    bool is_owned;
    const char *on_host; /* its elements, unless they are only on a device */
    char *downloaded;    /* the same, if they have been brought from there */
} Value;

/* The arguments of one call. The values are by slot, so those of the constants are NULL. */
typedef struct Arguments {
    int64_t *symbols;
    Value **values;
    const char **on_host;
    int capacity; /* of each */
} Arguments;

typedef struct Caller {
    Lookup lookup; /* first, as its hooks get its address */
    Example example;
    RegionRun *run;
    Region *region;
    Arguments now, next;
} Caller;

/* ---- Values ---- */

static void free_value(Value *value) {
    if (!value) return;
    if (value->is_owned) ow_tensor_release(&value->tensor);
    memory_release(value->downloaded);
    free(value);
}

static void clear_arguments(Arguments *arguments) {
    for (int i = 0; i < arguments->capacity; i++) {
        free_value(arguments->values[i]);
        arguments->values[i] = NULL;
    }
}

static ow_status reserve_arguments(Arguments *arguments, int count, ow_error *error) {
    if (count <= arguments->capacity && arguments->symbols) return OW_OK;
    size_t each = (size_t)count + 16, old = (size_t)arguments->capacity;
    int64_t *room = calloc(3 * each, sizeof(int64_t));
    if (!room) return fail_to_allocate(error, 3 * each * sizeof(int64_t));
    Arguments larger = {room, (Value **)(void *)(room + each),
                        (const char **)(void *)(room + 2 * each), (int)each};
    for (size_t i = 0; i < old; i++) larger.values[i] = arguments->values[i];
    free(arguments->symbols);
    *arguments = larger;
    return OW_OK;
}

static ow_status new_value(Value **value, ow_error *error) {
    *value = malloc(sizeof **value);
    if (!*value) return fail_to_allocate(error, sizeof **value);
    (*value)->is_owned = false;
    (*value)->on_host = (*value)->downloaded = NULL;
    return OW_OK;
}

static ow_status download_operand(Lookup *lookup, int slot, ow_error *error) {
    const Caller *caller = (Caller *)lookup;
    Value *value = caller->now.values[slot];
    if (!value) return fail(error, OW_ERR_ARGUMENT, "only a run can tell which plan comes next");
    Location location = caller->run->location;
    int64_t bytes = span_of(&value->tensor).high;
    if (!value->downloaded && !(value->downloaded = memory_acquire((size_t)bytes)))
        return fail_to_allocate(error, (size_t)bytes);
    TRY(read_bytes(value->downloaded, (Spot){location, &value->tensor}, bytes, error));
    lookup->operands[slot] = value->on_host = value->downloaded;
    return OW_OK;
}

/* A feed goes to the device when a kernel first needs it. */
static ow_status upload_value(Value *value, Location location, ow_error *error) {
    ow_tensor remote;
    const ow_tensor *local = &value->tensor;
    int64_t bytes = span_of(local).high;
    TRY(create_at(location, local->type, local->rank, local->shape, &remote, error));
    value->tensor = remote;
    value->is_owned = true;
    return upload(location, address_in(&remote, 0), value->on_host, bytes, error);
}

/* ---- Planning ---- */

static bool read_operand(Context *context, Example *example, const Reading *reading,
                         Bits *element) {
    Caller *caller = (Caller *)(void *)((char *)example - offsetof(Caller, example));
    int slot = reading->operand->slot;
    const Value *value = caller->now.values[slot];
    ow_type type = reading->operand->type;
    if (!value) pass_on(context, download_operand(&caller->lookup, slot, context->error));
    if (reading->offset < 0 || reading->offset > span_of(&value->tensor).high - type_size(type))
        return false;
    if (!value->on_host)
        raise_unless_ok(context, download_operand(&caller->lookup, slot, context->error));
    *element = scalar_load(type, value->on_host + reading->offset);
    return true;
}

static const Plan *plan_region(Context *context, Lookup *lookup, const Target *target,
                               Usage *usage) {
    Caller *caller = (Caller *)lookup;
    (void)usage;
    RegionRun *run = caller->run;
    const Plan *plan =
        specialize(context, caller->region, &caller->example, target, target).compiled.plan;
    if (run->look_ahead && plan_last_step(plan)->callee) {
        raise_unless_ok(context, run->look_ahead(run->state, context->error));
        run->look_ahead = NULL;
    }
    return plan;
}

/* ---- One call ---- */

/* Of a result or a temporary. */
static double bytes_of(const Frame *frame, int slot) {
    const Plan *plan = frame->executable->plan;
    const PlanBuffer *buffer = &plan->buffers.items[slot];
    if (slot >= plan->operand_count) return (double)frame->registers[buffer->bytes];
    double bytes = type_size(buffer->type);
    EACH(extent, buffer->shape) bytes *= (double)frame->registers[*extent];
    return bytes;
}

static int largest_buffer(const Frame *frame) {
    const Plan *plan = frame->executable->plan;
    int largest = -1;
    for (int slot = first_result(plan); slot < plan->buffers.count; slot++)
        if (largest < 0 || bytes_of(frame, slot) > bytes_of(frame, largest)) largest = slot;
    return largest;
}

/* A temporary's name is that of a node's output, and then a number after a #. */
static ow_status blame_largest(const Frame *frame, ow_status status, ow_error *error) {
    int slot = largest_buffer(frame);
    if (slot < 0) return status;
    const char *name = frame->executable->plan->buffers.items[slot].name, *end = strrchr(name, '#');
    ow_error cause = *error;
    return fail(error, status, "the node that gives '%.*s': %s", end ? (int)(end - name) : 200,
                name, cause.message);
}

static ow_status check_limit(const RegionRun *run, const Frame *frame) {
    int slot = run->limits.bytes ? largest_buffer(frame) : -1;
    if (slot < 0 || bytes_of(frame, slot) <= (double)run->limits.bytes) return OW_OK;
    return fail(run->error, OW_ERR_UNSUPPORTED, "it would take more than %" PRId64 " bytes",
                run->limits.bytes);
}

/* Linux grants more memory than it has, and kills the process that then touches it. */
static ow_status check_memory(const Caller *caller, const Frame *frame) {
    enum { SURELY_USABLE = 256 << 20 };
    const Plan *plan = frame->executable->plan;
    double bytes = (double)frame->registers[plan->space_bytes[IN_WORKSPACE]];
    for (int slot = first_result(plan); slot < plan->operand_count; slot++)
        bytes += bytes_of(frame, slot);
    if (bytes < SURELY_USABLE || caller->run->location.device) return OW_OK;
    for (int slot = 0; slot < caller->region->operand_count; slot++)
        if (caller->now.values[slot]->is_owned)
            bytes += (double)span_of(&caller->now.values[slot]->tensor).high;
    double usable = usable_memory();
    if (bytes <= usable) return OW_OK;
    return fail(caller->run->error, OW_ERR_MEMORY,
                "out of memory: %.0f bytes are needed at once, but there are only %.0f", bytes,
                usable);
}

bool suits_kernels(const ow_tensor *tensor, Location location) {
    const Device *device = location.device;
    bool is_there = device
                        ? tensor->device == device->kind && tensor->device_index == device->index &&
                              (uintptr_t)tensor->data % WIDEST_ACCESS == 0
                        : tensor->device == OW_CPU;
    return is_there && is_row_major(tensor);
}

/* The caller's tensor that a result can be stored in, or NULL. */
static const ow_tensor *target_for(const RegionRun *run, const Frame *frame, int slot) {
    const Plan *plan = frame->executable->plan;
    const Step *exit = plan_last_step(plan);
    for (int i = 0; run->targets && !exit->callee && i < exit->buffers.count; i++) {
        const ow_tensor *target = run->targets[i];
        if (!target || exit->buffers.items[i] != slot) continue;
        int64_t shape[OW_MAX_RANK];
        int rank = result_shape_in(frame, slot, shape);
        if (target->type == plan->buffers.items[slot].type && target->rank == rank &&
            memcmp(target->shape, shape, sizeof *shape * (size_t)rank) == 0 &&
            suits_kernels(target, run->location))
            return target;
    }
    return NULL;
}

static ow_status create_results(Caller *caller, Frame *frame) {
    const RegionRun *run = caller->run;
    const Plan *plan = frame->executable->plan;
    TRY(check_memory(caller, frame));
    TRY(reserve_arguments(&caller->now, plan->operand_count, run->error));
    for (int slot = first_result(plan); slot < plan->operand_count; slot++) {
        int64_t shape[OW_MAX_RANK];
        int rank = result_shape_in(frame, slot, shape);
        TRY(new_value(&caller->now.values[slot], run->error));
        Value *value = caller->now.values[slot];
        const ow_tensor *target = target_for(run, frame, slot);
        if (target)
            value->tensor = *target;
        else
            TRY(create_at(run->location, plan->buffers.items[slot].type, rank, shape,
                          &value->tensor, run->error));
        value->is_owned = !target;
        if (!run->location.device) value->on_host = value->tensor.data;
    }
    return OW_OK;
}

static ow_status begin_uses(const Caller *caller, Frame *frame) {
    const RegionRun *run = caller->run;
    const Plan *plan = frame->executable->plan;
    for (int slot = 0; slot < plan->operand_count; slot++) {
        Value *value = caller->now.values[slot];
        if (!value || !plan->buffers.items[slot].is_used) continue;
        if (run->location.device) {
            if (value->tensor.device == OW_CPU) TRY(upload_value(value, run->location, run->error));
            TRY(begin_use(&value->tensor, run->location, 0, run->error));
        }
        set_address(frame, slot, address_in(&value->tensor, 0));
    }
    return OW_OK;
}

static ow_status end_uses(const Caller *caller, const Plan *plan, ow_status status) {
    const RegionRun *run = caller->run;
    for (int slot = 0; run->location.device && slot < plan->operand_count; slot++) {
        const Value *value = caller->now.values[slot];
        if (!value || !plan->buffers.items[slot].is_used) continue;
        bool is_written = value->is_owned || slot >= first_result(plan);
        ow_status ended =
            end_use(&value->tensor, run->location, is_written ? EFFECT_WRITTEN : EFFECT_NONE,
                    status == OW_OK ? run->error : NULL);
        if (status == OW_OK) status = ended;
    }
    return status;
}

static ow_status check_capacity(RegionRun *run, const Frame *frame) {
    int length = frame->executable->plan->cache_length;
    if (length < 0 ||
        frame->registers[length] <= frame->registers[frame->executable->plan->capacity])
        return OW_OK;
    run->needed_capacity = frame->registers[length];
    return fail(run->error, OW_ERR_MEMORY, "the state's caches are full");
}

static ow_status take_steps(Caller *caller, Frame *frame) {
    RegionRun *run = caller->run;
    TRY(check_capacity(run, frame));
    frame->budget = run->limits.operations;
    if (run->profile) TRY(profile_frame(run->profile, frame, run->error));
    TRY(check_limit(run, frame));
    ow_status status = create_results(caller, frame);
    if (status != OW_OK) return blame_largest(frame, status, run->error);
    status = begin_uses(caller, frame);
    if (status == OW_OK) status = run_plan(frame, run->location, run->error);
    status = end_uses(caller, frame->executable->plan, status);
    return status == OW_ERR_MEMORY ? blame_largest(frame, status, run->error) : status;
}

static void return_outputs(Caller *caller, const Frame *frame, const Step *exit,
                           ow_tensor *outputs) {
    for (int i = 0; i < exit->buffers.count; i++) {
        Value *value = caller->now.values[exit->buffers.items[i]];
        outputs[i] = value->tensor;
        if (!value->is_owned) outputs[i].owner = NULL;
        value->is_owned = false;
    }
    for (int i = 0; i < exit->sizes.count; i++)
        caller->run->lengths[i] = frame->registers[exit->sizes.items[i]];
    caller->region = NULL;
}

static ow_status pass_arguments(Caller *caller, const Frame *frame, const Step *call) {
    Arguments *next = &caller->next;
    int count = call->buffers.count > call->sizes.count ? call->buffers.count : call->sizes.count;
    TRY(reserve_arguments(next, count, caller->run->error));
    for (int i = 0; i < call->sizes.count; i++)
        next->symbols[i] = frame->registers[call->sizes.items[i]];
    for (int i = 0; i < call->buffers.count; i++) {
        Value **value = &caller->now.values[call->buffers.items[i]];
        next->values[i] = *value;
        *value = NULL;
    }
    clear_arguments(&caller->now);
    Arguments emptied = caller->now;
    caller->now = *next;
    *next = emptied;
    caller->region = call->callee;
    return OW_OK;
}

/* Changes from a general variant to that of the call's class of sizes, if it has one. */
static ow_status prefer_class(Caller *caller, Frame *frame) {
    SizeClass size_class;
    if (!find_class(frame->executable->plan, frame->registers, &size_class)) return OW_OK;
    Lookup general = caller->lookup;
    caller->lookup.purpose.is_optional = true;
    caller->lookup.signature = caller->example.size_class = &size_class;
    caller->lookup.signature_bytes = sizeof size_class;
    close_frame(frame);
    ow_status status = open_frame(frame, &caller->lookup, caller->run->error);
    caller->lookup = general;
    caller->example.size_class = NULL;
    if (status != OW_OK || !variant_of(frame)->lacks_kernels) return status;
    close_frame(frame);
    return open_frame(frame, &caller->lookup, caller->run->error);
}

/* Close the frame, whatever this returns. */
static ow_status find_variant(Caller *caller, Frame *frame) {
    RegionRun *run = caller->run;
    Region *region = caller->region;
    Arguments *now = &caller->now;
    for (int i = 0; i < region->operand_count; i++)
        now->on_host[i] = now->values[i] ? now->values[i]->on_host : NULL;
    caller->lookup = (Lookup){&region->variants,
                              {run->location.device, .evaluates = run->evaluates},
                              .signature = "",
                              .symbols = now->symbols,
                              .symbol_count = region->sizes.count,
                              .make_plan = plan_region,
                              .family = region->family,
                              .operands = now->on_host,
                              .download = download_operand};
    caller->example = (Example){now->symbols, read_operand};
    TRY(open_frame(frame, &caller->lookup, run->error));
    return prefer_class(caller, frame);
}

static ow_status call_region(Caller *caller, ow_tensor *outputs) {
    Frame frame;
    ow_status status = find_variant(caller, &frame);
    caller->run->culprit = caller->example.culprit;
    if (status == OW_OK) status = take_steps(caller, &frame);
    if (status == OW_OK) {
        const Step *exit = plan_last_step(frame.executable->plan);
        if (exit->callee)
            status = pass_arguments(caller, &frame, exit);
        else
            return_outputs(caller, &frame, exit, outputs);
    }
    close_frame(&frame);
    return status;
}

static ow_status borrow_operand(Value **value, const ow_tensor *operand, ow_error *error) {
    TRY(new_value(value, error));
    (*value)->tensor = *operand;
    if (operand->device == OW_CPU) (*value)->on_host = operand->data;
    return OW_OK;
}

static ow_status call_all(Caller *caller, const int64_t *symbols, const ow_tensor *operands,
                          ow_tensor *outputs) {
    const Region *first = caller->region;
    const RegionRun *run = caller->run;
    Arguments *now = &caller->now;
    TRY(reserve_arguments(now, first->sizes.count + first->operand_count, run->error));
    for (int i = 0; i < first->sizes.count; i++) now->symbols[i] = symbols[i];
    for (int i = 0; i < first->operand_count; i++)
        TRY(borrow_operand(&now->values[i], &operands[i], run->error));
    for (int64_t calls = 1;; calls++) {
        TRY(call_region(caller, outputs));
        if (!caller->region) return OW_OK;
        TRY(check_interruption(run->error));
        if (calls == run->limits.calls)
            return fail(run->error, OW_ERR_UNSUPPORTED, "it takes more than %" PRId64 " steps",
                        calls);
    }
}

ow_status run_region(RegionRun *run, Region *region, const int64_t *symbols,
                     const ow_tensor *operands, ow_tensor *outputs) {
    Caller caller = {.run = run, .region = region};
    ow_status status = call_all(&caller, symbols, operands, outputs);
    clear_arguments(&caller.now);
    free(caller.now.symbols);
    free(caller.next.symbols);
    return status;
}

ow_status prepare_region(RegionRun *run, Region *region, const int64_t *symbols,
                         const ow_tensor *operands) {
    enum { MOST_CALLS = 64 }; /* a loop would go on */
    Caller caller = {.run = run, .region = region};
    ow_status status =
        reserve_arguments(&caller.now, region->sizes.count + region->operand_count, run->error);
    for (int i = 0; status == OW_OK && i < region->sizes.count; i++)
        caller.now.symbols[i] = symbols[i];
    for (int i = 0; status == OW_OK && i < region->operand_count; i++)
        if (operands[i].data)
            status = borrow_operand(&caller.now.values[i], &operands[i], run->error);
    for (int calls = 0; status == OW_OK && caller.region && calls < MOST_CALLS; calls++) {
        Frame frame;
        status = find_variant(&caller, &frame);
        const Plan *plan = status == OW_OK ? frame.executable->plan : NULL;
        caller.region = NULL;
        if (plan && plan_last_step(plan)->callee) {
            status = reserve_arguments(&caller.now, plan->operand_count, run->error);
            if (status == OW_OK) status = pass_arguments(&caller, &frame, plan_last_step(plan));
        }
        close_frame(&frame);
    }
    clear_arguments(&caller.now);
    free(caller.now.symbols);
    free(caller.next.symbols);
    return status;
}
