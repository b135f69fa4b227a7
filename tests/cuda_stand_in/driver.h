/* A libcuda.so.1 for machines with no GPU; see tests/stand_in.py. It gives no more than the
 * documentation promises, and puts off all work until something waits for it. */
#ifndef STAND_IN_DRIVER_H
#define STAND_IN_DRIVER_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MOST_DEVICES = 4, MOST_THREADS = 1024, MOST_SHARED_BYTES = 48 << 10, GARBAGE = 0xA5 };

struct CUctx_st {
    int device;
    bool is_retained;
    CUresult fault; /* after which every call fails */
    size_t allocated;
};

/* ---- context.c ---- */

typedef enum Needs { NOTHING, STARTED, CONTEXT } Needs;

/* Opens each function: takes the lock until it returns, counts the call, and fails it if told to.
 */
#define ENTER(needs)                                                                               \
    __attribute__((cleanup(leave))) CUresult entered = enter(__func__, needs);                     \
    if (entered) return entered

CUresult enter(const char *function, Needs needs);
void leave(const CUresult *entered);
CUcontext current_context(void);
long long option(const char *name, long long otherwise);
void count(const char *name, long long amount);
/* Counts and prints a mistake of the caller's, in case it ignores the result. */
__attribute__((format(printf, 2, 3))) CUresult misuse(CUresult result, const char *format, ...);

/* ---- memory.c ---- */

/* Where a range of a device's memory is kept, or NULL unless it lies in one allocation. */
char *backing_of(CUcontext context, CUdeviceptr address, size_t bytes);
/* Bytes that end, once rounded up, at a page that cannot be touched. */
char *map_guarded(size_t bytes, size_t alignment);

/* ---- streams.c ---- */

typedef CUresult Work(CUcontext context, void *state);
/* Takes over `state`, which is from malloc(). */
CUresult enqueue(CUstream handle, Work *work, void *state);

/* ---- threads.c ---- */

typedef struct Grid {
    void (*entry)(void **arguments);
    void **arguments;
    unsigned blocks, threads, shared_bytes;
} Grid;

CUresult run_grid(const Grid *grid);

#endif
