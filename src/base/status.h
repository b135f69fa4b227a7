/* Failures that are reported by returning. Compiler passes use context.h instead. */
#ifndef OW_BASE_STATUS_H
#define OW_BASE_STATUS_H

#include "opweld.h"

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Returns the status of `call` from the enclosing function unless it is OW_OK. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        ow_status tried = (call);                                                                  \
        if (tried != OW_OK) return tried;                                                          \
    } while (0)

/* Fills `error`, which may be NULL, and is `status`. A macro, so that analysers see that. */
#define fail(error, status, ...) (set_error(error, status, __VA_ARGS__), (status))

PRINTF_LIKE(3) void set_error(ow_error *error, ow_status status, const char *format, ...);

static inline ow_status fail_to_allocate(ow_error *error, size_t bytes) {
    return fail(error, OW_ERR_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
}

#endif
