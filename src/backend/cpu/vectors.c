/* Vector loops. */
#include "backend/cpu/builder.h"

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

static bool is_narrow_read(const Expr *node, const Size *lane) {
    return node && node->kind == EXPR_READ && type_size(node->type) < 4 && expr_uses(node, lane);
}

bool suits_short_vectors(const Builder *builder, StagePointers stages, const Size *lane) {
    EACH(stage, stages)
        if ((*stage)->condition || is_narrow_read((*stage)->value, lane)) return false;
    ExprList nodes = all_nodes(builder->ir, stages);
    EACH(item, nodes) {
        const Expr *node = *item;
        if (node->kind == EXPR_PICK) return false;
        if (is_narrow_read(node, lane) && (node->inside || !has_stride(builder->ir, node, lane, 1)))
            return false;
        for (int i = 0; i < 3; i++)
            if (is_narrow_read(node->operands[i], lane) &&
                (node->kind != EXPR_CAST || type_size(node->type) != 4 ||
                 !type_is_integer(node->operands[i]->type)))
                return false;
    }
    return true;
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
    Stmt *loop = add_stmt(builder, block,
                          (Stmt){STMT_VECTOR, .index = lane, .lanes = lanes, .least_lanes = least,
                                 .prefetches = builder->is_large});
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
    EACH(stmt, loop->body)
        (*stmt)->runs_over = false; /* after the first edge come lanes that count */
}

void overlap_last_vector(Builder *builder, Stmt *loop, StagePointers stages, const Size *length) {
    EACH(stage, stages)
        if (stage_stores(*stage) &&
            stages_read(builder->ir, stages, without_picks((*stage)->target)))
            return;
    loop->overlaps =
        !size_varies(length) && proved_at_least(builder->ir, length, loop->least_lanes);
}

/* A row that data picks is prefetched by picking it early. */
static void prefetch_picked(Builder *builder, Stmt *loop, const Expr *pick) {
    Ir *ir = builder->ir;
    const Size *row = loop->from;
    const Expr *place = pick->operands[1];
    if (place->kind != EXPR_READ || expr_uses(pick->operands[0], loop->index) ||
        !expr_uses(pick->operands[0], row) || expr_is_picked(pick) ||
        !has_stride(ir, place, loop->index, 1))
        return;
    const Size *later = size_atom(ir, SIZE_MINIMUM, size_add(ir, row, loop->size),
                                  size_offset(ir, index_extent(row), -1));
    add_stmt(builder, &loop->body,
             (Stmt){STMT_PREFETCH, .place = expr_substitute(ir, pick, row, later)});
}

void prefetch_by_rows(Builder *builder, Stmt *loop, StagePointers stages, const Size *row,
                      const Size *row_bytes) {
    Ir *ir = builder->ir;
    if (!row || !loop->prefetches || !likely_at_most(ir, row_bytes, AHEAD_BYTES)) return;
    loop->from = row;
    loop->size =
        size_alias(ir, size_offset(ir, size_div(ir, size_constant(ir, AHEAD_BYTES), row_bytes), 1));
    ExprList nodes = all_nodes(ir, stages);
    const Buffer *last = NULL;
    EACH(node, nodes) {
        if ((*node)->kind != EXPR_PICK || (*node)->operands[1]->buffer == last) continue;
        last = (*node)->operands[1]->buffer;
        prefetch_picked(builder, loop, *node);
    }
}
