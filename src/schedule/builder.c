#include "schedule/builder.h"

#include "base/memory.h"
#include "base/text.h"

enum { OVERHANG_BYTES = 1024 }; /* the most that one step of a vector loop covers */

static const Size *end_of(Ir *ir, const Buffer *buffer) {
    const Size *end = size_constant(ir, type_size(buffer->type));
    for (int d = 0; d < buffer->shape.count; d++) {
        const Size *last = size_offset(ir, buffer->shape.items[d], -1);
        const Size *reach = size_mul(ir, last, buffer->strides.items[d]);
        end = size_add(ir, end, size_max(ir, reach, size_constant(ir, 0)));
    }
    return size_alias(ir, end);
}

Builder start_kernel(const Nest *nest, const Target *target) {
    Ir *ir = nest->ir;
    Kernel *kernel = NEW(ir->context, Kernel);
    kernel->grain = size_constant(ir, 1);
    int bytes_per_point = 1;
    ExprList nodes = nest_nodes(nest);
    EACH(node, nodes) {
        const Buffer *buffer = (*node)->buffer;
        if (!buffer) continue;
        if ((*node)->indices.count == nest->dims.count) bytes_per_point += type_size(buffer->type);
        EACH(known, kernel->buffers)
            if (known->buffer == buffer) buffer = NULL;
        if (buffer) PUSH(ir->context, kernel->buffers, (KernelBuffer){buffer, end_of(ir, buffer)});
    }
    kernel->work = size_scale(ir, size_product(ir, extents_of(ir, nest->dims)), bytes_per_point);
    /* Misses begin well before the cache is full, and only then does fetching ahead pay. */
    bool is_large = !size_at_most(ir, nest_footprint(nest), target->cache_bytes / 8 * 5);
    return (Builder){ir, target, kernel, is_large};
}

Stmt *add_stmt(Builder *builder, Block *block, Stmt stmt) {
    Stmt *added = duplicate(builder->ir->context, &stmt, sizeof stmt);
    PUSH(builder->ir->context, *block, added);
    return added;
}

Block *add_tasks(Builder *builder, SizeList indices) {
    builder->kernel->task_count = size_product(builder->ir, extents_of(builder->ir, indices));
    return &add_stmt(builder, &builder->kernel->body, (Stmt){STMT_GRID, .indices = indices})->body;
}

Block *add_loop(Builder *builder, Block *block, const Size *index, const Size *step) {
    if (!index) return block;
    if (!step) step = size_constant(builder->ir, 1);
    return &add_stmt(builder, block, (Stmt){STMT_LOOP, .index = index, .size = step})->body;
}

const Buffer *add_local(Builder *builder, BufferKind kind, const char *name, ow_type type,
                        int bytes) {
    Context *context = builder->ir->context;
    Buffer local = {kind, name, type, builder->kernel->scratch_bytes};
    if (kind == BUFFER_LOCAL) {
        local.name = format_text(context, "%s#%d", name, local.slot);
        builder->kernel->scratch_bytes += (bytes + OVERHANG_BYTES) / CACHE_LINE * CACHE_LINE;
    }
    return duplicate(context, &local, sizeof local);
}

int lanes_for(const Builder *builder, ExprList nodes, const Size *index) {
    int narrowest = 8;
    EACH(node, nodes) {
        const Expr *expr = *node;
        /* A computed bool is a mask as wide as what it came from. */
        bool has_width = expr->type != OW_BOOL || expr->kind == EXPR_READ;
        if (has_width && (!index || expr_uses(expr, index)) && type_size(expr->type) < narrowest)
            narrowest = type_size(expr->type);
    }
    return builder->target->isa->vector_bytes / narrowest;
}

static bool is_steady_quotient(Ir *ir, const Size *atom, const Size *lane) {
    if (!divides_by_positive(ir, atom, SIZE_DIV)) return false;
    const Size *stride = size_stride(ir, atom->left, lane);
    return stride && size_is(stride, 1);
}

/* The quotients in offsets that stay the same over runs of lanes. */
static SizeList steady_quotients(Ir *ir, const Expr *value, const Size *lane) {
    SizeList operations = {0};
    SizeList quotients = {0};
    ExprList nodes = expr_nodes(ir, value);
    EACH(node, nodes)
        if ((*node)->kind == EXPR_READ) size_find_operations(ir, read_offset(*node), &operations);
    EACH(atom, operations)
        if (is_steady_quotient(ir, *atom, lane)) PUSH(ir->context, quotients, *atom);
    return quotients;
}

typedef struct Run {
    SizeList quotients;
    const Size *lane, *start;
} Run;

static const Size *hold_quotient(Ir *ir, const Size *atom, void *state) {
    const Run *run = state;
    if (!list_contains(run->quotients, atom)) return atom;
    return size_substitute(ir, atom, run->lane, run->start);
}

static const Size *hold_quotients(Ir *ir, const Size *size, const Expr *user, void *run) {
    (void)user;
    return size_rewrite(ir, size, hold_quotient, run);
}

/* Shapes without common factors are paired by dividing once for each run, not for each element. */
static Block *split_into_runs(Builder *builder, Block *block, const Size **lane, Stmt *inner) {
    Ir *ir = builder->ir;
    Run run = {steady_quotients(ir, inner->value, *lane), *lane, NULL};
    if (!run.quotients.count) return block;
    run.start = size_index(ir, "run", index_extent(*lane));
    const Size *length = size_sub(ir, index_extent(*lane), run.start);
    EACH(atom, run.quotients) {
        const Size *position = size_substitute(ir, (*atom)->left, *lane, run.start);
        const Size *divisor = (*atom)->right;
        length = size_min(ir, length, size_sub(ir, divisor, size_mod(ir, position, divisor)));
    }
    *lane = size_index(ir, "lane", length);
    const Size *whole = size_add(ir, run.start, *lane);
    inner->value = expr_change_sizes(ir, inner->value, hold_quotients, &run);
    inner->value = expr_substitute(ir, inner->value, run.lane, whole);
    if (inner->place) inner->place = expr_substitute(ir, inner->place, run.lane, whole);
    return add_loop(builder, block, run.start, length);
}

Stmt *add_vector_loop(Builder *builder, Block *block, const Size *lane, Stmt inner, int unroll) {
    ExprList nodes = expr_nodes(builder->ir, inner.value);
    if (inner.place) expr_collect(builder->ir, inner.place, &nodes);
    int lanes = lanes_for(builder, nodes, lane);
    /* An accumulation is as wide as the narrowest of its inputs, like a count. */
    int own_lanes = builder->target->isa->vector_bytes / type_size(inner.value->type);
    if (!inner.place && (own_lanes < lanes || inner.value->type == OW_BOOL)) own_lanes = lanes;
    if (lanes < own_lanes * unroll) lanes = own_lanes * unroll;
    block = split_into_runs(builder, block, &lane, &inner);
    Stmt *loop =
        add_stmt(builder, block,
                 (Stmt){STMT_VECTOR, .index = lane, .lanes = lanes, .streams = builder->is_large});
    add_stmt(builder, &loop->body, inner);
    return loop;
}

KernelList schedule_stage(Program *program, const Stage *stage, const Target *target) {
    Nest nest = nest_from_stage(program->ir, stage);
    if (nest.body) return schedule_reduction(program, nest, target);
    KernelList kernels = {0};
    normalize_nest(&nest);
    PUSH(program->ir->context, kernels, schedule_map(nest, target));
    return kernels;
}
