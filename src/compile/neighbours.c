/* Chooses the calls that an exploration tries next: those across the guards of a known case.
 *
 *     n = 131, under the guard 8 < n    ->    n = 8, 7, ... and the common sizes 256, 1, 2, ... 0
 */
#include "compile/explore.h"

#include "base/layout.h"

typedef LIST(int64_t) Numbers;

/* ---- Points ---- */

bool find_fed_value(const Explored *explored, const Element *element, int64_t *value) {
    const ow_tensor *feed = explored->feeds[element->slot];
    if (!feed || feed->device != OW_CPU || !feed->data) return false;
    int64_t position = element->offset / type_size(feed->type);
    if (position < 0 || position >= span_of(feed).count) return false;
    *value = (int64_t)scalar_load(feed->type, tensor_element(feed, position));
    return true;
}

bool is_guessed(const Explored *explored, const Element *element) {
    return !element->steers && !find_fed_value(explored, element, &(int64_t){0});
}

int64_t usual_value(const Element *element) {
    if (!type_is_integer(element->type)) return (int64_t)scalar_cast(OW_I64, element->type, 1);
    int64_t number = (element->slot * INT64_C(5) + element->offset / type_size(element->type)) % 16;
    return (type_size(element->type) == 1 ? 31 : USUAL) + SPACING * number;
}

int64_t value_at(const Explored *explored, const Point *point, const Element *wanted) {
    int64_t value;
    if (find_fed_value(explored, wanted, &value)) return value;
    EACH(element, point->elements)
        if (element->slot == wanted->slot && element->offset == wanted->offset)
            return element->value;
    return usual_value(wanted);
}

/* From an element to its register, or back. */
static int64_t with_sign(const Element *read, int64_t value) {
    return read->is_negated ? (int64_t)(0 - (Bits)value) : value;
}

void load_point(const Case *own, const Point *point, int64_t *registers) {
    for (int i = 0; i < given_count(own); i++) *registers++ = point->symbols[i];
    EACH(read, own->reads) *registers++ = with_sign(read, value_at(own->owner, point, read));
}

Point point_at(Context *context, const Case *own, const int64_t *registers) {
    Point point = {duplicate(context, registers, sizeof *registers * (size_t)given_count(own))};
    registers += given_count(own);
    EACH(read, own->reads)
        PUSH(context, point.elements,
             (Element){read->slot, read->offset, with_sign(read, *registers++)});
    return point;
}

static bool is_like_example(const Case *own, const Point *point) {
    int64_t *registers = &own->scratch->least;
    load_point(own, point, registers);
    return plan_refusal(own->guards, registers, NULL) == own->refusal;
}

static bool is_covered(const Explored *explored, const Point *point) {
    EACH(route, explored->routes) {
        bool is_taken = is_like_example(route->end, point);
        EACH(trial, route->trials) is_taken = is_taken && is_like_example(*trial, point);
        if (is_taken) return true;
    }
    return false;
}

/* ---- Neighbours ---- */

void compute_registers(const Plan *plan, int64_t *registers) {
    for (int i = plan->symbol_count; i < plan->registers.count; i++)
        registers[i] = plan->registers.items[i];
    EACH(step, plan->instructions)
        if (step->opcode == OPCODE_COMPUTE &&
            !size_compute(step->kind, registers[step->left], registers[step->right],
                          &registers[step->target]))
            registers[step->target] = INT64_MAX;
}

typedef struct Walk {
    Context *context;
    const Case *own;
    const Range *ranges; /* of the case's symbols, or NULL */
    int64_t *registers;
    bool *is_moved;   /* by symbol */
    Range *limits;    /* by symbol: what its register may be */
    PointList *found; /* by the instruction that refuses them, and then those that pass */
    bool only_steers; /* it moves only what decides a branch or a loop */
} Walk;

enum { DRAWS = 32 };

/* Adds a draw to the fingerprints of the guards. */
static void note_draw(const Plan *plan, int64_t *registers, uint64_t *prints) {
    compute_registers(plan, registers);
    EACH(step, plan->instructions) {
        Bits seen[] = {step->relation, (Bits)registers[step->left] - (Bits)registers[step->right]};
        if (step->opcode == OPCODE_GUARD) *prints = hash_bytes(seen, sizeof seen, *prints + 1);
        prints++;
    }
}

/* The guards that every caller has too. Without these, the layers of a model would each be tried on
 * both sides of what the first has decided, in all combinations. Two guards are the same if their
 * sides differ by as much in each of many draws. */
static const bool *find_assured_guards(Context *context, const Case *own) {
    const Plan *plan = own->guards;
    bool *is_assured = NEW_ARRAY(context, bool, plan->instructions.count);
    for (int i = 0; i < plan->instructions.count; i++)
        is_assured[i] =
            own->owner->callers.count && plan->instructions.items[i].opcode == OPCODE_GUARD;
    int64_t *registers = NEW_ARRAY(context, int64_t, plan->registers.count);
    EACH(caller, own->owner->callers) {
        const Plan *outer = (*caller)->guards;
        int64_t *given = NEW_ARRAY(context, int64_t, outer->registers.count);
        uint64_t *prints = NEW_ARRAY(context, uint64_t, plan->instructions.count), state = 0;
        uint64_t *outer_prints = NEW_ARRAY(context, uint64_t, outer->instructions.count);
        for (int draw = 0; draw < DRAWS; draw++) {
            for (int i = 0; i < outer->symbol_count; i++) given[i] = draw_from(ANY_SIZE, &state);
            note_draw(outer, given, outer_prints);
            for (int i = 0; i < plan->symbol_count; i++)
                registers[i] = i < given_count(own) ? given[plan_last_step(outer)->sizes.items[i]]
                                                    : draw_from(ANY_SIZE, &state);
            note_draw(plan, registers, prints);
        }
        for (int i = 0; i < plan->instructions.count; i++) {
            int same = 0;
            while (same < outer->instructions.count && outer_prints[same] != prints[i]) same++;
            is_assured[i] &= same < outer->instructions.count;
        }
    }
    return is_assured;
}

const Instruction *find_unassured(const Case *own, int64_t *registers) {
    compute_registers(own->guards, registers);
    for (int i = 0; own->is_assured && i < own->guards->instructions.count; i++) {
        const Instruction *guard = &own->guards->instructions.items[i];
        if (own->is_assured[i] && !guard_passes(guard, registers)) return guard;
    }
    return NULL;
}

const Element *read_of(const Case *own, int symbol) {
    return symbol < given_count(own) ? NULL : &own->reads.items[symbol - given_count(own)];
}

static Range limits_of(const Walk *walk, int symbol) {
    const Case *own = walk->own;
    const Element *read = read_of(own, symbol);
    Range still = {own->example[symbol], own->example[symbol]};
    if (walk->only_steers && !(read ? read->steers : own->owner->is_changing[symbol])) return still;
    if (!read) {
        Range range = own->owner->ranges[symbol];
        if (walk->only_steers && still.least) range.least = clamped(1, range);
        return (Range){range.least, clamped(ENDLESS, range)};
    }
    if (type_is_float(read->type) || find_fed_value(own->owner, read, &(int64_t){0})) return still;
    if (read->type == OW_BOOL) return (Range){0, 1};
    int bits = 8 * type_size(read->type);
    bool is_signed = type_is_signed(read->type);
    int64_t most = bits >= 32 ? ENDLESS : (INT64_C(1) << (bits - is_signed)) - 1;
    return (Range){is_signed && !walk->only_steers ? -most : 0, most};
}

/* How the guard's sides compare if the symbol has that value: -1, 0 or 1. */
static int compare_at(const Walk *walk, const Instruction *guard, int symbol, int64_t value) {
    int64_t *registers = walk->registers, before = registers[symbol];
    registers[symbol] = value;
    compute_registers(walk->own->guards, registers);
    int64_t left = registers[guard->left], right = registers[guard->right];
    registers[symbol] = before;
    return (left > right) - (left < right);
}

/* Adds the values of the symbol around the nearest place, on either side of its own, where the
 * guard's sides change their order. */
static void add_crossings(const Walk *walk, const Instruction *guard, int symbol, Numbers *values) {
    Range limits = walk->limits[symbol];
    int64_t ends[] = {limits.least, limits.most}, start = clamped(walk->registers[symbol], limits);
    int order = compare_at(walk, guard, symbol, start);
    for (int i = 0; i < 2; i++) {
        int64_t near = start, far = ends[i];
        if (compare_at(walk, guard, symbol, far) == order) continue;
        for (int64_t middle; (middle = near + (far - near) / 2) != near;)
            *(compare_at(walk, guard, symbol, middle) == order ? &near : &far) = middle;
        PUSH(walk->context, *values, far);
        PUSH(walk->context, *values, clamped(2 * far - near, limits));
    }
}

/* Moves one more symbol, so that the guard holds again. */
static bool mend(const Walk *walk, const Instruction *guard) {
    for (int symbol = 0; symbol < walk->own->guards->symbol_count; symbol++) {
        Numbers values = {0};
        if (!walk->is_moved[symbol]) add_crossings(walk, guard, symbol, &values);
        EACH(value, values) {
            if (!relation_holds(compare_at(walk, guard, symbol, *value), guard->relation, 0))
                continue;
            walk->registers[symbol] = *value;
            return walk->is_moved[symbol] = true;
        }
    }
    return false;
}

static void start_at_example(const Walk *walk) {
    for (int i = 0; i < walk->own->guards->symbol_count; i++) {
        walk->registers[i] = walk->own->example[i];
        walk->is_moved[i] = false;
    }
}

/* No machine has tensors with so many elements, so a guard on that is not crossed. */
static bool is_vast(int64_t value) {
    return value > INT64_C(1) << 36;
}

/* A later guard may be reached only if other symbols follow: n = m and n <= 512 need both at 513.
 */
static void step_to(const Walk *walk, int symbol, int64_t value) {
    const Plan *guards = walk->own->guards;
    start_at_example(walk);
    walk->registers[symbol] = value;
    walk->is_moved[symbol] = true;
    for (;;) {
        const Instruction *guard;
        while ((guard = find_unassured(walk->own, walk->registers)))
            if (!mend(walk, guard)) return;
        guard = plan_refusal(guards, walk->registers, NULL);
        if (guard && guard->opcode != OPCODE_GUARD) return;
        if (guard && is_vast(walk->registers[guard->left]) &&
            is_vast(walk->registers[guard->right]))
            return;
        Point point = point_at(walk->context, walk->own, walk->registers);
        int position =
            guard ? (int)(guard - guards->instructions.items) : guards->instructions.count;
        if (!is_covered(walk->own->owner, &point))
            PUSH(walk->context, walk->found[position], point);
        if (!guard || !mend(walk, guard)) return;
    }
}

/* From a case that holds a symbol to one number, the next number would lead on for ever. */
static Numbers values_to_try(const Walk *walk, int symbol) {
    static const int64_t common[] = {USUAL, ROUND, 1, 2, 3, 4, 5, 6, 7, 8, 0};
    const Plan *guards = walk->own->guards;
    bool is_pinned = walk->ranges && walk->ranges[symbol].least == walk->ranges[symbol].most;
    Numbers values = {0};
    start_at_example(walk);
    for (int other = 0; !is_pinned && other < guards->symbol_count; other++)
        PUSH(walk->context, values, walk->registers[other]);
    for (int i = 0; i < COUNT_OF(common); i++) {
        PUSH(walk->context, values, common[i]);
        PUSH(walk->context, values, -common[i]);
    }
    EACH(guard, guards->instructions)
        if (guard->opcode == OPCODE_GUARD && !(is_pinned && guard->relation == IS_EQUAL))
            add_crossings(walk, guard, symbol, &values);
    return values;
}

static void vary_symbol(const Walk *walk, int symbol) {
    static const double reals[] = {2, 0.5, 0};
    const Element *read = read_of(walk->own, symbol);
    if (read && find_fed_value(walk->own->owner, read, &(int64_t){0})) return;
    if (walk->only_steers && walk->limits[symbol].least == walk->limits[symbol].most) return;
    if (read && type_is_float(read->type)) {
        /* What the model computes is hardly ever one of these. */
        for (int i = 0; walk->own->owner->feeds[read->slot] && i < COUNT_OF(reals); i++)
            step_to(walk, symbol,
                    (int64_t)scalar_cast(OW_F64, read->type, scalar_load(OW_F64, &reals[i])));
        return;
    }
    Numbers values = values_to_try(walk, symbol);
    EACH(value, values)
        if (clamped(*value, walk->limits[symbol]) == *value) step_to(walk, symbol, *value);
    /* That is how a feed says "to the end", or "with no limit". */
    if (read && !walk->only_steers && read->type == OW_I64 && walk->own->owner->feeds[read->slot])
        step_to(walk, symbol, with_sign(read, INT64_MAX));
}

static bool equate_with(const Walk *walk, const Instruction *guard, int symbol, int64_t value) {
    Instruction equality = *guard;
    equality.relation = IS_EQUAL;
    if (value < 1 || clamped(value, walk->limits[symbol]) != value) return false;
    start_at_example(walk);
    walk->registers[symbol] = value;
    walk->is_moved[symbol] = true;
    if (!mend(walk, &equality)) return false;
    for (int i = 0; value > 1 && i < walk->own->guards->symbol_count; i++)
        if (walk->is_moved[i] && walk->registers[i] == 1) return false; /* no usual size */
    return plan_refusal(walk->own->guards, walk->registers, NULL) == guard;
}

/* An error may come from a * b != h / 3 * (w / 3), which no one symbol can mend. So one takes the
 * value of some formula, here w / 3, or else 1, and another follows. */
static bool equate(const Walk *walk, const Instruction *guard) {
    enum { MOST_FORMULAS = 16 }; /* those just before the guard */
    const Plan *guards = walk->own->guards;
    Numbers values = {0};
    for (int i = (int)(guard - guards->instructions.items); i-- && values.count < MOST_FORMULAS;)
        if (guards->instructions.items[i].opcode == OPCODE_COMPUTE)
            PUSH(walk->context, values, walk->own->example[guards->instructions.items[i].target]);
    PUSH(walk->context, values, 1);
    EACH(value, values)
        for (int symbol = guards->symbol_count - 1; symbol >= 0; symbol--)
            if (equate_with(walk, guard, symbol, *value)) return true;
    return false;
}

/* If two sizes differ at an error, they are more likely meant to be equal than to broadcast. */
static void add_equal_sizes(const Walk *walk, PointList *points) {
    const Case *own = walk->own;
    const int64_t *constants = own->guards->registers.items;
    for (int i = own->guards->instructions.count - 1; i >= 0; i--) {
        const Instruction *guard = &own->guards->instructions.items[i];
        /* The last guard that tells two sizes apart, of which neither is a constant. */
        if (guard->opcode != OPCODE_GUARD || guard->relation != IS_NOT_EQUAL ||
            own->example[guard->left] == constants[guard->left] ||
            own->example[guard->right] == constants[guard->right])
            continue;
        if (walk->found[i].count)
            PUSH(walk->context, *points, walk->found[i].items[0]);
        else if (equate(walk, guard))
            PUSH(walk->context, *points, point_at(walk->context, own, walk->registers));
        return;
    }
}

/* Those of a variant start at its first guard, as empty tensors are common. Those of an error start
 * at its last, which is its cause. */
static void find_neighbours(Context *context, Case *own, bool only_steers) {
    const Plan *guards = own->guards;
    int count = guards->instructions.count + 1;
    own->is_assured = find_assured_guards(context, own);
    Walk walk = {context,
                 own,
                 ranges_of_case(context, own, own->owner->ranges),
                 NEW_ARRAY(context, int64_t, guards->registers.count),
                 NEW_ARRAY(context, bool, guards->symbol_count),
                 NEW_ARRAY(context, Range, guards->symbol_count),
                 NEW_ARRAY(context, PointList, count),
                 only_steers};
    for (int symbol = 0; symbol < guards->symbol_count; symbol++)
        walk.limits[symbol] = limits_of(&walk, symbol);
    for (int symbol = 0; symbol < guards->symbol_count; symbol++) vary_symbol(&walk, symbol);
    own->neighbours.count = 0;
    for (int i = 0; i < count; i++) {
        PointList points = walk.found[own->error ? i : count - 1 - i];
        while (points.count) PUSH(context, own->neighbours, points.items[--points.count]);
    }
    if (!own->owner->variant_count) add_equal_sizes(&walk, &own->neighbours);
    own->has_neighbours = true;
}

static bool take_neighbour(Context *context, const Exploration *exploration, Case *own,
                           Point *point) {
    bool only_steers = exploration->follows_one_run && own->owner->variant_count;
    if (!own->has_neighbours) find_neighbours(context, own, only_steers);
    while (own->neighbours.count) {
        *point = own->neighbours.items[--own->neighbours.count];
        if (!is_covered(own->owner, point)) return true;
    }
    return false;
}

/* Until a region has a variant, the search goes on from its latest error, which got the farthest.
 */
bool next_point(Context *context, const Exploration *exploration, Explored *explored,
                Point *point) {
    while (explored->next_seed < explored->seeds.count) {
        *point = explored->seeds.items[explored->next_seed++];
        if (!is_covered(explored, point)) return true;
    }
    EACH(own, explored->cases)
        if (!(*own)->error && take_neighbour(context, exploration, *own, point)) return true;
    for (int i = 0, count = explored->cases.count; i < count; i++) {
        Case *own = explored->cases.items[explored->variant_count ? i : count - 1 - i];
        if (take_neighbour(context, exploration, own, point)) return true;
    }
    EACH(route, explored->routes)
        EACH(trial, route->trials)
            if (take_neighbour(context, exploration, *trial, point)) return true;
    return false;
}
