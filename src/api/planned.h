/* A model as one plan, with its constants prepared. */
#ifndef OW_API_PLANNED_H
#define OW_API_PLANNED_H

#include "compile/variants.h"
#include "onnx/lower/weld.h"

typedef struct Planned {
    struct Planned *next;
    atomic_int users; /* runs under way, and the model */
    Arena arena;
    const Shaped *inputs;
    LIST(FreeSize) sizes;
    LIST(Tie) ties;
    int feed_kind;
    Variant *variant;
    const Model *model;
    SharedTensorList constants;
    char *prepared;
    size_t prepared_bytes;
    struct Planned *lender; /* whose `prepared` it is, if not its own */
} Planned;

/* Takes what it needs from the weld, loads the kernels of the phases from `least` on, and computes
 * what needs computing once. `*planned` is to be released, also after a failure. */
void prepare_plan(Weld *weld, const Model *model, const Plan *plan, const Settings *settings,
                  Phase least, Planned **planned);
/* A plan that has not run yet takes the other's packed weights for its own, if they are the same.
 */
void share_prepared(Planned *planned, Planned *other);
void release_planned(Planned *planned);

/* The frame has the addresses of the inputs. It creates the outputs. */
ow_status run_planned(Planned *planned, Frame *frame, ow_tensor *outputs, ow_error *error);

#endif
