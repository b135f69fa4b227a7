/* Matrix products. */
#include "onnx/rules/product.h"

#include "onnx/rules/axes.h"

#include <math.h>

static Array *swapped_last_axes(Trace *trace, Array *array) {
    int rank = rank_of(array);
    return rank < 2 ? array : moved_axis(trace, array, rank - 1, rank - 2);
}

static void require_inner_extents(Trace *trace, Array *a, Array *b) {
    agreed_size(trace, extent_of(trace, a, -1), extent_of(trace, b, -2), "the inner extents");
}

static SizeList batch_of(const Array *array) {
    return list_slice(array->shape, 0, rank_of(array) - 2);
}

Array *product_by(Trace *trace, ow_type type, const char *op, ArrayList left, ArrayList right) {
    Array *a = left.items[0], *b = right.items[0];
    require_rank(trace, a, 1, OW_MAX_RANK, "A");
    require_rank(trace, b, 1, OW_MAX_RANK, "B");
    const Size *one = fixed_size(trace, 1);
    bool is_row = rank_of(a) == 1, is_column = rank_of(b) == 1;
    ArrayList factors = {0};
    EACH(array, left)
        PUSH(trace->context, factors,
             is_row ? reshaped(trace, *array, SHAPE(one, a->shape.items[0])) : *array);
    EACH(array, right)
        PUSH(trace->context, factors,
             is_column ? reshaped(trace, *array, SHAPE(b->shape.items[0], one)) : *array);
    a = factors.items[0];
    b = factors.items[left.count];
    require_inner_extents(trace, a, b);
    SizeList batch = broadcast_shapes(trace, batch_of(a), batch_of(b));
    SizeList shape =
        list_join(trace->context, batch, SHAPE(extent_of(trace, a, -2), extent_of(trace, b, -1)));
    Array *y = compute_with(trace, type, shape, op, factors);
    if (is_column) shape = spliced(trace, shape, batch.count + 1, 1, SCALAR);
    if (is_row) shape = spliced(trace, shape, batch.count, 1, SCALAR);
    return reshaped(trace, y, shape);
}

static Array *matrix_product(Trace *trace) {
    Array *a = input_holding(trace, 0, HOLDS_NUMBERS), *b = input_like(trace, 1, a);
    return product_by(trace, a->type, "matrix_product", ARRAYS(a), ARRAYS(b));
}

static bool is_whole(double factor) {
    return fabs(factor) < 0x1p63 && factor == (double)(int64_t)factor;
}

static Array *general_product(Trace *trace) {
    Array *a = input_holding(trace, 0, HOLDS_NUMBERS), *b = input_like(trace, 1, a);
    bool takes_any_rank = trace->opset >= 29;
    require_rank(trace, a, takes_any_rank ? 1 : 2, takes_any_rank ? OW_MAX_RANK : 2, "A");
    require_rank(trace, b, 2, 2, "B");
    if (integer_attribute(trace, "transA", 0)) a = swapped_last_axes(trace, a);
    if (integer_attribute(trace, "transB", 0)) b = swapped_last_axes(trace, b);
    require_inner_extents(trace, a, b);
    SizeList shape = spliced(trace, a->shape, rank_of(a) - 1, 1, SHAPE(b->shape.items[1]));
    double alpha = real_attribute(trace, "alpha", 1), beta = real_attribute(trace, "beta", 1);
    Array *c =
        optional_input(trace, 2) ? broadcast_to(trace, input_like(trace, 2, a), shape) : NULL;
    if (!c) beta = 0;
    if (beta == 0) c = repeated_number(trace, a->type, shape, 0); /* even a NaN has no effect */
    ow_type working = type_is_float(a->type)              ? wide_type(a->type)
                      : is_whole(alpha) && is_whole(beta) ? OW_I64
                                                          : OW_F64;
    return COMPUTE(trace, a->type, shape, "general_product", a, b, c, real_argument(trace, alpha),
                   real_argument(trace, beta), type_argument(trace, "W", working));
}

static Array *grouped_product(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS), *weights = input_like(trace, 1, x);
    Array *groups = input_holding(trace, 2, HOLDS_INTEGERS);
    require_rank(trace, x, 2, 2, "the input");
    require_rank(trace, weights, 3, 3, "the weights");
    require_rank(trace, groups, 2, 2, "the group indices");
    if (integer_attribute(trace, "transB", 0)) weights = swapped_last_axes(trace, weights);
    require_inner_extents(trace, x, weights);
    const Size *rows = agreed_size(trace, x->shape.items[0], groups->shape.items[0],
                                   "the rows of the input and the group indices");
    SizeList bias_shape = spliced(trace, weights->shape, 1, 1, SCALAR);
    Array *bias = optional_input(trace, 3) ? input_like(trace, 3, x)
                                           : repeated_number(trace, x->type, bias_shape, 0);
    bias_shape = agreed_shape(trace, bias->shape, bias_shape, "the shapes of the bias and [G, N]");
    return COMPUTE(trace, x->type, SHAPE(rows, groups->shape.items[1], bias_shape.items[1]),
                   "grouped_product", x, weights, groups, bias);
}

static Array *determinant(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    require_rank(trace, x, 2, OW_MAX_RANK, "the input");
    const Size *side = agreed_size(trace, extent_of(trace, x, -2), extent_of(trace, x, -1),
                                   "the rows and the columns");
    SizeList batches = list_slice(x->shape, 0, rank_of(x) - 2);
    const Size *count = size_product(trace->ir, batches);
    Array *y = COMPUTE(trace, x->type, SHAPE(count), "determinant",
                       reshaped(trace, x, SHAPE(count, side, side)));
    return reshaped(trace, y, batches);
}

const Rule product_rules[] = {{"MatMul", 1, 2, 2, matrix_product},
                              {"Gemm", 1, 2, 3, general_product},
                              {"GroupedMatMul", 29, 3, 4, grouped_product},
                              {"Det", 11, 1, 1, determinant},
                              {NULL}};
