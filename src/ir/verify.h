/* Checks that a pass left each form as the next one expects it. They raise OW_ERR_INTERNAL. */
#ifndef OW_IR_VERIFY_H
#define OW_IR_VERIFY_H

#include "ir/loops.h"
#include "ir/plan.h"

void verify_stages(const Program *program);
void verify_group(Ir *ir, const Group *group);
void verify_kernel(Ir *ir, const Kernel *kernel);
void verify_plan(Context *context, const Plan *plan);

#endif
