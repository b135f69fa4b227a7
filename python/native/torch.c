#include "torch.h"

#include "foreign.h"

static struct {
    PyObject *tensor, *symbolic_size, *to_dlpack, *is_tracing, *count_dispatch_modes,
        *has_torch_function;
    PyObject *is_inference_mode, *is_grad_enabled, *is_autocast_enabled, *forward_ad, *graph;
} torch;

/* In the order of find_torch(). */
static void look_for_torch(void) {
    PyObject **places[] = {&torch.tensor,
                           &torch.symbolic_size,
                           &torch.to_dlpack,
                           &foreign.torch_from_dlpack,
                           &foreign.torch_stream,
                           &torch.is_tracing,
                           &torch.count_dispatch_modes,
                           &torch.has_torch_function,
                           &torch.is_inference_mode,
                           &torch.is_grad_enabled,
                           &torch.is_autocast_enabled,
                           &torch.forward_ad,
                           &torch.graph};
    PyObject *found = PyObject_CallNoArgs(foreign.find_torch);
    if (found && found != Py_None && !torch.tensor)
        for (size_t i = 0; i < sizeof places / sizeof *places; i++)
            *places[i] = Py_NewRef(PyTuple_GetItem(found, (Py_ssize_t)i));
    PyErr_Clear();
    Py_XDECREF(found);
}

bool is_torch_tensor(PyObject *value) {
    if (!torch.tensor) look_for_torch();
    return torch.tensor && has_class(value, torch.tensor);
}

/* Takes over an int or a bool. Sets no exception, and is false if there was one. */
static bool equals(PyObject *answer, long long expected) {
    bool is_equal = answer && PyLong_AsLongLong(answer) == expected && !PyErr_Occurred();
    if (!is_equal) PyErr_Clear();
    Py_XDECREF(answer);
    return is_equal;
}

static PyObject *ask(PyObject *tensor, PyObject *method) {
    return PyObject_CallMethodObjArgs(tensor, method, NULL);
}

/* If so, export_torch() would pass. This runs no Python code, which torch.compile would trace. */
static bool is_ordinary(PyObject *tensor) {
    return (equals(PyObject_GetAttr(tensor, foreign.requires_grad), false) ||
            equals(PyObject_CallNoArgs(torch.is_grad_enabled), false)) &&
           equals(ask(tensor, foreign.is_neg), false) &&
           equals(PyObject_CallNoArgs(torch.is_tracing), false) &&
           equals(PyObject_CallNoArgs(torch.count_dispatch_modes), 0) &&
           equals(PyObject_CallFunctionObjArgs(torch.has_torch_function, tensor, NULL), false) &&
           equals(PyObject_GetAttr(torch.forward_ad, foreign.current_level), -1);
}

bool torch_may_autocast(void) {
    if (!torch.tensor || !PyErr_ExceptionMatches(PyExc_TypeError)) return false;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    bool is_enabled = equals(PyObject_CallNoArgs(torch.is_autocast_enabled), true);
    PyErr_Restore(type, value, traceback);
    if (is_enabled) PyErr_Clear();
    return is_enabled;
}

bool torch_check_untraced(PyObject *number, const char *name) {
    bool is_traced = is_torch_tensor(number)
                         ? !equals(PyObject_CallNoArgs(torch.is_tracing), false)
                         : torch.tensor && has_class(number, torch.symbolic_size);
    return !is_traced || discard(PyObject_CallFunction(foreign.refuse_traced, "s", name));
}

PyObject *torch_export(PyObject *tensor, const char *name) {
    /* Seven times as fast as Tensor.__dlpack__(). */
    PyObject *capsule =
        is_ordinary(tensor) ? PyObject_CallFunctionObjArgs(torch.to_dlpack, tensor, NULL) : NULL;
    if (capsule) return capsule;
    PyErr_Clear();
    return PyObject_CallFunction(foreign.export_torch, "sO", name, tensor);
}

/* Without storage, a tensor's address is only its offset, which is far below most real ones. */
bool torch_check_memory(PyObject *tensor, const ow_tensor *view, const char *name) {
    uint64_t address = (uintptr_t)view->data;
    if (address >> 40) return true;
    for (int d = 0; d < view->rank; d++)
        if (view->shape[d] == 0) return true;
    return !equals(ask(tensor, foreign.storage_offset),
                   (long long)address / ow_type_size(view->type)) ||
           discard(PyObject_CallFunction(foreign.refuse_without_memory, "s", name));
}

bool torch_check_writable(PyObject *tensor, const char *name) {
    return equals(ask(tensor, foreign.is_inference), false) ||
           equals(PyObject_CallNoArgs(torch.is_inference_mode), true) ||
           REFUSE(OW_ERR_ARGUMENT,
                  "%s is an inference tensor, which PyTorch lets nothing write outside "
                  "torch.inference_mode(); pass its clone()",
                  name);
}

bool torch_report_write(PyObject *tensor) {
    return discard(
        PyObject_CallMethodObjArgs(torch.graph, foreign.increment_version, tensor, NULL));
}
