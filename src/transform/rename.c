/* Renames temporaries. Where a formula gives all of a reduction's results new values, those go to a
 * temporary of their own. Each then has one definition, which the passes over masks can follow:
 *
 *     s[i, j] = sum(d: q[i, d] * k[j, d])        s[i, j] = sum(d: q[i, d] * k[j, d])
 *     s[i, j] += bias[i, j]                 ->   t[i, j] = s[i, j] + bias[i, j]
 *     top[i] = max(j: s[i, j])                   top[i] = max(j: t[i, j]) */
#include "transform/masks.h"

typedef struct Renamer {
    const Buffer **latest; /* by slot: what holds the values now, or NULL for the buffer itself */
    int buffer_count;
} Renamer;

static const Expr *read_latest(Ir *ir, const Expr *node, void *state) {
    const Renamer *renamer = state;
    if (!node->buffer || node->buffer->slot >= renamer->buffer_count) return node;
    const Buffer *latest = renamer->latest[node->buffer->slot];
    return latest ? expr_load(ir, latest, node->sizes, node->inside) : node;
}

/* By slot: whether it starts as a reduction, and only whole formulas outside loops write it. */
static bool *find_renamable(const Program *program, WriteMap writes) {
    Ir *ir = program->ir;
    bool *is_renamable = NEW_ARRAY(ir->context, bool, writes.buffer_count);
    int *formulas = NEW_ARRAY(ir->context, int, writes.buffer_count);
    bool *is_reduced = NEW_ARRAY(ir->context, bool, writes.buffer_count);
    EACH(stage, program->stages) {
        const Buffer *buffer = stage->target ? stage->target->buffer : NULL;
        if (!buffer || buffer->kind != BUFFER_TEMPORARY || stage->failure ||
            writes.counts[buffer->slot] < 2 || buffer->shape.count < 2 || !stage_covers(ir, stage))
            continue;
        int slot = buffer->slot;
        if (!formulas[slot]++) is_reduced[slot] = stage_reduction(ir, stage) != NULL;
        is_renamable[slot] = is_reduced[slot] && formulas[slot] == writes.counts[slot];
    }
    EACH(rule, program->tile_rules) is_renamable[rule->buffer->slot] = false;
    return is_renamable;
}

void rename_temporaries(Program *program) {
    Ir *ir = program->ir;
    WriteMap writes = map_writes(program);
    const bool *is_renamable = find_renamable(program, writes);
    Renamer renamer = {NEW_ARRAY(ir->context, const Buffer *, writes.buffer_count),
                       writes.buffer_count};
    bool has_renamed = false;
    EACH(stage, program->stages) {
        StagePointers leaves = stage_leaves(ir->context, (StageList){stage, 1});
        EACH(leaf, leaves)
            if (has_renamed) stage_rewrite(ir, *leaf, read_latest, &renamer);
        const Buffer *buffer = stage->target ? stage->target->buffer : NULL;
        if (!buffer || !is_renamable[buffer->slot]) continue;
        const Buffer **latest = &renamer.latest[buffer->slot];
        if (*latest) {
            *stage = temporary_stage(program, buffer_title(ir->context, buffer),
                                     stage->target->sizes, stage->value);
            has_renamed = true;
        }
        *latest = stage->target->buffer;
    }
}
