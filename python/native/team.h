/* Calls that run on PyTorch's threads; see runtime/team.h. */
#ifndef OW_PYTHON_TEAM_H
#define OW_PYTHON_TEAM_H

#include "errors.h"

extern PyMethodDef team_functions[];

#endif
