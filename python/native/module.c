/* opweld._core: the standard operators, and the functions that are not operators. */
#include "call.h"
#include "foreign.h"
#include "operator.h"
#include "result.h"

static const char *text_of(PyObject *value, const char *name, Py_ssize_t *length) {
    const char *text = PyUnicode_AsUTF8AndSize(value, length);
    if (!text) raise_status(OW_ERR_ARGUMENT, "%s must be a string, not %.200R", name, value);
    return text;
}

static void free_module(PyObject *owner) {
    ow_module_free(PyCapsule_GetPointer(owner, NULL));
}

/* Takes the module over. */
static PyObject *operators_of(ow_module *module) {
    PyObject *owner = PyCapsule_New(module, NULL, free_module);
    if (!owner) ow_module_free(module);
    PyObject *operators = owner ? PyDict_New() : NULL;
    if (operators && !operators_define(operators, module, owner)) Py_CLEAR(operators);
    Py_XDECREF(owner);
    return operators;
}

static PyObject *compile(PyObject *Py_UNUSED(self), PyObject *source) {
    Py_ssize_t length;
    const char *text = text_of(source, "the text", &length);
    if (!text) return NULL;
    ow_module *module;
    ow_error error;
    ow_status status = ow_compile(text, (size_t)length, NULL, &module, &error);
    if (status == OW_OK) return operators_of(module);
    raise_status(status, "%s", error.message);
    return NULL;
}

static PyObject *explain(PyObject *Py_UNUSED(self), PyObject *const *values, Py_ssize_t count,
                         PyObject *keywords) {
    if (count < 2) return PyErr_Format(PyExc_TypeError, "explain needs an operator and a form");
    ow_operator *op = operator_of(values[0]);
    const char *form = op ? text_of(values[1], "emit", NULL) : NULL;
    return form ? call_explain(op, form, values + 2, count - 2, keywords) : NULL;
}

static PyObject *configure(PyObject *Py_UNUSED(self), PyObject *values) {
    const char *setting;
    PyObject *value;
    if (!PyArg_ParseTuple(values, "sO", &setting, &value)) return NULL;
    const char *text = value == Py_None ? NULL : PyBytes_AsString(value);
    if (PyErr_Occurred()) return NULL;
    ow_error error;
    return succeeded(ow_configure(setting, text, &error), &error) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *info(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(none)) {
    ow_info fields;
    ow_error error;
    if (!succeeded(ow_get_info(&fields, &error), &error)) return NULL;
    return Py_BuildValue("{ss ss ss sO& sO& sL sL si}", "device", fields.device, "isa", fields.isa,
                         "isas", fields.isas, "compiler", PyUnicode_DecodeFSDefault,
                         fields.compiler, "cache", PyUnicode_DecodeFSDefault, fields.cache,
                         "cache_bytes", (long long)fields.cache_bytes, "compilations",
                         (long long)fields.compilations, "threads", fields.threads);
}

static PyObject *set_num_threads(PyObject *Py_UNUSED(self), PyObject *value) {
    int count;
    if (!PyArg_Parse(value, "i", &count)) {
        raise_status(OW_ERR_ARGUMENT, "%.200R is not a number of threads", value);
        return NULL;
    }
    ow_error error;
    return succeeded(ow_set_num_threads(count, &error), &error) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *get_num_threads(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(none)) {
    return PyLong_FromLong(ow_get_num_threads());
}

static PyObject *trim_memory(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(none)) {
    ow_trim_memory();
    return Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"compile", compile, METH_O, NULL},
    {"explain", (PyCFunction)(void (*)(void))explain, METH_FASTCALL | METH_KEYWORDS, NULL},
    {"configure", configure, METH_VARARGS, NULL},
    {"info", info, METH_NOARGS, NULL},
    {"set_num_threads", set_num_threads, METH_O,
     "Set how many threads large calls use. 0 goes back to OpenMP's default."},
    {"get_num_threads", get_num_threads, METH_NOARGS, "Return how many threads large calls use."},
    {"trim_memory", trim_memory, METH_NOARGS,
     "Return the large blocks that are kept for reuse to the system."},
    {NULL}};

static bool fill(PyObject *core) {
    ow_module *standard;
    ow_error error;
    return foreign_load() && result_load() &&
           succeeded(ow_standard_module(&standard, &error), &error) &&
           operators_define(PyModule_GetDict(core), standard, Py_None) &&
           PyModule_AddStringConstant(core, "__version__", OW_VERSION) == 0;
}

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "opweld._core", NULL, -1, functions};
    PyObject *core = PyModule_Create(&definition);
    if (core && !fill(core)) Py_CLEAR(core);
    return core;
}
