/* A model that is ready to run. */
#ifndef OW_API_MODEL_H
#define OW_API_MODEL_H

#include "onnx/infer/strings.h"
#include "onnx/lower/carry.h"

struct ow_model {
    Model *model;
    Strings strings;
    GeneratedOperators generated;
    Network network;
    struct Entrance *_Atomic entrances; /* the first region for each kind of feeds */
    struct KeptCarry *_Atomic carries;  /* that states have been started with */
    atomic_int threads;
    atomic_bool has_seed;
    _Atomic uint64_t next_seed;
};

/* A free extent of the feeds. */
typedef struct FedSize {
    const char *name; /* or NULL */
    int64_t extent;
    int input, dimension; /* where it is first seen */
} FedSize;

typedef LIST(FedSize) FedSizeList;

/* The tensors that a model is run on. It starts as zeros but for the first group. */
typedef struct Feeds {
    ow_model *model;
    const ow_argument *arguments;
    int argument_count;
    const ow_argument *wanted; /* NULL for all outputs */
    int wanted_count;
    const Carry *carry; /* NULL unless it is a state's run */
    ow_state *state;    /* which may be NULL all the same, if the run is only explained */

    Location location; /* where the model runs */
    bool are_on_host;  /* and so are the outputs to be */
    Arena arena;
    const ow_tensor **by_input; /* NULL for one that takes its default */
    LIST(ow_tensor *) copies;
    char disagreement[256]; /* how they give one name two sizes, or empty */

    /* What the run gives, by the order of the graph's outputs: */
    IntList outputs;           /* their positions there */
    const ow_tensor **targets; /* the caller's, or NULL for each */
    ow_tensor *results;
    int64_t *lengths; /* as in RegionRun */
    IntList places;   /* where among those each one is that the caller wants */

    /* The first call: */
    int64_t capacity; /* of the state's caches */
    Region *region;
    FedSizeList sizes;
    int64_t *symbols; /* any capacity, and then those sizes */
    ow_tensor *operands;
    uint64_t seed;
    bool has_seed;
} Feeds;

static inline bool is_list(const void *items, int count) {
    return count == 0 || (count > 0 && items);
}

/* feeds.c: checks the arguments against the model's inputs. Unless they `need_data`, they need have
 * none, and the location is not set. They are to be released, whatever this returns. */
ow_status accept_feeds(Feeds *feeds, bool need_data, ow_error *error);
void release_feeds(Feeds *feeds);
void free_entrances(ow_model *model);

/* Refuses a tensor that the input's declaration rules out. */
void check_feed(Context *context, const Port *port, const ow_tensor *tensor);
/* Of a tensor on the host or a device to one of the same type and shape. */
ow_status copy_tensor(const ow_tensor *target, const ow_tensor *source, ow_error *error);
/* The position of the input or output with that name. `kind` says which, for the error. */
int find_port(Context *context, PortList ports, const char *kind, const char *name,
              int first_tried);

/* outputs.c: sets what the run gives. */
void choose_outputs(Context *context, Feeds *feeds);
/* Takes over the results that the caller wants. */
ow_status deliver_outputs(Feeds *feeds, ow_tensor *outputs, ow_error *error);

/* model.c: `profile` may be NULL. */
ow_status run_model(Feeds feeds, Profile *profile, ow_tensor *outputs, ow_error *error);

/* state.c: with `pairs` NULL, those that the names suggest. It lives as long as the model. */
ow_status find_carry(ow_model *model, const ow_carry *pairs, int count, const Carry **carry,
                     ow_error *error);
void free_carries(ow_model *model);
bool has_started(const ow_state *state);
/* Gives the carried inputs their tensors, at the feeds' location and with at least their capacity.
 */
void supply_carried(Context *context, Feeds *feeds);
/* All of the tensor of which an input is the part in use. */
const ow_tensor *carried_operand(const Feeds *feeds, int input);
/* After a first run: makes the plans of a step that may follow. Only an interruption is a failure.
 */
ow_status prepare_step(Feeds *feeds, ow_error *error);
/* After a run: takes over the results that are carried. */
void keep_carried(Feeds *feeds);

typedef struct Explanation {
    const char *form;
    const bool *is_free; /* NULL, or by symbol: the feeds' size is to be replaced by a usual one */
    char *text;          /* to be freed */
    int kernel_count;
    bool is_partial; /* some regions are left out, as only a run can tell their sizes */
    /* The rest is for the summary alone. */
    int plan_count;
    int by_phase[ONCE + 1];            /* kernels, by how often they run */
    int products, library_calls, slow; /* among those of each run */
} Explanation;

/* explain_model.c: the feeds have been accepted. */
ow_status explain_feeds(Feeds *feeds, Explanation *explanation, ow_error *error);

/* size_limits.c: fails if a node that is sure to run cannot take the sizes of these Feeds. */
ow_status check_sizes(const void *feeds, ow_error *error);
/* After a failed run, it puts "n must be at most 512" before the error, if that is
 * the cause. `culprit` is the node that refused the sizes, or NULL. */
void blame_sizes(const Feeds *feeds, const GraphNode *culprit, ow_error *error);

#endif
