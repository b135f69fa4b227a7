/* Subscripts never wrap. Each one is shown to be in range by a proof or a guard, if need be with
 * the conditions that it stands under. What remains is checked by a stage of its own. */
#include "lang/lowering.h"

#include <inttypes.h>

static void add_comparison(Lowering *lowering, const Node *node, bool truth, SizeList *facts) {
    Ir *ir = lowering->ir;
    const Size *ahead =
        size_sub(ir, lower_size(lowering, child(node, 1)), lower_size(lowering, child(node, 0)));
    const Size *behind = size_scale(ir, ahead, -1);
    if (node->op == OP_LESS || node->op == OP_AT_MOST) {
        bool is_strict = (node->op == OP_LESS) == truth;
        PUSH(lowering->context, *facts, size_offset(ir, truth ? ahead : behind, -is_strict));
    } else if ((node->op == OP_EQUAL) == truth) {
        PUSH(lowering->context, *facts, ahead);
        PUSH(lowering->context, *facts, behind);
    } else if (size_proves_at_most(ir, behind, ahead)) {
        PUSH(lowering->context, *facts, size_offset(ir, ahead, -1));
    } else if (size_proves_at_most(ir, ahead, behind)) {
        PUSH(lowering->context, *facts, size_offset(ir, behind, -1));
    }
}

static void add_facts(Lowering *lowering, const Node *node, bool truth, SizeList *facts) {
    if (node->kind != NODE_APPLY) return;
    if (node->op == OP_NOT) {
        add_facts(lowering, child(node, 0), !truth, facts);
    } else if (node->op == (truth ? OP_AND : OP_OR)) {
        EACH(operand, node->children) add_facts(lowering, *operand, truth, facts);
    } else if (operation_compares(node->op) && is_size(lowering, child(node, 0)) &&
               is_size(lowering, child(node, 1))) {
        add_comparison(lowering, node, truth, facts);
    }
}

void enter_path(Lowering *lowering, const Node *node, const Expr *condition, bool truth) {
    Path *path = NEW(lowering->context, Path);
    path->outer = lowering->path;
    path->condition = truth ? condition : expr_apply(lowering->ir, OP_NOT, condition, NULL);
    add_facts(lowering, node, truth, &path->facts);
    lowering->path = path;
}

void leave_path(Lowering *lowering) {
    lowering->path = lowering->path->outer;
}

const Expr *on_path(Lowering *lowering, const Expr *condition) {
    for (const Path *path = lowering->path; path; path = path->outer)
        condition = expr_apply(lowering->ir, OP_AND, path->condition, condition);
    return condition;
}

/* goal >= fact >= 0 */
static bool follows_from_path(Lowering *lowering, const Size *goal) {
    for (const Path *path = lowering->path; path; path = path->outer)
        EACH(fact, path->facts)
            if (size_stays_nonnegative(lowering->ir, size_sub(lowering->ir, goal, *fact)))
                return true;
    return false;
}

/* One end of one dimension: `room` is negative where `subscript` has passed it. */
typedef struct Limit {
    const Size *subscript, *room;
    int dimension;
    bool is_upper;
} Limit;

static void check_limit(Lowering *lowering, const Node *access, const View *view, Limit limit) {
    Ir *ir = lowering->ir;
    const char *after = format_text(lowering->context, " is outside dimension %d of %s",
                                    limit.dimension, access->name);
    const char *before =
        format_text(lowering->context, "in %s, the subscript ", quote(lowering, access));
    if (!lowering->path && size_is_affine(ir, limit.subscript)) {
        const Size *worst = (limit.is_upper ? size_highest : size_lowest)(ir, limit.subscript);
        if (worst)
            REJECT(lowering, access, OW_ERR_INDEX, "%s%" PRId64 "%s, which is %s", before,
                   worst->hint, after, show_shape(lowering, view->type, view->shape));
    }
    const Expr *fails =
        expr_apply(ir, OP_LESS, expr_size(ir, OW_I64, limit.room), expr_constant(ir, OW_I64, 0));
    fails = on_path(lowering, fails);
    add_check(lowering, access, fails, expr_size(ir, OW_I64, limit.subscript),
              (Failure){OW_ERR_INDEX, before, after});
}

/* Guards that the size stays within 64 bits. False if it has no known bounds. */
static bool guard_overflow(Lowering *lowering, const Node *access, const Size *size) {
    Ir *ir = lowering->ir;
    const Size *bounds[] = {size_lowest(ir, size), size_highest(ir, size)};
    for (int i = 0; i < COUNT_OF(bounds); i++) {
        if (!bounds[i]) return false;
        if (!size_fits(ir, bounds[i]))
            REJECT(lowering, access, OW_ERR_INDEX, "a subscript of %s overflows 64 bits%s",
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

/* Returns a size that is negative where the access is out of range, or NULL if it never is. */
static const Size *guard_subscripts(Lowering *lowering, const Node *access, const View *view,
                                    SizeList subscripts) {
    Ir *ir = lowering->ir;
    const Size *inside = NULL;
    for (int end = 0; end < 2 * subscripts.count; end++) {
        const Size *subscript = subscripts.items[end / 2];
        Limit limit = {subscript, subscript, end / 2, end % 2};
        if (limit.is_upper)
            limit.room = size_offset(ir, size_sub(ir, view->shape.items[end / 2], subscript), -1);
        bool exact = subscript->kind == SIZE_INDEX || (is_exact(lowering, access, subscript) &&
                                                       is_exact(lowering, access, limit.room));
        if (exact && size_stays_nonnegative(ir, limit.room)) continue;
        if (!exact || !follows_from_path(lowering, limit.room))
            check_limit(lowering, access, view, limit);
        inside = inside ? size_atom(ir, SIZE_MINIMUM, inside, limit.room) : limit.room;
    }
    return inside;
}

static void check_ranges_agree(Lowering *lowering, const Node *access, const View *view) {
    int dimension = 0;
    EACH(item, access->children) {
        bool is_name = (*item)->kind == NODE_NAME || (*item)->kind == NODE_RUN;
        const Binding *binding = is_name ? look_up(lowering, (*item)->name) : NULL;
        for (int i = 0; i < (binding ? binding->sizes.count : 1); i++, dimension++) {
            if (!binding || !binding->spans_whole) continue;
            const Size *range = index_extent(binding->sizes.items[i]);
            if (size_holds(lowering->ir, range, IS_EQUAL, view->shape.items[dimension])) continue;
            REJECT(lowering, *item, OW_ERR_SHAPE,
                   "the index %s ranges over %" PRId64 " elsewhere, but over %" PRId64 " in %s, "
                   "which is %s",
                   quote(lowering, *item), range->hint, view->shape.items[dimension]->hint,
                   access->name, show_shape(lowering, view->type, view->shape));
        }
    }
}

const Expr *lower_access(Lowering *lowering, const Node *node) {
    const View *view = look_up(lowering, node->name)->view;
    SizeList subscripts = lower_sizes(lowering, node->children, 0);
    check_subscript_count(lowering, node, view, subscripts.count, false);
    check_ranges_agree(lowering, node, view);
    bool happens = !domain_is_empty(lowering->ir, lowering->indices);
    const Size *inside = happens ? guard_subscripts(lowering, node, view, subscripts) : NULL;
    return view_load(lowering, view, subscripts, inside);
}
