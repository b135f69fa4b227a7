/* A model states no limits on its sizes. It fails in some inner node, when a table of positions
 * runs out or an image has become smaller than a kernel. After such a failure, inference finds the
 * size that is to blame, and tries other values of it. */
#include "api/model.h"
#include "onnx/infer/infer.h"

#include <inttypes.h>

enum { LARGEST_LIMIT = 1 << 24 };

typedef struct Inquiry {
    const Feeds *feeds;
    const Graph *graph;
    const GraphNode *failed;
    ow_error *error;
    Inference inference; /* at the fed sizes, up to the node that failed */
    SizeList named;      /* a symbol for each named size, whose hint is what was fed */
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

/* Returns the symbols. */
static SizeList infer_feeds(Inference *inference, const Probe *probe) {
    Trace trace = inference_trace(inference);
    SizeList symbols = {0};
    EACH(port, probe->inquiry->graph->inputs) {
        const Inquiry *inquiry = probe->inquiry;
        const ow_tensor *fed = inquiry->feeds->by_input[port - inquiry->graph->inputs.items];
        if (!fed) {
            set_inferred(inference, port->value, array_of_weight(&trace, port->value->weight));
            continue;
        }
        const Declared *declared = port->declared;
        SizeList shape = {0};
        for (int d = 0; d < fed->rank; d++) {
            const char *name = d < declared->shape.count ? declared->shape.items[d].name : NULL;
            PUSH(trace.context, shape, size_in_probe(&trace, probe, &symbols, name, fed->shape[d]));
        }
        set_inferred(inference, port->value, bare_array(&trace, fed->type, shape));
    }
    return symbols;
}

/* Infers the node, and counts the axes along which its windows do not fit. Those in a subgraph do
 * not count, as it may never run. */
static int count_misfits(Inference *inference, const GraphNode *node, bool *has_fault) {
    inference->symbols.window_counts.count = 0;
    *has_fault = infer_node(inference, node) != NULL;
    if (is_control(node)) return 0;
    int misfits = 0;
    EACH(count, inference->symbols.window_counts)
        misfits += !(*count)->overflows && (*count)->hint < 1;
    return misfits;
}

static void infer_probe(Context *context, void *state) {
    Probe *probe = state;
    Inference inference = {context};
    infer_feeds(&inference, probe);
    EACH(node, probe->inquiry->graph->nodes) {
        bool has_fault;
        probe->misfits += count_misfits(&inference, *node, &has_fault);
        if (*node == probe->inquiry->failed) probe->has_fault = has_fault;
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
    inquiry->inference.context = context;
    inquiry->named = infer_feeds(&inquiry->inference, &(Probe){inquiry});
    EACH(node, inquiry->graph->nodes) {
        if (*node == inquiry->failed) break;
        infer_node(&inquiry->inference, *node);
    }
    bool has_fault;
    if (inquiry->error->status == OW_ERR_INDEX) {
        if (node_is(inquiry->failed, "Gather")) explain_long_range(inquiry);
    } else if (count_misfits(&inquiry->inference, inquiry->failed, &has_fault)) {
        explain_small_image(inquiry);
    } else {
        explain_short_slice(inquiry);
    }
}

void blame_sizes(const Feeds *feeds, const GraphNode *culprit, ow_error *error) {
    Inquiry inquiry = {feeds, feeds->model->network.flat.graph, culprit, error};
    ow_error cause = *error;
    if (culprit && (cause.status == OW_ERR_SHAPE || cause.status == OW_ERR_INDEX)) {
        Arena arena = {0};
        context_run(&arena, &(ow_error){0}, inquire, &inquiry);
        arena_free(&arena);
    }
    if (!inquiry.has_blamed && cause.status == OW_ERR_SHAPE && feeds->disagreement[0])
        set_error(error, cause.status, "%s: %s", feeds->disagreement, cause.message);
}
