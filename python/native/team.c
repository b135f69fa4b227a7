#include "team.h"

#include "runtime/team.h"

#include <string.h>

typedef struct TeamCall {
    PyObject *function, *arguments, *result;
} TeamCall;

static void make_call(void *state) {
    TeamCall *call = state;
    call->result = PyObject_CallObject(call->function, call->arguments);
}

/* Takes the address of GOMP_parallel(), a count of threads, a function and its arguments. */
static PyObject *call_with_team(PyObject *Py_UNUSED(self), PyObject *values) {
    unsigned long address;
    int threads;
    TeamCall call = {0};
    if (!PyArg_ParseTuple(values, "kiOO!", &address, &threads, &call.function, &PyTuple_Type,
                          &call.arguments))
        return NULL;
    TeamStarter *start;
    memcpy((void *)&start, &address, sizeof start);
    work_with_team(start, threads < 1 ? 1 : threads, make_call, &call);
    return call.result;
}

PyMethodDef team_functions[] = {{"call_with_team", call_with_team, METH_VARARGS, NULL}, {NULL}};
