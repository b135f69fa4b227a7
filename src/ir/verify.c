#include "ir/verify.h"

static void expect(Context *context, bool holds, const char *rule) {
    if (!holds) raise_error(context, OW_ERR_INTERNAL, "internal error: expected that %s", rule);
}

static bool application_is_typed(const Expr *expr) {
    ow_type type = expr->operands[0]->type;
    const Expr *right = expr->operands[1];
    if (operation_is_unary(expr->op) != (right == NULL) || (right && right->type != type))
        return false;
    if (operation_needs_integers(expr->op)) return type_is_integer(type);
    if (operation_needs_floats(expr->op) && !type_is_float(type)) return false;
    return !type_is_half(type) && operation_is_logical(expr->op) == (type == OW_BOOL);
}

static bool is_typed(const Expr *expr) {
    switch (expr->kind) {
    case EXPR_SIZE: return type_is_integer(expr->type);
    case EXPR_LOAD: return expr->sizes.count == expr->buffer->shape.count;
    case EXPR_PICK: return expr->operands[0]->type == OW_I64 && expr->sizes.items[0]->is_picked;
    case EXPR_BITCAST: return type_size(expr->type) == type_size(expr->operands[0]->type);
    case EXPR_APPLY: return application_is_typed(expr);
    case EXPR_SELECT:
        return expr->operands[0]->type == OW_BOOL && expr->operands[2]->type == expr->type;
    case EXPR_REDUCE:
        return !type_is_half(expr->type) &&
               operation_is_logical(expr->op) == (expr->type == OW_BOOL);
    default: return type_is_valid(expr->type);
    }
}

static void verify_scope(Context *context, SizeList used, SizeList scope) {
    EACH(index, used) expect(context, list_contains(scope, *index), "indices are in scope");
}

static bool is_empty(const Buffer *buffer) {
    EACH(extent, buffer->shape)
        if ((*extent)->hint == 0) return true;
    return false;
}

static void verify_stage_expr(Ir *ir, const Expr *root, SizeList domain, const bool *defined) {
    verify_scope(ir->context, root->indices, domain);
    ExprList nodes = expr_nodes(ir, root);
    EACH(node, nodes) {
        const Expr *expr = *node;
        expect(ir->context, is_typed(expr), "types and ranks agree");
        expect(ir->context, expr->kind != EXPR_READ && expr->kind != EXPR_ACCUMULATOR,
               "stages use no parts of loops");
        if (expr->buffer && expr->buffer->kind == BUFFER_TEMPORARY)
            expect(ir->context, defined[expr->buffer->slot] || is_empty(expr->buffer),
                   "a temporary is written, then read");
    }
}

static void verify_stage(Ir *ir, const Stage *stage, SizeList loops, bool *defined) {
    SizeList scope = list_join(ir->context, loops, stage->domain);
    EACH(index, stage->domain)
        expect(ir->context, (*index)->kind == SIZE_INDEX && !size_varies(index_extent(*index)),
               "a domain is a box of indices");
    expect(ir->context, stage->target ? !stage->body.count : stage->domain.count == 1,
           "a loop has one index and no target");
    EACH(inner, stage->body) verify_stage(ir, inner, scope, defined);
    if (!stage->target) return;
    expect(ir->context, !stage_vote(stage) || loops.count, "a vote stands in a loop");
    const Expr *target = without_picks(stage->target);
    expect(ir->context, target->kind == EXPR_LOAD && target->type == stage->value->type,
           "a stage stores its own type");
    EACH(index, stage->domain)
        expect(ir->context, stage->failure || expr_uses(target, *index),
               "a stage writes each element once");
    expect(ir->context, stage->condition ? stage->condition->type == OW_BOOL : !stage->failure,
           "a condition is a bool, and a check has one");
    verify_stage_expr(ir, stage->value, scope, defined);
    if (stage->condition) verify_stage_expr(ir, stage->condition, scope, defined);
    defined[target->buffer->slot] = true;
    verify_stage_expr(ir, stage->target, scope, defined);
}

void verify_stages(const Program *program) {
    bool *defined = NEW_ARRAY(program->ir->context, bool, program->buffers.count);
    EACH(stage, program->stages) verify_stage(program->ir, stage, (SizeList){0}, defined);
}

static void verify_sweeps(Ir *ir, SweepList sweeps, SizeList loops, SizeList shared) {
    EACH(sweep, sweeps) {
        SizeList scope = list_join(ir->context, loops, sweep->kept);
        verify_sweeps(ir, sweep->body, scope, shared);
        if (sweep->body.count) continue;
        verify_scope(ir->context, shared, list_join(ir->context, sweep->kept, sweep->reduced));
        expect(ir->context, sweep->outer.count > 0, "a sweep has results");
        StagePointers stages = sweep_stages(ir->context, ONE(SweepList, sweep));
        for (int i = 0; i < stages.count; i++) {
            SizeList level =
                i < sweep->inner.count ? list_join(ir->context, scope, sweep->reduced) : scope;
            verify_scope(ir->context, stages.items[i]->target->indices, level);
            verify_scope(ir->context, stages.items[i]->value->indices, level);
            expect(ir->context, !stage_reduction(ir, stages.items[i]),
                   "reductions have become accumulators");
        }
    }
}

void verify_group(Ir *ir, const Group *group) {
    verify_sweeps(ir, group->sweeps, group->loops, group->shared);
}

/* What surrounds a statement. */
typedef struct Surroundings {
    Ir *ir;
    const Kernel *kernel;
    SizeList indices;
    bool in_vector, in_point, in_window, in_reduce;
} Surroundings;

static bool has_no_symbols(const Size *size) {
    EACH(term, size->terms) {
        EACH(factor, term->factors) {
            const Size *atom = *factor;
            if (atom->kind == SIZE_SYMBOL) return false;
            if (atom->right && !(has_no_symbols(atom->left) && has_no_symbols(atom->right)))
                return false;
        }
    }
    return true;
}

static void verify_kernel_size(const Surroundings *around, const Size *size) {
    if (!size) return;
    verify_scope(around->ir->context, size->indices, around->indices);
    expect(around->ir->context, has_no_symbols(size), "a kernel takes its sizes as arguments");
}

static bool is_reachable(const Surroundings *around, const Buffer *buffer) {
    if (buffer->kind == BUFFER_WINDOW) return around->in_window;
    if (buffer->kind == BUFFER_VARIABLE) return buffer->slot < around->kernel->variable_count;
    if (buffer->kind == BUFFER_LOCAL) return buffer->start != NULL;
    EACH(known, around->kernel->buffers)
        if (known->buffer == buffer) return true;
    return false;
}

static void verify_kernel_expr(const Surroundings *around, const Expr *root) {
    if (!root) return;
    Context *context = around->ir->context;
    ExprList nodes = expr_nodes(around->ir, root);
    EACH(node, nodes) {
        const Expr *expr = *node;
        expect(context, is_typed(expr), "types agree");
        expect(context, expr->kind != EXPR_LOAD && expr->kind != EXPR_REDUCE,
               "loops use no parts of stages");
        expect(context, !expr->buffer || is_reachable(around, expr->buffer), "buffers exist");
        EACH(size, expr->sizes)
            expect(context, has_no_symbols(*size), "a kernel takes its sizes as arguments");
        expect(context, !expr->inside || has_no_symbols(expr->inside),
               "a kernel takes its sizes as arguments");
    }
    verify_scope(context, root->indices, around->indices);
}

static void enter_index(Surroundings *around, const Size *index) {
    if (!around->kernel->block && !list_contains(around->kernel->loops, index))
        verify_kernel_size(around, index_extent(index));
    around->indices.capacity = 0; /* so that the outer list stays as it is */
    PUSH(around->ir->context, around->indices, index);
}

static bool is_in_place(const Surroundings *around, const Stmt *stmt) {
    switch (stmt->kind) {
    case STMT_VECTOR:
        return !around->in_vector && stmt->least_lanes > 0 && stmt->lanes % stmt->least_lanes == 0;
    case STMT_CHECK:
    case STMT_STORE:
        return (around->in_vector || around->in_point) && stmt->place->type == stmt->value->type;
    case STMT_ACCUMULATE: return (around->in_vector || around->kernel->block) && around->in_reduce;
    case STMT_RANGE:
    case STMT_BARRIER:
    case STMT_COMBINE: return around->kernel->block != NULL;
    case STMT_MULTIPLY_ADD:
        return around->in_point && stmt->value->kind == EXPR_APPLY && stmt->value->op == OP_MUL;
    case STMT_WINDOW: return !around->in_vector && !around->in_window;
    case STMT_PRODUCT:
    case STMT_TRANSPOSE: return !around->in_vector && is_reachable(around, stmt->local);
    case STMT_INTERLEAVE: return !around->in_vector && stmt->target;
    case STMT_GRID: return stmt->from || stmt == around->kernel->body.items[0];
    case STMT_VOTE: return around->kernel->has_votes;
    case STMT_CARRY: return around->in_vector;
    default: return true;
    }
}

static void verify_block(Surroundings around, Block block);

static void verify_stmt(Surroundings around, const Stmt *stmt) {
    expect(around.ir->context, is_in_place(&around, stmt), "statements nest properly");
    if (stmt->kind != STMT_VECTOR) verify_kernel_size(&around, stmt->from);
    verify_kernel_size(&around, stmt->to);
    verify_kernel_size(&around, stmt->first);
    verify_kernel_size(&around, stmt->end);
    if (stmt->index) enter_index(&around, stmt->index);
    EACH(index, stmt->indices) enter_index(&around, *index);
    verify_kernel_size(&around, stmt->size);
    verify_kernel_size(&around, stmt->pitch);
    verify_kernel_expr(&around, stmt->place);
    verify_kernel_expr(&around, stmt->value);
    verify_kernel_expr(&around, stmt->target);
    verify_kernel_expr(&around, stmt->condition);
    for (int i = 0; stmt->product && i < stmt->product->reads.count; i++) {
        Surroundings inside = around;
        EACH(index, stmt->product->unrolled) enter_index(&inside, *index);
        verify_kernel_expr(&inside, stmt->product->reads.items[i].place);
    }
    around.in_point |= stmt->kind == STMT_POINT;
    around.in_vector |= stmt->kind == STMT_VECTOR;
    around.in_window |= stmt->kind == STMT_WINDOW;
    around.in_reduce |= stmt->kind == STMT_REDUCE;
    verify_block(around, stmt->body);
}

static void verify_block(Surroundings around, Block block) {
    EACH(stmt, block) {
        verify_stmt(around, *stmt);
        if ((*stmt)->kind == STMT_LET) enter_index(&around, (*stmt)->index);
    }
}

void verify_kernel(Ir *ir, const Kernel *kernel) {
    Surroundings around = {.ir = ir, .kernel = kernel};
    if (kernel->block) {
        enter_index(&around, kernel->block);
        enter_index(&around, kernel->thread);
    } else {
        expect(ir->context, kernel->body.count == 1 && kernel->body.items[0]->kind == STMT_GRID,
               "a kernel is one grid of tasks");
    }
    verify_block(around, kernel->body);
}

static void verify_range(Context *context, int position, int count) {
    expect(context, position >= 0 && position < count, "a plan's registers and buffers exist");
}

static void verify_loop(Context *context, const Plan *plan, const Step *loop) {
    verify_range(context, loop->trips, loop->index);
    verify_range(context, loop->index, plan->registers.count);
    expect(context,
           loop->body_count > 0 && loop->phase != ONCE &&
               loop - plan->steps.items + loop->body_count < plan->steps.count,
           "a loop has a body, and runs in a call");
    for (const Step *step = loop + 1; step < step_after(loop); step++)
        expect(context,
               step_after(step) <= step_after(loop) && step->phase == loop->phase &&
                   step->kind < STEP_CALL,
               "a loop's steps nest, and have its phase");
    EACH(step, loop->instructions) {
        expect(context, step->opcode == OPCODE_COMPUTE, "no guard depends on a loop's index");
        verify_range(context, step->left, step->target);
        verify_range(context, step->right, step->target);
        verify_range(context, step->target, plan->registers.count);
    }
}

static void verify_step(Context *context, const Plan *plan, const Step *step) {
    if (step->kind == STEP_LOOP) verify_loop(context, plan, step);
    if (step->kind == STEP_CHECK) verify_range(context, step->checked, plan->buffers.count);
    if (step->kind == STEP_MULTIPLY)
        expect(context,
               step->buffers.count == PRODUCT_MATRICES &&
                   step->sizes.count == PRODUCT_EXTENTS + PRODUCT_MATRICES * MATRIX_SIZES,
               "a product has all its arguments");
    else if (step->kind != STEP_LAUNCH)
        return;
    EACH(slot, step->buffers) verify_range(context, *slot, plan->buffers.count);
    EACH(position, step->sizes) verify_range(context, *position, plan->registers.count);
    verify_range(context, step->task_count, plan->registers.count);
    verify_range(context, step->grain, plan->registers.count);
    verify_range(context, step->scratch_bytes, plan->registers.count);
    verify_range(context, step->work, plan->registers.count);
}

void verify_plan(Context *context, const Plan *plan) {
    int last_target = plan->symbol_count - 1;
    EACH(step, plan->instructions) {
        if (step->opcode >= OPCODE_READ) {
            verify_range(context, step->left, first_constant(plan));
            verify_range(context, step->target, plan->symbol_count);
            continue;
        }
        int ready = step->opcode == OPCODE_GUARD ? plan->registers.count : step->target;
        verify_range(context, step->left, ready);
        verify_range(context, step->right, ready);
        if (step->opcode == OPCODE_GUARD) continue;
        expect(context, step->target > last_target, "a register is written once");
        verify_range(context, step->target, plan->registers.count);
        last_target = step->target;
    }
    EACH(step, plan->steps) verify_step(context, plan, step);
}
