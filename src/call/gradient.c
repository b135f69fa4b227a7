/* Operators that are derived from others. Each is made once, and lives as long as its origin. */
#include "lang/gradient.h"

#include "call/framework.h"
#include "call/module.h"

#include <stdlib.h>
#include <string.h>

typedef struct Derivative {
    const Definition *of;
    const char *const *names;
    int name_count;
    uint32_t wrt; /* if it is 0, the names give it */
    bool saves, resumes;
    const Definition *made;
} Derivative;

static void make_definition(Context *context, void *state) {
    Derivative *job = state;
    if (job->saves) {
        job->made = saving_definition(context, job->of);
        return;
    }
    if (!job->wrt) job->wrt = choose_wrt(context, job->of, job->names, job->name_count);
    job->made = gradient_definition(context, job->of, job->wrt, job->resumes);
}

static void check_definition(Context *context, void *definition) {
    check_differentiable(context, definition);
}

static bool are_alike(const Definition *one, const Definition *other) {
    return same_text(one->name->name, other->name->name) &&
           one->parameter_count == other->parameter_count;
}

static void discard(ow_operator *derived) {
    free_operator(derived);
    arena_free(&derived->arena);
    free(derived);
}

void free_operator(ow_operator *op) {
    free_variants(&op->variants);
    for (ow_operator *derived = op->derived, *next; derived; derived = next) {
        next = derived->sibling;
        discard(derived);
    }
}

static ow_operator *find_alike(ow_operator *list, const ow_operator *model) {
    while (list && !are_alike(list->definition, model->definition)) list = list->sibling;
    return list;
}

static ow_status derive(ow_operator *op, Derivative job, ow_operator **derived, ow_error *error) {
    ow_operator *fresh = calloc(1, sizeof *fresh);
    if (!fresh) return fail_to_allocate(error, sizeof *fresh);
    job.of = op->definition;
    ow_status status = context_run(&fresh->arena, error, make_definition, &job);
    fresh->definition = job.made;
    ow_operator *first = op->derived;
    if (status == OW_OK && !job.saves && !find_alike(first, fresh)) {
        Arena arena = {0};
        status = context_run(&arena, error, check_definition, (void *)job.made);
        arena_free(&arena);
    }
    while (status == OW_OK && !(*derived = find_alike(first, fresh))) {
        fresh->sibling = first;
        if (atomic_compare_exchange_strong(&op->derived, &first, fresh)) first = fresh;
    }
    if (status != OW_OK || *derived != fresh) discard(fresh);
    return status;
}

ow_status ow_grad(ow_operator *op, const char *const *wrt, int wrt_count, ow_operator **gradient,
                  ow_error *error) {
    if (gradient) *gradient = NULL;
    bool has_names = wrt_count == 0 || (wrt_count > 0 && wrt);
    for (int i = 0; has_names && i < wrt_count; i++) has_names = wrt[i] != NULL;
    if (!op || !gradient || !has_names)
        return fail(error, OW_ERR_ARGUMENT, "ow_grad: op, gradient or a name in wrt is NULL");
    return derive(op, (Derivative){.names = wrt, .name_count = wrt_count}, gradient, error);
}

bool operand_has_default(const ow_operator *op, int position) {
    return op->definition->operands.items[position].fallback != NULL;
}

bool operand_may_be_float(const ow_operator *op, int position) {
    return may_be_float(op->definition, &op->definition->operands.items[position]);
}

ow_status saving_operator(ow_operator *op, ow_operator **forward, ow_error *error) {
    return derive(op, (Derivative){.saves = true}, forward, error);
}

ow_status resuming_gradient(ow_operator *op, uint32_t wrt, ow_operator **backward,
                            ow_error *error) {
    return derive(op, (Derivative){.wrt = wrt, .resumes = true}, backward, error);
}

static void follow_parameters(Context *context, void *state) {
    Derivative *job = state;
    job->wrt = varied_operands(context, job->of, job->wrt);
}

ow_status find_varied_operands(const ow_operator *op, uint32_t *bits, ow_error *error) {
    Derivative job = {op->definition, .wrt = *bits};
    Arena arena = {0};
    ow_status status = context_run(&arena, error, follow_parameters, &job);
    arena_free(&arena);
    *bits = job.wrt;
    return status;
}

typedef struct Search {
    ow_module *module;
    const char *name;
    ow_operator *found;
} Search;

static void find_named(Context *context, Search *search, const Source *source, const Node *name) {
    if (name->kind == NODE_NAME) {
        raise_unless_ok(
            context, ow_operator_find(search->module, name->name, &search->found, context->error));
        return;
    }
    const char **names;
    int count;
    find_named(context, search, source, read_gradient_name(context, source, name, &names, &count));
    raise_unless_ok(context, ow_grad(search->found, names, count, &search->found, context->error));
}

static void search_by_name(Context *context, void *state) {
    Search *search = state;
    const Source *source = new_source(context, "<name>", search->name, strlen(search->name));
    find_named(context, search, source, parse_operator_name(context, source));
}

ow_status find_gradient(ow_module *module, const char *name, ow_operator **op, ow_error *error) {
    Search search = {module, name};
    Arena arena = {0};
    ow_status status = context_run(&arena, error, search_by_name, &search);
    arena_free(&arena);
    if (status == OW_OK) *op = search.found;
    return status;
}
