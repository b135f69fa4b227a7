/* The benchmarks' plain C: loops shaped for the compiler's vectoriser, with no intrinsics. */

#include <stdint.h>

enum { BLOCK = 128, PAIRS = BLOCK / 2, LINE_WORDS = 8 };

void q4_matvec(const uint8_t *q, const float *scale, const float *x, float *y, float *scratch,
               int64_t rows, int64_t depth);
uint64_t read_memory(const uint64_t *words, int64_t count, int64_t streams);

/* A byte holds two weights, so x is first split into its even and odd elements, in `scratch`.
 * Each row then sums in lanes, and adds them up once. */
void q4_matvec(const uint8_t *q, const float *scale, const float *x, float *y, float *scratch,
               int64_t rows, int64_t depth) {
    int64_t bytes = depth / 2, blocks = depth / BLOCK;
    float *even = scratch, *odd = scratch + bytes;
    for (int64_t i = 0; i < bytes; i++) {
        even[i] = x[2 * i];
        odd[i] = x[2 * i + 1];
    }
#pragma omp parallel for
    for (int64_t row = 0; row < rows; row++) {
        float lanes[PAIRS] = {0}, total = 0;
        for (int64_t block = 0; block < blocks; block++) {
            float factor = scale[row * blocks + block];
#pragma omp simd
            for (int lane = 0; lane < PAIRS; lane++) {
                int64_t i = block * PAIRS + lane;
                int pair = q[row * bytes + i];
                float low = (float)((pair & 15) - 8), high = (float)((pair >> 4) - 8);
                lanes[lane] += factor * (low * even[i] + high * odd[i]);
            }
        }
#pragma omp simd reduction(+ : total)
        for (int lane = 0; lane < PAIRS; lane++) total += lanes[lane];
        y[row] = total;
    }
}

/* Reads one word of each cache line, and so moves them all. A thread follows `streams` places at
 * once, as one may not keep the prefetchers busy. */
uint64_t read_memory(const uint64_t *words, int64_t count, int64_t streams) {
    int64_t length = count / streams;
    uint64_t total = 0;
#pragma omp parallel for reduction(+ : total)
    for (int64_t i = 0; i < length; i += LINE_WORDS)
        for (int64_t stream = 0; stream < streams; stream++) total += words[stream * length + i];
    return total;
}
