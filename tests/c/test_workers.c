/* The split of tasks, the workers, the cgroup's quota, and the processor's features. */
#include "support.h"

#include "base/file.h"
#include "runtime/processor.h"
#include "runtime/threads.h"

#include <dirent.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

enum { MOST_TASKS = 3000, SEATS = 20 };

static atomic_int visits[MOST_TASKS], clashes;

/* Two threads in one scratch would be a clash, and so would a run that cuts a grain. */
static void visit(const long long *grain, long long begin, long long end, char *scratch) {
    atomic_int *users = (atomic_int *)(void *)scratch;
    clashes += ++*users != 1 || begin % *grain || end % *grain;
    for (long long task = begin; task < end; task++) visits[task]++;
    --*users;
}

static void check_split(int threads, int64_t tasks, long long grain, int64_t work) {
    static atomic_int users[SEATS];
    parallel_for(&(Launch){visit, &grain, tasks, grain, (char *)users, sizeof *users, work},
                 threads);
    for (int task = 0; task < MOST_TASKS; task++)
        assert_int_equal(atomic_exchange(&visits[task], 0), task < tasks);
    assert_int_equal(clashes, 0);
}

TEST(every_task_runs_once) {
    for (int round = 0; round < 600; round++) {
        int grain = 1 + round % 3;
        check_split(1 + round % SEATS, (int64_t)grain * (1 + round * 37 % 1000), grain,
                    round % 7 < 3 ? 0 : INT64_MAX);
    }
}

static atomic_int frozen_count;
static atomic_bool may_thaw;

static void freeze(int number) {
    (void)number;
    for (frozen_count++; !may_thaw;) continue;
}

/* The threads of this process, from the oldest on. Returns their count. */
static int list_threads(long numbers[SEATS]) {
    DIR *threads = opendir("/proc/self/task");
    assert_non_null(threads);
    int count = 0;
    for (const struct dirent *entry; threads && count < SEATS && (entry = readdir(threads));)
        if (entry->d_name[0] != '.') numbers[count++] = strtol(entry->d_name, NULL, 10);
    if (threads) closedir(threads);
    return count;
}

/* If the caller waited for them, this would never end. */
TEST(workers_that_never_come_are_not_waited_for) {
    long threads[SEATS] = {0};
    int older = list_threads(threads), count = 0; /* an emulator has one of its own */
    check_split(3, 999, 1, INT64_MAX);
    signal(SIGPROF, freeze);
    for (int i = list_threads(threads) - 1; i >= older; i--)
        count += syscall(SYS_tgkill, getpid(), threads[i], SIGPROF) == 0;
    assert_int_equal(count, 2);
    while (frozen_count < count) usleep(1000);
    check_split(3, 999, 1, INT64_MAX);
    check_split(2, 10, 2, 0);
    may_thaw = true;
}

/* `files` has paths and contents in turn. */
static int64_t quota_with(bool is_of_memory, const char *const *files) {
    char root[PATH_MAX / 2], path[PATH_MAX];
    snprintf(root, sizeof root, "%s/XXXXXX", temporary_folder());
    assert_non_null(mkdtemp(root));
    for (const char *const *file = files; *file; file += 2) {
        snprintf(path, sizeof path, "%s%.*s", root, (int)(file_name_of(*file) - *file), *file);
        assert_true(make_folders(path, 0700));
        snprintf(path, sizeof path, "%s%s", root, *file);
        FILE *stream = fopen(path, "we");
        assert_non_null(stream);
        fputs(file[1], stream);
        fclose(stream);
    }
    return is_of_memory ? memory_quota(root) : cpu_quota(root);
}

#define FILES(...) ((const char *const[]){"/proc/self/cgroup", __VA_ARGS__, NULL})
#define QUOTA(...) quota_with(false, FILES(__VA_ARGS__))
#define MEMORY(...) quota_with(true, FILES(__VA_ARGS__))

/* The formats are those of the kernel's cgroup-v2 and sched-bwc documents. */
TEST(the_quota_is_the_least_of_the_groups_above) {
    assert_int_equal(QUOTA("0::/\n", "/sys/fs/cgroup/cpu.max", "200000 100000\n"), 2);
    assert_int_equal(QUOTA("0::/\n", "/sys/fs/cgroup/cpu.max", "50000 100000\n"), 1);
    assert_int_equal(QUOTA("0::/\n", "/sys/fs/cgroup/cpu.max", "max 100000\n"), INT_MAX);
    assert_int_equal(QUOTA("0::/pod/a:b\n", "/sys/fs/cgroup/pod/a:b/cpu.max", "800000 100000\n",
                           "/sys/fs/cgroup/pod/cpu.max", "25000 10000\n"),
                     3);
    assert_int_equal(QUOTA("3:cpuset:/\n2:cpu,cpuacct:/docker/4f\n0::/\n",
                           "/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n",
                           "/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"),
                     4);
    assert_int_equal(QUOTA("1:cpu:/\n", "/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"), INT_MAX);
    assert_int_equal(QUOTA("nonsense"), INT_MAX);
}

TEST(memory_has_a_quota_too) {
    assert_int_equal(MEMORY("0::/\n", "/sys/fs/cgroup/memory.max", "max\n"), INT64_MAX);
    assert_int_equal(MEMORY("0::/pod/a\n", "/sys/fs/cgroup/pod/a/memory.max", "max\n",
                            "/sys/fs/cgroup/pod/memory.max", "8589934592\n"),
                     8589934592);
    assert_int_equal(MEMORY("4:memory:/docker/4f\n2:cpu:/\n",
                            "/sys/fs/cgroup/memory/memory.limit_in_bytes", "1048576\n"),
                     1048576);
}

/* No emulator has AVX-512, so its bits are held against the C compiler's. */
TEST(the_features_of_a_set_are_those_of_cpuid) {
#ifdef __x86_64__
    const unsigned *features = isas[0].features;
    assert_string_equal(isas[0].name, "avx512vnni");
    assert_int_equal(features[1], bit_AVX | bit_FMA | bit_F16C);
    assert_int_equal(features[2],
                     bit_AVX2 | bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
    assert_int_equal(features[3], bit_AVX512VNNI);
#else
    skip();
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_features_of_a_set_are_those_of_cpuid),
        cmocka_unit_test(workers_that_never_come_are_not_waited_for),
        cmocka_unit_test(every_task_runs_once),
        cmocka_unit_test(the_quota_is_the_least_of_the_groups_above),
        cmocka_unit_test(memory_has_a_quota_too),
    };
    return RUN_TESTS(tests);
}
