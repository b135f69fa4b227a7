#include "fold.h"

#include "errors.h"
#include "interruption.h"
#include "node_operators.h"

static PyObject *tally_object(const ow_fold_report *report, int position) {
    const ow_operator_tally *tally = &report->operators[position];
    return Py_BuildValue("yLL", tally->op, (long long)tally->before, (long long)tally->after);
}

static PyObject *kept_object(const ow_fold_report *report, int position) {
    const ow_kept_node *kept = &report->kept[position];
    return Py_BuildValue("yyO", kept->node, kept->reason, kept->failed ? Py_True : Py_False);
}

static PyObject *list_rows(const ow_fold_report *report, int count,
                           PyObject *(*row_at)(const ow_fold_report *, int)) {
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        PyObject *row = row_at(report, i);
        if (!row || PyList_SetItem(list, i, row) < 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *fold_file(PyObject *Py_UNUSED(self), PyObject *values) {
    const char *source, *target;
    long long growth_limit;
    PyObject *pairs;
    int count;
    if (!PyArg_ParseTuple(values, "yyLO", &source, &target, &growth_limit, &pairs)) return NULL;
    ow_node_operator *operators = node_operators_of(pairs, &count);
    if (!operators) return NULL;
    ow_fold_report *report;
    ow_error error;
    begin_long_work();
    ow_status status = ow_fold_with(source, target, &(ow_fold_options){growth_limit}, operators,
                                    count, &report, &error);
    end_long_work();
    PyMem_Free(operators);
    if (was_interrupted() || !succeeded(status, &error)) return NULL;
    PyObject *answer = Py_BuildValue(
        "(LL)(LL)(LL)NN", (long long)report->nodes_before, (long long)report->nodes_after,
        (long long)report->weights_before, (long long)report->weights_after,
        (long long)report->bytes_before, (long long)report->bytes_after,
        list_rows(report, report->operator_count, tally_object),
        list_rows(report, report->kept_count, kept_object));
    ow_fold_report_free(report);
    return answer;
}

PyMethodDef fold_functions[] = {{"fold_file", fold_file, METH_VARARGS, NULL}, {NULL}};
