/* DequantizePacked, whose input is the blocks of one of GGUF's formats. */
#include "onnx/rules/gguf.h"

#include "onnx/rules/axes.h"

#include <string.h>

#define PREFIX "gguf:"

typedef struct Format {
    const char *name;         /* also that of its formula */
    int elements, bytes;      /* of a block */
    const uint16_t *codebook; /* or NULL */
    int entries;
} Format;

#define CODEBOOK(format) format##_codebook, COUNT_OF(format##_codebook)

static const Format formats[] = {{"q4_0", 32, 18},
                                 {"q4_1", 32, 20},
                                 {"q5_0", 32, 22},
                                 {"q5_1", 32, 24},
                                 {"q8_0", 32, 34},
                                 {"q8_1", 32, 36},
                                 {"q2_k", 256, 84},
                                 {"q3_k", 256, 110},
                                 {"q4_k", 256, 144},
                                 {"q5_k", 256, 176},
                                 {"q6_k", 256, 210},
                                 {"q8_k", 256, 292},
                                 {"iq4_nl", 32, 18},
                                 {"tq1_0", 256, 54},
                                 {"iq4_xs", 256, 136},
                                 {"tq2_0", 256, 66},
                                 {"mxfp4", 32, 17},
                                 {"nvfp4", 64, 36},
                                 {"q1_0", 128, 18},
                                 {"q2_0", 64, 18},
                                 {"iq1_s", 256, 50, CODEBOOK(iq1_s)},
                                 {"iq1_m", 256, 56, CODEBOOK(iq1_s)},
                                 {"iq2_xxs", 256, 66, CODEBOOK(iq2_xxs)},
                                 {"iq2_xs", 256, 74, CODEBOOK(iq2_xs)},
                                 {"iq2_s", 256, 82, CODEBOOK(iq2_s)},
                                 {"iq3_xxs", 256, 98, CODEBOOK(iq3_xxs)},
                                 {"iq3_s", 256, 110, CODEBOOK(iq3_s)}};

static const Format *read_format(Trace *trace) {
    const char *text = text_attribute(trace, "format", "");
    const char *name = strncmp(text, PREFIX, strlen(PREFIX)) == 0 ? text + strlen(PREFIX) : "?";
    for (int i = 0; i < COUNT_OF(formats); i++)
        if (same_text(formats[i].name, name)) return &formats[i];
    refuse(trace, OW_ERR_MODEL, "the attribute 'format' is '%.100s', which is none of ONNX's",
           text);
}

static Array *codebook_of(Trace *trace, const Format *format) {
    SizeList entries = {0};
    for (int i = 0; i < format->entries; i++)
        PUSH(trace->context, entries, fixed_size(trace, format->codebook[i]));
    return array_of_sizes(trace, OW_U16, SHAPE(fixed_size(trace, format->entries)), entries);
}

static Array *dequantize_packed(Trace *trace) {
    Ir *ir = trace->ir;
    const Format *format = read_format(trace);
    ow_type type = type_attribute(trace, "output_dtype", OW_F32);
    if (!type_is_float(type))
        refuse(trace, OW_ERR_TYPE, "output_dtype is %s, but must be a float type",
               ow_type_name(type));
    Array *x = required_input(trace, 0);
    Array *y = bare_array(trace, type, fixed_sizes(trace, integers_attribute(trace, "shape")));
    if (!rank_of(y) || fixed_value(trace, extent_of(trace, y, -1)) % format->elements)
        refuse(trace, OW_ERR_SHAPE, "the shape %s must end in a multiple of %d",
               spell_shape(trace, y->shape), format->elements);
    const Size *blocks = fixed_size(trace, count_of(y) / format->elements);
    const Size *length = size_scale(ir, blocks, format->bytes);
    if (x->type != OW_U8 || rank_of(x) != 1 || surely_differ(trace, x->shape.items[0], length))
        refuse(trace, OW_ERR_SHAPE, "the input is %s, but %s in the format '%s' takes u8[%s]",
               spell_array(trace, x), spell_shape(trace, y->shape), format->name,
               spell_size(trace, length));
    SizeList flat = SHAPE(fixed_size(trace, count_of(y)));
    x = reshaped(trace, x, SHAPE(blocks, fixed_size(trace, format->bytes)));
    Array *values = format->codebook
                        ? COMPUTE(trace, OW_F32, flat, format->name, x, codebook_of(trace, format))
                        : COMPUTE(trace, OW_F32, flat, format->name, x);
    return reshaped(trace, cast_to(trace, values, type), y->shape);
}

const Rule gguf_rules[] = {{"DequantizePacked", 29, 1, 1, dequantize_packed}, {NULL}};
