#include "backend/nest/nest.h"

/* Nested remainders would double at each level, and huge ones overflow when times a stride. */
static bool is_plain_position(Ir *ir, const Size *size) {
    SizeList operations = {0};
    size_find_operations(ir, size, &operations);
    if (operations.count > 1 || !guard_nonnegative(ir, size)) return false;
    const Size *highest = size_highest(ir, size);
    return highest && guard_at_most(ir, highest, (int64_t)1 << 40);
}

/* x % d = x - d * (x / d). A reshape's offset is then a sum of quotients, whose coefficients are
 * zero wherever the source's dimensions are contiguous. */
static const Size *expand_remainder(Ir *ir, const Size *atom, void *state) {
    (void)state;
    if (!divides_by_positive(ir, atom, SIZE_MOD) || !is_plain_position(ir, atom->left)) return atom;
    const Size *quotient = size_div(ir, atom->left, atom->right);
    return size_sub(ir, atom->left, size_mul(ir, atom->right, quotient));
}

static const Size *prune_offset(Ir *ir, const Size *size, const Expr *user, void *state) {
    if (user->kind != EXPR_READ || size == user->inside) return size;
    const Size *sum = size_constant(ir, 0);
    SizeParts parts = size_parts(ir, size_rewrite(ir, size, expand_remainder, state));
    EACH(part, parts)
        if (!size_varies(part->variable) || !guard_equals(ir, part->coefficient, 0))
            sum = size_add(ir, sum, size_mul(ir, part->coefficient, part->variable));
    return sum;
}

static void drop_single_dims(Nest *nest) {
    SizeList dims = nest->dims;
    EACH(dim, dims) {
        /* A count of chunks, as max(n / 256, 1) or an alias, is 1 at the hints only by chance. */
        const Size *extent = index_extent(*dim);
        if (nest->ir->is_general && (extent->kind == SIZE_ALIAS || extent->kind == SIZE_MAXIMUM))
            continue;
        if (!guard_equals(nest->ir, extent, 1)) continue;
        nest_substitute(nest, *dim, size_constant(nest->ir, 0));
        nest_remove(nest, *dim);
    }
}

/* Dimensions that the leader does not move along go outermost. */
static bool belongs_outside(Ir *ir, const Expr *leader, const Size *dim, const Size *other) {
    if (!size_uses(read_offset(leader), other)) return false;
    if (!size_uses(read_offset(leader), dim)) return true;
    return likely_holds(ir, guard_magnitude(ir, stride_of(ir, leader, other)), IS_LESS,
                        guard_magnitude(ir, stride_of(ir, leader, dim)));
}

/* A product writes in the order of its result, and sums in that of its left factor. */
static const Expr *leader_of(const Nest *nest, bool is_kept) {
    if (!nest->product) return nest_leader(nest);
    return is_kept ? nest_leader(&(Nest){nest->ir, .outer = nest->outer}) : nest_factor(nest, 0);
}

static void sort_dims(Nest *nest) {
    const Expr *leaders[] = {leader_of(nest, false), leader_of(nest, true)};
    const Size **dims = nest->dims.items;
    for (int d = 1; d < nest->dims.count; d++) {
        const Size *dim = dims[d];
        const Expr *leader = leaders[d < nest->kept];
        if (!leader) continue;
        int first = d < nest->kept ? 0 : nest->kept;
        int place = d;
        for (; place > first && belongs_outside(nest->ir, leader, dim, dims[place - 1]); place--)
            dims[place] = dims[place - 1];
        dims[place] = dim;
    }
}

/* It does not matter how such a factor lies along two dimensions that it has. */
static bool is_packed_once(const Nest *nest, const Expr *node, const Size *outer,
                           const Size *inner) {
    return nest->product && node == nest_factor(nest, 1) && node->buffer->phase == ONCE &&
           expr_uses(node, outer) && expr_uses(node, inner);
}

static void merge_contiguous_dims(Nest *nest) {
    sort_dims(nest);
    for (int d = nest->dims.count - 1; d > 0; d--) {
        const Size *outer = nest->dims.items[d - 1];
        const Size *inner = nest->dims.items[d];
        bool merges = d != nest->kept && !outer->rule && !inner->rule;
        ExprList nodes = nest_nodes(nest);
        EACH(node, nodes)
            merges = merges && (is_packed_once(nest, *node, outer, inner) ||
                                walks_as_one(nest->ir, *node, outer, inner));
        if (merges) nest_join(nest, outer, inner);
    }
}

static void flip_backward_dims(Nest *nest) {
    Ir *ir = nest->ir;
    EACH(dim, nest->dims) {
        const Expr *leader = nest_leader(nest);
        if (!leader || guard_at_least(ir, stride_of(ir, leader, *dim), 0)) continue;
        nest_substitute(nest, *dim, size_offset(ir, size_sub(ir, index_extent(*dim), *dim), -1));
    }
}

/* A dimension that the quotient cuts into equal pieces, and the length of those. */
typedef struct Cut {
    SizeList candidates;
    const Size *dim, *piece;
} Cut;

static void consider_cut(Ir *ir, SizePart part, const Size *divisor, Cut *cut) {
    if (!list_contains(cut->candidates, part.variable) || part.variable->rule) return;
    const Size *step = guard_magnitude(ir, part.coefficient);
    if (guard_equals(ir, step, 0) || !is_multiple(ir, divisor, step)) return;
    const Size *piece = size_div(ir, divisor, step);
    const Size *extent = index_extent(part.variable);
    if (likely_holds(ir, piece, IS_LESS, extent) && is_multiple(ir, extent, piece))
        *cut = (Cut){cut->candidates, part.variable, piece};
}

/* (q * d + r) / d = q if 0 <= r < d. Where that fails, it notes a cut that would help. */
static const Size *resolve_quotient(Ir *ir, const Size *atom, void *cut) {
    if (!divides_by_positive(ir, atom, SIZE_DIV)) return atom;
    const Size *divisor = atom->right;
    const Size *whole = size_constant(ir, 0);
    const Size *rest = whole;
    SizeParts parts = size_parts(ir, atom->left);
    EACH(part, parts) {
        if (size_varies(part->variable) && !is_multiple(ir, part->coefficient, divisor)) {
            consider_cut(ir, *part, divisor, cut);
            rest = size_add(ir, rest, size_mul(ir, part->coefficient, part->variable));
            continue;
        }
        const Size *times = size_div(ir, part->coefficient, divisor);
        whole = size_add(ir, whole, size_mul(ir, times, part->variable));
        if (!size_varies(part->variable))
            rest = size_add(ir, rest, size_mod(ir, part->coefficient, divisor));
    }
    const Size *highest = guard_nonnegative(ir, rest) ? size_highest(ir, rest) : NULL;
    return highest && proved_holds(ir, highest, IS_LESS, divisor) ? whole : atom;
}

static const Size *resolve_offset(Ir *ir, const Size *size, const Expr *user, void *cut) {
    return user->kind == EXPR_READ ? size_rewrite(ir, size, resolve_quotient, cut) : size;
}

/* Splits paired shapes into their common factors. */
static void split_at_quotients(Nest *nest) {
    Ir *ir = nest->ir;
    for (;;) {
        Cut cut = {nest->dims};
        nest_change_sizes(nest, resolve_offset, &cut);
        if (!cut.dim) return;
        const Size *extent = size_div(ir, index_extent(cut.dim), cut.piece);
        const Size *outer = size_index(ir, cut.dim->name, extent);
        const Size *inner = size_index(ir, cut.dim->name, cut.piece);
        int position = list_position(nest->dims, cut.dim);
        nest_substitute(nest, cut.dim, size_add(ir, size_mul(ir, outer, cut.piece), inner));
        nest->dims.items[position] = inner;
        nest_insert(nest, position, outer, position < nest->kept);
    }
}

void normalize_nest(Nest *nest) {
    drop_single_dims(nest);
    nest_change_sizes(nest, prune_offset, NULL);
    merge_contiguous_dims(nest);
    if (nest->product || has_tiles(nest)) return; /* tiles stay in the order of their numbers */
    split_at_quotients(nest);
    nest_change_sizes(nest, prune_offset, NULL);
    flip_backward_dims(nest);
    merge_contiguous_dims(nest);
}
