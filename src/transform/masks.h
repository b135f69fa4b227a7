/* The passes over masks, for a CPU, and what they share. */
#ifndef OW_TRANSFORM_MASKS_H
#define OW_TRANSFORM_MASKS_H

#include "ir/span.h"
#include "transform/dependence.h"

/* Gives each formula for all of a temporary that began as a reduction a temporary of its own. */
void rename_temporaries(Program *program);

/* Marks the selects and conditions that are masks, and the products under them. Returns whether it
 * has marked a product. It `enters_loops` only once those with independent iterations are gone. */
bool find_masks(Program *program, const Target *target, bool enters_loops);

/* Masks the sums of a product and a bias that drowns it in most places. The stages are as below. */
void mask_biases(Program *program);

/* Masks what is computed from masked temporaries, and what is read only under masks. The stages are
 * in their last order, and each has at most one reduction. */
void spread_masks(Program *program);

/* Where each buffer is written, by slot. Positions count the program's outermost stages from 1. */
typedef struct WriteMap {
    int *counts, *last;
    int buffer_count; /* later buffers are written once, before their use */
} WriteMap;

WriteMap map_writes(const Program *program);
/* Whether no stage from this position on writes what the expression loads. */
bool is_settled(Ir *ir, WriteMap writes, const Expr *expr, int position);
/* Whether the stage is the only store to a temporary, and its indices are the subscripts. */
bool is_definition(WriteMap writes, const Stage *stage);

/* The last stage goes back to its input, so that it does not part the stages of a chain. */
void move_back(Ir *ir, StageList stages);

/* The `and` of the conjuncts that bound the index, or NULL if they hide too little. The
 * `others` stay inside the mask. */
const Expr *span_condition(Ir *ir, const Size *index, ExprList conjuncts, const Expr **others);
/* Like expr_mask(), but one mask inside another that hides the same becomes part of it. */
const Expr *masked(Ir *ir, const Expr *condition, const Expr *shown, const Expr *hidden);
/* What the reduction gives over nothing. */
const Expr *identity_of(Ir *ir, const Expr *reduction);
/* A marked product that takes only the terms for which the condition holds. */
const Expr *masked_product(Ir *ir, const Expr *product, const Expr *condition);

#endif
