/* Double buffering. A stencil in a loop computes its tensor's next values into a temporary, which
 * is then copied back. With two iterations at a time, the tensor and a twin take turns instead:
 *
 *     for t in 0..T {                        w[0] = u[0]; w[N - 1] = u[N - 1]
 *         v[i] = u[i] + u[i + 2]             for t in 0..T / 2 {
 *         u[i + 1] = v[i]              ->        w[i + 1] = u[i] + u[i + 2]
 *     }                                          u[i + 1] = w[i] + w[i + 2]
 *                                            }
 *
 * An odd iteration at the end stays as it was. If the loop also writes the borders, they are copied
 * in each iteration. */
#include "transform/skew.h"

enum { MOST_STAGES = 12, FEWEST_POINTS = 1024 };

/* ---- The borders around a box ---- */

/* The part of a formula in which `index` has `count` values from `start` on. */
static Stage part_of(Ir *ir, Stage stage, const Size *index, const Size *start, const Size *count) {
    const Size *own = size_index(ir, index->name, count), *moved = size_add(ir, start, own);
    SizeList from = ONE(SizeList, &index);
    SizeList domain = rename_all(ir, stage.domain, (Renaming){from, ONE(SizeList, &own)});
    stage_rename(ir, &stage, (Renaming){from, ONE(SizeList, &moved)});
    stage.domain = domain;
    return stage;
}

static bool is_box(Ir *ir, const Expr *place, SizeList indices) {
    EACH(subscript, place->sizes) {
        SizeList own = (*subscript)->indices;
        if (own.count != 1 || !list_contains(indices, own.items[0])) return false;
        const Size *step = size_stride(ir, *subscript, own.items[0]);
        if (!step || !(size_is(step, 1) || size_is(step, -1))) return false;
    }
    return !place->inside && place->indices.count == place->sizes.count;
}

bool find_borders(Ir *ir, Stage whole, const Expr *place, SizeList indices, StageList *borders) {
    if (!is_box(ir, place, indices)) return false;
    SizeList own = whole.target->sizes;
    for (int d = 0; d < own.count; d++) {
        const Size *cuts[] = {size_constant(ir, 0), size_lowest(ir, place->sizes.items[d]),
                              size_offset(ir, size_highest(ir, place->sizes.items[d]), 1),
                              place->buffer->shape.items[d]};
        for (int side = 0; side <= 2; side += 2) {
            const Size *count = size_sub(ir, cuts[side + 1], cuts[side]);
            if (proved_at_least(ir, count, 1))
                PUSH(ir->context, *borders, part_of(ir, whole, own.items[d], cuts[side], count));
            else if (!proved_at_most(ir, count, 0))
                return false;
        }
        whole = part_of(ir, whole, own.items[d], cuts[1], size_sub(ir, cuts[2], cuts[1]));
    }
    return true;
}

/* ---- Taking turns ---- */

typedef struct Swap {
    const Stage *formula, *copy;
    const Expr *box;          /* where the copy would put the formula's values */
    const Buffer *buffers[2]; /* the tensor, and its twin */
    StageList borders[2];     /* these fill the rest of each */
    bool is_whole;            /* the copy takes the temporary's own borders too */
    bool writes_borders;
    int present; /* which of the two has the tensor's values */
} Swap;

typedef LIST(Swap) SwapList;

typedef struct Swapper {
    Program *program;
    int *reads; /* by slot */
} Swapper;

static bool is_large_box(Ir *ir, const Stage *stage) {
    return !stage->condition && is_box(ir, stage->target, stage->domain) &&
           likely_at_least(ir, count_points(ir, stage->domain), FEWEST_POINTS);
}

/* The last stage before `copy` to store most of what that alone reads, or NULL. */
static const Stage *find_formula(const Swapper *swapper, StageList body, const Stage *copy) {
    Ir *ir = swapper->program->ir;
    const Expr *load = copy->value;
    if (load->kind != EXPR_LOAD || load->buffer->kind != BUFFER_TEMPORARY ||
        swapper->reads[load->buffer->slot] != 1 || !is_box(ir, load, copy->domain) ||
        !is_large_box(ir, copy))
        return NULL;
    const Stage *formula = NULL;
    for (const Stage *stage = body.items; stage < copy; stage++) {
        if (stage_buffer(stage) == load->buffer && is_large_box(ir, stage) &&
            (!formula || may_meet(ir, formula->target, stage->target, (SizeList){0})))
            formula = stage;
        else if (formula && (stage_buffer(stage) == stage_buffer(copy) ||
                             may_meet(ir, formula->target, stage->target, (SizeList){0})))
            formula = NULL;
    }
    return formula;
}

/* NULL unless the copy reads just what the formula writes, or all of the temporary. */
static const Expr *find_box(Ir *ir, Swap *swap) {
    const Expr *load = swap->copy->value, *written = swap->formula->target;
    Renaming renaming = {0};
    bool is_same = true;
    for (int d = 0; d < load->sizes.count; d++) {
        const Size *from = load->sizes.items[d]->indices.items[0];
        const Size *to = written->sizes.items[d]->indices.items[0];
        is_same = is_same &&
                  size_substitute(ir, load->sizes.items[d], from, to) == written->sizes.items[d] &&
                  proved_equal(ir, index_extent(from), index_extent(to));
        PUSH(ir->context, renaming.from, from);
        PUSH(ir->context, renaming.to, to);
    }
    if (is_same) return expr_rename(ir, swap->copy->target, renaming);
    swap->is_whole = stage_covers(ir, swap->copy) &&
                     list_equals(load->sizes, swap->copy->target->sizes) &&
                     spans_lines(ir, &(Stage){.target = load}, swap->copy->domain);
    return swap->is_whole ? expr_load(ir, stage_buffer(swap->copy), written->sizes, NULL) : NULL;
}

/* Rows that are a whole number of pages apart would make a load wait for the store before it. */
static Buffer *add_twin(Program *program, const Buffer *tensor) {
    enum { PAGE = 4096, PADDING = 256 };
    Ir *ir = program->ir;
    SizeList shape = list_join(ir->context, tensor->shape, (SizeList){0});
    const Size **last = &shape.items[shape.count - 1];
    int size = type_size(tensor->type);
    if (shape.count > 1 && likely_at_least(ir, *last, PAGE / size))
        *last = size_offset(ir, *last, PADDING / size);
    Buffer *twin = add_temporary(program, buffer_title(ir->context, tensor), tensor->type, shape);
    twin->phase = tensor->phase;
    note_rewrite(program, twin, "two buffers take turns");
    return twin;
}

static void add_swap(const Swapper *swapper, StageList body, Swap swap, SwapList *swaps) {
    Ir *ir = swapper->program->ir;
    const Buffer *tensor = swap.buffers[0] = stage_buffer(swap.copy);
    EACH(other, *swaps)
        if (other->buffers[0] == tensor || other->buffers[0] == swap.copy->value->buffer ||
            other->copy->value->buffer == tensor)
            return;
    swap.box = find_box(ir, &swap);
    if (!swap.box || tensor == swap.copy->value->buffer) return;
    swap.writes_borders = swap.is_whole;
    EACH(stage, body) swap.writes_borders |= stage != swap.copy && stage_buffer(stage) == tensor;
    swap.buffers[1] = add_twin(swapper->program, tensor);
    for (int to = 0; to < 2; to++) {
        SizeList domain = indices_over(ir, tensor->shape);
        const Buffer *source = swap.is_whole ? swap.copy->value->buffer : swap.buffers[!to];
        Stage whole = {domain, expr_load(ir, swap.buffers[to], domain, NULL),
                       expr_load(ir, source, domain, NULL)};
        if (!find_borders(ir, whole, swap.box, swap.formula->domain, &swap.borders[to])) return;
    }
    PUSH(ir->context, *swaps, swap);
}

static const Expr *to_present(Ir *ir, const Expr *node, void *swaps) {
    EACH(swap, *(SwapList *)swaps)
        if (node->buffer == swap->buffers[0])
            return expr_load(ir, swap->buffers[swap->present], node->sizes, node->inside);
    return node;
}

/* Adds what takes the place of the stage, or returns false if that is not about the swap. Of the
 * temporary, at most the borders are still read. */
static bool add_swapped(Ir *ir, Swap *swap, const Stage *original, Stage stage, StageList *body) {
    if (original == swap->formula) {
        stage.target = expr_load(ir, swap->buffers[!swap->present], swap->box->sizes, NULL);
        PUSH(ir->context, *body, stage);
    } else if (original == swap->copy) {
        swap->present = !swap->present;
        EACH(border, swap->borders[swap->present])
            if (swap->writes_borders) PUSH(ir->context, *body, *border);
    } else if (stage_buffer(original) != swap->copy->value->buffer) {
        return false;
    } else if (swap->is_whole) {
        return stage_covers(ir, &stage) &&
               find_borders(ir, stage, swap->box, swap->formula->domain, body);
    }
    return true;
}

static void add_iteration(Ir *ir, const Stage *loop, const Size *time, SwapList swaps,
                          StageList *body) {
    EACH(original, loop->body) {
        Stage stage = *original;
        stage_rename(ir, &stage, (Renaming){loop->domain, ONE(SizeList, &time)});
        exprs_rewrite(ir, stage_roots(ir->context, ONE(StagePointers, &(Stage *){&stage})),
                      to_present, &swaps);
        bool is_added = false;
        EACH(swap, swaps) is_added = is_added || add_swapped(ir, swap, original, stage, body);
        if (!is_added) PUSH(ir->context, *body, stage);
    }
}

static bool has_only_maps(Ir *ir, const Stage *loop) {
    EACH(stage, loop->body)
        if (!stage->target || stage->failure || stage->target->kind != EXPR_LOAD ||
            stage_reduction(ir, stage) || find_sort(stage_nodes(ir, stage)))
            return false;
    return true;
}

static bool take_turns(const Swapper *swapper, const Stage *loop, StageList *result) {
    Ir *ir = swapper->program->ir;
    if (loop->body.count > MOST_STAGES || !has_only_maps(ir, loop)) return false;
    const Size *count = index_extent(loop->domain.items[0]), *two = size_constant(ir, 2);
    const Size *rest = size_mod(ir, count, two);
    SwapList swaps = {0};
    EACH(copy, loop->body) {
        Swap swap = {find_formula(swapper, loop->body, copy), copy};
        if (swap.formula && proved_at_least(ir, count, 2) &&
            (proved_at_least(ir, rest, 1) || proved_at_most(ir, rest, 0)))
            add_swap(swapper, loop->body, swap, &swaps);
    }
    if (!swaps.count) return false;
    EACH(swap, swaps)
        EACH(border, swap->borders[1])
            if (!swap->writes_borders) PUSH(ir->context, *result, *border);
    Stage pairs = {0};
    PUSH(ir->context, pairs.domain,
         size_index(ir, loop->domain.items[0]->name, size_div(ir, count, two)));
    for (int i = 0; i < 2; i++)
        add_iteration(ir, loop, size_offset(ir, size_scale(ir, pairs.domain.items[0], 2), i), swaps,
                      &pairs.body);
    PUSH(ir->context, *result, pairs);
    if (proved_at_least(ir, rest, 1))
        add_iteration(ir, loop, size_offset(ir, count, -1), (SwapList){0}, result);
    return true;
}

static StageList swap_in(const Swapper *swapper, StageList stages) {
    StageList result = {0};
    EACH(stage, stages) {
        stage->body = swap_in(swapper, stage->body);
        if (stage->target || !take_turns(swapper, stage, &result))
            PUSH(swapper->program->ir->context, result, *stage);
    }
    return result;
}

void double_buffer(Program *program) {
    Ir *ir = program->ir;
    if (program->tile_rules.count) return; /* a twin would not have them */
    Swapper swapper = {program, NEW_ARRAY(ir->context, int, program->buffers.count)};
    StagePointers leaves = stage_leaves(ir->context, program->stages);
    EACH(leaf, leaves) {
        ExprList loads = stage_loads(ir, *leaf);
        EACH(load, loads) swapper.reads[(*load)->buffer->slot]++;
    }
    program->stages = swap_in(&swapper, program->stages);
}
