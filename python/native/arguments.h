/* The arguments of a Python call as the library's. Checking them is the library's job. */
#ifndef OW_PYTHON_ARGUMENTS_H
#define OW_PYTHON_ARGUMENTS_H

#include "literal.h"
#include "view.h"

enum { MAX_ARGUMENTS = 2 * OW_MAX_OPERANDS }; /* leaves room for type variables */

typedef struct Source {
    PyObject *value;  /* borrowed from the caller */
    const char *name; /* for messages */
    int operand;      /* -1 if it is no parameter or result */
    bool is_written;
    ow_tensor tensor;
    enum { HOLDS_NOTHING, HOLDS_VIEW, HOLDS_LITERAL } holds;
    union {
        View view;
        Literal literal;
    };
} Source;

/* Makes an argument of the source's value: a number, a list or an array. */
bool source_read(ow_argument *argument, Source *source, const char *name);
void sources_release(Source *sources, int count);
/* PyTorch has a say in which of its tensors are written, and is told once they may have been. */
bool sources_check_writes(const Source *sources, int count);
bool sources_report_writes(const Source *sources, int count, ow_status status);

/* Large, and on the stack: only the entries in use are ever touched. */
typedef struct Arguments {
    ow_operator *op;
    int count;
    bool is_plain; /* no tensor is on a GPU or owned, so streams and loans play no part */
    void *stream;  /* if it is not plain, the call's */
    ow_argument list[MAX_ARGUMENTS];
    Source sources[MAX_ARGUMENTS];
    struct TorchAllocator *allocator; /* while the call runs; NULL for opweld's own */
} Arguments;

/* Takes a vectorcall's arguments. They must be released, also after a failure. */
bool arguments_read(Arguments *arguments, ow_operator *op, PyObject *const *values,
                    Py_ssize_t positional_count, PyObject *keywords);
void arguments_release(Arguments *arguments);

/* What the caller gave for an operand, borrowed, or NULL with no exception. */
PyObject *arguments_given(const Arguments *arguments, int operand);
/* The first tensor on that kind of device, in the order of the signature, or NULL. */
const Source *arguments_leader(const Arguments *arguments, ow_device device);

#endif
