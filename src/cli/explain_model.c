/* opweld explain, for a model: its nodes with their inferred shapes, and then its plans. */
#include "api/model.h"
#include "cli/commands.h"
#include "cli/free_sizes.h"
#include "cli/listing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXAMPLE = 32 };

typedef struct Explainer {
    Invocation *invocation;
    Feeds feeds;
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

static void print_nodes(Context *context, void *state) {
    Explainer *explainer = state;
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
    printf("%s: opset %d\n\n", model->path, model->opset);
    print_listing(&listing, graph);
    if (fault) raise_error(context, OW_ERR_MODEL, "%s", fault);
    putchar('\n');
}

ow_status explain_model(Invocation *invocation, const char *form, ow_error *error) {
    TRY(complete_feeds(invocation, EXAMPLE, error));
    Explainer explainer = {invocation,
                           {invocation->model, invocation->arguments, invocation->count}};
    ow_status status = accept_feeds(&explainer.feeds, false, error);
    if (status == OW_OK && same_text(form, "summary"))
        status = context_run(&explainer.feeds.arena, error, print_nodes, &explainer);
    release_feeds(&explainer.feeds);
    TRY(status);
    char *text;
    TRY(ow_model_explain(invocation->model, invocation->arguments, invocation->count, form, &text,
                         error));
    fputs(text, stdout);
    free(text);
    return OW_OK;
}
