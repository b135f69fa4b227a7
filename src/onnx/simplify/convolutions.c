/* What a convolution can take in: the padding before it, and the batch norm after it. */
#include "base/scalar.h"
#include "onnx/infer/apply.h"
#include "onnx/simplify/pass.h"

#include <math.h>
#include <string.h>

static bool pads_with_zeros(Pass *pass, const GraphNode *pad) {
    const GraphValue *filling = node_input(pad, 2);
    return same_text(node_text(pad, "mode", "constant"), "constant") && !node_input(pad, 3) &&
           node_real(pad, "value", 0) == 0 && (!filling || is_filled_with(pass, filling, 0));
}

bool absorb_padding(Pass *pass, GraphNode *node) {
    const GraphNode *pad = is_known(node, "Conv") ? made_by(node_input(node, 0), "Pad") : NULL;
    IntegerList added, own = node_integers(node, "pads"), sum = {0};
    if (!pad || !pads_with_zeros(pass, pad) || !known_list(pass, pad, 1, "pads", &added) ||
        !same_text(node_text(node, "auto_pad", "NOTSET"), "NOTSET"))
        return false;
    int rank = added.count / 2;
    if (rank < 3 || added.count % 2 || (own.count && own.count != 2 * (rank - 2))) return false;
    for (int i = 0; i < added.count; i++) {
        int64_t amount = added.items[i],
                before = own.count && i % rank > 1 ? own.items[sum.count] : 0;
        if (amount < 0 || before < 0 || amount > (i % rank > 1 ? INT64_MAX - before : 0))
            return false;
        if (i % rank > 1) PUSH(pass->context, sum, before + amount);
    }
    set_integers(pass, node, "pads", sum);
    set_input(pass, node, 0, node_input(pad, 0));
    return true;
}

typedef struct Absorption {
    Pass *pass;
    const GraphNode *convolution, *norm;
    Symbols symbols;
    Trace trace;
    Array *filters, *bias;
} Absorption;

static Array *constant_input(Trace *trace, const GraphNode *node, int position) {
    return array_of_weight(trace, node_input(node, position)->weight);
}

/* A channel whose largest weight is subnormal would lose its digits. */
static void require_normal_peaks(Trace *trace, Array *filters) {
    SizeList channels = SHAPE(filters->shape.items[0], filters->shape.items[2]);
    RealList peaks = reals_in(trace, COMPUTE(trace, OW_F32, channels, "filter_peaks", filters));
    EACH(peak, peaks)
        if (*peak != 0 && *peak < 0x1p-14) refuse(trace, OW_ERR_MODEL, "a channel would underflow");
}

/* A ConvTranspose has its input channels first, and its output channels group by group. */
static Array *scaled_filters(Trace *trace, const GraphNode *convolution, Array *factors) {
    Array *filters = constant_input(trace, convolution, 1);
    SizeList shape = filters->shape;
    if (filters->type != OW_F64) factors = cast_to(trace, factors, OW_F32);
    bool is_transposed = node_is(convolution, "ConvTranspose");
    const Size *groups =
        fixed_size(trace, is_transposed ? node_integer(convolution, "group", 1) : 1);
    const Size *inputs = is_transposed ? size_div(trace->ir, shape.items[0], groups) : groups;
    const Size *channels = shape.items[is_transposed];
    int first = 1 + is_transposed;
    const Size *rest = size_product(trace->ir, list_slice(shape, first, shape.count - first));
    Array *grouped = reshaped(trace, filters, SHAPE(groups, inputs, channels, rest));
    Array *scaled = COMPUTE(trace, filters->type, grouped->shape, "scale_filters", grouped,
                            reshaped(trace, factors, SHAPE(groups, channels)));
    if (scaled->type == OW_F16) require_normal_peaks(trace, scaled);
    return reshaped(trace, scaled, shape);
}

/* A run scales the sums, which may be small where a scaled weight would overflow. */
static Array *stored_if_finite(Trace *trace, Array *weights) {
    weights = rounded(trace, weights, weights->type);
    /* Every float type has its exponent in its last two bytes. */
    int size = type_size(weights->type);
    uint16_t infinite = (uint16_t)(scalar_from_double(weights->type, INFINITY) >> (8 * size - 16));
    const char *end = (const char *)weights->stored->tensor.data + size - 2;
    for (int64_t i = count_of(weights); i > 0; i--, end += size) {
        uint16_t bits;
        memcpy(&bits, end, sizeof bits);
        if ((bits & infinite) == infinite) refuse(trace, OW_ERR_MODEL, "a weight would overflow");
    }
    return weights;
}

static void compute_weights(Context *context, void *state) {
    Absorption *job = state;
    Trace *trace = &job->trace;
    enter_trace(trace, context, NULL);
    Array *statistics[4];
    for (int i = 0; i < COUNT_OF(statistics); i++)
        statistics[i] = cast_to(trace, constant_input(trace, job->norm, 1 + i), OW_F64);
    SizeList channels = statistics[0]->shape;
    Array *factors = COMPUTE(trace, OW_F64, channels, "norm_factors", statistics[0], statistics[3],
                             real_argument(trace, node_real(job->norm, "epsilon", 1e-5F)));
    job->filters = stored_if_finite(trace, scaled_filters(trace, job->convolution, factors));
    Array *bias = node_input(job->convolution, 2)
                      ? constant_input(trace, job->convolution, 2)
                      : broadcast_to(trace,
                                     array_of_sizes(trace, job->filters->type, SCALAR,
                                                    SHAPE(fixed_size(trace, 0))),
                                     channels);
    job->bias = stored_if_finite(trace, COMPUTE(trace, bias->type, channels, "norm_bias", bias,
                                                statistics[2], factors, statistics[1]));
}

static bool has_constant_weights(const GraphNode *node, int least) {
    for (int i = 1; i < node->inputs.count; i++) {
        const GraphValue *value = node_input(node, i);
        if (!value && i >= least) continue;
        if (!is_constant(value) || !type_is_float(value->weight->type) || value->weight->values)
            return false;
    }
    return true;
}

static GraphNode *convolution_before(Pass *pass, const GraphNode *norm) {
    const GraphValue *between = node_input(norm, 0);
    GraphNode *node = made_only_for(pass, between, "Conv");
    if (!node) node = made_only_for(pass, between, "ConvTranspose");
    if (!node || between->graph != pass->graph || !has_constant_weights(node, 2)) return NULL;
    const GraphValue *filters = node_input(node, 1);
    bool grows = facts_of(pass, filters)->uses > 1 &&
                 stored_bytes(filters->weight) > pass->folding->growth_limit;
    return grows || filters->weight->rank < 3 ? NULL : node;
}

/* The results hold them, so that a lack of memory loses nothing. */
static bool hand_over(Absorption *job) {
    Results *results = &job->pass->folding->results;
    return write_value(results, node_output(job->convolution, 0), job->filters->stored) == OW_OK &&
           write_value(results, node_output(job->norm, 0), job->bias->stored) == OW_OK;
}

bool absorb_batch_norm(Pass *pass, GraphNode *node) {
    if (!is_known(node, "BatchNormalization") || node->outputs.count != 1 ||
        node_integer(node, "training_mode", 0) || !has_constant_weights(node, node->inputs.count))
        return false;
    GraphNode *convolution = convolution_before(pass, node);
    if (!convolution) return false;
    Absorption job = {pass, convolution, node};
    job.trace = (Trace){.symbols = &job.symbols, .machine = &pass->folding->results.machine};
    pass->folding->results.machine.most_bytes = 0;
    pass->folding->results.machine.budget = INT64_MAX;
    ow_status status =
        context_run(pass->context->arena, &pass->folding->reason, compute_weights, &job);
    bool is_ready = status == OW_OK && hand_over(&job);
    release_made(&job.trace);
    if (!is_ready) return false;
    GraphValue *filters =
        new_constant(pass, node, "weight", take_result(pass, node_output(convolution, 0)));
    GraphValue *bias = new_constant(pass, node, "bias", take_result(pass, node_output(node, 0)));
    become(pass, node, convolution->op, VALUES(node_input(convolution, 0), filters, bias));
    node->name = convolution->name;
    node->attributes = convolution->attributes;
    node->kept = convolution->kept;
    return true;
}
