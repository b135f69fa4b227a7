/* Where a call's tensors are, and where it runs. */
#ifndef OW_CALL_LOCATIONS_H
#define OW_CALL_LOCATIONS_H

#include "call/binding.h"
#include "compile/usage.h"
#include "runtime/location.h"

/* A stream belongs to one device, so this thread's is taken to be that of the call's first CUDA
 * tensor. Any other device uses its default stream. */
ow_status location_of(const Call *call, const ow_tensor *tensor, Location *location);

/* The first tensor that is on a device, or NULL. */
const ow_tensor *leading_tensor(const Call *call);

/* An operand that is not on the device of the leading tensor, or -1. Host numbers go anywhere. */
int find_stray(const Call *call);
ow_status refuse_stray(const Call *call, int stray);

/* For a copy between devices: runs it beside the larger tensor, so that the smaller one moves. */
ow_status choose_copy_location(const Call *call, Usage usage, Location *location);

/* Completes the signature for a GPU, from the addresses that the operands have now. */
void set_alignments(Call *call);

#endif
