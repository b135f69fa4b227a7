/* A model states no limits on its sizes. It fails in some inner node, when a table of positions
 * runs out or an image has become smaller than a kernel. Inference at the fed sizes finds that node
 * before anything is compiled. Then it finds the size that is to blame, by trying other values:
 *
 *     the Add node that gives 'y': the shapes [9] and [8] do not broadcast
 *     length must be at most 8, but is 9: the Add node that gives 'y': ... */
#include "api/model.h"
#include "base/layout.h"
#include "base/scalar.h"
#include "onnx/infer/infer.h"

#include <inttypes.h>

enum { LARGEST_LIMIT = 1 << 24 };

/* A node that is sure to run. An If that the feeds decide comes after the nodes of its branch. */
typedef struct Stop {
    const GraphNode *node;
    const Graph *branch; /* of such an If */
} Stop;

typedef struct Inquiry {
    const Feeds *feeds;
    const Graph *graph;
    ow_error *error;
    const GraphNode *failed;
    bool *is_needed; /* by the id of a value */
    NodePath path;
    LIST(Stop) route;
    ow_error fault;          /* the first on the route */
    const GraphNode *faulty; /* the node that has it */
    Inference inference;     /* at the fed sizes, up to the node that failed */
    SizeList named;          /* a symbol for each named size, whose hint is what was fed */
    bool has_blamed;
} Inquiry;

/* The named size with that name and fed extent, or NULL. */
static const Size *find_named(SizeList named, const char *name, int64_t extent) {
    EACH(size, named)
        if ((*size)->hint == extent && same_text((*size)->name, name)) return *size;
    return NULL;
}

/* One inference, with another value for one of the named sizes. */
typedef struct Probe {
    Inquiry *inquiry;
    const Size *changed; /* or NULL */
    int64_t value;
    bool uses_numbers; /* in place of symbols with hints, so that rules find their faults */
    bool has_fault;    /* in the node that failed */
    int misfits;       /* windows that do not fit, in the whole graph */
} Probe;

static const Size *size_in_probe(Trace *trace, const Probe *probe, SizeList *symbols,
                                 const char *name, int64_t extent) {
    if (!name) return fixed_size(trace, extent);
    if (probe->changed && find_named(SHAPE(probe->changed), name, extent)) extent = probe->value;
    if (probe->uses_numbers) return fixed_size(trace, extent);
    if (!find_named(*symbols, name, extent))
        PUSH(trace->context, *symbols, size_symbol(trace->ir, name, 0, extent, true));
    return find_named(*symbols, name, extent);
}

/* A flag or a number may decide a branch. */
static Array *array_of_feed(Trace *trace, const ow_tensor *fed, SizeList shape) {
    Array *array = bare_array(trace, fed->type, shape);
    bool is_steering = fed->type == OW_BOOL || fed->type == OW_I32 || fed->type == OW_I64;
    if (!is_steering || count_of(array) != 1 || fed->device != OW_CPU || !fed->data) return array;
    int64_t value = (int64_t)scalar_load(fed->type, tensor_element(fed, 0));
    return array_of_sizes(trace, fed->type, shape, SHAPE(fixed_size(trace, value)));
}

/* Returns the symbols. */
static SizeList infer_feeds(Inference *inference, const Probe *probe) {
    Trace trace = inference_trace(inference);
    SizeList symbols = {0};
    EACH(port, probe->inquiry->graph->inputs) {
        const Inquiry *inquiry = probe->inquiry;
        const ow_tensor *fed = inquiry->feeds->by_input[port - inquiry->graph->inputs.items];
        if (!fed && port->value->weight)
            set_inferred(inference, port->value, array_of_weight(&trace, port->value->weight));
        if (!fed) continue;
        const Declared *declared = port->declared;
        SizeList shape = {0};
        for (int d = 0; d < fed->rank; d++) {
            const char *name = d < declared->shape.count ? declared->shape.items[d].name : NULL;
            PUSH(trace.context, shape, size_in_probe(&trace, probe, &symbols, name, fed->shape[d]));
        }
        set_inferred(inference, port->value, array_of_feed(&trace, fed, shape));
    }
    return symbols;
}

/* ---- The nodes that are sure to run ---- */

static bool has_needed_output(const Inquiry *inquiry, const GraphNode *node) {
    EACH(value, node->outputs)
        if (*value && inquiry->is_needed[(*value)->id]) return true;
    return false;
}

static void mark_needed(const Inquiry *inquiry, const Graph *graph) {
    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        const GraphNode *node = graph->nodes.items[n];
        if (!has_needed_output(inquiry, node)) continue;
        EACH(value, node->inputs)
            if (*value) inquiry->is_needed[(*value)->id] = true;
        if (!is_control(node)) continue;
        EACH(attribute, node->attributes) {
            EACH(inner, attribute->graphs) {
                EACH(port, (*inner)->outputs) inquiry->is_needed[port->value->id] = true;
                mark_needed(inquiry, *inner);
            }
        }
    }
}

static const char *infer_stop(Inference *inference, Stop stop) {
    inference->status = OW_OK;
    if (!stop.branch) return infer_node(inference, stop.node);
    for (int i = 0; i < stop.node->outputs.count; i++)
        set_inferred(inference, stop.node->outputs.items[i],
                     inferred(inference, stop.branch->outputs.items[i].value));
    return NULL;
}

static void follow_graph(Inquiry *inquiry, Inference *inference, const Graph *graph) {
    Context *context = inference->context;
    EACH(node, graph->nodes) {
        if (!has_needed_output(inquiry, *node)) continue;
        Stop stop = {*node, decided_branch(inference, *node)};
        PUSH(context, inquiry->path, *node);
        if (stop.branch) follow_graph(inquiry, inference, stop.branch);
        PUSH(context, inquiry->route, stop);
        const char *fault = infer_stop(inference, stop);
        if (fault && !inquiry->faulty &&
            (inference->status == OW_ERR_SHAPE || inference->status == OW_ERR_INDEX)) {
            set_error(&inquiry->fault, inference->status, "%s%s",
                      describe_path(context, inquiry->path), fault);
            inquiry->faulty = *node;
        }
        inquiry->path.count--;
    }
}

static void find_route(Context *context, void *state) {
    Inquiry *inquiry = state;
    Inference inference = {context};
    inquiry->is_needed = NEW_ARRAY(context, bool, inquiry->feeds->model->network.flat.value_count);
    EACH(position, inquiry->feeds->outputs)
        inquiry->is_needed[inquiry->graph->outputs.items[*position].value->id] = true;
    mark_needed(inquiry, inquiry->graph);
    infer_feeds(&inference, &(Probe){inquiry, .uses_numbers = true});
    follow_graph(inquiry, &inference, inquiry->graph);
}

ow_status check_sizes(const void *feeds, ow_error *error) {
    Inquiry inquiry = {feeds, ((const Feeds *)feeds)->model->network.flat.graph};
    Arena arena = {0};
    ow_status status = context_run(&arena, error, find_route, &inquiry);
    arena_free(&arena);
    TRY(status);
    if (inquiry.faulty) *error = inquiry.fault;
    return inquiry.fault.status;
}

/* ---- The size that is to blame ---- */

/* Infers the node, and counts the axes along which its windows do not fit. Those in a subgraph do
 * not count, as it may never run. */
static int count_misfits(Inference *inference, Stop stop, bool *has_fault) {
    inference->symbols.window_counts.count = 0;
    *has_fault = infer_stop(inference, stop) != NULL;
    if (is_control(stop.node)) return 0;
    int misfits = 0;
    EACH(count, inference->symbols.window_counts)
        misfits += !(*count)->overflows && (*count)->hint < 1;
    return misfits;
}

static void infer_probe(Context *context, void *state) {
    Probe *probe = state;
    Inference inference = {context};
    infer_feeds(&inference, probe);
    EACH(stop, probe->inquiry->route) {
        bool has_fault;
        probe->misfits += count_misfits(&inference, *stop, &has_fault);
        if (stop->node == probe->inquiry->failed) probe->has_fault = has_fault;
    }
}

static Probe tried(Probe probe) {
    Context *context = probe.inquiry->inference.context;
    Arena arena = {0};
    ow_status status = context_run(&arena, context->error, infer_probe, &probe);
    arena_free(&arena);
    raise_unless_ok(context, status);
    return probe;
}

static bool fails_at(Inquiry *inquiry, const Size *size, int64_t value) {
    return tried((Probe){inquiry, size, value, .uses_numbers = true}).has_fault;
}

static int misfits_at(Inquiry *inquiry, const Size *size, int64_t value) {
    return tried((Probe){inquiry, size, value}).misfits;
}

static void blame(Inquiry *inquiry, const Size *size, int64_t limit) {
    ow_error cause = *inquiry->error;
    set_error(inquiry->error, cause.status, "%s must be at %s %" PRId64 ", but is %" PRId64 ": %s",
              size->name, limit < size->hint ? "most" : "least", limit, size->hint, cause.message);
    inquiry->has_blamed = true;
}

static bool exceeds(const Inquiry *inquiry, const Size *size, const Size *limit) {
    return list_contains(inquiry->named, size) && size_is_constant(limit) &&
           size->hint > limit->hint;
}

/* The limit is the whole model's, as the first window that does not fit is seldom the last. */
static void explain_small_image(Inquiry *inquiry) {
    int misfits = misfits_at(inquiry, NULL, 0);
    EACH(size, inquiry->named) {
        int of_others = misfits_at(inquiry, *size, LARGEST_LIMIT);
        if (of_others >= misfits) continue;
        int64_t too_small = (*size)->hint, enough = LARGEST_LIMIT;
        while (enough - too_small > 1) {
            int64_t middle = (too_small + enough) / 2, doubled = 2 * too_small + 1;
            int64_t value = doubled < middle ? doubled : middle;
            if (misfits_at(inquiry, *size, value) > of_others)
                too_small = value;
            else
                enough = value;
        }
        blame(inquiry, *size, enough);
        return;
    }
}

/* A table of k rows sliced by n has min(n, k) of them, and then meets something with n. The limit
 * is the model's only if the node is wrong at n and right at k: a plan may fail for its own sake.
 */
static void explain_short_slice(Inquiry *inquiry) {
    Context *context = inquiry->inference.context;
    SizeList sizes = {0};
    EACH(value, inquiry->failed->inputs) {
        const Array *array = inferred(&inquiry->inference, *value);
        if (!array) continue;
        sizes = list_join(context, sizes, array->shape);
        /* Expand has its second shape as elements. */
        if (array->elements)
            sizes = list_join(context, sizes, (SizeList){array->elements, (int)count_of(array), 0});
    }
    EACH(cut, sizes) {
        if ((*cut)->kind != SIZE_MINIMUM) continue;
        const Size *left = (*cut)->left, *right = (*cut)->right;
        const Size *size = size_is_constant(left) ? right : left;
        const Size *limit = size == left ? right : left;
        if (!list_contains(sizes, size) || !exceeds(inquiry, size, limit)) continue;
        if (!fails_at(inquiry, size, size->hint) || fails_at(inquiry, size, limit->hint)) continue;
        blame(inquiry, size, limit->hint);
        return;
    }
}

static void explain_long_range(Inquiry *inquiry) {
    Inference *inference = &inquiry->inference;
    const Array *table = inferred(inference, node_input(inquiry->failed, 0));
    const Size *count = count_of_positions(inference, node_input(inquiry->failed, 1));
    if (!table || !count) return;
    Trace trace = inference_trace(inference);
    trace.node = inquiry->failed;
    const Size *rows = extent_of(&trace, table, integer_attribute(&trace, "axis", 0));
    if (exceeds(inquiry, count, rows)) blame(inquiry, count, rows->hint);
}

static void inquire(Context *context, void *state) {
    Inquiry *inquiry = state;
    find_route(context, inquiry);
    if (!inquiry->faulty) return;
    if (inquiry->faulty != inquiry->failed) *inquiry->error = inquiry->fault;
    inquiry->failed = inquiry->faulty;
    inquiry->inference.context = context;
    inquiry->named = infer_feeds(&inquiry->inference, &(Probe){inquiry});
    EACH(stop, inquiry->route) {
        if (stop->node == inquiry->failed) break;
        infer_stop(&inquiry->inference, *stop);
    }
    bool has_fault;
    if (inquiry->error->status == OW_ERR_INDEX) {
        if (node_is(inquiry->failed, "Gather")) explain_long_range(inquiry);
    } else if (count_misfits(&inquiry->inference, (Stop){inquiry->failed}, &has_fault)) {
        explain_small_image(inquiry);
    } else {
        explain_short_slice(inquiry);
    }
}

void blame_sizes(const Feeds *feeds, const GraphNode *culprit, ow_error *error) {
    Inquiry inquiry = {feeds, feeds->model->network.flat.graph, error, culprit};
    if (error->status == OW_ERR_SHAPE || error->status == OW_ERR_INDEX) {
        Arena arena = {0};
        context_run(&arena, &(ow_error){0}, inquire, &inquiry);
        arena_free(&arena);
    }
    ow_error cause = *error;
    if (!inquiry.has_blamed && cause.status == OW_ERR_SHAPE && feeds->disagreement[0])
        set_error(error, cause.status, "%s: %s", feeds->disagreement, cause.message);
}
