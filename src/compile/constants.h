/* What a model's plans compute once, such as packed weights, and the weights on a device. All its
 * plans that need the same share one copy. */
#ifndef OW_COMPILE_CONSTANTS_H
#define OW_COMPILE_CONSTANTS_H

#include "runtime/executor.h"

/* The memory of what a plan was the first to need. */
typedef struct Bundle Bundle;

typedef struct ConstantStore {
    Bundle *first; /* those that any plan uses */
} ConstantStore;

typedef struct BundleList {
    Bundle **items;
    int count;
} BundleList;

/* Fills in the executable's resident addresses. `with_text` is its plan with the kernels' text, and
 * `registers` are those of any call. One thread at a time may do this for a store. The bundles are
 * to be released, also after a failure. */
ow_status prepare_constants(ConstantStore *store, Executable *executable, const Plan *with_text,
                            const int64_t *registers, BundleList *bundles, ow_error *error);
void release_bundles(BundleList *bundles);

#endif
