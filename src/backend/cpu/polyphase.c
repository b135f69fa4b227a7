/* Polyphase decomposition. The taps of a strided window would each shuffle nearly the same elements
 * out of memory. So each phase of a row is copied once into a local buffer, where they are dense:
 *
 *                                                       vector i { even[i] = x[2 * i] }
 *     vector i { y[i] = x[2 * i] + x[2 * i + 2]   ->    vector i { y[i] = even[i] + even[i + 1]
 *                       + x[2 * i + 4] + ... }                            + even[i + 2] + ... } */
#include "backend/cpu/builder.h"

enum {
    FEWEST_TAPS = 3,
    FEWEST_LOADS = 8, /* for one vector of each tap, to repay the copy */
    FARTHEST_TAP = 64,
    FEWEST_LANES = 64
};

/* Reads that are one read at later and later lanes. */
typedef struct Taps {
    ExprList reads;
    const Expr *first;
    int64_t stride, reach; /* in bytes, and in lanes from the first to the last */
} Taps;

/* Whether the read lies a whole number of `lanes` after `first`. */
static bool is_in_phase(Ir *ir, const Expr *read, const Expr *first, int64_t stride,
                        int64_t *lanes) {
    if (read->kind != EXPR_READ || read->buffer != first->buffer || read->inside) return false;
    const Size *gap = size_sub(ir, read_offset(read), read_offset(first));
    *lanes = gap->hint / stride;
    return size_is_constant(gap) && gap->hint % stride == 0 && *lanes >= -FARTHEST_TAP &&
           *lanes <= FARTHEST_TAP;
}

static Taps find_taps(Ir *ir, ExprList nodes, const Expr *read, int64_t stride) {
    Taps taps = {.first = read, .stride = stride};
    int64_t lowest = 0, highest = 0, lanes;
    EACH(node, nodes) {
        if (!is_in_phase(ir, *node, read, stride, &lanes)) continue;
        PUSH(ir->context, taps.reads, *node);
        if (lanes < lowest) taps.first = *node;
        if (lanes < lowest) lowest = lanes;
        if (lanes > highest) highest = lanes;
    }
    taps.reach = highest - lowest;
    return taps;
}

static void copy_phase(Builder *builder, Block *block, const Axis *lane, Nest *nest, Taps taps) {
    Ir *ir = builder->ir;
    ow_type type = taps.first->type;
    const Size *most =
        size_offset(ir, size_min(ir, lane->tile, index_extent(lane->dim)), taps.reach);
    const Buffer *local = add_local(builder, "phase", type, size_scale(ir, most, type_size(type)));
    const Size *index =
        size_index(ir, lane->local->name, size_offset(ir, index_extent(lane->local), taps.reach));
    add_local_store(builder, block, index, element_of(ir, local, index),
                    expr_substitute(ir, taps.first, lane->local, index), 1);
    EACH(read, taps.reads) {
        int64_t lanes =
            size_sub(ir, read_offset(*read), read_offset(taps.first))->hint / taps.stride;
        nest_replace(nest, *read, element_of(ir, local, size_offset(ir, lane->local, lanes)));
    }
}

void copy_phases(Builder *builder, Block *block, const Axis *lane, Nest *nest) {
    Ir *ir = builder->ir;
    ExprList reads = nest_reads(nest);
    EACH(item, reads) {
        const Expr *read = *item;
        if (read->kind != EXPR_READ || read->inside || read->type == OW_BOOL ||
            expr_is_picked(read))
            continue;
        const Size *stride = stride_of(ir, read, lane->local);
        int bytes = type_size(read->type);
        if (!stride || !size_is_constant(stride) || stride->hint <= bytes) continue;
        Taps taps = find_taps(ir, nest_reads(nest), read, stride->hint);
        int count = taps.reads.count;
        if (count >= FEWEST_TAPS && count * (stride->hint / bytes) >= FEWEST_LOADS &&
            likely_at_least(ir, index_extent(lane->dim), FEWEST_LANES))
            copy_phase(builder, block, lane, nest, taps);
    }
}
