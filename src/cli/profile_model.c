#include "cli/profile_model.h"

#include "api/model.h"
#include "runtime/profile.h"

#include <stdio.h>
#include <stdlib.h>

typedef LIST(ow_profile_row *) RowList;

typedef struct Profiler {
    Machine machine; /* first, as the hooks get its address */
    Arena arena;
    Table nodes; /* from a node to its rows */
    RowList rows;
    const GraphNode *node; /* that is running */
    int next;              /* of its rows */
    /* Of the latest call: */
    const ow_operator *op;
    ow_profile_row *timed;
    int timed_count;
} Profiler;

static ow_status begin_node(Machine *machine, const GraphNode *node,
                            __attribute__((unused)) ow_error *error) {
    Profiler *profiler = (Profiler *)machine;
    profiler->node = node;
    profiler->next = 0;
    return OW_OK;
}

static void add_row(Context *context, Profiler *profiler, RowList *own, const char *kernel) {
    ow_profile_row *row = NEW(context, ow_profile_row);
    const GraphValue *output = node_output(profiler->node, 0);
    snprintf(row->title, sizeof row->title, "%.64s = %.26s, by %.28s", output ? output->name : "_",
             profiler->node->op,
             format_text(context, "%s: %s", ow_operator_name(profiler->op), kernel));
    PUSH(context, *own, row);
    PUSH(context, profiler->rows, row);
}

static void add_times(Context *context, void *state) {
    Profiler *profiler = state;
    const void **slot = table_slot(context, &profiler->nodes, (const void *)&profiler->node,
                                   sizeof(const GraphNode *));
    if (!*slot) *slot = NEW(context, RowList);
    RowList *own = (RowList *)*slot;
    for (int i = 0; i < profiler->timed_count; i++) {
        const ow_profile_row *timed = &profiler->timed[i];
        if (profiler->next == own->count) add_row(context, profiler, own, timed->title);
        ow_profile_row *row = own->items[profiler->next++];
        row->seconds += timed->seconds;
        row->bytes += timed->bytes;
        row->operations += timed->operations;
    }
}

static ow_status time_call(Machine *machine, ow_operator *op, const ow_argument *arguments,
                           int count, ow_error *error) {
    Profiler *profiler = (Profiler *)machine;
    profiler->op = op;
    TRY(ow_profile(op, arguments, count, NULL, &profiler->timed, &profiler->timed_count, error));
    ow_status status = context_run(&profiler->arena, error, add_times, profiler);
    free(profiler->timed);
    return status;
}

static ow_status hand_over(RowList list, ow_profile_row **rows, int *row_count, ow_error *error) {
    *rows = calloc((size_t)list.count + 1, sizeof **rows);
    if (!*rows) return fail_to_allocate(error, (size_t)list.count * sizeof **rows);
    EACH(row, list) (*rows)[(*row_count)++] = **row;
    return OW_OK;
}

ow_status run_and_drop(const Invocation *invocation, Runner *runner) {
    int count = ow_model_output_count(invocation->model);
    ow_tensor *outputs = calloc((size_t)count + 1, sizeof *outputs);
    if (!outputs) return fail_to_allocate(runner->error, (size_t)count * sizeof *outputs);
    ow_status status =
        run_model(invocation->model, runner, invocation->arguments, invocation->count, outputs);
    for (int i = 0; i < count; i++) ow_tensor_release(&outputs[i]);
    free(outputs);
    return status;
}

ow_status profile_model(const Invocation *invocation, ow_profile_row **rows, int *row_count,
                        ow_error *error) {
    *rows = NULL;
    *row_count = 0;
    Profiler profiler = {{.perform = time_call, .announce = begin_node}};
    Profile of_plan = {0};
    Runner runner = {&profiler.machine, error, .profile = &of_plan};
    ow_status status = run_and_drop(invocation, &runner);
    if (status == OW_OK && of_plan.rows) {
        *rows = of_plan.rows;
        *row_count = of_plan.count;
    } else {
        free(of_plan.rows);
        if (status == OW_OK) status = hand_over(profiler.rows, rows, row_count, error);
    }
    arena_free(&profiler.arena);
    return status;
}
