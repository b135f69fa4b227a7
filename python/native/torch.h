/* PyTorch's tensors. opweld works on their memory, past PyTorch's dispatcher, so it reports each
 * write, and raises Tracked for what PyTorch would have to record. */
#ifndef OW_PYTHON_TORCH_H
#define OW_PYTHON_TORCH_H

#include "errors.h"

#include <stdbool.h>

/* For any object that is read as a number. `name` is for messages. */
bool torch_check_untraced(PyObject *number, const char *name);

/* Sets no exception. The others are only for such a tensor. */
bool is_torch_tensor(PyObject *value);

/* A DLPack capsule. */
PyObject *torch_export(PyObject *tensor, const char *name);
/* `view` is what that capsule holds. */
bool torch_check_memory(PyObject *tensor, const ow_tensor *view, const char *name);

/* Whether the pending exception is a TypeError under autocast, which it then clears. */
bool torch_may_autocast(void);

bool torch_check_writable(PyObject *tensor, const char *name);
/* Bumps the version that the tensor shares with its views, which a backward pass checks. */
bool torch_report_write(PyObject *tensor);

#endif
