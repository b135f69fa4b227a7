/* Two passes over the windows of an operator: reductions in which a tap moves a subscript together
 * with an index of the result. Where the window is large or a convolution's, the first stores what
 * depends only on their sum. The border is then handled once for each element and not for each tap,
 * and the factor of a product is a plain load:
 *
 *     y[i] = sum(r: w[r] * where(i + r > 0, x[i + r - 1], 0))
 *
 *         ->   padded[a] = where(a > 0, x[a - 1], 0)
 *              y[i] = sum(r: w[r] * padded[i + r])
 *
 * The second unrolls the taps, or those of one row, so that vectors run along the results. */
#include "transform/stencils.h"

enum {
    FEW_TAPS = 16, /* up to so many can each have a border of their own */
    FEW_GATHERS = 4,
    SHORT_ROW = 160,
    MOST_TAPS = 64,
    MOST_COST = 800, /* of what is unrolled */
    FEWEST_FILTERS = 4,
    FEWEST_RESULTS = 12,
    MOST_STRIDE = 4,
    MOST_DILATION = 16 /* of a strided window that gets a padded copy */
};

/* A subscript that follows `position`, which is a multiple of `point` plus one of `tap`. */
typedef struct Slide {
    const Size *point, *tap, *position;
} Slide;

typedef LIST(Slide) SlideList;

/* The innermost part of the size that has all its indices. */
static const Size *affine_core(Ir *ir, const Size *size) {
    SizeList operations = {0};
    size_find_operations(ir, size, &operations);
    if (!operations.count) return size;
    const Size *first = operations.items[0];
    return size_varies(first->left) ? first->left : first->right;
}

/* `loops` are the indices that stay the same. Windows overlap or touch, or they would be blocks. */
static Slide slide_of(Ir *ir, const Size *subscript, SizeList reduced, SizeList loops) {
    const Size *core = affine_core(ir, subscript);
    SizeList own = list_without(ir->context, core->indices, loops);
    SizeList points = list_without(ir->context, own, reduced);
    if (own.count != 2 || points.count != 1 || points.items[0]->is_picked) return (Slide){0};
    const Size *point = points.items[0], *tap = own.items[own.items[0] == point];
    const Size *stride = size_stride(ir, core, point), *dilation = size_stride(ir, core, tap);
    if (!stride || !dilation || size_varies(index_extent(tap)) ||
        size_varies(index_extent(point)) ||
        !likely_at_most(ir, guard_magnitude(ir, stride), MOST_STRIDE))
        return (Slide){0};
    return (Slide){point, tap,
                   size_add(ir, size_mul(ir, stride, point), size_mul(ir, dilation, tap))};
}

static SlideList slides_of(Ir *ir, const Expr *load, SizeList reduced, SizeList loops) {
    SlideList slides = {0};
    EACH(subscript, load->sizes) {
        Slide slide = slide_of(ir, *subscript, reduced, loops);
        bool is_new = slide.tap;
        EACH(other, slides) is_new &= other->tap != slide.tap && other->point != slide.point;
        if (is_new) PUSH(ir->context, slides, slide);
    }
    return slides;
}

static int64_t cost_of(Ir *ir, const Expr *body) {
    int64_t cost = 0;
    ExprList nodes = expr_nodes(ir, body);
    EACH(node, nodes) cost += expr_cost(*node);
    return cost;
}

/* Whether a subscript goes through more than one and a half periods of a remainder. */
static bool wraps_widely(Ir *ir, const Size *subscript) {
    SizeList operations = {0};
    size_find_operations(ir, subscript, &operations);
    EACH(item, operations) {
        const Size *atom = *item;
        if (atom->kind != SIZE_MOD || size_varies(atom->right)) continue;
        const Size *low = size_lowest(ir, atom->left), *high = size_highest(ir, atom->left);
        if (!low || !high) continue;
        const Size *lead = size_sub(ir, size_scale(ir, size_sub(ir, high, low), 2),
                                    size_scale(ir, atom->right, 3));
        if (!lead->overflows && likely_at_least(ir, lead, 1)) return true;
    }
    return false;
}

/* For a load that is not plain: how many taps can each bring a border, or else a gather. The C
 * compiler takes seconds over more. */
static int few_taps(Ir *ir, const Expr *load) {
    EACH(subscript, load->sizes)
        if (wraps_widely(ir, *subscript)) return FEW_GATHERS;
    return FEW_TAPS;
}

/* ---- Padding ---- */

typedef struct Padder {
    Program *program;
    SizeList loops;
    StageList stages;
} Padder;

/* r <= i becomes 0 <= i - r, which is a function of the window's position. */
static const Expr *compare_with_zero(Ir *ir, const Expr *node, void *state) {
    (void)state;
    if (node->kind != EXPR_APPLY || !operation_compares(node->op)) return node;
    for (int i = 0; i < 2; i++) {
        const Expr *side = node->operands[i];
        if (side->kind != EXPR_SIZE || side->type != OW_I64 || !side->indices.count) return node;
        const Size *low = size_lowest(ir, side->sizes.items[0]);
        const Size *high = size_highest(ir, side->sizes.items[0]);
        if (!low || !high || low->overflows || high->overflows ||
            !guard_at_least(ir, low, INT64_MIN / 4) || !guard_at_most(ir, high, INT64_MAX / 4))
            return node;
    }
    const Size *gap =
        size_sub(ir, node->operands[1]->sizes.items[0], node->operands[0]->sizes.items[0]);
    return expr_apply(ir, node->op, expr_constant(ir, OW_I64, 0), expr_size(ir, OW_I64, gap));
}

/* From the points and taps of a load to the indices of its padded copy, and back. */
typedef struct Padding {
    Renaming to_copy, from_copy;
    Renaming renewed; /* the points and taps, and indices like them */
    SizeList domain;
} Padding;

static void add_pair(Context *context, Renaming *renaming, const Size *from, const Size *to) {
    PUSH(context, renaming->from, from);
    PUSH(context, renaming->to, to);
}

/* Finds how far the point and the tap move for the position to move by 1, as in Bezout's identity.
 */
static bool find_unit_move(Ir *ir, Slide slide, int64_t moves[2]) {
    const Size *steps[] = {size_stride(ir, slide.position, slide.point),
                           size_stride(ir, slide.position, slide.tap)};
    for (int i = 0; i < 2; i++) {
        if (!size_is(steps[i], 1) && !size_is(steps[i], -1)) continue;
        moves[i] = steps[i]->hint, moves[!i] = 0;
        return true;
    }
    int64_t stride = steps[0]->hint, dilation = steps[1]->hint;
    if (!size_is_constant(steps[0]) || !size_is_constant(steps[1]) || !stride ||
        dilation < -MOST_DILATION || dilation > MOST_DILATION)
        return false;
    for (moves[1] = 1; moves[1] < MOST_STRIDE; moves[1]++) {
        moves[0] = (1 - moves[1] * dilation) / stride;
        if (moves[0] * stride + moves[1] * dilation == 1) return true;
    }
    return false;
}

static bool add_slide(Ir *ir, Padding *padding, Slide slide) {
    const Size *low = size_lowest(ir, slide.position), *high = size_highest(ir, slide.position);
    const Size *pair[] = {slide.point, slide.tap};
    int64_t moves[2];
    if (!low || !high || !find_unit_move(ir, slide, moves)) return false;
    const Size *index = size_index(ir, "i", size_offset(ir, size_sub(ir, high, low), 1));
    add_pair(ir->context, &padding->from_copy, index, size_sub(ir, slide.position, low));
    for (int i = 0; i < 2; i++) {
        add_pair(ir->context, &padding->to_copy, pair[i],
                 size_scale(ir, size_add(ir, index, low), moves[i]));
        add_pair(ir->context, &padding->renewed, pair[i],
                 size_index(ir, "i", index_extent(pair[i])));
    }
    return true;
}

/* The copy has its dimensions in the order of the load's. */
static Padding padding_for(const Padder *padder, const Expr *load, SlideList slides) {
    Ir *ir = padder->program->ir;
    Padding padding = {0};
    EACH(slide, slides)
        if (!add_slide(ir, &padding, *slide)) return (Padding){0};
    const Expr *moved = expr_rename(ir, load, padding.to_copy);
    SizeList known = padder->loops;
    for (int d = 0; d <= moved->sizes.count; d++) {
        SizeList own = list_without(
            ir->context, d < moved->sizes.count ? moved->sizes.items[d]->indices : moved->indices,
            known);
        padding.domain = list_join(ir->context, padding.domain, own);
        known = list_join(ir->context, known, own);
    }
    return padding;
}

/* The part as a formula over the copy's indices, or NULL if it is none. Renewing the indices
 * simplifies both sides alike. */
static const Expr *over_copy(const Padder *padder, const Padding *padding, const Expr *part) {
    Ir *ir = padder->program->ir;
    part = expr_rewrite(ir, part, compare_with_zero, NULL);
    const Expr *moved = expr_rename(ir, part, padding->to_copy);
    const Expr *back = expr_rename(ir, moved, padding->from_copy);
    SizeList scope = list_join(ir->context, padding->domain, padder->loops);
    return !list_without(ir->context, moved->indices, scope).count &&
                   expr_rename(ir, back, padding->renewed) ==
                       expr_rename(ir, part, padding->renewed)
               ? moved
               : NULL;
}

/* Stores the largest part around the load that it can, but for a cast that widens it. */
static const Expr *pad_load(Padder *padder, const Expr *reduction, const Expr *load) {
    Program *program = padder->program;
    Ir *ir = program->ir;
    SlideList slides = slides_of(ir, load, reduction->sizes, padder->loops);
    SizeList filters = list_without(ir->context, reduction->indices,
                                    list_join(ir->context, load->indices, padder->loops));
    bool has_filters = slides.count && expr_applies(reduction->operands[0], OP_MUL) &&
                       likely_at_least(ir, count_points(ir, filters), FEWEST_FILTERS);
    if (!slides.count || expr_is_picked(load)) return reduction;
    bool is_mostly_border =
        slides.count > 1 && load->inside &&
        likely_at_most(ir, index_extent(slides.items[slides.count - 1].point), SHORT_ROW);
    if (!has_filters && !is_mostly_border &&
        likely_at_most(ir, count_points(ir, reduction->sizes), few_taps(ir, load)))
        return reduction;
    Padding padding = padding_for(padder, load, slides);
    ExprList nodes = expr_nodes(ir, reduction->operands[0]);
    for (int i = nodes.count - 1; padding.domain.count && i >= 0; i--) {
        const Expr *part = nodes.items[i];
        bool widens =
            part->kind == EXPR_CAST && type_size(part->type) > type_size(part->operands[0]->type);
        const Expr *formula = !widens && exprs_contain(expr_nodes(ir, part), load)
                                  ? over_copy(padder, &padding, part)
                                  : NULL;
        if (!formula) continue;
        Stage copy = temporary_stage(program, "padded", padding.domain, formula);
        if (!has_filters) /* this also keeps it from being inlined again */
            program->buffers.items[copy.target->buffer->slot]->lane_dimension =
                padding.domain.count;
        PUSH(ir->context, padder->stages, copy);
        return expr_replace(ir, reduction, part, expr_rename(ir, copy.target, padding.from_copy));
    }
    return reduction;
}

static const Expr *pad_reduction(Padder *padder, const Expr *reduction) {
    Ir *ir = padder->program->ir;
    ExprList nodes = expr_nodes(ir, reduction);
    EACH(node, nodes) {
        if ((*node)->kind != EXPR_LOAD || is_plain_load(ir, *node)) continue;
        const Expr *padded = pad_load(padder, reduction, *node);
        if (padded != reduction) return pad_reduction(padder, padded);
    }
    return reduction;
}

/* Stores the minimum, the maximum or the float sum of each row of a large window, which then serves
 * all the windows that have that row:
 *
 *     y[i, j] = max(r, s: x[i + r, j + s])   ->   rows[a, j] = max(s: x[a, j + s])
 *                                                 y[i, j] = max(r: rows[i + r, j]) */
static const Expr *separate(Padder *padder, const Expr *reduction) {
    Program *program = padder->program;
    Ir *ir = program->ir;
    const Expr *load = reduction->kind == EXPR_REDUCE ? reduction->operands[0] : NULL;
    bool separates = reduction->op == OP_MIN || reduction->op == OP_MAX ||
                     (reduction->op == OP_ADD && type_is_float(reduction->type));
    if (!load || !separates || !is_plain_load(ir, load) || expr_is_picked(load)) return reduction;
    SlideList slides = slides_of(ir, load, reduction->sizes, padder->loops);
    if (slides.count < 2 || likely_at_most(ir, count_points(ir, reduction->sizes), FEW_TAPS))
        return reduction;
    Slide down = slides.items[0];
    if (down.position != size_add(ir, down.point, down.tap) ||
        !likely_at_least(ir, index_extent(down.tap), 3) ||
        !likely_at_least(ir, index_extent(down.point), FEWEST_RESULTS))
        return reduction;
    SizeList across = list_without(ir->context, reduction->sizes, down.tap->indices);
    Padding padding = padding_for(padder, load, (SlideList){&down, 1});
    padding.domain = list_without(ir->context, padding.domain, across);
    const Expr *row = expr_reduce(ir, reduction->op, across, load);
    const Expr *formula = padding.domain.count ? over_copy(padder, &padding, row) : NULL;
    if (!formula) return reduction;
    Stage rows = temporary_stage(program, "rows", padding.domain, separate(padder, formula));
    program->buffers.items[rows.target->buffer->slot]->lane_dimension = padding.domain.count;
    PUSH(ir->context, padder->stages, rows);
    return expr_reduce(ir, reduction->op, down.tap->indices,
                       expr_rename(ir, rows.target, padding.from_copy));
}

/* An inner reduction has the indices of the outer ones among its points. */
static const Expr *pad(Ir *ir, const Expr *node, void *padder) {
    bool is_window = node->kind == EXPR_REDUCE && !node->bits &&
                     !expr_find(ir, node->operands[0], EXPR_REDUCE) &&
                     cost_of(ir, node) < MOST_COST;
    return is_window ? separate(padder, pad_reduction(padder, node)) : node;
}

const Expr *find_spoilt_weights(Program *program, const Expr *weights, SizeList own,
                                StageList *stages) {
    Ir *ir = program->ir;
    SizeList all = indices_over(ir, extents_of(ir, own));
    const Expr *large = expr_apply(ir, OP_MUL, expr_rename(ir, weights, (Renaming){own, all}),
                                   expr_constant(ir, OW_F32, scalar_from_double(OW_F32, 0x1p64)));
    const Expr *total = expr_reduce(ir, OP_ADD, all, expr_apply(ir, OP_SUB, large, large));
    PUSH(ir->context, *stages, temporary_stage(program, "spoilt weights", (SizeList){0}, total));
    return stages->items[stages->count - 1].target;
}

static AccessList reads_of(Ir *ir, const Stage *stage) {
    AccessList accesses = level_accesses(ir, ONE(StageList, stage));
    return (AccessList){accesses.items + 1, accesses.count - 1};
}

/* where(inside, w * x, 0) is w * where(inside, x, 0), which can be padded and is a product, as long
 * as w is finite. If it is not, the stage runs again as it was written. */
static bool pad_under_condition(Padder *padder, const Stage *stage) {
    Program *program = padder->program;
    Ir *ir = program->ir;
    const Expr *sum = stage_reduction(ir, stage), *term = sum ? sum->operands[0] : NULL;
    const Expr *zero = expr_constant(ir, OW_F32, 0);
    if (!sum || sum->op != OP_ADD || sum->bits || term->kind != EXPR_SELECT ||
        term->operands[2] != zero || !expr_applies(term->operands[1], OP_MUL) || stage->condition ||
        stage->target->kind != EXPR_LOAD ||
        find_conflict(ONE(AccessList, (&(Access){stage->target, true})), reads_of(ir, stage)))
        return false;
    const Expr *const *factors = term->operands[1]->operands;
    const Expr *weights = factors[factors[0]->inside != NULL],
               *image = factors[!factors[0]->inside];
    SizeList filters = list_without(ir->context, weights->indices, image->indices);
    if (!is_plain_load(ir, weights) || !image->inside ||
        !likely_at_least(ir, count_points(ir, filters), FEWEST_FILTERS))
        return false;
    Padder trial = {program};
    const Expr *factor = expr_select(ir, term->operands[0], image, zero);
    const Expr *padded = pad_reduction(
        &trial, expr_reduce(ir, OP_ADD, sum->sizes, expr_apply(ir, OP_MUL, weights, factor)));
    if (!trial.stages.count || !is_plain_load(ir, padded->operands[0]->operands[1])) return false;
    Stage fast = *stage, again = *stage;
    fast.value = expr_replace(ir, stage->value, sum, padded);
    again.is_rare = true;
    again.condition =
        expr_apply(ir, OP_NOT_EQUAL,
                   find_spoilt_weights(program, weights, weights->indices, &padder->stages), zero);
    EACH(copy, trial.stages) PUSH(ir->context, padder->stages, *copy);
    PUSH(ir->context, padder->stages, fast);
    PUSH(ir->context, padder->stages, again);
    return true;
}

void pad_under_conditions(Program *program) {
    Padder padder = {program};
    EACH(stage, program->stages)
        if (!stage->target || stage->failure || !pad_under_condition(&padder, stage))
            PUSH(program->ir->context, padder.stages, *stage);
    program->stages = padder.stages;
}

static StageList pad_stages(Program *program, StageList stages, SizeList loops) {
    Ir *ir = program->ir;
    Padder padder = {program, loops};
    EACH(original, stages) {
        Stage stage = *original;
        if (!stage.target)
            stage.body =
                pad_stages(program, stage.body, list_join(ir->context, loops, stage.domain));
        else if (!stage.failure && !stage.is_rare)
            stage.value = expr_rewrite(ir, stage.value, pad, &padder);
        PUSH(ir->context, padder.stages, stage);
    }
    return padder.stages;
}

void pad_windows(Program *program) {
    program->stages = pad_stages(program, program->stages, (SizeList){0});
}

/* ---- Unrolling ---- */

/* The taps, in the order of their dimensions. */
static SizeList taps_of(Ir *ir, const Expr *reduction, SizeList loops) {
    SizeList taps = {0};
    ExprList nodes = expr_nodes(ir, reduction);
    EACH(node, nodes) {
        if ((*node)->kind != EXPR_LOAD) continue;
        SlideList slides = slides_of(ir, *node, reduction->sizes, loops);
        EACH(slide, slides)
            if (!list_contains(taps, slide->tap)) PUSH(ir->context, taps, slide->tap);
    }
    return taps;
}

/* A load that is not plain here has found no padded copy. */
static int64_t most_taps(Ir *ir, const Expr *body, SizeList taps) {
    int64_t affordable = MOST_COST / (cost_of(ir, body) + 1), most = MOST_TAPS;
    ExprList nodes = expr_nodes(ir, body);
    EACH(node, nodes)
        if ((*node)->buffer && expr_uses_any(*node, taps) && !is_plain_load(ir, *node) &&
            few_taps(ir, *node) < most)
            most = few_taps(ir, *node);
    return affordable < most ? affordable : most;
}

static const Expr *unroll_window(Ir *ir, const Stage *stage, const Expr *reduction) {
    SizeList taps =
        taps_of(ir, reduction, list_without(ir->context, reduction->indices, stage->domain));
    if (!taps.count || !likely_at_least(ir, count_points(ir, stage->domain), FEWEST_RESULTS))
        return reduction;
    const Expr *body = reduction->operands[0];
    int64_t most = most_taps(ir, body, taps);
    while (taps.count && !guard_at_most(ir, count_points(ir, taps), most))
        taps = list_slice(taps, 1, taps.count - 1);
    if (!taps.count) return reduction;
    SizeList literal = {0};
    EACH(tap, taps)
        PUSH(ir->context, literal,
             size_index(ir, "i", size_constant(ir, guard_value(ir, index_extent(*tap)))));
    body =
        expr_reduce(ir, reduction->op, literal, expr_rename(ir, body, (Renaming){taps, literal}));
    return expr_reduce(ir, reduction->op, list_without(ir->context, reduction->sizes, taps),
                       unrolled_reduction(ir, body));
}

void unroll_windows(Program *program) {
    Ir *ir = program->ir;
    StagePointers leaves = stage_leaves(ir->context, program->stages);
    EACH(leaf, leaves) {
        const Expr *reduction = (*leaf)->is_rare ? NULL : stage_reduction(ir, *leaf);
        if (reduction && !reduction->bits)
            (*leaf)->value =
                expr_replace(ir, (*leaf)->value, reduction, unroll_window(ir, *leaf, reduction));
    }
}
