#include "api/planned.h"

#include "base/layout.h"
#include "base/memory.h"
#include "runtime/workspace.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct Preparation {
    Frame frame; /* first, as the hook gets its address */
    const Planned *planned;
} Preparation;

static int first_constant(const Planned *planned) {
    const Plan *plan = planned->variant->plan;
    return plan->operand_count - plan->result_count - planned->constants.count;
}

static void place_constants(const Planned *planned, Frame *frame) {
    char **place = frame->buffers + first_constant(planned);
    EACH(stored, planned->constants) *place++ = (*stored)->tensor.data;
    place_buffers(frame, IN_PREPARED, planned->prepared);
}

/* The file still has the pages, should they be needed again. */
static void drop_pages(const Model *model, const ow_tensor *tensor) {
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    Span span = span_of(tensor);
    uintptr_t start = (uintptr_t)pointer_at(tensor->data, span.low),
              end = (uintptr_t)pointer_at(tensor->data, span.high);
    EACH(mapping, model->mappings)
        if (!mapping->bytes.is_allocated &&
            start - (uintptr_t)mapping->bytes.start < mapping->bytes.length)
            madvise(pointer_at(tensor->data, span.low - (int64_t)(start % page)),
                    end - start + start % page, MADV_DONTNEED);
}

/* Otherwise each packed weight would be in memory twice. */
static void drop_sources(Frame *frame, const Step *step) {
    const Planned *planned = ((Preparation *)frame)->planned;
    EACH(slot, step->buffers) {
        int position = *slot - first_constant(planned);
        if (planned->model && position >= 0 && position < planned->constants.count)
            drop_pages(planned->model, &planned->constants.items[position]->tensor);
    }
}

static ow_status compute_constants(Planned *planned, Frame *frame, ow_error *error) {
    size_t bytes = planned->prepared_bytes = (size_t)space_bytes(frame, IN_PREPARED);
    if (!(planned->prepared = memory_acquire(bytes))) return fail_to_allocate(error, bytes);
    memory_clear(planned->prepared, bytes); /* its gaps may be written to a file */
    Scratch scratch = measure_scratch(frame);
    bytes = bytes_with_scratch(frame, IN_SCAFFOLD, scratch);
    char *scaffold = memory_acquire(bytes);
    if (!scaffold) return fail_to_allocate(error, bytes);
    scratch.memory = scaffold + space_bytes(frame, IN_SCAFFOLD);
    scratch.after_step = drop_sources;
    place_constants(planned, frame);
    place_buffers(frame, IN_SCAFFOLD, scaffold);
    ow_status status = run_phase(frame, ONCE, &scratch, error);
    memory_release(scaffold);
    return status;
}

typedef struct Keeping {
    Planned *planned;
    const Weld *weld;
} Keeping;

static void keep_weld(Context *context, void *state) {
    Planned *planned = ((Keeping *)state)->planned;
    const Weld *weld = ((Keeping *)state)->weld;
    planned->inputs = duplicate(context, weld->subject.inputs,
                                sizeof(Shaped) * (size_t)weld->subject.input_count);
    EACH(size, weld->sizes)
        PUSH(context, planned->sizes, (FreeSize){NULL, size->input, size->dimension});
    EACH(tie, weld->ties) PUSH(context, planned->ties, *tie);
    EACH(stored, weld->welding.constants) {
        PUSH(context, planned->constants, *stored);
        shared_retain(*stored);
    }
}

void prepare_plan(Weld *weld, const Model *model, const Plan *plan, const Settings *settings,
                  Phase least, Planned **planned) {
    Context *context = weld->context;
    Planned *made = *planned = calloc(1, sizeof *made);
    if (!made) pass_on(context, fail_to_allocate(context->error, sizeof *made));
    made->users = 1;
    made->model = model;
    raise_unless_ok(context,
                    context_run(&made->arena, context->error, keep_weld, &(Keeping){made, weld}));
    adopt_plan(context, plan, settings, least, &made->variant);
    int64_t *symbols = NEW_ARRAY(context, int64_t, plan->symbol_count);
    EACH(symbol, weld->size_symbols) symbols[(*symbol)->slot] = (*symbol)->hint;
    Preparation preparation = {.planned = made};
    bool fits;
    ow_status status =
        open_frame_of(&preparation.frame, made->variant, symbols, &fits, context->error);
    if (status == OW_OK)
        status = fits ? compute_constants(made, &preparation.frame, context->error)
                      : fail(context->error, OW_ERR_SHAPE, "the sizes overflow 64 bits");
    close_frame(&preparation.frame);
    raise_unless_ok(context, status);
}

void share_prepared(Planned *planned, Planned *other) {
    if (planned->lender || planned->prepared_bytes != other->prepared_bytes ||
        memcmp(planned->prepared, other->prepared, other->prepared_bytes) != 0)
        return;
    memory_release(planned->prepared);
    planned->prepared = other->prepared;
    (planned->lender = other)->users++;
}

void release_planned(Planned *planned) {
    if (!planned || atomic_fetch_sub(&planned->users, 1) != 1) return;
    free_workspaces(planned);
    EACH(stored, planned->constants) shared_release(*stored);
    if (!planned->lender) memory_release(planned->prepared);
    release_planned(planned->lender);
    release_variant(planned->variant);
    arena_free(&planned->arena);
    free(planned);
}

static ow_status run_in(Workspace *workspace, Frame *frame, Scratch scratch, ow_error *error) {
    size_t symbol_bytes = sizeof(int64_t) * (size_t)frame->variant->plan->symbol_count;
    place_buffers(frame, IN_WORKSPACE, workspace->memory);
    scratch.memory = workspace->memory + space_bytes(frame, IN_WORKSPACE);
    if (!workspace->has_sizes || memcmp(workspace->symbols, frame->registers, symbol_bytes) != 0) {
        workspace->has_sizes = false;
        TRY(run_phase(frame, EACH_SIZE, &scratch, error));
        memcpy(workspace->symbols, frame->registers, symbol_bytes);
        workspace->has_sizes = true;
    }
    return run_phase(frame, EACH_CALL, &scratch, error);
}

static ow_status run_with_outputs(Planned *planned, Frame *frame, ow_error *error) {
    Scratch scratch = measure_scratch(frame);
    size_t bytes = bytes_with_scratch(frame, IN_WORKSPACE, scratch);
    Workspace *workspace = take_workspace(planned, bytes, planned->sizes.count);
    if (!workspace) return fail_to_allocate(error, bytes);
    place_constants(planned, frame);
    ow_status status = run_in(workspace, frame, scratch, error);
    keep_workspace(workspace);
    return status;
}

static ow_status create_output(Frame *frame, int slot, ow_tensor *output, ow_error *error) {
    const PlanBuffer *buffer = &frame->variant->plan->buffers.items[slot];
    int64_t shape[OW_MAX_RANK];
    for (int d = 0; d < buffer->shape.count; d++)
        shape[d] = frame->registers[buffer->shape.items[d]];
    TRY(ow_tensor_create(buffer->type, buffer->shape.count, shape, output, error));
    frame->buffers[slot] = output->data;
    return OW_OK;
}

ow_status run_planned(Planned *planned, Frame *frame, ow_tensor *outputs, ow_error *error) {
    const Plan *plan = frame->variant->plan;
    ow_status status = OW_OK;
    int count = 0;
    while (status == OW_OK && count < plan->result_count) {
        status = create_output(frame, plan->operand_count - plan->result_count + count,
                               &outputs[count], error);
        count += status == OW_OK;
    }
    if (status == OW_OK) status = run_with_outputs(planned, frame, error);
    while (status != OW_OK && count > 0) ow_tensor_release(&outputs[--count]);
    return status;
}
