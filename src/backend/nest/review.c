/* Reviews finished kernels for `explain`. It reads the loops, and so stays true whichever schedule
 * built them. It counts how often each statement runs at the sizes shown, and calls slow only what
 * takes a good share of a kernel, and of the call: a border may well go lane by lane.
 *
 *     vector(16) j in 0..N { y@(4 * j) = x@(s0 * j) }
 *  -> schedule: map; vectors of 16 along y[1]
 *     slow: gathers x, whose elements along y[1] lie 4096 bytes apart ... */
#include "backend/nest/review.h"

#include "backend/nest/tiling.h"
#include "transform/dependence.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    FEWEST_OPERATIONS = 1 << 15, /* instructions, roughly, below which nothing is slow */
    SHARE = 8,                   /* what takes less than this part of a kernel is left out */
    SHARE_OF_CALL = 32,          /* likewise, of the call's longest kernel */
    BYTES_PER_INSTRUCTION = 8,   /* that memory moves meanwhile */
    WORTH_THREADS = 1 << 20,     /* operations on elements */
    WORTH_A_TILE = 1 << 22,      /* terms of a product */
    FEWEST_REUSES = 16,
    GPU_CACHE_BYTES = 32 << 20
};

/* A phrase, and the instructions that it is about. */
typedef struct Finding {
    const char *text;
    double cost;
    int lanes; /* of a vector loop, whose index is the text */
} Finding;

typedef LIST(Finding) FindingList;

typedef struct Reviewer {
    Ir *ir;
    const Target *target;
    Kernel *kernel;
    Table typical;            /* by the id of an index: the value that stands for all of its own */
    Table cells;              /* by the id of a local's element: what was last stored there */
    double least_cost;        /* in all launches, of what is worth a remark */
    double cost, scalar_cost; /* of the whole kernel, and of what is in no vector loop */
    FindingList vectors, slow;
    FindingList scalars; /* the buffers that are stored in no vector loop */
    PhraseList streams;
} Reviewer;

#define PHRASE(reviewer, ...) format_text((reviewer)->ir->context, __VA_ARGS__)

static const char *title_of(const Reviewer *reviewer, const Buffer *buffer) {
    return buffer_title(reviewer->ir->context, buffer);
}

static void add_finding(Reviewer *reviewer, FindingList *list, Finding found) {
    EACH(known, *list) {
        if (!same_text(known->text, found.text)) continue;
        if (found.cost > known->cost) known->lanes = found.lanes;
        known->cost += found.cost;
        return;
    }
    PUSH(reviewer->ir->context, *list, found);
}

/* ---- How often a statement runs ---- */

static const void **typical_slot(Reviewer *reviewer, const Size *index) {
    return table_slot(reviewer->ir->context, &reviewer->typical, &index->id, sizeof index->id);
}

static int64_t combine(SizeKind kind, int64_t left, int64_t right) {
    int64_t result;
    return size_compute(kind, left, right, &result) ? result : INT64_MAX;
}

/* Its value in the middle of the loops around. */
static int64_t estimate(Reviewer *reviewer, const Size *size) {
    if (!size_varies(size)) return size->hint;
    if (size->kind == SIZE_ALIAS) return estimate(reviewer, size->left);
    if (size->kind == SIZE_INDEX) {
        const int64_t *bound = *typical_slot(reviewer, size);
        return bound ? *bound : (estimate(reviewer, index_extent(size)) - 1) / 2;
    }
    if (size->kind != SIZE_POLYNOMIAL)
        return combine(size->kind, estimate(reviewer, size->left), estimate(reviewer, size->right));
    int64_t sum = 0;
    EACH(term, size->terms) {
        int64_t product = term->coefficient;
        EACH(factor, term->factors)
            product = combine(SIZE_MUL, product, estimate(reviewer, *factor));
        sum = combine(SIZE_ADD, sum, product);
    }
    return sum;
}

static void set_typical(Reviewer *reviewer, const Size *index, int64_t value) {
    *typical_slot(reviewer, index) = duplicate(reviewer->ir->context, &value, sizeof value);
}

static const void **cell_slot(Reviewer *reviewer, const Expr *place) {
    return table_slot(reviewer->ir->context, &reviewer->cells, &place->id, sizeof place->id);
}

static const Expr *put_typical(Ir *ir, const Expr *node, void *reviewer) {
    if (node->kind == EXPR_SIZE)
        return expr_cast(ir, node->type,
                         expr_constant(ir, OW_I64, (Bits)estimate(reviewer, node->sizes.items[0])));
    const Expr *stored = node->kind == EXPR_READ ? *cell_slot(reviewer, node) : NULL;
    return stored ? stored : node;
}

/* Likewise, as a constant; NULL if it depends on data. */
static const Expr *estimate_value(Reviewer *reviewer, const Expr *expr) {
    expr = expr_rewrite(reviewer->ir, expr, put_typical, reviewer);
    return expr->kind == EXPR_CONSTANT ? expr : NULL;
}

/* The index of a loop of the plan stays in its middle. */
static void note_let(Reviewer *reviewer, const Stmt *let) {
    if (list_contains(reviewer->kernel->loops, let->index)) return;
    const Size *usual = let->size ? let->size : let->to;
    const Expr *value = usual ? NULL : estimate_value(reviewer, let->value);
    if (usual) set_typical(reviewer, let->index, estimate(reviewer, usual));
    if (value) set_typical(reviewer, let->index, (int64_t)value->bits);
}

static double points_of(Reviewer *reviewer, SizeList indices) {
    double points = 1;
    EACH(index, indices)
        if (!(*index)->is_picked) points *= (double)estimate(reviewer, index_extent(*index));
    return points;
}

static int64_t length_of(Reviewer *reviewer, const Stmt *loop) {
    int64_t end = estimate(reviewer, loop->end ? loop->end : index_extent(loop->index));
    return end - (loop->first ? estimate(reviewer, loop->first) : 0);
}

/* How often its body runs. A vector loop's counts for each lane. */
static double trips_of(Reviewer *reviewer, const Stmt *stmt) {
    switch (stmt->kind) {
    case STMT_LOOP:
        set_typical(reviewer, stmt->index, stmt->first ? estimate(reviewer, stmt->first) : 0);
        int64_t first = estimate(reviewer, stmt->index), step = estimate(reviewer, stmt->size);
        int64_t trips = (length_of(reviewer, stmt) + step - 1) / (step + !step);
        set_typical(reviewer, stmt->index, first + (trips - 1) / 2 * step);
        return (double)trips;
    case STMT_VECTOR: return (double)length_of(reviewer, stmt);
    case STMT_GRID:
        if (stmt->index) set_typical(reviewer, stmt->index, 1);
        if (!stmt->from) return points_of(reviewer, stmt->indices);
        return (double)estimate(reviewer, stmt->to) - (double)estimate(reviewer, stmt->from);
    default: return 1;
    }
}

/* ---- Dependences ---- */

static bool has_pick_in(AccessList accesses, const Buffer *buffer) {
    EACH(access, accesses)
        if (access->place->buffer == buffer && expr_is_picked(access->place)) return true;
    return false;
}

/* Whether each iteration stores the element before it reads that, and has no other of the buffer.
 */
static bool is_private(Ir *ir, const Sweep *loop, Access store) {
    bool is_stored = false;
    SweepPointers leaves = sweep_leaves(ir->context, loop->body);
    EACH(leaf, leaves) {
        AccessList accesses = sweep_accesses(ir, ONE(SweepList, *leaf));
        EACH(access, accesses)
            if (same_memory(*access, store) &&
                (access->place != store.place || access->is_conditional ||
                 (!access->writes && !is_stored)))
                return false;
        is_stored |= find_common(accesses, ONE(AccessList, &store)) != NULL;
    }
    return store.place->buffer->kind != BUFFER_OPERAND;
}

/* Those that may take a value from one iteration to another. */
static AccessList lasting_accesses(Ir *ir, const Sweep *loop) {
    AccessList accesses = sweep_accesses(ir, loop->body), lasting = {0};
    EACH(access, accesses)
        if (!is_private(ir, loop, *access)) PUSH(ir->context, lasting, *access);
    return lasting;
}

/* Why the innermost or else the outermost of the user's loops keeps its order, or NULL. */
static const char *find_order(Reviewer *reviewer, SweepList sweeps, SizeList fixed,
                              bool is_innermost) {
    Ir *ir = reviewer->ir;
    EACH(sweep, sweeps) {
        if (!sweep->body.count) continue;
        const Size *index = sweep->kept.items[0];
        SizeList inside = list_join(ir->context, fixed, sweep->kept);
        const char *inner = is_innermost ? find_order(reviewer, sweep->body, inside, true) : NULL;
        if (inner) return inner;
        if (!reviewer->target->fuses) return "fusion is switched off, so loops keep their order";
        AccessList accesses = lasting_accesses(ir, sweep);
        const Buffer *carrier = find_carrier(ir, accesses, index, fixed);
        if (!carrier) continue;
        return PHRASE(reviewer,
                      has_pick_in(accesses, carrier)
                          ? "iterations of the loop over %s may meet in %s, at subscripts from data"
                          : "an iteration of the loop over %s may need %s from an earlier one",
                      index->name, title_of(reviewer, carrier));
    }
    return NULL;
}

static const char *why_ordered(Reviewer *reviewer, bool is_innermost) {
    const Group *group = reviewer->kernel->group;
    return find_order(reviewer, group->sweeps, group->loops, is_innermost);
}

static void review_tasks(Reviewer *reviewer) {
    Kernel *kernel = reviewer->kernel;
    if (kernel->library || kernel->task_count->hint > 1 || kernel->operations->hint < WORTH_THREADS)
        return;
    const char *reason = why_ordered(reviewer, false);
    add_phrase(reviewer->ir->context, &kernel->schedule.slow, "runs on one %s, as %s",
               kernel->block ? "block" : "thread", reason ? reason : "all of it is one tile");
}

/* ---- Vectors ---- */

typedef struct Place {
    const Stmt *vector; /* the loop around, or NULL */
    double times;
    bool is_edge;     /* under a branch that the middle of the loops does not take */
    bool is_voted_on; /* it is in a loop that a vote ends */
} Place;

static const char *lane_name(const Stmt *vector) {
    return *vector->index->name ? vector->index->name : "the lanes";
}

/* Whether a pick among the nodes gives each lane another subscript of the access. */
static bool is_picked_by_lane(ExprList nodes, const Expr *access, const Size *lane) {
    EACH(item, nodes) {
        const Expr *pick = *item;
        if (pick->kind == EXPR_PICK && expr_uses(access, pick->sizes.items[0]) &&
            (expr_uses(pick->operands[0], lane) ||
             is_picked_by_lane(nodes, pick->operands[0], lane)))
            return true;
    }
    return false;
}

static int count_stores(const Stmt *loop, const Buffer *buffer) {
    int count = 0;
    EACH(stmt, loop->body) count += (*stmt)->kind == STMT_STORE && (*stmt)->place->buffer == buffer;
    return count;
}

/* Whether the step is that of one of an operand's dimensions, and another lies closer. Any other
 * comes from the subscript, as in x[4 * i]. */
static bool is_due_to_layout(const Buffer *buffer, int64_t step) {
    bool is_own = false, has_closer = false;
    for (int d = 0; d < buffer->strides.count; d++) {
        if (buffer->shape.items[d]->hint == 1) continue;
        is_own |= llabs(buffer->strides.items[d]->hint) == llabs(step);
        has_closer |= llabs(buffer->strides.items[d]->hint) < llabs(step);
    }
    return buffer->kind == BUFFER_OPERAND && is_own && has_closer;
}

/* Why an access goes lane by lane, or NULL if it takes whole vectors. */
static const char *why_by_lanes(Reviewer *reviewer, ExprList nodes, const Expr *access,
                                const Stmt *vector, bool stores) {
    if (is_picked_by_lane(nodes, access, vector->index))
        return PHRASE(reviewer, "a subscript from data changes along %s", lane_name(vector));
    if (!size_uses(read_offset(access), vector->index)) return NULL;
    const Size *stride = size_stride(reviewer->ir, read_offset(access), vector->index);
    if (!stride)
        return PHRASE(reviewer, "a subscript is divided, wrapped or clamped along %s",
                      lane_name(vector));
    int64_t bytes = type_size(access->type);
    if (!stores && size_is(stride, -bytes)) return NULL;
    /* Whole vectors are shuffled: a few channels that are read, or all of those that are stored. */
    int channels = stores ? count_stores(vector, access->buffer) : MOST_CHANNELS;
    for (int step = 1; step == 1 || (step <= channels && step <= MOST_CHANNELS); step++)
        if (size_is(stride, step * bytes)) return NULL;
    if (!stride->hint) return NULL; /* a broadcast, in the cache */
    return PHRASE(reviewer, "its elements lie %" PRId64 " bytes apart along %s%s", stride->hint,
                  lane_name(vector),
                  is_due_to_layout(access->buffer, stride->hint)
                      ? "; store it with that dimension last if you can"
                      : "");
}

/* How many the loop's least lanes of the node fill. */
static int registers_of(const Reviewer *reviewer, const Expr *node, const Stmt *vector) {
    int bytes = vector ? vector->least_lanes * type_size(node->type) : 1;
    return (bytes - 1) / reviewer->target->isa->vector_bytes + 1;
}

/* A store, an accumulation or a check. */
static void review_point(Reviewer *reviewer, const Stmt *stmt, Place at) {
    Ir *ir = reviewer->ir;
    ExprList nodes = expr_nodes(ir, stmt->value);
    if (stmt->place) expr_collect(ir, stmt->place, &nodes);
    if (stmt->condition) expr_collect(ir, stmt->condition, &nodes);
    const Expr *target = stmt->kind == STMT_STORE ? without_picks(stmt->place) : NULL;
    double operations = 1;
    EACH(node, nodes) operations += expr_cost(*node) * registers_of(reviewer, *node, at.vector);
    double cost = operations * at.times / (at.vector ? at.vector->least_lanes : 1);
    reviewer->cost += cost;
    if (!at.vector) {
        bool is_local = target && target->buffer->kind == BUFFER_LOCAL;
        if (is_local && !target->indices.count)
            *cell_slot(reviewer, target) = estimate_value(reviewer, stmt->value);
        /* A product lists its rows, and finds their spans. */
        bool lists_rows =
            is_local && (stmt->value->kind == EXPR_SIZE ||
                         (target->type == OW_I64 && reviewer->kernel->schedule.products.count));
        /* A scatter that threads share, as on private copies, has no faster form. */
        bool is_shared_scatter = target && expr_is_picked(target) &&
                                 reviewer->kernel->task_count->hint > 1 &&
                                 scatter_store(ir, reviewer->kernel->group->sweeps.items);
        /* A range from data that has its own loop leaves only the start and the end of each row. */
        bool frames_a_range = reviewer->kernel->has_votes && !at.is_voted_on;
        if (lists_rows || frames_a_range || is_shared_scatter || at.is_edge) return;
        reviewer->scalar_cost += cost;
        if (target)
            add_finding(reviewer, &reviewer->scalars,
                        (Finding){title_of(reviewer, target->buffer), cost});
        return;
    }
    add_finding(reviewer, &reviewer->vectors,
                (Finding){lane_name(at.vector), cost, at.vector->lanes});
    EACH(node, nodes) {
        if ((*node)->kind != EXPR_READ || (*node)->buffer->kind == BUFFER_VARIABLE) continue;
        const char *reason = why_by_lanes(reviewer, nodes, *node, at.vector, *node == target);
        if (!reason) continue;
        const char *text =
            PHRASE(reviewer, "%s %s, as %s", *node == target ? "scatters" : "gathers",
                   title_of(reviewer, (*node)->buffer), reason);
        reviewer->cost += at.times;
        add_finding(reviewer, &reviewer->slow, (Finding){text, at.times});
    }
}

/* Whether the branch tests what the condition of a rare stage reads. */
static bool is_rare(const Reviewer *reviewer, const Stmt *branch) {
    const Expr *read = expr_find(reviewer->ir, branch->condition, EXPR_READ);
    EACH(sweep, reviewer->kernel->group->sweeps) {
        if (!read || !sweep_is_rare(sweep)) continue;
        const Expr *load = expr_find(reviewer->ir, sweep->outer.items[0].condition, EXPR_LOAD);
        if (load && load->buffer == read->buffer) return true;
    }
    return false;
}

static void review_block(Reviewer *reviewer, Block block, Place at) {
    double word_lanes = reviewer->target->isa->vector_bytes / 4.0;
    EACH(item, block) {
        const Stmt *stmt = *item;
        if (stmt->kind == STMT_IF && is_rare(reviewer, stmt)) continue;
        if (stmt->kind == STMT_LOOP && stmt->is_short) continue; /* the next loop has its work */
        if (stmt->streams)
            add_phrase(reviewer->ir->context, &reviewer->streams, "streams %s",
                       title_of(reviewer, (stmt->target ? stmt->target : stmt->place)->buffer));
        if (stmt_is_at_point(stmt)) review_point(reviewer, stmt, at);
        if (stmt->kind == STMT_LET) note_let(reviewer, stmt);
        if (stmt->kind == STMT_PRODUCT)
            reviewer->cost += at.times * (double)estimate(reviewer, stmt->size) * stmt->lanes *
                              points_of(reviewer, stmt->indices) / word_lanes;
        double times = at.times * trips_of(reviewer, stmt);
        const Expr *holds =
            stmt->kind == STMT_IF ? estimate_value(reviewer, stmt->condition) : NULL;
        if (times > 0)
            review_block(reviewer, stmt->body,
                         (Place){stmt->kind == STMT_VECTOR ? stmt : at.vector, times,
                                 at.is_edge || (holds && !holds->bits),
                                 at.is_voted_on || stmt->is_endless});
    }
}

static void review_loops(Reviewer *reviewer) {
    Context *context = reviewer->ir->context;
    Schedule *schedule = &reviewer->kernel->schedule;
    Text vectors = text_new(context);
    EACH(found, reviewer->vectors)
        if (found->cost * SHARE * SHARE >= reviewer->cost)
            text_add(&vectors, "%s%d along %s", vectors.length ? ", " : "", found->lanes,
                     found->text);
    if (vectors.length && !schedule->products.count && !reviewer->kernel->packs)
        add_phrase(context, &schedule->choices, "vectors of %s", vectors.bytes);
    EACH(stream, reviewer->streams) add_phrase(context, &schedule->choices, "%s", *stream);
    const char *order = why_ordered(reviewer, true);
    const Finding *most = NULL; /* beside vectors, it says what has none */
    EACH(found, reviewer->scalars)
        if (vectors.length && (!most || found->cost > most->cost)) most = found;
    const char *scalar = PHRASE(
        reviewer, "computes %s%sone element at a time, as %s", most ? most->text : "",
        most ? " " : "", order ? order : "its stores are not neighbours along any of its loops");
    add_finding(reviewer, &reviewer->slow, (Finding){scalar, reviewer->scalar_cost});
    double launches = points_of(reviewer, reviewer->kernel->loops);
    EACH(found, reviewer->slow)
        if (found->cost * launches >= reviewer->least_cost && found->cost * SHARE >= reviewer->cost)
            add_phrase(context, &schedule->slow, "%s", found->text);
}

/* ---- Products that were missed ---- */

/* A sum, and the indices that only one or the other of two of its loads has. */
typedef struct Sum {
    const Stage *stage;
    SizeList steps, rows, columns;
    SizeList loops; /* those around it in the kernel */
} Sum;

static bool is_operand(const Expr *node, SizeList steps) {
    return without_picks(node)->buffer && !expr_is_picked(node) && expr_uses_any(node, steps);
}

/* Whether a register tile would use each load many times. */
static bool find_reuse(Reviewer *reviewer, Sum *sum) {
    Context *context = reviewer->ir->context;
    ExprList nodes = expr_nodes(reviewer->ir, sum->stage->value);
    SizeList others =
        list_join(context, sum->steps, list_join(context, reviewer->kernel->loops, sum->loops));
    double terms = points_of(reviewer, sum->stage->value->indices);
    if (terms < WORTH_A_TILE || points_of(reviewer, sum->steps) < FEWEST_REUSES) return false;
    EACH(node, nodes) /* reading such a load is all the work */
        if (is_plain_load(reviewer->ir, *node) && is_operand(*node, sum->steps) &&
            points_of(reviewer, (*node)->indices) >= terms)
            return false;
    EACH(left, nodes) {
        if (!is_operand(*left, sum->steps)) continue;
        EACH(right, nodes) {
            if (!is_operand(*right, sum->steps)) continue;
            SizeList one = list_without(context, (*left)->indices, others);
            SizeList other = list_without(context, (*right)->indices, others);
            sum->rows = list_without(context, one, other);
            sum->columns = list_without(context, other, one);
            if (points_of(reviewer, sum->rows) >= FEWEST_REUSES &&
                points_of(reviewer, sum->columns) >= FEWEST_REUSES)
                return true;
        }
    }
    return false;
}

static const char *why_no_product(Reviewer *reviewer, Sum sum) {
    const Expr *term = sum.stage->value;
    if (!reviewer->target->fuses) return "fusion is switched off";
    if (!stage_accumulates(sum.stage))
        return PHRASE(
            reviewer,
            "the loop over %s fixes the order of its steps; write it with sum, min or max",
            sum.steps.items[sum.steps.count - 1]->name);
    if (sum.loops.count)
        return PHRASE(reviewer, "it stands in the loop over %s, which stays inside this kernel",
                      sum.loops.items[sum.loops.count - 1]->name);
    if (is_gpu(reviewer->target))
        return "a GPU has tiles only for a function of one row's element and one column's";
    if (type_size(term->type) < 4) return "its results are narrower than 32 bits";
    ExprList nodes = expr_nodes(reviewer->ir, term);
    EACH(item, nodes) {
        const Expr *node = *item;
        if ((node->kind == EXPR_SIZE || is_operand(node, node->indices)) &&
            expr_uses_any(node, sum.rows) && expr_uses_any(node, sum.columns))
            return PHRASE(reviewer, "its term has a subscript or a condition on both %s and %s",
                          sum.rows.items[0]->name, sum.columns.items[0]->name);
    }
    return "no micro-kernel computes its term";
}

static bool adds_to_itself(const Stage *store) {
    const Expr *value = store->value;
    return (expr_applies(value, OP_ADD) || expr_applies(value, OP_MIN) ||
            expr_applies(value, OP_MAX)) &&
           (value->operands[0] == store->target || value->operands[1] == store->target);
}

/* Reductions, and the loops that add to one place again and again. */
static void review_sums(Reviewer *reviewer, SweepList sweeps, SizeList loops) {
    Ir *ir = reviewer->ir;
    SizeList around = list_join(ir->context, reviewer->kernel->loops, loops);
    EACH(sweep, sweeps) {
        review_sums(reviewer, sweep->body, list_join(ir->context, loops, sweep->kept));
        if (sweep->product || sweep_is_rare(sweep)) continue;
        EACH(stage, sweep->reduced.count ? sweep->inner : sweep->outer) {
            Sum sum = {stage, sweep->reduced, .loops = loops};
            if (stage_stores(stage) && !adds_to_itself(stage)) continue;
            if (stage_stores(stage))
                sum.steps = list_without(ir->context, around, stage->target->indices);
            if (!stage->failure && find_reuse(reviewer, &sum))
                add_phrase(ir->context, &reviewer->kernel->schedule.slow,
                           "the reduction over %s gets no register tile, as %s",
                           sum.steps.items[sum.steps.count - 1]->name,
                           why_no_product(reviewer, sum));
        }
    }
}

/* ---- Temporaries ---- */

/* `is_known` has the slots of those that earlier kernels touch. */
static void review_temporaries(Reviewer *reviewer, bool *is_known) {
    Ir *ir = reviewer->ir;
    Kernel *kernel = reviewer->kernel;
    int64_t room = kernel->block ? GPU_CACHE_BYTES : reviewer->target->cache_bytes;
    EACH(used, kernel->buffers) {
        const Buffer *buffer = used->buffer;
        if (buffer->kind != BUFFER_TEMPORARY || is_known[buffer->slot]) continue;
        is_known[buffer->slot] = true;
        int64_t bytes =
            size_scale(ir, size_product(ir, buffer->shape), type_size(buffer->type))->hint;
        if (bytes > room)
            add_phrase(ir->context, &kernel->schedule.slow,
                       "stores %s%s, whose %" PRId64 " bytes outgrow the cache",
                       kernel->packs ? "a packed copy of " : "", title_of(reviewer, buffer), bytes);
    }
}

/* In instructions, of all its launches. */
static double time_of(Reviewer *reviewer) {
    double moving = (double)reviewer->kernel->traffic->hint / BYTES_PER_INSTRUCTION;
    return (reviewer->cost > moving ? reviewer->cost : moving) *
           points_of(reviewer, reviewer->kernel->loops);
}

/* A reviewer for a copy of each kernel. On a CPU, they have counted its instructions. */
static Reviewer *count_costs(Ir *ir, KernelList kernels, const Target *target) {
    Reviewer *reviewers = NEW_ARRAY(ir->context, Reviewer, kernels.count);
    double least = FEWEST_OPERATIONS;
    for (int i = 0; i < kernels.count; i++) {
        Kernel *kernel = duplicate(ir->context, kernels.items[i], sizeof(Kernel));
        reviewers[i] = (Reviewer){ir, target, kernel};
        if (is_gpu(target)) continue;
        review_block(&reviewers[i], kernel->body, (Place){NULL, 1});
        double share = time_of(&reviewers[i]) / SHARE_OF_CALL;
        if (kernel->phase == EACH_CALL && share > least) least = share;
    }
    for (int i = 0; i < kernels.count; i++) reviewers[i].least_cost = least;
    return reviewers;
}

KernelList review_kernels(Program *program, KernelList kernels, const Target *target) {
    Context *context = program->ir->context;
    bool *is_known = NEW_ARRAY(context, bool, program->buffers.count);
    KernelList reviewed = {0};
    Reviewer *reviewers = count_costs(program->ir, kernels, target);
    for (int i = 0; i < kernels.count; i++) {
        Reviewer reviewer = reviewers[i];
        Kernel *kernel = reviewer.kernel;
        StagePointers stages = sweep_stages(context, kernel->group->sweeps);
        EACH(stage, stages) {
            if (!stage_stores(*stage) || kernel->packs || kernel->combines) continue;
            EACH(phrase, *rewrites_of(program, stage_buffer(*stage)))
                add_phrase(context, &kernel->schedule.choices, "%s", *phrase);
        }
        if (!is_gpu(target)) review_loops(&reviewer);
        review_tasks(&reviewer);
        if (!kernel->packs && !kernel->prepares && !kernel->combines)
            review_sums(&reviewer, kernel->group->sweeps, (SizeList){0});
        if (!is_gpu(target) && time_of(&reviewer) < reviewer.least_cost)
            kernel->schedule.slow.count = 0;
        review_temporaries(&reviewer, is_known);
        if (kernel->phase != EACH_CALL) kernel->schedule.slow.count = 0;
        PUSH(context, reviewed, kernel);
    }
    return reviewed;
}
