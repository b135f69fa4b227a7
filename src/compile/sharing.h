/* One kernel for all the steps that differ only in constants. */
#ifndef OW_COMPILE_SHARING_H
#define OW_COMPILE_SHARING_H

#include "ir/plan.h"
#include "ir/target.h"

/* Runs once, after the plan's last step is added. A step whose `function` is a template, from
 * emit_template(), gets its final `function` and its `source`, and perhaps more `sizes`. Steps of
 * the phase ONCE are for `host`. */
void share_kernels(PlanBuilder *builder, const Isa *isa, const Isa *host);

#endif
