/* file      = {"op" name ["<" variables ">"] "(" operands ")" ["->" "(" operands ")"] body}
 * variable  = name [":" ("int" | "float")] ["=" type]
 * operand   = name ":" ["mut"] ("size" | "sizes" | "int" | type ["[" dimensions "]"]) ["=" number]
 * dimension = expression ["@" expression]
 * body      = "{" {("require" expression ["," string] | target "=" expression) [";"]} "}" */
#include "lang/parser.h"

#include "base/table.h"

#include <string.h>

void advance(Parser *parser) {
    parser->previous_end = parser->token.end;
    parser->token = read_token(parser->context, parser->source, parser->token.end);
}

bool looking_at(const Parser *parser, const char *text) {
    return parser->token.kind != TOKEN_STRING && same_text(parser->token.text, text);
}

bool accept_token(Parser *parser, const char *text) {
    if (!looking_at(parser, text)) return false;
    advance(parser);
    return true;
}

void expected(Parser *parser, const char *what) {
    if (parser->token.kind == TOKEN_END)
        SYNTAX_ERROR(parser, parser->previous_end, "expected %s, but the text ends", what);
    SYNTAX_ERROR(parser, parser->token.start, "expected %s, found '%.60s'", what,
                 parser->token.text);
}

void expect_token(Parser *parser, const char *text) {
    if (!accept_token(parser, text)) expected(parser, format_text(parser->context, "'%s'", text));
}

bool list_continues(Parser *parser, const char *closing) {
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

static void parse_type_variable(Parser *parser, Definition *definition) {
    TypeVariable variable = {.name = parse_name(parser)};
    if (accept_token(parser, ":")) {
        if (!looking_at(parser, "int") && !looking_at(parser, "float"))
            expected(parser, "'int' or 'float'");
        variable.constraint = looking_at(parser, "int") ? INTEGER_TYPE : FLOAT_TYPE;
        advance(parser);
    }
    if (accept_token(parser, "=")) {
        variable.fallback = parse_fixed_type(parser);
        if (!type_is_in_class(variable.fallback, variable.constraint))
            SYNTAX_ERROR(parser, variable.name->position, "%s may not be its default, %s",
                         variable.name->name, ow_type_name(variable.fallback));
    }
    if (definition->type_variables.count == MOST_TYPE_VARIABLES)
        SYNTAX_ERROR(parser, variable.name->position, "an operator has at most %d type variables",
                     MOST_TYPE_VARIABLES);
    PUSH(parser->context, definition->type_variables, variable);
}

static void parse_element_type(Parser *parser, const Definition *definition, Operand *operand) {
    for (int i = 0; i < definition->type_variables.count; i++) {
        if (!accept_token(parser, definition->type_variables.items[i].name->name)) continue;
        operand->type_variable = i;
        return;
    }
    operand->type = parse_fixed_type(parser);
}

static void parse_shape(Parser *parser, Operand *operand) {
    for (bool more = !accept_token(parser, "]"); more; more = list_continues(parser, "]")) {
        Node *dimension = parse_expression(parser);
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
        expect_token(parser, ":");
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

static Statement parse_statement(Parser *parser) {
    Statement statement = {0};
    if (!accept_token(parser, "require")) {
        if (parser->token.kind != TOKEN_NAME || looking_at(parser, "op") ||
            looking_at(parser, "for") || looking_at(parser, "if"))
            expected(parser, "a formula, 'require' or '}'");
        statement.target = parse_target(parser);
        expect_token(parser, "=");
    }
    statement.value = parse_expression(parser);
    if (!statement.target && accept_token(parser, ",")) {
        if (parser->token.kind != TOKEN_STRING) expected(parser, "a message in double quotes");
        statement.message = parser->token.text;
        advance(parser);
    }
    accept_token(parser, ";");
    return statement;
}

static const Definition *parse_definition(Parser *parser) {
    Definition *definition = NEW(parser->context, Definition);
    int start = parser->token.start;
    expect_token(parser, "op");
    definition->source = parser->source;
    definition->name = parse_name(parser);
    for (bool more = accept_token(parser, "<"); more; more = list_continues(parser, ">"))
        parse_type_variable(parser, definition);
    parse_operands(parser, definition, false);
    definition->parameter_count = definition->operands.count;
    if (accept_token(parser, "->")) parse_operands(parser, definition, true);
    expect_token(parser, "{");
    while (!accept_token(parser, "}"))
        PUSH(parser->context, definition->statements, parse_statement(parser));
    definition->text = copy_text(parser->context, parser->source->text + start,
                                 (size_t)(parser->previous_end - start));
    return definition;
}

static const Source *new_source(Context *context, const char *name, const char *text,
                                size_t length) {
    if (length > MOST_SOURCE_BYTES)
        raise_error(context, OW_ERR_SYNTAX, "%s is longer than %d bytes", name, MOST_SOURCE_BYTES);
    size_t mark = length >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    Source source = {format_text(context, "%s", name),
                     copy_text(context, text + mark, length - mark), (int)(length - mark)};
    return duplicate(context, &source, sizeof source);
}

void parse_source(Context *context, const char *name, const char *text, size_t length,
                  DefinitionList *definitions) {
    Parser parser = {.context = context, .source = new_source(context, name, text, length)};
    Table names = {0};
    advance(&parser);
    do {
        const Definition *definition = parse_definition(&parser);
        const Node *title = definition->name;
        const void **known = table_slot(context, &names, title->name, strlen(title->name));
        if (*known) SYNTAX_ERROR(&parser, title->position, "%s is defined twice", title->name);
        *known = definition;
        check_definition(context, definition);
        PUSH(context, *definitions, definition);
    } while (parser.token.kind != TOKEN_END);
}
