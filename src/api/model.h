/* A model that is ready to run. */
#ifndef OW_API_MODEL_H
#define OW_API_MODEL_H

#include "api/planned.h"
#include "onnx/infer/run.h"

/* Each kind of feeds has plans of its own. Most are of kind 0. */
enum { HAS_EMPTY_FEED = 1, SPLITS_A_NAME = 2, FEED_KINDS = 4 };

typedef struct Plans {
    Planned *first;
    unsigned settings_version;
    atomic_int tries[FEED_KINDS]; /* to make one */
    atomic_int planner;           /* the process in which a thread is making one, or 0 */
} Plans;

struct ow_model {
    Model *model;
    GeneratedOperators generated;
    Plans plans;
};

/* ow_model_run() with a new runner of the caller's, whose machine needs no `generated` and no
 * `place`. Without `outputs`, they are dropped. */
ow_status run_model(ow_model *model, Runner *runner, const ow_argument *feeds, int feed_count,
                    ow_tensor *outputs);

/* plans.c: for a runner that has its feeds. If there is a plan, it is to be released and the frame
 * closed. If a node refuses the sizes, there is none, and the runner has that node and its error.
 */
ow_status open_plan(ow_model *model, Runner *runner, Frame *frame, Planned **planned);
/* Gives the frame their addresses, after copying those that are not row-major. */
ow_status place_feeds(Runner *runner, const Graph *graph, Frame *frame);
Subject subject_of_run(Context *context, ow_model *model, const Runner *runner);
void free_plans(Planned *first);

/* feeds.c: checks the feeds against the graph's inputs, and writes them there. */
ow_status write_feeds(Runner *runner, const Graph *graph, const ow_argument *feeds, int count);

/* size_limits.c: after a failed run, it puts "n must be at most 512" before the runner's error, if
 * that is the cause. */
bool name_size_to_blame(const Runner *runner, const Graph *graph, const ow_argument *feeds,
                        int count);

#endif
