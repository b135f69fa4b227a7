#include "base/text.h"
#include "interpret/run.h"
#include "passes/passes.h"

static bool fold_node(Context *context, Model *model, Runner *runner, GraphNode *node) {
    if (run_node(runner, node, NULL) != OW_OK) return false;
    EACH(value, node->outputs) {
        Datum *datum;
        if (!*value) continue;
        raise_unless_ok(context, read_value(runner, *value, &datum));
        if (!is_row_major(&datum->tensor)) return false;
    }
    EACH(value, node->outputs) {
        Datum *datum;
        if (!*value) continue;
        raise_unless_ok(context, read_value(runner, *value, &datum));
        (*value)->weight = weight_of_datum(context, model, datum);
        (*value)->producer = NULL;
        PUSH(context, model->graph->weights, *value);
    }
    return true;
}

typedef struct Job {
    Model *model;
    Runner runner;
} Job;

static void fold_nodes(Context *context, void *state) {
    Job *job = state;
    Graph *graph = job->model->graph;
    int count = 0;
    EACH(node, graph->nodes) {
        bool is_fixed = can_run(*node) && !(*node)->captured.count;
        EACH(value, (*node)->inputs) is_fixed = is_fixed && (!*value || is_constant(*value));
        if (!is_fixed || !fold_node(context, job->model, &job->runner, *node))
            graph->nodes.items[count++] = *node;
    }
    graph->nodes.count = count;
}

KeptList fold_model(Context *context, Model *model, int64_t growth_limit) {
    GeneratedOperators generated = {0};
    Machine machine = {&generated, true, growth_limit + 1};
    ow_error reason;
    Job job = {model, {&machine, &reason, 1 << 20}};
    ow_status status = context_run(&model->arena, context->error, fold_nodes, &job);
    end_run(&job.runner);
    free_generated(&generated);
    raise_unless_ok(context, status);
    return (KeptList){0};
}
