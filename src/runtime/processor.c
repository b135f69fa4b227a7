#include "runtime/processor.h"

#include "base/status.h"
#include "base/text.h"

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

/* See Isa.features. */
#define SAVES_YMM 0x06
#define SAVES_ZMM 0xE6
#define HAS_OSXSAVE (1U << 27)
#define HAS_AVX (1U << 12 | 1U << 28 | 1U << 29) /* FMA, AVX and F16C */
#define HAS_AVX2 (1U << 5)
#define HAS_AVX512 (HAS_AVX2 | 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31) /* F, DQ, BW and VL */
#define HAS_AVX512_VNNI (1U << 11)
#define HAS_AVX_VNNI (1U << 4)
#define HAS_NEON_DOT (1U << 20)

const Isa isas[] = {
    [AVX512_VNNI] = {"avx512vnni",
                     LIKE_AVX512,
                     by_vnni,
                     {SAVES_ZMM, HAS_AVX, HAS_AVX512, HAS_AVX512_VNNI}},
    [AVX512] = {"avx512", LIKE_AVX512, by_avx, {SAVES_ZMM, HAS_AVX, HAS_AVX512}},
    [AVX2_VNNI] = {"avx2vnni", LIKE_AVX2, by_vnni, {SAVES_YMM, HAS_AVX, HAS_AVX2, 0, HAS_AVX_VNNI}},
    [AVX2] = {"avx2", LIKE_AVX2, by_avx, {SAVES_YMM, HAS_AVX, HAS_AVX2}},
    [SSE2] = {"sse2",
              "sse2",
              16,
              16,
              {"sse2", "x86", "maths_sse2", PORTABLE_TABLES},
              {"-msse2"},
              by_pairs,
              {0}},
    [NEON_DOT] = {"neondot", LIKE_NEON, by_neon, {HAS_NEON_DOT}},
    [NEON] = {"neon", LIKE_NEON, by_pairs, {0}},
    [PORTABLE] = {"portable", "portable", 16, 16, {PORTABLE_TABLES}, {0}, by_pairs, {0}},
    /* Slow, but it lets any machine test the schedules of AVX-512. */
    [PORTABLE_512] = {"portable512", "portable512", 64, 32, {PORTABLE_TABLES}, {0}, by_vnni, {0}},
    {0}};

const Isa *find_isa(const char *name) {
    for (const Isa *isa = isas; isa->name; isa++)
        if (same_text(isa->name, name)) return isa;
    return NULL;
}

/* Returns a bit for each of the sets in `isas` that are for this kind of processor.
 * __builtin_cpu_supports() would rest on the compiler's library, and Zig's is not right. */
static unsigned read_features(unsigned *words) {
#ifdef __x86_64__
    unsigned unused;
    __get_cpuid(1, &unused, &unused, &words[1], &unused);
    __get_cpuid_count(7, 0, &unused, &words[2], &words[3], &unused);
    __get_cpuid_count(7, 1, &words[4], &unused, &unused, &unused);
    if (words[1] & HAS_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(words[0]), "=d"(unused) : "c"(0));
    return 1 << AVX512_VNNI | 1 << AVX512 | 1 << AVX2_VNNI | 1 << AVX2 | 1 << SSE2;
#elif defined(__aarch64__)
    words[0] = (unsigned)getauxval(AT_HWCAP);
    return 1 << NEON_DOT | 1 << NEON;
#else
    words[0] = 0;
    return 0;
#endif
}

static unsigned find_own_sets(void) {
    unsigned words[FEATURE_WORDS] = {0};
    unsigned sets = read_features(words) | 1 << PORTABLE | 1 << PORTABLE_512;
    for (int set = 0; isas[set].name; set++)
        for (int i = 0; i < FEATURE_WORDS; i++)
            if (isas[set].features[i] & ~words[i]) sets &= ~(1U << set);
    return sets;
}

bool processor_runs(const Isa *isa) {
    static _Atomic unsigned sets; /* asked once, as a virtual machine is slow to answer */
    if (!sets) sets = find_own_sets();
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
