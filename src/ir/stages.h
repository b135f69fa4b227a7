/* Stages: an operator as tensors defined by index expressions, with no names of operators left. */
#ifndef OW_IR_STAGES_H
#define OW_IR_STAGES_H

#include "ir/expr.h"
#include "ir/schedule.h"

/* A vote is a check that never fails the call. It stands directly in a loop, and its condition says
 * which points still have work there. At the others, the rest of the loop changes nothing that
 * outlasts it. So the loop may end for any set of points once none of them votes. */
typedef enum Vote {
    NO_VOTE,
    VOTE_BREAK, /* the loop also ends with its extent */
    VOTE_WHILE, /* nothing else ends it: its extent is an estimate, and its index is not used */
    VOTE_REDUCE /* likewise, and it may add up floats in any order */
} Vote;

/* OW_ERR_REQUIRE is found before any later stage writes an operand; OW_ERR_INDEX at any time. */
typedef struct Failure {
    ow_status status;
    const char *before, *after; /* the value goes between them; with no `after` it is left out */
    bool is_unsigned;           /* the value is a u64 */
    Vote vote;
} Failure;

/* The memory behind a check's target. On a GPU it starts as zeros, and `highest` has its sign bit
 * flipped. */
typedef struct Outcome {
    int64_t failed, highest; /* of the values at the points where it failed */
} Outcome;

/* A tensor, and its gradient. */
typedef struct GradientPair {
    const Buffer *value, *gradient;
    const Buffer *number; /* if one of several seeds is one number: if that is 0, nothing counts */
} GradientPair;

/* A call of a gradient, as it is lowered. Of its stages, those from `first` to before `end` compute
 * the outputs from the inputs, and write nothing but temporaries of their own. The earlier ones
 * copy the arguments, and the later ones the inputs' gradients, which autodiff has yet to compute.
 */
typedef struct Derivation {
    int first, end;
    int first_slot; /* of the temporaries that nothing outside it uses */
    LIST(GradientPair) inputs, outputs;
    const Buffer *saved; /* NULL, or what autodiff/saved.c may have kept of a forward call */
} Derivation;

/* Within a derivation, the stages of a user's own gradient follow those of its operator. They are
 * a pullback, which runs only in the reverse sweep. */
typedef enum PullbackRole {
    PULLBACK_STEP,
    PULLBACK_SEED,   /* t = y stands for t = the gradient of y, which then goes nowhere else */
    PULLBACK_DELIVER /* t = x + d stands for adding d to the gradient of x */
} PullbackRole;

typedef struct Stage Stage;
typedef LIST(Stage) StageList;

/* A store, a check or a loop. Its expressions may use the indices of the loops around it.
 *
 * A store sets target = value at each point of the domain where the condition holds, from the
 * values before the stage. No two of its points have the same target. The first store to a
 * temporary writes all of it, with no condition, and every other access to that temporary follows
 * it within the same list of stages, at any depth.
 *
 * A check fails the call with its i64 value if the condition holds at any point. The stages after
 * it may still run, so they are safe without it. */
struct Stage {
    SizeList domain;    /* never empty of points; a loop has one index */
    const Expr *target; /* a load, perhaps inside picks, in range where the condition holds */
    const Expr *value;
    const Failure *failure; /* of a check */
    const Expr *condition;  /* NULL for always */
    StageList body;         /* of a loop, which has no target: run for each index in turn */
    bool is_rare;           /* the condition seldom holds, and only there is the value computed */

    /* Only until expand_gradients(): */
    uint8_t pullback_depth, pullback_role; /* how many pullbacks it is in, and as what */
    const Derivation *derivation;          /* it then has a body, and neither target nor domain */
};

/* A `tile` constraint on one dimension of a buffer. */
typedef struct TileRule {
    const Buffer *buffer;
    int dimension;
    int64_t least, most, multiple; /* `least` and `most` are multiples; by default 1, NO_LIMIT, 1 */
    int64_t priority;              /* by default NO_LIMIT */
} TileRule;

enum { NO_LIMIT = 1 << 30 };

/* A symbol whose value is an element of an operand. */
typedef struct Reading {
    const Size *symbol;
    const Buffer *operand;
    int64_t offset;  /* in bytes */
    bool is_negated; /* the symbol is minus the element */
    int guard_count; /* so many of the guards make sure that the element exists */
    bool steers;     /* it decides a branch or a loop */
} Reading;

/* An operand that is the same in every call. Its bytes are [data + low, data + high). */
typedef struct ConstantOperand {
    const char *data;
    int64_t low, high;
    bool is_lasting; /* it outlives every plan, which otherwise keeps a copy */
    bool is_mapped;  /* its pages are a file's, and may be dropped */
} ConstantOperand;

typedef LIST(ConstantOperand) ConstantList;

/* How the program of a region ends: it passes sizes and operands on. See compile/region.h. */
typedef struct Exit {
    struct Region *callee; /* NULL if the operands are the outputs */
    /* The callee's symbols. A return with caches has each output's length there, or -1. */
    SizeList sizes;
    LIST(const Buffer *) operands;
    /* If the program extends a state's caches: the symbol for their capacity, and the least that it
     * may be. That is no guard, as a run makes room rather than another plan. */
    const Size *capacity, *cache_length;
} Exit;

typedef struct Program {
    Ir *ir;
    int symbol_count;                /* those of `readings` come last */
    int operand_count, result_count; /* results are the last operands */
    LIST(Reading) readings;
    ConstantList constants; /* the operands before the results */
    const Exit *exit;       /* NULL for a call of an operator */
    LIST(Buffer *) buffers; /* by slot; NULL for operands that are only sizes */
    StageList stages;
    Buffer *saved;             /* NULL, or a result that is to keep sums for a gradient */
    bool has_gradients;        /* some stage is a derivation */
    bool has_overlaps;         /* an input shares memory with an output */
    bool has_phases;           /* it is a model's; an operator computes all in each call */
    Table packed;              /* the constants that have been packed, by how they were read */
    LIST(TileRule) tile_rules; /* at most one for each dimension */
    Table rewrites;            /* see note_rewrite() */
} Program;

SizeList row_major_strides(Ir *ir, ow_type type, SizeList shape);
Buffer *add_temporary(Program *program, const char *name, ow_type type, SizeList shape);

/* Records what a pass over stages chose for those that store `buffer`, such as "a wavefront over i
 * and j". `explain` prints it in the schedule of their kernels. */
void note_rewrite(Program *program, const Buffer *buffer, const char *phrase);
PhraseList *rewrites_of(Program *program, const Buffer *buffer);

/* Its name as the user wrote it. */
const char *buffer_title(Context *context, const Buffer *buffer);

/* The element's distance in bytes from the buffer's address. */
const Size *load_offset(Ir *ir, const Expr *load);

SizeList indices_over(Ir *ir, SizeList shape);
SizeList extents_of(Ir *ir, SizeList indices);
/* The product of the extents. A picked index has one value at a time, and does not count. */
const Size *count_points(Ir *ir, SizeList indices);
/* The number of a point, in row-major order. */
const Size *flat_position(Ir *ir, SizeList indices);

/* Whether any index has no values. Leaves guards. */
bool domain_is_empty(Ir *ir, SizeList indices);

/* A stage that stores `value`, at every point of `domain`, in a new temporary. */
Stage temporary_stage(Program *program, const char *name, SizeList domain, const Expr *value);

/* A check over the indices that `fails` and `value` use, other than those of the `loops` around. */
Stage check_stage(Program *program, SizeList loops, const Expr *fails, const Expr *value,
                  Failure failure);

static inline const Buffer *stage_buffer(const Stage *stage) {
    return without_picks(stage->target)->buffer;
}

static inline Vote stage_vote(const Stage *stage) {
    return stage->failure ? stage->failure->vote : NO_VOTE;
}

/* That of the vote which stands directly in the loop. */
Vote loop_vote(const Stage *loop);

void remove_stage(StageList *stages, int position);

typedef LIST(Stage *) StagePointers;

/* The stores and checks, at any depth, in order. */
StagePointers stage_leaves(Context *context, StageList stages);
/* Every node that a store or a check computes: all but the target's access itself. */
ExprList stage_nodes(Ir *ir, const Stage *stage);
ExprList stage_loads(Ir *ir, const Stage *stage);
/* The first reduction, operands first, or NULL. */
const Expr *stage_reduction(Ir *ir, const Stage *stage);
/* Like expr_rewrite(), on all that a store or a check computes. */
void stage_rewrite(Ir *ir, Stage *stage, ExprChange *change, void *state);
/* Their targets, values and conditions. */
ExprPointers stage_roots(Context *context, StagePointers stages);
/* Renames indices everywhere in a store or a check. */
void stage_rename(Ir *ir, Stage *stage, Renaming renaming);

#endif
