/* file      = {("op" | "grad") name ["<" variables ">"] "(" operands ")"
 *              ["->" "(" operands ")"] block}
 * variable  = name [":" ("int" | "float")] ["=" (type | "wide" "(" name ")")]
 * operand   = name ":" ["mut"] ("size" | "sizes" | "int" | type ["[" dimensions "]"]) ["=" number]
 * dimension = name "?" | expression ["@" expression] */
#include "base/table.h"
#include "lang/advice.h"
#include "lang/ast.h"
#include "lang/functions.h"
#include "lang/lexer.h"
#include <string.h>

enum { MOST_NESTING = 200 }; /* of blocks, and of brackets */

typedef struct Parser {
    Context *context;
    const Source *source;
    Token token;
    int previous_end;
    int expression_nesting, block_nesting;
    Definition *definition; /* the one being read */
    Table defined;          /* the names of all the file's operators, once they are needed */
    bool has_defined;
} Parser;

#define SYNTAX_ERROR(parser, position, ...)                                                        \
    raise_at((parser)->context, (parser)->source, position, OW_ERR_SYNTAX, __VA_ARGS__)

static void adopt(Parser *parser, Node *parent, NodeList *list, const Node *node);
static Node *parse_name(Parser *parser);
static Node *parse_item(Parser *parser);

static void advance(Parser *parser) {
    if (parser->definition) parser->definition->token_count++;
    parser->previous_end = parser->token.end;
    parser->token = read_token(parser->context, parser->source, parser->token.end);
}

static bool looking_at(const Parser *parser, const char *text) {
    return parser->token.kind != TOKEN_STRING && same_text(parser->token.text, text);
}

static bool accept_token(Parser *parser, const char *text) {
    if (!looking_at(parser, text)) return false;
    advance(parser);
    return true;
}

static _Noreturn void expected(Parser *parser, const char *what) {
    if (parser->token.kind == TOKEN_END)
        SYNTAX_ERROR(parser, parser->previous_end, "expected %s, but the text ends", what);
    /* The words of a comment after `//` can pass for code, so that the next line gets the blame. */
    const Source *source = parser->source;
    int line = parser->previous_end;
    while (line > 0 && source->text[line - 1] != '\n') line--;
    const char *advice = comment_advice(source, parser->previous_end);
    if (!*advice && line > 0) advice = comment_advice(source, line - 1);
    if (*comment_advice(source, parser->token.start)) advice = ""; /* raise_at() adds it */
    SYNTAX_ERROR(parser, parser->token.start, "expected %s, found '%.60s'%s%s", what,
                 parser->token.text, advice_on_word(parser->context, what, parser->token.text),
                 advice);
}

static void expect_token(Parser *parser, const char *text) {
    if (!accept_token(parser, text)) expected(parser, format_text(parser->context, "'%s'", text));
}

/* After an item of a list: takes the comma or the closing mark, and says whether more follow. */
static bool list_continues(Parser *parser, const char *closing) {
    bool has_comma = accept_token(parser, ",");
    if (accept_token(parser, closing)) return false;
    if (!has_comma) expected(parser, format_text(parser->context, "',' or '%s'", closing));
    return true;
}

static ow_type parse_fixed_type(Parser *parser) {
    ow_type type = type_named(parser->token.text);
    if (parser->token.kind != TOKEN_NAME || type == OW_AUTO)
        expected(parser, "a type (bool, f16, bf16, f32, f64, i8 to i64, u8 to u64)");
    advance(parser);
    return type;
}

/* Takes the token if it is a type variable, and returns its position; else -1. */
static int accept_variable(Parser *parser, const Definition *definition) {
    for (int i = 0; i < definition->type_variables.count; i++)
        if (accept_token(parser, definition->type_variables.items[i].name->name)) return i;
    return -1;
}

static void parse_type_default(Parser *parser, const Definition *definition,
                               TypeVariable *variable) {
    if (accept_token(parser, "wide")) {
        expect_token(parser, "(");
        variable->widens = accept_variable(parser, definition);
        if (variable->widens < 0) expected(parser, "an earlier type variable");
        expect_token(parser, ")");
        return;
    }
    variable->fallback = parse_fixed_type(parser);
    if (!type_is_in_class(variable->fallback, variable->constraint))
        SYNTAX_ERROR(parser, variable->name->position, "%s may not be its default, %s",
                     variable->name->name, ow_type_name(variable->fallback));
}

static void parse_type_variable(Parser *parser, Definition *definition) {
    TypeVariable variable = {.name = parse_name(parser), .widens = -1};
    if (accept_token(parser, ":")) {
        if (!looking_at(parser, "int") && !looking_at(parser, "float"))
            expected(parser, "'int' or 'float'");
        variable.constraint = looking_at(parser, "int") ? INTEGER_TYPE : FLOAT_TYPE;
        advance(parser);
    }
    if (accept_token(parser, "=")) parse_type_default(parser, definition, &variable);
    if (definition->type_variables.count == MOST_TYPE_VARIABLES)
        SYNTAX_ERROR(parser, variable.name->position, "an operator has at most %d type variables",
                     MOST_TYPE_VARIABLES);
    PUSH(parser->context, definition->type_variables, variable);
}

static void parse_element_type(Parser *parser, const Definition *definition, Operand *operand) {
    operand->type_variable = accept_variable(parser, definition);
    if (operand->type_variable < 0) operand->type = parse_fixed_type(parser);
}

static Node *parse_expression(Parser *parser);

static void parse_shape(Parser *parser, Operand *operand) {
    for (bool more = !accept_token(parser, "]"); more; more = list_continues(parser, "]")) {
        Node *dimension = parse_expression(parser);
        dimension->is_optional = dimension->kind == NODE_NAME && accept_token(parser, "?");
        if (dimension->is_optional) dimension->kind = NODE_RUN;
        dimension->end = parser->previous_end;
        if (dimension->kind != NODE_RUN && accept_token(parser, "@"))
            dimension->pin = parse_expression(parser);
        PUSH(parser->context, operand->shape, dimension);
    }
}

static ow_parameter_kind parse_parameter_type(Parser *parser, const Definition *definition,
                                              Operand *operand) {
    if (accept_token(parser, "size")) return OW_PARAMETER_SIZE;
    if (accept_token(parser, "sizes")) return OW_PARAMETER_SIZES;
    if (accept_token(parser, "int")) return OW_PARAMETER_INT;
    bool is_mutable = accept_token(parser, "mut");
    parse_element_type(parser, definition, operand);
    bool has_shape = accept_token(parser, "[");
    if (has_shape) parse_shape(parser, operand);
    if (is_mutable) return OW_PARAMETER_MUTABLE;
    return has_shape ? OW_PARAMETER_TENSOR : OW_PARAMETER_SCALAR;
}

static const Node *parse_default(Parser *parser, const Operand *operand) {
    const Node *value = parse_expression(parser);
    if (operand->kind != OW_PARAMETER_SCALAR && operand->kind != OW_PARAMETER_SIZE &&
        operand->kind != OW_PARAMETER_INT)
        SYNTAX_ERROR(parser, value->start, "only a scalar, size or int can have a default");
    if (value->kind != NODE_NUMBER)
        SYNTAX_ERROR(parser, value->start, "a default must be a number");
    return value;
}

static void parse_operands(Parser *parser, Definition *definition, bool are_results) {
    expect_token(parser, "(");
    for (bool more = !accept_token(parser, ")"); more; more = list_continues(parser, ")")) {
        Operand operand = {.name = parse_name(parser), .type_variable = -1};
        if (!accept_token(parser, ":")) expected(parser, "':' and a type, as in x: f32[N]");
        if (are_results) {
            operand.kind = OW_PARAMETER_RESULT;
            parse_element_type(parser, definition, &operand);
            if (accept_token(parser, "[")) parse_shape(parser, &operand);
        } else {
            operand.kind = parse_parameter_type(parser, definition, &operand);
        }
        if (accept_token(parser, "=")) operand.fallback = parse_default(parser, &operand);
        if (definition->operands.count == OW_MAX_OPERANDS)
            SYNTAX_ERROR(parser, operand.name->position,
                         "an operator has at most %d parameters and results", OW_MAX_OPERANDS);
        PUSH(parser->context, definition->operands, operand);
    }
}

static StatementList parse_block(Parser *parser);

static Definition *parse_definition(Parser *parser) {
    Definition *definition = NEW(parser->context, Definition);
    int start = parser->token.start;
    parser->definition = definition;
    definition->is_pullback = accept_token(parser, "grad");
    if (!definition->is_pullback) expect_token(parser, "op");
    definition->source = parser->source;
    definition->name = parse_name(parser);
    for (bool more = accept_token(parser, "<"); more; more = list_continues(parser, ">"))
        parse_type_variable(parser, definition);
    parse_operands(parser, definition, false);
    definition->parameter_count = definition->operands.count;
    if (accept_token(parser, "->")) {
        if (!looking_at(parser, "(")) expected(parser, "named results, as in -> (y: f32[N])");
        parse_operands(parser, definition, true);
    }
    definition->statements = parse_block(parser);
    definition->text = copy_text(parser->context, parser->source->text + start,
                                 (size_t)(parser->previous_end - start));
    return definition;
}

void parse_source(Context *context, const char *name, const char *text, size_t length,
                  DefinitionList *definitions) {
    Parser parser = {.context = context, .source = new_source(context, name, text, length)};
    advance(&parser);
    do PUSH(context, *definitions, parse_definition(&parser));
    while (parser.token.kind != TOKEN_END);
}

const Node *parse_operator_name(Context *context, const Source *source) {
    Parser parser = {context, source, .definition = NEW(context, Definition)};
    advance(&parser);
    const Node *name = parse_expression(&parser);
    if (parser.token.kind != TOKEN_END) expected(&parser, "the end of the name");
    return name;
}

/* ---- Statements ---- */

/* block     = "{" {statement [";"]} "}"
 * statement = "for" items block | "while" expression block | "break" | "continue"
 *           | if | "require" expression ["," string]
 *           | "tile" name "[" expression "]" "(" arguments ")"
 *           | call | reference {"," name} ("=" | "+=" | "-=" | "&=" | ...) expression
 * if        = "if" expression block ["else" (if | block)] */

static Token next_token(const Parser *parser) {
    return read_token(parser->context, parser->source, parser->token.end);
}

static void enter_block(Parser *parser) {
    if (++parser->block_nesting > MOST_NESTING)
        SYNTAX_ERROR(parser, parser->token.start, "blocks may nest at most %d deep", MOST_NESTING);
}

static Statement parse_require(Parser *parser) {
    Statement statement = {STATEMENT_REQUIRE, .value = parse_expression(parser)};
    if (!accept_token(parser, ",")) return statement;
    if (parser->token.kind != TOKEN_STRING) expected(parser, "a message in double quotes");
    statement.message = parser->token.text;
    advance(parser);
    return statement;
}

static Statement parse_for(Parser *parser) {
    Statement statement = {STATEMENT_FOR};
    do {
        const Node *range = parser->token.kind == TOKEN_NAME ? parse_item(parser) : NULL;
        if (!range || !has_range(range))
            SYNTAX_ERROR(parser, range ? range->start : parser->token.start,
                         "each index of a loop has a range, as in for i in 0..N, a... in A...");
        PUSH(parser->context, statement.items, range);
    } while (accept_token(parser, ","));
    statement.body = parse_block(parser);
    return statement;
}

static Statement parse_if(Parser *parser) {
    Statement statement = {STATEMENT_IF, .value = parse_expression(parser)};
    statement.body = parse_block(parser);
    if (!accept_token(parser, "else")) return statement;
    if (accept_token(parser, "if")) {
        enter_block(parser);
        PUSH(parser->context, statement.otherwise, parse_if(parser));
        parser->block_nesting--;
    } else {
        statement.otherwise = parse_block(parser);
    }
    return statement;
}

static Node *parse_argument(Parser *parser);

static Node *parse_reference(Parser *parser);

static Statement parse_tile(Parser *parser) {
    Statement statement = {STATEMENT_TILE, .value = parse_reference(parser)};
    const Node *place = statement.value;
    if (place->kind != NODE_ACCESS || place->children.count != 1 || !accept_token(parser, "("))
        SYNTAX_ERROR(parser, place->position,
                     "'tile' takes one dimension and its limits, as in tile %s[0] (max = 64)",
                     place->name);
    do PUSH(parser->context, statement.items, parse_argument(parser));
    while (list_continues(parser, ")"));
    return statement;
}

/* The target as a value: without the ranges of its indices. */
static const Node *reading_of(Parser *parser, const Node *target) {
    Node *reading = duplicate(parser->context, target, sizeof *target);
    reading->children = (NodeList){0};
    EACH(item, target->children) {
        Node *bare = duplicate(parser->context, *item, sizeof **item);
        if (has_range(bare)) bare->children = (NodeList){0};
        if (bare->kind == NODE_RANGE) bare->kind = NODE_NAME;
        PUSH(parser->context, reading->children, bare);
    }
    return reading;
}

static const Node *parse_compound(Parser *parser, const Node *target);

/* Which assignments are views and calls is left to the checker, which knows the names. */
static Statement parse_assignment(Parser *parser) {
    const Node *first = parse_reference(parser);
    if (first->kind != NODE_NAME && first->kind != NODE_ACCESS)
        return (Statement){STATEMENT_CALL, .value = first};
    Statement statement = {STATEMENT_FORMULA, .value = parse_compound(parser, first)};
    PUSH(parser->context, statement.targets, first);
    statement.is_compound = statement.value != NULL;
    if (statement.is_compound) return statement;
    while (first->kind == NODE_NAME && accept_token(parser, ",")) {
        statement.kind = STATEMENT_CALL;
        PUSH(parser->context, statement.targets, parse_name(parser));
    }
    expect_token(parser, "=");
    statement.value = parse_expression(parser);
    return statement;
}

/* Whether the file defines an operator of that name, perhaps further on. */
static bool is_defined(Parser *parser, const char *name) {
    Context *context = parser->context;
    for (Token token = {TOKEN_MARK, .text = ""}; !parser->has_defined && token.kind != TOKEN_END;) {
        bool follows_op = token.kind == TOKEN_NAME && same_text(token.text, "op");
        token = read_token(context, parser->source, token.end);
        if (follows_op && token.kind == TOKEN_NAME)
            *table_slot(context, &parser->defined, token.text, strlen(token.text)) = token.text;
    }
    parser->has_defined = true;
    return *table_slot(context, &parser->defined, name, strlen(name)) != NULL;
}

/* Words such as `while` and `repeat` are not reserved, so they may name a tensor or an operator. */
static bool is_own_name(Parser *parser) {
    Token next = next_token(parser);
    return next.kind == TOKEN_MARK &&
           (strpbrk(next.text, "=[,") ||
            (same_text(next.text, "(") && is_defined(parser, parser->token.text)));
}

static bool is_foreign_keyword(Parser *parser) {
    return *advice_on_word(parser->context, "a statement", parser->token.text) &&
           !is_own_name(parser);
}

static bool at_keyword(Parser *parser, const char *word) {
    return looking_at(parser, word) && !is_own_name(parser);
}

static Statement parse_while(Parser *parser) {
    advance(parser);
    Statement statement = {STATEMENT_WHILE, .value = parse_expression(parser)};
    statement.body = parse_block(parser);
    return statement;
}

static Statement parse_statement(Parser *parser) {
    if (accept_token(parser, "require")) return parse_require(parser);
    if (accept_token(parser, "for")) return parse_for(parser);
    if (accept_token(parser, "if")) return parse_if(parser);
    if (at_keyword(parser, "while")) return parse_while(parser);
    if (at_keyword(parser, "break"))
        return (Statement){STATEMENT_BREAK, .value = parse_name(parser)};
    if (at_keyword(parser, "continue"))
        return (Statement){STATEMENT_CONTINUE, .value = parse_name(parser)};
    if (looking_at(parser, "tile") && next_token(parser).kind == TOKEN_NAME) {
        advance(parser);
        return parse_tile(parser);
    }
    if (parser->token.kind != TOKEN_NAME || is_foreign_keyword(parser))
        expected(parser, "a statement or '}'");
    return parse_assignment(parser);
}

static StatementList parse_block(Parser *parser) {
    StatementList block = {0};
    enter_block(parser);
    expect_token(parser, "{");
    while (!accept_token(parser, "}")) {
        PUSH(parser->context, block, parse_statement(parser));
        accept_token(parser, ";");
    }
    parser->block_nesting--;
    return block;
}

/* ---- Expressions ---- */

/* expression = or
 * or         = and {"or" and}              and = not {"and" not}
 * not        = "not" not | comparison      comparison = bit_or [("==" | "<" | ...) bit_or]
 * bit_or     = bit_xor {"|" bit_xor}       bit_xor = bit_and {"^" bit_and}
 * bit_and    = shift {"&" shift}           shift = sum {("<<" | ">>") sum}
 * sum        = product {("+" | "-") product}
 * product    = unary {("*" | "/" | "//" | "%") unary}
 * unary      = ("-" | "~") unary | primary ["**" unary]
 * primary    = number | "(" expression ")" | "[" items "]" | name "..." | reference
 * reference  = name ["[" items "]" | "(" [items ":"] arguments ")"]
 *            | "grad" "(" arguments ")" "(" arguments ")"
 * item       = expression | name "in" bit_or ".." bit_or ["step" bit_or]
 *            | name "..." "in" name "..."
 * argument   = [name "="] item */

enum { MOST_DEPTH = 1000 };

typedef enum Level {
    LEVEL_OR,
    LEVEL_AND,
    LEVEL_COMPARE,
    LEVEL_BIT_OR,
    LEVEL_BIT_XOR,
    LEVEL_BIT_AND,
    LEVEL_SHIFT,
    LEVEL_SUM,
    LEVEL_PRODUCT,
    LEVEL_POWER
} Level;

typedef struct Infix {
    const char *mark;
    Level level;
    Operation op;
    bool swapped;
} Infix;

static const Infix infixes[] = {{"or", LEVEL_OR, OP_OR, false},
                                {"and", LEVEL_AND, OP_AND, false},
                                {"==", LEVEL_COMPARE, OP_EQUAL, false},
                                {"!=", LEVEL_COMPARE, OP_NOT_EQUAL, false},
                                {"<", LEVEL_COMPARE, OP_LESS, false},
                                {">", LEVEL_COMPARE, OP_LESS, true},
                                {"<=", LEVEL_COMPARE, OP_AT_MOST, false},
                                {">=", LEVEL_COMPARE, OP_AT_MOST, true},
                                {"+", LEVEL_SUM, OP_ADD, false},
                                {"-", LEVEL_SUM, OP_SUB, false},
                                {"*", LEVEL_PRODUCT, OP_MUL, false},
                                {"/", LEVEL_PRODUCT, OP_DIV, false},
                                {"//", LEVEL_PRODUCT, OP_DIV, false},
                                {"%", LEVEL_PRODUCT, OP_MOD, false},
                                {"|", LEVEL_BIT_OR, OP_BIT_OR, false},
                                {"^", LEVEL_BIT_XOR, OP_BIT_XOR, false},
                                {"&", LEVEL_BIT_AND, OP_BIT_AND, false},
                                {"<<", LEVEL_SHIFT, OP_SHIFT_LEFT, false},
                                {">>", LEVEL_SHIFT, OP_SHIFT_RIGHT, false},
                                {"**", LEVEL_POWER, OP_POW, false}};

static Node *parse_level(Parser *parser, Level level);

/* Makes the token a node, and moves on. */
static Node *take_token(Parser *parser, NodeKind kind) {
    Token token = parser->token;
    Node *node = NEW(parser->context, Node);
    *node = (Node){kind,      token.start,        token.start,
                   token.end, .name = token.text, .number = token.number};
    advance(parser);
    return node;
}

static void adopt(Parser *parser, Node *parent, NodeList *list, const Node *node) {
    if (node->depth >= MOST_DEPTH)
        SYNTAX_ERROR(parser, node->position, "an expression may be at most %d operations deep",
                     MOST_DEPTH);
    if (node->depth >= parent->depth) parent->depth = node->depth + 1;
    if (node->start < parent->start) parent->start = node->start;
    parent->end = parser->previous_end;
    PUSH(parser->context, *list, node);
}

static Node *parse_name(Parser *parser) {
    static const char *const reserved[] = {"op", "mut", "require", "in", "and",
                                           "or", "not", "for",     "if", "else"};
    if (parser->token.kind != TOKEN_NAME) expected(parser, "a name");
    for (int i = 0; i < COUNT_OF(reserved); i++)
        if (looking_at(parser, reserved[i])) expected(parser, "a name");
    return take_token(parser, NODE_NAME);
}

static void parse_range(Parser *parser, Node *index) {
    if (index->kind == NODE_RUN) {
        adopt(parser, index, &index->children, parse_level(parser, LEVEL_SUM));
        if (child(index, 0)->kind == NODE_RUN) return;
        SYNTAX_ERROR(parser, child(index, 0)->start,
                     "a run of indices ranges over a run of extents, as in a... in A...");
    }
    index->kind = NODE_RANGE;
    adopt(parser, index, &index->children, parse_level(parser, LEVEL_BIT_OR));
    if (!accept_token(parser, ".."))
        SYNTAX_ERROR(parser, child(index, 0)->start,
                     "expected a range with both its ends, as in %s in 0..N", index->name);
    adopt(parser, index, &index->children, parse_level(parser, LEVEL_BIT_OR));
    if (accept_token(parser, "step"))
        adopt(parser, index, &index->children, parse_level(parser, LEVEL_BIT_OR));
    if (looking_at(parser, "..") || looking_at(parser, "by"))
        SYNTAX_ERROR(parser, parser->token.start, "a step is written as in %s in 0..N step 2",
                     index->name);
}

static Node *parse_item(Parser *parser) {
    Node *node = parse_expression(parser);
    if (may_be_index(node) && accept_token(parser, "in")) parse_range(parser, node);
    return node;
}

/* An item, perhaps after `name =`. */
static Node *parse_argument(Parser *parser) {
    Node *node = parse_item(parser);
    if (node->kind != NODE_NAME || !accept_token(parser, "=")) return node;
    Node *value = parse_item(parser);
    value->label = node;
    return value;
}

static void refuse_slice(Parser *parser) {
    if (looking_at(parser, ":") || looking_at(parser, "..") || looking_at(parser, "..."))
        SYNTAX_ERROR(parser, parser->token.start,
                     "there are no slices; give each dimension an index, as in y[i] = x[i + 1, 0], "
                     "or several a run, as in x[a...]");
}

static void parse_brackets(Parser *parser, Node *node) {
    for (bool more = !accept_token(parser, "]"); more; more = list_continues(parser, "]")) {
        refuse_slice(parser);
        adopt(parser, node, &node->children, parse_item(parser));
        refuse_slice(parser);
    }
    node->end = parser->previous_end;
}

static bool names_type(const Parser *parser, const char *name) {
    EACH(variable, parser->definition->type_variables)
        if (same_text(variable->name->name, name)) return true;
    return type_named(name) != OW_AUTO;
}

static void parse_call(Parser *parser, Node *call) {
    for (bool more = !accept_token(parser, ")"); more;) {
        adopt(parser, call, &call->children, parse_argument(parser));
        if (call->indices.count == 0 && accept_token(parser, ":")) {
            call->indices = call->children;
            call->children = (NodeList){0};
        } else {
            more = list_continues(parser, ")");
        }
    }
    call->end = parser->previous_end;
    identify_function(call, names_type(parser, call->name));
}

static Node *parse_gradient_call(Parser *parser, const Node *gradient) {
    Node *call = NEW(parser->context, Node);
    *call = (Node){
        NODE_CALL, gradient->position, gradient->start, .gradient = gradient,
        .name = source_quote(parser->context, parser->source, gradient->start, gradient->end)};
    parse_call(parser, call);
    return call;
}

static Node *parse_reference(Parser *parser) {
    Node *node = parse_name(parser);
    if (accept_token(parser, "(")) {
        parse_call(parser, node);
        if (same_text(node->name, "grad") && accept_token(parser, "("))
            node = parse_gradient_call(parser, node);
    } else if (accept_token(parser, "[")) {
        node->kind = NODE_ACCESS;
        parse_brackets(parser, node);
    }
    if (looking_at(parser, "["))
        SYNTAX_ERROR(parser, parser->token.start,
                     node->kind == NODE_ACCESS
                         ? "all subscripts go in one pair of brackets, as in %s[i, j]"
                         : "give %s(...) a name, and then subscript that",
                     node->name);
    return node;
}

static Node *parse_primary(Parser *parser) {
    if (parser->token.kind == TOKEN_NUMBER) return take_token(parser, NODE_NUMBER);
    if (looking_at(parser, "[")) {
        Node *list = take_token(parser, NODE_LIST);
        parse_brackets(parser, list);
        if (looking_at(parser, "["))
            SYNTAX_ERROR(parser, parser->token.start,
                         "give the table a name, and then subscript that");
        return list;
    }
    int start = parser->token.start;
    if (accept_token(parser, "(")) {
        Node *inner = parse_expression(parser);
        expect_token(parser, ")");
        inner->start = start;
        inner->end = parser->previous_end;
        return inner;
    }
    if (parser->token.kind != TOKEN_NAME) expected(parser, "an expression");
    Node *node = parse_reference(parser);
    if (node->kind == NODE_NAME && accept_token(parser, "...")) node->kind = NODE_RUN;
    node->end = parser->previous_end;
    return node;
}

/* A sign belongs to its number, so that -128 fits i8. */
static bool negate_number(Number *number) {
    if (number->type == OW_F64) {
        number->bits ^= (Bits)1 << 63;
        return true;
    }
    if (number->type == OW_BOOL || number->bits > (Bits)1 << 63) return false;
    if (number->type == OW_I64 && (int64_t)number->bits < 0) return false;
    *number = (Number){OW_I64, 0 - number->bits};
    return true;
}

/* Whether it is a bool whatever the types. On one, `& | ~` are `and`, `or` and `not`, so that they
 * keep subscripts in range as those do. */
static bool is_condition(const Node *node) {
    return node->kind == NODE_APPLY &&
           (operation_compares(node->op) || operation_is_logical(node->op));
}

/* Takes the infix mark, and the operand after it. */
static Node *parse_infix(Parser *parser, const Infix *infix, const Node *left, bool is_compound);
static const Infix *find_infix(const Parser *parser, Level level);
static Node *parse_unary(Parser *parser);

static Node *parse_prefixed(Parser *parser, Operation op) {
    Node *node = take_token(parser, NODE_APPLY);
    Node *operand = op == OP_NOT ? parse_level(parser, LEVEL_COMPARE) : parse_unary(parser);
    if (op == OP_NEGATE && operand->kind == NODE_NUMBER && negate_number(&operand->number)) {
        operand->position = operand->start = node->start;
        return operand;
    }
    node->op = op == OP_BIT_XOR && is_condition(operand) ? OP_NOT : op;
    if (node->op == OP_BIT_XOR) node->derived = DERIVED_INVERT;
    adopt(parser, node, &node->children, operand);
    return node;
}

static Node *parse_unary(Parser *parser) {
    if (++parser->expression_nesting > MOST_NESTING)
        SYNTAX_ERROR(parser, parser->token.start, "expressions may nest at most %d deep",
                     MOST_NESTING);
    Node *node;
    if (looking_at(parser, "-"))
        node = parse_prefixed(parser, OP_NEGATE);
    else if (looking_at(parser, "not"))
        node = parse_prefixed(parser, OP_NOT);
    else if (looking_at(parser, "~"))
        node = parse_prefixed(parser, OP_BIT_XOR);
    else
        node = parse_primary(parser);
    const Infix *power = find_infix(parser, LEVEL_POWER);
    if (power) node = parse_infix(parser, power, node, false);
    parser->expression_nesting--;
    return node;
}

static const Infix *find_infix(const Parser *parser, Level level) {
    for (int i = 0; i < COUNT_OF(infixes); i++)
        if (infixes[i].level == level && looking_at(parser, infixes[i].mark)) return &infixes[i];
    return NULL;
}

static Node *parse_operand(Parser *parser, Level level) {
    return level >= LEVEL_PRODUCT ? parse_unary(parser) : parse_level(parser, level + 1);
}

static Node *parse_infix(Parser *parser, const Infix *infix, const Node *left, bool is_compound) {
    Node *node = take_token(parser, NODE_APPLY);
    const Node *right =
        is_compound ? parse_expression(parser) : parse_operand(parser, infix->level);
    node->op = infix->op;
    if ((is_condition(left) || is_condition(right)) &&
        (node->op == OP_BIT_AND || node->op == OP_BIT_OR))
        node->op = node->op == OP_BIT_AND ? OP_AND : OP_OR;
    node->swapped = infix->swapped;
    node->floors = same_text(infix->mark, "//");
    adopt(parser, node, &node->children, infix->swapped ? right : left);
    adopt(parser, node, &node->children, infix->swapped ? left : right);
    return node;
}

/* `t += v` as the value `t + v`. NULL if no such mark follows the target. */
static const Node *parse_compound(Parser *parser, const Node *target) {
    const char *mark = parser->token.kind == TOKEN_MARK ? parser->token.text : "";
    for (const Infix *infix = infixes; infix < infixes + COUNT_OF(infixes); infix++) {
        size_t length = strlen(infix->mark);
        if (infix->level > LEVEL_COMPARE && strncmp(mark, infix->mark, length) == 0 &&
            mark[length] == '=')
            return parse_infix(parser, infix, reading_of(parser, target), true);
    }
    return NULL;
}

static _Noreturn void refuse_chain(Parser *parser, const Node *comparison) {
    const Node *middle = child(comparison, !comparison->swapped);
    bool has_bits = middle->kind == NODE_APPLY && operation_is_bitwise(middle->op);
    SYNTAX_ERROR(parser, parser->token.start, "comparisons do not chain; %s",
                 has_bits ? "'&' and '|' bind more tightly, so write 'and' or 'or' between them"
                          : "join them by 'and'");
}

static Node *parse_level(Parser *parser, Level level) {
    Node *left = parse_operand(parser, level);
    for (const Infix *infix; (infix = find_infix(parser, level));) {
        left = parse_infix(parser, infix, left, false);
        if (level == LEVEL_COMPARE && find_infix(parser, level)) refuse_chain(parser, left);
    }
    return left;
}

static Node *parse_expression(Parser *parser) {
    return parse_level(parser, LEVEL_OR);
}
