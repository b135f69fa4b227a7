/* Reductions. Lanes accumulate on their own, and meet at the end if there is one result in all.
 * Float sums put each block of steps on a stack, where blocks of equal length are added up: that is
 * pairwise summation. Counts of a mask stay as narrow as the mask for a block of steps. */
#include "backend/cpu/emitter.h"

enum { SUM_BLOCK = 32, COUNT_BLOCK = 255 };

typedef struct Accumulator {
    const Expr *name;
    Operation op;
    const Expr *mask; /* what it counts, or NULL */
    bool is_pairwise;
    Value lanes;
} Accumulator;

static const Stmt *find_accumulation(Block block, const Expr *name, const Stmt **vector) {
    EACH(item, block) {
        const Stmt *stmt = *item;
        const Stmt *found = stmt->kind == STMT_ACCUMULATE && stmt->place == name
                                ? stmt
                                : find_accumulation(stmt->body, name, vector);
        if (found && stmt->kind == STMT_VECTOR) *vector = stmt;
        if (found) return found;
    }
    return NULL;
}

static void assign(Emitter *emitter, Value variable, Value value) {
    for (int part = 0; part < variable.parts; part++)
        LINE(emitter, "%s = (%s)%s;", part_name(emitter, variable, part), vector_type(variable),
             part_name(emitter, value, part));
}

/* The width that the mask is likely to come in, as far as that fills a register. */
static int mask_width(const Emitter *emitter, const Expr *mask) {
    while (mask->type == OW_BOOL && mask->operands[0]) mask = mask->operands[0];
    int width = type_size(mask->type);
    while (width * emitter->vector->least_lanes < emitter->vector_bytes) width *= 2;
    return width;
}

static Accumulator start(Emitter *emitter, const Stmt *reduce, const Expr *body, bool is_whole) {
    Operation op = reduce->place->op;
    Accumulator accumulator = {reduce->place, op};
    ow_type type = body->type;
    if (is_whole && op == OP_ADD && type_is_integer(type) && body->kind == EXPR_CAST &&
        body->operands[0]->type == OW_BOOL) {
        accumulator.mask = body->operands[0];
        type = integer_type(mask_width(emitter, accumulator.mask), false);
    }
    accumulator.is_pairwise = op == OP_ADD && type_is_float(type) && !reduce->is_short;
    int width = type == OW_BOOL ? mask_width(emitter, body) : type_size(type);
    Value identity = constant(emitter, type, operation_identity(op, type));
    Value lanes = accumulator.lanes = new_value(emitter, type, width, false);
    for (int part = 0; part < lanes.parts; part++)
        define_part(emitter, lanes, part, part_name(emitter, identity, 0));
    if (accumulator.mask || accumulator.is_pairwise) LINE(emitter, "u64 steps%d = 0;", lanes.id);
    if (accumulator.mask) LINE(emitter, "vu64 total%d = {0};", lanes.id);
    if (accumulator.is_pairwise)
        LINE(emitter, "%s stack%d[%d][64];", vector_type(lanes), lanes.id, lanes.parts);
    return accumulator;
}

static void end_block(Emitter *emitter, const Accumulator *accumulator) {
    Value lanes = accumulator->lanes;
    for (int part = 0; part < lanes.parts; part++) {
        const char *name = part_name(emitter, lanes, part);
        if (accumulator->mask)
            LINE(emitter, "total%d += add_up_%s(%s);", lanes.id, lane_type(lanes), name);
        else
            LINE(emitter, "push_sum_%s(stack%d[%d], 1, steps%d / %d, %s);", lane_type(lanes),
                 lanes.id, part, lanes.id, SUM_BLOCK, name);
        LINE(emitter, "%s = (%s){0};", name, vector_type(lanes));
    }
}

Value blank_other_lanes(Emitter *emitter, Value value, Operation op, int width) {
    if (!emitter->is_partial && !emitter->is_overlapping) return value;
    Value counts = new_value(emitter, OW_BOOL, width, false);
    for (int part = 0; part < counts.parts; part++)
        define_part(emitter, counts, part,
                    emitter->is_partial
                        ? FORMAT(emitter, "first_bytes(count * %d - %d)", width,
                                 part * emitter->vector_bytes)
                        : FORMAT(emitter, "last_bytes(count * %d - %d)", width,
                                 (counts.parts - 1 - part) * emitter->vector_bytes));
    return select_lanes(emitter, counts, value,
                        constant(emitter, value.type, operation_identity(op, value.type)));
}

static const Accumulator *accumulator_of(const Emitter *emitter, const Stmt *stmt) {
    int position = 0;
    while (emitter->accumulators.items[position]->name != stmt->place) position++;
    return emitter->accumulators.items[position];
}

const Expr *accumulated(const Emitter *emitter, const Stmt *stmt) {
    const Expr *mask = accumulator_of(emitter, stmt)->mask;
    return mask ? mask : stmt->value;
}

/* Like any product's terms, those of a thin one are not rounded. */
static bool is_fused(const Emitter *emitter, const Stmt *stmt) {
    const Expr *term = stmt->value;
    return emitter->kernel->is_thin && expr_applies(term, OP_MUL) && !type_is_half(term->type) &&
           !emitter->is_partial && !emitter->is_overlapping;
}

/* A shorter step feeds only the first registers. */
void emit_accumulate(Emitter *emitter, const Stmt *stmt) {
    const Accumulator *accumulator = accumulator_of(emitter, stmt);
    Value lanes = accumulator->lanes;
    lanes.parts = emitter->lanes * lanes.width / emitter->vector_bytes;
    Value value = emit_expr(emitter, accumulated(emitter, stmt));
    if (!varies(emitter, stmt->place))
        value = blank_other_lanes(emitter, value, accumulator->op, lanes.width);
    if (value.type == OW_BOOL) value = resize_mask(emitter, value, lanes.width);
    /* A true mask is -1. */
    assign(
        emitter, lanes,
        is_fused(emitter, stmt)
            ? compute(emitter, lanes.type,
                      FORMAT(emitter, "multiply_add_%s(#0, #1, #2)", lane_type(lanes)),
                      emit_expr(emitter, stmt->value->operands[0]),
                      emit_expr(emitter, stmt->value->operands[1]), lanes)
            : emit_operation(emitter, accumulator->mask ? OP_SUB : accumulator->op, lanes, value));
    if (accumulator->mask)
        LINE(emitter, "if (__builtin_expect(++steps%d == %d, 0)) {", lanes.id, COUNT_BLOCK);
    else if (accumulator->is_pairwise)
        LINE(emitter, "if (++steps%d %% %d == 0) {", lanes.id, SUM_BLOCK);
    else
        return;
    end_block(emitter, accumulator);
    if (accumulator->mask) LINE(emitter, "steps%d = 0;", lanes.id);
    LINE(emitter, "}");
}

static Value one_register(Emitter *emitter, Value like, const char *text) {
    Value value = new_value(emitter, like.type, like.width, true);
    define_part(emitter, value, 0, text);
    return value;
}

/* Leaves the combination of all lanes in every lane. */
static Value combine_lanes(Emitter *emitter, Operation op, Value lanes) {
    int count = lanes.parts ? lanes.parts : 1;
    Value *all = NEW_ARRAY(emitter->context, Value, count);
    for (int part = 0; part < count; part++)
        all[part] = one_register(emitter, lanes, part_name(emitter, lanes, part));
    for (count /= 2; count > 0; count /= 2)
        for (int part = 0; part < count; part++)
            all[part] = emit_operation(emitter, op, all[part], all[part + count]);
    for (int bytes = emitter->vector_bytes / 2; bytes >= lanes.width; bytes /= 2) {
        const char *form = bytes > 8
                               ? FORMAT(emitter, "exchange_%d_u64((vu64)#0)", bytes)
                               : FORMAT(emitter, "exchange_u%d((vu%d)#0)", 8 * bytes, 8 * bytes);
        *all = emit_operation(emitter, op, *all, compute1(emitter, all->type, form, *all));
    }
    return *all;
}

static Value finish(Emitter *emitter, const Accumulator *accumulator, ow_type type) {
    Value lanes = accumulator->lanes;
    if (accumulator->mask) {
        end_block(emitter, accumulator);
        return one_register(emitter, (Value){type, 8}, FORMAT(emitter, "total%d", lanes.id));
    }
    for (int part = 0; accumulator->is_pairwise && part < lanes.parts; part++) {
        const char *name = part_name(emitter, lanes, part);
        LINE(emitter, "%s = final_sum_%s(stack%d[%d], 1, steps%d / %d, %s);", name,
             lane_type(lanes), lanes.id, part, lanes.id, SUM_BLOCK, name);
    }
    return lanes;
}

void emit_reduce(Emitter *emitter, const Stmt *stmt) {
    const Stmt *around = emitter->vector;
    const Stmt *accumulation = find_accumulation(stmt->body, stmt->place, &emitter->vector);
    if (!accumulation || !emitter->vector)
        raise_error(emitter->context, OW_ERR_INTERNAL, "internal error: a reduction of nothing");
    if (!around) emitter->lanes = emitter->vector->lanes;
    Accumulator accumulator = start(emitter, stmt, accumulation->value, !around);
    emitter->vector = around;
    PUSH(emitter->context, emitter->accumulators, &accumulator);
    emit_block(emitter, stmt->body);
    emitter->accumulators.count--;
    Value result = finish(emitter, &accumulator, stmt->place->type);
    if (!around) result = combine_lanes(emitter, accumulator.op, result);
    PUSH(emitter->context, emitter->known, (Known){stmt->place, result});
}

void emit_carry(Emitter *emitter, const Stmt *stmt) {
    Value sum = emit_expr(emitter, stmt->value);
    const char *block = size_text(emitter, stmt->from);
    const char *blocks = size_text(emitter, stmt->to);
    const char *pitch = size_text(emitter, stmt->pitch);
    const char *address = address_text(emitter, stmt->place);
    for (int part = 0; part < sum.parts; part++)
        LINE(emitter, "carry_sum_%s((%s *)(%s) + %d, (u64)%s / %d, %s, %s, %s);", lane_type(sum),
             vector_type(sum), address, part, pitch, emitter->vector_bytes, block, blocks,
             part_name(emitter, sum, part));
}
