/* Inlining. The loads of a temporary become its formula, where computing that again costs less than
 * storing and loading it. Costs are in vector operations at each point.
 *
 *     t[i] = 2 * x[i]
 *     y[i] = t[i] + 1   ->   y[i] = 2 * x[i] + 1 */
#include "transform/dependence.h"

enum {
    MOST_NODES = 200,      /* so that the time to compile grows no faster than the program */
    STORE_COST = 2,        /* into a buffer that stays in the cache */
    LARGE_STORE_COST = 64, /* into one that does not */
    WIDE_STORE_COST = 16,  /* of more bytes than the stage reads */
    FEW_READS = 4, /* with more, as in a pool, computing it again moves more than storing it */
    FREE_COST = 8, /* of a pattern such as one_hot's, which reads next to nothing */
    REPEATS = 16   /* assumed of a load that a loop repeats */
};

/* What is known of a buffer. Positions count the stores and checks of the program. */
typedef struct Life {
    LIST(int) writes;
    int next_write; /* the first of those that the inliner has not passed */
    int depth;      /* of loops around its first store */
    int last_use, evaluations;
    int anchor; /* if not 0: the position of the product in whose epilogue it can be computed */
    bool is_reshaped, is_read, is_factor;
    const Stage *formula; /* once it is to be inlined */
} Life;

typedef struct Inliner {
    Ir *ir;
    const Program *program;
    const bool *is_large;
    Life *lives; /* by slot */
    int position;
    SizeList loops;      /* the indices of those around, outermost first */
    LIST(int) loop_ends; /* and the last position in each */
} Inliner;

static bool is_affine(Ir *ir, const Expr *node) {
    EACH(size, node->sizes)
        if (!size_is_affine(ir, *size)) return false;
    return true;
}

/* Whether the stage reads each of the load's elements more than once, in itself or in the
 * loops that the definition stands outside of. */
static bool repeats(const Inliner *inliner, const Stage *stage, const Expr *load,
                    const Expr *reduction) {
    Ir *ir = inliner->ir;
    SizeList scope = stage->domain;
    int depth = inliner->lives[load->buffer->slot].depth;
    EACH(loop, inliner->loops)
        if (loop - inliner->loops.items >= depth && !expr_uses(load, *loop)) return true;
    if (reduction &&
        list_without(ir->context, load->indices, reduction->sizes).count < load->indices.count)
        scope = list_join(ir->context, scope, reduction->sizes);
    EACH(subscript, load->sizes)
        if ((*subscript)->indices.count > 1 && is_affine(ir, load)) return true; /* a window */
    if (find_sort(ONE(ExprList, &stage->value))) return false; /* it reads each key once */
    return expr_is_picked(load) || list_without(ir->context, scope, load->indices).count;
}

static void note_uses(Inliner *inliner, const Stage *stage) {
    const Expr *reduction = stage_reduction(inliner->ir, stage);
    ExprList loads = stage_loads(inliner->ir, stage);
    EACH(load, loads) {
        Life *life = &inliner->lives[(*load)->buffer->slot];
        int until = inliner->position;
        EACH(end,
             inliner->loop_ends) /* a loop that the definition stands outside of comes back to it */
            if (end - inliner->loop_ends.items == life->depth) until = *end;
        if (until > life->last_use) life->last_use = until;
        life->evaluations += repeats(inliner, stage, *load, reduction) ? REPEATS : 1;
        life->is_reshaped |= !is_affine(inliner->ir, *load);
    }
    ExprList factors =
        reduction && reduction->bits ? expr_nodes(inliner->ir, reduction) : (ExprList){0};
    EACH(node, factors)
        if ((*node)->buffer) inliner->lives[(*node)->buffer->slot].is_factor = true;
}

static void survey(Inliner *inliner, StageList stages) {
    Context *context = inliner->ir->context;
    EACH(stage, stages) {
        if (!stage->target) {
            PUSH(context, inliner->loop_ends,
                 inliner->position + stage_leaves(context, stage->body).count);
            PUSH(context, inliner->loops, stage->domain.items[0]);
            survey(inliner, stage->body);
            inliner->loops.count--;
            inliner->loop_ends.count--;
            continue;
        }
        inliner->position++;
        note_uses(inliner, stage);
        Life *life = &inliner->lives[stage_buffer(stage)->slot];
        if (!life->writes.count) life->depth = inliner->loop_ends.count;
        PUSH(context, life->writes, inliner->position);
    }
}

static bool changes_until(Inliner *inliner, const Buffer *buffer, int until) {
    Life *life = &inliner->lives[memory_of(buffer)->slot];
    while (life->next_write < life->writes.count &&
           life->writes.items[life->next_write] <= inliner->position)
        life->next_write++;
    return life->next_write < life->writes.count && life->writes.items[life->next_write] <= until;
}

static bool is_in_place(Ir *ir, const Expr *load, SizeList domain) {
    EACH(subscript, load->sizes)
        if (!size_is(*subscript, 0) && !list_contains(domain, *subscript)) return false;
    return !list_without(ir->context, domain, load->indices).count;
}

/* What a product can compute from each sum as it stores it costs less there than in any reader. */
static int find_anchor(const Inliner *inliner, const Stage *stage, ExprList nodes) {
    if (find_choice(nodes)) return inliner->position; /* it finishes a product */
    int anchor = 0;
    EACH(node, nodes) {
        if ((*node)->kind == EXPR_REDUCE) return (*node)->bits ? inliner->position : 0;
        int own = (*node)->buffer ? inliner->lives[(*node)->buffer->slot].anchor : 0;
        if (own > anchor && is_in_place(inliner->ir, *node, stage->domain)) anchor = own;
    }
    EACH(node, nodes) {
        const Life *life = (*node)->buffer ? &inliner->lives[(*node)->buffer->slot] : NULL;
        if (life && life->anchor != anchor && life->writes.count &&
            life->writes.items[life->writes.count - 1] > anchor)
            return 0;
    }
    return anchor;
}

/* Whether it makes bytes into something wider, as dequantising does. The bytes are then what to
 * store, even in a product's epilogue. */
static bool widens_bytes(Ir *ir, const Stage *stage, ExprList nodes) {
    int bytes = 0;
    EACH(node, nodes) {
        if (!(*node)->buffer || list_without(ir->context, stage->domain, (*node)->indices).count)
            continue;
        if ((*node)->type != OW_U8 && (*node)->type != OW_I8) return false;
        bytes++;
    }
    return bytes && bytes < type_size(stage->target->type);
}

static bool may_inline(Inliner *inliner, const Stage *stage, ExprList nodes) {
    const Buffer *buffer = stage_buffer(stage);
    const Life *life = &inliner->lives[buffer->slot];
    if (buffer->kind != BUFFER_TEMPORARY || life->writes.count != 1 || life->is_factor ||
        buffer->lane_dimension || (life->anchor && !widens_bytes(inliner->ir, stage, nodes)) ||
        nodes.count > MOST_NODES || stage->condition ||
        !list_equals(stage->target->sizes, stage->domain) || stage_barrier(inliner->ir, stage))
        return false;
    EACH(rule, inliner->program->tile_rules)
        if (rule->buffer == buffer) return false;
    EACH(node, nodes) {
        if ((*node)->kind == EXPR_REDUCE || (*node)->kind == EXPR_RANK) return false;
        if ((*node)->buffer && changes_until(inliner, (*node)->buffer, life->last_use))
            return false;
        /* Divisions within divisions would double the subscripts with each stage. */
        if (life->is_reshaped && !is_affine(inliner->ir, *node)) return false;
    }
    return true;
}

typedef struct Cost {
    int64_t operations, reads;
} Cost;

/* What does not vary along the whole domain is hoisted out of the loops, and costs nothing. */
static Cost cost_of(Ir *ir, const Stage *stage, ExprList nodes) {
    Cost cost = {0};
    EACH(node, nodes) {
        SizeList indices = (*node)->indices;
        if (!indices.count || list_without(ir->context, stage->domain, indices).count) continue;
        cost.operations += expr_cost(*node);
        cost.reads += (*node)->buffer != NULL;
    }
    return cost;
}

static bool is_free(Cost cost) {
    return cost.operations <= FREE_COST && !cost.reads;
}

bool is_pattern(Ir *ir, const Stage *stage) {
    return is_free(cost_of(ir, stage, expr_nodes(ir, stage->value)));
}

static bool pays_to_inline(Inliner *inliner, const Stage *stage, ExprList nodes) {
    int slot = stage_buffer(stage)->slot;
    Cost cost = cost_of(inliner->ir, stage, nodes);
    int evaluations = inliner->lives[slot].evaluations;
    bool spares_memory = inliner->is_large[slot] && cost.reads <= FEW_READS;
    int64_t storing = cost.operations + evaluations +
                      (spares_memory                             ? LARGE_STORE_COST
                       : widens_bytes(inliner->ir, stage, nodes) ? WIDE_STORE_COST
                                                                 : STORE_COST);
    return cost.operations * evaluations < storing || is_free(cost);
}

/* Where the outer load would read nothing, neither may those that take its place. */
static const Expr *add_guard(Ir *ir, const Expr *node, void *state) {
    const Size *inside = *(const Size **)state;
    if (!node->buffer || !node->indices.count) return node;
    if (node->inside) inside = size_atom(ir, SIZE_MINIMUM, node->inside, inside);
    return expr_load(ir, node->buffer, node->sizes, inside);
}

static const Expr *expand(Ir *ir, const Expr *node, void *state) {
    const Inliner *inliner = state;
    const Stage *formula = node->buffer ? inliner->lives[node->buffer->slot].formula : NULL;
    if (!formula) return node;
    Renaming renaming = {formula->domain, node->sizes};
    if (!node->inside) return expr_rename(ir, formula->value, renaming);
    /* A stand-in keeps the guard from being renamed, and marks even a load that ends up fixed. */
    const Size *guard = size_index(ir, "guard", size_constant(ir, 1));
    const Expr *guarded = expr_rewrite(ir, formula->value, add_guard, &guard);
    return expr_rename(ir, guarded,
                       (Renaming){list_join(ir->context, renaming.from, (SizeList){&guard, 1, 0}),
                                  list_join(ir->context, renaming.to,
                                            (SizeList){(const Size **)&node->inside, 1, 0})});
}

static StageList expand_all(Inliner *inliner, StageList stages) {
    Ir *ir = inliner->ir;
    StageList remaining = {0};
    EACH(original, stages) {
        Stage stage = *original;
        stage.body = expand_all(inliner, stage.body);
        if (stage.target) {
            inliner->position++;
            stage_rewrite(ir, &stage, expand, inliner);
            ExprList nodes = expr_nodes(ir, stage.value);
            inliner->lives[stage_buffer(&stage)->slot].anchor = find_anchor(inliner, &stage, nodes);
            if (may_inline(inliner, &stage, nodes) && pays_to_inline(inliner, &stage, nodes))
                inliner->lives[stage_buffer(&stage)->slot].formula =
                    duplicate(ir->context, &stage, sizeof stage);
        }
        PUSH(ir->context, remaining, stage);
    }
    return remaining;
}

static void mark_reads(Inliner *inliner, const Stage *stage) {
    ExprList loads = stage_loads(inliner->ir, stage);
    EACH(load, loads) inliner->lives[(*load)->buffer->slot].is_read = true;
}

/* Backwards, so that what only dead stages read dies too. */
static StageList drop_unread(Inliner *inliner, StageList stages) {
    int first = stages.count;
    for (int i = stages.count - 1; i >= 0; i--) {
        Stage stage = stages.items[i];
        stage.body = drop_unread(inliner, stage.body);
        const Buffer *buffer = stage.target ? stage_buffer(&stage) : NULL;
        const Life *life = buffer ? &inliner->lives[buffer->slot] : NULL;
        if (!life ? !stage.body.count
                  : buffer->kind == BUFFER_TEMPORARY && !stage.failure && life->writes.count == 1 &&
                        !life->is_read)
            continue;
        if (life) mark_reads(inliner, &stage);
        stages.items[--first] = stage;
    }
    return (StageList){stages.count ? stages.items + first : NULL, stages.count - first, 0};
}

StageList inline_stages(const Program *program, const bool *is_large) {
    Ir *ir = program->ir;
    Inliner inliner = {ir, program, is_large, NEW_ARRAY(ir->context, Life, program->buffers.count)};
    survey(&inliner, program->stages);
    inliner.position = 0;
    return drop_unread(&inliner, expand_all(&inliner, program->stages));
}
