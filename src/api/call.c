#include "api/binding.h"
#include "api/module.h"
#include "base/memory.h"
#include "runtime/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The call is large, so only the parts in use are cleared. End it, whatever this returns. */
static ow_status start_call(Call *call, const ow_operator *op, const ow_argument *arguments,
                            int count, ow_error *error) {
    call->definition = op->definition;
    call->error = error;
    call->symbol_count = 0;
    memset(call->signature.types, 0, sizeof call->signature.types);
    for (int i = 0; i < op->definition->operands.count; i++) {
        call->signature.operands[i] = (OperandClass){0};
        call->slots[i] = (Slot){0};
    }
    TRY(match_arguments(call, arguments, count));
    TRY(choose_types(call));
    TRY(bind_values(call));
    return check_memory(call);
}

static void end_call(Call *call) {
    for (int i = 0; i < call->definition->parameter_count; i++)
        memory_release(call->slots[i].converted);
}

static Request request_of(const Call *call) {
    return (Request){call->definition, &call->signature, call->symbols, call->symbol_count};
}

static ow_status create_result(const Frame *frame, int slot, ow_tensor *result, ow_error *error) {
    const PlanBuffer *buffer = &frame->variant->plan->buffers.items[slot];
    int64_t shape[OW_MAX_RANK];
    for (int d = 0; d < buffer->shape.count; d++)
        shape[d] = frame->registers[buffer->shape.items[d]];
    return ow_tensor_create(buffer->type, buffer->shape.count, shape, result, error);
}

/* `results` changes only on success, as the caller may have given an output in that very place. */
static ow_status run_call(Call *call, Frame *frame, ow_tensor *results) {
    int first = call->definition->parameter_count;
    int count = call->definition->operands.count - first;
    ow_tensor created[OW_MAX_OPERANDS];
    ow_status status = OW_OK;
    for (int i = 0; i < first + count; i++) frame->buffers[i] = call->slots[i].data;
    for (int i = 0; i < count; i++) {
        created[i].owner = NULL;
        if (call->slots[first + i].tensor || status != OW_OK) continue;
        status = results ? create_result(frame, first + i, &created[i], call->error)
                         : REFUSE(call, OW_ERR_ARGUMENT, "results is NULL, and %s has no output",
                                  operand_name(call, first + i));
        frame->buffers[first + i] = created[i].owner;
    }
    if (status == OW_OK) status = run_plan(frame, call->error);
    for (int i = 0; results && i < count; i++) {
        const ow_tensor *given = call->slots[first + i].tensor;
        if (status != OW_OK) {
            ow_tensor_release(&created[i]);
        } else if (given != &results[i]) {
            results[i] = given ? *given : created[i];
            results[i].owner = created[i].owner;
        }
    }
    return status;
}

typedef struct Profile {
    ow_profile_row *rows;
    int count;
} Profile;

static void fill_profile(Profile *profile, const Frame *frame) {
    const Plan *plan = frame->variant->plan;
    for (int i = 0; i < plan->steps.count; i++) {
        const Step *step = &plan->steps.items[i];
        if (step->kind == STEP_CHECK) continue;
        ow_profile_row *row = &profile->rows[profile->count++];
        snprintf(row->title, sizeof row->title, "%s", step->title ? step->title : "(evaluated)");
        row->seconds = frame->seconds[i];
        if (step->kind != STEP_LAUNCH) continue;
        row->bytes = frame->registers[step->traffic];
        row->operations = frame->registers[step->operations];
    }
}

/* The memory comes first, as a call that fails must have written nothing. */
static ow_status run_profiled(Call *call, Frame *frame, ow_tensor *results, Profile *profile) {
    size_t room = (size_t)frame->variant->plan->steps.count + 1;
    profile->rows = calloc(room, sizeof *profile->rows);
    if (!profile->rows) return fail_to_allocate(call->error, room * sizeof *profile->rows);
    frame->seconds = calloc(room, sizeof *frame->seconds);
    if (!frame->seconds) return fail_to_allocate(call->error, room * sizeof *frame->seconds);
    ow_status status = run_call(call, frame, results);
    if (status == OW_OK) fill_profile(profile, frame);
    free(frame->seconds);
    return status;
}

/* `profile` may be NULL. */
static ow_status call_operator(ow_operator *op, const ow_argument *arguments, int argument_count,
                               ow_tensor *results, Profile *profile, ow_error *error) {
    Call call;
    call.needs_data = true;
    ow_status status = start_call(&call, op, arguments, argument_count, error);
    if (status == OW_OK) {
        Frame frame;
        Request request = request_of(&call);
        status = open_frame(&frame, &op->variants, &request, error);
        if (status == OW_OK)
            status = profile ? run_profiled(&call, &frame, results, profile)
                             : run_call(&call, &frame, results);
        close_frame(&frame);
    }
    end_call(&call);
    return status;
}

ow_status ow_call(ow_operator *op, const ow_argument *arguments, int argument_count,
                  ow_tensor *results, ow_error *error) {
    if (!op) return fail(error, OW_ERR_ARGUMENT, "ow_call: the operator is NULL");
    return call_operator(op, arguments, argument_count, results, NULL, error);
}

ow_status ow_profile(ow_operator *op, const ow_argument *arguments, int argument_count,
                     ow_tensor *results, ow_profile_row **rows, int *row_count, ow_error *error) {
    if (rows) *rows = NULL;
    if (row_count) *row_count = 0;
    if (!op || !rows || !row_count)
        return fail(error, OW_ERR_ARGUMENT, "ow_profile: op, rows or row_count is NULL");
    Profile profile = {0};
    ow_status status = call_operator(op, arguments, argument_count, results, &profile, error);
    if (status == OW_OK)
        *rows = profile.rows;
    else
        free(profile.rows);
    *row_count = profile.count;
    return status;
}

typedef struct Explanation {
    Request request;
    Settings settings;
    const char *form;
    char **text;
} Explanation;

static void explain(Context *context, void *state) {
    Explanation *job = state;
    const char *text = explain_call(context, &job->request, &job->settings.target, job->form);
    size_t bytes = strlen(text) + 1;
    *job->text = malloc(bytes);
    if (!*job->text)
        raise_error(context, OW_ERR_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
    memcpy(*job->text, text, bytes);
}

ow_status ow_explain(ow_operator *op, const ow_argument *arguments, int argument_count,
                     const char *form, char **text, ow_error *error) {
    if (text) *text = NULL;
    if (!op || !form || !text)
        return fail(error, OW_ERR_ARGUMENT, "ow_explain: op, form or text is NULL");
    Explanation job = {.form = form, .text = text};
    TRY(read_settings(&job.settings, error));
    Call call;
    call.needs_data = false;
    Arena arena = {0};
    ow_status status = start_call(&call, op, arguments, argument_count, error);
    job.request = request_of(&call);
    if (status == OW_OK) status = context_run(&arena, error, explain, &job);
    arena_free(&arena);
    end_call(&call);
    return status;
}
