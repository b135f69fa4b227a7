#include "backend/cpu/lanes.h"
#include "backend/cpu/product.h"
#include "backend/cpu/skewed.h"
#include "backend/cpu/stencil.h"
#include "transform/column_sums.h"

static bool is_plain_map(const Nest *nest) {
    bool stores = false;
    EACH(stage, nest->outer) {
        if ((*stage)->failure) continue;
        const Expr *target = (*stage)->target;
        if ((*stage)->condition || target->kind != EXPR_READ ||
            !size_is_affine(nest->ir, read_offset(target)))
            return false;
        stores = true;
    }
    return stores && !nest->inner.count;
}

/* max(x) = -min(-x), and a minimum that heeds NaN and the sign of zero takes fewer instructions. */
static void maxima_as_minima(Nest *nest) {
    Ir *ir = nest->ir;
    EACH(item, nest->inner) {
        Stage *stage = *item;
        if (!stage_accumulates(stage) || stage->target->op != OP_MAX ||
            !type_is_float(stage->target->type))
            continue;
        const Expr *least = expr_accumulator(ir, OP_MIN, stage->target->type);
        nest_replace(nest, stage->target, expr_apply(ir, OP_NEGATE, least, NULL));
        stage->target = least;
        Expr pair = *stage->value;
        stage->value = expr_apply(ir, OP_NEGATE, term_value(stage->value), NULL);
        if (pair.kind != EXPR_PAIR) continue;
        pair.op = OP_MIN;
        pair.operands[2] = stage->value;
        stage->value = expr_make(ir, pair);
    }
}

static Nest prepare_nest(Ir *ir, const Sweep *sweep, SizeList shared) {
    Nest nest = nest_from_sweep(ir, sweep, shared);
    narrow_comparisons(&nest);
    maxima_as_minima(&nest);
    spare_divisions(&nest);
    contract_epilogue(&nest);
    spare_roundings(&nest);
    normalize_nest(&nest);
    return nest;
}

static Nest prepare_lanes(Ir *ir, const Sweep *sweep, SizeList shared) {
    Nest nest = prepare_nest(ir, sweep, shared);
    unroll_periods(&nest, !shared.count);
    return nest;
}

static NestMaker *nest_maker(const Target *target) {
    return target->fuses ? prepare_lanes : prepare_nest;
}

/* The chunks of rows that the group's columns are summed in, which depend on the sizes alone. NULL
 * for one. */
static const Size *count_chunks(Ir *ir, const Group *group) {
    const Size *chunks = NULL;
    EACH(sweep, group->sweeps) {
        if (!reduces_rows(sweep, group->shared)) continue;
        const Size *own = count_column_chunks(ir, sweep, group->shared);
        chunks = chunks ? size_min(ir, chunks, own) : own;
    }
    return chunks && !guard_equals(ir, chunks, 1) ? chunks : NULL;
}

/* Adds the part that sums the columns of one chunk of rows, and returns the nest that combines the
 * chunks, if there are several. */
static Nest add_partial_sums(Program *program, Rows *rows, const Sweep *sweep, SizeList shared,
                             const Size *chunks) {
    Ir *ir = program->ir;
    Nest nest = nest_from_sweep(ir, sweep, (SizeList){0}), second = {0};
    nest.dims = nest_kept(&nest);
    if (rows->chunk) {
        second = split_into_chunks(program, &nest, chunks);
        nest_substitute(&nest, nest.dims.items[0], rows->chunk);
        nest_remove(&nest, nest.dims.items[0]);
    }
    nest.dims = list_without(ir->context, nest.dims, shared);
    nest.kept = nest.dims.count;
    if (nest.product) normalize_nest(&nest);
    StagePointers stages = nest_stages(&nest);
    EACH(stage, stages) PUSH(ir->context, rows->all.inner, *stage);
    PUSH(ir->context, rows->parts, (Part){PART_SWEEP, nest, .sums_columns = true});
    rows->has_column_sums = true;
    return second;
}

static KernelList schedule_sweeps(Program *program, Kernel *model, const Group *group,
                                  const Target *target, const Target *host) {
    Ir *ir = program->ir;
    Packers packers = {program, model, host};
    Rows rows = {
        .all = {ir, list_join(ir->context, (SizeList){0}, group->shared), group->shared.count},
        .locals = group->locals,
        .packers = &packers};
    rows.locals.capacity = 0;
    const Size *chunks = count_chunks(ir, group);
    if (chunks) rows.chunk = size_index(ir, "chunk", as_argument(ir, chunks));
    LIST(Nest) combiners = {0};
    EACH(sweep, group->sweeps) {
        if (reduces_rows(sweep, group->shared)) {
            Nest second = add_partial_sums(program, &rows, sweep, group->shared, chunks);
            if (chunks) PUSH(ir->context, combiners, second);
            continue;
        }
        PartList own =
            make_parts(ir, ONE(SweepList, sweep), group->shared, &rows.all, nest_maker(target));
        PUSH(ir->context, rows.parts, own.items[0]);
    }
    EACH(part, rows.parts)
        if (part->kind == PART_SWEEP) note_risks(model, &part->nest, group->shared, target);
    normalize_nest(&rows.all);
    Builder builder = start_kernel(model, &rows.all, target);
    rows.builder = &builder;
    if (!target->fuses || rows.has_column_sums || !schedule_lanes(&rows, group, nest_maker(target)))
        schedule_rows(&rows);
    PUSH(ir->context, packers.kernels, builder.kernel);
    EACH(second, combiners)
        PUSH(ir->context, packers.kernels, schedule_combiner(model, *second, target));
    return packers.kernels;
}

static KernelList choose_schedule(Program *program, const Group *group, const Target *target,
                                  const Target *host) {
    Ir *ir = program->ir;
    Kernel model = {.phase = sweep_phase(group->sweeps.items),
                    .group = group,
                    .traffic = group_traffic(ir, group),
                    .operations = group_operations(ir, group)};
    if (model.phase == ONCE) target = host;
    KernelList kernels = {0};
    const Skew *skew = group->sweeps.items[0].skew;
    if (skew) {
        PUSH(ir->context, kernels,
             skew->wavefront ? schedule_wavefront(ir, &model, skew->wavefront, target)
             : skew->jam     ? schedule_jam(ir, &model, skew->jam, target)
                             : schedule_time_tiles(ir, &model, skew->time_tiles, target));
        return kernels;
    }
    Group labelled = label_indices(program, group);
    const Sweep *first = labelled.sweeps.items;
    if (group->chain) {
        PUSH(ir->context, kernels, schedule_chain(&model, &labelled, ir, target, prepare_lanes));
        return kernels;
    }
    if (target->fuses && labelled.sweeps.count == 1 && scatter_store(ir, first)) {
        PUSH(ir->context, kernels, schedule_scatter(&model, ir, first, target));
        return kernels;
    }
    if (labelled.sweeps.count > 1 || first->body.count ||
        labelled.shared.count < first->kept.count) {
        if (target->fuses) keep_recent_results(ir, &labelled);
        return schedule_sweeps(program, &model, &labelled, target, host);
    }
    SizeList rows = target->fuses ? thin_rows(ir, first) : (SizeList){0};
    Sweep sweep = rows.count ? jam_rows(ir, first, rows) : *first;
    model.is_thin = rows.count > 0;
    Nest nest = nest_maker(target)(ir, &sweep, (SizeList){0});
    if (find_sort(nest_nodes(&nest))) {
        PUSH(ir->context, kernels, schedule_sort(program, &model, nest, target));
        return kernels;
    }
    note_risks(&model, &nest, (SizeList){0}, target);
    if (nest.product) return schedule_product(program, &model, nest, target, host);
    if (!is_plain_map(&nest)) return schedule_reduction(program, &model, nest, target);
    Builder builder = start_kernel(&model, &nest, target);
    schedule_map(&builder, nest);
    PUSH(ir->context, kernels, builder.kernel);
    return kernels;
}

KernelList schedule_group(Program *program, const Group *group, const Target *target,
                          const Target *host) {
    KernelList kernels = choose_schedule(program, group, target, host);
    EACH(kernel, kernels)
        if (target->fuses && (*kernel)->schedule.layout != LAYOUT_WAVEFRONT)
            split_borders(program->ir, (*kernel)->body);
    return kernels;
}
