/* A file that takes its name only once it is whole. While it is written it has none at all, where
 * the system allows that, so a process that is killed leaves nothing. */
#ifndef OW_BASE_DRAFT_H
#define OW_BASE_DRAFT_H

#include <limits.h>
#include <stdbool.h>

/* Starts as zeros, and is to be discarded whatever happens. */
typedef struct Draft {
    bool is_open;
    int descriptor;
    char hidden_path[PATH_MAX]; /* empty unless that file exists */
} Draft;

/* `path` is the final one. These return false with errno set. */
bool open_draft(Draft *draft, const char *path);
bool close_draft(Draft *draft, const char *path);
bool publish_draft(Draft *draft, const char *path);

void discard_draft(Draft *draft);

#endif
