/* From an operator and a call to a plan: the passes, as one list. */
#ifndef OW_COMPILE_COMPILE_H
#define OW_COMPILE_COMPILE_H

#include "backend/cpu/schedule.h"
#include "ir/plan.h"
#include "lang/lower.h"

typedef struct Request {
    const Definition *definition;
    const Signature *signature;
    const int64_t *symbols;
    int symbol_count;
} Request;

typedef struct Compiled {
    Program *program;
    GroupList groups;
    KernelList kernels;
    Plan *plan;
} Compiled;

/* What a typical device of the dialect is like, for explaining a call without one. */
Gpu typical_gpu(ow_device dialect);
Target gpu_target(Gpu gpu, const Target *host);

/* With no target, the plan runs on the evaluator. */
Compiled compile_call(Context *context, const Request *request, const Target *target);

/* For a program that was welded from many calls, none of whose operands overlap. What is computed
 * only once is for the `host`, and all else for the `target`. With neither, it is evaluated. */
Compiled compile_program(Program *program, const Target *target, const Target *host);

/* One of the forms "summary", "stages", "groups", "loops", "plan", "c", "cuda" and "opencl", as
 * text. The last three need a target of their kind. */
const char *explain_call(Context *context, const Request *request, const Target *target,
                         const char *form);
/* Likewise, with kernels numbered from `first` on. Source is only their functions, and
 * source_file() makes a file of all of those. */
const char *explain_compiled(Compiled compiled, const Target *target, const char *form, int first);
const char *source_file(Context *context, const char *functions, const Target *target);

#endif
