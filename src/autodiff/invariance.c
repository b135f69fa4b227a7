/* Finds the maxima and minima that only keep values in range. If adding any d to one would change
 * no output, its gradient is 0, and the reverse sweep need not look for where it came from:
 *
 *     top = max(i: x[i])                top + d
 *     e[i] = exp(x[i] - top)            e * exp(-d)
 *     total = sum(i: e[i])              total * exp(-d)
 *     y[i] = e[i] / total               y */
#include "autodiff/reversal.h"

#include <math.h>

typedef enum Effect { UNCHANGED, SHIFTED, SCALED, UNKNOWN } Effect;

/* A value gets degree * d added, or is multiplied by exp(degree * d). */
typedef struct Response {
    Effect effect;
    int degree;
    SizeList at; /* each element of the maximum has a d of its own */
} Response;

/* Of a temporary, at the indices of its store. */
typedef struct Known {
    SizeList domain;
    Response response;
} Known;

typedef struct Probe {
    Reversal *reversal;
    Table buffers, nodes;
    int last_read; /* of any buffer that responds */
} Probe;

enum { HIGHEST_DEGREE = 16 };

static const Response unknown = {UNKNOWN};

static const void **known_of(Probe *probe, const Buffer *buffer) {
    return table_slot(probe->reversal->context, &probe->buffers, &buffer->slot,
                      sizeof buffer->slot);
}

/* For a sum or a difference of shifted values, or a product or a quotient of scaled ones. */
static Response combined(Effect effect, Response left, Response right, int sign) {
    if ((left.effect && left.effect != effect) || (right.effect && right.effect != effect) ||
        (left.effect && right.effect && !list_equals(left.at, right.at)))
        return unknown;
    int degree = left.degree + sign * right.degree;
    if (degree < -HIGHEST_DEGREE || degree > HIGHEST_DEGREE) return unknown;
    return degree ? (Response){effect, degree, left.effect ? left.at : right.at} : (Response){0};
}

static Response if_alike(Response left, Response right) {
    return left.effect == right.effect && left.degree == right.degree &&
                   list_equals(left.at, right.at)
               ? left
               : unknown;
}

static Response turned(Response operand, Effect from, Effect to) {
    return operand.effect == from ? (Response){to, operand.degree, operand.at} : unknown;
}

static Response of_operation(Operation op, Response left, Response right) {
    switch (op) {
    case OP_ADD:
    case OP_SUB:
        return left.effect == SCALED ? if_alike(left, right)
                                     : combined(SHIFTED, left, right, op == OP_ADD ? 1 : -1);
    case OP_MUL:
    case OP_DIV: return combined(SCALED, left, right, op == OP_MUL ? 1 : -1);
    case OP_NEGATE: return left.effect == SCALED ? left : combined(SHIFTED, right, left, -1);
    case OP_EXP: return turned(left, SHIFTED, SCALED);
    case OP_LOG: return turned(left, SCALED, SHIFTED);
    default: return unknown;
    }
}

/* Scaling leaves 0 as it is, and shifting leaves an infinity. */
static bool is_fixed_point(const Expr *value, Effect effect) {
    if (value->kind != EXPR_CONSTANT) return false;
    double number = scalar_to_double(value->type, value->bits);
    return effect == SCALED ? number == 0 : isinf(number);
}

static Response of_load(Probe *probe, const Expr *load) {
    const Known *known = *known_of(probe, load->buffer);
    if (!known) return (Response){0};
    Response response = known->response;
    response.at =
        rename_all(probe->reversal->ir, response.at, (Renaming){known->domain, load->sizes});
    return response;
}

static bool moves_with_any(Response response, SizeList indices) {
    EACH(subscript, response.at)
        EACH(index, indices)
            if (size_uses(*subscript, *index)) return true;
    return false;
}

static Response of_node(Probe *probe, const Expr *node, const Response *operands) {
    if (node->buffer) return of_load(probe, node);
    if (!operands[0].effect && !operands[1].effect && !operands[2].effect) return operands[0];
    switch (node->kind) {
    case EXPR_APPLY: return of_operation(node->op, operands[0], operands[1]);
    case EXPR_CAST: return type_is_float(node->type) ? operands[0] : unknown;
    case EXPR_PICK:
        return operands[0].effect || moves_with_any(operands[1], node->sizes) ? unknown
                                                                              : operands[1];
    case EXPR_SELECT:
        if (operands[0].effect) return unknown;
        if (is_fixed_point(node->operands[2], operands[1].effect)) return operands[1];
        return is_fixed_point(node->operands[1], operands[2].effect)
                   ? operands[2]
                   : if_alike(operands[1], operands[2]);
    case EXPR_REDUCE: {
        bool keeps = node->op == OP_ADD ? operands[0].effect == SCALED : node->op != OP_MUL;
        return keeps && !moves_with_any(operands[0], node->sizes) ? operands[0] : unknown;
    }
    default: return unknown;
    }
}

static Response response_of(Probe *probe, const Expr *node) {
    if (!node) return (Response){0};
    Context *context = probe->reversal->context;
    const void **known = table_slot(context, &probe->nodes, &node->id, sizeof node->id);
    if (*known) return *(const Response *)*known;
    Response operands[3];
    for (int i = 0; i < 3; i++) operands[i] = response_of(probe, node->operands[i]);
    Response response = of_node(probe, node, operands);
    *known = duplicate(context, &response, sizeof response);
    return response;
}

static void note_response(Probe *probe, const Stage *stage, Response response) {
    const Buffer *buffer = stage->target->buffer;
    *known_of(probe, buffer) =
        duplicate(probe->reversal->context, &(Known){stage->domain, response}, sizeof(Known));
    int last_read = variable_of(probe->reversal, buffer)->last_read;
    if (last_read > probe->last_read) probe->last_read = last_read;
}

/* False if a response would go where it cannot be followed. */
static bool follow_stage(Probe *probe, const Stage *stage) {
    Reversal *reversal = probe->reversal;
    if (is_sole_store(reversal, stage) && !stage->pullback_depth) {
        Response response = response_of(probe, stage->value);
        if (response.effect) note_response(probe, stage, response);
        return response.effect != UNKNOWN;
    }
    StagePointers leaves = stage_leaves(reversal->context, ONE(StageList, stage));
    EACH(leaf, leaves)
        if (response_of(probe, (*leaf)->value).effect ||
            response_of(probe, (*leaf)->target).effect ||
            response_of(probe, (*leaf)->condition).effect)
            return false;
    return true;
}

static bool is_invariant_shift(Reversal *reversal, StageList stages, int position,
                               const Derivation *derivation) {
    const Stage *extreme = &stages.items[position];
    Probe probe = {reversal};
    note_response(&probe, extreme, (Response){SHIFTED, 1, extreme->domain});
    while (++position <= probe.last_read)
        if (!follow_stage(&probe, &stages.items[position])) return false;
    EACH(output, derivation->outputs)
        if (*known_of(&probe, output->value)) return false;
    return true;
}

void block_invariant_shifts(Reversal *reversal, StageList stages, const Derivation *derivation) {
    for (int i = 0; i < stages.count; i++) {
        const Stage *stage = &stages.items[i];
        if (is_sole_store(reversal, stage) && stage->value->kind == EXPR_REDUCE &&
            (stage->value->op == OP_MAX || stage->value->op == OP_MIN) &&
            type_is_float(stage->value->type))
            variable_of(reversal, stage->target->buffer)->is_blocked =
                is_invariant_shift(reversal, stages, i, derivation);
    }
}
