/* Which stages share a kernel, and which values need a place in memory. The passes, in order. */
#ifndef OW_TRANSFORM_FUSE_H
#define OW_TRANSFORM_FUSE_H

#include "ir/groups.h"
#include "ir/target.h"
#include "lang/lower.h"

/* Turns each sort into passes that merge runs, where there is no schedule for one. */
void expand_sorts(Program *program);
bool has_sort(Ir *ir, SweepList sweeps);

/* Drops the stages that compute or check the same as an earlier one. */
void share_common_stages(Program *program);

/* Where a model's result is put together from an input and other parts, as a key-value cache is,
 * stores those in the result itself, and not in a temporary that is then copied. */
void build_in_results(Program *program);

/* Decodes a large constant where it is read, if it is cheaply made of narrower ones, as a weight is
 * of half floats or of integers and scales. */
void keep_constants_narrow(Program *program);

/* Splits dimensions and indices into the factors that reshapes pair up, so that a tensor is read
 * with the same bare subscripts that it is written with. */
void split_dimensions(Program *program);

/* Likewise for an operator, but only where a factor of a sum is the same for a group of rows. */
void split_groups(Program *program);

/* Gives each temporary and check the phase of what it is made of. Maths that is not done for each
 * call is rounded correctly, as its results are often cast to integers; by way of f64, if the
 * target has that. The target is NULL for the evaluator. */
void find_phases(Program *program, const Target *target);
/* Only the phases, as a processor would have them. */
void infer_phases(Program *program);
/* Of the expression's values at all its points. */
Phase expr_phase(Ir *ir, const Expr *expr);

/* Has the parts of a tensor that is only copied into another, as a concatenation that is padded,
 * stored there at once. */
void forward_copies(Program *program);

/* Gives the convolutions that gain from it Winograd's form. For a CPU. */
void apply_winograd(Program *program);

/* Moves a scale off a factor of a model's product, where that spares a copy. */
void move_scales(Program *program);

/* Marks the sums that are worth the schedule of a product, and stores factors that are not plain
 * loads. Returns whether it has marked any. It `enters_loops` only once those with independent
 * iterations are gone. */
bool find_products(Program *program, const Target *target, bool enters_loops);
/* The stage's marked sum, or NULL. */
const Expr *stage_product(Ir *ir, const Stage *stage);

/* Puts each stage right after those that it needs most, and drops those that nothing needs. */
void order_stages(Program *program);

/* Chooses the order in memory of each temporary's dimensions. */
void choose_layouts(Program *program);

/* Unrolls the reductions over a few literal points, such as windows, so that they are maps. A
 * whole-tensor one with another inside goes row by row, so that the two have rows to share. */
void reshape_reductions(Program *program);
/* Its extents are constants, or guarded to stay as they are. */
const Expr *unrolled_reduction(Ir *ir, const Expr *reduction);
/* A reduction over its first index, of one over the others. */
const Expr *reduction_by_rows(Ir *ir, const Expr *reduction);

/* Gives each component of a narrow dimension its own stages, in formulas over pairs of points.
 * Returns whether it has changed any. It leaves stages that nothing needs. */
bool split_components(Program *program);

/* Leaves each stage with at most one reduction, which it needs once at each point. The others
 * become stages of their own. */
void isolate_reductions(Program *program);

/* Makes each store safe to run in any order of its points: one that reads its own tensor elsewhere
 * than at the element being written goes by way of a temporary. */
void protect_old_values(Program *program);

/* Interchanges and splits nests whose loops all carry dependences, and resolves those that go
 * through a pivot. */
void reorder_loops(Program *program);

/* Distributes each loop whose iterations are independent: its index joins the domains of the stores
 * inside, and the shapes of the temporaries that lasted one iteration. Unless it `may_widen`
 * those, a loop that has any stays. */
void distribute_loops(Program *program, bool may_widen);
/* Likewise for stages within `loops`, but a loop with a vote anywhere in it stays. */
StageList distribute_counted_loops(Program *program, StageList stages, SizeList loops,
                                   bool may_widen);

/* Gives each scatter a loop of its own, and private copies if its order does not matter. */
void separate_scatters(Program *program, const Target *target);
/* The store of a loop that a CPU schedules as a scatter, or NULL. */
const Stage *scatter_store(Ir *ir, const Sweep *loop);
/* The indices that decide where a scatter stores, and whether. */
SizeList steering_indices(Ir *ir, const Stage *store);

/* Moves the large temporaries that are the same in every iteration before their loops. */
void hoist_stages(Program *program, const Target *target);

/* Copies the inputs that an output would overwrite before they are read. */
void protect_inputs(Program *program, const Signature *signature);

/* Runs the passes below, or with fusion off makes a group of each stage. It leaves the program
 * only the temporaries that are still stored. */
GroupList fuse_stages(Program *program, const Target *target);

/* Whether fusion has left a huge temporary that the user had for one iteration at a time. */
bool has_outgrown_loops(const Program *program);

/* Has a tensor and a twin take turns in a loop that would copy its next values back. */
void double_buffer(Program *program);

/* Replaces loads of a temporary by its formula, where recomputing costs less than storing. Storing
 * costs far more for those that `is_large` marks, by slot. */
StageList inline_stages(const Program *program, const bool *is_large);
/* Whether it is cheap and reads next to nothing, as a one-hot or a fill. */
bool is_pattern(Ir *ir, const Stage *stage);

/* Has each element written once: a formula becomes part of a scatter over it, and is dropped
 * before a scan or another formula. A scan then carries its last slice in a temporary. */
StageList merge_overwrites(Program *program, StageList stages);

/* Whether the access is affine, and within its tensor at every point. Leaves guards. */
bool stays_in_range(Ir *ir, const Expr *place);

/* A sweep for each store and loop. A check is fused into a later sweep that has its indices. */
SweepList make_sweeps(Ir *ir, StageList stages);

/* Joins sweeps over the same points. */
SweepList merge_sweeps(const Program *program, SweepList sweeps, const Target *target);

/* Makes each map with choices a map over tiles. The index of its lanes then comes last. */
void unroll_choices(Ir *ir, SweepList sweeps);

/* Marks the loops that a CPU runs as wavefronts, or tiles in time. */
SweepList skew_loops(const Program *program, SweepList sweeps, const Target *target);

/* Joins sweeps over their outer indices, and chooses which loops are the plan's. */
GroupList group_sweeps(Ir *ir, SweepList sweeps, const Target *target);

/* ---- thin.c: a model's products of a few rows, which a processor runs as plain sums ---- */

enum { MOST_THIN_ROWS = 8 };

/* The load of the matrix, if a sum of this term is such a product; else NULL. */
const Expr *thin_matrix(Ir *ir, const Expr *term);
/* The indices of the sweep's rows, if it is such a product and has several. */
SizeList thin_rows(Ir *ir, const Sweep *sweep);
/* Whether it is such a product, whose vectors run along a short sum and give one result at a time.
 */
bool has_short_dots(Ir *ir, const Sweep *sweep);
/* Unrolls those rows. */
Sweep jam_rows(Ir *ir, const Sweep *sweep, SizeList rows);

#endif
