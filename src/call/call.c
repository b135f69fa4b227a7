#include "base/memory.h"
#include "call/allocator.h"
#include "call/execute.h"
#include "call/locations.h"
#include "call/module.h"
#include "runtime/settings.h"

#include <stdlib.h>
#include <string.h>

/* The call is large, so only the parts in use are cleared. */
static ow_status start_types(Call *call, const ow_operator *op, const ow_argument *arguments,
                             int count, ow_error *error) {
    call->definition = op->definition;
    call->error = error;
    call->symbol_count = 0;
    call->on_devices = 0;
    memset(call->signature.types, 0, sizeof call->signature.types);
    for (int i = 0; i < op->definition->operands.count; i++) {
        call->signature.operands[i] = (OperandClass){0};
        call->slots[i] = (Slot){0};
    }
    TRY(match_arguments(call, arguments, count));
    return choose_types(call);
}

ow_status choose_signature(const ow_operator *op, const ow_argument *arguments, int argument_count,
                           Signature *signature, ow_error *error) {
    Call call;
    call.needs_data = false;
    TRY(start_types(&call, op, arguments, argument_count, error));
    *signature = call.signature;
    return OW_OK;
}

ow_status start_call(Call *call, const ow_operator *op, const ow_argument *arguments, int count,
                     ow_error *error) {
    TRY(start_types(call, op, arguments, count, error));
    TRY(bind_values(call));
    return check_memory(call);
}

void end_call(Call *call) {
    for (int i = 0; i < call->definition->parameter_count; i++)
        memory_release(call->slots[i].converted);
}

/* `results` changes only on success, as the caller may have given an output in that very place. */
static void hand_over(Execution *execution, ow_tensor *results, bool has_succeeded) {
    const Call *call = execution->call;
    int first = call->definition->parameter_count;
    for (int i = 0; i < call->definition->operands.count - first; i++) {
        const ow_tensor *given = call->slots[first + i].tensor;
        ow_tensor *created = &execution->created[i];
        if (!has_succeeded) {
            ow_tensor_release(created);
        } else if (given != &results[i]) {
            results[i] = given ? *given : *created;
            results[i].owner = created->owner;
        }
    }
}

typedef struct CallOptions {
    Profile *profile; /* or NULL */
    bool evaluates;
    int64_t *budget;
    Allocator *allocator;
    bool *lacks_kernels;
} CallOptions;

static ow_status run_call(Call *call, ow_operator *op, ow_tensor *results, CallOptions options) {
    Device *chosen = NULL;
    bool stays_on_host = options.evaluates || options.lacks_kernels;
    if (!call->on_devices && !stays_on_host) TRY(device_for_host_tensors(&chosen, call->error));
    Execution execution; /* large, like the call */
    execution.call = call;
    execution.variants = &op->variants;
    execution.profile = options.profile;
    execution.evaluates = options.evaluates;
    execution.budget = options.budget;
    execution.allocator = options.allocator;
    execution.lacks_kernels = options.lacks_kernels;
    execution.may_create = results != NULL;
    execution.location = (Location){0};
    for (int i = call->definition->parameter_count; i < call->definition->operands.count; i++)
        execution.created[i - call->definition->parameter_count].owner = NULL;
    ow_status status =
        chosen || call->on_devices ? execute_with_devices(&execution, chosen) : execute(&execution);
    if (results) hand_over(&execution, results, status == OW_OK);
    return status;
}

static ow_status call_operator(ow_operator *op, const ow_argument *arguments, int argument_count,
                               ow_tensor *results, CallOptions options, ow_error *error) {
    Call call;
    call.needs_data = true;
    ow_status status = start_call(&call, op, arguments, argument_count, error);
    if (status == OW_OK) status = run_call(&call, op, results, options);
    end_call(&call);
    return status;
}

ow_status ow_call(ow_operator *op, const ow_argument *arguments, int argument_count,
                  ow_tensor *results, ow_error *error) {
    if (!op) return fail(error, OW_ERR_ARGUMENT, "ow_call: the operator is NULL");
    return call_operator(op, arguments, argument_count, results, (CallOptions){0}, error);
}

ow_status call_with_allocator(ow_operator *op, const ow_argument *arguments, int argument_count,
                              ow_tensor *results, Allocator *allocator, ow_error *error) {
    return call_operator(op, arguments, argument_count, results,
                         (CallOptions){.allocator = allocator}, error);
}

ow_status evaluate_call(ow_operator *op, const ow_argument *arguments, int argument_count,
                        int64_t *budget, ow_error *error) {
    CallOptions options = {.evaluates = true};
    options.budget = budget;
    return call_operator(op, arguments, argument_count, NULL, options, error);
}

ow_status call_if_compiled(ow_operator *op, const ow_argument *arguments, int argument_count,
                           bool *lacks_kernels, ow_error *error) {
    *lacks_kernels = false;
    return call_operator(op, arguments, argument_count, NULL,
                         (CallOptions){.lacks_kernels = lacks_kernels}, error);
}

ow_status ow_profile(ow_operator *op, const ow_argument *arguments, int argument_count,
                     ow_tensor *results, ow_profile_row **rows, int *row_count, ow_error *error) {
    if (rows) *rows = NULL;
    if (row_count) *row_count = 0;
    if (!op || !rows || !row_count)
        return fail(error, OW_ERR_ARGUMENT, "ow_profile: op, rows or row_count is NULL");
    Profile profile = {0};
    ow_status status =
        call_operator(op, arguments, argument_count, results, (CallOptions){&profile}, error);
    return end_profile(&profile, status, rows, row_count);
}

bool is_source_form(const char *form) {
    return same_text(form, "c") || same_text(form, "cuda") || same_text(form, "opencl");
}

typedef struct Explanation {
    Request request;
    Settings settings;
    const char *form;
    char **text;
} Explanation;

void hand_over_text(Context *context, const char *text, char **copy) {
    if (!(*copy = strdup(text)))
        pass_on(context, fail_to_allocate(context->error, strlen(text) + 1));
}

static void explain(Context *context, void *state) {
    Explanation *job = state;
    hand_over_text(context, explain_call(context, &job->request, &job->settings.target, job->form),
                   job->text);
}

Target explained_target(const char *form, ow_device device, Target processor) {
    if (same_text(form, "c")) device = OW_CPU;
    if (same_text(form, "cuda")) device = OW_CUDA;
    if (same_text(form, "opencl")) device = OW_OPENCL;
    return device == OW_CPU ? processor : gpu_target(typical_gpu(device), &processor);
}

static ow_status explain_bound(Call *call, Explanation *job) {
    ow_device device = call->on_devices ? leading_tensor(call)->device : job->settings.device;
    job->settings.target = explained_target(job->form, device, job->settings.target);
    if (is_gpu(&job->settings.target)) set_alignments(call);
    job->request = request_of(call);
    Arena arena = {0};
    ow_status status = context_run(&arena, call->error, explain, job);
    arena_free(&arena);
    return status;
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
    ow_status status = start_call(&call, op, arguments, argument_count, error);
    if (status == OW_OK) status = explain_bound(&call, &job);
    end_call(&call);
    return status;
}
