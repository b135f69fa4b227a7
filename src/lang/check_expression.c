/* Sizes, subscripts, values and views. */
#include "lang/checker.h"
#include "lang/gradient.h"
#include <inttypes.h>

enum { MOST_INDICES = 64 }; /* in one list */

bool looks_like_size(Checker *checker, const Node *node, bool *varies) {
    if (node->kind == NODE_NAME) {
        const Name *name = find_name(checker, node);
        *varies |= name && name->is_index;
        return name && (name->kind == NAME_SIZE || name->is_size);
    }
    if (node->kind == NODE_NUMBER) return node->number.type == OW_I64;
    if (!is_size_operation(node)) return node->kind == NODE_COUNT;
    EACH(operand, node->children)
        if (!looks_like_size(checker, *operand, varies)) return false;
    return true;
}

static _Noreturn void refuse_call_as_value(Checker *checker, const Node *node);

static void check_size(Checker *checker, const Node *node, bool is_range) {
    const Name *name = node->kind == NODE_NAME ? find_name(checker, node) : NULL;
    bool is_tensor = node->kind == NODE_ACCESS || (name && name->kind == NAME_TENSOR);
    if (is_size_operation(node)) {
        EACH(operand, node->children) check_size(checker, *operand, is_range);
    } else if (node->kind == NODE_COUNT) {
        check_extents(checker, node->children, 0);
    } else if (is_range && node->kind != NODE_NUMBER) {
        check_value(checker, node);
    } else if (is_tensor && !(name && name->is_size)) {
        REFUSE(checker, node,
               "a size cannot depend on data, such as %s; use a 'size' or 'int' parameter, or an "
               "extent named in the signature",
               text_of(checker, node));
    } else if (node->kind == NODE_NAME) {
        if (!is_tensor) name = expect_name(checker, node, NAME_SIZE);
        if (name->is_index)
            REFUSE(checker, node, "an extent cannot depend on the index %s", node->name);
    } else if (node->kind == NODE_CALL) {
        refuse_call_as_value(checker, node);
    } else if (node->kind != NODE_NUMBER || node->number.type != OW_I64) {
        REFUSE(checker, node,
               "%s is not made of whole numbers, sizes, %s+ - * / // %%, min and max",
               text_of(checker, node), is_range ? "indices, " : "");
    }
}

void check_extent(Checker *checker, const Node *node) {
    check_size(checker, node, false);
}

void check_extents(Checker *checker, NodeList items, int first) {
    for (int i = first; i < items.count; i++) {
        const Node *item = items.items[i];
        if (item->pin) check_extent(checker, item->pin);
        if (item->kind != NODE_RUN || has_range(item))
            check_extent(checker, item);
        else if (expect_name(checker, item, NAME_RUN)->is_index)
            REFUSE(checker, item, "an extent cannot depend on the indices %s...", item->name);
    }
}

static void check_type(Checker *checker, const Node *node) {
    if (type_named(node->name) == OW_AUTO) expect_name(checker, node, NAME_TYPE);
}

static void declare_index(Checker *checker, const Node *node) {
    if (!may_be_index(node)) REFUSE(checker, node, "expected an index: i, i... or i in 0..n");
    if (node->kind == NODE_RUN) check_extents(checker, node->children, 0);
    if (node->kind == NODE_RANGE)
        EACH(end, node->children) check_size(checker, *end, true);
    declare_name(checker, node, node->kind == NODE_RUN ? NAME_RUN : NAME_SIZE)->is_index = true;
}

/* Those with ranges come last, as the ranges may use the others. */
void declare_indices(Checker *checker, NodeList indices) {
    if (indices.count > MOST_INDICES)
        REFUSE(checker, indices.items[MOST_INDICES], "a list has at most %d indices", MOST_INDICES);
    EACH(index, indices)
        if (!has_range(*index)) declare_index(checker, *index);
    EACH(index, indices)
        if (has_range(*index)) declare_index(checker, *index);
}

static _Noreturn void refuse_negative_subscript(Checker *checker, const Node *access,
                                                const Node *item) {
    const Source *source = checker->definition->source;
    const Node *extent = declared_extent(find_name(checker, access)->operand, access, item);
    REFUSE(checker, item,
           "subscripts never wrap; count from the extent, as in %s%s - %" PRIu64 "%s",
           source_quote(checker->context, source, access->start, item->start),
           extent ? text_of(checker, extent) : "extent", 0 - item->number.bits,
           source_quote(checker->context, source, item->end, access->end));
}

/* Whether the node has a whole subscript that can only be meant as an index, and is none. */
static bool has_unbound_index(Checker *checker, const Node *node, NodeList *found) {
    bool has_any = false;
    if (node->indices.count > 0) return false;
    EACH(item, node->children) {
        const Node *name = *item;
        has_any |= has_unbound_index(checker, name, found);
        if (node->kind != NODE_ACCESS || name->kind != NODE_NAME || find_name(checker, name) ||
            name->name[0] < 'a' || name->name[1])
            continue;
        has_any = true;
        if (!lists_name(*found, name)) PUSH(checker->context, *found, name);
    }
    return has_any;
}

/* In other notations an index that only the right side has is summed over. The message puts a sum
 * around the least product that has all such indices. */
static void refuse_implicit_sum(Checker *checker, const Node *item) {
    Context *context = checker->context;
    const Source *source = checker->definition->source;
    const Node *value = checker->formula->value, *term = value;
    int start = checker->formula->targets.items[0]->start;
    NodeList indices = {0};
    has_unbound_index(checker, value, &indices);
    if (!lists_name(indices, item)) return;
    while (term->kind != NODE_ACCESS && (term->op != OP_MUL || term->start == start)) {
        NodeList users = {0};
        EACH(operand, term->children)
            if (has_unbound_index(checker, *operand, &indices)) PUSH(context, users, *operand);
        if (users.count != 1) break;
        term = users.items[0];
    }
    Text names = text_new(context);
    EACH(index, indices) text_add(&names, "%s%s", names.length ? ", " : "", (*index)->name);
    REFUSE(
        checker, item,
        "unknown name %s; an index is introduced on the left, by a reduction or by 'for'; to sum "
        "over it, write %ssum(%s: %s)%s",
        item->name, source_quote(context, source, start, term->start), names.bytes,
        text_of(checker, term), source_quote(context, source, term->end, value->end));
}

void check_subscript(Checker *checker, const Node *access, const Node *item) {
    if (checker->formula && item->kind == NODE_NAME && !find_name(checker, item))
        refuse_implicit_sum(checker, item);
    if (item->kind == NODE_RUN && !has_range(item)) {
        expect_name(checker, item, NAME_RUN);
        return;
    }
    check_value(checker, item);
    if (item->kind != NODE_NUMBER) return;
    if (!type_is_integer(item->number.type))
        REFUSE(checker, item, "a subscript is a whole number, not %s", text_of(checker, item));
    if (item->number.type == OW_I64 && (int64_t)item->number.bits < 0)
        refuse_negative_subscript(checker, access, item);
}

static void check_operands(Checker *checker, const Node *node) {
    int outer_names = checker->names->entries.count;
    declare_indices(checker, node->indices);
    EACH(operand, node->children) check_value(checker, *operand);
    names_keep(checker->names, outer_names);
}

static bool check_scalar_call(Checker *checker, const Node *node);

void check_value(Checker *checker, const Node *node) {
    if (check_scalar_call(checker, node)) return;
    const Name *name = node->kind == NODE_NAME ? find_name(checker, node) : NULL;
    if (is_view(node))
        REFUSE(checker, node, "%s makes a view: give it a new name, then use subscripts",
               node->name);
    if (has_range(node))
        REFUSE(checker, node,
               "a range belongs on the left, in a 'for', or before a reduction's ':'");
    switch (node->kind) {
    case NODE_RUN: REFUSE(checker, node, "the run %s... is not a value", node->name);
    case NODE_LIST: REFUSE(checker, node, "a table needs a name of its own, as in w = [1, 2, 1]");
    case NODE_CALL: refuse_call_as_value(checker, node);
    case NODE_NAME:
        if (name && name->kind == NAME_TENSOR)
            expect_readable(checker, node);
        else
            expect_name(checker, node, NAME_SIZE);
        break;
    case NODE_ACCESS:
        expect_readable(checker, node);
        EACH(item, node->children) check_subscript(checker, node, *item);
        break;
    case NODE_COUNT: check_extent(checker, node); break;
    case NODE_BITCAST:
        check_value(checker, child(node, 0));
        if (child(node, 1)->kind != NODE_NAME)
            REFUSE(checker, node, "bitcast takes a value and a type, as in bitcast(a, u32)");
        check_type(checker, child(node, 1));
        break;
    case NODE_HIGHEST:
    case NODE_LOWEST:
        if (child(node, 0)->kind != NODE_NAME) REFUSE(checker, node, "%s takes a type", node->name);
        check_type(checker, child(node, 0));
        break;
    case NODE_NTH:
    case NODE_ARGNTH: /* only the value may use the index */
        for (int i = 1; i < node->children.count; i++) check_value(checker, child(node, i));
        check_operands(checker, node);
        break;
    default: check_operands(checker, node);
    }
}

/* `model` is the first item at the same depth. */
static void check_entries(Checker *checker, const Node *node, const Node *model, int *count) {
    enum { MOST_ENTRIES = 1024 };
    bool is_list = node->kind == NODE_LIST;
    if (is_list && node->children.count == 0) REFUSE(checker, node, "a table cannot be empty");
    if (is_list != (model->kind == NODE_LIST) ||
        (is_list && node->children.count != model->children.count))
        REFUSE(checker, node, "the rows of a table must be alike, but %s is unlike %s",
               text_of(checker, node), text_of(checker, model));
    if (is_list) {
        EACH(item, node->children) check_entries(checker, *item, child(model, 0), count);
        return;
    }
    if (++*count > MOST_ENTRIES)
        REFUSE(checker, node, "a table has at most %d entries; pass a larger one as a tensor",
               MOST_ENTRIES);
    check_value(checker, node);
}

void check_table(Checker *checker, const Node *list) {
    check_entries(checker, list, list, &(int){0});
}

void check_view(Checker *checker, const Node *node) {
    if (is_view(node)) {
        check_view(checker, child(node, 0));
        check_extents(checker, node->children, 1);
    } else if (node->kind == NODE_NAME) {
        expect_readable(checker, node);
    } else if (means_call(checker, node)) {
        check_call(checker, node, 1);
    } else {
        REFUSE(checker, node, "a view is taken of a whole tensor, by its name");
    }
}

/* ---- Calls: which operator is meant, and which argument goes to which parameter ---- */

static bool is_whole_tensor(Checker *checker, const Node *node) {
    if (node->kind != NODE_NAME) return is_view(node) || means_call(checker, node);
    const Name *name = find_name(checker, node);
    return name && name->kind == NAME_TENSOR && !name->is_scalar;
}

/* An operator may have a function's name. It comes before a derived function. Any other function
 * takes no whole tensor, so that decides. */
bool means_call(Checker *checker, const Node *node) {
    if (node->kind == NODE_CALL) return true;
    if (node->kind == NODE_ACCESS || node->children.count == 0 || node->indices.count > 0)
        return false;
    const Definition *callee = names_find(checker->operators, node->name);
    return callee && callee != checker->definition &&
           (node->derived || is_whole_tensor(checker, child(node, 0)));
}

static void refuse_misused_function(Checker *checker, const Node *node) {
    const Name *name = find_name(checker, node);
    bool names_type = name ? name->kind == NAME_TYPE : type_named(node->name) != OW_AUTO;
    const char *misuse = misuse_of_function(checker->context, node, names_type);
    if (misuse) REFUSE(checker, node, "%s", misuse);
}

/* NULL if there is none. */
static const Definition *operator_called(Checker *checker, const Node *node) {
    if (!node->gradient) return names_find(checker->operators, node->name);
    return definition_named(checker->context, checker->definition->source, node->gradient,
                            checker->operators);
}

static const Definition *find_operator(Checker *checker, const Node *node, const char *noun) {
    const Definition *callee = operator_called(checker, node);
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

static _Noreturn void refuse_call_as_value(Checker *checker, const Node *node) {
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

static uint32_t skipped_in(const Node *call, const Definition *callee) {
    int unnamed = 0;
    uint32_t named = 0;
    EACH(argument, call->children) {
        unnamed += !(*argument)->label;
        if ((*argument)->label) named |= operand_bit_named(callee, (*argument)->label->name);
    }
    return skipped_parameters(callee, unnamed, named);
}

static void match_arguments(Checker *checker, const Node *node, const Callee *callee) {
    int count = callee->definition->parameter_count;
    uint32_t skipped = skipped_in(node, callee->definition);
    for (int i = 0, position = 0; i < node->children.count; i++, position++) {
        while (position < count && skipped >> position & 1) position++;
        const Node *argument = child(node, i);
        const Node *label = argument->label;
        if (!label && i > 0 && child(node, i - 1)->label)
            REFUSE(checker, argument, "an argument without a name cannot follow a named one");
        if (!label && position == count)
            REFUSE(checker, argument, "too many arguments; %s takes %d", node->name, count);
        const Node **place =
            label ? place_of_label(checker, callee, label) : &callee->arguments[position];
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

static void check_argument(Checker *checker, const Node *call, const Operand *parameter,
                           const Node *argument) {
    if (parameter->kind == OW_PARAMETER_SIZES) {
        check_sizes(checker, parameter, argument);
    } else if (!operand_has_memory(parameter)) {
        check_extent(checker, argument);
    } else if (parameter->kind == OW_PARAMETER_MUTABLE) {
        if (argument->kind != NODE_NAME)
            REFUSE(checker, argument, "%s is written, so it takes a tensor's name, not %s",
                   parameter->name->name, text_of(checker, argument));
        expect_writable(checker, argument)->is_unwritten = false;
    } else if (call->kind == NODE_CALL && (is_view(argument) || means_call(checker, argument))) {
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
            check_argument(checker, node, parameter, callee->arguments[i]);
        else if (!parameter->fallback)
            REFUSE(checker, node, "%s needs an argument for %s", node->name, parameter->name->name);
    }
}

static void link_call(Checker *checker, const Node *node, NodeKind kind,
                      const Definition *definition) {
    Context *context = checker->context;
    Callee *callee = NEW(context, Callee);
    *callee = (Callee){definition, NEW_ARRAY(context, const Node *, definition->parameter_count),
                       NEW_ARRAY(context, const Node *, definition->type_variables.count)};
    Node *call = (Node *)node; /* the one change to a node after parsing */
    call->kind = kind;
    call->derived = NOT_DERIVED;
    call->callee = callee;
    match_arguments(checker, node, callee);
    check_arguments(checker, node, callee);
    PUSH(context, checker->definition->calls, node);
}

/* Whether an operator's only effect is one result, which may be a scalar. */
static bool may_give_scalar(const Definition *definition) {
    if (definition->operands.count != definition->parameter_count + 1) return false;
    for (int i = 0; i < definition->parameter_count; i++)
        if (definition->operands.items[i].kind == OW_PARAMETER_MUTABLE) return false;
    EACH(item, definition->operands.items[definition->parameter_count].shape)
        if ((*item)->kind != NODE_RUN) return false;
    return true;
}

/* Checks the node if it is a call of such an operator, and returns whether it is. */
static bool check_scalar_call(Checker *checker, const Node *node) {
    bool is_call = node->kind == NODE_CALL || node->kind == NODE_SCALAR_CALL;
    if ((!is_call && !node->derived) || node->indices.count > 0) return false;
    const Definition *callee = operator_called(checker, node);
    if (!callee || !may_give_scalar(callee) || (!is_call && callee == checker->definition))
        return false;
    link_call(checker, node, NODE_SCALAR_CALL, callee);
    return true;
}

const Definition *check_call(Checker *checker, const Node *node, int result_count) {
    const Definition *definition = find_operator(checker, node, "operator");
    link_call(checker, node, NODE_CALL, definition);
    int results = definition->operands.count - definition->parameter_count;
    if (results != result_count)
        REFUSE(checker, node, "%s has %d result%s, but %d %s taken here", node->name, results,
               plural(results), result_count, result_count == 1 ? "is" : "are");
    return definition;
}
