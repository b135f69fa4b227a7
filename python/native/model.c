#include "model.h"

#include "arguments.h"
#include "interruption.h"
#include "node_operators.h"
#include "result.h"
#include "streams.h"

#include <stdlib.h>
#include <string.h>

static const char capsule_name[] = "opweld.model", state_name[] = "opweld.state";

static void free_capsule(PyObject *capsule) {
    ow_model_free(PyCapsule_GetPointer(capsule, capsule_name));
}

static PyObject *load_model(PyObject *Py_UNUSED(self), PyObject *values) {
    PyObject *source, *pairs;
    int is_path, count;
    if (!PyArg_ParseTuple(values, "SpO", &source, &is_path, &pairs)) return NULL;
    ow_node_operator *operators = node_operators_of(pairs, &count);
    if (!operators) return NULL;
    const char *bytes = PyBytes_AsString(source);
    Py_ssize_t length = PyBytes_Size(source);
    ow_model *model;
    ow_error error;
    PyThreadState *thread = PyEval_SaveThread();
    ow_status status =
        is_path ? ow_model_load_with(bytes, operators, count, &model, &error)
                : ow_model_from_bytes_with(bytes, (size_t)length, operators, count, &model, &error);
    PyEval_RestoreThread(thread);
    PyMem_Free(operators);
    PyObject *capsule =
        succeeded(status, &error) ? PyCapsule_New(model, capsule_name, free_capsule) : NULL;
    if (!capsule) ow_model_free(model);
    return capsule;
}

static PyObject *text_object(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

static PyObject *shape_object(const ow_port *port) {
    if (port->rank < 0) return Py_NewRef(Py_None);
    PyObject *shape = PyTuple_New(port->rank);
    for (int d = 0; shape && d < port->rank; d++) {
        PyObject *extent = port->size_names[d]   ? text_object(port->size_names[d])
                           : port->shape[d] >= 0 ? PyLong_FromLongLong(port->shape[d])
                                                 : Py_NewRef(Py_None);
        if (!extent || PyTuple_SetItem(shape, d, extent) < 0) Py_CLEAR(shape);
    }
    return shape;
}

static PyObject *list_ports(const ow_model *model, int count,
                            ow_port (*port_at)(const ow_model *, int)) {
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        ow_port port = port_at(model, i);
        const char *type = port.type ? ow_type_name(port.type) : NULL;
        if (port.has_strings) type = "string";
        if (port.key_count)
            type = port.has_strings ? "seq(map(string,tensor(float)))"
                                    : "seq(map(int64,tensor(float)))";
        PyObject *item = Py_BuildValue(
            "NzNOOO", text_object(port.name), port.narrow_type ? port.narrow_type : type,
            shape_object(&port), port.has_default ? Py_True : Py_False,
            port.is_sequence ? Py_True : Py_False, port.is_optional ? Py_True : Py_False);
        if (!item || PyList_SetItem(list, i, item) < 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *model_ports(PyObject *Py_UNUSED(self), PyObject *capsule) {
    const ow_model *model = PyCapsule_GetPointer(capsule, capsule_name);
    if (!model) return NULL;
    return Py_BuildValue("NN", list_ports(model, ow_model_input_count(model), ow_model_input),
                         list_ports(model, ow_model_output_count(model), ow_model_output));
}

static bool add_labelled(PyObject *ports, ow_port port) {
    if (!port.has_strings && !port.key_count) return true;
    PyObject *keys = PyList_New(port.key_count);
    for (int i = 0; keys && i < port.key_count; i++) {
        PyObject *key = PyLong_FromLongLong(port.keys[i]);
        if (!key || PyList_SetItem(keys, i, key) < 0) Py_CLEAR(keys);
    }
    PyObject *item =
        Py_BuildValue("N(NN)", text_object(port.name), PyBool_FromLong(port.has_strings), keys);
    bool is_added = item && PyList_Append(ports, item) == 0;
    Py_XDECREF(item);
    return is_added;
}

/* Its strings, and the ports that have strings or keys. */
static PyObject *model_labels(PyObject *Py_UNUSED(self), PyObject *capsule) {
    const ow_model *model = PyCapsule_GetPointer(capsule, capsule_name);
    if (!model) return NULL;
    int count = 0, inputs = ow_model_input_count(model);
    while (ow_model_string(model, count)) count++;
    PyObject *strings = PyList_New(count);
    for (int i = 0; strings && i < count; i++) {
        PyObject *text = text_object(ow_model_string(model, i));
        if (!text || PyList_SetItem(strings, i, text) < 0) Py_CLEAR(strings);
    }
    PyObject *ports = strings ? PyList_New(0) : NULL;
    for (int i = 0; ports && i < inputs + ow_model_output_count(model); i++) {
        ow_port port = i < inputs ? ow_model_input(model, i) : ow_model_output(model, i - inputs);
        if (!add_labelled(ports, port)) Py_CLEAR(ports);
    }
    return Py_BuildValue("NN", strings, ports);
}

/* By location, which is empty for the model's own file. */
static PyObject *model_files(PyObject *Py_UNUSED(self), PyObject *capsule) {
    const ow_model *model = PyCapsule_GetPointer(capsule, capsule_name);
    PyObject *files = model ? PyDict_New() : NULL;
    for (int i = 0; files; i++) {
        ow_file file = ow_model_file(model, i);
        if (!file.location) break;
        PyObject *location = PyBytes_FromString(file.location);
        PyObject *bytes =
            location ? PyBytes_FromStringAndSize(file.bytes, (Py_ssize_t)file.length) : NULL;
        if (!bytes || PyDict_SetItem(files, location, bytes) < 0) Py_CLEAR(files);
        Py_XDECREF(location);
        Py_XDECREF(bytes);
    }
    return files;
}

static PyObject *model_metadata(PyObject *Py_UNUSED(self), PyObject *capsule) {
    const ow_model *model = PyCapsule_GetPointer(capsule, capsule_name);
    PyObject *list = model ? PyList_New(0) : NULL;
    for (int i = 0; list; i++) {
        ow_metadata entry = ow_model_metadata(model, i);
        if (!entry.key) break;
        PyObject *item = Py_BuildValue(
            "NN", text_object(entry.key),
            PyUnicode_DecodeUTF8(entry.value, (Py_ssize_t)entry.length, "surrogateescape"));
        if (!item || PyList_Append(list, item) < 0) Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

/* ---- States. A state's capsule has its model's for a context, which keeps that alive. ---- */

static void free_state(PyObject *capsule) {
    ow_state_free(PyCapsule_GetPointer(capsule, state_name));
    Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
}

static PyObject *start_with(PyObject *model_capsule, ow_model *model, const ow_carry *carry,
                            int count) {
    ow_state *state;
    ow_error error;
    PyThreadState *thread = PyEval_SaveThread();
    ow_status status = ow_model_start(model, carry, count, &state, &error);
    PyEval_RestoreThread(thread);
    PyObject *capsule =
        succeeded(status, &error) ? PyCapsule_New(state, state_name, free_state) : NULL;
    if (capsule)
        PyCapsule_SetContext(capsule, Py_NewRef(model_capsule));
    else
        ow_state_free(state);
    return capsule;
}

/* Takes a tuple of pairs of names, or None. */
static PyObject *start_state(PyObject *Py_UNUSED(self), PyObject *values) {
    PyObject *capsule, *pairs;
    if (!PyArg_ParseTuple(values, "OO", &capsule, &pairs)) return NULL;
    ow_model *model = PyCapsule_GetPointer(capsule, capsule_name);
    if (!model) return NULL;
    if (pairs == Py_None) return start_with(capsule, model, NULL, 0);
    int count = (int)PyTuple_Size(pairs);
    ow_carry *carry = count < 0 ? NULL : PyMem_Calloc((size_t)count + 1, sizeof *carry);
    if (!carry) return count < 0 ? NULL : PyErr_NoMemory();
    bool ready = true;
    for (int i = 0; ready && i < count; i++)
        ready =
            PyArg_ParseTuple(PyTuple_GetItem(pairs, i), "yy", &carry[i].output, &carry[i].input);
    PyObject *state = ready ? start_with(capsule, model, carry, count) : NULL;
    PyMem_Free(carry);
    return state;
}

static PyObject *state_carry(PyObject *Py_UNUSED(self), PyObject *capsule) {
    const ow_state *state = PyCapsule_GetPointer(capsule, state_name);
    PyObject *list = state ? PyList_New(0) : NULL;
    for (int i = 0; list; i++) {
        ow_carry pair = ow_state_carry(state, i);
        if (!pair.output) break;
        PyObject *item = Py_BuildValue("NN", text_object(pair.output), text_object(pair.input));
        if (!item || PyList_Append(list, item) < 0) Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

static PyObject *reset_state(PyObject *Py_UNUSED(self), PyObject *capsule) {
    ow_state *state = PyCapsule_GetPointer(capsule, state_name);
    ow_error error;
    return state && succeeded(ow_state_reset(state, &error), &error) ? Py_NewRef(Py_None) : NULL;
}

/* ---- Runs ---- */

/* The feeds, and then the outputs that are wanted. */
typedef struct Feeds {
    ow_model *model; /* one of these two is NULL */
    ow_state *state;
    int feed_count;
    int count; /* of those that have been begun */
    ow_argument *list;
    Source *sources;
    void *stream;
} Feeds;

/* Each is its name, its name for messages, and its value. That of an output may be None. */
static bool read_feed(Feeds *feeds, PyObject *feed) {
    ow_argument *argument = &feeds->list[feeds->count];
    Source *source = &feeds->sources[feeds->count++];
    const char *title;
    if (!PyArg_ParseTuple(feed, "ysO", &argument->name, &title, &source->value)) return false;
    source->is_written = feeds->count > feeds->feed_count;
    return (source->is_written && source->value == Py_None) || source_read(argument, source, title);
}

static const View *first_view(const Feeds *feeds, ow_device device) {
    for (const Source *source = feeds->sources; source < feeds->sources + feeds->count; source++)
        if (source->holds == HOLDS_VIEW && source->tensor.device == device) return &source->view;
    return NULL;
}

static PyObject *wrap_outputs(const Feeds *feeds, ow_tensor *outputs, int count) {
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        PyObject *given = feeds->sources[feeds->feed_count + i].value;
        PyObject *array = given != Py_None
                              ? Py_NewRef(given)
                              : result_like(first_view(feeds, outputs[i].device), &outputs[i]);
        if (!array || PyList_SetItem(list, i, array) < 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *list_rows(const ow_profile_row *rows, int count) {
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        PyObject *row = Py_BuildValue("NdLL", text_object(rows[i].title), rows[i].seconds,
                                      (long long)rows[i].bytes, (long long)rows[i].operations);
        if (!row || PyList_SetItem(list, i, row) < 0) Py_CLEAR(list);
    }
    return list;
}

/* With `rows`, it profiles. A model is then run for all its outputs. */
static ow_status call_library(const Feeds *feeds, ow_tensor *outputs, ow_profile_row **rows,
                              int *row_count, ow_error *error) {
    const ow_argument *list = feeds->list, *wanted = list + feeds->feed_count;
    int count = feeds->feed_count, wanted_count = feeds->count - count;
    if (feeds->model)
        return rows ? ow_model_profile(feeds->model, list, count, outputs, rows, row_count, error)
                    : ow_model_run_for(feeds->model, list, count, wanted, wanted_count, outputs,
                                       error);
    return rows ? ow_state_profile(feeds->state, list, count, wanted, wanted_count, outputs, rows,
                                   row_count, error)
                : ow_state_run(feeds->state, list, count, wanted, wanted_count, outputs, error);
}

/* Returns the outputs, or else the profile. */
static PyObject *run_on(const Feeds *feeds, bool profiles) {
    int count = profiles && feeds->model ? ow_model_output_count(feeds->model)
                                         : feeds->count - feeds->feed_count;
    int row_count = 0;
    if (!sources_check_writes(feeds->sources, feeds->count)) return NULL;
    ow_tensor *outputs = PyMem_Calloc((size_t)count + 1, sizeof *outputs);
    if (!outputs) return PyErr_NoMemory();
    ow_profile_row *rows = NULL;
    ow_error error;
    begin_long_work();
    void *before = stream_exchange(feeds->stream);
    ow_status status = call_library(feeds, outputs, profiles ? &rows : NULL, &row_count, &error);
    ow_set_stream(before);
    end_long_work();
    /* A run that failed may have queued work too. */
    bool has_left = streams_leave(feeds->sources, feeds->count, feeds->stream);
    bool has_reported = has_left && sources_report_writes(feeds->sources, feeds->count, status);
    bool is_done = !was_interrupted() && has_reported && succeeded(status, &error) &&
                   streams_finish_writes(feeds->sources, feeds->count, feeds->stream);
    PyObject *answer = !is_done   ? NULL
                       : profiles ? list_rows(rows, row_count)
                                  : wrap_outputs(feeds, outputs, count);
    for (int i = 0; i < count; i++) ow_tensor_release(&outputs[i]);
    PyMem_Free(outputs);
    free(rows);
    return answer;
}

static PyObject *explain_on(const Feeds *feeds, const char *form) {
    char *text;
    ow_error error;
    PyThreadState *thread = PyEval_SaveThread();
    ow_status status =
        ow_model_explain(feeds->model, feeds->list, feeds->count, form, &text, &error);
    PyEval_RestoreThread(thread);
    PyObject *answer = succeeded(status, &error) ? text_object(text) : NULL;
    free(text);
    return answer;
}

/* Takes a model or a state, its feeds and the wanted outputs as one tuple, and how many are feeds.
 * With a form, it explains the model and does not run it. */
static PyObject *use_model(PyObject *values, bool profiles) {
    PyObject *capsule, *given;
    const char *form = NULL;
    Feeds feeds = {0};
    if (!PyArg_ParseTuple(values, "OO!i|s", &capsule, &PyTuple_Type, &given, &feeds.feed_count,
                          &form))
        return NULL;
    if (PyCapsule_IsValid(capsule, state_name))
        feeds.state = PyCapsule_GetPointer(capsule, state_name);
    else if (!(feeds.model = PyCapsule_GetPointer(capsule, capsule_name)))
        return NULL;
    size_t count = (size_t)PyTuple_Size(given);
    feeds.list = PyMem_Calloc(count + 1, sizeof(ow_argument));
    feeds.sources = PyMem_Calloc(count + 1, sizeof(Source));
    bool ready = feeds.list && feeds.sources;
    if (!ready) PyErr_NoMemory();
    while (ready && (size_t)feeds.count < count)
        ready = read_feed(&feeds, PyTuple_GetItem(given, feeds.count));
    ready = ready && (form || streams_enter(feeds.sources, feeds.count, &feeds.stream));
    PyObject *answer = !ready ? NULL : form ? explain_on(&feeds, form) : run_on(&feeds, profiles);
    sources_release(feeds.sources, feeds.count);
    PyMem_Free(feeds.sources);
    PyMem_Free(feeds.list);
    return answer;
}

static PyObject *run_or_explain_model(PyObject *Py_UNUSED(self), PyObject *values) {
    return use_model(values, false);
}

static PyObject *profile_model(PyObject *Py_UNUSED(self), PyObject *values) {
    return use_model(values, true);
}

static PyObject *seed_model(PyObject *Py_UNUSED(self), PyObject *values) {
    PyObject *capsule;
    unsigned long long seed;
    if (!PyArg_ParseTuple(values, "OK", &capsule, &seed)) return NULL;
    ow_model *model = PyCapsule_GetPointer(capsule, capsule_name);
    if (!model) return NULL;
    ow_model_set_seed(model, seed);
    return Py_NewRef(Py_None);
}

static PyObject *set_model_threads(PyObject *Py_UNUSED(self), PyObject *values) {
    PyObject *capsule;
    int count;
    if (!PyArg_ParseTuple(values, "Oi", &capsule, &count)) return NULL;
    ow_model *model = PyCapsule_GetPointer(capsule, capsule_name);
    ow_error error;
    return model && succeeded(ow_model_set_threads(model, count, &error), &error)
               ? Py_NewRef(Py_None)
               : NULL;
}

PyMethodDef model_functions[] = {{"load_model", load_model, METH_VARARGS, NULL},
                                 {"model_ports", model_ports, METH_O, NULL},
                                 {"model_files", model_files, METH_O, NULL},
                                 {"run_model", run_or_explain_model, METH_VARARGS, NULL},
                                 {"explain_model", run_or_explain_model, METH_VARARGS, NULL},
                                 {"profile_model", profile_model, METH_VARARGS, NULL},
                                 {"seed_model", seed_model, METH_VARARGS, NULL},
                                 {"set_model_threads", set_model_threads, METH_VARARGS, NULL},
                                 {"model_metadata", model_metadata, METH_O, NULL},
                                 {"model_labels", model_labels, METH_O, NULL},
                                 {"start_state", start_state, METH_VARARGS, NULL},
                                 {"state_carry", state_carry, METH_O, NULL},
                                 {"reset_state", reset_state, METH_O, NULL},
                                 {NULL}};
