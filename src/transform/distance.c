/* Dependence distances. Two accesses meet where their subscripts are equal in every dimension. If
 * two affine subscripts differ by a number, that is a linear equation in the distances alone, and
 * elimination solves these exactly:
 *
 *     u[i + j, j] and u[i + j - 3, j - 1]   ->   di + dj = 3, dj = 1   ->   (2, 1)
 *
 * Any other pair of subscripts can only show that there is no dependence: by their ranges, or by a
 * common divisor. The latter is tried again at the distances found, where x % m is x and a multiple
 * of m. That tells the colours of a chessboard apart:
 *
 *     u[i, 2 * j + i % 2] and u[i - 1, 2 * j + i % 2]   ->   di = 1   ->   columns of unlike parity
 */
#include "transform/distance.h"

#include "ir/bounds.h"

#include <stdlib.h>

/* Larger numbers are left out, which only loses knowledge, so that no product overflows. */
enum { LARGEST_NUMBER = 1 << 30, LONGEST_REACH = 64 };

/* The sum of coefficient * distance over the loops is the number after the last coefficient. */
typedef struct Equation {
    int64_t numbers[MOST_DISTANCES + 1];
} Equation;

static bool is_small(int64_t number) {
    return number > -LARGEST_NUMBER && number < LARGEST_NUMBER;
}

static int64_t greatest_divisor(int64_t left, int64_t right) {
    return right ? greatest_divisor(right, left % right) : llabs(left);
}

/* Whether a common divisor of the other terms fails to divide the constant one. */
static bool is_indivisible(const Size *size) {
    int64_t divisor = 0, constant = 0;
    EACH(term, size->terms) {
        if (!is_small(term->coefficient)) return false;
        if (term->factors.count)
            divisor = greatest_divisor(divisor, term->coefficient);
        else
            constant = term->coefficient;
    }
    return divisor && constant % divisor != 0;
}

static bool always_differ(Ir *ir, const Size *first, const Size *second, SizeList fixed) {
    Renaming apart = {list_without(ir->context, second->indices, fixed)};
    EACH(index, apart.from) PUSH(ir->context, apart.to, size_index(ir, "", index_extent(*index)));
    const Size *difference = size_sub(ir, first, size_rename(ir, second, apart));
    return is_indivisible(difference) || always_at_most(ir, difference, size_constant(ir, -1)) ||
           always_at_most(ir, size_constant(ir, 1), difference);
}

/* All zeros if the subscripts give none. */
static Equation equation_of(Ir *ir, const Size *first, const Size *second, SizeList loops,
                            SizeList fixed) {
    const Size *difference = size_sub(ir, first, second);
    if (!size_is_constant(difference) || !is_small(difference->hint)) return (Equation){0};
    Equation equation = {.numbers[MOST_DISTANCES] = difference->hint};
    EACH(index, first->indices) {
        if (list_contains(fixed, *index)) continue;
        const Size *step = size_stride(ir, first, *index);
        int loop = list_position(loops, *index);
        if (loop < 0 || !step || !size_is_constant(step) || !is_small(step->hint))
            return (Equation){0};
        equation.numbers[loop] = step->hint;
    }
    return equation;
}

/* Divides by the coefficients' common divisor. False if no whole numbers solve it. */
static bool reduce(Equation *equation) {
    int64_t divisor = 0, *numbers = equation->numbers;
    for (int i = 0; i < MOST_DISTANCES; i++) divisor = greatest_divisor(divisor, numbers[i]);
    if (!divisor) return numbers[MOST_DISTANCES] == 0;
    if (numbers[MOST_DISTANCES] % divisor != 0) return false;
    bool fits = true;
    for (int i = 0; i <= MOST_DISTANCES; i++) fits &= is_small(numbers[i] /= divisor);
    if (!fits) *equation = (Equation){0};
    return true;
}

static bool eliminate(Equation *equation, const Equation *pivot, int loop) {
    int64_t own = equation->numbers[loop];
    if (!own || !pivot->numbers[loop]) return true;
    for (int i = 0; i <= MOST_DISTANCES; i++)
        equation->numbers[i] =
            equation->numbers[i] * pivot->numbers[loop] - pivot->numbers[i] * own;
    return reduce(equation);
}

/* Gauss-Jordan elimination: `pivots` has at most one equation for each loop, whose distance no
 * other has. False if the new one contradicts them. */
static bool add_equation(Equation *pivots, Equation equation) {
    if (!reduce(&equation)) return false;
    for (int loop = 0; loop < MOST_DISTANCES; loop++)
        if (!eliminate(&equation, &pivots[loop], loop)) return false;
    for (int loop = 0; loop < MOST_DISTANCES; loop++) {
        if (!equation.numbers[loop]) continue;
        for (int other = 0; other < MOST_DISTANCES; other++)
            if (!eliminate(&pivots[other], &equation, loop)) return false;
        pivots[loop] = equation;
        break;
    }
    return true;
}

/* Each x % m becomes x and any multiple of m. */
static const Size *without_remainders(Ir *ir, const Size *size) {
    const Size *result = size;
    EACH(term, size->terms) {
        const Size *atom = term->factors.count == 1 ? term->factors.items[0] : NULL;
        if (!atom || atom->kind != SIZE_MOD || !size_is_constant(atom->right) ||
            atom->right->hint < 1)
            continue;
        const Size *any =
            size_mul(ir, atom->right, size_index(ir, "", size_constant(ir, LARGEST_NUMBER)));
        const Size *change = size_sub(ir, size_add(ir, atom->left, any), atom);
        result = size_add(ir, result, size_scale(ir, change, term->coefficient));
    }
    return result;
}

bool differ_at_distance(Ir *ir, const Size *first, const Size *second, const Dependence *found,
                        SizeList loops, SizeList fixed) {
    const Size *one = without_remainders(ir, first), *other = without_remainders(ir, second);
    if (one == first && other == second) return false;
    Renaming moved = {list_without(ir->context, other->indices, fixed)};
    EACH(index, moved.from) {
        int loop = list_position(loops, *index);
        PUSH(ir->context, moved.to,
             loop >= 0 && found->is_known[loop] ? size_offset(ir, *index, found->distance[loop])
                                                : size_index(ir, "", index_extent(*index)));
    }
    return is_indivisible(size_sub(ir, one, size_rename(ir, other, moved)));
}

Dependence find_dependence(Ir *ir, const Expr *first, const Expr *second, SizeList loops,
                           SizeList fixed) {
    if (memory_of(first->buffer) != memory_of(second->buffer)) return (Dependence){false};
    Dependence found = {true};
    Equation pivots[MOST_DISTANCES] = {0};
    for (int d = 0; d < first->sizes.count && first->sizes.count == second->sizes.count; d++) {
        const Size *one = first->sizes.items[d], *other = second->sizes.items[d];
        if ((one != other && always_differ(ir, one, other, fixed)) ||
            !add_equation(pivots, equation_of(ir, one, other, loops, fixed)))
            return (Dependence){false};
    }
    for (int loop = 0; loop < loops.count; loop++) {
        const int64_t *numbers = pivots[loop].numbers;
        found.is_known[loop] = numbers[loop] != 0;
        for (int other = 0; other < loops.count; other++)
            found.is_known[loop] &= other == loop || !numbers[other];
        if (found.is_known[loop]) found.distance[loop] = numbers[MOST_DISTANCES] * numbers[loop];
    }
    for (int d = 0; d < first->sizes.count && first->sizes.count == second->sizes.count; d++)
        if (differ_at_distance(ir, first->sizes.items[d], second->sizes.items[d], &found, loops,
                               fixed))
            return (Dependence){false};
    return found;
}

/* ---- Distances that vary, within bounds ---- */

/* Of `size - position`. Where there is none, it is beyond LONGEST_REACH. */
static int64_t bound_of(Ir *ir, const Size *size, const Size *position, bool is_upper) {
    int64_t none = is_upper ? INT64_MAX : INT64_MIN;
    const Size *bound = (is_upper ? size_highest : size_lowest)(ir, size_sub(ir, size, position));
    if (bound && size_is_constant(bound)) return bound->hint;
    if (size->kind != SIZE_MINIMUM && size->kind != SIZE_MAXIMUM) return none;
    int64_t left = bound_of(ir, size->left, position, is_upper);
    int64_t right = bound_of(ir, size->right, position, is_upper);
    return (left < right) == (size->kind == SIZE_MINIMUM) ? left : right;
}

bool find_reach(Ir *ir, const Size *subscript, const Size *position, const Size *period,
                Reach *reach) {
    static const int turns[] = {0, -1, 1}; /* as in (i + N - 1) % N, or the last row for row 0 */
    bool is_wrapped = subscript->kind == SIZE_MOD && !size_varies(subscript->right) &&
                      proved_equal(ir, subscript->right, period);
    if (is_wrapped) period = subscript->right;
    for (int i = 0; i < COUNT_OF(turns); i++) {
        const Size *size = size_add(ir, is_wrapped ? subscript->left : subscript,
                                    size_scale(ir, period, turns[i]));
        *reach = (Reach){bound_of(ir, size, position, false), bound_of(ir, size, position, true),
                         is_wrapped || turns[i]};
        if (reach->lowest >= -LONGEST_REACH && reach->highest <= LONGEST_REACH) return true;
    }
    return false;
}
