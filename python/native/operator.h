/* Operators as Python objects. */
#ifndef OW_PYTHON_OPERATOR_H
#define OW_PYTHON_OPERATOR_H

#include "errors.h"

bool operators_load(void);
/* Puts each operator of the module into a dictionary. `handle` is a capsule of the module, which
 * they keep alive, and `text` is its text, or None for the standard one. */
bool operators_define(PyObject *dictionary, PyObject *handle, PyObject *text);
ow_operator *operator_of(PyObject *object);

extern PyMethodDef operator_functions[];

#endif
