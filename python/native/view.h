/* Tensors that view other libraries' arrays, through the buffer protocol or DLPack. */
#ifndef OW_PYTHON_VIEW_H
#define OW_PYTHON_VIEW_H

#include "errors.h"

typedef struct View {
    Py_buffer buffer;  /* held if `buffer.obj` is set */
    PyObject *capsule; /* held if set */
    bool from_torch;
} View;

/* `name` is for messages. The view must be released, also after a failure. */
bool view_acquire(View *view, ow_tensor *tensor, const char *name, PyObject *array);
void view_release(View *view);

#endif
