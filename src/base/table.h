/* Hashing, and a hash table in a context's arena whose keys are runs of bytes. */
#ifndef OW_BASE_TABLE_H
#define OW_BASE_TABLE_H

#include "base/context.h"

typedef struct Table {
    struct TableEntry **buckets;
    size_t count, bucket_count;
} Table;

/* Guards against accidents, not against an adversary. */
uint64_t hash_bytes(const void *bytes, size_t length, uint64_t seed);

/* The place of the key's value, which is NULL for a new key. The place never moves. */
const void **table_slot(Context *context, Table *table, const void *key, size_t length);

#endif
