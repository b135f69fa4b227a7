#include "node_operators.h"

#include "operator.h"

static bool read_pair(PyObject *pair, ow_node_operator *entry) {
    PyObject *type, *function;
    if (!PyArg_ParseTuple(pair, "OO", &type, &function)) return false;
    if (type != Py_None && !(entry->type = PyBytes_AsString(type))) return false;
    entry->op = operator_of(function);
    return entry->op != NULL;
}

ow_node_operator *node_operators_of(PyObject *pairs, int *count) {
    *count = (int)PyTuple_Size(pairs);
    if (*count < 0) return NULL;
    ow_node_operator *entries = PyMem_Calloc((size_t)*count + 1, sizeof *entries);
    if (!entries) PyErr_NoMemory();
    for (int i = 0; entries && i < *count; i++) {
        if (read_pair(PyTuple_GetItem(pairs, i), &entries[i])) continue;
        PyMem_Free(entries);
        return NULL;
    }
    return entries;
}
