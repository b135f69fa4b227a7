/* Two passes over reductions. The first unrolls those over a few literal points, such as windows,
 * so that they are maps and can be inlined:
 *
 *     y[i] = sum(k in 0..2: x[i + k])   ->   y[i] = x[i] + x[i + 1]
 *
 * The second leaves at most one reduction in each stage, as a sweep has one nest of loops:
 *
 *     y[n, c] = x[n, c] / sum(k: x[n, k])   ->   s[n] = sum(k: x[n, k])
 *                                                y[n, c] = x[n, c] / s[n] */
#include "base/text.h"
#include "transform/fuse.h"

enum { MOST_POINTS = 16, MOST_NODES = 240 };

/* As a tree, like any other sum. */
static const Expr *combine(Ir *ir, const Expr *reduction, int64_t first, int64_t count) {
    if (count > 1) {
        const Expr *left = combine(ir, reduction, first, count / 2);
        return expr_apply(ir, reduction->op, left,
                          combine(ir, reduction, first + count / 2, count - count / 2));
    }
    const Expr *body = reduction->operands[0];
    for (int d = reduction->sizes.count - 1; d >= 0; d--) {
        const Size *index = reduction->sizes.items[d];
        body =
            expr_substitute(ir, body, index, size_constant(ir, first % index_extent(index)->hint));
        first /= index_extent(index)->hint;
    }
    return body;
}

const Expr *unrolled_reduction(Ir *ir, const Expr *reduction) {
    return combine(ir, reduction, 0, count_points(ir, reduction->sizes)->hint);
}

const Expr *reduction_by_rows(Ir *ir, const Expr *reduction) {
    SizeList indices = reduction->sizes, rest = list_slice(indices, 1, indices.count - 1);
    return expr_reduce(ir, reduction->op, list_slice(indices, 0, 1),
                       expr_reduce(ir, reduction->op, rest, reduction->operands[0]));
}

static const Expr *reshape(Ir *ir, const Expr *node, void *state) {
    (void)state;
    if (node->kind != EXPR_REDUCE || node->bits) return node;
    SizeList indices = node->sizes;
    const Expr *inner = expr_find(ir, node->operands[0], EXPR_REDUCE);
    if (inner && (node->indices.count || list_equals(inner->sizes, indices))) return node;
    if (inner) return reduction_by_rows(ir, node);
    const Size *points = count_points(ir, indices);
    bool is_small = size_is_constant(points) && points->hint >= 1 && points->hint <= MOST_POINTS &&
                    points->hint * expr_nodes(ir, node).count <= MOST_NODES;
    return is_small ? unrolled_reduction(ir, node) : node;
}

static void fold_tables(Program *program);

void reshape_reductions(Program *program) {
    StagePointers leaves = stage_leaves(program->ir->context, program->stages);
    EACH(leaf, leaves) stage_rewrite(program->ir, *leaf, reshape, NULL);
    fold_tables(program);
}

/* ---- Tables ---- */

/* A read of a table at constant subscripts becomes the entry. Unrolling a short sum makes such
 * subscripts, and a table that nothing reads any more is then dropped like any other temporary.
 *
 *     w[k] = where(k < 1, 0.25, 0.75)
 *     y[i] = w[0] * x[i] + w[1] * x[i + 1]   ->   y[i] = 0.25 * x[i] + 0.75 * x[i + 1] */

/* Whether the stage fills a temporary from nothing but numbers and its own indices. */
static bool fills_table(Ir *ir, const Stage *stage) {
    const Buffer *buffer = stage_buffer(stage);
    if (buffer->kind != BUFFER_TEMPORARY || stage->condition || stage->domain.count == 0 ||
        !list_equals(stage->target->sizes, stage->domain))
        return false;
    EACH(extent, buffer->shape)
        if (!size_is_constant(*extent)) return false;
    return !list_without(ir->context, stage->value->indices, stage->domain).count &&
           !stage_loads(ir, stage).count && !stage_reduction(ir, stage);
}

static const Expr *fold_read(Ir *ir, const Expr *node, void *state) {
    const Stage *const *tables = state;
    const Stage *table = node->buffer ? tables[node->buffer->slot] : NULL;
    if (!table) return node;
    EACH(subscript, node->sizes)
        if (!size_is_constant(*subscript)) return node;
    return expr_rename(ir, table->value, (Renaming){table->domain, node->sizes});
}

static void fold_tables(Program *program) {
    Ir *ir = program->ir;
    StagePointers leaves = stage_leaves(ir->context, program->stages);
    const Stage **tables = NEW_ARRAY(ir->context, const Stage *, program->buffers.count);
    int *writes = NEW_ARRAY(ir->context, int, program->buffers.count);
    EACH(leaf, leaves) writes[stage_buffer(*leaf)->slot]++;
    bool has_tables = false;
    EACH(leaf, leaves) {
        if (has_tables) stage_rewrite(ir, *leaf, fold_read, (void *)tables);
        int slot = stage_buffer(*leaf)->slot;
        if (writes[slot] > 1 || !fills_table(ir, *leaf)) continue;
        tables[slot] = *leaf;
        has_tables = true;
    }
}

/* ---- One reduction to a stage ---- */

typedef struct Isolator {
    Program *program;
    StageList stages;
    SizeList loops;
    Table stored; /* reductions whose temporaries are still right */
    const Expr *spared;
    const Stage *user;
} Isolator;

/* Its points are its indices, but for those of the loops around. */
static SizeList points_of(const Isolator *isolator, const Expr *reduction) {
    return list_without(isolator->program->ir->context, reduction->indices, isolator->loops);
}

static const void **stored_as(Isolator *isolator, const Expr *reduction) {
    return table_slot(isolator->program->ir->context, &isolator->stored, &reduction->id,
                      sizeof reduction->id);
}

static const char *name_of(const Isolator *isolator, const Expr *reduction) {
    static const char *const names[] = {[OP_ADD] = "sum", [OP_MUL] = "prod", [OP_MIN] = "min",
                                        [OP_MAX] = "max", [OP_AND] = "all",  [OP_OR] = "any"};
    Context *context = isolator->program->ir->context;
    return format_text(context, "%s in %s", names[reduction->op],
                       buffer_title(context, stage_buffer(isolator->user)));
}

static const Expr *store_reduction(Ir *ir, const Expr *node, void *state) {
    Isolator *isolator = state;
    if (node->kind != EXPR_REDUCE || node == isolator->spared) return node;
    const void **stored = stored_as(isolator, node);
    if (*stored) return *stored;
    Stage own = temporary_stage(isolator->program, name_of(isolator, node),
                                points_of(isolator, node), node);
    PUSH(ir->context, isolator->stages, own);
    return *stored = own.target;
}

/* The only reduction of a plain store may stay, if it differs at every point. */
static const Expr *reduction_to_spare(Isolator *isolator, const Stage *stage) {
    ExprList nodes = stage_nodes(isolator->program->ir, stage);
    const Expr *only = NULL;
    EACH(node, nodes) {
        if ((*node)->kind != EXPR_REDUCE) continue;
        if (only || (stage->condition && !stage->is_rare) || stage->target->kind == EXPR_PICK)
            return NULL;
        only = *node;
    }
    if (!only || *stored_as(isolator, only)) return NULL;
    return points_of(isolator, only).count == stage->domain.count ? only : NULL;
}

static StageList isolate(Program *program, StageList stages, SizeList loops) {
    Ir *ir = program->ir;
    Isolator isolator = {.program = program, .loops = loops};
    EACH(stage, stages) {
        if (stage->target) {
            isolator.user = stage;
            isolator.spared = reduction_to_spare(&isolator, stage);
            stage_rewrite(ir, stage, store_reduction, &isolator);
        } else {
            stage->body =
                isolate(program, stage->body, list_join(ir->context, loops, stage->domain));
        }
        PUSH(ir->context, isolator.stages, *stage);
        if (!stage->failure) isolator.stored = (Table){0};
    }
    return isolator.stages;
}

void isolate_reductions(Program *program) {
    program->stages = isolate(program, program->stages, (SizeList){0});
}
