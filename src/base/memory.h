/* Memory for tensors, aligned to a cache line.
 *
 * Fresh pages cost more to fault in than a kernel takes to fill them. So large blocks ask for huge
 * pages, and a few freed ones are kept for the next call. */
#ifndef OW_BASE_MEMORY_H
#define OW_BASE_MEMORY_H

#include <stddef.h>

enum { CACHE_LINE = 64 };

/* NULL if there is not enough. */
void *memory_acquire(size_t bytes);
/* For a small object that holds other things: releasing it calls `finish` first. */
void *memory_acquire_object(size_t bytes, void (*finish)(void *));
/* Address space, whose pages take memory only as they are touched. Returns the object to release,
 * or NULL. */
void *memory_reserve(size_t bytes, void **start);
void memory_release(void *memory);
/* Zeroes a part of a block. Whole pages are handed back, and take no memory until written. */
void memory_clear(void *start, size_t bytes);
/* Frees the blocks that are kept. */
void memory_trim(void);
/* After many small blocks have been freed, which would otherwise stay resident. */
void return_free_pages(void);

#endif
