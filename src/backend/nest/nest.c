#include "backend/nest/nest.h"
#include "base/text.h"
#include "ir/walk.h"

static const Expr *to_read(Ir *ir, const Expr *node, void *state) {
    (void)state;
    if (node->kind != EXPR_LOAD) return node;
    return expr_read(ir, node->buffer, load_offset(ir, node), node->inside);
}

static const Expr *drop_guard(Ir *ir, const Expr *target) {
    if (target->kind != EXPR_PICK) return expr_load(ir, target->buffer, target->sizes, NULL);
    return expr_pick(ir, target->sizes.items[0], target->operands[0],
                     drop_guard(ir, target->operands[1]));
}

/* A target's guard becomes part of the condition. */
static void add_level(Ir *ir, StageList level, StagePointers *stages) {
    EACH(original, level) {
        Stage *stage = duplicate(ir->context, original, sizeof *original);
        stage->domain = (SizeList){0};
        const Size *inside = without_picks(stage->target)->inside;
        if (inside) {
            const Expr *holds = expr_apply(ir, OP_AT_MOST, expr_constant(ir, OW_I64, 0),
                                           expr_size(ir, OW_I64, inside));
            stage->condition =
                stage->condition ? expr_apply(ir, OP_AND, stage->condition, holds) : holds;
            stage->target = drop_guard(ir, stage->target);
        }
        PUSH(ir->context, *stages, stage);
    }
}

Nest nest_from_sweep(Ir *ir, const Sweep *sweep, SizeList shared) {
    SizeList kept = list_without(ir->context, sweep->kept, shared);
    Nest nest = {ir, kept, kept.count, .product = sweep->product};
    EACH(dim, sweep->reduced) PUSH(ir->context, nest.dims, *dim);
    add_level(ir, sweep->inner, &nest.inner);
    add_level(ir, sweep->outer, &nest.outer);
    nest_rewrite(&nest, to_read, NULL);
    return nest;
}

StagePointers nest_stages(const Nest *nest) {
    StagePointers stages = nest->inner;
    stages.capacity = 0;
    EACH(stage, nest->outer) PUSH(nest->ir->context, stages, *stage);
    return stages;
}

ExprList all_nodes(Ir *ir, StagePointers stages) {
    ExprList roots = {0};
    EACH(stage, stages) {
        PUSH(ir->context, roots, (*stage)->target);
        PUSH(ir->context, roots, (*stage)->value);
        PUSH(ir->context, roots, (*stage)->condition);
    }
    return exprs_nodes(ir, roots);
}

ExprList nest_nodes(const Nest *nest) {
    return all_nodes(nest->ir, nest_stages(nest));
}

ExprList nest_reads(const Nest *nest) {
    ExprList reads = {0};
    StagePointers stages = nest_innermost(nest);
    EACH(stage, stages) {
        ExprList own = stage_loads(nest->ir, *stage);
        EACH(read, own) PUSH(nest->ir->context, reads, *read);
    }
    return exprs_nodes(nest->ir, reads);
}

bool has_tiles(const Nest *nest) {
    ExprList nodes = nest_nodes(nest);
    EACH(node, nodes)
        if ((*node)->buffer && (*node)->buffer->holds_tiles) return true;
    return false;
}

int stages_cost(Ir *ir, StagePointers stages) {
    int cost = 0;
    ExprList nodes = all_nodes(ir, stages);
    EACH(node, nodes)
        if ((*node)->indices.count) cost += expr_cost(*node);
    return cost;
}

bool stages_read(Ir *ir, StagePointers stages, const Expr *place) {
    EACH(stage, stages) {
        ExprList reads = stage_loads(ir, *stage);
        EACH(read, reads)
            if (memory_of((*read)->buffer) == memory_of(place->buffer)) return true;
    }
    return false;
}

bool stages_write(StagePointers stages, const Expr *place) {
    EACH(stage, stages)
        if (stage_buffer(*stage) == memory_of(place->buffer)) return true;
    return false;
}

const Size *stride_of(Ir *ir, const Expr *access, const Size *dim) {
    return size_stride(ir, read_offset(access), dim);
}

bool has_stride(Ir *ir, const Expr *access, const Size *dim, int elements) {
    const Size *stride = stride_of(ir, access, dim);
    return stride && guard_equals(ir, stride, (int64_t)elements * type_size(access->type));
}

/* Whether vectors along a kept dimension would suit both: one lies along it, the other stays put.
 */
static bool suits_both(const Nest *nest, const Expr *access, const Expr *other) {
    for (int d = 0; nest->inner.count && d < nest->kept; d++)
        if (!expr_uses(other, nest->dims.items[d]) &&
            has_stride(nest->ir, access, nest->dims.items[d], 1))
            return read_offset(access)->indices.count > 1;
    return false;
}

static const Expr *larger_access(const Nest *nest, const Expr *best, const Expr *access) {
    if (!size_is_affine(nest->ir, read_offset(access))) return best;
    if (!best) return access;
    int lead = read_offset(access)->indices.count - read_offset(best)->indices.count;
    return lead > 0 || (lead == 0 && suits_both(nest, access, best)) ? access : best;
}

const Expr *nest_leader(const Nest *nest) {
    const Expr *store = NULL;
    StagePointers stages = nest_innermost(nest);
    EACH(stage, stages)
        if (stage_stores(*stage))
            store = larger_access(nest, store, without_picks((*stage)->target));
    if (store && !nest->inner.count) return store;
    const Expr *leader = NULL;
    ExprList reads = nest_reads(nest);
    EACH(read, reads) leader = larger_access(nest, leader, *read);
    return store ? larger_access(nest, leader, store) : leader;
}

static ExprPointers nest_roots(const Nest *nest) {
    return stage_roots(nest->ir->context, nest_stages(nest));
}

void nest_rewrite(Nest *nest, ExprChange *change, void *state) {
    exprs_rewrite(nest->ir, nest_roots(nest), change, state);
}

/* A store's own place stays as it is. */
void nest_replace(Nest *nest, const Expr *old, const Expr *replacement) {
    StagePointers stages = nest_stages(nest);
    EACH(item, stages) {
        Stage *stage = *item;
        if (stage->target->kind == EXPR_PICK && old != without_picks(stage->target))
            stage->target = expr_replace(nest->ir, stage->target, old, replacement);
        stage->value = expr_replace(nest->ir, stage->value, old, replacement);
        stage->condition = expr_replace(nest->ir, stage->condition, old, replacement);
    }
}

void nest_change_sizes(Nest *nest, SizeChange *change, void *state) {
    exprs_change_sizes(nest->ir, nest_roots(nest), change, state);
}

void nest_substitute(Nest *nest, const Size *dim, const Size *replacement) {
    exprs_rename(nest->ir, nest_roots(nest),
                 (Renaming){ONE(SizeList, &dim), ONE(SizeList, &replacement)});
}

void nest_insert(Nest *nest, int position, const Size *dim, bool is_kept) {
    SizeList dims = {0};
    for (int d = 0; d <= nest->dims.count; d++)
        PUSH(nest->ir->context, dims, d == position ? dim : nest->dims.items[d - (d > position)]);
    nest->dims = dims;
    nest->kept += is_kept;
}

void nest_remove(Nest *nest, const Size *dim) {
    SizeList dims = {0};
    nest->kept -= list_position(nest->dims, dim) < nest->kept;
    EACH(other, nest->dims)
        if (*other != dim) PUSH(nest->ir->context, dims, *other);
    nest->dims = dims;
}

/* ---- Two dimensions as one ---- */

static bool size_walks_as_one(Ir *ir, const Size *size, const Size *outer, const Size *inner) {
    const Size *outer_stride = size_constant(ir, 0);
    const Size *inner_stride = outer_stride;
    SizeParts parts = size_parts(ir, size);
    EACH(part, parts) {
        const Size *variable = part->variable;
        if (variable == outer) {
            outer_stride = part->coefficient;
        } else if (variable == inner) {
            inner_stride = part->coefficient;
        } else if (size_uses(variable, outer) || size_uses(variable, inner)) {
            if (!variable->right || !size_walks_as_one(ir, variable->left, outer, inner) ||
                !size_walks_as_one(ir, variable->right, outer, inner))
                return false;
        }
    }
    return proved_equal(ir, outer_stride, size_mul(ir, inner_stride, index_extent(inner)));
}

bool walks_as_one(Ir *ir, const Expr *node, const Size *outer, const Size *inner) {
    EACH(size, node->sizes)
        if (!size_walks_as_one(ir, *size, outer, inner)) return false;
    return !node->inside || size_walks_as_one(ir, node->inside, outer, inner);
}

typedef struct Joint {
    const Size *outer, *inner, *whole;
} Joint;

bool divides_by_positive(Ir *ir, const Size *atom, SizeKind kind) {
    return atom->kind == kind && !size_varies(atom->right) && guard_at_least(ir, atom->right, 1);
}

bool is_multiple(Ir *ir, const Size *size, const Size *factor) {
    return guard_equals(ir, size_mod(ir, size, factor), 0);
}

/* (q * d + r) / d = q + r / d. It keeps the quotients of earlier joins from nesting. */
static const Size *pull_out_multiples(Ir *ir, const Size *atom, void *state) {
    (void)state;
    if (!divides_by_positive(ir, atom, SIZE_DIV)) return atom;
    const Size *whole = size_constant(ir, 0);
    const Size *rest = atom->left;
    SizeParts parts = size_parts(ir, atom->left);
    EACH(part, parts) {
        if (!is_multiple(ir, part->coefficient, atom->right)) continue;
        whole = size_add(
            ir, whole, size_mul(ir, size_div(ir, part->coefficient, atom->right), part->variable));
        rest = size_sub(ir, rest, size_mul(ir, part->coefficient, part->variable));
    }
    return size_add(ir, whole, size_div(ir, rest, atom->right));
}

/* Otherwise each join would double the terms of the coefficients. */
static const Size *shorten_coefficients(Ir *ir, const Size *size) {
    const Size *sum = size_constant(ir, 0);
    SizeParts parts = size_parts(ir, size);
    EACH(part, parts) {
        const Size *coefficient = part->coefficient;
        if (coefficient->terms.count > 1) coefficient = size_alias(ir, coefficient);
        sum = size_add(ir, sum, size_mul(ir, coefficient, part->variable));
    }
    return sum;
}

static const Size *join_size(Ir *ir, const Size *size, const Expr *user, void *state) {
    (void)user;
    const Joint *joint = state;
    const Size *outer = size_constant(ir, 0);
    const Size *inner = joint->whole;
    bool divides = !size_walks_as_one(ir, size, joint->outer, joint->inner);
    if (divides) {
        outer = size_div(ir, joint->whole, index_extent(joint->inner));
        inner = size_sub(ir, joint->whole, size_mul(ir, outer, index_extent(joint->inner)));
    }
    size = size_substitute(ir, size_substitute(ir, size, joint->inner, inner), joint->outer, outer);
    return divides ? shorten_coefficients(ir, size_rewrite(ir, size, pull_out_multiples, NULL))
                   : size;
}

const Size *nest_join(Nest *nest, const Size *outer, const Size *inner) {
    Ir *ir = nest->ir;
    const Size *extent = size_mul(ir, index_extent(outer), index_extent(inner));
    Joint joint = {
        outer, inner,
        size_index(ir, format_text(ir->context, "%s*%s", outer->name, inner->name), extent)};
    nest_change_sizes(nest, join_size, &joint);
    nest_remove(nest, outer);
    EACH(dim, nest->dims)
        if (*dim == inner) *dim = joint.whole;
    return joint.whole;
}
