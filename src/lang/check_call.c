/* Calls of operators: which one is meant, and which argument goes to which parameter. */
#include "lang/checker.h"

static bool is_whole_tensor(Checker *checker, const Node *node) {
    if (node->kind != NODE_NAME) return is_view(node) || means_call(checker, node);
    const Name *name = find_name(checker, node);
    return name && name->kind == NAME_TENSOR && !name->is_scalar;
}

/* An operator may have a function's name. A function takes no whole tensor, so that decides. */
bool means_call(Checker *checker, const Node *node) {
    if (node->kind == NODE_CALL) return true;
    if (node->kind == NODE_ACCESS || node->children.count == 0 || node->indices.count > 0)
        return false;
    const Definition *callee = names_find(checker->operators, node->name);
    return callee && callee != checker->definition && is_whole_tensor(checker, child(node, 0));
}

static void refuse_misused_function(Checker *checker, const Node *node) {
    const Name *name = find_name(checker, node);
    bool names_type = name ? name->kind == NAME_TYPE : type_named(node->name) != OW_AUTO;
    const char *misuse = misuse_of_function(checker->context, node, names_type);
    if (misuse) REFUSE(checker, node, "%s", misuse);
}

static const Definition *find_operator(Checker *checker, const Node *node, const char *noun) {
    const Definition *callee = names_find(checker->operators, node->name);
    if (callee && node->indices.count == 0) return callee;
    refuse_misused_function(checker, node);
    const Name *name = find_name(checker, node);
    if (name && name->kind == NAME_TENSOR)
        REFUSE(checker, node, "%s is a tensor; its subscripts go in square brackets, as in %s[i]",
               node->name, node->name);
    if (callee) REFUSE(checker, node, "%s is an operator, not a reduction", node->name);
    Suggestion suggestion = {node->name};
    consider_functions(&suggestion);
    EACH(entry, checker->operators->entries) consider_name(&suggestion, entry->name);
    REFUSE(checker, node, "unknown %s %s%s", noun, node->name,
           advice_on_name(checker->context, &suggestion));
}

void refuse_call_as_value(Checker *checker, const Node *node) {
    refuse_misused_function(checker, node);
    find_operator(checker, node, "function");
    REFUSE(checker, node,
           "%s is an operator, which gives whole tensors: write t = %s(...), then use t[i]",
           node->name, node->name);
}

static _Noreturn void refuse_label(Checker *checker, const Definition *callee, const Node *label) {
    Suggestion suggestion = {label->name};
    Text names = text_new(checker->context);
    for (int i = 0; i < callee->parameter_count; i++) {
        consider_name(&suggestion, callee->operands.items[i].name->name);
        text_add(&names, "%s%s", i ? ", " : "", callee->operands.items[i].name->name);
    }
    EACH(variable, callee->type_variables)
        consider_name(&suggestion,
                      same_text(variable->name->name, "T") ? "dtype" : variable->name->name);
    if (suggestion.closest)
        REFUSE(checker, label, "%s has no parameter %s; did you mean %s?", callee->name->name,
               label->name, suggestion.closest);
    REFUSE(checker, label, "%s has no parameter %s; it takes (%s)", callee->name->name, label->name,
           names.bytes);
}

static const Node **place_of_label(Checker *checker, const Callee *callee, const Node *label) {
    const Definition *definition = callee->definition;
    for (int i = 0; i < definition->parameter_count; i++)
        if (same_text(definition->operands.items[i].name->name, label->name))
            return &callee->arguments[i];
    const char *variable = same_text(label->name, "dtype") ? "T" : label->name;
    for (int i = 0; i < definition->type_variables.count; i++)
        if (same_text(definition->type_variables.items[i].name->name, variable))
            return &callee->types[i];
    refuse_label(checker, definition, label);
}

static void match_arguments(Checker *checker, const Node *node, const Callee *callee) {
    int count = callee->definition->parameter_count;
    for (int i = 0; i < node->children.count; i++) {
        const Node *argument = child(node, i);
        const Node *label = argument->label;
        if (!label && i > 0 && child(node, i - 1)->label)
            REFUSE(checker, argument, "an argument without a name cannot follow a named one");
        if (!label && i == count)
            REFUSE(checker, argument, "too many arguments; %s takes %d", node->name, count);
        const Node **place = label ? place_of_label(checker, callee, label) : &callee->arguments[i];
        if (label && *place) REFUSE(checker, label, "%s is given twice", label->name);
        *place = argument;
    }
}

static void check_sizes(Checker *checker, const Operand *parameter, const Node *argument) {
    if (argument->kind == NODE_LIST)
        check_extents(checker, argument->children, 0);
    else if (argument->kind == NODE_RUN)
        check_extents(checker, (NodeList){&argument, 1, 0}, 0);
    else
        REFUSE(checker, argument,
               "%s takes a list of sizes, such as [N, 3], or a run, such as A...",
               parameter->name->name);
}

static void check_argument(Checker *checker, const Operand *parameter, const Node *argument) {
    if (parameter->kind == OW_PARAMETER_SIZES) {
        check_sizes(checker, parameter, argument);
    } else if (!operand_has_memory(parameter)) {
        check_extent(checker, argument);
    } else if (parameter->kind == OW_PARAMETER_MUTABLE) {
        if (argument->kind != NODE_NAME)
            REFUSE(checker, argument, "%s is written, so it takes a tensor's name, not %s",
                   parameter->name->name, text_of(checker, argument));
        expect_writable(checker, argument)->is_unwritten = false;
    } else if (is_view(argument) || means_call(checker, argument)) {
        check_view(checker, argument);
    } else {
        if (argument->kind == NODE_NAME && !find_name(checker, argument))
            expect_readable(checker, argument);
        check_value(checker, argument);
    }
}

static void check_arguments(Checker *checker, const Node *node, const Callee *callee) {
    const Definition *definition = callee->definition;
    for (int i = 0; i < definition->type_variables.count; i++) {
        const Node *type = callee->types[i];
        if (!type) continue;
        if (type->kind != NODE_NAME) REFUSE(checker, type, "%s takes a type", type->label->name);
        check_type(checker, type);
    }
    for (int i = 0; i < definition->parameter_count; i++) {
        const Operand *parameter = &definition->operands.items[i];
        if (callee->arguments[i])
            check_argument(checker, parameter, callee->arguments[i]);
        else if (!parameter->fallback)
            REFUSE(checker, node, "%s needs an argument for %s", node->name, parameter->name->name);
    }
}

const Definition *check_call(Checker *checker, const Node *node, int result_count) {
    Context *context = checker->context;
    const Definition *definition = find_operator(checker, node, "operator");
    Callee *callee = NEW(context, Callee);
    *callee = (Callee){definition, NEW_ARRAY(context, const Node *, definition->parameter_count),
                       NEW_ARRAY(context, const Node *, definition->type_variables.count)};
    match_arguments(checker, node, callee);
    check_arguments(checker, node, callee);
    int results = definition->operands.count - definition->parameter_count;
    if (results != result_count)
        REFUSE(checker, node, "%s has %d result%s, but %d %s taken here", node->name, results,
               results == 1 ? "" : "s", result_count, result_count == 1 ? "is" : "are");
    Node *call = (Node *)node; /* the one change to a node after parsing */
    call->kind = NODE_CALL;
    call->callee = callee;
    PUSH(context, checker->definition->calls, node);
    return definition;
}
