/* What opweld.Tensor is built on: handles, which are capsules that hold an ow_tensor. */
#ifndef OW_PYTHON_OWNED_H
#define OW_PYTHON_OWNED_H

#include "errors.h"

const ow_tensor *owned_tensor(PyObject *handle);
/* Takes the memory over and clears the tensor's owner, unless it fails before that. */
PyObject *owned_take(ow_tensor *tensor);

extern PyMethodDef owned_functions[];

#endif
