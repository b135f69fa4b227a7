/* The tensors that pass between nodes: host views with a count of references. */
#ifndef OW_GRAPH_DATUM_H
#define OW_GRAPH_DATUM_H

#include "base/tensor.h"

#include <stdatomic.h>

typedef struct Datum {
    atomic_int references;
    struct Datum *base; /* whose memory it views, or NULL */
    ow_tensor tensor;   /* its `owner`, if any, goes with the last reference */
} Datum;

/* Uninitialised and row-major. */
ow_status datum_create(ow_type type, int rank, const int64_t *shape, Datum **datum,
                       ow_error *error);
/* Keeps `base` alive. With no base, the memory is someone else's and must outlive the view. */
ow_status datum_view(Datum *base, const ow_tensor *view, Datum **datum, ow_error *error);

/* Both take NULL. */
Datum *datum_retain(Datum *datum);
void datum_release(Datum *datum);

bool is_row_major(const ow_tensor *tensor);

/* Gives up a reference for the memory itself, if that is exactly this tensor, row-major, and
 * nothing else can reach it. */
bool datum_take(Datum *datum, ow_tensor *tensor);

#endif
