/* Thin products: a matrix in memory times one row or a few, as in attention for one token. Reading
 * the matrix is all the work, so they are plain sums and pack nothing. The rows are unrolled into
 * sibling sums (unroll and jam), so that each element of the matrix is loaded once for all of them.
 *
 *     s[g, j] = sum(d: q[g, d] * k[j, d])   ->   sweep(j) { reduce(d) { a += q[0, d] * k[j, d]
 *                                                                       b += q[1, d] * k[j, d] }
 *                                                           s[0, j] = a; s[1, j] = b } */
#include "ir/span.h"
#include "transform/dependence.h"

enum { LARGE_MATRIX = 1 << 12, MOST_NODES = 400, SHORT_SUM = 256 };
enum { MOST_ROWS_IN_A_CALL = 6, MOST_ROWS_WITHOUT_TILE = 3, LARGE_BATCH = 1 << 19 };

/* A call of an operator gets a kernel for its number of rows. */
static bool are_few(Ir *ir, SizeList rows) {
    const Size *count = count_points(ir, rows);
    if (ir->is_general) return size_is_constant(count) && count->hint <= MOST_THIN_ROWS;
    return !size_varies(count) && likely_at_most(ir, count, MOST_THIN_ROWS) &&
           likely_at_least(ir, count, 2);
}

/* In an operator, one row is a plain sum anyway, and small batches are rather fused with their
 * softmax. From a few rows on, a tile does as well, unless it would transpose long rows of the
 * matrix. */
static bool suits_operator(Ir *ir, const Expr *matrix, const Expr *other, SizeList rows) {
    SizeList steps = list_without(ir->context, other->indices, rows);
    if (!steps.count || !is_plain_load(ir, matrix) || !are_few(ir, rows)) return false;
    if (steps.count > 1)
        return !list_without(ir->context, matrix->indices, matrix->sizes).count &&
               likely_at_least(ir, count_points(ir, matrix->indices), LARGE_BATCH);
    const Size *stride = size_stride(ir, load_offset(ir, matrix), steps.items[0]);
    return likely_at_most(ir, count_points(ir, rows), MOST_ROWS_WITHOUT_TILE) ||
           (likely_at_most(ir, count_points(ir, rows), MOST_ROWS_IN_A_CALL) &&
            guard_equals(ir, stride, type_size(matrix->type)) &&
            !likely_at_most(ir, count_points(ir, steps), SHORT_SUM));
}

const Expr *thin_matrix(Ir *ir, const Expr *term) {
    if (is_mask(term)) term = term->operands[1];
    if (!expr_applies(term, OP_MUL) || !type_is_float(term->type)) return NULL;
    for (int side = 0; side < 2; side++) {
        const Expr *matrix = term->operands[side], *other = term->operands[!side];
        if (matrix->kind == EXPR_CAST) matrix = matrix->operands[0];
        if (matrix->kind != EXPR_LOAD || matrix->buffer->kind != BUFFER_OPERAND ||
            matrix->buffer->phase == ONCE)
            continue;
        SizeList rows = list_without(ir->context, other->indices, matrix->indices);
        if ((ir->is_general ? are_few(ir, rows) : suits_operator(ir, matrix, other, rows)) &&
            likely_holds(ir, count_points(ir, other->indices), IS_LESS,
                         count_points(ir, matrix->indices)) &&
            likely_at_least(ir, count_points(ir, matrix->indices), LARGE_MATRIX))
            return matrix;
    }
    return NULL;
}

static const Expr *matrix_of(Ir *ir, const Sweep *sweep) {
    const Stage *sum = sweep->inner.items;
    if (sweep->product || sweep->inner.count != 1 || !stage_accumulates(sum) ||
        sum->target->op != OP_ADD)
        return NULL;
    return thin_matrix(ir, sum->value);
}

SizeList thin_rows(Ir *ir, const Sweep *sweep) {
    const Expr *matrix = matrix_of(ir, sweep);
    if (!matrix) return (SizeList){0};
    SizeList rows = list_without(ir->context, sweep->kept, matrix->indices);
    const Size *count = count_points(ir, rows);
    EACH(stage, sweep->outer)
        if (stage->failure) return (SizeList){0};
    return are_few(ir, rows) &&
                   guard_value(ir, count) * count_nodes(ir, ONE(SweepList, sweep)) <= MOST_NODES
               ? rows
               : (SizeList){0};
}

bool has_short_dots(Ir *ir, const Sweep *sweep) {
    return matrix_of(ir, sweep) &&
           list_contains(sweep->reduced, fastest_index(ir, sweep, (SizeList){0})) &&
           likely_at_most(ir, count_points(ir, sweep->reduced), SHORT_SUM);
}

Sweep jam_rows(Ir *ir, const Sweep *sweep, SizeList rows) {
    Sweep jammed = {list_without(ir->context, sweep->kept, rows), sweep->reduced};
    const Expr *shared = sweep->inner.items[0].target;
    for (int64_t row = 0; row < count_points(ir, rows)->hint; row++) {
        Renaming renaming = {rows};
        int64_t rest = row;
        EACH(index, rows) {
            int64_t extent = guard_value(ir, index_extent(*index));
            PUSH(ir->context, renaming.to, size_constant(ir, rest % extent));
            rest /= extent;
        }
        Stage sum = {.target = expr_accumulator(ir, OP_ADD, shared->type),
                     .value = expr_rename(ir, sweep->inner.items[0].value, renaming)};
        PUSH(ir->context, jammed.inner, sum);
        EACH(original, sweep->outer) {
            Stage stage = *original;
            ExprPointers roots = stage_roots(ir->context, ONE(StagePointers, &(Stage *){&stage}));
            EACH(root, roots)
                **root = expr_replace(ir, expr_rename(ir, **root, renaming), shared, sum.target);
            PUSH(ir->context, jammed.outer, stage);
        }
    }
    return jammed;
}
