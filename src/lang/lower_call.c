/* A call is written out in place: the callee's statements, in a scope of their own, on the caller's
 * tensors. */
#include "lang/lowering.h"

#include <inttypes.h>

typedef struct Call {
    Lowering *caller, *callee;
    const Definition *definition;
    const Node *const *arguments;
    const View **given; /* by operand; for a result, the tensor that is to take it, if any */
} Call;

static const char *operand_name(const Call *call, int position) {
    return call->definition->operands.items[position].name->name;
}

const View *named_tensor(const Lowering *lowering, const Node *argument) {
    const Binding *binding = argument->kind == NODE_NAME ? look_up(lowering, argument->name) : NULL;
    if (!binding || (binding->constant && !is_constant_table(lowering, argument))) return NULL;
    return binding->view;
}

static bool is_whole_tensor(const Lowering *lowering, const Node *node) {
    return node->kind == NODE_CALL || is_view(node) || named_tensor(lowering, node);
}

static void bind_size_argument(const Call *call, int position) {
    Lowering *caller = call->caller;
    const Operand *parameter = &call->definition->operands.items[position];
    const Node *node = call->arguments[position];
    Lowering *owner = node ? caller : call->callee;
    if (!node) node = parameter->fallback;
    if (node->kind == NODE_NUMBER && node->number.type != OW_I64)
        reject(owner, node, OW_ERR_TYPE, "%s takes integers, not %s", parameter->name->name,
               quote(owner, node));
    SizeList sizes =
        lower_sizes(owner, node->kind == NODE_LIST ? node->children : (NodeList){&node, 1, 0}, 0);
    if (sizes.count > OW_MAX_RANK)
        reject(owner, node, OW_ERR_SHAPE, "%s takes at most %d sizes", parameter->name->name,
               OW_MAX_RANK);
    EACH(size, sizes) {
        check_size_length(owner, node, *size);
        if (parameter->kind != OW_PARAMETER_INT && !guard_at_least(caller->ir, *size, 0))
            reject(owner, node, OW_ERR_SHAPE, "%s cannot be negative, but has %" PRId64,
                   parameter->name->name, (*size)->hint);
    }
    bind_name(call->callee, parameter->name->name)->sizes = sizes;
}

static const Expr *only_element(const Call *call, int position) {
    Lowering *caller = call->caller;
    const View *view = call->given[position];
    SizeList zeros = {0};
    EACH(extent, view->shape) {
        if (!guard_equals(caller->ir, *extent, 1))
            reject(caller, call->arguments[position], OW_ERR_SHAPE,
                   "%s must be a number or have one element, but is %s",
                   operand_name(call, position), show_shape(caller, view->type, view->shape));
        PUSH(caller->context, zeros, size_constant(caller->ir, 0));
    }
    settle(caller, view->storage);
    return view_load(caller, view, zeros, NULL);
}

/* A value is worked out once, before the callee runs. */
static const View *store_value(const Call *call, int position, ow_type type) {
    const Node *node = call->arguments[position];
    const Expr *value;
    Typing typing = {0};
    if (call->given[position]) {
        typing = view_typing(call->given[position]);
        value = only_element(call, position);
    } else if (node) {
        typing = infer_type(call->caller, node);
        ow_type own = typing.type;
        value = lower_value(call->caller, node, own == OW_AUTO ? type : own);
        if (own != OW_AUTO) value = expr_cast(call->caller->ir, own, value);
    } else {
        value =
            lower_value(call->callee, call->definition->operands.items[position].fallback, type);
    }
    if (typing.type != OW_AUTO) check_loss(call->caller, node, typing, type);
    const View *scalar = store_scalar(call->caller, operand_name(call, position), type, value);
    scalar->storage->is_default = typing.is_default && type == type_or_default(typing);
    scalar->storage->loss = typing.loss;
    return scalar;
}

/* The first other parameter, up to `end`, that is given the same memory; -1 if there is none. */
static int find_alias(const Call *call, int position, int end, bool must_be_written) {
    for (int i = 0; i < end; i++) {
        bool counts = !must_be_written || operand_is_written(&call->definition->operands.items[i]);
        if (i != position && counts && call->given[i] &&
            call->given[i]->storage == call->given[position]->storage)
            return i;
    }
    return -1;
}

/* All inputs act as if they were read first. */
static void separate_from_written(const Call *call, int position) {
    const View *view = call->given[position];
    int written = find_alias(call, position, call->definition->parameter_count, true);
    if (written < 0) return;
    if (operand_is_written(&call->definition->operands.items[position]))
        reject(call->caller, call->arguments[written], OW_ERR_ARGUMENT,
               "%s and %s are the same tensor, and both are written", operand_name(call, position),
               operand_name(call, written));
    View *copy = new_tensor(call->caller, operand_name(call, position), view->type, view->shape);
    copy_view(call->caller, copy, view);
    call->given[position] = copy;
}

static void pass_arguments(const Call *call, const ow_type *types) {
    const Definition *definition = call->definition;
    for (int i = 0; i < definition->parameter_count; i++) {
        const Operand *parameter = &definition->operands.items[i];
        if (!operand_has_memory(parameter))
            bind_size_argument(call, i);
        else if (!call->given[i] || parameter->kind == OW_PARAMETER_SCALAR)
            call->given[i] = store_value(call, i, types[i]);
        else
            separate_from_written(call, i);
        if (parameter->type != OW_AUTO) call->given[i]->storage->is_default = false;
    }
    bind_parameters(call->callee, call->given);
}

/* The callee takes its result for zeros, so only a tensor that still is can take it directly. */
static void place_result(const Call *call, int position, ow_type type, const Node *target) {
    Lowering *caller = call->caller;
    const Operand *result = &call->definition->operands.items[position];
    const View *view = call->given[position];
    SizeList shape = result_shape(call->callee, result, type, view);
    bool is_direct = view && view->storage->is_unwritten && view->storage->home == caller->stages &&
                     find_alias(call, position, position, false) < 0;
    if (!is_direct) view = new_tensor(caller, target->name, type, shape);
    bind_result(call->callee, result, view);
}

Lowering *start_callee(const Lowering *caller, const Node *call, const Definition *definition) {
    Lowering *callee = duplicate(caller->context, caller, sizeof *caller);
    callee->definition = definition;
    callee->scope = names_new(caller->context);
    callee->caller = caller;
    callee->call = call;
    callee->quotients = (Table){0};
    callee->in_sum = false;
    callee->recurrence = NULL;
    callee->indices.capacity = 0; /* so that the caller's list stays as it is */
    return callee;
}

static Call start_call(Lowering *caller, const Node *node) {
    const Definition *definition = node->callee->definition;
    return (Call){caller, start_callee(caller, node, definition), definition,
                  node->callee->arguments,
                  NEW_ARRAY(caller->context, const View *, definition->operands.count)};
}

/* Returns the results. `targets` has a name for each, or none at all. */
static const View *const *unroll(Lowering *caller, const Node *node, NodeList targets) {
    Mark mark = enter_scope(caller, node);
    Call call = start_call(caller, node);
    const Definition *definition = call.definition;
    int first_result = definition->parameter_count;
    for (int i = 0; i < first_result; i++) {
        const Node *argument = call.arguments[i];
        if (argument && operand_has_memory(&definition->operands.items[i]) &&
            is_whole_tensor(caller, argument))
            call.given[i] = lower_view(caller, argument);
    }
    for (int i = 0; i < targets.count; i++) {
        const Binding *output = look_up(caller, targets.items[i]->name);
        call.given[first_result + i] = output ? output->view : NULL;
    }
    const ow_type *types = bind_call_types(caller, call.callee, call.given);
    pass_arguments(&call, types);
    for (int i = first_result; i < definition->operands.count; i++)
        place_result(&call, i, types[i], targets.count ? targets.items[i - first_result] : node);
    lower_body(call.callee);
    for (int i = first_result; i < definition->operands.count; i++)
        call.given[i] = look_up(call.callee, operand_name(&call, i))->view;
    leave_scope(caller, mark);
    return call.given + first_result;
}

const View *lower_call(Lowering *lowering, const Node *call) {
    return unroll(lowering, call, (NodeList){0})[0];
}

static bool is_scalar_function(const Definition *definition) {
    EACH(operand, definition->operands)
        if (operand->shape.count > 0 || operand->kind == OW_PARAMETER_MUTABLE) return false;
    return definition->operands.count == definition->parameter_count + 1;
}

void lower_call_statement(Lowering *lowering, const Statement *statement) {
    /* `t = f(x[i])` in a loop is as fast as a call in a formula. */
    if (lowering->loop_count > 0 && is_scalar_function(statement->value->callee->definition) &&
        !look_up(lowering, statement->targets.items[0]->name)) {
        const char *name = statement->targets.items[0]->name;
        const Expr *value = lower_scalar_call(lowering, statement->value);
        const View *result = store_scalar(lowering, name, value->type, value);
        bind_name(lowering, name)->view = result;
        return;
    }
    const View *const *results = unroll(lowering, statement->value, statement->targets);
    EACH(target, statement->targets) {
        const View *result = *results++;
        const Binding *output = look_up(lowering, (*target)->name);
        if (!output)
            bind_name(lowering, (*target)->name)->view = result;
        else if (output->view->storage != result->storage)
            copy_view(lowering, output->view, result);
    }
}
