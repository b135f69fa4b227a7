/* Finds the variants that runs would ask for.
 *
 * The guards divide the calls of a region into cases. The search starts at a usual call. From each
 * case it steps to neighbours: calls that differ in one symbol or in one element that is read. A
 * neighbour that no known case takes goes to specialize(), as in a run, and gives a new variant or
 * a new error. Errors have neighbours too, as a model may want two sizes equal.
 *
 *     y = x[8:] of f32[n]:   n = 131 gives a variant that guards 8 < n
 *                            n = 8, across that guard, gives one for 1 to 8
 *                            n = 0 gives the last
 *
 * A callee is tried only within the ranges that its callers can hand to it. The regions take turns,
 * so that what the bounds leave out is what lies farthest from the usual call. */
#include "compile/explore.h"

#include "base/layout.h"
#include "base/progress.h"

#include <inttypes.h>
#include <string.h>

/* For a region: its variants, and its errors and further routes. Then all variants. */
enum { MOST_VARIANTS = 64, MOST_OTHERS = 256, MOST_IN_ALL = 1024 };
/* Of the programs that it keeps. Past this, a region gets only its first variant. */
static const size_t most_bytes = (size_t)3 << 30;

/* Odd and different, so that no guard for a special size holds by chance. */
enum { USUAL = 131, SPACING = 6, ROUND = 256 };

typedef LIST(int64_t) Numbers;

static int given_count(const Case *own) {
    return own->owner->region->sizes.count;
}

static int64_t clamped(int64_t value, Range range) {
    return value < range.least ? range.least : value > range.most ? range.most : value;
}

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

static int64_t usual_value(const Element *element) {
    if (!type_is_integer(element->type)) return (int64_t)scalar_cast(OW_I64, element->type, 1);
    int64_t number = (element->slot * INT64_C(5) + element->offset / type_size(element->type)) % 16;
    return (type_size(element->type) == 1 ? 31 : USUAL) + SPACING * number;
}

static int64_t value_at(const Explored *explored, const Point *point, const Element *wanted) {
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

static void load_point(const Case *own, const Point *point, int64_t *registers) {
    for (int i = 0; i < given_count(own); i++) *registers++ = point->symbols[i];
    EACH(read, own->reads) *registers++ = with_sign(read, value_at(own->owner, point, read));
}

static Point point_at(Context *context, const Case *own, const int64_t *registers) {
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

static const Element *read_of(const Case *own, int symbol) {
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
        const Instruction *guard = plan_refusal(guards, walk->registers, NULL);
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
static bool next_point(Context *context, const Exploration *exploration, Explored *explored,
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

/* ---- Calls ---- */

static bool is_named(const Explored *explored, int count, const char *name) {
    while (count-- > 0)
        if (same_text(explored->names[count], name)) return true;
    return false;
}

static Explored *add_region(Context *context, Exploration *exploration, Region *region,
                            const Range *ranges, const ow_tensor **feeds) {
    int count = region->sizes.count;
    Explored *explored = NEW(context, Explored);
    *explored = (Explored){region,
                           exploration->regions.count,
                           NEW_ARRAY(context, const char *, count),
                           NEW_ARRAY(context, Range, count),
                           feeds,
                           NEW_ARRAY(context, bool, count)};
    PUSH(context, exploration->regions, explored);
    for (int i = 0; i < count; i++) {
        const char *name = region->sizes.items[i].name;
        bool is_of_model = !explored->number || is_named(exploration->regions.items[0],
                                                         exploration->first->sizes.count, name);
        if (!is_of_model && strchr(name, ' ')) name = format_text(context, "size%d", i);
        while (is_named(explored, i, name)) name = format_text(context, "%s'", name);
        explored->names[i] = name;
        explored->ranges[i] = ranges ? ranges[i] : ANY_SIZE;
    }
    return explored;
}

/* A range that grows loses its end at once, or a loop would widen it one iteration at a time. */
static bool widen(Explored *explored, const Range *ranges, const ow_tensor **feeds) {
    bool has_grown = false;
    for (int i = 0; i < explored->region->sizes.count; i++) {
        Range *range = &explored->ranges[i];
        has_grown |= ranges[i].least < range->least || ranges[i].most > range->most;
        if (ranges[i].least < range->least) range->least = ranges[i].least > 0;
        if (ranges[i].most > range->most) range->most = INT64_MAX;
    }
    for (int slot = 0; slot < explored->region->operand_count; slot++) {
        if (!explored->feeds[slot] || explored->feeds[slot] == feeds[slot]) continue;
        explored->feeds[slot] = NULL;
        has_grown = true;
    }
    return has_grown;
}

/* True if it shows that one more symbol changes. */
static bool add_seed(Context *context, Explored *explored, const int64_t *symbols) {
    bool is_news = false;
    PUSH(context, explored->seeds, (Point){symbols});
    for (int i = 0; i < explored->region->sizes.count; i++)
        if (!explored->is_changing[i] && symbols[i] != explored->seeds.items[0].symbols[i])
            is_news = explored->is_changing[i] = true;
    return is_news;
}

static void follow_call(Context *context, Exploration *exploration, Case *own) {
    const Step *call = own->error ? NULL : plan_last_step(own->guards);
    if (!call || !call->callee) return;
    const Range *ranges = ranges_handed_on(context, own, own->owner->ranges);
    const ow_tensor **feeds = NEW_ARRAY(context, const ow_tensor *, call->buffers.count);
    for (int i = 0; i < call->buffers.count; i++)
        if (call->buffers.items[i] < own->owner->region->operand_count)
            feeds[i] = own->owner->feeds[call->buffers.items[i]];
    EACH(known, exploration->regions)
        if ((*known)->region == call->callee) own->callee = *known;
    if (!own->callee) own->callee = add_region(context, exploration, call->callee, ranges, feeds);
    int64_t *symbols = NEW_ARRAY(context, int64_t, call->sizes.count);
    for (int i = 0; i < call->sizes.count; i++) symbols[i] = own->example[call->sizes.items[i]];
    bool is_news = add_seed(context, own->callee, symbols) && exploration->follows_one_run;
    if (!widen(own->callee, ranges, feeds) && !is_news) return;
    EACH(route, own->callee->routes)
        EACH(trial, route->trials) (*trial)->has_neighbours = false;
    EACH(other, own->callee->cases) {
        (*other)->has_neighbours = false;
        follow_call(context, exploration, *other);
    }
}

/* ---- New cases ---- */

typedef struct Question {
    Example example; /* first, as its hook gets that address */
    Exploration *exploration;
    const Point *point;
    Case *own;
    Arena *lasting;
    CaseList trials;
} Question;

static bool read_point(Context *context, Example *example, const Reading *reading, Bits *element) {
    const Question *question = (Question *)example;
    Element wanted = {reading->operand->slot, reading->offset, .type = reading->operand->type};
    (void)context;
    *element = (Bits)value_at(question->own->owner, question->point, &wanted);
    return true;
}

static Element element_read(Context *context, const Reading *reading) {
    const Buffer *operand = reading->operand;
    bool is_alone = true;
    EACH(extent, operand->shape) is_alone &= size_is(*extent, 1);
    const char *name = is_alone ? format_text(context, "%s", operand->name)
                                : format_text(context, "%s[%" PRId64 "]", operand->name,
                                              reading->offset / type_size(operand->type));
    return (Element){operand->slot,       reading->offset, 0, operand->type, name,
                     reading->is_negated, reading->steers};
}

static bool is_known_in_full(Context *context, const Case *own) {
    for (int i = 0; i < given_count(own); i++)
        if (own->owner->ranges[i].least != own->owner->ranges[i].most) return false;
    EACH(reading, own->made.compiled.program->readings) {
        Element read = element_read(context, reading);
        if (is_guessed(own->owner, &read)) return false;
    }
    return true;
}

static void ask(Context *context, void *state) {
    Question *question = state;
    Exploration *exploration = question->exploration;
    Case *own = question->own;
    Region *region = own->owner->region;
    const Target *target = exploration->target, *host = exploration->host;
    own->made = specialize(context, region, &question->example, target, host);
    if (question->point->symbols == exploration->favoured ||
        (exploration->follows_one_run && is_known_in_full(context, own)))
        own->made =
            specialize_for_class(context, region, &question->example, own->made, target, host);
    if (exploration->adopt) exploration->adopt(context, exploration, own);
}

/* They do not point into the program, which an error does not keep. */
static void keep_guards(Context *context, Case *own, const Program *program, const Point *point) {
    Program bare = program ? *program : (Program){NEW(context, Ir), given_count(own)};
    Context *before = bare.ir->context;
    bare.ir->context = context;
    bare.buffers.count = 0;
    PlanBuilder builder = plan_start(&bare);
    if (own->made.compiled.plan && !own->error) plan_exit(&builder, &bare);
    bare.ir->context = before;
    own->guards = builder.plan;
    EACH(reading, bare.readings) PUSH(context, own->reads, element_read(context, reading));
    own->example = NEW_ARRAY(context, int64_t, own->guards->registers.count);
    own->scratch = NEW_ARRAY(context, Range, own->guards->registers.count);
    load_point(own, point, own->example);
    compute_registers(own->guards, own->example);
}

static void keep_trial(Context *context, void *state) {
    Question *question = state;
    Case *trial = NEW(context, Case);
    trial->owner = question->own->owner;
    keep_guards(context, trial, question->example.program, question->point);
    trial->refusal = plan_refusal(trial->guards, trial->example, NULL);
    PUSH(context, question->trials, trial);
}

static void note_trial(Context *context, Example *example) {
    Question *question = (Question *)example;
    raise_unless_ok(context, context_run(question->lasting, context->error, keep_trial, question));
}

static bool is_fault_of_model(ow_status status) {
    return status != OW_ERR_MEMORY && status != OW_ERR_FILE && status != OW_ERR_DEVICE &&
           status != OW_ERR_COMPILER;
}

static void keep_case(Context *context, void *state) {
    Question *question = state;
    Case *own = question->own;
    keep_guards(context, own, own->error ? question->example.program : own->made.compiled.program,
                question->point);
}

/* Which route leads to an error does not matter. */
static Route resolve(Context *context, Exploration *exploration, Explored *explored,
                     const Point *point) {
    Case *own = NEW(context, Case);
    ow_error *error = NEW(context, ow_error);
    own->owner = explored;
    Question question = {
        {point->symbols, read_point, .note_trial = exploration->follows_routes ? note_trial : NULL},
        exploration,
        point,
        own,
        context->arena};
    Arena arena = {0};
    ow_status status = context_run(&arena, error, ask, &question);
    if (status != OW_OK) own->error = error;
    if (status == OW_OK || is_fault_of_model(status))
        status = context_run(context->arena, context->error, keep_case, &question);
    else
        *context->error = *error;
    if (own->error) {
        own->made = (Specialized){0};
        question.trials.count = 0;
        own->culprit = question.example.culprit;
        arena_free(&arena);
    } else {
        exploration->kept_bytes += arena.total + arena.adopted;
        arena_adopt(context->arena, &arena);
        own->made.compiled.program->ir->context = context;
    }
    raise_unless_ok(context, status);
    return (Route){question.trials, own};
}

static bool have_same_items(const void *left, int left_count, const void *right, int right_count,
                            size_t bytes) {
    return left_count == right_count &&
           (!left_count || memcmp(left, right, bytes * (size_t)left_count) == 0);
}

static bool are_same_variant(const Case *one, const Case *other) {
    const Plan *left = one->guards, *right = other->guards;
    return !one->error && !other->error &&
           have_same_items(one->made.hints, given_count(one), other->made.hints, given_count(other),
                           sizeof(int64_t)) &&
           have_same_items(left->registers.items, left->registers.count, right->registers.items,
                           right->registers.count, sizeof(int64_t)) &&
           have_same_items(left->instructions.items, left->instructions.count,
                           right->instructions.items, right->instructions.count,
                           sizeof(Instruction));
}

static int64_t usual_size(int symbol) {
    return USUAL + (int64_t)SPACING * symbol;
}

/* No model is written for the usual values, so a variant for one of them alone is one of many. */
static void note_pins(Context *context, Exploration *exploration, const Case *own) {
    Explored *explored = own->owner;
    const Range *ranges = ranges_of_case(context, own, explored->ranges);
    for (int symbol = 0; ranges && symbol < own->guards->symbol_count; symbol++) {
        const Element *read = read_of(own, symbol);
        if (ranges[symbol].least != ranges[symbol].most) continue;
        if (read) {
            explored->is_partial |= read->type != OW_BOOL &&
                                    ranges[symbol].least == usual_value(read) &&
                                    !find_fed_value(explored, read, &(int64_t){0});
        } else if (ranges[symbol].least == usual_size(symbol) &&
                   explored->ranges[symbol].least < explored->ranges[symbol].most) {
            explored->is_partial = true;
            if (explored->number) continue;
            exploration->pinned = explored->names[symbol];
            explored->ranges[symbol] = ranges[symbol];
        }
    }
}

/* With its first variant, the first region needs no more seeds. For one run, that settles its
 * sizes, and any region gives up the wider search from its errors. */
static void settle_region(const Exploration *exploration, const Case *own) {
    Explored *explored = own->owner;
    if (!explored->number) explored->next_seed = explored->seeds.count;
    if (!exploration->follows_one_run) return;
    for (int i = 0; !explored->number && i < given_count(own); i++)
        explored->ranges[i] = (Range){own->example[i], own->example[i]};
    EACH(other, explored->cases) {
        (*other)->has_neighbours = *other != own;
        (*other)->neighbours.count = 0;
    }
}

/* False if the region has no more to find. */
static bool add_case(Context *context, Exploration *exploration, Explored *explored) {
    Point point;
    raise_unless_ok(context, check_interruption(context->error));
    if (!next_point(context, exploration, explored, &point)) return false;
    if (explored->variant_count == MOST_VARIANTS || exploration->variant_count == MOST_IN_ALL ||
        (explored->variant_count && exploration->kept_bytes > most_bytes) ||
        explored->routes.count - explored->variant_count == MOST_OTHERS) {
        explored->is_partial = true;
        return false;
    }
    Route route = resolve(context, exploration, explored, &point);
    Case *own = route.end;
    PUSH(context, explored->routes, route);
    EACH(other, explored->cases)
        if (are_same_variant(own, *other)) return true;
    PUSH(context, explored->cases, own);
    if (own->error) return true;
    if (!explored->variant_count++) settle_region(exploration, own);
    exploration->variant_count++;
    note_pins(context, exploration, own);
    follow_call(context, exploration, own);
    return true;
}

/* ---- The whole ---- */

/* If the usual sizes fail, the model most likely wants some of them equal, or round. */
static void add_first_seeds(Context *context, Explored *explored) {
    for (int kind = 0; kind < 3; kind++) {
        int64_t *symbols = NEW_ARRAY(context, int64_t, explored->region->sizes.count);
        for (int i = 0; i < explored->region->sizes.count; i++)
            symbols[i] = clamped(kind == 2 ? ROUND : usual_size(kind ? 0 : i), explored->ranges[i]);
        PUSH(context, explored->seeds, (Point){symbols});
    }
}

/* The first case, if all end in errors. */
static const Case *failure_of(const Explored *explored) {
    EACH(own, explored->cases)
        if (!(*own)->error) return NULL;
    return explored->cases.count ? explored->cases.items[0] : NULL;
}

static void spread_errors(const Exploration *exploration) {
    for (bool has_spread = true; has_spread;) {
        has_spread = false;
        EACH(explored, exploration->regions) {
            EACH(own, (*explored)->cases) {
                const Case *failure = (*own)->callee ? failure_of((*own)->callee) : NULL;
                if (!failure || (*own)->error) continue;
                (*own)->error = failure->error;
                (*own)->culprit = failure->culprit;
                has_spread = true;
            }
        }
    }
}

static void find_cases(Context *context, Exploration *exploration) {
    for (bool has_found = true; has_found;) {
        has_found = false;
        for (int i = 0; i < exploration->regions.count; i++)
            has_found |= add_case(context, exploration, exploration->regions.items[i]);
    }
}

/* Its calls have a general variant already, so it has no route and no neighbours. */
static void add_favoured(Context *context, Exploration *exploration, Explored *first) {
    Case *own = resolve(context, exploration, first, &(Point){exploration->favoured}).end;
    if (!own->made.is_for_class) return;
    own->has_neighbours = true;
    PUSH(context, first->cases, own);
    follow_call(context, exploration, own);
    find_cases(context, exploration);
}

void explore(Context *context, Exploration *exploration) {
    Explored *first = add_region(context, exploration, exploration->first, exploration->ranges,
                                 exploration->feeds);
    add_first_seeds(context, first);
    find_cases(context, exploration);
    if (exploration->favoured) add_favoured(context, exploration, first);
    spread_errors(exploration);
    const Case *failure = failure_of(first);
    if (!failure) return;
    exploration->culprit = failure->culprit;
    raise_error(context, failure->error->status, "%s", failure->error->message);
}

static void explore_all(Context *context, void *exploration) {
    explore(context, exploration);
}

/* A class hands its constants on, so its callee is a region that no general variant calls. */
static void ask_for_class(Context *context, void *state) {
    const Question *question = state;
    ask(context, state);
    Region *callee = plan_last_step(question->own->made.compiled.plan)->callee;
    EACH(known, question->exploration->regions)
        if ((*known)->region == callee) return;
    if (!callee) return;
    Exploration *exploration = question->exploration, outer = *exploration;
    *exploration =
        (Exploration){callee,
                      .feeds = NEW_ARRAY(context, const ow_tensor *, callee->operand_count),
                      .target = outer.target,
                      .host = outer.host,
                      .follows_routes = outer.follows_routes,
                      .adopt = outer.adopt};
    ow_status status = context_run(context->arena, context->error, explore_all, exploration);
    *exploration = outer;
    raise_unless_ok(context, status);
}

static void adopt_classes_of(Context *context, Exploration *exploration, const Case *general) {
    const Range *ranges = ranges_of_case(context, general, general->owner->ranges);
    if (!ranges) return;
    int64_t *least = NEW_ARRAY(context, int64_t, given_count(general)),
            *most = NEW_ARRAY(context, int64_t, given_count(general));
    for (int i = 0; i < given_count(general); i++) {
        least[i] = ranges[i].least;
        most[i] = ranges[i].most;
    }
    ClassList classes =
        list_classes(context, general->made.compiled.plan, general->made.registers, least, most);
    EACH(item, classes) {
        Point point = point_at(context, general, item->symbols);
        Question question = {{point.symbols, read_point, &item->size_class},
                             exploration,
                             &point,
                             &(Case){general->owner}};
        Arena arena = {0};
        ow_status status = context_run(&arena, context->error, ask_for_class, &question);
        arena_free(&arena);
        if (!is_fault_of_model(status)) pass_on(context, status);
    }
}

void adopt_classes(Context *context, Exploration *exploration) {
    EACH(explored, exploration->regions)
        EACH(own, (*explored)->cases)
            if (!(*own)->error) adopt_classes_of(context, exploration, *own);
}

void require_free_sizes(Context *context, const Exploration *exploration) {
    if (exploration->pinned)
        raise_error(context, OW_ERR_UNSUPPORTED,
                    "%s cannot stay free, as the code depends on its value; give %s=NUMBER",
                    exploration->pinned, exploration->pinned);
}
