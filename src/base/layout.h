/* How the elements of a view lie in memory. The views have been checked. */
#ifndef OW_BASE_LAYOUT_H
#define OW_BASE_LAYOUT_H

#include "base/tensor.h"

Span span_of(const ow_tensor *tensor);

/* The bytes of its elements, without those that a stride of zero repeats. */
int64_t element_bytes(const ow_tensor *tensor);
/* Whether every byte of its span belongs to exactly one element. */
bool fills_span(const ow_tensor *tensor);
bool have_same_layout(const ow_tensor *left, const ow_tensor *right);
bool is_row_major(const ow_tensor *tensor);

/* Gives the dimensions that repeat an element the extent 1. */
void drop_repeats(ow_tensor *tensor);
/* Gives it positive strides with no gaps, in the order of those it has. Zeros stay. */
void pack_strides(ow_tensor *tensor);

/* Between host tensors of one shape. It needs no compiler, and touches no other byte. Where the
 * types differ it casts, slowly. */
void copy_elements(const ow_tensor *target, const ow_tensor *source);

#endif
