/* How many points a thread takes at a time. */
#include "backend/gpu/grid.h"

static bool steps_closely(Ir *ir, const Expr *access, const Size *lane, int most_step) {
    for (int step = -1; step <= most_step; step++)
        if (step && has_stride(ir, access, lane, step)) return true;
    return false;
}

/* With more lanes, neighbouring threads would no longer touch neighbouring memory at once. */
int widest_lanes(Ir *ir, StagePointers stages, const Size *lane, int most_step) {
    int widest = WIDEST_ACCESS;
    int most_indices = 0;
    ExprList nodes = all_nodes(ir, stages);
    EACH(item, nodes) {
        const Expr *access = *item;
        if (!access->buffer || access->buffer->kind >= BUFFER_LOCAL ||
            access->indices.count < most_indices || !steps_closely(ir, access, lane, most_step))
            continue;
        if (access->indices.count > most_indices || type_size(access->type) > widest)
            widest = type_size(access->type);
        most_indices = access->indices.count;
    }
    return WIDEST_ACCESS / widest;
}

int lanes_dividing(Ir *ir, const Size *extent, int lanes) {
    while (lanes > 1 && !is_multiple(ir, extent, size_constant(ir, lanes))) lanes /= 2;
    return lanes;
}

int lanes_aligning(Ir *ir, const Expr *access, SizeList near, int lanes) {
    int bytes = type_size(access->type);
    while (lanes > 1 && access->buffer->kind == BUFFER_OPERAND &&
           access->buffer->alignment < lanes * bytes)
        lanes /= 2;
    SizeParts parts = size_parts(ir, read_offset(access));
    EACH(part, parts)
        while (lanes > 1 && !list_contains(near, part->variable) &&
               !is_multiple(ir, part->coefficient, size_constant(ir, (int64_t)lanes * bytes)))
            lanes /= 2;
    return lanes;
}

int affordable_copies(Ir *ir, StagePointers stages, int lanes, int copies) {
    int cost = stages_cost(ir, stages);
    while (copies > 1 && cost * lanes * copies > MOST_WRITTEN_OUT) copies /= 2;
    return copies;
}
