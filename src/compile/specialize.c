/* Chooses the sizes that a region is planned at.
 *
 * Planning at the call's own sizes would tune for a batch of 1 because that came first, and would
 * take sizes for equal that are so by chance. So a plan is first tried at usual sizes. If a guard
 * refuses the call, the sizes in that guard move to the call's side of it, and it is tried again.
 * The plan for a class of calls is then the same whichever of them comes first, and so are its
 * kernels and its results.
 *
 *     x[:, 8:] of f32[1, 3]:   planned at [5, 131], it guards 8 < length
 *                              planned at [5, 7], it serves all lengths up to 8 */
#include "compile/region.h"

#include "ir/bounds.h"

enum { USUAL_BATCH = 5, USUAL_SIZE = 131, SPACING = 6, MOST_TRIALS = 12 };

/* In one region. Planning takes some 0.2 MB for each stage, but more for a few kinds, and
 * an arena holds 1 GiB. A region that takes too much is tried again with half as many. */
enum { MOST_STAGES = 3072, FEWEST_STAGES = 32, MOST_TRIAL_BYTES = 768 << 20 };

/* A number that is read is a constant beyond this. Arithmetic on symbols is taken not to overflow,
 * and models say "to the end" with INT32_MAX. */
enum { MOST_FREE = INT32_MAX - 1 };

/* Primes, so that nothing is a multiple of them by chance. Round numbers, for a model that halves
 * its images and doubles them again. A second of sound. And then the few that are left. */
static const int64_t candidates[] = {131, 137, 256, 320, 37, 64, 11, 16411, 7, 8, 5, 4, 3, 2, 1};

typedef struct Hints {
    Context *lasting;
    Example *example;
    bool are_exact; /* they are the example's own values */
    int64_t *symbols;
    Table elements; /* the magnitudes of those that are read as symbols, as int64_t */
    int64_t next;   /* the hint for one more of those */
} Hints;

/* ---- Symbols ---- */

static const Size *add_symbol(Program *program, const char *name, int64_t hint, bool is_free) {
    return size_symbol(program->ir, name, program->symbol_count++, hint, is_free);
}

static const Size *guarded(Ir *ir, const Size *symbol) {
    if (!symbol->nonnegative) return size_constant(ir, guard_value(ir, symbol));
    guard_positive(ir, symbol);
    return symbol;
}

SizeList start_trial(Trial *trial, Program *program) {
    Ir *ir = program->ir;
    ir->is_general = true;
    trial->program = program;
    SizeList symbols = {0};
    EACH(size, trial->region->sizes) {
        int64_t hint = trial->hints->symbols[symbols.count];
        bool is_free = hint > 0 && !is_pinned(trial->hints->example->size_class, symbols.count);
        PUSH(ir->context, symbols, guarded(ir, add_symbol(program, size->name, hint, is_free)));
    }
    return symbols;
}

static const void **slot_of(Context *context, Table *table, const Reading *reading) {
    int64_t key[] = {reading->operand->slot, reading->offset};
    return table_slot(context, table, key, sizeof key);
}

static int64_t *hint_of_element(Hints *hints, const Reading *reading) {
    const void **slot = slot_of(hints->lasting, &hints->elements, reading);
    if (!*slot) {
        *slot = duplicate(hints->lasting, &hints->next, sizeof hints->next);
        hints->next += SPACING;
    }
    return (int64_t *)*slot;
}

/* One that is not known is taken for true, for 1.0 or for its hint. */
static int64_t actual_element(Context *context, Hints *hints, const Reading *reading) {
    ow_type type = reading->operand->type;
    Bits bits;
    if (hints->example->read(context, hints->example, reading, &bits)) return (int64_t)bits;
    return type_is_integer(type) ? *hint_of_element(hints, reading)
                                 : (int64_t)scalar_cast(OW_I64, type, 1);
}

const Size *read_element(Trial *trial, const Buffer *operand, int64_t offset) {
    Program *program = trial->program;
    Ir *ir = program->ir;
    Reading reading = {NULL, operand, offset, .guard_count = ir->guards.count};
    const void **known = slot_of(ir->context, &trial->elements, &reading);
    if (*known) return *known;
    int64_t hint = actual_element(ir->context, trial->hints, &reading);
    bool is_free =
        type_is_integer(operand->type) && hint && hint >= -MOST_FREE && hint <= MOST_FREE;
    reading.is_negated = is_free && hint < 0;
    if (reading.is_negated) hint = -hint;
    if (is_free && !trial->hints->are_exact) hint = *hint_of_element(trial->hints, &reading);
    reading.symbol = add_symbol(program, operand->name, hint, is_free);
    PUSH(ir->context, program->readings, reading);
    const Size *size = guarded(ir, reading.symbol);
    if (is_free) guard_at_most(ir, size, MOST_FREE);
    return *known = reading.is_negated ? size_scale(ir, size, -1) : size;
}

/* ---- Moving the hints across a guard ---- */

typedef struct Attempt {
    Trial trial;
    const Target *target, *host;
    Specialized result;
    const Plan *plan;           /* the latest that was put to the test: perhaps only guards */
    const Instruction *refusal; /* of the example, by that */
} Attempt;

typedef struct Move {
    const Attempt *attempt;
    int64_t *registers;
    IntList involved; /* symbols */
    bool is_pin;      /* the guard holds a size to one number */
} Move;

/* Returns whether the register depends on any. */
static bool find_symbols(Context *context, const Plan *plan, int position, IntList *symbols) {
    bool *is_needed = NEW_ARRAY(context, bool, plan->registers.count), has_any = false;
    is_needed[position] = true;
    for (int i = plan->instructions.count - 1; i >= 0; i--) {
        const Instruction *step = &plan->instructions.items[i];
        if (step->opcode == OPCODE_COMPUTE && is_needed[step->target])
            is_needed[step->left] = is_needed[step->right] = true;
    }
    for (int symbol = 0; symbol < plan->symbol_count; symbol++) {
        if (is_needed[symbol]) PUSH(context, *symbols, symbol);
        has_any |= is_needed[symbol];
    }
    return has_any;
}

/* Whether the registers get as far as the example, and are refused for the same reason. */
static bool has_crossed(const Move *move) {
    const Instruction *guard = move->attempt->refusal;
    const int64_t *actual = move->attempt->result.registers;
    return plan_refusal(move->attempt->plan, move->registers, NULL) == guard &&
           (!move->is_pin || (move->registers[guard->left] == actual[guard->left] &&
                              move->registers[guard->right] == actual[guard->right]));
}

static bool try_value(const Move *move, int symbol, int64_t value) {
    int64_t before = move->registers[symbol];
    move->registers[symbol] = value;
    if (has_crossed(move)) return true;
    move->registers[symbol] = before;
    return false;
}

static bool is_taken(const Move *move, int64_t value) {
    for (int symbol = 0; symbol < move->attempt->plan->symbol_count; symbol++)
        if (move->registers[symbol] == value) return value > 1;
    return false;
}

/* One size takes another's value, or grows to be a sum, as a mask's length is of the past's and the
 * tokens'. */
static bool make_equal(const Move *move) {
    const Instruction *guard = move->attempt->refusal;
    EACH(symbol, move->involved)
        EACH(other, move->involved)
            if (try_value(move, *symbol, move->registers[*other])) return true;
    plan_refusal(move->attempt->plan, move->registers, NULL);
    int64_t gap, value;
    if (__builtin_sub_overflow(move->registers[guard->left], move->registers[guard->right], &gap) ||
        gap == INT64_MIN)
        return false;
    EACH(symbol, move->involved)
        if (!__builtin_add_overflow(move->registers[*symbol], gap < 0 ? -gap : gap, &value) &&
            try_value(move, *symbol, value))
            return true;
    return false;
}

static bool move_one(const Move *move) {
    if (move->attempt->refusal->relation == IS_NOT_EQUAL && make_equal(move)) return true;
    for (int i = 0; i < COUNT_OF(candidates); i++)
        EACH(symbol, move->involved)
            if (!is_taken(move, candidates[i]) && try_value(move, *symbol, candidates[i]))
                return true;
    return false;
}

static bool move_all(const Move *move) {
    for (int i = 0; i < COUNT_OF(candidates); i++) {
        EACH(symbol, move->involved) move->registers[*symbol] = candidates[i];
        if (has_crossed(move)) return true;
    }
    return false;
}

static void move_hints(Context *context, void *state) {
    enum { MOST_INVOLVED = 32 };
    const Attempt *attempt = state;
    const Plan *plan = attempt->plan;
    const Instruction *guard = attempt->refusal;
    Hints *hints = attempt->trial.hints;
    int given = plan->symbol_count - plan->read_count;
    const Reading *readings = attempt->trial.program->readings.items;
    Move move = {attempt, NEW_ARRAY(context, int64_t, plan->registers.count)};
    for (int i = 0; i < plan->symbol_count; i++)
        move.registers[i] = i < given ? hints->symbols[i] : readings[i - given].symbol->hint;
    bool left_moves = find_symbols(context, plan, guard->left, &move.involved);
    bool right_moves = find_symbols(context, plan, guard->right, &move.involved);
    move.is_pin = guard->relation == IS_EQUAL && !(left_moves && right_moves);
    bool is_found = move.involved.count <= MOST_INVOLVED && (move_one(&move) || move_all(&move));
    EACH(symbol, move.involved) {
        int64_t *hint = *symbol < given ? &hints->symbols[*symbol]
                                        : hint_of_element(hints, &readings[*symbol - given]);
        *hint = (is_found ? move.registers : attempt->result.registers)[*symbol];
    }
}

/* ---- Trials ---- */

static bool accepts_example(Context *context, Attempt *attempt, const Plan *plan) {
    const Trial *trial = &attempt->trial;
    int64_t *registers = NEW_ARRAY(context, int64_t, plan->registers.count);
    for (int i = 0; i < trial->region->sizes.count; i++)
        registers[i] = trial->hints->example->symbols[i];
    EACH(reading, trial->program->readings) {
        Bits bits = (Bits)actual_element(context, trial->hints, reading);
        registers[reading->symbol->slot] = (int64_t)(reading->is_negated ? 0 - bits : bits);
    }
    attempt->plan = plan;
    attempt->result.registers = registers;
    attempt->refusal = plan_refusal(plan, registers, NULL);
    return !attempt->refusal;
}

static void test_guards(Context *context, void *state) {
    Attempt *attempt = state;
    Program guards = *attempt->trial.program;
    guards.ir->context = context;
    guards.buffers.count = 0;
    accepts_example(context, attempt, plan_start(&guards).plan);
}

static void make_attempt(Context *context, void *state) {
    Attempt *attempt = state;
    attempt->trial.region->lower(context, &attempt->trial);
    test_guards(context, attempt);
    if (attempt->refusal) return;
    attempt->result.compiled =
        compile_program(attempt->trial.program, attempt->target, attempt->host);
    accepts_example(context, attempt, attempt->result.compiled.plan);
}

static bool is_about_sizes(ow_status status) {
    return status != OW_ERR_MEMORY && status != OW_ERR_FILE && status != OW_ERR_DEVICE;
}

static void note_trial(Context *context, void *state) {
    const Trial *trial = state;
    Example *example = trial->hints->example;
    if (example->note_trial && trial->program) example->note_trial(context, example);
}

/* After an attempt that failed or refused the example. */
static ow_status choose_again(Arena *arena, ow_error *error, Attempt *attempt, bool has_failed,
                              bool is_last) {
    Hints *hints = attempt->trial.hints;
    if (has_failed && attempt->trial.program) TRY(context_run(arena, error, test_guards, attempt));
    TRY(context_run(arena, error, note_trial, &attempt->trial));
    if (!is_last && attempt->refusal && attempt->refusal->opcode == OPCODE_GUARD)
        return context_run(arena, error, move_hints, attempt);
    hints->are_exact = true;
    for (int i = 0; i < attempt->trial.region->sizes.count; i++)
        hints->symbols[i] = hints->example->symbols[i];
    return OW_OK;
}

static Hints usual_hints(Context *context, const Region *region, Example *example) {
    Hints hints = {context, example, .symbols = NEW_ARRAY(context, int64_t, region->sizes.count),
                   .next = USUAL_SIZE};
    int64_t batch = USUAL_BATCH;
    for (int i = 0; i < region->sizes.count; i++) {
        int64_t *next =
            region->sizes.items[i].is_batch && batch < USUAL_SIZE ? &batch : &hints.next;
        hints.symbols[i] = example->symbols[i] ? hint_in_class(example->size_class, i, *next) : 0;
        *next += SPACING;
    }
    return hints;
}

Specialized specialize(Context *context, Region *region, Example *example, const Target *target,
                       const Target *host) {
    Hints hints = usual_hints(context, region, example);
    for (int trials = 1, most_stages = MOST_STAGES;; trials++) {
        Arena arena = {0};
        Attempt attempt = {{region, &hints, .gpu = target && is_gpu(target) ? &target->gpu : NULL,
                            .most_stages = most_stages},
                           target,
                           host};
        ow_status status = context_run(&arena, context->error, make_attempt, &attempt);
        int stages =
            attempt.trial.stage_count < most_stages ? attempt.trial.stage_count : most_stages;
        if (arena.total > MOST_TRIAL_BYTES && stages > FEWEST_STAGES) {
            most_stages = stages / 2;
            arena_free(&arena);
            continue;
        }
        example->program = attempt.trial.program;
        if (status == OW_OK && !attempt.refusal) {
            attempt.result.hints = hints.symbols;
            arena_adopt(context->arena, &arena);
            attempt.trial.program->ir->context = context;
            return attempt.result;
        }
        bool is_final = hints.are_exact || !is_about_sizes(status);
        if (!is_final)
            status = choose_again(&arena, context->error, &attempt, status != OW_OK,
                                  trials >= MOST_TRIALS);
        if (is_final) {
            example->culprit = attempt.trial.culprit;
            arena_adopt(context->arena, &arena);
        } else {
            arena_free(&arena);
        }
        raise_unless_ok(context, status);
        if (is_final) raise_error(context, OW_ERR_SHAPE, "the sizes overflow 64 bits");
    }
}

Specialized specialize_for_class(Context *context, Region *region, Example *example,
                                 Specialized made, const Target *target, const Target *host) {
    SizeClass *size_class = NEW(context, SizeClass);
    if (!find_class(made.compiled.plan, made.registers, size_class)) return made;
    example->size_class = size_class;
    made = specialize(context, region, example, target, host);
    made.is_for_class = true;
    example->size_class = NULL;
    return made;
}
