/* Runs of bytes between the host and devices, with due regard to owned tensors. */
#ifndef OW_RUNTIME_TRANSFER_H
#define OW_RUNTIME_TRANSFER_H

#include "runtime/location.h"

/* A place in a tensor's memory: `offset` bytes from its data. */
typedef struct Spot {
    Location location; /* where the tensor is */
    const ow_tensor *tensor;
    int64_t offset;
} Spot;

ow_status read_bytes(void *to, Spot from, int64_t bytes, ow_error *error);
ow_status transfer(Spot to, Spot from, int64_t bytes, ow_error *error);
/* Puts a copy on the host in the place of a row-major tensor, which it releases. */
ow_status bring_to_host(Location location, ow_tensor *result, ow_error *error);

#endif
