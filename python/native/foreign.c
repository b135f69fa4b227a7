#include "foreign.h"

Foreign foreign;

static bool load(PyObject **object, const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    *object = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return *object != NULL;
}

static bool intern(PyObject **object, const char *name) {
    *object = PyUnicode_InternFromString(name);
    return *object != NULL;
}

bool foreign_load(void) {
    return load(&foreign.numpy_array, "numpy", "ndarray") &&
           load(&foreign.numpy_scalar, "numpy", "generic") &&
           load(&foreign.numpy_bool, "numpy", "bool_") &&
           load(&foreign.find_torch, "opweld._torch", "find_torch") &&
           load(&foreign.export_torch, "opweld._torch", "export_torch") &&
           load(&foreign.refuse_traced, "opweld._torch", "refuse_traced") &&
           load(&foreign.refuse_without_memory, "opweld._torch", "refuse_without_memory") &&
           load(&foreign.tracked, "opweld._torch", "Tracked") &&
           load(&foreign.operator_base, "opweld._operator", "OperatorBase") &&
           load(&foreign.export, "opweld._foreign", "export") &&
           load(&foreign.export_on_stream, "opweld._foreign", "export_on_stream") &&
           load(&foreign.torch_empty, "opweld._allocator", "torch_empty") &&
           load(&foreign.is_cupy, "opweld._foreign", "is_cupy") &&
           load(&foreign.cupy_from_dlpack, "opweld._foreign", "cupy_from_dlpack") &&
           load(&foreign.cupy_stream, "opweld._foreign", "cupy_stream") &&
           load(&foreign.type_name, "opweld._foreign", "type_name") &&
           load(&foreign.numpy_type, "opweld._foreign", "numpy_type") &&
           intern(&foreign.requires_grad, "requires_grad") && intern(&foreign.is_neg, "is_neg") &&
           intern(&foreign.is_inference, "is_inference") &&
           intern(&foreign.storage_offset, "storage_offset") &&
           intern(&foreign.current_level, "_current_level") &&
           intern(&foreign.increment_version, "increment_version") &&
           intern(&foreign.handle, "_handle") && intern(&foreign.loans, "_loans");
}

bool has_class(PyObject *value, PyObject *class) {
    return PyObject_TypeCheck(value, (PyTypeObject *)class);
}

bool is_owned_tensor(PyObject *value) {
    return foreign.tensor && has_class(value, foreign.tensor);
}

bool discard(PyObject *answer) {
    bool done = answer != NULL;
    Py_XDECREF(answer);
    return done;
}
