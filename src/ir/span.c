/* Solves a condition for one index. It knows comparisons of a size with sizes or with data, their
 * `and`, `or` and `not`, and within the size a factor, a quotient, `min`, `max` and `abs`.
 *
 *     j <= i and i - j < w      ->   max(i - w + 1, 0) <= j < i + 1
 *     j / 64 == block[b]        ->   64 * block[b] <= j < 64 * block[b] + 64 */
#include "ir/span.h"

#include "ir/bounds.h"
#include "ir/value_bounds.h"

enum { MOST_STEPS = 200, MOST_CONJUNCTS = 16, WIDEST_BORDER = 31 };

/* Sizes within this cannot overflow with each other, nor with data that is clamped to twice it. */
#define FAR (INT64_C(1) << 56)

typedef struct Solver {
    Ir *ir;
    const Size *index;
    const Expr *zero, *extent;
    int steps; /* left before giving up, as a shared node is visited once for each use */
} Solver;

typedef struct Solution {
    IndexSpan span;
    const Expr *uniform; /* the condition, if it lacks the index */
} Solution;

static const Expr *number(Ir *ir, int64_t value) {
    return expr_constant(ir, OW_I64, (Bits)value);
}

static const Expr *clamp(Ir *ir, const Expr *value, const Expr *low, const Expr *high) {
    return expr_apply(ir, OP_MAX, expr_apply(ir, OP_MIN, value, high), low);
}

static Solution unsolved(const Solver *solver) {
    return (Solution){{solver->zero, solver->extent}};
}

static Solution uniform(const Solver *solver, const Expr *holds) {
    const Expr *end = expr_select(solver->ir, holds, solver->extent, solver->zero);
    return (Solution){{solver->zero, end, true}, holds};
}

/* The later or the earlier of two ends, of which `neutral` always loses. */
static const Expr *outer_end(Ir *ir, Operation op, const Expr *one, const Expr *other,
                             const Expr *neutral) {
    if (one == neutral || one == other) return other;
    return other == neutral ? one : expr_apply(ir, op, one, other);
}

static Solution both(const Solver *solver, Solution one, Solution other) {
    Ir *ir = solver->ir;
    return (Solution){{outer_end(ir, OP_MAX, one.span.first, other.span.first, solver->zero),
                       outer_end(ir, OP_MIN, one.span.end, other.span.end, solver->extent),
                       one.span.is_exact && other.span.is_exact,
                       one.span.hides_much || other.span.hides_much}};
}

static Solution either(const Solver *solver, Solution one, Solution other) {
    Ir *ir = solver->ir;
    if (one.uniform && !other.uniform) return either(solver, other, one);
    IndexSpan span = one.span;
    if (other.uniform) {
        span.first = expr_select(ir, other.uniform, solver->zero, span.first);
        span.end = expr_select(ir, other.uniform, solver->extent, span.end);
        return (Solution){span};
    }
    return (Solution){{expr_apply(ir, OP_MIN, span.first, other.span.first),
                       expr_apply(ir, OP_MAX, span.end, other.span.end), false,
                       span.hides_much && other.span.hides_much}};
}

/* ---- Inequalities ---- */

static bool never_wraps(Ir *ir, const Size *size, ow_type type) {
    const Size *lowest = size_lowest(ir, size), *highest = size_highest(ir, size);
    bool is_wide = type_size(type) == sizeof(int64_t);
    int64_t most = is_wide ? FAR : (int64_t)scalar_highest(type);
    return lowest && highest && guard_fits(ir, lowest) && guard_fits(ir, highest) &&
           guard_at_least(ir, lowest, type_is_signed(type) ? -most : 0) &&
           guard_at_most(ir, highest, most);
}

/* NULL unless the expression is made of sizes alone, and has exactly their value. */
static const Size *as_size(Solver *solver, const Expr *expr) {
    Ir *ir = solver->ir;
    if (!type_is_integer(expr->type) || --solver->steps < 0) return NULL;
    const Size *size = NULL;
    if (expr->kind == EXPR_CONSTANT)
        size = size_constant(ir, (int64_t)scalar_cast(expr->type, OW_I64, expr->bits));
    if (expr->kind == EXPR_SIZE) size = expr->sizes.items[0];
    if (expr->kind == EXPR_CAST) size = as_size(solver, expr->operands[0]);
    if (expr->kind == EXPR_APPLY) {
        const Size *left = as_size(solver, expr->operands[0]);
        const Size *right = left && expr->operands[1] ? as_size(solver, expr->operands[1]) : left;
        if (right) size = apply_to_sizes(ir, expr->op, left, right);
    }
    return size && never_wraps(ir, size, expr->type) ? size : NULL;
}

/* Integer data as an i64 that compares with any size as the data does. */
static const Expr *as_limit(Ir *ir, const Expr *data) {
    while (data->kind == EXPR_CAST && type_is_integer(data->operands[0]->type) &&
           always_fits(data->operands[0], data->type))
        data = data->operands[0];
    if (type_size(data->type) == sizeof(int64_t))
        data =
            clamp(ir, data,
                  expr_constant(ir, data->type, type_is_signed(data->type) ? (Bits)(-2 * FAR) : 0),
                  expr_constant(ir, data->type, 2 * FAR));
    return expr_cast(ir, OW_I64, data);
}

/* The one part of the size that has the index, or none. */
static SizePart moving_part(const Solver *solver, const Size *size) {
    SizePart moving = {0};
    SizeParts parts = size_parts(solver->ir, size);
    EACH(part, parts) {
        if (!size_uses(part->variable, solver->index)) continue;
        if (moving.variable) return (SizePart){0};
        moving = *part;
    }
    return moving;
}

static Solution solve_size(Solver *solver, const Size *size, const Expr *limit, bool is_below);

static Solution solve_atom(Solver *solver, const Size *atom, const Expr *limit, bool is_below) {
    Ir *ir = solver->ir;
    if (atom == solver->index) {
        limit = clamp(ir, limit, solver->zero, solver->extent);
        return (Solution){
            {is_below ? solver->zero : limit, is_below ? limit : solver->extent, true}};
    }
    if (atom->kind == SIZE_MINIMUM || atom->kind == SIZE_MAXIMUM) {
        Solution left = solve_size(solver, atom->left, limit, is_below);
        Solution right = solve_size(solver, atom->right, limit, is_below);
        return (is_below == (atom->kind == SIZE_MAXIMUM) ? both : either)(solver, left, right);
    }
    /* x / d < limit if and only if x < limit * d */
    if (atom->kind != SIZE_DIV || size_varies(atom->right) || !guard_at_least(ir, atom->right, 1) ||
        !never_wraps(ir, atom->left, OW_I64) || !never_wraps(ir, atom->right, OW_I64))
        return unsolved(solver);
    const Expr *divisor = expr_size(ir, OW_I64, atom->right);
    const Expr *most = expr_apply(ir, OP_DIV, number(ir, 2 * FAR), divisor);
    limit = clamp(ir, limit, expr_apply(ir, OP_NEGATE, most, NULL), most);
    return solve_size(solver, atom->left, expr_apply(ir, OP_MUL, limit, divisor), is_below);
}

/* size < limit, or else size >= limit. */
static Solution solve_size(Solver *solver, const Size *size, const Expr *limit, bool is_below) {
    Ir *ir = solver->ir;
    if (!size_uses(size, solver->index)) {
        const Expr *value = expr_size(ir, OW_I64, size);
        return uniform(solver, is_below ? expr_apply(ir, OP_LESS, value, limit)
                                        : expr_apply(ir, OP_AT_MOST, limit, value));
    }
    SizePart part = moving_part(solver, size);
    if (--solver->steps < 0 || !part.variable || !size_is_constant(part.coefficient) ||
        part.coefficient->hint < -FAR || part.coefficient->hint > FAR)
        return unsolved(solver);
    int64_t factor = part.coefficient->hint;
    const Size *rest = size_sub(ir, size, size_mul(ir, part.coefficient, part.variable));
    if (factor < 0) { /* -x < limit if and only if x >= 1 - limit */
        limit = expr_apply(ir, OP_SUB, expr_size(ir, OW_I64, size_offset(ir, rest, 1)), limit);
        is_below = !is_below;
        factor = -factor;
    } else if (!size_is(rest, 0)) {
        limit = expr_apply(ir, OP_SUB, limit, expr_size(ir, OW_I64, rest));
    }
    if (factor > 1)
        limit = expr_apply(ir, OP_DIV, expr_apply(ir, OP_ADD, limit, number(ir, factor - 1)),
                           number(ir, factor));
    return solve_atom(solver, part.variable, limit, is_below);
}

/* Whether the difference of two sizes may be above 0 for many values of the index. */
static bool overshoots(const Solver *solver, const Size *difference) {
    Ir *ir = solver->ir;
    const Size *most = size_highest(ir, difference);
    const Size *atom = moving_part(solver, difference).variable;
    if (most && atom && atom->kind == SIZE_DIV) most = size_mul(ir, most, atom->right);
    return most && !most->overflows && !size_varies(most) &&
           !likely_at_most(ir, most, WIDEST_BORDER);
}

/* left < right + slack, for a slack of 0 or 1. */
static Solution solve_order(Solver *solver, const Expr *left, const Expr *right, int slack) {
    Ir *ir = solver->ir;
    bool rises = expr_uses(left, solver->index);
    const Expr *other = rises ? right : left;
    const Size *moving = as_size(solver, rises ? left : right);
    const Size *fixed = moving ? as_size(solver, other) : NULL;
    if (!moving || (!fixed && expr_uses(other, solver->index))) return unsolved(solver);
    Solution solution;
    if (fixed) {
        const Size *difference = rises ? size_sub(ir, moving, fixed) : size_sub(ir, fixed, moving);
        solution = solve_size(solver, difference, number(ir, slack), true);
        solution.span.hides_much =
            solution.span.is_exact && !solution.uniform && overshoots(solver, difference);
    } else {
        solution = solve_size(solver, size_offset(ir, moving, rises ? -slack : slack - 1),
                              as_limit(ir, other), rises);
        solution.span.hides_much = solution.span.is_exact;
    }
    return solution;
}

static Solution solve(Solver *solver, const Expr *condition, bool truth) {
    Ir *ir = solver->ir;
    if (!expr_uses(condition, solver->index))
        return uniform(solver, truth ? condition : expr_apply(ir, OP_NOT, condition, NULL));
    if (condition->kind != EXPR_APPLY || --solver->steps < 0) return unsolved(solver);
    Operation op = condition->op;
    const Expr *left = condition->operands[0], *right = condition->operands[1];
    if (op == OP_NOT) return solve(solver, left, !truth);
    if (op == OP_LESS || op == OP_AT_MOST)
        return truth ? solve_order(solver, left, right, op == OP_AT_MOST)
                     : solve_order(solver, right, left, op == OP_LESS);
    if (op == (truth ? OP_EQUAL : OP_NOT_EQUAL)) {
        Solution at_most = solve_order(solver, left, right, 1);
        return both(solver, at_most, solve_order(solver, right, left, 1));
    }
    if (!operation_is_logical(op)) return unsolved(solver);
    Solution first = solve(solver, left, truth);
    return (truth == (op == OP_AND) ? both : either)(solver, first, solve(solver, right, truth));
}

IndexSpan solve_span(Ir *ir, const Expr *condition, const Size *index) {
    Solver solver = {ir, index, number(ir, 0), expr_size(ir, OW_I64, index_extent(index)),
                     MOST_STEPS};
    return solve(&solver, condition, true).span;
}

/* ---- Masks ---- */

void list_conjuncts(Ir *ir, const Expr *condition, bool truth, ExprList *conjuncts) {
    if (expr_applies(condition, OP_NOT)) {
        list_conjuncts(ir, condition->operands[0], !truth, conjuncts);
    } else if (expr_applies(condition, truth ? OP_AND : OP_OR) &&
               conjuncts->count < MOST_CONJUNCTS) {
        list_conjuncts(ir, condition->operands[0], truth, conjuncts);
        list_conjuncts(ir, condition->operands[1], truth, conjuncts);
    } else {
        PUSH(ir->context, *conjuncts, truth ? condition : expr_apply(ir, OP_NOT, condition, NULL));
    }
}

const Expr *expr_mask(Ir *ir, const Expr *condition, const Expr *shown, const Expr *hidden) {
    return expr_make(
        ir, (Expr){EXPR_SELECT, shown->type, .bits = 1, .operands = {condition, shown, hidden}});
}

const Expr *expr_undefined(Ir *ir, ow_type type) {
    return expr_make(ir, (Expr){EXPR_CONSTANT, type, OP_NOT});
}

const Expr *expr_assume(Ir *ir, const Expr *expr, const Expr *condition, bool truth) {
    expr = expr_replace(ir, expr, condition, expr_constant(ir, OW_BOOL, truth));
    if (!expr_applies(condition, truth ? OP_AND : OP_OR)) return expr;
    ExprList known = {0};
    list_conjuncts(ir, condition, truth, &known);
    EACH(part, known) {
        bool is_negated = expr_applies(*part, OP_NOT);
        expr = expr_replace(ir, expr, is_negated ? (*part)->operands[0] : *part,
                            expr_constant(ir, OW_BOOL, !is_negated));
    }
    return expr;
}
