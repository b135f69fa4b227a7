#include "result.h"

#include "base/dlpack.h"
#include "foreign.h"

/* The `base` of a NumPy result: its bytes, released when the last view of them goes. */
typedef struct Storage {
    PyObject header;
    void *data, *owner;
    Py_ssize_t bytes;
} Storage;

static PyTypeObject *storage_class;

static int lend_storage(PyObject *self, Py_buffer *buffer, int flags) {
    Storage *storage = (Storage *)self;
    return PyBuffer_FillInfo(buffer, self, storage->data, storage->bytes, false, flags);
}

static void free_storage(PyObject *self) {
    PyObject *class = (PyObject *)Py_TYPE(self);
    ow_tensor tensor;
    tensor.owner = ((Storage *)self)->owner;
    ow_tensor_release(&tensor);
    PyObject_Free(self);
    Py_DECREF(class);
}

bool result_load(void) {
    static PyType_Slot slots[] = {
        {Py_bf_getbuffer, lend_storage}, {Py_tp_dealloc, free_storage}, {0, NULL}};
    static PyType_Spec specification = {"opweld._core.Storage", sizeof(Storage), 0,
                                        Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    storage_class = (PyTypeObject *)PyType_FromSpec(&specification);
    return storage_class != NULL;
}

static PyObject *take_storage(ow_tensor *tensor) {
    Storage *storage = PyObject_New(Storage, storage_class);
    if (!storage) return NULL;
    storage->data = tensor->data;
    storage->owner = tensor->owner;
    storage->bytes = ow_type_size(tensor->type);
    for (int d = 0; d < tensor->rank; d++) storage->bytes *= tensor->shape[d];
    tensor->owner = NULL;
    return (PyObject *)storage;
}

static PyObject *shape_of(const ow_tensor *tensor) {
    PyObject *shape = PyTuple_New(tensor->rank);
    for (int d = 0; shape && d < tensor->rank; d++) {
        PyObject *extent = PyLong_FromLongLong(tensor->shape[d]);
        if (!extent || PyTuple_SetItem(shape, d, extent) < 0) Py_CLEAR(shape);
    }
    return shape;
}

/* Borrowed. */
static PyObject *numpy_type(ow_type type) {
    static PyObject *known[OW_U64 + 1];
    if (!known[type])
        known[type] = PyObject_CallFunction(foreign.numpy_type, "s", ow_type_name(type));
    return known[type];
}

PyObject *result_to_numpy(ow_tensor *tensor) {
    PyObject *dtype = numpy_type(tensor->type);
    PyObject *shape = dtype ? shape_of(tensor) : NULL;
    PyObject *storage = shape ? take_storage(tensor) : NULL;
    PyObject *array = NULL;
    if (storage)
        array = PyObject_CallFunctionObjArgs(foreign.numpy_array, shape, dtype, storage, NULL);
    Py_XDECREF(storage);
    Py_XDECREF(shape);
    return array;
}

/* A consumer renames the capsule, and calls the deleter itself. */
static void free_unconsumed(PyObject *capsule) {
    if (!PyCapsule_IsValid(capsule, "dltensor")) return;
    DLManagedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor");
    managed->deleter(managed);
}

PyObject *result_to_torch(ow_tensor *tensor) {
    DLManagedTensor *managed;
    ow_error error;
    ow_status status = ow_tensor_to_dlpack(tensor, &managed, &error);
    if (status != OW_OK) {
        raise_status(status, "%s", error.message);
        return NULL;
    }
    PyObject *capsule = PyCapsule_New(managed, "dltensor", free_unconsumed);
    if (!capsule) {
        managed->deleter(managed);
        return NULL;
    }
    PyObject *array = PyObject_CallFunctionObjArgs(foreign.torch_from_dlpack, capsule, NULL);
    Py_DECREF(capsule);
    return array;
}
