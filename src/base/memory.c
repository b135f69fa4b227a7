#include "base/memory.h"

#include "base/lock.h"

#include <malloc.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    KEEP_FROM_BYTES = 64 << 10, /* malloc reuses smaller blocks by itself */
    KEEP_TOTAL_BYTES = 512 << 20,
    KEEP_COUNT = 8,
    HUGE_PAGE = 2 << 20
};

/* Lies just below the memory that it describes. */
typedef struct Header {
    void *allocation;
    size_t capacity;
    void (*finish)(void *);
} Header;

static Header *kept[KEEP_COUNT]; /* oldest first */
static int kept_count;
static size_t kept_bytes;

static Header *remove_kept(int position) {
    Header *header = kept[position];
    for (kept_count--; position < kept_count; position++) kept[position] = kept[position + 1];
    kept_bytes -= header->capacity;
    return header;
}

/* Frees the oldest blocks until the rest are within the limits. */
static void trim_to(size_t bytes, int count) {
    for (;;) {
        lock_library();
        Header *header = kept_bytes > bytes || kept_count > count ? remove_kept(0) : NULL;
        unlock_library();
        if (!header) return;
        free(header->allocation);
    }
}

void memory_trim(void) {
    trim_to(0, 0);
}

void return_free_pages(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

static void *reuse(size_t bytes) {
    Header *header = NULL;
    lock_library();
    for (int i = kept_count - 1; i >= 0 && !header; i--)
        if (kept[i]->capacity >= bytes && kept[i]->capacity - bytes <= bytes / 4)
            header = remove_kept(i);
    size_t others = kept_bytes;
    unlock_library();
    /* Kept blocks make way for a new one, so that they do not raise the peak. */
    if (!header) trim_to(others > bytes ? others - bytes : 0, KEEP_COUNT);
    return header ? header + 1 : NULL;
}

static void *acquire_fresh(size_t bytes) {
    size_t alignment = bytes >= 2 * (size_t)HUGE_PAGE ? HUGE_PAGE : CACHE_LINE;
    char *allocation = malloc(sizeof(Header) + alignment + bytes);
    if (!allocation) return NULL;
    char *memory = allocation + sizeof(Header);
    memory += -(uintptr_t)memory & (alignment - 1);
    ((Header *)(void *)memory)[-1] = (Header){allocation, bytes};
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return memory;
}

void *memory_acquire(size_t bytes) {
    if (bytes > PTRDIFF_MAX / 2) return NULL;
    void *memory = bytes >= KEEP_FROM_BYTES ? reuse(bytes) : NULL;
    return memory ? memory : acquire_fresh(bytes);
}

void *memory_acquire_object(size_t bytes, void (*finish)(void *)) {
    void *memory = acquire_fresh(bytes);
    if (memory) ((Header *)memory)[-1].finish = finish;
    return memory;
}

typedef struct Reservation {
    void *start;
    size_t bytes;
} Reservation;

static void unmap(void *object) {
    const Reservation *reservation = object;
    munmap(reservation->start, reservation->bytes);
}

void *memory_reserve(size_t bytes, void **start) {
    *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                  -1, 0);
    if (*start == MAP_FAILED) return NULL;
#ifdef MADV_NOHUGEPAGE
    madvise(*start, bytes, MADV_NOHUGEPAGE); /* or one touched byte would take 2 MiB */
#endif
    Reservation *reservation = memory_acquire_object(sizeof *reservation, unmap);
    if (reservation)
        *reservation = (Reservation){*start, bytes};
    else
        munmap(*start, bytes);
    return reservation;
}

void memory_release(void *memory) {
    if (!memory) return;
    Header *header = (Header *)memory - 1;
    if (header->finish) header->finish(memory);
    bool keep = header->capacity >= KEEP_FROM_BYTES && header->capacity <= KEEP_TOTAL_BYTES;
    if (keep) {
        trim_to(KEEP_TOTAL_BYTES - header->capacity, KEEP_COUNT - 1);
        lock_library();
        keep = kept_count < KEEP_COUNT; /* another thread may have taken the place */
        if (keep) {
            kept[kept_count++] = header;
            kept_bytes += header->capacity;
        }
        unlock_library();
    }
    if (!keep) free(header->allocation);
}

void memory_clear(void *start, size_t bytes) {
    size_t before = -(uintptr_t)start & (HUGE_PAGE - 1);
    size_t whole = bytes > before ? (bytes - before) / HUGE_PAGE * HUGE_PAGE : 0;
    size_t cleared = 0;
    if (whole && madvise((char *)start + before, whole, MADV_DONTNEED) == 0) {
        memset(start, 0, before);
        cleared = before + whole;
    }
    memset((char *)start + cleared, 0, bytes - cleared);
}
