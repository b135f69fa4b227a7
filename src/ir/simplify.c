#include "ir/simplify.h"

#include "ir/bounds.h"

static const Size *fold(Ir *ir, SizeKind kind, const Size *left, const Size *right) {
    int64_t result;
    if (size_is_constant(left) && size_is_constant(right) &&
        size_compute(kind, left->hint, right->hint, &result))
        return size_constant(ir, result);
    return size_atom(ir, kind, left, right);
}

static bool divide_term(Context *context, Term term, Term divisor, Term *quotient) {
    if (term.coefficient % divisor.coefficient != 0) return false;
    *quotient = (Term){.coefficient = term.coefficient / divisor.coefficient};
    int matched = 0;
    EACH(factor, term.factors) {
        if (matched < divisor.factors.count && *factor == divisor.factors.items[matched])
            matched++;
        else
            PUSH(context, quotient->factors, *factor);
    }
    return matched == divisor.factors.count;
}

/* size = whole * divisor + rest */
typedef struct Division {
    const Size *whole, *rest;
    bool rest_is_small; /* 0 <= rest < divisor */
} Division;

static Division take_multiples(Ir *ir, const Size *size, const Size *divisor) {
    Division result = {size_constant(ir, 0), size, false};
    if (divisor->terms.count == 1 && divisor->terms.items[0].coefficient > 0) {
        Term quotient;
        EACH(term, size->terms)
            if (divide_term(ir->context, *term, divisor->terms.items[0], &quotient))
                result.whole = size_add(ir, result.whole, size_from_term(ir, quotient));
        result.rest = size_sub(ir, size, size_mul(ir, result.whole, divisor));
    }
    const Size *zero = size_constant(ir, 0);
    result.rest_is_small = always_at_most(ir, zero, result.rest) &&
                           always_at_most(ir, size_offset(ir, result.rest, 1), divisor);
    if (result.rest_is_small || always_at_most(ir, size_constant(ir, 1), divisor)) return result;
    return (Division){zero, size, false}; /* the divisor may be zero */
}

const Size *size_div(Ir *ir, const Size *left, const Size *right) {
    if (size_is(left, 0) || size_is(right, 1)) return left;
    if (size_is(right, 0)) return right;
    /* (x / a) / b = x / (a * b) for a, b >= 0 */
    if (left->kind == SIZE_DIV && size_varies(left) && left->right->nonnegative &&
        right->nonnegative)
        return size_div(ir, left->left, size_mul(ir, left->right, right));
    /* (q * d + r) / d = q + r / d for d > 0, and r / d = 0 for 0 <= r < d */
    Division parts = take_multiples(ir, left, right);
    if (parts.rest_is_small) return parts.whole;
    return size_add(ir, parts.whole, fold(ir, SIZE_DIV, parts.rest, right));
}

const Size *size_div_by_nonzero(Ir *ir, const Size *left, const Size *right) {
    if (right->terms.count != 1 || right->terms.items[0].coefficient < 0)
        return left == right ? size_constant(ir, 1) : size_div(ir, left, right);
    const Size *whole = size_constant(ir, 0);
    Term quotient;
    EACH(term, left->terms) {
        if (!divide_term(ir->context, *term, right->terms.items[0], &quotient))
            return size_div(ir, left, right);
        whole = size_add(ir, whole, size_from_term(ir, quotient));
    }
    return whole;
}

const Size *size_mod(Ir *ir, const Size *left, const Size *right) {
    if (size_is(left, 0) || size_is(right, 0) || size_is(right, 1)) return size_constant(ir, 0);
    /* (q * d + r) % d = r % d, which is r for 0 <= r < d */
    Division parts = take_multiples(ir, left, right);
    return parts.rest_is_small ? parts.rest : fold(ir, SIZE_MOD, parts.rest, right);
}

static const Size *choose(Ir *ir, SizeKind kind, const Size *left, const Size *right) {
    if (always_at_most(ir, left, right)) return kind == SIZE_MINIMUM ? left : right;
    if (always_at_most(ir, right, left)) return kind == SIZE_MINIMUM ? right : left;
    return fold(ir, kind, left, right);
}

const Size *size_min(Ir *ir, const Size *left, const Size *right) {
    return choose(ir, SIZE_MINIMUM, left, right);
}

const Size *size_max(Ir *ir, const Size *left, const Size *right) {
    return choose(ir, SIZE_MAXIMUM, left, right);
}

const Size *size_ceil_div(Ir *ir, const Size *left, const Size *right) {
    return size_div(ir, size_offset(ir, size_add(ir, left, right), -1), right);
}

const Size *round_up(Ir *ir, const Size *size, int64_t multiple) {
    return size_scale(ir, size_ceil_div(ir, size, size_constant(ir, multiple)), multiple);
}

const Size *size_apply(Ir *ir, SizeKind kind, const Size *left, const Size *right) {
    switch (kind) {
    case SIZE_ADD: return size_add(ir, left, right);
    case SIZE_MUL: return size_mul(ir, left, right);
    case SIZE_DIV: return size_div(ir, left, right);
    case SIZE_MOD: return size_mod(ir, left, right);
    default: return choose(ir, kind, left, right);
    }
}

static SizePart split_term(Ir *ir, const Term *term) {
    Term fixed = {.coefficient = term->coefficient};
    Term varying = {.coefficient = 1};
    if (term->factors.count == 1) { /* as most have, and then no list is made */
        (size_varies(term->factors.items[0]) ? &varying : &fixed)->factors = term->factors;
        return (SizePart){size_from_term(ir, fixed), size_from_term(ir, varying)};
    }
    EACH(factor, term->factors) {
        Term *side = size_varies(*factor) ? &varying : &fixed;
        PUSH(ir->context, side->factors, *factor);
    }
    return (SizePart){size_from_term(ir, fixed), size_from_term(ir, varying)};
}

SizeParts size_parts(Ir *ir, const Size *size) {
    SizeParts parts = {0};
    EACH(term, size->terms) {
        SizePart part = split_term(ir, term);
        SizePart *like = NULL;
        EACH(earlier, parts)
            if (earlier->variable == part.variable) like = earlier;
        if (like)
            like->coefficient = size_add(ir, like->coefficient, part.coefficient);
        else
            PUSH(ir->context, parts, part);
    }
    return parts;
}

const Size *size_stride(Ir *ir, const Size *size, const Size *index) {
    const Size *stride = size_constant(ir, 0);
    EACH(term, size->terms) {
        bool uses = false;
        EACH(factor, term->factors) uses |= size_uses(*factor, index);
        if (!uses) continue;
        SizePart part = split_term(ir, term);
        if (part.variable != index) return NULL;
        stride = size_add(ir, stride, part.coefficient);
    }
    return stride;
}

bool size_is_affine(Ir *ir, const Size *size) {
    EACH(index, size->indices)
        if (!size_stride(ir, size, *index)) return false;
    return true;
}

typedef struct Rewriter {
    Ir *ir;
    AtomChange *change;
    void *state;
    const Size *only; /* if not NULL, sizes without this index stay as they are */
    Table done;
} Rewriter;

static const Size *rewrite(Rewriter *rewriter, const Size *size);

static const Size *rewrite_polynomial(Rewriter *rewriter, const Size *size) {
    Ir *ir = rewriter->ir;
    const Size *sum = size_constant(ir, 0);
    EACH(term, size->terms) {
        SizePart part = split_term(ir, term);
        const Size *product = part.coefficient;
        EACH(factor, part.variable->terms.items[0].factors)
            product = size_mul(ir, product, rewrite(rewriter, *factor));
        sum = size_add(ir, sum, product);
    }
    return sum;
}

static const Size *rewrite_operation(Rewriter *rewriter, const Size *atom) {
    Ir *ir = rewriter->ir;
    const void **done = table_slot(ir->context, &rewriter->done, &atom->id, sizeof atom->id);
    if (*done) return *done;
    const Size *left = rewrite(rewriter, atom->left);
    const Size *right = rewrite(rewriter, atom->right);
    if (left != atom->left || right != atom->right) atom = size_apply(ir, atom->kind, left, right);
    bool is_operation = atom->right && size_varies(atom);
    return *done = is_operation ? rewriter->change(ir, atom, rewriter->state) : atom;
}

static const Size *rewrite(Rewriter *rewriter, const Size *size) {
    if (rewriter->only ? !size_uses(size, rewriter->only) : !size_varies(size)) return size;
    if (size->kind == SIZE_POLYNOMIAL) return rewrite_polynomial(rewriter, size);
    if (size->kind == SIZE_INDEX) return rewriter->change(rewriter->ir, size, rewriter->state);
    return rewrite_operation(rewriter, size);
}

const Size *size_rewrite(Ir *ir, const Size *size, AtomChange *change, void *state) {
    return rewrite(&(Rewriter){.ir = ir, .change = change, .state = state}, size);
}

static const Size *replace_index(Ir *ir, const Size *atom, void *replacement) {
    (void)ir;
    return atom->kind == SIZE_INDEX ? *(const Size **)replacement : atom;
}

const Size *size_substitute(Ir *ir, const Size *size, const Size *index, const Size *replacement) {
    Rewriter rewriter = {.ir = ir, .change = replace_index, .state = &replacement, .only = index};
    return rewrite(&rewriter, size);
}

static const Size *rename_atom(Ir *ir, const Size *atom, void *state) {
    (void)ir;
    const Renaming *renaming = state;
    int position = list_position(renaming->from, atom);
    return position < 0 ? atom : renaming->to.items[position];
}

const Size *size_rename(Ir *ir, const Size *size, Renaming renaming) {
    return size_rewrite(ir, size, rename_atom, &renaming);
}

SizeList rename_all(Ir *ir, SizeList sizes, Renaming renaming) {
    SizeList renamed = {0};
    EACH(size, sizes) PUSH(ir->context, renamed, size_rename(ir, *size, renaming));
    return renamed;
}

void size_find_operations(Ir *ir, const Size *size, SizeList *found) {
    EACH(term, size->terms) {
        EACH(factor, term->factors) {
            const Size *atom = *factor;
            if (!atom->right || !size_varies(atom) || list_contains(*found, atom)) continue;
            size_find_operations(ir, atom->left, found);
            size_find_operations(ir, atom->right, found);
            PUSH(ir->context, *found, atom);
        }
    }
}
