/* `nth` and `argnth`. Stages can sort only integers, so a value becomes a key that orders as it
 * does. A sort need not be stable either, as whatever decides a tie is part of the key.
 *
 *                                        keys[n] = ordinal(x[n]) << 32 | n
 *     y[k] = argnth(n: x[n], k)    ->    sorted[k] = the k-th smallest of keys
 *                                        y[k] = sorted[k] & 0xffffffff */
#include "lang/lowering.h"

#include <inttypes.h>

enum { POSITION_BITS = 32 };

typedef struct Sorter {
    Lowering *lowering;
    Ir *ir;
    SizeList rows; /* the indices that tell one sort from another */
    const Expr *descends;
} Sorter;

/* The values of an expression along one of its indices. */
typedef struct Row {
    const Size *index;
    const Expr *element;
} Row;

/* ---- Keys ---- */

static const Expr *number(Ir *ir, const Expr *like, int64_t value) {
    return expr_constant(ir, like->type, scalar_wrap(like->type, (Bits)value));
}

static const Expr *with_number(Ir *ir, Operation op, const Expr *left, int64_t right) {
    return expr_apply(ir, op, left, number(ir, left, right));
}

static ow_type key_type(ow_type type) {
    return type_size(type) == 8 ? OW_I64 : OW_I32;
}

static int64_t sign_bit(ow_type type) {
    return type_size(type) == 8 ? INT64_MIN : INT32_MIN;
}

static int64_t infinity_bits(ow_type type) {
    return type == OW_F64 ? 0x7FF0000000000000 : 0x7F800000;
}

/* These two are their own inverses. Flipping all bits reverses the order. */
static const Expr *directed(const Sorter *sorter, const Expr *key) {
    Ir *ir = sorter->ir;
    return expr_apply(ir, OP_BIT_XOR, key,
                      expr_select(ir, sorter->descends, number(ir, key, -1), number(ir, key, 0)));
}

static const Expr *unsigned_order(Ir *ir, const Expr *key, ow_type type) {
    return type == OW_U32 || type == OW_U64 ? with_number(ir, OP_BIT_XOR, key, sign_bit(type))
                                            : key;
}

static const Expr *magnitude_bits(Ir *ir, const Expr *real) {
    return with_number(ir, OP_BIT_AND, expr_bitcast(ir, key_type(real->type), real),
                       ~sign_bit(real->type));
}

/* An integer in the wanted order. All NaNs are one value above infinity. The magnitudes of floats
 * start at `gap`, and with none the two zeros are equal. */
static const Expr *ordinal(const Sorter *sorter, const Expr *value, int64_t gap) {
    Ir *ir = sorter->ir;
    ow_type type = value->type;
    if (!type_is_float(type))
        return directed(sorter, unsigned_order(ir, expr_cast(ir, key_type(type), value), type));
    const Expr *size = with_number(ir, OP_MIN, magnitude_bits(ir, value), infinity_bits(type) + 1);
    if (gap) size = with_number(ir, OP_ADD, size, gap);
    const Expr *is_negative = with_number(ir, OP_AT_MOST, expr_bitcast(ir, key_type(type), value),
                                          sign_bit(type) + infinity_bits(type));
    return directed(sorter,
                    expr_select(ir, is_negative, expr_apply(ir, OP_NEGATE, size, NULL), size));
}

/* ---- Stages ---- */

static Row stored(const Sorter *sorter, const char *name, Row row) {
    Lowering *lowering = sorter->lowering;
    SizeList domain = list_join(lowering->context, sorter->rows, ONE(SizeList, &row.index));
    Stage stage = temporary_stage(lowering->program, name, domain, row.element);
    PUSH(lowering->context, *lowering->stages, stage);
    return (Row){row.index, stage.target};
}

static const Expr *element_at(Ir *ir, Row row, const Expr *position) {
    const Size *picked = size_picked_index(ir, index_extent(row.index));
    return expr_pick(ir, picked, position, expr_substitute(ir, row.element, row.index, picked));
}

static Row reordered(Ir *ir, Row row, Row positions) {
    return (Row){positions.index, element_at(ir, row, positions.element)};
}

/* The `count` smallest keys, in order. */
static Row smallest(const Sorter *sorter, Row keys, const Size *count) {
    Ir *ir = sorter->ir;
    const Size *rank = size_index(ir, "rank", count);
    const Expr *position = expr_make(ir, (Expr){EXPR_RANK, OW_I64, .sizes = {&rank, 1, 0}});
    return stored(sorter, "sorted",
                  (Row){rank, element_at(ir, stored(sorter, "keys", keys), position)});
}

/* ---- Values. A key tells its value, so nothing is gathered ---- */

/* The keys that NaN payloads would take go to the zeros, which so keep their order and signs. This
 * many fit. */
static int64_t most_zeros(ow_type type) {
    return ~sign_bit(type) - 1 - infinity_bits(type);
}

static const Expr *float_key(const Sorter *sorter, Row row) {
    Ir *ir = sorter->ir;
    const Expr *value = row.element;
    ow_type type = key_type(value->type);
    int64_t gap = most_zeros(value->type);
    const Expr *sign =
        expr_cast(ir, type, with_number(ir, OP_LESS, expr_bitcast(ir, type, value), 0));
    const Expr *place = expr_size(ir, type, size_scale(ir, row.index, 2));
    return expr_select(ir, with_number(ir, OP_EQUAL, magnitude_bits(ir, value), 0),
                       with_number(ir, OP_SUB, expr_apply(ir, OP_ADD, place, sign), gap),
                       ordinal(sorter, value, gap));
}

static const Expr *float_of_key(const Sorter *sorter, const Expr *key, ow_type type) {
    Ir *ir = sorter->ir;
    int64_t gap = most_zeros(type), infinity = infinity_bits(type);
    const Expr *rising = directed(sorter, key);
    const Expr *size = with_number(ir, OP_SUB, expr_apply(ir, OP_ABS, rising, NULL), gap);
    const Expr *bits =
        expr_apply(ir, OP_BIT_OR, with_number(ir, OP_BIT_AND, rising, sign_bit(type)),
                   expr_select(ir, with_number(ir, OP_AT_MOST, size, infinity), size,
                               number(ir, key, infinity | infinity >> 1)));
    const Expr *zero = with_number(ir, OP_SHIFT_LEFT, key, 8 * type_size(type) - 1);
    return expr_bitcast(ir, type,
                        expr_select(ir, with_number(ir, OP_AT_MOST, size, 0), zero, bits));
}

static Row sorted_values(const Sorter *sorter, Row row, const Size *count) {
    Ir *ir = sorter->ir;
    ow_type type = row.element->type;
    if (!type_is_float(type)) {
        Row keys = smallest(sorter, (Row){row.index, ordinal(sorter, row.element, 0)}, count);
        const Expr *bits = unsigned_order(ir, directed(sorter, keys.element), type);
        return (Row){keys.index, expr_cast(ir, type, bits)};
    }
    ow_type own = proved_at_most(ir, index_extent(row.index), most_zeros(type)) ? type : OW_F64;
    row.element = expr_cast(ir, own, row.element);
    Row keys = smallest(sorter, (Row){row.index, float_key(sorter, row)}, count);
    return (Row){keys.index, expr_cast(ir, type, float_of_key(sorter, keys.element, own))};
}

/* ---- Positions ---- */

static const Expr *shifted_up(Ir *ir, const Expr *digit) {
    return with_number(ir, OP_SHIFT_LEFT, expr_cast(ir, OW_I64, digit), POSITION_BITS);
}

/* The positions of the smallest of i64 digits, whose low halves are zero. */
static Row by_digits(const Sorter *sorter, Row digits, const Size *count) {
    Ir *ir = sorter->ir;
    const Expr *key =
        expr_apply(ir, OP_BIT_OR, digits.element, expr_size(ir, OW_I64, digits.index));
    Row keys = smallest(sorter, (Row){digits.index, key}, count);
    return (Row){keys.index, with_number(ir, OP_BIT_AND, keys.element, UINT32_MAX)};
}

/* A 64-bit value leaves no room for its position, so its halves are sorted in turn, as in a radix
 * sort. */
static Row by_halves(const Sorter *sorter, Row row) {
    Ir *ir = sorter->ir;
    const Size *count = index_extent(row.index);
    const Expr *low = unsigned_order(ir, shifted_up(ir, ordinal(sorter, row.element, 0)), OW_U64);
    Row first = by_digits(sorter, (Row){row.index, low}, count), next = reordered(ir, row, first);
    next.element =
        with_number(ir, OP_BIT_AND, ordinal(sorter, next.element, 0), ~(int64_t)UINT32_MAX);
    return reordered(ir, first, by_digits(sorter, next, count));
}

/* The positions of the smallest values, in an order in which only ties are right: all that are
 * below the last, and then the first of those that equal it. */
static Row selection(const Sorter *sorter, Row row, const Size *count) {
    Ir *ir = sorter->ir;
    const Expr *key = ordinal(sorter, row.element, 0);
    Row keys = smallest(sorter, (Row){row.index, key}, count);
    const Expr *last = expr_substitute(ir, keys.element, keys.index, size_offset(ir, count, -1));
    const Expr *side =
        expr_apply(ir, OP_SUB, expr_cast(ir, OW_I64, expr_apply(ir, OP_LESS, last, key)),
                   expr_cast(ir, OW_I64, expr_apply(ir, OP_LESS, key, last)));
    return by_digits(sorter, (Row){row.index, shifted_up(ir, side)}, count);
}

static Row sorted_positions(const Sorter *sorter, Row row, const Size *count) {
    Ir *ir = sorter->ir;
    if (type_size(row.element->type) < 8)
        return by_digits(sorter, (Row){row.index, shifted_up(ir, ordinal(sorter, row.element, 0))},
                         count);
    if (proved_equal(ir, count, index_extent(row.index))) return by_halves(sorter, row);
    Row chosen = selection(sorter, row, count);
    return reordered(ir, chosen, by_halves(sorter, reordered(ir, row, chosen)));
}

/* ---- The functions ---- */

/* How many ranks are needed. */
static const Size *count_ranks(Lowering *lowering, const Node *node, const Size *rank,
                               const Size *extent) {
    Ir *ir = lowering->ir;
    const Size *lowest = size_lowest(ir, rank), *highest = size_highest(ir, rank);
    if (!lowest || !highest || !guard_fits(ir, lowest) || !guard_fits(ir, highest))
        reject(lowering, child(node, 1), OW_ERR_SHAPE,
               "cannot tell how far this rank may go; clip it with min and max");
    bool is_too_low = !guard_at_least(ir, lowest, 0);
    if (is_too_low || !guard_relation(ir, highest, IS_LESS, extent))
        reject(lowering, child(node, 1), OW_ERR_INDEX,
               "the rank %" PRId64 " is outside the %" PRId64 " values that %s sorts",
               (is_too_low ? lowest : highest)->hint, extent->hint, node->name);
    if (node->kind == NODE_ARGNTH && !guard_at_most(ir, extent, (int64_t)1 << POSITION_BITS))
        reject(lowering, node, OW_ERR_SHAPE, "%s sorts at most 2^32 values, not %" PRId64,
               node->name, extent->hint);
    return size_offset(ir, highest, 1);
}

const Expr *lower_sorting(Lowering *lowering, const Node *node, ow_type type) {
    Ir *ir = lowering->ir;
    if (!is_size(lowering, child(node, 1)))
        reject(lowering, child(node, 1), OW_ERR_TYPE,
               "a rank is made of sizes and indices; for one from data, subscript a sorted tensor");
    const Size *rank = lower_size(lowering, child(node, 1));
    Sorter sorter = {lowering, ir, .descends = expr_constant(ir, OW_BOOL, 0)};
    if (node->children.count > 2) sorter.descends = lower_condition(lowering, child(node, 2));
    SizeList outer = lowering->indices;
    Mark mark = enter_scope(lowering, node);
    DataRange range;
    SizeList own = bind_indices(lowering, node->indices, node->children, &range);
    if (own.count != 1 || range.items.count || lowering->path != mark.path ||
        node->indices.items[0]->children.count > 2)
        reject(lowering, node, OW_ERR_SYNTAX,
               "%s takes one index, whose extent does not vary and which has no step", node->name);
    ow_type held = type_or_default(infer_type(lowering, child(node, 0)));
    const Expr *value = lower_value(lowering, child(node, 0), held);
    if (type_is_half(value->type)) value = expr_cast(ir, OW_F32, value);
    const Size *first = size_constant(ir, 0);
    if (node->indices.items[0]->kind == NODE_RANGE)
        first = lower_size(lowering, child(node->indices.items[0], 0));
    leave_scope(lowering, mark);
    if (domain_is_empty(ir, outer)) return expr_constant(ir, type, 0);

    const Size *count = count_ranks(lowering, node, rank, index_extent(own.items[0]));
    for (int i = lowering->loop_count; i < outer.count; i++)
        if (expr_uses(value, outer.items[i]) || expr_uses(sorter.descends, outer.items[i]))
            PUSH(lowering->context, sorter.rows, outer.items[i]);
    Row row = stored(&sorter, "values", (Row){own.items[0], value});
    if (node->kind == NODE_ARGNTH)
        row = sorted_positions(&sorter, row, count);
    else if (lowering->gradient_depth && type_is_float(value->type)) /* keys have no gradient */
        row = stored(&sorter, "sorted", reordered(ir, row, sorted_positions(&sorter, row, count)));
    else
        row = sorted_values(&sorter, row, count);
    value = expr_substitute(ir, row.element, row.index, rank);
    if (node->kind == NODE_ARGNTH && !size_is(first, 0))
        value = expr_apply(ir, OP_ADD, value, expr_size(ir, OW_I64, first));
    return expr_cast(ir, type, value);
}
