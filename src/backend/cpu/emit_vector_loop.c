/* Vector loops, and their edges. */
#include "backend/cpu/emitter.h"

/* What the last vector of a loop needs, by its most demanding access. */
typedef enum Tail {
    TAIL_RUNS_OVER,    /* there are only local buffers */
    TAIL_CHECKS_READS, /* that is so cheap that every vector may as well do it */
    TAIL_OF_ITS_OWN
} Tail;

static Tail tail_of(Emitter *emitter, const Stmt *loop) {
    Tail tail = TAIL_RUNS_OVER;
    EACH(item, loop->body) {
        const Stmt *stmt = *item;
        if (stmt->kind == STMT_PREFETCH) continue;
        if (!stmt->runs_over) return TAIL_OF_ITS_OWN;
        ExprList nodes = expr_nodes(emitter->ir, stmt->value);
        EACH(node, nodes) {
            if ((*node)->kind == EXPR_PICK) return TAIL_OF_ITS_OWN;
            if (!(*node)->buffer || !expr_uses(*node, loop->index)) continue;
            if (!is_dense(emitter, *node)) return TAIL_OF_ITS_OWN;
            if ((*node)->buffer->kind < BUFFER_LOCAL) tail = TAIL_CHECKS_READS;
        }
    }
    return tail;
}

static void emit_whole_vectors(Emitter *emitter, const Stmt *loop, bool may_run_over) {
    emitter->lanes = may_run_over ? loop->least_lanes : loop->lanes;
    const char *index = size_text(emitter, loop->index);
    LINE(emitter, "for (; %s < length - %d; %s += %d) {", index, may_run_over ? 0 : loop->lanes - 1,
         index, emitter->lanes);
    emit_body(emitter, loop);
    LINE(emitter, "}");
}

static void emit_partial_vectors(Emitter *emitter, const Stmt *loop, const char *end) {
    emitter->lanes = loop->least_lanes;
    const char *index = size_text(emitter, loop->index);
    LINE(emitter, "for (; %s < %s; %s += %d) {", index, end, index, emitter->lanes);
    LINE(emitter, "const i64 count = min(%s - %s, %d);", end, index, emitter->lanes);
    emitter->is_partial = true;
    emit_body(emitter, loop);
    emitter->is_partial = false;
    LINE(emitter, "}");
}

/* The last vector starts early enough to be whole, and `count` of its lanes are new. */
static void emit_overlapping_vectors(Emitter *emitter, const Stmt *loop) {
    const char *index = size_text(emitter, loop->index);
    int lanes = emitter->lanes = loop->least_lanes;
    if (lanes == loop->lanes) {
        LINE(emitter, "if (length & %d) {", lanes - 1);
        LINE(emitter, "const i64 count = length & %d;", lanes - 1);
        LINE(emitter, "%s = length - %d;", index, lanes);
    } else {
        LINE(emitter, "for (; %s < length; %s += %d) {", index, index, lanes);
        LINE(emitter, "const i64 count = min(length - %s, %d);", index, lanes);
        LINE(emitter, "%s += count - %d;", index, lanes);
    }
    emitter->is_overlapping = true;
    emit_body(emitter, loop);
    emitter->is_overlapping = false;
    LINE(emitter, "}");
}

/* One copy of the partial vector serves both edges. */
static void emit_aligned(Emitter *emitter, const Stmt *loop) {
    const Stmt *store = loop->body.items[0];
    const char *address = address_text(emitter, store->place);
    int size = type_size(store->place->type);
    if (store->streams)
        LINE(emitter, "prefetch_edges(%s + (%s), length * %d, %d);", address,
             distance_ahead(emitter, store->place, "0"), size, loop->lanes * size);
    LINE(emitter, "for (i64 edge = lanes_to_line(%s, %d, length, %d);; edge = length) {", address,
         size, store->streams);
    emit_partial_vectors(emitter, loop, "edge");
    LINE(emitter, "if (edge == length) break;");
    LINE(emitter, "%s = edge;", size_text(emitter, loop->index));
    emit_whole_vectors(emitter, loop, false);
    LINE(emitter, "}");
}

void emit_vector(Emitter *emitter, const Stmt *loop) {
    const Size *extent = index_extent(loop->index);
    const char *index = size_text(emitter, loop->index);
    LINE(emitter, "{");
    LINE(emitter, "i64 %s = 0, length = %s;", index, size_text(emitter, extent));
    emitter->vector = loop;
    Tail tail = tail_of(emitter, loop);
    if (tail != TAIL_RUNS_OVER && loop->overlaps) tail = TAIL_OF_ITS_OWN;
    bool has_whole = (tail == TAIL_OF_ITS_OWN || loop->lanes > loop->least_lanes) &&
                     (!size_is_constant(extent) || extent->hint >= loop->lanes);
    if (has_whole && !loop->aligns) emit_whole_vectors(emitter, loop, false);
    if (loop->aligns)
        emit_aligned(emitter, loop);
    else if (tail == TAIL_RUNS_OVER)
        emit_whole_vectors(emitter, loop, true);
    else if (loop->overlaps)
        emit_overlapping_vectors(emitter, loop);
    else
        emit_partial_vectors(emitter, loop, "length");
    emitter->vector = NULL;
    LINE(emitter, "}");
}
