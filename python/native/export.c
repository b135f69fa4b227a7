#include "export.h"

#include "base/dlpack.h"

#include <stdlib.h>

static const char plain_name[] = "dltensor", versioned_name[] = "dltensor_versioned";

/* The consumer gets one of the first two. When PyTorch fails to import a tensor, it calls the
 * deleter but leaves the capsule unconsumed. So this lasts until both are done with it. */
typedef struct Lent {
    DLManagedTensor plain;
    DLManagedTensorVersioned versioned;
    DLManagedTensor *description; /* holds the shape and strides */
    PyObject *loan;               /* NULL once it has ended */
    bool has_capsule;
} Lent;

/* A consumer renames the capsule, and calls the deleter itself. */
static void free_unconsumed(PyObject *capsule) {
    if (!PyCapsule_IsValid(capsule, plain_name)) return;
    DLManagedTensor *managed = PyCapsule_GetPointer(capsule, plain_name);
    managed->deleter(managed);
}

static DLManagedTensor *describe(ow_tensor *tensor) {
    DLManagedTensor *managed;
    ow_error error;
    ow_status status = ow_tensor_to_dlpack(tensor, &managed, &error);
    if (status == OW_OK) return managed;
    raise_status(status, "%s", error.message);
    return NULL;
}

PyObject *export_result(ow_tensor *tensor) {
    DLManagedTensor *managed = describe(tensor);
    if (!managed) return NULL;
    PyObject *capsule = PyCapsule_New(managed, plain_name, free_unconsumed);
    if (!capsule) managed->deleter(managed);
    return capsule;
}

/* Needs the GIL. */
static void end_loan(Lent *lent) {
    PyObject *loan = lent->loan;
    lent->loan = NULL;
    if (!lent->has_capsule) {
        lent->description->deleter(lent->description);
        free(lent);
    }
    Py_XDECREF(loan);
}

static void free_loan_capsule(PyObject *capsule) {
    Lent *lent = PyCapsule_GetContext(capsule);
    lent->has_capsule = false;
    if (!lent->loan || PyCapsule_IsValid(capsule, plain_name) ||
        PyCapsule_IsValid(capsule, versioned_name))
        end_loan(lent);
}

/* Consumers call this from any thread, and some after Python has ended. */
static void give_back(Lent *lent) {
    if (!Py_IsInitialized()) return;
    PyGILState_STATE state = PyGILState_Ensure();
    end_loan(lent);
    PyGILState_Release(state);
}

static void delete_plain(DLManagedTensor *managed) {
    give_back(managed->manager);
}

static void delete_versioned(DLManagedTensorVersioned *managed) {
    give_back(managed->manager);
}

PyObject *export_loan(ow_tensor *view, PyObject *loan, bool is_versioned, bool is_copy) {
    Lent *lent = malloc(sizeof *lent);
    if (!lent) return PyErr_NoMemory();
    view->owner = NULL;
    lent->description = describe(view);
    if (!lent->description) {
        free(lent);
        return NULL;
    }
    lent->loan = Py_NewRef(loan);
    lent->plain = (DLManagedTensor){lent->description->tensor, lent, delete_plain};
    lent->versioned = (DLManagedTensorVersioned){.major = DL_MAJOR_VERSION,
                                                 .manager = lent,
                                                 .deleter = delete_versioned,
                                                 .flags = is_copy ? DL_IS_COPIED : 0,
                                                 .tensor = lent->description->tensor};
    PyObject *capsule = is_versioned
                            ? PyCapsule_New(&lent->versioned, versioned_name, free_loan_capsule)
                            : PyCapsule_New(&lent->plain, plain_name, free_loan_capsule);
    lent->has_capsule = capsule != NULL;
    if (capsule)
        PyCapsule_SetContext(capsule, lent);
    else
        end_loan(lent);
    return capsule;
}
