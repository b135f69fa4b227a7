#include "onnx/rules/ml_forest.h"

#include <inttypes.h>
#include <math.h>

static IntegerList integer_column(Trace *trace, const char *name, int count) {
    IntegerList values = integers_attribute(trace, name);
    require_length(trace, name, values.count, count);
    return values;
}

static RealList real_column(Trace *trace, const char *name, int count) {
    RealList values = numbers_attribute(trace, name);
    require_length(trace, name, values.count, count);
    return values;
}

static int64_t below(Trace *trace, int64_t number, int64_t end, const char *name) {
    if (number < 0 || number >= end)
        refuse(trace, OW_ERR_MODEL,
               "the attribute '%s' has %" PRId64 ", which is outside 0 to %" PRId64, name, number,
               end - 1);
    return number;
}

/* All but their modes and links. */
static TreeBranch *read_tests(Trace *trace, const char *thresholds, int count) {
    IntegerList features = integer_column(trace, "nodes_featureids", count);
    RealList values = real_column(trace, thresholds, count);
    const char *name = "nodes_missing_value_tracks_true";
    IntegerList missing = integers_attribute(trace, name);
    if (missing.count) require_length(trace, name, missing.count, count);
    TreeBranch *branches = NEW_ARRAY(trace->context, TreeBranch, count);
    for (int i = 0; i < count; i++)
        branches[i] = (TreeBranch){.feature = features.items[i],
                                   .values = some_reals(values, i, 1),
                                   .takes_missing = missing.count && missing.items[i]};
    return branches;
}

/* Takes away the branches that nothing links to, again and again. A cycle is never reached. */
static void refuse_cycles(Trace *trace, const Forest *forest) {
    const TreeBranch *branches = forest->branches.items;
    int *parents = NEW_ARRAY(trace->context, int, forest->branches.count);
    EACH(branch, forest->branches) {
        if (branch->yes >= 0) parents[branch->yes]++;
        if (branch->no >= 0) parents[branch->no]++;
    }
    IntegerList taken = {0};
    for (int i = 0; i < forest->branches.count; i++)
        if (!parents[i]) PUSH(trace->context, taken, i);
    for (int i = 0; i < taken.count; i++) {
        TreeBranch branch = branches[taken.items[i]];
        if (branch.yes >= 0 && !--parents[branch.yes]) PUSH(trace->context, taken, branch.yes);
        if (branch.no >= 0 && !--parents[branch.no]) PUSH(trace->context, taken, branch.no);
    }
    if (taken.count < forest->branches.count)
        refuse(trace, OW_ERR_MODEL, "the branches of a tree lead in a circle");
}

static Forest checked(Trace *trace, Forest forest) {
    if (!forest.roots.count) refuse(trace, OW_ERR_MODEL, "it has no trees");
    if (forest.target_count < 1 || forest.target_count > INT32_MAX)
        refuse(trace, OW_ERR_MODEL, "it has %" PRId64 " targets", forest.target_count);
    EACH(branch, forest.branches) below(trace, branch->feature, INT32_MAX, "nodes_featureids");
    EACH(vote, forest.votes)
        if (vote->target < 0 || vote->target >= forest.target_count)
            refuse(trace, OW_ERR_MODEL, "a leaf votes for target %" PRId64 " of %" PRId64,
                   vote->target, forest.target_count);
    refuse_cycles(trace, &forest);
    return forest;
}

/* ---- TreeEnsemble ---- */

static Link *read_links(Trace *trace, const char *side, int count, int leaf_count) {
    const char *name = format_text(trace->context, "nodes_%snodeids", side);
    Link *links = integer_column(trace, name, count).items;
    IntegerList are_leaves =
        integer_column(trace, format_text(trace->context, "nodes_%sleafs", side), count);
    for (int i = 0; i < count; i++)
        links[i] = are_leaves.items[i] ? ~below(trace, links[i], leaf_count, name)
                                       : below(trace, links[i], count, name);
    return links;
}

/* The sets follow each other, and NaN ends each. */
static RealList take_members(Trace *trace, RealList *rest) {
    int count = 0;
    while (count < rest->count && !isnan(rest->items[count])) count++;
    if (!rest->count) refuse(trace, OW_ERR_MODEL, "'membership_values' has too few sets");
    RealList members = some_reals(*rest, 0, count);
    count += count < rest->count;
    *rest = some_reals(*rest, count, rest->count - count);
    return members;
}

Forest read_forest(Trace *trace) {
    RealList modes = numbers_attribute(trace, "nodes_modes");
    RealList weights = numbers_attribute(trace, "leaf_weights");
    RealList members = numbers_attribute(trace, "membership_values");
    int count = modes.count;
    Forest forest = {integers_attribute(trace, "tree_roots"),
                     {read_tests(trace, "nodes_splits", count), count},
                     .leaf_count = weights.count,
                     .target_count = required_integer(trace, "n_targets")};
    EACH(root, forest.roots) below(trace, *root, count, "tree_roots");
    Link *yes = read_links(trace, "true", count, weights.count);
    Link *no = read_links(trace, "false", count, weights.count);
    for (int i = 0; i < count; i++) {
        TreeBranch *branch = &forest.branches.items[i];
        if (!(modes.items[i] >= BRANCH_LEQ && modes.items[i] <= BRANCH_MEMBER))
            refuse(trace, OW_ERR_MODEL, "the attribute 'nodes_modes' has %g", modes.items[i]);
        branch->mode = (BranchMode)modes.items[i];
        branch->yes = yes[i];
        branch->no = no[i];
        if (branch->mode == BRANCH_MEMBER) branch->values = take_members(trace, &members);
    }
    IntegerList targets = integer_column(trace, "leaf_targetids", weights.count);
    for (int i = 0; i < weights.count; i++)
        PUSH(trace->context, forest.votes, (LeafVote){i, targets.items[i], weights.items[i]});
    return checked(trace, forest);
}

/* ---- TreeEnsembleClassifier and TreeEnsembleRegressor ---- */

static BranchMode named_mode(Trace *trace, const char *text) {
    static const char *const names[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE", "BRANCH_GT",
                                        "BRANCH_EQ",  "BRANCH_NEQ", NULL,         "LEAF"};
    for (int mode = 0; mode < COUNT_OF(names); mode++)
        if (names[mode] && same_text(text, names[mode])) return mode;
    refuse(trace, OW_ERR_MODEL, "the attribute 'nodes_modes' has '%.100s'", text);
}

static const void **node_slot(Trace *trace, Table *nodes, int64_t tree, int64_t node) {
    return table_slot(trace->context, nodes, (int64_t[]){tree, node}, 2 * sizeof(int64_t));
}

static Link link_to(Trace *trace, Table *nodes, int64_t tree, int64_t node) {
    const Link *link = *node_slot(trace, nodes, tree, node);
    if (!link) refuse(trace, OW_ERR_MODEL, "tree %" PRId64 " has no node %" PRId64, tree, node);
    return *link;
}

/* A vote at a branch counts for nothing, as in ONNX Runtime. */
static void read_named_votes(Trace *trace, Forest *forest, Table *nodes, const char *prefix) {
    Context *context = trace->context;
    IntegerList targets = integers_attribute(trace, format_text(context, "%s_ids", prefix));
    int count = targets.count;
    IntegerList trees = integer_column(trace, format_text(context, "%s_treeids", prefix), count);
    IntegerList ids = integer_column(trace, format_text(context, "%s_nodeids", prefix), count);
    RealList weights = real_column(trace, format_text(context, "%s_weights", prefix), count);
    for (int i = 0; i < count; i++) {
        Link link = link_to(trace, nodes, trees.items[i], ids.items[i]);
        if (link < 0)
            PUSH(context, forest->votes, (LeafVote){~link, targets.items[i], weights.items[i]});
    }
}

Forest read_named_forest(Trace *trace, const char *votes, int64_t target_count) {
    IntegerList trees = integers_attribute(trace, "nodes_treeids");
    int count = trees.count;
    IntegerList ids = integer_column(trace, "nodes_nodeids", count);
    IntegerList yes = integer_column(trace, "nodes_truenodeids", count);
    IntegerList no = integer_column(trace, "nodes_falsenodeids", count);
    const Attribute *modes = find_attribute(trace->node->attributes, "nodes_modes");
    if (!modes) refuse(trace, OW_ERR_MODEL, "the attribute 'nodes_modes' is missing");
    require_length(trace, "nodes_modes", modes->texts.count, count);
    TreeBranch *listed = read_tests(trace, "nodes_values", count);
    Link *links = NEW_ARRAY(trace->context, Link, count);
    Forest forest = {.target_count = target_count};
    Table nodes = {0}, roots = {0};
    for (int i = 0, branch_count = 0; i < count; i++) {
        listed[i].mode = named_mode(trace, modes->texts.items[i].start);
        links[i] = listed[i].mode == BRANCH_LEAF ? ~(Link)forest.leaf_count++ : branch_count++;
        const void **node = node_slot(trace, &nodes, trees.items[i], ids.items[i]);
        if (*node)
            refuse(trace, OW_ERR_MODEL, "tree %" PRId64 " has two nodes %" PRId64, trees.items[i],
                   ids.items[i]);
        const void **root = node_slot(trace, &roots, trees.items[i], 0);
        if (!*root) PUSH(trace->context, forest.roots, links[i]); /* a tree's first node */
        *root = *node = &links[i];
    }
    for (int i = 0; i < count; i++) {
        if (links[i] < 0) continue;
        listed[i].yes = link_to(trace, &nodes, trees.items[i], yes.items[i]);
        listed[i].no = link_to(trace, &nodes, trees.items[i], no.items[i]);
        PUSH(trace->context, forest.branches, listed[i]);
    }
    read_named_votes(trace, &forest, &nodes, votes);
    return checked(trace, forest);
}
