/* Splits dimensions into the factors that reshapes pair up. A tensor is then read with the
 * subscripts that it is written with, which fusion needs, and with no division. A split spreads
 * from stage to tensor to stage until all agree.
 *
 *     t[m, n] = ...                        t[b, s, n] = ...
 *     y[b, s, n] = t[b * S + s, n]    ->   y[b, s, n] = t[b, s, n]
 *
 * An operator has only its groups split, such as the heads that share their keys. The members of a
 * group are then rows of one product, and its other factor is read where it lies.
 *
 *     s[h, j] = sum(d: q[h, d] * k[h / 4, j, d])
 *         ->   s[g, r, j] = sum(d: q[4 * g + r, d] * k[g, j, d]) */
#include "transform/dependence.h"
#include "transform/fuse.h"

enum { MOST_CODES_IN_A_BYTE = 4 };

typedef struct Splitter {
    Ir *ir;
    Program *program;
    StagePointers *users; /* by slot */
    bool *is_fixed;       /* by slot: its shape must stay */
    StagePointers waiting;
    const Size *group; /* if not NULL, the only factor that is split off */
} Splitter;

/* An index becomes others, or a dimension of a buffer does. */
typedef struct Change {
    const Size *index, *value;
    SizeList indices;
    const Buffer *buffer;
    int dimension;
    const Size *factor;
} Change;

static SizeList with_replaced(Context *context, SizeList list, int position, SizeList items) {
    SizeList after = list_slice(list, position + 1, list.count - position - 1);
    return list_join(context, list_join(context, list_slice(list, 0, position), items), after);
}

static void rewrite_whole(Ir *ir, Stage *stage, ExprChange *change, void *state) {
    stage->target = expr_rewrite(ir, stage->target, change, state);
    stage->value = expr_rewrite(ir, stage->value, change, state);
    stage->condition = expr_rewrite(ir, stage->condition, change, state);
}

static const Expr *change_reduction(Ir *ir, const Expr *node, void *state) {
    const Change *change = state;
    int position = node->kind == EXPR_REDUCE ? list_position(node->sizes, change->index) : -1;
    if (position < 0) return node;
    return expr_reduce(ir, node->op,
                       with_replaced(ir->context, node->sizes, position, change->indices),
                       expr_substitute(ir, node->operands[0], change->index, change->value));
}

static void change_index(Ir *ir, Stage *stage, Change change) {
    int position = list_position(stage->domain, change.index);
    if (position < 0) {
        rewrite_whole(ir, stage, change_reduction, &change);
        return;
    }
    SizeList domain = with_replaced(ir->context, stage->domain, position, change.indices);
    stage_rename(ir, stage, (Renaming){ONE(SizeList, &change.index), ONE(SizeList, &change.value)});
    stage->domain = domain;
}

/* Those of its domain and its reductions, and not those of the loops around it. */
static SizeList own_indices(Ir *ir, const Stage *stage) {
    SizeList own = stage->domain;
    ExprList nodes = stage_nodes(ir, stage);
    EACH(node, nodes)
        if ((*node)->kind == EXPR_REDUCE) own = list_join(ir->context, own, (*node)->sizes);
    return own;
}

static const Expr *drop_single_subscripts(Ir *ir, const Expr *node, void *state) {
    const Splitter *splitter = state;
    if (!node->buffer || splitter->is_fixed[node->buffer->slot]) return node;
    SizeList kept = {0};
    for (int d = 0; d < node->sizes.count; d++)
        if (!size_is(node->buffer->shape.items[d], 1))
            PUSH(ir->context, kept, node->sizes.items[d]);
    return expr_load(ir, node->buffer, kept, node->inside);
}

static void set_shape(Ir *ir, Buffer *buffer, SizeList shape) {
    buffer->shape = shape;
    buffer->strides = row_major_strides(ir, buffer->type, shape);
}

static void drop_single_extents(Splitter *splitter) {
    Ir *ir = splitter->ir;
    const Size *one = size_constant(ir, 1);
    EACH(stage, splitter->waiting) {
        SizeList own = own_indices(ir, *stage);
        EACH(index, own)
            if (index_extent(*index) == one)
                change_index(ir, *stage, (Change){*index, size_constant(ir, 0)});
        rewrite_whole(ir, *stage, drop_single_subscripts, splitter);
    }
    EACH(buffer, splitter->program->buffers)
        if (!splitter->is_fixed[(*buffer)->slot])
            set_shape(ir, *buffer,
                      list_without(ir->context, (*buffer)->shape, ONE(SizeList, &one)));
}

/* NULL unless it is exact at every size, and neither side is 1. A group's is guarded instead. */
static const Size *proper_quotient(const Splitter *splitter, const Size *whole,
                                   const Size *factor) {
    Ir *ir = splitter->ir;
    if (splitter->group)
        return factor == splitter->group && whole != factor &&
                       guard_is_zero(ir, size_mod(ir, whole, factor))
                   ? size_div(ir, whole, factor)
                   : NULL;
    if (!factor->nonnegative || factor->hint < 1 || size_is(factor, 1) || whole == factor)
        return NULL;
    const Size *quotient = size_div_by_nonzero(ir, whole, factor);
    return size_mul(ir, quotient, factor) == whole ? quotient : NULL;
}

static bool split_under(const Splitter *splitter, Stage *stage, const Size *atom) {
    Ir *ir = splitter->ir;
    if ((atom->kind != SIZE_DIV && atom->kind != SIZE_MOD) || size_varies(atom->right))
        return false;
    SizeList own = own_indices(ir, stage);
    SizeParts parts = size_parts(ir, atom->left);
    EACH(part, parts) {
        const Size *index = part->variable;
        const Size *piece = size_is(part->coefficient, 1)
                                ? atom->right
                                : proper_quotient(splitter, atom->right, part->coefficient);
        const Size *count = piece && list_contains(own, index)
                                ? proper_quotient(splitter, index_extent(index), piece)
                                : NULL;
        if (!count) continue;
        const Size *pair[] = {size_index(ir, index->name, count),
                              size_index(ir, index->name, piece)};
        change_index(ir, stage, (Change){index, flat_position(ir, (SizeList){pair, 2}), {pair, 2}});
        return true;
    }
    return false;
}

/* Its divisions pick packed codes and their scales, which says nothing of the other tensors. */
static bool is_weight(const Buffer *buffer) {
    return buffer->kind == BUFFER_OPERAND && buffer->phase == ONCE;
}

static bool split_an_index(const Splitter *splitter, Stage *stage) {
    Ir *ir = splitter->ir;
    AccessList accesses = level_accesses(ir, ONE(StageList, stage));
    SizeList operations = {0};
    EACH(access, accesses)
        if (!is_weight(access->place->buffer))
            EACH(subscript, access->place->sizes) size_find_operations(ir, *subscript, &operations);
    EACH(atom, operations)
        if (split_under(splitter, stage, *atom)) return true;
    return false;
}

/* Whether the index moves a convolution's window. In pieces, as a pool after it would have it, that
 * could not take Winograd's form. */
static bool slides_window(Ir *ir, const Stage *stage, const Size *index) {
    enum { FEWEST_STEPS = 16 * 9 };
    const Expr *sum = stage_reduction(ir, stage);
    if (!sum || !ir->is_general || !expr_applies(sum->operands[0], OP_MUL)) return false;
    const Size *steps = count_points(ir, sum->sizes);
    SizeList subscripts = sum->operands[0]->operands[0]->sizes;
    EACH(subscript, subscripts) {
        SizeList points = list_without(ir->context, (*subscript)->indices, sum->sizes);
        const Size *stride = size_stride(ir, *subscript, index);
        if ((*subscript)->indices.count == 2 && points.count == 1 && stride && size_is(stride, 1))
            return sum->sizes.count > 2 && size_is_constant(steps) && steps->hint >= FEWEST_STEPS;
    }
    return false;
}

static bool splits_cleanly(const Splitter *splitter, const Stage *stage, const Size *subscript,
                           const Size *factor) {
    Ir *ir = splitter->ir;
    if (size_is_affine(ir, size_div(ir, subscript, factor)) &&
        size_is_affine(ir, size_mod(ir, subscript, factor)))
        return true;
    return list_contains(own_indices(ir, stage), subscript) &&
           proper_quotient(splitter, index_extent(subscript), factor) &&
           !slides_window(ir, stage, subscript);
}

static bool suits_all_users(const Splitter *splitter, Change change) {
    EACH(user, splitter->users[change.buffer->slot]) {
        if (stage_product(splitter->ir, *user)) return false; /* its factors are settled */
        AccessList accesses = level_accesses(splitter->ir, ONE(StageList, *user));
        EACH(access, accesses)
            if (access->place->buffer == change.buffer &&
                !splits_cleanly(splitter, *user, access->place->sizes.items[change.dimension],
                                change.factor))
                return false;
    }
    return true;
}

static const Expr *split_subscript(Ir *ir, const Expr *node, void *state) {
    const Change *change = state;
    if (node->buffer != change->buffer) return node;
    const Size *subscript = node->sizes.items[change->dimension];
    const Size *pair[] = {size_div(ir, subscript, change->factor),
                          size_mod(ir, subscript, change->factor)};
    return expr_load(
        ir, node->buffer,
        with_replaced(ir->context, node->sizes, change->dimension, (SizeList){pair, 2}),
        node->inside);
}

static bool split_buffer(Splitter *splitter, Change change) {
    Ir *ir = splitter->ir;
    Buffer *buffer = splitter->program->buffers.items[change.buffer->slot];
    const Size *pair[] = {
        proper_quotient(splitter, buffer->shape.items[change.dimension], change.factor),
        change.factor};
    if (!pair[0] || !suits_all_users(splitter, change)) return false;
    set_shape(ir, buffer,
              with_replaced(ir->context, buffer->shape, change.dimension, (SizeList){pair, 2}));
    buffer->loop_rank += change.dimension < buffer->loop_rank;
    EACH(user, splitter->users[buffer->slot]) {
        rewrite_whole(ir, *user, split_subscript, &change);
        PUSH(ir->context, splitter->waiting, *user);
    }
    return true;
}

/* Such a store unpacks a few codes from each byte. Its readers are better off with whole rows. */
static bool shreds_rows(AccessList accesses, Access access, int dimension, const Size *factor) {
    bool has_bytes = false;
    EACH(other, accesses) has_bytes |= type_size(other->place->type) == 1;
    return has_bytes && access.writes && dimension == access.place->sizes.count - 1 &&
           size_is_constant(factor) && factor->hint <= MOST_CODES_IN_A_BYTE;
}

/* If it does, the stage waits again, among the buffer's users. */
static void split_a_buffer(Splitter *splitter, const Stage *stage) {
    AccessList accesses = level_accesses(splitter->ir, ONE(StageList, stage));
    EACH(access, accesses) {
        const Expr *place = access->place;
        if (splitter->is_fixed[place->buffer->slot] || place->sizes.count == OW_MAX_RANK) continue;
        for (int d = 0; d < place->sizes.count; d++) {
            if (place->sizes.items[d]->indices.count < 2) continue;
            SizeParts parts = size_parts(splitter->ir, place->sizes.items[d]);
            EACH(part, parts)
                if (part->variable->kind == SIZE_INDEX &&
                    !shreds_rows(accesses, *access, d, part->coefficient) &&
                    split_buffer(splitter, (Change){.buffer = place->buffer,
                                                    .dimension = d,
                                                    .factor = part->coefficient}))
                    return;
        }
    }
}

static void note_users(Splitter *splitter) {
    Context *context = splitter->ir->context;
    EACH(buffer, splitter->program->buffers)
        if (*buffer) splitter->is_fixed[(*buffer)->slot] = (*buffer)->kind == BUFFER_OPERAND;
    EACH(rule, splitter->program->tile_rules) splitter->is_fixed[rule->buffer->slot] = true;
    EACH(stage, splitter->waiting) {
        AccessList accesses = level_accesses(splitter->ir, ONE(StageList, *stage));
        EACH(access, accesses) {
            StagePointers *users = &splitter->users[access->place->buffer->slot];
            if (!users->count || users->items[users->count - 1] != *stage)
                PUSH(context, *users, *stage);
        }
    }
}

static Splitter start_splitter(Program *program) {
    Context *context = program->ir->context;
    int count = program->buffers.count;
    Splitter splitter = {program->ir, program, NEW_ARRAY(context, StagePointers, count),
                         NEW_ARRAY(context, bool, count), stage_leaves(context, program->stages)};
    note_users(&splitter);
    return splitter;
}

static void split_waiting(Splitter *splitter) {
    while (splitter->waiting.count) {
        Stage *stage = splitter->waiting.items[--splitter->waiting.count];
        while (split_an_index(splitter, stage)) continue;
        split_a_buffer(splitter, stage);
    }
}

void split_dimensions(Program *program) {
    Splitter splitter = start_splitter(program);
    drop_single_extents(&splitter);
    split_waiting(&splitter);
}

/* ---- The groups of an operator ---- */

/* The divisor of a kept index that one factor has only as a quotient or a remainder, or NULL. */
static const Size *divisor_in(Ir *ir, SizeList kept, const Expr *factor, const Expr *other) {
    if (factor->kind == EXPR_CAST) factor = factor->operands[0];
    SizeList operations = {0};
    for (int d = 0; factor->buffer && d < factor->sizes.count; d++)
        size_find_operations(ir, factor->sizes.items[d], &operations);
    const Size *atom = operations.count == 1 ? operations.items[0] : NULL;
    if (!atom || (atom->kind != SIZE_DIV && atom->kind != SIZE_MOD) || size_varies(atom->right) ||
        !list_contains(kept, atom->left) || list_contains(factor->sizes, atom->left) ||
        !expr_uses(other, atom->left))
        return NULL;
    return guard_at_least(ir, atom->right, 1) ? atom->right : NULL;
}

static const Size *find_group(Ir *ir, const Stage *stage) {
    ExprList nodes = stage_nodes(ir, stage);
    EACH(node, nodes) {
        ExprList parts =
            expr_nodes(ir, (*node)->kind == EXPR_REDUCE && !(*node)->bits ? *node : NULL);
        EACH(part, parts) {
            for (int side = 0; side < 2 && expr_applies(*part, OP_MUL); side++) {
                const Expr *factor = (*part)->operands[side], *other = (*part)->operands[!side];
                const Size *divisor = divisor_in(ir, stage->domain, factor, other);
                if (divisor && expr_uses_any(factor, (*node)->sizes)) return divisor;
            }
        }
    }
    return NULL;
}

/* `divisors` has the old one, and then the new. */
static const Size *replace_divisor(Ir *ir, const Size *atom, void *divisors) {
    const Size **pair = divisors;
    bool divides = (atom->kind == SIZE_DIV || atom->kind == SIZE_MOD) && atom->right == pair[0];
    return divides ? size_apply(ir, atom->kind, atom->left, pair[1]) : atom;
}

static const Size *replace_divisors(Ir *ir, const Size *size, const Expr *user, void *divisors) {
    (void)user;
    return size_rewrite(ir, size, replace_divisor, divisors);
}

void split_groups(Program *program) {
    Ir *ir = program->ir;
    Splitter splitter = {0};
    EACH(stage, program->stages) {
        const Size *divisor =
            stage->target && !program->tile_rules.count ? find_group(ir, stage) : NULL;
        if (!divisor) continue;
        if (!splitter.ir) splitter = start_splitter(program);
        splitter.group = size_constant(ir, guard_value(ir, divisor));
        splitter.waiting.count = 0;
        PUSH(ir->context, splitter.waiting, stage);
        exprs_change_sizes(ir, stage_roots(ir->context, stage_leaves(ir->context, program->stages)),
                           replace_divisors, (const Size *[]){divisor, splitter.group});
        if (!size_is(splitter.group, 1)) split_waiting(&splitter);
    }
}
