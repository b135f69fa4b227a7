/* From a caller's arguments to the first call of a model's regions. */
#include "api/model.h"

#include "base/layout.h"
#include "base/scalar.h"
#include "call/module.h"
#include "lang/advice.h"
#include "runtime/owned.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct Feeding {
    Context *context;
    Feeds *feeds;
    const Graph *graph;
    bool needs_data;
} Feeding;

/* ---- Matching arguments to inputs ---- */

static const char *show_declared(Context *context, const Declared *declared) {
    Text text = text_new(context);
    const char *type = declared->type ? ow_type_name(declared->type) : "a tensor";
    text_add(&text, "%s", declared->is_string ? "string" : type);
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

int find_port(Context *context, PortList ports, const char *kind, const char *name,
              int first_tried) {
    for (int tried = 0; tried < ports.count; tried++) {
        int position = (first_tried + tried) % ports.count;
        if (same_text(ports.items[position].value->name, name)) return position;
    }
    Suggestion suggestion = {name};
    Text names = text_new(context);
    EACH(port, ports) {
        consider_name(&suggestion, port->value->name);
        text_add(&names, "%s%s", names.length ? ", " : "", port->value->name);
    }
    if (suggestion.closest)
        raise_error(context, OW_ERR_ARGUMENT, "the model has no %s '%s'; did you mean %s?", kind,
                    name, suggestion.closest);
    raise_error(context, OW_ERR_ARGUMENT, "the model has no %s '%s'; it has: %s", kind, name,
                names.length ? names.bytes : "none");
}

static const Carried *carried_at(const Feeding *feeding, int position) {
    return feeding->feeds->carry ? feeding->feeds->carry->by_input[position] : NULL;
}

static bool must_be_fed(const Feeding *feeding, int position) {
    Port port = feeding->graph->inputs.items[position];
    return !port.value->weight && !port.declared->is_optional && !carried_at(feeding, position);
}

/* The search for a name starts after the last one, as feeds mostly come in order. */
static int position_for(const Feeding *feeding, const ow_argument *feed, int *next,
                        int *last_named) {
    PortList inputs = feeding->graph->inputs;
    if (feed->name)
        return *last_named =
                   find_port(feeding->context, inputs, "input", feed->name, *last_named + 1);
    while (*next < inputs.count && !must_be_fed(feeding, *next)) ++*next;
    if (*next == inputs.count)
        raise_error(feeding->context, OW_ERR_ARGUMENT,
                    "there are more feeds than the model has inputs");
    return (*next)++;
}

static ow_tensor *new_copy(const Feeding *feeding, Location location, ow_type type,
                           const ow_tensor *like) {
    ow_tensor *copy = NEW(feeding->context, ow_tensor);
    PUSH(feeding->context, feeding->feeds->copies, copy);
    raise_unless_ok(feeding->context, create_at(location, type, like->rank, like->shape, copy,
                                                feeding->context->error));
    return copy;
}

static const ow_tensor *convert_numbers(const Feeding *feeding, const Port *port,
                                        const ow_tensor *numbers) {
    ow_type type = port->declared->type ? port->declared->type : numbers->type;
    ow_tensor *copy = new_copy(feeding, (Location){0}, type, numbers);
    for (int64_t i = 0, count = span_of(numbers).count; i < count; i++) {
        Number number = {numbers->type, scalar_load(numbers->type, tensor_element(numbers, i))};
        if (!number_fits(number, type))
            raise_error(feeding->context, OW_ERR_TYPE,
                        "the input '%s' has the value %s, which does not fit %s", port->value->name,
                        describe_number(number).text, ow_type_name(type));
        scalar_store(type, tensor_element(copy, i), scalar_cast(number.type, type, number.bits));
    }
    return copy;
}

static const ow_tensor *accept_tensor(const Feeding *feeding, const Port *port,
                                      const ow_argument *feed) {
    Context *context = feeding->context;
    const ow_tensor *tensor = feed->as.tensor;
    bool is_literal = feed->kind == OW_ARGUMENT_LITERAL && tensor->device == OW_CPU;
    char name[256];
    snprintf(name, sizeof name, "the input '%.200s'", port->value->name);
    raise_unless_ok(context, feeding->needs_data || is_literal
                                 ? tensor_check_readable(tensor, name, context->error)
                                 : tensor_check(tensor, name, &(Span){0}, context->error));
    raise_unless_ok(context, check_owner(tensor, name, context->error));
    return is_literal ? convert_numbers(feeding, port, tensor) : tensor;
}

static const ow_tensor *accept_feed(const Feeding *feeding, const Port *port,
                                    const ow_argument *feed) {
    static const ow_type number_types[] = {[OW_ARGUMENT_INTEGER] = OW_I64,
                                           [OW_ARGUMENT_UNSIGNED] = OW_U64,
                                           [OW_ARGUMENT_REAL] = OW_F64};
    if ((unsigned)feed->kind >= OW_ARGUMENT_TYPE)
        raise_error(feeding->context, OW_ERR_ARGUMENT, "the input '%s' takes a tensor or a number",
                    port->value->name);
    if (feed->kind < OW_ARGUMENT_INTEGER) return accept_tensor(feeding, port, feed);
    ow_tensor number = ow_tensor_view((void *)&feed->as, number_types[feed->kind], 0, NULL);
    return convert_numbers(feeding, port, &number);
}

void check_feed(Context *context, const Port *port, const ow_tensor *tensor) {
    const Declared *declared = port->declared;
    bool has_type = !declared->type || declared->type == tensor->type;
    bool has_shape = !declared->has_shape || declared->shape.count == tensor->rank;
    for (int d = 0; has_shape && d < declared->shape.count; d++)
        has_shape = declared->shape.items[d].extent < 0 ||
                    declared->shape.items[d].extent == tensor->shape[d];
    if (has_type && has_shape) return;
    const char *given = format_text(context, "%s", describe_tensor(tensor).text);
    if (has_type && declared->is_string)
        given = format_text(context, "string%s", strchr(given, '['));
    raise_error(context, has_type ? OW_ERR_SHAPE : OW_ERR_TYPE,
                "the input '%s' is %s, but must be %s%s", port->value->name, given,
                show_declared(context, declared),
                !has_type && declared->is_string ? ", as i32 codes" : "");
}

static void match_feeds(const Feeding *feeding) {
    Context *context = feeding->context;
    Feeds *feeds = feeding->feeds;
    PortList inputs = feeding->graph->inputs;
    feeds->by_input = NEW_ARRAY(context, const ow_tensor *, inputs.count);
    for (int i = 0, next = 0, last_named = -1; i < feeds->argument_count; i++) {
        const ow_argument *feed = &feeds->arguments[i];
        int position = position_for(feeding, feed, &next, &last_named);
        const Port *port = &inputs.items[position];
        if (feed->kind <= OW_ARGUMENT_LITERAL && !feed->as.tensor) continue;
        if (feeds->by_input[position])
            raise_error(context, OW_ERR_ARGUMENT, "the input '%s' is given twice",
                        port->value->name);
        if (carried_at(feeding, position) && has_started(feeds->state))
            raise_error(context, OW_ERR_ARGUMENT,
                        "the state carries the input '%s', which only its first run may feed; "
                        "reset it to start again",
                        port->value->name);
        feeds->by_input[position] = accept_feed(feeding, port, feed);
        check_feed(context, port, feeds->by_input[position]);
    }
    EACH(port, inputs)
        if (!feeds->by_input[port - inputs.items] &&
            must_be_fed(feeding, (int)(port - inputs.items)))
            raise_error(context, OW_ERR_ARGUMENT, "the input '%s' is missing; it must be %s",
                        port->value->name, show_declared(context, port->declared));
}

/* ---- The first region ---- */

/* A kind of run: for each feed its type, its rank and the output that is carried to it, and for
 * each free extent the number of its symbol. The positions of the outputs come last. */
typedef struct Entrance {
    struct Entrance *next;
    Region *region;
    int length;
    int key[];
} Entrance;

static const char *input_name(const Feeding *feeding, int position) {
    return feeding->graph->inputs.items[position].value->name;
}

/* A name is only a hint: exporters give one name to sizes that may well differ. So extents are one
 * symbol if they have the same name and are equal in this run. */
static int symbol_for(const Feeding *feeding, FedSizeList *sizes, FedSize size) {
    char *note = feeding->feeds->disagreement;
    for (int i = 0; size.name && i < sizes->count; i++) {
        const FedSize *earlier = &sizes->items[i];
        if (!earlier->name || !same_text(earlier->name, size.name)) continue;
        if (earlier->extent == size.extent) return i;
        if (*note) continue;
        snprintf(note, sizeof feeding->feeds->disagreement,
                 "%.60s is %" PRId64 " in the input '%.60s', but %" PRId64 " in '%.60s'", size.name,
                 size.extent, input_name(feeding, size.input), earlier->extent,
                 input_name(feeding, earlier->input));
    }
    PUSH(feeding->context, *sizes, size);
    return sizes->count - 1;
}

static IntList describe_feeds(const Feeding *feeding, FedSizeList *sizes) {
    IntList key = {0};
    for (int i = 0; i < feeding->graph->inputs.count; i++) {
        const Declared *declared = feeding->graph->inputs.items[i].declared;
        const ow_tensor *tensor = feeding->feeds->by_input[i];
        PUSH(feeding->context, key, tensor ? (int)tensor->type : OW_AUTO);
        PUSH(feeding->context, key, tensor ? tensor->rank : 0);
        const Carried *carried = carried_at(feeding, i);
        PUSH(feeding->context, key, carried ? carried->output : -1);
        for (int d = 0; tensor && d < tensor->rank; d++) {
            Dimension given = declared->has_shape ? declared->shape.items[d] : (Dimension){-1};
            FedSize size = {name_in_state(carried, d, given.name), tensor->shape[d], i, d};
            bool is_fixed = given.extent >= 0 || (carried && carried->first[d].is_fixed &&
                                                  carried->first[d].extent == size.extent);
            PUSH(feeding->context, key, is_fixed ? -1 : symbol_for(feeding, sizes, size));
        }
    }
    EACH(position, feeding->feeds->outputs) PUSH(feeding->context, key, *position);
    return key;
}

/* Each has a name of its own. */
static const char **name_symbols(const Feeding *feeding, FedSizeList sizes) {
    Context *context = feeding->context;
    const char **names = NEW_ARRAY(context, const char *, sizes.count);
    Table taken = {0};
    for (int i = 0; i < sizes.count; i++) {
        FedSize size = sizes.items[i];
        const char *name = size.name ? size.name
                                     : format_text(context, "%s.shape[%d]",
                                                   input_name(feeding, size.input), size.dimension);
        const void **slot;
        while (*(slot = table_slot(context, &taken, name, strlen(name))))
            name = format_text(context, "%s'", name);
        *slot = names[i] = name;
    }
    return names;
}

static Region *add_entrance(const Feeding *feeding, IntList key, FedSizeList sizes) {
    Context *context = feeding->context;
    ow_model *model = feeding->feeds->model;
    const char **names = name_symbols(feeding, sizes);
    int count = feeding->graph->inputs.count;
    Shaped *inputs = NEW_ARRAY(context, Shaped, count);
    const int *next = key.items;
    for (int i = 0; i < count; i++) {
        inputs[i] = (Shaped){input_name(feeding, i), (ow_type)next[0], next[1]};
        inputs[i].carried = carried_at(feeding, i);
        next += 3;
        for (int d = 0; d < inputs[i].rank; d++, next++)
            inputs[i].shape[d] =
                (Dimension){feeding->feeds->by_input[i]->shape[d], *next < 0 ? NULL : names[*next]};
    }
    Region *region =
        first_region(context, &model->network, inputs, count, &feeding->feeds->outputs);
    size_t key_bytes = sizeof(int) * (size_t)key.count;
    Entrance *entrance = malloc(sizeof *entrance + key_bytes);
    if (!entrance) pass_on(context, fail_to_allocate(context->error, sizeof *entrance + key_bytes));
    *entrance = (Entrance){model->entrances, region, key.count};
    for (int i = 0; i < key.count; i++) entrance->key[i] = key.items[i];
    while (!atomic_compare_exchange_weak(&model->entrances, &entrance->next, entrance)) continue;
    return region;
}

static bool has_key(const Entrance *entrance, IntList key) {
    return entrance->length == key.count &&
           (!key.count || memcmp(entrance->key, key.items, sizeof(int) * (size_t)key.count) == 0);
}

static void find_region(const Feeding *feeding) {
    Feeds *feeds = feeding->feeds;
    FedSizeList sizes = {0};
    IntList key = describe_feeds(feeding, &sizes);
    const Entrance *entrance = feeds->model->entrances;
    while (entrance && !has_key(entrance, key)) entrance = entrance->next;
    feeds->region = entrance ? entrance->region : add_entrance(feeding, key, sizes);
    int64_t *symbol = feeds->symbols = NEW_ARRAY(feeding->context, int64_t, sizes.count + 1);
    if (feeds->region->sizes.count > sizes.count) *symbol++ = feeds->capacity;
    feeds->sizes = sizes;
    EACH(size, sizes) *symbol++ = size->extent;
}

void free_entrances(ow_model *model) {
    for (Entrance *entrance; (entrance = model->entrances); free(entrance))
        model->entrances = entrance->next;
}

/* ---- Operands ---- */

/* That of the first feed on a device, or else that of the settings. */
static ow_status find_location(Feeds *feeds, ow_error *error) {
    for (int i = 0; i < feeds->argument_count; i++) {
        const ow_argument *feed = &feeds->arguments[i];
        const ow_tensor *tensor = feed->kind <= OW_ARGUMENT_LITERAL ? feed->as.tensor : NULL;
        if (tensor && tensor->device != OW_CPU)
            return open_location(tensor->device, tensor->device_index, &feeds->location, error);
    }
    Device *chosen;
    TRY(device_for_host_tensors(&chosen, error));
    feeds->location = location_on(chosen);
    feeds->are_on_host = true;
    return OW_OK;
}

/* A kernel is faster, but no cache can be filled ahead with one for each layout. So the plain copy
 * stands in where there is none, and takes what is too small to be worth compiling for. */
static ow_status copy_on_host(const ow_tensor *target, const ow_tensor *source, ow_error *error) {
    enum { FEWEST_FOR_A_KERNEL = 4096 }; /* elements */
    bool lacks_kernels = true;
    if (span_of(source).count >= FEWEST_FOR_A_KERNEL) {
        ow_module *module;
        ow_operator *assign;
        TRY(ow_standard_module(&module, error));
        TRY(ow_operator_find(module, "assign", &assign, error));
        ow_argument arguments[] = {ow_arg_tensor(NULL, target), ow_arg_tensor(NULL, source)};
        TRY(call_if_compiled(assign, arguments, COUNT_OF(arguments), &lacks_kernels, error));
    }
    if (lacks_kernels) copy_elements(target, source);
    return OW_OK;
}

ow_status copy_tensor(const ow_tensor *target, const ow_tensor *source, ow_error *error) {
    if (!span_of(target).count) return OW_OK;
    bool is_on_host = target->device == OW_CPU && source->device == OW_CPU;
    return (is_on_host ? copy_on_host : ow_assign)(target, source, error);
}

/* As run_region() takes it. */
static const ow_tensor *as_operand(const Feeding *feeding, const ow_tensor *tensor) {
    Location location = tensor->device == OW_CPU ? (Location){0} : feeding->feeds->location;
    if (suits_kernels(tensor, location)) return tensor;
    ow_tensor *copy = new_copy(feeding, location, tensor->type, tensor);
    raise_unless_ok(feeding->context, copy_tensor(copy, tensor, feeding->context->error));
    return copy;
}

/* A seeded model counts its runs. The random operators mix the bits. */
static void draw_seed(const Feeding *feeding) {
    Feeds *feeds = feeding->feeds;
    feeds->has_seed = true;
    if (feeds->model->has_seed)
        feeds->seed = atomic_fetch_add(&feeds->model->next_seed, UINT64_C(0x9E3779B97F4A7C15));
    else if (getentropy(&feeds->seed, sizeof feeds->seed) != 0)
        raise_error(feeding->context, OW_ERR_FILE,
                    "the system gives no random numbers; set a seed");
}

static void list_operands(const Feeding *feeding) {
    Feeds *feeds = feeding->feeds;
    ow_tensor *operand = feeds->operands =
        NEW_ARRAY(feeding->context, ow_tensor, feeds->region->operand_count);
    for (int i = 0; i < feeding->graph->inputs.count; i++) {
        const ow_tensor *tensor = feeds->by_input[i];
        if (tensor && feeding->needs_data)
            tensor =
                carried_at(feeding, i) ? carried_operand(feeds, i) : as_operand(feeding, tensor);
        if (tensor) *operand++ = *tensor;
    }
    if (!feeds->model->network.flat.seed) return;
    if (feeding->needs_data && !feeds->has_seed) draw_seed(feeding);
    *operand = ow_tensor_view(&feeds->seed, OW_U64, 0, NULL);
}

static void feed_all(Context *context, void *state) {
    Feeding *feeding = state;
    Feeds *feeds = feeding->feeds;
    feeding->context = context;
    match_feeds(feeding);
    choose_outputs(context, feeds);
    if (feeding->needs_data) {
        raise_unless_ok(context, find_location(feeds, context->error));
        raise_unless_ok(context, refuse_in_capture(feeds->location.device, feeds->location.stream,
                                                   "run a model", context->error));
    }
    if (feeds->state) supply_carried(context, feeds);
    find_region(feeding);
    list_operands(feeding);
}

ow_status accept_feeds(Feeds *feeds, bool need_data, ow_error *error) {
    Feeding feeding = {NULL, feeds, feeds->model->model->graph, need_data};
    return context_run(&feeds->arena, error, feed_all, &feeding);
}

void release_feeds(Feeds *feeds) {
    EACH(copy, feeds->copies) ow_tensor_release(*copy);
    for (int i = 0; feeds->results && i < feeds->outputs.count; i++)
        ow_tensor_release(&feeds->results[i]);
    arena_free(&feeds->arena);
}
