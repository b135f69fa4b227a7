/* What the guards of a case come to, as ranges and as text.
 *
 * The guards are evaluated on intervals. A range is narrowed by cutting off the largest piece, at
 * each end, in which some guard cannot hold. A guard that the ranges do not imply is spelt out.
 *
 *     0 < n, min(n, 512) == n, (n - 1) / 2 < m    ->    n from 1 to 512, m from 1 on,
 *                                                       (n - 1) / 2 < m */
#include "compile/explore.h"

#include <inttypes.h>
#include <string.h>

enum { SAMPLES = 2048, MOST_VISITS = 256 };

/* ---- Intervals ---- */

static int64_t saturated(SizeKind kind, int64_t left, int64_t right) {
    int64_t result;
    if (size_compute(kind, left, right, &result)) return result;
    return (kind == SIZE_ADD ? left < 0 : (left < 0) != (right < 0)) ? INT64_MIN : INT64_MAX;
}

static bool is_single(Range range) {
    return range.least == range.most;
}

static Range compute_range(SizeKind kind, Range left, Range right) {
    if (!is_single(left) || !is_single(right)) {
        if (kind == SIZE_DIV && right.least <= 0 && right.most >= 0) return ANY_NUMBER;
        if (kind == SIZE_MOD && right.least <= 0) return ANY_NUMBER;
        if (kind == SIZE_MOD && (!is_single(right) || floor_divide(left.least, right.least) !=
                                                          floor_divide(left.most, right.least)))
            return (Range){0, right.most - 1};
    }
    Range range = {INT64_MAX, INT64_MIN};
    for (int corner = 0; corner < 4; corner++) {
        int64_t value = saturated(kind, corner & 1 ? left.most : left.least,
                                  corner & 2 ? right.most : right.least);
        if (value < range.least) range.least = value;
        if (value > range.most) range.most = value;
    }
    return range;
}

static bool may_hold(Range left, Relation relation, Range right) {
    if (relation == IS_EQUAL) return left.least <= right.most && right.least <= left.most;
    if (relation == IS_NOT_EQUAL)
        return !is_single(left) || !is_single(right) || left.least != right.least;
    return relation_holds(left.least, relation, right.most);
}

/* The symbols are in the case's scratch, and the other registers go there. */
static bool may_pass(const Case *own) {
    const Plan *plan = own->guards;
    Range *registers = own->scratch;
    for (int i = plan->symbol_count; i < plan->registers.count; i++)
        registers[i] = (Range){plan->registers.items[i], plan->registers.items[i]};
    EACH(step, plan->instructions) {
        if (step->opcode == OPCODE_COMPUTE)
            registers[step->target] =
                compute_range(step->kind, registers[step->left], registers[step->right]);
        if (step->opcode == OPCODE_GUARD &&
            !may_hold(registers[step->left], step->relation, registers[step->right]))
            return false;
    }
    return true;
}

/* All symbols of the case. Without `given`, feeds count as unknown too. */
static void open_ranges(const Case *own, const Range *given, Range *ranges) {
    for (int i = 0; i < given_count(own); i++) *ranges++ = given ? given[i] : ANY_SIZE;
    EACH(read, own->reads) {
        int64_t value;
        *ranges = ANY_NUMBER;
        if (given && find_fed_value(own->owner, read, &value))
            ranges->least = ranges->most = read->is_negated ? (int64_t)(0 - (Bits)value) : value;
        ranges++;
    }
}

typedef bool Possible(const void *subject, const Range *ranges);

static void narrow(Range *ranges, int count, Possible *is_possible, const void *subject) {
    for (int round = 0; round < 4 * count;
         round++) { /* each end twice, as one may tell on another */
        Range *range = &ranges[round / 2 % count], whole = *range;
        bool is_top = round % 2;
        int64_t *moving = is_top ? &range->least : &range->most;
        int64_t outer = is_top ? whole.most : whole.least, inner = *moving;
        for (*moving = outer; outer != inner;) {
            if (is_possible(subject, ranges))
                inner = *moving;
            else
                outer = is_top ? *moving - 1 : *moving + 1;
            Bits half = (is_top ? (Bits)outer - (Bits)inner : (Bits)inner - (Bits)outer) / 2;
            *moving = (int64_t)(is_top ? (Bits)outer - half : (Bits)outer + half);
        }
        *range = is_top ? (Range){whole.least, outer} : (Range){outer, whole.most};
    }
}

static bool may_take(const void *subject, const Range *ranges) {
    const Case *own = subject;
    for (int i = 0; i < own->guards->symbol_count; i++) own->scratch[i] = ranges[i];
    return may_pass(own);
}

Range *ranges_of_case(Context *context, const Case *own, const Range *given) {
    Range *ranges = NEW_ARRAY(context, Range, own->guards->symbol_count);
    open_ranges(own, given, ranges);
    if (!may_take(own, ranges)) return NULL;
    narrow(ranges, own->guards->symbol_count, may_take, own);
    return ranges;
}

/* After may_pass(). */
static void hand_on(const Case *own, Range *ranges) {
    EACH(position, plan_last_step(own->guards)->sizes) {
        *ranges = own->scratch[*position];
        if (ranges->least < 0) ranges->least = 0;
        ranges++;
    }
}

Range *ranges_handed_on(Context *context, const Case *own, const Range *given) {
    int count = plan_last_step(own->guards)->sizes.count;
    const Range *own_ranges = ranges_of_case(context, own, given);
    Range *ranges = NEW_ARRAY(context, Range, count);
    for (int i = 0; i < count; i++) ranges[i] = ANY_SIZE;
    if (own_ranges && may_take(own, own_ranges)) hand_on(own, ranges);
    return ranges;
}

typedef struct Search {
    Explored *first;
    Range **handed; /* by region */
    int *visits;
} Search;

/* A loop, or a search that takes too long, is taken to end well. */
static bool may_return(const Search *search, Explored *explored, const Range *given) {
    bool is_found = false;
    explored->is_entered = true;
    for (int i = 0; !is_found && i < explored->cases.count; i++) {
        const Case *own = explored->cases.items[i];
        open_ranges(own, given, own->scratch);
        if (own->error || !may_pass(own)) continue;
        is_found = !own->callee || own->callee->is_entered || ++*search->visits > MOST_VISITS;
        if (is_found) break;
        hand_on(own, search->handed[own->callee->number]);
        is_found = may_return(search, own->callee, search->handed[own->callee->number]);
    }
    explored->is_entered = false;
    return is_found;
}

static bool may_serve(const void *subject, const Range *ranges) {
    const Search *search = subject;
    *search->visits = 0;
    return may_return(search, search->first, ranges);
}

Range *served_ranges(Context *context, const Exploration *exploration) {
    Search search = {exploration->regions.items[0],
                     NEW_ARRAY(context, Range *, exploration->regions.count), NEW(context, int)};
    EACH(explored, exploration->regions)
        search.handed[(*explored)->number] =
            NEW_ARRAY(context, Range, (*explored)->region->sizes.count);
    int count = exploration->first->sizes.count;
    Range *ranges = NEW_ARRAY(context, Range, count);
    for (int i = 0; i < count; i++) ranges[i] = (Range){INT64_MAX, 0};
    EACH(own, search.first->cases) {
        const Range *own_ranges =
            (*own)->error ? NULL : ranges_of_case(context, *own, search.first->ranges);
        for (int i = 0; own_ranges && i < count; i++) {
            if (ranges[i].least > own_ranges[i].least) ranges[i].least = own_ranges[i].least;
            if (ranges[i].most < own_ranges[i].most) ranges[i].most = own_ranges[i].most;
        }
    }
    narrow(ranges, count, may_serve, &search);
    return ranges;
}

/* ---- Samples ---- */

int64_t draw_from(Range range, uint64_t *state) {
    *state = hash_bytes(state, sizeof *state, 1);
    Bits width = (Bits)range.most - (Bits)range.least;
    Bits distance = (*state >> 16) % (UINT64_C(1) << (*state % 16));
    if (distance > width) distance %= width + 1;
    bool is_from_top = range.most < ENDLESS && (*state & 256);
    return (int64_t)(is_from_top ? (Bits)range.most - distance : (Bits)range.least + distance);
}

/* By instruction: whether it is the first to refuse some call within the ranges. The samples are
 * the example with some of its symbols drawn, and those that are equal in it often stay so. */
static bool *find_telling_guards(Context *context, const Case *own, const Range *ranges) {
    const Plan *plan = own->guards;
    bool *tells = NEW_ARRAY(context, bool, plan->instructions.count);
    int64_t *registers = NEW_ARRAY(context, int64_t, plan->registers.count);
    uint64_t state = 0;
    for (int sample = 0; sample < SAMPLES; sample++) {
        for (int i = 0; i < plan->symbol_count; i++) {
            int64_t drawn = draw_from(ranges[i], &state);
            bool is_drawn = sample % 2 ? state & 512 : sample / 2 % plan->symbol_count == i;
            registers[i] = is_drawn ? drawn : own->example[i];
            for (int j = 0; sample % 3 == 0 && j < i; j++)
                if (own->example[j] == own->example[i] && registers[j] >= ranges[i].least &&
                    registers[j] <= ranges[i].most)
                    registers[i] = registers[j];
        }
        const Instruction *refusal = plan_refusal(plan, registers, NULL);
        if (refusal) tells[refusal - plan->instructions.items] = refusal->opcode == OPCODE_GUARD;
    }
    /* Samples seldom hit the one value that such a guard refuses. */
    may_take(own, ranges);
    EACH(step, plan->instructions)
        if (step->opcode == OPCODE_GUARD && step->relation == IS_NOT_EQUAL &&
            (step->left < plan->symbol_count || step->right < plan->symbol_count) &&
            may_hold(own->scratch[step->left], IS_EQUAL, own->scratch[step->right]))
            tells[step - plan->instructions.items] = true;
    return tells;
}

typedef struct Sample {
    const int64_t *sizes;
    bool is_served; /* by a variant, if what it reads is right */
} Sample;

typedef LIST(Sample) SampleList;

/* The registers of a case at those sizes, and the elements of its example. */
static int64_t *registers_at(const Case *own, const int64_t *sizes) {
    int64_t *registers = &own->scratch->least;
    for (int i = 0; i < own->guards->symbol_count; i++)
        registers[i] = i < given_count(own) ? sizes[i] : own->example[i];
    return registers;
}

/* The examples, and other calls within the ranges that the region's callers may make. */
static SampleList sample_calls(Context *context, const Explored *explored, const Range *ranges) {
    int count = explored->region->sizes.count;
    Range *point = NEW_ARRAY(context, Range, count);
    SampleList samples = {0};
    uint64_t state = 0;
    for (int sample = 0; sample < explored->cases.count + SAMPLES; sample++) {
        int64_t *sizes = NEW_ARRAY(context, int64_t, count);
        for (int i = 0; i < count; i++) {
            sizes[i] =
                sample < explored->cases.count ? explored->cases.items[sample]->example[i] : -1;
            if (sizes[i] != clamped(sizes[i], ranges[i])) sizes[i] = draw_from(ranges[i], &state);
            point[i] = (Range){sizes[i], sizes[i]};
        }
        bool is_served = false, is_possible = true;
        EACH(own, explored->cases) {
            open_ranges(*own, point, (*own)->scratch);
            is_served = is_served || (!(*own)->error && may_pass(*own));
        }
        EACH(own, explored->cases)
            is_possible =
                is_possible && (is_served || !find_unassured(*own, registers_at(*own, sizes)));
        if (is_possible) PUSH(context, samples, (Sample){sizes, is_served});
    }
    return samples;
}

static bool has_gap(SampleList samples) {
    EACH(sample, samples)
        if (!sample->is_served) return true;
    return false;
}

/* By instruction: guards of the case that alone tell the served calls from the others. NULL if it
 * has none such. */
static bool *find_deciding_guards(Context *context, const Case *own, SampleList samples) {
    const Plan *plan = own->guards;
    int count = plan->instructions.count;
    bool *is_optional = NEW_ARRAY(context, bool, count), *decides = NEW_ARRAY(context, bool, count);
    for (int round = 0; round < 2; round++) { /* the served calls, and then the others */
        EACH(sample, samples) {
            if (sample->is_served == round) continue;
            int64_t *registers = registers_at(own, sample->sizes);
            compute_registers(plan, registers);
            bool is_decided = false;
            for (int i = 0; !is_decided && i < count; i++) {
                const Instruction *guard = &plan->instructions.items[i];
                if (guard->opcode != OPCODE_GUARD || guard_passes(guard, registers)) continue;
                is_optional[i] |= sample->is_served;
                if (!is_optional[i]) is_decided = decides[i] = true;
            }
            if (!sample->is_served && !is_decided) return NULL;
        }
    }
    return decides;
}

/* ---- Text ---- */

const char *describe_range(Context *context, Range range) {
    if (is_single(range)) return format_text(context, "at %" PRId64, range.most);
    if (range.most >= ENDLESS) return format_text(context, "from %" PRId64 " on", range.least);
    if (range.least <= -ENDLESS) return format_text(context, "up to %" PRId64, range.most);
    return format_text(context, "from %" PRId64 " to %" PRId64, range.least, range.most);
}

static const char *describe_symbol(Context *context, const Case *own, int symbol, Range range) {
    if (symbol < given_count(own))
        return format_text(context, "%s %s", own->owner->names[symbol],
                           describe_range(context, range));
    const Element *read = &own->reads.items[symbol - given_count(own)];
    if (read->type == OW_BOOL)
        return format_text(context, "%s %s", read->name, range.most ? "true" : "false");
    if (type_is_float(read->type))
        return format_text(context, "%s at %s", read->name,
                           describe_number((Number){read->type, (Bits)range.most}).text);
    if (read->is_negated)
        range = (Range){saturated(SIZE_MUL, range.most, -1), saturated(SIZE_MUL, range.least, -1)};
    return format_text(context, "%s %s", read->name, describe_range(context, range));
}

/* What a case asks beyond some given ranges. */
typedef struct Conditions {
    const Case *own;
    const Range *ranges; /* NULL if it has no call there */
    const char *relations, *text;
} Conditions;

static Conditions conditions_of(Context *context, const Case *own, const Range *given) {
    const Plan *plan = own->guards;
    Range *ranges = ranges_of_case(context, own, given);
    if (!ranges) return (Conditions){own, .text = ""};
    Range *open = NEW_ARRAY(context, Range, plan->symbol_count);
    open_ranges(own, given, open);
    Text text = text_new(context);
    for (int i = 0; i < plan->symbol_count; i++)
        if (ranges[i].least > open[i].least ||
            (ranges[i].most < open[i].most && ranges[i].most < ENDLESS))
            text_add(&text, ", %s", describe_symbol(context, own, i, ranges[i]));
    const char *relations =
        describe_guards(context, own, find_telling_guards(context, own, ranges));
    text_add(&text, "%s", relations);
    return (Conditions){own, ranges, relations, text.bytes + (text.length ? 2 : 0)};
}

const char *describe_case(Context *context, const Case *own) {
    return conditions_of(context, own, NULL).text;
}

static bool implies(const Conditions *one, const Conditions *other) {
    ElementList reads = one->own->reads, other_reads = other->own->reads;
    bool holds = reads.count == other_reads.count &&
                 (!*other->relations || same_text(one->relations, other->relations));
    for (int i = 0; holds && i < reads.count; i++)
        holds = same_text(reads.items[i].name, other_reads.items[i].name) &&
                reads.items[i].is_negated == other_reads.items[i].is_negated;
    for (int i = 0; holds && i < one->own->guards->symbol_count; i++)
        holds = one->ranges[i].least >= other->ranges[i].least &&
                one->ranges[i].most <= other->ranges[i].most;
    return holds;
}

/* A line for each variant that adds something to the others. */
static const char *list_conditions(Context *context, const Explored *explored, const Range *given) {
    LIST(Conditions) all = {0};
    EACH(own, explored->cases) {
        Conditions conditions =
            (*own)->error ? (Conditions){0} : conditions_of(context, *own, given);
        if (conditions.ranges) PUSH(context, all, conditions);
    }
    Text lines = text_new(context);
    EACH(one, all) {
        bool is_new = true;
        EACH(other, all) is_new &= !implies(one, other) || (one <= other && implies(other, one));
        if (is_new) text_add(&lines, "    %s\n", *one->text ? one->text : "any");
    }
    return lines.bytes;
}

/* What all calls must meet and no more, if the guards of one variant say that. Else NULL. */
static const char *common_conditions(Context *context, const Explored *explored,
                                     SampleList samples) {
    EACH(own, explored->cases)
        if ((*own)->reads.count) return NULL;
    EACH(own, explored->cases) {
        const bool *decides = (*own)->error ? NULL : find_deciding_guards(context, *own, samples);
        if (decides) return describe_guards(context, *own, decides) + strlen(", ");
    }
    return NULL;
}

/* The region's own, but those of the model's sizes are no wider than what is served. */
static Range *ranges_in(Context *context, const Explored *explored, const Explored *first,
                        const Range *served) {
    int count = explored->region->sizes.count;
    Range *ranges = duplicate(context, explored->ranges, sizeof(Range) * (size_t)count);
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < first->region->sizes.count; j++) {
            if (!same_text(explored->names[i], first->names[j])) continue;
            if (ranges[i].least < served[j].least) ranges[i].least = served[j].least;
            if (ranges[i].most > served[j].most) ranges[i].most = served[j].most;
        }
        if (ranges[i].least > ranges[i].most) return NULL;
    }
    return ranges;
}

const char *describe_served(Context *context, const Exploration *exploration, const Range *served) {
    const Explored *first = exploration->regions.items[0];
    Text text = text_new(context);
    for (int i = 0; i < first->region->sizes.count; i++)
        text_add(&text, "%s: %s\n", first->names[i], describe_range(context, served[i]));
    EACH(item, exploration->regions) {
        const Explored *explored = *item;
        const Range *ranges = ranges_in(context, explored, first, served);
        if (!ranges) continue;
        SampleList samples = sample_calls(context, explored, ranges);
        if (!explored->is_partial && !has_gap(samples)) continue;
        const char *common =
            explored->is_partial ? NULL : common_conditions(context, explored, samples);
        const char *lines = common ? common : list_conditions(context, explored, ranges);
        if (!*lines && !explored->is_partial) continue;
        if (explored->number) text_add(&text, "in region %d, ", explored->number);
        if (common)
            text_add(&text, "only where %s\n", common);
        else
            text_add(&text, "only where one of these holds%s:\n%s",
                     explored->is_partial ? ", though the model may take more" : "", lines);
    }
    return text.bytes;
}
