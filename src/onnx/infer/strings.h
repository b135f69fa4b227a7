/* Strings and maps, as numbers.
 *
 * A classic model only moves its strings, compares them and looks them up. So each different one
 * gets an i32 code, and the plan works on those. ZipMap only names the columns of an output, which
 * stays a matrix. Whoever runs the model turns both back. */
#ifndef OW_ONNX_INFER_STRINGS_H
#define OW_ONNX_INFER_STRINGS_H

#include "onnx/graph/graph.h"

/* What is known of a value of the main graph. */
typedef struct Labelled {
    bool has_strings; /* as its elements, or else as its keys */
    IntegerList keys; /* of its columns, if it comes from ZipMap */
} Labelled;

typedef struct Strings {
    LIST(const char *) texts; /* by code, in the order in which the file has them */
    Labelled *values;         /* by id */
} Strings;

/* Rewrites the model, which must not be saved afterwards. If the model does anything else with a
 * string or a map, it is left as it is, for check_support() to refuse. */
ow_status encode_strings(Model *model, Strings *strings, ow_error *error);

#endif
