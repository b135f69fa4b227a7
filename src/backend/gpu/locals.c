/* Where the temporaries of a group live on a GPU. */
#include "backend/gpu/thread_group.h"

enum { SPILLED_BLOCKS = 1024, SPILLED_BYTES = 256 << 20 };

/* Whether each element is only ever touched by one thread, at a point that is known in advance: a
 * single one by all threads alike, or a row by sweeps that deal it out alike. `row` is that row's
 * extent, once it is known. */
static bool stays_with_threads(const Teams *teams, PartList parts, const Buffer *local,
                               const Size **row) {
    Ir *ir = teams->grid->ir;
    EACH(part, parts) {
        if (!stays_with_threads(teams, part->body, local, row)) return false;
        ExprList nodes = part->kind == PART_SWEEP ? nest_nodes(&part->nest) : (ExprList){0};
        const Size *dim =
            part->nest.dims.count == 1 && !part->is_across ? part->nest.dims.items[0] : NULL;
        EACH(node, nodes) {
            if ((*node)->buffer != local) continue;
            const Size *offset = read_offset(*node);
            bool is_in_row = dim && !dim->rule && !teams->crew.loops &&
                             offset == size_scale(ir, dim, type_size(local->type));
            if (!is_in_row && !size_is(offset, 0)) return false;
            const Size *extent = is_in_row ? index_extent(dim) : offset;
            if (!*row) *row = extent;
            if (!size_holds(ir, *row, IS_EQUAL, extent)) return false;
        }
    }
    return true;
}

static const Size *row_bytes(Ir *ir, const Buffer *local) {
    return round_up(ir, size_scale(ir, size_product(ir, local->shape), type_size(local->type)),
                    WIDEST_ACCESS);
}

int64_t choose_homes(Teams *teams) {
    Grid *grid = teams->grid;
    Ir *ir = grid->ir;
    int64_t most_blocks = MOST_BLOCKS;
    EACH(item, teams->locals) {
        Buffer *local = *item;
        const Size *bytes = size_mul(ir, row_bytes(ir, local), teams->rows);
        if (stays_with_threads(teams, teams->parts, local, &(const Size *){NULL})) {
            local->kind = BUFFER_VARIABLE;
        } else if (size_at_most(ir, size_add(ir, grid->kernel->scratch_bytes, bytes),
                                grid->gpu->shared_bytes)) {
            local->start = reserve_shared(grid, bytes);
        } else {
            if (most_blocks > SPILLED_BLOCKS) most_blocks = SPILLED_BLOCKS;
            while (most_blocks > 1 && !size_at_most(ir, bytes, SPILLED_BYTES / most_blocks))
                most_blocks /= 4;
        }
    }
    return most_blocks;
}

/* Elements lie `scale` times as far apart as in the local itself. */
typedef struct Move {
    const Buffer *from, *to;
    const Size *scale, *start;
} Move;

static const Expr *move_read(Ir *ir, const Expr *node, void *state) {
    const Move *move = state;
    if (node->buffer != move->from) return node;
    const Size *offset = size_add(ir, size_mul(ir, read_offset(node), move->scale), move->start);
    return expr_read(ir, move->to, offset, node->inside);
}

/* Either way, neighbouring threads touch neighbouring elements. */
static void address_local(Teams *teams, const Buffer *local) {
    Grid *grid = teams->grid;
    Ir *ir = grid->ir;
    const Size *pitch = row_bytes(ir, local);
    const Size *element = size_constant(ir, type_size(local->type));
    Move move = {local, local, teams->is_across ? teams->rows : size_constant(ir, 1),
                 size_mul(ir, teams->slot, teams->is_across ? element : pitch)};
    if (!local->start) {
        const Size *bytes = size_mul(ir, pitch, teams->rows);
        const Size *shape[] = {grid->kernel->task_count, size_div(ir, bytes, element)};
        move.to = add_temporary(grid->program, buffer_title(ir->context, local), local->type,
                                list_join(ir->context, (SizeList){0}, (SizeList){shape, 2, 0}));
        move.start = size_add(ir, move.start, size_mul(ir, grid->kernel->block, bytes));
    }
    nest_rewrite(&teams->all, move_read, &move);
}

void address_locals(Teams *teams) {
    EACH(local, teams->locals)
        if ((*local)->kind != BUFFER_VARIABLE) address_local(teams, *local);
}
