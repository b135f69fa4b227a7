/* Runs fusion's passes, and then gives each temporary its home. One that only one group touches
 * shrinks to what one point of the shared indices needs (array contraction), and so stays in the
 * cache. One that nothing stores any more is dropped.
 *
 *     e[n, c] = exp(x[n, c])                     group(n) { local e[c]
 *     y[n, c] = e[n, c] / sum(k: e[n, k])   ->       e[c] = exp(x[n, c]); ... } */
#include "transform/column_sums.h"
#include "transform/stencils.h"

enum {
    UNUSED = 0,
    SEVERAL_GROUPS = -1,
    ROW_IN_CACHES = 2 /* a local may be this many times the L2 cache */
};

typedef struct Home {
    int group;          /* from 1 on */
    const Expr *access; /* its first store */
} Home;

static Home *find_homes(const Program *program, GroupList groups) {
    Home *homes = NEW_ARRAY(program->ir->context, Home, program->buffers.count);
    for (int number = 1; number <= groups.count; number++) {
        SweepList sweeps = groups.items[number - 1].sweeps;
        AccessList accesses = sweep_accesses(program->ir, sweeps);
        EACH(access, accesses) {
            Home *home = &homes[access->place->buffer->slot];
            home->group = home->group == UNUSED || home->group == number ? number : SEVERAL_GROUPS;
            if (access->writes && !home->access) home->access = access->place;
        }
        StagePointers stages = sweep_stages(program->ir->context, sweeps);
        EACH(stage, stages)
            if ((*stage)->failure) homes[stage_buffer(*stage)->slot].group = SEVERAL_GROUPS;
    }
    return homes;
}

/* The temporary's shape for one shared point, where a shared dimension has the extent 1. */
static SizeList local_shape(Ir *ir, const Expr *access, SizeList shared) {
    SizeList shape = {0};
    for (int d = 0; d < access->sizes.count; d++)
        PUSH(ir->context, shape,
             list_contains(shared, access->sizes.items[d]) ? size_constant(ir, 1)
                                                           : access->buffer->shape.items[d]);
    return shape;
}

static bool fits_in(Ir *ir, const Buffer *buffer, SizeList shape, int64_t bytes) {
    const Size *count = size_product(ir, shape);
    return !count->overflows && likely_at_most(ir, count, bytes / type_size(buffer->type));
}

/* A lone sweep stores a temporary only where nothing reads it, or for a tile constraint. */
static bool can_be_local(Ir *ir, Home home, GroupList groups, const Target *target) {
    if (home.group <= UNUSED || !home.access) return false;
    const Group *group = &groups.items[home.group - 1];
    if (group->sweeps.count == 1 && !group->sweeps.items[0].body.count) return false;
    if (group->chain) return ring_rows(group->chain, home.access->buffer) > 0;
    if (group->sweeps.items[0].skew) return false; /* it takes many launches */
    if (list_without(ir->context, group->shared, home.access->sizes).count) return false;
    EACH(index, group->loops) /* a later iteration reads such a slice, in another launch */
        if (expr_uses(home.access, *index)) return false;
    if (home.access->buffer->loop_rank && shares_its_loops(home.access, group->shared)) return true;
    return fits_in(ir, home.access->buffer, local_shape(ir, home.access, group->shared),
                   ROW_IN_CACHES * target->second_cache_bytes);
}

static void make_local(Ir *ir, Buffer *buffer, const Expr *access, Group *group) {
    buffer->kind = BUFFER_LOCAL;
    buffer->shape = local_shape(ir, access, group->shared);
    if (group->chain && buffer->shape.items)
        buffer->shape.items[group->chain->depth] =
            size_constant(ir, ring_rows(group->chain, buffer));
    buffer->strides = row_major_strides(ir, buffer->type, buffer->shape);
    for (int d = 0; d < access->sizes.count; d++)
        if (list_contains(group->shared, access->sizes.items[d]))
            buffer->strides.items[d] = size_constant(ir, 0);
    PUSH(ir->context, group->locals, buffer);
}

static void place_temporaries(Program *program, GroupList groups, const Target *target) {
    Home *homes = find_homes(program, groups);
    int count = program->operand_count;
    for (int slot = count; slot < program->buffers.count; slot++) {
        Buffer *buffer = program->buffers.items[slot];
        if (can_be_local(program->ir, homes[slot], groups, target)) {
            make_local(program->ir, buffer, homes[slot].access,
                       &groups.items[homes[slot].group - 1]);
        } else if (homes[slot].group != UNUSED) {
            buffer->slot = count;
            program->buffers.items[count++] = buffer;
        }
    }
    program->buffers.count = count;
}

/* Among the first `count` buffers. */
static bool mark_large(const Program *program, GroupList groups, const Target *target,
                       bool *is_large, int count) {
    Home *homes = find_homes(program, groups);
    bool any = false;
    for (int slot = program->operand_count; slot < count; slot++) {
        const Buffer *buffer = program->buffers.items[slot];
        is_large[slot] = homes[slot].access &&
                         !can_be_local(program->ir, homes[slot], groups, target) &&
                         !fits_in(program->ir, buffer, buffer->shape, target->second_cache_bytes);
        any |= is_large[slot];
    }
    return any;
}

static GroupList make_groups(Program *program, const Target *target, const bool *is_large) {
    Ir *ir = program->ir;
    if (!target->fuses) return group_sweeps(ir, make_sweeps(ir, program->stages), target);
    StageList stages = merge_overwrites(program, inline_stages(program, is_large));
    SweepList sweeps = merge_sweeps(program, make_sweeps(ir, stages), target);
    unroll_choices(ir, sweeps);
    if (!is_gpu(target)) sweeps = skew_loops(program, sweeps, target);
    GroupList groups = chain_groups(program, group_sweeps(ir, sweeps, target), target);
    return fuse_column_sums(program, groups, target);
}

bool has_outgrown_loops(const Program *program) {
    enum { HUGE_BYTES = 64 << 20 };
    for (int slot = program->operand_count; slot < program->buffers.count; slot++) {
        const Buffer *buffer = program->buffers.items[slot];
        if (buffer->loop_rank && !fits_in(program->ir, buffer, buffer->shape, HUGE_BYTES))
            return true;
    }
    return false;
}

/* The first round counts on every temporary staying in the cache. The second knows which do not. */
GroupList fuse_stages(Program *program, const Target *target) {
    if (target->fuses) double_buffer(program);
    int count = program->buffers.count;
    bool *is_large = NEW_ARRAY(program->ir->context, bool, count);
    GroupList groups = make_groups(program, target, is_large);
    if (target->fuses && mark_large(program, groups, target, is_large, count))
        groups = make_groups(program, target, is_large);
    place_temporaries(program, groups, target);
    return groups;
}
