/* Finds the sums that are matrix products, by their access pattern, as those get a schedule of
 * their own (see ProductKind). It chooses the right factor, which is the one that is packed, and
 * stores each factor that is more than a plain load or a narrow code (see products.h).
 *
 *     y[m, n] = sum(k: exp(w[n, k]) * x[m, k])   ->   f[n, k] = exp(w[n, k])
 *                                                     y[m, n] = product(k: x[m, k] * f[n, k]) */
#include "transform/products.h"

enum {
    FEWEST_ROWS = 4, /* with fewer, packing a factor at each call costs more than it saves */
    FEWEST_COLUMNS = 8,
    FEWEST_STEPS = 8,
    FEWEST_CONSTANT_COLUMNS = 4,
    MANY_CHANNELS = 16,
    MANY_COLUMNS = 128,
    LONG_JUMP_BYTES = 256,
    LARGE_PATTERN = 1 << 18,
    SCATTER_COST = 4, /* of a result that is stored lane by lane, beside packing an element */
    MANY_BATCHES = 8,
    FEWEST_ITERATIONS = 16,  /* that repay packing a factor for few rows */
    STEPS_PER_ITERATION = 8, /* for one row, so many steps of the sum need one iteration more */
    GAIN_OF_A_TERM = 16      /* over a plain sum on a CPU, in the unit of a launch's cost */
};

typedef struct Choice {
    ProductKind kind;
    const Expr *left, *right;
    int lane_dimension; /* of the left factor's buffer */
} Choice;

SizeList own_indices(const Finder *finder, const Expr *factor) {
    return list_without(finder->program->ir->context, factor->indices, finder->loops);
}

SizeList only_in(const Finder *finder, const Expr *factor, const Expr *other) {
    return list_without(finder->program->ir->context, own_indices(finder, factor), other->indices);
}

bool is_constant_factor(const Finder *finder, const Expr *factor) {
    return expr_phase(finder->program->ir, factor) == ONCE &&
           own_indices(finder, factor).count == factor->indices.count;
}

/* Whether the factor can be packed once for many iterations, and is then read from the cache. With
 * many batches, it is better that each goes through the whole loop alone, in a kernel. */
static bool is_reused_by_loop(const Finder *finder, SizeList steps, const Expr *left,
                              const Expr *right) {
    Ir *ir = finder->program->ir;
    if (!finder->loop || !finder->is_for_processor || !is_invariant(ir, right, finder->loop))
        return false;
    SizeList own = own_indices(finder, right);
    SizeList batches = list_without(ir->context, list_without(ir->context, own, steps),
                                    only_in(finder, right, left));
    const Size *needed = size_constant(ir, FEWEST_ITERATIONS);
    /* For one row, packing only spares the end of each sum, so long sums repay it slowly. */
    if (likely_at_most(ir, count_points(ir, only_in(finder, left, right)), 1))
        needed =
            size_add(ir, needed,
                     size_div(ir, count_points(ir, steps), size_constant(ir, STEPS_PER_ITERATION)));
    return likely_holds(ir, needed, IS_AT_MOST, count_points(ir, finder->loop->domain)) &&
           !likely_at_least(ir, count_points(ir, batches), MANY_BATCHES) &&
           likely_at_most(ir, count_points(ir, own),
                          finder->target->cache_bytes / type_size(right->type));
}

/* The results that only this factor tells apart. The other may lack a step too. */
static const Size *count_own(const Finder *finder, SizeList steps, const Expr *factor,
                             const Expr *other) {
    Ir *ir = finder->program->ir;
    return count_points(ir, list_without(ir->context, only_in(finder, factor, other), steps));
}

static bool has_columns(const Finder *finder, SizeList steps, const Expr *left, const Expr *right) {
    Ir *ir = finder->program->ir;
    const Size *columns = count_own(finder, steps, right, left);
    if (is_constant_factor(finder, right))
        return likely_at_least(ir, columns, FEWEST_CONSTANT_COLUMNS);
    return likely_at_least(ir, columns, FEWEST_COLUMNS) &&
           (is_reused_by_loop(finder, steps, left, right) || is_packed(finder, right) ||
            likely_at_least(ir, count_own(finder, steps, left, right), FEWEST_ROWS)) &&
           likely_at_least(ir, count_points(ir, steps), FEWEST_STEPS);
}

/* Whether each step along that index takes a factor to another cache line. */
static bool jumps_along(Ir *ir, const Size *step, const Expr *factor) {
    const Size *stride = size_stride(ir, load_offset(ir, factor), step);
    return stride && likely_at_least(ir, guard_magnitude(ir, stride), LONG_JUMP_BYTES);
}

static bool jumps(Ir *ir, SizeList steps, const Expr *factor) {
    return steps.count == 1 && is_plain_load(ir, factor) &&
           factor->buffer->kind == BUFFER_OPERAND && jumps_along(ir, steps.items[0], factor);
}

/* A model's convolution is written with its channels before its points, and with the weights as its
 * second factor. Its tensors do not stay so: they get their channels innermost. So do the tiles of
 * Winograd's form. */
static bool is_convolution(const Finder *finder, const Expr *image, const Expr *weights) {
    const Expr *target = finder->stage->target;
    if (!finder->program->ir->is_general || !finder->is_for_processor ||
        target->kind != EXPR_LOAD || target->buffer->kind != BUFFER_TEMPORARY ||
        !target->sizes.count)
        return false;
    SizeList innermost = target->sizes.items[target->sizes.count - 1]->indices;
    return target->buffer->holds_tiles ||
           (expr_uses_any(image, innermost) && !expr_uses_any(weights, innermost));
}

/* A temporary is taken to lie as it was written, though it may yet be laid out otherwise. */
static const Size *cost_as_right(const Finder *finder, SizeList steps, const Expr *left,
                                 const Expr *right) {
    Ir *ir = finder->program->ir;
    const Size *cost = count_points(ir, own_indices(finder, right));
    if (jumps(ir, steps, left))
        cost = size_add(ir, cost,
                        size_scale(ir, count_points(ir, own_indices(finder, left)), SCATTER_COST));
    const Size *offset = load_offset(ir, without_picks(finder->stage->target));
    SizeList columns = only_in(finder, right, left);
    EACH(column, columns) {
        const Size *stride = size_stride(ir, offset, *column);
        if (stride && guard_equals(ir, stride, type_size(finder->stage->target->type))) return cost;
    }
    return size_add(ir, cost,
                    size_scale(ir, count_points(ir, finder->stage->domain), SCATTER_COST));
}

static bool is_better_right(const Finder *finder, SizeList steps, const Expr *one,
                            const Expr *other) {
    Ir *ir = finder->program->ir;
    if (is_constant_factor(finder, one) != is_constant_factor(finder, other))
        return is_constant_factor(finder, one);
    if (is_packed(finder, one) != is_packed(finder, other)) return is_packed(finder, one);
    if (is_reused_by_loop(finder, steps, other, one) !=
        is_reused_by_loop(finder, steps, one, other))
        return is_reused_by_loop(finder, steps, other, one);
    if (is_convolution(finder, one, other)) return false;
    return likely_holds(ir, cost_as_right(finder, steps, other, one), IS_LESS,
                        cost_as_right(finder, steps, one, other));
}

bool orient_factors(const Finder *finder, Factors *factors) {
    SizeList steps = factors->steps;
    const Expr *first = factors->left, *second = factors->right;
    bool as_written = has_columns(finder, steps, first, second);
    if (!has_columns(finder, steps, second, first) ||
        (as_written && !is_better_right(finder, steps, first, second)))
        return as_written;
    *factors = (Factors){steps, second, first};
    return true;
}

/* Vectors read on past the last lane, which only a temporary has room for. */
static Choice choose_lanes(const Finder *finder, const Expr *sum, const Expr *left,
                           const Expr *right) {
    Ir *ir = finder->program->ir;
    if (finder->loop && !is_plain_load(ir, right)) return (Choice){0}; /* its copy is no constant */
    bool has_weights = is_constant_factor(finder, right) ||
                       (is_convolution(finder, left, right) && has_window(left));
    if (!is_plain_load(ir, left) || left->buffer->kind != BUFFER_TEMPORARY ||
        is_constant_factor(finder, left) || !has_weights || !only_in(finder, left, right).count)
        return (Choice){0};
    for (int d = left->sizes.count - 1; d >= 0; d--) {
        const Size *lane = left->sizes.items[d];
        int taken = left->buffer->lane_dimension;
        int uses = 0;
        EACH(subscript, left->sizes) uses += size_uses(*subscript, lane);
        if (uses == 1 && list_contains(sum->indices, lane) && expr_uses(right, lane) &&
            (!taken || taken == d + 1) &&
            proved_at_least(ir, index_extent(lane), FEWEST_CONSTANT_COLUMNS))
            return (Choice){PRODUCT_BY_LANES, left, right, d};
    }
    return (Choice){0};
}

/* It sums over windows alone, of many channels. Those make better lanes than the few results that
 * each has at a point, such as the phases of a transposed convolution. */
static bool is_depthwise(Ir *ir, const Expr *sum, Choice choice) {
    return choice.kind &&
           list_without(ir->context, sum->sizes, choice.left->sizes).count == sum->sizes.count &&
           likely_at_least(ir, index_extent(choice.left->sizes.items[choice.lane_dimension]),
                           MANY_CHANNELS);
}

static Choice choose(const Finder *finder, const Expr *sum) {
    const Expr *first = sum->operands[0]->operands[0], *second = sum->operands[0]->operands[1];
    Choice by_lanes =
        finder->is_for_processor ? choose_lanes(finder, sum, first, second) : (Choice){0};
    if (is_depthwise(finder->program->ir, sum, by_lanes)) return by_lanes;
    Factors factors = {sum->sizes, first, second};
    if (orient_factors(finder, &factors))
        return (Choice){PRODUCT_BY_COLUMNS, factors.left, factors.right};
    if (!finder->is_for_processor) return (Choice){0};
    return by_lanes.kind ? by_lanes : choose_lanes(finder, sum, second, first);
}

bool orient_by_lanes(const Finder *finder, const Expr *sum, const Expr *left, const Expr *right,
                     bool has_columns) {
    Choice choice = choose_lanes(finder, sum, left, right);
    if (!choice.kind || (has_columns && !is_depthwise(finder->program->ir, sum, choice)))
        return false;
    finder->program->buffers.items[left->buffer->slot]->lane_dimension = choice.lane_dimension + 1;
    return true;
}

static bool is_sum_of_products(const Finder *finder, const Expr *node) {
    Ir *ir = finder->program->ir;
    const Expr *body = node->operands[0];
    if (node->kind != EXPR_REDUCE || node->bits || node->op != OP_ADD ||
        !type_is_float(node->type) || !expr_applies(body, OP_MUL) ||
        expr_find(ir, body, EXPR_REDUCE))
        return false;
    return !list_without(ir->context, node->sizes, body->operands[0]->indices).count &&
           !list_without(ir->context, node->sizes, body->operands[1]->indices).count &&
           likely_at_least(ir, count_points(ir, node->sizes), 2);
}

/* A product makes the loop around it one of the plan, with a launch for each of a few sweeps. */
static bool repays_launches(const Finder *finder, const Expr *sum) {
    Ir *ir = finder->program->ir;
    const Size *terms = count_points(ir, own_indices(finder, sum->operands[0]));
    return !finder->loop || likely_at_least(ir, terms,
                                            finder->target->launch_cost /
                                                (finder->is_for_processor ? GAIN_OF_A_TERM : 1));
}

const Expr *store_ahead(Finder *finder, const char *name, const Expr *value, const Size *along) {
    Ir *ir = finder->program->ir;
    SizeList domain = own_indices(finder, value);
    Stage store = temporary_stage(finder->program, name, domain, value);
    Buffer *buffer = finder->program->buffers.items[store.target->buffer->slot];
    if (finder->program->has_phases)
        buffer->phase = finder->loop ? stage_buffer(finder->stage)->phase : expr_phase(ir, value);
    buffer->lane_dimension = list_position(domain, along) + 1;
    PUSH(ir->context, finder->stages, store);
    return store.target;
}

const Expr *stored_factor(Finder *finder, const Expr *factor) {
    Ir *ir = finder->program->ir;
    bool is_ready = is_plain_load(ir, factor) &&
                    (factor->buffer->phase == ONCE) == (expr_phase(ir, factor) == ONCE);
    return is_ready ? factor : store_ahead(finder, "factor", factor, NULL);
}

const Expr *marked_sum(Ir *ir, ProductKind kind, SizeList steps, const Expr *term) {
    return expr_make(
        ir, (Expr){EXPR_REDUCE, term->type, OP_ADD, kind, .sizes = steps, .operands = {term}});
}

/* Such as a weight's gradient, which sums over the batch and the tokens. */
static bool sums_down_columns(const Finder *finder, const Expr *sum, Choice choice) {
    Ir *ir = finder->program->ir;
    if (!ir->is_general || !is_plain_load(ir, choice.left) || has_window(choice.left) ||
        is_constant_factor(finder, choice.right) ||
        is_convolution(finder, choice.left, choice.right))
        return false;
    EACH(step, sum->sizes)
        if (!jumps_along(ir, *step, choice.left)) return false;
    return true;
}

/* A processor reads the left factor once for each panel of columns. */
static bool is_worth_transposing(const Finder *finder, const Expr *sum, Choice choice) {
    Ir *ir = finder->program->ir;
    return finder->is_for_processor &&
           (jumps(ir, sum->sizes, choice.left) || sums_down_columns(finder, sum, choice)) &&
           likely_at_least(ir, count_points(ir, only_in(finder, choice.right, choice.left)),
                           MANY_COLUMNS);
}

static const Expr *transposed_factor(Finder *finder, const Expr *factor, SizeList steps) {
    Program *program = finder->program;
    const Expr *copy = store_ahead(finder, "factor", factor, steps.items[steps.count - 1]);
    program->buffers.items[copy->buffer->slot]->is_transposed = program->ir->is_general;
    return copy;
}

static bool is_large_pattern(const Finder *finder, const Expr *factor) {
    Ir *ir = finder->program->ir;
    if (ir->is_general || factor->kind != EXPR_LOAD || factor->buffer->kind != BUFFER_TEMPORARY)
        return false;
    int patterns = 0;
    EACH(stage, finder->stages) {
        if (!stage->target || stage_buffer(stage) != factor->buffer) continue;
        if (stage_reduction(ir, stage) || !is_pattern(ir, stage)) return false;
        patterns++;
    }
    return patterns == 1 && likely_at_least(ir, count_points(ir, factor->indices), LARGE_PATTERN);
}

/* A product stores its factors: the right one whole, and the left one too if its rows are summed.
 * An operator's large one-hot or fill is rather computed where it is read. */
static bool would_store_pattern(const Finder *finder, const Expr *sum, Choice choice) {
    return is_large_pattern(finder, choice.right) ||
           (is_large_pattern(finder, choice.left) && choice.left->sizes.count &&
            list_contains(sum->sizes, choice.left->sizes.items[0]));
}

/* A GPU decodes a factor on its way into shared memory, so it costs little to leave that narrow. */
static const Expr *ready_factor(Finder *finder, const Expr *factor) {
    const Expr *source = factor->kind == EXPR_CAST ? factor->operands[0] : factor;
    bool is_narrow = type_size(source->type) < type_size(factor->type) &&
                     is_plain_load(finder->program->ir, source);
    return is_narrow && !finder->is_for_processor ? factor : stored_factor(finder, factor);
}

/* See thin.c. Nothing is lost by packing a constant. */
static bool is_thin(const Finder *finder, const Expr *term) {
    return finder->is_for_processor && !finder->loop && thin_matrix(finder->program->ir, term) &&
           !is_constant_factor(finder, term->operands[0]) &&
           !is_constant_factor(finder, term->operands[1]);
}

static const Expr *float_product(Finder *finder, const Expr *sum) {
    Ir *ir = finder->program->ir;
    Choice choice = is_sum_of_products(finder, sum) && !is_thin(finder, sum->operands[0])
                        ? choose(finder, sum)
                        : (Choice){0};
    if (!choice.kind || would_store_pattern(finder, sum, choice)) return NULL;
    if (choice.kind == PRODUCT_BY_LANES)
        finder->program->buffers.items[choice.left->buffer->slot]->lane_dimension =
            choice.lane_dimension + 1;
    Factors factors = {sum->sizes, choice.left, choice.right};
    if (is_worth_transposing(finder, sum, choice))
        factors.left = transposed_factor(finder, factors.left, sum->sizes);
    else if (!is_plain_load(ir, factors.left))
        factors.left = ready_factor(finder, factors.left);
    bool stays_packed = !finder->is_for_processor && is_packed(finder, factors.right);
    if ((choice.kind == PRODUCT_BY_LANES || !keep_codes(finder, &factors)) && !stays_packed)
        factors.right = ready_factor(finder, factors.right);
    return marked_sum(ir, choice.kind, factors.steps,
                      expr_apply(ir, OP_MUL, ready_factor(finder, factors.left), factors.right));
}

static bool is_made_of_bytes(const Finder *finder, const Expr *factor) {
    ExprList nodes = expr_nodes(finder->program->ir, factor);
    EACH(node, nodes)
        if (type_is_integer((*node)->type) && bits_within(value_bounds(*node)) <= 8 &&
            !only_in(finder, factor, *node).count)
            return true;
    return false;
}

/* x * code * scale is x * (code * scale). A code is small, so that cannot leave the range. */
static const Expr *product_with_scaled_codes(Finder *finder, const Expr *sum) {
    Ir *ir = finder->program->ir;
    const Expr *term = sum->operands[0];
    if (!expr_applies(term, OP_MUL)) return NULL;
    int side = !expr_applies(term->operands[0], OP_MUL);
    const Expr *two = term->operands[side];
    if (!expr_applies(two, OP_MUL)) return NULL;
    const Expr *factors[] = {two->operands[0], two->operands[1], term->operands[!side]};
    for (int i = 0; i < 6; i++) {
        const Expr *code = factors[i % 3], *scale = factors[(i + 1 + i / 3) % 3];
        if (!is_made_of_bytes(finder, code) || only_in(finder, scale, code).count ||
            !list_without(ir->context, own_indices(finder, scale), sum->sizes).count)
            continue;
        term = expr_apply(ir, OP_MUL, factors[(i + 2 - i / 3) % 3],
                          expr_apply(ir, OP_MUL, code, scale));
        return float_product(finder, expr_reduce(ir, sum->op, sum->sizes, term));
    }
    return NULL;
}

const Expr *product_for(Finder *finder, const Expr *node) {
    const Expr *marked = product_in_blocks(finder, node);
    if (!marked) marked = product_by_dots(finder, node);
    if (!marked && node->kind == EXPR_REDUCE) marked = float_product(finder, node);
    if (!marked && node->kind == EXPR_REDUCE) marked = product_with_scale(finder, node);
    if (!marked && node->kind == EXPR_REDUCE) marked = product_with_scaled_codes(finder, node);
    return marked ? marked : product_of_pairs(finder, node);
}

static bool is_nested(const Finder *finder, const Expr *node) {
    Context *context = finder->program->ir->context;
    return list_without(context, own_indices(finder, node), finder->stage->domain).count;
}

/* One inside another reduction becomes a stage. A processor fuses the two again, row by row. */
static const Expr *nested_product(Finder *finder, const Expr *node) {
    Program *program = finder->program;
    if (!finder->is_for_processor || expr_is_picked(node)) return NULL;
    const Stage *user = finder->stage;
    Stage own = temporary_stage(program, "pairs", own_indices(finder, node), node);
    Buffer *buffer = program->buffers.items[own.target->buffer->slot];
    buffer->phase = stage_buffer(user)->phase;
    finder->stage = &own;
    own.value = product_for(finder, node);
    finder->stage = user;
    if (own.value) PUSH(program->ir->context, finder->stages, own);
    return own.value ? own.target : NULL;
}

/* One with other reductions in its term, as in a kernel function of a distance times values. Those
 * become stages, if it is then a product. */
static const Expr *product_around(Finder *finder, const Expr *sum) {
    Ir *ir = finder->program->ir;
    int count = finder->stages.count;
    const Expr *inner;
    while ((inner = expr_find(ir, sum->operands[0], EXPR_REDUCE)) && !expr_is_picked(inner) &&
           !size_varies(count_points(ir, inner->indices)))
        sum = expr_replace(ir, sum, inner, store_ahead(finder, "pairs", inner, NULL));
    const Expr *marked = finder->stages.count > count && !inner ? product_for(finder, sum) : NULL;
    if (!marked) finder->stages.count = count;
    return marked;
}

/* A reduction over both its rows and its columns goes row by row, so that there are rows to share.
 */
static const Expr *reduce_rows_apart(Ir *ir, const Expr *node, void *sums) {
    if (node->kind != EXPR_REDUCE || node->bits) return node;
    SizeList all = node->operands[0]->indices;
    return list_equals(all, ((const Expr *)sums)->indices) ? reduction_by_rows(ir, node) : node;
}

/* The outermost first, as a sum of blocks holds what would be a product of its own. */
static const Expr *mark_products(Finder *finder, const Expr *value) {
    Ir *ir = finder->program->ir;
    ExprList nodes = expr_nodes(ir, value);
    for (int i = nodes.count - 1; i >= 0; i--) {
        const Expr *node = nodes.items[i];
        const Expr *sum = node->kind == EXPR_CAST ? node->operands[0] : node;
        if (sum->kind != EXPR_REDUCE || sum->bits || !repays_launches(finder, sum)) continue;
        const Expr *marked = (is_nested(finder, node) ? nested_product : product_for)(finder, node);
        if (!marked) continue;
        value = expr_replace(ir, value, node, marked);
        if (is_nested(finder, node))
            value = expr_rewrite(ir, value, reduce_rows_apart, (void *)marked);
        return mark_products(finder, value);
    }
    EACH(node, nodes) {
        const Expr *sum = *node;
        if (sum->kind != EXPR_REDUCE || sum->bits || !finder->is_for_processor ||
            is_nested(finder, sum) || !repays_launches(finder, sum))
            continue;
        const Expr *marked = product_around(finder, sum);
        if (marked) return mark_products(finder, expr_replace(ir, value, sum, marked));
    }
    return value;
}

static StageList mark_stages(Finder *finder, StageList stages) {
    Ir *ir = finder->program->ir;
    EACH(original, stages) {
        Stage stage = *original;
        finder->stage = original;
        if (!stage.target && finder->enters_loops) {
            Finder inner = *finder;
            inner.loop = original;
            inner.loops = list_join(ir->context, finder->loops, stage.domain);
            inner.stages = (StageList){0};
            stage.body = mark_stages(&inner, stage.body);
            finder->has_any |= inner.has_any;
        }
        /* Under a condition, a load may be out of range. */
        if (stage.target && !stage.condition) stage.value = mark_products(finder, stage.value);
        finder->has_any |= stage.value != original->value;
        PUSH(ir->context, finder->stages, stage);
    }
    return finder->stages;
}

bool find_products(Program *program, const Target *target, bool enters_loops) {
    Finder finder = {program, target, !is_gpu(target), enters_loops};
    program->stages = mark_stages(&finder, program->stages);
    return finder.has_any;
}

const Expr *stage_product(Ir *ir, const Stage *stage) {
    const Expr *reduction = stage->target ? stage_reduction(ir, stage) : NULL;
    return reduction && reduction->bits ? reduction : NULL;
}
