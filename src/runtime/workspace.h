/* The memory of one run of a region. It is kept for the next, with what depends on the sizes alone.
 */
#ifndef OW_RUNTIME_WORKSPACE_H
#define OW_RUNTIME_WORKSPACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Workspace {
    struct Workspace *next;
    const void *owner;
    char *memory;
    size_t bytes;
    uint64_t serial; /* of the plan for which it holds what follows from these symbols, or 0 */
    int symbol_capacity;
    int64_t symbols[];
} Workspace;

/* One that the owner has used before, if that suits. NULL if there is not enough memory. */
Workspace *take_workspace(const void *owner, size_t bytes, int symbol_count);
void keep_workspace(Workspace *workspace);
/* Frees the idle ones of an owner, or with NULL, of all. */
void free_workspaces(const void *owner);

#endif
