/* Einsum. The operands are multiplied two at a time from the left, and each index is summed as
 * soon as nothing later needs it. */
#include "onnx/rules/axes.h"

#include <string.h>

/* An axis has a label: its letter, or for one under an ellipsis, how many follow it there. */
enum { LABEL_COUNT = 128 };

typedef struct Factor {
    Array *array;
    IntegerList labels;
} Factor;

typedef struct Equation {
    const char *text;
    LIST(Factor) factors;
    IntegerList result;
    const Size *extents[LABEL_COUNT];
    int uses[LABEL_COUNT]; /* by the result, and the factors that are not multiplied in yet */
} Equation;

static _Noreturn void refuse_equation(Trace *trace, const Equation *equation, const char *reason) {
    refuse(trace, OW_ERR_MODEL, "the equation '%.100s' %s", equation->text, reason);
}

static int count_label(IntegerList labels, int64_t label) {
    int count = 0;
    EACH(other, labels) count += *other == label;
    return count;
}

static int count_letters(const char *term) {
    int count = 0;
    for (; is_letter(*term) || *term == '.'; term++) count += *term != '.';
    return count;
}

/* Reads up to the first other character. An ellipsis stands for `hidden` axes. */
static IntegerList read_term(Trace *trace, const Equation *equation, const char **next,
                             int hidden) {
    IntegerList labels = {0};
    for (bool has_ellipsis = false; is_letter(**next) || **next == '.'; ++*next) {
        if (**next != '.') {
            PUSH(trace->context, labels, (unsigned char)**next);
            continue;
        }
        if (has_ellipsis || strncmp(*next, "...", 3) != 0)
            refuse_equation(trace, equation, "has dots that are not a term's one ellipsis");
        for (int after = hidden - 1; after >= 0; after--) PUSH(trace->context, labels, after);
        has_ellipsis = true;
        *next += 2;
    }
    return labels;
}

/* An extent of 1 broadcasts between operands, but not along a diagonal. */
static void add_factor(Trace *trace, Equation *equation, Array *array, IntegerList labels) {
    if (labels.count != rank_of(array))
        refuse_equation(trace, equation,
                        format_text(trace->context, "does not fit input %d, which is %s",
                                    equation->factors.count, spell_array(trace, array)));
    for (int d = 0; d < labels.count; d++) {
        const Size *extent = array->shape.items[d], **shared = &equation->extents[labels.items[d]];
        for (int other = 0; other < d; other++)
            if (labels.items[other] == labels.items[d])
                agreed_size(trace, array->shape.items[other], extent, "the extents of a diagonal");
        *shared =
            *shared ? broadcast_shapes(trace, SHAPE(*shared), SHAPE(extent)).items[0] : extent;
        equation->uses[labels.items[d]]++;
    }
    PUSH(trace->context, equation->factors, (Factor){array, labels});
}

static void read_result(Trace *trace, Equation *equation, const char *next) {
    int hidden = 0;
    while (hidden < OW_MAX_RANK && equation->uses[hidden]) hidden++;
    if (strncmp(next, "->", 2) == 0) {
        next += 2;
        equation->result = read_term(trace, equation, &next, hidden);
    } else {
        while (hidden--) PUSH(trace->context, equation->result, hidden);
        for (int label = 'A'; label <= 'z'; label++)
            if (equation->uses[label] == 1) PUSH(trace->context, equation->result, label);
    }
    if (*next) refuse_equation(trace, equation, "has more than a term for each input and a result");
    EACH(label, equation->result) {
        if (!equation->uses[*label]++ || count_label(equation->result, *label) > 1)
            refuse_equation(trace, equation, "has a letter in its result that is new or repeated");
    }
}

static const char *without_spaces(Trace *trace, const char *text) {
    char *copy = copy_text(trace->context, text, strlen(text)), *end = copy;
    for (; *text; text++)
        if (*text != ' ') *end++ = *text;
    *end = '\0';
    return copy;
}

static void read_equation(Trace *trace, Equation *equation) {
    equation->text = text_attribute(trace, "equation", NULL);
    if (!equation->text) refuse(trace, OW_ERR_MODEL, "the attribute 'equation' is missing");
    const char *next = without_spaces(trace, equation->text);
    Array *first = input_holding(trace, 0, HOLDS_NUMBERS);
    for (int i = 0; i < trace->inputs.count; i++) {
        Array *array = input_like(trace, i, first);
        if (i > 0 && *next++ != ',') refuse_equation(trace, equation, "lacks a term for an input");
        int hidden = rank_of(array) - count_letters(next);
        add_factor(trace, equation, array, read_term(trace, equation, &next, hidden));
    }
    read_result(trace, equation, next);
}

static SizeList shape_for(Trace *trace, const Equation *equation, IntegerList labels) {
    SizeList shape = {0};
    EACH(label, labels) PUSH(trace->context, shape, equation->extents[*label]);
    return shape;
}

/* "i97, i98" */
static const char *spell_labels(Trace *trace, char prefix, IntegerList labels) {
    Text text = text_new(trace->context);
    for (int d = 0; d < labels.count; d++)
        text_add(&text, "%s%c%d", d ? ", " : "", prefix, (int)labels.items[d]);
    return text.bytes;
}

/* "[i97, i98]", or nothing for a scalar. */
static const char *bracketed(Trace *trace, char prefix, IntegerList labels) {
    return labels.count ? format_text(trace->context, "[%s]", spell_labels(trace, prefix, labels))
                        : "";
}

/* Each once. */
static IntegerList labels_of(Trace *trace, const Factor *factors, int count, IntegerList unwanted) {
    IntegerList labels = {0};
    for (int i = 0; i < count; i++)
        EACH(label, factors[i].labels) {
            if (!count_label(labels, *label) && !count_label(unwanted, *label))
                PUSH(trace->context, labels, *label);
        }
    return labels;
}

static const char *spell_contraction(Trace *trace, const Factor *factors, int count,
                                     IntegerList kept) {
    Text parameters = text_new(trace->context), product = text_new(trace->context);
    for (int i = 0; i < count; i++) {
        text_add(&parameters, "%sx%d: X%d%s", i ? ", " : "", i, i,
                 bracketed(trace, 'N', factors[i].labels));
        text_add(&product, "%sW(x%d%s)", i ? " * " : "", i,
                 bracketed(trace, 'i', factors[i].labels));
    }
    IntegerList summed = labels_of(trace, factors, count, kept);
    const char *value = summed.count ? format_text(trace->context, "sum(%s: %s)",
                                                   spell_labels(trace, 'i', summed), product.bytes)
                                     : product.bytes;
    return format_text(trace->context,
                       "op einsum<X0, %sT, W = wide(T)>(%s) -> (y: T%s) { y%s = T(%s) }",
                       count > 1 ? "X1, " : "", parameters.bytes, bracketed(trace, 'N', kept),
                       bracketed(trace, 'i', kept), value);
}

/* Of one factor or two. */
static Factor contracted(Trace *trace, const Equation *equation, const Factor *factors, int count,
                         ow_type type, IntegerList kept) {
    ArrayList arguments = {0};
    for (int i = 0; i < count; i++)
        PUSH(trace->context, arguments,
             broadcast_to(trace, factors[i].array, shape_for(trace, equation, factors[i].labels)));
    const char *op = spell_contraction(trace, factors, count, kept);
    return (Factor){compute_with(trace, type, shape_for(trace, equation, kept), op, arguments),
                    kept};
}

static IntegerList needed_later(Trace *trace, const Equation *equation, const Factor pair[2]) {
    IntegerList all = labels_of(trace, pair, 2, (IntegerList){0}), needed = {0};
    EACH(label, all) {
        if (equation->uses[*label]) PUSH(trace->context, needed, *label);
    }
    return needed;
}

static Array *einsum(Trace *trace) {
    Equation *equation = NEW(trace->context, Equation);
    read_equation(trace, equation);
    Factor *factors = equation->factors.items;
    int count = equation->factors.count;
    ow_type type = factors[0].array->type;
    if (count == 1) return contracted(trace, equation, factors, 1, type, equation->result).array;
    EACH(label, factors[0].labels) equation->uses[*label]--;
    for (int i = 1; i < count - 1; i++) {
        EACH(label, factors[i].labels) equation->uses[*label]--;
        factors[i] = contracted(trace, equation, &factors[i - 1], 2, wide_type(type),
                                needed_later(trace, equation, &factors[i - 1]));
    }
    return contracted(trace, equation, &factors[count - 2], 2, type, equation->result).array;
}

const Rule einsum_rules[] = {{"Einsum", 12, 1, ANY_NUMBER, einsum}, {NULL}};
