#include "ir/bounds.h"

#include "ir/print.h"
#include "ir/simplify.h"

typedef struct Bounder {
    Ir *ir;
    bool may_guard;
    int steps; /* left before giving up, so that no input takes exponential time */
} Bounder;

enum { BOUND_STEPS = 2000 };

static const Size *bound(Bounder *bounder, const Size *size, bool upper);

/* Whether `larger` has all the factors of `smaller`, and besides them only symbols. */
static bool is_times_symbols(Term larger, Term smaller) {
    int matched = 0;
    EACH(factor, larger.factors) {
        if (!(*factor)->nonnegative) return false;
        if (matched < smaller.factors.count && *factor == smaller.factors.items[matched])
            matched++;
        else if ((*factor)->kind != SIZE_SYMBOL)
            return false;
    }
    return matched == smaller.factors.count;
}

/* c * x * s >= c * x for a symbol s >= 1, so such a term makes up for a negative one. */
static bool negative_terms_cancel(const Size *size) {
    enum { MOST_TERMS = 16 };
    int64_t spent[MOST_TERMS] = {0};
    if (size->terms.count > MOST_TERMS) return false;
    EACH(term, size->terms) {
        EACH(factor, term->factors)
            if (!(*factor)->nonnegative) return false;
        int64_t balance = term->coefficient;
        for (int i = 0; balance < 0 && i < size->terms.count; i++) {
            Term other = size->terms.items[i];
            if (other.coefficient <= spent[i] || !is_times_symbols(other, *term)) continue;
            balance += other.coefficient - spent[i];
            spent[i] = other.coefficient - (balance > 0 ? balance : 0);
        }
        if (balance < 0) return false;
    }
    return true;
}

static bool is_nonnegative(Bounder *bounder, const Size *size) {
    const Size *lowest = size->nonnegative ? size : bound(bounder, size, false);
    if (!lowest) return false;
    if (bounder->ir->is_general && negative_terms_cancel(lowest)) return true;
    return lowest->nonnegative || (bounder->may_guard && guard_at_least(bounder->ir, lowest, 0));
}

static const Size *bound_both(Bounder *bounder, const Size *atom, bool upper) {
    const Size *left = bound(bounder, atom->left, upper);
    const Size *right = bound(bounder, atom->right, upper);
    if (left && right) return size_apply(bounder->ir, atom->kind, left, right);
    if (atom->kind != (upper ? SIZE_MINIMUM : SIZE_MAXIMUM)) return NULL;
    return left ? left : right;
}

static const Size *bound_remainder(Bounder *bounder, const Size *atom, bool upper) {
    Ir *ir = bounder->ir;
    const Size *zero = size_constant(ir, 0);
    if (!is_nonnegative(bounder, atom->right)) return NULL;
    if (!upper) return zero;
    const Size *divisor = bound(bounder, atom->right, true);
    return divisor ? size_max(ir, size_offset(ir, divisor, -1), zero) : NULL;
}

static const Size *bound_atom(Bounder *bounder, const Size *atom, bool upper) {
    Ir *ir = bounder->ir;
    switch (atom->kind) {
    case SIZE_INDEX:
        if (!upper) return size_constant(ir, 0);
        return bound(bounder, size_offset(ir, index_extent(atom), -1), true);
    case SIZE_DIV: {
        if (size_varies(atom->right) || !is_nonnegative(bounder, atom->right)) return NULL;
        const Size *numerator = bound(bounder, atom->left, upper);
        return numerator ? size_div(ir, numerator, atom->right) : NULL;
    }
    case SIZE_MOD: return bound_remainder(bounder, atom, upper);
    case SIZE_MUL: return NULL;
    default: return bound_both(bounder, atom, upper);
    }
}

/* A product grows with each factor only while none is negative. */
static const Size *bound_product(Bounder *bounder, SizeList factors, bool upper) {
    const Size *product = size_constant(bounder->ir, 1);
    EACH(factor, factors) {
        if (factors.count > 1 && !is_nonnegative(bounder, *factor)) return NULL;
        const Size *extreme = bound_atom(bounder, *factor, upper);
        if (!extreme) return NULL;
        if (factors.count > 1)
            extreme = size_max(bounder->ir, extreme, size_constant(bounder->ir, 0));
        product = size_mul(bounder->ir, product, extreme);
    }
    return product;
}

static const Size *bound_part(Bounder *bounder, SizePart part, bool upper) {
    Ir *ir = bounder->ir;
    if (!size_varies(part.variable)) return part.coefficient;
    bool rises = is_nonnegative(bounder, part.coefficient);
    if (!rises && !is_nonnegative(bounder, size_scale(ir, part.coefficient, -1))) return NULL;
    const Size *extreme =
        bound_product(bounder, part.variable->terms.items[0].factors, upper == rises);
    return extreme ? size_mul(ir, part.coefficient, extreme) : NULL;
}

static const Size *bound(Bounder *bounder, const Size *size, bool upper) {
    if (!size_varies(size)) return size;
    if (--bounder->steps < 0) return NULL;
    const Size *sum = size_constant(bounder->ir, 0);
    SizeParts parts = size_parts(bounder->ir, size);
    EACH(part, parts) {
        const Size *extreme = bound_part(bounder, *part, upper);
        if (!extreme) return NULL;
        sum = size_add(bounder->ir, sum, extreme);
    }
    return sum;
}

bool always_at_most(Ir *ir, const Size *left, const Size *right) {
    return is_nonnegative(&(Bounder){ir, false, BOUND_STEPS}, size_sub(ir, right, left));
}

const Size *size_lowest(Ir *ir, const Size *size) {
    return bound(&(Bounder){ir, true, BOUND_STEPS}, size, false);
}

const Size *size_highest(Ir *ir, const Size *size) {
    return bound(&(Bounder){ir, true, BOUND_STEPS}, size, true);
}

bool guard_nonnegative(Ir *ir, const Size *size) {
    return is_nonnegative(&(Bounder){ir, true, BOUND_STEPS}, size);
}

static bool is_proved(Ir *ir, Guard guard) {
    if (guard.left == guard.right) return true;
    if (size_is_constant(guard.left) && size_is_constant(guard.right)) return true;
    return guard.relation == IS_AT_MOST && always_at_most(ir, guard.left, guard.right);
}

static void add_guard(Ir *ir, Guard guard) {
    if (is_proved(ir, guard)) return;
    int key[] = {guard.left->id, guard.relation, guard.right->id};
    const void **known = table_slot(ir->context, &ir->known_guards, key, sizeof key);
    if (!*known) PUSH(ir->context, ir->guards, guard);
    *known = ir;
}

static Guard negate(Guard guard) {
    switch (guard.relation) {
    case IS_EQUAL: return (Guard){guard.left, guard.right, IS_NOT_EQUAL};
    case IS_NOT_EQUAL: return (Guard){guard.left, guard.right, IS_EQUAL};
    case IS_LESS: return (Guard){guard.right, guard.left, IS_AT_MOST};
    default: return (Guard){guard.right, guard.left, IS_LESS};
    }
}

static int64_t hint_of(Ir *ir, const Size *size) {
    if (size_varies(size))
        raise_error(ir->context, OW_ERR_INTERNAL, "internal error: a guard on the index in %s",
                    print_size(ir->context, size));
    if (size->overflows)
        raise_error(ir->context, OW_ERR_SHAPE, "a size overflows 64 bits%s",
                    show_symbols(ir->context, size));
    return size->hint;
}

bool guard_relation(Ir *ir, const Size *left, Relation relation, const Size *right) {
    Guard guard = {left, right, relation};
    bool holds = relation_holds(hint_of(ir, left), relation, hint_of(ir, right));
    add_guard(ir, holds ? guard : negate(guard));
    return holds;
}

void guard_positive(Ir *ir, const Size *symbol) {
    PUSH(ir->context, ir->guards, (Guard){size_constant(ir, 1), symbol, IS_AT_MOST});
}

bool guard_is_zero(Ir *ir, const Size *size) {
    return guard_relation(ir, size, IS_EQUAL, size_constant(ir, 0));
}

bool guard_holds(Ir *ir, const Size *left, Relation relation, const Size *right) {
    if (ir->is_general && relation == IS_EQUAL && hint_of(ir, left) != hint_of(ir, right))
        return false;
    return guard_relation(ir, left, relation, right);
}

bool proved_equal(Ir *ir, const Size *left, const Size *right) {
    return ir->is_general ? left == right : guard_relation(ir, left, IS_EQUAL, right);
}

bool likely_holds(Ir *ir, const Size *left, Relation relation, const Size *right) {
    if (ir->is_general) return relation_holds(hint_of(ir, left), relation, hint_of(ir, right));
    return guard_relation(ir, left, relation, right);
}

bool likely_at_least(Ir *ir, const Size *size, int64_t constant) {
    return likely_holds(ir, size_constant(ir, constant), IS_AT_MOST, size);
}

bool likely_at_most(Ir *ir, const Size *size, int64_t constant) {
    return likely_holds(ir, size, IS_AT_MOST, size_constant(ir, constant));
}

bool proved_holds(Ir *ir, const Size *left, Relation order, const Size *right) {
    if (!ir->is_general) return guard_relation(ir, left, order, right);
    return always_at_most(ir, size_offset(ir, left, order == IS_LESS), right);
}

bool proved_at_least(Ir *ir, const Size *size, int64_t constant) {
    return proved_holds(ir, size_constant(ir, constant), IS_AT_MOST, size);
}

bool proved_at_most(Ir *ir, const Size *size, int64_t constant) {
    return proved_holds(ir, size, IS_AT_MOST, size_constant(ir, constant));
}

bool guard_equals(Ir *ir, const Size *size, int64_t constant) {
    return guard_holds(ir, size, IS_EQUAL, size_constant(ir, constant));
}

bool guard_at_least(Ir *ir, const Size *size, int64_t constant) {
    return guard_holds(ir, size_constant(ir, constant), IS_AT_MOST, size);
}

bool guard_at_most(Ir *ir, const Size *size, int64_t constant) {
    return guard_holds(ir, size, IS_AT_MOST, size_constant(ir, constant));
}

const Size *guard_magnitude(Ir *ir, const Size *size) {
    return guard_at_least(ir, size, 0) ? size : size_scale(ir, size, -1);
}

bool guard_fits(Ir *ir, const Size *size) {
    if (!size->overflows) guard_equals(ir, size, INT64_MIN); /* any guard makes a plan compute it */
    return !size->overflows;
}

int64_t guard_value(Ir *ir, const Size *size) {
    guard_equals(ir, size, size->hint);
    return size->hint;
}
