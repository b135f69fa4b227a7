/* Statements: views, formulas and `require`. */
#include "lang/lowering.h"

#include <inttypes.h>

static bool is_about_sizes(const Lowering *lowering, const Node *node) {
    if (node->kind != NODE_APPLY) return false;
    bool is_logical = operation_is_logical(node->op);
    EACH(operand, node->children) {
        bool is_limit =
            (*operand)->kind == NODE_HIGHEST && limit_of(lowering, *operand).type == OW_U64;
        if (is_logical ? !is_about_sizes(lowering, *operand)
                       : !is_limit && !is_size(lowering, *operand))
            return false;
    }
    return is_logical || operation_compares(node->op);
}

/* No size reaches highest(u64), so the highest size serves in its place. */
static const Size *lower_compared(Lowering *lowering, const Node *node) {
    return is_size(lowering, node) ? lower_size(lowering, node)
                                   : size_constant(lowering->ir, INT64_MAX);
}

/* Decides a condition on sizes, and writes it out with their values as far as it gets. */
static bool decide(Lowering *lowering, const Node *node, Text *shown) {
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
    return size_holds(lowering->ir, sides[0], relations[node->op], sides[1]);
}

static void lower_require(Lowering *lowering, const Statement *statement) {
    Ir *ir = lowering->ir;
    const Node *node = statement->value;
    const char *message = statement->message;
    if (!message) message = format_text(lowering->context, "%s must hold", quote(lowering, node));
    if (is_about_sizes(lowering, node)) {
        Text shown = text_new(lowering->context);
        if (decide(lowering, node, &shown)) return;
        REJECT(lowering, node, OW_ERR_REQUIRE, shown.length ? "%s (%s)" : "%s%s", message,
               shown.bytes);
    }
    if (lowering->has_written_output)
        REJECT(lowering, node, OW_ERR_SYNTAX,
               "a 'require' on elements must come before any output is written");
    const Expr *fails = expr_apply(ir, OP_NOT, lower_condition(lowering, node), NULL);
    add_check(lowering, node, fails, expr_constant(ir, OW_I64, 0),
              (Failure){OW_ERR_REQUIRE, message, NULL});
}

static void add_stage(Lowering *lowering, SizeList domain, const Expr *target, const Expr *value) {
    if (domain_is_empty(lowering->ir, domain)) return;
    value = expr_cast(lowering->ir, target->type, value);
    PUSH(lowering->context, lowering->program->stages, (Stage){domain, target, value, NULL});
}

/* Elements of a result that its first formula leaves out are zero. */
static void clear_unless_covered(Lowering *lowering, const Expr *target) {
    Ir *ir = lowering->ir;
    SizeList shape = target->buffer->shape;
    bool is_covered = true;
    for (int d = 0; d < shape.count && is_covered; d++)
        is_covered = size_varies(target->sizes.items[d]) || size_equals(ir, shape.items[d], 1);
    if (is_covered) return;
    SizeList whole = indices_over(ir, shape);
    add_stage(lowering, whole, expr_load(ir, target->buffer, whole, NULL),
              expr_constant(ir, target->type, 0));
}

static void update_tensor(Lowering *lowering, const Statement *statement, SizeList domain,
                          Binding *tensor) {
    ow_type type = tensor->view->type;
    ow_type found = infer_type(lowering, statement->value).type;
    if (found != OW_AUTO && found != type)
        REJECT(lowering, statement->value, OW_ERR_TYPE, "%s holds %s, but this is %s; use %s(...)",
               tensor->name, ow_type_name(type), ow_type_name(found), ow_type_name(type));
    const Expr *target = lower_access(lowering, statement->target);
    const Expr *value = lower_value(lowering, statement->value, type);
    if (!tensor->is_written) clear_unless_covered(lowering, target);
    tensor->is_written = true;
    lowering->has_written_output |= target->buffer->kind == BUFFER_OPERAND;
    add_stage(lowering, domain, target, value);
}

static const View *define_tensor(Lowering *lowering, const Statement *statement, SizeList domain) {
    const Node *target = statement->target;
    ow_type type = type_or_default(infer_type(lowering, statement->value));
    SizeList shape = extents_of(lowering->ir, domain);
    check_shape(lowering, target, type, shape);
    const Expr *value = lower_value(lowering, statement->value, type);
    View *view = view_of(lowering, add_temporary(lowering->program, target->name, type, shape));
    view->segments = segments_of(lowering, target->children, 0);
    add_stage(lowering, domain, view_load(lowering, view, domain, NULL), value);
    return view;
}

static SizeList bind_domain(Lowering *lowering, const Statement *statement) {
    NodeList indices = {0};
    EACH(item, statement->target->children)
        if (((*item)->kind == NODE_NAME || (*item)->kind == NODE_RUN) &&
            !look_up(lowering, (*item)->name))
            PUSH(lowering->context, indices, *item);
    const Node *sides[] = {statement->target, statement->value};
    return bind_indices(lowering, indices, (NodeList){sides, 2, 0});
}

static void lower_assignment(Lowering *lowering, const Statement *statement) {
    Binding *tensor = look_up(lowering, statement->target->name);
    const View *defined = NULL;
    int outer_names = lowering->scope.count;
    if (is_view(statement->value))
        defined = lower_view(lowering, statement->value);
    else if (tensor)
        update_tensor(lowering, statement, bind_domain(lowering, statement), tensor);
    else
        defined = define_tensor(lowering, statement, bind_domain(lowering, statement));
    lowering->scope.count = outer_names;
    lowering->indices.count = 0;
    if (!defined) return;
    tensor = bind_name(lowering, statement->target->name);
    tensor->view = defined;
    tensor->is_written = true;
}

Program *lower_definition(Ir *ir, const Definition *definition, const Signature *signature,
                          const int64_t *symbols) {
    Program *program = NEW(ir->context, Program);
    program->ir = ir;
    program->operand_count = definition->operands.count;
    program->result_count = definition->operands.count - definition->parameter_count;
    Lowering lowering = {ir, ir->context, definition, .program = program};
    bind_operands(&lowering, signature, symbols);
    EACH(statement, definition->statements) {
        if (statement->target)
            lower_assignment(&lowering, statement);
        else
            lower_require(&lowering, statement);
    }
    return program;
}
