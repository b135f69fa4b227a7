/* Copies, at the site where a call runs, of the operands that are elsewhere.
 *
 * A copy keeps its operand's strides, its address modulo 16, and what it shares with others. Only
 * a view that is mostly gaps is packed, on its own side, before it moves. */
#ifndef OW_CALL_MIRROR_H
#define OW_CALL_MIRROR_H

#include "call/locations.h"

typedef struct Staging {
    Call *call;
    Site site;
    uint32_t staged;        /* operands, as bits */
    struct Mirror *mirrors; /* by operand */
} Staging;

/* The operands that go by address and are not at the site, as bits. */
uint32_t operands_elsewhere(const Call *call, Site site);

/* Binds copies in the place of the operands, and fills the `needed` ones. Allocates all that
 * write_back() takes. End the staging, whatever this returns. */
ow_status stage_operands(Staging *staging, uint32_t needed);
ow_status write_back(const Staging *staging, uint32_t written);
/* Gives the call its own tensors back. */
void end_staging(Staging *staging);

#endif
