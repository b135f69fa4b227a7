/* Results on CUDA that are to be PyTorch tensors come from PyTorch's allocator. It ignores
 * `record_stream` on any other memory, which would then be reused while a stream still reads it. */
#ifndef OW_PYTHON_ALLOCATOR_H
#define OW_PYTHON_ALLOCATOR_H

#include "arguments.h"
#include "call/allocator.h"

/* For one call. It takes the GIL to allocate. */
typedef struct TorchAllocator {
    Allocator base;
    void *home, *stream;
    PyObject *tensors[OW_MAX_OPERANDS]; /* in the order of the results */
    int count, taken;
    PyObject *class, *exception, *traceback; /* of an allocation that failed */
} TorchAllocator;

/* False, with no exception, unless the call's first tensor on CUDA is PyTorch's. */
bool allocator_start(TorchAllocator *allocator, const Arguments *arguments);
/* The next new result; NULL, with no exception, if there is none. */
PyObject *allocator_take(TorchAllocator *allocator);
/* If an allocation failed, its exception takes the place of the call's. */
void allocator_end(TorchAllocator *allocator);

#endif
