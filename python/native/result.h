/* Tensors that the library allocated, as NumPy's or PyTorch's, without a copy. */
#ifndef OW_PYTHON_RESULT_H
#define OW_PYTHON_RESULT_H

#include "errors.h"

bool result_load(void);

/* These take the memory over and clear the tensor's owner, unless they fail before that. */
PyObject *result_to_numpy(ow_tensor *tensor);
PyObject *result_to_torch(ow_tensor *tensor);

#endif
