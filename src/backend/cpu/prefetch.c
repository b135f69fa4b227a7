#include "backend/cpu/rows.h"

const Nest *choose_fetcher(const Rows *rows) {
    const Nest *fetcher = NULL;
    int most = 0;
    if (rows->parts.count < 2 || rows->turns_loops || !rows->row.dim ||
        (rows->is_across && !rows->row.is_bounded))
        return NULL;
    EACH(part, rows->parts) {
        if (part->kind != PART_SWEEP || part->nest.dims.count != 1) continue;
        int cost = stages_cost(rows->all.ir, nest_innermost(&part->nest));
        if (cost > most && !part->nest.dims.items[0]->rule) {
            most = cost;
            fetcher = &part->nest;
        }
    }
    return fetcher;
}

typedef struct Fetcher {
    const Rows *rows;
    Block *body;
    const Size *column; /* of the sweep that fetches */
    LIST(const Buffer *) done;
} Fetcher;

/* Lanes that go across the rows walk a tile column by column, so they fetch it as one block. */
static void fetch(Fetcher *fetcher, const Expr *place, const Size *column) {
    const Rows *rows = fetcher->rows;
    Ir *ir = rows->all.ir;
    const Size *row = rows->row.local;
    EACH(buffer, fetcher->done)
        if (*buffer == memory_of(place->buffer)) return;
    if (place->buffer->kind == BUFFER_LOCAL || expr_is_picked(place) || !expr_uses(place, row) ||
        !has_stride(ir, place, column, 1))
        return;
    PUSH(ir->context, fetcher->done, memory_of(place->buffer));
    const Size *next[] = {size_add(ir, row, rows->row.tile), fetcher->column};
    if (rows->is_across) {
        next[0] = rows->row.tile;
        next[1] = size_add(ir, size_mul(ir, fetcher->column, rows->row.tile), row);
    }
    place = expr_rename(ir, place, (Renaming){{(const Size *[]){row, column}, 2, 0}, {next, 2, 0}});
    add_stmt(rows->builder, fetcher->body, (Stmt){STMT_PREFETCH, .place = place});
}

static void fetch_for(Fetcher *fetcher, const Nest *nest) {
    const Rows *rows = fetcher->rows;
    if (nest->dims.count != 1 || nest->dims.items[0]->rule ||
        !size_matches(nest->ir, index_extent(nest->dims.items[0]), index_extent(fetcher->column)))
        return;
    ExprList reads = nest_reads(nest);
    EACH(read, reads) fetch(fetcher, *read, nest->dims.items[0]);
    StagePointers stages = nest_innermost(nest);
    EACH(stage, stages)
        if (rows->builder->is_large && (*stage)->target->kind == EXPR_READ &&
            !is_worth_streaming(rows, *stage))
            fetch(fetcher, (*stage)->target, nest->dims.items[0]);
}

void fetch_next_tile(const Rows *rows, Block *body) {
    Fetcher fetcher = {rows, body, rows->fetcher->dims.items[0]};
    EACH(part, rows->parts)
        if (part->kind != PART_LOOP) fetch_for(&fetcher, &part->nest);
}
