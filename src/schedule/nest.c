#include "schedule/nest.h"

static const Expr *to_read(Ir *ir, const Expr *node, void *state) {
    (void)state;
    if (node->kind != EXPR_LOAD) return node;
    return expr_read(ir, node->buffer, load_offset(ir, node), node->inside);
}

Nest nest_from_stage(Ir *ir, const Stage *stage) {
    Nest nest = {.ir = ir, .kept = stage->domain.count, .target = to_read(ir, stage->target, NULL)};
    nest.value = expr_rewrite(ir, stage->value, to_read, NULL);
    EACH(dim, stage->domain) PUSH(ir->context, nest.dims, *dim);
    const Expr *reduction = expr_find(ir, nest.value, EXPR_REDUCE);
    if (!reduction) return nest;
    EACH(dim, reduction->sizes) PUSH(ir->context, nest.dims, *dim);
    nest.body = reduction->operands[0];
    nest.op = reduction->op;
    nest.value = expr_replace(ir, nest.value, reduction,
                              expr_make(ir, (Expr){EXPR_ACCUMULATOR, reduction->type}));
    return nest;
}

ExprList nest_nodes(const Nest *nest) {
    ExprList nodes = expr_nodes(nest->ir, nest->target);
    expr_collect(nest->ir, nest->value, &nodes);
    if (nest->body) expr_collect(nest->ir, nest->body, &nodes);
    return nodes;
}

ExprList nest_reads(const Nest *nest) {
    ExprList nodes = expr_nodes(nest->ir, nest->body ? nest->body : nest->value);
    ExprList reads = {0};
    EACH(node, nodes)
        if ((*node)->kind == EXPR_READ) PUSH(nest->ir->context, reads, *node);
    return reads;
}

const Size *stride_of(Ir *ir, const Expr *access, const Size *dim) {
    return size_stride(ir, read_offset(access), dim);
}

bool has_stride(Ir *ir, const Expr *access, const Size *dim, int elements) {
    const Size *stride = stride_of(ir, access, dim);
    return stride && size_equals(ir, stride, (int64_t)elements * type_size(access->type));
}

const Expr *nest_leader(const Nest *nest) {
    if (!nest->body) return nest->target;
    const Expr *leader = NULL;
    ExprList reads = nest_reads(nest);
    EACH(read, reads) {
        if (size_is_affine(nest->ir, read_offset(*read)) &&
            (!leader || (*read)->indices.count > leader->indices.count))
            leader = *read;
    }
    return leader;
}

const Size *nest_footprint(const Nest *nest) {
    Ir *ir = nest->ir;
    const Size *bytes = size_constant(ir, 0);
    ExprList nodes = nest_nodes(nest);
    EACH(node, nodes) {
        if ((*node)->kind != EXPR_READ) continue;
        const Size *count = size_product(ir, extents_of(ir, (*node)->indices));
        bytes = size_add(ir, bytes, size_scale(ir, count, type_size((*node)->type)));
    }
    return bytes;
}

void nest_change_sizes(Nest *nest, SizeChange *change, void *state) {
    nest->target = expr_change_sizes(nest->ir, nest->target, change, state);
    nest->value = expr_change_sizes(nest->ir, nest->value, change, state);
    if (nest->body) nest->body = expr_change_sizes(nest->ir, nest->body, change, state);
}

void nest_substitute(Nest *nest, const Size *dim, const Size *replacement) {
    nest->target = expr_substitute(nest->ir, nest->target, dim, replacement);
    nest->value = expr_substitute(nest->ir, nest->value, dim, replacement);
    if (nest->body) nest->body = expr_substitute(nest->ir, nest->body, dim, replacement);
}

int nest_position(const Nest *nest, const Size *dim) {
    for (int d = 0; d < nest->dims.count; d++)
        if (nest->dims.items[d] == dim) return d;
    return -1;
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
    nest->kept -= nest_position(nest, dim) < nest->kept;
    EACH(other, nest->dims)
        if (*other != dim) PUSH(nest->ir->context, dims, *other);
    nest->dims = dims;
}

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
    return size_holds(ir, outer_stride, IS_EQUAL, size_mul(ir, inner_stride, index_extent(inner)));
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
    return atom->kind == kind && !size_varies(atom->right) && size_at_least(ir, atom->right, 1);
}

bool is_multiple(Ir *ir, const Size *size, const Size *factor) {
    return size_equals(ir, size_mod(ir, size, factor), 0);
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
    Joint joint = {outer, inner, size_index(ir, inner->name, extent)};
    nest_change_sizes(nest, join_size, &joint);
    nest_remove(nest, outer);
    EACH(dim, nest->dims)
        if (*dim == inner) *dim = joint.whole;
    return joint.whole;
}
