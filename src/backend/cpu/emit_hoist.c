#include "backend/cpu/emitter.h"

typedef struct Hoister {
    Emitter *emitter;
    LIST(const Buffer *) written;
    Table ready; /* by node: whether it can be computed now */
} Hoister;

static void find_written(Hoister *hoister, const Stmt *stmt) {
    const Expr *place = stmt->kind == STMT_INTERLEAVE ? stmt->target : stmt->place;
    const Buffer *buffer = stmt->local ? stmt->local : place ? without_picks(place)->buffer : NULL;
    if (buffer && stmt->kind != STMT_PREFETCH)
        PUSH(hoister->emitter->context, hoister->written, buffer);
    EACH(inner, stmt->body) find_written(hoister, *inner);
}

static bool is_determined(const Hoister *hoister, const Expr *expr) {
    const Emitter *emitter = hoister->emitter;
    EACH(index, expr->indices)
        if (!list_contains(emitter->indices, *index)) return false;
    EACH(buffer, hoister->written)
        if (expr->buffer && memory_of(expr->buffer) == *buffer) return false;
    return expr->kind != EXPR_ACCUMULATOR;
}

/* Computes the largest parts of the expression that are ready, and says if it is so itself. */
static bool hoist_parts(Hoister *hoister, const Expr *expr) {
    Emitter *emitter = hoister->emitter;
    const void **state = table_slot(emitter->context, &hoister->ready, &expr->id, sizeof expr->id);
    if (*state) return *state == expr;
    bool is_ready = is_determined(hoister, expr);
    bool are_ready[3] = {0};
    for (int i = 0; i < 3 && expr->operands[i]; i++)
        is_ready &= are_ready[i] = hoist_parts(hoister, expr->operands[i]);
    for (int i = 0; i < 3 && !is_ready; i++)
        if (are_ready[i]) emit_expr(emitter, expr->operands[i]);
    *state = is_ready ? (const void *)expr : hoister;
    return is_ready;
}

static void hoist_from(Hoister *hoister, const Expr *root) {
    if (root && hoist_parts(hoister, root)) emit_expr(hoister->emitter, root);
}

static void hoist_body(Hoister *hoister, const Stmt *stmt) {
    hoist_from(hoister, stmt->value);
    hoist_from(hoister, stmt->condition);
    for (const Expr *pick = stmt->place; pick && pick->kind == EXPR_PICK; pick = pick->operands[1])
        hoist_from(hoister, pick->operands[0]);
    EACH(inner, stmt->body) hoist_body(hoister, *inner);
}

void hoist_invariants(Emitter *emitter, const Stmt *loop) {
    Hoister hoister = {emitter};
    find_written(&hoister, loop);
    hoist_body(&hoister, loop);
}
