/* The arguments of a Python call as the library's. Checking them is the library's job. */
#ifndef OW_PYTHON_ARGUMENTS_H
#define OW_PYTHON_ARGUMENTS_H

#include "literal.h"
#include "view.h"

enum { MAX_ARGUMENTS = 2 * OW_MAX_OPERANDS }; /* leaves room for type variables */

typedef struct Source {
    PyObject *value; /* borrowed from the caller */
    int operand;     /* -1 if it is no parameter or result */
    ow_tensor tensor;
    enum { HOLDS_NOTHING, HOLDS_VIEW, HOLDS_LITERAL } holds;
    union {
        View view;
        Literal literal;
    };
} Source;

/* Large, and on the stack: only the entries in use are ever touched. */
typedef struct Arguments {
    ow_operator *op;
    int count;
    ow_argument list[MAX_ARGUMENTS];
    Source sources[MAX_ARGUMENTS];
} Arguments;

/* Takes a vectorcall's arguments. They must be released, also after a failure. */
bool arguments_read(Arguments *arguments, ow_operator *op, PyObject *const *values,
                    Py_ssize_t positional_count, PyObject *keywords);
void arguments_release(Arguments *arguments);

/* What the caller gave for an operand, borrowed, or NULL with no exception. */
PyObject *arguments_given(const Arguments *arguments, int operand);
/* Whether the first tensor, in the order of the signature, is PyTorch's. */
bool arguments_lead_with_torch(const Arguments *arguments);

#endif
