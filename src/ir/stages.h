/* Stages: an operator as tensors defined by index expressions, with no names of operators left. */
#ifndef OW_IR_STAGES_H
#define OW_IR_STAGES_H

#include "ir/expr.h"

/* What a checking stage computes when all is well. Anything else is the offending value. */
#define CHECK_PASSED INT64_MIN

typedef struct Failure {
    ow_status status;
    const char *before, *after; /* the value goes between them; with no `after` it is left out */
} Failure;

/* target = value, at every point of the domain. */
typedef struct Stage {
    SizeList domain;
    const Expr *target; /* a load whose subscripts are the domain's indices, or fixed */
    const Expr *value;
    const Failure *failure; /* if not NULL, the target is an i64 scalar that the plan checks */
} Stage;

typedef LIST(Stage) StageList;

typedef struct Program {
    Ir *ir;
    int symbol_count, operand_count, result_count; /* results are the last operands */
    LIST(const Buffer *) buffers; /* by slot; NULL for operands that are only sizes */
    StageList stages;
} Program;

SizeList row_major_strides(Ir *ir, ow_type type, SizeList shape);
const Buffer *add_temporary(Program *program, const char *name, ow_type type, SizeList shape);

/* The element's distance in bytes from the buffer's address. */
const Size *load_offset(Ir *ir, const Expr *load);

SizeList indices_over(Ir *ir, SizeList shape);
SizeList extents_of(Ir *ir, SizeList indices);
/* Whether any index has no values. Leaves guards. */
bool domain_is_empty(Ir *ir, SizeList indices);

/* A stage that stores `value`, at every point of `domain`, in a new temporary. */
Stage temporary_stage(Program *program, const char *name, SizeList domain, const Expr *value);

#endif
