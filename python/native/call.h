/* Running and explaining an operator on the arguments of a vectorcall. */
#ifndef OW_PYTHON_CALL_H
#define OW_PYTHON_CALL_H

#include "errors.h"

/* If PyTorch must record the call or lay out its results, this only sets `*is_for_torch`. With no
 * place for that, the first is an error and the results are contiguous. */
PyObject *call_run(ow_operator *op, PyObject *const *values, Py_ssize_t count, PyObject *keywords,
                   bool *is_for_torch);
PyObject *call_explain(ow_operator *op, const char *form, PyObject *const *values, Py_ssize_t count,
                       PyObject *keywords);

#endif
