/* Nodes whose outputs are known before the model runs.
 *
 * A run holds half floats in f32, but a file cannot. So a node stays if its result would have to be
 * rounded. Folding keeps that result, and a node that reads it may still fold. */
#include "base/layout.h"
#include "base/scalar.h"
#include "onnx/simplify/pass.h"

#include <inttypes.h>
#include <math.h>

enum {
    SPARE_BYTES = 16 << 20,     /* for what a fold makes on its way */
    SPARE_OPERATIONS = 1 << 27, /* about a second */
    OPERATIONS_PER_BYTE = 16
};

int64_t stored_bytes(const Weight *weight) {
    if (weight->values)
        return stored_bytes(weight->values) + (weight->indices ? stored_bytes(weight->indices) : 0);
    int64_t bytes = (int64_t)weight->raw.length;
    EACH(run, weight->listed) bytes += (int64_t)run->length;
    return bytes ? bytes : weight->count * type_size(weight->type);
}

static int64_t add_bytes(int64_t left, int64_t right) {
    return left > INT64_MAX - right ? INT64_MAX : left + right;
}

static int64_t scale_bytes(int64_t bytes, int64_t factor) {
    return bytes > INT64_MAX / factor ? INT64_MAX : bytes * factor;
}

static const void **refusal_slot(Folding *folding, const GraphNode *node) {
    return table_slot(folding->lasting, &folding->refusals, &node, sizeof(const GraphNode *));
}

const Refusal *refusal_of(Folding *folding, const GraphNode *node) {
    return *refusal_slot(folding, node);
}

static bool decline(Folding *folding, const GraphNode *node, Refusal refusal) {
    refusal.reason = format_text(folding->lasting, "%s", refusal.reason);
    *refusal_slot(folding, node) = duplicate(folding->lasting, &refusal, sizeof refusal);
    return false;
}

/* The bytes of the constants that a node reads, and of those that would go with it. */
typedef struct Reads {
    int64_t bytes, freed;
    const GraphValue *varying; /* the first that is no constant, or NULL */
} Reads;

static bool lies_within(const GraphValue *value, const Graph *const *graphs, int depth) {
    while (depth-- > 0)
        if (value->graph == graphs[depth]) return true;
    return false;
}

/* The unrounded value of a node that has stayed, or NULL. */
static SharedTensor *kept_result(Pass *pass, const GraphValue *value) {
    SharedTensor *stored = NULL;
    if (!value->weight) read_value(&pass->folding->results, value, &stored);
    return stored;
}

/* Each use is counted off on the way in (`step` -1), and on again on the way out. */
static void note_read(Pass *pass, Reads *reads, const GraphValue *value, int step) {
    if (!is_constant(value)) {
        const SharedTensor *kept = kept_result(pass, value);
        if (kept) reads->bytes = add_bytes(reads->bytes, element_bytes(&kept->tensor));
        if (!kept && !reads->varying) reads->varying = value;
        return;
    }
    reads->bytes = add_bytes(reads->bytes, stored_bytes(value->weight));
    if ((facts_of(pass, value)->uses += step) == 0) reads->freed += stored_bytes(value->weight);
}

static void note_reads(Pass *pass, Reads *reads, const GraphNode *node, int step,
                       const Graph **graphs, int depth) {
    EACH(value, node->inputs)
        if (*value && (is_constant(*value) || !lies_within(*value, graphs, depth)))
            note_read(pass, reads, *value, step);
    EACH(attribute, node->attributes) {
        EACH(graph, attribute->graphs) {
            graphs[depth] = *graph;
            EACH(inner, (*graph)->nodes) note_reads(pass, reads, *inner, step, graphs, depth + 1);
            EACH(port, (*graph)->outputs)
                if (is_constant(port->value) || !lies_within(port->value, graphs, depth + 1))
                    note_read(pass, reads, port->value, step);
        }
    }
}

static Reads reads_of(Pass *pass, const GraphNode *node) {
    const Graph *graphs[MOST_GRAPH_DEPTH + 1];
    Reads reads = {0};
    EACH(attribute, node->attributes) {
        EACH(graph, attribute->graphs) compact_graph(pass, *graph);
        EACH(weight, attribute->weights) reads.freed += stored_bytes(*weight);
        /* As they will be stored: the numbers of a Constant are no growth. */
        reads.freed += (int64_t)sizeof(int64_t) * attribute->integers.count +
                       (int64_t)sizeof(float) * attribute->reals.count;
    }
    reads.bytes = reads.freed;
    note_reads(pass, &reads, node, -1, graphs, 0);
    note_reads(pass, &(Reads){0}, node, 1, graphs, 0);
    return reads;
}

/* At least; after the node has run, exactly. */
static int64_t result_bytes(Pass *pass, const GraphNode *node) {
    int64_t bytes = 0;
    EACH(value, node->outputs) {
        if (!is_used(pass, *value)) continue;
        SharedTensor *stored;
        read_value(&pass->folding->results, *value, &stored);
        const Array *array = inferred(&pass->inference, *value);
        if (stored)
            bytes = add_bytes(bytes, span_of(&stored->tensor).count * type_size(stored->type));
        else if (array && count_of(array) > 0)
            bytes = add_bytes(bytes, count_of(array) * type_size(array->type));
    }
    return bytes;
}

static bool fits(Pass *pass, const GraphNode *node, Reads reads) {
    Folding *folding = pass->folding;
    int64_t growth = result_bytes(pass, node) - reads.freed;
    if (growth <= folding->growth_limit) return true;
    const char *reason = format_text(
        pass->context, "it would add %" PRId64 " bytes to the file; the limit is %" PRId64, growth,
        folding->growth_limit);
    return decline(folding, node, (Refusal){reason, .is_final = reads.freed == reads.bytes});
}

static bool compute(Folding *folding, const GraphNode *node, Reads reads) {
    int64_t room = add_bytes(reads.bytes, folding->growth_limit);
    /* From bool to f64 is as much as a type can widen. */
    folding->results.machine.most_bytes = add_bytes(scale_bytes(room, 8), SPARE_BYTES);
    folding->results.machine.budget =
        add_bytes(scale_bytes(room, OPERATIONS_PER_BYTE), SPARE_OPERATIONS);
    ow_fold_outcome outcome = run_host_kernel(&folding->results, node);
    return outcome == OW_FOLDED ||
           decline(folding, node, (Refusal){folding->reason.message, outcome == OW_FAILED, true});
}

static bool needs_rounding(const SharedTensor *stored) {
    const ow_tensor *tensor = &stored->tensor;
    for (int64_t i = 0, count = is_wide(stored) ? span_of(tensor).count : 0; i < count; i++) {
        Bits bits = scalar_load(OW_F32, tensor_element(tensor, i));
        double exact = scalar_to_double(OW_F32, bits);
        double rounded = scalar_to_double(stored->type, scalar_cast(OW_F32, stored->type, bits));
        if (rounded != exact && !isnan(exact)) return true;
    }
    return false;
}

/* What is nothing but an output of the model is rounded by a run too. */
static bool can_be_stored(Pass *pass, const GraphNode *node) {
    Folding *folding = pass->folding;
    EACH(value, node->outputs) {
        if (!is_used(pass, *value)) continue;
        const Facts *facts = facts_of(pass, *value);
        const SharedTensor *result = kept_result(pass, *value);
        bool is_only_output =
            facts->keeps_name && facts->uses == 1 && (*value)->graph == folding->model->graph;
        if (!result || is_only_output || !needs_rounding(result)) continue;
        const char *reason = format_text(pass->context, "its result does not fit %s exactly",
                                         ow_type_name(result->type));
        return decline(folding, node, (Refusal){reason});
    }
    return true;
}

Weight *take_result(Pass *pass, const GraphValue *value) {
    Folding *folding = pass->folding;
    SharedTensor *stored;
    read_value(&folding->results, value, &stored);
    if (is_wide(stored)) {
        const ow_tensor *wide = &stored->tensor;
        shared_release(folding->rounded);
        raise_unless_ok(pass->context, shared_create(stored->type, wide->rank, wide->shape,
                                                     &folding->rounded, pass->context->error));
        copy_elements(&folding->rounded->tensor, wide);
        stored = folding->rounded;
    }
    Weight *weight = weight_of_stored(folding->lasting, folding->model, stored);
    write_value(&folding->results, value, NULL);
    return weight;
}

/* It keeps its place in the file, and its encoding. */
static bool lift_constant(Pass *pass, GraphNode *node) {
    const Attribute *attribute = find_attribute(node->attributes, "value");
    if (!is_known(node, "Constant") || node->outputs.count != 1 || !attribute ||
        attribute->kind != ATTRIBUTE_TENSOR || !attribute->weights.items[0]->type)
        return false;
    make_constant(pass, node_output(node, 0), attribute->weights.items[0]);
    remove_node(pass, node);
    return true;
}

static bool has_constant_inputs(Pass *pass, const GraphNode *node) {
    EACH(value, node->inputs)
        if (*value && !is_constant(*value) && !kept_result(pass, *value)) return false;
    return node->outputs.count > 0;
}

static bool dequantizes(const GraphNode *node) {
    if (!node->function)
        return !node->own && has_word(" DequantizeLinear DequantizePacked ", node->op);
    EACH(inner, node->function->body->nodes)
        if (dequantizes(*inner)) return true;
    return false;
}

/* Runtimes look for a product of what is dequantised, so even a short tensor stays quantised if a
 * node reads it. A cast of bytes is how a weight is dequantised by hand. */
static bool expands_codes(Pass *pass, const GraphNode *node) {
    const Array *codes = input_array(pass, node, 0), *result = output_array(pass, node);
    bool is_long = !result || count_of(result) > MOST_FOLLOWED;
    if (dequantizes(node) && node_output(node, 0)) {
        const Facts *facts = facts_of(pass, node_output(node, 0));
        return is_long || !facts->keeps_name || facts->uses > 1;
    }
    if (!is_among(node, " Cast CastLike ") || !codes || !result || !is_long) return false;
    return codes->type != OW_BOOL && type_size(codes->type) == 1 &&
           type_bits(result->type) > type_bits(codes->type);
}

bool fold_constants(Pass *pass, GraphNode *node) {
    Folding *folding = pass->folding;
    if (!has_constant_inputs(pass, node)) return false;
    if (lift_constant(pass, node)) return true;
    const Refusal *refusal = refusal_of(folding, node);
    if (refusal && refusal->is_final) return false;
    if (expands_codes(pass, node))
        return decline(folding, node, (Refusal){"it would expand a quantised weight"});
    Reads reads = reads_of(pass, node);
    if (reads.varying)
        return decline(
            folding, node,
            (Refusal){format_text(pass->context, "its subgraph reads '%s', which is no constant",
                                  reads.varying->name)});
    bool is_computed =
        fits(pass, node, reads) && compute(folding, node, reads) && fits(pass, node, reads);
    bool is_folded = is_computed && can_be_stored(pass, node);
    EACH(value, node->outputs) {
        bool is_wanted = is_computed && is_used(pass, *value);
        if (is_wanted && is_folded) make_constant(pass, *value, take_result(pass, *value));
        if (!is_wanted) write_value(&folding->results, *value, NULL);
    }
    if (is_folded) remove_node(pass, node);
    return is_folded;
}

/* Arithmetic on extents that are fixed, of tensors that are not. */
bool fold_known_elements(Pass *pass, GraphNode *node) {
    IntegerList elements, shape = {0};
    if (node->outputs.count != 1 || has_constant_inputs(pass, node) ||
        !known_integers(pass, node_output(node, 0), &elements))
        return false;
    const Array *array = output_array(pass, node);
    EACH(extent, array->shape) PUSH(pass->context, shape, (*extent)->hint);
    make_constant(pass, node_output(node, 0),
                  weight_of_integers(pass, array->type, shape, elements));
    remove_node(pass, node);
    return true;
}
