#include "literal.h"

#include "foreign.h"
#include "torch.h"

typedef struct Reader {
    ow_tensor *tensor; /* its type widens from bool over i64 and u64 to f64 */
    const char *name;
    Number *numbers;
    int64_t count;
    bool has_negative;
} Reader;

static bool read_integer(ow_argument *argument, const char *name, PyObject *integer) {
    int overflow;
    argument->kind = OW_ARGUMENT_INTEGER;
    argument->as.integer = PyLong_AsLongLongAndOverflow(integer, &overflow);
    if (!overflow) return true;
    argument->kind = OW_ARGUMENT_UNSIGNED;
    argument->as.unsigned_integer = PyLong_AsUnsignedLongLong(integer);
    if (!PyErr_Occurred()) return true;
    return REFUSE(OW_ERR_ARGUMENT, "%s: the integer %S does not fit in 64 bits", name, integer);
}

bool number_read(ow_argument *argument, const char *name, PyObject *number) {
    if (PyLong_Check(number)) return read_integer(argument, name, number);
    PyObject *integer = PyIndex_Check(number) ? PyNumber_Index(number) : NULL;
    if (integer) {
        bool done = read_integer(argument, name, integer);
        Py_DECREF(integer);
        return done;
    }
    PyErr_Clear();
    argument->kind = OW_ARGUMENT_REAL;
    argument->as.real = PyFloat_AsDouble(number);
    return !PyErr_Occurred() || REFUSE(OW_ERR_ARGUMENT, "%s: %R is not a number", name, number);
}

bool is_list_or_tuple(PyObject *value) {
    return PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_LIST_SUBCLASS | Py_TPFLAGS_TUPLE_SUBCLASS);
}

static double as_real(int64_t bits, bool is_unsigned) {
    return is_unsigned ? (double)(uint64_t)bits : (double)bits;
}

static void append_real(Reader *reader, double real) {
    ow_type type = reader->tensor->type;
    for (int64_t i = 0; type != OW_F64 && i < reader->count; i++)
        reader->numbers[i].real = as_real(reader->numbers[i].integer, type == OW_U64);
    reader->tensor->type = OW_F64;
    reader->numbers[reader->count++].real = real;
}

static bool append_integer(Reader *reader, int64_t bits, ow_type type) {
    ow_tensor *tensor = reader->tensor;
    if (tensor->type == OW_F64) {
        append_real(reader, as_real(bits, type == OW_U64));
        return true;
    }
    if (type == OW_U64 || tensor->type == OW_BOOL) tensor->type = type;
    if (type == OW_I64 && bits < 0) reader->has_negative = true;
    reader->numbers[reader->count++].integer = bits;
    if (tensor->type != OW_U64 || !reader->has_negative) return true;
    return REFUSE(OW_ERR_ARGUMENT, "%s mixes negative integers with ones of 2^63 or more",
                  reader->name);
}

static bool append(Reader *reader, PyObject *item) {
    if (PyBool_Check(item) || has_class(item, foreign.numpy_bool))
        return append_integer(reader, PyObject_IsTrue(item), OW_BOOL);
    bool is_plain = PyLong_Check(item) || PyFloat_Check(item);
    if (!is_plain && !torch_check_untraced(item, reader->name)) return false;
    ow_argument number;
    if (!number_read(&number, reader->name, item)) return false;
    if (number.kind == OW_ARGUMENT_INTEGER)
        return append_integer(reader, number.as.integer, OW_I64);
    if (number.kind == OW_ARGUMENT_UNSIGNED)
        return append_integer(reader, (int64_t)number.as.unsigned_integer, OW_U64);
    append_real(reader, number.as.real);
    return true;
}

static bool read_items(Reader *reader, PyObject *value, int depth) {
    bool is_list = is_list_or_tuple(value);
    if (!is_list && depth == reader->tensor->rank) return append(reader, value);
    if (!is_list || depth == reader->tensor->rank ||
        PySequence_Size(value) != reader->tensor->shape[depth])
        return REFUSE(OW_ERR_SHAPE, "%s is ragged at depth %d: %.200R", reader->name, depth, value);
    for (Py_ssize_t i = 0; i < reader->tensor->shape[depth]; i++) {
        PyObject *item = PySequence_GetItem(value, i);
        bool done = item && read_items(reader, item, depth + 1);
        Py_XDECREF(item);
        if (!done) return false;
    }
    return true;
}

/* Takes the shape from the first item at each depth. */
static bool read_shape(ow_tensor *tensor, const char *name, PyObject *list) {
    if (tensor->rank == OW_MAX_RANK)
        return REFUSE(OW_ERR_SHAPE, "%s is nested more than %d deep", name, OW_MAX_RANK);
    Py_ssize_t extent = PySequence_Size(list);
    tensor->shape[tensor->rank++] = extent;
    if (extent <= 0) return extent == 0;
    PyObject *first = PySequence_GetItem(list, 0);
    bool done = first && (!is_list_or_tuple(first) || read_shape(tensor, name, first));
    Py_XDECREF(first);
    return done;
}

static bool allocate(Literal *literal, const ow_tensor *tensor, const char *name) {
    size_t bytes = sizeof(Number);
    for (int d = 0; d < tensor->rank; d++)
        if (__builtin_mul_overflow(bytes, (size_t)tensor->shape[d], &bytes)) bytes = SIZE_MAX;
    if (bytes > sizeof literal->few) literal->numbers = PyMem_Malloc(bytes);
    return literal->numbers || REFUSE(OW_ERR_MEMORY, "out of memory: %s is too long a list", name);
}

static void finish(const Reader *reader) {
    ow_tensor *tensor = reader->tensor;
    if (reader->count == 0) tensor->type = OW_I64;
    for (int64_t i = 0; tensor->type == OW_BOOL && i < reader->count; i++)
        ((unsigned char *)reader->numbers)[i] = reader->numbers[i].integer != 0;
    uint64_t stride = (uint64_t)ow_type_size(tensor->type);
    for (int d = tensor->rank - 1; d >= 0; d--) {
        tensor->strides[d] = (int64_t)stride;
        stride *= (uint64_t)tensor->shape[d];
    }
    tensor->data = reader->numbers;
    tensor->device = OW_CPU;
    tensor->device_index = 0;
    tensor->memory = NULL;
    tensor->read_only = true;
    tensor->owner = NULL;
}

bool literal_read(Literal *literal, ow_tensor *tensor, const char *name, PyObject *list) {
    literal->numbers = literal->few;
    tensor->rank = 0;
    tensor->type = OW_BOOL;
    if (!read_shape(tensor, name, list) || !allocate(literal, tensor, name)) return false;
    Reader reader = {tensor, name, literal->numbers};
    if (!read_items(&reader, list, 0)) return false;
    finish(&reader);
    return true;
}

void literal_release(Literal *literal) {
    if (literal->numbers != literal->few) PyMem_Free(literal->numbers);
}
