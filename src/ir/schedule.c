#include "ir/schedule.h"

#include "ir/stages.h"

void add_phrase(Context *context, PhraseList *list, const char *format, ...) {
    Text phrase = text_new(context);
    va_list values;
    va_start(values, format);
    text_add_list(&phrase, format, values);
    va_end(values);
    EACH(known, *list)
        if (same_text(*known, phrase.bytes)) return;
    list->capacity = 0; /* kernels that were copied from one model share its items */
    PUSH(context, *list, phrase.bytes);
}

static const char *kind_of_term(const Expr *term) {
    return term->kind == EXPR_PAIR             ? "pairs"
           : term_core(term)->kind == EXPR_DOT ? "integer dots"
                                               : "sums";
}

const char *describe_schedule(Context *context, const Schedule *schedule) {
    static const char *const layouts[] = {[LAYOUT_MAP] = "map",
                                          [LAYOUT_TRANSPOSED_MAP] = "transposing map",
                                          [LAYOUT_INTERLEAVED_MAP] = "interleaving map",
                                          [LAYOUT_ROWS] = "along rows",
                                          [LAYOUT_COLUMNS] = "across rows",
                                          [LAYOUT_TRANSPOSED_ROWS] = "across transposed rows",
                                          [LAYOUT_WHOLE] = "in one piece",
                                          [LAYOUT_RESULTS] = "result by result",
                                          [LAYOUT_WAVEFRONT] = "wavefront",
                                          [LAYOUT_TIME_TILES] = "tiled in time",
                                          [LAYOUT_CHAIN] = "chain of stencils",
                                          [LAYOUT_PRODUCT] = "product",
                                          [LAYOUT_PACKING] = "packing"};
    static const char *const packings[] = {[PACKED_BY_BLOCKS] = "packed block by block",
                                           [PACKED_BY_STEPS] = "packed a few steps at a time",
                                           [PACKED_AHEAD] = "packed ahead",
                                           [PACKED_ONCE] = "packed once",
                                           [PACKED_IN_SHARED_MEMORY] = "in shared memory"};
    Text text = text_new(context);
    text_add(&text, "%s", layouts[schedule->layout]);
    EACH(product, schedule->products)
        text_add(&text, "; %d x %d %s in registers, with %s %s", product->rows, product->columns,
                 kind_of_term(product->term), buffer_title(context, product->right->buffer),
                 packings[product->packing]);
    EACH(choice, schedule->choices) text_add(&text, "; %s", *choice);
    return text.bytes;
}
