#include "ir/groups.h"

#include "base/text.h"

static void add_leaves(Context *context, SweepList sweeps, SweepPointers *leaves) {
    EACH(sweep, sweeps) {
        if (!sweep->body.count) PUSH(context, *leaves, sweep);
        add_leaves(context, sweep->body, leaves);
    }
}

Phase sweep_phase(const Sweep *sweep) {
    while (sweep->body.count) sweep = sweep->body.items;
    return stage_buffer(sweep->outer.items)->phase;
}

SweepPointers sweep_leaves(Context *context, SweepList sweeps) {
    SweepPointers leaves = {0};
    add_leaves(context, sweeps, &leaves);
    return leaves;
}

StagePointers sweep_stages(Context *context, SweepList sweeps) {
    StagePointers stages = {0};
    SweepPointers leaves = sweep_leaves(context, sweeps);
    EACH(leaf, leaves) {
        EACH(stage, (*leaf)->inner) PUSH(context, stages, stage);
        EACH(stage, (*leaf)->outer) PUSH(context, stages, stage);
    }
    return stages;
}

bool has_voting_loop(Context *context, SweepList sweeps) {
    EACH(sweep, sweeps) {
        StagePointers stages = sweep_stages(context, sweep->body);
        EACH(stage, stages)
            if (stage_vote(*stage)) return true;
    }
    return false;
}

Sweep sweep_copy(Context *context, const Sweep *sweep) {
    Sweep copy = {sweep->kept, sweep->reduced, .product = sweep->product, .skew = sweep->skew};
    EACH(stage, sweep->inner) PUSH(context, copy.inner, *stage);
    EACH(stage, sweep->outer) PUSH(context, copy.outer, *stage);
    EACH(inner, sweep->body) PUSH(context, copy.body, sweep_copy(context, inner));
    return copy;
}

void sweep_rename(Ir *ir, Sweep *sweep, Renaming renaming) {
    sweep->kept = rename_all(ir, sweep->kept, renaming);
    sweep->reduced = rename_all(ir, sweep->reduced, renaming);
    if (!sweep->body.count) {
        StagePointers stages = sweep_stages(ir->context, ONE(SweepList, sweep));
        EACH(stage, stages) (*stage)->domain = rename_all(ir, (*stage)->domain, renaming);
        exprs_rename(ir, stage_roots(ir->context, stages), renaming);
    }
    EACH(inner, sweep->body) sweep_rename(ir, inner, renaming);
}

static ExprList level_nodes(Ir *ir, StageList level) {
    ExprList nodes = {0};
    EACH(stage, level) {
        expr_collect(ir, stage->value, &nodes);
        expr_collect(ir, stage->condition, &nodes);
        expr_collect(ir, stage->target, &nodes);
    }
    return nodes;
}

int count_nodes(Ir *ir, SweepList sweeps) {
    int count = 0;
    SweepPointers leaves = sweep_leaves(ir->context, sweeps);
    EACH(leaf, leaves)
        count += level_nodes(ir, (*leaf)->inner).count + level_nodes(ir, (*leaf)->outer).count;
    return count;
}

const Size *points_within(Ir *ir, SweepList sweeps, SizeList shared) {
    const Size *most = NULL;
    EACH(sweep, sweeps) {
        SizeList own =
            list_join(ir->context, list_without(ir->context, sweep->kept, shared), sweep->reduced);
        const Size *points =
            size_mul(ir, count_points(ir, own), points_within(ir, sweep->body, shared));
        most = most ? size_max(ir, most, points) : points;
    }
    return most ? most : size_constant(ir, 1);
}

static const Size *level_work(Ir *ir, StageList level, SizeList indices) {
    const Size *work = size_constant(ir, 0);
    ExprList nodes = level_nodes(ir, level);
    EACH(node, nodes) {
        SizeList absent = list_without(ir->context, indices, (*node)->indices);
        const Size *points = count_points(ir, list_without(ir->context, indices, absent));
        work = size_add(ir, work, size_scale(ir, points, expr_cost(*node)));
    }
    return work;
}

const Size *sweep_work(Ir *ir, SweepList sweeps) {
    const Size *sum = size_constant(ir, 0);
    EACH(sweep, sweeps) {
        SizeList all = list_join(ir->context, sweep->kept, sweep->reduced);
        sum = size_add(ir, sum, level_work(ir, sweep->inner, all));
        sum = size_add(ir, sum, level_work(ir, sweep->outer, sweep->kept));
        sum = size_add(ir, sum, size_mul(ir, count_points(ir, all), sweep_work(ir, sweep->body)));
    }
    return sum;
}

const char *group_title(Context *context, const Group *group) {
    enum { MOST_NAMES = 12 };
    const char *named[MOST_NAMES];
    int count = 0;
    Text title = text_new(context);
    StagePointers stages = sweep_stages(context, group->sweeps);
    EACH(stage, stages) {
        const char *name =
            stage_stores(*stage) ? buffer_title(context, stage_buffer(*stage)) : NULL;
        for (int i = 0; name && i < count; i++)
            if (same_text(named[i], name)) name = NULL;
        if (!name) continue;
        if (count == MOST_NAMES) return format_text(context, "%s, ...", title.bytes);
        text_add(&title, "%s%s", count ? ", " : "", name);
        named[count++] = name;
    }
    return count ? title.bytes : "a check";
}

/* The elements that a group touches in one buffer, in one direction. */
typedef struct Flow {
    const Buffer *buffer;
    bool writes;
    const Size *elements;
} Flow;

typedef LIST(Flow) FlowList;

/* The `scope` lacks the plan's loops, so this counts one iteration of them. */
static void add_flow(Ir *ir, FlowList *flows, const Expr *access, bool writes, SizeList scope,
                     bool is_unrolled) {
    if (access->buffer->kind == BUFFER_LOCAL) return;
    if (!expr_is_picked(access))
        scope = list_without(ir->context, scope, list_without(ir->context, scope, access->indices));
    const Size *elements = count_points(ir, scope);
    EACH(flow, *flows) {
        if (flow->buffer != access->buffer || flow->writes != writes) continue;
        /* The accesses of an unrolled map are to different elements. */
        flow->elements = (is_unrolled ? size_add : size_max)(ir, flow->elements, elements);
        return;
    }
    PUSH(ir->context, *flows, (Flow){access->buffer, writes, elements});
}

static void add_flows(Ir *ir, FlowList *flows, StageList level, SizeList scope) {
    ExprList nodes = {0};
    EACH(stage, level) {
        ExprList loads = stage_loads(ir, stage);
        EACH(load, loads) expr_collect(ir, *load, &nodes);
    }
    bool is_unrolled =
        level.count > 1 && stage_stores(level.items) && stage_buffer(level.items)->holds_tiles;
    EACH(load, nodes) is_unrolled |= level.count > 1 && (*load)->buffer->holds_tiles;
    EACH(load, nodes) add_flow(ir, flows, *load, false, scope, is_unrolled);
    EACH(stage, level)
        if (stage_stores(stage))
            add_flow(ir, flows, without_picks(stage->target), true, scope, is_unrolled);
}

static void add_sweep_flows(Ir *ir, FlowList *flows, SweepList sweeps, SizeList loops) {
    EACH(sweep, sweeps) {
        if (sweep_is_rare(sweep)) continue;
        SizeList scope = list_join(ir->context, loops, sweep->kept);
        add_flows(ir, flows, sweep->inner, list_join(ir->context, scope, sweep->reduced));
        add_flows(ir, flows, sweep->outer, scope);
        add_sweep_flows(ir, flows, sweep->body, scope);
    }
}

const Size *group_traffic(Ir *ir, const Group *group) {
    FlowList flows = {0};
    add_sweep_flows(ir, &flows, group->sweeps, (SizeList){0});
    const Size *bytes = size_constant(ir, 0);
    EACH(flow, flows) {
        const Size *elements = size_min(ir, flow->elements, size_product(ir, flow->buffer->shape));
        bytes = size_add(ir, bytes, size_scale(ir, elements, type_size(flow->buffer->type)));
    }
    return bytes;
}

/* What does not vary along all of the level's indices is computed less often, and left out. */
static const Size *level_operations(Ir *ir, StageList level, SizeList indices) {
    int64_t count = 0;
    ExprList nodes = level_nodes(ir, level);
    EACH(node, nodes)
        count += (*node)->kind == EXPR_APPLY &&
                 !list_without(ir->context, indices, (*node)->indices).count;
    EACH(stage, level) count += stage_accumulates(stage);
    return size_scale(ir, count_points(ir, indices), count);
}

static const Size *sweep_operations(Ir *ir, SweepList sweeps) {
    const Size *sum = size_constant(ir, 0);
    EACH(sweep, sweeps) {
        if (sweep_is_rare(sweep)) continue;
        SizeList all = list_join(ir->context, sweep->kept, sweep->reduced);
        sum = size_add(ir, sum, level_operations(ir, sweep->inner, all));
        sum = size_add(ir, sum, level_operations(ir, sweep->outer, sweep->kept));
        sum = size_add(ir, sum,
                       size_mul(ir, count_points(ir, all), sweep_operations(ir, sweep->body)));
    }
    return sum;
}

const Size *group_operations(Ir *ir, const Group *group) {
    return sweep_operations(ir, group->sweeps);
}
