/* Tree ensembles. Every kind of branch becomes splits of one kind, `x <= threshold`, so that each
 * lane of a vector can walk a tree of its own. `x < 3` is a split at the float just below 3, and a
 * set of categories is a binary search. */
#include "onnx/rules/ml_forest.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { GROUP_TREES = 256 }; /* the most whose leaves are stored at once, for each sample */

/* As TreeEnsemble numbers them. */
typedef enum Aggregate { AGGREGATE_AVERAGE, AGGREGATE_SUM, AGGREGATE_MIN, AGGREGATE_MAX } Aggregate;

typedef struct Split {
    int64_t feature;
    double threshold; /* exactly a float of the samples' type */
    Link low, high;
    bool is_missing_low;
} Split;

/* A branch's first split has the branch's number. Any others come after all of those. */
typedef struct Splitting {
    Context *context;
    ow_type type;
    LIST(Split) splits;
} Splitting;

/* The largest float of that type that is at most, or below, the bound. NaN if there is none. */
static double float_under(ow_type type, double bound, bool is_strict) {
    if (is_strict && bound == -INFINITY) return NAN;
    double nearest = type == OW_F32 ? (float)bound : bound;
    if (is_strict ? nearest < bound : nearest <= bound) return nearest;
    return type == OW_F32 ? nextafterf((float)nearest, -INFINITY) : nextafter(nearest, -INFINITY);
}

static Link add_split(Splitting *job, Split split) {
    PUSH(job->context, job->splits, split);
    return job->splits.count - 1;
}

/* Among sorted members. With `is_missing_low`, NaN ends at `yes`, and otherwise at `no`. */
static Split search(Splitting *job, int64_t feature, RealList members, Link yes, Link no) {
    if (!members.count) return (Split){feature, NAN, yes, no};
    int middle = members.count / 2;
    RealList halves[] = {some_reals(members, 0, middle),
                         some_reals(members, middle + 1, members.count - middle - 1)};
    Link rest[] = {no, no};
    for (int i = 0; i < 2; i++)
        if (halves[i].count) rest[i] = add_split(job, search(job, feature, halves[i], yes, no));
    double member = members.items[middle];
    Split under = {feature, float_under(job->type, member, true), rest[0], yes};
    return (Split){feature, float_under(job->type, member, false), add_split(job, under), rest[1]};
}

static int compare_reals(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static Split split_of(Splitting *job, TreeBranch branch) {
    RealList values = branch.values;
    if (values.count && isnan(values.items[0])) values.count = 0; /* it compares with nothing */
    if (branch.mode == BRANCH_NEQ)
        return search(job, branch.feature, values, branch.no, branch.yes);
    if (branch.mode >= BRANCH_EQ || !values.count) {
        if (values.count) qsort(values.items, (size_t)values.count, sizeof(double), compare_reals);
        Split split = search(job, branch.feature, values, branch.yes, branch.no);
        split.is_missing_low = branch.takes_missing;
        return split;
    }
    bool is_strict = branch.mode == BRANCH_LT || branch.mode == BRANCH_GTE;
    double threshold = float_under(job->type, values.items[0], is_strict);
    return branch.mode <= BRANCH_LT
               ? (Split){branch.feature, threshold, branch.yes, branch.no, branch.takes_missing}
               : (Split){branch.feature, threshold, branch.no, branch.yes, !branch.takes_missing};
}

static Splitting split_forest(Trace *trace, const Forest *forest, ow_type type) {
    Splitting job = {trace->context, type};
    /* The tables are never empty, though all trees may be leaves. */
    do add_split(&job, (Split){.low = ~0, .high = ~0});
    while (job.splits.count < forest->branches.count);
    for (int i = 0; i < forest->branches.count; i++) {
        Split split = split_of(&job, forest->branches.items[i]);
        job.splits.items[i] = split;
    }
    return job;
}

/* A link with what the walk needs of its split, which saves a gather. See ops/onnx/ml.ow. */
static int64_t packed_link(const Splitting *job, Link link, int shift) {
    if (link < 0) return link;
    const Split *split = &job->splits.items[link];
    return link << shift | split->feature << 1 | split->is_missing_low;
}

/* As [groups, trees]. What fills the last group is a leaf without votes. */
static Array *grouped_roots(Trace *trace, IntegerList roots, ow_type type, Link filling) {
    int groups = (roots.count - 1) / GROUP_TREES + 1, width = (roots.count - 1) / groups + 1;
    while (roots.count < groups * width) PUSH(trace->context, roots, filling);
    return reshaped(trace, vector_of_integers(trace, type, roots),
                    fixed_sizes(trace, INTEGERS(groups, width)));
}

/* The arguments from `root` to `shift`. */
static void add_splits(Trace *trace, ArrayList *arguments, const Forest *forest, const Array *x) {
    int64_t features = 0;
    EACH(branch, forest->branches)
        if (branch->feature >= features) features = branch->feature + 1;
    if (surely_less(trace, x->shape.items[1], fixed_size(trace, features)))
        refuse(trace, OW_ERR_SHAPE, "a tree reads feature %" PRId64 " of %s", features - 1,
               spell_array(trace, x));
    int shift = 1;
    while ((int64_t)1 << (shift - 1) < features) shift++;
    Splitting job = split_forest(trace, forest, x->type);
    IntegerList roots = {0}, children = {0};
    RealList thresholds = {0};
    EACH(root, forest->roots) PUSH(trace->context, roots, packed_link(&job, *root, shift));
    EACH(split, job.splits) {
        PUSH(trace->context, children, packed_link(&job, split->low, shift));
        PUSH(trace->context, children, packed_link(&job, split->high, shift));
        PUSH(trace->context, thresholds, split->threshold);
    }
    ow_type type = (int64_t)job.splits.count << shift <= INT32_MAX ? OW_I32 : OW_I64;
    PUSH(trace->context, *arguments, grouped_roots(trace, roots, type, ~forest->leaf_count));
    PUSH(trace->context, *arguments, vector_of_integers(trace, type, children));
    PUSH(trace->context, *arguments, vector_of_reals(trace, x->type, thresholds));
    PUSH(trace->context, *arguments, integer_argument(trace, shift));
}

/* The arguments `first`, `target` and `weight`: the votes, sorted by leaf. A forest of classifiers
 * lists a vote for every class at every leaf, and most are zeros, which a sum can leave out. */
static void add_votes(Trace *trace, ArrayList *arguments, const Forest *forest, ow_type type,
                      bool keeps_zeros) {
    int leaves = forest->leaf_count + 1; /* see grouped_roots() */
    IntegerList first = {NEW_ARRAY(trace->context, int64_t, leaves + 1), leaves + 1};
    EACH(vote, forest->votes) first.items[vote->leaf] += keeps_zeros || vote->weight != 0;
    for (int i = 0; i < leaves; i++) first.items[i + 1] += first.items[i];
    int room = (int)first.items[leaves] + 1; /* never empty */
    IntegerList targets = {NEW_ARRAY(trace->context, int64_t, room), room};
    RealList weights = {NEW_ARRAY(trace->context, double, room), room};
    for (int i = forest->votes.count - 1; i >= 0; i--) {
        LeafVote vote = forest->votes.items[i];
        if (!keeps_zeros && vote.weight == 0) continue;
        int64_t at = --first.items[vote.leaf];
        targets.items[at] = vote.target;
        weights.items[at] = vote.weight;
    }
    PUSH(trace->context, *arguments, vector_of_integers(trace, OW_I32, first));
    PUSH(trace->context, *arguments, vector_of_integers(trace, OW_I32, targets));
    PUSH(trace->context, *arguments, vector_of_reals(trace, type, weights));
}

static Array *forest_scores(Trace *trace, const Forest *forest, Aggregate aggregate,
                            RealList base) {
    Array *x = samples_input(trace);
    SizeList shape = SHAPE(x->shape.items[0], fixed_size(trace, forest->target_count));
    if (base.count) require_length(trace, "base_values", base.count, forest->target_count);
    ArrayList arguments = {0};
    PUSH(trace->context, arguments, x);
    add_splits(trace, &arguments, forest, x);
    add_votes(trace, &arguments, forest, x->type, aggregate >= AGGREGATE_MIN);
    PUSH(trace->context, arguments,
         base.count ? vector_of_reals(trace, x->type, base)
                    : repeated_number(trace, x->type, list_slice(shape, 1, 1), 0));
    PUSH(trace->context, arguments, integer_argument(trace, aggregate));
    PUSH(trace->context, arguments, real_argument(trace, forest->roots.count));
    return compute_with(trace, x->type, shape, "forest_scores", arguments);
}

static int numbered_choice(Trace *trace, const char *name, int fallback, int last) {
    int64_t number = integer_attribute(trace, name, fallback);
    if (number < 0 || number > last)
        refuse(trace, OW_ERR_MODEL, "the attribute '%s' must be from 0 to %d", name, last);
    return (int)number;
}

static Array *tree_ensemble(Trace *trace) {
    ow_type type = input_holding(trace, 0, HOLDS_FLOATS)->type;
    Forest forest = read_forest(trace);
    Aggregate aggregate =
        numbered_choice(trace, "aggregate_function", AGGREGATE_SUM, AGGREGATE_MAX);
    Array *scores = forest_scores(trace, &forest, aggregate, (RealList){0});
    PostTransform transform = numbered_choice(trace, "post_transform", POST_NONE, POST_PROBIT);
    return cast_to(trace, transformed_scores(trace, scores, transform), type);
}

static Array *tree_regressor(Trace *trace) {
    Forest forest = read_named_forest(trace, "target", required_integer(trace, "n_targets"));
    static const Aggregate named[] = {AGGREGATE_SUM, AGGREGATE_AVERAGE, AGGREGATE_MIN,
                                      AGGREGATE_MAX};
    Aggregate aggregate =
        named[choice_attribute(trace, "aggregate_function", "SUM AVERAGE MIN MAX")];
    Array *scores =
        forest_scores(trace, &forest, aggregate, numbers_attribute(trace, "base_values"));
    return cast_to(trace, transformed_scores(trace, scores, post_transform(trace)), OW_F32);
}

/* Exporters give two classes one score, whichever class the votes name. It is the second class's
 * probability if no vote is negative and nothing transforms it, and otherwise its margin. */
static Array *binary_scores(Trace *trace, Forest *forest, RealList base) {
    if (base.count == 2) base = some_reals(base, (int)forest->votes.items[0].target, 1);
    bool is_probability =
        post_transform(trace) == POST_NONE || post_transform(trace) == POST_PROBIT;
    forest->target_count = 1;
    EACH(vote, forest->votes) {
        is_probability &= vote->weight >= 0;
        vote->target = 0;
    }
    return scores_of_both(trace, forest_scores(trace, forest, AGGREGATE_SUM, base), is_probability);
}

static Array *tree_classifier(Trace *trace) {
    Array *labels = class_labels(trace, "classlabels_int64s");
    Forest forest = read_named_forest(trace, "class", count_of(labels));
    RealList base = numbers_attribute(trace, "base_values");
    bool has_one_score = forest.target_count == 2 && forest.votes.count;
    EACH(vote, forest.votes) has_one_score &= vote->target == forest.votes.items[0].target;
    Array *scores = has_one_score ? binary_scores(trace, &forest, base)
                                  : forest_scores(trace, &forest, AGGREGATE_SUM, base);
    set_scores(trace, transformed_scores(trace, scores, post_transform(trace)));
    return best_labels(trace, scores, labels);
}

const Rule ml_tree_rules[] = {{"TreeEnsemble", 5, 1, 1, tree_ensemble},
                              {"TreeEnsembleRegressor", 1, 1, 1, tree_regressor},
                              {"TreeEnsembleClassifier", 1, 1, 1, tree_classifier},
                              {NULL}};
