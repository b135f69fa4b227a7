/* A call inside a formula. It is lowered like any other, as if the formula's indices were loops
 * around it. Its stages are then run on expressions in place of numbers, which leaves one
 * expression:
 *
 *     y[i] = mix(x[i])   ->   h = x[i]; t = h ^ (h >> 16); r = t * 5
 *                        ->   y[i] = (x[i] ^ (x[i] >> 16)) * 5
 *
 * A callee with a long loop or a tensor of its own has no such expression. It does get those loops,
 * before the formula, which reads the results from a temporary. */
#include "lang/lowering.h"

enum { MOST_NODES = 1000, MOST_ITERATIONS = 32, MOST_STAGES = 2000 };

typedef struct Execution {
    Ir *ir;
    const Expr *path; /* that the call stands under, and that its stores need not repeat */
    Table values;     /* of the callee's scalars so far */
    StageList checks;
    int stage_count;
} Execution;

static const void **value_of(Execution *execution, const Buffer *buffer) {
    return table_slot(execution->ir->context, &execution->values, &buffer->slot,
                      sizeof buffer->slot);
}

static const Expr *substitute(Ir *ir, const Expr *node, void *state) {
    (void)ir;
    const Expr *value = node->buffer ? *value_of(state, node->buffer) : NULL;
    return value ? value : node;
}

static bool execute_leaf(Execution *execution, Stage stage, Renaming iteration) {
    Ir *ir = execution->ir;
    if (!stage.failure && stage_buffer(&stage)->shape.count > 0) return false;
    /* The reductions of two iterations would nest, and bind the same indices. */
    if (iteration.from.count > 0 && stage_reduction(ir, &stage)) return false;
    if (stage.condition && !stage.failure)
        stage.condition =
            expr_replace(ir, stage.condition, execution->path, expr_constant(ir, OW_BOOL, 1));
    stage_rename(ir, &stage, iteration);
    stage_rewrite(ir, &stage, substitute, execution);
    if (stage.failure) {
        PUSH(ir->context, execution->checks, stage);
        return true;
    }
    const void **value = value_of(execution, stage_buffer(&stage));
    *value = stage.condition ? expr_select(ir, stage.condition, stage.value, *value) : stage.value;
    return expr_nodes(ir, *value).count <= MOST_NODES;
}

/* `iteration` has the values of the loops around. False if no expression can stand for the stages.
 */
static bool execute(Execution *execution, StageList stages, Renaming iteration) {
    Ir *ir = execution->ir;
    EACH(stage, stages) {
        if (++execution->stage_count > MOST_STAGES || stage->derivation || stage->pullback_depth)
            return false;
        if (stage->target) {
            if (!execute_leaf(execution, *stage, iteration)) return false;
            continue;
        }
        const Size *extent = index_extent(stage->domain.items[0]);
        if (loop_vote(stage) || !size_is_constant(extent) || extent->hint > MOST_ITERATIONS)
            return false;
        for (int64_t i = 0; i < extent->hint; i++) {
            const Size *value = size_constant(ir, i);
            Renaming inner = {list_join(ir->context, iteration.from, stage->domain),
                              list_join(ir->context, iteration.to, ONE(SizeList, &value))};
            if (!execute(execution, stage->body, inner)) return false;
        }
    }
    return true;
}

/* The formula's indices that the stages depend on. */
static SizeList indices_in_use(Lowering *lowering, StageList stages) {
    Context *context = lowering->context;
    SizeList used = path_since(lowering, NULL)->indices;
    ExprPointers roots = stage_roots(context, stage_leaves(context, stages));
    EACH(root, roots)
        if (**root) used = list_union(context, used, (**root)->indices);
    SizeList own = list_slice(lowering->indices, lowering->loop_count,
                              lowering->indices.count - lowering->loop_count);
    return list_without(context, own, list_without(context, own, used));
}

static const Expr *run_before(Lowering *lowering, const Node *call, StageList body,
                              const Expr *result) {
    Ir *ir = lowering->ir;
    const Expr *zero = expr_constant(ir, result->type, 0);
    if (domain_is_empty(ir, lowering->indices)) return zero;
    SizeList indices = indices_in_use(lowering, body);
    check_shape(lowering, call, result->type, extents_of(ir, indices));
    Stage results = temporary_stage(lowering->program, call->name, indices, zero);
    PUSH(lowering->context, *lowering->stages, results);
    PUSH(lowering->context, body, (Stage){.target = results.target, .value = result});
    for (int i = indices.count - 1; i >= 0; i--) {
        Stage loop = {list_slice(indices, i, 1), .body = body};
        body = (StageList){0};
        PUSH(lowering->context, body, loop);
    }
    EACH(stage, body) PUSH(lowering->context, *lowering->stages, *stage);
    return results.target;
}

/* Lowers the call into `body`, and leaves the formula's statement as it was. */
static const View *lower_apart(Lowering *lowering, const Node *call, StageList *body) {
    Output *output = lowering->output;
    Output before = *output;
    StageList *stages = lowering->stages;
    int loop_count = lowering->loop_count;
    lowering->stages = body;
    lowering->loop_count = lowering->indices.count;
    output->checks = (StageList){0};
    const View *result = lower_call(lowering, call);
    end_statement(lowering);
    lowering->stages = stages;
    lowering->loop_count = loop_count;
    output->checks = before.checks;
    output->statement_number = before.statement_number;
    if (loop_count == 0) output->looped_require = NULL;
    return result;
}

const Expr *lower_scalar_call(Lowering *lowering, const Node *call) {
    Ir *ir = lowering->ir;
    StageList *body = NEW(lowering->context, StageList);
    const View *view = lower_apart(lowering, call, body);
    if (view->shape.count > 0)
        reject(lowering, call, OW_ERR_SHAPE,
               "%s is %s, but a formula needs one value; pass it elements, or write t = %s(...), "
               "then use t[i]",
               quote(lowering, call), show_shape(lowering, view->type, view->shape), call->name);
    const Expr *result = view_load(lowering, view, (SizeList){0}, NULL);
    Execution execution = {ir, path_since(lowering, NULL)};
    if (!execute(&execution, *body, (Renaming){0}))
        return run_before(lowering, call, *body, result);
    SizeList loops = list_slice(lowering->indices, 0, lowering->loop_count);
    EACH(check, execution.checks)
        if (!domain_is_empty(ir, lowering->indices))
            PUSH(lowering->context, lowering->output->checks,
                 check_stage(lowering->program, loops, check->condition, check->value,
                             *check->failure));
    return substitute(ir, result, &execution);
}
