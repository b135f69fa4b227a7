#include "compile/toolchain.h"

#include "base/file.h"
#include "base/table.h"
#include "runtime/settings.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_ARGUMENTS = 48, LOG_BYTES = 1200 };

/* Kernels come vectorised, and linking without libraries halves the time of a small build. */
static const char *const kernel_flags[] = {"-O2",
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

/* Passes that take a sixth of GCC's time, and make kernels no faster. Clang lacks these flags. */
static const char *const gcc_flags[] = {
    "-fno-tree-vrp", "-fno-tree-bit-ccp", "-fno-thread-jumps",
#ifdef __x86_64__
    "-fno-schedule-insns2" /* the processor reorders by itself */
#endif
};

static _Atomic int64_t compilations;

void count_compiled_kernels(int kernels) {
    compilations += kernels;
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

/* The folder of the file that has this code, or NULL. */
static const char *own_folder(Context *context) {
    char path[PATH_MAX];
    Dl_info own, program;
    if (!dladdr((const void *)kernel_flags, &own)) return NULL;
    /* For the program itself, dladdr() has only the name that it was started by. */
    const void *headers = (const void *)getauxval(AT_PHDR); // NOLINT(performance-no-int-to-ptr)
    bool is_library = dladdr(headers, &program) && program.dli_fbase != own.dli_fbase;
    if (!realpath(is_library ? own.dli_fname : "/proc/self/exe", path)) return NULL;
    return copy_text(context, path, (size_t)(file_name_of(path) - path));
}

/* pip puts the package ziglang beside opweld, whose module or command this is. */
static const char *find_zig(Context *context, struct stat *facts) {
    static const char *const places[] = {"../ziglang/zig",
                                         "../lib*/python3*/*-packages/ziglang/zig"};
    const char *folder = own_folder(context);
    for (int i = 0; folder && i < COUNT_OF(places); i++) {
        Text pattern = text_new(context);
        for (const char *at = folder; *at; at++)
            text_add(&pattern, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
        text_add(&pattern, "%s", places[i]);
        char path[PATH_MAX];
        glob_t found;
        if (glob(pattern.bytes, 0, NULL, &found) != 0) continue;
        bool is_found = realpath(found.gl_pathv[0], path) && is_program(path, facts);
        globfree(&found);
        if (is_found) return format_text(context, "%s", path);
    }
    return find_program(context, "zig", facts);
}

const Toolchain *find_toolchain(Context *context, const char *name, const Isa *isa) {
    struct stat facts;
    const char *path = find_program(context, name, &facts);
    if (!path && same_text(name, DEFAULT_COMPILER)) path = find_zig(context, &facts);
    if (!path) return NULL;
    Toolchain *toolchain = NEW(context, Toolchain);
    toolchain->path = path;
    toolchain->is_zig = same_text(file_name_of(path), "zig");
    for (int i = 0; i < COUNT_OF(kernel_flags); i++)
        PUSH(context, toolchain->flags, kernel_flags[i]);
#ifdef __aarch64__
    /* Here an atomic operation is a call into libgcc, which Zig does not have. */
    PUSH(context, toolchain->flags, toolchain->is_zig ? "-mno-outline-atomics" : "-lgcc");
#endif
    for (const char *const *flag = isa->flags; *flag; flag++)
        PUSH(context, toolchain->flags, *flag);
    char buffer[PATH_MAX];
    const char *resolved = realpath(path, buffer) ? buffer : path;
    for (int i = 0; strstr(file_name_of(resolved), "gcc") && i < COUNT_OF(gcc_flags); i++)
        PUSH(context, toolchain->flags, gcc_flags[i]);
    const char *identity =
        format_text(context, "%s %s %lld %lld.%ld", path, resolved, (long long)facts.st_size,
                    (long long)facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec);
    toolchain->identity = hash_bytes(identity, strlen(identity), 1);
    return toolchain;
}

const char *describe_host(Context *context, const Isa *isa) {
    struct utsname system = {0};
    uname(&system);
    Text text = text_new(context);
    text_add(&text, "%s", system.machine);
    for (int i = 0; i < COUNT_OF(kernel_flags); i++) text_add(&text, " %s", kernel_flags[i]);
    for (const char *const *flag = isa->flags; *flag; flag++) text_add(&text, " %s", *flag);
    return text.bytes;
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
static int start_compiler(const char **arguments, BuildFiles files, pid_t *child) {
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

void remove_build_files(const BuildFiles *files) {
    const char *paths[] = {files->source, files->object, files->library, files->log};
    for (int i = 0; i < COUNT_OF(paths); i++)
        if (paths[i]) unlink(paths[i]);
}

/* Runs a command that is to write the file `output`. */
static ow_status run_command(const Toolchain *toolchain, const char **arguments, const char *output,
                             BuildFiles *files, ow_error *error) {
    pid_t child;
    int problem = start_compiler(arguments, *files, &child);
    if (problem)
        return fail(error, OW_ERR_COMPILER, "cannot run the C compiler %s: %s; set OPWELD_CC",
                    toolchain->path, strerror(problem));
    /* If the host ignores SIGCHLD there is no status, and only the output tells. */
    int outcome = 0;
    while (waitpid(child, &outcome, 0) < 0 && errno == EINTR) continue;
    if (outcome == 0 && access(output, R_OK) == 0) return OW_OK;
    files->lacks_library = outcome == 0;
    return report_failure(toolchain, *files, outcome, error);
}

/* `zig cc` would keep a cache of its own in the home folder, and compile for this very processor.
 * The Clang and the linker inside it do neither. */
static ow_status run_compiler(const Toolchain *toolchain, BuildFiles *files, ow_error *error) {
    const char *output = toolchain->is_zig ? files->object : files->library;
    const char *compile[MOST_ARGUMENTS] = {toolchain->path, "clang", "-c"};
    int count = toolchain->is_zig ? 3 : 1;
    compile[count++] = files->source;
    compile[count++] = "-o";
    compile[count++] = output;
    EACH(flag, toolchain->flags) compile[count++] = *flag;
    TRY(run_command(toolchain, compile, output, files, error));
    if (!toolchain->is_zig) return OW_OK;
    const char *link[] = {toolchain->path, "ld.lld", "-shared", output, "-o", files->library, NULL};
    return run_command(toolchain, link, files->library, files, error);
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
