/* What the parts of autodiff share. A derivation goes through these steps:
 *
 *     prepare.c    gives the forward stages a plain form, and finds what varies
 *     sweeps.c     runs them forwards with logs of what they overwrite, and then in reverse
 *     partials.c   takes the gradient of one store to each of its loads
 *     gathers.c    inverts a load's subscripts
 *     adjoints.c   adds that to the gradient of the tensor
 *     tidy.c       drops all that turns out not to be needed, which is most of the logs */
#ifndef OW_AUTODIFF_REVERSAL_H
#define OW_AUTODIFF_REVERSAL_H

#include "ir/span.h"
#include "transform/dependence.h"

/* The gradient of a value. It is exactly 0 where the mask fails, whatever `value` is there. */
typedef struct Cotangent {
    const Expr *mask, *value;
} Cotangent;

typedef LIST(Cotangent) CotangentList;

/* What is known of a buffer, and its gradient so far, which is its adjoint. */
typedef struct Variable {
    const Buffer *buffer;
    int depth; /* of the loops around its first store; -1 if the forward stages have none */
    int stores, varied_stores;
    int last_read;   /* the position among the outermost stages */
    bool is_varied;  /* it depends smoothly on an input */
    bool is_used;    /* an output depends on it */
    bool is_blocked; /* no gradient goes through it, though it may vary */
    bool is_inline;  /* it holds a reduction that its user wrote inside a formula */
    bool is_stored;  /* by the stages that the forward sweep has passed */

    /* The adjoint is a sum of formulas over `indices`, which read only temporaries that never
     * change. While a loop updates it, it is `storage` instead. */
    SizeList indices;
    CotangentList summands;
    const Buffer *storage, *last_storage;
    bool is_read_only; /* the present loop has no need to update it */
    bool has_zeros;    /* a branch may have left some, which no mask shows */
    bool has_holes;    /* some of those are where data hides elements, or never reads them */
} Variable;

typedef struct Reversal {
    Program *program;
    Ir *ir;
    Context *context;
    Table variables;
    StageList *stages; /* where new ones go */
    SizeList loops;    /* around those */
    int depth;         /* how many of the loops are the derivation's own */
    bool is_nested;    /* its stages are differentiated in their turn */
} Reversal;

/* ---- stages.c: small tools ---- */

Variable *variable_of(Reversal *reversal, const Buffer *buffer);
void emit_stage(Reversal *reversal, Stage stage);
/* Stores the value in a new temporary, over those of `own` that it uses. Returns the element. */
const Expr *define(Reversal *reversal, const char *name, SizeList own, const Expr *value);
const char *adjoint_name(Context *context, const Buffer *buffer);

const Expr *real_number(Ir *ir, ow_type type, double value);
const Expr *both(Ir *ir, const Expr *left, const Expr *right);
const Expr *all_of(Ir *ir, ExprList conjuncts);
const Expr *without_conjuncts(Ir *ir, const Expr *condition, const Expr *known);
ExprList conjuncts_in(Ir *ir, const Expr *condition);
/* The value, with zeros where the mask fails. */
const Expr *unmasked(Ir *ir, Cotangent cotangent);
const Expr *is_nonnegative(Ir *ir, const Size *size);

static inline bool is_true(const Expr *condition) {
    return condition->kind == EXPR_CONSTANT && condition->bits;
}

static inline bool is_false(const Expr *condition) {
    return condition->kind == EXPR_CONSTANT && !condition->bits;
}

/* Lets the loads that use `index`, or any index if that is NULL, be out of range where `room` is
 * negative. */
const Expr *guard_loads(Ir *ir, const Expr *root, const Size *room, const Size *index);
/* Drops the comparisons and guards that the indices' ranges decide. */
const Expr *fold_bounds(Ir *ir, const Expr *root);

/* An element that may be out of range, as a store and as a load have it. */
typedef struct Place {
    const Expr *target, *load;
    const Expr *in_range;
    const Size *room; /* NULL if it is always in range */
} Place;

/* The element of `buffer` that has the subscripts and picks of `access`. */
Place place_in(Ir *ir, const Buffer *buffer, const Expr *access);
bool is_same_element(Ir *ir, const Expr *one, const Expr *other);
/* A store that has no condition if that is true. */
Stage store_if(SizeList domain, const Expr *target, const Expr *value, const Expr *condition);
const Expr *condition_of_stage(Ir *ir, const Stage *stage);

bool is_pullback(const Stage *stage);
bool has_pullback(Context *context, StageList stages);
/* A copy with new loop indices, new checks, and new temporaries for those that it stores and that
 * are at least `depth` loops deep. */
StageList renewed(Reversal *reversal, StageList stages, int depth);

/* ---- prepare.c ---- */

/* Also renames the outputs, if their last values end up in other temporaries. */
StageList prepare_forward(Reversal *reversal, StageList stages, Derivation *derivation,
                          bool may_widen);
/* Whether it is the only store to its tensor, whose subscripts are its indices. */
bool is_sole_store(Reversal *reversal, const Stage *stage);

/* invariance.c: blocks the maxima that no output depends on, such as a softmax's. */
void block_invariant_shifts(Reversal *reversal, StageList stages, const Derivation *derivation);
/* zeros.c: masks what is zero because of a mask, such as the weights of causal attention. */
void mask_zeros(Reversal *reversal, StageList stages);

/* ---- partials.c ---- */

/* What a stage's gradient gives one of its loads, which is perhaps inside picks. */
typedef struct Contribution {
    const Expr *load;
    Cotangent cotangent;
    bool has_zeros, has_holes; /* as in a Variable */
} Contribution;

typedef LIST(Contribution) ContributionList;

/* The loads that the value depends on smoothly, and that vary. */
ExprList varied_loads(Reversal *reversal, const Expr *value);
/* May store reductions that the derivative needs. */
ContributionList backpropagate(Reversal *reversal, const Stage *stage, Cotangent of_target);

/* ---- gathers.c ---- */

/* For each point of the loops, in order, and of the domain: adds the sum of the cotangent over
 * `summed` to an element. No two points of the domain have the same one. */
typedef struct Update {
    SizeList loops, domain, summed;
    const Expr *element; /* of the forward tensor; it may be out of range where the mask fails */
    Cotangent cotangent;
} Update;

typedef LIST(Update) UpdateList;

/* The updates that together add the contribution, at all points of `own`, to its elements. */
UpdateList gather_updates(Ir *ir, Contribution contribution, SizeList own);
/* A cotangent over `domain`, as a formula for the elements that those points have, which `indices`
 * subscript. It is masked elsewhere. False if the subscripts cannot be inverted. */
bool embed(Ir *ir, const Expr *element, SizeList domain, SizeList indices, Cotangent *cotangent);

/* ---- adjoints.c ---- */

void seed_adjoint(Reversal *reversal, GradientPair output);
/* The adjoint at an element, which is in range. */
const Expr *adjoint_at(Reversal *reversal, const Expr *element);
void clear_adjoint(Variable *variable);
bool has_adjoint(const Variable *variable);
void add_contribution(Reversal *reversal, Contribution contribution, SizeList own);
/* Moves the gradient of a store's target to its loads. Memory must be as it was before the store.
 */
void reverse_store(Reversal *reversal, const Stage *stage, bool is_first);

/* The adjoints that a loop has taken over. */
typedef struct Holding {
    LIST(Variable *) variables;
    bool depends_on_order; /* it overwrites or reads back a varied tensor that outlasts it */
} Holding;

Holding hold_adjoints(Reversal *reversal, const Stage *loop);
void release_adjoints(Reversal *reversal, Holding holding);

/* ---- sweeps.c ---- */

/* Emits the stages, and then those that take the outputs' adjoints back to the inputs. */
void sweep_both_ways(Reversal *reversal, StageList stages);
/* Likewise for stages of one iteration of the loop, but returns them. They leave memory as it was.
 */
StageList iteration_both_ways(Reversal *reversal, const Stage *loop, StageList stages);

/* ---- endless.c: loops that only a vote ends ---- */

/* A part of a tensor that such a loop overwrites, and a copy of its first values. */
typedef struct Snapshot {
    SizeList domain;
    Place place;
    const Expr *copy;
} Snapshot;

typedef LIST(Snapshot) SnapshotList;

/* With no copies yet. */
SnapshotList overwritten_by(Reversal *reversal, const Stage *loop);
void reverse_endless(Reversal *reversal, const Stage *loop, SnapshotList snapshots,
                     bool depends_on_order);

/* ---- saved.c ---- */

/* Gives each sum that is worth keeping a stage of its own. */
typedef struct SavedSums {
    StageList stages;
    ExprList elements; /* of those stages */
} SavedSums;

SavedSums find_saved_sums(Program *program, StageList stages);
void save_sums(Program *program);
/* Has those stages read what a forward call has kept, if it has the size for that. */
void resume_sums(Ir *ir, StageList stages, ExprList elements, const Buffer *saved);

/* ---- tidy.c ---- */

/* Only the temporaries from `first_slot` on may go. */
StageList tidy_stages(Program *program, StageList stages, int first_slot, bool is_in_loop);

#endif
