/* A model as text: each node with its inferred types and shapes. */
#ifndef OW_CLI_LISTING_H
#define OW_CLI_LISTING_H

#include "onnx/infer/infer.h"

typedef struct Listing {
    Inference inference; /* first, as its hook gets that address */
    Table faults;        /* from a node to why it cannot run */
    bool is_brief;       /* it has only the first inputs and outputs */
} Listing;

/* Infers the nodes, with the inputs as `inference` has them. Returns what is wrong with the first
 * node of the main graph that cannot run, or NULL. */
const char *infer_listing(Listing *listing, Graph *graph);
void print_listing(Listing *listing, const Graph *graph);

#endif
