/* Constant shapes are bound as a call binds them. Symbols have no hints to guard here, so the
 * caller joins those that a name or a run stands for. */
#include "lang/infer_shapes.h"

#include "lang/lowering.h"

#include <inttypes.h>

typedef struct Inferred {
    const Definition *definition;
    const Signature *signature;
    SizeList *shapes;
    IntList lengths[OW_MAX_OPERANDS]; /* the dimensions of each item of a parameter's shape */
    bool is_measured;
} Inferred;

/* Binds the types and the parameters that have no memory. */
static Lowering open_scope(Ir *ir, const Definition *definition, const Signature *signature,
                           const SizeList *shapes) {
    Lowering lowering =
        start_lowering(duplicate(ir->context, &(Program){.ir = ir}, sizeof(Program)), definition);
    for (int i = 0; i < definition->type_variables.count; i++)
        bind_name(&lowering, definition->type_variables.items[i].name->name)->type =
            signature->types[i];
    for (int i = 0; i < definition->parameter_count; i++)
        if (!operand_has_memory(&definition->operands.items[i]))
            bind_name(&lowering, definition->operands.items[i].name->name)->sizes = shapes[i];
    return lowering;
}

static void bind_tensors(Lowering *lowering, const Signature *signature, const SizeList *shapes) {
    const View *given[OW_MAX_OPERANDS] = {0};
    for (int i = 0; i < lowering->definition->parameter_count; i++) {
        View view = {signature->operands[i].type, shapes[i]};
        if (operand_has_memory(&lowering->definition->operands.items[i]))
            given[i] = duplicate(lowering->context, &view, sizeof view);
    }
    bind_parameters(lowering, given);
}

/* ---- Runs ---- */

/* With 1 for every extent, so that only ranks and axes can fail to fit. */
static Definition outline_of(Context *context, const Definition *definition) {
    Definition outline = *definition;
    outline.equations.count = 0;
    outline.operands.items = duplicate(context, definition->operands.items,
                                       sizeof(Operand) * (size_t)definition->operands.count);
    EACH(operand, outline.operands) {
        NodeList shape = {0};
        EACH(item, operand->shape) {
            Node one = {NODE_NUMBER, .number = {OW_I64, 1}, .pin = (*item)->pin};
            PUSH(context, shape,
                 (*item)->kind == NODE_RUN ? *item : duplicate(context, &one, sizeof one));
        }
        operand->shape = shape;
    }
    return outline;
}

/* A lone run may fall short, so it has what the other items leave. */
static bool measure_items(Lowering *lowering, NodeList shape, int rank, IntList *lengths) {
    int runs = 0, last_run = 0;
    EACH(item, shape) {
        const Binding *run = (*item)->kind == NODE_RUN ? look_up(lowering, (*item)->name) : NULL;
        if ((*item)->kind == NODE_RUN && !run) return false;
        if (run && !(*item)->is_optional) runs++, last_run = lengths->count;
        PUSH(lowering->context, *lengths, run ? run->sizes.count : 1);
        rank -= lengths->items[lengths->count - 1];
    }
    if (runs == 1) lengths->items[last_run] += rank;
    return runs == 1 || rank == 0;
}

static void measure_outline(Context *context, void *state) {
    Inferred *call = state;
    Ir ir = {context};
    Definition outline = outline_of(context, call->definition);
    SizeList shapes[OW_MAX_OPERANDS] = {0};
    for (int i = 0; i < outline.parameter_count; i++) {
        ow_parameter_kind kind = outline.operands.items[i].kind;
        bool may_be_axis = kind == OW_PARAMETER_SIZE || kind == OW_PARAMETER_INT;
        EACH(size, call->shapes[i])
            PUSH(context, shapes[i], size_constant(&ir, may_be_axis ? (*size)->hint : 1));
    }
    Lowering lowering = open_scope(&ir, &outline, call->signature, shapes);
    bind_tensors(&lowering, call->signature, shapes);
    for (int i = 0; i < outline.parameter_count; i++)
        if (operand_has_memory(&outline.operands.items[i]) &&
            !measure_items(&lowering, outline.operands.items[i].shape, shapes[i].count,
                           &call->lengths[i]))
            return;
    call->is_measured = true;
}

static _Noreturn void refuse_ranks(Context *context, const Inferred *call) {
    Text text = text_new(context);
    for (int i = 0; i < call->definition->parameter_count; i++) {
        const Operand *parameter = &call->definition->operands.items[i];
        const char *comma = text.length ? ", " : "", *name = parameter->name->name;
        if (parameter->kind <= OW_PARAMETER_MUTABLE)
            text_add(&text, "%s%s has rank %d", comma, name, call->shapes[i].count);
        if (parameter->kind == OW_PARAMETER_INT && size_is_constant(call->shapes[i].items[0]))
            text_add(&text, "%s%s is %" PRId64, comma, name, call->shapes[i].items[0]->hint);
    }
    raise_error(context, OW_ERR_SHAPE, "the ranks do not fit the signature: %s", text.bytes);
}

static bool measure_runs(Lowering *lowering, Inferred *call) {
    Context *context = lowering->context;
    EACH(operand, call->definition->operands)
        EACH(item, operand->shape)
            if ((*item)->pin && !size_is_constant(lower_size(lowering, (*item)->pin))) return false;
    ow_status status = context_run(context->arena, context->error, measure_outline, call);
    if (status == OW_ERR_SHAPE) refuse_ranks(context, call);
    raise_unless_ok(context, status);
    return call->is_measured;
}

/* ---- Extents ---- */

static int first_dimension(const Inferred *call, int parameter, int item) {
    int dimension = 0;
    for (int i = 0; i < item; i++) dimension += call->lengths[parameter].items[i];
    return dimension;
}

static bool is_parameter(const Definition *definition, const char *name) {
    EACH(operand, definition->operands)
        if (same_text(operand->name->name, name)) return true;
    return false;
}

static void bind_items(Lowering *lowering, const Inferred *call, int parameter, ShapeJoins joins) {
    for (int i = 0; i < call->lengths[parameter].count; i++) {
        const Node *item = call->definition->operands.items[parameter].shape.items[i];
        if ((item->kind != NODE_NAME && item->kind != NODE_RUN) ||
            is_parameter(call->definition, item->name))
            continue;
        SizeList extents = list_slice(call->shapes[parameter], first_dimension(call, parameter, i),
                                      call->lengths[parameter].items[i]);
        Binding *binding = look_up(lowering, item->name);
        if (!binding)
            bind_name(lowering, item->name)->sizes = extents;
        else if (item->kind == NODE_RUN)
            binding->sizes = joins.broadcast(joins.state, binding->sizes, extents);
    }
}

static void rebind(Lowering *lowering, Binding *binding, const Size *size) {
    binding->sizes = (SizeList){0};
    PUSH(lowering->context, binding->sizes, size);
}

/* The extent is linear in its unknown. */
static void solve(Lowering *lowering, const Inferred *call, SizeEquation equation) {
    Ir *ir = lowering->ir;
    const Node *item =
        call->definition->operands.items[equation.parameter].shape.items[equation.item];
    const Size *extent = call->shapes[equation.parameter]
                             .items[first_dimension(call, equation.parameter, equation.item)];
    Binding *unknown = bind_size(lowering, equation.unknown->name, size_constant(ir, 0));
    const Size *offset = lower_size(lowering, item);
    rebind(lowering, unknown, size_constant(ir, 1));
    const Size *slope = size_sub(ir, lower_size(lowering, item), offset);
    rebind(lowering, unknown, size_div(ir, size_sub(ir, extent, offset), slope));
}

static void join_extents(Lowering *lowering, const Inferred *call, int parameter,
                         ShapeJoins joins) {
    const Operand *operand = &call->definition->operands.items[parameter];
    for (int i = 0; i < call->lengths[parameter].count; i++) {
        const Node *item = operand->shape.items[i];
        if (item->kind == NODE_RUN) continue;
        int dimension = first_dimension(call, parameter, i);
        const char *what = format_text(lowering->context, "dimension %d of %s and its extent %s",
                                       dimension, operand->name->name, quote(lowering, item));
        const Size *extent = joins.equal(joins.state, call->shapes[parameter].items[dimension],
                                         lower_size(lowering, item), what);
        if (item->kind == NODE_NAME) rebind(lowering, look_up(lowering, item->name), extent);
    }
}

bool infer_result_shapes(Ir *ir, const Definition *definition, const Signature *signature,
                         ShapeJoins joins, SizeList *shapes) {
    Lowering lowering = open_scope(ir, definition, signature, shapes);
    int count = definition->parameter_count;
    bool is_constant = true;
    for (int i = 0; i < count; i++)
        EACH(size, shapes[i]) is_constant &= size_is_constant(*size);
    is_constant |= definition->gradient != NULL; /* its results are shaped like its arguments */
    if (is_constant) {
        bind_tensors(&lowering, signature, shapes);
    } else {
        Inferred call = {definition, signature, shapes};
        if (!measure_runs(&lowering, &call)) return false;
        for (int i = 0; i < count; i++) bind_items(&lowering, &call, i, joins);
        EACH(equation, definition->equations) solve(&lowering, &call, *equation);
        for (int i = 0; i < count; i++) join_extents(&lowering, &call, i, joins);
    }
    for (int i = count; i < definition->operands.count; i++) {
        const Operand *result = &definition->operands.items[i];
        shapes[i] = is_constant ? result_shape(&lowering, result, signature->operands[i].type, NULL)
                                : lower_sizes(&lowering, result->shape, 0);
    }
    return true;
}
