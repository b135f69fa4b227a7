/* ModelProto, and the limits on a model as a whole. */
#include "base/file.h"
#include "onnx/format/onnx.h"
#include "onnx/format/reader.h"

#include <stdlib.h>
#include <string.h>

static void read_opset(const ModelReader *reader, Table *opsets, Bytes bytes) {
    const char *domain = plain_domain(find_text(reader, "OperatorSetIdProto", bytes, OPSET_DOMAIN));
    int *version = NEW(reader->context, int);
    for (Message message = open_message(reader, "OperatorSetIdProto", bytes);
         next_field(&message);) {
        if (message.field.number != OPSET_VERSION) continue;
        if ((uint64_t)field_integer(&message) > INT32_MAX) refuse_field(&message, "is no version");
        *version = (int)field_integer(&message);
    }
    *table_slot(reader->context, opsets, domain, strlen(domain)) = version;
}

static void use_opsets(ModelReader *reader, Message message, int number) {
    reader->opsets = NEW(reader->context, Table);
    while (next_field(&message))
        if (message.field.number == number)
            read_opset(reader, reader->opsets, field_bytes(&message));
}

static void declare_function(ModelReader *reader, Bytes bytes) {
    GraphFunction *function = NEW(reader->context, GraphFunction);
    function->domain = plain_domain(find_text(reader, "FunctionProto", bytes, FUNCTION_DOMAIN));
    function->name = find_text(reader, "FunctionProto", bytes, FUNCTION_NAME);
    function->overload = find_text(reader, "FunctionProto", bytes, FUNCTION_OVERLOAD);
    function->encoded = bytes;
    const void **slot = function_slot(reader, function->domain, function->name, function->overload);
    if (*slot) refuse_model(reader, "function '%s' is defined twice", function->name);
    *slot = function;
    PUSH(reader->context, reader->model->functions, function);
}

/* Of a graph, with its subgraphs and calls written out. */
typedef struct Expansion {
    int64_t nodes;
    int depth;
} Expansion;

static Expansion expand_graph(const ModelReader *reader, Table *known, const Graph *graph,
                              int depth);

static void add_inner(const ModelReader *reader, Table *known, const GraphNode *node,
                      const Graph *inner, int depth, Expansion *sum) {
    const void **slot = table_slot(reader->context, known, &inner, sizeof(const Graph *));
    if (!*slot && depth < MOST_GRAPH_DEPTH) {
        Expansion expansion = expand_graph(reader, known, inner, depth + 1);
        *slot = duplicate(reader->context, &expansion, sizeof expansion);
    }
    const Expansion *expansion = *slot;
    if (!expansion || depth + expansion->depth >= MOST_GRAPH_DEPTH)
        refuse_model(reader,
                     "at %s, a function calls itself, or functions and subgraphs are "
                     "nested more than %d deep",
                     describe_node(node).text, MOST_GRAPH_DEPTH);
    sum->nodes += expansion->nodes;
    if (expansion->depth >= sum->depth) sum->depth = expansion->depth + 1;
}

static Expansion expand_graph(const ModelReader *reader, Table *known, const Graph *graph,
                              int depth) {
    Expansion sum = {graph->nodes.count};
    EACH(node, graph->nodes) {
        if ((*node)->function)
            add_inner(reader, known, *node, (*node)->function->body, depth, &sum);
        EACH(attribute, (*node)->attributes)
            EACH(inner, attribute->graphs) add_inner(reader, known, *node, *inner, depth, &sum);
        if (sum.nodes > MOST_EXPANDED_NODES)
            refuse_model(reader,
                         "at %s, the model has more than %d nodes with its functions "
                         "written out",
                         describe_node(*node).text, MOST_EXPANDED_NODES);
    }
    return sum;
}

/* Nothing depends on it, so a malformed entry is only cut short. */
static void read_metadata(const ModelReader *reader, Bytes rest) {
    ow_metadata entry = {"", ""};
    for (Field field; rest.length && take_field(&rest, &field);) {
        if (field.wire != WIRE_BYTES) continue;
        const char *text = copy_text(reader->context, field.payload.start, field.payload.length);
        if (field.number == ENTRY_KEY) entry.key = text;
        if (field.number == ENTRY_VALUE)
            entry = (ow_metadata){entry.key, text, field.payload.length};
    }
    PUSH(reader->context, reader->model->metadata, entry);
}

/* Returns the graph's bytes. */
static Bytes read_header(ModelReader *reader, Message message) {
    Model *model = reader->model;
    Bytes graph = {0};
    while (next_field(&message)) {
        model->has_training |= message.field.number == MODEL_TRAINING;
        if (message.field.number == MODEL_METADATA && message.field.wire == WIRE_BYTES)
            read_metadata(reader, message.field.payload);
        switch (message.field.number) {
        case MODEL_IR_VERSION: model->ir_version = field_integer(&message); break;
        case MODEL_FUNCTION: declare_function(reader, field_bytes(&message)); break;
        case MODEL_GRAPH:
            if (graph.start) refuse_field(&message, "is a second graph");
            graph = field_bytes(&message);
            break;
        default: keep_field(&message, &model->kept);
        }
    }
    if (!graph.start) refuse_model(reader, "the file is cut, corrupt or not ONNX: it has no graph");
    return graph;
}

static void read_contents(ModelReader *reader, Bytes file) {
    Model *model = reader->model;
    const char *kind = foreign_kind(file.start, file.length);
    if (kind) refuse_model(reader, "it is not an ONNX model, but %s", kind);
    reader->file = file.start;
    Message fields = open_message(reader, "ModelProto", file);
    Bytes graph = read_header(reader, fields);
    use_opsets(reader, fields, MODEL_OPSET);
    if (!reader->opsets->count)
        refuse_model(reader,
                     "the file is cut, or from before IR version 3: it has no opset_import");
    const int *opset = *table_slot(reader->context, reader->opsets, "", 0);
    model->opset = opset ? *opset : 0;
    model->graph = read_graph(reader, graph);
    EACH(function, model->functions) {
        use_opsets(reader, open_message(reader, "FunctionProto", (*function)->encoded),
                   FUNCTION_OPSET);
        read_function_body(reader, *function);
    }
    expand_graph(reader, &(Table){0}, model->graph, 0);
    index_graph(reader->context, model, model->graph);
    EACH(function, model->functions) index_graph(reader->context, model, (*function)->body);
    if (model->ir_version < 4) model->ir_version = 4;
}

typedef struct Origin {
    Model *model;
    const char *path; /* or NULL */
    Bytes bytes;
} Origin;

static void read_origin(Context *context, void *state) {
    const Origin *origin = state;
    ModelReader reader = {.context = context, .model = origin->model};
    origin->model->path = format_text(context, "%s", origin->path ? origin->path : "<bytes>");
    read_contents(&reader, origin->path ? map_model_file(&reader, origin->path)
                                        : copy_model_bytes(&reader, origin->bytes));
}

static ow_status read_from(Origin origin, Model **model, ow_error *error) {
    *model = NULL;
    origin.model = calloc(1, sizeof *origin.model);
    if (!origin.model) return fail_to_allocate(error, sizeof *origin.model);
    ow_status status = context_run(&origin.model->arena, error, read_origin, &origin);
    if (status == OW_OK)
        *model = origin.model;
    else
        free_model(origin.model);
    return status;
}

ow_status read_model(const char *path, Model **model, ow_error *error) {
    return read_from((Origin){.path = path}, model, error);
}

ow_status read_model_bytes(Bytes bytes, Model **model, ow_error *error) {
    return read_from((Origin){.bytes = bytes}, model, error);
}
