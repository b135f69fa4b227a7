/* Operators that change the type. */
#include "onnx/rules/rules.h"

/* A cast to its own type is none, as in ONNX Runtime, so it does not round either. */
static Array *converted(Trace *trace, ow_type type) {
    Array *x = required_input(trace, 0);
    return x->type == type ? x : rounded(trace, x, type);
}

static Array *cast(Trace *trace) {
    return converted(trace, type_attribute(trace, "to", OW_AUTO));
}

static Array *cast_like(Trace *trace) {
    return converted(trace, required_input(trace, 1)->type);
}

static Array *bit_cast(Trace *trace) {
    return reinterpreted(trace, required_input(trace, 0), type_attribute(trace, "to", OW_AUTO));
}

const Rule cast_rules[] = {{"Cast", 6, 1, 1, cast},
                           {"CastLike", 15, 2, 2, cast_like},
                           {"BitCast", 26, 1, 1, bit_cast},
                           {NULL}};
