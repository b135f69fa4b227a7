/* Inverts subscripts. The gradient of a load adds to the elements that it read, which is a scatter.
 * Solving the subscripts for the stage's indices makes it a gather, in which each element sums what
 * is due to it:
 *
 *     y[i] = sum(k in 0..3: x[2 * i + k] * w[k])
 *
 *         ->   d_x[2 * q] = sum(m in 0..2: d_y[q - m] * w[2 * m])   where d_y is in range
 *              d_x[2 * q + 1] = d_y[q] * w[1]
 *
 * Quotients and remainders get indices of their own, and a minimum or a maximum splits the points
 * into cases. Only what data decides, or what is none of these, stays a scatter in a loop. */
#include "autodiff/reversal.h"

enum { MOST_CASES = 32, MOST_STEPS = 96, MOST_SPLITS = 8, MOST_PHASES = 3, LARGEST_GROUP = 64 };

/* Points, each with an element and a cotangent. A change of variables keeps the set of those. */
typedef struct System {
    Ir *ir;
    SizeList own;        /* the indices that may still be changed */
    SizeList domain;     /* those that the element's subscripts tell apart */
    SizeList loops;      /* those that have to go in order */
    SizeList subscripts; /* in the place of the element's own */
    const Expr *element;
    Cotangent cotangent;
    int splits; /* each of which may make other subscripts longer */
} System;

static SizeList own_in(const System *system, const Size *size) {
    Context *context = system->ir->context;
    return list_without(context, size->indices, list_without(context, size->indices, system->own));
}

static SizeList with_index(Context *context, SizeList list, const Size *index) {
    return list_join(context, list, ONE(SizeList, &index));
}

/* Takes indices out of `own`, into that list. */
static void settle_as(System *system, SizeList *list, SizeList indices) {
    *list = list_join(system->ir->context, *list, indices);
    system->own = list_without(system->ir->context, system->own, indices);
}

/* A new index, or 0 if it would have one value. */
static const Size *add_index(System *system, const char *name, const Size *extent) {
    if (guard_at_most(system->ir, extent, 1)) return size_constant(system->ir, 0);
    const Size *index = size_index(system->ir, name, extent);
    system->own = with_index(system->ir->context, system->own, index);
    return index;
}

static void add_condition(System *system, const Expr *condition) {
    system->cotangent.mask =
        both(system->ir, system->cotangent.mask, fold_bounds(system->ir, condition));
}

static void add_equality(System *system, const Size *left, const Size *right) {
    Ir *ir = system->ir;
    add_condition(system, expr_apply(ir, OP_EQUAL, expr_size(ir, OW_I64, left),
                                     expr_size(ir, OW_I64, right)));
}

/* Puts `value` in the place of an index, at the points where that is within the index's range. */
static void eliminate(System *system, const Size *index, const Size *value) {
    Ir *ir = system->ir;
    const Size *above = size_sub(ir, size_offset(ir, index_extent(index), -1), value);
    const Size *room = size_atom(ir, SIZE_MINIMUM, value, above);
    const Expr **roots[] = {&system->element, &system->cotangent.mask, &system->cotangent.value};
    for (int i = 0; i < COUNT_OF(roots); i++)
        *roots[i] = fold_bounds(
            ir, expr_substitute(ir, guard_loads(ir, *roots[i], room, index), index, value));
    system->subscripts = rename_all(ir, system->subscripts,
                                    (Renaming){ONE(SizeList, &index), ONE(SizeList, &value)});
    system->own = list_without(ir->context, system->own, ONE(SizeList, &index));
    add_condition(system, is_nonnegative(ir, value));
    add_condition(system, is_nonnegative(ir, above));
}

/* Whether the size stays in 0..end. */
static bool is_below(Ir *ir, const Size *size, const Size *end) {
    const Size *low = size_lowest(ir, size), *high = size_highest(ir, size);
    return low && high && !low->overflows && !high->overflows && guard_at_least(ir, low, 0) &&
           guard_holds(ir, high, IS_LESS, end);
}

/* A quotient or a remainder by a divisor that is guarded to be positive, so that the multiples of
 * a symbol leave it too. */
static const Size *divided(Ir *ir, SizeKind kind, const Size *size, const Size *divisor) {
    const Size *whole = size_constant(ir, 0);
    SizeParts parts = size_parts(ir, size);
    EACH(part, parts) {
        const Size *multiple = size_div_by_nonzero(ir, part->coefficient, divisor);
        if (size_mul(ir, multiple, divisor) == part->coefficient)
            whole = size_add(ir, whole, size_mul(ir, multiple, part->variable));
    }
    const Size *rest = size_sub(ir, size, size_mul(ir, whole, divisor));
    if (is_below(ir, rest, divisor)) return kind == SIZE_MOD ? rest : whole;
    return kind == SIZE_MOD ? size_mod(ir, rest, divisor)
                            : size_add(ir, whole, size_div(ir, rest, divisor));
}

/* ---- Affine subscripts ---- */

/* The terms of an affine size that have those indices, and the values that they reach. */
typedef struct Reach {
    const Size *part, *low, *count;
} Reach;

static Reach reach_of(Ir *ir, const Size *size, SizeList indices) {
    Reach reach = {size_constant(ir, 0), size_constant(ir, 0), size_constant(ir, 1)};
    EACH(index, indices) {
        const Size *stride = size_stride(ir, size, *index);
        const Size *span = size_mul(ir, stride, size_offset(ir, index_extent(*index), -1));
        bool falls = !guard_at_least(ir, stride, 0);
        reach.part = size_add(ir, reach.part, size_mul(ir, stride, *index));
        if (falls) reach.low = size_add(ir, reach.low, span);
        reach.count = (falls ? size_sub : size_add)(ir, reach.count, span);
    }
    return reach;
}

static bool is_affine_in(Ir *ir, const Size *size, SizeList indices) {
    EACH(index, indices)
        if (!size_stride(ir, size, *index)) return false;
    return true;
}

/* The one that moves the size furthest, or NULL if there are none. */
static const Size *leading_index(Ir *ir, const Size *size, SizeList indices) {
    int leader = -1;
    const Size *furthest = NULL;
    for (int i = 0; i < indices.count; i++) {
        const Size *span = reach_of(ir, size, list_slice(indices, i, 1)).count;
        if (leader >= 0 && !likely_holds(ir, furthest, IS_LESS, span)) continue;
        leader = i;
        furthest = span;
    }
    return leader < 0 ? NULL : indices.items[leader];
}

/* Solves size = target, where the size is affine in `indices`, for the leading one. If that has a
 * stride, the others are solved for the remainder, as digits are. */
static void equate(System *system, const Size *size, SizeList indices, const Size *target) {
    Ir *ir = system->ir;
    const Size *leader = leading_index(ir, size, indices);
    const Size *stride = indices.count > 0 ? size_stride(ir, size, leader) : size_constant(ir, 0);
    if (guard_is_zero(ir, stride)) { /* then all strides are 0, or all extents 1 */
        Reach all = reach_of(ir, size, indices);
        EACH(index, indices)
            if (guard_at_most(ir, index_extent(*index), 1))
                eliminate(system, *index, size_constant(ir, 0));
        add_equality(system, size_sub(ir, size, all.part), target);
        return;
    }
    if (!guard_at_least(ir, stride, 0)) {
        equate(system, size_scale(ir, size, -1), indices, size_scale(ir, target, -1));
        return;
    }
    const Size *rest = size_sub(ir, size, size_mul(ir, stride, leader));
    const Size *gap = size_sub(ir, target, rest);
    if (guard_equals(ir, stride, 1)) {
        eliminate(system, leader, gap);
        return;
    }
    if (size_is(divided(ir, SIZE_MOD, gap, stride), 0)) { /* the others move in whole strides */
        eliminate(system, leader, divided(ir, SIZE_DIV, gap, stride));
        return;
    }
    SizeList others = list_without(ir->context, indices, ONE(SizeList, &leader));
    Reach reach = reach_of(ir, rest, others);
    const Size *ahead =
        size_sub(ir, target, size_add(ir, size_sub(ir, rest, reach.part), reach.low));
    const Size *borrow = add_index(system, "tap", size_ceil_div(ir, reach.count, stride));
    eliminate(system, leader, size_sub(ir, divided(ir, SIZE_DIV, ahead, stride), borrow));
    const Size *left =
        size_add(ir, divided(ir, SIZE_MOD, ahead, stride), size_mul(ir, stride, borrow));
    equate(system, reach.part, others, size_add(ir, reach.low, left));
}

/* The dimension whose subscript has the fewest own indices, but some; -1 if there is none. */
static int simplest_dimension(const System *system, const bool *is_done) {
    int best = -1, fewest = 0;
    for (int d = 0; d < system->subscripts.count; d++) {
        int count = own_in(system, system->subscripts.items[d]).count;
        if (is_done[d] || !count || (best >= 0 && count >= fewest)) continue;
        best = d;
        fewest = count;
    }
    return best;
}

/* The stride that all the indices have, if that is above 1; else 1. */
static const Size *common_stride(Ir *ir, const Size *subscript, SizeList indices) {
    const Size *stride = size_stride(ir, subscript, indices.items[0]);
    bool is_common = true;
    EACH(index, indices) is_common &= size_stride(ir, subscript, *index) == stride;
    return is_common && guard_at_least(ir, stride, 2) ? stride : size_constant(ir, 1);
}

/* A subscript such as 2 * i + k. The tap is the index with a stride of 1. */
typedef struct Strided {
    const Size *point, *tap, *stride; /* NULL if it is none */
} Strided;

static Strided strided_window(const System *system, const Size *subscript) {
    Ir *ir = system->ir;
    SizeList indices = own_in(system, subscript);
    for (int i = 0; i < 2 && indices.count == 2; i++) {
        const Size *stride = size_stride(ir, subscript, indices.items[i]);
        if (size_is(size_stride(ir, subscript, indices.items[!i]), 1) &&
            guard_at_least(ir, stride, 2))
            return (Strided){indices.items[i], indices.items[!i], stride};
    }
    return (Strided){0};
}

/* Gives the dimension an index of the domain, or with a stride one more for the phase. */
static void solve_dimension(System *system, int d) {
    Ir *ir = system->ir;
    const Size *subscript = system->subscripts.items[d];
    SizeList indices = own_in(system, subscript);
    if (indices.count == 1 && !guard_is_zero(ir, size_stride(ir, subscript, indices.items[0]))) {
        settle_as(system, &system->domain, indices);
        return;
    }
    Strided window = strided_window(system, subscript);
    if (window.tap && guard_holds(ir, index_extent(window.tap), IS_AT_MOST, window.stride)) {
        settle_as(system, &system->domain, indices);
        return;
    }
    Reach reach = reach_of(ir, subscript, indices);
    const Size *fixed = size_sub(ir, subscript, reach.part),
               *first = size_add(ir, fixed, reach.low);
    const Size *end = size_add(ir, first, reach.count);
    const Size *step = window.tap ? window.stride : common_stride(ir, subscript, indices);
    if (!size_is(step, 1)) {
        const Size *count = size_ceil_div(ir, reach.count, step);
        const Size *position = size_mul(ir, step, add_index(system, "i", count));
        if (window.tap) position = size_add(ir, position, add_index(system, "phase", step));
        settle_as(system, &system->domain, position->indices);
        position = size_add(ir, first, position);
        equate(system, subscript, indices, position);
        system->subscripts.items[d] = position;
        return;
    }
    if (!size_varies(fixed)) { /* a padded window reaches past the tensor */
        const Size *extent = without_picks(system->element)->buffer->shape.items[d];
        if (!guard_at_least(ir, first, 0)) first = size_constant(ir, 0);
        if (!guard_holds(ir, end, IS_AT_MOST, extent)) end = extent;
    }
    const Size *position = add_index(system, "i", size_sub(ir, end, first));
    settle_as(system, &system->domain, position->indices);
    position = size_add(ir, first, position);
    equate(system, subscript, indices, position);
    system->subscripts.items[d] = position;
}

/* ---- Other subscripts ---- */

static void rewrite_subscripts(System *system, AtomChange *change, void *state) {
    SizeList changed = list_join(system->ir->context, system->subscripts, (SizeList){0});
    for (int d = 0; d < changed.count; d++)
        changed.items[d] = size_rewrite(system->ir, changed.items[d], change, state);
    system->subscripts = changed;
}

static const Size *replace_atom(Ir *ir, const Size *atom, void *state) {
    (void)ir;
    const Size **pair = state;
    return atom == pair[0] ? pair[1] : atom;
}

static bool divides(const Size *atom) {
    return atom->kind == SIZE_DIV || atom->kind == SIZE_MOD;
}

/* Most of a reshape's digits are one of its indices, as (N * i + j) / N is. */
static const Size *resolve_digit(Ir *ir, const Size *atom, void *state) {
    (void)state;
    return divides(atom) && size_varies(atom->left) && !size_varies(atom->right) &&
                   guard_at_least(ir, atom->right, 1)
               ? divided(ir, atom->kind, atom->left, atom->right)
               : atom;
}

static bool resolve_digits(System *system) {
    SizeList before = system->subscripts;
    rewrite_subscripts(system, resolve_digit, NULL);
    return !list_equals(before, system->subscripts);
}

/* A size that is divided, as divisor * high + low. */
typedef struct Digits {
    const Size *whole, *divisor, *value; /* the divisor as the subscripts have it */
    const Size *high, *low;
} Digits;

static const Size *divide_digits(Ir *ir, const Size *atom, void *state) {
    const Digits *digits = state;
    if (!divides(atom) || atom->left != digits->whole || size_varies(atom->right)) return atom;
    if (atom->right == digits->divisor) return atom->kind == SIZE_DIV ? digits->high : digits->low;
    return guard_at_least(ir, atom->right, 1) ? divided(ir, atom->kind, digits->value, atom->right)
                                              : atom;
}

static SizeList operations_of(const System *system) {
    SizeList operations = {0};
    for (int d = 0; d < system->subscripts.count; d++)
        size_find_operations(system->ir, system->subscripts.items[d], &operations);
    return operations;
}

/* (i + rest) % c has one i for each value, if i is below c. */
static bool unwrap(System *system, const Size *remainder, SizeList indices) {
    Ir *ir = system->ir;
    const Size *index = leading_index(ir, remainder->left, indices), *period = remainder->right;
    const Size *stride = size_stride(ir, remainder->left, index);
    if ((!size_is(stride, 1) && !size_is(stride, -1)) ||
        !guard_holds(ir, index_extent(index), IS_AT_MOST, period))
        return false;
    const Size *rest = size_sub(ir, remainder->left, size_mul(ir, stride, index));
    const Size *value = add_index(system, "i", period);
    rewrite_subscripts(system, replace_atom, (const Size *[]){remainder, value});
    eliminate(system, index, size_mod(ir, size_mul(ir, stride, size_sub(ir, value, rest)), period));
    return true;
}

/* The subscripts of a reshape are e % c, e / c % b, ... and e / c / b. Each becomes an index, and e
 * is solved once, as their position in row-major order. */
static bool split_digits(System *system, const Size *atom) {
    Ir *ir = system->ir;
    const Size *whole = atom->left, *rest = whole;
    SizeList shape = without_picks(system->element)->buffer->shape, extents = {0};
    LIST(int) dimensions = {0};
    for (bool is_last = false; !is_last;) {
        int found = dimensions.count ? list_position(system->subscripts, rest) : -1;
        is_last = found >= 0;
        for (int d = 0; found < 0 && d < shape.count; d++)
            if (system->subscripts.items[d] == size_mod(ir, rest, shape.items[d])) found = d;
        if (found < 0 || dimensions.count == shape.count) return false;
        PUSH(ir->context, dimensions, found);
        PUSH(ir->context, extents, shape.items[found]);
        rest = size_div(ir, rest, shape.items[found]);
    }
    SizeList indices = own_in(system, whole);
    if (indices.count < 2 || indices.count < whole->indices.count) return false;
    system->subscripts = list_join(ir->context, system->subscripts, (SizeList){0});
    const Size *position = size_constant(ir, 0);
    for (int i = dimensions.count - 1; i >= 0; i--) {
        const Size *digit = add_index(system, "i", extents.items[i]);
        system->subscripts.items[dimensions.items[i]] = digit;
        position = size_add(ir, size_mul(ir, position, extents.items[i]), digit);
    }
    equate(system, whole, indices, position);
    return true;
}

/* Gives e / c and e % c indices q and r of their own, and solves e = c * q + r. Of several
 * divisors, the largest goes first. */
static bool split_division(System *system, const Size *atom, SizeList indices) {
    Ir *ir = system->ir;
    Digits digits = {atom->left, atom->right};
    SizeList operations = operations_of(system);
    int count = 0;
    EACH(item, operations) {
        if (!divides(*item) || (*item)->left != digits.whole) continue;
        if (size_varies((*item)->right)) return false;
        if (likely_holds(ir, digits.divisor, IS_LESS, (*item)->right))
            digits.divisor = (*item)->right;
        count++;
    }
    const Size *divisor = digits.divisor;
    if (!guard_at_least(ir, divisor, 1)) return false;
    if (count == 1 && atom->kind == SIZE_MOD && unwrap(system, atom, indices)) return true;
    if (indices.count < digits.whole->indices.count) return false; /* q would span a whole loop */
    if (indices.count > 2) return false; /* each of the others would add taps */
    if (count == 1 && !ir->is_general && likely_at_most(ir, divisor, LARGEST_GROUP))
        divisor = size_constant(ir, guard_value(ir, divisor)); /* as for heads that share keys */
    const Size *first = size_div(ir, size_lowest(ir, digits.whole), divisor);
    const Size *last = size_div(ir, size_highest(ir, digits.whole), divisor);
    digits.high =
        size_add(ir, first, add_index(system, "i", size_offset(ir, size_sub(ir, last, first), 1)));
    digits.low = add_index(system, "i", divisor);
    digits.value = size_add(ir, size_mul(ir, divisor, digits.high), digits.low);
    rewrite_subscripts(system, divide_digits, &digits);
    equate(system, digits.whole, indices, digits.value);
    system->splits++;
    return true;
}

/* Keeps the points where an affine size is not negative, in as short ranges as it can. */
static void narrow(System *system, const Size *room) {
    Ir *ir = system->ir;
    add_condition(system, is_nonnegative(ir, room));
    SizeList indices = own_in(system, room);
    if (is_false(system->cotangent.mask) || !indices.count) return;
    const Size *index = leading_index(ir, room, indices), *extent = index_extent(index);
    const Size *stride = size_stride(ir, room, index), *most = size_highest(ir, room);
    if (!most || guard_is_zero(ir, stride)) return;
    const Size *count = size_offset(ir, size_div(ir, most, guard_magnitude(ir, stride)), 1);
    if (!proved_holds(ir, size_scale(ir, count, 2), IS_AT_MOST, extent)) return;
    const Size *near = add_index(system, index->name, count);
    eliminate(system, index,
              guard_at_least(ir, stride, 0) ? size_add(ir, size_sub(ir, extent, count), near)
                                            : near);
}

/* The case in which a minimum or a maximum is that side. The left one has the ties. */
static System case_of(System system, const Size *atom, bool is_left) {
    Ir *ir = system.ir;
    const Size *lead = size_sub(ir, atom->left, atom->right);
    if ((atom->kind == SIZE_MAXIMUM) != is_left) lead = size_scale(ir, lead, -1);
    rewrite_subscripts(&system, replace_atom,
                       (const Size *[]){atom, is_left ? atom->left : atom->right});
    narrow(&system, size_offset(ir, lead, -!is_left));
    return system;
}

/* The innermost operation in a subscript that has own indices, or NULL. */
static const Size *first_operation(const System *system) {
    SizeList operations = operations_of(system);
    EACH(atom, operations)
        if (own_in(system, *atom).count) return *atom;
    return NULL;
}

/* ---- All of a load's subscripts ---- */

typedef struct Solver {
    UpdateList updates;
    int cases, steps;
} Solver;

static const Expr *element_of(const System *system, const Expr *access) {
    Ir *ir = system->ir;
    if (access->kind != EXPR_PICK) return expr_load(ir, access->buffer, system->subscripts, NULL);
    return expr_pick(ir, access->sizes.items[0], access->operands[0],
                     element_of(system, access->operands[1]));
}

/* An element that is out of range gets nothing anyway, so a padding's condition need not stay. */
static void drop_padding(System *system) {
    Ir *ir = system->ir;
    SizeList shape = without_picks(system->element)->buffer->shape;
    for (int d = 0; d < shape.count; d++) {
        const Size *subscript = system->subscripts.items[d];
        const Expr *is_before_end = expr_apply(ir, OP_LESS, expr_size(ir, OW_I64, subscript),
                                               expr_size(ir, OW_I64, shape.items[d]));
        const Expr *is_inside = both(ir, is_nonnegative(ir, subscript), is_before_end);
        if (subscript->indices.count && !is_false(is_inside))
            system->cotangent.mask = without_conjuncts(ir, system->cotangent.mask, is_inside);
    }
}

static void finish(Solver *solver, System system);

/* Windows that overlap, with a short stride. Each phase of the result is a window of its own, with
 * no stride and only the taps that reach it. */
static bool split_phases(Solver *solver, System system, int d) {
    Ir *ir = system.ir;
    Strided window = strided_window(&system, system.subscripts.items[d]);
    if (!window.tap || !guard_at_most(ir, window.stride, MOST_PHASES) ||
        !guard_holds(ir, window.stride, IS_LESS, index_extent(window.tap)) ||
        (solver->cases += MOST_PHASES) > MOST_CASES)
        return false;
    int64_t count = guard_value(ir, window.stride);
    for (int64_t phase = 0; phase < count; phase++) {
        System part = system;
        const Size *taps = size_offset(ir, index_extent(window.tap), -phase);
        const Size *tap =
            add_index(&part, window.tap->name, size_ceil_div(ir, taps, window.stride));
        eliminate(&part, window.tap, size_offset(ir, size_mul(ir, tap, window.stride), phase));
        finish(solver, part);
    }
    return true;
}

static void finish(Solver *solver, System system) {
    Ir *ir = system.ir;
    bool is_done[2 * OW_MAX_RANK] = {0};
    system.subscripts = list_join(ir->context, system.subscripts, (SizeList){0});
    for (int d = 0; d < system.subscripts.count; d++) {
        SizeList indices = own_in(&system, system.subscripts.items[d]);
        if (!is_affine_in(ir, system.subscripts.items[d], indices))
            settle_as(&system, &system.loops, indices);
    }
    for (int d = 0; d < system.subscripts.count; d++)
        if (split_phases(solver, system, d)) return;
    for (int d; (d = simplest_dimension(&system, is_done)) >= 0; is_done[d] = true)
        solve_dimension(&system, d);
    for (const Expr *pick = system.element; pick->kind == EXPR_PICK; pick = pick->operands[1])
        EACH(index, pick->operands[0]->indices)
            settle_as(&system, &system.loops, own_in(&system, *index));
    drop_padding(&system);
    if (!is_false(system.cotangent.mask))
        PUSH(ir->context, solver->updates,
             (Update){system.loops, system.domain, system.own, element_of(&system, system.element),
                      system.cotangent});
}

static void solve(Solver *solver, System system) {
    Ir *ir = system.ir;
    for (const Size *atom; !is_false(system.cotangent.mask) && (atom = first_operation(&system));) {
        SizeList indices = own_in(&system, atom);
        bool is_affine = ++solver->steps < MOST_STEPS && system.splits < MOST_SPLITS &&
                         is_affine_in(ir, atom->left, indices) &&
                         is_affine_in(ir, atom->right, indices);
        bool chooses = atom->kind == SIZE_MINIMUM || atom->kind == SIZE_MAXIMUM;
        if (is_affine && chooses && ++solver->cases < MOST_CASES) {
            solve(solver, case_of(system, atom, true));
            system = case_of(system, atom, false);
        } else if (!is_affine || !divides(atom) ||
                   !(split_digits(&system, atom) || resolve_digits(&system) ||
                     split_division(&system, atom, indices))) {
            settle_as(&system, &system.loops, indices);
        }
    }
    if (!is_false(system.cotangent.mask)) finish(solver, system);
}

static bool has_picked_index(const Size *size) {
    EACH(index, size->indices)
        if ((*index)->is_picked) return true;
    return false;
}

static System system_of(Ir *ir, const Expr *element, SizeList own, Cotangent cotangent) {
    return (System){ir, own, .subscripts = without_picks(element)->sizes, .element = element,
                    .cotangent = cotangent};
}

UpdateList gather_updates(Ir *ir, Contribution contribution, SizeList own) {
    System system = system_of(ir, contribution.load, own, contribution.cotangent);
    Solver solver = {0};
    for (int d = 0; d < system.subscripts.count; d++) {
        const Size *subscript = system.subscripts.items[d];
        if (has_picked_index(subscript))
            settle_as(&system, &system.loops, own_in(&system, subscript));
    }
    solve(&solver, system);
    return solver.updates;
}

bool embed(Ir *ir, const Expr *element, SizeList domain, SizeList indices, Cotangent *cotangent) {
    System system = system_of(ir, element, domain, *cotangent);
    bool is_done[2 * OW_MAX_RANK] = {0};
    for (int d; (d = simplest_dimension(&system, is_done)) >= 0; is_done[d] = true) {
        const Size *subscript = system.subscripts.items[d];
        if (has_picked_index(subscript) || !is_affine_in(ir, subscript, own_in(&system, subscript)))
            return false;
        equate(&system, subscript, own_in(&system, subscript), indices.items[d]);
    }
    if (system.own.count) return false;
    for (int d = 0; d < indices.count; d++) {
        const Size *subscript = system.subscripts.items[d];
        const Expr *pick = system.element;
        while (pick->kind == EXPR_PICK && pick->sizes.items[0] != subscript)
            pick = pick->operands[1];
        if (pick->kind == EXPR_PICK)
            add_condition(&system, expr_apply(ir, OP_EQUAL, pick->operands[0],
                                              expr_size(ir, OW_I64, indices.items[d])));
        else if (has_picked_index(subscript))
            return false;
        else if (!is_done[d])
            add_equality(&system, subscript, indices.items[d]);
    }
    *cotangent = system.cotangent;
    return true;
}
