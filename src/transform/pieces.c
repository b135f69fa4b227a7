/* A subscript with `abs` or `where` is lowered as data: a pick, with a check beside it. If it is
 * made of indices alone it can be a size, which later passes see through. It is proved to be in
 * range piece by piece, each under the conditions that select that piece.
 *
 *     check(abs(i - 1) < N)
 *     y[i] = pick(p = abs(i - 1): x[p])   ->   y[i] = x[max(i - 1, 1 - i)] */
#include "transform/stencils.h"

enum { MOST_PIECES = 64, MOST_NODES = 40, MOST_SLOPE = 2 };

typedef struct Prover {
    Ir *ir;
    SizeList facts; /* none is negative in the present piece */
    int pieces;     /* left before giving up */
    bool has_failed;
} Prover;

static const Size *replace_atom(Ir *ir, const Size *atom, void *pair) {
    (void)ir;
    const Size *const *sizes = pair;
    return atom == sizes[0] ? sizes[1] : atom;
}

/* size >= size - k * fact, in which the index may cancel. */
static const Size *lowest_of_piece(Prover *prover, const Size *size) {
    Ir *ir = prover->ir;
    const Size *best = size_lowest(ir, size);
    EACH(fact, prover->facts) {
        for (int slope = 1; best && slope <= MOST_SLOPE; slope++) {
            const Size *rest = size_sub(ir, size, size_scale(ir, *fact, slope));
            if (!size_varies(rest)) best = size_max(ir, best, rest);
        }
    }
    prover->has_failed |= !best;
    return best;
}

static bool contradicts(const Prover *prover, const Size *fact) {
    EACH(other, prover->facts) {
        const Size *sum = size_add(prover->ir, fact, *other);
        if (size_is_constant(sum) && sum->hint < 0) return true;
    }
    const Size *highest = size_highest(prover->ir, fact);
    return highest && proved_at_most(prover->ir, highest, -1);
}

/* 2 * i - 1 >= 0 says that i - 1 >= 0. */
static const Size *tightened(Ir *ir, const Size *fact) {
    const Size *half = size_div(ir, fact, size_constant(ir, 2));
    return size_is_affine(ir, half) ? half : fact;
}

/* NULL if the facts leave no point. */
static const Size *lowest_under_facts(Prover *prover, const Size *size) {
    Ir *ir = prover->ir;
    SizeList operations = {0};
    size_find_operations(ir, size, &operations);
    const Size *atom = NULL, *lowest = NULL;
    EACH(other, operations)
        if (!atom && ((*other)->kind == SIZE_MINIMUM || (*other)->kind == SIZE_MAXIMUM))
            atom = *other;
    if (!atom || --prover->pieces < 0) return lowest_of_piece(prover, size);
    const Size *lead = size_sub(ir, atom->left, atom->right); /* how far the left side wins */
    if (atom->kind == SIZE_MINIMUM) lead = size_scale(ir, lead, -1);
    for (int side = 0; side < 2; side++) {
        const Size *fact = side ? size_scale(ir, lead, -1) : size_offset(ir, lead, -1);
        const Size *pair[] = {atom, side ? atom->right : atom->left};
        /* If the left side wins by at most 1, it is next to the right one, which is often fixed. */
        if (!side && always_at_most(ir, fact, size_constant(ir, 0)))
            pair[1] = size_offset(ir, atom->right, atom->kind == SIZE_MINIMUM ? -1 : 1);
        fact = tightened(ir, fact);
        if (contradicts(prover, fact)) continue;
        PUSH(ir->context, prover->facts, fact);
        const Size *own = lowest_under_facts(prover, size_rewrite(ir, size, replace_atom, pair));
        prover->facts.count--;
        if (own) lowest = lowest ? size_min(ir, lowest, own) : own;
    }
    return lowest;
}

const Size *lowest_by_pieces(Ir *ir, const Size *size) {
    Prover prover = {ir, .pieces = MOST_PIECES};
    const Size *lowest = lowest_under_facts(&prover, size);
    return lowest && !prover.has_failed && !lowest->overflows ? lowest : NULL;
}

/* ---- Integers as sizes. A bool is 0 or 1 ---- */

/* Sizes are whole numbers, so each part must stay far from where an i64 wraps. */
static bool is_moderate(Ir *ir, const Size *size) {
    const int64_t most = (int64_t)1 << 48;
    const Size *low = lowest_by_pieces(ir, size);
    const Size *high = low ? lowest_by_pieces(ir, size_scale(ir, size, -1)) : NULL;
    return high && guard_at_least(ir, size_min(ir, low, high), -most);
}

/* NULL if the node is no i64 or bool of sizes alone. */
static const Size *as_size(Ir *ir, const Expr *node, int *budget) {
    if ((node->type != OW_I64 && node->type != OW_BOOL) || --*budget < 0) return NULL;
    const Size *parts[3] = {0}, *size = NULL;
    for (int i = 0; i < 3 && node->operands[i]; i++)
        if (!(parts[i] = as_size(ir, node->operands[i], budget))) return NULL;
    if (node->kind == EXPR_CONSTANT) size = size_constant(ir, (int64_t)node->bits);
    if (node->kind == EXPR_SIZE && !node->bits && !expr_is_picked(node))
        size = node->sizes.items[0];
    if (node->kind == EXPR_APPLY) size = apply_to_sizes(ir, node->op, parts[0], parts[1]);
    if (node->kind == EXPR_SELECT)
        size = size_add(ir, parts[2], size_mul(ir, parts[0], size_sub(ir, parts[1], parts[2])));
    return size && (node->type == OW_BOOL || is_moderate(ir, size)) ? size : NULL;
}

static const Size *position_of(Ir *ir, const Expr *node) {
    return expr_find(ir, node, EXPR_LOAD) ? NULL : as_size(ir, node, &(int){MOST_NODES});
}

static bool stays_below(Ir *ir, const Size *position, const Size *extent) {
    const Size *room = size_offset(ir, size_sub(ir, extent, position), -1);
    const Size *low = lowest_by_pieces(ir, position), *high = lowest_by_pieces(ir, room);
    return low && high && guard_at_least(ir, size_min(ir, low, high), 0);
}

/* A position is tested as u64(position) < extent, both in its check and in its pick. */
static const Expr *resolve(Ir *ir, const Expr *node, void *state) {
    (void)state;
    const Expr *first = node->operands[0], *second = node->operands[1];
    if (node->kind == EXPR_PICK) {
        const Size *position = position_of(ir, first);
        return position ? expr_substitute(ir, second, node->sizes.items[0], position) : node;
    }
    if (!expr_applies(node, OP_LESS) || first->type != OW_U64 || first->kind != EXPR_CAST ||
        first->operands[0]->type != OW_I64 || second->indices.count)
        return node;
    const Size *position = position_of(ir, first->operands[0]);
    const Size *extent = position ? position_of(ir, expr_cast(ir, OW_I64, second)) : NULL;
    return extent && stays_below(ir, position, extent) ? expr_constant(ir, OW_BOOL, 1) : node;
}

void resolve_picks(Ir *ir, StageList *stages) {
    StageList kept = {0};
    EACH(original, *stages) {
        Stage stage = *original;
        resolve_picks(ir, &stage.body);
        if (stage.target && stage.target->kind != EXPR_PICK)
            stage_rewrite(ir, &stage, resolve, NULL);
        bool never_fails = stage.failure && stage.condition != original->condition &&
                           stage.condition == expr_constant(ir, OW_BOOL, 0) && !stage_vote(&stage);
        if (!never_fails && (stage.target || stage.body.count)) PUSH(ir->context, kept, stage);
    }
    *stages = kept;
}
