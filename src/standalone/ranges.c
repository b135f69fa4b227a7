/* The values of each free size that a plan accepts, found by trying them. */
#include "onnx/lower/weld.h"

#include <inttypes.h>

/* Beyond these, a refusal is taken for an overflow. */
enum { LARGEST_LIMIT = 1 << 24, MOST_GAP = 1024 };

typedef struct Prober {
    const Plan *plan;
    int64_t *registers;
    int slot;
} Prober;

static bool accepts(const Prober *prober, int64_t value) {
    int64_t before = prober->registers[prober->slot];
    prober->registers[prober->slot] = value;
    bool holds = plan_accepts(prober->plan, prober->registers);
    prober->registers[prober->slot] = before;
    return holds;
}

/* Sizes that must be multiples of something have gaps between them. */
static int64_t next_accepted(const Prober *prober, int64_t from) {
    for (int64_t value = from; value < from + MOST_GAP; value++)
        if (accepts(prober, value)) return value;
    return 0;
}

static int64_t find_most(const Prober *prober, int64_t low) {
    int64_t high = LARGEST_LIMIT;
    if (next_accepted(prober, high)) return 0;
    while (high - low > 1) {
        int64_t middle = low + (high - low) / 2, found = next_accepted(prober, middle);
        if (found && found < high)
            low = found;
        else
            high = middle;
    }
    return low;
}

Range *find_ranges(Context *context, const Weld *weld, const Plan *plan) {
    SizeList symbols = weld->size_symbols;
    Range *ranges = NEW_ARRAY(context, Range, symbols.count);
    Prober prober = {plan, NEW_ARRAY(context, int64_t, plan->registers.count)};
    EACH(symbol, symbols) prober.registers[(*symbol)->slot] = (*symbol)->hint;
    for (prober.slot = 0; prober.slot < symbols.count; prober.slot++) {
        int64_t least = next_accepted(&prober, 1);
        if (least) prober.registers[prober.slot] = least;
        ranges[prober.slot].least = prober.registers[prober.slot];
    }
    for (prober.slot = 0; prober.slot < symbols.count; prober.slot++)
        ranges[prober.slot].most = find_most(&prober, ranges[prober.slot].least);
    return ranges;
}

const char *describe_range(Context *context, Range range) {
    if (range.most == range.least) return format_text(context, "at %" PRId64, range.most);
    if (!range.most) return format_text(context, "from %" PRId64 " on", range.least);
    return format_text(context, "from %" PRId64 " to %" PRId64, range.least, range.most);
}
