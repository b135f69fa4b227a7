/* What a framework with an autograd and a tracer of its own needs, beyond opweld.h. */
#ifndef OW_CALL_FRAMEWORK_H
#define OW_CALL_FRAMEWORK_H

#include "base/context.h"

/* ---- gradient.c ---- */

bool operand_has_default(const ow_operator *op, int position);
bool operand_may_be_float(const ow_operator *op, int position);

/* Two operators that share work. `forward` is `op` with one more result, which keeps its costly
 * sums. `backward` is the gradient for the parameters that are the bits of `wrt`, and takes that
 * result last. */
ow_status saving_operator(ow_operator *op, ow_operator **forward, ow_error *error);
ow_status resuming_gradient(ow_operator *op, uint32_t wrt, ow_operator **backward, ow_error *error);
/* Turns the bits of some parameters into those of the operands that have a gradient for them. */
ow_status find_varied_operands(const ow_operator *op, uint32_t *bits, ow_error *error);

/* ---- sizing.c ---- */

/* registers[target] = registers[left] `operation` registers[right], where the operations are
 * //, %, min, max, + and *. With a target of -1, it says that the two are equal. */
typedef struct SizingStep {
    int target, operation, left, right;
} SizingStep;

typedef struct SizedResult {
    ow_type type;
    int rank;
    int64_t registers[OW_MAX_RANK];
} SizedResult;

/* The shapes of a call's results, as a program over registers that start as the call has them. */
typedef struct Sizing {
    Arena arena; /* to be freed, also after a failure */
    LIST(int64_t) registers;
    LIST(int64_t) first_registers; /* of each parameter's extents or sizes; -1 for a number */
    LIST(SizingStep) steps;
    LIST(SizedResult) results;
} Sizing;

/* It looks at the signature alone. Tensors need no data, and `sizing` starts as zeros. */
ow_status size_results(const ow_operator *op, const ow_argument *arguments, int argument_count,
                       Sizing *sizing, ow_error *error);

#endif
