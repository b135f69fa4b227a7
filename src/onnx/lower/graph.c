/* Welds the nodes that the outputs still need, in the graph's order, until all are done or one has
 * to read what this region computes. Then it hands on the values that the rest needs. Those that
 * follow from weights alone are made again instead, so that they stay constants.
 *
 * What is made of small constants is evaluated on the way, as it may steer later nodes. */
#include "ir/bounds.h"
#include "onnx/infer/apply.h"
#include "onnx/lower/weld.h"
#include "onnx/trace/sequence.h"

enum {
    MOST_EVALUATED_BYTES = 4096,
    MOST_OWN_OPERATIONS = 1 << 20 /* a user's operator may do any amount of work on little */
};

/* ---- Values ---- */

static ValueFacts *facts_of(const Weld *weld, const GraphValue *value) {
    return &weld->facts[value->id];
}

static Array *array_so_far(const Weld *weld, const GraphValue *value) {
    return value ? weld->inference.arrays.items[value->id] : NULL;
}

Array *array_of(Weld *weld, const GraphValue *value) {
    Array *array = array_so_far(weld, value);
    if (array || !value) return array;
    if (!value->weight) refuse(&weld->trace, OW_ERR_MODEL, "'%s' has no value", value->name);
    array = array_of_weight(&weld->trace, value->weight);
    facts_of(weld, value)->is_constant = true;
    set_inferred(&weld->inference, value, array);
    return array;
}

Array *as_data(Trace *trace, Array *array) {
    Array *copy = duplicate(trace->context, array, sizeof *array);
    copy->formula = formula_of(trace, array);
    copy->stored = NULL;
    copy->elements = NULL;
    copy->is_number = false;
    copy->cache = NULL;
    return copy;
}

/* A node that is needed has one. */
static const GraphValue *first_output(const GraphNode *node) {
    EACH(value, node->outputs)
        if (*value) return *value;
    return NULL;
}

ArrayList *state_of(Weld *weld, const GraphNode *node) {
    return &facts_of(weld, first_output(node))->state;
}

static void forget_value(Weld *weld, const GraphValue *value) {
    if (!value) return;
    set_inferred(&weld->inference, value, NULL);
    facts_of(weld, value)->state = (ArrayList){0};
}

void forget_graph(Weld *weld, const Graph *graph) {
    EACH(port, graph->inputs) forget_value(weld, port->value);
    EACH(node, graph->nodes) {
        EACH(value, (*node)->outputs) forget_value(weld, *value);
        if (!is_control(*node)) continue;
        EACH(attribute, (*node)->attributes)
            EACH(inner, attribute->graphs) forget_graph(weld, *inner);
    }
}

/* ---- What is needed ---- */

static bool is_needed(const Weld *weld, const GraphNode *node) {
    EACH(value, node->outputs)
        if (*value && facts_of(weld, *value)->need && !array_so_far(weld, *value)) return true;
    return false;
}

static void note_need(const Weld *weld, const GraphValue *value, Need need) {
    if (value && facts_of(weld, value)->need < need) facts_of(weld, value)->need = need;
}

static void note_needs(Weld *weld, const Graph *graph) {
    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        const GraphNode *node = graph->nodes.items[n];
        if (!is_needed(weld, node)) continue;
        Need need = node->reads_only_shape ? NEEDS_SHAPE : NEEDS_ELEMENTS;
        bool is_under_way = node->is_control && state_of(weld, node)->count;
        for (int i = 0; i < node->inputs.count; i++)
            if (!is_under_way || loop_needs_input(node, i))
                note_need(weld, node_input(node, i), need);
        if (node->is_random) note_need(weld, weld->network->flat.seed, NEEDS_ELEMENTS);
        if (!node->is_control) continue;
        /* Whatever is left of this iteration, the next one is whole. */
        if (!node_is(node, "If"))
            EACH(value, node->captured) note_need(weld, *value, NEEDS_ELEMENTS);
        EACH(attribute, node->attributes) {
            EACH(inner, attribute->graphs) {
                EACH(port, (*inner)->outputs) note_need(weld, port->value, NEEDS_ELEMENTS);
                note_needs(weld, *inner);
            }
        }
    }
}

static const GraphValue *main_output(const Weld *weld, int position) {
    return weld->network->flat.graph->outputs.items[position].value;
}

static void find_needs(Weld *weld) {
    for (int id = 0; id < weld->network->flat.value_count; id++) weld->facts[id].need = NOT_NEEDED;
    EACH(position, weld->outputs) note_need(weld, main_output(weld, *position), NEEDS_ELEMENTS);
    note_needs(weld, weld->network->flat.graph);
}

/* ---- Nodes ---- */

/* Not a number or a list, which may steer other nodes. */
static bool dequantizes_tensor(const Weld *weld, const GraphNode *node) {
    if (!node_is_named(node, "DequantizeLinear")) return false; /* of either domain */
    const GraphValue *codes = node_input(node, 0);
    const Array *array = array_so_far(weld, codes);
    if (array) return rank_of(array) > 1 && count_of(array) != 1;
    return codes && codes->weight && codes->weight->rank > 1 && codes->weight->count != 1;
}

static bool has_small_constants(Weld *weld, const GraphNode *node) {
    if (dequantizes_tensor(weld, node)) return false; /* even a small weight stays quantised */
    EACH(attribute, node->attributes)
        EACH(weight, attribute->weights)
            if (is_packed_weight(*weight)) return false;
    EACH(value, node->inputs) {
        const Array *array = array_of(weld, *value);
        if (array &&
            (!array->stored || count_of(array) * type_size(array->type) > MOST_EVALUATED_BYTES))
            return false;
    }
    return !node->is_random;
}

/* If it fails, welding the node tells why, or finds that its result is only too large. */
static bool evaluate_node(Weld *weld, const GraphNode *node) {
    Context *context = weld->context;
    SharedTensor **inputs = NEW_ARRAY(context, SharedTensor *, node->inputs.count);
    for (int i = 0; i < node->inputs.count; i++)
        if (node_input(node, i)) inputs[i] = array_of(weld, node_input(node, i))->stored;
    int first = weld->trace.made.count;
    for (int i = 0; i < node->outputs.count; i++) place_for_stored(&weld->trace);
    Machine machine = {weld->network->generated, MOST_EVALUATED_BYTES,
                       node->own ? MOST_OWN_OPERATIONS : INT64_MAX};
    ow_status status =
        evaluate_rule(&machine, node, inputs, weld->trace.made.items + first, context->error);
    if (status == OW_ERR_MEMORY || status == OW_ERR_FILE) pass_on(context, status);
    for (int i = 0; status == OW_OK && i < node->outputs.count; i++)
        if (node_output(node, i))
            set_inferred(&weld->inference, node_output(node, i),
                         array_of_stored(&weld->trace, weld->trace.made.items[first + i]));
    return status == OW_OK;
}

static void describe_calls(Text *text, const GraphNode *node, const GraphNode *around) {
    if (node->caller && node->caller != (around ? around->caller : NULL))
        describe_calls(text, node->caller, around);
    text_add(text, "%s: ", describe_node(node).text);
}

const char *describe_path(Context *context, NodePath path) {
    Text text = text_new(context);
    for (int i = 0; i < path.count; i++)
        describe_calls(&text, path.items[i], i ? path.items[i - 1] : NULL);
    return text.bytes;
}

static const char *path_text(const Weld *weld) {
    return describe_path(weld->context, weld->path);
}

/* So that messages and listings speak of the model. */
static void label_stages(Weld *weld, const GraphNode *node) {
    Context *context = weld->context;
    Program *program = weld->welding.program;
    int count = program->stages.count - weld->first_stage;
    if (!count) return;
    StagePointers leaves =
        stage_leaves(context, (StageList){program->stages.items + weld->first_stage, count});
    EACH(leaf, leaves) {
        Buffer *buffer = program->buffers.items[stage_buffer(*leaf)->slot];
        buffer->name = format_text(context, "%s#%d", first_output(node)->name, buffer->slot);
        if (!(*leaf)->failure) continue;
        Failure *failure = duplicate(context, (*leaf)->failure, sizeof *failure);
        failure->before = format_text(context, "%s%s", path_text(weld), failure->before);
        (*leaf)->failure = failure;
    }
}

Trace *trace_node(Weld *weld, const GraphNode *node) {
    Trace *trace = &weld->trace;
    enter_trace(trace, weld->context, node);
    trace->inputs = (ArrayList){0};
    EACH(value, node->inputs)
        PUSH(weld->context, trace->inputs,
             *value && (*value)->weight ? array_of(weld, *value) : array_so_far(weld, *value));
    return trace;
}

static void weld_rule(Weld *weld, const GraphNode *node) {
    StageList *stages = &weld->welding.program->stages;
    Trace *trace = trace_node(weld, node);
    trace->measurements = *state_of(weld, node);
    trace->measured_count = 0;
    weld->first_stage = stages->count;
    apply_rule(trace);
    if (node_is(node, "Gather")) require_enough_rows(&weld->inference, trace);
    int guard_count = trace->ir->guards.count;
    follow_elements(trace);
    weld->size_comparisons +=
        trace->ir->guards.count > guard_count && trace->outputs.items[0]->type == OW_BOOL;
    for (int i = 0; i < node->outputs.count; i++) {
        Array *array = trace->outputs.items[i];
        if (array && array->elements && !array->stored) {
            array = array_of_sizes(trace, array->type, array->shape,
                                   (SizeList){array->elements, (int)count_of(array)});
            if (node->outputs.count == 1) stages->count = weld->first_stage;
        }
        set_inferred(&weld->inference, node->outputs.items[i], array);
    }
    label_stages(weld, node);
    weld->first_stage = -1;
}

/* A constant's stages count only once something else uses it. Until then they are dead, and the
 * next region would start with them again. So it is with those that dequantise. */
static void count_stages(Weld *weld, const GraphNode *node, int count, bool is_constant) {
    EACH(value, node->inputs) {
        if (!*value) continue;
        count += facts_of(weld, *value)->uncounted_stages;
        facts_of(weld, *value)->uncounted_stages = 0;
    }
    if (is_constant)
        facts_of(weld, first_output(node))->uncounted_stages = count;
    else
        weld->is_full |= (weld->trial->stage_count += count) > weld->trial->most_stages;
}

static void weld_node(Weld *weld, const GraphNode *node) {
    const StageList *stages = &weld->welding.program->stages;
    int stages_before = stages->count;
    PUSH(weld->context, weld->path, node);
    raise_unless_ok(weld->context, check_form(node, weld->context->error));
    if (node->is_control) {
        weld_control(weld, node);
    } else {
        if (!has_small_constants(weld, node) || !evaluate_node(weld, node)) weld_rule(weld, node);
        bool is_constant = !node->is_random && !state_of(weld, node)->count;
        bool is_chosen = false;
        EACH(value, node->inputs) {
            is_constant &= !*value || facts_of(weld, *value)->is_constant;
            is_chosen |= *value && facts_of(weld, *value)->is_chosen;
        }
        EACH(value, node->outputs) {
            if (!*value) continue;
            facts_of(weld, *value)->is_constant = is_constant;
            facts_of(weld, *value)->is_chosen =
                is_chosen && !node->reads_only_shape && array_so_far(weld, *value)->stored;
        }
        count_stages(weld, node, stages->count - stages_before,
                     is_constant || dequantizes_tensor(weld, node));
    }
    *state_of(weld, node) = (ArrayList){0};
    weld->path.count--;
}

/* Counts the tensors that the region has computed and that later nodes will read. */
static void count_live(Weld *weld, const GraphNode *node) {
    EACH(value, node->inputs) {
        ValueFacts *facts = *value && !node->reads_only_shape ? facts_of(weld, *value) : NULL;
        if (!facts || --facts->readers > 0) continue;
        weld->live_count -= facts->is_live;
        facts->is_live = false;
    }
    EACH(value, node->outputs) {
        const Array *array = array_so_far(weld, *value);
        ValueFacts *facts = array && !array->elements ? facts_of(weld, *value) : NULL;
        if (!facts || facts->is_constant || facts->readers <= 0 || facts->is_live) continue;
        weld->live_count++;
        facts->is_live = true;
    }
}

/* Planning takes memory for each stage, so a long region ends well before its limit, where that
 * costs next to nothing: at a waist such as the end of a layer, where as few tensors are live as
 * anywhere in the latter half. */
static bool is_at_waist(Weld *weld) {
    enum { SHARE_OF_THE_LIMIT = 6 };
    int stages = weld->trial->stage_count, enough = weld->trial->most_stages / SHARE_OF_THE_LIMIT;
    if (stages > enough) return weld->live_count <= weld->fewest_live;
    if (stages <= enough / 2 || weld->live_count < weld->fewest_live)
        weld->fewest_live = weld->live_count;
    return false;
}

void weld_graph(Weld *weld, const Graph *graph) {
    EACH(node, graph->nodes)
        if (is_needed(weld, *node) && !(*node)->reads_only_shape)
            EACH(value, (*node)->inputs)
                if (*value) facts_of(weld, *value)->readers++;
    EACH(node, graph->nodes) {
        if (!is_needed(weld, *node)) continue;
        if (weld->is_full || is_at_waist(weld)) cut_region(weld);
        weld_node(weld, *node);
        count_live(weld, *node);
    }
}

/* ---- Cuts ---- */

void cut_region(Weld *weld) {
    give_up(&weld->trace);
}

/* Of a rule that has given up, only what it measured stays. */
static void abandon_rule(Weld *weld, const GraphNode *node) {
    ArrayList *state = state_of(weld, node);
    if (weld->trace.measurements.count == state->count)
        weld->welding.program->stages.count = weld->first_stage;
    *state = weld->trace.measurements;
    EACH(input, weld->trace.inputs)
        if (*input && (*input)->extender == node) (*input)->extender = NULL;
    label_stages(weld, node);
}

/* The next region makes the constants again. But if this one had to compute one that steers, so
 * would the next. Those are short, or are sizes. */
static void drop_constants(Weld *weld, const GraphNode *waiting) {
    for (int i = 0; waiting && i < waiting->inputs.count; i++) {
        const Array *array = array_so_far(weld, node_input(waiting, i));
        if (array && !array->stored &&
            (array->type == OW_I64 || count_of(array) <= MOST_EVALUATED_BYTES))
            facts_of(weld, node_input(waiting, i))->is_constant = false;
    }
    for (int id = 0; id < weld->inference.arrays.count; id++)
        if (weld->facts[id].is_constant) weld->inference.arrays.items[id] = NULL;
}

/* It dequantises again too, as the codes are smaller, and products want them. */
static void drop_dequantized(Weld *weld) {
    EACH(node, weld->network->flat.graph->nodes)
        if (dequantizes_tensor(weld, *node))
            set_inferred(&weld->inference, node_output(*node, 0), NULL);
}

static void bind(Weld *weld, BindingList *bindings, const GraphValue *value, int role,
                 Array *array) {
    if (array->sequence) {
        ArrayList parts = parts_of_sequence(&weld->trace, array->sequence);
        EACH(part, parts) bind(weld, bindings, value, ROLE_PART, *part);
    }
    const SizeList *widened =
        *table_slot(weld->context, &weld->widened, (const void *)&array, sizeof(Array *));
    const char *name = role && array->label
                           ? format_text(weld->context, "%s.%s", value->name, array->label)
                           : value->name;
    PUSH(weld->context, *bindings,
         (Binding){value->id, role, name, array, widened ? *widened : array->shape});
}

static void bind_if_needed(Weld *weld, BindingList *bindings, const GraphValue *value) {
    Array *array = array_so_far(weld, value);
    Need need = array ? facts_of(weld, value)->need : NOT_NEEDED;
    if (need == NEEDS_SHAPE && !array->sequence)
        array = bare_array(&weld->trace, array->type, array->shape);
    if (need && array->elements && facts_of(weld, value)->is_chosen)
        array = as_data(&weld->trace, array);
    if (need) bind(weld, bindings, value, 0, array);
}

static void find_bindings(Weld *weld, const Graph *graph, BindingList *bindings) {
    EACH(port, graph->inputs) bind_if_needed(weld, bindings, port->value);
    EACH(item, graph->nodes) {
        const GraphNode *node = *item;
        EACH(value, node->outputs) bind_if_needed(weld, bindings, *value);
        if (!is_needed(weld, node)) continue;
        ArrayList state = *state_of(weld, node);
        for (int i = 0; i < state.count; i++)
            bind(weld, bindings, first_output(node), i + 1, state.items[i]);
        if (!node->is_control) continue;
        EACH(attribute, node->attributes)
            EACH(inner, attribute->graphs) find_bindings(weld, *inner, bindings);
    }
}

static void hand_on(Weld *weld) {
    const GraphNode *waiting = weld->path.count ? weld->path.items[weld->path.count - 1] : NULL;
    if (waiting && weld->first_stage >= 0) abandon_rule(weld, waiting);
    drop_constants(weld, waiting);
    drop_dequantized(weld);
    find_needs(weld);
    BindingList bindings = {0};
    find_bindings(weld, weld->network->flat.graph, &bindings);
    bind_if_needed(weld, &bindings, weld->network->flat.seed);
    end_with_call(weld, bindings);
    if (weld->welding.program->exit->callee == weld->trial->region && !weld->has_iterated)
        raise_error(weld->context, OW_ERR_INTERNAL,
                    "%sinternal error: no region can read what it needs", path_text(weld));
}

/* ---- The whole ---- */

static void make_tables(Context *context, void *state) {
    Weld *weld = state;
    int count = weld->network->flat.value_count;
    weld->facts = NEW_ARRAY(context, ValueFacts, count);
    weld->inference.arrays = (ArrayList){NEW_ARRAY(context, Array *, count), count};
}

static void take_bindings(Weld *weld) {
    const GraphValue *seed = weld->network->flat.seed;
    raise_unless_ok(weld->context,
                    context_run(&weld->tables, weld->context->error, make_tables, weld));
    ArrayList parts = {0};
    EACH(binding, weld->given) {
        if (binding->role == ROLE_PART) {
            PUSH(weld->context, parts, binding->array);
            continue;
        }
        Array *array = parts.count ? sequence_of_parts(weld, parts) : binding->array;
        parts.count = 0;
        if (binding->role)
            PUSH(weld->context, weld->facts[binding->value].state, array);
        else
            set_inferred(&weld->inference, &(GraphValue){.id = binding->value}, array);
    }
    weld->welding.seed = array_so_far(weld, seed);
}

/* A feed of a narrow type comes as the bytes that hold it, and an empty optional not at all. */
static void label_feeds(Weld *weld) {
    EACH(port, weld->network->flat.graph->inputs) {
        Array *array = array_so_far(weld, port->value);
        ow_type type = port->declared ? type_from_onnx(port->declared->onnx_type) : OW_AUTO;
        if (array && !array->sequence && type_is_narrow(type)) array->type = type;
        if (!array && !port->value->weight && port->declared && port->declared->is_optional)
            set_inferred(&weld->inference, port->value,
                         array_of_sequence(&weld->trace, (Sequence){.is_absent = true}));
    }
}

static void use_context(Weld *weld, Context *context) {
    weld->context = weld->inference.context = context;
    enter_trace(&weld->trace, context, NULL);
}

static void weld_to_the_end(Context *context, void *state) {
    Weld *weld = state;
    const Graph *graph = weld->network->flat.graph;
    use_context(weld, context);
    weld_graph(weld, graph);
    BindingList outputs = {0};
    EACH(position, weld->outputs) {
        const GraphValue *value = main_output(weld, *position);
        Array *array = array_of(weld, value);
        if (array->sequence)
            raise_error(context, OW_ERR_UNSUPPORTED, "'%s' is %s, where only a tensor can be given",
                        value->name, spell_array(&weld->trace, array));
        PUSH(context, outputs, (Binding){*position, .name = value->name, array});
    }
    end_with_return(weld, outputs);
}

void weld_main_graph(Weld *weld) {
    Context *context = weld->context;
    weld->first_stage = -1;
    take_bindings(weld);
    label_feeds(weld);
    find_needs(weld);
    ow_status status = context_run(context->arena, context->error, weld_to_the_end, weld);
    use_context(weld, context);
    if (weld->trace.gave_up) {
        hand_on(weld);
    } else if (status != OW_OK) {
        if (weld->path.count) weld->trial->culprit = weld->path.items[0];
        raise_error(context, status, "%s%s", path_text(weld), context->error->message);
    }
}
