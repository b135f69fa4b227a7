/* Tensors as DLPack capsules. */
#ifndef OW_PYTHON_EXPORT_H
#define OW_PYTHON_EXPORT_H

#include "errors.h"

/* Takes the memory over and clears the tensor's owner, unless it fails before that. */
PyObject *export_result(ow_tensor *tensor);
/* Exports a plain view. The consumer keeps `loan` alive until it is done with the memory. */
PyObject *export_loan(ow_tensor *view, PyObject *loan, bool is_versioned, bool is_copy);

#endif
