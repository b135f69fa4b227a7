/* Spreads masks along a chain of temporaries, so that no stage of it visits the hidden part.
 *
 * Forwards, a formula of a masked tensor is masked too, and hides what it makes of the hidden
 * value. A reduction leaves out the hidden part if that adds nothing. Where this depends on data,
 * as with a row that sees nothing or a NaN, the mask opens for the rows that need it:
 *
 *     s[i, j] = mask(j <= i, ..., -inf)
 *     e[i, j] = exp(s[i, j] - top[i])    ->   h[i] = exp(-inf - top[i])
 *                                             e[i, j] = mask(j <= i, exp(s[i, j] - top[i]), h[i])
 *     y[i, d] = product(j: e[i, j] * v[j, d])
 *       ->   y[i, d] = product(j if j <= i or h[i] != 0 or <some v is not finite>: ...)
 *
 * Backwards, a temporary that is read only under a mask is undefined outside it. So no result
 * changes, whatever the hidden part holds. */
#include "base/text.h"
#include "transform/masks.h"

enum {
    ROWS_TO_REPAY_A_CHECK = 16, /* with fewer, checking a factor takes as long as multiplying it */
    MOST_NODES = 200,
    FARTHEST_CHECK = 64 /* in stages before the product */
};

typedef struct Spreader {
    Program *program;
    WriteMap writes;
    const Stage **definitions; /* by slot: of the temporaries whose value is a mask */
    StageList stages;          /* so far */
} Spreader;

/* ---- Forwards ---- */

/* The mask of a temporary at the load's subscripts, around the load itself; else the node. */
static const Expr *exposed(const Spreader *spreader, const Expr *node) {
    Ir *ir = spreader->program->ir;
    if (!node->buffer || node->inside || node->buffer->slot >= spreader->writes.buffer_count)
        return node;
    const Stage *definition = spreader->definitions[node->buffer->slot];
    if (!definition || expr_is_picked(node)) return node;
    Renaming renaming = {definition->domain, node->sizes};
    return expr_mask(ir, expr_rename(ir, definition->value->operands[0], renaming), node,
                     expr_rename(ir, definition->value->operands[2], renaming));
}

typedef struct Hider {
    const Spreader *spreader;
    const Expr *condition;
} Hider;

static const Expr *hide_load(Ir *ir, const Expr *node, void *state) {
    (void)ir;
    const Hider *hider = state;
    const Expr *mask = exposed(hider->spreader, node);
    return mask != node && is_mask(mask) && mask->operands[0] == hider->condition
               ? mask->operands[2]
               : node;
}

/* Whether the hidden value is the same all along one of the `indices` that the condition bounds. */
static bool hides_along(Ir *ir, const Expr *condition, const Expr *hidden, SizeList indices) {
    EACH(index, indices)
        if (expr_uses(condition, *index) && !expr_uses(hidden, *index) &&
            solve_span(ir, condition, *index).is_exact)
            return true;
    return false;
}

/* The expression as one mask, if a mask within it or within a temporary allows that. */
static const Expr *lift_mask(const Spreader *spreader, const Expr *expr, SizeList indices) {
    Ir *ir = spreader->program->ir;
    ExprList nodes = expr_nodes(ir, expr);
    for (int i = 0; i < nodes.count && nodes.count <= MOST_NODES; i++) {
        const Expr *mask = exposed(spreader, nodes.items[i]);
        if (!is_mask(mask) ||
            list_without(ir->context, mask->operands[0]->indices, expr->indices).count)
            continue;
        Hider hider = {spreader, mask->operands[0]};
        const Expr *hidden =
            expr_assume(ir, expr_rewrite(ir, expr, hide_load, &hider), hider.condition, false);
        if (!expr_find(ir, hidden, EXPR_REDUCE) &&
            hides_along(ir, hider.condition, hidden, indices))
            return masked(ir, hider.condition, expr_assume(ir, expr, hider.condition, true),
                          hidden);
    }
    return expr;
}

static const Expr *store_ahead(Spreader *spreader, const char *role, const Buffer *of,
                               const Expr *value) {
    Context *context = spreader->program->ir->context;
    const char *name = format_text(context, "%s %s", role, buffer_title(context, of));
    Stage store = temporary_stage(spreader->program, name, value->indices, value);
    PUSH(context, spreader->stages, store);
    return store.target;
}

void move_back(Ir *ir, StageList stages) {
    Stage *place = &stages.items[stages.count - 1], moved = *place;
    AccessList own = level_accesses(ir, ONE(StageList, &moved));
    for (int count = 0; count < FARTHEST_CHECK && place > stages.items; count++, place--) {
        const Stage *before = place - 1;
        if (!before->target || stage_buffer(before)->phase != EACH_CALL ||
            find_conflict(level_accesses(ir, ONE(StageList, before)), own))
            break;
        *place = *before;
    }
    *place = moved;
}

static const Expr *or_differs(Ir *ir, const Expr *condition, const Expr *value, const Expr *usual) {
    if (value->type != OW_BOOL)
        value = expr_apply(ir, OP_NOT_EQUAL, value, usual);
    else if (usual->bits)
        value = expr_apply(ir, OP_NOT, value, NULL);
    return expr_apply(ir, OP_OR, condition, value);
}

/* 0 times a factor that is not finite is NaN. So one pass looks at that factor, for all rows. */
static const Expr *narrow_product(Spreader *spreader, const Expr *sum) {
    Ir *ir = spreader->program->ir;
    const Expr *term = sum->operands[0], *zero = identity_of(ir, sum);
    if (sum->bits != PRODUCT_BY_COLUMNS || sum->operands[1] || sum->sizes.count != 1 ||
        !expr_applies(term, OP_MUL) || !type_is_float(term->type))
        return sum;
    for (int side = 0; side < 2; side++) {
        const Expr *weight = term->operands[side], *other = term->operands[!side];
        const Expr *mask = exposed(spreader, weight);
        if (!is_mask(mask) || !hides_along(ir, mask->operands[0], mask->operands[2], sum->sizes))
            continue;
        const Expr *condition = or_differs(ir, mask->operands[0], mask->operands[2], zero);
        SizeList rows = list_without(ir->context, weight->indices, other->indices);
        if (condition->kind == EXPR_CONSTANT ||
            !likely_at_least(ir, count_points(ir, rows), ROWS_TO_REPAY_A_CHECK))
            continue;
        SizeList batches =
            list_without(ir->context, list_without(ir->context, weight->indices, rows), sum->sizes);
        const Expr *is_odd =
            expr_apply(ir, OP_NOT_EQUAL, expr_apply(ir, OP_MUL, other, zero), zero);
        const Expr *has_odd =
            expr_reduce(ir, OP_OR, list_without(ir->context, other->indices, batches), is_odd);
        has_odd = store_ahead(spreader, "not finite", term_factor(term, !side)->buffer, has_odd);
        move_back(ir, spreader->stages);
        return masked_product(ir, sum, expr_apply(ir, OP_OR, condition, has_odd));
    }
    return sum;
}

static const Expr *narrow_reduction(Spreader *spreader, const Expr *reduction) {
    Ir *ir = spreader->program->ir;
    if (reduction->bits) return narrow_product(spreader, reduction);
    const Expr *term = lift_mask(spreader, reduction->operands[0], reduction->sizes);
    if (!is_mask(term)) return reduction;
    const Expr *hidden = term->operands[2], *identity = identity_of(ir, reduction);
    if (hidden->kind != EXPR_CONSTANT && !expr_uses_any(hidden, reduction->sizes))
        term = expr_mask(ir, or_differs(ir, term->operands[0], hidden, identity), term, identity);
    Expr model = *reduction;
    model.operands[0] = term;
    return expr_make(ir, model);
}

static void spread_to(Spreader *spreader, Stage *stage, int position) {
    Ir *ir = spreader->program->ir;
    const Expr *reduction = stage_reduction(ir, stage);
    if (reduction)
        stage->value =
            expr_replace(ir, stage->value, reduction, narrow_reduction(spreader, reduction));
    const Expr *value = stage->value = lift_mask(spreader, stage->value, stage->domain);
    if (!is_mask(value) || !is_definition(spreader->writes, stage)) return;
    const Expr *condition = value->operands[0], *hidden = value->operands[2];
    if (!is_settled(ir, spreader->writes, condition, position) ||
        !is_settled(ir, spreader->writes, hidden, position) || expr_find(ir, hidden, EXPR_REDUCE))
        return;
    if (hidden->indices.count && hidden->kind != EXPR_LOAD)
        stage->value = expr_mask(ir, condition, value->operands[1],
                                 store_ahead(spreader, "hidden", stage->target->buffer, hidden));
    spreader->definitions[stage->target->buffer->slot] =
        duplicate(ir->context, stage, sizeof *stage);
}

static void spread_forwards(Program *program) {
    Ir *ir = program->ir;
    Spreader spreader = {program, map_writes(program),
                         NEW_ARRAY(ir->context, const Stage *, program->buffers.count)};
    for (int i = 0; i < program->stages.count; i++) {
        Stage stage = program->stages.items[i];
        if (stage.target && !stage.condition && stage_buffer(&stage)->phase == EACH_CALL)
            spread_to(&spreader, &stage, i + 1);
        PUSH(ir->context, spreader.stages, stage);
    }
    program->stages = spreader.stages;
}

/* ---- Backwards ---- */

/* The subscripts of a temporary at which its later readers need it. */
typedef struct Demand {
    bool is_whole;
    const Expr *condition; /* NULL before any reader */
} Demand;

/* By their form: the first holds wherever the second does. */
static bool covers(const Expr *wide, const Expr *narrow) {
    if (wide == narrow) return true;
    if (expr_applies(wide, OP_OR)) return covers(wide->operands[0], narrow);
    return expr_applies(narrow, OP_AND) && covers(wide, narrow->operands[0]);
}

/* The condition of the innermost mask outside which the load does not count, or NULL. */
static const Expr *mask_around(Ir *ir, const Stage *stage, const Expr *load) {
    ExprList nodes = stage_nodes(ir, stage);
    if (stage->condition || stage->target->kind == EXPR_PICK || nodes.count > MOST_NODES)
        return NULL;
    EACH(item, nodes) {
        const Expr *node = *item, *condition = NULL, *rest = NULL;
        if (is_mask(node)) {
            condition = node->operands[0];
            rest = expr_assume(ir, stage->value, condition, false);
        } else if (node->kind == EXPR_REDUCE && node->operands[1]) {
            condition = node->operands[1];
            rest = expr_replace(ir, stage->value, node, identity_of(ir, node));
        }
        if (rest && !exprs_contain(expr_nodes(ir, rest), load) &&
            !exprs_contain(expr_nodes(ir, condition), load) &&
            !list_without(ir->context, condition->indices, load->sizes).count)
            return condition;
    }
    return NULL;
}

static void add_demand(Ir *ir, Demand *demand, const Stage *definition, const Expr *load,
                       const Expr *condition) {
    for (int d = 0; condition && d < load->sizes.count; d++)
        if (expr_uses(condition, load->sizes.items[d]) &&
            !proved_equal(ir, index_extent(load->sizes.items[d]), load->buffer->shape.items[d]))
            condition = NULL;
    Renaming renaming = {0};
    for (int d = 0; condition && d < load->sizes.count; d++) {
        if (!expr_uses(condition, load->sizes.items[d])) continue;
        PUSH(ir->context, renaming.from, load->sizes.items[d]);
        PUSH(ir->context, renaming.to, definition->domain.items[d]);
    }
    condition = expr_rename(ir, condition, renaming);
    if (condition && (!demand->condition || covers(condition, demand->condition)))
        demand->condition = condition;
    else if (!condition || !covers(demand->condition, condition))
        demand->is_whole = true;
}

static void meet_demand(Ir *ir, Stage *stage, const Expr *condition) {
    stage->value = expr_mask(ir, condition, expr_assume(ir, stage->value, condition, true),
                             expr_undefined(ir, stage->value->type));
}

static void spread_backwards(Program *program) {
    Ir *ir = program->ir;
    WriteMap writes = map_writes(program);
    Demand *demands = NEW_ARRAY(ir->context, Demand, program->buffers.count);
    for (int position = program->stages.count; position > 0; position--) {
        Stage *stage = &program->stages.items[position - 1];
        Demand own =
            is_definition(writes, stage) ? demands[stage->target->buffer->slot] : (Demand){0};
        if (own.condition && !own.is_whole && own.condition->indices.count &&
            stage->target->buffer->phase == EACH_CALL &&
            is_settled(ir, writes, own.condition, position))
            meet_demand(ir, stage, own.condition);
        StagePointers leaves = stage_leaves(ir->context, ONE(StageList, stage));
        EACH(leaf, leaves) {
            ExprList loads = stage_loads(ir, *leaf);
            EACH(load, loads) {
                int slot = (*load)->buffer->slot, last = writes.last[slot];
                const Stage *definition = last ? &program->stages.items[last - 1] : NULL;
                if (!definition || !is_definition(writes, definition) || demands[slot].is_whole)
                    continue;
                add_demand(ir, &demands[slot], definition, *load,
                           stage->target ? mask_around(ir, stage, *load) : NULL);
            }
        }
    }
}

void spread_masks(Program *program) {
    spread_forwards(program);
    spread_backwards(program);
}
