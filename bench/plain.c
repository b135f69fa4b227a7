/* The benchmarks' plain C: loops shaped for the compiler's vectoriser, with no intrinsics.
 *
 * A function with an operator's name takes its tensors, its results and then the sizes that name
 * the case in operators.py. A loop whose iterations are plainly independent runs on OpenMP. */

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes" /* ctypes is the only caller. */

typedef const float *restrict Input;
typedef float *restrict Output;

enum { BLOCK = 128, PAIRS = BLOCK / 2, LINE_WORDS = 8, RADIUS = 4, TAPS = 2 * RADIUS + 1 };

static float *floats(long count) {
    return calloc((size_t)count, sizeof(float));
}
static int least(int a, int b) {
    return a < b ? a : b;
}
static long clamp(long i, long extent) {
    return i < 0 ? 0 : i < extent ? i : extent - 1;
}

void rope_pairs(Input x, Input c, Input s, Output y, long heads, long tokens, long width) {
    long pairs = width / 2;
#pragma omp parallel for
    for (long h = 0; h < heads; h++)
        for (long t = 0; t < tokens; t++)
            for (long p = 0; p < pairs; p++) {
                long at = (h * tokens + t) * width + 2 * p, angle = t * pairs + p;
                y[at] = x[at] * c[angle] - x[at + 1] * s[angle];
                y[at + 1] = x[at] * s[angle] + x[at + 1] * c[angle];
            }
}

void rms_backward(Input dy, Input x, Input w, Input r, Output dx, Output dw, long rows,
                  long width) {
    memset(dw, 0, (size_t)width * sizeof *dw);
#pragma omp parallel for reduction(+ : dw[:width])
    for (long n = 0; n < rows; n++) {
        float dot = 0;
#pragma omp simd reduction(+ : dot)
        for (long c = 0; c < width; c++) dot += dy[n * width + c] * w[c] * x[n * width + c] * r[n];
        dot /= (float)width;
        for (long c = 0; c < width; c++) {
            float unit = x[n * width + c] * r[n];
            dx[n * width + c] = r[n] * (dy[n * width + c] * w[c] - unit * dot);
            dw[c] += dy[n * width + c] * unit;
        }
    }
}

void mamba(Input u, Input dt, Input a, Input b, Input c, Output y, long steps, long width,
           long states) {
    float *h = floats(width * states);
#pragma omp parallel
    for (long t = 0; t < steps; t++)
#pragma omp for schedule(static) nowait
        for (long d = 0; d < width; d++) {
            float delta = dt[t * width + d], total = 0;
            for (long n = 0; n < states; n++) {
                long at = d * states + n;
                h[at] = expf(delta * a[at]) * h[at] + delta * u[t * width + d] * b[t * states + n];
                total += h[at] * c[t * states + n];
            }
            y[t * width + d] = total;
        }
    free(h);
}

void int8_product(const int8_t *a, const int8_t *w, int32_t *y, long rows, long depth,
                  long columns) {
#pragma omp parallel for collapse(2)
    for (long m = 0; m < rows; m++)
        for (long n = 0; n < columns; n++) {
            int32_t total = 0;
            for (long k = 0; k < depth; k++) total += a[m * depth + k] * w[n * depth + k];
            y[m * columns + n] = total;
        }
}

/* A byte holds two weights, so x is first split into its even and odd elements.
 * Each row then sums in lanes, and adds them up once. */
void q4_matvec(const uint8_t *q, Input scale, Input x, Output y, long rows, long depth) {
    long bytes = depth / 2, blocks = depth / BLOCK;
    float *even = floats(depth), *odd = even + bytes;
    for (long i = 0; i < bytes; i++) {
        even[i] = x[2 * i];
        odd[i] = x[2 * i + 1];
    }
#pragma omp parallel for
    for (long row = 0; row < rows; row++) {
        float lanes[PAIRS] = {0}, total = 0;
        for (long block = 0; block < blocks; block++) {
            float factor = scale[row * blocks + block];
#pragma omp simd
            for (int lane = 0; lane < PAIRS; lane++) {
                long i = block * PAIRS + lane;
                int pair = q[row * bytes + i];
                float low = (float)((pair & 15) - 8), high = (float)((pair >> 4) - 8);
                lanes[lane] += factor * (low * even[i] + high * odd[i]);
            }
        }
#pragma omp simd reduction(+ : total)
        for (int lane = 0; lane < PAIRS; lane++) total += lanes[lane];
        y[row] = total;
    }
    free(even);
}

void distances(Input x, Input z, Output y, long rows, long columns, long depth) {
#pragma omp parallel for
    for (long n = 0; n < rows; n++)
        for (long m = 0; m < columns; m++) {
            float total = 0;
#pragma omp simd reduction(+ : total)
            for (long d = 0; d < depth; d++) {
                float difference = x[n * depth + d] - z[m * depth + d];
                total += difference * difference;
            }
            y[n * columns + m] = sqrtf(total);
        }
}

void histogram(const int32_t *bin, int32_t *restrict counts, long count, long bins) {
    memset(counts, 0, (size_t)bins * sizeof *counts);
    for (long n = 0; n < count; n++) counts[bin[n]]++;
}

/* The buffers take turns, so that the last step writes `u`. */
void jacobi(Input x, float *u, long side, long steps) {
    size_t bytes = (size_t)(side * side) * sizeof *x;
    float *spare = malloc(bytes), *buffers[] = {u, spare};
    memcpy(u, x, bytes);
    memcpy(spare, x, bytes);
    for (long left = steps; left > 0; left--) {
        Input from = buffers[left % 2];
        Output to = buffers[(left - 1) % 2];
#pragma omp parallel for
        for (long i = 1; i < side - 1; i++)
            for (long at = i * side + 1; at < (i + 1) * side - 1; at++)
                to[at] = 0.25f * (from[at - side] + from[at + side] + from[at - 1] + from[at + 1]);
    }
    free(spare);
}

void gauss_seidel(Input x, Output u, long side, long steps) {
    memcpy(u, x, (size_t)(side * side) * sizeof *x);
    for (long t = 0; t < steps; t++)
        for (long i = 1; i < side - 1; i++)
            for (long at = i * side + 1; at < (i + 1) * side - 1; at++)
                u[at] = 0.25f * (u[at - side] + u[at + side] + u[at - 1] + u[at + 1]);
}

/* It keeps the whole table, as the operator is written. */
void edit_distance(const uint8_t *a, const uint8_t *b, int32_t *y, long rows, long columns) {
    long width = columns + 1;
    int32_t *restrict d = malloc((size_t)((rows + 1) * width) * sizeof *d);
    for (long j = 0; j <= columns; j++) d[j] = (int32_t)j;
    for (long i = 1; i <= rows; i++) {
        int32_t *row = d + i * width, *above = row - width;
        row[0] = (int32_t)i;
        for (long j = 1; j <= columns; j++)
            row[j] = least(least(above[j], row[j - 1]) + 1, above[j - 1] + (a[i - 1] != b[j - 1]));
    }
    *y = d[rows * width + columns];
    free(d);
}

/* Row by row. The first pass fills a padded row, so that the second needs no clamp. */
void blur(Input x, Input k, Output y, long height, long width) {
#pragma omp parallel
    {
        float *padded = floats(width + TAPS), *restrict t = padded + RADIUS;
#pragma omp for
        for (long i = 0; i < height; i++) {
            const float *rows[TAPS];
            for (long d = 0; d < TAPS; d++) rows[d] = x + clamp(i + d - RADIUS, height) * width;
#pragma omp simd
            for (long j = 0; j < width; j++) {
                float total = 0;
                for (long d = 0; d < TAPS; d++) total += k[d] * rows[d][j];
                t[j] = total;
            }
            for (long d = 1; d <= RADIUS; d++) t[-d] = t[0], t[width - 1 + d] = t[width - 1];
            for (long j = 0; j < width; j++) {
                float total = 0;
                for (long d = 0; d < TAPS; d++) total += k[d] * padded[j + d];
                y[i * width + j] = total;
            }
        }
        free(padded);
    }
}

void heat_periodic(Input u, Output y, long side) {
    long last = side - 1;
#pragma omp parallel for
    for (long i = 0; i < side; i++) {
        Input up = u + (i + last) % side * side, down = u + (i + 1) % side * side;
        Input row = u + i * side;
        y[i * side] = 0.25f * (up[0] + down[0] + row[last] + row[1]);
        for (long j = 1; j < last; j++)
            y[i * side + j] = 0.25f * (up[j] + down[j] + row[j - 1] + row[j + 1]);
        y[i * side + last] = 0.25f * (up[last] + down[last] + row[last - 1] + row[0]);
    }
}

void nbody(Input p, Input mass, Output a, long bodies) {
#pragma omp parallel for
    for (long i = 0; i < bodies; i++) {
        float ax = 0, ay = 0, az = 0;
        for (long j = 0; j < bodies; j++) {
            float dx = p[3 * j] - p[3 * i], dy = p[3 * j + 1] - p[3 * i + 1];
            float dz = p[3 * j + 2] - p[3 * i + 2], r = dx * dx + dy * dy + dz * dz + 0.01f;
            float pull = mass[j] / (r * sqrtf(r));
            ax += dx * pull, ay += dy * pull, az += dz * pull;
        }
        a[3 * i] = ax, a[3 * i + 1] = ay, a[3 * i + 2] = az;
    }
}

void csr(const int32_t *start, const int32_t *column, Input value, Input x, Output y, long rows) {
#pragma omp parallel for
    for (long r = 0; r < rows; r++) {
        float total = 0;
        for (long k = start[r]; k < start[r + 1]; k++) total += value[k] * x[column[k]];
        y[r] = total;
    }
}

void mandelbrot(Input re, Input im, int32_t *counts, long side, long limit) {
#pragma omp parallel for schedule(dynamic)
    for (long y = 0; y < side; y++)
        for (long x = 0; x < side; x++) {
            float a = 0, b = 0;
            int32_t n = 0;
            for (; n < limit && a * a + b * b <= 4; n++) {
                float next = a * a - b * b + re[x];
                b = 2 * a * b + im[y];
                a = next;
            }
            counts[y * side + x] = n;
        }
}

/* Inserts each value that beats the least one so far. */
void topk(Input x, Output top, int64_t *restrict at, long rows, long width, long count) {
#pragma omp parallel for
    for (long row = 0; row < rows; row++) {
        float *values = top + row * count;
        int64_t *indices = at + row * count;
        for (long i = 0; i < width; i++) {
            float value = x[row * width + i];
            if (i >= count && value <= values[count - 1]) continue;
            long place = i < count ? i : count - 1;
            for (; place > 0 && values[place - 1] < value; place--)
                values[place] = values[place - 1], indices[place] = indices[place - 1];
            values[place] = value, indices[place] = i;
        }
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
