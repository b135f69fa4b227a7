/* Reorders nests in which both loops carry dependences, so that the inner one runs along memory and
 * nothing stands between the two. Distribution may then find the inner one independent, and
 * otherwise the nest may be a wavefront. Every value stays as in written order.
 *
 *     interchange     for j, i { y[i, j] = ... }          for i, j { y[i, j] = ... }
 *
 *     fission         for i { t = 0                       for i { t[i] = 0 }
 *                             for j { t += ... } }   ->   for i, j { t[i] += ... }
 *
 *     privatisation   for i, j { m = max(m, ...) }        for i, j { p[i] = max(p[i], ...) }
 *                                                         m = max(m, max(i: p[i])) */
#include "transform/skew.h"

typedef struct Reorderer {
    Ir *ir;
    Program *program;
    LIST(int) depths; /* by slot: how many loops a temporary is private to, or -1 */
} Reorderer;

static void note_new_temporaries(Reorderer *reorderer, int depth) {
    while (reorderer->depths.count < reorderer->program->buffers.count)
        PUSH(reorderer->ir->context, reorderer->depths, depth);
}

/* Those that may carry a dependence of a loop inside so many others. */
static AccessList lasting_accesses(const Reorderer *reorderer, StageList stages, int depth) {
    Ir *ir = reorderer->ir;
    AccessList all = {0}, lasting = {0};
    StagePointers leaves = stage_leaves(ir->context, stages);
    EACH(leaf, leaves) add_accesses(ir, *leaf, &all);
    EACH(access, all) {
        if (reorderer->depths.items[access->place->buffer->slot] <= depth)
            PUSH(ir->context, lasting, *access);
    }
    return lasting;
}

/* Whether the stages in both loops have dependences along each. */
static bool both_carry(const Reorderer *reorderer, const Stage *loop, const Stage *inner,
                       StageList stages, SizeList outer) {
    Ir *ir = reorderer->ir;
    AccessList across = lasting_accesses(reorderer, stages, outer.count);
    return across.count <= MOST_PAIRED_ACCESSES &&
           find_carrier(ir, across, loop->domain.items[0], outer) &&
           find_carrier(ir, lasting_accesses(reorderer, stages, outer.count + 1),
                        inner->domain.items[0], outer);
}

/* ---- Interchange ---- */

static bool lies_crosswise(Ir *ir, AccessList accesses, SizeList loops) {
    EACH(access, accesses) {
        if (!access->writes) continue;
        const Size *strides[2];
        for (int i = 0; i < 2; i++)
            strides[i] = size_stride(ir, load_offset(ir, access->place), loops.items[i]);
        if (strides[0] && strides[1] && !size_is(strides[0], 0) && !size_is(strides[1], 0))
            return likely_holds(ir, guard_magnitude(ir, strides[0]), IS_LESS,
                                guard_magnitude(ir, strides[1]));
    }
    return false;
}

/* Only a dependence that goes forwards in one loop and backwards in the other would turn round. */
static bool may_interchange(Ir *ir, AccessList accesses, SizeList loops, SizeList outer) {
    EACH(store, accesses) {
        EACH(other, accesses) {
            if (!store->writes) break;
            Dependence found = find_dependence(ir, store->place, other->place, loops, outer);
            for (int sign = -1; found.may_exist && sign <= 1; sign += 2)
                if ((!found.is_known[0] || sign * found.distance[0] > 0) &&
                    (!found.is_known[1] || sign * found.distance[1] < 0))
                    return false;
        }
    }
    return true;
}

static void interchange(const Reorderer *reorderer, Stage *loop, SizeList outer) {
    Ir *ir = reorderer->ir;
    Stage *inner = loop->body.items;
    if (loop->body.count != 1 || inner->target) return;
    SizeList loops = list_join(ir->context, loop->domain, inner->domain), own = loop->domain;
    AccessList accesses = lasting_accesses(reorderer, inner->body, outer.count);
    if (!both_carry(reorderer, loop, inner, inner->body, outer) ||
        !may_interchange(ir, accesses, loops, outer) || !lies_crosswise(ir, accesses, loops))
        return;
    loop->domain = inner->domain;
    inner->domain = own;
    interchange(reorderer, inner, list_join(ir->context, outer, loop->domain));
}

/* ---- Fission ---- */

/* The only loop in the body, if that has no loops in it. */
static Stage *find_inner_loop(const Stage *loop) {
    Stage *inner = NULL;
    EACH(stage, loop->body) {
        if (!stage->target && inner) return NULL;
        if (!stage->target) inner = stage;
        EACH(innermost, stage->body)
            if (!innermost->target) return NULL;
    }
    return inner;
}

/* Whether no iteration of the earlier stages needs a previous one of the later stages. */
static bool may_split(const Reorderer *reorderer, const Stage *loop, int position, SizeList outer) {
    StageList body = loop->body;
    AccessList earlier =
        lasting_accesses(reorderer, (StageList){body.items, position}, outer.count);
    AccessList later = lasting_accesses(
        reorderer, (StageList){body.items + position, body.count - position}, outer.count);
    EACH(first, earlier) {
        EACH(second, later) {
            if (!first->writes && !second->writes) continue;
            Dependence found =
                find_dependence(reorderer->ir, first->place, second->place, loop->domain, outer);
            if (found.may_exist && (!found.is_known[0] || found.distance[0] < 0)) return false;
        }
    }
    return earlier.count + later.count <= MOST_PAIRED_ACCESSES;
}

static bool is_private(const Reorderer *reorderer, const Stage *stage, int depth) {
    return stage->target && !stage->failure &&
           reorderer->depths.items[stage_buffer(stage)->slot] > depth;
}

typedef struct Expansion {
    const Buffer *buffer;
    SizeList index;
} Expansion;

static const Expr *expand(Ir *ir, const Expr *node, void *state) {
    const Expansion *expansion = state;
    return node->buffer == expansion->buffer
               ? expr_load(ir, node->buffer, expansion->index, node->inside)
               : node;
}

/* A scalar that lasted one iteration gets an element for each. A first store must write all of
 * them. */
static void expand_scalars(Reorderer *reorderer, const Stage *loop, int depth, StageList *before) {
    Ir *ir = reorderer->ir;
    EACH(stage, loop->body) {
        if (!is_private(reorderer, stage, depth) || stage->target->sizes.count) continue;
        Buffer *buffer = reorderer->program->buffers.items[stage_buffer(stage)->slot];
        buffer->shape = extents_of(ir, loop->domain);
        buffer->strides = row_major_strides(ir, buffer->type, buffer->shape);
        SizeList all = indices_over(ir, buffer->shape);
        PUSH(ir->context, *before,
             (Stage){all, expr_load(ir, buffer, all, NULL), expr_constant(ir, buffer->type, 0)});
        reorderer->depths.items[buffer->slot] = depth;
        exprs_rewrite(ir, stage_roots(ir->context, stage_leaves(ir->context, loop->body)), expand,
                      &(Expansion){buffer, loop->domain});
    }
}

/* A loop like `model` around some of its stages, with an index of its own. */
static void add_part(Ir *ir, const Stage *model, StageList stages, StageList *result) {
    if (!stages.count) return;
    Stage loop = {indices_over(ir, extents_of(ir, model->domain)), .body = stages};
    EACH(stage, stages) stage_rename(ir, stage, (Renaming){model->domain, loop.domain});
    PUSH(ir->context, *result, loop);
}

/* Whether each iteration stores the same elements again, as into the sections of a filter. Such a
 * nest is no wavefront, in either order. */
static bool keeps_a_state(const Reorderer *reorderer, const Stage *loop, const Stage *inner,
                          int depth) {
    AccessList accesses = lasting_accesses(reorderer, inner->body, depth);
    EACH(access, accesses)
        if (access->writes && expr_uses_any(access->place, inner->domain) &&
            !expr_uses_any(access->place, loop->domain))
            return true;
    return false;
}

/* Leaves the loop only its inner loop, and moves the other stages `before` and `after` it. */
static void split(Reorderer *reorderer, Stage *loop, SizeList outer, StageList *before,
                  StageList *after) {
    Stage *inner = find_inner_loop(loop);
    StageList body = loop->body;
    if (!inner || body.count == 1 || !both_carry(reorderer, loop, inner, inner->body, outer) ||
        keeps_a_state(reorderer, loop, inner, outer.count))
        return;
    int position = (int)(inner - body.items);
    EACH(stage, body)
        if (is_private(reorderer, stage, outer.count) && stage_buffer(stage)->shape.count) return;
    if (!may_split(reorderer, loop, position, outer) ||
        !may_split(reorderer, loop, position + 1, outer))
        return;
    expand_scalars(reorderer, loop, outer.count, before);
    add_part(reorderer->ir, loop, (StageList){body.items, position}, before);
    add_part(reorderer->ir, loop, (StageList){inner + 1, body.count - position - 1}, after);
    loop->body = ONE(StageList, inner);
}

/* ---- Privatisation ---- */

/* Whether the stage folds a term into one element, in a way that no order changes. */
static bool is_reduction(Ir *ir, const Stage *stage, SizeList loops, AccessList accesses) {
    const Expr *place = stage->target, *value = stage->value;
    if (stage->failure || stage->domain.count || !is_plain_load(ir, place) ||
        expr_uses_any(place, loops) || value->kind != EXPR_APPLY ||
        (value->operands[0] == place) == (value->operands[1] == place))
        return false;
    if (value->op != OP_MIN && value->op != OP_MAX && value->op != OP_AND && value->op != OP_OR &&
        !(value->op == OP_ADD && type_is_integer(value->type)))
        return false;
    int count = 0;
    EACH(access, accesses) count += same_memory(*access, (Access){place});
    Stage rest = {.target = place,
                  .value = value->operands[value->operands[0] == place],
                  .condition = stage->condition};
    ExprList loads = stage_loads(ir, &rest);
    EACH(load, loads) count += *load == place;
    return count == 2;
}

static void privatise(const Reorderer *reorderer, const Stage *loop, SizeList outer,
                      StageList *before, StageList *after) {
    Ir *ir = reorderer->ir;
    Stage *inner = find_inner_loop(loop);
    if (!inner || loop->body.count > 1) return;
    SizeList loops = list_join(ir->context, loop->domain, inner->domain);
    AccessList accesses = lasting_accesses(reorderer, inner->body, outer.count);
    StageList others = {0};
    StagePointers reductions = {0};
    EACH(stage, inner->body) {
        if (accesses.count <= MOST_PAIRED_ACCESSES && is_reduction(ir, stage, loops, accesses))
            PUSH(ir->context, reductions, stage);
        else
            PUSH(ir->context, others, *stage);
    }
    if (!reductions.count || !both_carry(reorderer, loop, inner, others, outer)) return;
    EACH(item, reductions) {
        Stage *stage = *item;
        const Expr *total = stage->target;
        Operation op = stage->value->op;
        Stage start =
            temporary_stage(reorderer->program, buffer_title(ir->context, total->buffer),
                            indices_over(ir, extents_of(ir, loop->domain)),
                            expr_constant(ir, total->type, operation_identity(op, total->type)));
        PUSH(ir->context, *before, start);
        stage->target = expr_load(ir, start.target->buffer, loop->domain, NULL);
        stage->value = expr_replace(ir, stage->value, total, stage->target);
        const Expr *all = expr_reduce(ir, op, start.domain, start.target);
        PUSH(ir->context, *after,
             (Stage){.target = total, .value = expr_apply(ir, op, total, all)});
    }
}

/* ---- The pass ---- */

static bool is_plain_loop(Ir *ir, const Stage *loop) {
    StagePointers leaves = stage_leaves(ir->context, loop->body);
    EACH(leaf, leaves)
        if (stage_vote(*leaf) || stage_barrier(ir, *leaf)) return false;
    return !loop->target;
}

/* Of one or two loops around one store, before which there are only scalars of their own. */
static bool resolve_nest(const Reorderer *reorderer, const Stage *loop, SizeList outer,
                         StageList *result) {
    Ir *ir = reorderer->ir;
    SizeList loops = loop->domain;
    if (loop->body.count == 1 && !loop->body.items[0].target) {
        loop = loop->body.items;
        loops = list_join(ir->context, loops, loop->domain);
    }
    if (!loop->body.count || loop->body.count > MOST_SKIPPED) return false;
    Stage *last = &loop->body.items[loop->body.count - 1], store = *last;
    for (Stage *stage = last + 1; stage-- > loop->body.items;) {
        if (!stage->target || stage->failure || stage->domain.count || stage_reduction(ir, stage))
            return false;
        if (stage == last) continue;
        if (stage->condition || stage_buffer(stage)->shape.count ||
            !is_private(reorderer, stage, outer.count))
            return false;
        forward_stores(ir, &store, ONE(StageList, stage));
    }
    store.domain = loops;
    return resolve_pivots(reorderer->program, store, outer, result);
}

static StageList reorder(Reorderer *reorderer, StageList stages, SizeList outer) {
    Ir *ir = reorderer->ir;
    StageList result = {0};
    EACH(stage, stages) {
        StageList after = {0};
        bool is_plain = is_plain_loop(ir, stage);
        if (is_plain && resolve_nest(reorderer, stage, outer, &result)) {
            note_new_temporaries(reorderer, outer.count);
            continue;
        }
        stage->body = reorder(reorderer, stage->body, list_join(ir->context, outer, stage->domain));
        if (is_plain) {
            split(reorderer, stage, outer, &result, &after);
            privatise(reorderer, stage, outer, &result, &after);
            note_new_temporaries(reorderer, outer.count);
            interchange(reorderer, stage, outer);
        }
        PUSH(ir->context, result, *stage);
        EACH(later, after) PUSH(ir->context, result, *later);
    }
    return result;
}

static void find_depths(Reorderer *reorderer, StageList stages, int depth) {
    EACH(stage, stages) {
        find_depths(reorderer, stage->body, depth + 1);
        const Buffer *buffer = stage->target ? stage_buffer(stage) : NULL;
        if (buffer && reorderer->depths.items[buffer->slot] < 0)
            reorderer->depths.items[buffer->slot] =
                buffer->kind == BUFFER_TEMPORARY && !buffer->outlasts_loops ? depth : 0;
    }
}

void reorder_loops(Program *program) {
    Reorderer reorderer = {program->ir, program};
    PUSH(program->ir->context, reorderer.depths, -1); /* there is always an operand */
    note_new_temporaries(&reorderer, -1);
    find_depths(&reorderer, program->stages, 0);
    program->stages = reorder(&reorderer, program->stages, (SizeList){0});
}
