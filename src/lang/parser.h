/* What the parsers of declarations, statements and expressions share. */
#ifndef OW_LANG_PARSER_H
#define OW_LANG_PARSER_H

#include "lang/ast.h"
#include "lang/lexer.h"

enum { MOST_NESTING = 200 }; /* of blocks, and of brackets */

typedef struct Parser {
    Context *context;
    const Source *source;
    Token token;
    int previous_end;
    int expression_nesting, block_nesting;
    Definition *definition; /* the one being read */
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

/* parse_expression.c */
/* Makes the token a node, and moves on. */
Node *take_token(Parser *parser, NodeKind kind);
/* Adds a node that has just been read to one of its parent's lists. */
void adopt(Parser *parser, Node *parent, NodeList *list, const Node *node);
Node *parse_name(Parser *parser);
/* A name, with its subscripts or arguments if it has any. */
Node *parse_reference(Parser *parser);
Node *parse_expression(Parser *parser);
/* An expression, or an index with its range. */
Node *parse_item(Parser *parser);
/* An item, perhaps after `name =`. */
Node *parse_argument(Parser *parser);

/* parse_statement.c */
StatementList parse_block(Parser *parser);

#endif
