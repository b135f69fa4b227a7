/* Products of small integers, by the processor's dot instructions, which take a few steps of the
 * sum in each 32-bit lane. Zero points, and the offsets that give each factor the sign that the
 * instruction wants, are taken out of the sum. That is exact, as i32 arithmetic wraps.
 *
 *     sum(k: (a[m, k] - y) * (w[k, n] - z))
 *  -> sum(j: dot(a[m, 4 * j], words[j, n])) - y * sum(k: w[k, n] - z) - z * sum(k: a[m, k])
 *
 * A GPU's library has such instructions too. It gets a plain product of i8 that lie along k. */
#include "transform/products.h"

enum { WORD_BYTES = 4, FEWEST_STEPS = 4, LONGEST_BLOCK = 512, MOST_NODES = 64, FEW_ROWS = 128 };

/* A factor, as code - zero in i32. Only the code moves with the sum. */
typedef struct Integers {
    const Expr *code, *zero;
} Integers;

typedef struct DotSum {
    SizeList steps;
    const Expr *term;
    const Expr *correction; /* to add to the sum, or NULL */
} DotSum;

static bool is_zero(const Expr *node) {
    return node->kind == EXPR_CONSTANT && !node->bits;
}

const Expr *in_i32(Ir *ir, const Expr *node) {
    if (type_size(node->type) < WORD_BYTES || expr_nodes(ir, node).count > MOST_NODES)
        return expr_cast(ir, OW_I32, node);
    if (node->kind == EXPR_CAST && type_is_integer(node->operands[0]->type))
        return in_i32(ir, node->operands[0]);
    if (node->type == OW_I32 || node->kind != EXPR_APPLY || node->op > OP_MUL)
        return expr_cast(ir, OW_I32, node);
    return expr_apply(ir, node->op, in_i32(ir, node->operands[0]), in_i32(ir, node->operands[1]));
}

static Integers take_zero(Ir *ir, const Expr *factor, SizeList steps) {
    Integers integers = {factor, expr_constant(ir, OW_I32, 0)};
    while ((expr_applies(integers.code, OP_SUB) || expr_applies(integers.code, OP_ADD)) &&
           !expr_uses_any(integers.code->operands[1], steps)) {
        const Expr *own = integers.code->operands[1];
        Operation op = integers.code->op == OP_SUB ? OP_ADD : OP_SUB;
        integers.zero =
            is_zero(integers.zero) && op == OP_ADD ? own : expr_apply(ir, op, integers.zero, own);
        integers.code = integers.code->operands[0];
    }
    return integers;
}

/* The same factor, with a code that lies within `room`. */
static Integers moved_into(Ir *ir, Integers integers, Bounds room) {
    Bounds own = value_bounds(integers.code);
    int64_t amount = own.low >= room.low && own.high <= room.high ? 0 : room.low - own.low;
    return (Integers){expr_plus(ir, integers.code, amount), expr_plus(ir, integers.zero, amount)};
}

static Bounds room_of(ow_type type, int bits) {
    return type_is_signed(type) && bits == 8 * type_size(type)
               ? (Bounds){-(1 << (bits - 1)), (1 << (bits - 1)) - 1}
               : (Bounds){0, (1 << bits) - 1};
}

/* The first that is exact for so many bits, and best one that reads the left factor as it is. */
static const Dot *choose_dot(const Isa *isa, const Expr *left, int right_bits) {
    const Dot *first = NULL;
    for (const Dot *dot = isa->dots; dot->primitive; dot++) {
        if (dot->right_bits < right_bits) continue;
        if (left->kind == EXPR_CAST && left->operands[0]->type == dot->left) return dot;
        if (!first) first = dot;
    }
    return first;
}

/* One that takes the weights as they are, if there is any. An offset on them needs sums of the left
 * factor at each call, which cost more than an offset on that. */
static const Dot *dot_for_weights(const Isa *isa, const Expr *code, const Dot *otherwise) {
    for (const Dot *dot = isa->dots; dot->primitive; dot++)
        if (dot->right_bits == 8 && type_size(dot->right) == 1 && always_fits(code, dot->right))
            return dot;
    return otherwise;
}

/* The one dimension that the step moves along, by one element at a time, or -1. */
static int dimension_along(Ir *ir, const Expr *load, const Size *step) {
    int found = -1;
    for (int d = 0; d < load->sizes.count; d++) {
        if (!size_uses(load->sizes.items[d], step)) continue;
        if (found >= 0 || !size_is(size_stride(ir, load->sizes.items[d], step), 1)) return -1;
        found = d;
    }
    return found;
}

/* The step that fills words best. Of equal ones, a tensor's channels come before a window's taps.
 */
static const Size *choose_step(Ir *ir, const Expr *load, SizeList steps, int count) {
    const Size *best = NULL;
    double most = 0;
    EACH(step, steps) {
        const Size *extent = index_extent(*step);
        double worth = size_is_constant(extent)
                           ? (double)extent->hint / (double)round_up(ir, extent, count)->hint
                           : 0.9;
        if (load && dimension_along(ir, load, *step) < 0) worth /= 2 * count;
        worth += load && list_contains(load->sizes, *step) ? 0.01 : 0;
        if (worth < most) continue;
        most = worth;
        best = *step;
    }
    return best;
}

/* A dot reads on past the last element, which only a temporary has room for. */
static bool lay_along(const Finder *finder, const Expr *load, int dimension, int count,
                      const Size *extent) {
    Ir *ir = finder->program->ir;
    Buffer *buffer = finder->program->buffers.items[load->buffer->slot];
    if (buffer->kind == BUFFER_OPERAND)
        return !finder->program->has_overlaps &&
               guard_equals(ir, buffer->strides.items[dimension], type_size(load->type)) &&
               proved_equal(ir, size_mod(ir, extent, size_constant(ir, count)),
                            size_constant(ir, 0));
    if (buffer->lane_dimension && buffer->lane_dimension != dimension + 1) return false;
    buffer->lane_dimension = dimension + 1;
    return true;
}

/* The load that the code is made of, or NULL. */
static const Expr *load_under(Ir *ir, const Expr *code) {
    if (expr_applies(code, OP_ADD) && code->operands[1]->kind == EXPR_CONSTANT)
        code = code->operands[0];
    return code->kind == EXPR_CAST && is_plain_load(ir, code->operands[0]) ? code->operands[0]
                                                                           : NULL;
}

/* A load of the code in that type, whose neighbours along the step are those in memory. */
static const Expr *load_along(Finder *finder, const Expr *code, ow_type type, const Size *along,
                              int count) {
    Ir *ir = finder->program->ir;
    const Expr *load = load_under(ir, code);
    int dimension = load ? dimension_along(ir, load, along) : -1;
    if (dimension >= 0 && load->type == type && code->kind == EXPR_CAST &&
        lay_along(finder, load, dimension, count, index_extent(along)))
        return load;
    /* An offset wraps alike in the narrow type, which has more lanes. */
    code = load && expr_applies(code, OP_ADD) ? expr_apply(ir, OP_ADD, expr_cast(ir, type, load),
                                                           expr_cast(ir, type, code->operands[1]))
                                              : expr_cast(ir, type, code);
    bool has_windows = false;
    for (int d = 0; dimension >= 0 && d < load->sizes.count; d++)
        has_windows |= load->sizes.items[d]->indices.count > 1;
    if (!has_windows) return store_ahead(finder, "factor", code, along);
    /* Windows overlap, so it is the tensor under them that is copied. */
    SizeList whole = indices_over(ir, load->buffer->shape);
    const Expr *element = expr_replace(ir, code, load, expr_load(ir, load->buffer, whole, NULL));
    const Expr *copy = store_ahead(finder, "factor", element, whole.items[dimension]);
    return expr_load(ir, copy->buffer, load->sizes, NULL);
}

static const Expr *minus_multiple(Finder *finder, const Expr *sum, const Expr *zero, SizeList steps,
                                  const Expr *summand) {
    Ir *ir = finder->program->ir;
    if (is_zero(zero)) return sum;
    const Expr *total = expr_reduce(ir, OP_ADD, steps, summand);
    const Expr *negated = expr_apply(ir, OP_NEGATE, zero, NULL);
    const Expr *term =
        own_indices(finder, zero).count || expr_phase(ir, zero) < expr_phase(ir, total)
            ? expr_apply(ir, OP_MUL, negated, store_ahead(finder, "total", total, NULL))
            : store_ahead(finder, "total", expr_apply(ir, OP_MUL, negated, total), NULL);
    return sum ? expr_apply(ir, OP_ADD, sum, term) : term;
}

/* What the zero points add to the sum of the codes' products, or NULL. */
static const Expr *correction_for(Finder *finder, Integers left, Integers right, SizeList steps) {
    Ir *ir = finder->program->ir;
    const Expr *whole =
        is_zero(right.zero) ? right.code : expr_apply(ir, OP_SUB, right.code, right.zero);
    const Expr *correction = minus_multiple(finder, NULL, left.zero, steps, whole);
    return minus_multiple(finder, correction, right.zero, steps, left.code);
}

/* A right factor of a few bits stays packed, and the GPU decodes it. */
static DotSum sum_of_bytes(Finder *finder, Factors factors) {
    Ir *ir = finder->program->ir;
    Integers sides[] = {take_zero(ir, factors.left, factors.steps),
                        take_zero(ir, factors.right, factors.steps)};
    const Size *along = choose_step(ir, load_under(ir, sides[0].code), factors.steps, WORD_BYTES);
    const Expr *codes[2];
    for (int i = 0; i < 2; i++) {
        sides[i] = moved_into(ir, sides[i], room_of(OW_I8, 8));
        codes[i] = sides[i].code;
        if (i == 0 || !is_packed(finder, codes[i]))
            codes[i] = expr_cast(ir, OW_I32, load_along(finder, codes[i], OW_I8, along, 1));
    }
    return (DotSum){factors.steps, expr_apply(ir, OP_MUL, codes[0], codes[1]),
                    correction_for(finder, sides[0], sides[1], factors.steps)};
}

/* For few rows, a copy of the words with other signs would cost more than all the dots. */
static bool is_flipped_in_registers(const Finder *finder, Factors factors, const Expr *words) {
    Ir *ir = finder->program->ir;
    return expr_applies(words, OP_BIT_XOR) && is_plain_load(ir, words->operands[0]) &&
           words->operands[1]->kind == EXPR_CONSTANT && expr_phase(ir, words) == EACH_CALL &&
           !finder->loop &&
           likely_at_most(ir, count_points(ir, only_in(finder, factors.left, factors.right)),
                          FEW_ROWS);
}

/* Unless it `is_tiled`, vectors will run along the sum, and so both factors are words. */
static DotSum sum_by_dots(Finder *finder, Factors factors, bool is_tiled) {
    Ir *ir = finder->program->ir;
    const Isa *isa = finder->target->isa;
    Integers left = take_zero(ir, factors.left, factors.steps);
    Integers right = take_zero(ir, factors.right, factors.steps);
    int bits = bits_within(value_bounds(right.code));
    bits = !is_tiled ? 8 : bits <= 2 ? 2 : bits <= 4 ? 4 : 8;
    const Dot *dot = choose_dot(isa, left.code, bits);
    if (is_tiled && bits == 8 && is_zero(right.zero) && is_constant_factor(finder, right.code))
        dot = dot_for_weights(isa, right.code, dot);
    WordFormat format = {WORD_BYTES / type_size(dot->left), 8 * type_size(dot->left) / bits, bits};
    left = moved_into(ir, left, room_of(dot->left, 8 * type_size(dot->left)));
    right = moved_into(ir, right, room_of(dot->right, bits));
    int count = format.fields * format.planes;
    const Size *along = choose_step(ir, load_under(ir, left.code), factors.steps, count);
    const Size *word = size_index(ir, along->name,
                                  size_ceil_div(ir, index_extent(along), size_constant(ir, count)));
    const Size *plane =
        format.planes > 1 ? size_index(ir, "plane", size_constant(ir, format.planes)) : NULL;
    SizeList pieces = {(const Size *[]){word, plane}, plane ? 2 : 1};

    const Expr *words = words_of(finder, right.code, along, word, format), *lefts;
    if (is_tiled) {
        lefts = expr_substitute(ir, load_along(finder, left.code, dot->left, along, count), along,
                                size_scale(ir, flat_position(ir, pieces), format.fields));
        if (!is_flipped_in_registers(finder, factors, words)) words = stored_factor(finder, words);
    } else {
        lefts = stored_factor(finder, words_of(finder, left.code, along, word, format));
    }
    SizeList others = list_without(ir->context, factors.steps, ONE(SizeList, &along));
    return (DotSum){list_join(ir->context, others, pieces),
                    expr_make(ir, (Expr){EXPR_DOT, OW_I32, .bits = (Bits)(dot - isa->dots),
                                         .operands = {lefts, plane_of(ir, words, plane, format)}}),
                    correction_for(finder, left, right, factors.steps)};
}

/* A depthwise convolution has a channel in each lane, and so one step in each word. With zeros in
 * the right factor's other fields, a dot serves as a multiplication. */
static DotSum sum_by_lanes(Finder *finder, const Expr *sum, Factors factors, bool has_columns) {
    Ir *ir = finder->program->ir;
    Integers left = take_zero(ir, factors.left, factors.steps);
    const Dot *dots = finder->target->isa->dots, *dot = dots;
    while (dot->primitive && (dot->right_bits < 8 || !always_fits(factors.right, dot->right) ||
                              !always_fits(left.code, dot->left)))
        dot++;
    if (!dot->primitive || left.code->kind != EXPR_CAST ||
        left.code->operands[0]->type == OW_BOOL ||
        !orient_by_lanes(finder, sum, left.code->operands[0], factors.right, has_columns))
        return (DotSum){0};
    const Expr *mask = expr_constant(ir, OW_I32, ((Bits)1 << 8 * type_size(dot->right)) - 1);
    const Expr *words = stored_factor(finder, expr_apply(ir, OP_BIT_AND, factors.right, mask));
    return (DotSum){factors.steps,
                    expr_make(ir, (Expr){EXPR_DOT, OW_I32, .bits = (Bits)(dot - dots),
                                         .operands = {left.code, words}}),
                    minus_multiple(finder, NULL, left.zero, factors.steps, factors.right)};
}

/* Whether the node is a sum of products of bytes, of which only 32 bits count. */
static bool find_factors(const Finder *finder, const Expr *node, Factors *factors) {
    Ir *ir = finder->program->ir;
    bool is_cut = node->kind == EXPR_CAST && type_is_integer(node->type) &&
                  type_size(node->type) <= WORD_BYTES;
    const Expr *sum = is_cut ? node->operands[0] : node;
    if (sum->kind != EXPR_REDUCE || sum->bits || sum->op != OP_ADD || !type_is_integer(sum->type) ||
        type_size(sum->type) < WORD_BYTES || expr_find(ir, sum->operands[0], EXPR_REDUCE))
        return false;
    const Expr *term = in_i32(ir, sum->operands[0]);
    if (!expr_applies(term, OP_MUL)) return false;
    for (int side = 0; side < 2; side++) {
        const Expr *code = take_zero(ir, term->operands[side], sum->sizes).code;
        if (list_without(ir->context, sum->sizes, code->indices).count ||
            list_without(ir->context, term->operands[side]->indices, code->indices).count ||
            bits_within(value_bounds(code)) > 8 || expr_is_picked(code))
            return false;
    }
    if (expr_phase(ir, sum) == ONCE) return false; /* the host computes it, with other dots */
    *factors = (Factors){sum->sizes, term->operands[0], term->operands[1]};
    Bounds bounds = value_bounds(sum->operands[0]);
    int64_t most = bounds.high > -bounds.low ? bounds.high : -bounds.low;
    const Size *steps = count_points(ir, sum->sizes);
    return likely_at_least(ir, steps, FEWEST_STEPS) &&
           (is_cut || sum->type == OW_I32 || (most && proved_at_most(ir, steps, INT32_MAX / most)));
}

/* Whether vectors could run along the sum in the right factor as it lies. */
static bool is_along_operand(const Finder *finder, Factors factors) {
    Ir *ir = finder->program->ir;
    const Expr *load = load_under(ir, take_zero(ir, factors.right, factors.steps).code);
    const Expr *left = take_zero(ir, factors.left, factors.steps).code;
    const Size *step = factors.steps.items[0];
    int dimension = load && factors.steps.count == 1 ? dimension_along(ir, load, step) : -1;
    return dimension >= 0 && load->buffer->kind == BUFFER_OPERAND &&
           only_in(finder, factors.right, factors.left).count &&
           choose_dot(finder->target->isa, left, 8)->right != OW_I16 &&
           lay_along(finder, load, dimension, WORD_BYTES, index_extent(step));
}

const Expr *product_by_dots(Finder *finder, const Expr *node) {
    Ir *ir = finder->program->ir;
    Factors factors;
    if (!find_factors(finder, node, &factors)) return NULL;
    Factors written = factors;
    bool is_tiled = orient_factors(finder, &factors);
    if (!finder->is_for_processor && !is_tiled) return NULL;
    const Expr *whole = node->kind == EXPR_CAST ? node->operands[0] : node;
    DotSum dots = finder->is_for_processor ? sum_by_lanes(finder, whole, written, is_tiled)
                                           : sum_of_bytes(finder, factors);
    ProductKind kind = dots.term && finder->is_for_processor ? PRODUCT_BY_LANES
                       : is_tiled                            ? PRODUCT_BY_COLUMNS
                                                             : NO_PRODUCT;
    if (!dots.term) {
        if (!is_tiled &&
            own_indices(finder, factors.left).count > own_indices(finder, factors.right).count)
            factors = (Factors){factors.steps, factors.right, factors.left};
        if (!is_tiled && !is_along_operand(finder, factors)) return NULL;
        dots = sum_by_dots(finder, factors, is_tiled);
    }
    const Expr *sum = marked_sum(ir, kind, dots.steps, dots.term);
    if (dots.correction) sum = expr_apply(ir, OP_ADD, sum, dots.correction);
    return expr_cast(ir, node->type, sum);
}

static bool has_constant_extents(SizeList indices) {
    EACH(index, indices)
        if (!size_is_constant(index_extent(*index))) return false;
    return true;
}

static const Expr *skip_wide_cast(Ir *ir, const Expr *node, void *block) {
    const Expr *middle = node->operands[0];
    return node->kind == EXPR_CAST && middle->kind == EXPR_CAST && middle->type == OW_I64 &&
                   middle->operands[0] == block
               ? expr_cast(ir, node->type, block)
               : node;
}

/* Whether all that stands around the block can be computed from rows and columns in their lanes. */
static bool suits_tile(const Finder *finder, const Expr *term, const Expr *block, Factors factors) {
    Ir *ir = finder->program->ir;
    ExprList nodes = expr_nodes(ir, term);
    SizeList all = list_union(ir->context, factors.left->indices, factors.right->indices);
    if (nodes.count > MOST_NODES || list_without(ir->context, term->indices, all).count)
        return false;
    EACH(node, nodes) {
        bool is_inner =
            expr_find(ir, *node, EXPR_ACCUMULATOR) || (only_in(finder, *node, factors.left).count &&
                                                       only_in(finder, *node, factors.right).count);
        if ((*node)->inside || (*node)->kind == EXPR_PICK) return false;
        if (is_inner && *node != block &&
            (((*node)->kind != EXPR_APPLY && (*node)->kind != EXPR_CAST) ||
             type_size((*node)->type) != WORD_BYTES))
            return false;
    }
    return true;
}

const Expr *product_in_blocks(Finder *finder, const Expr *sum) {
    Ir *ir = finder->program->ir;
    if (!finder->is_for_processor || sum->kind != EXPR_REDUCE || sum->bits || sum->op != OP_ADD ||
        sum->type != OW_F32)
        return NULL;
    const Expr *term = sum->operands[0], *inner = expr_find(ir, term, EXPR_REDUCE);
    Factors factors;
    if (!inner || !find_factors(finder, inner, &factors) || !has_constant_extents(factors.steps) ||
        count_points(ir, factors.steps)->hint > LONGEST_BLOCK)
        return NULL;
    SizeList within = factors.steps;
    factors.steps = list_join(ir->context, sum->sizes, within);
    if (list_without(ir->context, sum->sizes, factors.left->indices).count ||
        list_without(ir->context, sum->sizes, factors.right->indices).count ||
        !orient_factors(finder, &factors))
        return NULL;
    const Expr *block = expr_make(
        ir, (Expr){EXPR_ACCUMULATOR, OW_I32, .sizes = inner->indices, .bits = UINT64_MAX});
    term = expr_replace(ir, term, inner, expr_cast(ir, inner->type, block));
    term = expr_rewrite(ir, term, skip_wide_cast, (void *)block);
    if (expr_find(ir, term, EXPR_REDUCE) || !suits_tile(finder, term, block, factors)) return NULL;

    SizeList rows = only_in(finder, factors.left, factors.right);
    SizeList columns = only_in(finder, factors.right, factors.left);
    factors.steps = within;
    DotSum dots = sum_by_dots(finder, factors, true);
    const Expr *start = dots.correction
                            ? with_plain_sides(finder, dots.correction, NULL, rows, columns)
                            : expr_constant(ir, OW_I32, 0);
    term = expr_replace(ir, with_plain_sides(finder, term, block, rows, columns), block,
                        expr_make(ir, (Expr){EXPR_BLOCK_SUM, OW_I32, .sizes = dots.steps,
                                             .operands = {dots.term, start}}));
    return marked_sum(ir, PRODUCT_BY_COLUMNS, sum->sizes, term);
}
