#include "onnx/simplify/fold.h"

#include "onnx/simplify/pass.h"

enum { MOST_PASSES = 64 }; /* real models take three or four; a contrived one must not take hours */

typedef struct Job {
    Folding folding;
    Arena scratch;
    bool has_changed;
} Job;

static void pass_once(Context *context, void *state) {
    Job *job = state;
    job->has_changed = make_pass(context, &job->folding);
}

static void name_values(Context *context, void *state) {
    settle_names(context, &((Job *)state)->folding);
}

static void with_scratch(Job *job, void (*work)(Context *, void *)) {
    Context *lasting = job->folding.lasting;
    raise_unless_ok(lasting, context_run(&job->scratch, lasting->error, work, job));
    arena_free(&job->scratch);
}

static void pass_until_still(Context *context, void *state) {
    Job *job = state;
    job->folding.lasting = context;
    job->has_changed = true;
    for (int i = 0; i < MOST_PASSES && job->has_changed; i++) with_scratch(job, pass_once);
    with_scratch(job, name_values);
}

static void list_kept(Context *context, Folding *folding, const Graph *graph, KeptList *kept) {
    EACH(node, graph->nodes) {
        const Refusal *refusal = refusal_of(folding, *node);
        if (refusal)
            PUSH(context, *kept,
                 (ow_kept_node){format_text(context, "%s", describe_node(*node).text),
                                format_text(context, "%s", refusal->reason), refusal->failed});
        EACH(attribute, (*node)->attributes)
            EACH(inner, attribute->graphs) list_kept(context, folding, *inner, kept);
    }
}

KeptList fold_model(Context *context, Model *model, int64_t growth_limit) {
    KeptList kept = {0};
    /* Training updates initializers by name, and reads any value of the graph. */
    if (model->has_training) return kept;
    GeneratedOperators generated = {NULL};
    Job job = {{.model = model, .growth_limit = growth_limit}};
    job.folding.results = (Results){{&generated}, &job.folding.reason};
    ow_status status = context_run(&model->arena, context->error, pass_until_still, &job);
    arena_free(&job.scratch);
    shared_release(job.folding.rounded);
    release_results(&job.folding.results);
    free_generated(&generated);
    raise_unless_ok(context, status);
    job.folding.lasting = context;
    list_kept(context, &job.folding, model->graph, &kept);
    return kept;
}
