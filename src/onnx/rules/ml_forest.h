/* A tree ensemble, as any of ONNX's three operators lists it. */
#ifndef OW_ONNX_RULES_ML_FOREST_H
#define OW_ONNX_RULES_ML_FOREST_H

#include "onnx/rules/ml.h"

/* As TreeEnsemble numbers them. */
typedef enum BranchMode {
    BRANCH_LEQ,
    BRANCH_LT,
    BRANCH_GTE,
    BRANCH_GT,
    BRANCH_EQ,
    BRANCH_NEQ,
    BRANCH_MEMBER,
    BRANCH_LEAF /* only in a file */
} BranchMode;

typedef int64_t Link; /* the number of a branch, or the complement of a leaf's */

typedef struct TreeBranch {
    BranchMode mode;
    int64_t feature;
    RealList values; /* its threshold, or its members */
    Link yes, no;
    bool takes_missing; /* whether NaN counts as yes */
} TreeBranch;

typedef struct LeafVote {
    int64_t leaf, target;
    double weight;
} LeafVote;

/* Branches may share what is below them. All links and targets are in range, and there is no cycle.
 */
typedef struct Forest {
    IntegerList roots; /* links */
    LIST(TreeBranch) branches;
    LIST(LeafVote) votes;
    int leaf_count;
    int64_t target_count;
} Forest;

/* Of TreeEnsemble, which lists branches and leaves apart. */
Forest read_forest(Trace *trace);
/* Of the older operators, which name each node by its tree and a number. `votes` is what the names
 * of the votes' attributes start with. */
Forest read_named_forest(Trace *trace, const char *votes, int64_t target_count);

#endif
