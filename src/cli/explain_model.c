/* opweld explain, for a model: its nodes with their inferred shapes, its plans, and an overview of
 * what runs where. Unless a form is asked for, a large model gets only the overview. */
#include "api/model.h"
#include "cli/commands.h"
#include "cli/free_sizes.h"
#include "cli/listing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_CAPACITY = 4097, FEW_NODES = 40 };

typedef struct Explainer {
    Invocation *invocation;
    Feeds feeds;
    Explanation explanation;
    bool is_brief;
} Explainer;

static void fix_given_sizes(Inference *inference, const Invocation *invocation, Port port) {
    EACH(dimension, port.declared->shape) {
        const char *name = dimension->name;
        int64_t extent = given_extent(invocation, name);
        if (extent >= 0)
            *table_slot(inference->context, &inference->named_sizes, name, strlen(name)) =
                size_constant(&inference->symbols.ir, extent);
    }
}

static void infer_given_feed(Inference *inference, Explainer *explainer, const GraphValue *input,
                             const ow_tensor *feed) {
    const Invocation *invocation = explainer->invocation;
    Trace trace = inference_trace(inference);
    for (int i = 0; i < invocation->given_count; i++) {
        if (!same_text(invocation->arguments[i].name, input->name)) continue;
        SharedTensor *stored = NEW(trace.context, SharedTensor);
        *stored = (SharedTensor){.tensor = *feed, .type = feed->type};
        Array *array = array_of_stored(&trace, stored);
        if (invocation->is_drawn[i]) array = bare_array(&trace, array->type, array->shape);
        set_inferred(inference, input, array);
    }
}

static void print_nodes(Context *context, Explainer *explainer) {
    const Model *model = explainer->invocation->model->model;
    Graph *graph = model->graph;
    Listing listing = {{context}, .is_brief = explainer->is_brief};
    Inference *inference = &listing.inference;
    inference->symbols.ir.context = context;
    EACH(port, graph->inputs) fix_given_sizes(inference, explainer->invocation, *port);
    infer_inputs(inference, graph);
    for (int i = 0; i < graph->inputs.count; i++)
        infer_given_feed(inference, explainer, graph->inputs.items[i].value,
                         explainer->feeds.by_input[i]);
    const char *fault = infer_listing(&listing, graph);
    int count = explainer->explanation.kernel_count;
    printf("%s: opset %d", model->path, model->opset);
    if (explainer->explanation.text) printf(", %d kernel%s", count, plural(count));
    puts("\n");
    print_listing(&listing, graph);
    if (fault) raise_error(context, OW_ERR_MODEL, "%s", fault);
    putchar('\n');
}

static int count_nodes_in(const Graph *graph) {
    int count = graph->nodes.count;
    EACH(node, graph->nodes)
        EACH(attribute, (*node)->attributes)
            EACH(inner, attribute->graphs) count += count_nodes_in(*inner);
    return count;
}

static void print_overview(Context *context, const Explainer *explainer) {
    const Explanation *found = &explainer->explanation;
    const ow_model *model = explainer->invocation->model;
    Settings settings;
    raise_unless_ok(context, read_compile_settings(&settings, context->error));
    int nodes = count_nodes_in(model->network.flat.graph), each = found->by_phase[EACH_CALL];
    printf("In short: %d node%s in %d plan%s, on ", nodes, plural(nodes), found->plan_count,
           plural(found->plan_count));
    if (settings.device == OW_CPU)
        printf("the CPU with %s.\n", settings.target.isa->name);
    else
        printf("%s.\n", ow_device_name(settings.device));
    printf("    each run:          %d kernel%s, %d with a matrix product or a convolution", each,
           plural(each), found->products);
    if (found->library_calls) printf(" (%d in cuBLAS)", found->library_calls);
    if (found->slow) printf(", %d marked slow", found->slow);
    putchar('\n');
    if (found->by_phase[EACH_SIZE])
        printf("    when sizes change: %d more\n", found->by_phase[EACH_SIZE]);
    if (found->by_phase[ONCE])
        printf("    once, on the CPU:  %d more, to prepare weights\n", found->by_phase[ONCE]);
    if (found->plan_count > 1)
        puts("    These count all the plans, though a run may skip or repeat some.");
    if (found->is_partial)
        puts("    They leave out what follows a size that only a run can tell; bench shows that.");
    if (explainer->is_brief) puts("--emit summary lists every node and kernel.");
}

static ow_status accept_made_up_feeds(Explainer *explainer, Choice choice, ow_error *error) {
    Invocation *invocation = explainer->invocation;
    Feeds *feeds = &explainer->feeds;
    TRY(complete_feeds(invocation, choice, error));
    feeds->argument_count = invocation->count;
    return accept_feeds(feeds, false, error);
}

/* Made-up elements are unknown. */
static ow_status explain_accepted(Explainer *explainer, const bool *is_free, ow_error *error) {
    const Invocation *invocation = explainer->invocation;
    Feeds *feeds = &explainer->feeds;
    for (int slot = 0; slot < feeds->region->operand_count; slot++)
        for (int i = 0; i < invocation->count; i++)
            if (invocation->is_drawn[i] &&
                feeds->operands[slot].data == invocation->tensors[i].data)
                feeds->operands[slot].data = NULL;
    explainer->explanation = (Explanation){explainer->explanation.form, is_free};
    return explain_feeds(feeds, &explainer->explanation, error);
}

/* The sizes that differ between two made-up sets of feeds, by symbol; NULL if there are none. */
static const bool *find_free_sizes(Context *context, Explainer *explainer) {
    Feeds *feeds = &explainer->feeds;
    raise_unless_ok(context,
                    accept_made_up_feeds(explainer, (Choice){.batch = 1, .past = 1, .length = 1},
                                         context->error));
    const int64_t *others = feeds->symbols;
    raise_unless_ok(context,
                    accept_made_up_feeds(explainer, (Choice){.batch = 2, .past = 2, .length = 2},
                                         context->error));
    bool *is_free = NEW_ARRAY(context, bool, feeds->region->sizes.count), has_any = false;
    for (int i = 0; i < feeds->region->sizes.count; i++)
        has_any |= is_free[i] = feeds->symbols[i] != others[i];
    return has_any ? is_free : NULL;
}

/* For a model that takes only a few of the sizes that it leaves free. */
static bool explains_at_usual_sizes(Explainer *explainer) {
    ow_error unwanted;
    Choice choice;
    for (int i = 0; usual_choice(explainer->invocation->model, i, &choice); i++)
        if (accept_made_up_feeds(explainer, choice, &unwanted) == OW_OK &&
            explain_accepted(explainer, NULL, &unwanted) == OW_OK)
            return true;
    return false;
}

static void explain(Context *context, void *state) {
    Explainer *explainer = state;
    const bool *is_free = find_free_sizes(context, explainer);
    ow_error cause;
    ow_status status = explain_accepted(explainer, is_free, &cause);
    if (status != OW_OK && is_free && explains_at_usual_sizes(explainer)) status = OW_OK;
    bool is_summary = same_text(explainer->explanation.form, "summary");
    if (is_summary) print_nodes(context, explainer);
    if (status != OW_OK) raise_error(context, status, "%s", cause.message);
    if (!explainer->is_brief) printf("%s%s", explainer->explanation.text, is_summary ? "\n" : "");
    if (is_summary) print_overview(context, explainer);
}

ow_status explain_model(Invocation *invocation, const char *form, ow_error *error) {
    Explainer explainer = {
        invocation,
        {invocation->model, invocation->arguments, 0, invocation->wanted, invocation->wanted_count,
         invocation->carry, .capacity = USUAL_CAPACITY},
        {form ? form : "summary"},
        !form && count_nodes_in(invocation->model->network.flat.graph) > FEW_NODES};
    Arena arena = {0};
    ow_status status = context_run(&arena, error, explain, &explainer);
    arena_free(&arena);
    release_feeds(&explainer.feeds);
    free(explainer.explanation.text);
    return status;
}
