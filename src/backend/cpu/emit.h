/* Kernels as C text with vector extensions. It includes no header and builds with GCC or Clang.
 *
 *     void kernel_N(const long long *arguments, long long begin, long long end, char *scratch)
 *
 * runs the tasks from `begin` up to `end`. The arguments are the addresses of the kernel's buffers,
 * then its sizes. Static functions that it shares with other kernels may stand before it. */
#ifndef OW_BACKEND_CPU_EMIT_H
#define OW_BACKEND_CPU_EMIT_H

#include "backend/nest/primitives.h"
#include "ir/loops.h"
#include "ir/target.h"

/* A template is the text of kernel_0, in which each constant that could as well be an argument
 * stands between two of these. */
enum { CONSTANT_MARK = '`' };

/* Sets `sizes` to those that the kernel takes. */
const char *emit_template(Ir *ir, const Kernel *kernel, const Isa *isa, SizeList *sizes);
/* The function, in which constant i is argument `first + numbers[i]`, or a literal if that number
 * is -1. If `numbers` is NULL, all are literals. */
const char *fill_template(Context *context, const char *template, const int *numbers, int first);

/* Adds `function` to `text` as kernel_`number`, with `qualifiers` before it. */
void add_kernel(Text *text, const char *function, const char *qualifiers, int number);

/* Adds the function kernel_`number` to `text`, with all its constants as literals. */
void emit_kernel(Ir *ir, Text *text, const Kernel *kernel, const Isa *isa, int number);

/* A whole file: the types and primitives that `functions` uses, then `functions`. */
const char *emit_file(Context *context, const char *functions, const Isa *isa);

#endif
