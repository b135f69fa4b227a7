/* What a state carries from a model's outputs to its inputs, and the shapes that those start with.
 */
#ifndef OW_ONNX_LOWER_CARRY_H
#define OW_ONNX_LOWER_CARRY_H

#include "onnx/lower/network.h"

/* An extent of a carried input that is not fed at the first run. */
typedef struct FirstExtent {
    int64_t extent;
    int input, axis; /* unless `input` is -1, it is that of this feed instead */
    bool is_fixed;   /* the model takes no other, though it may declare the axis as free */
} FirstExtent;

typedef struct Carried {
    int output, input; /* positions in the graph */
    int cache_axis;    /* along which the output extends the input, or -1 */
    NodePath growers;  /* as in StateCache */
    FirstExtent first[OW_MAX_RANK];
    const char *length_name; /* unless NULL, one name for all caches that are always as long */
} Carried;

static inline bool is_cache(const Carried *carried) {
    return carried && carried->cache_axis >= 0;
}

/* What a state's plans call an extent that the input declares with that name. `carried` may be
 * NULL. */
static inline const char *name_in_state(const Carried *carried, int axis, const char *name) {
    bool is_shared = name && carried && carried->length_name && axis == carried->cache_axis;
    return is_shared ? carried->length_name : name;
}

typedef struct Carry {
    LIST(Carried) tensors;
    const Carried **by_input, **by_output; /* NULL for one that is not carried */
    uint32_t *growing;                     /* by input: as bits, the axes that grow */
    bool has_caches;
} Carry;

static inline bool grows(const Carry *carry, int input, int axis) {
    return carry->growing[input] >> axis & 1;
}

/* Completes a carry whose tensors have only their two positions. */
void study_carry(Context *context, const Graph *graph, Carry *carry);
/* The extent of an input in a run that adds one token to `length` of them; -1 unless it grows. */
int64_t extent_in_step(const Carry *carry, int input, int axis, int64_t length);

#endif
