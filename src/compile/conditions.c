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

enum { SAMPLES = 2048, MOST_VISITS = 256, LONGEST_FORMULA = 400 };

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

static int given_count(const Case *own) {
    return own->owner->region->sizes.count;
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

/* Small distances from an end of the range are as likely as large ones. */
static int64_t draw_from(Range range, uint64_t *state) {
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

static bool refuses(const Explored *explored, const Range *given) {
    EACH(own, explored->cases) {
        open_ranges(*own, given, (*own)->scratch);
        if (!(*own)->error && may_pass(*own)) return false;
    }
    return true;
}

/* Whether some sizes within the ranges have no variant, whatever is read. */
static bool has_gap(Context *context, const Explored *explored, const Range *ranges) {
    int count = explored->region->sizes.count;
    Range *point = NEW_ARRAY(context, Range, count);
    uint64_t state = 0;
    for (int sample = 0; sample < explored->cases.count + SAMPLES; sample++) {
        for (int i = 0; i < count; i++) {
            int64_t value =
                sample < explored->cases.count ? explored->cases.items[sample]->example[i] : -1;
            if (value < ranges[i].least || value > ranges[i].most)
                value = draw_from(ranges[i], &state);
            point[i] = (Range){value, value};
        }
        if (refuses(explored, point)) return true;
    }
    return false;
}

/* ---- Text ---- */

typedef enum Precedence { OF_SUM, OF_PRODUCT, OF_ATOM } Precedence;

static const Instruction *maker_of(const Plan *plan, int position) {
    EACH(step, plan->instructions)
        if (step->opcode == OPCODE_COMPUTE && step->target == position) return step;
    return NULL;
}

/* The register's value if it is a constant, and else 0. */
static int64_t constant_in(const Plan *plan, int position) {
    return plan->registers.items[position];
}

static bool has_minus(const Plan *plan, int position) {
    const Instruction *step = maker_of(plan, position);
    if (step) return step->kind == SIZE_MUL && has_minus(plan, step->left);
    return constant_in(plan, position) < 0 && constant_in(plan, position) != INT64_MIN;
}

static void add_symbol(Text *text, const Case *own, int symbol) {
    if (symbol < given_count(own)) {
        text_add(text, "%s", own->owner->names[symbol]);
        return;
    }
    const Element *read = &own->reads.items[symbol - given_count(own)];
    text_add(text, "%s%s", read->is_negated ? "-" : "", read->name);
}

/* If it `drops_minus`, it is one that has_minus(). */
static void add_formula(Text *text, const Case *own, int position, Precedence around,
                        bool drops_minus) {
    const Plan *plan = own->guards;
    const Instruction *step = maker_of(plan, position);
    if (text->length > LONGEST_FORMULA) {
        text_add(text, "...");
    } else if (position < plan->symbol_count) {
        add_symbol(text, own, position);
    } else if (!step) {
        text_add(text, "%" PRId64, constant_in(plan, position) * (drops_minus ? -1 : 1));
    } else if (step->kind == SIZE_MUL && constant_in(plan, step->left) == (drops_minus ? -1 : 1)) {
        add_formula(text, own, step->right, around == OF_SUM ? OF_PRODUCT : around, false);
    } else if (step->kind == SIZE_MINIMUM || step->kind == SIZE_MAXIMUM) {
        text_add(text, step->kind == SIZE_MINIMUM ? "min(" : "max(");
        add_formula(text, own, step->left, OF_SUM, false);
        text_add(text, ", ");
        add_formula(text, own, step->right, OF_SUM, false);
        text_add(text, ")");
    } else {
        static const char *const signs[] = {
            [SIZE_DIV] = " / ", [SIZE_MOD] = " % ", [SIZE_ADD] = " + ", [SIZE_MUL] = " * "};
        bool is_sum = step->kind == SIZE_ADD, swaps = is_sum && has_minus(plan, step->left);
        int left = swaps ? step->right : step->left, right = swaps ? step->left : step->right;
        bool subtracts = is_sum && has_minus(plan, right);
        Precedence precedence = is_sum ? OF_SUM : OF_PRODUCT;
        text_add(text, "%s", precedence < around ? "(" : "");
        add_formula(text, own, left, precedence, drops_minus);
        text_add(text, "%s", subtracts ? " - " : signs[step->kind]);
        add_formula(text, own, right, is_sum ? OF_PRODUCT : OF_ATOM, subtracts);
        text_add(text, "%s", precedence < around ? ")" : "");
    }
}

static const char *formula_of_register(Context *context, const Case *own, int position) {
    Text text = text_new(context);
    add_formula(&text, own, position, OF_SUM, false);
    return text.bytes;
}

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
    static const char *const signs[] = {"==", "!=", "<", "<="};
    const Plan *plan = own->guards;
    Range *ranges = ranges_of_case(context, own, given);
    if (!ranges) return (Conditions){own, .text = ""};
    Range *open = NEW_ARRAY(context, Range, plan->symbol_count);
    open_ranges(own, given, open);
    Text text = text_new(context), relations = text_new(context);
    for (int i = 0; i < plan->symbol_count; i++)
        if (ranges[i].least > open[i].least ||
            (ranges[i].most < open[i].most && ranges[i].most < ENDLESS))
            text_add(&text, ", %s", describe_symbol(context, own, i, ranges[i]));
    const bool *tells = find_telling_guards(context, own, ranges);
    EACH(step, plan->instructions)
        if (tells[step - plan->instructions.items])
            text_add(&relations, ", %s %s %s", formula_of_register(context, own, step->left),
                     signs[step->relation], formula_of_register(context, own, step->right));
    text_add(&text, "%s", relations.bytes);
    return (Conditions){own, ranges, relations.bytes, text.bytes + (text.length ? 2 : 0)};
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

const char *describe_callee(Context *context, const Case *own) {
    IntList sizes = plan_last_step(own->guards)->sizes;
    Text text = text_new(context);
    text_add(&text, "region %d", own->callee->number);
    for (int i = 0, count = 0; i < sizes.count; i++) {
        const char *formula = formula_of_register(context, own, sizes.items[i]);
        if (!same_text(formula, own->callee->names[i]))
            text_add(&text, "%s %s = %s", count++ ? "," : " with", own->callee->names[i], formula);
    }
    return text.bytes;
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
        if (!ranges || (!explored->is_partial && !has_gap(context, explored, ranges))) continue;
        const char *lines = list_conditions(context, explored, ranges);
        if (!*lines && !explored->is_partial) continue;
        if (explored->number) text_add(&text, "in region %d, ", explored->number);
        text_add(&text, "only where one of these holds%s:\n%s",
                 explored->is_partial ? ", though the model may take more" : "", lines);
    }
    return text.bytes;
}
