/* A model that is ready to run. */
#ifndef OW_API_MODEL_H
#define OW_API_MODEL_H

#include "onnx/lower/network.h"

struct ow_model {
    Model *model;
    GeneratedOperators generated;
    Network network;
    struct Entrance *_Atomic entrances; /* the first region for each kind of feeds */
    atomic_bool has_seed;
    _Atomic uint64_t next_seed;
};

/* The tensors that a model is run on. It starts as zeros but for the first three. */
typedef struct Feeds {
    ow_model *model;
    const ow_argument *arguments;
    int argument_count;

    Location location; /* where the model runs */
    bool are_on_host;  /* and so are the outputs to be */
    Arena arena;
    const ow_tensor **by_input; /* NULL for one that takes its default */
    LIST(ow_tensor *) copies;
    char disagreement[256]; /* how they give one name two sizes, or empty */

    /* The first call: */
    Region *region;
    int64_t *symbols;
    ow_tensor *operands;
    uint64_t seed;
} Feeds;

/* feeds.c: checks the arguments against the model's inputs. Unless they `need_data`, they need have
 * none, and the location is not set. They are to be released, whatever this returns. */
ow_status accept_feeds(Feeds *feeds, bool need_data, ow_error *error);
void release_feeds(Feeds *feeds);
void free_entrances(ow_model *model);

typedef struct Explanation {
    const char *form;
    const bool *is_free; /* NULL, or by symbol: the feeds' size is to be replaced by a usual one */
    char *text;          /* to be freed */
    int kernel_count;
} Explanation;

/* explain_model.c: the feeds have been accepted. */
ow_status explain_feeds(Feeds *feeds, Explanation *explanation, ow_error *error);

/* size_limits.c: fails if a node that is sure to run cannot take the sizes of these Feeds. */
ow_status check_sizes(const void *feeds, ow_error *error);
/* After a failed run, it puts "n must be at most 512" before the error, if that is
 * the cause. `culprit` is the node that refused the sizes, or NULL. */
void blame_sizes(const Feeds *feeds, const GraphNode *culprit, ow_error *error);

#endif
