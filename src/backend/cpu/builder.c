#include "backend/cpu/builder.h"
#include "base/memory.h"
#include "base/text.h"

enum { OVERHANG_BYTES = 1024 }; /* the most that one step of a vector loop covers */

static KernelBuffer measure_buffer(Ir *ir, const Buffer *buffer) {
    const Size *start = size_constant(ir, 0);
    const Size *end = size_constant(ir, type_size(buffer->type));
    for (int d = 0; d < buffer->shape.count; d++) {
        const Size *reach =
            size_mul(ir, size_offset(ir, buffer->shape.items[d], -1), buffer->strides.items[d]);
        start = size_add(ir, start, size_min(ir, reach, size_constant(ir, 0)));
        end = size_add(ir, end, size_max(ir, reach, size_constant(ir, 0)));
    }
    const Size *exists = size_min(ir, size_product(ir, buffer->shape), size_constant(ir, 1));
    return (KernelBuffer){buffer, size_alias(ir, size_atom(ir, SIZE_MUL, exists, start)),
                          size_alias(ir, size_atom(ir, SIZE_MUL, exists, end))};
}

const Size *nest_work(const Nest *nest, SizeList loops) {
    Ir *ir = nest->ir;
    const Size *work = count_points(ir, nest->dims);
    ExprList nodes = nest_nodes(nest);
    EACH(item, nodes) {
        const Expr *node = *item;
        bool computes = node->kind == EXPR_APPLY || node->kind == EXPR_DOT;
        int bytes = node->buffer ? type_size(node->type) : computes ? expr_cost(node) : 0;
        SizeList own = list_without(ir->context, node->indices, loops);
        if (own.count) work = size_add(ir, work, size_scale(ir, count_points(ir, own), bytes));
    }
    return work;
}

/* Misses begin well before the cache is full, and only then does prefetching pay. */
bool is_large(Ir *ir, const Kernel *kernel, const Target *target) {
    return kernel->is_thin || !likely_at_most(ir, kernel->traffic, target->cache_bytes / 8 * 5);
}

Builder open_kernel(const Kernel *model, StagePointers stages, Ir *ir, const Target *target) {
    Kernel *kernel = duplicate(ir->context, model, sizeof *model);
    kernel->grain = size_constant(ir, 1);
    kernel->scratch_bytes = size_constant(ir, 0);
    ExprList nodes = all_nodes(ir, stages);
    EACH(node, nodes) {
        const Buffer *buffer = (*node)->buffer;
        if (!buffer || buffer->kind == BUFFER_LOCAL) continue;
        EACH(known, kernel->buffers)
            if (known->buffer == buffer) buffer = NULL;
        if (buffer) PUSH(ir->context, kernel->buffers, measure_buffer(ir, buffer));
    }

    return (Builder){ir, target, kernel, is_large(ir, kernel, target)};
}

Builder start_kernel(const Kernel *model, const Nest *nest, const Target *target) {
    Builder builder = open_kernel(model, nest_stages(nest), nest->ir, target);
    builder.kernel->work = nest_work(nest, model->group->loops);
    return builder;
}

void replace_buffer(Builder *builder, const Buffer *old, const Buffer *replacement,
                    StagePointers others) {
    Kernel *kernel = builder->kernel;
    ExprList nodes = all_nodes(builder->ir, others);
    EACH(node, nodes)
        if ((*node)->buffer == old) old = NULL;
    int count = 0;
    EACH(used, kernel->buffers)
        if (used->buffer != old) kernel->buffers.items[count++] = *used;
    kernel->buffers.count = count;
    PUSH(builder->ir->context, kernel->buffers, measure_buffer(builder->ir, replacement));
}

/* The next kernel reads a temporary, so that had better stay in the cache. */
bool should_stream(const Builder *builder, const Nest *nest, const Expr *place) {
    return builder->is_large && place->buffer->kind == BUFFER_OPERAND &&
           !stages_read(builder->ir, nest_stages(nest), place) &&
           !likely_at_most(builder->ir, builder->kernel->traffic, builder->target->cache_bytes);
}

Stmt *add_stmt(Builder *builder, Block *block, Stmt stmt) {
    Stmt *added = duplicate(builder->ir->context, &stmt, sizeof stmt);
    PUSH(builder->ir->context, *block, added);
    return added;
}

Block *add_tasks(Builder *builder, SizeList indices) {
    builder->kernel->task_count = count_points(builder->ir, indices);
    return &add_stmt(builder, &builder->kernel->body, (Stmt){STMT_GRID, .indices = indices})->body;
}

Block *add_loop(Builder *builder, Block *block, const Size *index, const Size *step) {
    if (!index) return block;
    if (!step) step = size_constant(builder->ir, 1);
    return &add_stmt(builder, block, (Stmt){STMT_LOOP, .index = index, .size = step})->body;
}

Block *add_loops(Builder *builder, Block *block, SizeList indices) {
    EACH(index, indices) block = add_loop(builder, block, *index, NULL);
    return block;
}

Block *add_branch(Builder *builder, Block *block, const Expr *condition) {
    return &add_stmt(builder, block, (Stmt){STMT_IF, .condition = condition})->body;
}

void add_stages(Builder *builder, Block *block, StagePointers stages) {
    EACH(item, stages) {
        const Stage *stage = *item;
        StmtKind kind = stage->failure             ? STMT_CHECK
                        : stage_accumulates(stage) ? STMT_ACCUMULATE
                                                   : STMT_STORE;
        add_stmt(builder, block,
                 (Stmt){kind, .place = stage->target, .value = stage->value,
                        .condition = stage->condition});
    }
}

Block *add_accumulators(Builder *builder, Block *block, StagePointers stages, bool is_short) {
    EACH(stage, stages)
        if (stage_accumulates(*stage))
            block = &add_stmt(builder, block,
                              (Stmt){STMT_REDUCE, .place = (*stage)->target, .is_short = is_short})
                         ->body;
    return block;
}

void reserve_local(Builder *builder, Buffer *local, const Size *bytes) {
    Ir *ir = builder->ir;
    const Size *start = builder->kernel->scratch_bytes;
    local->start = size_is_constant(start) ? start : size_alias(ir, start);
    builder->kernel->scratch_bytes = size_add(
        ir, local->start, round_up(ir, size_offset(ir, bytes, OVERHANG_BYTES), CACHE_LINE));
}

const Buffer *add_local(Builder *builder, const char *name, ow_type type, const Size *bytes) {
    Context *context = builder->ir->context;
    Buffer *local = NEW(context, Buffer);
    *local = (Buffer){BUFFER_LOCAL,
                      format_text(context, "%s#local%d", name, builder->local_count++), type};
    reserve_local(builder, local, bytes);
    return local;
}

const Expr *element_of(Ir *ir, const Buffer *local, const Size *position) {
    return expr_read(ir, local, size_scale(ir, position, type_size(local->type)), NULL);
}

/* ---- Skipping reductions whose results are not used ---- */

bool needs_accumulators(Ir *ir, StagePointers stages, const Expr *condition, bool truth) {
    const Expr *known = expr_constant(ir, OW_BOOL, truth);
    EACH(stage, stages) {
        const Expr *parts[] = {(*stage)->target, (*stage)->value, (*stage)->condition};
        for (int i = 0; i < COUNT_OF(parts); i++)
            if (expr_find(ir, expr_replace(ir, parts[i], condition, known), EXPR_ACCUMULATOR))
                return true;
    }
    return false;
}

const Expr *when_sums_are_used(const Nest *nest) {
    Ir *ir = nest->ir;
    EACH(stage, nest->inner)
        if (!stage_accumulates(*stage)) return NULL;
    ExprList nodes = all_nodes(ir, nest->outer);
    EACH(node, nodes) {
        const Expr *condition = (*node)->kind == EXPR_SELECT ? (*node)->operands[0] : NULL;
        if (!condition || expr_is_picked(condition) || expr_find(ir, condition, EXPR_ACCUMULATOR))
            continue;
        for (int truth = 0; truth < 2; truth++)
            if (!needs_accumulators(ir, nest->outer, condition, truth))
                return truth ? expr_apply(ir, OP_NOT, condition, NULL) : condition;
    }
    return NULL;
}

Block *skip_unless_needed(Builder *builder, Block *block, const Nest *nest) {
    const Expr *condition = when_sums_are_used(nest);
    return condition ? add_branch(builder, block, condition) : block;
}
