/* Tensors that the library allocated, as NumPy's, PyTorch's, CuPy's or ours, without a copy. */
#ifndef OW_PYTHON_RESULT_H
#define OW_PYTHON_RESULT_H

#include "view.h"

bool result_load(void);

/* An array of the kind of `leader`, which may be NULL. Takes the memory over and clears the
 * tensor's owner, unless it fails before that. */
PyObject *result_like(const View *leader, ow_tensor *tensor);

PyObject *tuple_of(const int64_t *integers, int count);

#endif
