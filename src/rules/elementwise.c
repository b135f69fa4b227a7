/* Operators that work on each element alone. */
#include "rules/rules.h"

static Array *unary(Trace *trace) {
    Array *x = input(trace, 0);
    return COMPUTE(trace, x->type, x->shape, trace->formula, x);
}

static Array *binary(Trace *trace) {
    Array *a = input(trace, 0), *b = input(trace, 1);
    require_same_type(trace, a, b);
    return COMPUTE(trace, a->type, broadcast_shapes(trace, a->shape, b->shape), trace->formula, a, b);
}

const Rule elementwise_rules[] = {{"Add", 7, 2, 2, binary, "add"},
                                  {"Sub", 7, 2, 2, binary, "subtract"},
                                  {"Mul", 7, 2, 2, binary, "multiply"},
                                  {"Relu", 1, 1, 1, unary, "relu"},
                                  {NULL}};
