/* Finds what a gradient would lose, from the text alone. It follows the parameters' values from
 * name to name, into calls too. Conditions, subscripts and casts to integers end such a path with a
 * gradient of exactly 0. A bitcast has no derivative at all, so a path through it to an output is
 * an error:
 *
 *     y[i] = bitcast(0x5f3759df - (bitcast(x[i], i32) >> 1), f32)
 *                                  ^ */
#include "lang/gradient.h"

#include <string.h>

/* What a value depends on. */
typedef struct Flow {
    bool varies;      /* smoothly, with a parameter whose gradient is wanted */
    const Node *loss; /* on one of those by way of this node, which passes no gradient; or NULL */
    const Definition *owner;
} Flow;

/* An operator, as one chain of calls reaches it. */
typedef struct Instance {
    Context *context;
    const Definition *definition;
    Table flows, callees; /* by name, and by call */
    bool *has_changed;
} Instance;

static Flow joined(Flow left, Flow right) {
    Flow both = left.loss ? left : right;
    both.varies = left.varies || right.varies;
    return both;
}

static Flow *flow_named(Instance *instance, const char *name) {
    const void **slot = table_slot(instance->context, &instance->flows, name, strlen(name));
    if (!*slot) *slot = NEW(instance->context, Flow);
    return (Flow *)*slot;
}

static Flow *operand_flow(Instance *instance, int position) {
    return flow_named(instance, instance->definition->operands.items[position].name->name);
}

static void add_flow(Instance *instance, Flow *flow, Flow more) {
    *instance->has_changed |= (more.varies && !flow->varies) || (more.loss && !flow->loss);
    *flow = joined(*flow, more);
}

static Instance *callee_of(Instance *caller, const void *call, const Definition *definition) {
    const void **slot = table_slot(caller->context, &caller->callees, &call, sizeof call);
    Instance callee = {caller->context, definition, .has_changed = caller->has_changed};
    if (!*slot) *slot = duplicate(caller->context, &callee, sizeof callee);
    return (Instance *)*slot;
}

static void follow_block(Instance *instance, StatementList block);
static void follow_body(Instance *instance, const Instance *caller, const Node *call);

/* What all the outputs of a gradient's operator depend on. */
static Flow follow_origin(Instance *instance) {
    const Definition *of = instance->definition->gradient->of;
    Instance *origin = callee_of(instance, of, of);
    for (int i = 0; i < of->parameter_count; i++)
        add_flow(origin, operand_flow(origin, i), *operand_flow(instance, i));
    follow_body(origin, NULL, NULL);
    Flow all = {0};
    for (int i = of->parameter_count; i < instance->definition->gradient->seed_end; i++)
        all = joined(all, *operand_flow(origin, instance->definition->gradient->origins[i]));
    return all;
}

bool detaches(const Definition *definition) {
    if (!definition->pullback) return false;
    EACH(statement, definition->pullback->statements)
        if (statement->kind >= STATEMENT_CALL || statement->value->kind != NODE_NUMBER ||
            statement->value->number.bits)
            return false;
    return true;
}

static bool has_own_gradient(const Definition *definition, int parameter) {
    const Definition *pullback = definition->pullback;
    for (int i = pullback->parameter_count; i < pullback->operands.count; i++)
        if (definition->pullback_origins->origins[i] == parameter) return true;
    return false;
}

/* The outputs of a gradient, or of an operator with one of its user's, take all the inputs. */
static void follow_body(Instance *instance, const Instance *caller, const Node *call) {
    const Definition *definition = instance->definition;
    if (!definition->gradient && !definition->pullback) {
        follow_block(instance, definition->statements);
        return;
    }
    if (detaches(definition)) return;
    Flow all = definition->gradient ? follow_origin(instance) : (Flow){0};
    for (int i = 0; i < definition->parameter_count; i++) {
        const Operand *parameter = &definition->operands.items[i];
        Flow own = *operand_flow(instance, i);
        if (own.varies && definition->pullback && may_be_float(definition, parameter) &&
            !has_own_gradient(definition, i))
            own = caller ? (Flow){.loss = call->callee->arguments[i], .owner = caller->definition}
                         : (Flow){.loss = parameter->name, .owner = definition};
        all = joined(all, own);
    }
    for (int i = 0; i < definition->operands.count; i++)
        if (operand_is_written(&definition->operands.items[i]))
            add_flow(instance, operand_flow(instance, i), all);
}

static Flow follow_value(Instance *instance, const Node *node);

static Instance *follow_call(Instance *instance, const Node *call) {
    const Definition *definition = call->callee->definition;
    const Node *const *arguments = call->callee->arguments;
    Instance *callee = callee_of(instance, call, definition);
    for (int i = 0; i < definition->parameter_count; i++)
        if (arguments[i])
            add_flow(callee, operand_flow(callee, i), follow_value(instance, arguments[i]));
    follow_body(callee, instance, call);
    for (int i = 0; i < definition->parameter_count; i++)
        if (arguments[i] && definition->operands.items[i].kind == OW_PARAMETER_MUTABLE)
            add_flow(instance, flow_named(instance, arguments[i]->name), *operand_flow(callee, i));
    return callee;
}

static bool may_name_float(const Definition *definition, const char *type) {
    EACH(variable, definition->type_variables)
        if (same_text(variable->name->name, type)) return variable->constraint != INTEGER_TYPE;
    return type_is_float(ow_type_from_name(type));
}

static Flow follow_value(Instance *instance, const Node *node) {
    if (node->callee)
        return *operand_flow(follow_call(instance, node),
                             node->callee->definition->parameter_count);
    if (node->kind == NODE_NAME || node->kind == NODE_ACCESS)
        return *flow_named(instance, node->name);
    bool has_operation = node->kind == NODE_APPLY || node->kind == NODE_REDUCE;
    if (node->kind == NODE_LOCATE || node->kind == NODE_ARGNTH ||
        (has_operation && (operation_compares(node->op) || operation_is_logical(node->op))))
        return (Flow){0};
    Flow flow = {0};
    for (int i = node->kind == NODE_WHERE; i < node->children.count; i++)
        flow = joined(flow, follow_value(instance, child(node, i)));
    if (node->kind == NODE_BITCAST && flow.varies)
        return (Flow){.loss = node, .owner = instance->definition};
    if ((node->kind == NODE_CAST && !may_name_float(instance->definition, node->name)) ||
        (has_operation && node->op >= OP_FLOOR && node->op <= OP_ROUND))
        flow.varies = false;
    return flow;
}

static void follow_block(Instance *instance, StatementList block) {
    EACH(statement, block) {
        follow_block(instance, statement->body);
        follow_block(instance, statement->otherwise);
        if (statement->kind > STATEMENT_CALL) continue;
        Instance *callee =
            statement->kind == STATEMENT_CALL ? follow_call(instance, statement->value) : NULL;
        for (int i = 0; i < statement->targets.count; i++)
            add_flow(instance, flow_named(instance, statement->targets.items[i]->name),
                     callee ? *operand_flow(callee, callee->definition->parameter_count + i)
                            : follow_value(instance, statement->value));
    }
}

void check_differentiable(Context *context, const Definition *gradient) {
    if (tokens_written_out(gradient) > MOST_TOKENS)
        raise_at(context, gradient->source, gradient->name->position, OW_ERR_SYNTAX,
                 "%.200s is too long: an operator has at most %d names, numbers and marks",
                 gradient->name->name, MOST_TOKENS);
    bool has_changed = true;
    Instance instance = {context, gradient, .has_changed = &has_changed};
    for (int i = gradient->parameter_count; i < gradient->operands.count; i++)
        operand_flow(&instance, gradient->gradient->origins[i])->varies = true;
    Flow flow = {0};
    while (has_changed) { /* a loop takes values back to earlier statements */
        has_changed = false;
        flow = follow_origin(&instance);
    }
    if (!flow.loss) return;
    raise_at(context, flow.owner->source, flow.loss->position, OW_ERR_TYPE, "%s",
             flow.loss->kind == NODE_BITCAST
                 ? "a bitcast cannot be differentiated, and a result depends on a parameter by way "
                   "of this one; put it in an operator with a gradient of its own, or leave that "
                   "parameter out with wrt"
                 : "this scalar's gradient is needed, but the operator's own gradient has no "
                   "result for it; add one, or leave that parameter out with wrt");
}

uint32_t varied_operands(Context *context, const Definition *definition, uint32_t wrt) {
    bool has_changed = true;
    Instance instance = {context, definition, .has_changed = &has_changed};
    for (int i = 0; i < definition->parameter_count; i++)
        operand_flow(&instance, i)->varies = wrt >> i & 1;
    while (has_changed) {
        has_changed = false;
        follow_body(&instance, NULL, NULL);
    }
    uint32_t varied = 0;
    for (int i = 0; i < definition->operands.count; i++) {
        const Flow *flow = operand_flow(&instance, i);
        varied |= (uint32_t)(flow->varies || flow->loss) << i;
    }
    return varied;
}
