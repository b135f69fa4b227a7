/* What the rules of ONNX Runtime's attention operators share. */
#ifndef OW_ONNX_RULES_MICROSOFT_ATTENTION_H
#define OW_ONNX_RULES_MICROSOFT_ATTENTION_H

#include "onnx/rules/attention.h"

/* These refuse other values. A count of heads is required, and a flag is 0 or 1. */
const Size *count_attribute(Trace *trace, const char *name);
int64_t choice_up_to(Trace *trace, const char *name, int64_t fallback, int most);
bool flag_attribute(Trace *trace, const char *name);

void refuse_if(Trace *trace, bool is_used, const char *feature);
/* Whether the input and the next one are given. */
bool has_pair(Trace *trace, int position, const char *names);
/* Returns the input. */
Array *input_of_shape(Trace *trace, Array *input, SizeList shape, const char *what);
/* A slice. With no `start` it is the first. */
Array *part_of(Trace *trace, Array *array, int axis, const Size *start, const Size *count);

/* Reads the attribute `scale`, where 0 stands for none. */
Attention start_attention(Trace *trace, ow_type type, bool is_causal);
/* The input at that position, whose last axis may be longer than the keys; or NULL. */
Array *score_bias(Trace *trace, const Attention *attention, int position);

#endif
