/* opweld explain, for a model. Shapes are inferred with symbols. Kernels come from its plan, or if
 * it runs node by node, from a dry run.
 */
#include "api/model.h"
#include "call/module.h"
#include "cli/commands.h"
#include "cli/free_sizes.h"
#include "cli/listing.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* For the sizes that stay free: the first with which the run comes to its end. */
static const int64_t examples[] = {8, 32, 1};

typedef struct Explainer {
    Invocation *invocation;
    const char *form;
    Runner fed;      /* holds the feeds, checked and converted */
    int64_t example; /* 0 if no size is free */
    Settings settings;
    Weld weld;
    Compiled compiled;    /* if the model runs as one plan */
    const char *obstacle; /* if planning failed */
} Explainer;

static void feed(Context *context, Explainer *explainer) {
    Invocation *invocation = explainer->invocation;
    end_run(&explainer->fed);
    raise_unless_ok(context, complete_feeds(invocation, explainer->example, context->error));
    raise_unless_ok(context, write_feeds(&explainer->fed, invocation->model->model->graph,
                                         invocation->arguments, invocation->count));
}

static DryRun *find_calls(Context *context, Explainer *explainer) {
    bool has_free_size = complete_feeds(explainer->invocation, 0, NULL) == OW_ERR_ARGUMENT;
    for (int i = 0;; i++) {
        explainer->example = has_free_size ? examples[i] : 0;
        feed(context, explainer);
        DryRun *run = run_dry(context, explainer->invocation, explainer->form);
        if (run->stop.status == OW_OK || !has_free_size || i + 1 == COUNT_OF(examples)) return run;
    }
}

static void fix_given_sizes(Inference *inference, const Invocation *invocation, Port port) {
    EACH(dimension, port.declared->shape) {
        const char *name = dimension->name;
        int64_t extent = given_extent(invocation, name);
        if (extent >= 0)
            *table_slot(inference->context, &inference->named_sizes, name, strlen(name)) =
                size_constant(&inference->symbols.ir, extent);
    }
}

static void infer_given_feed(Inference *inference, Explainer *explainer, const GraphValue *input) {
    const Invocation *invocation = explainer->invocation;
    Trace trace = inference_trace(inference);
    for (int i = 0; i < invocation->given_count; i++) {
        if (!same_text(invocation->arguments[i].name, input->name)) continue;
        SharedTensor *stored;
        raise_unless_ok(trace.context, read_value(&explainer->fed, input, &stored));
        Array *array = array_of_stored(&trace, stored);
        if (invocation->is_drawn[i]) array = bare_array(&trace, array->type, array->shape);
        set_inferred(inference, input, array);
    }
}

static void infer_feeds(Inference *inference, Explainer *explainer, const Graph *graph) {
    inference->symbols.ir.context = inference->context;
    EACH(port, graph->inputs) fix_given_sizes(inference, explainer->invocation, *port);
    infer_inputs(inference, graph);
    EACH(port, graph->inputs) infer_given_feed(inference, explainer, port->value);
}

static void print_summary_of_model(Context *context, Explainer *explainer, DryRun *run) {
    const Model *model = explainer->invocation->model->model;
    Listing listing = {{context}, .run = run};
    infer_feeds(&listing.inference, explainer, model->graph);
    const char *fault = infer_listing(&listing, model->graph);
    printf("%s: opset %d, %d kernel%s", model->path, model->opset, run->kernel_count,
           run->kernel_count == 1 ? "" : "s");
    if (explainer->example) printf(", shown with each free size at %" PRId64, explainer->example);
    puts("\n");
    print_listing(&listing, model->graph);
    if (fault) raise_error(context, OW_ERR_MODEL, "%s", fault);
    if (explainer->obstacle)
        printf("\n%s: %s\n",
               explainer->weld.gave_up
                   ? "It runs node by node"
                   : "It has no plan for example sizes, so runs are planned for their own",
               explainer->obstacle);
    if (run->stop.status != OW_OK)
        printf("\nThe search for kernels stopped at %s\n", run->stop.message);
}

static void print_calls(Context *context, const DryRun *run) {
    if (run->stop.status != OW_OK) raise_error(context, run->stop.status, "%s", run->stop.message);
    bool is_source = is_source_form(run->form);
    Text text = text_new(context);
    EACH(call, run->calls) {
        if (!is_source)
            text_add(&text, "%s# %s: %s\n", text.length ? "\n" : "", describe_node(call->node).text,
                     call->op);
        text_add(&text, "%s", call->text);
    }
    fputs(is_source ? join_parts(context, run->form, text.bytes) : text.bytes, stdout);
}

static void compile_as_one(Context *context, void *state) {
    Explainer *explainer = state;
    const Target *target = &explainer->settings.target;
    Subject subject = subject_of_run(context, explainer->invocation->model, &explainer->fed);
    weld_at_usual_sizes(context, subject, &explainer->weld);
    explainer->compiled = compile_program(explainer->weld.welding.program, target, target);
}

static bool has_plan(Context *context, Explainer *explainer) {
    Settings *settings = &explainer->settings;
    raise_unless_ok(context, read_settings(settings, context->error));
    bool is_for_gpu = is_source_form(explainer->form) ? !same_text(explainer->form, "c")
                                                      : settings->device != OW_CPU;
    if (is_for_gpu || !settings->target.fuses) return false;
    explainer->example = 1;
    feed(context, explainer);
    if (context_run(context->arena, context->error, compile_as_one, explainer) != OW_OK) {
        explainer->obstacle = format_text(context, "%s", context->error->message);
        return false;
    }
    explainer->compiled.program->ir->context = context;
    return true;
}

static void print_sizes_of_plan(Context *context, const Explainer *explainer) {
    SizeList symbols = explainer->weld.size_symbols;
    const Range *ranges = find_ranges(context, &explainer->weld, explainer->compiled.plan);
    printf("\nOne plan serves%s", symbols.count ? "" : " every run");
    for (int i = 0; i < symbols.count; i++)
        printf("%s %s %s", i ? "," : "", symbols.items[i]->name,
               describe_range(context, ranges[i]));
    for (int i = 0; i < symbols.count; i++)
        printf("%s %s = %" PRId64, i ? "," : ". It is shown with", symbols.items[i]->name,
               symbols.items[i]->hint);
    puts(".\n");
}

static void print_head_of_plan(Context *context, Explainer *explainer) {
    const Model *model = explainer->invocation->model->model;
    Listing listing = {{context}};
    infer_feeds(&listing.inference, explainer, model->graph);
    const char *fault = infer_listing(&listing, model->graph);
    int count = explainer->compiled.kernels.count;
    printf("%s: opset %d, %d kernel%s\n\n", model->path, model->opset, count,
           count == 1 ? "" : "s");
    print_listing(&listing, model->graph);
    if (fault) raise_error(context, OW_ERR_MODEL, "%s", fault);
    print_sizes_of_plan(context, explainer);
}

static void print_one_plan(Context *context, Explainer *explainer) {
    const Target *target = &explainer->settings.target;
    if (same_text(explainer->form, "summary")) print_head_of_plan(context, explainer);
    const char *text = explain_compiled(explainer->compiled, target, explainer->form, 0);
    fputs(is_source_form(explainer->form) ? source_file(context, text, target) : text, stdout);
}

static void explain(Context *context, void *state) {
    Explainer *explainer = state;
    if (has_plan(context, explainer)) {
        print_one_plan(context, explainer);
        return;
    }
    DryRun *run = find_calls(context, explainer);
    if (same_text(explainer->form, "summary"))
        print_summary_of_model(context, explainer, run);
    else
        print_calls(context, run);
}

ow_status explain_model(Invocation *invocation, const char *form, ow_error *error) {
    Explainer explainer = {invocation, form, {&(Machine){0}, error}};
    Arena arena = {0};
    ow_status status = context_run(&arena, error, explain, &explainer);
    release_weld(&explainer.weld);
    end_run(&explainer.fed);
    arena_free(&arena);
    return status;
}
