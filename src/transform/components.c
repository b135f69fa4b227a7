/* Takes apart the narrow dimension of points in space, where a formula is over pairs of them. Each
 * component gets stages of its own, and a dense copy of its inputs. Fusion then makes the sums
 * siblings, which compute once what they have in common, with vectors along a long index.
 *
 *     d[i, j, k] = p[j, k] - p[i, k]             x[j] = p[j, 0]; dx[i, j] = x[j] - x[i]; ...
 *     r[i, j] = sum(k: d[i, j, k] * ...)    ->   r[i, j] = dx[i, j] * dx[i, j] + ...
 *     a[i, k] = sum(j: d[i, j, k] / r[i, j])     ax[i] = sum(j: dx[i, j] / r[i, j]); ...
 *                                                a[i, k] = where(k == 0, ax[i], ...) */
#include "transform/dependence.h"

enum {
    MOST_COMPONENTS = 7, /* a longer sum over pairs is a product */
    MOST_SIBLINGS = 16,
    MOST_NODES = 600 /* in all of them */
};

/* What is known of a temporary that is written once. */
typedef struct Temporary {
    bool is_pairwise;
    const Stage *formula; /* if it has components: its own, and theirs along this dimension */
    int dimension;
    ExprList components;
} Temporary;

typedef struct Splitter {
    Program *program;
    int *writes, buffer_count; /* by slot, for the buffers from before the pass */
    Table temporaries;
    StageList *stages; /* so far */
    SizeList loops;
    Table copies; /* by load, within one of the program's stages */
    bool has_changed;
} Splitter;

static Temporary *temporary_of(Splitter *splitter, const Buffer *buffer) {
    Context *context = splitter->program->ir->context;
    const void **known =
        table_slot(context, &splitter->temporaries, &buffer->slot, sizeof buffer->slot);
    if (!*known) *known = NEW(context, Temporary);
    return (Temporary *)*known;
}

static bool is_long(Ir *ir, const Size *index) {
    return likely_at_least(ir, index_extent(index), MOST_COMPONENTS + 1);
}

/* Whether one of the `indices` that is not among the `others` is long. */
static bool has_long_index(Ir *ir, SizeList indices, SizeList others) {
    EACH(index, indices)
        if (!(*index)->is_picked && !list_contains(others, *index) && is_long(ir, *index))
            return true;
    return false;
}

static SizeList all_indices(Ir *ir, const Stage *stage) {
    const Expr *reduction = stage_reduction(ir, stage);
    return reduction ? list_join(ir->context, stage->domain, reduction->sizes) : stage->domain;
}

/* Whether the stage combines each element of one tensor with many of another, or goes on from such
 * a stage. With an input as large as itself, reading that is all the work. */
static bool is_pairwise(Splitter *splitter, const Stage *stage) {
    Ir *ir = splitter->program->ir;
    SizeList all = all_indices(ir, stage);
    ExprList loads = stage_loads(ir, stage);
    bool goes_on = false;
    EACH(load, loads) {
        if (temporary_of(splitter, (*load)->buffer)->is_pairwise)
            goes_on = true;
        else if (!list_without(ir->context, all, (*load)->indices).count)
            return false;
    }
    EACH(one, loads) {
        SizeList own = list_without(ir->context, (*one)->indices, splitter->loops);
        for (const Expr **other = loads.items; !goes_on && other < one; other++) {
            SizeList theirs = list_without(ir->context, (*other)->indices, splitter->loops);
            goes_on = list_without(ir->context, theirs, own).count &&
                      has_long_index(ir, own, theirs) && has_long_index(ir, theirs, own);
        }
    }
    return goes_on;
}

/* A free extent counts only in a last dimension, so that a small batch gets no kernel of its own.
 */
static bool is_narrow(Ir *ir, const Stage *stage, const Size *index) {
    const Size *extent = index_extent(index);
    bool is_last = size_is_constant(extent);
    ExprList loads = stage_loads(ir, stage);
    EACH(load, loads)
        is_last |=
            (*load)->sizes.count > 1 && (*load)->sizes.items[(*load)->sizes.count - 1] == index;
    return is_last && !is_long(ir, index) && guard_value(ir, extent) > 1 &&
           extent->hint * expr_nodes(ir, stage->value).count <= MOST_NODES;
}

/* The last narrow index of the domain, unless there would be too many components in all. */
static const Size *narrow_index(Ir *ir, const Stage *stage, const Expr *value) {
    const Size *found = NULL;
    int64_t count = 1;
    EACH(index, stage->domain) {
        if (count > MOST_SIBLINGS || !expr_uses(value, *index) || !is_narrow(ir, stage, *index))
            continue;
        found = *index;
        count *= index_extent(found)->hint;
    }
    return count <= MOST_SIBLINGS ? found : NULL;
}

static const Expr *read_component(Ir *ir, const Expr *node, void *splitter) {
    const Temporary *temporary = node->buffer ? temporary_of(splitter, node->buffer) : NULL;
    if (!temporary || !temporary->formula || node->inside) return node;
    const Size *position = node->sizes.items[temporary->dimension];
    if (!size_is_constant(position) ||
        (uint64_t)position->hint >= (uint64_t)temporary->components.count)
        return node;
    return read_component(ir,
                          expr_rename(ir, temporary->components.items[position->hint],
                                      (Renaming){temporary->formula->domain, node->sizes}),
                          splitter);
}

/* Whether the load is of one component of many points, and the stage reads each many times. */
static bool is_worth_copying(const Splitter *splitter, const Stage *stage, const Expr *load) {
    Ir *ir = splitter->program->ir;
    SizeList own = list_without(ir->context, load->indices, splitter->loops);
    if (!is_plain_load(ir, load) || expr_is_picked(load) || !own.count ||
        !size_is_constant(load->sizes.items[load->sizes.count - 1]))
        return false;
    EACH(subscript, load->sizes)
        if ((*subscript)->indices.count > 1) return false;
    EACH(index, own)
        if (guard_equals(ir, size_stride(ir, load_offset(ir, load), *index), type_size(load->type)))
            return false;
    return has_long_index(ir, all_indices(ir, stage), own);
}

static void copy_inputs(Splitter *splitter, Stage *stage) {
    Program *program = splitter->program;
    Ir *ir = program->ir;
    ExprList loads = stage_loads(ir, stage);
    EACH(load, loads) {
        if (!is_worth_copying(splitter, stage, *load)) continue;
        const void **copy =
            table_slot(ir->context, &splitter->copies, &(*load)->id, sizeof(*load)->id);
        if (!*copy) {
            SizeList own = list_without(ir->context, (*load)->indices, splitter->loops);
            Stage store = temporary_stage(program, "component", own, *load);
            program->buffers.items[store.target->buffer->slot]->lane_dimension = own.count;
            PUSH(ir->context, *splitter->stages, store);
            *copy = store.target;
        }
        stage->value = expr_replace(ir, stage->value, *load, *copy);
        splitter->has_changed = true;
    }
}

static void add_stage(Splitter *splitter, Stage stage);

/* Adds a stage for the value at each position along the index, and returns their loads. */
static ExprList add_components(Splitter *splitter, const Stage *whole, const Expr *value,
                               const Size *index) {
    Ir *ir = splitter->program->ir;
    SizeList domain = list_without(ir->context, whole->domain, ONE(SizeList, &index));
    const Buffer *buffer = stage_buffer(whole);
    ExprList components = {0};
    for (int64_t position = 0; position < index_extent(index)->hint; position++) {
        Stage stage =
            temporary_stage(splitter->program, buffer_title(ir->context, buffer), domain,
                            expr_substitute(ir, value, index, size_constant(ir, position)));
        PUSH(ir->context, components, stage.target);
        add_stage(splitter, stage);
    }
    splitter->has_changed = true;
    return components;
}

static const Expr *choose_component(Ir *ir, ExprList components, const Size *index) {
    const Expr *chosen = components.items[components.count - 1];
    for (int i = components.count - 2; i >= 0; i--)
        chosen = expr_select(
            ir,
            expr_apply(ir, OP_EQUAL, expr_size(ir, OW_I32, index), expr_constant(ir, OW_I32, i)),
            components.items[i], chosen);
    return chosen;
}

static bool is_written_once(const Splitter *splitter, const Stage *stage) {
    const Buffer *buffer = stage_buffer(stage);
    EACH(rule, splitter->program->tile_rules)
        if (rule->buffer == buffer) return false;
    return buffer->kind == BUFFER_TEMPORARY && list_equals(stage->target->sizes, stage->domain) &&
           (buffer->slot >= splitter->buffer_count || splitter->writes[buffer->slot] == 1);
}

/* A temporary stays beside its components, for any reader that needs it whole. */
static void take_apart(Splitter *splitter, Stage *stage) {
    Ir *ir = splitter->program->ir;
    const Expr *reduction = stage_reduction(ir, stage);
    if (reduction && reduction->sizes.count == 1 && is_narrow(ir, stage, *reduction->sizes.items)) {
        stage->value = expr_replace(ir, stage->value, reduction, unrolled_reduction(ir, reduction));
        stage_rewrite(ir, stage, read_component, splitter);
        reduction = NULL;
    }
    const Size *index = narrow_index(ir, stage, reduction ? reduction : stage->value);
    if (reduction && index) {
        ExprList sums = add_components(splitter, stage, reduction, index);
        stage->value = expr_replace(ir, stage->value, reduction, choose_component(ir, sums, index));
    } else if (!reduction && is_written_once(splitter, stage)) {
        Temporary *temporary = temporary_of(splitter, stage_buffer(stage));
        temporary->is_pairwise = true;
        if (!index) return;
        temporary->components = add_components(splitter, stage, stage->value, index);
        temporary->dimension = list_position(stage->domain, index);
        temporary->formula = duplicate(ir->context, stage, sizeof *stage);
    }
}

static void add_stage(Splitter *splitter, Stage stage) {
    Ir *ir = splitter->program->ir;
    if (!stage.condition && !stage_product(ir, &stage) && stage.target->kind == EXPR_LOAD) {
        stage_rewrite(ir, &stage, read_component, splitter);
        if (is_pairwise(splitter, &stage)) {
            take_apart(splitter, &stage);
            copy_inputs(splitter, &stage);
        }
    }
    PUSH(ir->context, *splitter->stages, stage);
}

static StageList split_stages(Splitter *splitter, StageList stages, SizeList loops) {
    Context *context = splitter->program->ir->context;
    StageList result = {0};
    EACH(stage, stages) {
        if (!stage->target) {
            stage->body =
                split_stages(splitter, stage->body, list_join(context, loops, stage->domain));
            PUSH(context, result, *stage);
            continue;
        }
        splitter->stages = &result;
        splitter->loops = loops;
        splitter->copies = (Table){0};
        add_stage(splitter, *stage);
    }
    splitter->stages = NULL;
    return result;
}

bool split_components(Program *program) {
    Context *context = program->ir->context;
    Splitter splitter = {program, NEW_ARRAY(context, int, program->buffers.count),
                         program->buffers.count};
    StagePointers leaves = stage_leaves(context, program->stages);
    EACH(leaf, leaves) splitter.writes[stage_buffer(*leaf)->slot]++;
    program->stages = split_stages(&splitter, program->stages, (SizeList){0});
    return splitter.has_changed;
}
