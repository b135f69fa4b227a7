/* What the parts of the GPU printer share.
 *
 * The text is scalar, and the same for CUDA and OpenCL but for its primitives and its parameters.
 * Sizes are unsigned, so that they wrap. Half floats are held as u16. */
#ifndef OW_BACKEND_GPU_PRINTER_H
#define OW_BACKEND_GPU_PRINTER_H

#include "backend/gpu/emit.h"
#include "ir/print.h"

/* One bit for each memory. Different ones may share a bit. */
typedef uint64_t MemorySet;
enum { REGISTERS = 1 }; /* the bit of variables and accumulators */

/* An expression that has a name in the text. */
typedef struct Named {
    const char *name; /* NULL once it is out of scope, or stale */
    MemorySet sources;
} Named;

typedef LIST(const Buffer *) Buffers;

typedef struct GpuPrinter {
    SizeNamer namer; /* first, so that its `spell` can find the rest */
    Ir *ir;
    Context *context;
    Text *text;
    const Kernel *kernel;
    const char *size_type, *signed_type; /* "u32" and "i32", or of 64 bits */
    Buffers pointers, values;            /* the kernel's parameters */
    Buffers memories, written, variables;
    SizeList indices; /* in scope */
    Table by_id;
    LIST(Named *) named;
    ExprList reads; /* that the present statement makes */
    LIST(const Stmt *) reductions;
    int name_count;
} GpuPrinter;

#define WRITE(printer, ...) text_line((printer)->text, __VA_ARGS__)
#define SPELL(printer, ...) format_text((printer)->context, __VA_ARGS__)

/* ---- emit_expression.c: names and values ---- */

const char *spell_size_operation(SizeNamer *namer, const Size *atom);
const char *signed_size(GpuPrinter *printer, const Size *size);
const char *scalar_type(ow_type type);
int buffer_number(GpuPrinter *printer, Buffers *list, const Buffer *buffer);
MemorySet memory_bit(GpuPrinter *printer, const Buffer *buffer);
const char *new_name(GpuPrinter *printer, const char *prefix);
const Named *find_named(GpuPrinter *printer, const Expr *expr);
/* Declares a constant with the expression's value. */
const Named *define_named(GpuPrinter *printer, const Expr *expr, const char *text,
                          MemorySet sources);
/* Forgets the names from number `first` on, and all that come from the `stale` memories. */
void forget_named(GpuPrinter *printer, int first, MemorySet stale);
const char *register_name(GpuPrinter *printer, const Expr *place);

const char *print_value(GpuPrinter *printer, const Expr *expr);
const char *operation_text(GpuPrinter *printer, Operation op, ow_type type, const char *left,
                           const char *right);
const char *constant_text(GpuPrinter *printer, ow_type type, Bits bits);
/* Between an element and the unsigned integer that memory holds. */
const char *bits_text(GpuPrinter *printer, ow_type type, const char *value);
const char *element_text(GpuPrinter *printer, ow_type type, const char *bits);

/* ---- emit_memory.c: reads and stores, with neighbours joined ---- */

const Named *print_read(GpuPrinter *printer, const Expr *read);
/* The stores and checks of a STMT_POINT, whose values have names. */
void print_stores(GpuPrinter *printer, Block block);

#endif
