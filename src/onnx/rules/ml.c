#include "onnx/rules/ml.h"

#include "base/scalar.h"
#include "onnx/format/onnx.h"

#include <inttypes.h>

RealList numbers_attribute(Trace *trace, const char *name) {
    AttributeList all = trace->node->attributes;
    const Attribute *given = find_attribute(all, format_text(trace->context, "%s_as_tensor", name));
    if (!given) given = find_attribute(all, name);
    if (!given || given->kind != ATTRIBUTE_TENSOR) return reals_attribute(trace, name);
    Weight *weight = given->weights.items[0];
    SharedTensor *stored;
    raise_unless_ok(trace->context, open_weight(weight, &stored, trace->context->error));
    if (type_is_narrow(weight->type))
        refuse(trace, OW_ERR_TYPE, "the attribute '%s' is %s, which is only for storing", name,
               ow_type_name(weight->type));
    RealList values = {0};
    for (int64_t i = 0; i < weight->count; i++) {
        Bits bits = scalar_load(weight->type, tensor_element(&stored->tensor, i));
        PUSH(trace->context, values, scalar_to_double(weight->type, bits));
    }
    return values;
}

Array *keys_attribute(Trace *trace, const char *integers, const char *strings) {
    const Attribute *texts = find_attribute(trace->node->attributes, strings);
    if (texts && texts->texts.count) {
        if (!texts->integers.count) /* as when folding */
            refuse(trace, OW_ERR_UNSUPPORTED, "the attribute '%s' holds strings", strings);
        return vector_of_integers(trace, OW_I32, texts->integers);
    }
    IntegerList values = integers_attribute(trace, integers);
    return values.count ? vector_of_integers(trace, OW_I64, values) : NULL;
}

void require_length(Trace *trace, const char *name, int64_t count, int64_t needed) {
    if (count != needed)
        refuse(trace, OW_ERR_MODEL, "the attribute '%s' has %" PRId64 " values, but needs %" PRId64,
               name, count, needed);
}

Array *vector_of_reals(Trace *trace, ow_type type, RealList values) {
    return array_of_reals(trace, type, SHAPE(fixed_size(trace, values.count)), values);
}

Array *vector_of_integers(Trace *trace, ow_type type, IntegerList values) {
    Array *vector = stored_array(trace, type, SHAPE(fixed_size(trace, values.count)));
    for (int i = 0; vector->stored && i < values.count; i++)
        scalar_store(type, tensor_element(&vector->stored->tensor, i), (Bits)values.items[i]);
    return vector;
}

Array *samples_input(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_NUMBERS);
    require_rank(trace, x, 1, 2, "the input");
    if (rank_of(x) == 1) x = reshaped(trace, x, SHAPE(fixed_size(trace, 1), x->shape.items[0]));
    return cast_to(trace, x, x->type == OW_F64 ? OW_F64 : OW_F32);
}

Array *class_labels(Trace *trace, const char *integers) {
    Array *labels = keys_attribute(trace, integers, "classlabels_strings");
    if (!labels) refuse(trace, OW_ERR_MODEL, "it has no '%s' or 'classlabels_strings'", integers);
    return labels;
}

PostTransform post_transform(Trace *trace) {
    return choice_attribute(trace, "post_transform", "NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT");
}

Array *transformed_scores(Trace *trace, Array *scores, PostTransform transform) {
    if (transform == POST_NONE) return scores;
    if (transform == POST_SOFTMAX)
        return COMPUTE(trace, scores->type, scores->shape, "softmax", scores,
                       integer_argument(trace, 1));
    static const char *const ops[] = {[POST_LOGISTIC] = "logistic",
                                      [POST_SOFTMAX_ZERO] = "softmax_of_nonzero",
                                      [POST_PROBIT] = "probit"};
    return COMPUTE(trace, scores->type, scores->shape, ops[transform], scores);
}

Array *best_labels(Trace *trace, Array *scores, Array *labels) {
    return COMPUTE(trace, labels->type, list_slice(scores->shape, 0, 1), "best_labels", scores,
                   labels);
}

Array *scores_of_both(Trace *trace, Array *score, double total) {
    return COMPUTE(trace, score->type, SHAPE(score->shape.items[0], fixed_size(trace, 2)),
                   "scores_of_both", score, real_argument(trace, total));
}

void set_scores(Trace *trace, Array *scores) {
    if (wants_output(trace, 1)) set_output(trace, 1, cast_to(trace, scores, OW_F32));
}
