/* Operators that change the type. */
#include "rules/rules.h"

static Array *cast(Trace *trace) {
    return cast_to(trace, input(trace, 0), type_attribute(trace, "to", OW_AUTO));
}

static Array *cast_like(Trace *trace) {
    return cast_to(trace, input(trace, 0), input(trace, 1)->type);
}

static Array *bit_cast(Trace *trace) {
    return reinterpreted(trace, input(trace, 0), type_attribute(trace, "to", OW_AUTO));
}

const Rule cast_rules[] = {{"Cast", 6, 1, 1, cast},
                           {"CastLike", 15, 2, 2, cast_like},
                           {"BitCast", 26, 1, 1, bit_cast},
                           {NULL}};
