#include "base/table.h"

#include <string.h>

typedef struct TableEntry {
    struct TableEntry *next;
    const void *value;
    uint64_t hash;
    size_t length;
    char key[];
} TableEntry;

static uint64_t mix(uint64_t state) {
    state = (state ^ (state >> 32)) * 0x9E3779B97F4A7C15U;
    return state ^ (state >> 29);
}

uint64_t hash_bytes(const void *bytes, size_t length, uint64_t seed) {
    const char *at = bytes;
    uint64_t state = mix(seed + length);
    uint64_t word = 0;
    for (; length >= sizeof word; length -= sizeof word, at += sizeof word) {
        memcpy(&word, at, sizeof word);
        state = mix(state ^ word) + seed;
    }
    for (word = 0; length; length--) word = word << 8 | (unsigned char)*at++;
    return mix(mix(state ^ word));
}

static void link_entry(Table *table, TableEntry *entry) {
    TableEntry **bucket = &table->buckets[entry->hash & (table->bucket_count - 1)];
    entry->next = *bucket;
    *bucket = entry;
}

static void grow(Context *context, Table *table) {
    Table old = *table;
    table->bucket_count = old.bucket_count ? 4 * old.bucket_count : 16;
    table->buckets = NEW_ARRAY(context, TableEntry *, table->bucket_count);
    for (size_t i = 0; i < old.bucket_count; i++) {
        for (TableEntry *entry = old.buckets[i], *next; entry; entry = next) {
            next = entry->next;
            link_entry(table, entry);
        }
    }
}

const void **table_slot(Context *context, Table *table, const void *key, size_t length) {
    if (table->count == table->bucket_count) grow(context, table);
    uint64_t hash = hash_bytes(key, length, 1);
    TableEntry *entry = table->buckets[hash & (table->bucket_count - 1)];
    for (; entry; entry = entry->next)
        if (entry->hash == hash && entry->length == length && !memcmp(entry->key, key, length))
            return &entry->value;
    entry = allocate(context, sizeof *entry + length);
    entry->hash = hash;
    entry->length = length;
    memcpy(entry->key, key, length);
    link_entry(table, entry);
    table->count++;
    return &entry->value;
}
