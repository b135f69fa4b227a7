/* NumPy's .npy files. The data goes straight between the file and the tensor. */
#ifndef OW_CLI_NPY_H
#define OW_CLI_NPY_H

#include "base/status.h"

/* Makes a new tensor, column-major if the file is. It is to be released, also after a failure. */
ow_status read_npy(const char *path, ow_tensor *tensor, ow_error *error);

/* The tensor is row-major or column-major, without gaps. Returns false with errno set. */
bool write_npy(int descriptor, const ow_tensor *tensor);

#endif
