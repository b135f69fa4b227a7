/* Tells which calls of a region get a variant for their class of sizes.
 *
 * A general plan is right at all sizes and tuned for usual ones. Its kernels carry risks: formulas
 * for the time that they lose at others. If a call would lose much, both outright and as a share of
 * its time, it is planned again with hints that are like its own sizes:
 *
 *     softmax of f32[n, m] at [1000, 5]     loses microseconds, and keeps the general plan
 *                          at [400000, 5]   gets a plan for a huge n, with m the constant 5
 *
 * Generation is the exception. Its cache grows by a token at each call, and planning takes as long
 * as many tokens. So one token gets its class from the start, and the lengths are no part of that.
 *
 * The class and its hints follow from the sizes alone, so results and kernels do not depend on the
 * order of runs. Times are in bytes that could be moved meanwhile. */
#include "compile/classes.h"

#include <stdlib.h>
#include <string.h>

enum {
    LEAST_LOSS = 4 << 20, /* some 200 microseconds */
    SHARE = 8,            /* a smaller loss than one part in so many is borne */
    OPERATIONS_A_BYTE = 4
};

enum { LEAST_LONG = 1 << 8, LEAST_HUGE = 1 << 16 };
enum { MOST_LENGTHENED = 2 }; /* the product of more such hints could overflow */

/* ---- Planning ---- */

/* For each register, the symbols that it depends on. Any that has no scale sets the top bit. */
static uint64_t *find_dependences(Context *context, const Plan *plan) {
    uint64_t *symbols = NEW_ARRAY(context, uint64_t, plan->registers.count);
    int given = plan->symbol_count - plan->read_count;
    for (int i = 0; i < plan->symbol_count; i++)
        symbols[i] = UINT64_C(1) << (i < given && i < MOST_CLASSED ? i : 63);
    EACH(step, plan->instructions)
        if (step->opcode == OPCODE_COMPUTE)
            symbols[step->target] = symbols[step->left] | symbols[step->right];
    return symbols;
}

/* Risks that are about the same symbols add up. */
static void add_loss(PlanBuilder *builder, SizeList *losses, PlanRisk kind, const Size *loss) {
    Ir *ir = builder->ir;
    Plan *plan = builder->plan;
    int i = 0;
    while (i < losses->count &&
           (plan->risks.items[i].small != kind.small || plan->risks.items[i].grows != kind.grows))
        i++;
    if (i == losses->count) {
        PUSH(ir->context, plan->risks, kind);
        PUSH(ir->context, *losses, size_constant(ir, 0));
    }
    losses->items[i] = size_add(ir, losses->items[i], loss);
}

/* The symbols in the lengths of results that are like caches: [..., head, token, width]. */
static uint64_t symbols_of_caches(const Plan *plan, const uint64_t *symbols) {
    uint64_t found = 0;
    for (int slot = first_result(plan); slot < plan->operand_count; slot++) {
        IntList shape = plan->buffers.items[slot].shape;
        for (int d = 1; shape.count > 2 && d < shape.count - 1; d++)
            found |= symbols[shape.items[d]];
    }
    return found;
}

void plan_risks(PlanBuilder *builder, KernelList kernels) {
    Context *context = builder->ir->context;
    Plan *plan = builder->plan;
    int first = plan->instructions.count;
    EACH(kernel, kernels) {
        EACH(risk, (*kernel)->risks) {
            if (risk->small) plan_register(builder, risk->small);
            if (risk->growing) plan_register(builder, risk->growing);
        }
    }
    const uint64_t *symbols = find_dependences(context, plan);
    uint64_t lengths =
        plan->cache_length < 0 ? symbols_of_caches(plan, symbols) : symbols[plan->cache_length];
    /* A callee gets the constant too, and so is another region, with kernels of its own. That is
     * worth it only for a whole generation. */
    bool may_pin = !plan_last_step(plan)->callee;
    SizeList losses = {0};
    EACH(kernel, kernels) {
        EACH(risk, (*kernel)->risks) {
            PlanRisk kind = {risk->small ? symbols[plan_register(builder, risk->small)] : 0,
                             .grows = risk->growing != NULL};
            bool counts =
                kind.grows ? symbols[plan_register(builder, risk->growing)] & lengths & ~kind.small
                           : !kind.small || may_pin;
            if (counts && !(kind.small >> MOST_CLASSED))
                add_loss(builder, &losses, kind, risk->loss);
        }
    }
    for (int i = 0; i < losses.count; i++)
        plan->risks.items[i].loss = plan_register(builder, losses.items[i]);
    for (int i = first; i < plan->instructions.count; i++)
        PUSH(context, plan->estimates, plan->instructions.items[i]);
    plan->instructions.count = first;
}

/* ---- The class of a call ---- */

static double estimate_time(const Plan *plan, const int64_t *registers) {
    double time = 0;
    EACH(step, plan->steps)
        if (step->kind == STEP_LAUNCH && step->phase == EACH_CALL)
            time += (double)registers[step->traffic] +
                    (double)registers[step->operations] / OPERATIONS_A_BYTE;
    return time;
}

/* An extent such as n / 32 may be small though n is not. Its classes would be too many. */
static bool are_narrow(uint64_t symbols, const int64_t *registers) {
    for (; symbols; symbols &= symbols - 1)
        if (registers[__builtin_ctzll(symbols)] > MOST_PINNED) return false;
    return true;
}

/* The capacity of a state's caches comes before the other symbols, and tells nothing of the work.
 */
static int first_classed(const Plan *plan) {
    return plan->capacity == 0;
}

bool find_class(const Plan *plan, int64_t *registers, SizeClass *found) {
    EACH(step, plan->estimates)
        if (!size_compute(step->kind, registers[step->left], registers[step->right],
                          &registers[step->target]))
            return false;
    uint64_t small = 0;
    EACH(risk, plan->risks)
        if (risk->grows && registers[risk->loss] && are_narrow(risk->small, registers))
            small |= risk->small;
    bool generates = small, loses = small;
    EACH(risk, plan->risks) {
        int64_t loss = registers[risk->loss];
        if (generates || loss < LEAST_LOSS || !are_narrow(risk->small, registers) ||
            (double)loss * SHARE < estimate_time(plan, registers))
            continue;
        small |= risk->small;
        loses = true;
    }
    if (!loses) return false;
    *found = (SizeClass){0};
    int lengthened = 0;
    for (int i = first_classed(plan); i < plan->symbol_count - plan->read_count && i < MOST_CLASSED;
         i++) {
        int64_t value = registers[i];
        if (small >> i & 1)
            found->scales[i] = (uint8_t)value;
        else if (!generates && value >= LEAST_LONG && lengthened++ < MOST_LENGTHENED)
            found->scales[i] = value < LEAST_HUGE ? SCALE_LONG : SCALE_HUGE;
    }
    return small || lengthened;
}

static int scale_of(const SizeClass *size_class, int symbol) {
    return size_class && symbol < MOST_CLASSED ? size_class->scales[symbol] : SCALE_USUAL;
}

bool is_pinned(const SizeClass *size_class, int symbol) {
    int scale = scale_of(size_class, symbol);
    return scale != SCALE_USUAL && scale <= MOST_PINNED;
}

/* Symbols of one scale get different hints, so that they are not taken for equal. */
int64_t hint_in_class(const SizeClass *size_class, int symbol, int64_t usual) {
    int scale = scale_of(size_class, symbol);
    int64_t earlier = 0;
    for (int i = 0; i < symbol; i++) earlier += scale_of(size_class, i) == scale;
    switch (scale) {
    case SCALE_USUAL: return usual;
    case SCALE_LONG: return 4099 + 12 * earlier;
    case SCALE_HUGE: return 524309 + 32 * earlier;
    default: return scale;
    }
}

/* ---- Listing the classes ---- */

/* After the values that can be pinned. Losses grow with the sizes, so these end their scales. */
static const int64_t probes[] = {LEAST_LONG - 1, LEAST_HUGE - 1, 1 << 22};

enum { MOST_PROBED = 4 /* symbols; the others keep the example's values */, MOST_LISTED = 32 };
static const double LONGEST_TIME = 1e11; /* seconds, as no call is likely to take */

typedef struct Search {
    Context *context;
    const Plan *plan;
    const int64_t *least, *most;
    int64_t *symbols, *registers;
    ClassList classes;
} Search;

/* A model may want one size to be another, or their sum. A symbol that is at its first probe
 * follows such a guard. */
static bool accepts_probe(const Search *search) {
    const Plan *plan = search->plan;
    int64_t *registers = search->registers;
    int given = plan->symbol_count - plan->read_count;
    memcpy(registers, search->symbols, sizeof *registers * (size_t)plan->symbol_count);
    for (int tries = 0; tries <= given; tries++) {
        const Instruction *guard = plan_refusal(plan, registers, NULL);
        if (!guard) return true;
        if (guard->opcode != OPCODE_GUARD || guard->relation != IS_EQUAL) return false;
        int symbol = guard->right < given ? guard->right : guard->left;
        int64_t value = registers[guard->left + guard->right - symbol];
        if (symbol >= given ||
            (symbol < first_classed(plan) + MOST_PROBED && search->symbols[symbol] > 1) ||
            value < search->least[symbol] || value > search->most[symbol])
            return false;
        registers[symbol] = value;
    }
    return false;
}

static void note_class(Search *search) {
    const Plan *plan = search->plan;
    ClassExample found = {0};
    if (!accepts_probe(search) || !find_class(plan, search->registers, &found.size_class)) return;
    found.time = estimate_time(plan, search->registers);
    if (found.time > LONGEST_TIME) return;
    EACH(known, search->classes) {
        if (memcmp(&known->size_class, &found.size_class, sizeof(SizeClass)) != 0) continue;
        if (found.time < known->time) known->time = found.time;
        return;
    }
    found.symbols =
        duplicate(search->context, search->registers, sizeof(int64_t) * (size_t)plan->symbol_count);
    PUSH(search->context, search->classes, found);
}

/* A symbol that is 0 is so in all calls of the plan. */
static void probe_from(Search *search, int symbol) {
    if (symbol == search->plan->symbol_count - search->plan->read_count ||
        symbol == first_classed(search->plan) + MOST_PROBED) {
        note_class(search);
        return;
    }
    int64_t least = search->least[symbol], last = -1;
    int64_t most = search->symbols[symbol] ? search->most[symbol] : 0;
    for (int i = 0; i < MOST_PINNED + COUNT_OF(probes); i++) {
        int64_t value = i < MOST_PINNED ? i + 1 : probes[i - MOST_PINNED];
        value = value > most ? most : value < least ? least : value;
        if (value == last) continue;
        search->symbols[symbol] = last = value;
        probe_from(search, symbol + 1);
    }
}

static int compare_times(const void *left, const void *right) {
    const ClassExample *one = left, *other = right;
    if (one->time != other->time) return one->time < other->time ? -1 : 1;
    return memcmp(&one->size_class, &other->size_class, sizeof(SizeClass));
}

ClassList list_classes(Context *context, const Plan *plan, const int64_t *registers,
                       const int64_t *least, const int64_t *most) {
    size_t bytes = sizeof *registers * (size_t)plan->registers.count;
    Search search = {context,
                     plan,
                     least,
                     most,
                     duplicate(context, registers, bytes),
                     duplicate(context, registers, bytes)};
    if (plan->risks.count) probe_from(&search, first_classed(plan));
    ClassList classes = search.classes;
    if (classes.count)
        qsort(classes.items, (size_t)classes.count, sizeof(ClassExample), compare_times);
    if (classes.count > MOST_LISTED) classes.count = MOST_LISTED;
    return classes;
}
