/* The evaluator runs a stage as it stands, a row at a time, with no compiler. It shares nothing
 * with the scheduler or the printer, so each is a check on the other. */
#ifndef OW_EVAL_EVAL_H
#define OW_EVAL_EVAL_H

#include "ir/stages.h"

typedef struct Evaluation Evaluation;

/* Each store and check has at most one reduction. */
const Evaluation *prepare_evaluation(Ir *ir, const Stage *stage, int64_t *scratch_bytes);

/* Allocates nothing. It counts its operations off the budget, unless that is NULL, and returns
 * false as soon as that is spent, or a loop with no bound is interrupted. */
bool evaluate(const Evaluation *evaluation, const int64_t *symbols, char *const *buffers,
              void *scratch, int64_t *budget);

#endif
