/* The objects of NumPy, PyTorch and opweld._foreign that calls use, looked up once. */
#ifndef OW_PYTHON_FOREIGN_H
#define OW_PYTHON_FOREIGN_H

#include <Python.h>

#include <stdbool.h>

typedef struct Foreign {
    PyObject *numpy_array, *numpy_scalar, *numpy_bool;
    PyObject *torch_tensor, *torch_to_dlpack, *torch_from_dlpack; /* NULL until it is loaded */
    PyObject *requires_grad, *is_neg;                             /* attribute names */
    PyObject *find_torch, *export, *type_name, *numpy_type;
} Foreign;

extern Foreign foreign;

bool foreign_load(void);
/* These two set no exception. */
bool has_class(PyObject *value, PyObject *class);
bool is_torch_tensor(PyObject *value);

#endif
