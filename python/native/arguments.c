#include "arguments.h"

#include "foreign.h"
#include "torch.h"

#include <string.h>

static int find_operand(const ow_operator *op, const char *keyword) {
    int parameter_count = ow_parameter_count(op), result_count = ow_result_count(op);
    for (int operand = 0; operand < parameter_count + result_count; operand++)
        if (strcmp(keyword, ow_operand_name(op, operand)) == 0) return operand;
    return result_count == 1 && strcmp(keyword, "out") == 0 ? parameter_count : -1;
}

static bool read_type_name(ow_argument *argument, PyObject *name) {
    Py_ssize_t length;
    const char *text = PyUnicode_AsUTF8AndSize(name, &length);
    argument->kind = OW_ARGUMENT_TYPE;
    argument->as.type = text && strlen(text) == (size_t)length ? ow_type_from_name(text) : OW_AUTO;
    if (argument->as.type != OW_AUTO) return true;
    return REFUSE(OW_ERR_TYPE, "%s: %R is not one of the types " TYPE_NAMES, argument->name, name);
}

bool source_read(ow_argument *argument, Source *source, const char *name) {
    PyObject *value = source->value;
    /* NumPy's float64 derives from float, but has a type of its own. */
    if (PyLong_Check(value) || (!PyObject_CheckBuffer(value) && PyFloat_Check(value)))
        return number_read(argument, name, value);
    argument->as.tensor = &source->tensor;
    if (is_list_or_tuple(value)) {
        argument->kind = OW_ARGUMENT_LITERAL;
        source->holds = HOLDS_LITERAL;
        return literal_read(&source->literal, &source->tensor, name, value);
    }
    argument->kind = OW_ARGUMENT_TENSOR;
    source->holds = HOLDS_VIEW;
    source->name = name;
    return view_acquire(&source->view, &source->tensor, name, value);
}

static bool is_torch_output(const Source *source) {
    return source->is_written && source->holds == HOLDS_VIEW && source->view.origin == FROM_TORCH;
}

bool sources_check_writes(const Source *sources, int count) {
    for (const Source *source = sources; source < sources + count; source++)
        if (is_torch_output(source) && !torch_check_writable(source->value, source->name))
            return false;
    return true;
}

bool sources_report_writes(const Source *sources, int count, ow_status status) {
    bool may_have_written = status == OW_OK || status == OW_ERR_INDEX || status == OW_ERR_DEVICE;
    for (const Source *source = sources; may_have_written && source < sources + count; source++)
        if (is_torch_output(source) && !torch_report_write(source->value)) return false;
    return true;
}

/* A keyword that names no operand is `dtype`, a type variable, or the library's to refuse. */
static bool read_other_keyword(ow_argument *argument, Source *source) {
    if (PyUnicode_Check(source->value)) return read_type_name(argument, source->value);
    PyObject *name = PyObject_CallFunctionObjArgs(foreign.type_name, source->value, NULL);
    if (!name) return false;
    bool done;
    if (name != Py_None)
        done = read_type_name(argument, name);
    else if (strcmp(argument->name, "dtype") == 0)
        done = REFUSE(OW_ERR_TYPE, "dtype must be a type or its name, not %.200R", source->value);
    else
        done = source_read(argument, source, argument->name);
    Py_DECREF(name);
    return done;
}

static bool add(Arguments *arguments, const char *keyword, int operand, PyObject *value) {
    ow_argument *argument = &arguments->list[arguments->count];
    Source *source = &arguments->sources[arguments->count++];
    argument->name = keyword;
    source->value = value;
    ow_parameter_kind kind =
        operand < 0 ? OW_PARAMETER_TENSOR : ow_operand_kind(arguments->op, operand);
    source->is_written = kind == OW_PARAMETER_MUTABLE || kind == OW_PARAMETER_RESULT;
    source->operand = operand;
    source->holds = HOLDS_NOTHING;
    if (value == Py_None && keyword &&
        (operand < 0 || operand >= ow_parameter_count(arguments->op))) {
        bool is_output = operand >= 0 || strcmp(keyword, "out") == 0;
        *argument = is_output ? ow_arg_tensor(keyword, NULL) : ow_arg_type(keyword, OW_AUTO);
        return true;
    }
    if (keyword && operand < 0) return read_other_keyword(argument, source);
    if (keyword) return source_read(argument, source, keyword);
    return source_read(argument, source,
                       operand < 0 ? "an extra argument" : ow_operand_name(arguments->op, operand));
}

static bool are_plain(const Arguments *arguments) {
    for (int i = 0; i < arguments->count; i++) {
        const Source *source = &arguments->sources[i];
        if (source->holds != HOLDS_VIEW) continue;
        if (source->tensor.device != OW_CPU || source->view.origin == FROM_OPWELD) return false;
    }
    return true;
}

bool arguments_read(Arguments *arguments, ow_operator *op, PyObject *const *values,
                    Py_ssize_t positional_count, PyObject *keywords) {
    arguments->op = op;
    arguments->count = 0;
    Py_ssize_t keyword_count = keywords ? PyTuple_Size(keywords) : 0;
    if (positional_count + keyword_count > MAX_ARGUMENTS)
        return REFUSE(OW_ERR_ARGUMENT, "%s: too many arguments (%zd)", ow_operator_name(op),
                      positional_count + keyword_count);
    int parameter_count = ow_parameter_count(op);
    for (int i = 0; i < positional_count; i++)
        if (!add(arguments, NULL, i < parameter_count ? i : -1, values[i])) return false;
    for (Py_ssize_t i = 0; i < keyword_count; i++) {
        const char *keyword = PyUnicode_AsUTF8AndSize(PyTuple_GetItem(keywords, i), NULL);
        if (!keyword) return false;
        if (!add(arguments, keyword, find_operand(op, keyword), values[positional_count + i]))
            return false;
    }
    arguments->is_plain = are_plain(arguments);
    return true;
}

void sources_release(Source *sources, int count) {
    /* A capsule's destructor may run Python code, which must not meet a pending exception. */
    PyObject *class, *exception, *traceback;
    PyErr_Fetch(&class, &exception, &traceback);
    for (int i = 0; i < count; i++) {
        Source *source = &sources[i];
        if (source->holds == HOLDS_VIEW) view_release(&source->view);
        if (source->holds == HOLDS_LITERAL) literal_release(&source->literal);
    }
    if (class) PyErr_Restore(class, exception, traceback);
}

void arguments_release(Arguments *arguments) {
    sources_release(arguments->sources, arguments->count);
}

PyObject *arguments_given(const Arguments *arguments, int operand) {
    for (int i = 0; i < arguments->count; i++) {
        const Source *source = &arguments->sources[i];
        if (source->operand == operand && source->value != Py_None) return source->value;
    }
    return NULL;
}

/* Arrays given for scalars and sizes count only after those given for tensors. */
static int precedence(const ow_operator *op, int operand) {
    ow_parameter_kind kind = ow_operand_kind(op, operand);
    bool is_tensor = kind == OW_PARAMETER_TENSOR || kind == OW_PARAMETER_MUTABLE;
    return is_tensor ? operand : OW_MAX_OPERANDS + operand;
}

const Source *arguments_leader(const Arguments *arguments, ow_device device) {
    int first = INT_MAX;
    const Source *leader = NULL;
    for (int i = 0; i < arguments->count; i++) {
        const Source *source = &arguments->sources[i];
        if (source->holds != HOLDS_VIEW || source->operand < 0) continue;
        int place = precedence(arguments->op, source->operand);
        if (place > first || source->tensor.device != device) continue;
        first = place;
        leader = source;
    }
    return leader;
}
