/* What a call does with its operands, which decides what must move between devices. */
#ifndef OW_COMPILE_USAGE_H
#define OW_COMPILE_USAGE_H

#include "compile/compile.h"

typedef struct Usage {
    /* Operands, as bits. The old values are needed of one that is read, or written only in part. */
    uint32_t needed, written;
    bool is_copy; /* it does nothing but move and cast the elements of one operand into another */
    bool is_verbatim; /* if they have one shape, each element goes unchanged to its counterpart */
} Usage;

/* The plan has no steps, only the guards under which the answer holds. */
Plan *find_usage(Context *context, const Request *request, Usage *usage);

#endif
