/* Finding the plan for a run, or making it. A model that has none runs node by node. */
#include "api/model.h"
#include "base/lock.h"
#include "base/memory.h"
#include "base/warning.h"
#include "runtime/processor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Each may have its own packed weights. Most models need one. */
enum { MOST_PLANS = 4, MOST_BORROWED = FEED_KINDS * MOST_PLANS };

static SharedTensor *fed_to(const Runner *runner, const Graph *graph, int position) {
    int id = graph->inputs.items[position].value->id;
    return id < runner->slot_count ? runner->slots[id] : NULL;
}

/* Extents are one size if they have the same name and are equal in this run. */
static const char *size_name(Context *context, Table *extents, const char *name, int64_t extent) {
    const void **first = table_slot(context, extents, name, strlen(name));
    if (!*first) *first = duplicate(context, &extent, sizeof extent);
    if (*(const int64_t *)*first == extent) return name;
    return format_text(context, "%s (%" PRId64 ")", name, extent);
}

static const Shaped *describe_feeds(Context *context, const Runner *runner, const Graph *graph) {
    Shaped *inputs = NEW_ARRAY(context, Shaped, graph->inputs.count);
    Table extents = {0};
    for (int i = 0; i < graph->inputs.count; i++) {
        Port port = graph->inputs.items[i];
        const SharedTensor *stored = fed_to(runner, graph, i);
        inputs[i].name = port.value->name;
        if (!stored) continue;
        inputs[i].type = stored->tensor.type;
        inputs[i].rank = stored->tensor.rank;
        for (int d = 0; d < inputs[i].rank; d++) {
            Dimension declared =
                port.declared->has_shape ? port.declared->shape.items[d] : (Dimension){-1};
            if (!declared.name)
                declared.name = format_text(context, "%s.shape[%d]", port.value->name, d);
            /* Free sizes start at 1, so an empty feed has a plan of its own. */
            int64_t extent = stored->tensor.shape[d];
            inputs[i].shape[d].extent = extent;
            if (declared.extent < 0 && extent)
                inputs[i].shape[d].name = size_name(context, &extents, declared.name, extent);
        }
    }
    return inputs;
}

Subject subject_of_run(Context *context, ow_model *model, const Runner *runner) {
    const Graph *graph = model->model->graph;
    return (Subject){graph, NULL, describe_feeds(context, runner, graph), graph->inputs.count,
                     .generated = &model->generated};
}

static int64_t extent_at(const Runner *runner, const Graph *graph, FreeSize size) {
    return fed_to(runner, graph, size.input)->tensor.shape[size.dimension];
}

static int kind_of_feeds(const Runner *runner, const Graph *graph) {
    int kind = runner->disagreement[0] ? SPLITS_A_NAME : 0;
    for (int i = 0; i < graph->inputs.count; i++) {
        const SharedTensor *stored = fed_to(runner, graph, i);
        for (int d = 0; stored && d < stored->tensor.rank; d++)
            if (stored->tensor.shape[d] == 0) kind |= HAS_EMPTY_FEED;
    }
    return kind;
}

static bool has_signature(const Planned *planned, const Runner *runner, const Graph *graph) {
    if (planned->feed_kind != kind_of_feeds(runner, graph)) return false;
    for (int i = 0; i < graph->inputs.count; i++) {
        const SharedTensor *stored = fed_to(runner, graph, i);
        if (planned->inputs[i].type != (stored ? stored->tensor.type : OW_AUTO) ||
            (stored && planned->inputs[i].rank != stored->tensor.rank))
            return false;
        for (int d = 0; stored && d < stored->tensor.rank; d++)
            if (!planned->inputs[i].shape[d].extent != !stored->tensor.shape[d]) return false;
    }
    EACH(tie, planned->ties)
        if (extent_at(runner, graph, tie->first) != extent_at(runner, graph, tie->again))
            return false;
    return true;
}

/* Opens the frame, which is closed again unless the plan fits. */
static ow_status try_plan(Planned *planned, const Runner *runner, const Graph *graph, Frame *frame,
                          bool *fits) {
    *fits = false;
    if (!has_signature(planned, runner, graph)) return OW_OK;
    int64_t *symbols = malloc(sizeof *symbols * (size_t)(planned->sizes.count + 1));
    if (!symbols)
        return fail_to_allocate(runner->error, sizeof *symbols * (size_t)planned->sizes.count);
    for (int i = 0; i < planned->sizes.count; i++)
        symbols[i] = extent_at(runner, graph, planned->sizes.items[i]);
    ow_status status = open_frame_of(frame, planned->variant, symbols, fits, runner->error);
    free(symbols);
    if (!*fits) close_frame(frame);
    return status;
}

/* Those of earlier settings go. */
static int borrow_plans(Plans *plans, Planned **borrowed) {
    unsigned version = settings_version();
    int count = 0;
    lock_library();
    Planned *stale = plans->settings_version != version ? plans->first : NULL;
    if (plans->settings_version != version) {
        plans->first = NULL;
        for (int kind = 0; kind < FEED_KINDS; kind++) plans->tries[kind] = 0;
    }
    plans->settings_version = version;
    for (Planned *planned = plans->first; planned && count < MOST_BORROWED; planned = planned->next)
        (borrowed[count++] = planned)->users++;
    unlock_library();
    free_plans(stale);
    return count;
}

static ow_status look_up_plan(ow_model *model, const Runner *runner, Frame *frame,
                              Planned **found) {
    Planned *borrowed[MOST_BORROWED];
    ow_status status = OW_OK;
    int count = borrow_plans(&model->plans, borrowed);
    for (int i = 0; i < count; i++) {
        bool fits = false;
        if (status == OW_OK && !*found)
            status = try_plan(borrowed[i], runner, model->model->graph, frame, &fits);
        if (fits)
            *found = borrowed[i];
        else
            release_planned(borrowed[i]);
    }
    return status;
}

typedef struct Attempt {
    ow_model *model;
    const Runner *runner;
    const Settings *settings;
    bool is_usual;
    Weld weld;
    Planned *planned;
} Attempt;

static void make_plan(Context *context, void *state) {
    Attempt *attempt = state;
    Weld *weld = &attempt->weld;
    Subject subject = subject_of_run(context, attempt->model, attempt->runner);
    (attempt->is_usual ? weld_at_usual_sizes : weld_at_given_sizes)(context, subject, weld);
    const Target *target = &attempt->settings->target;
    const Plan *plan = compile_program(weld->welding.program, target, target).plan;
    int64_t *registers = NEW_ARRAY(context, int64_t, plan->registers.count);
    for (int i = 0; i < weld->sizes.count; i++)
        registers[i] =
            subject.inputs[weld->sizes.items[i].input].shape[weld->sizes.items[i].dimension].extent;
    if (!plan_accepts(plan, registers))
        raise_error(context, OW_ERR_UNSUPPORTED, "the plan is not for these sizes");
    prepare_plan(weld, attempt->model->model, plan, attempt->settings, EACH_CALL,
                 &attempt->planned);
}

static ow_status attempt_plan(Attempt *attempt, bool is_usual) {
    Arena arena = {0};
    attempt->is_usual = is_usual;
    ow_status status = context_run(&arena, attempt->runner->error, make_plan, attempt);
    if (status == OW_ERR_INTERNAL)
        leave_warning("the model has no plan, and runs node by node: %.300s",
                      attempt->runner->error->message);
    if (arena.is_full) { /* node by node, a model of any length fits */
        attempt->weld.gave_up = true;
        status = OW_ERR_UNSUPPORTED;
    }
    release_weld(&attempt->weld);
    arena_free(&arena);
    return_free_pages();
    if (status == OW_OK) return OW_OK;
    release_planned(attempt->planned);
    attempt->planned = NULL;
    return status;
}

/* What running node by node would meet as well, and has to be told. */
static bool is_trouble(ow_status status) {
    return status == OW_ERR_MEMORY || status == OW_ERR_COMPILER || status == OW_ERR_FILE;
}

static void share_with_earlier(Plans *plans, Planned *planned) {
    Planned *borrowed[MOST_BORROWED];
    int count = borrow_plans(plans, borrowed);
    for (int i = 0; i < count; i++) {
        share_prepared(planned, borrowed[i]);
        release_planned(borrowed[i]);
    }
}

/* The first plan is made for usual sizes, so that it does not depend on which run comes first. */
static ow_status add_plan(ow_model *model, Runner *runner, const Settings *settings, int kind) {
    Plans *plans = &model->plans;
    Attempt attempt = {model, runner, settings};
    ow_status status = attempt_plan(&attempt, !plans->tries[kind]);
    if (status != OW_OK && !is_trouble(status) && attempt.is_usual && attempt.weld.sizes.count &&
        !attempt.weld.gave_up)
        status = attempt_plan(&attempt, false);
    if (is_trouble(status)) return status;
    bool is_refused = attempt.weld.failed && !attempt.weld.gave_up;
    if (is_refused) runner->failed = attempt.weld.failed;
    if (attempt.planned) {
        attempt.planned->feed_kind = kind;
        share_with_earlier(plans, attempt.planned);
    }
    lock_library();
    plans->tries[kind] = attempt.weld.gave_up ? MOST_PLANS : plans->tries[kind] + !is_refused;
    if (attempt.planned) {
        attempt.planned->next = plans->first;
        plans->first = attempt.planned;
    }
    unlock_library();
    return OW_OK;
}

/* One thread plans while the others wait. The process's number marks it, as the child of a fork has
 * nobody to wait for. */
static void become_planner(Plans *plans) {
    for (int own = getpid(); atomic_exchange(&plans->planner, own) == own;) usleep(1000);
}

static ow_status plan_anew(ow_model *model, Runner *runner, int kind) {
    Settings settings;
    TRY(read_compile_settings(&settings, runner->error));
    if (!settings.evaluates && processor_runs(settings.target.isa) && settings.target.fuses)
        return add_plan(model, runner, &settings, kind);
    model->plans.tries[kind] = MOST_PLANS;
    return OW_OK;
}

ow_status open_plan(ow_model *model, Runner *runner, Frame *frame, Planned **planned) {
    *planned = NULL;
    if (runner->machine->evaluates || runner->machine->place.device != OW_CPU) return OW_OK;
    TRY(look_up_plan(model, runner, frame, planned));
    if (*planned) return OW_OK;
    int kind = kind_of_feeds(runner, model->model->graph);
    const atomic_int *tries = &model->plans.tries[kind];
    if (*tries >= MOST_PLANS) return OW_OK;
    become_planner(&model->plans);
    ow_status status = look_up_plan(model, runner, frame, planned);
    if (status == OW_OK && !*planned && *tries < MOST_PLANS)
        status = plan_anew(model, runner, kind);
    model->plans.planner = 0;
    return status != OW_OK || *planned ? status : look_up_plan(model, runner, frame, planned);
}

ow_status place_feeds(Runner *runner, const Graph *graph, Frame *frame) {
    for (int i = 0, slot = 0; i < graph->inputs.count; i++) {
        SharedTensor *stored = fed_to(runner, graph, i);
        if (!stored) continue;
        if (!is_row_major(&stored->tensor)) {
            SharedTensor *dense;
            TRY(shared_create(stored->tensor.type, stored->tensor.rank, stored->tensor.shape,
                              &dense, runner->error));
            ow_status status = ow_assign(&dense->tensor, &stored->tensor, runner->error);
            if (status == OW_OK) status = write_value(runner, graph->inputs.items[i].value, dense);
            shared_release(dense);
            TRY(status);
        }
        frame->buffers[slot++] = fed_to(runner, graph, i)->tensor.data;
    }
    return OW_OK;
}

void free_plans(Planned *first) {
    for (Planned *planned; (planned = first); release_planned(planned)) first = planned->next;
}
