/* What can be proved of sizes. Slices and windows are full of minima, maxima and quotients, which
 * the compiler's own prover settles by guards. Inference has none. */
#include "ir/bounds.h"
#include "onnx/trace/trace.h"

enum { PROOF_STEPS = 24, PLAIN_STEPS = 32, PLAIN_DEGREE = 4 };

static bool proves_nonnegative(Ir *ir, const Size *size, int *steps);

/* Of rest + factor * atom. */
static bool proves_by_atom(Ir *ir, const Size *rest, int64_t factor, const Size *atom, int *steps) {
    const Size *with_left = size_scale(ir, atom->left, factor);
    if (atom->kind == SIZE_MINIMUM || atom->kind == SIZE_MAXIMUM) {
        bool one_is_enough = (atom->kind == SIZE_MAXIMUM) == (factor > 0);
        const Size *with_right = size_scale(ir, atom->right, factor);
        if (proves_nonnegative(ir, size_add(ir, rest, with_right), steps) == one_is_enough)
            return one_is_enough;
        return proves_nonnegative(ir, size_add(ir, rest, with_left), steps);
    }
    if (!size_is_constant(atom->right) || atom->right->hint <= 0) return false;
    /* For a divisor d: 0 <= a % d < d, and d * (a / d) = a - a % d. */
    const Size *most = size_offset(ir, atom->right, -1), *slack = size_scale(ir, most, factor);
    if (atom->kind == SIZE_MOD)
        return proves_nonnegative(ir, factor > 0 ? rest : size_add(ir, rest, slack), steps);
    const Size *scaled = size_add(ir, size_mul(ir, rest, atom->right), with_left);
    if (factor > 0) scaled = size_sub(ir, scaled, slack);
    return proves_nonnegative(ir, size_add(ir, scaled, most), steps); /* a multiple of d above -d */
}

static bool is_bounded_operation(const Size *atom) {
    return atom->right && atom->kind != SIZE_ADD && atom->kind != SIZE_MUL;
}

static bool proves_nonnegative(Ir *ir, const Size *size, int *steps) {
    if (size->nonnegative) return true;
    if (size->hint < 0 && !size->overflows) return false; /* the hints are a counterexample */
    EACH(term, size->terms) {
        if (term->factors.count != 1 || !is_bounded_operation(term->factors.items[0])) continue;
        if (--*steps < 0) return false;
        const Size *rest = size_sub(ir, size, size_from_term(ir, *term));
        if (proves_by_atom(ir, rest, term->coefficient, term->factors.items[0], steps)) return true;
    }
    return false;
}

typedef struct Proof {
    Ir ir;
    const Size *size;
    bool holds;
} Proof;

static void search_proof(Context *context, void *state) {
    Proof *proof = state;
    int steps = PROOF_STEPS;
    proof->ir.context = context;
    proof->holds = proves_nonnegative(&proof->ir, proof->size, &steps);
}

/* A search makes many sizes that nothing else wants, so it has an arena of its own. */
static bool is_nonnegative(Trace *trace, const Size *size) {
    Proof proof = {{.size_count = trace->ir->size_count}, size};
    Arena arena = {0};
    ow_status status = context_run(&arena, trace->context->error, search_proof, &proof);
    arena_free(&arena);
    raise_unless_ok(trace->context, status);
    return proof.holds;
}

static bool is_proved_at_most(Trace *trace, const Size *left, const Size *right) {
    if (trace->machine || (size_is_constant(left) && size_is_constant(right)))
        return fixed_value(trace, left) <= fixed_value(trace, right);
    const Size *room = size_sub(trace->ir, right, left);
    return (trace->welding && always_at_most(trace->ir, left, right)) ||
           is_nonnegative(trace, room);
}

bool surely_at_most(Trace *trace, const Size *left, const Size *right) {
    if (trace->welding) return guard_relation(trace->ir, left, IS_AT_MOST, right);
    return is_proved_at_most(trace, left, right);
}

bool surely_less(Trace *trace, const Size *left, const Size *right) {
    if (trace->machine || (size_is_constant(left) && size_is_constant(right)))
        return fixed_value(trace, left) < fixed_value(trace, right);
    if (size_is(left, INT64_MAX)) return false;
    return surely_at_most(trace, size_offset(trace->ir, left, 1), right);
}

bool surely_differ(Trace *trace, const Size *left, const Size *right) {
    if (trace->welding) return !guard_relation(trace->ir, left, IS_EQUAL, right);
    return left != right && (surely_less(trace, left, right) || surely_less(trace, right, left));
}

/* In one order, so that equal sizes are the same size. */
static const Size *undecided(Trace *trace, SizeKind kind, const Size *left, const Size *right) {
    return left->id < right->id ? size_atom(trace->ir, kind, left, right)
                                : size_atom(trace->ir, kind, right, left);
}

const Size *lesser_size(Trace *trace, const Size *left, const Size *right) {
    if (is_proved_at_most(trace, left, right)) return left;
    return is_proved_at_most(trace, right, left) ? right
                                                 : undecided(trace, SIZE_MINIMUM, left, right);
}

const Size *greater_size(Trace *trace, const Size *left, const Size *right) {
    if (is_proved_at_most(trace, right, left)) return left;
    return is_proved_at_most(trace, left, right) ? right
                                                 : undecided(trace, SIZE_MAXIMUM, left, right);
}

static bool is_plain_within(const Size *size, int *steps) {
    EACH(term, size->terms) {
        if (term->coefficient < INT32_MIN || term->coefficient > INT32_MAX ||
            term->factors.count > PLAIN_DEGREE)
            return false;
        EACH(factor, term->factors) {
            const Size *atom = *factor;
            if (--*steps < 0) return false;
            if (atom->kind == SIZE_SYMBOL && atom->nonnegative) continue;
            if (!is_bounded_operation(atom) || !is_plain_within(atom->left, steps) ||
                !is_plain_within(atom->right, steps))
                return false;
        }
    }
    return true;
}

bool is_plain_size(const Size *size) {
    int steps = PLAIN_STEPS;
    return size_is_constant(size) || is_plain_within(size, &steps);
}
