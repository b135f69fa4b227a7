/* Subscripts never wrap. Each one is shown to be in range by a proof or a guard, if need be with
 * the conditions that it stands under. What remains, and all that depends on data, is checked by a
 * stage of its own, and the access itself is made safe without that stage. */
#include "lang/lowering.h"

#include <inttypes.h>

/* One end of one dimension: `room` is negative where `subscript` has passed it. */
typedef struct Limit {
    const Size *subscript, *room;
    int dimension;
    bool is_upper;
} Limit;

static Failure failure_of(Lowering *lowering, const Node *node, int dimension) {
    return (Failure){
        OW_ERR_INDEX,
        format_text(lowering->context, "in %s, the subscript ", quote(lowering, node)),
        format_text(lowering->context, " is outside dimension %d of %s", dimension, node->name)};
}

static void check_in_range(Lowering *lowering, const Node *node, Access *access, int dimension,
                           const Expr *in_range, const Expr *position) {
    Ir *ir = lowering->ir;
    Failure failure = failure_of(lowering, node, dimension);
    failure.is_unsigned = position->type == OW_U64;
    add_check(lowering, node, expr_apply(ir, OP_NOT, in_range, NULL),
              expr_cast(ir, OW_I64, position), failure);
    access->in_range =
        access->in_range ? expr_apply(ir, OP_AND, access->in_range, in_range) : in_range;
}

/* Dividing by a number keeps the order. */
static bool reaches_its_bounds(Ir *ir, const Size *size) {
    bool is_quotient =
        size->kind == SIZE_DIV && size_is_constant(size->right) && size->right->hint > 0;
    return size_is_affine(ir, is_quotient ? size->left : size);
}

static void check_limit(Lowering *lowering, const Node *node, Access *access, Limit limit) {
    Ir *ir = lowering->ir;
    if (!lowering->path && reaches_its_bounds(ir, limit.subscript)) {
        const Size *worst = (limit.is_upper ? size_highest : size_lowest)(ir, limit.subscript);
        Failure failure = failure_of(lowering, node, limit.dimension);
        if (worst)
            reject(lowering, node, OW_ERR_INDEX, "%s%" PRId64 "%s, which is %s", failure.before,
                   worst->hint, failure.after,
                   show_shape(lowering, access->view->type, access->view->shape));
    }
    const Expr *in_range =
        expr_apply(ir, OP_AT_MOST, expr_constant(ir, OW_I64, 0), expr_size(ir, OW_I64, limit.room));
    check_in_range(lowering, node, access, limit.dimension, in_range,
                   expr_size(ir, OW_I64, limit.subscript));
}

/* Guards that the size stays within 64 bits. False if it has no known bounds. */
static bool guard_overflow(Lowering *lowering, const Node *access, const Size *size) {
    Ir *ir = lowering->ir;
    const Size *bounds[] = {size_lowest(ir, size), size_highest(ir, size)};
    for (int i = 0; i < COUNT_OF(bounds); i++) {
        if (!bounds[i]) return false;
        if (!guard_fits(ir, bounds[i]))
            reject(lowering, access, OW_ERR_INDEX, "a subscript of %s overflows 64 bits%s",
                   quote(lowering, access), show_symbols(lowering->context, bounds[i]));
    }
    return true;
}

/* Proofs are about whole numbers, so they hold for a kernel only where nothing wraps. */
static bool is_exact(Lowering *lowering, const Node *access, const Size *room) {
    SizeList operations = {0};
    size_find_operations(lowering->ir, room, &operations);
    bool exact = true;
    EACH(atom, operations)
        exact = exact && guard_overflow(lowering, access, (*atom)->left) &&
                guard_overflow(lowering, access, (*atom)->right);
    return exact && guard_overflow(lowering, access, room);
}

static void guard_subscript(Lowering *lowering, const Node *node, Access *access, int dimension) {
    Ir *ir = lowering->ir;
    const Size *subscript = access->subscripts.items[dimension];
    const Size *last = size_offset(ir, access->view->shape.items[dimension], -1);
    Limit limits[] = {{subscript, subscript, dimension, false},
                      {subscript, size_sub(ir, last, subscript), dimension, true}};
    for (int end = 0; end < COUNT_OF(limits); end++) {
        const Size *room = limits[end].room;
        bool exact = subscript->kind == SIZE_INDEX ||
                     (is_exact(lowering, node, subscript) && is_exact(lowering, node, room));
        if (exact && guard_nonnegative(ir, room)) continue;
        if (!exact || !follows_from_path(lowering, room))
            check_limit(lowering, node, access, limits[end]);
        access->inside = access->inside ? size_atom(ir, SIZE_MINIMUM, access->inside, room) : room;
    }
}

static const Expr *lower_position(Lowering *lowering, const Node *item) {
    ow_type type = type_or_default(infer_type(lowering, item));
    if (!type_is_integer(type))
        reject(lowering, item, OW_ERR_TYPE, "a subscript must be an integer, but %s is %s; use %s",
               quote(lowering, item), ow_type_name(type), advise_cast(lowering, item, OW_I64));
    return expr_cast(lowering->ir, type == OW_U64 ? type : OW_I64,
                     lower_value(lowering, item, type));
}

/* As u64, a negative position is beyond every extent. One index serves each equal subscript of a
 * statement, so that `t[k[n]] += 1` is seen to read what it writes. */
static void pick_subscript(Lowering *lowering, const Node *node, Access *access, int dimension,
                           const Expr *position) {
    Ir *ir = lowering->ir;
    const Size *extent = access->view->shape.items[dimension];
    const Expr *in_range =
        expr_apply(ir, OP_LESS, expr_cast(ir, OW_U64, position), expr_size(ir, OW_U64, extent));
    check_in_range(lowering, node, access, dimension, in_range, position);
    const void **index = statement_slot(lowering, position, extent);
    if (!*index) *index = size_picked_index(ir, extent);
    access->subscripts.items[dimension] = *index;
    PUSH(lowering->context, access->picked, *index);
    PUSH(lowering->context, access->positions,
         expr_select(ir, in_range, expr_cast(ir, OW_I64, position), expr_constant(ir, OW_I64, 0)));
}

static void check_ranges_agree(Lowering *lowering, const Node *access, const View *view) {
    IntList lengths = segments_of(lowering, access->children, 0);
    for (int i = 0, first = 0; i < lengths.count; first += lengths.items[i++]) {
        const Node *item = child(access, i);
        const Binding *binding = may_be_index(item) ? look_up(lowering, item->name) : NULL;
        for (int d = 0; binding && binding->spans_whole && d < lengths.items[i]; d++) {
            const Size *range = index_extent(binding->sizes.items[d]);
            const Size *extent = view->shape.items[first + d];
            if (guard_holds(lowering->ir, range, IS_EQUAL, extent)) continue;
            reject(lowering, item, OW_ERR_SHAPE,
                   "the index %s ranges over %" PRId64 " elsewhere, but over %" PRId64 " in %s, "
                   "which is %s; if that is meant, give it a range, as in '%s in 0..N'",
                   quote(lowering, item), range->hint, extent->hint, access->name,
                   show_shape(lowering, view->type, view->shape), item->name);
        }
    }
}

static bool has_no_elements(Ir *ir, const View *view) {
    EACH(extent, view->shape)
        if (guard_is_zero(ir, *extent)) return true;
    return false;
}

Access lower_access(Lowering *lowering, const Node *node) {
    Context *context = lowering->context;
    Access access = {look_up(lowering, node->name)->view};
    ExprList positions = {0}; /* by dimension, as the subscripts: one of the two is NULL */
    EACH(item, node->children) {
        bool is_data = (*item)->kind != NODE_RUN && !is_size(lowering, *item);
        SizeList sizes = is_data ? (SizeList){0} : lower_sizes(lowering, (NodeList){item, 1, 0}, 0);
        if (is_data) PUSH(context, sizes, NULL);
        EACH(size, sizes) {
            PUSH(context, access.subscripts, *size);
            PUSH(context, positions, is_data ? lower_position(lowering, *item) : NULL);
        }
    }
    check_subscript_count(lowering, node, access.view, positions.count, false);
    if (!lowering->in_range) check_ranges_agree(lowering, node, access.view);
    access.is_void = domain_is_empty(lowering->ir, lowering->indices);
    for (int d = 0; d < positions.count && !access.is_void; d++) {
        if (positions.items[d])
            pick_subscript(lowering, node, &access, d, positions.items[d]);
        else
            guard_subscript(lowering, node, &access, d);
    }
    if (access.inside || access.picked.count)
        access.is_void = has_no_elements(lowering->ir, access.view);
    return access;
}

const Expr *with_picks(Lowering *lowering, const Access *access, const Expr *load) {
    for (int i = access->picked.count - 1; i >= 0; i--)
        load = expr_pick(lowering->ir, access->picked.items[i], access->positions.items[i], load);
    return load;
}

const Expr *lower_load(Lowering *lowering, const Node *node, ow_type type) {
    Access access = lower_access(lowering, node);
    if (is_constant_table(lowering, node)) access.view = table_as(lowering, node, type);
    if (access.is_void) return expr_constant(lowering->ir, access.view->type, 0);
    settle(lowering, access.view->storage);
    const Expr *load = view_load(lowering, access.view, access.subscripts, access.inside);
    note_read(lowering, node, &access, load);
    return with_picks(lowering, &access, load);
}
