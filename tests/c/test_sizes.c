/* The simplifier and the bounds, held to plain integer arithmetic at every index point.
 *
 * What is proved must hold for any values of the symbols. What leaves guards must hold for all
 * values that pass them. */
#include "support.h"

#include "ir/bounds.h"
#include "ir/print.h"
#include "ir/simplify.h"

enum { SEEDS = 8000, CALLS = 6, SYMBOLS = 3, VARIABLES = 6 };
enum { N, M, SIGNED, I, J, K }; /* the symbols, then indices below N, below M and below 4 */

/* An expression as it was written, beside the size that the simplifier made of it. */
typedef struct Formula {
    SizeKind kind; /* SIZE_POLYNOMIAL for a constant, SIZE_SYMBOL for any variable */
    int value;
    const struct Formula *left, *right;
    const Size *size;
} Formula;

typedef struct World {
    Ir ir;
    int seed;
    const Size *variables[VARIABLES];
    int64_t values[VARIABLES];
    bool is_used[VARIABLES]; /* an index that is not may have no values */
    const Formula *formula, *other;
    const Size *derived[2];
    bool claim;
} World;

/* A property derives something from the formulas once, and then checks it at each point. */
typedef struct Property {
    bool (*derive)(World *world); /* false if there is nothing to check */
    bool (*holds)(World *world);
} Property;

static int64_t floored(int64_t left, int64_t right) {
    int64_t quotient = left / right;
    return quotient * right != left && (left < 0) != (right < 0) ? quotient - 1 : quotient;
}

static int64_t compute(SizeKind kind, int64_t left, int64_t right) {
    switch (kind) {
    case SIZE_ADD: return left + right;
    case SIZE_MUL: return left * right;
    case SIZE_DIV: return right ? floored(left, right) : 0;
    case SIZE_MOD: return right ? left - floored(left, right) * right : 0;
    case SIZE_MINIMUM: return left < right ? left : right;
    default: return left > right ? left : right;
    }
}

static int64_t formula_value(const World *world, const Formula *formula) {
    if (formula->kind == SIZE_POLYNOMIAL) return formula->value;
    if (formula->kind == SIZE_SYMBOL) return world->values[formula->value];
    return compute(formula->kind, formula_value(world, formula->left),
                   formula_value(world, formula->right));
}

static int64_t size_value(const World *world, const Size *size) {
    for (int i = 0; i < VARIABLES; i++)
        if (size == world->variables[i]) return world->values[i];
    if (size->kind != SIZE_POLYNOMIAL)
        return compute(size->kind, size_value(world, size->left), size_value(world, size->right));
    int64_t sum = 0;
    EACH(term, size->terms) {
        int64_t product = term->coefficient;
        EACH(factor, term->factors) product *= size_value(world, *factor);
        sum += product;
    }
    return sum;
}

static const Formula *keep(World *world, Formula formula) {
    return duplicate(world->ir.context, &formula, sizeof formula);
}

static const Formula *constant(World *world, int value) {
    return keep(world, (Formula){SIZE_POLYNOMIAL, value, .size = size_constant(&world->ir, value)});
}

static const Formula *variable(World *world, int which) {
    world->is_used[which] = true;
    return keep(world, (Formula){SIZE_SYMBOL, which, .size = world->variables[which]});
}

static const Formula *apply(World *world, SizeKind kind, const Formula *left,
                            const Formula *right) {
    const Size *size = size_apply(&world->ir, kind, left->size, right->size);
    return keep(world, (Formula){kind, 0, left, right, size});
}

static const Formula *random_leaf(World *world, int last_variable) {
    if (random_between(0, 2) == 0) return constant(world, random_between(-3, 6));
    return variable(world, random_between(0, last_variable));
}

static const Formula *random_formula(World *world, int depth);

/* (q * d + r) / d and its remainder, which chance alone would seldom make. */
static const Formula *random_division(World *world, int depth) {
    const Formula *divisor = random_leaf(world, SIGNED);
    const Formula *multiple = apply(world, SIZE_MUL, random_formula(world, depth - 1), divisor);
    const Formula *sum = apply(world, SIZE_ADD, multiple, random_formula(world, depth - 1));
    return apply(world, random_between(0, 1) ? SIZE_DIV : SIZE_MOD, sum, divisor);
}

static const Formula *random_formula(World *world, int depth) {
    if (depth == 0 || random_between(0, 5) == 0) return random_leaf(world, K);
    if (random_between(0, 4) == 0) return random_division(world, depth);
    SizeKind kind = (SizeKind)random_between(SIZE_DIV, SIZE_MUL);
    const Formula *left = random_formula(world, depth - 1);
    return apply(world, kind, left, random_formula(world, random_between(0, depth - 1)));
}

static void choose_symbols(World *world) {
    world->values[N] = random_between(0, 5);
    world->values[M] = random_between(0, 5);
    world->values[SIGNED] = random_between(-4, 4);
}

static void start_world(World *world, Context *context, int seed) {
    static const char *const names[VARIABLES] = {"N", "M", "S", "i", "j", "k"};
    *world = (World){.ir.context = context, .seed = seed};
    seed_random((uint64_t)seed);
    choose_symbols(world);
    for (int i = 0; i < SYMBOLS; i++)
        world->variables[i] = size_symbol(&world->ir, names[i], i, world->values[i], i != SIGNED);
    const Size *extents[] = {world->variables[N], world->variables[M],
                             size_constant(&world->ir, 4)};
    for (int i = I; i <= K; i++)
        world->variables[i] = size_index(&world->ir, names[i], extents[i - I]);
}

static bool guards_pass(const World *world) {
    EACH(guard, world->ir.guards)
        if (!relation_holds(size_value(world, guard->left), guard->relation,
                            size_value(world, guard->right)))
            return false;
    return true;
}

static void check_every_point(World *world, const Property *property, int index) {
    int64_t *values = world->values;
    if (index <= K) {
        int64_t extent = size_value(world, index_extent(world->variables[index]));
        if (!world->is_used[index]) extent = 1;
        for (values[index] = 0; values[index] < extent; values[index]++)
            check_every_point(world, property, index + 1);
    } else if (!property->holds(world)) {
        fail_msg("seed %d: %s at N=%d M=%d S=%d i=%d j=%d k=%d", world->seed,
                 print_size(world->ir.context, world->formula->size), (int)values[N],
                 (int)values[M], (int)values[SIGNED], (int)values[I], (int)values[J],
                 (int)values[K]);
    }
}

typedef struct Trial {
    Property property;
    int seed, checked;
} Trial;

static void run_trial(Context *context, void *state) {
    Trial *trial = state;
    World world;
    start_world(&world, context, trial->seed);
    world.formula = random_formula(&world, 3);
    world.other = random_formula(&world, 2);
    if (!trial->property.derive(&world)) return;
    trial->checked++;
    assert_true(guards_pass(&world));
    for (int call = 0; call < CALLS; call++, choose_symbols(&world))
        if (guards_pass(&world)) check_every_point(&world, &trial->property, I);
}

static void run_in_arena(void (*work)(Context *, void *), void *state) {
    Arena arena = {0};
    ow_status status = context_run(&arena, &last_error, work, state);
    arena_free(&arena);
    assert_ok(status);
}

static void check_property(Property property) {
    Trial trial = {.property = property};
    for (; trial.seed < SEEDS; trial.seed++) run_in_arena(run_trial, &trial);
    assert_true(trial.checked > SEEDS / 20);
}

static bool derive_nothing(World *world) {
    assert_int_equal(world->ir.guards.count, 0);
    return true;
}

static bool keeps_its_value(World *world) {
    int64_t value = formula_value(world, world->formula);
    return size_value(world, world->formula->size) == value &&
           (value >= 0 || !world->formula->size->nonnegative);
}

TEST(simplifying_keeps_the_value_and_leaves_no_guard) {
    check_property((Property){derive_nothing, keeps_its_value});
}

static bool derive_order(World *world) {
    return always_at_most(&world->ir, world->formula->size, world->other->size) &&
           derive_nothing(world);
}

static bool is_ordered(World *world) {
    return formula_value(world, world->formula) <= formula_value(world, world->other);
}

TEST(what_is_proved_is_true) {
    check_property((Property){derive_order, is_ordered});
}

static bool derive_bounds(World *world) {
    world->derived[0] = size_lowest(&world->ir, world->formula->size);
    world->derived[1] = size_highest(&world->ir, world->formula->size);
    world->claim = guard_nonnegative(&world->ir, world->formula->size);
    return world->derived[0] || world->derived[1];
}

static bool is_within_bounds(World *world) {
    const Size *lowest = world->derived[0], *highest = world->derived[1];
    int64_t value = formula_value(world, world->formula);
    if (lowest && (size_varies(lowest) || size_value(world, lowest) > value)) return false;
    if (highest && (size_varies(highest) || size_value(world, highest) < value)) return false;
    return value >= 0 || !world->claim;
}

TEST(bounds_hold_wherever_their_guards_do) {
    check_property((Property){derive_bounds, is_within_bounds});
}

/* The replacement has to stay in the range of the index. */
static bool derive_substitution(World *world) {
    world->other = apply(world, SIZE_MOD, world->other, constant(world, 4));
    world->derived[0] =
        size_substitute(&world->ir, world->formula->size, world->variables[K], world->other->size);
    return size_uses(world->formula->size, world->variables[K]);
}

static bool matches_substitution(World *world) {
    World moved = *world;
    moved.values[K] = formula_value(world, world->other);
    return size_value(world, world->derived[0]) == formula_value(&moved, world->formula);
}

TEST(substituting_is_evaluating_elsewhere) {
    check_property((Property){derive_substitution, matches_substitution});
}

static bool derive_stride(World *world) {
    world->derived[0] = size_stride(&world->ir, world->formula->size, world->variables[K]);
    return world->derived[0] != NULL;
}

static bool matches_stride(World *world) {
    World first = *world;
    first.values[K] = 0;
    return formula_value(world, world->formula) ==
           formula_value(&first, world->formula) +
               world->values[K] * size_value(world, world->derived[0]);
}

TEST(a_stride_is_what_each_step_adds) {
    check_property((Property){derive_stride, matches_stride});
}

static bool derive_parts(World *world) {
    Ir *ir = &world->ir;
    SizeParts parts = size_parts(ir, world->formula->size);
    world->derived[0] = size_constant(ir, 0);
    EACH(part, parts) {
        assert_false(size_varies(part->coefficient));
        world->derived[0] =
            size_add(ir, world->derived[0], size_mul(ir, part->coefficient, part->variable));
    }
    return true;
}

static bool matches_parts(World *world) {
    return size_value(world, world->derived[0]) == formula_value(world, world->formula);
}

TEST(parts_add_up_to_the_whole) {
    check_property((Property){derive_parts, matches_parts});
}

/* Doing nothing would pass the properties above, so these name what must simplify. */
static void check_rules(Context *context, void *state) {
    (void)state;
    World world;
    start_world(&world, context, 0);
    Ir *ir = &world.ir;
    const Size *const *known = world.variables;
    const Size *n = known[N], *m = known[M], *i = known[I], *j = known[J], *k = known[K];
    const Size *flat = size_add(ir, size_mul(ir, i, m), j), *four = size_constant(ir, 4);
    assert_ptr_equal(size_div(ir, flat, m), i);
    assert_ptr_equal(size_mod(ir, flat, m), j);
    assert_ptr_equal(size_div(ir, size_div(ir, flat, n), four),
                     size_div(ir, flat, size_scale(ir, n, 4)));
    assert_ptr_equal(size_min(ir, i, n), i);
    assert_ptr_equal(size_max(ir, k, four), four);
    assert_ptr_equal(size_sub(ir, size_add(ir, n, m), m), n);
    assert_ptr_equal(size_ceil_div(ir, size_scale(ir, n, 4), four), n);
    assert_ptr_equal(size_highest(ir, flat), size_offset(ir, size_mul(ir, n, m), -1));
    assert_true(size_is(size_lowest(ir, flat), 0));
    assert_true(size_is(size_div(ir, n, size_constant(ir, 0)), 0));
    assert_true(size_scale(ir, size_constant(ir, INT64_MAX), 2)->overflows);
}

TEST(the_rules_apply) {
    run_in_arena(check_rules, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(simplifying_keeps_the_value_and_leaves_no_guard),
        cmocka_unit_test(what_is_proved_is_true),
        cmocka_unit_test(bounds_hold_wherever_their_guards_do),
        cmocka_unit_test(substituting_is_evaluating_elsewhere),
        cmocka_unit_test(a_stride_is_what_each_step_adds),
        cmocka_unit_test(parts_add_up_to_the_whole),
        cmocka_unit_test(the_rules_apply),
    };
    return RUN_TESTS(tests);
}
