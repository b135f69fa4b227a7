#include "runtime/workspace.h"

#include "base/lock.h"
#include "base/memory.h"

#include <stdlib.h>

enum { SPARE_BYTES = 64 << 20 }; /* that a kept workspace may have beyond a run's needs */

static Workspace *idle; /* the latest used first */

static void free_list(Workspace *list) {
    for (Workspace *workspace; (workspace = list); free(workspace)) {
        list = workspace->next;
        memory_release(workspace->memory);
    }
}

/* Takes the owner's workspaces of at least that size off the list. */
static Workspace *remove_from(const void *owner, size_t least_bytes, int most) {
    Workspace *removed = NULL;
    lock_library();
    for (Workspace **link = &idle, *workspace; most && (workspace = *link);) {
        if ((owner && workspace->owner != owner) || workspace->bytes < least_bytes) {
            link = &workspace->next;
            continue;
        }
        *link = workspace->next;
        workspace->next = removed;
        removed = workspace;
        most--;
    }
    unlock_library();
    return removed;
}

/* Those that huge runs have left are not kept for small ones. */
Workspace *take_workspace(const void *owner, size_t bytes, int symbol_count) {
    if (bytes < SIZE_MAX - SPARE_BYTES) free_list(remove_from(owner, bytes + SPARE_BYTES, -1));
    Workspace *workspace = remove_from(owner, 0, 1);
    if (workspace && workspace->bytes >= bytes && workspace->symbol_capacity >= symbol_count)
        return workspace;
    /* Runs that have outgrown one go on growing, as a state's do with each token. */
    if (workspace && bytes < SPARE_BYTES) bytes += bytes / 2;
    free_list(workspace);
    workspace = malloc(sizeof *workspace + sizeof(int64_t) * (size_t)symbol_count);
    if (!workspace) return NULL;
    *workspace = (Workspace){NULL, owner, memory_acquire(bytes), bytes, 0, symbol_count};
    if (workspace->memory) return workspace;
    free(workspace);
    return NULL;
}

void keep_workspace(Workspace *workspace) {
    lock_library();
    workspace->next = idle;
    idle = workspace;
    unlock_library();
}

void free_workspaces(const void *owner) {
    free_list(remove_from(owner, 0, -1));
}
