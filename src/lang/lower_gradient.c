/* Lowers what autodiff needs. An operator that is differentiated works on copies of its arguments,
 * so that each is a tensor of its own, however they overlap or are viewed. See Derivation and
 * PullbackRole in ir/stages.h. */
#include "lang/gradient.h"
#include "lang/lowering.h"

static const char *name_at(const Definition *definition, int position) {
    return definition->operands.items[position].name->name;
}

static const View *view_at(const Lowering *lowering, int position) {
    return look_up(lowering, name_at(lowering->definition, position))->view;
}

static const View *new_like(Lowering *lowering, const char *name, const View *model) {
    View *view = new_tensor(lowering, name, model->type, model->shape);
    view->segments = model->segments;
    return view;
}

static const View *copy_of(Lowering *lowering, const char *name, const View *source) {
    const View *copy = new_like(lowering, name, source);
    copy_view(lowering, copy, source);
    return copy;
}

static ow_type operand_type(const Lowering *lowering, const Operand *operand) {
    if (operand->type_variable < 0) return operand->type;
    return named_type(
        lowering, lowering->definition->type_variables.items[operand->type_variable].name->name);
}

/* Writes an operator out in the place of another, from which it takes its types and sizes. `views`
 * has its parameters, and gets its results. */
static void lower_in_place_of(Lowering *model, const Definition *definition, const View **views,
                              int more_gradients) {
    Lowering *callee = start_callee(model, model->call, definition);
    callee->caller = model->caller;
    callee->gradient_depth += more_gradients;
    EACH(variable, definition->type_variables)
        bind_name(callee, variable->name->name)->type = named_type(model, variable->name->name);
    for (int i = 0; i < definition->parameter_count; i++)
        if (!views[i])
            bind_name(callee, name_at(definition, i))->sizes =
                look_up(model, name_at(definition, i))->sizes;
    bind_parameters(callee, views);
    for (int i = definition->parameter_count; i < definition->operands.count; i++) {
        const Operand *result = &definition->operands.items[i];
        ow_type type = operand_type(callee, result);
        views[i] = new_tensor(callee, result->name->name, type,
                              result_shape(callee, result, type, views[i]));
        bind_result(callee, result, views[i]);
    }
    lower_body(callee);
    end_statement(callee);
}

/* ---- A call of a gradient ---- */

static GradientPair pair_of(const View *value, const View *gradient) {
    return (GradientPair){value->storage->buffer, gradient->storage->buffer};
}

/* A seed that is one number, repeated in that shape; else NULL. */
static const View *repeated_seed(Lowering *lowering, int position, SizeList shape) {
    const View *seed = view_at(lowering, position);
    if (seed->shape.count &&
        lowering->definition->operands.items[position].kind != OW_PARAMETER_SCALAR)
        return NULL;
    int *axes = NEW_ARRAY(lowering->context, int, seed->shape.count);
    for (int d = 0; d < seed->shape.count; d++) axes[d] = -1;
    return new_view(lowering, seed, shape, axes);
}

/* It has its output's shape, or is one number for all elements. */
static const View *seed_for(Lowering *lowering, int position, const View *output) {
    const Definition *definition = lowering->definition;
    const View *seed = view_at(lowering, position);
    const View *repeated = repeated_seed(lowering, position, output->shape);
    if (repeated) return repeated;
    bool fits = seed->shape.count == output->shape.count;
    for (int d = 0; fits && d < seed->shape.count; d++)
        fits = guard_holds(lowering->ir, seed->shape.items[d], IS_EQUAL, output->shape.items[d]);
    if (!fits)
        reject(lowering, definition->operands.items[position].name, OW_ERR_SHAPE,
               "%s is %s, but %s is %s", name_at(definition, position),
               show_shape(lowering, seed->type, seed->shape),
               name_at(definition->gradient->of, definition->gradient->origins[position]),
               show_shape(lowering, output->type, output->shape));
    View *alike = duplicate(lowering->context, seed, sizeof *seed);
    alike->shape = output->shape;
    return alike;
}

/* Nothing stores it yet. */
static const View *gradient_of(Lowering *lowering, int result, const View *input) {
    const Operand *operand = &lowering->definition->operands.items[result];
    if (!type_is_float(input->type))
        reject(lowering, operand->name, OW_ERR_TYPE,
               "%s is %s, which has no gradient; leave it out with wrt",
               name_at(lowering->definition, lowering->definition->gradient->origins[result]),
               ow_type_name(input->type));
    return view_of(lowering,
                   add_temporary(lowering->program, operand->name->name, input->type, input->shape),
                   false);
}

/* The stages from `start` on become the body of one. */
static void wrap(Lowering *lowering, int start, const Derivation *derivation) {
    StageList *stages = lowering->stages;
    Stage whole = {.derivation = derivation};
    for (int i = start; i < stages->count; i++)
        PUSH(lowering->context, whole.body, stages->items[i]);
    stages->count = start;
    PUSH(lowering->context, *stages, whole);
    lowering->program->has_gradients = true;
}

void lower_gradient(Lowering *lowering) {
    Context *context = lowering->context;
    const Definition *definition = lowering->definition, *of = definition->gradient->of;
    const int *origins = definition->gradient->origins, seed_end = definition->gradient->seed_end;
    const View *inputs[OW_MAX_OPERANDS] = {0}, *views[OW_MAX_OPERANDS] = {0};
    for (int i = 0; i < definition->parameter_count; i++)
        if (view_at(lowering, i)) settle(lowering, view_at(lowering, i)->storage);
    end_statement(lowering);
    int start = lowering->stages->count;
    Derivation *derivation = NEW(context, Derivation);
    derivation->first_slot = lowering->program->buffers.count;
    if (seed_end < definition->parameter_count)
        derivation->saved = view_at(lowering, seed_end)->storage->buffer;

    for (int i = 0; i < of->parameter_count; i++)
        if (view_at(lowering, i))
            views[i] = inputs[i] = copy_of(lowering, name_at(of, i), view_at(lowering, i));
    derivation->first = lowering->stages->count - start;
    for (int i = 0; i < of->parameter_count; i++)
        if (inputs[i] && of->operands.items[i].kind == OW_PARAMETER_MUTABLE)
            views[i] = copy_of(lowering, name_at(of, i), inputs[i]);
    lower_in_place_of(lowering, of, views, 1);
    for (int i = of->parameter_count; i < seed_end; i++) {
        const View *output = views[origins[i]];
        if (!type_is_float(output->type)) continue;
        const View *seed = copy_of(lowering, name_at(definition, i), seed_for(lowering, i, output));
        const View *number = repeated_seed(lowering, i, (SizeList){0});
        GradientPair pair = pair_of(output, seed);
        if (number && seed_end - of->parameter_count > 1)
            pair.number = copy_of(lowering, name_at(definition, i), number)->storage->buffer;
        PUSH(context, derivation->outputs, pair);
    }
    derivation->end = lowering->stages->count - start;

    for (int i = definition->parameter_count; i < definition->operands.count; i++) {
        const View *gradient = gradient_of(lowering, i, inputs[origins[i]]);
        PUSH(context, derivation->inputs, pair_of(inputs[origins[i]], gradient));
        copy_view(lowering, view_at(lowering, i), gradient);
    }
    wrap(lowering, start, derivation);
}

/* ---- A gradient of the user's ---- */

/* Adds a stage with that role, unless the view is empty. */
static const View *add_link(Lowering *lowering, PullbackRole role, const char *name,
                            const View *value, const View *gradient) {
    Ir *ir = lowering->ir;
    SizeList domain = indices_over(ir, value->shape);
    const Expr *element = view_load(lowering, value, domain, NULL);
    ow_type wide = wide_type(value->type);
    if (gradient)
        element = expr_apply(ir, OP_ADD, expr_cast(ir, wide, element),
                             expr_cast(ir, wide, view_load(lowering, gradient, domain, NULL)));
    Stage link = temporary_stage(lowering->program, name, domain, element);
    link.pullback_role = type_is_float(value->type) ? role : PULLBACK_STEP;
    if (!domain_is_empty(ir, domain)) PUSH(lowering->context, *lowering->stages, link);
    return view_of(lowering, link.target->buffer, false);
}

/* A derivation hands its mark on once it is expanded. */
static void mark_pullback(StageList stages) {
    EACH(stage, stages) {
        if (stage->target || stage->derivation)
            stage->pullback_depth++;
        else
            mark_pullback(stage->body);
    }
}

static void lower_pullback(Lowering *lowering, const View *const *inputs,
                           const View *const *outputs) {
    const Definition *of = lowering->definition, *pullback = of->pullback;
    const int *origins = of->pullback_origins->origins;
    const View *views[OW_MAX_OPERANDS] = {0};
    int start = lowering->stages->count;
    for (int i = 0; i < pullback->operands.count; i++)
        views[i] = i < of->parameter_count || i >= pullback->parameter_count
                       ? inputs[origins[i]]
                       : add_link(lowering, PULLBACK_SEED, name_at(pullback, i),
                                  outputs[origins[i]], NULL);
    lower_in_place_of(lowering, pullback, views, -1);
    for (int i = pullback->parameter_count; i < pullback->operands.count; i++)
        if (type_is_float(views[i]->type) && !detaches(of))
            add_link(lowering, PULLBACK_DELIVER, name_at(pullback, i), inputs[origins[i]],
                     views[i]);
    mark_pullback((StageList){lowering->stages->items + start, lowering->stages->count - start});
}

void lower_with_pullback(Lowering *lowering) {
    const Definition *definition = lowering->definition;
    const View *given[OW_MAX_OPERANDS] = {0}, *inputs[OW_MAX_OPERANDS] = {0};
    const View *outputs[OW_MAX_OPERANDS] = {0};
    for (int i = 0; i < definition->operands.count; i++) {
        const char *name = name_at(definition, i);
        if (!(given[i] = view_at(lowering, i))) continue;
        if (i < definition->parameter_count) inputs[i] = copy_of(lowering, name, given[i]);
        if (operand_is_written(&definition->operands.items[i]))
            outputs[i] =
                inputs[i] ? copy_of(lowering, name, inputs[i]) : new_like(lowering, name, given[i]);
        look_up(lowering, name)->view = outputs[i] ? outputs[i] : inputs[i];
    }
    lower_as_written(lowering);
    lower_pullback(lowering, inputs, outputs);
    for (int i = 0; i < definition->operands.count; i++) {
        if (outputs[i]) copy_view(lowering, given[i], outputs[i]);
        look_up(lowering, name_at(definition, i))->view = given[i];
    }
}
