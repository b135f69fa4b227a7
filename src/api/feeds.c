/* The tensors that a model is run on. */
#include "api/model.h"
#include "base/layout.h"
#include "base/scalar.h"
#include "lang/advice.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct Feeding {
    Context *context;
    Runner *runner;
    const Graph *graph;
    const ow_argument *feeds;
    int count;
    Table ports;        /* by name */
    Table sizes;        /* by name: where each was first seen */
    SharedTensor *made; /* the latest, until it is written */
} Feeding;

typedef struct BoundSize {
    int64_t extent;
    const char *input;
} BoundSize;

static const char *show_declared(Context *context, const Declared *declared) {
    Text text = text_new(context);
    text_add(&text, "%s", declared->type ? ow_type_name(declared->type) : "a tensor");
    for (int d = 0; d < declared->shape.count; d++) {
        Dimension dimension = declared->shape.items[d];
        text_add(&text, d ? ", " : "[");
        if (dimension.extent >= 0)
            text_add(&text, "%" PRId64, dimension.extent);
        else
            text_add(&text, "%s", dimension.name ? dimension.name : "?");
    }
    if (declared->has_shape) text_add(&text, declared->shape.count ? "]" : "[]");
    return text.bytes;
}

static _Noreturn void refuse_name(const Feeding *feeding, const char *name) {
    Suggestion suggestion = {name};
    Text names = text_new(feeding->context);
    EACH(port, feeding->graph->inputs) {
        consider_name(&suggestion, port->value->name);
        text_add(&names, "%s%s", names.length ? ", " : "", port->value->name);
    }
    if (suggestion.closest)
        raise_error(feeding->context, OW_ERR_ARGUMENT,
                    "the model has no input '%s'; did you mean %s?", name, suggestion.closest);
    raise_error(feeding->context, OW_ERR_ARGUMENT, "the model has no input '%s'; it has: %s", name,
                names.length ? names.bytes : "none");
}

static const void **port_slot(Feeding *feeding, const char *name) {
    return table_slot(feeding->context, &feeding->ports, name, strlen(name));
}

static const Port *port_for(Feeding *feeding, const ow_argument *feed, int *next) {
    PortList inputs = feeding->graph->inputs;
    if (feed->name) {
        const Port *port = *port_slot(feeding, feed->name);
        if (!port) refuse_name(feeding, feed->name);
        return port;
    }
    while (*next < inputs.count && inputs.items[*next].value->weight) ++*next;
    if (*next == inputs.count)
        raise_error(feeding->context, OW_ERR_ARGUMENT,
                    "there are more feeds than the model has inputs");
    return &inputs.items[(*next)++];
}

static void create_like(Feeding *feeding, ow_type type, const ow_tensor *like) {
    raise_unless_ok(feeding->context, shared_create(type, like->rank, like->shape, &feeding->made,
                                                    feeding->context->error));
}

static void convert_numbers(Feeding *feeding, const Port *port, const ow_tensor *numbers) {
    ow_type type = port->declared->type ? port->declared->type : numbers->type;
    create_like(feeding, type, numbers);
    for (int64_t i = 0, count = span_of(numbers).count; i < count; i++) {
        Number number = {numbers->type, scalar_load(numbers->type, tensor_element(numbers, i))};
        if (!number_fits(number, type))
            raise_error(feeding->context, OW_ERR_TYPE,
                        "the input '%s' has the value %s, which does not fit %s", port->value->name,
                        describe_number(number).text, ow_type_name(type));
        scalar_store(type, tensor_element(&feeding->made->tensor, i),
                     scalar_cast(number.type, type, number.bits));
    }
}

static void copy_to_twin(Feeding *feeding, const ow_tensor *tensor) {
    Context *context = feeding->context;
    ow_tensor twin;
    create_like(feeding, tensor->type, tensor);
    feeding->made->whereabouts = UNWRITTEN;
    raise_unless_ok(context, shared_on_device(feeding->made, feeding->runner->machine->place, true,
                                              &twin, context->error));
    raise_unless_ok(context, ow_assign(&twin, tensor, context->error));
}

static void accept_tensor(Feeding *feeding, const Port *port, const ow_argument *feed) {
    Context *context = feeding->context;
    const ow_tensor *tensor = feed->as.tensor;
    const char *name = format_text(context, "the input '%s'", port->value->name);
    raise_unless_ok(context, tensor_check_readable(tensor, name, context->error));
    if (tensor->device != OW_CPU) {
        copy_to_twin(feeding, tensor);
    } else if (feed->kind == OW_ARGUMENT_LITERAL) {
        convert_numbers(feeding, port, tensor);
    } else {
        raise_unless_ok(context, shared_view(NULL, tensor, &feeding->made, context->error));
    }
}

static void accept_feed(Feeding *feeding, const Port *port, const ow_argument *feed) {
    static const ow_type number_types[] = {[OW_ARGUMENT_INTEGER] = OW_I64,
                                           [OW_ARGUMENT_UNSIGNED] = OW_U64,
                                           [OW_ARGUMENT_REAL] = OW_F64};
    if ((unsigned)feed->kind >= OW_ARGUMENT_TYPE)
        raise_error(feeding->context, OW_ERR_ARGUMENT, "the input '%s' takes a tensor or a number",
                    port->value->name);
    if (feed->kind < OW_ARGUMENT_INTEGER) {
        accept_tensor(feeding, port, feed);
        return;
    }
    ow_tensor number = ow_tensor_view((void *)&feed->as, number_types[feed->kind], 0, NULL);
    convert_numbers(feeding, port, &number);
}

/* A name is only a hint: exporters give one name to sizes that may well differ. */
static void bind_named_size(Feeding *feeding, const char *name, BoundSize size) {
    const void **slot = table_slot(feeding->context, &feeding->sizes, name, strlen(name));
    if (!*slot) *slot = duplicate(feeding->context, &size, sizeof size);
    const BoundSize *first = *slot;
    char *note = feeding->runner->disagreement;
    if (first->extent != size.extent && !*note)
        snprintf(note, sizeof feeding->runner->disagreement,
                 "%.60s is %" PRId64 " in the input '%.60s', but %" PRId64 " in '%.60s'", name,
                 size.extent, size.input, first->extent, first->input);
}

static void check_feed(Feeding *feeding, const Port *port, const ow_tensor *tensor) {
    const Declared *declared = port->declared;
    bool has_type = !declared->type || declared->type == tensor->type;
    bool has_shape = !declared->has_shape || declared->shape.count == tensor->rank;
    for (int d = 0; has_shape && d < declared->shape.count; d++)
        has_shape = declared->shape.items[d].extent < 0 ||
                    declared->shape.items[d].extent == tensor->shape[d];
    if (!has_type || !has_shape)
        raise_error(feeding->context, has_type ? OW_ERR_SHAPE : OW_ERR_TYPE,
                    "the input '%s' is %s, but must be %s", port->value->name,
                    describe_tensor(tensor).text, show_declared(feeding->context, declared));
    for (int d = 0; d < declared->shape.count; d++)
        if (declared->shape.items[d].name)
            bind_named_size(feeding, declared->shape.items[d].name,
                            (BoundSize){tensor->shape[d], port->value->name});
}

static bool is_fed(const Runner *runner, const GraphValue *value) {
    return value->id < runner->slot_count && runner->slots[value->id];
}

static void feed_all(Context *context, void *state) {
    Feeding *feeding = state;
    feeding->context = context;
    EACH(port, feeding->graph->inputs) *port_slot(feeding, port->value->name) = port;
    for (int i = 0, next = 0; i < feeding->count; i++) {
        const ow_argument *feed = &feeding->feeds[i];
        const Port *port = port_for(feeding, feed, &next);
        if (feed->kind <= OW_ARGUMENT_LITERAL && !feed->as.tensor) continue;
        if (is_fed(feeding->runner, port->value))
            raise_error(context, OW_ERR_ARGUMENT, "the input '%s' is given twice",
                        port->value->name);
        accept_feed(feeding, port, feed);
        check_feed(feeding, port, &feeding->made->tensor);
        raise_unless_ok(context, write_value(feeding->runner, port->value, feeding->made));
        shared_release(feeding->made);
        feeding->made = NULL;
    }
    EACH(port, feeding->graph->inputs)
        if (!is_fed(feeding->runner, port->value) && !port->value->weight)
            raise_error(context, OW_ERR_ARGUMENT, "the input '%s' is missing; it must be %s",
                        port->value->name, show_declared(context, port->declared));
}

ow_status write_feeds(Runner *runner, const Graph *graph, const ow_argument *feeds, int count) {
    Feeding feeding = {.runner = runner, .graph = graph, .feeds = feeds, .count = count};
    Arena arena = {0};
    ow_status status = context_run(&arena, runner->error, feed_all, &feeding);
    shared_release(feeding.made);
    arena_free(&arena);
    return status;
}
