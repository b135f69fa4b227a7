/* Linear models and support vector machines. */
#include "onnx/rules/ml.h"

#include <inttypes.h>

/* As [rows, columns]. */
static Array *matrix_attribute(Trace *trace, ow_type type, const char *name, int64_t rows) {
    RealList values = reals_attribute(trace, name);
    if (rows < 1 || !values.count || values.count % rows)
        refuse(trace, OW_ERR_MODEL,
               "the %d values of the attribute '%s' do not make %" PRId64 " rows", values.count,
               name, rows);
    return array_of_reals(trace, type, fixed_sizes(trace, INTEGERS(rows, values.count / rows)),
                          values);
}

/* With a column for each of x's features. */
static Array *weights_for(Trace *trace, const Array *x, const char *name, int64_t rows) {
    Array *weights = matrix_attribute(trace, x->type, name, rows);
    agreed_size(trace, x->shape.items[1], weights->shape.items[1],
                "the counts of features in the input and in the model");
    return weights;
}

static Array *vector_attribute(Trace *trace, ow_type type, const char *name, int64_t count) {
    RealList values = reals_attribute(trace, name);
    require_length(trace, name, values.count, count);
    return vector_of_reals(trace, type, values);
}

static Array *affine(Trace *trace, Array *x, Array *weights, Array *bias) {
    SizeList targets = list_slice(weights->shape, 0, 1);
    return COMPUTE(trace, x->type, SHAPE(x->shape.items[0], targets.items[0]), "linear_scores", x,
                   weights, broadcast_to(trace, bias, targets));
}

static Array *linear_scores(Trace *trace, int64_t targets) {
    Array *x = samples_input(trace), *weights = weights_for(trace, x, "coefficients", targets);
    return affine(trace, x, weights,
                  reals_attribute(trace, "intercepts").count
                      ? vector_attribute(trace, x->type, "intercepts", targets)
                      : repeated_number(trace, x->type, SCALAR, 0));
}

static Array *linear_regressor(Trace *trace) {
    Array *scores = linear_scores(trace, integer_attribute(trace, "targets", 1));
    return cast_to(trace, transformed_scores(trace, scores, post_transform(trace)), OW_F32);
}

static Array *linear_classifier(Trace *trace) {
    Array *labels = class_labels(trace, "classlabels_ints");
    PostTransform transform = post_transform(trace);
    bool has_one_score = count_of(labels) == 2 && reals_attribute(trace, "intercepts").count == 1;
    Array *score = linear_scores(trace, has_one_score ? 1 : count_of(labels));
    Array *scores = has_one_score ? scores_of_both(trace, score, 0) : score;
    set_scores(trace, has_one_score && transform == POST_NONE
                          ? scores_of_both(trace, score, 1)
                          : transformed_scores(trace, scores, transform));
    return best_labels(trace, scores, labels);
}

/* The kernel's value for each sample and each support vector. */
static Array *kernel_values(Trace *trace, Array *x, int64_t vector_count) {
    static const char *const ops[] = {"linear_kernel", "polynomial_kernel", "radial_kernel",
                                      "sigmoid_kernel"};
    Array *vectors = weights_for(trace, x, "support_vectors", vector_count);
    RealList given = reals_attribute(trace, "kernel_params");
    if (given.count) require_length(trace, "kernel_params", given.count, 3);
    const double *settings = given.count ? given.items : (const double[3]){0};
    return COMPUTE(trace, x->type, SHAPE(x->shape.items[0], vectors->shape.items[0]),
                   ops[choice_attribute(trace, "kernel_type", "LINEAR POLY RBF SIGMOID")], x,
                   vectors, real_argument(trace, settings[0]), real_argument(trace, settings[1]),
                   real_argument(trace, settings[2]));
}

/* Of a machine without support vectors, all classes take the first `rho`. */
static Array *first_rho(Trace *trace, ow_type type) {
    RealList rho = reals_attribute(trace, "rho");
    if (!rho.count) refuse(trace, OW_ERR_MODEL, "the attribute 'rho' is missing");
    return repeated_number(trace, type, SCALAR, rho.items[0]);
}

static Array *svm_regressor(Trace *trace) {
    Array *x = samples_input(trace);
    int64_t vector_count = integer_attribute(trace, "n_supports", 0);
    if (vector_count) x = kernel_values(trace, x, vector_count);
    Array *y =
        affine(trace, x, weights_for(trace, x, "coefficients", 1), first_rho(trace, x->type));
    if (integer_attribute(trace, "one_class", 0))
        y = COMPUTE(trace, y->type, y->shape, "inlier_signs", y);
    return cast_to(trace, transformed_scores(trace, y, post_transform(trace)), OW_F32);
}

/* Where each class's support vectors start, and then their count. */
static IntegerList vector_starts(Trace *trace, int64_t classes) {
    IntegerList counts = integers_attribute(trace, "vectors_per_class"), starts = {0};
    require_length(trace, "vectors_per_class", counts.count, classes);
    int64_t total = 0;
    PUSH(trace->context, starts, 0);
    EACH(count, counts) {
        if (*count < 0 || *count > INT32_MAX - total)
            refuse(trace, OW_ERR_MODEL, "the attribute 'vectors_per_class' has %" PRId64, *count);
        PUSH(trace->context, starts, total += *count);
    }
    return starts;
}

/* A score for each pair of classes, which is positive if the earlier one wins. */
static Array *pair_scores(Trace *trace, Array *x, int64_t classes) {
    IntegerList starts = vector_starts(trace, classes), earlier = {0}, later = {0};
    Array *rho = vector_attribute(trace, x->type, "rho", classes * (classes - 1) / 2);
    for (int64_t i = 0; i < classes; i++)
        for (int64_t j = i + 1; j < classes; j++) {
            PUSH(trace->context, earlier, i);
            PUSH(trace->context, later, j);
        }
    Array *kernel = kernel_values(trace, x, starts.items[classes]);
    return COMPUTE(trace, x->type, SHAPE(x->shape.items[0], rho->shape.items[0]), "pair_scores",
                   kernel, weights_for(trace, kernel, "coefficients", classes - 1),
                   vector_of_integers(trace, OW_I32, starts),
                   vector_of_integers(trace, OW_I32, earlier),
                   vector_of_integers(trace, OW_I32, later), rho);
}

static Array *svm_classifier(Trace *trace) {
    Array *x = samples_input(trace), *labels = class_labels(trace, "classlabels_ints");
    int64_t classes = count_of(labels);
    Array *scores, *votes;
    if (integers_attribute(trace, "vectors_per_class").count) {
        SizeList shape = SHAPE(x->shape.items[0], labels->shape.items[0]);
        Array *count = integer_argument(trace, classes);
        scores = pair_scores(trace, x, classes);
        votes = COMPUTE(trace, OW_I32, shape, "pair_votes", scores, count);
        int64_t pairs = classes * (classes - 1) / 2;
        if (reals_attribute(trace, "prob_a").count)
            scores = COMPUTE(trace, x->type, shape, "coupled_probabilities", scores,
                             vector_attribute(trace, x->type, "prob_a", pairs),
                             vector_attribute(trace, x->type, "prob_b", pairs), count);
        else if (classes == 2)
            scores = scores_of_both(trace, scores, 0);
    } else {
        votes = scores = affine(trace, x, weights_for(trace, x, "coefficients", classes),
                                first_rho(trace, x->type));
    }
    set_scores(trace, transformed_scores(trace, scores, post_transform(trace)));
    return best_labels(trace, votes, labels);
}

const Rule ml_linear_rules[] = {{"LinearRegressor", 1, 1, 1, linear_regressor},
                                {"LinearClassifier", 1, 1, 1, linear_classifier},
                                {"SVMRegressor", 1, 1, 1, svm_regressor},
                                {"SVMClassifier", 1, 1, 1, svm_classifier},
                                {NULL}};
