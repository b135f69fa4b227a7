/* Folding a file, and the report on it. */
#include "onnx/simplify/fold.h"
#include "base/text.h"
#include "onnx/format/onnx.h"
#include "onnx/infer/assign.h"
#include "onnx/lower/network.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct Report {
    ow_fold_report fields; /* first, as the user gets its address */
    Arena arena;
} Report;

typedef struct FoldJob {
    Context *context;
    Model *model;
    const char *target;
    int64_t growth_limit;
    ow_fold_report *report;
    Table places; /* from an operator to its tally */
    LIST(ow_operator_tally *) tallies;
} FoldJob;

static ow_operator_tally *tally_for(FoldJob *job, const GraphNode *node) {
    Context *context = job->context;
    const char *op =
        *node->domain ? format_text(context, "%s.%s", node->domain, node->op) : node->op;
    const void **slot = table_slot(context, &job->places, op, strlen(op));
    if (!*slot) {
        ow_operator_tally first = {copy_text(context, op, strlen(op))};
        *slot = duplicate(context, &first, sizeof first);
        PUSH(context, job->tallies, (ow_operator_tally *)*slot);
    }
    return (ow_operator_tally *)*slot;
}

static void count_graph(FoldJob *job, const Graph *graph, bool is_folded) {
    ow_fold_report *report = job->report;
    *(is_folded ? &report->nodes_after : &report->nodes_before) += graph->nodes.count;
    *(is_folded ? &report->weights_after : &report->weights_before) += graph->weights.count;
    EACH(node, graph->nodes) {
        ow_operator_tally *tally = tally_for(job, *node);
        *(is_folded ? &tally->after : &tally->before) += 1;
        EACH(attribute, (*node)->attributes)
            EACH(inner, attribute->graphs) count_graph(job, *inner, is_folded);
    }
}

static int compare_tallies(const void *left, const void *right) {
    return strcmp(((const ow_operator_tally *)left)->op, ((const ow_operator_tally *)right)->op);
}

static void list_tallies(FoldJob *job) {
    int count = job->tallies.count;
    ow_operator_tally *list = NEW_ARRAY(job->context, ow_operator_tally, count);
    for (int i = 0; i < count; i++) list[i] = *job->tallies.items[i];
    qsort(list, (size_t)count, sizeof *list, compare_tallies);
    job->report->operators = list;
    job->report->operator_count = count;
}

static void fold_and_write(Context *context, void *state) {
    FoldJob *job = state;
    ow_fold_report *report = job->report;
    job->context = context;
    raise_unless_ok(context, check_sources_are_spared(job->model, job->target, context->error));
    EACH(mapping, job->model->mappings) report->bytes_before += (int64_t)mapping->bytes.length;
    count_graph(job, job->model->graph, false);
    KeptList kept = fold_model(context, job->model, job->growth_limit);
    report->kept = kept.items;
    report->kept_count = kept.count;
    count_graph(job, job->model->graph, true);
    list_tallies(job);
    raise_unless_ok(context,
                    write_model(job->model, job->target, &report->bytes_after, context->error));
}

static void check_flat_copy(Context *context, void *graph) {
    raise_unless_ok(
        context, check_parameters(flatten_graph(context, graph, NULL, NULL).graph, context->error));
}

/* A node that folding makes would be taken for the user's operator when the target is loaded. */
static ow_status take_operators(Model *model, NodeOperators operators, ow_error *error) {
    if (!operators.count) return OW_OK;
    TRY(assign_operators(model, operators, error));
    EACH(entry, operators)
        if (entry->type && has_word(FOLDING_WRITES, plain_node_type(entry->type)))
            return fail(error, OW_ERR_ARGUMENT,
                        "folding writes %s nodes, so no operator can take their place in it",
                        entry->type);
    Arena arena = {0};
    ow_status status = context_run(&arena, error, check_flat_copy, model->graph);
    arena_free(&arena);
    return status;
}

ow_status ow_fold(const char *source, const char *target, const ow_fold_options *options,
                  ow_fold_report **report, ow_error *error) {
    return ow_fold_with(source, target, options, NULL, 0, report, error);
}

ow_status ow_fold_with(const char *source, const char *target, const ow_fold_options *options,
                       const ow_node_operator *operators, int operator_count,
                       ow_fold_report **report, ow_error *error) {
    ow_error unwanted;
    if (!error) error = &unwanted;
    if (report) *report = NULL;
    if (!source || !target)
        return fail(error, OW_ERR_ARGUMENT, "ow_fold: source or target is NULL");
    FoldJob job = {.target = target,
                   .growth_limit = options ? options->growth_limit : OW_DEFAULT_GROWTH_LIMIT};
    if (job.growth_limit < 0)
        return fail(error, OW_ERR_ARGUMENT,
                    "the growth limit is %" PRId64 ", but cannot be negative", job.growth_limit);
    Report *made = calloc(1, sizeof *made);
    if (!made) return fail_to_allocate(error, sizeof *made);
    job.report = &made->fields;
    ow_status status = read_model(source, &job.model, error);
    if (status == OW_OK) {
        status = take_operators(job.model, (NodeOperators){operators, operator_count}, error);
        if (status == OW_OK) status = context_run(&made->arena, error, fold_and_write, &job);
        free_model(job.model);
    }
    if (status == OW_OK && report)
        *report = job.report;
    else
        ow_fold_report_free(job.report);
    return status;
}

void ow_fold_report_free(ow_fold_report *report) {
    if (report) arena_free(&((Report *)report)->arena);
    free(report);
}
