/* Names, and the signature that declares the first of them. */
#include "lang/checker.h"
#include "lang/tile_limits.h"

Name *find_name(Checker *checker, const Node *node) {
    return names_find(checker->names, node->name);
}

const char *text_of(const Checker *checker, const Node *node) {
    return source_quote(checker->context, checker->definition->source, node->start, node->end);
}

Name *declare_name(Checker *checker, const Node *node, NameKind kind) {
    if (find_name(checker, node) || type_named(node->name) != OW_AUTO)
        REFUSE(checker, node, "the name %s is already in use; choose another", node->name);
    Name *name = NEW(checker->context, Name);
    name->kind = kind;
    names_add(checker->names, node->name, name);
    names_add(checker->past, node->name, name);
    return name;
}

static bool is_capitalised(const Node *node) {
    return node->name[0] >= 'A' && node->name[0] <= 'Z';
}

static const char *advise(Checker *checker, const Node *node, NameKind kind) {
    const Name *past = names_find(checker->past, node->name);
    if (past && past->kind == NAME_TENSOR)
        return "; what a block defines ends with it, so define it before the block";
    if (names_find(checker->operators, node->name)) return "; an operator is called as in f(x)";
    Suggestion suggestion = {node->name};
    EACH(entry, checker->names->entries) consider_name(&suggestion, entry->name);
    for (ow_type type = OW_BOOL; kind == NAME_TYPE && type <= OW_U64; type++)
        consider_name(&suggestion, ow_type_name(type));
    const char *advice = advice_on_name(checker->context, &suggestion);
    if (*advice || kind == NAME_TENSOR || kind == NAME_TYPE) return advice;
    if (is_capitalised(node))
        return "; a size is bound by a parameter's shape, as in f32[N] or f32[2 * N + 1]";
    return "; an index is introduced on the left, by a reduction as in sum(k: x[k]), or by 'for'";
}

Name *expect_name(Checker *checker, const Node *node, NameKind kind) {
    static const char *const kinds[] = {"a size or index", "a run (written with ...)", "a type",
                                        "a tensor"};
    Name *name = find_name(checker, node);
    if (!name) REFUSE(checker, node, "unknown name %s%s", node->name, advise(checker, node, kind));
    if (name->kind != kind)
        REFUSE(checker, node, "%s is %s, but %s is needed here", node->name, kinds[name->kind],
               kinds[kind]);
    return name;
}

/* A result starts as zeros, but only a loop or `+=` has a reason to read those. */
Name *expect_readable(Checker *checker, const Node *node) {
    Name *name = expect_name(checker, node, NAME_TENSOR);
    bool in_compound = checker->formula && checker->formula->is_compound;
    bool may_be_zero = name->is_writable && (checker->loop_depth > 0 || in_compound);
    if (name->is_unwritten && !may_be_zero)
        REFUSE(checker, node, "%s is read before it is written", node->name);
    return name;
}

Name *expect_writable(Checker *checker, const Node *node) {
    Name *name = find_name(checker, node);
    if (!name) name = expect_name(checker, node, NAME_TENSOR);
    if (!name->is_writable)
        REFUSE(checker, node,
               "%s cannot be written%s: only results, 'mut' parameters and the operator's own "
               "tensors can",
               node->name, name->is_view ? ", as it is a view" : "");
    if (name->last_formula) {
        name->last_formula->is_final = false;
        name->last_formula->has_later_store |=
            checker->loop_depth > 0 && name->last_nest == checker->nest;
    }
    name->is_size = false;
    return name;
}

static void declare_operand(Checker *checker, const Operand *operand) {
    NameKind kind = operand->kind == OW_PARAMETER_SIZES ? NAME_RUN : NAME_SIZE;
    if (operand_has_memory(operand)) kind = NAME_TENSOR;
    Name *name = declare_name(checker, operand->name, kind);
    name->operand = operand;
    name->is_writable = operand_is_written(operand);
    name->is_unwritten = operand->kind == OW_PARAMETER_RESULT;
    name->is_scalar = operand->shape.count == 0;
}

static void declare_sizes(Checker *checker, const Operand *parameter) {
    EACH(item, parameter->shape) {
        const Node *node = *item;
        if (!may_be_index(node) || find_name(checker, node)) continue;
        if (!is_capitalised(node))
            REFUSE(checker, node, "unknown name %s; a size that the call binds is capitalised",
                   node->name);
        declare_name(checker, node, node->kind == NODE_RUN ? NAME_RUN : NAME_SIZE);
    }
}

/* Lists each use of an undeclared name. NULL stands for one that cannot be solved for. */
static void find_unknowns(Checker *checker, const Node *node, bool is_linear, NodeList *unknowns) {
    if (node->kind == NODE_NAME && !find_name(checker, node))
        PUSH(checker->context, *unknowns, is_linear ? node : NULL);
    is_linear &= node->kind == NODE_APPLY && node->op <= OP_MUL;
    if (node->indices.count > 0) return;
    EACH(operand, node->children) find_unknowns(checker, *operand, is_linear, unknowns);
}

/* Declares the sizes that are the one unknown of a computed extent. Returns whether it has any. */
static bool declare_solved_sizes(Checker *checker) {
    Definition *definition = checker->definition;
    int count_before = definition->equations.count;
    for (int i = 0; i < definition->parameter_count; i++) {
        NodeList shape = definition->operands.items[i].shape;
        for (int item = 0; item < shape.count; item++) {
            NodeList unknowns = {0};
            find_unknowns(checker, shape.items[item], true, &unknowns);
            if (unknowns.count != 1 || !unknowns.items[0] || !is_capitalised(unknowns.items[0]))
                continue;
            declare_name(checker, unknowns.items[0], NAME_SIZE);
            PUSH(checker->context, definition->equations,
                 (SizeEquation){i, item, unknowns.items[0]});
        }
    }
    return definition->equations.count > count_before;
}

static void check_block(Checker *checker, StatementList block);

void check_definition(Context *context, Definition *definition, Names *operators) {
    Checker checker = {context, definition, operators, names_new(context), names_new(context)};
    EACH(variable, definition->type_variables) declare_name(&checker, variable->name, NAME_TYPE);
    EACH(operand, definition->operands) declare_operand(&checker, operand);
    EACH(operand, definition->operands)
        if (operand->kind != OW_PARAMETER_RESULT) declare_sizes(&checker, operand);
    for (int pass = 0; pass < OW_MAX_OPERANDS && declare_solved_sizes(&checker); pass++) continue;
    EACH(operand, definition->operands) check_extents(&checker, operand->shape, 0);
    check_block(&checker, definition->statements);
    EACH(operand, definition->operands)
        if (find_name(&checker, operand->name)->is_unwritten)
            REFUSE(&checker, operand->name, "the result %s is never written", operand->name->name);
}

/* ---- Statements ---- */

static _Noreturn void refuse_scatter(Checker *checker, const Node *item) {
    REFUSE(checker, item,
           "on the left, a new index may only be scaled and shifted, as in y[2 * i + 1]; to store "
           "at %s, use 'for'",
           text_of(checker, item));
}

/* Adds the new indices that are only a part of a subscript. Returns whether this one has any. */
static bool find_strided_indices(Checker *checker, const Node *item, NodeList *indices) {
    NodeList names = {0};
    int count_before = indices->count;
    find_unknowns(checker, item, true, &names);
    EACH(name, names)
        if (*name && !is_capitalised(*name) && !lists_name(*indices, *name))
            PUSH(checker->context, *indices, *name);
    return indices->count > count_before;
}

static bool has_new_index(Checker *checker, const Node *node) {
    if (node->kind == NODE_NAME) return !find_name(checker, node) && !is_capitalised(node);
    if (node->kind != NODE_APPLY && node->kind != NODE_ACCESS) return false;
    EACH(operand, node->children)
        if (has_new_index(checker, *operand)) return true;
    return false;
}

/* No two points of a formula may write the same element. That is plain for an index that is a whole
 * subscript, and strides.c sees to the others. */
static void check_target(Checker *checker, const Node *target, bool is_new_tensor) {
    NodeList indices = {0};
    NodeList others = {0};
    if (target->children.count > 2 * OW_MAX_RANK)
        REFUSE(checker, target, "a tensor has at most %d dimensions", OW_MAX_RANK);
    EACH(item, target->children) {
        bool is_new = has_range(*item) || (may_be_index(*item) && !find_name(checker, *item) &&
                                           !lists_name(indices, *item));
        if (is_new)
            PUSH(checker->context, indices, *item);
        else
            PUSH(checker->context, others, *item);
    }
    NodeList strided = {0};
    EACH(item, others)
        if (find_strided_indices(checker, *item, &indices)) PUSH(checker->context, strided, *item);
    declare_indices(checker, indices);
    EACH(item, others) {
        if (is_new_tensor)
            REFUSE(checker, *item,
                   "the subscripts of a new tensor must be new indices; to write a part of %s, "
                   "define all of it first, as in %s[k in 0..N] = f32(0)",
                   target->name, target->name);
        if (has_new_index(checker, *item)) refuse_scatter(checker, *item);
        check_subscript(checker, target, *item);
    }
    bool varies = false;
    EACH(item, strided)
        if (!looks_like_size(checker, *item, &varies)) refuse_scatter(checker, *item);
}

static void check_formula(Checker *checker, Statement *statement) {
    const Node *target = statement->targets.items[0];
    bool is_new = !find_name(checker, target) && !statement->is_compound;
    Name *name =
        is_new ? declare_name(checker, target, NAME_TENSOR) : expect_writable(checker, target);
    name->is_unwritten |= is_new;
    int outer_names = checker->names->entries.count;
    check_target(checker, target, is_new);
    bool is_table = target->kind == NODE_NAME && statement->value->kind == NODE_LIST;
    checker->formula = statement;
    (is_table ? check_table : check_value)(checker, statement->value);
    checker->formula = NULL;
    names_keep(checker->names, outer_names);
    name->is_writable = true;
    name->is_unwritten = false;
    name->last_formula = statement;
    name->last_nest = checker->nest;
    if (!is_new || target->children.count > 0) return;
    bool varies = false;
    name->is_scalar = !is_table;
    statement->is_final = true;
    name->is_size = looks_like_size(checker, statement->value, &varies);
    name->is_index = name->is_size && varies;
}

static void check_call_statement(Checker *checker, const Statement *statement) {
    const Node *call = statement->value;
    if (!means_call(checker, call))
        REFUSE(checker, call,
               statement->targets.count ? "only a call of an operator gives several results"
                                        : "this value is not used; a statement needs a '='");
    const Definition *callee = check_call(checker, call, statement->targets.count);
    const Operand *result = callee->operands.items + callee->parameter_count;
    NodeList seen = {0};
    EACH(target, statement->targets) {
        if (lists_name(seen, *target))
            REFUSE(checker, *target, "%s cannot take two results", (*target)->name);
        PUSH(checker->context, seen, *target);
        Name *name = find_name(checker, *target) ? expect_writable(checker, *target)
                                                 : declare_name(checker, *target, NAME_TENSOR);
        name->is_writable = true;
        name->is_unwritten = false;
        name->is_scalar = (result++)->shape.count == 0;
    }
}

static StatementKind kind_of_assignment(Checker *checker, const Statement *statement) {
    const Node *target = statement->targets.items[0];
    if (target->kind != NODE_NAME) return STATEMENT_FORMULA;
    if (is_view(statement->value) && !find_name(checker, target)) return STATEMENT_VIEW;
    return means_call(checker, statement->value) ? STATEMENT_CALL : STATEMENT_FORMULA;
}

static void check_loop(Checker *checker, Statement *statement) {
    Statement *outer = checker->loop;
    int outer_names = checker->names->entries.count;
    declare_indices(checker, statement->items);
    if (checker->loop_depth++ == 0) checker->nest++;
    if (statement->kind == STATEMENT_WHILE) check_value(checker, statement->value);
    checker->loop = statement;
    check_block(checker, statement->body);
    checker->loop = outer;
    checker->loop_depth--;
    names_keep(checker->names, outer_names);
}

static void check_exit(Checker *checker, const Statement *statement) {
    if (!checker->loop)
        REFUSE(checker, statement->value, "'%s' must stand in a 'for' or a 'while'",
               statement->value->name);
    *(statement->kind == STATEMENT_BREAK ? &checker->loop->breaks : &checker->loop->continues) =
        true;
}

static void check_tile(Checker *checker, const Statement *statement);

static void check_statement(Checker *checker, Statement *statement) {
    if (statement->kind == STATEMENT_FORMULA)
        statement->kind = kind_of_assignment(checker, statement);
    switch (statement->kind) {
    case STATEMENT_FORMULA: check_formula(checker, statement); break;
    case STATEMENT_VIEW:
        check_view(checker, statement->value);
        declare_name(checker, statement->targets.items[0], NAME_TENSOR)->is_view = true;
        break;
    case STATEMENT_CALL: check_call_statement(checker, statement); break;
    case STATEMENT_REQUIRE: check_value(checker, statement->value); break;
    case STATEMENT_FOR:
    case STATEMENT_WHILE: check_loop(checker, statement); break;
    case STATEMENT_BREAK:
    case STATEMENT_CONTINUE: check_exit(checker, statement); break;
    case STATEMENT_IF:
        check_value(checker, statement->value);
        check_block(checker, statement->body);
        check_block(checker, statement->otherwise);
        break;
    case STATEMENT_TILE: check_tile(checker, statement); break;
    }
}

static void check_block(Checker *checker, StatementList block) {
    int outer_names = checker->names->entries.count;
    checker->block_depth++;
    EACH(statement, block) check_statement(checker, statement);
    checker->block_depth--;
    names_keep(checker->names, outer_names);
}

/* ---- Tile constraints ---- */

static TileKey key_of(Checker *checker, const Node *setting) {
    const Node *label = setting->label;
    if (!label) REFUSE(checker, setting, "a limit needs its name: min, max, multiple or priority");
    TileKey key = tile_key_named(label->name);
    if (key != TILE_KEY_COUNT) return key;
    Suggestion suggestion = {label->name};
    for (key = TILE_MIN; key < TILE_KEY_COUNT; key++)
        consider_name(&suggestion, tile_key_name(key));
    if (suggestion.closest)
        REFUSE(checker, label, "'tile' has no limit %s; did you mean %s?", label->name,
               suggestion.closest);
    REFUSE(checker, label, "'tile' has no limit %s; it takes min, max, multiple and priority",
           label->name);
}

static void check_tile(Checker *checker, const Statement *statement) {
    Context *context = checker->context;
    const Node *place = statement->value;
    const Node *dimension = child(place, 0);
    const Name *tensor = expect_name(checker, place, NAME_TENSOR);
    if (tensor->is_view)
        REFUSE(checker, place, "%s is a view; put 'tile' on the tensor behind it", place->name);
    const Name *index = dimension->kind == NODE_NAME ? find_name(checker, dimension) : tensor;
    if (!index || (index != tensor && index->is_index))
        REFUSE(checker, dimension,
               "'tile' takes a dimension's number, as in %s[0], not the name %s", place->name,
               dimension->name);
    check_extent(checker, dimension);
    /* Statements inside a block may never count together. */
    bool is_shared = dimension->kind == NODE_NUMBER && checker->block_depth == 1;
    TileLimits *limits = is_shared ? tile_limits_of(context, &checker->tiles, tensor,
                                                    (int64_t)dimension->number.bits)
                                   : NEW(context, TileLimits);
    bool is_given[TILE_KEY_COUNT] = {0};
    EACH(item, statement->items) {
        const Node *setting = *item;
        TileKey key = key_of(checker, setting);
        if (is_given[key]) REFUSE(checker, setting->label, "%s is given twice", tile_key_name(key));
        is_given[key] = true;
        check_extent(checker, setting);
        if (setting->kind != NODE_NUMBER) continue;
        const char *problem = add_tile_limit(context, limits, key, (int64_t)setting->number.bits);
        if (problem)
            REFUSE(checker, setting->label, "in tile %s, %s", text_of(checker, place), problem);
    }
}
