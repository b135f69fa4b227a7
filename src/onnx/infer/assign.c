#include "onnx/infer/assign.h"

#include "call/module.h"
#include "onnx/infer/support.h"

#include <string.h>

typedef struct Assigner {
    Context *context;
    Model *model;
    NodeOperators given;
    ow_operator **copies; /* by entry, once a node needs it */
    Table modules;        /* the model's, by the text that each is a copy of */
} Assigner;

const char *plain_node_type(const char *type) {
    static const char domain[] = "ai.onnx.";
    const char *rest = strncmp(type, domain, strlen(domain)) == 0 ? type + strlen(domain) : type;
    return strchr(rest, '.') ? type : rest;
}

static bool has_type(const GraphNode *node, const char *type) {
    size_t length = strlen(node->domain);
    if (!length) return same_text(plain_node_type(type), node->op);
    return strncmp(type, node->domain, length) == 0 && type[length] == '.' &&
           same_text(type + length + 1, node->op);
}

static int lower_case(char code) {
    return is_letter(code) ? code | ' ' : code;
}

/* But for case and underscores, as RMSNorm and rms_norm are. */
static bool are_alike(const char *left, const char *right) {
    for (;; left++, right++) {
        left += strspn(left, "_");
        right += strspn(right, "_");
        if (lower_case(*left) != lower_case(*right)) return false;
        if (!*left) return true;
    }
}

/* Among the entries with no type; -1 if there is none. */
static int entry_by_name(const Assigner *assigner, const GraphNode *node,
                         bool (*matches)(const char *, const char *)) {
    const ow_node_operator *entries = assigner->given.items;
    int found = -1;
    for (int i = 0; i < assigner->given.count; i++) {
        if (entries[i].type || !matches(ow_operator_name(entries[i].op), node->op)) continue;
        if (found >= 0 && entries[found].op != entries[i].op)
            raise_error(assigner->context, OW_ERR_ARGUMENT,
                        "%s could be the operator %s or %s; say which is %.80s%s%.80s",
                        describe_node(node).text, ow_operator_name(entries[found].op),
                        ow_operator_name(entries[i].op), node->domain, *node->domain ? "." : "",
                        node->op);
        found = i;
    }
    return found;
}

/* Only an entry with a type replaces what would run without it. */
static int entry_for(const Assigner *assigner, const GraphNode *node) {
    for (int i = 0; i < assigner->given.count; i++)
        if (assigner->given.items[i].type && has_type(node, assigner->given.items[i].type))
            return i;
    if (node->function || rule_for(node)) return -1;
    int exact = entry_by_name(assigner, node, same_text);
    return exact >= 0 ? exact : entry_by_name(assigner, node, are_alike);
}

static ow_operator *copy_operator(Assigner *assigner, ow_operator *op) {
    Context *context = assigner->context;
    const char *name = ow_operator_name(op);
    ow_module *standard;
    ow_operator *copy;
    raise_unless_ok(context, ow_standard_module(&standard, context->error));
    if (ow_operator_find(standard, name, &copy, NULL) == OW_OK &&
        copy->definition->source == op->definition->source)
        return op;
    const Source *source = op->definition->source;
    const void **module =
        table_slot(context, &assigner->modules, (const void *)&source, sizeof(const Source *));
    if (!*module) {
        PUSH(context, assigner->model->modules, NULL);
        ow_module **place = &assigner->model->modules.items[assigner->model->modules.count - 1];
        raise_unless_ok(context, ow_compile(source->text, (size_t)source->length, source->name,
                                            place, context->error));
        *module = *place;
    }
    raise_unless_ok(context, ow_operator_find((ow_module *)*module, name, &copy, context->error));
    return copy;
}

static ow_operator *standard_operator_for(Context *context, const GraphNode *node) {
    if (!same_text(node->domain, "opweld")) return NULL;
    ow_module *standard;
    ow_operator *op;
    raise_unless_ok(context, ow_standard_module(&standard, context->error));
    return ow_operator_find(standard, node->op, &op, NULL) == OW_OK ? op : NULL;
}

static void assign_in_graph(Assigner *assigner, const Graph *graph) {
    EACH(item, graph->nodes) {
        GraphNode *node = *item;
        EACH(attribute, node->attributes)
            EACH(inner, attribute->graphs) assign_in_graph(assigner, *inner);
        int entry = entry_for(assigner, node);
        if (entry < 0) {
            if (!node->function) node->own = standard_operator_for(assigner->context, node);
            continue;
        }
        if (!assigner->copies[entry])
            assigner->copies[entry] = copy_operator(assigner, assigner->given.items[entry].op);
        node->own = assigner->copies[entry];
        node->function = NULL;
    }
}

static void check_entry(Context *context, const ow_node_operator *entries, int position) {
    if (!entries[position].op)
        raise_error(context, OW_ERR_ARGUMENT, "entry %d of the operators has no operator",
                    position);
    if (!entries[position].type) return;
    const char *type = plain_node_type(entries[position].type);
    if (!*type) raise_error(context, OW_ERR_ARGUMENT, "a node's type cannot be empty");
    if (has_word(" Constant If Loop Scan ", type))
        raise_error(context, OW_ERR_ARGUMENT, "no operator can take the place of %s", type);
    for (int i = 0; i < position; i++)
        if (entries[i].type && same_text(plain_node_type(entries[i].type), type))
            raise_error(context, OW_ERR_ARGUMENT, "%.200s is given two operators", type);
}

static void assign_in_model(Context *context, void *state) {
    Assigner *assigner = state;
    assigner->context = context;
    assigner->copies = NEW_ARRAY(context, ow_operator *, assigner->given.count);
    for (int i = 0; i < assigner->given.count; i++) check_entry(context, assigner->given.items, i);
    assign_in_graph(assigner, assigner->model->graph);
    EACH(function, assigner->model->functions) assign_in_graph(assigner, (*function)->body);
}

ow_status assign_operators(Model *model, NodeOperators operators, ow_error *error) {
    if (operators.count < 0 || (operators.count && !operators.items))
        return fail(error, OW_ERR_ARGUMENT, "cannot read %d operators at %p", operators.count,
                    (const void *)operators.items);
    return context_run(&model->arena, error, assign_in_model,
                       &(Assigner){.model = model, .given = operators});
}
