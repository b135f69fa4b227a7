#include "runtime/processor.h"

#include "base/status.h"

#include <stdio.h>
#include <stdlib.h>

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

enum { AVX512_VNNI, AVX512, AVX2_VNNI, AVX2, SSE2, NEON_DOT, NEON, PORTABLE, PORTABLE_512 };

/* Bytes are multiplied in pairs of 16 bits, where no instruction sums four of them exactly. Codes
 * of 4 bits are too small to saturate the one that AVX2 has. */
static const Dot by_pairs[] = {{"dot_pairs", OW_I16, OW_I16, 8}, {NULL}};
static const Dot by_avx[] = {
    {"dot_nibbles", OW_I8, OW_U8, 4}, {"dot_pairs", OW_I16, OW_I16, 8}, {NULL}};
static const Dot by_vnni[] = {{"dot_i8_u8", OW_I8, OW_U8, 8},
                              {"dot_u8_i8", OW_U8, OW_I8, 8},
                              {"dot_pairs", OW_I16, OW_I16, 8},
                              {NULL}};
static const Dot by_neon[] = {{"dot_i8_i8", OW_I8, OW_I8, 8},
                              {"dot_u8_u8", OW_U8, OW_U8, 8},
                              {"dot_pairs", OW_I16, OW_I16, 8},
                              {NULL}};

#define PORTABLE_TABLES                                                                            \
    "lanes", "memory", "maths", "maths_exp", "maths_log", "maths_sin", "maths_series", "bits",     \
        "sort"
#define LIKE_AVX512                                                                                \
    "avx512", 64, 32, {"avx512", "avx", "x86", "maths_avx512", "maths_fma", PORTABLE_TABLES}, {    \
        "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma", "-mf16c"                   \
    }
#define LIKE_AVX2                                                                                  \
    "avx2", 32, 16, {"avx2", "avx", "x86", "maths_avx2", "maths_fma", PORTABLE_TABLES}, {          \
        "-mavx2", "-mfma", "-mf16c"                                                                \
    }
#define LIKE_NEON                                                                                  \
    "neon", 16, 32, {"neon", "maths_fma", PORTABLE_TABLES}, {                                      \
        0                                                                                          \
    }

const Isa isas[] = {
    [AVX512_VNNI] = {"avx512vnni", LIKE_AVX512, by_vnni},
    [AVX512] = {"avx512", LIKE_AVX512, by_avx},
    [AVX2_VNNI] = {"avx2vnni", LIKE_AVX2, by_vnni},
    [AVX2] = {"avx2", LIKE_AVX2, by_avx},
    [SSE2] = {"sse2",
              "sse2",
              16,
              16,
              {"sse2", "x86", "maths_sse2", PORTABLE_TABLES},
              {"-msse2"},
              by_pairs},
    [NEON_DOT] = {"neondot", LIKE_NEON, by_neon},
    [NEON] = {"neon", LIKE_NEON, by_pairs},
    [PORTABLE] = {"portable", "portable", 16, 16, {PORTABLE_TABLES}, {0}, by_pairs},
    /* Slow, but it lets any machine test the schedules of AVX-512. */
    [PORTABLE_512] = {"portable512", "portable512", 64, 32, {PORTABLE_TABLES}, {0}, by_vnni},
    {0}};

bool processor_runs(const Isa *isa) {
    switch (isa - isas) {
#ifdef __x86_64__
    case AVX512_VNNI: return processor_runs(&isas[AVX512]) && __builtin_cpu_supports("avx512vnni");
    case AVX512:
        return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512vl");
    case AVX2_VNNI: { /* older compilers do not know its name */
        unsigned features = 0, unused;
        __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
        return processor_runs(&isas[AVX2]) && features & 1 << 4;
    }
    case AVX2: return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    case SSE2: return true;
#elif defined(__aarch64__)
    case NEON_DOT: return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
    case NEON: return true;
#endif
    default: return isa >= &isas[PORTABLE];
    }
}

/* sysconf() would give all caches of the socket together on AMD's processors. */
static int64_t read_cache_bytes(int level) {
    char text[64];
    snprintf(text, sizeof text, "/sys/devices/system/cpu/cpu0/cache/index%d/size",
             level > 1 ? level : 0);
    FILE *file = fopen(text, "re");
    if (!file) return 0;
    int64_t kilobytes = fgets(text, sizeof text, file) ? strtoll(text, NULL, 10) : 0;
    fclose(file);
    return kilobytes > 0 ? kilobytes << 10 : 0;
}

int64_t cache_bytes_at(int level) {
    static const int64_t usual[] = {0, 32 << 10, 512 << 10, 8 << 20};
    static _Atomic int64_t known[COUNT_OF(usual)];
    int64_t bytes = known[level];
    if (bytes) return bytes;
    bytes = read_cache_bytes(level);
    if (!bytes && level == 3) bytes = read_cache_bytes(2);
    if (!bytes) bytes = usual[level];
    known[level] = bytes;
    return bytes;
}
