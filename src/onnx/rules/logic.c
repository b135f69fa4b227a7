/* Operators that give bools, or choose by them. */
#include "onnx/rules/operands.h"
#include "onnx/rules/rules.h"

static Array *test_pairs(Trace *trace, Array *a) {
    return combined(trace, OW_BOOL, trace->formula, a, input_like(trace, 1, a));
}

static Array *equal(Trace *trace) {
    return test_pairs(trace, required_input(trace, 0));
}

static Array *compare(Trace *trace) {
    return test_pairs(trace, input_holding(trace, 0, HOLDS_NUMBERS));
}

static Array *connect(Trace *trace) {
    return test_pairs(trace, input_holding(trace, 0, HOLDS_BOOLS));
}

static Array *logical_not(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_BOOLS);
    return COMPUTE(trace, OW_BOOL, x->shape, "logical_not", x);
}

static Array *is_nan(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    return COMPUTE(trace, OW_BOOL, x->shape, "is_nan", x);
}

static Array *is_infinite(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    bool negative = integer_attribute(trace, "detect_negative", 1);
    bool positive = integer_attribute(trace, "detect_positive", 1);
    return COMPUTE(trace, OW_BOOL, x->shape, "is_infinite", x, integer_argument(trace, negative),
                   integer_argument(trace, positive));
}

static Array *where(Trace *trace) {
    Array *condition = input_holding(trace, 0, HOLDS_BOOLS);
    Array *yes = required_input(trace, 1), *no = input_like(trace, 2, yes);
    SizeList shape = broadcast_shapes(trace, condition->shape, yes->shape);
    return COMPUTE(trace, yes->type, broadcast_shapes(trace, shape, no->shape), "choose_where",
                   condition, yes, no);
}

const Rule logic_rules[] = {{"Equal", 7, 2, 2, equal, "is_equal"},
                            {"Less", 7, 2, 2, compare, "is_less"},
                            {"LessOrEqual", 12, 2, 2, compare, "is_at_most"},
                            {"Greater", 7, 2, 2, compare, "is_greater"},
                            {"GreaterOrEqual", 12, 2, 2, compare, "is_at_least"},
                            {"And", 7, 2, 2, connect, "logical_and"},
                            {"Or", 7, 2, 2, connect, "logical_or"},
                            {"Xor", 7, 2, 2, connect, "logical_xor"},
                            {"Not", 1, 1, 1, logical_not},
                            {"IsNaN", 9, 1, 1, is_nan},
                            {"IsInf", 10, 1, 1, is_infinite},
                            {"Where", 9, 3, 3, where},
                            {NULL}};
