/* Computing the nodes whose inputs are constant. */
#ifndef OW_ONNX_SIMPLIFY_EVALUATE_H
#define OW_ONNX_SIMPLIFY_EVALUATE_H

#include "onnx/infer/support.h"

/* All but the first two start as zeros. */
typedef struct Results {
    Machine machine;
    ow_error *error;      /* not NULL */
    SharedTensor **slots; /* by the id of a value */
    int slot_count;
} Results;

/* What the value was given, else its weight, else NULL. It is not retained. */
ow_status read_value(Results *results, const GraphValue *value, SharedTensor **stored);
/* Retains the tensor, and releases the one before. Either may be NULL. */
ow_status write_value(Results *results, const GraphValue *value, SharedTensor *stored);
void release_results(Results *results);

/* Writes the node's outputs, within the machine's limits. A message does not name the node. */
ow_status evaluate_node(Results *results, const GraphNode *node);

#endif
