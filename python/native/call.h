/* Running and explaining an operator on the arguments of a vectorcall. */
#ifndef OW_PYTHON_CALL_H
#define OW_PYTHON_CALL_H

#include "errors.h"

PyObject *call_run(ow_operator *op, PyObject *const *values, Py_ssize_t count, PyObject *keywords);
PyObject *call_explain(ow_operator *op, const char *form, PyObject *const *values, Py_ssize_t count,
                       PyObject *keywords);

#endif
