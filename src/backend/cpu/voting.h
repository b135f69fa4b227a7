/* The schedule of a group with loops that end by their data: `while`, `break`, and ranges from
 * data. Each row leaves such a loop by itself, so a row's loops lie inside the loop over rows. */
#ifndef OW_BACKEND_CPU_VOTING_H
#define OW_BACKEND_CPU_VOTING_H

#include "backend/cpu/rows.h"

/* Like schedule_rows(). */
void schedule_voting_rows(Rows *rows);

/* counted.c: runs a loop of one row as vectors of its iterations, if it can. The loop's body is
 * these stages, for one point. */
bool add_counted_loop(Builder *builder, Block *block, const Size *index, StagePointers stages);
/* Likewise, if each iteration updates the same row. */
bool add_counted_rows(Builder *builder, Block *block, const Size *index, PartList parts);
/* For any other such loop: adds vectors that go past its first iterations, as long as those change
 * nothing. Returns how many they will have skipped, or NULL if it cannot. */
const Size *skip_quiet_iterations(Builder *builder, Block *block, const Size *index,
                                  StagePointers stages);

/* If the store is to the residual of a compensated sum: `term + residual`. Else NULL. */
const Expr *addend_of(Ir *ir, const Stage *store);

/* A new one, with a value for each of the `lane` unless that is NULL. */
const Expr *add_variable(Builder *builder, ow_type type, const Size *lane);
/* A store at one point, after all that the block has so far. */
void add_copy(Builder *builder, Block *block, const Expr *place, const Expr *value);

#endif
