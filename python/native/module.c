/* opweld._core: the standard operators, and the functions that are not operators. */
#include "call.h"
#include "fold.h"
#include "foreign.h"
#include "interruption.h"
#include "model.h"
#include "operator.h"
#include "owned.h"
#include "result.h"
#include "streams.h"
#include "team.h"

static const char *text_of(PyObject *value, const char *name, Py_ssize_t *length) {
    const char *text = PyUnicode_AsUTF8AndSize(value, length);
    if (!text)
        raise_status(OW_ERR_ARGUMENT, "%s must be a string of valid Unicode, not %.200R", name,
                     value);
    return text;
}

static void free_module(PyObject *handle) {
    ow_module_free(PyCapsule_GetPointer(handle, NULL));
}

/* Takes the module over. */
static bool add_operators(PyObject *dictionary, ow_module *module, PyObject *text) {
    PyObject *handle = PyCapsule_New(module, NULL, free_module);
    if (!handle) ow_module_free(module);
    bool is_done = handle && dictionary && operators_define(dictionary, handle, text);
    Py_XDECREF(handle);
    return is_done;
}

static PyObject *compile(PyObject *Py_UNUSED(self), PyObject *source) {
    Py_ssize_t length;
    const char *text = text_of(source, "the text", &length);
    if (!text) return NULL;
    ow_module *module;
    ow_error error;
    if (!succeeded(ow_compile(text, (size_t)length, NULL, &module, &error), &error)) return NULL;
    PyObject *operators = PyDict_New();
    if (!add_operators(operators, module, source)) Py_CLEAR(operators);
    return operators;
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
    return Py_BuildValue("{ss ss ss sO& sO& sL sL sL sL si}", "device", fields.device, "isa",
                         fields.isa, "isas", fields.isas, "compiler", PyUnicode_DecodeFSDefault,
                         fields.compiler, "cache", PyUnicode_DecodeFSDefault, fields.cache,
                         "cache_bytes", (long long)fields.cache_bytes, "compilations",
                         (long long)fields.compilations, "uploads", (long long)fields.uploads,
                         "downloads", (long long)fields.downloads, "threads", fields.threads);
}

static PyObject *parse_device(PyObject *Py_UNUSED(self), PyObject *value) {
    const char *name;
    if (!PyArg_Parse(value, "s", &name)) {
        raise_status(OW_ERR_ARGUMENT, "%.200R is not the name of a device", value);
        return NULL;
    }
    ow_device device;
    int index;
    ow_error error;
    if (!succeeded(ow_device_from_name(name, &device, &index, &error), &error)) return NULL;
    return Py_BuildValue("ii", (int)device, index);
}

static PyObject *device_info(PyObject *Py_UNUSED(self), PyObject *values) {
    int device, index;
    if (!PyArg_ParseTuple(values, "ii", &device, &index)) return NULL;
    ow_device_info fields;
    ow_error error;
    PyThreadState *thread = PyEval_SaveThread();
    ow_status status = ow_get_device_info((ow_device)device, index, &fields, &error);
    PyEval_RestoreThread(thread);
    if (!succeeded(status, &error)) return NULL;
    return Py_BuildValue("{sO& sL sO}", "name", PyUnicode_DecodeFSDefault, fields.name,
                         "memory_bytes", (long long)fields.memory_bytes, "has_f64",
                         fields.has_f64 ? Py_True : Py_False);
}

/* These import this module, so it cannot look them up as it loads. */
static PyObject *connect_classes(PyObject *Py_UNUSED(self), PyObject *values) {
    PyObject *tensor, *adopt, *hold;
    if (!PyArg_ParseTuple(values, "O!OO", &PyType_Type, &tensor, &adopt, &hold)) return NULL;
    foreign.tensor = Py_NewRef(tensor);
    foreign.adopt = Py_NewRef(adopt);
    foreign.hold = Py_NewRef(hold);
    return Py_NewRef(Py_None);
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
    PyThreadState *thread = PyEval_SaveThread();
    ow_trim_memory();
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"compile", compile, METH_O, NULL},
    {"explain", (PyCFunction)(void (*)(void))explain, METH_FASTCALL | METH_KEYWORDS, NULL},
    {"configure", configure, METH_VARARGS, NULL},
    {"info", info, METH_NOARGS, NULL},
    {"parse_device", parse_device, METH_O, NULL},
    {"device_info", device_info, METH_VARARGS, NULL},
    {"connect", connect_classes, METH_VARARGS, NULL},
    {"set_num_threads", set_num_threads, METH_O,
     "Set how many threads large calls use. 0 goes back to the default."},
    {"get_num_threads", get_num_threads, METH_NOARGS, "Return how many threads large calls use."},
    {"trim_memory", trim_memory, METH_NOARGS, NULL},
    {NULL}};

static bool define_standard_operators(PyObject *core) {
    ow_module *standard;
    ow_error error;
    return succeeded(ow_standard_module(&standard, &error), &error) &&
           add_operators(PyModule_GetDict(core), standard, Py_None);
}

static bool fill(PyObject *core) {
    watch_for_signals();
    return foreign_load() && result_load() && operators_load() &&
           PyModule_AddFunctions(core, operator_functions) == 0 &&
           PyModule_AddFunctions(core, owned_functions) == 0 &&
           PyModule_AddFunctions(core, stream_functions) == 0 &&
           PyModule_AddFunctions(core, model_functions) == 0 &&
           PyModule_AddFunctions(core, fold_functions) == 0 &&
           PyModule_AddFunctions(core, team_functions) == 0 && define_standard_operators(core) &&
           PyModule_AddStringConstant(core, "__version__", OW_VERSION) == 0;
}

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "opweld._core", NULL, -1, functions};
    PyObject *core = PyModule_Create(&definition);
    if (core && !fill(core)) Py_CLEAR(core);
    return core;
}
