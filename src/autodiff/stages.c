/* Small tools for making and copying stages. */
#include "autodiff/reversal.h"

#include "base/text.h"

Variable *variable_of(Reversal *reversal, const Buffer *buffer) {
    const void **slot =
        table_slot(reversal->context, &reversal->variables, &buffer->slot, sizeof buffer->slot);
    if (!*slot) *slot = duplicate(reversal->context, &(Variable){buffer, -1}, sizeof(Variable));
    return (Variable *)*slot;
}

void emit_stage(Reversal *reversal, Stage stage) {
    if (!stage.condition || !is_false(stage.condition) || stage.failure)
        PUSH(reversal->context, *reversal->stages, stage);
}

const Expr *define(Reversal *reversal, const char *name, SizeList own, const Expr *value) {
    SizeList unused = list_without(reversal->context, own, value->indices);
    Stage stage = temporary_stage(reversal->program, name,
                                  list_without(reversal->context, own, unused), value);
    emit_stage(reversal, stage);
    return stage.target;
}

const char *adjoint_name(Context *context, const Buffer *buffer) {
    return format_text(context, "d_%s", buffer_title(context, buffer));
}

/* ---- Conditions ---- */

const Expr *real_number(Ir *ir, ow_type type, double value) {
    return expr_constant(ir, type, scalar_from_double(type, value));
}

ExprList conjuncts_in(Ir *ir, const Expr *condition) {
    ExprList conjuncts = {0};
    if (!is_true(condition)) list_conjuncts(ir, condition, true, &conjuncts);
    return conjuncts;
}

static const Expr *opposite(Ir *ir, const Expr *condition) {
    return expr_applies(condition, OP_NOT) ? condition->operands[0]
                                           : expr_apply(ir, OP_NOT, condition, NULL);
}

/* It has each conjunct once, so that equal masks mostly are one node. */
const Expr *both(Ir *ir, const Expr *left, const Expr *right) {
    ExprList known = conjuncts_in(ir, left), added = conjuncts_in(ir, right);
    EACH(conjunct, added) {
        if (exprs_contain(known, opposite(ir, *conjunct))) return expr_constant(ir, OW_BOOL, 0);
        if (!exprs_contain(known, *conjunct)) left = expr_apply(ir, OP_AND, left, *conjunct);
    }
    return left;
}

const Expr *without_conjuncts(Ir *ir, const Expr *condition, const Expr *known) {
    ExprList all = conjuncts_in(ir, condition), given = conjuncts_in(ir, known), rest = {0};
    EACH(conjunct, all)
        if (!exprs_contain(given, *conjunct)) PUSH(ir->context, rest, *conjunct);
    return all_of(ir, rest);
}

const Expr *all_of(Ir *ir, ExprList conjuncts) {
    const Expr *all = expr_constant(ir, OW_BOOL, 1);
    EACH(conjunct, conjuncts) all = expr_apply(ir, OP_AND, all, *conjunct);
    return all;
}

const Expr *unmasked(Ir *ir, Cotangent cotangent) {
    return expr_select(ir, cotangent.mask, cotangent.value,
                       expr_constant(ir, cotangent.value->type, 0));
}

const Expr *is_nonnegative(Ir *ir, const Size *size) {
    return expr_apply(ir, OP_AT_MOST, expr_constant(ir, OW_I64, 0), expr_size(ir, OW_I64, size));
}

/* ---- Ranges ---- */

static const Size *least_room(Ir *ir, const Size *room, const Size *other) {
    return room && room != other ? size_atom(ir, SIZE_MINIMUM, room, other) : other;
}

static const Expr *guard_load(Ir *ir, const Expr *node, void *state) {
    const Size *room = ((const Size **)state)[0], *index = ((const Size **)state)[1];
    if (!node->buffer || (index ? !expr_uses(node, index) : !node->sizes.count)) return node;
    return expr_load(ir, node->buffer, node->sizes, least_room(ir, node->inside, room));
}

const Expr *guard_loads(Ir *ir, const Expr *root, const Size *room, const Size *index) {
    return room ? expr_rewrite(ir, root, guard_load, (const Size *[]){room, index}) : root;
}

static bool is_never_negative(Ir *ir, const Size *size) {
    const Size *low = size_lowest(ir, size), *high = size_highest(ir, size);
    return low && high && guard_fits(ir, low) && guard_fits(ir, high) && guard_at_least(ir, low, 0);
}

static const Size *needed_room(Ir *ir, const Size *room) {
    if (room->kind != SIZE_MINIMUM) return is_never_negative(ir, room) ? NULL : room;
    const Size *left = needed_room(ir, room->left), *right = needed_room(ir, room->right);
    return right ? least_room(ir, left, right) : left;
}

/* NULL unless it is an i64 that is made of sizes, and is too small to wrap. */
static const Size *as_size(Ir *ir, const Expr *value) {
    if (value->type != OW_I64 || (value->kind != EXPR_CONSTANT && value->kind != EXPR_SIZE))
        return NULL;
    const Size *size =
        value->kind == EXPR_SIZE ? value->sizes.items[0] : size_constant(ir, (int64_t)value->bits);
    const Size *low = size_lowest(ir, size), *high = size_highest(ir, size);
    return low && high && guard_fits(ir, low) && guard_fits(ir, high) &&
                   guard_at_least(ir, low, INT64_MIN / 4) && guard_at_most(ir, high, INT64_MAX / 4)
               ? size
               : NULL;
}

static const Expr *fold_bound(Ir *ir, const Expr *node, void *state) {
    (void)state;
    if (node->inside)
        return expr_load(ir, node->buffer, node->sizes, needed_room(ir, node->inside));
    if (node->kind != EXPR_APPLY || !operation_compares(node->op)) return node;
    const Size *left = as_size(ir, node->operands[0]), *right = as_size(ir, node->operands[1]);
    if (!left || !right) return node;
    const Size *ahead = size_sub(ir, right, left), *behind = size_sub(ir, left, right);
    Bits sides[][2] = {{0, 1}, {0, 0}, {1, 0}}; /* left is less, equal, greater */
    bool is_possible[] = {!is_never_negative(ir, behind),
                          !is_never_negative(ir, size_offset(ir, ahead, -1)) &&
                              !is_never_negative(ir, size_offset(ir, behind, -1)),
                          !is_never_negative(ir, ahead)};
    bool may_give[2] = {0};
    for (int i = 0; i < COUNT_OF(sides); i++)
        may_give[operation_apply(node->op, OW_I64, sides[i][0], sides[i][1])] |= is_possible[i];
    return may_give[0] && may_give[1] ? node : expr_constant(ir, OW_BOOL, may_give[1]);
}

const Expr *fold_bounds(Ir *ir, const Expr *root) {
    return expr_rewrite(ir, root, fold_bound, NULL);
}

/* ---- Elements ---- */

static const Expr *with_load(Ir *ir, const Expr *access, const Expr *load) {
    if (access->kind != EXPR_PICK) return load;
    return expr_pick(ir, access->sizes.items[0], access->operands[0],
                     with_load(ir, access->operands[1], load));
}

Place place_in(Ir *ir, const Buffer *buffer, const Expr *access) {
    SizeList subscripts = without_picks(access)->sizes;
    Place place = {.in_range = expr_constant(ir, OW_BOOL, 1)};
    for (int d = 0; d < subscripts.count; d++) {
        const Size *last = size_offset(ir, buffer->shape.items[d], -1);
        const Size *rooms[] = {subscripts.items[d], size_sub(ir, last, subscripts.items[d])};
        for (int end = 0; end < COUNT_OF(rooms); end++) {
            if (is_never_negative(ir, rooms[end])) continue;
            place.room = least_room(ir, place.room, rooms[end]);
            place.in_range = both(ir, place.in_range, is_nonnegative(ir, rooms[end]));
        }
    }
    place.target = with_load(ir, access, expr_load(ir, buffer, subscripts, NULL));
    place.load = with_load(ir, access, expr_load(ir, buffer, subscripts, place.room));
    return place;
}

static const Expr *unguarded(Ir *ir, const Expr *access) {
    const Expr *load = without_picks(access);
    return load->buffer ? with_load(ir, access, expr_load(ir, load->buffer, load->sizes, NULL))
                        : access;
}

bool is_same_element(Ir *ir, const Expr *one, const Expr *other) {
    return unguarded(ir, one) == unguarded(ir, other);
}

Stage store_if(SizeList domain, const Expr *target, const Expr *value, const Expr *condition) {
    return (Stage){domain, target, value, .condition = is_true(condition) ? NULL : condition};
}

const Expr *condition_of_stage(Ir *ir, const Stage *stage) {
    return stage->condition ? stage->condition : expr_constant(ir, OW_BOOL, 1);
}

/* ---- Copies ---- */

bool is_pullback(const Stage *stage) {
    while (stage->body.count) stage = stage->body.items;
    return stage->pullback_depth > 0;
}

bool has_pullback(Context *context, StageList stages) {
    StagePointers leaves = stage_leaves(context, stages);
    EACH(leaf, leaves)
        if ((*leaf)->pullback_depth) return true;
    return false;
}

typedef struct Renewal {
    Reversal *reversal;
    int depth;
    Table buffers;
} Renewal;

static const void **successor_of(Renewal *renewal, const Buffer *buffer) {
    return table_slot(renewal->reversal->context, &renewal->buffers, &buffer->slot,
                      sizeof buffer->slot);
}

static const Expr *renew_load(Ir *ir, const Expr *node, void *renewal) {
    const Buffer *fresh = node->buffer ? *successor_of(renewal, node->buffer) : NULL;
    return fresh ? expr_load(ir, fresh, node->sizes, node->inside) : node;
}

static void renew_leaf(Renewal *renewal, Stage *stage) {
    Reversal *reversal = renewal->reversal;
    const Buffer *old = stage_buffer(stage);
    const void **successor = successor_of(renewal, old);
    if (!*successor && (stage->failure || variable_of(reversal, old)->depth >= renewal->depth)) {
        Buffer *fresh = add_temporary(reversal->program, buffer_title(reversal->context, old),
                                      old->type, old->shape);
        fresh->is_residual = old->is_residual;
        fresh->loop_rank = old->loop_rank;
        *successor = fresh;
    }
    exprs_rewrite(reversal->ir, stage_roots(reversal->context, ONE(StagePointers, &stage)),
                  renew_load, renewal);
}

static StageList renew(Renewal *renewal, StageList stages, Renaming loops) {
    Ir *ir = renewal->reversal->ir;
    StageList copy = {0};
    EACH(original, stages) {
        Stage stage = *original;
        if (stage.target) {
            stage_rename(ir, &stage, loops);
            renew_leaf(renewal, &stage);
        } else {
            const Size *old = stage.domain.items[0];
            stage.domain = (SizeList){0};
            PUSH(ir->context, stage.domain, size_index(ir, old->name, index_extent(old)));
            stage.body = renew(renewal, stage.body,
                               (Renaming){list_join(ir->context, loops.from, original->domain),
                                          list_join(ir->context, loops.to, stage.domain)});
        }
        PUSH(ir->context, copy, stage);
    }
    return copy;
}

StageList renewed(Reversal *reversal, StageList stages, int depth) {
    return renew(&(Renewal){reversal, depth}, stages, (Renaming){0});
}
