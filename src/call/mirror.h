/* Copies, at the location where a call runs, of the operands that are elsewhere.
 *
 * A copy keeps its operand's strides, its address modulo 16, and what it shares with others. Only
 * a view that is mostly gaps is packed, on its own side, before it moves. */
#ifndef OW_CALL_MIRROR_H
#define OW_CALL_MIRROR_H

#include "call/locations.h"

typedef struct Mirrors {
    Call *call;
    Location location;
    uint32_t mirrored;    /* operands, as bits */
    struct Mirror *items; /* by operand */
} Mirrors;

/* The operands that go by address and are not at the location, as bits. */
uint32_t operands_elsewhere(const Call *call, Location location);

/* Binds copies in the place of the operands, and fills the `needed` ones. Allocates all that
 * write_back() takes. Call end_mirrors(), whatever this returns. */
ow_status mirror_operands(Mirrors *mirrors, uint32_t needed);
ow_status write_back(const Mirrors *mirrors, uint32_t written);
/* Gives the call its own tensors back. */
void end_mirrors(Mirrors *mirrors);

#endif
