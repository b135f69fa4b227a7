#include "compile/toolchain.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_ARGUMENTS = 32, LOG_BYTES = 1200 };

static _Atomic int64_t compilations;

void count_compilation(void) {
    compilations++;
}

int64_t compilation_count(void) {
    return compilations;
}

static bool is_program(const char *path, struct stat *facts) {
    return stat(path, facts) == 0 && S_ISREG(facts->st_mode) && access(path, X_OK) == 0;
}

static const char *find_program(Context *context, const char *name, struct stat *facts) {
    if (strchr(name, '/')) return is_program(name, facts) ? format_text(context, "%s", name) : NULL;
    const char *folders = getenv("PATH");
    if (!folders) folders = "/usr/bin:/bin";
    while (*folders) {
        int length = (int)strcspn(folders, ":");
        const char *path = format_text(context, "%.*s/%s", length, folders, name);
        if (length && is_program(path, facts)) return path;
        folders += length + (folders[length] == ':');
    }
    return NULL;
}

const Toolchain *find_toolchain(Context *context, const char *name, const Isa *isa) {
    /* Kernels come vectorised, and linking without libraries halves the time of a small build. */
    static const char *const common[] = {"-O2",
                                         "-ffp-contract=off",
                                         "-fno-math-errno",
                                         "-fwrapv",
                                         "-fno-tree-vectorize",
                                         "-fno-stack-protector",
                                         "-w",
                                         "-pipe",
                                         "-fPIC",
                                         "-shared",
                                         "-nostdlib"};
    struct stat facts;
    const char *path = find_program(context, name, &facts);
    if (!path) return NULL;
    Toolchain *toolchain = NEW(context, Toolchain);
    toolchain->path = path;
    for (int i = 0; i < COUNT_OF(common); i++) PUSH(context, toolchain->flags, common[i]);
#ifdef __aarch64__
    PUSH(context, toolchain->flags, "-lgcc"); /* here an atomic operation is a call into it */
#endif
    for (const char *const *flag = isa->flags; *flag; flag++)
        PUSH(context, toolchain->flags, *flag);
    char resolved[PATH_MAX];
    Text identity = text_new(context);
    text_add(&identity, "%s %s %lld %lld.%ld", path, realpath(path, resolved) ? resolved : path,
             (long long)facts.st_size, (long long)facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec);
    EACH(flag, toolchain->flags) text_add(&identity, " %s", *flag);
    toolchain->identity = identity.bytes;
    return toolchain;
}

/* A worker blocks signals, and Ctrl-C must still reach a compiler that it starts. */
static int spawn_unblocked(pid_t *child, char **arguments,
                           const posix_spawn_file_actions_t *actions) {
    posix_spawnattr_t attributes;
    sigset_t none;
    int problem = posix_spawnattr_init(&attributes);
    if (problem) return problem;
    sigemptyset(&none);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    problem = posix_spawn(child, arguments[0], actions, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    return problem;
}

/* Returns an errno value. */
static int start_compiler(const Toolchain *toolchain, BuildFiles files, pid_t *child) {
    const char *arguments[MOST_ARGUMENTS] = {toolchain->path, files.source, "-o", files.library};
    memcpy(arguments + 4, toolchain->flags.items,
           sizeof *arguments * (size_t)toolchain->flags.count);
    posix_spawn_file_actions_t actions;
    int problem = posix_spawn_file_actions_init(&actions);
    if (problem) return problem;
    problem = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!problem)
        problem = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, files.log,
                                                   O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (!problem)
        problem = posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    if (!problem) problem = spawn_unblocked(child, (char **)arguments, &actions);
    posix_spawn_file_actions_destroy(&actions);
    return problem;
}

static ow_status report_failure(const Toolchain *toolchain, BuildFiles files, int outcome,
                                ow_error *error) {
    char *log;
    size_t length;
    read_file(files.log, LOG_BYTES, &log, &length, NULL);
    const char *how =
        outcome == 0 ? "wrote no library, yet ended with status" : "failed with status";
    set_error(error, OW_ERR_COMPILER, "the C compiler %s %s %d; OPWELD_CC chooses another%s%s",
              toolchain->path, WIFSIGNALED(outcome) ? "was killed by signal" : how,
              WIFSIGNALED(outcome) ? WTERMSIG(outcome) : WEXITSTATUS(outcome),
              log && *log ? ":\n" : "", log ? log : "");
    free(log);
    return OW_ERR_COMPILER;
}

ow_status write_build_file(const char *path, const void *bytes, size_t length, ow_error *error) {
    int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool is_written = descriptor >= 0 && write_all(descriptor, bytes, length);
    int problem = errno;
    if (descriptor >= 0) close(descriptor);
    if (is_written) return OW_OK;
    return fail(error, OW_ERR_FILE, "cannot write %s: %s; OPWELD_CACHE moves the cache", path,
                strerror(problem));
}

static ow_status run_compiler(const Toolchain *toolchain, BuildFiles *files, ow_error *error) {
    pid_t child;
    int problem = start_compiler(toolchain, *files, &child);
    if (problem)
        return fail(error, OW_ERR_COMPILER, "cannot run the C compiler %s: %s; set OPWELD_CC",
                    toolchain->path, strerror(problem));
    count_compilation();
    /* If the host ignores SIGCHLD there is no status, and only the library tells. */
    int outcome = 0;
    while (waitpid(child, &outcome, 0) < 0 && errno == EINTR) continue;
    if (outcome == 0 && access(files->library, R_OK) == 0) return OW_OK;
    files->lacks_library = outcome == 0;
    return report_failure(toolchain, *files, outcome, error);
}

ow_status build_library(const Toolchain *toolchain, const char *text, BuildFiles *files,
                        ow_error *error) {
    TRY(write_build_file(files->source, text, strlen(text), error));
    ow_status status = run_compiler(toolchain, files, error);
    if (status == OW_OK || access(files->source, F_OK) == 0) return status;
    return fail(error, OW_ERR_FILE,
                "%s was deleted while it was compiled; OPWELD_CACHE moves the cache",
                files->source);
}
