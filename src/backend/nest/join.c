/* Two dimensions as one. */
#include "backend/nest/nest.h"
#include "base/text.h"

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
    return size_matches(ir, outer_stride, size_mul(ir, inner_stride, index_extent(inner)));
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
    Joint joint = {
        outer, inner,
        size_index(ir, format_text(ir->context, "%s*%s", outer->name, inner->name), extent)};
    nest_change_sizes(nest, join_size, &joint);
    nest_remove(nest, outer);
    EACH(dim, nest->dims)
        if (*dim == inner) *dim = joint.whole;
    return joint.whole;
}
