/* Conditions: those on sizes are decided for the call, and the others become paths. */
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
    } else if (always_at_most(ir, behind, ahead)) {
        PUSH(lowering->context, *facts, size_offset(ir, ahead, -1));
    } else if (always_at_most(ir, ahead, behind)) {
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

static void push_path(Lowering *lowering, const Expr *condition, SizeList facts) {
    Path path = {lowering->path, condition,
                 expr_apply(lowering->ir, OP_AND, path_since(lowering, NULL), condition), facts};
    lowering->path = duplicate(lowering->context, &path, sizeof path);
}

void enter_path(Lowering *lowering, const Node *node, const Expr *condition, bool truth) {
    SizeList facts = {0};
    add_facts(lowering, node, truth, &facts);
    push_path(lowering, truth ? condition : expr_apply(lowering->ir, OP_NOT, condition, NULL),
              facts);
}

void enter_bound(Lowering *lowering, const Size *from, const Size *to, SizeList facts) {
    Ir *ir = lowering->ir;
    if (always_at_most(ir, from, to)) return;
    push_path(lowering,
              expr_apply(ir, OP_AT_MOST, expr_size(ir, OW_I64, from), expr_size(ir, OW_I64, to)),
              facts);
}

void enter_whole_path(Lowering *lowering, const Expr *condition) {
    Path path = {lowering->path, condition, condition};
    lowering->path = duplicate(lowering->context, &path, sizeof path);
}

void leave_path(Lowering *lowering) {
    lowering->path = lowering->path->outer;
}

const Expr *path_since(const Lowering *lowering, const Path *outer) {
    if (lowering->path && !outer) return lowering->path->whole;
    const Expr *condition = expr_constant(lowering->ir, OW_BOOL, 1);
    for (const Path *path = lowering->path; path != outer; path = path->outer)
        condition = expr_apply(lowering->ir, OP_AND, path->condition, condition);
    return condition;
}

/* goal >= fact >= 0 */
bool follows_from_path(Lowering *lowering, const Size *goal) {
    for (const Path *path = lowering->path; path; path = path->outer)
        EACH(fact, path->facts)
            if (guard_nonnegative(lowering->ir, size_sub(lowering->ir, goal, *fact))) return true;
    return false;
}

static bool is_fixed_size(Lowering *lowering, const Node *node) {
    return is_size(lowering, node) && !size_varies(lower_size(lowering, node));
}

bool is_about_sizes(Lowering *lowering, const Node *node) {
    if (node->kind != NODE_APPLY) return false;
    bool is_logical = operation_is_logical(node->op);
    EACH(operand, node->children) {
        bool is_limit =
            (*operand)->kind == NODE_HIGHEST && limit_of(lowering, *operand).type == OW_U64;
        if (is_logical ? !is_about_sizes(lowering, *operand)
                       : !is_limit && !is_fixed_size(lowering, *operand))
            return false;
    }
    return is_logical || operation_compares(node->op);
}

/* No size reaches highest(u64), so the highest size serves in its place. */
static const Size *lower_compared(Lowering *lowering, const Node *node) {
    return is_size(lowering, node) ? lower_size(lowering, node)
                                   : size_constant(lowering->ir, INT64_MAX);
}

bool decide(Lowering *lowering, const Node *node, Text *shown) {
    static const Relation relations[] = {[OP_EQUAL] = IS_EQUAL,
                                         [OP_NOT_EQUAL] = IS_NOT_EQUAL,
                                         [OP_LESS] = IS_LESS,
                                         [OP_AT_MOST] = IS_AT_MOST};
    if (node->op == OP_NOT) return !decide(lowering, child(node, 0), shown);
    if (operation_is_logical(node->op)) {
        bool first = decide(lowering, child(node, 0), shown);
        return first == (node->op == OP_AND) ? decide(lowering, child(node, 1), shown) : first;
    }
    const Size *sides[] = {lower_compared(lowering, child(node, 0)),
                           lower_compared(lowering, child(node, 1))};
    for (int i = 0; i < 2; i++) {
        int side = i ^ node->swapped;
        if (child(node, side)->kind != NODE_NUMBER)
            text_add(shown, "%s%s is %" PRId64, shown->length ? ", " : "",
                     quote(lowering, child(node, side)), sides[side]->hint);
    }
    return guard_relation(lowering->ir, sides[0], relations[node->op], sides[1]);
}
