/* A model that is ready to run. */
#ifndef OW_MODEL_MODEL_H
#define OW_MODEL_MODEL_H

#include "interpret/run.h"

struct ow_model {
    Model *model;
    GeneratedOperators generated;
};

/* ow_model_run() with a new runner of the caller's, whose machine needs no `generated` and no
 * `place`. Without `outputs`, they are dropped. */
ow_status run_model(ow_model *model, Runner *runner, const ow_argument *feeds, int feed_count,
                    ow_tensor *outputs);

/* feeds.c: checks the feeds against the graph's inputs, and writes them there. */
ow_status write_feeds(Runner *runner, const Graph *graph, const ow_argument *feeds, int count);

/* size_limits.c: after a failed run, it puts "n must be at most 512" before the runner's error, if
 * that is the cause. */
void name_size_to_blame(const Runner *runner, const Graph *graph, const ow_argument *feeds,
                        int count);

#endif
