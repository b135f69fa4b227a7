/* Calls whose new results are in another library's memory. */
#ifndef OW_CALL_ALLOCATOR_H
#define OW_CALL_ALLOCATOR_H

#include "runtime/owned.h"

/* call.c: ow_call(), with its new results from the allocator, which may be NULL. */
ow_status call_with_allocator(ow_operator *op, const ow_argument *arguments, int argument_count,
                              ow_tensor *results, Allocator *allocator, ow_error *error);

#endif
