/* The random operators, and Dropout.
 *
 * No generator has a state. A node makes a key, and each element is a hash of that key and its
 * row-major position (ops/onnx/random.ow):
 *
 *     with a `seed`   key = mix(seed, loop counters)                       the same in every run
 *     without         key = mix(the run's seed, the node, loop counters)   new in every run */
#include "base/scalar.h"
#include "onnx/rules/axes.h"
#include "onnx/rules/movement.h"

bool is_random(const GraphNode *node) {
    for (const Rule *rule = random_rules; rule->op; rule++)
        if (node_is_named(node, rule->op)) return true;
    return false;
}

static Array *mixed(Trace *trace, Array *key, const Size *value) {
    return COMPUTE(trace, OW_U64, key->shape, "mixed_key", key, size_number(trace, value));
}

static int node_identity(const GraphNode *node) {
    EACH(value, node->outputs)
        if (*value) return (*value)->id;
    return 0;
}

/* Every draw starts here, so this also keeps a subgraph or function that draws from folding. */
static Array *random_key(Trace *trace) {
    if (trace->machine || (trace->welding && !trace->welding->seed))
        refuse(trace, OW_ERR_UNSUPPORTED, "it is random");
    bool has_seed = has_attribute(trace, "seed");
    int64_t start = !has_seed ? node_identity(trace->node)
                    : node_is(trace->node, "Dropout")
                        ? required_integer(trace, "seed")
                        : (int64_t)scalar_from_double(OW_F64, real_attribute(trace, "seed", 0));
    Array *key = one_number(trace, has_seed ? zero_of(trace, OW_U64) : run_seed(trace), "the seed");
    /* The seed is mixed alone first, so that no other seed and node can add up to the same key. */
    key = mixed(trace, mixed(trace, key, fixed_size(trace, 0)), fixed_size(trace, start));
    EACH(counter, trace->iterations) key = mixed(trace, key, *counter);
    return key;
}

/* With no more digits than the type has, so that rounding never gives 1. */
static Array *fractions(Trace *trace, ow_type type, SizeList shape) {
    int digits = type == OW_F64 ? 53 : type == OW_F32 ? 24 : type == OW_F16 ? 11 : 8;
    const Size *count = size_product(trace->ir, bare_array(trace, type, shape)->shape);
    return reshaped(trace,
                    COMPUTE(trace, type, SHAPE(count), "random_fractions", random_key(trace),
                            size_number(trace, count), integer_argument(trace, digits)),
                    shape);
}

/* The type and shape of the output: from attributes, or like the input if there is one. */
static Array *wanted_floats(Trace *trace) {
    const Array *like = trace->inputs.count ? required_input(trace, 0) : NULL;
    if (!like && !has_attribute(trace, "shape"))
        refuse(trace, OW_ERR_MODEL, "the attribute 'shape' is missing");
    ow_type type = type_attribute(trace, "dtype", like ? like->type : OW_F32);
    if (!type_is_float(type))
        refuse(trace, OW_ERR_TYPE, "dtype must be a float type, but is %s", ow_type_name(type));
    return bare_array(trace, type,
                      like ? like->shape : fixed_sizes(trace, integers_attribute(trace, "shape")));
}

static Array *random_uniform(Trace *trace) {
    const Array *y = wanted_floats(trace);
    return COMPUTE(trace, y->type, y->shape, "spread_fractions",
                   fractions(trace, y->type, y->shape),
                   real_argument(trace, real_attribute(trace, "low", 0)),
                   real_argument(trace, real_attribute(trace, "high", 1)));
}

static Array *random_normal(Trace *trace) {
    const Array *y = wanted_floats(trace);
    const Size *count = size_product(trace->ir, y->shape);
    return reshaped(trace,
                    COMPUTE(trace, y->type, SHAPE(count), "random_normals", random_key(trace),
                            size_number(trace, count),
                            real_argument(trace, real_attribute(trace, "mean", 0)),
                            real_argument(trace, real_attribute(trace, "scale", 1))),
                    y->shape);
}

static Array *bernoulli(Trace *trace) {
    Array *chance = input_holding(trace, 0, HOLDS_FLOATS);
    return COMPUTE(trace, type_attribute(trace, "dtype", chance->type), chance->shape,
                   "bernoulli_trials", chance,
                   fractions(trace, wide_type(chance->type), chance->shape));
}

static Array *multinomial(Trace *trace) {
    Array *logits = input_holding(trace, 0, HOLDS_FLOATS);
    require_rank(trace, logits, 2, 2, "the input");
    ow_type type = type_attribute(trace, "dtype", OW_I32);
    if (type != OW_I32 && type != OW_I64)
        refuse(trace, OW_ERR_TYPE, "dtype must be i32 or i64, but is %s", ow_type_name(type));
    if (surely_less(trace, logits->shape.items[1], fixed_size(trace, 1)))
        refuse(trace, OW_ERR_SHAPE, "%s has no class to choose", spell_array(trace, logits));
    const Size *samples = fixed_size(trace, integer_attribute(trace, "sample_size", 1));
    SizeList shape =
        SHAPE(logits->shape.items[0], require_nonnegative(trace, samples, "sample_size"));
    return COMPUTE(trace, type, shape, "chosen_classes", logits, fractions(trace, OW_F64, shape));
}

static bool may_be_nonzero(Trace *trace, Array *scalar) {
    return !scalar->stored || real_in(trace, scalar) != 0;
}

static Array *dropout(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_FLOATS);
    Array *ratio = optional_input(trace, 1) ? input_holding(trace, 1, HOLDS_FLOATS)
                                            : repeated_number(trace, OW_F32, SCALAR, 0.5);
    Array *trains = optional_input(trace, 2) ? input_holding(trace, 2, HOLDS_BOOLS) : NULL;
    if (!trains || !may_be_nonzero(trace, trains) || !may_be_nonzero(trace, ratio)) {
        ow_type mask_type = trace->opset < 10 ? x->type : OW_BOOL;
        set_output(trace, 1, repeated_number(trace, mask_type, x->shape, 1));
        return x;
    }
    Array *y = new_array(trace, x->type, x->shape), *mask = new_array(trace, OW_BOOL, x->shape);
    CALL(trace, "drop_out", x, fractions(trace, OW_F32, x->shape),
         one_number(trace, ratio, "the ratio"), one_number(trace, trains, "training_mode"), y,
         mask);
    set_output(trace, 1, mask);
    return y;
}

const Rule random_rules[] = {{"RandomUniform", 1, 0, 0, random_uniform},
                             {"RandomUniformLike", 1, 1, 1, random_uniform},
                             {"RandomNormal", 1, 0, 0, random_normal},
                             {"RandomNormalLike", 1, 1, 1, random_normal},
                             {"Bernoulli", 15, 1, 1, bernoulli},
                             {"Multinomial", 7, 1, 1, multinomial},
                             {"Dropout", 7, 1, 3, dropout},
                             {NULL}};
