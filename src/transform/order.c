/* Sorts the stages depth first, as fusion joins only near neighbours. A stage then follows the last
 * input that it visits, so it visits last the one that it is best fused with: the largest, or a
 * product's left factor. Its right factor comes first. Stages that nothing needs are dropped.
 *
 *     p = softmax(s)        v = x * w
 *     v = x * w        ->   p = softmax(s)
 *     y = p * v             y = p * v */
#include "transform/dependence.h"
#include "transform/fuse.h"

typedef struct Needs {
    LIST(int) stages; /* positions, in the order of their visits */
    int next;
    bool is_root, is_met;
} Needs;

/* Of a buffer, so far. */
typedef struct History {
    int writer; /* one more than its position */
    LIST(int) readers;
    bool follows_product;
} History;

static int rank_of_need(const Expr *product, Access access) {
    if (product && access.place == term_factor(product->operands[0], 0)) return OW_MAX_RANK * 2;
    if (product && access.place == term_factor(product->operands[0], 1)) return -1;
    return access.place->indices.count;
}

static bool follows_product(const History *histories, Access access) {
    return histories[memory_of(access.place->buffer)->slot].follows_product;
}

/* Of two as large, such as scores and their bias, the one that a product leads to. */
static bool comes_later(const Expr *product, const History *histories, Access one, Access other) {
    int lead = rank_of_need(product, one) - rank_of_need(product, other);
    return lead ? lead > 0
                : !follows_product(histories, other) && follows_product(histories, one) &&
                      !other.writes;
}

static AccessList accesses_in_order(Ir *ir, const Stage *stage, const History *histories) {
    AccessList accesses = {0};
    StagePointers leaves = stage_leaves(ir->context, ONE(StageList, stage));
    EACH(leaf, leaves) add_accesses(ir, *leaf, &accesses);
    const Expr *product = stage_product(ir, stage);
    for (int i = 1; stage->target && i < accesses.count; i++) {
        Access access = accesses.items[i];
        int place = i;
        for (; place > 0 && comes_later(product, histories, accesses.items[place - 1], access);
             place--)
            accesses.items[place] = accesses.items[place - 1];
        accesses.items[place] = access;
    }
    return accesses;
}

static Needs find_needs(Ir *ir, const Stage *stage, int position, History *histories) {
    Needs needs = {.is_root = !stage->target || stage->failure || stage_barrier(ir, stage)};
    AccessList accesses = accesses_in_order(ir, stage, histories);
    bool has_product = stage_product(ir, stage);
    EACH(access, accesses) {
        const History *history = &histories[memory_of(access->place->buffer)->slot];
        if (history->writer) PUSH(ir->context, needs.stages, history->writer - 1);
        has_product |= history->follows_product;
        if (!access->writes) continue;
        EACH(reader, history->readers) PUSH(ir->context, needs.stages, *reader);
        needs.is_root |= access->place->buffer->kind == BUFFER_OPERAND;
    }
    EACH(access, accesses) {
        History *history = &histories[memory_of(access->place->buffer)->slot];
        if (access->writes)
            *history = (History){position + 1, .follows_product = has_product};
        else
            PUSH(ir->context, history->readers, position);
    }
    return needs;
}

/* With a stack of its own, as a model may be a chain of any length. */
static void visit(const Program *program, Needs *needs, int root, int *stack, StageList *order) {
    int depth = 0;
    needs[stack[depth++] = root].is_met = true;
    while (depth > 0) {
        Needs *top = &needs[stack[depth - 1]];
        if (top->next == top->stages.count) {
            PUSH(program->ir->context, *order, program->stages.items[stack[--depth]]);
            continue;
        }
        int needed = top->stages.items[top->next++];
        if (!needs[needed].is_met) needs[stack[depth++] = needed].is_met = true;
    }
}

static Phase phase_of(const Stage *stage) {
    while (!stage->target) stage = stage->body.items;
    return stage_buffer(stage)->phase;
}

void order_stages(Program *program) {
    Context *context = program->ir->context;
    int count = program->stages.count;
    History *histories = NEW_ARRAY(context, History, program->buffers.count);
    Needs *needs = NEW_ARRAY(context, Needs, count);
    int *stack = NEW_ARRAY(context, int, count);
    for (int i = 0; i < count; i++)
        needs[i] = find_needs(program->ir, &program->stages.items[i], i, histories);
    StageList order = {0};
    for (int i = 0; i < count; i++)
        if (needs[i].is_root && !needs[i].is_met) visit(program, needs, i, stack, &order);
    program->stages = (StageList){0};
    for (int phase = ONCE; phase >= EACH_CALL; phase--)
        EACH(stage, order)
            if ((int)phase_of(stage) == phase) PUSH(context, program->stages, *stage);
}
