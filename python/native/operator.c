#include "operator.h"

#include "call.h"

/* The state of a function's `self`. That is a module object, so that Python prints and pickles
 * the function as a plain one and not as a method. */
typedef struct Binding {
    PyMethodDef definition;
    ow_operator *op;
    PyObject *owner;
} Binding;

static void free_binding(void *self) {
    Binding *binding = PyModule_GetState(self);
    Py_XDECREF(binding->owner);
}

static PyModuleDef binding_definition = {.m_base = PyModuleDef_HEAD_INIT,
                                         .m_name = "opweld.operator",
                                         .m_size = sizeof(Binding),
                                         .m_free = free_binding};

static PyObject *call(PyObject *self, PyObject *const *values, Py_ssize_t count,
                      PyObject *keywords) {
    const Binding *binding = PyModule_GetState(self);
    return call_run(binding->op, values, count, keywords);
}

#define CALL ((PyCFunction)(void (*)(void))call)

static PyObject *make_function(ow_operator *op, PyObject *owner, PyObject *package) {
    PyObject *self = PyModule_Create(&binding_definition);
    if (!self) return NULL;
    Binding *binding = PyModule_GetState(self);
    binding->definition = (PyMethodDef){ow_operator_name(op), CALL, METH_FASTCALL | METH_KEYWORDS,
                                        ow_operator_source(op)};
    binding->op = op;
    binding->owner = Py_NewRef(owner);
    PyObject *function = PyCFunction_NewEx(&binding->definition, self, package);
    Py_DECREF(self);
    return function;
}

bool operators_define(PyObject *dictionary, ow_module *module, PyObject *owner) {
    PyObject *package = PyUnicode_FromString("opweld");
    bool done = package != NULL;
    for (int i = 0; done && i < ow_operator_count(module); i++) {
        ow_operator *op = ow_operator_at(module, i);
        PyObject *function = make_function(op, owner, package);
        done = function && PyDict_SetItemString(dictionary, ow_operator_name(op), function) == 0;
        Py_XDECREF(function);
    }
    Py_XDECREF(package);
    return done;
}

ow_operator *operator_of(PyObject *function) {
    if (!PyCFunction_Check(function) || PyCFunction_GetFunction(function) != CALL) {
        raise_status(OW_ERR_ARGUMENT, "%.200R is not an operator", function);
        return NULL;
    }
    const Binding *binding = PyModule_GetState(PyCFunction_GetSelf(function));
    return binding->op;
}
