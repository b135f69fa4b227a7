/* What the parsers of declarations and of expressions share. */
#ifndef OW_LANG_PARSER_H
#define OW_LANG_PARSER_H

#include "lang/ast.h"
#include "lang/lexer.h"

typedef struct Parser {
    Context *context;
    const Source *source;
    Token token;
    int previous_end;
    int nesting;
} Parser;

#define SYNTAX_ERROR(parser, position, ...)                                                        \
    raise_at((parser)->context, (parser)->source, position, OW_ERR_SYNTAX, __VA_ARGS__)

void advance(Parser *parser);
/* Whether the token is this mark or word. */
bool looking_at(const Parser *parser, const char *text);
bool accept_token(Parser *parser, const char *text);
void expect_token(Parser *parser, const char *text);
_Noreturn void expected(Parser *parser, const char *what);
/* After an item of a list: takes the comma or the closing mark, and says whether more follow. */
bool list_continues(Parser *parser, const char *closing);

Node *parse_name(Parser *parser);
/* A name, with its subscripts if it has any. */
Node *parse_target(Parser *parser);
Node *parse_expression(Parser *parser);

#endif
