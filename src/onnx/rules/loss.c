/* Losses for classification. */
#include "onnx/rules/axes.h"

/* `x` is the first input, or has its shape. */
static Array *loss_of(Trace *trace, Array *x) {
    enum { MEAN, SUM, NONE };
    Array *scores = required_input(trace, 0), *labels = input_holding(trace, 1, HOLDS_INTEGERS);
    SizeList shape = agreed_shape(trace, labels->shape, spliced(trace, x->shape, 1, 1, SCALAR),
                                  "the shapes of the labels and the samples");
    SizeList classes = SHAPE(x->shape.items[1]);
    Array *weights = optional_input(trace, 2) ? input_like(trace, 2, scores)
                                              : repeated_number(trace, scores->type, classes, 1);
    agreed_shape(trace, weights->shape, classes, "the shapes of the weights and the classes");
    int reduction = choice_attribute(trace, "reduction", "mean sum none");
    Array *losses = new_array(trace, wide_type(x->type), shape);
    Array *shares = new_array(trace, losses->type, shape);
    CALL(trace, "likelihood_losses", x, labels, weights,
         integer_argument(trace, has_attribute(trace, "ignore_index")),
         integer_argument(trace, integer_attribute(trace, "ignore_index", 0)), losses, shares);
    if (reduction == NONE) return cast_to(trace, losses, scores->type);
    if (reduction == SUM) shares = repeated_number(trace, losses->type, SCALAR, 1);
    return COMPUTE(trace, scores->type, SCALAR, "ratio_of_sums", losses, shares);
}

static Array *scores_input(Trace *trace) {
    require_rank(trace, required_input(trace, 0), 2, OW_MAX_RANK, "the input");
    return input_holding(trace, 0, HOLDS_FLOATS);
}

static Array *negative_log_likelihood(Trace *trace) {
    return loss_of(trace, scores_input(trace));
}

static Array *softmax_cross_entropy(Trace *trace) {
    Array *scores = scores_input(trace), *x = cast_to(trace, scores, wide_type(scores->type));
    if (!surely_empty(x))
        x = COMPUTE(trace, x->type, x->shape, "fine_log_softmax", x, integer_argument(trace, 1));
    if (wants_output(trace, 1)) set_output(trace, 1, cast_to(trace, x, scores->type));
    return loss_of(trace, x);
}

const Rule loss_rules[] = {{"NegativeLogLikelihoodLoss", 12, 2, 3, negative_log_likelihood},
                           {"SoftmaxCrossEntropyLoss", 12, 2, 3, softmax_cross_entropy},
                           {NULL}};
