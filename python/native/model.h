/* ONNX models, as capsules. */
#ifndef OW_PYTHON_MODEL_H
#define OW_PYTHON_MODEL_H

#include "errors.h"

extern PyMethodDef model_functions[];

#endif
