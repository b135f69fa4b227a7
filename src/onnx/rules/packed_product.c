/* MatMulNBits: a product with weights of a few bits, in blocks along the sum. */
#include "onnx/rules/axes.h"
#include "onnx/rules/quantize.h"

#include <inttypes.h>

enum { INTEGER_ACCURACY = 4, LONGEST_RUN = 128 };

typedef struct Packing {
    int64_t bits, block;
    const Size *steps, *columns, *blocks;
} Packing;

void require_packing(Trace *trace, int64_t bits, int64_t block) {
    if (block < 16 || block > INT32_MAX || block & (block - 1))
        refuse(trace, OW_ERR_MODEL,
               "block_size is %" PRId64 ", but must be a power of 2 from 16 on", block);
    if (bits != 2 && bits != 4 && bits != 8)
        refuse(trace, OW_ERR_MODEL, "bits is %" PRId64 ", but must be 2, 4 or 8", bits);
}

static Packing read_packing(Trace *trace) {
    int64_t steps = required_integer(trace, "K"), columns = required_integer(trace, "N");
    int64_t bits = integer_attribute(trace, "bits", 4);
    int64_t block = required_integer(trace, "block_size");
    if (steps < 1 || columns < 1 || steps > INT32_MAX || columns > INT32_MAX)
        refuse(trace, OW_ERR_MODEL, "K and N are %" PRId64 " and %" PRId64 ", but must be 1 to %d",
               steps, columns, INT32_MAX);
    require_packing(trace, bits, block);
    if (integer_attribute(trace, "weight_prepacked", 0))
        refuse(trace, OW_ERR_UNSUPPORTED,
               "weight_prepacked is set: the weights are laid out for one of ONNX Runtime's GPU "
               "kernels");
    return (Packing){bits, block, fixed_size(trace, steps), fixed_size(trace, columns),
                     fixed_size(trace, (steps - 1) / block + 1)};
}

/* A row for each column of the weights. Older files have these tables flat. */
static Array *by_column(Trace *trace, Array *table, Packing packing, const Size *length,
                        const char *what) {
    SizeList shape = SHAPE(packing.columns, length);
    agreed_shape(trace, table->shape,
                 rank_of(table) == 1 ? SHAPE(size_product(trace->ir, shape)) : shape,
                 format_text(trace->context, "the shapes that %s have and need", what));
    return reshaped(trace, table, shape);
}

static Array *unpacked(Trace *trace, Array *bytes, Packing packing, const Size *count) {
    if (packing.bits == 8) return bytes;
    return COMPUTE(trace, OW_U8, SHAPE(packing.columns, count), "unpack_bytes", bytes,
                   integer_argument(trace, packing.bits), size_number(trace, count));
}

static Array *read_codes(Trace *trace, Packing packing) {
    Array *bytes = required_input(trace, 1);
    if (bytes->type != OW_U8)
        refuse(trace, OW_ERR_TYPE, "B is %s, but must be u8", spell_array(trace, bytes));
    const Size *blob = fixed_size(trace, packing.block / 8 * packing.bits);
    const Size *length = size_mul(trace->ir, packing.blocks, blob);
    if (rank_of(bytes) == 3) {
        agreed_shape(trace, bytes->shape, SHAPE(packing.columns, packing.blocks, blob),
                     "the shapes that the packed weights have and need");
        bytes = reshaped(trace, bytes, SHAPE(packing.columns, length));
    }
    return unpacked(trace, by_column(trace, bytes, packing, length, "the packed weights"), packing,
                    size_scale(trace->ir, packing.blocks, packing.block));
}

static Array *read_zeros(Trace *trace, Packing packing, const Array *a) {
    Array *zeros = optional_input(trace, 3);
    if (!zeros)
        return repeated_number(trace, OW_U8, SHAPE(packing.columns, packing.blocks),
                               1 << (packing.bits - 1));
    if (zeros->type != OW_U8)
        return by_column(trace, input_like(trace, 3, a), packing, packing.blocks,
                         "the zero points");
    const Size *length =
        size_ceil_div(trace->ir, packing.blocks, fixed_size(trace, 8 / packing.bits));
    return unpacked(trace, by_column(trace, zeros, packing, length, "the zero points"), packing,
                    packing.blocks);
}

/* The attribute allows 8 bits for the input, which only a processor gains from. */
static bool takes_integers(Trace *trace) {
    int64_t level = integer_attribute(trace, "accuracy_level", 0);
    if (level < 0 || level > INTEGER_ACCURACY)
        refuse(trace, OW_ERR_MODEL, "accuracy_level is %" PRId64 ", but must be 0 to 4", level);
    return level == INTEGER_ACCURACY && !(trace->welding && trace->welding->gpu);
}

static Array *multiply_codes(Trace *trace, Array *a, Packing packing, SizeList shape) {
    Array *codes = read_codes(trace, packing), *zeros = read_zeros(trace, packing, a);
    Array *scales =
        by_column(trace, input_like(trace, 2, a), packing, packing.blocks, "the scales");
    bool is_integer = takes_integers(trace) && zeros->type == OW_U8;
    if (optional_input(trace, 4)) {
        Array *groups = cast_to(trace, input_holding(trace, 4, HOLDS_INTEGERS), OW_I32);
        require_rank(trace, groups, 1, 1, "g_idx");
        if (groups->shape.items[0] != codes->shape.items[1])
            agreed_size(trace, groups->shape.items[0], packing.steps, "the length of g_idx and K");
        return COMPUTE(trace, a->type, shape, "product_of_listed_codes", a, codes, scales, zeros,
                       sliced(trace, groups, 0, fixed_size(trace, 0), packing.steps, 1));
    }
    if (!is_integer)
        return COMPUTE(trace, a->type, shape, "product_of_codes", a, codes, scales, zeros,
                       integer_argument(trace, packing.block));
    int last = rank_of(a) - 1;
    const Size *length = codes->shape.items[1];
    if (length != packing.steps)
        a = COMPUTE(trace, a->type, spliced(trace, a->shape, last, 1, SHAPE(length)),
                    "zero_extended", a, size_number(trace, length));
    int64_t runs = packing.block > LONGEST_RUN ? packing.block / LONGEST_RUN : 1;
    const Size *count = size_scale(trace->ir, packing.blocks, runs);
    return COMPUTE(trace, a->type, shape, "integer_product_of_codes",
                   split_axis(trace, a, last, count, "blocks"),
                   split_axis(trace, codes, 1, count, "blocks"), scales, zeros,
                   integer_argument(trace, runs));
}

/* Empty weights stand for a projection that is left out. */
static Array *packed_product(Trace *trace) {
    Array *a = input_holding(trace, 0, HOLDS_FLOATS);
    require_rank(trace, a, 1, OW_MAX_RANK - 1, "A");
    Packing packing = read_packing(trace);
    agreed_size(trace, extent_of(trace, a, -1), packing.steps, "A's last extent and K");
    a = reshaped(trace, a, spliced(trace, a->shape, rank_of(a) - 1, 1, SHAPE(packing.steps)));
    SizeList shape = spliced(trace, a->shape, rank_of(a) - 1, 1, SHAPE(packing.columns));
    bool is_left_out =
        rank_of(required_input(trace, 1)) == 3 && surely_empty(required_input(trace, 1));
    return plus_row(trace,
                    is_left_out ? repeated_number(trace, a->type, shape, 0)
                                : multiply_codes(trace, a, packing, shape),
                    5);
}

const Rule microsoft_product_rules[] = {{"MatMulNBits", 1, 3, 6, packed_product}, {NULL}};
