/* The files that a model is written to. */
#include "base/file.h"
#include "base/text.h"
#include "onnx/format/onnx.h"
#include "onnx/format/writer.h"
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#define DATA_ENDING ".data"

enum { MOST_FILE_BYTES = INT32_MAX }; /* that Protocol Buffers read */

static ow_status check_target(const Model *model, const char *path, ow_error *error) {
    struct stat facts;
    if (stat(path, &facts) != 0) return OW_OK;
    if (!S_ISREG(facts.st_mode))
        return fail(error, OW_ERR_FILE, "cannot write %s: it is not a plain file", path);
    EACH(mapping, model->mappings)
        if (mapping->bytes.device == facts.st_dev && mapping->bytes.inode == facts.st_ino)
            return fail(error, OW_ERR_FILE,
                        "writing %s would replace a file of the input %s; name another output",
                        path, model->path);
    return OW_OK;
}

ow_status check_sources_are_spared(const Model *model, const char *path, ow_error *error) {
    char data_path[PATH_MAX + sizeof DATA_ENDING];
    snprintf(data_path, sizeof data_path, "%s" DATA_ENDING, path);
    TRY(check_target(model, path, error));
    return check_target(model, data_path, error);
}

static void open_sink(ModelWriter *writer, Sink *sink) {
    if (!open_draft(&sink->draft, sink->path)) fail_to_write(writer, sink);
}

static void close_sink(ModelWriter *writer, Sink *sink) {
    flush_sink(writer, sink);
    if (!close_draft(&sink->draft, sink->path)) fail_to_write(writer, sink);
}

static void publish(ModelWriter *writer, Sink *sink) {
    if (!publish_draft(&sink->draft, sink->path)) fail_to_write(writer, sink);
}

static void put_model(ModelWriter *writer);

static void encode(ModelWriter *writer) {
    writer->file.position = writer->data.position = 0;
    put_model(writer);
}

static bool fits(ModelWriter *writer, bool is_external) {
    writer->location = is_external ? file_name_of(writer->data.path) : NULL;
    writer->lengths.count = 0;
    encode(writer);
    return writer->file.position <= MOST_FILE_BYTES;
}

static void write_files(Context *context, void *state) {
    ModelWriter *writer = state;
    writer->context = context;
    writer->data.path = format_text(context, "%s" DATA_ENDING, writer->file.path);
    if (!fits(writer, writer->model->has_external_data) && !fits(writer, true))
        raise_error(context, OW_ERR_MODEL, "%s would pass 2 GiB, even with external data",
                    writer->file.path);
    bool has_data = writer->data.position > 0;
    if (has_data && writer->model->has_training)
        raise_error(context, OW_ERR_UNSUPPORTED,
                    "%s has training_info, which may refer to external data that would move",
                    writer->model->path);
    open_sink(writer, &writer->file);
    if (has_data) open_sink(writer, &writer->data);
    encode(writer);
    close_sink(writer, &writer->file);
    if (has_data) close_sink(writer, &writer->data);
    if (has_data) publish(writer, &writer->data);
    publish(writer, &writer->file);
}

ow_status write_model(const Model *model, const char *path, int64_t *bytes, ow_error *error) {
    TRY(check_sources_are_spared(model, path, error));
    ModelWriter writer = {.model = model, .file = {.path = path}};
    Arena arena = {0};
    ow_status status = context_run(&arena, error, write_files, &writer);
    discard_draft(&writer.file.draft);
    discard_draft(&writer.data.draft);
    arena_free(&arena);
    *bytes = writer.file.position + writer.data.position;
    return status;
}

/* ---- Graphs ---- */

enum {
    EXTERNAL_FROM_BYTES = 1024, /* other tools read shapes and axes only from the model itself */
    PAGE_FROM_BYTES = 1 << 20,  /* so that they can map a large weight alone */
    PAGE_BYTES = 4096,
    LINE_BYTES = 64
};

static void put_graph(ModelWriter *writer, int number, const Graph *graph);

static void put_entry(ModelWriter *writer, const char *key, const char *value) {
    int message = begin_message(writer, TENSOR_EXTERNAL);
    put_text(writer, ENTRY_KEY, key);
    put_text(writer, ENTRY_VALUE, value);
    end_message(writer, message);
}

static void put_position(ModelWriter *writer, const char *key, int64_t value) {
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRId64, value);
    put_entry(writer, key, digits);
}

static void put_location(ModelWriter *writer, size_t length) {
    static const char zeros[PAGE_BYTES];
    size_t alignment = length >= PAGE_FROM_BYTES ? PAGE_BYTES : LINE_BYTES;
    put_bytes(writer, &writer->data, (Bytes){zeros, -(size_t)writer->data.position % alignment});
    put_entry(writer, "location", writer->location);
    put_position(writer, "offset", writer->data.position);
    put_position(writer, "length", (int64_t)length);
    put_integer(writer, TENSOR_LOCATION, 1);
}

static void put_elements(ModelWriter *writer, const Weight *weight) {
    if (!weight->raw.start && (weight->listed.count || !weight->stored)) {
        put_fields(writer, weight->listed);
        return;
    }
    size_t length =
        weight->raw.start ? weight->raw.length : (size_t)(weight->count * type_size(weight->type));
    Sink *sink = writer->location && length >= EXTERNAL_FROM_BYTES ? &writer->data : &writer->file;
    if (sink == &writer->data)
        put_location(writer, length);
    else
        put_length(writer, TENSOR_RAW, length);
    if (weight->raw.start)
        put_bytes(writer, sink, weight->raw);
    else
        put_tensor(writer, sink, &weight->stored->tensor);
}

static void put_weight(ModelWriter *writer, int number, const Weight *weight, const char *name) {
    int message = begin_message(writer, number);
    for (int d = 0; d < weight->rank; d++)
        put_integer(writer, weight->values ? SPARSE_DIMS : TENSOR_DIMS, weight->shape[d]);
    if (weight->values) {
        put_weight(writer, SPARSE_VALUES, weight->values, name);
        if (weight->indices)
            put_weight(writer, SPARSE_INDICES, weight->indices, weight->indices->name);
    } else {
        put_integer(writer, TENSOR_TYPE, weight->onnx_type);
        if (*name) put_text(writer, TENSOR_NAME, name);
        put_elements(writer, weight);
    }
    put_fields(writer, weight->kept);
    end_message(writer, message);
}

static void put_attribute(ModelWriter *writer, int place, const Attribute *attribute) {
    int message = begin_message(writer, place);
    int number = attribute->kind <= ATTRIBUTE_SPARSE_TENSORS ? attribute_field(attribute->kind) : 0;
    put_text(writer, ATTRIBUTE_NAME_FIELD, attribute->name);
    if (attribute->reference) put_text(writer, ATTRIBUTE_REFERENCE_FIELD, attribute->reference);
    EACH(integer, attribute->integers) put_integer(writer, number, *integer);
    EACH(real, attribute->reals) put_real(writer, number, *real);
    EACH(text, attribute->texts) put_string(writer, number, *text);
    EACH(weight, attribute->weights) put_weight(writer, number, *weight, (*weight)->name);
    EACH(graph, attribute->graphs) put_graph(writer, number, *graph);
    if (attribute->kind) put_integer(writer, ATTRIBUTE_KIND_FIELD, attribute->kind);
    put_fields(writer, attribute->kept);
    end_message(writer, message);
}

static void put_node(ModelWriter *writer, int number, const GraphNode *node) {
    int message = begin_message(writer, number);
    EACH(value, node->inputs) put_text(writer, NODE_INPUT, *value ? (*value)->name : "");
    EACH(value, node->outputs) put_text(writer, NODE_OUTPUT, *value ? (*value)->name : "");
    if (*node->name) put_text(writer, NODE_NAME, node->name);
    put_text(writer, NODE_OP, node->op);
    EACH(attribute, node->attributes) put_attribute(writer, NODE_ATTRIBUTE, attribute);
    if (*node->domain) put_text(writer, NODE_DOMAIN, node->domain);
    if (*node->overload) put_text(writer, NODE_OVERLOAD, node->overload);
    put_fields(writer, node->kept);
    end_message(writer, message);
}

static void put_element_type(ModelWriter *writer, int onnx_type) {
    int type = begin_message(writer, INFO_TYPE);
    int tensor = begin_message(writer, TYPE_TENSOR);
    put_integer(writer, TENSOR_TYPE_ELEMENT, onnx_type);
    end_message(writer, tensor);
    end_message(writer, type);
}

static void put_declared(ModelWriter *writer, int number, const GraphValue *value,
                         const Declared *declared) {
    if (!declared) return;
    int message = begin_message(writer, number);
    put_text(writer, INFO_NAME, value->name);
    put_fields(writer, declared->kept);
    /* ONNX infers the missing type of a node's output, but not that of an initializer. */
    if (value->weight && !value->is_input && !declared->onnx_type && !declared->other_kind &&
        !declared->element)
        put_element_type(writer, value->weight->onnx_type);
    end_message(writer, message);
}

static void put_value_info(ModelWriter *writer, const GraphValue *value) {
    if (value) put_declared(writer, GRAPH_VALUE_INFO, value, value->declared);
}

static void put_graph(ModelWriter *writer, int number, const Graph *graph) {
    int message = begin_message(writer, number);
    EACH(node, graph->nodes) put_node(writer, GRAPH_NODE, *node);
    put_fields(writer, graph->kept);
    EACH(value, graph->weights)
        put_weight(writer, (*value)->weight->values ? GRAPH_SPARSE_WEIGHT : GRAPH_WEIGHT,
                   (*value)->weight, (*value)->name);
    EACH(port, graph->inputs) put_declared(writer, GRAPH_INPUT, port->value, port->declared);
    EACH(port, graph->outputs) put_declared(writer, GRAPH_OUTPUT, port->value, port->declared);
    EACH(port, graph->inputs)
        if (!port->value->weight) put_value_info(writer, port->value);
    EACH(value, graph->weights) put_value_info(writer, *value);
    EACH(node, graph->nodes)
        EACH(value, (*node)->outputs) put_value_info(writer, *value);
    end_message(writer, message);
}

/* What may hold tensors is encoded anew, as external data moves. */
static void put_function(ModelWriter *writer, const GraphFunction *function) {
    int message = begin_message(writer, MODEL_FUNCTION);
    Field field;
    for (Bytes rest = function->encoded; rest.length && take_field(&rest, &field);)
        if (field.number != FUNCTION_NODE && field.number != FUNCTION_DEFAULT)
            put_bytes(writer, &writer->file, field.whole);
    EACH(node, function->body->nodes) put_node(writer, FUNCTION_NODE, *node);
    EACH(attribute, function->defaults) put_attribute(writer, FUNCTION_DEFAULT, attribute);
    end_message(writer, message);
}

/* write_model.c */
static void put_model(ModelWriter *writer) {
    const Model *model = writer->model;
    put_integer(writer, MODEL_IR_VERSION, model->ir_version);
    put_fields(writer, model->kept);
    EACH(function, model->functions) put_function(writer, *function);
    put_graph(writer, MODEL_GRAPH, model->graph); /* last, so that a cut file is seen to be cut */
}
