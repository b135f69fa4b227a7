/* Linearises the subscripts of a gather. Where several come from data and change from lane to lane,
 * each lane would work out its own address. Vectors work out one offset instead, in 32 bits:
 *
 *     x[pick row[i], pick column[i]]   ->   x@(pick row[i] * pitch + column[i] * 4) */
#include "backend/cpu/builder.h"

/* A position is within its extent, so it loses nothing. */
static const Expr *offset_of(Ir *ir, const Expr *pick, const Size *stride) {
    const Expr *position = pick->operands[0];
    if (position->kind == EXPR_CAST && position->operands[0]->type == OW_I32)
        position = position->operands[0];
    return expr_apply(ir, OP_MUL, expr_cast(ir, OW_I32, position), expr_size(ir, OW_I32, stride));
}

static const Expr *join_picks(Ir *ir, const Expr *node, void *state) {
    const Size *lane = *(const Size **)state;
    if (node->kind != EXPR_PICK || node->operands[1]->kind != EXPR_PICK) return node;
    const Expr *picks[] = {node, node->operands[1]}, *read = picks[1]->operands[1];
    if (read->kind != EXPR_READ || read->inside || read->buffer->kind == BUFFER_LOCAL ||
        expr_uses(picks[1]->operands[0], node->sizes.items[0]))
        return node;
    const Size *strides[2], *span = size_constant(ir, 1), *rest = read_offset(read);
    for (int i = 0; i < 2; i++) {
        const Size *index = picks[i]->sizes.items[0];
        strides[i] = stride_of(ir, read, index);
        if (!expr_uses(picks[i]->operands[0], lane) || !strides[i] || size_varies(strides[i]) ||
            size_varies(index_extent(index)) || !proved_at_least(ir, strides[i], 0))
            return node;
        span = size_add(ir, span, size_mul(ir, strides[i], index_extent(index)));
        rest = size_substitute(ir, rest, index, size_constant(ir, 0));
    }
    if (span->overflows || !proved_at_most(ir, span, INT32_MAX)) return node;
    const Size *offset = size_picked_index(ir, span);
    const Expr *sum = expr_apply(ir, OP_ADD, offset_of(ir, picks[0], strides[0]),
                                 offset_of(ir, picks[1], strides[1]));
    return expr_pick(ir, offset, expr_cast(ir, OW_I64, sum),
                     expr_read(ir, read->buffer, size_add(ir, rest, offset), NULL));
}

void linearize_gathers(Nest *nest) {
    if (!nest->dims.count) return;
    const Size *lane = nest->dims.items[nest->dims.count - 1];
    nest_rewrite(nest, join_picks, &lane);
}
