/* Accesses whose lanes are a few elements apart, as whole vectors and shuffles. */
#include "backend/cpu/emitter.h"
#include "backend/nest/tiling.h"

enum { MOST_LANES = 64 };

/* Gives lane i the element picks[i] of the `sources` in a row, taking in one source at a time. */
static const char *shuffled(Emitter *emitter, int width, const char *const *sources,
                            const int *picks) {
    int lanes = emitter->vector_bytes / width, places[MOST_LANES];
    const char *merged = sources[picks[0] / lanes];
    for (int lane = 0; lane < lanes; lane++) places[lane] = picks[lane] % lanes;
    for (int source = 0; source < MOST_CHANNELS; source++) {
        Text list = text_new(emitter->context);
        bool is_needed = false;
        for (int lane = 0; lane < lanes; lane++) {
            bool is_new = picks[lane] / lanes == source && source != picks[0] / lanes;
            text_add(&list, ", %d", is_new ? lanes + picks[lane] % lanes : places[lane]);
            is_needed |= is_new;
        }
        if (!is_needed) continue;
        Value value = new_value(emitter, integer_type(width, false), width, true);
        const char *type = vector_type(value);
        define_part(emitter, value, 0,
                    FORMAT(emitter, "SHUFFLE((%s)%s, (%s)%s%s)", type, merged, type,
                           sources[source], list.bytes));
        merged = part_name(emitter, value, 0);
        for (int lane = 0; lane < lanes; lane++) places[lane] = lane;
    }
    return merged;
}

/* The last load starts early, so as to end with the last element needed. */
const char *load_strided(Emitter *emitter, const char *address, int width, int step) {
    int lanes = emitter->vector_bytes / width, picks[MOST_LANES] = {0};
    int last_start = (lanes - 1) * step + 1 - lanes, last = (last_start + lanes - 1) / lanes;
    const char *sources[MOST_CHANNELS] = {0};
    for (int source = 0; source <= last; source++)
        sources[source] = FORMAT(emitter, "load_vector(%s + %d)", address,
                                 (source < last ? source * lanes : last_start) * width);
    for (int lane = 0; lane < lanes; lane++) {
        int element = lane * step;
        picks[lane] = element < last * lanes ? element : last * lanes + element - last_start;
    }
    return shuffled(emitter, width, sources, picks);
}

Value interleave_values(Emitter *emitter, const Value *channels, int count) {
    int width = channels[0].width, lanes = emitter->vector_bytes / width;
    Value all = new_value(emitter, channels[0].type, width, false);
    all.parts *= count;
    for (int part = 0; part < all.parts; part++) {
        const char *sources[MOST_CHANNELS] = {0};
        int picks[MOST_LANES] = {0};
        for (int channel = 0; channel < count; channel++)
            sources[channel] = part_name(emitter, channels[channel], part / count);
        for (int lane = 0; lane < lanes; lane++) {
            int position = part % count * lanes + lane;
            picks[lane] = position % count * lanes + position / count;
        }
        define_part(emitter, all, part, shuffled(emitter, width, sources, picks));
    }
    return all;
}
