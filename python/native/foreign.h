/* The objects of NumPy, PyTorch and our Python modules that calls use, looked up once. */
#ifndef OW_PYTHON_FOREIGN_H
#define OW_PYTHON_FOREIGN_H

#include <Python.h>

#include <stdbool.h>

typedef struct Foreign {
    PyObject *numpy_array, *numpy_scalar, *numpy_bool;
    PyObject *torch_from_dlpack, *torch_stream; /* NULL until torch.c has found PyTorch */
    /* Names of attributes. */
    PyObject *requires_grad, *is_neg, *is_inference, *storage_offset, *current_level;
    PyObject *increment_version, *handle, *loans;
    PyObject *find_torch, *export_torch, *refuse_traced, *refuse_without_memory;
    PyObject *export, *export_on_stream, *type_name, *numpy_type;
    PyObject *is_cupy, *cupy_from_dlpack, *cupy_stream;
    PyObject *tensor, *adopt, *hold; /* NULL until opweld._tensor gives them */
    PyObject *torch_empty, *tracked, *operator_base;
} Foreign;

extern Foreign foreign;

bool foreign_load(void);
/* These two set no exception. */
bool has_class(PyObject *value, PyObject *class);
bool is_owned_tensor(PyObject *value);
/* Drops what a Python function returned, and says whether it succeeded. */
bool discard(PyObject *answer);

#endif
