/* Chooses the order in memory of each temporary's dimensions, so that vectors run along it. A
 * product lays its result out with the lanes innermost, and any other stage follows its largest
 * input. So the layout that the first convolution chooses passes through the whole graph.
 *
 *     t[k, i, j] = sum(c: w[k, c] * x[c, i, j])        t[i, j, k] = sum(c: w[k, c] * x[c, i, j])
 *     u[k, i, j] = max(t[k, i, j], 0)             ->   u[i, j, k] = max(t[i, j, k], 0) */
#include "ir/bounds.h"
#include "transform/fuse.h"

typedef struct Chooser {
    Program *program;
    const int **orders; /* by slot: the old dimension in each new place; NULL until it is chosen */
} Chooser;

static SizeList in_order(Context *context, SizeList sizes, const int *order) {
    SizeList ordered = {0};
    for (int d = 0; d < sizes.count; d++) PUSH(context, ordered, sizes.items[order[d]]);
    return ordered;
}

static const Expr *reorder(Ir *ir, const Expr *node, void *state) {
    const int *order = node->buffer ? ((Chooser *)state)->orders[node->buffer->slot] : NULL;
    return order ? expr_load(ir, node->buffer, in_order(ir->context, node->sizes, order),
                             node->inside)
                 : node;
}

static bool gives_positions(Ir *ir, ExprList nodes, const Expr *load) {
    EACH(node, nodes) {
        ExprList parts = expr_nodes(ir, (*node)->kind == EXPR_PICK ? (*node)->operands[0] : NULL);
        if (exprs_contain(parts, load)) return true;
    }
    return false;
}

/* A constant, such as a table of positions, has a layout that means nothing to the others. Nor has
 * what says where to gather from. */
static const Expr *largest_load(Ir *ir, const Stage *stage) {
    const Expr *largest = NULL;
    ExprList loads = stage_loads(ir, stage), nodes = stage_nodes(ir, stage);
    EACH(load, loads) {
        if (type_is_integer((*load)->type) && gives_positions(ir, nodes, *load)) continue;
        int lead = largest ? (*load)->indices.count - largest->indices.count : 1;
        if (lead > 0 || (lead == 0 && (*load)->buffer->phase < largest->buffer->phase))
            largest = *load;
    }
    return largest;
}

/* How far apart the leader has the neighbours along a dimension, or NULL if it does not say. */
static const Size *spacing_in(Ir *ir, const Expr *leader, const Size *subscript) {
    if (!leader || !subscript->indices.count) return NULL;
    const Size *stride = size_stride(ir, load_offset(ir, leader),
                                     subscript->indices.items[subscript->indices.count - 1]);
    return stride && !size_is(stride, 0) ? guard_magnitude(ir, stride) : NULL;
}

static void move_last(int *order, int rank, int dimension) {
    int place = 0;
    while (order[place] != dimension) place++;
    for (; place + 1 < rank; place++) order[place] = order[place + 1];
    order[rank - 1] = dimension;
}

/* The dimensions that the leader knows take each other's places, and the rest stay. But channels
 * that are its innermost pass the rest too, such as the axes of a resize. */
static void follow(Ir *ir, const Expr *leader, SizeList subscripts, int *order) {
    const Size **spacings = NEW_ARRAY(ir->context, const Size *, subscripts.count);
    for (int d = 0; d < subscripts.count; d++) {
        spacings[d] = spacing_in(ir, leader, subscripts.items[d]);
        if (spacings[d] && size_is(spacings[d], type_size(leader->type)) &&
            leader->buffer->phase == EACH_CALL && leader->buffer->kind == BUFFER_TEMPORARY)
            move_last(order, subscripts.count, d);
    }
    for (int d = 0; d < subscripts.count; d++) {
        for (int other = d + 1; spacings[order[d]] && other < subscripts.count; other++) {
            if (!spacings[order[other]] ||
                !likely_holds(ir, spacings[order[d]], IS_LESS, spacings[order[other]]))
                continue;
            int moved = order[d];
            order[d] = order[other];
            order[other] = moved;
        }
    }
}

/* Rows, then the batches but for a leading one, then the lanes. Heads and groups of channels so end
 * up beside their columns, where the next product sums over both. */
static void lay_out_product(Ir *ir, const Expr *product, SizeList subscripts, int *order) {
    const Expr *left = term_factor(product->operands[0], 0);
    const Expr *right = term_factor(product->operands[0], 1);
    const Size *lane =
        product->bits == PRODUCT_BY_LANES ? left->sizes.items[left->sizes.count - 1] : NULL;
    follow(ir, left, subscripts, order);
    for (int are_lanes = 0; are_lanes < 2; are_lanes++) {
        for (int d = !are_lanes; d < subscripts.count; d++) {
            const Size *index = subscripts.items[d];
            bool is_lane = lane ? index == lane : !expr_uses(left, index);
            if (expr_uses(right, index) && is_lane == are_lanes)
                move_last(order, subscripts.count, d);
        }
    }
}

static void choose_layout(Chooser *chooser, const Stage *stage) {
    Ir *ir = chooser->program->ir;
    SizeList subscripts = without_picks(stage->target)->sizes;
    Buffer *buffer = chooser->program->buffers.items[stage_buffer(stage)->slot];
    int *order = NEW_ARRAY(ir->context, int, subscripts.count);
    for (int d = 0; d < subscripts.count; d++) order[d] = d;
    const Expr *product = stage_product(ir, stage);
    if (product)
        lay_out_product(ir, product, subscripts, order);
    else if (!buffer->loop_rank)
        follow(ir, largest_load(ir, stage), subscripts, order);
    if (buffer->lane_dimension) move_last(order, subscripts.count, buffer->lane_dimension - 1);
    chooser->orders[buffer->slot] = order;
    buffer->shape = in_order(ir->context, buffer->shape, order);
    buffer->strides = row_major_strides(ir, buffer->type, buffer->shape);
}

void choose_layouts(Program *program) {
    Ir *ir = program->ir;
    Chooser chooser = {program, NEW_ARRAY(ir->context, const int *, program->buffers.count)};
    StagePointers leaves = stage_leaves(ir->context, program->stages);
    EACH(leaf, leaves) {
        Stage *stage = *leaf;
        const Expr *target = stage->target;
        const Buffer *buffer = stage_buffer(stage);
        stage_rewrite(ir, stage, reorder, &chooser);
        if (buffer->kind == BUFFER_TEMPORARY && !chooser.orders[buffer->slot])
            choose_layout(&chooser, stage);
        stage->target = expr_rewrite(ir, target, reorder, &chooser);
        if (list_equals(target->sizes, stage->domain)) stage->domain = stage->target->sizes;
    }
}
