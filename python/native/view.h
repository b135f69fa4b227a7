/* Tensors that view arrays: other libraries' through the buffer protocol or DLPack, and our own. */
#ifndef OW_PYTHON_VIEW_H
#define OW_PYTHON_VIEW_H

#include "errors.h"

typedef enum Origin { FROM_ELSEWHERE, FROM_TORCH, FROM_CUPY, FROM_OPWELD } Origin;

typedef struct View {
    Py_buffer buffer;  /* held if `buffer.obj` is set */
    PyObject *capsule; /* held if set */
    Origin origin;
    bool awaits_stream; /* only the tensor's device is known, until view_complete() */
    void *home;         /* of PyTorch's and CuPy's arrays on CUDA: that library's current stream */
} View;

/* `name` is for messages. The view must be released, also after a failure. */
bool view_acquire(View *view, ow_tensor *tensor, const char *name, PyObject *array);
/* Has the producer of an array on CUDA export it for use on `stream`. */
bool view_complete(View *view, ow_tensor *tensor, const char *name, PyObject *array, void *stream);
void view_release(View *view);

#endif
