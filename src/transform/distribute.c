/* Loop distribution. A loop with independent iterations is split over its stages, and its index
 * joins their domains, so that fusion and tiling see plain formulas. A temporary that lasted one
 * iteration gains a dimension (array expansion), which it loses again if fusion makes it local.
 *
 *     for r in 0..R {
 *         m = max(i: x[r, i])           m[r] = max(i: x[r, i])
 *         y[r, i] = x[r, i] - m    ->   y[r, i] = x[r, i] - m[r]
 *     }
 *
 * A loop that scatters loses its other stages in the same way, and keeps the order of the rest. */
#include "ir/span.h"
#include "transform/dependence.h"
#include "transform/distance.h"

typedef struct Distributor {
    Program *program;
    int *first_store; /* by slot: how many stores had been met when it was first written, or 0 */
    int stores;
    bool may_widen, keeps_votes;
} Distributor;

/* A loop, and where its body began. */
typedef struct Loop {
    const Distributor *distributor;
    const Size *index;
    int start;
} Loop;

static bool lasts_one_iteration(const Loop *loop, const Buffer *buffer) {
    return buffer->kind == BUFFER_TEMPORARY && !buffer->outlasts_loops &&
           loop->distributor->first_store[buffer->slot] > loop->start;
}

/* ---- Colours ----
 *
 * Under `if (i + j) % 2 == c`, all points that do anything have the same (i + j) % 2. No dependence
 * joins points of different colours. */

/* The remainder that the condition fixes while the `fixed` indices stay, or NULL. */
static const Size *fixed_remainder(Ir *ir, const Expr *condition, SizeList fixed) {
    for (int side = 0; side < 2 && expr_applies(condition, OP_EQUAL); side++) {
        const Expr *own = condition->operands[side], *other = condition->operands[!side];
        if (own->kind == EXPR_SIZE && own->type == OW_I64 &&
            own->sizes.items[0]->kind == SIZE_MOD && !expr_find(ir, other, EXPR_LOAD) &&
            !list_without(ir->context, other->indices, fixed).count)
            return own->sizes.items[0];
    }
    return NULL;
}

static ExprList conjuncts_of(Ir *ir, const Stage *stage) {
    ExprList conjuncts = {0};
    if (stage->condition) list_conjuncts(ir, stage->condition, true, &conjuncts);
    return conjuncts;
}

/* Whether the stage has no effect where the condition fails. What it stores for one iteration must
 * be read at the same point only. */
static bool counts_only_if(const Loop *loop, const Stage *stage, const Expr *condition,
                           AccessList accesses, SizeList outer_loops) {
    Ir *ir = loop->distributor->program->ir;
    SizeList moving = list_without(ir->context, condition->indices, outer_loops);
    EACH(index, moving)
        if (*index != loop->index && !list_contains(stage->domain, *index)) return false;
    if (!stage->failure && lasts_one_iteration(loop, stage_buffer(stage))) {
        EACH(access, accesses)
            if (access->place->buffer == stage_buffer(stage) && access->place != stage->target)
                return false;
        return true;
    }
    return exprs_contain(conjuncts_of(ir, stage), condition);
}

static SizeList find_colours(const Loop *loop, StagePointers leaves, AccessList accesses,
                             SizeList outer_loops) {
    Ir *ir = loop->distributor->program->ir;
    SizeList colours = {0};
    if (!leaves.count) return colours;
    ExprList conjuncts = conjuncts_of(ir, leaves.items[leaves.count - 1]);
    EACH(conjunct, conjuncts) {
        const Size *colour = fixed_remainder(ir, *conjunct, outer_loops);
        EACH(leaf, leaves)
            if (colour && !counts_only_if(loop, *leaf, *conjunct, accesses, outer_loops))
                colour = NULL;
        if (colour) PUSH(ir->context, colours, colour);
    }
    return colours;
}

/* ---- Independent iterations ---- */

/* Such as a row that is made from the one above, at any columns. */
static bool has_no_distance(Ir *ir, AccessList accesses, const Size *index, SizeList fixed,
                            SizeList colours) {
    SizeList loops = {0};
    PUSH(ir->context, loops, index);
    EACH(colour, colours) {
        SizeList known = list_join(ir->context, fixed, loops);
        loops = list_join(ir->context, loops, list_without(ir->context, (*colour)->indices, known));
    }
    if (loops.count > MOST_DISTANCES) loops.count = MOST_DISTANCES;
    EACH(store, accesses) {
        EACH(other, accesses) {
            if (!store->writes) break;
            Dependence found = find_dependence(ir, store->place, other->place, loops, fixed);
            EACH(colour, colours)
                found.may_exist &= !differ_at_distance(ir, *colour, *colour, &found, loops, fixed);
            if (found.may_exist && (!found.is_known[0] || found.distance[0])) return false;
        }
    }
    return true;
}

static bool is_parallel(const Loop *loop, StagePointers leaves, SizeList outer_loops) {
    Ir *ir = loop->distributor->program->ir;
    AccessList accesses = {0};
    AccessList lasting = {0};
    EACH(leaf, leaves) add_accesses(ir, *leaf, &accesses);
    EACH(access, accesses)
        if (!lasts_one_iteration(loop, access->place->buffer)) PUSH(ir->context, lasting, *access);
    if (!loop->distributor->may_widen && lasting.count < accesses.count) return false;
    return !find_carrier(ir, lasting, loop->index, outer_loops) ||
           (lasting.count <= MOST_PAIRED_ACCESSES &&
            has_no_distance(ir, lasting, loop->index, outer_loops,
                            find_colours(loop, leaves, accesses, outer_loops)));
}

static SizeList after(Ir *ir, const Size *first, SizeList rest) {
    return list_join(ir->context, (SizeList){&first, 1, 0}, rest);
}

static const Expr *add_subscript(Ir *ir, const Expr *node, void *state) {
    const Loop *loop = state;
    if (!node->buffer || !lasts_one_iteration(loop, node->buffer)) return node;
    return expr_load(ir, node->buffer, after(ir, loop->index, node->sizes), node->inside);
}

static void add_dimension(Program *program, Buffer *buffer, const Size *extent) {
    buffer->loop_rank++;
    buffer->shape = after(program->ir, extent, buffer->shape);
    buffer->strides = row_major_strides(program->ir, buffer->type, buffer->shape);
    EACH(rule, program->tile_rules) rule->dimension += rule->buffer == buffer;
}

static void take_index(Loop *loop, Stage *stage) {
    Program *program = loop->distributor->program;
    Ir *ir = program->ir;
    stage->value = expr_rewrite(ir, stage->value, add_subscript, loop);
    stage->condition = expr_rewrite(ir, stage->condition, add_subscript, loop);
    stage->target = expr_rewrite(ir, stage->target, add_subscript, loop);
    const Expr *target = without_picks(stage->target);
    if (target->sizes.count > target->buffer->shape.count)
        add_dimension(program, program->buffers.items[target->buffer->slot],
                      index_extent(loop->index));
    if (!stage->failure || expr_uses(stage->condition, loop->index) ||
        expr_uses(stage->value, loop->index))
        stage->domain = after(ir, loop->index, stage->domain);
}

/* ---- A loop with scatters keeps only the stages whose order matters ---- */

enum { MOST_SPLIT_STAGES = 64 };

typedef struct Part {
    AccessList accesses;
    bool stays; /* in the loop */
} Part;

static bool is_carried(const Loop *loop, AccessList all, Access access, SizeList outer_loops) {
    Ir *ir = loop->distributor->program->ir;
    AccessList own = {0};
    EACH(other, all)
        if (same_memory(*other, access)) PUSH(ir->context, own, *other);
    return !lasts_one_iteration(loop, access.place->buffer) &&
           find_carrier(ir, own, loop->index, outer_loops);
}

/* A stage stays if it touches what the loop carries, as do the checks of its subscripts. NULL if
 * there is no scatter among those, or if the others cannot go first. */
static Part *find_parts(const Loop *loop, StageList body, SizeList outer_loops) {
    Ir *ir = loop->distributor->program->ir;
    Part *parts = NEW_ARRAY(ir->context, Part, body.count);
    AccessList all = {0}, leaving = {0};
    for (int i = 0; i < body.count; i++) {
        StagePointers leaves = stage_leaves(ir->context, ONE(StageList, &body.items[i]));
        EACH(leaf, leaves) add_accesses(ir, *leaf, &parts[i].accesses);
        EACH(access, parts[i].accesses) PUSH(ir->context, all, *access);
    }
    bool scatters = false;
    for (int i = body.count - 1; i >= 0; i--) {
        const Failure *failure = body.items[i].failure;
        Part *part = &parts[i];
        part->stays =
            failure && failure->status == OW_ERR_INDEX && i + 1 < body.count && part[1].stays;
        EACH(access, part->accesses) part->stays |= is_carried(loop, all, *access, outer_loops);
        EACH(access, part->accesses) {
            if (!part->stays) PUSH(ir->context, leaving, *access);
            if (!part->stays || !access->writes) continue;
            if (lasts_one_iteration(loop, access->place->buffer)) return NULL;
            scatters |= expr_is_picked(access->place);
        }
        if (part->stays && find_conflict(part->accesses, leaving)) return NULL;
    }
    return scatters ? parts : NULL;
}

/* Distributes the other stages, and returns those that stay. */
static StageList split_off_scatters(Loop *loop, StageList body, SizeList outer_loops,
                                    StageList *result) {
    Context *context = loop->distributor->program->ir->context;
    StagePointers all = stage_leaves(context, body);
    bool may_split = loop->distributor->may_widen && all.count <= MOST_SPLIT_STAGES;
    EACH(leaf, all) may_split &= !stage_vote(*leaf);
    const Part *part = may_split ? find_parts(loop, body, outer_loops) : NULL;
    if (!part) return body;
    StageList staying = {0};
    EACH(stage, body) {
        bool stays = (part++)->stays;
        StagePointers leaves = stage_leaves(context, ONE(StageList, stage));
        EACH(leaf, leaves) {
            SizeList domain = (*leaf)->domain;
            take_index(loop, *leaf);
            if (stays) (*leaf)->domain = domain;
        }
        PUSH(context, *(stays ? &staying : result), *stage);
    }
    return staying;
}

static void distribute(Distributor *distributor, StageList stages, SizeList loops,
                       StageList *result);

static void distribute_loop(Distributor *distributor, Stage stage, SizeList loops,
                            StageList *result) {
    Context *context = distributor->program->ir->context;
    Loop loop = {distributor, stage.domain.items[0], distributor->stores};
    StageList body = {0};
    distribute(distributor, stage.body, list_join(context, loops, stage.domain), &body);
    StagePointers leaves = stage_leaves(context, body);
    bool stays = false;
    EACH(leaf, leaves) stays |= distributor->keeps_votes && stage_vote(*leaf);
    if (!stays && is_parallel(&loop, leaves, loops)) {
        EACH(leaf, leaves) take_index(&loop, *leaf);
        EACH(inner, body) PUSH(context, *result, *inner);
    } else {
        body = split_off_scatters(&loop, body, loops, result);
        PUSH(context, *result, (Stage){stage.domain, .body = body});
    }
}

static void distribute(Distributor *distributor, StageList stages, SizeList loops,
                       StageList *result) {
    EACH(stage, stages) {
        if (!stage->target) {
            distribute_loop(distributor, *stage, loops, result);
            continue;
        }
        int *first = &distributor->first_store[stage_buffer(stage)->slot];
        if (!stage->failure && !*first) *first = ++distributor->stores;
        PUSH(distributor->program->ir->context, *result, *stage);
    }
}

static StageList distribute_all(Distributor distributor, StageList stages, SizeList loops) {
    const Program *program = distributor.program;
    distributor.first_store = NEW_ARRAY(program->ir->context, int, program->buffers.count);
    StageList result = {0};
    distribute(&distributor, stages, loops, &result);
    return result;
}

void distribute_loops(Program *program, bool may_widen) {
    program->stages = distribute_all((Distributor){program, .may_widen = may_widen},
                                     program->stages, (SizeList){0});
}

StageList distribute_counted_loops(Program *program, StageList stages, SizeList loops,
                                   bool may_widen) {
    return distribute_all((Distributor){program, .may_widen = may_widen, .keeps_votes = true},
                          stages, loops);
}
