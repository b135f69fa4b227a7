/* The vector sets that opweld prints code for, and what this processor offers. */
#ifndef OW_RUNTIME_PROCESSOR_H
#define OW_RUNTIME_PROCESSOR_H

#include "ir/target.h"

#include <stdbool.h>

extern const Isa isas[]; /* the best first; one without a name ends them */

/* For messages. */
#define ISA_NAMES "avx512vnni, avx512, avx2vnni, avx2, sse2, neondot, neon or portable"

const Isa *find_isa(const char *name); /* or NULL */
bool processor_runs(const Isa *isa);
/* `level` is 1, 2 or 3, which stands for the last. */
int64_t cache_bytes_at(int level);

/* quota.c: the CPUs' worth of time that this process's cgroups allow, rounded up; or
 * INT_MAX. `root` goes before /proc and /sys, and is "" but in tests. */
int cpu_quota(const char *root);
/* Likewise their bytes of memory, or INT64_MAX. */
int64_t memory_quota(const char *root);
/* The most bytes that this process could ever fill, with swap. It reads files. */
double usable_memory(void);

#endif
