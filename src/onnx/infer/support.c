#include "onnx/infer/support.h"

#include "onnx/rules/own.h"

#include <stdio.h>
#include <string.h>

const Rule *rule_for(const GraphNode *node) {
    if (node->own) return &own_rule;
    const Rule *rule = node->function ? NULL : find_rule(node->domain, node->op);
    if (*node->domain) return rule;
    return rule && node->opset >= rule->since && node->opset <= NEWEST_OPSET ? rule : NULL;
}

static bool graph_can_run(const Graph *graph) {
    EACH(node, graph->nodes)
        if (!can_run(*node)) return false;
    return true;
}

bool passes_graph(const GraphNode *node) {
    if (!node->function) return false;
    EACH(attribute, node->attributes)
        if (attribute->graphs.count) return true;
    EACH(attribute, node->function->defaults)
        if (attribute->graphs.count) return true;
    return false;
}

bool can_run(const GraphNode *node) {
    if (node->function) return !passes_graph(node) && graph_can_run(node->function->body);
    EACH(attribute, node->attributes)
        EACH(graph, attribute->graphs)
            if (!graph_can_run(*graph)) return false;
    return rule_for(node) != NULL;
}

/* Puts the node's description before the message of a failure. */
static ow_status blame_node(const GraphNode *node, ow_status status, ow_error *error) {
    if (status == OW_OK || !error) return status;
    ow_error cause = *error;
    return fail(error, status, "%s: %s", describe_node(node).text, cause.message);
}

Graph *subgraph_of(const GraphNode *node, const char *name) {
    const Attribute *attribute = find_attribute(node->attributes, name);
    return attribute && attribute->graphs.count == 1 ? attribute->graphs.items[0] : NULL;
}

bool is_control(const GraphNode *node) {
    return node_is(node, "If") || node_is(node, "Loop") || node_is(node, "Scan");
}

bool is_expanded(const GraphNode *node) {
    if (node_is(node, "SequenceMap")) return rule_for(node) != NULL;
    return *node->domain && rule_for(node) == preview_rules;
}

bool is_batched_scan(const GraphNode *node) {
    return node_is(node, "Scan") && node->opset == 8;
}

int scanned_input_count(const GraphNode *scan) {
    const Attribute *count = find_attribute(scan->attributes, "num_scan_inputs");
    if (count && count->reference) return 1; /* the call of its function will tell */
    int64_t number = count && count->kind == ATTRIBUTE_INT ? count->integers.items[0] : 0;
    return number > 0 && number <= scan->inputs.count ? (int)number : 0;
}

static ow_status check_subgraph(const GraphNode *node, const char *name, int inputs, int outputs,
                                ow_error *error) {
    const Graph *graph = subgraph_of(node, name);
    if (!graph) return fail(error, OW_ERR_MODEL, "the graph '%s' is missing", name);
    if (graph->inputs.count == inputs && graph->outputs.count >= outputs) return OW_OK;
    return fail(error, OW_ERR_MODEL, "%s has %d inputs and %d outputs, but needs %d and %d", name,
                graph->inputs.count, graph->outputs.count, inputs, outputs);
}

static ow_status check_expanded(const GraphNode *node, ow_error *error) {
    if (node_is(node, "SequenceMap"))
        return check_subgraph(node, "body", node->inputs.count, node->outputs.count, error);
    if (find_attribute(node->attributes, "score_mod"))
        TRY(check_subgraph(node, "score_mod", 1, 1, error));
    if (find_attribute(node->attributes, "prob_mod"))
        TRY(check_subgraph(node, "prob_mod", 1, 1, error));
    return node->outputs.count == 1 ? OW_OK : fail(error, OW_ERR_MODEL, "it must have one output");
}

ow_status check_form(const GraphNode *node, ow_error *error) {
    const Rule *rule = rule_for(node);
    const Graph *body = node->function ? node->function->body : NULL;
    int inputs = node->inputs.count, outputs = node->outputs.count;
    if (body && (inputs > body->inputs.count || outputs > body->outputs.count))
        return fail(error, OW_ERR_MODEL, "it has more inputs or outputs than its function");
    if (!rule) return OW_OK;
    if (inputs < rule->least_inputs || inputs > rule->most_inputs)
        return fail(error, OW_ERR_MODEL, "it has %d inputs, but takes at %s %d", inputs,
                    inputs < rule->least_inputs ? "least" : "most",
                    inputs < rule->least_inputs ? rule->least_inputs : rule->most_inputs);
    if (is_expanded(node)) return check_expanded(node, error);
    if (node_is(node, "Loop"))
        return check_subgraph(node, "body", inputs,
                              1 + (outputs > inputs - 2 ? outputs : inputs - 2), error);
    if (node_is(node, "Scan")) {
        if (is_batched_scan(node) && node_input(node, 0))
            return fail(error, OW_ERR_UNSUPPORTED,
                        "opweld does not support sequence_lens, which went with opset 9");
        inputs -= is_batched_scan(node);
        int carried = inputs - scanned_input_count(node);
        if (carried < 0 || carried == inputs)
            return fail(error, OW_ERR_MODEL, "num_scan_inputs must be from 1 to %d", inputs);
        return check_subgraph(node, "body", inputs, outputs > carried ? outputs : carried, error);
    }
    if (!node_is(node, "If")) return OW_OK;
    TRY(check_subgraph(node, "then_branch", 0, outputs, error));
    return check_subgraph(node, "else_branch", 0, outputs, error);
}

typedef struct Lack {
    const char *what, *where; /* its first place */
    int count;
} Lack;

typedef struct Survey {
    Context *context;
    const Model *model;
    Table places, functions;
    LIST(Lack *) lacks;
    const GraphNode *unknown; /* the first node that a user's operator could stand for */
} Survey;

static void note_lack(Survey *survey, const char *what, const char *where) {
    const void **slot = table_slot(survey->context, &survey->places, what, strlen(what));
    if (!*slot) {
        Lack first = {what, format_text(survey->context, "%s", where)};
        *slot = duplicate(survey->context, &first, sizeof first);
        PUSH(survey->context, survey->lacks, (Lack *)*slot);
    }
    ((Lack *)*slot)->count++;
}

static void survey_type(Survey *survey, int64_t onnx_type, const char *where) {
    if (onnx_type && !type_from_onnx(onnx_type))
        note_lack(survey, format_text(survey->context, "the type %s", onnx_type_name(onnx_type)),
                  where);
}

static void survey_ports(Survey *survey, PortList ports) {
    EACH(port, ports) {
        if (!port->declared) continue;
        const char *where = format_text(survey->context, "'%.200s'", port->value->name);
        if (port->declared->other_kind) note_lack(survey, port->declared->other_kind, where);
        const Declared *tensor = port->declared->element ? port->declared->element : port->declared;
        survey_type(survey, tensor->onnx_type, where);
    }
}

static const char *describe_lack(Context *context, const GraphNode *node) {
    if (node->function) return "a graph as an attribute of a function";
    if (*node->domain) return format_text(context, "%.80s of domain %.80s", node->op, node->domain);
    if (node->opset > NEWEST_OPSET)
        return format_text(context, "opset %d (the newest is %d)", node->opset, NEWEST_OPSET);
    const Rule *rule = find_rule("", node->op);
    if (rule)
        return format_text(context, "%s of opset %d (it runs from opset %d on)", node->op,
                           node->opset, rule->since);
    return format_text(context, "%.80s", node->op);
}

static void survey_attribute(Survey *survey, const GraphNode *node, const Attribute *attribute) {
    bool is_type = same_text(attribute->name, "to") || same_text(attribute->name, "dtype");
    if (is_type && rule_for(node) && !node->own && attribute->integers.count)
        survey_type(survey, attribute->integers.items[0], describe_node(node).text);
    if (node_is(node, "Constant") && attribute->texts.count)
        note_lack(survey, "the type string", describe_node(node).text);
    EACH(weight, attribute->weights)
        survey_type(survey, (*weight)->onnx_type, describe_node(node).text);
}

static void survey_graph(Survey *survey, const Graph *graph);

static void survey_node(Survey *survey, const GraphNode *node) {
    Context *context = survey->context;
    if (node->function ? passes_graph(node) : !rule_for(node))
        note_lack(survey, describe_lack(context, node), describe_node(node).text);
    if (!survey->unknown && !node->function && !rule_for(node) &&
        (*node->domain || node->opset <= NEWEST_OPSET))
        survey->unknown = node;
    raise_unless_ok(context, blame_node(node, check_form(node, context->error), context->error));
    EACH(attribute, node->attributes) {
        survey_attribute(survey, node, attribute);
        EACH(graph, attribute->graphs) survey_graph(survey, *graph);
    }
    if (!node->function) return;
    const void **seen =
        table_slot(context, &survey->functions, &node->function, sizeof(const GraphFunction *));
    if (!*seen) survey_graph(survey, node->function->body);
    *seen = node;
}

static void survey_graph(Survey *survey, const Graph *graph) {
    EACH(node, graph->nodes) survey_node(survey, *node);
    survey_ports(survey, graph->inputs);
    survey_ports(survey, graph->outputs);
    EACH(value, graph->weights)
        if (!(*value)->weight->type)
            survey_type(survey, (*value)->weight->onnx_type,
                        format_text(survey->context, "weight '%.200s'", (*value)->name));
}

static Text list_lacks(const Survey *survey, bool with_places) {
    Text text = text_new(survey->context);
    EACH(entry, survey->lacks) {
        const Lack *lack = *entry;
        text_add(&text, "%s%s", with_places ? "\n  " : text.length ? ", " : " ", lack->what);
        if (with_places) text_add(&text, ", at %s", lack->where);
        if (with_places && lack->count > 1) text_add(&text, " and %d more", lack->count - 1);
    }
    return text;
}

static const char *advise_operator(Context *context, const GraphNode *node) {
    if (!node) return "";
    return format_text(
        context,
        "\nA .ow operator can stand for a node: load with operators={\"%.80s%s%.80s\": "
        "op}, --operators FILE.ow, or ow_model_load_with().",
        node->domain, *node->domain ? "." : "", node->op);
}

static void survey_model(Context *context, void *state) {
    enum { ROOM = sizeof context->error->message - 600 };
    Survey survey = {context, state};
    survey_graph(&survey, survey.model->graph);
    if (!survey.lacks.count) return;
    Text text = list_lacks(&survey, true);
    if (text.length > ROOM) text = list_lacks(&survey, false);
    raise_error(context, OW_ERR_UNSUPPORTED, "%.250s needs what opweld does not support:%s%s",
                survey.model->path, text.bytes, advise_operator(context, survey.unknown));
}

ow_status check_support(const Model *model, ow_error *error) {
    Arena arena = {0};
    ow_status status = context_run(&arena, error, survey_model, (void *)model);
    arena_free(&arena);
    return status;
}
