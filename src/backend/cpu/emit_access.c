/* Reads, by how their offsets move along the lanes. A partial vector reads nothing beyond the
 * highest byte of its tensor. */
#include "backend/cpu/emitter.h"
#include "backend/cpu/stencil.h"
#include "base/memory.h"
#include "ir/plan.h"
#include <stdlib.h>

enum { PREFETCH_DISTANCE = 2048, FARTHEST_TAP = 2 };

static int buffer_number(const Emitter *emitter, const Buffer *buffer) {
    int number = 0;
    while (emitter->kernel->buffers.items[number].buffer != buffer) number++;
    return number;
}

const char *address_text(Emitter *emitter, const Expr *place) {
    const Buffer *buffer = place->buffer;

    const char *base = "window_at";
    if (buffer->kind == BUFFER_LOCAL)
        base = FORMAT(emitter, "scratch + %s", size_text(emitter, buffer->start));
    if (buffer->kind < BUFFER_LOCAL) base = FORMAT(emitter, "b%d", buffer_number(emitter, buffer));
    if (size_is(read_offset(place), 0)) return base;
    return FORMAT(emitter, "%s + (%s)", base, size_text(emitter, read_offset(place)));
}

const char *limit_text(Emitter *emitter, const Expr *place) {
    int number = buffer_number(emitter, place->buffer);
    return FORMAT(emitter, "b%d + %s", number,
                  size_text(emitter, emitter->kernel->buffers.items[number].end));
}

static bool moves_by(const Size *stride, const Expr *place, int elements) {
    return stride && size_is(stride, (int64_t)elements * type_size(place->type));
}

/* The elements that a lane moves on by, if those are few enough to be loaded too; else 0. */
static int short_step(const Size *stride, const Expr *place) {
    for (int step = 1; step <= MOST_CHANNELS; step++)
        if (moves_by(stride, place, step)) return step;
    return 0;
}

bool is_dense(Emitter *emitter, const Expr *read) {
    return !read->inside && moves_by(lane_stride(emitter, read), read, 1);
}

/* Opens a loop in which the vector's index, and the picked ones, stand for each lane in turn. */
static void open_lane_loop(Emitter *emitter, bool is_whole) {
    const char *index = size_text(emitter, emitter->vector->index);
    LINE(emitter, "for (i64 lane = 0, first = %s; lane < %s; lane++) {", index,
         is_whole ? FORMAT(emitter, "%d", emitter->lanes) : "count");
    LINE(emitter, "const i64 %s = first + lane;", index);
    EACH(pick, emitter->lane_picks)
        LINE(emitter, "%s = load_%s((const char *)parts%d + lane * %d);",
             size_text(emitter, pick->index), ow_type_name(pick->type), pick->parts,
             type_size(pick->type));
}

/* Unrolled, the elements go straight into registers. By way of memory they would stall the load. */
static void fill_lanes(Emitter *emitter, Value value, const char *element, const char *condition,
                       bool is_whole) {
    enum { MOST_UNROLLED = 16 };
    int side = emitter->vector_bytes / value.width;
    LINE(emitter, "vu%d lanes%d[%d] = {{0}};", 8 * value.width, value.id, value.parts);
    if (!condition && is_whole && emitter->lanes <= MOST_UNROLLED)
        LINE(emitter, "#pragma GCC unroll %d", emitter->lanes);
    open_lane_loop(emitter, is_whole);
    LINE(emitter, "%slanes%d[(u64)lane / %d][(u64)lane %% %d] = %s;",
         condition ? FORMAT(emitter, "if (%s) ", condition) : "", value.id, side, side, element);
    LINE(emitter, "}");
}

static const char *lanes_part(Emitter *emitter, Value value, int part) {
    return FORMAT(emitter, "lanes%d[%d]", value.id, part);
}

static Value from_lanes(Emitter *emitter, ow_type type, const char *element, const char *condition,
                        bool is_whole) {
    Value value = new_value(emitter, type, type_size(type), false);
    fill_lanes(emitter, value, element, condition, is_whole);
    for (int part = 0; part < value.parts; part++)
        define_part(emitter, value, part, lanes_part(emitter, value, part));
    return value;
}

/* How far a read of a local buffer that the loop stores to lies past a register's start. */
static int shift_in_local(const Emitter *emitter, const Expr *read) {
    const Stmt *loop = emitter->vector;
    bool is_stored = false;
    EACH(stmt, loop->body) is_stored |= (*stmt)->place && (*stmt)->place->buffer == read->buffer;
    if (!is_stored || !size_is(index_extent(loop->index), emitter->lanes)) return 0;
    int shift = 0;
    EACH(term, read_offset(read)->terms) {
        int rest = (int)floor_modulo(term->coefficient, emitter->vector_bytes);
        if (!term->factors.count)
            shift = rest;
        else if (rest && term->factors.items[0] != loop->index)
            return 0;
    }
    return shift;
}

/* How far a read lies from the middle of those beside it. That is likely aligned like the store. */
static int shift_in_stencil(const Emitter *emitter, const Expr *read) {
    int64_t size = type_size(read->type), lowest = 0, highest = 0;
    if (!emitter->vector->aligns || emitter->vector_bytes < CACHE_LINE || size < 4) return 0;
    EACH(stmt, emitter->vector->body) {
        ExprList nodes = expr_nodes(emitter->ir, (*stmt)->value);
        EACH(node, nodes) {
            if ((*node)->buffer != read->buffer || (*node)->inside) continue;
            const Size *gap = size_sub(emitter->ir, read_offset(*node), read_offset(read));
            if (!size_is_constant(gap) || gap->hint <= -CACHE_LINE || gap->hint >= CACHE_LINE)
                continue;
            if (gap->hint < lowest) lowest = gap->hint;
            if (gap->hint > highest) highest = gap->hint;
        }
    }
    if ((lowest + highest) % (2 * size) || highest - lowest > 2 * size * FARTHEST_TAP) return 0;
    return (int)(-(lowest + highest) / 2);
}

/* A read a few elements beside a whole register, as two such registers and a shift; or NULL. In a
 * stencil, a load that straddles two cache lines costs as much as two. In a wavefront it straddles
 * two stores of the step before, and would wait for them. Only a local buffer has room for a
 * register past those of the middle. */
static const char *load_shifted(Emitter *emitter, const Expr *read, int part) {
    int bytes = emitter->vector_bytes, size = type_size(read->type);
    if (emitter->is_partial || emitter->is_overlapping || read->inside) return NULL;
    bool is_local = read->buffer->kind == BUFFER_LOCAL;
    int shift = (is_local ? shift_in_local : shift_in_stencil)(emitter, read);
    int first = part - (shift < 0);
    if (!shift || (!is_local && (first < 0 || (first + 2) * bytes > emitter->lanes * size)))
        return NULL;
    const Size *middle = size_offset(emitter->ir, read_offset(read), -shift);
    const char *address = address_text(emitter, expr_read(emitter->ir, read->buffer, middle, NULL));
    Text lanes = text_new(emitter->context);
    for (int at = 0; at < bytes; at += size)
        text_add(&lanes, ", %d", ((shift + bytes) % bytes + at) / size);
    return FORMAT(emitter, "SHUFFLE((vu%d)load_vector(%s + %d), (vu%d)load_vector(%s + %d)%s)",
                  8 * size, address, first * bytes, 8 * size, address, (first + 1) * bytes,
                  lanes.bytes);
}

Value emit_lane_by_lane(Emitter *emitter, ow_type type, const char *element,
                        const char *condition) {
    return from_lanes(emitter, type, element, condition, !emitter->is_partial);
}

/* The text that loads one register of a whole vector whose lanes are evenly spaced. */
static const char *load_text(Emitter *emitter, const Expr *read, const char *address, int part) {
    const Size *stride = lane_stride(emitter, read);
    int at = part * emitter->vector_bytes;
    int size = type_size(read->type);
    const char *shifted = moves_by(stride, read, 1) ? load_shifted(emitter, read, part) : NULL;
    if (shifted) return shifted;
    if (moves_by(stride, read, 1)) return FORMAT(emitter, "load_vector(%s + %d)", address, at);
    if (moves_by(stride, read, -1))
        return FORMAT(emitter, "load_reversed_u%d(%s - %d)", 8 * size, address, at);
    if (moves_by(stride, read, 2))
        return FORMAT(emitter, "load_alternate_u%d(%s + %d)", 8 * size, address, 2 * at);
    int elements = short_step(stride, read);
    if (elements)
        return load_strided(emitter, FORMAT(emitter, "%s + %d", address, elements * at), size,
                            elements);
    const char *step = size_text(emitter, stride);
    return FORMAT(emitter, "gather_u%d(%s + %d * (%s), %s)", 8 * size, address, at / size, step,
                  step);
}

const char *distance_ahead(Emitter *emitter, const Expr *place, const char *otherwise) {
    const Stmt *loop = emitter->vector;
    if (!loop->from || !expr_uses(place, loop->from)) return otherwise;
    Ir *ir = emitter->ir;
    const Size *offset = size_substitute(ir, read_offset(place), loop->index, size_constant(ir, 0));
    const Size *ahead =
        size_substitute(ir, offset, loop->from, size_add(ir, loop->from, loop->size));
    return size_text(emitter, size_sub(ir, ahead, offset));
}

/* For a place that moves by `step` elements with each lane. */
static void prefetch(Emitter *emitter, const Expr *place, int step) {
    int bytes = emitter->lanes * type_size(place->type) * abs(step);
    int direction = step > 0 ? 1 : -1;
    if (!emitter->vector->prefetches || emitter->is_overlapping || expr_is_picked(place))
        return; /* then what follows is not what is needed next */
    const char *distance =
        distance_ahead(emitter, place, FORMAT(emitter, "%d", direction * PREFETCH_DISTANCE));
    for (int at = 0; at < bytes; at += CACHE_LINE)
        LINE(emitter, "__builtin_prefetch(%s + (%s) + %d);", address_text(emitter, place), distance,
             direction * at);
}

/* A stencil reads each line many times. */
static bool follows_neighbour(Emitter *emitter, const Expr *read) {
    EACH(known, emitter->known) {
        if (!known->expr || known->expr->buffer != read->buffer) continue;
        const Size *gap = size_sub(emitter->ir, read_offset(known->expr), read_offset(read));
        if (size_is_constant(gap) && gap->hint > -CACHE_LINE && gap->hint < CACHE_LINE) return true;
    }
    return false;
}

static void prefetch_for_read(Emitter *emitter, const Expr *read) {
    const Size *stride = lane_stride(emitter, read);
    int step = short_step(stride, read) - moves_by(stride, read, -1);
    if (step && read->buffer->kind < BUFFER_LOCAL && emitter->vector->prefetches &&
        !follows_neighbour(emitter, read))
        prefetch(emitter, read, step);
}

static bool is_concave(Ir *ir, const Size *size, const Size *lane) {
    if (size->kind != SIZE_MINIMUM) return size_stride(ir, size, lane) != NULL;
    return is_concave(ir, size->left, lane) && is_concave(ir, size->right, lane);
}

/* C text for whether a guarded read can take whole vectors, or NULL. Those that lie within the
 * tensor's memory can, whatever the guard says. Else a concave guard that holds in the first and
 * the last lane holds in between. */
static const char *interior_text(Emitter *emitter, const Expr *read) {
    Ir *ir = emitter->ir;
    const Size *lane = emitter->vector->index;
    const Size *stride = lane_stride(emitter, read);
    if (read->buffer->kind < BUFFER_LOCAL && short_step(stride, read)) {
        const KernelBuffer *buffer =
            &emitter->kernel->buffers.items[buffer_number(emitter, read->buffer)];
        const char *offset = size_text(emitter, read_offset(read));
        const char *start = size_text(emitter, buffer->start);
        return FORMAT(emitter, "%s >= %s && %s <= %s - %d", offset, start, offset,
                      size_text(emitter, buffer->end),
                      (emitter->lanes - 1) * (int)stride->hint + type_size(read->type));
    }
    if (emitter->is_partial || !stride || !is_concave(ir, read->inside, lane)) return NULL;
    const char *first = size_text(emitter, read->inside);
    const Size *last =
        size_substitute(ir, read->inside, lane, size_offset(ir, lane, emitter->lanes - 1));
    return FORMAT(emitter, "%s >= 0 && %s >= 0", first, size_text(emitter, last));
}

/* Only vectors on the border go lane by lane. */
static Value read_guarded(Emitter *emitter, const Expr *read, const char *element) {
    ow_type type = stored_type(read->type);
    const char *inside = FORMAT(emitter, "%s >= 0", size_text(emitter, read->inside));
    const char *interior = interior_text(emitter, read);
    if (!interior) return emit_lane_by_lane(emitter, type, element, inside);
    prefetch_for_read(emitter, read);
    Value value = new_value(emitter, type, type_size(type), false);
    for (int part = 0; part < value.parts; part++) define_part(emitter, value, part, "(vu8){0}");
    LINE(emitter, "if (__builtin_expect(%s, 1)) {", interior);
    for (int border = 0; border < 2; border++) {
        if (border) fill_lanes(emitter, value, element, inside, !emitter->is_partial);
        for (int part = 0; part < value.parts; part++)
            LINE(emitter, "%s = (%s)%s;", part_name(emitter, value, part), vector_type(value),
                 border ? lanes_part(emitter, value, part)
                        : load_text(emitter, read, address_text(emitter, read), part));
        LINE(emitter, border ? "}" : "} else {");
    }
    return value;
}

/* Prefetches, and returns an address from which a whole vector can be loaded. */
static const char *begin_read(Emitter *emitter, const Expr *read) {
    const char *address = address_text(emitter, read);
    prefetch_for_read(emitter, read);
    if (!emitter->is_partial || read->buffer->kind >= BUFFER_LOCAL) return address;
    int stride = (int)lane_stride(emitter, read)->hint, gap = stride - type_size(read->type);
    int id = emitter->value_count++, bytes = emitter->lanes * stride - gap;
    LINE(emitter, "char spare%d[%d];", id, bytes);
    LINE(emitter, "const char *from%d = readable(%s, count * %d%s, %d, %s, spare%d);", id, address,
         stride, gap ? FORMAT(emitter, " - %d", gap) : "", bytes, limit_text(emitter, read), id);
    return FORMAT(emitter, "from%d", id);
}

/* Whether a partial vector can load a whole one. A local buffer has only so much room at its end.
 */
static bool has_room(const Emitter *emitter, const Expr *read, int step) {
    return step == 1 || (step && (read->buffer->kind < BUFFER_LOCAL ||
                                  emitter->lanes * step * type_size(read->type) <= OVERHANG_BYTES));
}

/* A read of 4 bytes that one pick moves by positions of 32 bits; else no value. */
static Value read_picked(Emitter *emitter, const Expr *read) {
    Ir *ir = emitter->ir;
    const LanePick *only = NULL;
    int count = 0;
    EACH(pick, emitter->lane_picks) {
        if (!expr_uses(read, pick->index)) continue;
        only = pick;
        count++;
    }
    if (count != 1 || only->type != OW_I32 || type_size(read->type) != 4 ||
        emitter->lanes * 4 % emitter->vector_bytes)
        return (Value){0};
    const Size *stride = stride_of(ir, read, only->index);
    if (!stride) return (Value){0};
    const char *first =
        address_text(emitter, expr_substitute(ir, read, only->index, size_constant(ir, 0)));
    Value value = new_value(emitter, read->type, 4, false);
    for (int part = 0; part < value.parts; part++)
        define_part(emitter, value, part,
                    FORMAT(emitter, "pick_u32(%s, %s, (vu32)parts%d[%d])", first,
                           size_text(emitter, stride), only->parts, part));
    return value;
}

static Value read_stored(Emitter *emitter, const Expr *read) {
    ow_type type = stored_type(read->type);
    const char *element =
        FORMAT(emitter, "load_u%d(%s)", 8 * type_size(type), address_text(emitter, read));
    if (!varies(emitter, read)) {
        if (!read->inside) return splat(emitter, type, element);
        return splat(
            emitter, type,
            FORMAT(emitter, "%s >= 0 ? %s : 0", size_text(emitter, read->inside), element));
    }
    if (read->inside) return read_guarded(emitter, read, element);
    /* The lanes that do not exist pick the first element, so a gather needs no count. */
    if (!expr_uses(read, emitter->vector->index)) {
        Value picked = read_picked(emitter, read);
        return picked.type ? picked : from_lanes(emitter, type, element, NULL, true);
    }
    const Size *stride = lane_stride(emitter, read);
    if (!stride || (emitter->is_partial && !has_room(emitter, read, short_step(stride, read))))
        return emit_lane_by_lane(emitter, type, element, NULL);
    const char *address = begin_read(emitter, read);
    Value value = new_value(emitter, type, type_size(type), false);
    for (int part = 0; part < value.parts; part++)
        define_part(emitter, value, part, load_text(emitter, read, address, part));
    return value;
}

/* The width of the integers that a cast of an integer goes through. */
static int widened_width(const Expr *cast) {
    return type_is_float(cast->type) ? 4 : type_size(cast->type);
}

bool can_widen_read(Emitter *emitter, const Expr *cast) {
    const Expr *read = cast->operands[0];
    return read->kind == EXPR_READ && read->buffer->kind != BUFFER_VARIABLE &&
           type_is_integer(read->type) && type_size(read->type) < widened_width(cast) &&
           is_dense(emitter, read);
}

Value emit_widened_read(Emitter *emitter, const Expr *cast) {
    const Expr *read = cast->operands[0];
    int width = widened_width(cast);
    int size = type_size(read->type);
    const char *address = begin_read(emitter, read);
    Value value = new_value(emitter, integer_type(width, true), width, false);
    for (int part = 0; part < value.parts; part++)
        define_part(emitter, value, part,
                    FORMAT(emitter, "load_%d_times_%s(%s + %d)", width / size,
                           ow_type_name(read->type), address,
                           part * emitter->vector_bytes / width * size));
    return emit_cast(emitter, value, cast->type);
}

Value emit_read(Emitter *emitter, const Expr *read) {
    if (read->buffer->kind == BUFFER_VARIABLE) return read_variable(emitter, read);
    return emit_cast(emitter, read_stored(emitter, read), read->type);
}

/* ---- Stores and checks. A partial vector stores only its own lanes ---- */

void prepare_store(Emitter *emitter, const Stmt *stmt) {
    if (stmt->kind == STMT_VOTE) {
        emit_expr(emitter, stmt->condition);
        return;
    }
    if (stmt->kind == STMT_ACCUMULATE)
        prepare_accumulation(emitter, stmt);
    else
        emit_expr(emitter, stmt->value);
    if (stmt->condition) emit_expr(emitter, stmt->condition);
    for (const Expr *pick = stmt->place; pick->kind == EXPR_PICK; pick = pick->operands[1])
        emit_expr(emitter, pick->operands[0]);
}

static void write_element(Emitter *emitter, const Stmt *stmt, const Expr *place, const char *bits) {
    if (stmt->kind == STMT_CHECK)
        LINE(emitter, "report(%s, %s);%s", address_text(emitter, place), bits,
             emitter->kernel->has_votes ? " return;" : "");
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

void emit_vote(Emitter *emitter, const Stmt *vote) {
    if (!varies(emitter, vote->condition)) {
        LINE(emitter, "if (!%s) break;", emit_scalar(emitter, vote->condition));
        return;
    }
    Value mask = emit_expr(emitter, vote->condition);
    mask = blank_other_lanes(emitter, mask, OP_OR, mask.width);
    LINE(emitter, "if (%s%s) break;", vote->is_unanimous ? "" : "!",
         any_lane_text(emitter, mask, vote->is_unanimous ? "~" : ""));
}

/* Most vectors have no lane that fails a check, so the mask is tested as a whole first. */
static void store_by_lanes(Emitter *emitter, const Stmt *stmt, const Expr *place, Value value) {
    Value mask = stmt->condition && varies(emitter, stmt->condition)
                     ? emit_expr(emitter, stmt->condition)
                     : (Value){0};
    if (mask.type) LINE(emitter, "if (%s) {", any_lane_text(emitter, mask, ""));
    const char *bits = lane_of(emitter, value);
    const char *holds = mask.type ? lane_of(emitter, mask) : NULL;
    open_lane_loop(emitter, !emitter->is_partial);
    if (holds) LINE(emitter, "if (!%s) continue;", holds);
    write_element(emitter, stmt, place, bits);
    LINE(emitter, "}");
    if (mask.type) LINE(emitter, "}");
}

/* The value has so many `channels` for each lane. */
static void store_vectors(Emitter *emitter, const Stmt *stmt, const Expr *place, Value value,
                          int channels) {
    const char *address = address_text(emitter, place);
    int width = channels * value.width;
    if (!stmt->streams && place->buffer->kind < BUFFER_LOCAL) prefetch(emitter, place, channels);
    if (emitter->is_partial && !stmt->runs_over) {
        emitter->lanes *= channels;
        LINE(emitter, "store_part(%s, parts%d, count * %d);", address, spill(emitter, value),
             width);
        emitter->lanes /= channels;
        return;
    }
    int whole = emitter->lanes * width / emitter->vector_bytes;
    int rest = emitter->lanes * width % emitter->vector_bytes;
    if (rest)
        LINE(emitter, "__builtin_memcpy(%s + %d, &%s, %d);", address, whole * emitter->vector_bytes,
             part_name(emitter, value, whole), rest);
    for (int part = 0; part < whole; part++)
        LINE(emitter, "%s_vector(%s + %d, (vu8)%s);", stmt->streams ? "stream" : "store", address,
             part * emitter->vector_bytes, part_name(emitter, value, part));
    emitter->streams |= stmt->streams;
}

/* Stores of a vector loop that fill the gaps between each other's lanes are made together, by the
 * lowest. Returns whether this is one of them. */
static bool store_interleaved(Emitter *emitter, const Stmt *stmt) {
    Ir *ir = emitter->ir;
    const Expr *place = stmt->place;
    int size = type_size(place->type);
    int count = varies(emitter, place) ? short_step(lane_stride(emitter, place), place) : 0;
    if (count < 2 || emitter->lanes * size % emitter->vector_bytes) return false;
    ExprList places = {0}, values = {0};
    bool is_among_them = false;
    EACH(other, emitter->vector->body) {
        if ((*other)->kind != STMT_STORE || (*other)->condition) continue;
        PUSH(emitter->context, places, (*other)->place);
        PUSH(emitter->context, values, (*other)->value);
        is_among_them |= *other == stmt;
    }
    for (int turn = 0; is_among_them && turn < count; turn++) {
        const Size *offset = size_offset(ir, read_offset(place), -(int64_t)turn * size);
        int positions[MOST_CHANNELS];
        if (!find_channels(ir, places, expr_read(ir, place->buffer, offset, NULL), count,
                           positions))
            continue;
        if (turn) return true;
        Value channels[MOST_CHANNELS];
        for (int i = 0; i < count; i++)
            channels[i] = emit_cast(emitter, emit_expr(emitter, values.items[positions[i]]),
                                    stored_type(place->type));
        store_vectors(emitter, stmt, place, interleave_values(emitter, channels, count), count);
        return true;
    }
    return false;
}

static void store_at(Emitter *emitter, const Stmt *stmt, const Expr *place) {
    if (place->kind == EXPR_PICK) {
        open_pick(emitter, place);
        store_at(emitter, stmt, place->operands[1]);
        close_pick(emitter, place);
        return;
    }
    if (place->buffer->kind == BUFFER_VARIABLE) {
        store_variable(emitter, place, stmt->value);
        return;
    }
    bool is_masked = stmt->condition && varies(emitter, stmt->condition);
    if (!is_masked && !varies(emitter, place) && !varies(emitter, stmt->value)) {
        write_element(emitter, stmt, place, emit_scalar(emitter, stmt->value));
        return;
    }
    Value value = emit_cast(emitter, emit_expr(emitter, stmt->value), stored_type(place->type));
    if (!is_dense(emitter, place)) {
        if (stmt->place != place || !store_interleaved(emitter, stmt))
            store_by_lanes(emitter, stmt, place, value);
    } else if (!is_masked) {
        store_vectors(emitter, stmt, place, value, 1);
    } else {
        LINE(emitter, "if (!%s) {",
             any_lane_text(emitter, emit_expr(emitter, stmt->condition), "~"));
        store_vectors(emitter, stmt, place, value, 1);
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
