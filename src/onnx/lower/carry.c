/* Finds out which of a state's tensors are caches, and what shape each starts with. Declarations
 * say too little of that, so it infers the graph with symbols, and sees what becomes of them:
 *
 *     past: f32[batch, 3, n, width]            a cache along axis 2, which starts as
 *     present = Concat(past, f32[batch, 3, tokens, 64])   ->    f32[the feeds' batch, 3, 0, 64]
 *
 * A wrong guess makes no result wrong: welding decides what is extended in place, and a first run
 * checks the shapes like those of any feeds. */
#include "onnx/lower/carry.h"

#include "onnx/infer/infer.h"

typedef struct Study {
    Inference inference;
    const Graph *graph;
    Carry *carry;
    Table lengths; /* by the id of a total: the name for the length of its caches */
} Study;

static Array *input_array(Study *study, int position) {
    return inferred(&study->inference, study->graph->inputs.items[position].value);
}

static const char *name_at(Port port, int axis) {
    return axis < port.declared->shape.count ? port.declared->shape.items[axis].name : NULL;
}

/* Exporters merge the first step and the later ones with an If, of which one side has no past. */
static void find_growers(Study *study, Carried *carried, const GraphValue *value,
                         const Array *past) {
    const GraphNode *node = value->producer;
    if (node_is(node, "If") && check_form(node, &(ow_error){0}) == OW_OK) {
        int position = 0;
        while (node_output(node, position) != value) position++;
        EACH(attribute, node->attributes)
            EACH(branch, attribute->graphs)
                if (position < (*branch)->outputs.count)
                    find_growers(study, carried, (*branch)->outputs.items[position].value, past);
        return;
    }
    const Array *array = inferred(&study->inference, value);
    if (!array || !array->cache || array->cache->buffer != past->cache->buffer) return;
    if (carried->cache_axis < 0) carried->cache_axis = array->cache->axis;
    EACH(grower, array->cache->growers) PUSH(study->inference.context, carried->growers, *grower);
}

/* Whether the size is a constant, or an extent of an input that is fed. */
static bool is_given(Study *study, const Size *size, FirstExtent *first) {
    if (size_is_constant(size)) {
        *first = (FirstExtent){size->hint, -1};
        return true;
    }
    for (int i = 0; i < study->graph->inputs.count; i++) {
        const Array *feed = study->carry->by_input[i] ? NULL : input_array(study, i);
        int axis = feed ? list_position(feed->shape, size) : -1;
        if (axis < 0) continue;
        *first = (FirstExtent){1, i, axis};
        return true;
    }
    return false;
}

static bool must_equal_given(Study *study, const Size *size, FirstExtent *first) {
    bool is_found = is_given(study, size, first);
    SizeList pairs = study->inference.symbols.agreed;
    for (int i = 0; !is_found && i < pairs.count; i++)
        is_found = pairs.items[i] == size && is_given(study, pairs.items[i ^ 1], first);
    first->is_fixed = is_found && first->input < 0;
    return is_found;
}

static bool mentions(const Size *size, const Size *symbol) {
    EACH(term, size->terms) {
        EACH(factor, term->factors) {
            const Size *atom = *factor;
            if (atom == symbol ||
                (atom->right && (mentions(atom->left, symbol) || mentions(atom->right, symbol))))
                return true;
        }
    }
    return false;
}

/* That of the first feed with a free leading extent. */
static FirstExtent batch_of_feeds(Study *study) {
    for (int i = 0; i < study->graph->inputs.count; i++) {
        const Array *feed = study->carry->by_input[i] ? NULL : input_array(study, i);
        if (feed && rank_of(feed) && !size_is_constant(feed->shape.items[0]))
            return (FirstExtent){1, i, 0};
    }
    return (FirstExtent){1, -1};
}

/* Returns whether it grows. Where inference tells nothing, a tensor's first free axis is taken for
 * the batch, and a later one grows if the output has another name for it. */
static bool find_first_extent(Study *study, Carried *carried, const Array *input, int axis) {
    Port from = study->graph->outputs.items[carried->output];
    const Array *output = inferred(&study->inference, from.value);
    const Size *before = input->shape.items[axis];
    const Size *after = output && axis < rank_of(output) ? output->shape.items[axis] : before;
    FirstExtent *first = &carried->first[axis];
    *first = (FirstExtent){0, -1};
    if (axis == carried->cache_axis && !size_is_constant(before)) return true;
    if (must_equal_given(study, before, first)) return false;
    if (after != before && mentions(after, before)) return true;
    if (is_given(study, after, first)) return false;
    FirstExtent batch = batch_of_feeds(study);
    bool is_batch = batch.input >= 0;
    for (int d = 0; d < axis; d++) is_batch &= size_is_constant(input->shape.items[d]);
    const char *name = name_at(study->graph->inputs.items[carried->input], axis);
    const char *next_name = name_at(from, axis);
    if (!is_batch && name && next_name && !same_text(name, next_name)) return true;
    *first = is_batch ? batch : (FirstExtent){1, -1};
    return false;
}

/* GroupQueryAttention is told its cache's length, which is mostly that of the mask. Caches that are
 * told the same get one name for it, which spares a build the variants in which they differ. */
static void note_total(Study *study, Carried *carried) {
    enum { TOTAL_SEQUENCE_LENGTH = 6 };
    const GraphNode *grower = carried->growers.count == 1 ? carried->growers.items[0] : NULL;
    if (!node_is_named(grower, "GroupQueryAttention")) return;
    const GraphValue *total = node_input(grower, TOTAL_SEQUENCE_LENGTH);
    while (node_is(total->producer, "Cast")) total = node_input(total->producer, 0);
    const void **name =
        table_slot(study->inference.context, &study->lengths, &total->id, sizeof total->id);
    if (!*name) *name = name_at(study->graph->inputs.items[carried->input], carried->cache_axis);
    carried->length_name = *name;
    const Array *array = inferred(&study->inference, total);
    FirstExtent fed;
    if (array->elements && is_given(study, array->elements[0], &fed) && fed.input >= 0)
        study->carry->growing[fed.input] |= UINT32_C(1) << fed.axis;
}

/* A mask grows with the cache. Mostly only the name of its extent tells: "total", or "past + 1". */
static void note_growth(Study *study, const Carried *carried, int axis) {
    PortList inputs = study->graph->inputs;
    const char *past = name_at(inputs.items[carried->input], axis);
    const char *present = name_at(study->graph->outputs.items[carried->output], axis);
    study->carry->growing[carried->input] |= UINT32_C(1) << axis;
    for (int i = 0; i < inputs.count; i++) {
        for (int d = 0; d < inputs.items[i].declared->shape.count; d++) {
            const char *name = name_at(inputs.items[i], d);
            const char *spaced = format_text(study->inference.context, " %s ", name ? name : "");
            if (name && ((present && same_text(name, present)) || (past && has_word(spaced, past))))
                study->carry->growing[i] |= UINT32_C(1) << d;
        }
    }
}

static void keep_growers(Context *context, void *state) {
    Carry *carry = state;
    EACH(carried, carry->tensors)
        carried->growers.items = duplicate(context, carried->growers.items,
                                           sizeof(GraphNode *) * (size_t)carried->growers.count);
}

static void study_tensors(Context *context, void *state) {
    Study *study = state;
    Carry *carry = study->carry;
    study->inference.context = study->inference.symbols.ir.context = context;
    infer_inputs(&study->inference, study->graph);
    EACH(carried, carry->tensors) {
        Array *input = input_array(study, carried->input);
        if (!input) continue;
        StateCache cache = {NEW(context, Buffer), -1}; /* a buffer only to tell its extensions by */
        input->cache = duplicate(context, &cache, sizeof cache);
    }
    EACH(node, study->graph->nodes) infer_node(&study->inference, *node);
    EACH(carried, carry->tensors) {
        const Array *input = input_array(study, carried->input);
        const GraphValue *output = study->graph->outputs.items[carried->output].value;
        carried->cache_axis = -1;
        if (input) find_growers(study, carried, output, input);
        carry->has_caches |= is_cache(carried);
        note_total(study, carried);
        for (int d = 0; input && d < rank_of(input); d++)
            if (find_first_extent(study, carried, input, d)) note_growth(study, carried, d);
    }
}

void study_carry(Context *context, const Graph *graph, Carry *carry) {
    carry->by_input = NEW_ARRAY(context, const Carried *, graph->inputs.count);
    carry->by_output = NEW_ARRAY(context, const Carried *, graph->outputs.count);
    carry->growing = NEW_ARRAY(context, uint32_t, graph->inputs.count);
    EACH(carried, carry->tensors)
        carry->by_input[carried->input] = carry->by_output[carried->output] = carried;
    Study study = {.graph = graph, carry};
    Arena arena = {0};
    ow_status status = context_run(&arena, context->error, study_tensors, &study);
    if (status == OW_OK) status = context_run(context->arena, context->error, keep_growers, carry);
    arena_free(&arena);
    raise_unless_ok(context, status);
}

int64_t extent_in_step(const Carry *carry, int input, int axis, int64_t length) {
    if (grows(carry, input, axis)) return carry->by_input[input] ? length : length + 1;
    return -1;
}
