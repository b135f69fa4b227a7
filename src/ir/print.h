/* Each form as text for people. */
#ifndef OW_IR_PRINT_H
#define OW_IR_PRINT_H

#include "base/text.h"
#include "ir/loops.h"
#include "ir/plan.h"

/* Names indices (k0, k1, ...) and aliases (s0, s1, ...) in the order in which it meets them, so
 * that the text does not depend on how the sizes came about. */
typedef struct SizeNamer {
    Context *context;
    SizeList indices, aliases;
    /* If not NULL, it may spell a division, a minimum and so on in its own way, or return NULL. */
    const char *(*spell)(struct SizeNamer *, const Size *atom);
    /* If not NULL, it spells the magnitude of each constant term and coefficient. */
    const char *(*spell_number)(struct SizeNamer *, int64_t number, bool is_coefficient);
    SizeList divisors; /* the aliases that name_inverse() has met */
} SizeNamer;

/* Also valid C, given functions min, max, floor_div and floor_mod. */
const char *name_size(SizeNamer *namer, const Size *size);

const char *name_inverse(SizeNamer *namer, const Size *divisor);

/* With the names that the user gave. */
const char *print_size(Context *context, const Size *size);

/* " (where N is 3, k is 7)", for messages; empty if the size has no symbols. */
const char *show_symbols(Context *context, const Size *size);

void print_stages(Text *text, const Program *program);
void print_group(Text *text, const Group *group);
void print_kernel(Text *text, const Kernel *kernel);
/* The kernels with their tiles, their traffic and why they are apart, for the call being compiled.
 */
void print_summary(Text *text, const Program *program, KernelList kernels, int first_number);
/* Such as "y = b * a^T", in the library's column-major terms. */
const char *library_title(Context *context, const LibraryProduct *call);
const char *kernel_title(Context *context, const Kernel *kernel);
void print_plan(Text *text, const Plan *plan);

#endif
