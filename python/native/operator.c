/* The class of operators derives from the one in _operator.py, and adds a vectorcall. So a call
 * runs no Python code, while torch.compile finds a `__call__` that it can trace. */
#include "operator.h"

#include "arguments.h"
#include "call.h"
#include "call/framework.h"
#include "foreign.h"
#include "result.h"
#include "torch.h"

#include <structmember.h>

/* It joined the stable ABI in 3.12, with the value that it had before. */
#define HAS_VECTORCALL (1UL << 11)

/* They follow the fields of the base class. */
typedef struct Fields {
    PyObject *(*vectorcall)(PyObject *, PyObject *const *, size_t, PyObject *);
    ow_operator *op;
} Fields;

static PyObject *operator_class;
static Py_ssize_t fields_offset;

static Fields *fields_of(PyObject *object) {
    return (Fields *)((char *)object + fields_offset);
}

ow_operator *operator_of(PyObject *object) {
    if (has_class(object, operator_class)) return fields_of(object)->op;
    raise_status(OW_ERR_ARGUMENT, "%.200R is not an operator", object);
    return NULL;
}

/* ---- Calls ---- */

static PyObject *call_through_torch(PyObject *self, PyObject *const *values, Py_ssize_t count,
                                    PyObject *keywords) {
    PyObject *unnamed = PyTuple_New(count), *named = PyDict_New();
    bool is_ready = unnamed && named;
    for (Py_ssize_t i = 0; is_ready && i < count; i++)
        PyTuple_SetItem(unnamed, i, Py_NewRef(values[i]));
    for (Py_ssize_t i = 0; is_ready && keywords && i < PyTuple_Size(keywords); i++)
        is_ready = PyDict_SetItem(named, PyTuple_GetItem(keywords, i), values[count + i]) == 0;
    PyObject *answer =
        is_ready ? PyObject_CallMethod(self, "_call_in_torch", "OO", unnamed, named) : NULL;
    Py_XDECREF(unnamed);
    Py_XDECREF(named);
    return answer;
}

static PyObject *call(PyObject *self, PyObject *const *values, size_t flagged_count,
                      PyObject *keywords) {
    Py_ssize_t count = (Py_ssize_t)(flagged_count & PY_SSIZE_T_MAX);
    bool is_for_torch = false;
    PyObject *answer = call_run(fields_of(self)->op, values, count, keywords, &is_for_torch);
    if (!answer && !is_for_torch) is_for_torch = torch_may_autocast();
    return is_for_torch ? call_through_torch(self, values, count, keywords) : answer;
}

/* run(op, ...) is a call that PyTorch has no part in. */
static PyObject *run(PyObject *Py_UNUSED(self), PyObject *const *values, Py_ssize_t count,
                     PyObject *keywords) {
    ow_operator *op = operator_of(count ? values[0] : Py_None);
    return op ? call_run(op, values + 1, count - 1, keywords, NULL) : NULL;
}

/* ---- Objects ---- */

bool operators_load(void) {
    PyObject *size = PyObject_GetAttrString(foreign.operator_base, "__basicsize__");
    if (!size) return false;
    fields_offset = PyLong_AsSsize_t(size);
    Py_DECREF(size);
    PyMemberDef members[] = {{"__vectorcalloffset__", T_PYSSIZET, fields_offset, READONLY}, {NULL}};
    PyType_Slot slots[] = {{Py_tp_members, members}, {0}};
    PyType_Spec description = {"opweld.Operator", (int)(fields_offset + (Py_ssize_t)sizeof(Fields)),
                               0, HAS_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    operator_class = PyType_FromSpecWithBases(&description, foreign.operator_base);
    return operator_class != NULL;
}

static PyObject *new_operator(ow_operator *op, PyObject *handle, PyObject *text) {
    PyObject *object = PyType_GenericAlloc((PyTypeObject *)operator_class, 0);
    if (!object) return NULL;
    *fields_of(object) = (Fields){call, op};
    if (!discard(PyObject_CallMethod(object, "__init__", "ssOO", ow_operator_name(op),
                                     ow_operator_source(op), handle, text)))
        Py_CLEAR(object);
    return object;
}

bool operators_define(PyObject *dictionary, PyObject *handle, PyObject *text) {
    ow_module *module = PyCapsule_GetPointer(handle, NULL);
    bool done = true;
    for (int i = 0; done && i < ow_operator_count(module); i++) {
        ow_operator *op = ow_operator_at(module, i);
        PyObject *object = new_operator(op, handle, text);
        done = object && PyDict_SetItemString(dictionary, ow_operator_name(op), object) == 0;
        Py_XDECREF(object);
    }
    return done;
}

/* ---- Derived operators, which belong to the module of their origin ---- */

static PyObject *sibling(PyObject *origin, ow_operator *op, ow_status status,
                         const ow_error *error) {
    if (!succeeded(status, error)) return NULL;
    PyObject *handle = PyObject_GetAttr(origin, foreign.handle);
    PyObject *text = handle ? PyObject_GetAttrString(origin, "_text") : NULL;
    PyObject *object = text ? new_operator(op, handle, text) : NULL;
    Py_XDECREF(handle);
    Py_XDECREF(text);
    return object;
}

static PyObject *find(PyObject *Py_UNUSED(self), PyObject *values) {
    PyObject *origin;
    const char *name;
    if (!PyArg_ParseTuple(values, "Os", &origin, &name)) return NULL;
    PyObject *handle = PyObject_GetAttr(origin, foreign.handle);
    ow_module *module = handle ? PyCapsule_GetPointer(handle, NULL) : NULL;
    Py_XDECREF(handle);
    if (!module) return NULL;
    ow_operator *op;
    ow_error error;
    ow_status status = ow_operator_find(module, name, &op, &error);
    return sibling(origin, op, status, &error);
}

static PyObject *grad(PyObject *Py_UNUSED(self), PyObject *const *values, Py_ssize_t count) {
    ow_operator *op = operator_of(count ? values[0] : Py_None), *gradient;
    const char *names[OW_MAX_OPERANDS];
    if (!op) return NULL;
    if (count > OW_MAX_OPERANDS)
        return raise_status(OW_ERR_ARGUMENT, "wrt has too many names"), NULL;
    for (int i = 1; i < count; i++)
        if (!PyArg_Parse(values[i], "s", &names[i - 1])) return NULL;
    ow_error error;
    ow_status status = ow_grad(op, names, (int)count - 1, &gradient, &error);
    return sibling(values[0], gradient, status, &error);
}

/* With no bits in `wrt`, the forward operator. */
static PyObject *saving(PyObject *Py_UNUSED(self), PyObject *values) {
    PyObject *origin;
    unsigned wrt;
    if (!PyArg_ParseTuple(values, "OI", &origin, &wrt)) return NULL;
    ow_operator *op = operator_of(origin), *derived = NULL;
    if (!op) return NULL;
    ow_error error;
    ow_status status =
        wrt ? resuming_gradient(op, wrt, &derived, &error) : saving_operator(op, &derived, &error);
    return sibling(origin, derived, status, &error);
}

static PyObject *varied(PyObject *Py_UNUSED(self), PyObject *values) {
    PyObject *object;
    uint32_t bits;
    if (!PyArg_ParseTuple(values, "OI", &object, &bits)) return NULL;
    const ow_operator *op = operator_of(object);
    if (!op) return NULL;
    ow_error error;
    if (!succeeded(find_varied_operands(op, &bits, &error), &error)) return NULL;
    return PyLong_FromUnsignedLong(bits);
}

/* For each operand: its name, its kind, whether it has a default, and whether it may be a float. */
static PyObject *operands(PyObject *Py_UNUSED(self), PyObject *object) {
    const ow_operator *op = operator_of(object);
    int count = ow_parameter_count(op) + ow_result_count(op);
    PyObject *list = op ? PyList_New(count) : NULL;
    for (int i = 0; list && i < count; i++) {
        PyObject *item = Py_BuildValue("siNN", ow_operand_name(op, i), (int)ow_operand_kind(op, i),
                                       PyBool_FromLong(operand_has_default(op, i)),
                                       PyBool_FromLong(operand_may_be_float(op, i)));
        if (!item || PyList_SetItem(list, i, item) < 0) Py_CLEAR(list);
    }
    return list;
}

/* ---- Shapes of results ---- */

static bool add_described(Arguments *arguments, PyObject *description) {
    ow_argument *argument = &arguments->list[arguments->count];
    Source *source = &arguments->sources[arguments->count++];
    const char *name, *type;
    PyObject *extents;
    source->holds = HOLDS_NOTHING;
    if (!PyArg_ParseTuple(description, "ssO!", &name, &type, &PyTuple_Type, &extents)) return false;
    int64_t shape[OW_MAX_RANK];
    int rank = (int)PyTuple_Size(extents);
    for (int d = 0; d < rank && d < OW_MAX_RANK; d++)
        shape[d] = PyLong_AsLongLong(PyTuple_GetItem(extents, d));
    source->tensor = ow_tensor_view(NULL, ow_type_from_name(type), rank, shape);
    *argument = ow_arg_tensor(name, &source->tensor);
    return ow_type_from_name(type) != OW_AUTO
               ? !PyErr_Occurred()
               : REFUSE(OW_ERR_TYPE, "%s has the unsupported element type %s", name, type);
}

static bool append(PyObject *list, PyObject *item) {
    bool done = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return done;
}

static PyObject *describe_sizing(const Sizing *sizing) {
    PyObject *steps = PyList_New(0), *results = PyList_New(0);
    bool done = steps && results;
    EACH(step, sizing->steps)
        done = done && append(steps, Py_BuildValue("iiii", step->target, step->operation,
                                                   step->left, step->right));
    EACH(result, sizing->results)
        done = done && append(results, Py_BuildValue("sN", ow_type_name(result->type),
                                                     tuple_of(result->registers, result->rank)));
    PyObject *answer =
        done ? Py_BuildValue("NNOO", tuple_of(sizing->registers.items, sizing->registers.count),
                             tuple_of(sizing->first_registers.items, sizing->first_registers.count),
                             steps, results)
             : NULL;
    Py_XDECREF(steps);
    Py_XDECREF(results);
    return answer;
}

/* sizing(op, [(name, type, shape), ...], **other_arguments) */
static PyObject *size_call(PyObject *Py_UNUSED(self), PyObject *const *values, Py_ssize_t count,
                           PyObject *keywords) {
    ow_operator *op = operator_of(count == 2 ? values[0] : Py_None);
    if (!op) return NULL;
    Arguments arguments;
    bool is_ready = arguments_read(&arguments, op, values + 2, 0, keywords);
    for (Py_ssize_t i = 0;
         is_ready && i < PyList_Size(values[1]) && arguments.count < MAX_ARGUMENTS; i++)
        is_ready = add_described(&arguments, PyList_GetItem(values[1], i));
    Sizing sizing = {0};
    ow_error error;
    is_ready =
        is_ready &&
        succeeded(size_results(op, arguments.list, arguments.count, &sizing, &error), &error);
    PyObject *answer = is_ready ? describe_sizing(&sizing) : NULL;
    arena_free(&sizing.arena);
    arguments_release(&arguments);
    return answer;
}

#define FAST(function) ((PyCFunction)(void (*)(void))(function))

PyMethodDef operator_functions[] = {
    {"run", FAST(run), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"find", find, METH_VARARGS, NULL},
    {"grad", FAST(grad), METH_FASTCALL, NULL},
    {"saving", saving, METH_VARARGS, NULL},
    {"varied", varied, METH_VARARGS, NULL},
    {"operands", operands, METH_O, NULL},
    {"sizing", FAST(size_call), METH_FASTCALL | METH_KEYWORDS, NULL},
    {NULL}};
