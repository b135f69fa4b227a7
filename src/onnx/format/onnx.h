/* The ONNX file format. */
#ifndef OW_ONNX_FORMAT_ONNX_H
#define OW_ONNX_FORMAT_ONNX_H

#include "onnx/graph/graph.h"

/* Both check the model's structure, whatever its operators are. Weights stay in the mapped files.
 * Before IR version 4 initializers had to be inputs; such a model is raised to that version, and
 * they become constants. */
ow_status read_model(const char *path, Model **model, ow_error *error);
ow_status read_model_bytes(Bytes bytes, Model **model, ow_error *error);

/* Weights go to `path`.data if the model had external data, or would pass 2 GiB. The files appear
 * whole or not at all, and never replace one that the model was read from. `bytes` gets their size.
 */
ow_status write_model(const Model *model, const char *path, int64_t *bytes, ow_error *error);
/* The refusal alone, to make before any long work. */
ow_status check_sources_are_spared(const Model *model, const char *path, ow_error *error);

/* The weight's own: retain it to keep it. One from a file is row-major. Only lists of varints,
 * sparse tensors and elements of under 8 bits, which get a byte each, take memory, and only from
 * the first call on. */
ow_status open_weight(Weight *weight, SharedTensor **stored, ow_error *error);
/* The elements of one that holds strings. */
Fields strings_of_weight(Context *context, const Weight *weight);

#endif
