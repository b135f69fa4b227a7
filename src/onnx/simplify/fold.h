/* Folding a model, and cleaning it up. */
#ifndef OW_ONNX_SIMPLIFY_FOLD_H
#define OW_ONNX_SIMPLIFY_FOLD_H

#include "onnx/graph/graph.h"

/* The operators that a rewrite may turn another node into. */
#define FOLDING_WRITES " Cast Gemm Identity Reshape Squeeze Unsqueeze "

typedef LIST(ow_kept_node) KeptList;

/* Rewrites the model in place; after a failure it is only fit to be freed. The nodes that stayed
 * are listed in the arena of `context`. */
KeptList fold_model(Context *context, Model *model, int64_t growth_limit);

#endif
