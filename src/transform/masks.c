/* Finds the masks of a program: the conditions that leave a span of a long index, such as a
 * triangle, a band or a length from data, and ask little work outside it. A CPU splits its loops
 * there. Ranges, `where` and `if` all come to the same form:
 *
 *     y[i, j] = 0
 *     y[i, j] = x[i, j] if j <= i              ->   y[i, j] = mask(j <= i, x[i, j], 0)
 *
 *     sum(j: where(j <= i, a[i, j] * b[j, m], 0))   ->   product(j if j <= i: a[i, j] * b[j, m]) */
#include "transform/masks.h"

enum {
    SHORTEST_INDEX = 64,
    NARROWEST_BAND = 16, /* of a product */
    MOST_NAMED_NODES = 32,
    FARTHEST_FILL = 32 /* in stages before the store */
};

WriteMap map_writes(const Program *program) {
    Context *context = program->ir->context;
    int count = program->buffers.count;
    WriteMap writes = {NEW_ARRAY(context, int, count), NEW_ARRAY(context, int, count), count};
    for (int i = 0; i < program->stages.count; i++) {
        StagePointers leaves = stage_leaves(context, ONE(StageList, &program->stages.items[i]));
        EACH(leaf, leaves) {
            int slot = memory_of(stage_buffer(*leaf))->slot;
            writes.counts[slot]++;
            writes.last[slot] = i + 1;
        }
    }
    return writes;
}

bool is_settled(Ir *ir, WriteMap writes, const Expr *expr, int position) {
    ExprList nodes = expr_nodes(ir, expr);
    EACH(node, nodes) {
        if (!(*node)->buffer) continue;
        int slot = memory_of((*node)->buffer)->slot;
        if ((*node)->buffer->overlaps_output ||
            (slot < writes.buffer_count && writes.last[slot] >= position))
            return false;
    }
    return true;
}

bool is_definition(WriteMap writes, const Stage *stage) {
    const Buffer *buffer = stage->target ? stage->target->buffer : NULL;
    return buffer && buffer->kind == BUFFER_TEMPORARY && buffer->slot < writes.buffer_count &&
           writes.counts[buffer->slot] == 1 && !stage->condition &&
           list_equals(stage->target->sizes, stage->domain);
}

const Expr *masked(Ir *ir, const Expr *condition, const Expr *shown, const Expr *hidden) {
    if (!is_mask(shown) || shown->operands[2] != hidden)
        return expr_mask(ir, condition, shown, hidden);
    return expr_mask(ir, expr_apply(ir, OP_AND, condition, shown->operands[0]), shown->operands[1],
                     hidden);
}

const Expr *identity_of(Ir *ir, const Expr *reduction) {
    return expr_constant(ir, reduction->type, operation_identity(reduction->op, reduction->type));
}

const Expr *masked_product(Ir *ir, const Expr *product, const Expr *condition) {
    Expr model = *product;
    model.operands[1] = condition;
    return expr_make(ir, model);
}

typedef struct MaskFinder {
    Program *program;
    const Target *target;
    WriteMap writes;
    const Stage **named; /* by slot: the definition of a condition, or of a function of indices */
    StageList stages;    /* so far */
    bool has_products;
} MaskFinder;

/* ---- From selects to masks ---- */

const Expr *span_condition(Ir *ir, const Size *index, ExprList conjuncts, const Expr **others) {
    const Expr *bounds = *others = expr_constant(ir, OW_BOOL, 1);
    bool hides_much = false;
    EACH(conjunct, conjuncts) {
        IndexSpan span = solve_span(ir, *conjunct, index);
        span.is_exact &= !expr_find(ir, *conjunct, EXPR_REDUCE) && !expr_is_picked(*conjunct);
        hides_much |= span.is_exact && span.hides_much;
        const Expr **part = span.is_exact ? &bounds : others;
        *part = expr_apply(ir, OP_AND, *part, *conjunct);
    }
    return hides_much && !proved_at_most(ir, index_extent(index), SHORTEST_INDEX - 1) ? bounds
                                                                                      : NULL;
}

/* One branch must be the same all along an index, or be `old`, which a store leaves as it is. */
static const Expr *mark_select(Ir *ir, const Expr *node, void *old) {
    if (node->kind != EXPR_SELECT || is_mask(node)) return node;
    SizeList indices = node->operands[0]->indices;
    for (int d = indices.count - 1; d >= 0; d--) {
        for (int side = 1; side <= 2; side++) {
            const Expr *shown = node->operands[side], *hidden = node->operands[3 - side];
            if (hidden != old &&
                (expr_uses(hidden, indices.items[d]) || !expr_uses(shown, indices.items[d])))
                continue;
            ExprList conjuncts = {0};
            list_conjuncts(ir, node->operands[0], side == 1, &conjuncts);
            const Expr *others, *bounds = span_condition(ir, indices.items[d], conjuncts, &others);
            if (bounds) return masked(ir, bounds, expr_select(ir, others, shown, hidden), hidden);
        }
    }
    return node;
}

static const Expr *spell_out(Ir *ir, const Expr *node, void *state) {
    const MaskFinder *finder = state;
    if (!node->buffer || node->inside || node->buffer->slot >= finder->writes.buffer_count)
        return node;
    const Stage *named = finder->named[node->buffer->slot];
    return named ? expr_rename(ir, named->value, (Renaming){named->domain, node->sizes}) : node;
}

/* A condition may have a name, as in `causal[i, j] = j <= i`. */
static const Expr *mark_named_select(Ir *ir, const Expr *node, void *finder) {
    if (node->kind != EXPR_SELECT || is_mask(node)) return node;
    const Expr *condition = expr_rewrite(ir, node->operands[0], spell_out, finder);
    const Expr *mask =
        mark_select(ir, expr_select(ir, condition, node->operands[1], node->operands[2]), NULL);
    return is_mask(mask) ? mask : node;
}

static void note_name(MaskFinder *finder, const Stage *stage, int position) {
    Ir *ir = finder->program->ir;
    if (!is_definition(finder->writes, stage) || type_is_float(stage->target->type)) return;
    Stage named = *stage;
    named.value = expr_rewrite(ir, stage->value, spell_out, finder);
    if ((named.value->type == OW_BOOL || !expr_find(ir, named.value, EXPR_LOAD)) &&
        expr_nodes(ir, named.value).count <= MOST_NAMED_NODES && !stage_reduction(ir, &named) &&
        is_settled(ir, finder->writes, named.value, position))
        finder->named[stage->target->buffer->slot] = duplicate(ir->context, &named, sizeof named);
}

/* ---- Windows of a matrix ----
 *
 * The range `j in i - w..i + 1` is lowered to a window: j = i - w + k, for k in 0..w + 1. Where j
 * subscripts a matrix beside i, a band of that matrix suits products and masks better. */

typedef struct Band {
    const Size *window, *index; /* k and j; NULL if there is no band */
    const Size *position;       /* k by way of j */
    bool leaves_range;          /* some access would */
} Band;

static Band find_band(Ir *ir, const Expr *access, const Size *window) {
    for (int d = 0; d < access->sizes.count; d++) {
        const Size *start = size_sub(ir, access->sizes.items[d], window);
        if (!size_varies(start) || size_uses(start, window) ||
            list_without(ir->context, start->indices, access->sizes).count)
            continue;
        const Size *index = size_index(ir, window->name, access->buffer->shape.items[d]);
        return (Band){window, index, size_sub(ir, index, start)};
    }
    return (Band){0};
}

static const Expr *drop_guard(Ir *ir, const Expr *node, void *state) {
    Band *band = state;
    if (!node->buffer || !expr_uses(node, band->index)) return node;
    band->leaves_range |= !stays_in_range(ir, node);
    return expr_load(ir, node->buffer, node->sizes, NULL);
}

static const Expr *in_band(Ir *ir, Band *band, const Expr *expr) {
    return expr_rewrite(ir, expr_substitute(ir, expr, band->window, band->position), drop_guard,
                        band);
}

/* The window's own ends, and its condition if it has one. */
static const Expr *band_condition(Ir *ir, Band *band, const Expr *condition) {
    const Expr *position = expr_size(ir, OW_I64, band->position);
    const Expr *is_within = expr_apply(
        ir, OP_AND, expr_apply(ir, OP_AT_MOST, expr_constant(ir, OW_I64, 0), position),
        expr_apply(ir, OP_LESS, position, expr_size(ir, OW_I64, index_extent(band->window))));
    return condition ? expr_apply(ir, OP_AND, is_within, in_band(ir, band, condition)) : is_within;
}

/* With no select in it, a term that counts has its matrix in range. */
static const Expr *reduce_over_band(Ir *ir, const Expr *node, bool takes_operands) {
    if (node->kind != EXPR_REDUCE || node->bits || node->sizes.count != 1) return node;
    const Expr *term = node->operands[0], *condition = NULL, *identity = identity_of(ir, node);
    if (term->kind == EXPR_SELECT && term->operands[2] == identity) {
        condition = term->operands[0];
        term = term->operands[1];
    }
    if (!type_is_float(term->type) || expr_find(ir, term, EXPR_SELECT)) return node;
    ExprList nodes = expr_nodes(ir, term);
    EACH(load, nodes) {
        if (!(*load)->buffer || ((*load)->buffer->kind == BUFFER_OPERAND && !takes_operands))
            continue;
        Band band = find_band(ir, *load, node->sizes.items[0]);
        if (!band.index || !likely_at_least(ir, index_extent(band.window), NARROWEST_BAND))
            continue;
        const Expr *banded = expr_select(ir, band_condition(ir, &band, condition),
                                         in_band(ir, &band, term), identity);
        banded = band.leaves_range ? banded : mark_select(ir, banded, NULL);
        if (is_mask(banded)) return expr_reduce(ir, node->op, ONE(SizeList, &band.index), banded);
    }
    return node;
}

/* A temporary's band is then all that need be written. */
static const Expr *read_band(Ir *ir, const Expr *node, void *state) {
    (void)state;
    return reduce_over_band(ir, node, false);
}

static Stage store_over_band(Ir *ir, Stage store) {
    EACH(window, store.domain) {
        Band band = find_band(ir, store.target, *window);
        if (!band.index) continue;
        Stage banded = {rename_all(ir, store.domain, (Renaming){{window, 1}, {&band.index, 1}}),
                        in_band(ir, &band, store.target), in_band(ir, &band, store.value),
                        .condition = band_condition(ir, &band, store.condition)};
        if (!band.leaves_range) return banded;
    }
    return store;
}

/* ---- Stores under a condition ---- */

static bool touches(Ir *ir, const Stage *stage, const Buffer *buffer, bool counts_target) {
    StagePointers leaves = stage_leaves(ir->context, ONE(StageList, stage));
    EACH(leaf, leaves) {
        AccessList accesses = level_accesses(ir, ONE(StageList, *leaf));
        EACH(access, accesses)
            if (memory_of(access->place->buffer) == buffer && (counts_target || !access->writes))
                return true;
    }
    return false;
}

/* The earlier stage that gives all of the store's tensor one constant, or NULL. */
static Stage *find_fill(const MaskFinder *finder, const Stage *store) {
    Ir *ir = finder->program->ir;
    const Buffer *buffer = store->target->buffer;
    if (touches(ir, store, buffer, false)) return NULL;
    for (int back = 1; back <= finder->stages.count && back <= FARTHEST_FILL; back++) {
        Stage *stage = &finder->stages.items[finder->stages.count - back];
        if (touches(ir, stage, buffer, true))
            return stage_covers(ir, stage) && stage->target->buffer == buffer &&
                           stage->value->kind == EXPR_CONSTANT
                       ? stage
                       : NULL;
    }
    return NULL;
}

static bool is_plain_store(const Stage *stage) {
    return stage->target && stage->target->buffer && !stage->failure && !stage->is_rare;
}

/* False if the condition is no mask. `old` is what the store leaves elsewhere. */
static bool blend(Ir *ir, Stage *store, const Expr *old) {
    if (!store->condition || store->target->inside) return false;
    const Expr *value =
        mark_select(ir, expr_select(ir, store->condition, store->value, old), (void *)old);
    if (!is_mask(value) || !stays_in_range(ir, store->target)) return false;
    store->value = value;
    store->condition = NULL;
    return true;
}

static void mask_store(MaskFinder *finder, Stage *store) {
    Ir *ir = finder->program->ir;
    bool is_partial = store->condition || !list_equals(store->target->sizes, store->domain);
    Stage *fill = is_partial ? find_fill(finder, store) : NULL;
    Stage whole = fill ? store_over_band(ir, *store) : *store;
    if (fill && spans_lines(ir, &whole, whole.domain) && blend(ir, &whole, fill->value)) {
        whole.domain = whole.target->sizes;
        *store = whole;
        finder->writes.counts[store->target->buffer->slot]--;
        remove_stage(&finder->stages, (int)(fill - finder->stages.items));
    } else {
        blend(ir, store, store->target);
    }
}

/* ---- Products ---- */

/* Asks the product finder about the sum without its mask. NULL unless that is all that it sums. */
static const Expr *find_masked_product(MaskFinder *finder, const Stage *user, const Expr *sum) {
    Ir *ir = finder->program->ir;
    const Expr *term = sum->operands[0];
    if (!is_mask(term) || term->operands[2] != identity_of(ir, sum) ||
        !expr_uses_any(term->operands[0], sum->sizes))
        return NULL;
    Program *program = finder->program;
    StageList all = program->stages;
    Stage trial = *user;
    trial.value = expr_reduce(ir, sum->op, sum->sizes, term->operands[1]);
    program->stages = ONE(StageList, &trial);
    find_products(program, finder->target, false);
    StageList found = program->stages;
    program->stages = all;

    const Stage *last = &found.items[--found.count];
    const Expr *product = stage_product(ir, last);
    if (!product || product->bits != PRODUCT_BY_COLUMNS || product->type != sum->type ||
        !list_equals(product->sizes, sum->sizes))
        return NULL;
    EACH(stage, found)
        if (stage_reduction(ir, stage)) return NULL;
    EACH(stage, found) PUSH(ir->context, finder->stages, *stage);
    return expr_replace(ir, last->value, product, masked_product(ir, product, term->operands[0]));
}

/* Of several summed indices, a product's mask may use only one, along which the blocks then go. */
static bool has_masked_index(Ir *ir, const Expr *sum) {
    if (sum->sizes.count == 1) return true;
    if (!is_mask(sum->operands[0])) return false;
    SizeList others = list_without(ir->context, sum->sizes, sum->operands[0]->operands[0]->indices);
    SizeList used = list_without(ir->context, sum->sizes, others);
    return used.count == 1 && likely_at_least(ir, index_extent(used.items[0]), SHORTEST_INDEX);
}

static void mark_masked_products(MaskFinder *finder, Stage *stage) {
    Ir *ir = finder->program->ir;
    ExprList nodes = expr_nodes(ir, stage->value);
    EACH(item, nodes) {
        const Expr *sum = *item;
        if (sum->kind != EXPR_REDUCE || sum->bits || !type_is_float(sum->type) ||
            !has_masked_index(ir, sum) ||
            list_without(ir->context, sum->indices, stage->domain).count)
            continue;
        const Expr *product = find_masked_product(finder, stage, reduce_over_band(ir, sum, true));
        if (!product) continue;
        stage->value = expr_replace(ir, stage->value, sum, product);
        finder->has_products = true;
    }
}

/* ---- The pass ---- */

static void mark_loop(MaskFinder *finder, Stage *loop) {
    Ir *ir = finder->program->ir;
    if (loop_vote(loop)) return;
    EACH(stage, loop->body) {
        if (!stage->target) mark_loop(finder, stage);
        if (!is_plain_store(stage)) continue;
        stage->value = expr_rewrite(ir, stage->value, mark_named_select, finder);
        blend(ir, stage, stage->target);
    }
}

bool find_masks(Program *program, const Target *target, bool enters_loops) {
    Ir *ir = program->ir;
    MaskFinder finder = {program, target, map_writes(program),
                         NEW_ARRAY(ir->context, const Stage *, program->buffers.count)};
    for (int i = 0; i < program->stages.count; i++) {
        Stage stage = program->stages.items[i];
        if (!stage.target && enters_loops) mark_loop(&finder, &stage);
        /* A product of an earlier round has only loads in its term, and must keep them. */
        if (is_plain_store(&stage) && !stage_product(ir, &stage)) {
            stage.value = expr_rewrite(ir, stage.value, read_band, NULL);
            stage.value = expr_rewrite(ir, stage.value, mark_named_select, &finder);
            mask_store(&finder, &stage);
            if (!stage.condition) mark_masked_products(&finder, &stage);
            note_name(&finder, &stage, i + 1);
        }
        PUSH(ir->context, finder.stages, stage);
    }
    program->stages = finder.stages;
    return finder.has_products;
}
