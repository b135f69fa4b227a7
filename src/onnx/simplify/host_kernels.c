/* The registry of host kernels, and what a user's kernel sees of its node. */
#include "base/layout.h"
#include "base/lock.h"
#include "call/module.h"
#include "onnx/format/onnx.h"
#include "onnx/simplify/pass.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct Registration {
    struct Registration *next;
    ow_host_kernel kernel;
    void *state;
    char names[]; /* the domain and the operator, each with its zero */
} Registration;

static Registration *registrations; /* under the library's lock */

static Registration **place_of(const char *domain, const char *op) {
    Registration **place = &registrations;
    while (*place && !(same_text((*place)->names, domain) &&
                       same_text((*place)->names + strlen(domain) + 1, op)))
        place = &(*place)->next;
    return place;
}

ow_status ow_register_host_kernel(const char *domain, const char *op, ow_host_kernel kernel,
                                  void *state, ow_error *error) {
    if (!domain || !op || !*op)
        return fail(error, OW_ERR_ARGUMENT, "ow_register_host_kernel: it needs a domain and an op");
    domain = plain_domain(domain);
    size_t domain_bytes = strlen(domain) + 1, op_bytes = strlen(op) + 1;
    size_t bytes = sizeof(Registration) + domain_bytes + op_bytes;
    Registration *added = kernel ? malloc(bytes) : NULL;
    if (kernel && !added) return fail_to_allocate(error, bytes);
    lock_library();
    Registration **place = place_of(domain, op), *before = *place;
    if (before) *place = before->next;
    if (added) {
        *added = (Registration){*place, kernel, state};
        memcpy(added->names, domain, domain_bytes);
        memcpy(added->names + domain_bytes, op, op_bytes);
        *place = added;
    }
    unlock_library();
    free(before);
    return OW_OK;
}

struct ow_node {
    const GraphNode *node;
    SharedTensor **inputs; /* row-major */
};

int ow_node_opset(const ow_node *node) {
    return node->node->opset;
}

int ow_node_input_count(const ow_node *node) {
    return node->node->inputs.count;
}

int ow_node_output_count(const ow_node *node) {
    return node->node->outputs.count;
}

const ow_tensor *ow_node_input(const ow_node *node, int position) {
    bool is_there = position >= 0 && node_input(node->node, position);
    return is_there ? &node->inputs[position]->tensor : NULL;
}

static const Attribute *attribute_named(const ow_node *node, const char *name) {
    static const Attribute none;
    const Attribute *attribute = name ? find_attribute(node->node->attributes, name) : NULL;
    return attribute ? attribute : &none;
}

const int64_t *ow_node_integers(const ow_node *node, const char *name, int *count) {
    const Attribute *attribute = attribute_named(node, name);
    if (count) *count = attribute->integers.count;
    return attribute->integers.items;
}

const float *ow_node_reals(const ow_node *node, const char *name, int *count) {
    const Attribute *attribute = attribute_named(node, name);
    if (count) *count = attribute->reals.count;
    return attribute->reals.items;
}

const char *ow_node_text(const ow_node *node, const char *name) {
    const Attribute *attribute = attribute_named(node, name);
    return attribute->kind == ATTRIBUTE_STRING ? attribute->texts.items[0].start : NULL;
}

const ow_tensor *ow_node_tensor(const ow_node *node, const char *name) {
    const Attribute *attribute = attribute_named(node, name);
    SharedTensor *stored = NULL;
    if (attribute->kind == ATTRIBUTE_TENSOR)
        open_weight(attribute->weights.items[0], &stored, NULL);
    return stored ? &stored->tensor : NULL;
}

static ow_status copy_of(Results *results, const ow_tensor *tensor, SharedTensor **copy) {
    TRY(shared_create(tensor->type, tensor->rank, tensor->shape, copy, results->error));
    copy_elements(&(*copy)->tensor, tensor);
    return OW_OK;
}

static ow_status open_inputs(Results *results, const ow_node *view) {
    for (int i = 0; i < view->node->inputs.count; i++) {
        const GraphValue *value = node_input(view->node, i);
        SharedTensor *stored = NULL;
        if (value && !value->weight)
            return fail(results->error, OW_ERR_UNSUPPORTED, "'%s' does not fit its type",
                        value->name);
        if (value && type_is_narrow(value->weight->type))
            return fail(results->error, OW_ERR_UNSUPPORTED, "a kernel cannot take %s",
                        ow_type_name(value->weight->type));
        if (value) TRY(open_weight(value->weight, &stored, results->error));
        if (stored && !is_row_major(&stored->tensor))
            TRY(copy_of(results, &stored->tensor, &view->inputs[i]));
        else
            view->inputs[i] = shared_retain(stored);
    }
    return OW_OK;
}

static ow_status check_size(const Machine *machine, const ow_tensor *tensor, ow_error *error) {
    if (!machine->most_bytes ||
        span_of(tensor).count <= machine->most_bytes / type_size(tensor->type))
        return OW_OK;
    return fail(error, OW_ERR_UNSUPPORTED, "%s would take more than %" PRId64 " bytes",
                describe_tensor(tensor).text, machine->most_bytes);
}

/* It is copied, as nothing says how long the memory of a view lasts. */
static ow_status accept_output(Results *results, const GraphValue *value, const ow_tensor *tensor) {
    TRY(tensor_check_readable(tensor, value->name, results->error));
    if (tensor->device != OW_CPU)
        return fail(results->error, OW_ERR_ARGUMENT, "its kernel left '%s' on a device",
                    value->name);
    TRY(check_size(&results->machine, tensor, results->error));
    SharedTensor *copy;
    TRY(copy_of(results, tensor, &copy));
    ow_status status = write_value(results, value, copy);
    shared_release(copy);
    return status;
}

static ow_fold_outcome outcome_of(ow_status status) {
    return status == OW_OK ? OW_FOLDED : status == OW_ERR_UNSUPPORTED ? OW_NOT_CHANGED : OW_FAILED;
}

static ow_fold_outcome ask_user(Results *results, ow_host_kernel kernel, void *state, ow_node *view,
                                ow_tensor *outputs) {
    ow_status status = open_inputs(results, view);
    if (status != OW_OK) return outcome_of(status);
    set_error(results->error, OW_ERR_UNSUPPORTED, "its kernel gave no reason");
    ow_fold_outcome outcome = kernel(view, outputs, state, results->error);
    results->error->message[sizeof results->error->message - 1] = 0;
    if (outcome != OW_FOLDED) return outcome == OW_NOT_CHANGED ? outcome : OW_FAILED;
    for (int i = 0; status == OW_OK && i < view->node->outputs.count; i++)
        if (node_output(view->node, i))
            status = accept_output(results, node_output(view->node, i), &outputs[i]);
    return outcome_of(status);
}

static ow_fold_outcome run_registered(Results *results, ow_host_kernel kernel, void *state,
                                      const GraphNode *node) {
    size_t inputs = (size_t)node->inputs.count, count = (size_t)node->outputs.count;
    ow_node view = {node, calloc(inputs + 1, sizeof(SharedTensor *))};
    ow_tensor *outputs = calloc(count, sizeof *outputs);
    ow_fold_outcome outcome =
        view.inputs && outputs
            ? ask_user(results, kernel, state, &view, outputs)
            : outcome_of(fail_to_allocate(results->error, count * sizeof *outputs));
    for (size_t i = 0; outputs && i < count; i++) ow_tensor_release(&outputs[i]);
    for (size_t i = 0; view.inputs && i < inputs; i++) shared_release(view.inputs[i]);
    free(outputs);
    free(view.inputs);
    return outcome;
}

static ow_status refuse_foreign(const GraphNode *node, ow_error *error) {
    const char *kind = *node->domain ? NULL : exclusion_of(node->op);
    if (kind) return fail(error, OW_ERR_UNSUPPORTED, "opweld leaves out this kind (%s)", kind);
    return fail(error, OW_ERR_UNSUPPORTED, "there is no kernel for %s",
                rule_for(node) || node->function ? "a node within it" : "this operator");
}

/* A sparse weight can stand for more than any memory holds. */
static ow_status check_inputs(const Results *results, const GraphNode *node) {
    EACH(value, node->inputs) {
        const Weight *weight = *value ? (*value)->weight : NULL;
        if (weight && weight->count * type_size(weight->type) > results->machine.most_bytes)
            return fail(results->error, OW_ERR_UNSUPPORTED, "'%s' is too large to make dense",
                        (*value)->name);
    }
    return OW_OK;
}

ow_fold_outcome run_host_kernel(Results *results, const GraphNode *node) {
    lock_library();
    const Registration *found = node->own ? NULL : *place_of(node->domain, node->op);
    ow_host_kernel kernel = found ? found->kernel : NULL;
    void *state = found ? found->state : NULL;
    unlock_library();
    if (check_inputs(results, node) != OW_OK) return OW_NOT_CHANGED;
    return kernel ? run_registered(results, kernel, state, node)
                  : outcome_of(can_run(node) ? evaluate_node(results, node)
                                             : refuse_foreign(node, results->error));
}
