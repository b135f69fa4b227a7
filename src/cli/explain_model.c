/* opweld explain, for a model: its nodes with their inferred shapes, and then its plans. */
#include "api/model.h"
#include "cli/commands.h"
#include "cli/free_sizes.h"
#include "cli/listing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_CAPACITY = 4097 };

typedef struct Explainer {
    Invocation *invocation;
    Feeds feeds;
    Explanation explanation;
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
    Listing listing = {{context}};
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
    if (explainer->explanation.text) printf(", %d kernel%s", count, count == 1 ? "" : "s");
    puts("\n");
    print_listing(&listing, graph);
    if (fault) raise_error(context, OW_ERR_MODEL, "%s", fault);
    putchar('\n');
}

static ow_status accept_made_up_feeds(Explainer *explainer, int64_t example, ow_error *error) {
    Invocation *invocation = explainer->invocation;
    Feeds *feeds = &explainer->feeds;
    TRY(complete_feeds(invocation, example, error));
    feeds->argument_count = invocation->count;
    return accept_feeds(feeds, false, error);
}

/* The sizes that differ between two made-up sets of feeds are free, and made-up elements unknown.
 */
static void explain(Context *context, void *state) {
    Explainer *explainer = state;
    const Invocation *invocation = explainer->invocation;
    Feeds *feeds = &explainer->feeds;
    raise_unless_ok(context, accept_made_up_feeds(explainer, 1, context->error));
    const int64_t *others = feeds->symbols;
    raise_unless_ok(context, accept_made_up_feeds(explainer, 2, context->error));
    bool *is_free = NEW_ARRAY(context, bool, feeds->region->sizes.count);
    for (int i = 0; i < feeds->region->sizes.count; i++)
        if ((is_free[i] = feeds->symbols[i] != others[i])) explainer->explanation.is_free = is_free;
    for (int slot = 0; slot < feeds->region->operand_count; slot++)
        for (int i = 0; i < invocation->count; i++)
            if (invocation->is_drawn[i] &&
                feeds->operands[slot].data == invocation->tensors[i].data)
                feeds->operands[slot].data = NULL;
    ow_error cause;
    ow_status status = explain_feeds(feeds, &explainer->explanation, &cause);
    if (same_text(explainer->explanation.form, "summary")) print_nodes(context, explainer);
    if (status != OW_OK) raise_error(context, status, "%s", cause.message);
    fputs(explainer->explanation.text, stdout);
}

ow_status explain_model(Invocation *invocation, const char *form, ow_error *error) {
    Explainer explainer = {invocation,
                           {invocation->model, invocation->arguments, 0, invocation->wanted,
                            invocation->wanted_count, invocation->carry,
                            .capacity = USUAL_CAPACITY},
                           {form}};
    Arena arena = {0};
    ow_status status = context_run(&arena, error, explain, &explainer);
    arena_free(&arena);
    release_feeds(&explainer.feeds);
    free(explainer.explanation.text);
    return status;
}
