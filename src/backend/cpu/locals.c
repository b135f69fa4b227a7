/* Where the temporaries of a group lie in a task's scratch memory. */
#include "backend/cpu/rows.h"
#include "base/memory.h"

enum { TRANSPOSE_OVERHANG = 64 }; /* elements */

static const Size *local_bytes(Ir *ir, const Buffer *local) {
    return size_scale(ir, size_product(ir, local->shape), type_size(local->type));
}

/* Where a row's elements lie in a local buffer: `scale` times their own offsets, `pitch` apart. */
typedef struct Layout {
    const Size *scale, *pitch;
} Layout;

typedef struct Layouts {
    const Rows *rows;
    LIST(Layout) of_locals;
} Layouts;

static const Expr *move_read(Ir *ir, const Expr *node, void *state) {
    const Layouts *layouts = state;
    for (int i = 0; node->buffer && i < layouts->of_locals.count; i++) {
        if (node->buffer != layouts->rows->locals.items[i]) continue;
        Layout layout = layouts->of_locals.items[i];
        const Size *offset = size_add(ir, size_mul(ir, read_offset(node), layout.scale),
                                      size_mul(ir, layouts->rows->row.local, layout.pitch));
        return expr_read(ir, node->buffer, offset, node->inside);
    }
    return node;
}

/* A float that goes from one iteration to the next through memory takes several times as long. */
static bool can_be_variable(const Rows *rows, const Buffer *local) {
    ExprList nodes = nest_nodes(&rows->all);
    EACH(node, nodes)
        if ((*node)->buffer == local && !size_is(read_offset(*node), 0)) return false;
    EACH(part, rows->parts)
        if (part->kind == PART_LOOP)
            return type_is_float(local->type) &&
                   size_is(size_product(rows->all.ir, local->shape), 1);
    return false;
}

/* Either way, the lanes of a vector are neighbours. */
static Layout place_local(Rows *rows, Buffer *local) {
    Ir *ir = rows->all.ir;
    const Axis *row = &rows->row;
    const Size *bytes = local_bytes(ir, local);
    const Size *element = size_constant(ir, type_size(local->type));
    if (!row->dim) {
        reserve_local(rows->builder, local, bytes);
        if (can_be_variable(rows, local)) {
            local->kind = BUFFER_VARIABLE;
            local->slot = rows->builder->kernel->variable_count++;
        }
        return (Layout){0};
    }
    const Size *count = row->is_bounded ? size_constant(ir, row->most)
                                        : size_min(ir, row->tile, index_extent(row->dim));
    Layout layout = {size_constant(ir, 1), element};
    if (rows->is_across) {
        count = round_up(ir, count, LANE_MULTIPLE);
        layout.scale = size_is_constant(count) ? count : size_alias(ir, count);
        if (row->is_bounded)
            bytes = size_add(ir, bytes, size_scale(ir, element, TRANSPOSE_OVERHANG));
    } else if (bytes != element) {
        bytes = layout.pitch = size_alias(ir, round_up(ir, bytes, CACHE_LINE));
    }
    reserve_local(rows->builder, local, size_mul(ir, bytes, count));
    return layout;
}

void place_locals(Rows *rows) {
    Layouts layouts = {rows};
    EACH(local, rows->locals)
        PUSH(rows->all.ir->context, layouts.of_locals, place_local(rows, *local));
    if (rows->row.dim) nest_rewrite(&rows->all, move_read, &layouts);
}
