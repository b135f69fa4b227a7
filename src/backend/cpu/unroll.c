/* Schedules for the sweeps that Winograd's transforms leave (see sweep_stands_alone()).
 *
 * A map that chooses among formulas is unrolled over its choices. The selections then fold, and the
 * formulas share their loads and common terms in registers:
 *
 *     y[p] = where(p % 2 == 0, a[p / 2] + b[p / 2],       y[2 * t] = a[t] + b[t]
 *                              a[p / 2] - b[p / 2])  ->   if 2 * t + 1 < P:
 *                                                             y[2 * t + 1] = a[t] - b[t] */
#include "backend/cpu/builder.h"

/* The choice is dim / step % ways, so dim is (tile * ways + choice) * step + phase. */
typedef struct Unrolling {
    const Size *dim, *position;
    Renaming parts; /* of the atoms of `dim` that are the choice, the tile and the phase */
} Unrolling;

static const Size *replace_part(Ir *ir, const Size *atom, void *state) {
    (void)ir;
    const Renaming *parts = state;
    int position = list_position(parts->from, atom);
    return position < 0 ? atom : parts->to.items[position];
}

static const Size *at_choice(Ir *ir, const Size *size, const Expr *user, void *state) {
    (void)user;
    Unrolling *unrolling = state;
    return size_substitute(ir, size_rewrite(ir, size, replace_part, &unrolling->parts),
                           unrolling->dim, unrolling->position);
}

/* A new dimension before `dim`, or 0 if it would have only that value. */
static const Size *insert_before(Nest *nest, const Size *dim, const Size *extent) {
    if (size_is(extent, 1)) return size_constant(nest->ir, 0);
    const Size *index = size_index(nest->ir, dim->name, extent);
    nest_insert(nest, list_position(nest->dims, dim), index, true);
    return index;
}

/* Where the last tile hangs over the end, loads repeat the last point and stores are skipped. */
static void unroll_choice(Nest *nest, const Expr *node) {
    Ir *ir = nest->ir;
    const Size *choice = node->sizes.items[0], *dim = choice->indices.items[0];
    const Size *extent = index_extent(dim),
               *quotient = choice->kind == SIZE_MOD ? choice->left : choice;
    const Size *step = quotient->kind == SIZE_DIV ? quotient->right : size_constant(ir, 1);
    const Size *period = size_scale(ir, step, (int64_t)node->bits);
    const Size *tile = insert_before(nest, dim, size_ceil_div(ir, extent, period));
    const Size *phase = insert_before(nest, dim, step);
    nest_remove(nest, dim);
    StagePointers all = {0};
    for (int i = 0; i < (int)node->bits; i++) {
        const Size *start = size_scale(ir, step, i);
        if (always_at_most(ir, extent, start)) break;
        const Size *position = size_add(ir, size_mul(ir, tile, period), size_add(ir, start, phase));
        const Size *from[] = {choice, size_div(ir, dim, period), size_mod(ir, dim, step)};
        const Size *to[] = {size_constant(ir, i), tile, phase};
        Unrolling unrolling = {dim,
                               size_min(ir, position, size_offset(ir, extent, -1)),
                               {{from, COUNT_OF(from)}, {to, COUNT_OF(to)}}};
        Nest copy = {ir};
        EACH(stage, nest->outer)
            PUSH(ir->context, copy.outer, duplicate(ir->context, *stage, sizeof **stage));
        nest_change_sizes(&copy, at_choice, &unrolling);
        const Expr *is_inside =
            expr_apply(ir, OP_LESS, expr_size(ir, OW_I64, position), expr_size(ir, OW_I64, extent));
        EACH(stage, copy.outer) {
            const Expr *own = (*stage)->condition;
            if (unrolling.position != position)
                (*stage)->condition = own ? expr_apply(ir, OP_AND, own, is_inside) : is_inside;
            PUSH(ir->context, all, *stage);
        }
    }
    nest->outer = all;
}

/* Moves the one of `dims` along which the access is dense, if any, to their end. */
static void put_lane_last(Ir *ir, SizeList dims, const Expr *access) {
    for (int d = 0; d + 1 < dims.count; d++) {
        const Size *dim = dims.items[d];
        if (!has_stride(ir, access, dim, 1)) continue;
        dims.items[d] = dims.items[d + 1];
        dims.items[d + 1] = dim;
    }
}

/* A task is one tile, with vectors along its channels. */
static void schedule_choices(Builder *builder, Nest *nest) {
    Ir *ir = nest->ir;
    for (const Expr *choice; (choice = find_choice(nest_nodes(nest)));) unroll_choice(nest, choice);
    put_lane_last(ir, nest->dims, without_picks(nest->outer.items[0]->target));
    parameterize_extents(nest, NULL);
    parameterize_strides(nest);
    const Size *lane = nest->dims.items[nest->dims.count - 1];
    Block *task = add_tasks(builder, list_slice(nest->dims, 0, nest->dims.count - 1));
    Stmt *loop = add_vector_loop(builder, task, lane, nest->outer, 1);
    loop->prefetches = false; /* it would be for each of dozens of streams */
    overlap_last_vector(builder, loop, nest->outer, index_extent(lane));
}

/* A task is one test of the condition. */
static void schedule_rare_sum(Builder *builder, Nest *nest) {
    Ir *ir = nest->ir;
    put_lane_last(ir, nest_reduced(nest), nest_factor(nest, 0));
    parameterize_extents(nest, NULL);
    parameterize_strides(nest);
    Stage *store = nest->outer.items[0];
    SizeList within = list_without(ir->context, nest_kept(nest), store->condition->indices);
    SizeList steps = nest_reduced(nest), tasks = list_without(ir->context, nest_kept(nest), within);
    builder->kernel->work = builder->kernel->traffic = builder->kernel->operations =
        count_points(ir, tasks);
    Block *block = add_tasks(builder, tasks);
    block = &add_stmt(builder, block, (Stmt){STMT_IF, .condition = store->condition})->body;
    block = add_loops(builder, block, within);
    Block *sum = add_accumulators(builder, block, nest->inner, true);
    add_vector_loop(builder, add_loops(builder, sum, list_slice(steps, 0, steps.count - 1)),
                    steps.items[steps.count - 1], nest->inner, 1)
        ->prefetches = false;
    store->condition = NULL;
    add_stages(builder, &add_stmt(builder, block, (Stmt){STMT_POINT})->body, nest->outer);
}

void schedule_alone(Builder *builder, Nest nest) {
    nest.dims = list_join(nest.ir->context, (SizeList){0}, nest.dims); /* they are reordered */
    (nest.inner.count ? schedule_rare_sum : schedule_choices)(builder, &nest);
}
