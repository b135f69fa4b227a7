/* The operators of ai.onnx.ml that prepare features: scalers, imputers and encoders. */
#include "onnx/rules/ml.h"
#include "onnx/rules/movement.h"

static Array *as_floats(Trace *trace, Array *x) {
    return cast_to(trace, x, x->type == OW_F64 ? OW_F64 : OW_F32);
}

/* One value for all of x's features, or one for each, broadcast to its shape. */
static Array *for_each_feature(Trace *trace, Array *values, const Array *x, const char *name) {
    if (!values || !count_of(values))
        refuse(trace, OW_ERR_MODEL, "the attribute '%s' is missing", name);
    if (count_of(values) == 1)
        return broadcast_to(trace, reshaped(trace, values, SCALAR), x->shape);
    agreed_size(trace, extent_of(trace, x, -1), values->shape.items[0],
                format_text(trace->context, "the counts of features and of values in '%s'", name));
    return broadcast_to(trace, values, x->shape);
}

static Array *reals_for(Trace *trace, const Array *x, const char *name) {
    Array *values = vector_of_reals(trace, x->type, reals_attribute(trace, name));
    return for_each_feature(trace, values, x, name);
}

static Array *scaler(Trace *trace) {
    Array *x = as_floats(trace, input_holding(trace, 0, HOLDS_NUMBERS));
    return COMPUTE(trace, OW_F32, x->shape, "rescale_features", x, reals_for(trace, x, "offset"),
                   reals_for(trace, x, "scale"));
}

static Array *normalizer(Trace *trace) {
    Array *x = samples_input(trace);
    Array *y = COMPUTE(trace, OW_F32, x->shape, "normalise_samples", x,
                       integer_argument(trace, choice_attribute(trace, "norm", "MAX L1 L2")));
    return reshaped(trace, y, required_input(trace, 0)->shape);
}

static Array *binarizer(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_NUMBERS);
    return COMPUTE(trace, x->type, x->shape, "binarise", x,
                   real_argument(trace, real_attribute(trace, "threshold", 0)));
}

static Array *imputer(Trace *trace) {
    Array *x = input_holding(trace, 0, HOLDS_NUMBERS);
    if (type_is_float(x->type))
        return COMPUTE(trace, x->type, x->shape, "impute", x,
                       real_argument(trace, real_attribute(trace, "replaced_value_float", 0)),
                       reals_for(trace, x, "imputed_value_floats"));
    const char *name = "imputed_value_int64s";
    Array *values = vector_of_integers(trace, x->type, integers_attribute(trace, name));
    return COMPUTE(trace, x->type, x->shape, "impute", x,
                   integer_argument(trace, integer_attribute(trace, "replaced_value_int64", 0)),
                   for_each_feature(trace, values, x, name));
}

static Array *array_feature_extractor(Trace *trace) {
    Array *x = required_input(trace, 0);
    Array *positions = flattened(trace, input_holding(trace, 1, HOLDS_INTEGERS));
    require_rank(trace, x, 1, OW_MAX_RANK, "the input");
    if (rank_of(x) == 1) x = reshaped(trace, x, SHAPE(fixed_size(trace, 1), x->shape.items[0]));
    return COMPUTE(trace, x->type, spliced(trace, x->shape, rank_of(x) - 1, 1, positions->shape),
                   "take_features", x, positions);
}

/* Each input is cut or padded with zeros to its stated width. */
static Array *feature_vectorizer(Trace *trace) {
    IntegerList widths = integers_attribute(trace, "inputdimensions");
    require_length(trace, "inputdimensions", widths.count, trace->inputs.count);
    const Size *samples = NULL, *start = fixed_size(trace, 0), *total = start;
    ArrayList parts = {0};
    for (int i = 0; i < widths.count; i++) {
        Array *x = input_holding(trace, i, HOLDS_NUMBERS);
        require_rank(trace, x, 1, OW_MAX_RANK, "an input");
        int first = rank_of(x) > 1;
        const Size *rows = product_of(trace, x->shape, 0, first);
        samples = samples ? agreed_size(trace, samples, rows, "the counts of samples") : rows;
        x = reshaped(trace, x, SHAPE(rows, product_of(trace, x->shape, first, rank_of(x) - first)));
        const Size *width =
            require_nonnegative(trace, fixed_size(trace, widths.items[i]), "a width");
        PUSH(trace->context, parts,
             COMPUTE(trace, OW_F32, SHAPE(rows, width), "zero_extended", cast_to(trace, x, OW_F32),
                     size_number(trace, width)));
        total = size_add(trace->ir, total, width);
    }
    Array *y = new_array(trace, OW_F32, SHAPE(samples, total));
    EACH(part, parts) {
        const Size *width = (*part)->shape.items[1];
        CALL(trace, "assign", sliced(trace, y, 1, start, width, 1), *part);
        start = size_add(trace->ir, start, width);
    }
    return y;
}

static Array *one_hot_encoder(Trace *trace) {
    Array *x = required_input(trace, 0);
    Array *categories = keys_attribute(trace, "cats_int64s", "cats_strings");
    if (!categories) refuse(trace, OW_ERR_MODEL, "it has no 'cats_int64s' or 'cats_strings'");
    return COMPUTE(trace, OW_F32, spliced(trace, x->shape, rank_of(x), 0, categories->shape),
                   "encode_one_hot", cast_to(trace, x, categories->type), categories,
                   integer_argument(trace, integer_attribute(trace, "zeros", 1)));
}

static Array *looked_up(Trace *trace, Array *keys, Array *values, Array *fallback) {
    Array *x = required_input(trace, 0);
    require_same_type(trace, x, keys);
    agreed_shape(trace, keys->shape, values->shape, "the counts of keys and of values");
    require_same_type(trace, values, fallback);
    fallback = as_scalar(trace, fallback, "the default");
    if (surely_empty(keys)) return broadcast_to(trace, fallback, x->shape);
    return COMPUTE(trace, values->type, x->shape, "look_up", x, keys, values,
                   broadcast_to(trace, fallback, x->shape));
}

/* The keys or the values, in whichever of its four attributes holds them. */
static Array *encoder_list(Trace *trace, const char *side) {
    Context *context = trace->context;
    Array *list = tensor_attribute(trace, format_text(context, "%s_tensor", side));
    if (list) return flattened(trace, list);
    list = keys_attribute(trace, format_text(context, "%s_int64s", side),
                          format_text(context, "%s_strings", side));
    if (list) return list;
    const char *floats = format_text(context, "%s_floats", side);
    if (!has_attribute(trace, floats))
        refuse(trace, OW_ERR_MODEL, "it has no %s, which it takes from version 2 on", side);
    return vector_of_reals(trace, OW_F32, reals_attribute(trace, floats));
}

static Array *encoder_default(Trace *trace, ow_type type) {
    Array *given = tensor_attribute(trace, "default_tensor");
    if (given) return given;
    const Attribute *text = find_attribute(trace->node->attributes, "default_string");
    if (type == OW_I32 && text && text->integers.count)
        return vector_of_integers(trace, type, text->integers);
    if (type_is_float(type))
        return repeated_number(trace, type, SCALAR, real_attribute(trace, "default_float", -0.0));
    return vector_of_integers(trace, type, INTEGERS(integer_attribute(trace, "default_int64", -1)));
}

static Array *label_encoder(Trace *trace) {
    Array *values = encoder_list(trace, "values");
    return looked_up(trace, encoder_list(trace, "keys"), values,
                     encoder_default(trace, values->type));
}

static Array *category_mapper(Trace *trace) {
    Array *numbers = keys_attribute(trace, "cats_int64s", "");
    Array *codes = keys_attribute(trace, "", "cats_strings");
    if (!numbers || !codes)
        refuse(trace, OW_ERR_MODEL, "it needs 'cats_int64s' and 'cats_strings'");
    return required_input(trace, 0)->type == OW_I64
               ? looked_up(trace, numbers, codes, encoder_default(trace, OW_I32))
               : looked_up(trace, codes, numbers, encoder_default(trace, OW_I64));
}

const Rule ml_feature_rules[] = {{"Scaler", 1, 1, 1, scaler},
                                 {"Normalizer", 1, 1, 1, normalizer},
                                 {"Binarizer", 1, 1, 1, binarizer},
                                 {"Imputer", 1, 1, 1, imputer},
                                 {"ArrayFeatureExtractor", 1, 2, 2, array_feature_extractor},
                                 {"FeatureVectorizer", 1, 1, ANY_NUMBER, feature_vectorizer},
                                 {"OneHotEncoder", 1, 1, 1, one_hot_encoder},
                                 {"LabelEncoder", 2, 1, 1, label_encoder},
                                 {"CategoryMapper", 1, 1, 1, category_mapper},
                                 {NULL}};
