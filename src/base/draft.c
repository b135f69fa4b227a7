#include "base/draft.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#define OPEN_FILES "/proc/self/fd"

static bool name_beside(char *sibling, const char *path, const char *name) {
    int folder_length = (int)(file_name_of(path) - path);
    errno = ENAMETOOLONG;
    return snprintf(sibling, PATH_MAX, "%.*s%s", folder_length, path, name) < PATH_MAX;
}

static bool create_or_link(Draft *draft) {
    if (!draft->is_open) {
        draft->descriptor = open(draft->hidden_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        return draft->is_open = draft->descriptor >= 0;
    }
    char nameless[32];
    snprintf(nameless, sizeof nameless, OPEN_FILES "/%d", draft->descriptor);
    return linkat(AT_FDCWD, nameless, AT_FDCWD, draft->hidden_path, AT_SYMLINK_FOLLOW) == 0;
}

static bool take_hidden_name(Draft *draft, const char *path) {
    static atomic_uint drafts;
    do {
        char name[48];
        snprintf(name, sizeof name, ".opweld-%ld-%u", (long)getpid(), drafts++);
        if (name_beside(draft->hidden_path, path, name) && create_or_link(draft)) return true;
    } while (errno == EEXIST);
    draft->hidden_path[0] = '\0';
    return false;
}

bool open_draft(Draft *draft, const char *path) {
    char folder[PATH_MAX];
    if (access(OPEN_FILES, X_OK) == 0 && name_beside(folder, path, ".")) {
        draft->descriptor = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
        draft->is_open = draft->descriptor >= 0;
    }
    return draft->is_open || take_hidden_name(draft, path);
}

bool close_draft(Draft *draft, const char *path) {
    if (!draft->hidden_path[0] && !take_hidden_name(draft, path)) return false;
    draft->is_open = false;
    return close(draft->descriptor) == 0;
}

bool publish_draft(Draft *draft, const char *path) {
    if (rename(draft->hidden_path, path) != 0) return false;
    draft->hidden_path[0] = '\0';
    return true;
}

void discard_draft(Draft *draft) {
    if (draft->is_open) close(draft->descriptor);
    if (draft->hidden_path[0]) unlink(draft->hidden_path);
}
