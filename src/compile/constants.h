/* What a model's plans compute once, such as packed weights, and the weights on a device. All its
 * plans that need the same share one copy. */
#ifndef OW_COMPILE_CONSTANTS_H
#define OW_COMPILE_CONSTANTS_H

#include "runtime/executor.h"

/* The memory of what a plan was the first to need. */
typedef struct Batch Batch;

typedef struct ConstantStore {
    Batch *first; /* those that any plan uses */
} ConstantStore;

typedef struct BatchList {
    Batch **items;
    int count;
} BatchList;

/* Fills in the executable's resident addresses. `with_text` is its plan with the kernels' text, and
 * `registers` are those of any call. One thread at a time may do this for a store. The batches are
 * to be released, also after a failure. */
ow_status prepare_constants(ConstantStore *store, Executable *executable, const Plan *with_text,
                            const int64_t *registers, BatchList *batches, ow_error *error);
void release_batches(BatchList *batches);

#endif
