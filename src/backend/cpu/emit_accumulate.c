/* Reductions. Lanes accumulate on their own, and meet at the end if there is one result in all.
 * Float sums put each block of steps on a stack, where blocks of equal length are added up: that is
 * pairwise summation. Counts of a mask stay as narrow as the mask for a block of steps, and sums
 * of small integers stay in 32 bits. */
#include "backend/cpu/emitter.h"
#include "backend/cpu/stencil.h"
#include "ir/value_bounds.h"

enum { SUM_BLOCK = 32, COUNT_BLOCK = 255 };

typedef struct Accumulator {
    const Expr *name;
    Operation op;
    const Expr *mask; /* what it counts, or NULL */
    bool is_pairwise;
    int dot_steps; /* if not 0, it takes dots, and its lanes hold so many steps of them */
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

/* ---- Sums of small integers ----
 *
 * One instruction multiplies 16-bit lanes and adds neighbouring products. A 32-bit lane starts a
 * block in the middle of its range, so that it ends unsigned, and then goes into a 64-bit total. */

enum { DOT_BIAS = INT32_MAX, DOT_BLOCK = 1 << 14 };

/* A term as the product of two i16. */
typedef struct Factors {
    const Expr *sides[2];
    int64_t most; /* of its magnitude; 0 if it is no such product */
} Factors;

static int64_t magnitude(const Expr *expr) {
    Bounds bounds = value_bounds(expr);
    return bounds.high > -bounds.low ? bounds.high : -bounds.low;
}

/* Of a term of 64 bits. One that is small itself is multiplied by 1. */
static Factors short_factors(Ir *ir, const Expr *term) {
    while (term->kind == EXPR_CAST && type_is_integer(term->operands[0]->type) &&
           (type_size(term->type) == 8 || always_fits(term->operands[0], term->type)))
        term = term->operands[0];
    Factors factors = {{term, expr_constant(ir, OW_I16, 1)}};
    if (expr_applies(term, OP_MUL) && type_size(term->type) >= 4 &&
        (type_size(term->type) == 8 || type_is_signed(term->type) || always_fits(term, OW_I32)))
        factors = (Factors){{term->operands[0], term->operands[1]}};
    if (!always_fits(factors.sides[0], OW_I16) || !always_fits(factors.sides[1], OW_I16))
        return (Factors){0};
    factors.most = magnitude(factors.sides[0]) * magnitude(factors.sides[1]);
    for (int i = 0; i < 2; i++) factors.sides[i] = in_narrow_lanes(ir, factors.sides[i], OW_I16);
    return factors;
}

/* Lowers `steps` to what all accumulations in the block allow. One step of any i16 fits, as no
 * product is as low as -2^30. */
static int count_dot_steps(Emitter *emitter, Block block, const Expr *name, int steps) {
    EACH(item, block) {
        const Stmt *stmt = *item;
        if (stmt->kind == STMT_VECTOR && 2 * stmt->least_lanes < emitter->vector_bytes) return 0;
        steps = count_dot_steps(emitter, stmt->body, name, steps);
        if (!steps || stmt->kind != STMT_ACCUMULATE || stmt->place != name) continue;
        int64_t most = short_factors(emitter->ir, stmt->value).most;
        if (!most) return 0;
        if (2 * most * steps > DOT_BIAS) steps = (int)((DOT_BIAS + 1LL) / (2 * most + 1));
        if (!steps) steps = 1;
    }
    return steps;
}

/* The lanes with the term's dots added. */
static Value add_dots(Emitter *emitter, const Expr *term, Value lanes) {
    Factors factors = short_factors(emitter->ir, term);
    Value left = blank_other_lanes(emitter, emit_expr(emitter, factors.sides[0]), OP_ADD, 2);
    return compute(emitter, OW_I32, "dot_pairs((vi32)#0, (vi32)#1, (vi32)#2)", left,
                   emit_expr(emitter, factors.sides[1]), lanes);
}

/* ---- Accumulators ---- */

/* The width that the mask is likely to come in, as far as that fills a register. */
static int mask_width(const Emitter *emitter, const Expr *mask) {
    while (mask->type == OW_BOOL && mask->operands[0]) mask = mask->operands[0];
    int width = type_size(mask->type);
    while (width * emitter->vector->least_lanes < emitter->vector_bytes) width *= 2;
    return width;
}

/* Whether its lanes go into a wider total after each block. */
static bool has_total(const Accumulator *accumulator) {
    return accumulator->mask || accumulator->dot_steps;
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
    if (is_whole && op == OP_ADD && type_is_integer(type) && type_size(type) == 8 &&
        !accumulator.mask)
        accumulator.dot_steps = count_dot_steps(emitter, reduce->body, reduce->place, DOT_BLOCK);
    if (accumulator.dot_steps) type = OW_U32;
    accumulator.is_pairwise = op == OP_ADD && type_is_float(type) && !reduce->is_short;
    int width = type == OW_BOOL ? mask_width(emitter, body) : type_size(type);
    if (accumulator.dot_steps) width = 2; /* for each term */
    Value identity =
        constant(emitter, type, accumulator.dot_steps ? DOT_BIAS : operation_identity(op, type));
    Value lanes = accumulator.lanes = new_value(emitter, type, width, false);
    for (int part = 0; part < lanes.parts; part++)
        define_part(emitter, lanes, part, part_name(emitter, identity, 0));
    if (has_total(&accumulator) || accumulator.is_pairwise)
        LINE(emitter, "u64 steps%d = 0;", lanes.id);
    if (has_total(&accumulator)) LINE(emitter, "vu64 total%d = {0};", lanes.id);
    if (accumulator.is_pairwise)
        LINE(emitter, "%s stack%d[%d][64];", vector_type(lanes), lanes.id, lanes.parts);
    return accumulator;
}

static void end_block(Emitter *emitter, const Accumulator *accumulator) {
    Value lanes = accumulator->lanes;
    for (int part = 0; part < lanes.parts; part++) {
        const char *name = part_name(emitter, lanes, part);
        if (accumulator->dot_steps) {
            LINE(emitter, "total%d += add_up_u32(%s) - 2 * (u64)%d;", lanes.id, name, DOT_BIAS);
            LINE(emitter, "%s = (vu32)splat_u32(%d);", name, DOT_BIAS);
            continue;
        }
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

static const Expr *taken(const Accumulator *accumulator, const Stmt *stmt) {
    return accumulator->mask ? accumulator->mask : stmt->value;
}

void prepare_accumulation(Emitter *emitter, const Stmt *stmt) {
    const Accumulator *accumulator = accumulator_of(emitter, stmt);
    if (!accumulator->dot_steps) {
        emit_expr(emitter, taken(accumulator, stmt));
        return;
    }
    Factors factors = short_factors(emitter->ir, stmt->value);
    for (int i = 0; i < 2; i++) emit_expr(emitter, factors.sides[i]);
}

/* Like any product's terms, those of a thin one are not rounded. */
static bool is_fused(const Emitter *emitter, const Stmt *stmt) {
    const Expr *term = stmt->value;
    return emitter->kernel->is_thin && expr_applies(term, OP_MUL) && !type_is_half(term->type) &&
           !emitter->is_partial && !emitter->is_overlapping;
}

/* The lanes with the statement's term taken in. */
static Value add_term(Emitter *emitter, const Accumulator *accumulator, const Stmt *stmt,
                      Value lanes) {
    if (accumulator->dot_steps) return add_dots(emitter, stmt->value, lanes);
    Value value = emit_expr(emitter, taken(accumulator, stmt));
    if (!varies(emitter, stmt->place))
        value = blank_other_lanes(emitter, value, accumulator->op, lanes.width);
    if (value.type == OW_BOOL) value = resize_mask(emitter, value, lanes.width);
    if (is_fused(emitter, stmt))
        return compute(emitter, lanes.type,
                       FORMAT(emitter, "multiply_add_%s(#0, #1, #2)", lane_type(lanes)),
                       emit_expr(emitter, stmt->value->operands[0]),
                       emit_expr(emitter, stmt->value->operands[1]), lanes);
    /* A true mask is -1. */
    return emit_operation(emitter, accumulator->mask ? OP_SUB : accumulator->op, lanes, value);
}

/* A shorter step feeds only the first registers. */
void emit_accumulate(Emitter *emitter, const Stmt *stmt) {
    const Accumulator *accumulator = accumulator_of(emitter, stmt);
    Value lanes = accumulator->lanes;
    lanes.parts = emitter->lanes * lanes.width / emitter->vector_bytes;
    assign(emitter, lanes, add_term(emitter, accumulator, stmt, lanes));
    if (has_total(accumulator))
        LINE(emitter, "if (__builtin_expect(++steps%d == %d, 0)) {", lanes.id,
             accumulator->mask ? COUNT_BLOCK : accumulator->dot_steps);
    else if (accumulator->is_pairwise)
        LINE(emitter, "if (++steps%d %% %d == 0) {", lanes.id, SUM_BLOCK);
    else
        return;
    end_block(emitter, accumulator);
    if (has_total(accumulator)) LINE(emitter, "steps%d = 0;", lanes.id);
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
    if (has_total(accumulator)) {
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
