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
 * A callee is tried only within the ranges that its callers can hand to it, and under the guards
 * that they all have. The regions take turns, so that what the bounds leave out is what lies
 * farthest from the usual call. */
#include "compile/explore.h"

#include "base/progress.h"

#include <inttypes.h>
#include <string.h>

/* For a region: its variants, and its errors and further routes. Then all variants. */
enum { MOST_VARIANTS = 64, MOST_OTHERS = 256, MOST_IN_ALL = 1024 };
/* Of the programs that it keeps. Past this, a region gets only its first variant. */
static const size_t most_bytes = (size_t)3 << 30;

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

static Explored *find_region(const Exploration *exploration, const Region *region) {
    EACH(known, exploration->regions)
        if ((*known)->region == region) return *known;
    return NULL;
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
    bool is_new_caller = !own->callee;
    if (is_new_caller) {
        own->callee = find_region(exploration, call->callee);
        if (!own->callee)
            own->callee = add_region(context, exploration, call->callee, ranges, feeds);
        PUSH(context, own->callee->callers, own);
    }
    int64_t *symbols = NEW_ARRAY(context, int64_t, call->sizes.count);
    for (int i = 0; i < call->sizes.count; i++) symbols[i] = own->example[call->sizes.items[i]];
    bool is_news = add_seed(context, own->callee, symbols) && exploration->follows_one_run;
    is_news |= widen(own->callee, ranges, feeds);
    if (!is_new_caller && !is_news) return;
    EACH(route, own->callee->routes)
        EACH(trial, route->trials) (*trial)->has_neighbours = false;
    EACH(other, own->callee->cases) {
        (*other)->has_neighbours = false;
        if (is_news) follow_call(context, exploration, *other);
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
    if (own->error) return;
    own->made.hints =
        duplicate(context, own->made.hints, sizeof(int64_t) * (size_t)given_count(own));
}

/* Which route leads to an error does not matter. */
static Route resolve(Context *context, Exploration *exploration, Explored *explored,
                     const Point *point) {
    Case *own = NEW(context, Case);
    ow_error *error = NEW(context, ow_error);
    own->owner = explored;
    Question question = {
        {point->symbols, read_point, .note_trial = exploration->warms ? note_trial : NULL},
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
    } else if (exploration->warms) {
        own->made = (Specialized){.hints = own->made.hints};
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

bool has_guesses(const Case *own) {
    EACH(read, own->reads)
        if (is_guessed(own->owner, read)) return true;
    return false;
}

/* In one run, an error after a guess may be the guess's fault, and goes no further back. */
static void spread_errors(const Exploration *exploration) {
    for (bool has_spread = true; has_spread;) {
        has_spread = false;
        EACH(explored, exploration->regions) {
            EACH(own, (*explored)->cases) {
                const Case *failure = (*own)->callee ? failure_of((*own)->callee) : NULL;
                if (!failure || (*own)->error ||
                    (exploration->follows_one_run && has_guesses(*own)))
                    continue;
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

static void explore_callee(Context *context, void *state) {
    const Question *question = state;
    keep_case(context, state);
    follow_call(context, question->exploration, question->own);
    find_cases(context, question->exploration);
}

/* A class hands its constants on, so its callee is a region that no general variant calls. */
static void ask_for_class(Context *context, void *state) {
    const Question *question = state;
    ask(context, state);
    Region *callee = plan_last_step(question->own->made.compiled.plan)->callee;
    Exploration *exploration = question->exploration, outer = *exploration;
    if (!callee || find_region(exploration, callee)) return;
    *exploration = (Exploration){callee, .target = outer.target, .host = outer.host,
                                 .warms = outer.warms, .adopt = outer.adopt};
    ow_status status = context_run(context->arena, context->error, explore_callee, state);
    *exploration = outer;
    raise_unless_ok(context, status);
}

/* The general plan is made again, for its risks. */
static void adopt_classes_of(Context *context, void *state) {
    Exploration *exploration = ((Question *)state)->exploration;
    const Case *general = ((Question *)state)->own;
    const Range *ranges = ranges_of_case(context, general, general->owner->ranges);
    if (!ranges) return;
    int64_t *least = NEW_ARRAY(context, int64_t, given_count(general)),
            *most = NEW_ARRAY(context, int64_t, given_count(general));
    for (int i = 0; i < given_count(general); i++) {
        least[i] = ranges[i].least;
        most[i] = ranges[i].most;
    }
    Specialized made =
        specialize(context, general->owner->region, state, exploration->target, exploration->host);
    ClassList classes = list_classes(context, made.compiled.plan, made.registers, least, most);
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
    EACH(explored, exploration->regions) {
        EACH(own, (*explored)->cases) {
            if ((*own)->error) continue;
            Point point = point_at(context, *own, (*own)->example);
            Question question = {{point.symbols, read_point}, exploration, &point, *own};
            Arena arena = {0};
            ow_status status = context_run(&arena, context->error, adopt_classes_of, &question);
            arena_free(&arena);
            raise_unless_ok(context, status);
        }
    }
}

void require_free_sizes(Context *context, const Exploration *exploration) {
    if (exploration->pinned)
        raise_error(context, OW_ERR_UNSUPPORTED,
                    "%s cannot stay free, as the code depends on its value; give %s=NUMBER",
                    exploration->pinned, exploration->pinned);
}
