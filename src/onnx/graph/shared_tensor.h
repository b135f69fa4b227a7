/* The tensors that pass between nodes: host views with a count of references.
 *
 * In a run on a device their memory has a twin there, and the host's side may be stale: whoever
 * reads elements on the host calls shared_download() first. */
#ifndef OW_ONNX_GRAPH_SHARED_TENSOR_H
#define OW_ONNX_GRAPH_SHARED_TENSOR_H

#include "base/tensor.h"

#include <stdatomic.h>

typedef enum Whereabouts {
    ON_HOST,   /* and on any twin */
    UNWRITTEN, /* nothing is to be uploaded */
    ON_DEVICE
} Whereabouts;

typedef struct SharedTensor {
    atomic_int references;
    struct SharedTensor *base; /* whose memory it views, or NULL */
    ow_tensor tensor;          /* its `owner`, if any, goes with the last reference */
    ow_type type;              /* in the model; the tensor may hold half floats as f32 */
    /* Only of one that has no base: */
    Whereabouts whereabouts;
    struct Twin *_Atomic twins;
} SharedTensor;

/* Uninitialised and row-major. */
ow_status shared_create(ow_type type, int rank, const int64_t *shape, SharedTensor **stored,
                        ow_error *error);
/* Keeps `base` alive. With no base, the memory is someone else's and must outlive the view. */
ow_status shared_view(SharedTensor *base, const ow_tensor *view, SharedTensor **stored,
                      ow_error *error);

/* Both take NULL. */
SharedTensor *shared_retain(SharedTensor *stored);
void shared_release(SharedTensor *stored);

static inline bool is_wide(const SharedTensor *stored) {
    return stored->type != stored->tensor.type;
}

bool is_row_major(const ow_tensor *tensor);

/* Gives up a reference for the memory itself, if that is exactly this tensor, row-major, and
 * nothing else can reach it. */
bool shared_take(SharedTensor *stored, ow_tensor *tensor);

/* ---- datum_device.c ---- */

/* All zero is the host. */
typedef struct Residence {
    ow_device device;
    int index;
} Residence;

/* A view of the twin on a device, which is made at the first call. It is not to be released. */
ow_status shared_on_device(SharedTensor *stored, Residence place, bool is_written, ow_tensor *view,
                           ow_error *error);
bool is_only_on_device(SharedTensor *stored);
/* Brings the host's side up to date. */
ow_status shared_download(SharedTensor *stored, ow_error *error);
void release_twins(SharedTensor *stored);

#endif
