/* Stores and checks. A partial vector stores only its own lanes. */
#include "backend/cpu/emitter.h"

void prepare_store(Emitter *emitter, const Stmt *stmt) {
    emit_expr(emitter, stmt->kind == STMT_ACCUMULATE ? accumulated(emitter, stmt) : stmt->value);
    if (stmt->condition) emit_expr(emitter, stmt->condition);
    for (const Expr *pick = stmt->place; pick->kind == EXPR_PICK; pick = pick->operands[1])
        emit_expr(emitter, pick->operands[0]);
}

static void write_element(Emitter *emitter, const Stmt *stmt, const Expr *place, const char *bits) {
    if (stmt->kind == STMT_CHECK)
        LINE(emitter, "report(%s, %s);", address_text(emitter, place), bits);
    else
        LINE(emitter, "store_u%d(%s, %s);", 8 * type_size(place->type),
             address_text(emitter, place), bits);
}

static const char *lane_of(Emitter *emitter, Value value) {
    int id = spill(emitter, value);
    return FORMAT(emitter, "load_u%d((const char *)parts%d + %s)", 8 * value.width, id,
                  value.parts ? FORMAT(emitter, "lane * %d", value.width) : "0");
}

static const char *any_lane_text(Emitter *emitter, Value mask, const char *negation) {
    Text parts = text_new(emitter->context);
    for (int part = 0; part == 0 || part < mask.parts; part++)
        text_add(&parts, "%s%s%s", part ? " | " : "", negation, part_name(emitter, mask, part));
    return FORMAT(emitter, "any_lane((vi32)(%s) != 0)", parts.bytes);
}

/* Most vectors have no lane that fails a check, so the mask is tested as a whole first. */
static void store_by_lanes(Emitter *emitter, const Stmt *stmt, const Expr *place, Value value) {
    Value mask = stmt->condition && varies(emitter, stmt->condition)
                     ? emit_expr(emitter, stmt->condition)
                     : (Value){0};
    if (mask.type) LINE(emitter, "if (%s) {", any_lane_text(emitter, mask, ""));
    const char *bits = lane_of(emitter, value);
    const char *holds = mask.type ? lane_of(emitter, mask) : NULL;
    open_lane_loop(emitter);
    if (holds) LINE(emitter, "if (!%s) continue;", holds);
    write_element(emitter, stmt, place, bits);
    LINE(emitter, "}");
    if (mask.type) LINE(emitter, "}");
}

static void store_vectors(Emitter *emitter, const Stmt *stmt, const Expr *place, Value value) {
    const char *address = address_text(emitter, place);
    if (!stmt->streams && place->buffer->kind < BUFFER_LOCAL) fetch_ahead(emitter, place, 1);
    if (emitter->is_partial && !stmt->runs_over) {
        LINE(emitter, "store_part(%s, parts%d, count * %d);", address, spill(emitter, value),
             value.width);
        return;
    }
    for (int part = 0; part < emitter->lanes * value.width / emitter->vector_bytes; part++)
        LINE(emitter, "%s_vector(%s + %d, (vu8)%s);", stmt->streams ? "stream" : "store", address,
             part * emitter->vector_bytes, part_name(emitter, value, part));
    emitter->streams |= stmt->streams;
}

static void store_at(Emitter *emitter, const Stmt *stmt, const Expr *place) {
    if (place->kind == EXPR_PICK) {
        open_pick(emitter, place);
        store_at(emitter, stmt, place->operands[1]);
        close_pick(emitter, place);
        return;
    }
    if (place->buffer->kind == BUFFER_VARIABLE) {
        LINE(emitter, "variable%d = (vu8)%s;", place->buffer->slot,
             part_name(emitter, emit_expr(emitter, stmt->value), 0));
        return;
    }
    bool is_masked = stmt->condition && varies(emitter, stmt->condition);
    if (!is_masked && !varies(emitter, place) && !varies(emitter, stmt->value)) {
        write_element(emitter, stmt, place, emit_scalar(emitter, stmt->value));
        return;
    }
    Value value = emit_cast(emitter, emit_expr(emitter, stmt->value), stored_type(place->type));
    if (!is_dense(emitter, place)) {
        store_by_lanes(emitter, stmt, place, value);
    } else if (!is_masked) {
        store_vectors(emitter, stmt, place, value);
    } else {
        LINE(emitter, "if (!%s) {",
             any_lane_text(emitter, emit_expr(emitter, stmt->condition), "~"));
        store_vectors(emitter, stmt, place, value);
        LINE(emitter, "} else {");
        store_by_lanes(emitter, stmt, place, value);
        LINE(emitter, "}");
    }
}

void emit_store(Emitter *emitter, const Stmt *stmt) {
    if (!stmt->condition || varies(emitter, stmt->condition)) {
        store_at(emitter, stmt, stmt->place);
        return;
    }
    const char *condition = emit_scalar(emitter, stmt->condition);
    int known = emitter->known.count;
    LINE(emitter, "if (%s) {", condition);
    store_at(emitter, stmt, stmt->place);
    LINE(emitter, "}");
    emitter->known.count = known;
}
