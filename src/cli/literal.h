/* Values that are written out on the command line. */
#ifndef OW_CLI_LITERAL_H
#define OW_CLI_LITERAL_H

#include "base/status.h"

/* Whether the text is a number, true or false, or starts as a list does. */
bool is_literal(const char *text);

/* Makes a new tensor of the first of bool, i64, u64 and f64 that holds all the numbers. */
ow_status parse_literal(const char *name, const char *text, ow_tensor *tensor, ow_error *error);

/* Whether every number of a literal is a value of `type`, rounding to a float aside. */
bool literal_fits(const ow_tensor *literal, ow_type type);

/* Replaces a literal by a tensor of `type`. */
ow_status convert_literal(ow_tensor *literal, ow_type type, ow_error *error);

/* Whether the text starts as "f32[64,1000]" does. */
bool is_shape(const char *text);

/* Makes a view without data. */
ow_status parse_shape(const char *name, const char *text, ow_tensor *tensor, ow_error *error);

#endif
