#include "call.h"

#include "allocator.h"
#include "arguments.h"
#include "foreign.h"
#include "interruption.h"
#include "result.h"
#include "streams.h"

#include <stdlib.h>

/* Takes the objects over. None stands for no object, and a tuple for several. */
static PyObject *pack(PyObject **objects, int count) {
    if (count == 0) return Py_NewRef(Py_None);
    if (count == 1) return objects[0];
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; i < count; i++)
        if (tuple)
            PyTuple_SetItem(tuple, i, objects[i]);
        else
            Py_DECREF(objects[i]);
    return tuple;
}

static PyObject *mutated_arguments(const Arguments *arguments) {
    PyObject *objects[OW_MAX_OPERANDS];
    int count = 0, parameter_count = ow_parameter_count(arguments->op);
    for (int operand = 0; operand < parameter_count; operand++)
        if (ow_operand_kind(arguments->op, operand) == OW_PARAMETER_MUTABLE)
            objects[count++] = Py_NewRef(arguments_given(arguments, operand));
    return pack(objects, count);
}

static PyObject *wrap_result(const Arguments *arguments, int position, ow_tensor *result) {
    PyObject *given = arguments_given(arguments, ow_parameter_count(arguments->op) + position);
    if (given) return Py_NewRef(given);
    PyObject *made = arguments->allocator ? allocator_take(arguments->allocator) : NULL;
    if (made) return made;
    const Source *leader = arguments_leader(arguments, result->device);
    return result_like(leader ? &leader->view : NULL, result);
}

static PyObject *wrap_results(const Arguments *arguments, ow_tensor *results, int count) {
    PyObject *objects[OW_MAX_OPERANDS];
    for (int i = 0; i < count; i++) {
        objects[i] = wrap_result(arguments, i, &results[i]);
        if (objects[i]) continue;
        while (i > 0) Py_DECREF(objects[--i]);
        return NULL;
    }
    return pack(objects, count);
}

static ow_status call(const Arguments *arguments, ow_tensor *results, ow_error *error) {
    void *before = arguments->is_plain ? NULL : stream_exchange(arguments->stream);
    ow_status status = call_with_allocator(arguments->op, arguments->list, arguments->count,
                                           results, (Allocator *)arguments->allocator, error);
    if (!arguments->is_plain) ow_set_stream(before);
    return status;
}

static PyObject *run(const Arguments *arguments) {
    if (!sources_check_writes(arguments->sources, arguments->count)) return NULL;
    ow_tensor results[OW_MAX_OPERANDS];
    ow_error error;
    /* Small arguments are no sign of short work: the call may compile, or fill a huge result. */
    begin_long_work();
    ow_status status = call(arguments, results, &error);
    end_long_work();
    int count = status == OW_OK ? ow_result_count(arguments->op) : 0;
    PyObject *answer = NULL;
    /* A call that failed may have queued work too. */
    bool has_left = arguments->is_plain ||
                    streams_leave(arguments->sources, arguments->count, arguments->stream);
    bool has_reported =
        has_left && sources_report_writes(arguments->sources, arguments->count, status);
    if (!was_interrupted() && has_reported && succeeded(status, &error))
        answer = count ? wrap_results(arguments, results, count) : mutated_arguments(arguments);
    for (int i = 0; i < count; i++) ow_tensor_release(&results[i]);
    return answer;
}

static PyObject *explain(const Arguments *arguments, const char *form) {
    char *text = NULL;
    ow_error error;
    PyThreadState *thread = PyEval_SaveThread();
    ow_status status =
        ow_explain(arguments->op, arguments->list, arguments->count, form, &text, &error);
    PyEval_RestoreThread(thread);
    PyObject *answer = succeeded(status, &error) ? PyUnicode_FromString(text) : NULL;
    free(text);
    return answer;
}

static bool enter(Arguments *arguments) {
    return arguments->is_plain ||
           streams_enter(arguments->sources, arguments->count, &arguments->stream);
}

/* Whether a new result is to follow a channels-last tensor. An output or a `mut` is as it is given.
 */
static bool follows_layout(const Arguments *arguments) {
    bool has_image = false;
    for (const Source *source = arguments->sources; source < arguments->sources + arguments->count;
         source++) {
        const ow_tensor *tensor = &source->tensor;
        if (source->is_written && source->holds == HOLDS_VIEW) return false;
        has_image |= source->holds == HOLDS_VIEW && source->view.origin == FROM_TORCH &&
                     (tensor->rank == 4 || tensor->rank == 5) && tensor->shape[1] > 1 &&
                     tensor->strides[1] < tensor->strides[tensor->rank - 1];
    }
    const Source *leader = has_image ? arguments_leader(arguments, OW_CUDA) : NULL;
    if (has_image && !leader) leader = arguments_leader(arguments, OW_CPU);
    return leader && leader->view.origin == FROM_TORCH;
}

PyObject *call_run(ow_operator *op, PyObject *const *values, Py_ssize_t count, PyObject *keywords,
                   bool *is_for_torch) {
    Arguments arguments;
    bool ready = arguments_read(&arguments, op, values, count, keywords);
    if (is_for_torch &&
        (ready ? follows_layout(&arguments) : PyErr_ExceptionMatches(foreign.tracked))) {
        PyErr_Clear();
        *is_for_torch = true;
        ready = false;
    }
    ready = ready && enter(&arguments);
    TorchAllocator allocator;
    arguments.allocator = ready && allocator_start(&allocator, &arguments) ? &allocator : NULL;
    PyObject *answer = ready ? run(&arguments) : NULL;
    if (arguments.allocator) allocator_end(&allocator);
    if (answer && !arguments.is_plain &&
        !streams_finish_writes(arguments.sources, arguments.count, arguments.stream))
        Py_CLEAR(answer);
    arguments_release(&arguments);
    return answer;
}

PyObject *call_explain(ow_operator *op, const char *form, PyObject *const *values, Py_ssize_t count,
                       PyObject *keywords) {
    Arguments arguments;
    bool ready = arguments_read(&arguments, op, values, count, keywords) && enter(&arguments);
    PyObject *answer = ready ? explain(&arguments, form) : NULL;
    arguments_release(&arguments);
    return answer;
}
