/* What the rules of ai.onnx.ml share. These operators keep their weights in attributes. */
#ifndef OW_ONNX_RULES_ML_H
#define OW_ONNX_RULES_ML_H

#include "onnx/rules/axes.h"

/* As TreeEnsemble numbers them. */
typedef enum PostTransform {
    POST_NONE,
    POST_SOFTMAX,
    POST_LOGISTIC,
    POST_SOFTMAX_ZERO,
    POST_PROBIT
} PostTransform;

static inline RealList some_reals(RealList list, int start, int count) {
    return (RealList){list.items + start, count};
}

/* A list of floats, or a tensor of that name or of NAME_as_tensor. Empty if there is none. */
RealList numbers_attribute(Trace *trace, const char *name);
/* A list of integers, or the i32 codes of strings (see infer/strings.h); NULL if it is empty. */
Array *keys_attribute(Trace *trace, const char *integers, const char *strings);
/* Refuses an attribute that has `count` values instead of `needed`. */
void require_length(Trace *trace, const char *name, int64_t count, int64_t needed);
Array *vector_of_reals(Trace *trace, ow_type type, RealList values);
Array *vector_of_integers(Trace *trace, ow_type type, IntegerList values);

/* Input 0 as [samples, features], in f64 if it is that and else in f32. A vector is one sample. */
Array *samples_input(Trace *trace);
/* The classes of a classifier, whose integers are in the attribute of that name. */
Array *class_labels(Trace *trace, const char *integers);
PostTransform post_transform(Trace *trace);
/* Of [samples, targets]. The result has their type. */
Array *transformed_scores(Trace *trace, Array *scores, PostTransform transform);
/* The label of each sample's highest score. */
Array *best_labels(Trace *trace, Array *scores, Array *labels);
/* The second class has the one score, and the first has `total` less that. */
Array *scores_of_both(Trace *trace, Array *score, double total);
/* Sets a classifier's second output. */
void set_scores(Trace *trace, Array *scores);

#endif
