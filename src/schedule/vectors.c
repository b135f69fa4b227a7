/* Vector loops. */
#include "schedule/builder.h"

int lanes_for(const Builder *builder, StagePointers stages, const Size *lane) {
    int narrowest = 8;
    ExprList nodes = all_nodes(builder->ir, stages);
    EACH(node, nodes) {
        const Expr *expr = *node;
        /* A computed bool is a mask as wide as what it came from. */
        bool has_width = expr->type != OW_BOOL || expr->kind == EXPR_READ;
        bool varies =
            expr_uses(expr, lane) || expr_is_picked(expr) || expr->kind == EXPR_ACCUMULATOR;
        if (has_width && varies && type_size(expr->type) < narrowest)
            narrowest = type_size(expr->type);
    }
    return builder->target->isa->vector_bytes / narrowest;
}

static bool is_steady_quotient(Ir *ir, const Size *atom, const Size *lane) {
    if (!divides_by_positive(ir, atom, SIZE_DIV)) return false;
    const Size *stride = size_stride(ir, atom->left, lane);
    return stride && size_is(stride, 1);
}

/* The quotients in offsets that stay the same over runs of lanes. */
static SizeList steady_quotients(Ir *ir, StagePointers stages, const Size *lane) {
    SizeList operations = {0};
    SizeList quotients = {0};
    ExprList nodes = all_nodes(ir, stages);
    EACH(node, nodes)
        if ((*node)->kind == EXPR_READ) size_find_operations(ir, read_offset(*node), &operations);
    EACH(atom, operations)
        if (is_steady_quotient(ir, *atom, lane)) PUSH(ir->context, quotients, *atom);
    return quotients;
}

typedef struct Run {
    SizeList quotients;
    const Size *lane, *start;
} Run;

static const Size *hold_quotient(Ir *ir, const Size *atom, void *state) {
    const Run *run = state;
    if (!list_contains(run->quotients, atom)) return atom;
    return size_substitute(ir, atom, run->lane, run->start);
}

static const Size *hold_quotients(Ir *ir, const Size *size, const Expr *user, void *run) {
    (void)user;
    return size_rewrite(ir, size, hold_quotient, run);
}

/* Shapes without common factors are paired by dividing once for each run, not for each element. */
static Block *split_into_runs(Builder *builder, Block *block, const Size **lane,
                              StagePointers *stages) {
    Ir *ir = builder->ir;
    Run run = {steady_quotients(ir, *stages, *lane), *lane, NULL};
    if (!run.quotients.count) return block;
    run.start = size_index(ir, "run", index_extent(*lane));
    const Size *length = size_sub(ir, index_extent(*lane), run.start);
    EACH(atom, run.quotients) {
        const Size *position = size_substitute(ir, (*atom)->left, *lane, run.start);
        const Size *divisor = (*atom)->right;
        length = size_min(ir, length, size_sub(ir, divisor, size_mod(ir, position, divisor)));
    }
    *lane = size_index(ir, "lane", length);
    Nest copy = {ir};
    EACH(stage, *stages)
        PUSH(ir->context, copy.inner, duplicate(ir->context, *stage, sizeof **stage));
    nest_change_sizes(&copy, hold_quotients, &run);
    nest_substitute(&copy, run.lane, size_add(ir, run.start, *lane));
    *stages = copy.inner;
    return add_loop(builder, block, run.start, length);
}

Stmt *add_vector_loop(Builder *builder, Block *block, const Size *lane, StagePointers stages,
                      int unroll) {
    int least = lanes_for(builder, stages, lane);
    int lanes = least;
    EACH(stage, stages) {
        /* An accumulation is as wide as the narrowest of its inputs, like a count. */
        int own = stage_stores(*stage)
                      ? builder->target->isa->vector_bytes / type_size((*stage)->target->type)
                      : least;
        if (!(*stage)->failure && lanes < own * unroll) lanes = own * unroll;
    }
    block = split_into_runs(builder, block, &lane, &stages);
    Stmt *loop = add_stmt(builder, block,
                          (Stmt){STMT_VECTOR, .index = lane, .lanes = lanes, .least_lanes = least,
                                 .fetches = builder->is_large});
    add_stages(builder, &loop->body, stages);
    return loop;
}

Stmt *add_local_store(Builder *builder, Block *block, const Size *lane, const Expr *place,
                      const Expr *value, int unroll) {
    Stage *store = &(Stage){.target = place, .value = value};
    Stmt *loop = add_vector_loop(builder, block, lane, ONE(StagePointers, &store), unroll);
    loop->least_lanes = loop->lanes;
    loop->body.items[0]->runs_over = true;
    return loop;
}

void align_store(Stmt *loop, const Buffer *buffer, bool streams) {
    Stmt **stmts = loop->body.items;
    int position = 0;
    while (stmts[position]->place->buffer != buffer) position++;
    Stmt *store = stmts[position];
    stmts[position] = stmts[0];
    stmts[0] = store;
    store->streams = streams;
    loop->aligns = true;
}
