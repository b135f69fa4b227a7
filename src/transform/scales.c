/* Moves the scales in a product to where there is less to scale, but never so that a sum overflows
 * which would not as written. One that grows goes after the sum, and one that shrinks onto the
 * smaller factor. The larger one is then read where it lies.
 *
 *     t[j, d] = k[j, d] / 8                      f[i, d] = q[i, d] / 8
 *     s[i, j] = sum(d: q[i, d] * t[j, d])   ->   s[i, j] = sum(d: f[i, d] * k[j, d])
 *
 * A model's softmax is divided by its total after the sum. Its terms are at most 1, so a power of
 * two `c` below 1 / J keeps that sum in range.
 *
 *     p[i, j] = e[i, j] / total[i]               f[i, j] = e[i, j] * c
 *     y[i, d] = sum(j: p[i, j] * v[j, d])   ->   y[i, d] = sum(j: f[i, j] * v[j, d]) / (total[i] *
 * c)
 */
#include "transform/products.h"

#include <math.h>

typedef struct Writes {
    int count;
    const Stage *last; /* or the loop that it is in */
} Writes;

typedef struct Mover {
    Program *program;
    Writes *writes; /* by slot */
    int buffer_count;
    StageList stages; /* so far */
} Mover;

/* The formula of a temporary at the load's subscripts, or NULL if it has no single one. */
static const Expr *formula_of(const Mover *mover, const Expr *load) {
    Ir *ir = mover->program->ir;
    if (!load || load->kind != EXPR_LOAD || load->inside ||
        load->buffer->kind != BUFFER_TEMPORARY || load->buffer->slot >= mover->buffer_count)
        return NULL;
    Writes writes = mover->writes[load->buffer->slot];
    const Stage *stage = writes.last;
    if (writes.count != 1 || !stage->target || !list_equals(stage->target->sizes, stage->domain))
        return NULL;
    ExprList loads = stage_loads(ir, stage);
    EACH(source, loads) {
        const Stage *last = mover->writes[memory_of((*source)->buffer)->slot].last;
        if (last && last > stage) return NULL;
    }
    return expr_rename(ir, stage->value, (Renaming){stage->domain, load->sizes});
}

/* Looks through copies, and through choices between equal values. */
static const Expr *original_of(const Mover *mover, const Expr *load) {
    const Expr *formula = formula_of(mover, load);
    if (formula && formula->kind == EXPR_LOAD) return original_of(mover, formula);
    if (!formula || formula->kind != EXPR_SELECT || formula->operands[1]->kind != EXPR_LOAD ||
        formula->operands[2]->kind != EXPR_LOAD)
        return load;
    const Expr *first = original_of(mover, formula->operands[1]);
    return first == formula->operands[2] ? first : load;
}

/* Whether the load is of the reduction of `body` over `indices`. */
static bool is_reduction(const Mover *mover, const Expr *load, Operation op, const Expr *body,
                         SizeList indices) {
    Ir *ir = mover->program->ir;
    const Expr *formula = formula_of(mover, original_of(mover, load));
    return formula && formula->kind == EXPR_REDUCE && formula->op == op &&
           formula->sizes.count == indices.count &&
           list_without(ir->context, indices, load->indices).count == indices.count &&
           expr_rename(ir, formula->operands[0], (Renaming){formula->sizes, indices}) == body;
}

static bool is_softmax(const Mover *mover, const Expr *quotient, SizeList indices) {
    if (!quotient || !expr_applies(quotient, OP_DIV)) return false;
    const Expr *term = quotient->operands[0], *power = formula_of(mover, term);
    if (!power || !expr_applies(power, OP_EXP) || !expr_applies(power->operands[0], OP_SUB))
        return false;
    const Expr *const *sides = power->operands[0]->operands;
    return is_reduction(mover, quotient->operands[1], OP_ADD, term, indices) &&
           is_reduction(mover, sides[1], OP_MAX, sides[0], indices);
}

static const Expr *is_nan(Ir *ir, const Expr *value) {
    return expr_apply(ir, OP_NOT_EQUAL, value, value);
}

static const Expr *unless_nan(Ir *ir, const Expr *value, double instead) {
    return expr_select(ir, is_nan(ir, value),
                       expr_constant(ir, value->type, scalar_from_double(value->type, instead)),
                       value);
}

/* A factor, as what stays in the sum and what scales that. */
typedef struct Scaled {
    const Expr *inside;
    Operation op;
    const Expr *scale;
} Scaled;

/* Stores a value that is computed from `source`, in the phase of that. */
static const Expr *stored(Mover *mover, const Expr *source, SizeList domain, const Expr *value) {
    Context *context = mover->program->ir->context;
    Stage store =
        temporary_stage(mover->program, buffer_title(context, source->buffer), domain, value);
    mover->program->buffers.items[store.target->buffer->slot]->phase = source->buffer->phase;
    PUSH(context, mover->stages, store);
    return store.target;
}

/* The largest power of two below 1 / count, by way of an f32's exponent bits. */
static const Expr *power_below_inverse(Ir *ir, ow_type type, const Size *count) {
    const Expr *bits =
        expr_bitcast(ir, OW_I32, expr_cast(ir, OW_F32, expr_size(ir, OW_I64, count)));
    bits = expr_apply(ir, OP_BIT_AND, bits, expr_constant(ir, OW_I32, 0x7f800000));
    bits = expr_apply(ir, OP_SUB, expr_constant(ir, OW_I32, 0x7e800000), bits);
    return expr_cast(ir, type, expr_bitcast(ir, OW_F32, bits));
}

/* PyTorch puts zeros for the NaNs of a row that sees no key. A softmax has them only where its
 * total is NaN, and then each term is 0 or NaN. */
static Scaled split_softmax(Mover *mover, const Expr *formula, SizeList indices) {
    Ir *ir = mover->program->ir;
    const Expr *const *parts = formula->operands;
    bool hides_nan = formula->kind == EXPR_SELECT &&
                     parts[1] == expr_constant(ir, formula->type, 0) &&
                     formula_of(mover, parts[0]) == is_nan(ir, parts[2]);
    const Expr *quotient = hides_nan ? formula_of(mover, parts[2]) : formula;
    if (!is_softmax(mover, quotient, indices)) return (Scaled){0};

    const Expr *term = quotient->operands[0], *total = quotient->operands[1];
    const Expr *power = power_below_inverse(ir, term->type, count_points(ir, indices));
    const Stage *terms = mover->writes[term->buffer->slot].last;
    const Expr *value = hides_nan ? unless_nan(ir, terms->target, 0) : terms->target;
    const Expr *small = stored(mover, term, terms->domain, expr_apply(ir, OP_MUL, value, power));
    return (Scaled){expr_load(ir, small->buffer, term->sizes, NULL), OP_DIV,
                    expr_apply(ir, OP_MUL, hides_nan ? unless_nan(ir, total, 1) : total, power)};
}

/* A scale from data, or an extreme one, could take a factor out of range. */
static bool is_mild(Ir *ir, const Expr *scale) {
    if (scale->kind != EXPR_CONSTANT)
        return !scale->indices.count && expr_phase(ir, scale) != EACH_CALL;
    double magnitude = fabs(scalar_to_double(scale->type, scale->bits));
    return magnitude >= 0x1p-10 && magnitude <= 0x1p10;
}

static Scaled split_scalar(Ir *ir, const Expr *value) {
    bool multiplies = expr_applies(value, OP_MUL);
    if (!multiplies && !expr_applies(value, OP_DIV)) return (Scaled){0};
    int inside = multiplies && is_mild(ir, value->operands[0]);
    const Expr *scale = value->operands[!inside];
    return is_mild(ir, scale) ? (Scaled){value->operands[inside], value->op, scale} : (Scaled){0};
}

/* Applies the scale if it shrinks, or else if it does not. Sizes may decide that at the call. */
static const Expr *scaled_if(Ir *ir, const Expr *value, Scaled scaled, bool shrinks) {
    const Expr *one = expr_constant(ir, value->type, scalar_from_double(value->type, 1));
    const Expr *is_small = expr_apply(ir, OP_LESS, expr_apply(ir, OP_ABS, scaled.scale, NULL), one);
    const Expr *scale = shrinks == (scaled.op == OP_MUL)
                            ? expr_select(ir, is_small, scaled.scale, one)
                            : expr_select(ir, is_small, one, scaled.scale);
    return scale == one ? value : expr_apply(ir, scaled.op, value, scale);
}

static bool is_smaller(Ir *ir, const Expr *one, const Expr *other) {
    return likely_holds(ir, count_points(ir, one->indices), IS_AT_MOST,
                        count_points(ir, other->indices));
}

/* Adding 0 gives a zero the sign of a sum's. */
const Expr *product_with_scale(Finder *finder, const Expr *sum) {
    Ir *ir = finder->program->ir;
    const Expr *term = sum->operands[0];
    if (sum->op != OP_ADD || !type_is_float(sum->type)) return NULL;
    Scaled scaled = split_scalar(ir, term);
    if (expr_applies(term, OP_NEGATE))
        scaled = (Scaled){term->operands[0], OP_MUL,
                          expr_constant(ir, sum->type, scalar_from_double(sum->type, -1))};
    if (!scaled.scale) return NULL;
    term = scaled.inside;
    if (scaled_if(ir, term, scaled, true) != term) {
        if (!expr_applies(term, OP_MUL)) return NULL;
        const Expr *factors[] = {term->operands[0], term->operands[1]};
        int side = is_packed(finder, factors[0]) != is_packed(finder, factors[1])
                       ? is_packed(finder, factors[0])
                       : !is_smaller(ir, factors[0], factors[1]);
        factors[side] = scaled_if(ir, factors[side], scaled, true);
        term = expr_apply(ir, OP_MUL, factors[0], factors[1]);
    }
    const Expr *marked = product_for(finder, expr_reduce(ir, OP_ADD, sum->sizes, term));
    return marked ? expr_apply(ir, OP_ADD, scaled_if(ir, marked, scaled, false),
                               expr_constant(ir, sum->type, 0))
                  : NULL;
}

/* A stage that computes a tensor scales it for nothing, unless the scaled one repeats it. So a
 * scale leaves a factor that is only copied for its sake, if the other is no larger. */
static bool gains_by_moving(const Mover *mover, const Expr *factor, const Expr *inside,
                            const Expr *other) {
    Ir *ir = mover->program->ir;
    return inside->kind == EXPR_LOAD && is_plain_load(ir, other) &&
           expr_phase(ir, other) == EACH_CALL &&
           (!formula_of(mover, inside) || inside->indices.count < factor->indices.count) &&
           is_smaller(ir, other, factor);
}

static const Expr *move_out(Ir *ir, const Expr *node, void *state) {
    Mover *mover = state;
    if (node->kind != EXPR_REDUCE || node->op != OP_ADD || !type_is_float(node->type) ||
        !expr_applies(node->operands[0], OP_MUL))
        return node;
    for (int side = 1; side >= 0; side--) {
        const Expr *factors[] = {node->operands[0]->operands[0], node->operands[0]->operands[1]};
        const Expr *factor = factors[side], *other = factors[!side];
        const Expr *formula = factor->buffer ? formula_of(mover, factor) : factor;
        if (!formula || expr_phase(ir, factor) != EACH_CALL) continue;
        Scaled scaled = factor->buffer ? split_scalar(ir, formula) : (Scaled){0};
        bool is_scalar = scaled.scale && gains_by_moving(mover, factor, scaled.inside, other);
        if (!is_scalar) scaled = split_softmax(mover, formula, node->sizes);
        if (!scaled.scale) continue;

        factors[side] = scaled.inside;
        const Expr *shrunk = is_scalar ? scaled_if(ir, other, scaled, true) : other;
        if (shrunk != other) factors[!side] = stored(mover, other, other->indices, shrunk);
        const Expr *sum =
            expr_reduce(ir, OP_ADD, node->sizes, expr_apply(ir, OP_MUL, factors[0], factors[1]));
        return is_scalar ? scaled_if(ir, sum, scaled, false)
                         : expr_apply(ir, scaled.op, sum, scaled.scale);
    }
    return node;
}

void move_scales(Program *program) {
    Context *context = program->ir->context;
    Mover mover = {program, NEW_ARRAY(context, Writes, program->buffers.count),
                   program->buffers.count};
    EACH(stage, program->stages) {
        StagePointers leaves = stage_leaves(context, ONE(StageList, stage));
        EACH(leaf, leaves) {
            Writes *writes = &mover.writes[memory_of(stage_buffer(*leaf))->slot];
            *writes = (Writes){writes->count + 1, stage};
        }
    }
    EACH(original, program->stages) {
        Stage stage = *original;
        if (stage.target) stage.value = expr_rewrite(program->ir, stage.value, move_out, &mover);
        PUSH(context, mover.stages, stage);
    }
    program->stages = mover.stages;
}
