#include "lang/tile_limits.h"

#include "base/text.h"

#include <inttypes.h>

enum { HIGHEST_VALUE = 1 << 24 };

const char *tile_key_name(TileKey key) {
    static const char *const names[] = {"min", "max", "multiple", "priority"};
    return names[key];
}

TileKey tile_key_named(const char *name) {
    TileKey key = TILE_MIN;
    while (key < TILE_KEY_COUNT && !same_text(tile_key_name(key), name)) key++;
    return key;
}

TileLimits *tile_limits_of(Context *context, Table *table, const void *tensor, int64_t dimension) {
    int64_t key[] = {(intptr_t)tensor, dimension};
    const void **slot = table_slot(context, table, key, sizeof key);
    if (!*slot) *slot = NEW(context, TileLimits);
    return (TileLimits *)*slot;
}

static int64_t common_divisor(int64_t left, int64_t right) {
    return right ? common_divisor(right, left % right) : left;
}

static int64_t stricter(TileKey key, int64_t old, int64_t value) {
    if (key == TILE_MULTIPLE) return old / common_divisor(old, value) * value;
    return (key == TILE_MIN) == (old > value) ? old : value;
}

static const char *find_contradiction(Context *context, const TileLimits *limits) {
    int64_t least = tile_limit_or(limits, TILE_MIN, 1);
    int64_t most = tile_limit_or(limits, TILE_MAX, HIGHEST_VALUE);
    int64_t multiple = tile_limit_or(limits, TILE_MULTIPLE, 1);
    if (least > most)
        return format_text(context, "min = %" PRId64 " contradicts max = %" PRId64, least, most);
    if (most / multiple * multiple >= least) return NULL;
    return format_text(context,
                       "the limits contradict each other: no multiple of %" PRId64
                       " lies between min = %" PRId64 " and max = %" PRId64,
                       multiple, least, most);
}

const char *add_tile_limit(Context *context, TileLimits *limits, TileKey key, int64_t value) {
    int lowest = key == TILE_PRIORITY ? -HIGHEST_VALUE : 1;
    if (value < lowest || value > HIGHEST_VALUE)
        return format_text(context, "%s must be from %d to %d, not %" PRId64, tile_key_name(key),
                           lowest, HIGHEST_VALUE, value);
    int64_t old = tile_limit_or(limits, key, value);
    if (key == TILE_PRIORITY && old != value)
        return format_text(context, "priority = %" PRId64 " contradicts priority = %" PRId64, value,
                           old);
    limits->values[key] = stricter(key, old, value);
    limits->is_set[key] = true;
    return find_contradiction(context, limits);
}
