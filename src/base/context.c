#include "base/context.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 16 << 10, ARENA_LIMIT = 1 << 30 };

typedef struct ArenaBlock {
    struct ArenaBlock *next;
    size_t used, capacity;
    _Alignas(16) char bytes[];
} ArenaBlock;

ow_status context_run(Arena *arena, ow_error *error, void (*work)(Context *, void *), void *state) {
    Context context = {.arena = arena, .error = error, .status = OW_OK};
    if (setjmp(context.escape) == 0) work(&context, state);
    return context.status;
}

void raise_error(Context *context, ow_status status, const char *format, ...) {
    char message[sizeof context->error->message];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    pass_on(context, fail(context->error, status, "%s", message));
}

void pass_on(Context *context, ow_status status) {
    while (context->parent) context = context->parent;
    context->status = status;
    longjmp(context->escape, 1);
}

Context scratch_context(Context *parent) {
    Arena *arena = parent->arena;
    if (!arena->scratch) arena->scratch = NEW(parent, Arena);
    arena_free(arena->scratch);
    return (Context){arena->scratch, parent->error, .parent = parent};
}

void arena_free(Arena *arena) {
    if (arena->scratch) arena_free(arena->scratch);
    arena->scratch = NULL;
    while (arena->blocks) {
        ArenaBlock *next = arena->blocks->next;
        free(arena->blocks);
        arena->blocks = next;
    }
    arena->total = arena->adopted = 0;
}

void arena_adopt(Arena *arena, Arena *other) {
    if (other->scratch) arena_free(other->scratch);
    ArenaBlock **end = &arena->blocks;
    while (*end) end = &(*end)->next;
    *end = other->blocks;
    arena->adopted += other->total + other->adopted;
    *other = (Arena){0};
}

static void add_block(Context *context, size_t bytes) {
    Arena *arena = context->arena;
    size_t capacity = bytes > BLOCK_BYTES ? bytes : BLOCK_BYTES;
    if (capacity > ARENA_LIMIT - arena->total)
        raise_error(context, OW_ERR_MEMORY, "compiling this takes more than %d bytes", ARENA_LIMIT);
    ArenaBlock *block = malloc(sizeof *block + capacity);
    if (!block) pass_on(context, fail_to_allocate(context->error, capacity));
    *block = (ArenaBlock){.next = arena->blocks, .capacity = capacity};
    arena->blocks = block;
    arena->total += capacity;
}

static size_t aligned(size_t bytes) {
    return (bytes + 15) & ~(size_t)15;
}

void *allocate(Context *context, size_t bytes) {
    Arena *arena = context->arena;
    bytes = aligned(bytes);
    if (!arena->blocks || arena->blocks->capacity - arena->blocks->used < bytes)
        add_block(context, bytes);
    char *memory = arena->blocks->bytes + arena->blocks->used;
    arena->blocks->used += bytes;
    return memset(memory, 0, bytes);
}

void *duplicate(Context *context, const void *source, size_t bytes) {
    void *copy = allocate(context, bytes);
    return bytes ? memcpy(copy, source, bytes) : copy;
}

/* Whether the bytes are the arena's latest. */
static bool are_last(const Arena *arena, const void *start, size_t bytes) {
    return bytes && arena->blocks &&
           (const char *)start + aligned(bytes) == arena->blocks->bytes + arena->blocks->used &&
           aligned(bytes) <= arena->blocks->used;
}

void *enlarge(Context *context, void *start, size_t bytes, size_t used, size_t wanted) {
    ArenaBlock *block = context->arena->blocks;
    if (are_last(context->arena, start, bytes) &&
        aligned(wanted) - aligned(bytes) <= block->capacity - block->used) {
        allocate(context, aligned(wanted) - aligned(bytes));
        return start;
    }
    void *larger = allocate(context, wanted);
    return used ? memcpy(larger, start, used) : larger;
}

void *make_room(Context *context, void *items, int count, int *capacity, size_t item_bytes) {
    if (count < *capacity) return items;
    size_t bytes = item_bytes * (size_t)*capacity;
    *capacity = count < 2 ? 4 : 2 * count;
    return enlarge(context, items, bytes, item_bytes * (size_t)count,
                   item_bytes * (size_t)*capacity);
}
