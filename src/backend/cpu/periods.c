/* Subscripts with a short period, such as j / 2 and j % 2, and the few channels of an image, would
 * leave a vector two or three lanes. So the period is unrolled. Conditions on the phase fold, every
 * access gets a literal stride, and the printer moves whole vectors and shuffles them.
 *
 *     for j: y[j] = where(j % 2 == 0, a[j / 2], b[j / 2])   ->   for t: y[2 * t] = a[t]
 *                                                                       y[2 * t + 1] = b[t]
 *
 * Where all channels are treated alike, they rather become lanes too. In the interior that
 * borders.c splits off, the quotients then cancel:
 *
 *     for j, c: y[3 * j + c] = x[3 * max(j - 1, 0) + c]
 *         ->   for k: y[k] = x[k + 3 * max(k / 3 - 1, 0) - 3 * (k / 3)]   ->   y[k] = x[k - 3] */
#include "backend/cpu/stencil.h"

enum { FEWEST_LANES = 12, MOST_NODES = 600 };

bool find_channels(Ir *ir, ExprList places, const Expr *first, int count, int *positions) {
    for (int channel = 0; channel < count; channel++) {
        const Size *offset =
            size_offset(ir, read_offset(first), (int64_t)channel * type_size(first->type));
        const Expr *wanted = expr_read(ir, first->buffer, offset, NULL);
        int position = 0;
        while (position < places.count && places.items[position] != wanted) position++;
        if (position == places.count) return false;
        positions[channel] = position;
    }
    return true;
}

int stored_channels(Ir *ir, StagePointers stages, const Expr *first, const Size *lane) {
    if (has_stride(ir, first, lane, 1)) return 1;
    ExprList places = {0};
    EACH(stage, stages) PUSH(ir->context, places, (*stage)->target);
    const Size *stride = stride_of(ir, first, lane);
    int positions[MOST_CHANNELS];
    for (int count = 2; stride && count <= MOST_CHANNELS; count++)
        if (size_is(stride, (int64_t)count * type_size(first->type)))
            return find_channels(ir, places, first, count, positions) ? count : 0;
    return 0;
}

/* ---- Literal strides ---- */

static const Size *with_literals(Ir *ir, const Size *size, const Expr *user, void *symbols) {
    if (user->kind != EXPR_READ) return size;
    const Size *sum = size_constant(ir, 0);
    EACH(term, size->terms) {
        const Size *product = size_constant(ir, term->coefficient);
        EACH(factor, term->factors) {
            bool is_fixed = list_contains(*(SizeList *)symbols, *factor);
            product = size_mul(ir, product,
                               is_fixed ? size_constant(ir, guard_value(ir, *factor)) : *factor);
        }
        sum = size_add(ir, sum, product);
    }
    return sum;
}

/* Makes the short strides along `dim` literal, so that neighbours lie a literal distance apart. */
static void fix_strides(Nest *nest, const Size *dim) {
    Ir *ir = nest->ir;
    SizeList symbols = {0};
    ExprList nodes = nest_nodes(nest);
    EACH(node, nodes) {
        if ((*node)->kind != EXPR_READ) continue;
        SizeParts parts = size_parts(ir, read_offset(*node));
        EACH(part, parts) {
            if (!size_uses(part->variable, dim) || part->coefficient->terms.count != 1 ||
                !guard_at_most(ir, guard_magnitude(ir, part->coefficient),
                               (int64_t)MOST_CHANNELS * type_size((*node)->type)))
                continue;
            symbols = list_union(ir->context, symbols, part->coefficient->terms.items[0].factors);
        }
    }
    nest_change_sizes(nest, with_literals, &symbols);
}

/* Whether several of its accesses to one buffer move along `dim`. */
static bool has_neighbours(const Nest *nest, const Size *dim) {
    ExprList nodes = nest_nodes(nest);
    Table seen = {0};
    EACH(node, nodes) {
        if ((*node)->kind != EXPR_READ || !expr_uses(*node, dim)) continue;
        const void **other = table_slot(nest->ir->context, &seen, (const void *)&(*node)->buffer,
                                        sizeof(const Buffer *));
        if (*other) return true;
        *other = *node;
    }
    return false;
}

/* ---- Channels as lanes ---- */

/* What a subscript is away from the borders, but for its sign and offset. */
static const Size *straighten(Ir *ir, const Size *atom, void *state) {
    (void)state;
    if (atom->kind == SIZE_MINIMUM || atom->kind == SIZE_MAXIMUM)
        return size_varies(atom->left) ? atom->left : atom->right;
    if ((atom->kind != SIZE_DIV && atom->kind != SIZE_MOD) || size_is_constant(atom->right))
        return atom;
    return atom->kind == SIZE_MOD ? atom->left : size_constant(ir, 0);
}

static bool treats_channels_alike(const Nest *nest, const Size *pixel, const Size *channel) {
    Ir *ir = nest->ir;
    int64_t channels = guard_value(ir, index_extent(channel));
    ExprList nodes = nest_nodes(nest);
    EACH(item, nodes) {
        const Expr *node = *item;
        if (node->kind == EXPR_PICK || (node->kind == EXPR_SIZE && expr_uses(node, channel)))
            return false;
        if (node->kind != EXPR_READ || !(expr_uses(node, pixel) || expr_uses(node, channel)))
            continue;
        const Size *step =
            size_stride(ir, size_rewrite(ir, read_offset(node), straighten, NULL), pixel);
        if (!step || !has_stride(ir, node, channel, 1) ||
            !guard_equals(ir, guard_magnitude(ir, step), channels * type_size(node->type)))
            return false;
    }
    return true;
}

static void join_channels(Nest *nest, const Size *pixel, const Size *channel) {
    Ir *ir = nest->ir;
    const Size *channels = size_constant(ir, guard_value(ir, index_extent(channel)));
    const Size *lane = size_index(ir, pixel->name, size_mul(ir, index_extent(pixel), channels));
    const Size *number = size_div(ir, lane, channels);
    nest_substitute(nest, channel, size_sub(ir, lane, size_mul(ir, number, channels)));
    nest_substitute(nest, pixel, number);
    nest_remove(nest, channel);
    nest->dims.items[nest->dims.count - 1] = lane;
}

/* ---- Unrolling ---- */

static Stage *stage_at(Ir *ir, const Stage *stage, const Size *dim, const Size *position) {
    Stage *copy = duplicate(ir->context, stage, sizeof *stage);
    stage_rename(ir, copy, (Renaming){ONE(SizeList, &dim), ONE(SizeList, &position)});
    return copy;
}

/* Where the last period hangs over the end, reads repeat the last point and stores are skipped. */
static Stage *stage_within(Ir *ir, const Stage *stage, const Size *dim, const Size *position) {
    const Size *last = size_offset(ir, index_extent(dim), -1);
    Stage *copy = stage_at(ir, stage, dim, size_min(ir, position, last));
    const Expr *is_inside =
        expr_apply(ir, OP_AT_MOST, expr_size(ir, OW_I64, position), expr_size(ir, OW_I64, last));
    copy->target = expr_substitute(ir, stage->target, dim, position);
    copy->condition =
        copy->condition ? expr_apply(ir, OP_AND, copy->condition, is_inside) : is_inside;
    return copy;
}

/* The innermost dimension becomes start + 0, start + 1 and so on. The phases of an accumulation are
 * combined first, and then fed as one. */
static void unroll(Nest *nest, const Size *start, int period, bool is_whole) {
    Ir *ir = nest->ir;
    const Size *dim = nest->dims.items[nest->dims.count - 1];
    StagePointers stages = nest_innermost(nest), unrolled = {0};
    EACH(stage, stages) {
        for (int phase = 0; phase < period; phase++) {
            const Size *position = size_offset(ir, start, phase);
            Stage *copy = (is_whole || !phase ? stage_at : stage_within)(ir, *stage, dim, position);
            Stage *last = phase ? unrolled.items[unrolled.count - 1] : NULL;
            if (last && stage_accumulates(copy))
                last->value = expr_apply(ir, copy->target->op, last->value, copy->value);
            else
                PUSH(ir->context, unrolled, copy);
        }
    }
    *(nest->inner.count ? &nest->inner : &nest->outer) = unrolled;
}

static bool has_room_for(const Nest *nest, int64_t copies) {
    return copies <= MOST_CHANNELS && copies * nest_nodes(nest).count <= MOST_NODES;
}

/* The least common multiple of the small literal divisors of `lane`, if that is small too. */
static int period_of(const Nest *nest, const Size *lane) {
    SizeList operations = {0};
    ExprList nodes = nest_nodes(nest);
    EACH(node, nodes)
        EACH(size, (*node)->sizes) size_find_operations(nest->ir, *size, &operations);
    int period = 1;
    EACH(item, operations) {
        const Size *atom = *item;
        if ((atom->kind != SIZE_DIV && atom->kind != SIZE_MOD) || !size_uses(atom, lane) ||
            !size_is_constant(atom->right) || atom->right->hint < 2 ||
            atom->right->hint > MOST_CHANNELS)
            continue;
        for (int step = period; period % atom->right->hint;) period += step;
    }
    return period;
}

static void unroll_lane(Nest *nest, int64_t copies) {
    Ir *ir = nest->ir;
    const Size *lane = nest->dims.items[nest->dims.count - 1], *extent = index_extent(lane);
    int period = period_of(nest, lane);
    if (period == 1 || !has_room_for(nest, period) || copies * period > MOST_CHANNELS ||
        !likely_at_least(ir, extent, (int64_t)FEWEST_LANES * period))
        return;
    bool is_whole = is_multiple(ir, extent, size_constant(ir, period));
    if (!is_whole && nest->inner.count) return;
    const Size *number =
        size_index(ir, lane->name, size_ceil_div(ir, extent, size_constant(ir, period)));
    fix_strides(nest, lane);
    unroll(nest, size_scale(ir, number, period), period, is_whole);
    nest->dims.items[nest->dims.count - 1] = number;
}

/* Whether some size or condition on sizes tells the channels or pixels apart otherwise than by a
 * plain walk. If not, a lone map is better off with planes that it interleaves, or with transposes.
 */
static bool is_irregular(const Nest *nest, SizeList dims) {
    Ir *ir = nest->ir;
    ExprList nodes = nest_nodes(nest);
    EACH(item, nodes) {
        const Expr *node = *item;
        if (!expr_uses_any(node, dims)) continue;
        if (node->inside || (node->kind == EXPR_SIZE && node->sizes.items[0]->kind != SIZE_INDEX) ||
            (node->type == OW_BOOL && !expr_find(ir, node, EXPR_READ)))
            return true;
        if (node->kind != EXPR_READ) continue;
        EACH(dim, dims)
            if (!stride_of(ir, node, *dim)) return true;
        const Size *pixel = dims.items[0], *channel = dims.items[1];
        if (crosses(ir, node, pixel) && !walks_as_one(ir, node, pixel, channel) &&
            likely_at_most(ir, guard_magnitude(ir, stride_of(ir, node, pixel)),
                           (int64_t)MOST_CHANNELS * type_size(node->type)))
            return true;
    }
    return dims.count > 2;
}

/* The narrow innermost dimensions, after the long one around them; or none. */
static SizeList pixel_and_channels(const Nest *nest) {
    Ir *ir = nest->ir;
    int least = nest->inner.count ? nest->kept : 0, first = nest->dims.count - 1;
    while (first > least && is_narrow(ir, nest->dims.items[first])) first--;
    SizeList dims = list_slice(nest->dims, first, nest->dims.count - first);
    if (dims.count < 2 || has_rules(dims) ||
        !likely_at_least(ir, index_extent(dims.items[0]), FEWEST_LANES))
        return (SizeList){0};
    const Expr *leader = nest->inner.count ? NULL : nest_leader(nest);
    for (int d = 1; leader && d < dims.count; d++)
        if (!walks_as_one(ir, leader, dims.items[d - 1], dims.items[d])) return (SizeList){0};
    return dims;
}

static bool can_unroll(const Nest *nest) {
    StagePointers stages = nest_innermost(nest);
    EACH(stage, stages)
        if ((*stage)->target->kind == EXPR_PICK) return false;
    return !nest->ir->is_general && !nest->product && !has_tiles(nest) &&
           !find_sort(nest_nodes(nest)) && nest->dims.count > (nest->inner.count ? nest->kept : 0);
}

void unroll_periods(Nest *nest, bool is_alone) {
    Ir *ir = nest->ir;
    if (!can_unroll(nest)) return;
    if (has_neighbours(nest, nest->dims.items[nest->dims.count - 1])) narrow_integers(nest);
    SizeList dims = pixel_and_channels(nest);
    int64_t copies = 1;
    if (dims.count && (!is_alone || nest->inner.count || is_irregular(nest, dims))) {
        EACH(dim, dims) fix_strides(nest, *dim);
        if (dims.count == 2 && treats_channels_alike(nest, dims.items[0], dims.items[1])) {
            join_channels(nest, dims.items[0], dims.items[1]);
            return;
        }
        copies = guard_value(ir, count_points(ir, list_slice(dims, 1, dims.count - 1)));
        if (!has_room_for(nest, copies)) return;
        for (int d = dims.count - 1; d > 0; d--) {
            const Size *channel = dims.items[d];
            unroll(nest, size_constant(ir, 0), (int)guard_value(ir, index_extent(channel)), true);
            nest_remove(nest, channel);
        }
    }
    const Size *lane = nest->dims.items[nest->dims.count - 1];
    if (has_neighbours(nest, lane)) fix_strides(nest, lane);
    if (!lane->rule) unroll_lane(nest, copies);
}
