/* Seeded data for the tensors that a command line gives only by type and shape. */
#ifndef OW_CLI_DRAW_H
#define OW_CLI_DRAW_H

#include "cli/invocation.h"

/* Fills those tensors: floats from (0, 1], and integers from 0 to below `limit`, as far as their
 * type goes. Returns whether there were integers. */
bool draw_tensors(const Invocation *invocation, int64_t limit);

/* The largest extent or integer argument below `limit`, and 1 if there is none. Any dimension that
 * an integer may subscript is likely to have one of these lengths. */
int64_t next_limit(const Invocation *invocation, int64_t limit);

#endif
