/* The memory and the way out of one compilation.
 *
 * Passes allocate from an arena and own nothing else, so an error, a failed allocation included,
 * can jump straight back to context_run() without leaking. */
#ifndef OW_BASE_CONTEXT_H
#define OW_BASE_CONTEXT_H

#include "base/status.h"

#include <setjmp.h>

typedef struct Arena {
    struct ArenaBlock *blocks;
    size_t total;          /* what it has allocated, which has a limit */
    size_t adopted;        /* what other compilations have left to it */
    struct Arena *scratch; /* see scratch_context() */
} Arena;

typedef struct Context {
    Arena *arena;
    ow_error *error;
    volatile ow_status status;
    jmp_buf escape;
    struct Context *parent; /* of a scratch context, whose errors are its parent's */
} Context;

/* Runs `work`, and returns OW_OK or the status that it raised. */
ow_status context_run(Arena *arena, ow_error *error, void (*work)(Context *, void *), void *state);

PRINTF_LIKE(3)
_Noreturn void raise_error(Context *context, ow_status status, const char *format, ...);

/* For a failure whose message is already in the context's error. */
_Noreturn void pass_on(Context *context, ow_status status);

static inline void raise_unless_ok(Context *context, ow_status status) {
    if (status != OW_OK) pass_on(context, status);
}

/* For work that leaves much garbage. What it allocates lasts only until the next one is asked for.
 */
Context scratch_context(Context *parent);

void arena_free(Arena *arena);
/* Moves all that `other` holds into the arena. */
void arena_adopt(Arena *arena, Arena *other);

/* Zeroed memory that lives as long as the arena. */
void *allocate(Context *context, size_t bytes);
void *duplicate(Context *context, const void *source, size_t bytes);
/* Room for `wanted` bytes that starts with the `used` ones of an allocation of `bytes`. The arena's
 * latest allocation grows where it is. */
void *enlarge(Context *context, void *start, size_t bytes, size_t used, size_t wanted);

#define NEW(context, type) ((type *)allocate(context, sizeof(type)))
#define NEW_ARRAY(context, type, count) ((type *)allocate(context, sizeof(type) * (size_t)(count)))

/* A growing array in the arena. All zero is empty. */
#define LIST(type)                                                                                 \
    struct {                                                                                       \
        type *items;                                                                               \
        int count, capacity;                                                                       \
    }

#define PUSH(context, list, ...)                                                                   \
    do {                                                                                           \
        __typeof__(*(list).items) pushed = __VA_ARGS__;                                            \
        (list).items =                                                                             \
            make_room(context, (list).items, (list).count, &(list).capacity, sizeof pushed);       \
        (list).items[(list).count++] = pushed;                                                     \
    } while (0)

/* A list of the one item that `pointer` points to. */
#define ONE(list_type, pointer) ((list_type){(void *)(pointer), 1, 0})

/* Loops over pointers to the items of a list, which must not grow meanwhile. */
#define EACH(item, list)                                                                           \
    for (__typeof__(*(list).items) *(item) = (list).items;                                         \
         (item) && (item) < (list).items + (list).count; (item)++)

__attribute__((returns_nonnull)) void *make_room(Context *context, void *items, int count,
                                                 int *capacity, size_t item_bytes);

#endif
