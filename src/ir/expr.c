#include "ir/expr.h"
#include "ir/walk.h"

#include <math.h>

static SizeList free_indices(Context *context, const Expr *expr) {
    if (expr->kind == EXPR_PICK)
        return list_union(context, expr->operands[0]->indices,
                          list_without(context, expr->operands[1]->indices, expr->sizes));
    SizeList all = expr->inside ? expr->inside->indices : (SizeList){0};
    for (int i = 0; i < 3 && expr->operands[i]; i++)
        all = list_union(context, all, expr->operands[i]->indices);
    if (expr->kind == EXPR_REDUCE || expr->kind == EXPR_BLOCK_SUM)
        return list_without(context, all, expr->sizes);
    EACH(size, expr->sizes) all = list_union(context, all, (*size)->indices);
    return all;
}

static const Expr *intern(Ir *ir, Expr model) {
    uint64_t head[] = {model.kind,
                       model.type,
                       model.op,
                       model.bits,
                       (uintptr_t)model.buffer,
                       (uintptr_t)model.inside,
                       (uintptr_t)model.operands[0],
                       (uintptr_t)model.operands[1],
                       (uintptr_t)model.operands[2]};
    ir->key.count = 0;
    for (int i = 0; i < COUNT_OF(head); i++) PUSH(ir->context, ir->key, (int64_t)head[i]);
    EACH(size, model.sizes) PUSH(ir->context, ir->key, (*size)->id);
    const void **slot =
        table_slot(ir->context, &ir->exprs, ir->key.items, sizeof(int64_t) * (size_t)ir->key.count);
    if (*slot) return *slot;
    model.id = ir->expr_count++;
    PUSH(ir->context, ir->visits, (Visit){0});
    model.indices = free_indices(ir->context, &model);
    model.sizes.items =
        duplicate(ir->context, model.sizes.items, sizeof(const Size *) * (size_t)model.sizes.count);
    model.sizes.capacity = 0;
    return *slot = duplicate(ir->context, &model, sizeof model);
}

static const Expr *simplify_cast(Ir *ir, ow_type type, const Expr *operand) {
    if (operand->type == type) return operand;
    if (operand->kind == EXPR_CONSTANT)
        return expr_constant(ir, type, scalar_cast(operand->type, type, operand->bits));
    /* A wider float holds every value of a narrower one. */
    if (operand->kind == EXPR_CAST && type_is_float(operand->type)) {
        const Expr *source = operand->operands[0];
        if (type_is_float(source->type) && type_size(source->type) < type_size(operand->type))
            return expr_cast(ir, type, source);
    }
    if (operand->kind == EXPR_SIZE && type_is_integer(type) &&
        type_size(type) <= type_size(operand->type))
        return expr_size(ir, type, operand->sizes.items[0]);
    return NULL;
}

static const Expr *simplify_bitcast(Ir *ir, ow_type type, const Expr *operand) {
    if (operand->type == type || (!type_is_float(type) && !type_is_float(operand->type)))
        return expr_cast(ir, type, operand);
    if (operand->kind != EXPR_CONSTANT) return NULL;
    return expr_constant(ir, type, scalar_bitcast(type, operand->bits));
}

/* pow(x, power) for a power of 0.5 or 1.5, of either sign. Unlike a root, it takes -inf as inf. */
static const Expr *power_by_root(Ir *ir, const Expr *x, double power) {
    const Expr *one = expr_constant(ir, x->type, scalar_from_double(x->type, 1));
    const Expr *lowest = expr_constant(ir, x->type, scalar_from_double(x->type, -INFINITY));
    const Expr *magnitude = expr_apply(ir, OP_ABS, x, NULL);
    const Expr *is_negative =
        expr_apply(ir, OP_AND, expr_apply(ir, OP_LESS, x, expr_constant(ir, x->type, 0)),
                   expr_apply(ir, OP_NOT_EQUAL, x, lowest));
    const Expr *root = expr_apply(ir, OP_SQRT, expr_select(ir, is_negative, x, magnitude), NULL);
    if (power > 0) return power == 0.5 ? root : expr_apply(ir, OP_MUL, magnitude, root);
    return expr_apply(ir, OP_DIV, power == -0.5 ? one : expr_apply(ir, OP_DIV, one, magnitude),
                      root);
}

static const Expr *simplify_apply(Ir *ir, Operation op, const Expr *left, const Expr *right) {
    bool left_known = left->kind == EXPR_CONSTANT;
    if (!right) right = left;
    if (left_known && right->kind == EXPR_CONSTANT)
        return expr_constant(ir, operation_compares(op) ? OW_BOOL : left->type,
                             operation_apply(op, left->type, left->bits, right->bits));
    /* One multiplication rounds as pow does, and two stay within an ULP of it. */
    double power = op == OP_POW && right->kind == EXPR_CONSTANT
                       ? scalar_to_double(right->type, right->bits)
                       : 0;
    if (power == 2) return expr_apply(ir, OP_MUL, left, left);
    if (power == 3) return expr_apply(ir, OP_MUL, expr_apply(ir, OP_MUL, left, left), left);
    if (fabs(power) == 0.5 || fabs(power) == 1.5) return power_by_root(ir, left, power);
    if ((op != OP_AND && op != OP_OR) || (!left_known && right->kind != EXPR_CONSTANT)) return NULL;
    const Expr *known = left_known ? left : right;
    if (known->bits != operation_identity(op, OW_BOOL)) return known;
    return left_known ? right : left;
}

static const Expr *simplify(Ir *ir, const Expr *model) {
    const Expr *const *operands = model->operands;
    switch (model->kind) {
    case EXPR_SIZE:
        if (!size_is_constant(model->sizes.items[0])) return NULL;
        return expr_constant(ir, model->type,
                             scalar_wrap(model->type, (Bits)model->sizes.items[0]->hint));
    case EXPR_CAST: return simplify_cast(ir, model->type, operands[0]);
    case EXPR_BITCAST: return simplify_bitcast(ir, model->type, operands[0]);
    case EXPR_APPLY: return simplify_apply(ir, model->op, operands[0], operands[1]);
    case EXPR_SELECT:
        if (operands[0]->kind == EXPR_CONSTANT) return operands[operands[0]->bits ? 1 : 2];
        return operands[1] == operands[2] ? operands[1] : NULL;
    case EXPR_PICK: return expr_uses(operands[1], model->sizes.items[0]) ? NULL : operands[1];
    case EXPR_REDUCE: return model->sizes.count == 0 ? operands[0] : NULL;
    default: return NULL;
    }
}

const Expr *expr_make(Ir *ir, Expr model) {
    const Expr *simpler = simplify(ir, &model);
    return simpler ? simpler : intern(ir, model);
}

const Expr *expr_constant(Ir *ir, ow_type type, Bits bits) {
    return intern(ir, (Expr){.kind = EXPR_CONSTANT, .type = type, .bits = bits});
}

const Expr *expr_size(Ir *ir, ow_type type, const Size *size) {
    return expr_make(ir, (Expr){.kind = EXPR_SIZE, .type = type, .sizes = {&size, 1, 0}});
}

const Expr *expr_choice(Ir *ir, const Size *size, int ways) {
    return expr_make(ir, (Expr){EXPR_SIZE, OW_I64, .bits = (Bits)ways, .sizes = {&size, 1, 0}});
}

const Expr *expr_load(Ir *ir, const Buffer *buffer, SizeList subscripts, const Size *inside) {
    return intern(ir, (Expr){EXPR_LOAD, buffer->type, .buffer = buffer, .sizes = subscripts,
                             .inside = inside});
}

const Expr *expr_read(Ir *ir, const Buffer *buffer, const Size *offset, const Size *inside) {
    return intern(ir, (Expr){EXPR_READ, buffer->type, .buffer = buffer, .sizes = {&offset, 1, 0},
                             .inside = inside});
}

const Expr *expr_cast(Ir *ir, ow_type type, const Expr *operand) {
    return expr_make(ir, (Expr){EXPR_CAST, type, .operands = {operand}});
}

const Expr *expr_bitcast(Ir *ir, ow_type type, const Expr *operand) {
    return expr_make(ir, (Expr){EXPR_BITCAST, type, .operands = {operand}});
}

const Expr *expr_apply(Ir *ir, Operation op, const Expr *left, const Expr *right) {
    ow_type type = operation_compares(op) ? OW_BOOL : left->type;
    return expr_make(ir, (Expr){EXPR_APPLY, type, op, .operands = {left, right}});
}

const Expr *expr_select(Ir *ir, const Expr *condition, const Expr *yes, const Expr *no) {
    return expr_make(ir, (Expr){EXPR_SELECT, yes->type, .operands = {condition, yes, no}});
}

const Expr *expr_reduce(Ir *ir, Operation op, SizeList indices, const Expr *body) {
    return expr_make(ir, (Expr){EXPR_REDUCE, body->type, op, .sizes = indices, .operands = {body}});
}

const Expr *expr_accumulator(Ir *ir, Operation op, ow_type type) {
    return intern(ir, (Expr){EXPR_ACCUMULATOR, type, op, .bits = (Bits)ir->expr_count});
}

const Expr *expr_pick(Ir *ir, const Size *index, const Expr *position, const Expr *body) {
    return expr_make(
        ir, (Expr){EXPR_PICK, body->type, .sizes = {&index, 1, 0}, .operands = {position, body}});
}

const Expr *without_picks(const Expr *expr) {
    while (expr->kind == EXPR_PICK) expr = expr->operands[1];
    return expr;
}

bool expr_is_picked(const Expr *expr) {
    EACH(index, expr->indices)
        if ((*index)->is_picked) return true;
    return false;
}

int expr_cost(const Expr *node) {
    if (node->kind == EXPR_APPLY) return operation_cost(node->op, node->operands[0]->type);
    return node->kind != EXPR_SIZE;
}

bool expr_uses(const Expr *expr, const Size *index) {
    return list_contains(expr->indices, index);
}

bool expr_uses_any(const Expr *expr, SizeList indices) {
    EACH(index, indices)
        if (expr_uses(expr, *index)) return true;
    return false;
}

bool is_plain_load(Ir *ir, const Expr *expr) {
    if (expr->kind != EXPR_LOAD || expr->inside) return false;
    EACH(subscript, expr->sizes)
        if (!size_is_affine(ir, *subscript)) return false;
    return true;
}

static const Expr *block_under(const Expr *node) {
    const Expr *block = node->kind == EXPR_BLOCK_SUM ? node : NULL;
    for (int i = 0; i < 3 && node->operands[i] && !block; i++)
        block = block_under(node->operands[i]);
    return block;
}

const Expr *term_core(const Expr *term) {
    const Expr *block = term->kind == EXPR_PAIR ? NULL : block_under(term);
    return block ? block->operands[0] : term;
}

static const Expr *largest_load(const Expr *node) {
    const Expr *largest = node->buffer ? node : NULL;
    for (int i = 0; i < 3 && node->operands[i]; i++) {
        const Expr *own = largest_load(node->operands[i]);
        if (own && (!largest || own->indices.count > largest->indices.count)) largest = own;
    }
    return largest;
}

const Expr *term_factor(const Expr *term, int side) {
    return largest_load(term_core(term)->operands[side]);
}

static void collect(Ir *ir, const Expr *expr, ExprList *list) {
    if (ir->visits.items[expr->id].walk == ir->walk_count) return;
    ir->visits.items[expr->id].walk = ir->walk_count;
    for (int i = 0; i < 3 && expr->operands[i]; i++) collect(ir, expr->operands[i], list);
    PUSH(ir->context, *list, expr);
}

void expr_collect(Ir *ir, const Expr *root, ExprList *list) {
    if (!root) return;
    ir->walk_count++;
    EACH(node, *list) ir->visits.items[(*node)->id].walk = ir->walk_count;
    collect(ir, root, list);
}

ExprList exprs_nodes(Ir *ir, ExprList roots) {
    ExprList nodes = {0};
    ir->walk_count++;
    EACH(root, roots)
        if (*root) collect(ir, *root, &nodes);
    return nodes;
}

ExprList expr_nodes(Ir *ir, const Expr *root) {
    if (!root) return (ExprList){0};
    Visit *visit = &ir->visits.items[root->id];
    if (!visit->nodes) {
        ExprList nodes = {ir->walked.items, 0, ir->walked.capacity};
        expr_collect(ir, root, &nodes);
        ir->walked.items = nodes.items;
        ir->walked.capacity = nodes.capacity;
        visit->node_count = nodes.count;
        visit->nodes = (const Expr **)duplicate(ir->context, (const void *)nodes.items,
                                                sizeof(Expr *) * (size_t)nodes.count);
    }
    return (ExprList){visit->nodes, visit->node_count, 0};
}

const Expr *expr_find(Ir *ir, const Expr *root, ExprKind kind) {
    ExprList nodes = expr_nodes(ir, root);
    EACH(node, nodes)
        if ((*node)->kind == kind) return *node;
    return NULL;
}

const Expr *find_choice(ExprList nodes) {
    EACH(node, nodes)
        if ((*node)->kind == EXPR_SIZE && (*node)->bits) return *node;
    return NULL;
}

const Expr *find_sort(ExprList nodes) {
    EACH(node, nodes)
        if ((*node)->kind == EXPR_PICK && (*node)->operands[0]->kind == EXPR_RANK) return *node;
    return NULL;
}

bool exprs_contain(ExprList list, const Expr *node) {
    EACH(other, list)
        if (*other == node) return true;
    return false;
}

static const Size *is_positive(Ir *ir, const Size *size) {
    return size_min(ir, size_max(ir, size, size_constant(ir, 0)), size_constant(ir, 1));
}

const Size *apply_to_sizes(Ir *ir, Operation op, const Size *left, const Size *right) {
    const Size *one = size_constant(ir, 1);
    switch (op) {
    case OP_ADD: return size_add(ir, left, right);
    case OP_SUB: return size_sub(ir, left, right);
    case OP_MUL: return size_mul(ir, left, right);
    case OP_DIV: return size_div(ir, left, right);
    case OP_MOD: return size_mod(ir, left, right);
    case OP_AND:
    case OP_MIN: return size_min(ir, left, right);
    case OP_OR:
    case OP_MAX: return size_max(ir, left, right);
    case OP_NEGATE: return size_scale(ir, left, -1);
    case OP_ABS: return size_max(ir, left, size_scale(ir, left, -1));
    case OP_NOT: return size_sub(ir, one, left);
    case OP_LESS: return is_positive(ir, size_sub(ir, right, left));
    case OP_AT_MOST: return size_sub(ir, one, apply_to_sizes(ir, OP_LESS, right, left));
    case OP_EQUAL: return size_sub(ir, one, apply_to_sizes(ir, OP_NOT_EQUAL, left, right));
    case OP_NOT_EQUAL:
        return size_add(ir, apply_to_sizes(ir, OP_LESS, left, right),
                        apply_to_sizes(ir, OP_LESS, right, left));
    default: return NULL;
    }
}
