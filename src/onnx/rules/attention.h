/* What the attention operators of ONNX and of ONNX Runtime share. */
#ifndef OW_ONNX_RULES_ATTENTION_H
#define OW_ONNX_RULES_ATTENTION_H

#include "onnx/rules/axes.h"

enum { BATCH, HEAD, TOKEN, WIDTH }; /* the axes of queries, keys and values */
enum { KEY_TOKEN = 3 };             /* the last axis of scores */
enum { UNLIMITED = -1 };

/* The scores on their way to the softmax, and after it. */
enum { SCORES_SCALED, SCORES_CAPPED, SCORES_MASKED, SCORES_NORMALISED, SCORE_STEPS };

/* Any array after the values may be NULL. */
typedef struct Attention {
    Array *queries, *keys, *values;
    Array *bias;   /* it broadcasts to the scores, but may end early and so hide the other keys */
    Array *counts; /* i64[batch]: the keys that a sample has; else all */
    Array *starts; /* i64[batch]: the position of its first query; else `past` */
    Array *sinks;  /* [head]: one more score, which has no value */
    const Size *past;
    int64_t behind, ahead; /* how far from its own position a query sees, or UNLIMITED */
    bool has_scale;        /* else it is 1 / sqrt(width) */
    double scale, cap;     /* a cap of 0 is none */
    ow_type precision;     /* of the softmax */
    bool forgets;   /* a value that has left the window need not count, even if it is a NaN */
    bool is_packed; /* the result is [batch, token, head * width] */
    Array *scores[SCORE_STEPS];
} Attention;

/* Returns the weighted values, and sets the `scores`. */
Array *attend(Trace *trace, Attention *attention);
SizeList score_shape(Trace *trace, const Attention *attention);

/* A view of [batch, token, head * width] as [batch, head, token, width]. */
Array *split_heads(Trace *trace, Array *array, const Size *heads);
/* An array with room for `extent` tokens, which starts with the past. `added` has the shape that
 * the past needs, but for the tokens, which are the last axis but one. */
Array *extended_past(Trace *trace, Array *past, const Array *added, const Size *extent);
/* The past, and then the added tokens. */
Array *appended(Trace *trace, Array *past, Array *added);

/* A table's rows at [batch, token] positions. With `wraps`, negative ones count from the end. */
Array *rows_at(Trace *trace, Array *table, Array *positions, bool wraps);
/* Rotates the first `width` elements of each head in pairs, and copies the others. The tables
 * broadcast to [batch, token, width / 2]. */
void rotate_heads(Trace *trace, Array *source, Array *const tables[2], const Size *width,
                  bool is_interleaved, Array *target);

#endif
