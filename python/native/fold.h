/* Folding an ONNX file. */
#ifndef OW_PYTHON_FOLD_H
#define OW_PYTHON_FOLD_H

#include "errors.h"

extern PyMethodDef fold_functions[];

#endif
