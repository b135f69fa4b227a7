/* Moves what scales a factor of a product to after the sum. The factor is then read where
 * it lies, instead of being copied to be scaled, and there are fewer elements to scale.
 *
 *     t[j, d] = k[j, d] * c
 *     s[i, j] = sum(d: q[i, d] * t[j, d])   ->   s[i, j] = sum(d: q[i, d] * k[j, d]) * c
 *
 *     p[i, j] = e[i, j] / total[i]
 *     y[i, d] = sum(j: p[i, j] * v[j, d])   ->   y[i, d] = sum(j: e[i, j] * v[j, d]) / total[i]
 *
 * Both are done only in a model, and the second only for a softmax, whose terms are at most 1.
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

/* A factor, as what stays in the sum and what is applied to the result. */
typedef struct Scaled {
    const Expr *inside;
    Operation op;
    const Expr *scale;
} Scaled;

/* PyTorch puts zeros for the NaNs of a row that sees no key. A softmax has them only where its
 * total is NaN, and then each term is 0 or NaN. */
static Scaled split_softmax(Mover *mover, const Expr *formula, SizeList indices) {
    Ir *ir = mover->program->ir;
    if (is_softmax(mover, formula, indices))
        return (Scaled){formula->operands[0], OP_DIV, formula->operands[1]};
    if (formula->kind != EXPR_SELECT) return (Scaled){0};
    const Expr *const *parts = formula->operands, *quotient = formula_of(mover, parts[2]);
    if (!is_softmax(mover, quotient, indices) ||
        formula_of(mover, parts[0]) != is_nan(ir, parts[2]) ||
        parts[1] != expr_constant(ir, formula->type, 0))
        return (Scaled){0};
    const Expr *term = quotient->operands[0];
    Stage store = *mover->writes[term->buffer->slot].last;
    store = temporary_stage(mover->program, buffer_title(ir->context, term->buffer), store.domain,
                            unless_nan(ir, store.target, 0));
    mover->program->buffers.items[store.target->buffer->slot]->phase = term->buffer->phase;
    PUSH(ir->context, mover->stages, store);
    return (Scaled){expr_load(ir, store.target->buffer, term->sizes, NULL), OP_DIV,
                    unless_nan(ir, quotient->operands[1], 1)};
}

/* A scale from data, or an extreme one, may be what keeps the sum in range, as in the norm of
 * x / max(x). */
bool is_mild(Ir *ir, const Expr *scale) {
    if (scale->kind != EXPR_CONSTANT)
        return !scale->indices.count && expr_phase(ir, scale) != EACH_CALL;
    double magnitude = fabs(scalar_to_double(scale->type, scale->bits));
    return magnitude >= 0x1p-10 && magnitude <= 0x1p10;
}

/* The stage that computes a tensor scales it for nothing, unless the scaled one repeats it. */
static Scaled split_scalar(const Mover *mover, const Expr *factor, const Expr *formula) {
    for (int side = 0; side < expr_applies(formula, OP_DIV) + 2 * expr_applies(formula, OP_MUL);
         side++) {
        const Expr *inside = formula->operands[side], *scale = formula->operands[!side];
        if (inside->kind == EXPR_LOAD && is_mild(mover->program->ir, scale) &&
            (!formula_of(mover, inside) || inside->indices.count < factor->indices.count))
            return (Scaled){inside, formula->op, scale};
    }
    return (Scaled){0};
}

static const Expr *move_out(Ir *ir, const Expr *node, void *state) {
    Mover *mover = state;
    if (node->kind != EXPR_REDUCE || node->op != OP_ADD || !type_is_float(node->type) ||
        !expr_applies(node->operands[0], OP_MUL))
        return node;
    Scaled factors[2];
    for (int side = 0; side < 2; side++) {
        const Expr *factor = node->operands[0]->operands[side];
        const Expr *formula = factor->buffer ? formula_of(mover, factor) : factor;
        factors[side] = (Scaled){0};
        if (formula && expr_phase(ir, factor) == EACH_CALL) {
            if (factor->buffer) factors[side] = split_scalar(mover, factor, formula);
            if (!factors[side].scale) factors[side] = split_softmax(mover, formula, node->sizes);
        }
        if (!factors[side].scale) factors[side].inside = factor;
    }
    const Expr *sum = expr_reduce(ir, OP_ADD, node->sizes,
                                  expr_apply(ir, OP_MUL, factors[0].inside, factors[1].inside));
    for (int side = 0; side < 2; side++)
        if (factors[side].scale) sum = expr_apply(ir, factors[side].op, sum, factors[side].scale);
    return sum;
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
