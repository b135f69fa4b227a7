/* What a container, or any cgroup, allows this process. */
#include "base/file.h"
#include "runtime/processor.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

typedef struct Controller {
    const char *name;
    int64_t (*quota_of)(const char *folder, bool is_version_2); /* INT64_MAX for none */
} Controller;

/* The number at `position` in a file of numbers. "max" and a missing file give 0. */
static int64_t read_number(const char *folder, const char *name, int position) {
    char path[PATH_MAX], *text;
    size_t length;
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path ||
        read_file(path, 64, &text, &length, NULL) != OW_OK)
        return 0;
    int64_t number = 0;
    for (char *rest = text; position-- >= 0;) number = strtoll(rest, &rest, 10);
    free(text);
    return number;
}

static int64_t cpus_of_group(const char *folder, bool is_version_2) {
    int64_t quota = read_number(folder, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    if (quota <= 0) return INT64_MAX;
    int64_t period = is_version_2 ? read_number(folder, "cpu.max", 1)
                                  : read_number(folder, "cpu.cfs_period_us", 0);
    return period > 0 ? (quota - 1) / period + 1 : INT64_MAX;
}

static int64_t memory_of_group(const char *folder, bool is_version_2) {
    int64_t bytes = read_number(folder, is_version_2 ? "memory.max" : "memory.limit_in_bytes", 0);
    return bytes > 0 ? bytes : INT64_MAX;
}

/* Each group above limits it too. A container may see its own group as the top, under a path that
 * only the host has; going up finds that as well. */
static int64_t least_quota_above(const char *root, Controller controller, const char *group,
                                 bool is_version_2) {
    char folder[PATH_MAX];
    int top = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s", root,
                       is_version_2 ? "." : controller.name);
    snprintf(folder + top, sizeof folder - (size_t)top, "%s", group);
    for (int64_t least = INT64_MAX;;) {
        int64_t quota = controller.quota_of(folder, is_version_2);
        if (quota < least) least = quota;
        char *slash = strrchr(folder + top, '/');
        if (!slash) return least;
        *slash = '\0';
    }
}

/* Lines are "4:cpu,cpuacct:/group" in version 1, and "0::/group" in version 2. */
static int64_t least_quota(const char *root, Controller controller) {
    char path[PATH_MAX], *text, *rest;
    size_t length;
    snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
    if (read_file(path, 1 << 16, &text, &length, NULL) != OW_OK) return INT64_MAX;
    int64_t least = INT64_MAX;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        for (const char *name; line && (name = strsep(&controllers, ","));) {
            if (*name && strcmp(name, controller.name) != 0) continue;
            int64_t quota = least_quota_above(root, controller, line, !*name);
            if (quota < least) least = quota;
        }
    }
    free(text);
    return least;
}

int cpu_quota(const char *root) {
    int64_t quota = least_quota(root, (Controller){"cpu", cpus_of_group});
    return quota < INT_MAX ? (int)quota : INT_MAX;
}

int64_t memory_quota(const char *root) {
    return least_quota(root, (Controller){"memory", memory_of_group});
}

double usable_memory(void) {
    struct sysinfo system;
    if (sysinfo(&system) != 0) return (double)INT64_MAX;
    double quota = (double)memory_quota(""), installed = (double)system.totalram * system.mem_unit;
    return (quota < installed ? quota : installed) + (double)system.totalswap * system.mem_unit;
}
