/* The regions of a network and their variants, found ahead of time and with no run. `opweld build`
 * prints them as C, `opweld warm` compiles them, and explain describes them. */
#ifndef OW_COMPILE_EXPLORE_H
#define OW_COMPILE_EXPLORE_H

#include "compile/region.h"

typedef struct Range {
    int64_t least, most;
} Range;

/* No guard is looked for beyond this, and a range that gets here is said to have no end. */
enum { ENDLESS = 1 << 30 };

/* Sizes to start from. They are odd and different, so that no guard for a special size holds by
 * chance. */
enum { USUAL = 131, SPACING = 6, ROUND = 256 };

static inline int64_t clamped(int64_t value, Range range) {
    return value < range.least ? range.least : value > range.most ? range.most : value;
}

#define ANY_SIZE ((Range){0, INT64_MAX})
#define ANY_NUMBER ((Range){INT64_MIN, INT64_MAX})

/* An element of an operand that a plan reads. */
typedef struct Element {
    int slot;
    int64_t offset, value;
    ow_type type;
    const char *name; /* such as shape[1] */
    bool is_negated;  /* in its register */
    bool steers;      /* as in Reading */
} Element;

typedef LIST(Element) ElementList;

/* A call of a region. Elements that it does not list have usual values. */
typedef struct Point {
    const int64_t *symbols;
    ElementList elements;
} Point;

typedef LIST(Point) PointList;
typedef struct Explored Explored;

/* The calls of a region that pass the same guards. They have one variant, or end in one error. */
typedef struct Case {
    Explored *owner;
    const Plan *guards; /* a plan with no other step than a variant's last */
    ElementList reads;  /* the last symbols of that */
    int64_t *example;   /* its registers, for one call */
    Range *scratch;     /* as many */

    Specialized made; /* only its hints if it warms, and nothing if it is an error */
    Explored *callee;
    ow_error *error; /* its own, or that in which all its calls end; else NULL */
    const void *culprit;
    void *adopted; /* for Exploration.adopt */

    const Instruction *refusal; /* of its example, if it is a dropped trial */
    PointList neighbours;       /* still to be tried, the next one last */
    bool has_neighbours;
    const bool *is_assured; /* by instruction: a guard that every caller has too; or NULL */
} Case;

typedef LIST(Case *) CaseList;

/* How specialize() comes to a case. Calls take the same route if the same guards refuse them. */
typedef struct Route {
    CaseList trials; /* that were dropped; only their guards and examples are set */
    Case *end;
} Route;

struct Explored {
    Region *region;
    int number;
    const char **names;      /* of its symbols, each different */
    Range *ranges;           /* that hold all the symbols that it can be called with */
    const ow_tensor **feeds; /* by slot: the operand of the first region that it is, or NULL */
    bool *is_changing;       /* by symbol: it differs between the seeds, as a loop's counter does */
    CaseList cases, callers;
    LIST(Route) routes;
    int variant_count;
    bool is_partial; /* it has more variants than these */
    PointList seeds;
    int next_seed;
    bool is_entered; /* by a search through the calls */
};

/* The case's symbols that a caller gives. */
static inline int given_count(const Case *own) {
    return own->owner->region->sizes.count;
}

typedef struct Exploration {
    Region *first;
    const Range *ranges;     /* of its symbols; NULL for any sizes */
    const ow_tensor **feeds; /* its operands. Those with data on the host have only that value */
    const Target *target, *host;
    /* It finds only what one run may go through: it keeps the sizes of the first variant, and the
     * first values that serve of what is read, but takes each branch and leaves each loop. A call
     * that is known in full gets the variant for its class of sizes. */
    bool follows_one_run;
    /* It is for filling a cache. Variants may overlap, so it finds each that a first run would ask
     * for, not only enough of them to take all calls. It keeps no plan once that is adopted. */
    bool warms;
    /* NULL, or the symbols of a call that also gets the variant for its class of sizes. */
    const int64_t *favoured;
    /* NULL, or called with each variant. If it finds fault with the model, that is an error. */
    void (*adopt)(Context *, struct Exploration *, Case *);

    LIST(Explored *) regions;
    int variant_count;
    size_t kept_bytes;
    const char *pinned;  /* a size of which each value needs a variant of its own, or NULL */
    const void *culprit; /* after a failure, as in Example */
} Exploration;

/* ---- explore.c ---- */

/* Fails if all calls do, with the error of the most usual one. */
void explore(Context *context, Exploration *exploration);
/* Afterwards: calls `adopt` with the faster variants for classes of sizes, which are not kept. */
void adopt_classes(Context *context, Exploration *exploration);
/* Whether it reads an element that is_guessed(). */
bool has_guesses(const Case *own);
/* Fails if a size was pinned. */
void require_free_sizes(Context *context, const Exploration *exploration);

/* ---- neighbours.c ---- */

/* A call that no known case takes. False if there is none. */
bool next_point(Context *context, const Exploration *exploration, Explored *explored, Point *point);

/* From a point to the symbols of a case's registers, and back. */
void load_point(const Case *own, const Point *point, int64_t *registers);
Point point_at(Context *context, const Case *own, const int64_t *registers);
int64_t value_at(const Explored *explored, const Point *point, const Element *wanted);
int64_t usual_value(const Element *element);
/* The element that a symbol of the case stands for, or NULL. */
const Element *read_of(const Case *own, int symbol);

/* Whether the element is that of a feed with data. */
bool find_fed_value(const Explored *explored, const Element *element, int64_t *value);

/* Whether it is not fed and does not steer, so that following one run tries one value of it. */
bool is_guessed(const Explored *explored, const Element *element);

/* Fills the registers after the symbols, whatever the guards say. */
void compute_registers(const Plan *plan, int64_t *registers);
/* Does that, and returns an assured guard that fails, or NULL if the callers may make that call. */
const Instruction *find_unassured(const Case *own, int64_t *registers);

static inline bool guard_passes(const Instruction *guard, const int64_t *registers) {
    return relation_holds(registers[guard->left], guard->relation, registers[guard->right]);
}

/* ---- conditions.c ---- */

/* Ranges that hold the symbols of all the case's calls, with those that it reads, if the others are
 * within `given`. NULL if there is no such call. */
Range *ranges_of_case(Context *context, const Case *own, const Range *given);
/* Likewise, of the symbols that it hands to its callee. */
Range *ranges_handed_on(Context *context, const Case *own, const Range *given);
/* Of the first region's symbols: beyond these, every call ends in an error. */
Range *served_ranges(Context *context, const Exploration *exploration);

/* Small distances from an end of the range are as likely as large ones. */
int64_t draw_from(Range range, uint64_t *state);

/* "from 1 to 512" */
const char *describe_range(Context *context, Range range);
/* "n from 1 on, (n - 1) / 2 < m"; empty if it takes every call. */
const char *describe_case(Context *context, const Case *own);
/* A line for each range, and where those do not say it all, the conditions of the variants. */
const char *describe_served(Context *context, const Exploration *exploration, const Range *served);

/* ---- case_text.c ---- */

/* ", n <= m, n % 2 == 0", of the `chosen` instructions that its callers do not assure. */
const char *describe_guards(Context *context, const Case *own, const bool *chosen);
/* "region 2 with n = n + 1" */
const char *describe_callee(Context *context, const Case *own);

#endif
