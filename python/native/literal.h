/* Python's numbers, and lists of them, which have no element type of their own. */
#ifndef OW_PYTHON_LITERAL_H
#define OW_PYTHON_LITERAL_H

#include "errors.h"

enum { SHORT_LITERAL = 8 };

typedef union Number {
    int64_t integer; /* also the bits of an unsigned one */
    double real;
} Number;

typedef struct Literal {
    Number *numbers;
    Number few[SHORT_LITERAL]; /* keeps most shapes off the heap */
} Literal;

/* Sets the kind and the value of `argument`. `name` is for messages. */
bool number_read(ow_argument *argument, const char *name, PyObject *number);

/* Sets no exception. */
bool is_list_or_tuple(PyObject *value);
/* The literal must be released, also after a failure. */
bool literal_read(Literal *literal, ow_tensor *tensor, const char *name, PyObject *list);
void literal_release(Literal *literal);

#endif
