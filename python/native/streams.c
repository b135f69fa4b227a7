#include "streams.h"

#include "foreign.h"
#include "runtime/device/device.h"

#include <stdlib.h>

static const char event_name[] = "opweld.event";

/* The legacy default stream is 0 to the libraries, and 1 to DLPack. Between calls this thread's
 * stream is NULL, unless ow.stream() has chosen one: then the legacy stream is 1 there too. */
static void *plain_handle(void *stream) {
    return (uintptr_t)stream == 1 ? NULL : stream;
}

void *stream_exchange(void *stream) {
    void *before = ow_get_stream();
    ow_set_stream(stream);
    return before;
}

bool streams_order(int index, void *earlier, void *later) {
    if (earlier == later) return true;
    Device *device;
    ow_error error;
    ow_status status = open_device(OW_CUDA, index, &device, &error);
    if (status == OW_OK) status = device->driver->order(device, earlier, later, &error);
    return succeeded(status, &error);
}

static bool is_on_cuda(const Source *source) {
    return source->holds == HOLDS_VIEW && source->tensor.device == OW_CUDA;
}

static bool has_home(const Source *source) {
    return is_on_cuda(source) &&
           (source->view.origin == FROM_TORCH || source->view.origin == FROM_CUPY);
}

static bool share_home(const Source *one, const Source *other) {
    return other && one->view.origin == other->view.origin &&
           one->tensor.device_index == other->tensor.device_index;
}

static bool find_home(Source *source) {
    PyObject *ask = source->view.origin == FROM_TORCH ? foreign.torch_stream : foreign.cupy_stream;
    PyObject *index = PyLong_FromLong(source->tensor.device_index);
    PyObject *handle = index ? PyObject_CallFunctionObjArgs(ask, index, NULL) : NULL;
    if (handle) source->view.home = plain_handle(PyLong_AsVoidPtr(handle));
    Py_XDECREF(handle);
    Py_XDECREF(index);
    return !PyErr_Occurred();
}

static bool choose_stream(Source *sources, int count, void **chosen) {
    const Source *first = NULL, *first_with_home = NULL;
    bool spans_devices = false;
    for (int i = 0; i < count; i++) {
        Source *source = &sources[i];
        if (!is_on_cuda(source)) continue;
        if (!first) first = source;
        spans_devices |= source->tensor.device_index != first->tensor.device_index;
        if (!has_home(source)) continue;
        if (share_home(source, first_with_home))
            source->view.home = first_with_home->view.home;
        else if (!find_home(source))
            return false;
        if (!first_with_home) first_with_home = source;
    }
    void *stream = ow_get_stream();
    if (!stream && first_with_home) stream = first_with_home->view.home;
    /* A stream belongs to one device, but each device has a default one. */
    *chosen = spans_devices ? NULL : plain_handle(stream);
    return true;
}

/* If the device cannot be opened, the call says so. */
static uint64_t capture_at(const Source *source, void *stream) {
    Device *device;
    if (!stream || open_device(OW_CUDA, source->tensor.device_index, &device, NULL) != OW_OK)
        return 0;
    return stream_capture(device, stream);
}

/* Checked before any stream is made to wait for another, as a wait across the edge of a graph
 * capture invalidates it. Only the call's own stream may join one, and it leaves again. */
static bool check_capture(const Source *sources, int count, void *stream) {
    uint64_t capture = 0;
    for (const Source *source = sources; source < sources + count && !capture; source++) {
        if (has_home(source)) capture = capture_at(source, source->view.home);
        if (!capture && is_on_cuda(source)) capture = capture_at(source, stream);
    }
    if (!capture) return true;
    if (!stream)
        return REFUSE(OW_ERR_DEVICE, "a call on the default stream, or between two devices, cannot "
                                     "be captured in a CUDA graph");
    for (const Source *source = sources; source < sources + count; source++) {
        if (has_home(source) && capture_at(source, source->view.home) != capture)
            return REFUSE(OW_ERR_DEVICE,
                          "the call is being captured in a CUDA graph, but the current stream of "
                          "%s's library is not",
                          source->name);
        if (is_on_cuda(source) && source->view.origin == FROM_ELSEWHERE)
            return REFUSE(
                OW_ERR_DEVICE,
                "a CUDA graph cannot keep the DLPack export of %s; pass a PyTorch or CuPy array",
                source->name);
    }
    return true;
}

static bool renew_loans(const Source *source) {
    if (source->holds != HOLDS_VIEW || source->view.origin != FROM_OPWELD) return true;
    PyObject *loans = PyObject_GetAttr(source->value, foreign.loans);
    bool done =
        loans && (PyObject_Not(loans) || discard(PyObject_CallMethod(loans, "renew", NULL)));
    Py_XDECREF(loans);
    return done;
}

static bool enter(Source *source, void *stream) {
    View *view = &source->view;
    if (is_on_cuda(source) && view->awaits_stream &&
        !view_complete(view, &source->tensor, source->name, source->value, stream))
        return false;
    /* PyTorch's fast export orders nothing, and CuPy's knows only its current device. */
    if (has_home(source)) return streams_order(source->tensor.device_index, view->home, stream);
    return renew_loans(source);
}

bool streams_enter(Source *sources, int count, void **stream) {
    if (!choose_stream(sources, count, stream) || !check_capture(sources, count, *stream))
        return false;
    for (int i = 0; i < count; i++)
        if (!enter(&sources[i], *stream)) return false;
    return true;
}

static void forget_event(PyObject *event) {
    Device *device = PyCapsule_GetContext(event);
    device->driver->forget(device, PyCapsule_GetPointer(event, event_name));
}

/* An event after all that the stream has so far. Its capsule's context is the device. */
static PyObject *mark(int index, void *stream) {
    Device *device;
    DeviceEvent *event = NULL;
    ow_error error;
    ow_status status = open_device(OW_CUDA, index, &device, &error);
    if (status == OW_OK) status = device->driver->mark(device, stream, &event, &error);
    PyObject *capsule =
        succeeded(status, &error) ? PyCapsule_New(event, event_name, forget_event) : NULL;
    if (capsule)
        PyCapsule_SetContext(capsule, device);
    else if (event)
        device->driver->forget(device, event);
    return capsule;
}

static bool hold(const Source *source, void *stream) {
    const ow_tensor *tensor = &source->tensor;
    long long bytes = ow_type_size(tensor->type);
    for (int d = 0; d < tensor->rank; d++)
        if (tensor->shape[d] > 1) bytes += llabs(tensor->strides[d]) * (tensor->shape[d] - 1);
    PyObject *event = mark(tensor->device_index, stream);
    return event && discard(PyObject_CallFunction(foreign.hold, "ONiO&O&L", source->view.capsule,
                                                  event, tensor->device_index, PyLong_FromVoidPtr,
                                                  stream, PyLong_FromVoidPtr, tensor->data, bytes));
}

/* PyTorch and CuPy reuse memory in the order of their streams. Of others nothing is known, so their
 * exports are held. */
static bool leave(const Source *source, void *stream) {
    if (has_home(source))
        return streams_order(source->tensor.device_index, stream, source->view.home);
    if (is_on_cuda(source) && source->view.origin == FROM_ELSEWHERE) return hold(source, stream);
    return renew_loans(source);
}

bool streams_leave(const Source *sources, int count, void *stream) {
    for (int i = 0; i < count; i++)
        if (!leave(&sources[i], stream)) return false;
    return true;
}

static bool wait_for(ow_device device, int index) {
    ow_error error;
    PyThreadState *thread = PyEval_SaveThread();
    ow_status status = ow_synchronize(device, index, &error);
    PyEval_RestoreThread(thread);
    return succeeded(status, &error);
}

bool streams_finish_writes(const Source *sources, int count, void *stream) {
    if (ow_get_stream()) return true;
    bool is_done = true;
    ow_set_stream(stream);
    for (const Source *source = sources; source < sources + count && is_done; source++)
        if (source->is_written && is_on_cuda(source) && source->view.origin == FROM_ELSEWHERE)
            is_done = wait_for(OW_CUDA, source->tensor.device_index);
    ow_set_stream(NULL);
    return is_done;
}

static PyObject *set_stream(PyObject *Py_UNUSED(self), PyObject *handle) {
    void *stream = PyLong_AsVoidPtr(handle);
    return PyErr_Occurred() ? NULL : PyLong_FromVoidPtr(stream_exchange(stream));
}

static PyObject *get_stream(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(none)) {
    return PyLong_FromVoidPtr(ow_get_stream());
}

static PyObject *await_event(PyObject *Py_UNUSED(self), PyObject *capsule) {
    DeviceEvent *event = PyCapsule_GetPointer(capsule, event_name);
    if (!event) return NULL;
    Device *device = PyCapsule_GetContext(capsule);
    ow_error error;
    ow_status status = device->driver->await(device, ow_get_stream(), event, &error);
    return succeeded(status, &error) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *synchronize(PyObject *Py_UNUSED(self), PyObject *values) {
    int device, index;
    if (!PyArg_ParseTuple(values, "ii", &device, &index)) return NULL;
    return wait_for((ow_device)device, index) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *device_count(PyObject *Py_UNUSED(self), PyObject *values) {
    int device;
    if (!PyArg_ParseTuple(values, "i", &device)) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int count = ow_device_count((ow_device)device);
    PyEval_RestoreThread(thread);
    return PyLong_FromLong(count);
}

PyMethodDef stream_functions[] = {
    {"device_count", device_count, METH_VARARGS, NULL}, {"set_stream", set_stream, METH_O, NULL},
    {"get_stream", get_stream, METH_NOARGS, NULL},      {"await_event", await_event, METH_O, NULL},
    {"synchronize", synchronize, METH_VARARGS, NULL},   {NULL}};
