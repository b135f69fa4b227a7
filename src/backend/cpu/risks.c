/* What a general plan's kernel loses at sizes unlike its hints.
 *
 * The kernel is right at every size, but its schedule and its fusion suit the usual ones. Here the
 * few choices that can cost much get a formula, which is 0 wherever the choice is sound. A run adds
 * them up, and src/compile/classes.c tells whether they deserve a variant.
 *
 *     y[n] = sum(m: x[n, m])   has vectors along m, so it loses 64 * n if m <= 24 */
#include "backend/cpu/rows.h"

enum {
    ROW_COST = 64,        /* of starting and ending a vector loop */
    IDLE_PANEL_COST = 16, /* of a step of one row, in a panel that is mostly empty */
    PACKING_IN_ROWS = 8,  /* packing costs as much as so many rows */
    FEWEST_PACKED_ROWS = 4,
    ENOUGH_ROWS = 8,
    LONG_ROW = 1 << 16
};

/* 1 if it is, and else 0. */
static const Size *is_at_most(Ir *ir, const Size *size, const Size *most) {
    const Size *room = size_offset(ir, size_sub(ir, most, size), 1);
    return size_min(ir, size_max(ir, room, size_constant(ir, 0)), size_constant(ir, 1));
}

static const Size *if_at_most(Ir *ir, const Size *size, int64_t most, const Size *loss) {
    return size_mul(ir, is_at_most(ir, size, size_constant(ir, most)), loss);
}

static const Size *if_above(Ir *ir, const Size *size, int64_t most, const Size *loss) {
    return size_mul(ir, is_at_most(ir, size_constant(ir, most + 1), size), loss);
}

/* One that the hints incur is the price of a choice, and not a risk. */
static void add_risk(Ir *ir, Kernel *kernel, const Size *small, const Size *loss) {
    if (!size_is_constant(loss) && !size_varies(loss) && !loss->overflows && loss->hint == 0)
        PUSH(ir->context, kernel->risks, (Risk){small, loss});
}

static bool is_contiguous_along(const Nest *nest, const Size *dim) {
    ExprList nodes = nest_nodes(nest);
    EACH(node, nodes) {
        const Size *stride = (*node)->kind == EXPR_READ ? stride_of(nest->ir, *node, dim) : NULL;
        if (stride && size_is(stride, type_size((*node)->type))) return true;
    }
    return false;
}

/* Narrow rows leave lanes idle, and had better lie across them. */
static void note_narrow_rows(Kernel *kernel, const Nest *nest, SizeList dims) {
    Ir *ir = nest->ir;
    EACH(dim, nest->dims) {
        const Size *extent = index_extent(*dim);
        if (size_is_constant(extent) || !is_contiguous_along(nest, *dim)) continue;
        const Size *rows = count_points(ir, list_without(ir->context, dims, ONE(SizeList, dim)));
        add_risk(ir, kernel, extent,
                 if_at_most(ir, extent, NARROW_ROW, size_scale(ir, rows, ROW_COST)));
    }
}

/* A step of generation has one token, and mostly one sample. */
static void note_one_token(Ir *ir, Kernel *kernel, SizeList rows, SizeList batches,
                           const Size *length) {
    SizeList free = {0};
    EACH(row, rows)
        if (!size_is_constant(index_extent(*row))) PUSH(ir->context, free, *row);
    const Size *counts[] = {count_points(ir, free), NULL};
    EACH(batch, batches)
        if (!size_is_constant(index_extent(*batch))) PUSH(ir->context, free, *batch);
    counts[1] = count_points(ir, free);
    for (int i = 0; i < COUNT_OF(counts) && !size_is_constant(counts[0]); i++)
        if (counts[i]->hint > 1 && !size_varies(counts[i]) && !size_varies(length))
            PUSH(ir->context, kernel->risks,
                 (Risk){counts[i], is_at_most(ir, counts[i], size_constant(ir, 1)), length});
}

/* Packing a factor does not pay for a row or two, and a few columns do not fill a panel. A group
 * packs it again for each band of rows, which is dear if it comes from memory each time. */
static void note_packing(Kernel *kernel, const Nest *nest, SizeList dims, const Target *target) {
    Ir *ir = nest->ir;
    const Expr *left = nest_factor(nest, 0), *right = nest_factor(nest, 1);
    if (right->buffer->phase == ONCE) return;
    SizeList own_rows = list_without(ir->context, dims, right->indices);
    SizeList panels = list_without(ir->context, dims, own_rows);
    const Size *rows = count_points(ir, own_rows);
    const Size *bytes = size_scale(ir, count_points(ir, panels), type_size(right->type));
    add_risk(ir, kernel, rows, if_at_most(ir, rows, FEWEST_PACKED_ROWS - 1, bytes));

    SizeList own_columns = list_without(
        ir->context, list_without(ir->context, nest_kept(nest), own_rows), left->indices);
    const Size *columns = count_points(ir, own_columns);
    const Size *lines = count_points(ir, list_without(ir->context, panels, own_columns));
    const Size *idle = size_scale(ir, size_offset(ir, rows, PACKING_IN_ROWS), IDLE_PANEL_COST);
    add_risk(ir, kernel, columns, if_at_most(ir, columns, NARROW_ROW, size_mul(ir, lines, idle)));
    const Size *steps = count_points(ir, nest_reduced(nest));
    SizeList batches = list_without(ir->context, list_without(ir->context, panels, own_columns),
                                    nest_reduced(nest));
    note_one_token(ir, kernel, own_rows, batches, size_mul(ir, steps, columns));
    if (kernel->group->sweeps.count == 1) return;

    const Size *repeats =
        size_div(ir, size_offset(ir, rows, -1), size_constant(ir, FEWEST_BAND_ROWS));
    const Size *are_few = is_at_most(ir, rows, size_scale(ir, size_min(ir, steps, columns), 4));
    add_risk(ir, kernel, NULL,
             if_above(ir, size_mul(ir, steps, columns),
                      target->second_cache_bytes / 2 / type_size(right->type),
                      size_mul(ir, are_few, size_mul(ir, repeats, bytes))));
}

/* A few long rows are too few tasks for the threads. */
static void note_few_rows(Kernel *kernel, const Nest *nest, SizeList shared, SizeList dims) {
    Ir *ir = nest->ir;
    const Size *rows = count_points(ir, shared);
    const Size *loss = size_scale(ir, count_points(ir, dims), stages_cost(ir, nest_stages(nest)));
    add_risk(ir, kernel, rows,
             if_at_most(ir, rows, ENOUGH_ROWS - 1,
                        if_above(ir, count_points(ir, nest->dims), LONG_ROW, loss)));
}

/* A sum that is too small to be a product, as where its columns are a batch, may grow into one. */
static void note_plain_product(Kernel *kernel, const Nest *nest, SizeList dims) {
    Ir *ir = nest->ir;
    const Expr *term = nest->inner.count == 1 ? nest->inner.items[0]->value : NULL;
    if (term && term->kind == EXPR_CAST) term = term->operands[0];
    if (!term || !expr_applies(term, OP_MUL)) return;
    const Size *steps = count_points(ir, nest_reduced(nest));
    const Size *loss = if_above(ir, steps, SHORT_REDUCTION, count_points(ir, dims));
    for (int side = 0; side < 2; side++) {
        SizeList own = list_without(ir->context, dims, term->operands[side]->indices);
        loss = if_above(ir, count_points(ir, own), NARROW_ROW, loss);
    }
    add_risk(ir, kernel, NULL, loss);
}

void note_risks(Kernel *kernel, const Nest *nest, SizeList shared, const Target *target) {
    Ir *ir = nest->ir;
    if (!ir->is_general || kernel->phase != EACH_CALL) return;
    SizeList dims = list_join(ir->context, shared, nest->dims);
    if (nest->product) {
        note_packing(kernel, nest, dims, target);
        return;
    }
    note_narrow_rows(kernel, nest, dims);
    note_plain_product(kernel, nest, dims);
    if (shared.count) note_few_rows(kernel, nest, shared, dims);

    /* What is too large for the cache wants prefetching and streaming stores. */
    const Size *share = size_constant(ir, INT64_C(3) * kernel->group->sweeps.count);
    add_risk(
        ir, kernel, NULL,
        if_above(ir, kernel->traffic, target->cache_bytes, size_div(ir, kernel->traffic, share)));
}
