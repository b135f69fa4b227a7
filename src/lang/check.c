#include "lang/ast.h"

typedef enum NameKind { NAME_SIZE, NAME_RUN, NAME_TYPE, NAME_TENSOR } NameKind;

typedef struct Name {
    const char *text;
    NameKind kind;
    bool is_index, is_writable;
    bool is_unwritten; /* a result, so far */
} Name;

typedef struct Checker {
    Context *context;
    const Definition *definition;
    LIST(Name) names;
} Checker;

enum { MOST_NAMES = 4096 };

#define REFUSE(checker, node, ...)                                                                 \
    raise_at((checker)->context, (checker)->definition->source, (node)->position, OW_ERR_SYNTAX,   \
             __VA_ARGS__)

static Name *find(Checker *checker, const Node *node) {
    EACH(name, checker->names)
        if (same_text(name->text, node->name)) return name;
    return NULL;
}

static Name *declare(Checker *checker, const Node *node, NameKind kind) {
    if (find(checker, node) || type_named(node->name) != OW_AUTO)
        REFUSE(checker, node, "the name %s is already in use", node->name);
    if (checker->names.count == MOST_NAMES)
        REFUSE(checker, node, "an operator has at most %d names", MOST_NAMES);
    PUSH(checker->context, checker->names, (Name){.text = node->name, .kind = kind});
    return &checker->names.items[checker->names.count - 1];
}

static bool is_capitalised(const Node *node) {
    return node->name[0] >= 'A' && node->name[0] <= 'Z';
}

static Name *expect_name(Checker *checker, const Node *node, NameKind kind) {
    static const char *const kinds[] = {"a size or index", "a run (written with ...)", "a type",
                                        "a tensor"};
    Name *name = find(checker, node);
    if (!name)
        REFUSE(checker, node, "unknown name %s%s", node->name,
               kind == NAME_SIZE && is_capitalised(node)
                   ? "; a size must be a whole dimension of some parameter"
                   : "");
    if (name->kind != kind)
        REFUSE(checker, node, "%s is %s, but %s is needed here", node->name, kinds[name->kind],
               kinds[kind]);
    if (name->is_unwritten) REFUSE(checker, node, "%s is read before it is written", node->name);
    return name;
}

static void check_type(Checker *checker, const Node *node) {
    if (type_named(node->name) == OW_AUTO) expect_name(checker, node, NAME_TYPE);
}

static void check_items(Checker *checker, NodeList items, int first, bool allow_indices);

static void check_size(Checker *checker, const Node *node, bool allow_indices) {
    bool is_arithmetic = node->kind == NODE_APPLY && (node->op <= OP_MAX || node->op == OP_NEGATE);
    if (is_arithmetic) {
        EACH(operand, node->children) check_size(checker, *operand, allow_indices);
    } else if (node->kind == NODE_COUNT) {
        check_items(checker, node->children, 0, false);
    } else if (node->kind == NODE_NAME) {
        if (expect_name(checker, node, NAME_SIZE)->is_index && !allow_indices)
            REFUSE(checker, node, "an extent cannot depend on the index %s", node->name);
    } else if (node->kind != NODE_NUMBER || node->number.type != OW_I64) {
        REFUSE(checker, node, "%.*s is not made of whole numbers, sizes%s", node->end - node->start,
               checker->definition->source->text + node->start,
               allow_indices ? " and indices, as a subscript must be" : ", + - * / %, min and max");
    }
}

/* Subscripts or extents. */
static void check_items(Checker *checker, NodeList items, int first, bool allow_indices) {
    for (int i = first; i < items.count; i++) {
        const Node *item = items.items[i];
        if (item->pin) check_size(checker, item->pin, false);
        if (item->kind != NODE_RUN)
            check_size(checker, item, allow_indices);
        else if (expect_name(checker, item, NAME_RUN)->is_index && !allow_indices)
            REFUSE(checker, item, "an extent cannot depend on the indices %s...", item->name);
    }
}

static void declare_index(Checker *checker, const Node *node) {
    if (node->kind != NODE_NAME && node->kind != NODE_RUN && node->kind != NODE_RANGE)
        REFUSE(checker, node, "expected an index: i, i... or i in 0..n");
    check_items(checker, node->children, 0, false);
    declare(checker, node, node->kind == NODE_RUN ? NAME_RUN : NAME_SIZE)->is_index = true;
}

static void check_value(Checker *checker, const Node *node);

static void check_operands(Checker *checker, const Node *node) {
    int outer_names = checker->names.count;
    EACH(index, node->indices) declare_index(checker, *index);
    EACH(operand, node->children) check_value(checker, *operand);
    checker->names.count = outer_names;
}

static void check_cast(Checker *checker, const Node *node) {
    if (!find(checker, node) && type_named(node->name) == OW_AUTO)
        REFUSE(checker, node, "unknown function %s", node->name);
    check_type(checker, node);
    if (node->children.count != 1)
        REFUSE(checker, node, "a cast takes 1 argument, not %d", node->children.count);
    check_operands(checker, node);
}

static void check_value(Checker *checker, const Node *node) {
    const Name *name = node->kind == NODE_NAME ? find(checker, node) : NULL;
    if (is_view(node))
        REFUSE(checker, node, "%s makes a view: give it a name, then use subscripts", node->name);
    switch (node->kind) {
    case NODE_RUN: REFUSE(checker, node, "the run %s... is not a value", node->name);
    case NODE_RANGE: REFUSE(checker, node, "a range belongs before the ':' of a reduction");
    case NODE_NAME:
        expect_name(checker, node, name && name->kind == NAME_TENSOR ? NAME_TENSOR : NAME_SIZE);
        break;
    case NODE_ACCESS:
        expect_name(checker, node, NAME_TENSOR);
        check_items(checker, node->children, 0, true);
        break;
    case NODE_COUNT: check_size(checker, node, false); break;
    case NODE_HIGHEST:
    case NODE_LOWEST:
        if (child(node, 0)->kind != NODE_NAME) REFUSE(checker, node, "%s takes a type", node->name);
        check_type(checker, child(node, 0));
        break;
    case NODE_CAST: check_cast(checker, node); break;
    default: check_operands(checker, node);
    }
}

static void check_view(Checker *checker, const Node *node) {
    if (is_view(node)) {
        check_view(checker, child(node, 0));
        check_items(checker, node->children, 1, false);
    } else if (node->kind == NODE_NAME) {
        expect_name(checker, node, NAME_TENSOR);
    } else {
        REFUSE(checker, node, "a view is taken of a whole tensor, by its name");
    }
}

static bool has_new_name(Checker *checker, const Node *node) {
    EACH(operand, node->children)
        if (has_new_name(checker, *operand)) return true;
    return node->kind == NODE_NAME && !find(checker, node);
}

static void check_target_subscript(Checker *checker, const Node *item, bool is_new_tensor) {
    const Name *name =
        item->kind == NODE_NAME || item->kind == NODE_RUN ? find(checker, item) : NULL;
    if (name ? name->is_index : item->kind == NODE_APPLY && has_new_name(checker, item))
        REFUSE(checker, item,
               "on the left, each subscript is a fixed position or an index of its own");
    if (item->kind == NODE_RUN || (item->kind == NODE_NAME && !name))
        declare_index(checker, item);
    else if (is_new_tensor)
        REFUSE(checker, item, "the subscripts of a new tensor must be new indices");
    else
        check_size(checker, item, false);
}

static void check_formula(Checker *checker, const Statement *statement) {
    const Node *target = statement->target;
    const Name *known = find(checker, target);
    if (known && !known->is_writable)
        REFUSE(checker, target,
               "%s cannot be written: only results, 'mut' parameters and the "
               "operator's own tensors can",
               target->name);
    if (!known) declare(checker, target, NAME_TENSOR)->is_unwritten = true;
    int outer_names = checker->names.count;
    EACH(item, target->children) check_target_subscript(checker, *item, !known);
    check_value(checker, statement->value);
    checker->names.count = outer_names;
    Name *name = find(checker, target);
    name->is_writable = true;
    name->is_unwritten = false;
}

static void check_statement(Checker *checker, const Statement *statement) {
    const Node *target = statement->target;
    if (!target) {
        check_value(checker, statement->value);
    } else if (target->kind == NODE_NAME && is_view(statement->value) && !find(checker, target)) {
        check_view(checker, statement->value);
        declare(checker, target, NAME_TENSOR);
    } else {
        check_formula(checker, statement);
    }
}

static void declare_operand(Checker *checker, const Operand *operand) {
    NameKind kind = operand->kind == OW_PARAMETER_SIZES ? NAME_RUN : NAME_SIZE;
    Name *name = declare(checker, operand->name, operand_has_memory(operand) ? NAME_TENSOR : kind);
    name->is_writable = operand_is_written(operand);
    name->is_unwritten = operand->kind == OW_PARAMETER_RESULT;
}

static void declare_sizes(Checker *checker, const Operand *parameter) {
    EACH(item, parameter->shape) {
        const Node *node = *item;
        if ((node->kind != NODE_NAME && node->kind != NODE_RUN) || find(checker, node)) continue;
        if (!is_capitalised(node))
            REFUSE(checker, node, "unknown name %s; a size that the call binds is capitalised",
                   node->name);
        declare(checker, node, node->kind == NODE_RUN ? NAME_RUN : NAME_SIZE);
    }
}

void check_definition(Context *context, const Definition *definition) {
    Checker checker = {.context = context, .definition = definition};
    EACH(variable, definition->type_variables) declare(&checker, variable->name, NAME_TYPE);
    EACH(operand, definition->operands) declare_operand(&checker, operand);
    EACH(operand, definition->operands)
        if (operand->kind != OW_PARAMETER_RESULT) declare_sizes(&checker, operand);
    EACH(operand, definition->operands) check_items(&checker, operand->shape, 0, false);
    EACH(statement, definition->statements) check_statement(&checker, statement);
    EACH(operand, definition->operands)
        if (find(&checker, operand->name)->is_unwritten)
            REFUSE(&checker, operand->name, "the result %s is never written", operand->name->name);
}
