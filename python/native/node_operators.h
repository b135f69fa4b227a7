/* The operators that a model's nodes stand for, as the library takes them. */
#ifndef OW_PYTHON_NODE_OPERATORS_H
#define OW_PYTHON_NODE_OPERATORS_H

#include "errors.h"

/* From a tuple of pairs: a node's type as bytes or None, and an operator. The array borrows from
 * those, and is to be freed with PyMem_Free(). */
ow_node_operator *node_operators_of(PyObject *pairs, int *count);

#endif
