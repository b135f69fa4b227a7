/* Classes of sizes, for which a region has faster variants beside its general ones. */
#ifndef OW_COMPILE_CLASSES_H
#define OW_COMPILE_CLASSES_H

#include "ir/loops.h"
#include "ir/plan.h"

enum { MOST_CLASSED = 32 }; /* of a region's symbols; any others count as usual */

/* A scale up to MOST_PINNED is the symbol's own value, which the variant takes for a constant. */
typedef enum Scale { SCALE_USUAL, MOST_PINNED = 24, SCALE_LONG, SCALE_HUGE } Scale;

typedef struct SizeClass {
    uint8_t scales[MOST_CLASSED];
} SizeClass;

/* After all else: adds the kernels' risks to the plan. */
void plan_risks(PlanBuilder *builder, KernelList kernels);

/* Whether the call had better leave its general plan. `registers` are as plan_refusal() left them,
 * and this fills the rest. */
bool find_class(const Plan *plan, int64_t *registers, SizeClass *found);

/* `size_class` may be NULL, for a general plan. */
bool is_pinned(const SizeClass *size_class, int symbol);
int64_t hint_in_class(const SizeClass *size_class, int symbol, int64_t usual);

typedef struct ClassExample {
    SizeClass size_class;
    const int64_t *symbols; /* of one call in it, and then the elements that the plan reads */
    double time;            /* of the shortest that was tried */
} ClassExample;

typedef LIST(ClassExample) ClassList;

/* The classes that calls of a general plan fall into, to compile them ahead of time. `registers`
 * are those of any call that it accepts. Each symbol is tried from its `least` to its `most`. Where
 * there are many, these are the few dozen with the shortest calls. */
ClassList list_classes(Context *context, const Plan *plan, const int64_t *registers,
                       const int64_t *least, const int64_t *most);

#endif
