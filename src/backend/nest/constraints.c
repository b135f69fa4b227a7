/* `tile` constraints: from the dimensions of tensors to indices, and from there to tiles. */
#include "backend/nest/tiling.h"
#include "base/text.h"

static int64_t least_multiple(int64_t left, int64_t right) {
    int64_t divisor = left;
    for (int64_t rest = right; rest;) {
        int64_t next = divisor % rest;
        divisor = rest;
        rest = next;
    }
    return floor_divide(left, divisor) * right;
}

/* False if no tile meets both. The name stays that of the first. */
static bool combine(TileRule *rule, const TileRule *other) {
    TileRule both = *rule;
    both.multiple = least_multiple(rule->multiple, other->multiple);
    if (other->least > both.least) both.least = other->least;
    if (other->most < both.most) both.most = other->most;
    if (other->priority < both.priority) both.priority = other->priority;
    both.least += floor_modulo(-both.least, both.multiple);
    both.most -= floor_modulo(both.most, both.multiple);
    if (both.least <= both.most) *rule = both;
    return both.least <= both.most;
}

static bool subscripts(const Expr *node, int dimension, const Size *index) {
    return node->buffer && node->sizes.items[dimension]->indices.count == 1 &&
           size_uses(node->sizes.items[dimension], index);
}

/* NULL if there is none. A rule that contradicts the ones before it is left out, and reported. */
static const TileRule *rule_for(const Program *program, ExprList nodes, const Size *index,
                                const TileRule **contradiction) {
    TileRule *found = NULL;
    EACH(rule, program->tile_rules) {
        EACH(node, nodes) {
            if ((*node)->buffer != rule->buffer || !subscripts(*node, rule->dimension, index))
                continue;
            if (!found) found = duplicate(program->ir->context, rule, sizeof *rule);
            if (!combine(found, rule)) *contradiction = rule;
        }
    }
    return found;
}

static const char *dimension_name(Context *context, const Buffer *buffer, int dimension) {
    return format_text(context, "%s[%d]", buffer_title(context, buffer), dimension);
}

void check_tile_rules(const Program *program) {
    Context *context = program->ir->context;
    StagePointers leaves =
        program->tile_rules.count ? stage_leaves(context, program->stages) : (StagePointers){0};
    EACH(leaf, leaves) {
        ExprList nodes = all_nodes(program->ir, ONE(StagePointers, leaf));
        SizeList indices = {0};
        EACH(node, nodes) indices = list_union(context, indices, (*node)->indices);
        EACH(index, indices) {
            const TileRule *other = NULL;
            const TileRule *rule = rule_for(program, nodes, *index, &other);
            if (!other) continue;
            raise_error(context, OW_ERR_SYNTAX,
                        "the constraints on 'tile %s' and 'tile %s' contradict each other, as the "
                        "index %s runs along both",
                        dimension_name(context, rule->buffer, rule->dimension),
                        dimension_name(context, other->buffer, other->dimension), (*index)->name);
        }
    }
}

/* Outputs come before inputs, and those before temporaries. */
static const char *name_for(const Program *program, ExprList nodes, const Size *index) {
    const Expr *best = NULL;
    int dimension = 0;
    EACH(node, nodes) {
        const Buffer *buffer = (*node)->buffer;
        for (int d = 0; buffer && d < (*node)->sizes.count; d++) {
            bool is_better =
                !best || (buffer->kind == BUFFER_OPERAND &&
                          (best->buffer->kind != BUFFER_OPERAND ||
                           buffer->slot >= program->operand_count - program->result_count));
            if (!is_better || !subscripts(*node, d, index)) continue;
            best = *node;
            dimension = d;
        }
    }
    return best ? dimension_name(program->ir->context, best->buffer, dimension) : index->name;
}

static void add_labels(const Program *program, ExprList nodes, SweepList sweeps, Renaming *labels) {
    Ir *ir = program->ir;
    EACH(sweep, sweeps) {
        SizeList indices = list_without(
            ir->context, list_join(ir->context, sweep->kept, sweep->reduced), labels->from);
        EACH(index, indices) {
            const TileRule *ignored;
            const TileRule *rule = rule_for(program, nodes, *index, &ignored);
            const char *name = rule ? dimension_name(ir->context, rule->buffer, rule->dimension)
                                    : name_for(program, nodes, *index);
            PUSH(ir->context, labels->from, *index);
            PUSH(ir->context, labels->to, size_ruled_index(ir, name, index_extent(*index), rule));
        }
        add_labels(program, nodes, sweep->body, labels);
    }
}

Group label_indices(const Program *program, const Group *group) {
    Ir *ir = program->ir;
    Renaming labels = {0};
    add_labels(program, all_nodes(ir, sweep_stages(ir->context, group->sweeps)), group->sweeps,
               &labels);
    Sweep all = sweep_copy(ir->context, &(Sweep){group->shared, .body = group->sweeps});
    sweep_rename(ir, &all, labels);
    Group labelled = *group;
    labelled.shared = all.kept;
    labelled.sweeps = all.body;
    return labelled;
}

bool has_rules(SizeList dims) {
    EACH(dim, dims)
        if ((*dim)->rule) return true;
    return false;
}

static const Size *constrain(Ir *ir, const Axis *axis, const Size *tile) {
    const TileRule *rule = axis->dim->rule;
    if (axis->is_bounded) tile = size_min(ir, tile, size_constant(ir, axis->most));
    if (!rule) return tile;
    int64_t most = axis->is_bounded && axis->most < rule->most
                       ? axis->most / rule->multiple * rule->multiple
                       : rule->most;
    tile = round_up(ir, size_max(ir, tile, size_constant(ir, rule->least)), rule->multiple);
    return size_min(ir, tile, size_constant(ir, most));
}

static int64_t priority_of(const Axis *axis) {
    return axis->dim->rule ? axis->dim->rule->priority : NO_LIMIT;
}

/* Of equals, the innermost. */
static int most_urgent(AxisList axes, const bool *is_done) {
    int best = -1;
    for (int i = axes.count - 1; i >= 0; i--)
        if (!is_done[i] && (best < 0 || priority_of(axes.items[i]) < priority_of(axes.items[best])))
            best = i;
    return best;
}

static const Size *tile_points(Ir *ir, AxisList axes, const Axis *except) {
    const Size *points = size_constant(ir, 1);
    EACH(axis, axes)
        if (*axis != except)
            points =
                size_mul(ir, points,
                         size_alias(ir, size_min(ir, (*axis)->tile, index_extent((*axis)->dim))));
    return points;
}

/* The automatic tile's room in the cache is distributed again. All axes start at their least, and
 * each in turn takes what is left: without a priority, no more than it had. */
static void share_by_priority(Ir *ir, AxisList axes) {
    const Size *room = tile_points(ir, axes, NULL);
    const Size **automatic = NEW_ARRAY(ir->context, const Size *, axes.count);
    EACH(item, axes) {
        Axis *axis = *item;
        automatic[item - axes.items] = axis->tile;
        axis->tile = constrain(
            ir, axis,
            size_min(ir, axis->tile, size_constant(ir, axis->has_vectors ? LANE_MULTIPLE : 1)));
    }
    bool *is_done = NEW_ARRAY(ir->context, bool, axes.count);
    for (int i; (i = most_urgent(axes, is_done)) >= 0; is_done[i] = true) {
        Axis *axis = axes.items[i];
        const Size *share = size_div(ir, room, tile_points(ir, axes, axis));
        if (axis->has_vectors) share = round_up(ir, share, LANE_MULTIPLE);
        share = size_min(ir, share,
                         priority_of(axis) < NO_LIMIT ? index_extent(axis->dim) : automatic[i]);
        axis->tile = constrain(ir, axis, size_max(ir, share, axis->tile));
    }
}

void obey_rules(Ir *ir, AxisList axes) {
    bool has_priority = false;
    EACH(item, axes) {
        Axis *axis = *item;
        const TileRule *rule = axis->dim->rule;
        if (rule && axis->is_bounded && rule->least > axis->most) axis->most = (int)rule->least;
        if (axis->is_bounded && priority_of(axis) < NO_LIMIT) axis->most = MOST_STAGED;
        has_priority |= priority_of(axis) < NO_LIMIT;
    }
    if (has_priority) share_by_priority(ir, axes);
    EACH(axis, axes)
        if ((*axis)->dim->rule) (*axis)->tile = constrain(ir, *axis, (*axis)->tile);
}
