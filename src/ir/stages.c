#include "ir/stages.h"

#include "base/text.h"
#include "ir/bounds.h"

#include <string.h>

SizeList row_major_strides(Ir *ir, ow_type type, SizeList shape) {
    SizeList strides = {NEW_ARRAY(ir->context, const Size *, shape.count), shape.count, 0};
    const Size *stride = size_constant(ir, type_size(type));
    for (int d = shape.count - 1; d >= 0; d--) {
        strides.items[d] = stride;
        stride = size_mul(ir, stride, shape.items[d]);
    }
    return strides;
}

Buffer *add_temporary(Program *program, const char *name, ow_type type, SizeList shape) {
    Ir *ir = program->ir;
    Buffer *buffer = NEW(ir->context, Buffer);
    *buffer = (Buffer){.kind = BUFFER_TEMPORARY,
                       .name = format_text(ir->context, "%s#%d", name, program->buffers.count),
                       .type = type,
                       .slot = program->buffers.count,
                       .shape = shape,
                       .strides = row_major_strides(ir, type, shape)};
    PUSH(ir->context, program->buffers, buffer);
    return buffer;
}

PhraseList *rewrites_of(Program *program, const Buffer *buffer) {
    Context *context = program->ir->context;
    const void **list = table_slot(context, &program->rewrites, &buffer, sizeof buffer);
    if (!*list) *list = NEW(context, PhraseList);
    return (PhraseList *)*list;
}

void note_rewrite(Program *program, const Buffer *buffer, const char *phrase) {
    add_phrase(program->ir->context, rewrites_of(program, buffer), "%s", phrase);
}

const char *buffer_title(Context *context, const Buffer *buffer) {
    return copy_text(context, buffer->name, strcspn(buffer->name, "#"));
}

const Size *load_offset(Ir *ir, const Expr *load) {
    const Size *offset = size_constant(ir, 0);
    for (int d = 0; d < load->sizes.count; d++)
        offset = size_add(ir, offset,
                          size_mul(ir, load->sizes.items[d], load->buffer->strides.items[d]));
    return offset;
}

SizeList indices_over(Ir *ir, SizeList shape) {
    SizeList indices = {0};
    EACH(extent, shape) PUSH(ir->context, indices, size_index(ir, "i", *extent));
    return indices;
}

SizeList extents_of(Ir *ir, SizeList indices) {
    SizeList extents = {0};
    EACH(index, indices) PUSH(ir->context, extents, index_extent(*index));
    return extents;
}

const Size *count_points(Ir *ir, SizeList indices) {
    const Size *count = size_constant(ir, 1);
    EACH(index, indices)
        if (!(*index)->is_picked) count = size_mul(ir, count, index_extent(*index));
    return count;
}

const Size *flat_position(Ir *ir, SizeList indices) {
    const Size *position = size_constant(ir, 0);
    EACH(index, indices)
        position = size_add(ir, size_mul(ir, position, index_extent(*index)), *index);
    return position;
}

bool domain_is_empty(Ir *ir, SizeList indices) {
    EACH(index, indices)
        if (guard_is_zero(ir, index_extent(*index))) return true;
    return false;
}

Stage temporary_stage(Program *program, const char *name, SizeList domain, const Expr *value) {
    const Buffer *buffer =
        add_temporary(program, name, value->type, extents_of(program->ir, domain));
    return (Stage){domain, expr_load(program->ir, buffer, domain, NULL), value, NULL};
}

Stage check_stage(Program *program, SizeList loops, const Expr *fails, const Expr *value,
                  Failure failure) {
    Ir *ir = program->ir;
    SizeList used = list_union(ir->context, fails->indices, value->indices);
    const Size *words = size_constant(ir, sizeof(Outcome) / sizeof(int64_t));
    const Size *first = size_constant(ir, 0);
    const Buffer *outcome = add_temporary(
        program, "check", OW_I64, list_join(ir->context, (SizeList){0}, (SizeList){&words, 1, 0}));
    return (Stage){list_without(ir->context, used, loops),
                   expr_load(ir, outcome, (SizeList){&first, 1, 0}, NULL), value,
                   duplicate(ir->context, &failure, sizeof failure), fails};
}

Vote loop_vote(const Stage *loop) {
    EACH(stage, loop->body)
        if (stage_vote(stage)) return stage_vote(stage);
    return NO_VOTE;
}

void remove_stage(StageList *stages, int position) {
    for (stages->count--; position < stages->count; position++)
        stages->items[position] = stages->items[position + 1];
}

static void add_leaves(Context *context, StageList stages, StagePointers *leaves) {
    EACH(stage, stages) {
        if (stage->target) PUSH(context, *leaves, stage);
        add_leaves(context, stage->body, leaves);
    }
}

StagePointers stage_leaves(Context *context, StageList stages) {
    StagePointers leaves = {0};
    add_leaves(context, stages, &leaves);
    return leaves;
}

ExprList stage_nodes(Ir *ir, const Stage *stage) {
    ExprList nodes = expr_nodes(ir, stage->value);
    expr_collect(ir, stage->condition, &nodes);
    for (const Expr *pick = stage->target; pick->kind == EXPR_PICK; pick = pick->operands[1])
        expr_collect(ir, pick->operands[0], &nodes);
    return nodes;
}

ExprList stage_loads(Ir *ir, const Stage *stage) {
    ExprList nodes = stage_nodes(ir, stage);
    ExprList loads = {0};
    EACH(node, nodes)
        if ((*node)->buffer) PUSH(ir->context, loads, *node);
    return loads;
}

const Expr *stage_reduction(Ir *ir, const Stage *stage) {
    ExprList nodes = stage_nodes(ir, stage);
    EACH(node, nodes)
        if ((*node)->kind == EXPR_REDUCE) return *node;
    return NULL;
}

static const Expr *rewrite_positions(Ir *ir, const Expr *target, ExprChange *change, void *state) {
    if (target->kind != EXPR_PICK) return target;
    const Expr *position = expr_rewrite(ir, target->operands[0], change, state);
    return expr_pick(ir, target->sizes.items[0], position,
                     rewrite_positions(ir, target->operands[1], change, state));
}

void stage_rewrite(Ir *ir, Stage *stage, ExprChange *change, void *state) {
    stage->value = expr_rewrite(ir, stage->value, change, state);
    stage->condition = expr_rewrite(ir, stage->condition, change, state);
    stage->target = rewrite_positions(ir, stage->target, change, state);
}

ExprPointers stage_roots(Context *context, StagePointers stages) {
    ExprPointers roots = {0};
    EACH(stage, stages) {
        PUSH(context, roots, &(*stage)->target);
        PUSH(context, roots, &(*stage)->value);
        PUSH(context, roots, &(*stage)->condition);
    }
    return roots;
}

void stage_rename(Ir *ir, Stage *stage, Renaming renaming) {
    stage->domain = rename_all(ir, stage->domain, renaming);
    stage->target = expr_rename(ir, stage->target, renaming);
    stage->value = expr_rename(ir, stage->value, renaming);
    stage->condition = expr_rename(ir, stage->condition, renaming);
}
