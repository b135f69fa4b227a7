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

#ifdef __x86_64__
static bool has_all(unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
}

/* A bit for each of the sets in `isas` that the processor has, and whose registers the system
 * saves. __builtin_cpu_supports() would rest on the compiler's library, and Zig's is not right. */
static unsigned find_own_sets(void) {
    enum { AVX_REGISTERS = 0x06, AVX512_REGISTERS = 0xE6, BIT_AVX_VNNI = 1 << 4 };
    unsigned basic = 0, wide = 0, dots = 0, newer = 0, saved = 0, unused;
    __get_cpuid(1, &unused, &unused, &basic, &unused);
    __get_cpuid_count(7, 0, &unused, &wide, &dots, &unused);
    __get_cpuid_count(7, 1, &newer, &unused, &unused, &unused);
    if (basic & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    bool has_avx2 = has_all(saved, AVX_REGISTERS) && has_all(basic, bit_AVX | bit_FMA | bit_F16C) &&
                    wide & bit_AVX2;
    bool has_avx512 = has_avx2 && has_all(saved, AVX512_REGISTERS) &&
                      has_all(wide, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
    return 1 << SSE2 | has_avx2 << AVX2 | (has_avx2 && newer & BIT_AVX_VNNI) << AVX2_VNNI |
           has_avx512 << AVX512 | (has_avx512 && dots & bit_AVX512VNNI) << AVX512_VNNI;
}
#elif defined(__aarch64__)
static unsigned find_own_sets(void) {
    return 1 << NEON | (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? 1 << NEON_DOT : 0);
}
#else
static unsigned find_own_sets(void) {
    return 0;
}
#endif

bool processor_runs(const Isa *isa) {
    static _Atomic unsigned sets; /* asked once, as a virtual machine is slow to answer */
    if (!sets) sets = find_own_sets() | 1 << PORTABLE | 1 << PORTABLE_512;
    return sets >> (isa - isas) & 1;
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
