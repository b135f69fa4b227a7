/* What `tile` statements say of one dimension. The checker adds the literal values, so that most
 * contradictions are found in the text; lowering adds them all. */
#ifndef OW_LANG_TILE_LIMITS_H
#define OW_LANG_TILE_LIMITS_H

#include "base/table.h"

typedef enum TileKey { TILE_MIN, TILE_MAX, TILE_MULTIPLE, TILE_PRIORITY, TILE_KEY_COUNT } TileKey;

typedef struct TileLimits {
    bool is_set[TILE_KEY_COUNT];
    int64_t values[TILE_KEY_COUNT];
    int rule_number; /* among the rules of the program, from 1; 0 until there is one */
} TileLimits;

const char *tile_key_name(TileKey key);
/* TILE_KEY_COUNT for any other name. */
TileKey tile_key_named(const char *name);

/* The limits so far on a dimension of a tensor, which is known by its address. */
TileLimits *tile_limits_of(Context *context, Table *table, const void *tensor, int64_t dimension);

/* Returns what is wrong with the value or with the limits as they then are, or NULL. */
const char *add_tile_limit(Context *context, TileLimits *limits, TileKey key, int64_t value);

static inline int64_t tile_limit_or(const TileLimits *limits, TileKey key, int64_t fallback) {
    return limits->is_set[key] ? limits->values[key] : fallback;
}

#endif
