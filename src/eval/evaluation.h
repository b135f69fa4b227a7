/* A stage, with what its rows need worked out beforehand. */
#ifndef OW_EVAL_EVALUATION_H
#define OW_EVAL_EVALUATION_H

#include "eval/eval.h"

enum { ROW = 128 };

/* A node, and the rows of scratch memory that hold its lanes and its operands'. */
typedef struct Task {
    const Expr *expr;
    const Size *position; /* a load's offset, or the size itself */
    const Size *step;     /* what a lane adds to that; NULL if it varies */
    int row, operands[3];
} Task;

typedef struct Pick {
    const Size *index;
    int row; /* of its positions */
} Pick;

/* Nested loops over some indices, and the nodes to compute, operands first. */
typedef struct Walk {
    SizeList indices;
    const Size *lane; /* the last index, or NULL to go point by point */
    LIST(Task) tasks;
    LIST(Pick) picks;
} Walk;

struct Evaluation {
    Walk outer, inner;
    Task target, reduction;
    int value, condition; /* rows; -1 for no condition */
    bool is_check;
    Vote vote;                     /* its own, or the one that stands in this loop */
    LIST(const Evaluation *) body; /* of a loop */
    int row_count;                 /* the body's included */
};

#endif
