#include "eval/evaluation.h"

typedef struct Preparer {
    Ir *ir;
    Evaluation *evaluation;
    Walk *walk;
    Table rows; /* of the walk's nodes */
} Preparer;

static Task make_task(Preparer *preparer, const Expr *expr) {
    const Size *lane = preparer->walk->lane;
    Task task = {.expr = expr, .row = preparer->evaluation->row_count++};
    if (expr->kind == EXPR_LOAD) task.position = load_offset(preparer->ir, expr);
    if (expr->kind == EXPR_SIZE) task.position = expr->sizes.items[0];
    if (task.position && lane && !expr->inside && !expr_is_picked(expr))
        task.step = size_stride(preparer->ir, task.position, lane);
    return task;
}

static Walk new_walk(SizeList indices) {
    return (Walk){indices, indices.count ? indices.items[indices.count - 1] : NULL};
}

static int add_tasks(Preparer *preparer, const Expr *expr);

/* A pass may have left two picks of one index, whose positions are then equal. The first has its
 * row ready before any use. */
static void add_pick(Preparer *preparer, const Expr *pick) {
    EACH(known, preparer->walk->picks)
        if (known->index == pick->sizes.items[0]) return;
    PUSH(preparer->ir->context, preparer->walk->picks,
         (Pick){pick->sizes.items[0], add_tasks(preparer, pick->operands[0])});
}

static void add_reduction(Preparer *outer, Task task) {
    Evaluation *evaluation = outer->evaluation;
    evaluation->inner = new_walk(task.expr->sizes);
    task.operands[0] =
        add_tasks(&(Preparer){outer->ir, evaluation, &evaluation->inner}, task.expr->operands[0]);
    evaluation->reduction = task;
}

/* Returns the node's row. */
static int add_tasks(Preparer *preparer, const Expr *expr) {
    Context *context = preparer->ir->context;
    const void **known = table_slot(context, &preparer->rows, &expr->id, sizeof expr->id);
    if (*known) return *(const int *)*known;
    Task task = make_task(preparer, expr);
    *known = duplicate(context, &task.row, sizeof task.row);
    if (expr->kind == EXPR_REDUCE) {
        add_reduction(preparer, task);
        return task.row;
    }
    if (expr->kind == EXPR_PICK) add_pick(preparer, expr);
    for (int i = 0; i < 3 && expr->operands[i]; i++)
        task.operands[i] = add_tasks(preparer, expr->operands[i]);
    PUSH(context, preparer->walk->tasks, task);
    return task.row;
}

static const Evaluation *prepare(Ir *ir, const Stage *stage) {
    Evaluation *evaluation = NEW(ir->context, Evaluation);
    evaluation->outer = stage->target ? new_walk(stage->domain) : (Walk){stage->domain};
    EACH(inner, stage->body) {
        const Evaluation *part = prepare(ir, inner);
        if (part->row_count > evaluation->row_count) evaluation->row_count = part->row_count;
        PUSH(ir->context, evaluation->body, part);
    }
    evaluation->vote = stage->target ? stage_vote(stage) : loop_vote(stage);
    if (!stage->target) return evaluation;
    Preparer preparer = {ir, evaluation, &evaluation->outer};
    evaluation->is_check = stage->failure != NULL;
    evaluation->value = add_tasks(&preparer, stage->value);
    evaluation->condition = stage->condition ? add_tasks(&preparer, stage->condition) : -1;
    for (const Expr *pick = stage->target; pick->kind == EXPR_PICK; pick = pick->operands[1])
        add_pick(&preparer, pick);
    evaluation->target = make_task(&preparer, without_picks(stage->target));
    return evaluation;
}

const Evaluation *prepare_evaluation(Ir *ir, const Stage *stage, int64_t *scratch_bytes) {
    const Evaluation *evaluation = prepare(ir, stage);
    *scratch_bytes =
        ((int64_t)evaluation->row_count * ROW + ir->size_count) * (int64_t)sizeof(Bits);
    return evaluation;
}
