#include "backend/nest/parts.h"

enum { FEWEST_LANES = 4 };

PartList make_parts(Ir *ir, SweepList sweeps, SizeList shared, Nest *around, NestMaker *make_nest) {
    PartList parts = {0};
    EACH(sweep, sweeps) {
        Part part = {PART_LOOP, {ir, sweep->kept, 1}};
        if (sweep->body.count)
            part.body = make_parts(ir, sweep->body, shared, &part.nest, make_nest);
        else
            part = (Part){PART_SWEEP, make_nest(ir, sweep, shared)};
        StagePointers stages = nest_stages(&part.nest);
        EACH(stage, stages) PUSH(ir->context, around->inner, *stage);
        PUSH(ir->context, parts, part);
    }
    return parts;
}

static void parameterize_own_extents(PartList parts) {
    EACH(part, parts) {
        parameterize_extents(&part->nest, NULL);
        parameterize_own_extents(part->body);
    }
}

void parameterize_parts(Nest *around, PartList parts) {
    parameterize_extents(around, NULL);
    parameterize_own_extents(parts);
    parameterize_strides(around);
}

Stage *vote_in(const Part *part) {
    EACH(stage, part->nest.outer)
        if (stage_vote(*stage)) return *stage;
    return NULL;
}

void note_votes(Kernel *kernel, PartList parts) {
    kernel->has_votes = has_voting_loop(parts.items->nest.ir->context, kernel->group->sweeps);
    EACH(part, parts)
        if (kernel->has_votes && vote_in(part)) vote_in(part)->failure = NULL;
}

static Stage *new_stage(Ir *ir, const Expr *target, const Expr *value) {
    return duplicate(ir->context, &(Stage){.target = target, .value = value}, sizeof(Stage));
}

Nest split_into_chunks(Program *program, Nest *first, const Size *chunks) {
    Ir *ir = first->ir;
    const Size *chunk = size_index(ir, "chunk", chunks);
    Nest second = {ir, nest_kept(first), first->kept, .outer = first->outer};
    nest_insert(&second, second.kept, chunk, false);
    nest_insert(first, 0, chunk, true);
    first->outer = (StagePointers){0};
    EACH(stage, first->inner) {
        const Expr *accumulator = (*stage)->target;
        if (!stage_accumulates(*stage)) continue;
        const Expr *partial =
            temporary_stage(program, "partial", nest_kept(first), accumulator).target;
        program->buffers.items[partial->buffer->slot]->phase =
            stage_buffer(second.outer.items[0])->phase;
        partial = expr_read(ir, partial->buffer, load_offset(ir, partial), NULL);
        PUSH(ir->context, first->outer, new_stage(ir, partial, accumulator));
        PUSH(ir->context, second.inner, new_stage(ir, accumulator, partial));
    }
    return second;
}

Kernel combiner_model(const Kernel *model, const Nest *second) {
    Ir *ir = second->ir;
    const Size *partials = size_scale(ir, count_points(ir, second->dims), second->inner.count);
    int bytes = second->inner.count ? type_size(second->inner.items[0]->value->type) : 0;
    return (Kernel){.phase = model->phase,
                    .group = model->group,
                    .combines = true,
                    .operations = partials,
                    .traffic = size_scale(ir, partials, bytes)};
}

/* The total must be small too: with many points in a row, each lane would read its own cache lines.
 */
static bool are_short(Ir *ir, SizeList dims, const Size *points, int short_extent) {
    EACH(dim, dims)
        if (!likely_at_most(ir, index_extent(*dim), short_extent)) return false;
    return likely_at_most(ir, points, (int64_t)short_extent * short_extent);
}

bool runs_across(const Nest *nest, const Size *kept, SizeList others, const Size *points,
                 int short_extent) {
    Ir *ir = nest->ir;
    const Expr *leader = nest_leader(nest);
    if (!others.count) return true;
    if (!leader || !size_uses(read_offset(leader), kept) ||
        !likely_at_least(ir, index_extent(kept), FEWEST_LANES))
        return false;

    bool lie_apart = true;
    const Size *stride = guard_magnitude(ir, stride_of(ir, leader, kept));
    EACH(other, others) {
        lie_apart = lie_apart && (!size_uses(read_offset(leader), *other) ||
                                  likely_holds(ir, stride, IS_AT_MOST,
                                               guard_magnitude(ir, stride_of(ir, leader, *other))));
    }
    return lie_apart || are_short(ir, others, points, short_extent);
}

bool reduces_across(const Nest *nest, const Size *kept, int short_extent) {
    SizeList reduced = nest_reduced(nest);
    return runs_across(nest, kept, reduced, count_points(nest->ir, reduced), short_extent);
}
