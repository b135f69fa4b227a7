#include "onnx/rules/rules.h"

static const Rule control_rules[] = {
    {"If", 1, 1, 1}, {"Loop", 1, 2, ANY_NUMBER}, {"Scan", 8, 1, ANY_NUMBER}, {NULL}};

static const Rule *const onnx_families[] = {reshape_rules,   elementwise_rules,
                                            cast_rules,      constant_rules,
                                            slice_rules,     index_rules,
                                            product_rules,   norm_rules,
                                            reduce_rules,    row_rules,
                                            einsum_rules,    linear_attention_rules,
                                            loss_rules,      convolution_rules,
                                            pool_rules,      select_rules,
                                            attention_rules, resize_rules,
                                            logic_rules,     maths_rules,
                                            bit_rules,       control_rules,
                                            pad_rules,       rearrange_rules,
                                            scatter_rules,   recurrent_rules,
                                            signal_rules,    random_rules,
                                            quantize_rules,  gguf_rules,
                                            sample_rules,    detection_rules,
                                            sequence_rules,  NULL};

static const Rule *const microsoft_families[] = {
    microsoft_attention_rules, group_attention_rules,
    microsoft_fused_rules,     microsoft_norm_rules,
    microsoft_quantized_rules, microsoft_recurrent_rules,
    microsoft_product_rules,   NULL,
};

static const Rule *const ml_families[] = {ml_feature_rules, ml_linear_rules, ml_tree_rules, NULL};

static const Rule *const preview_families[] = {preview_rules, NULL};

const char inner_domain[] = "opweld";
static const Rule *const inner_families[] = {inner_sequence_rules, inner_attention_rules, NULL};

const Exclusion exclusions[] = {
    {"strings and text",
     " RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer "},
    {"image decoding", " ImageDecoder "},
    {NULL}};

const char *exclusion_of(const char *op) {
    for (const Exclusion *exclusion = exclusions; exclusion->kind; exclusion++)
        if (has_word(exclusion->ops, op)) return exclusion->kind;
    return NULL;
}

static const Rule *const *families_of(const char *domain) {
    static const Rule *const none[] = {NULL};
    if (same_text(domain, ML_DOMAIN)) return ml_families;
    if (same_text(domain, PREVIEW_DOMAIN)) return preview_families;
    if (domain == inner_domain) return inner_families;
    return !*domain ? onnx_families : same_text(domain, MICROSOFT) ? microsoft_families : none;
}

const Rule *find_rule(const char *domain, const char *op) {
    for (const Rule *const *family = families_of(domain); *family; family++)
        for (const Rule *rule = *family; rule->op; rule++)
            if (*rule->op == *op && same_text(rule->op, op)) return rule;
    return NULL;
}

const Rule *rule_at(const char *domain, int position) {
    for (const Rule *const *family = families_of(domain); *family; family++)
        for (const Rule *rule = *family; rule->op; rule++)
            if (position-- == 0) return rule;
    return NULL;
}

Array *apply_as(Trace *trace, const char *domain, const char *op, int opset, ArrayList inputs) {
    const Rule *rule = find_rule(domain, op);
    const Trace own = *trace;
    trace->inputs = inputs;
    trace->opset = opset;
    trace->formula = rule->formula;
    Array *result = trace_with_codes(trace, rule);
    trace->inputs = own.inputs;
    trace->opset = own.opset;
    trace->formula = own.formula;
    return result;
}
