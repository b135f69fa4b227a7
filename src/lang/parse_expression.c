/* expression = or
 * or         = and {"or" and}              and = not {"and" not}
 * not        = "not" not | comparison      comparison = sum [("==" | "<" | ...) sum]
 * sum        = product {("+" | "-") product}
 * product    = unary {("*" | "/" | "%") unary}
 * unary      = "-" unary | number | "(" expression ")" | name ["..." | "[" list "]" | "(" call ")"]
 * call       = [index {"," index} ":"] list
 * index      = name ["..." | "in" sum ".." sum] */
#include "lang/parser.h"

enum { MOST_NESTING = 200, MOST_DEPTH = 1000 };

typedef enum Level { LEVEL_OR, LEVEL_AND, LEVEL_COMPARE, LEVEL_SUM, LEVEL_PRODUCT } Level;

typedef struct Infix {
    const char *mark;
    Level level;
    Operation op;
    bool swapped;
} Infix;

static const Infix infixes[] = {
    {"or", LEVEL_OR, OP_OR, false},           {"and", LEVEL_AND, OP_AND, false},
    {"==", LEVEL_COMPARE, OP_EQUAL, false},   {"!=", LEVEL_COMPARE, OP_NOT_EQUAL, false},
    {"<", LEVEL_COMPARE, OP_LESS, false},     {">", LEVEL_COMPARE, OP_LESS, true},
    {"<=", LEVEL_COMPARE, OP_AT_MOST, false}, {">=", LEVEL_COMPARE, OP_AT_MOST, true},
    {"+", LEVEL_SUM, OP_ADD, false},          {"-", LEVEL_SUM, OP_SUB, false},
    {"*", LEVEL_PRODUCT, OP_MUL, false},      {"/", LEVEL_PRODUCT, OP_DIV, false},
    {"%", LEVEL_PRODUCT, OP_MOD, false}};

typedef struct Function {
    const char *name;
    bool has_indices;
    NodeKind kind;
    Operation op;
    int least, most; /* arguments */
} Function;

enum { MANY = 2 * OW_MAX_RANK };

static const Function functions[] = {{"sum", true, NODE_REDUCE, OP_ADD, 1, 1},
                                     {"prod", true, NODE_REDUCE, OP_MUL, 1, 1},
                                     {"min", true, NODE_REDUCE, OP_MIN, 1, 1},
                                     {"max", true, NODE_REDUCE, OP_MAX, 1, 1},
                                     {"all", true, NODE_REDUCE, OP_AND, 1, 1},
                                     {"any", true, NODE_REDUCE, OP_OR, 1, 1},
                                     {"argmin", true, NODE_LOCATE, OP_MIN, 1, 1},
                                     {"argmax", true, NODE_LOCATE, OP_MAX, 1, 1},
                                     {"min", false, NODE_APPLY, OP_MIN, 2, 2},
                                     {"max", false, NODE_APPLY, OP_MAX, 2, 2},
                                     {"where", false, NODE_WHERE, OP_ADD, 3, 3},
                                     {"count", false, NODE_COUNT, OP_ADD, 1, MANY},
                                     {"highest", false, NODE_HIGHEST, OP_ADD, 1, 1},
                                     {"lowest", false, NODE_LOWEST, OP_ADD, 1, 1},
                                     {"fit", false, NODE_FIT, OP_ADD, 1, MANY},
                                     {"reshape", false, NODE_RESHAPE, OP_ADD, 1, MANY},
                                     {"broadcast", false, NODE_BROADCAST, OP_ADD, 1, MANY},
                                     {"transpose", false, NODE_TRANSPOSE, OP_ADD, 1, MANY}};

static Node *parse_level(Parser *parser, Level level);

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

Node *parse_name(Parser *parser) {
    static const char *const reserved[] = {"op", "mut", "require", "in", "and",
                                           "or", "not", "for",     "if", "else"};
    if (parser->token.kind != TOKEN_NAME) expected(parser, "a name");
    for (int i = 0; i < COUNT_OF(reserved); i++)
        if (looking_at(parser, reserved[i])) expected(parser, "a name");
    return take_token(parser, NODE_NAME);
}

Node *parse_target(Parser *parser) {
    Node *node = parse_name(parser);
    if (!accept_token(parser, "[")) return node;
    node->kind = NODE_ACCESS;
    for (bool more = !accept_token(parser, "]"); more; more = list_continues(parser, "]"))
        adopt(parser, node, &node->children, parse_expression(parser));
    node->end = parser->previous_end;
    return node;
}

static Node *parse_argument(Parser *parser) {
    Node *node = parse_expression(parser);
    if (node->kind != NODE_NAME || !accept_token(parser, "in")) return node;
    node->kind = NODE_RANGE;
    adopt(parser, node, &node->children, parse_level(parser, LEVEL_SUM));
    expect_token(parser, "..");
    adopt(parser, node, &node->children, parse_level(parser, LEVEL_SUM));
    return node;
}

static void identify_function(Parser *parser, Node *call) {
    static const Function cast = {NULL, false, NODE_CAST, OP_ADD, 1, 1};
    bool has_indices = call->indices.count > 0;
    const Function *found = NULL;
    for (const Function *known = functions; known < functions + COUNT_OF(functions); known++)
        if (same_text(known->name, call->name) && (!found || known->has_indices == has_indices))
            found = known;
    Function maths = {.kind = NODE_APPLY};
    if (operation_named(call->name, &maths.op)) found = &maths;
    maths.least = maths.most = operation_is_unary(maths.op) ? 1 : 2;
    call->kind = found ? found->kind : NODE_CAST;
    if (!found && !has_indices) return; /* whether it names a type is checked later */
    if (!found) found = &cast;
    call->op = found->op;
    if (found->has_indices != has_indices)
        SYNTAX_ERROR(parser, call->position,
                     has_indices ? "%s is not a reduction" : "%s needs indices, as in sum(i: x[i])",
                     call->name);
    if (call->children.count < found->least || call->children.count > found->most)
        SYNTAX_ERROR(parser, call->position, "%s takes %d%s argument%s, not %d", call->name,
                     found->least, found->most > found->least ? " to 64" : "",
                     found->most > 1 ? "s" : "", call->children.count);
}

static Node *parse_call(Parser *parser, Node *call) {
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
    identify_function(parser, call);
    return call;
}

static Node *parse_primary(Parser *parser) {
    if (parser->token.kind == TOKEN_NUMBER) return take_token(parser, NODE_NUMBER);
    int start = parser->token.start;
    if (accept_token(parser, "(")) {
        Node *inner = parse_expression(parser);
        expect_token(parser, ")");
        inner->start = start;
        inner->end = parser->previous_end;
        return inner;
    }
    if (parser->token.kind != TOKEN_NAME) expected(parser, "an expression");
    Node *node = parse_target(parser);
    if (node->kind != NODE_NAME) return node;
    if (accept_token(parser, "(")) return parse_call(parser, node);
    if (accept_token(parser, "...")) node->kind = NODE_RUN;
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

static Node *parse_unary(Parser *parser);

static Node *parse_prefixed(Parser *parser, Operation op) {
    Node *node = take_token(parser, NODE_APPLY);
    Node *operand = op == OP_NOT ? parse_level(parser, LEVEL_COMPARE) : parse_unary(parser);
    if (op == OP_NEGATE && operand->kind == NODE_NUMBER && negate_number(&operand->number)) {
        operand->position = operand->start = node->start;
        return operand;
    }
    node->op = op;
    adopt(parser, node, &node->children, operand);
    return node;
}

static Node *parse_unary(Parser *parser) {
    if (++parser->nesting > MOST_NESTING)
        SYNTAX_ERROR(parser, parser->token.start, "expressions may nest at most %d deep",
                     MOST_NESTING);
    Node *node;
    if (looking_at(parser, "-"))
        node = parse_prefixed(parser, OP_NEGATE);
    else if (looking_at(parser, "not"))
        node = parse_prefixed(parser, OP_NOT);
    else
        node = parse_primary(parser);
    parser->nesting--;
    return node;
}

static const Infix *find_infix(const Parser *parser, Level level) {
    for (int i = 0; i < COUNT_OF(infixes); i++)
        if (infixes[i].level == level && looking_at(parser, infixes[i].mark)) return &infixes[i];
    return NULL;
}

static Node *parse_operand(Parser *parser, Level level) {
    return level == LEVEL_PRODUCT ? parse_unary(parser) : parse_level(parser, level + 1);
}

static Node *parse_level(Parser *parser, Level level) {
    Node *left = parse_operand(parser, level);
    for (const Infix *infix; (infix = find_infix(parser, level));) {
        Node *node = take_token(parser, NODE_APPLY);
        Node *right = parse_operand(parser, level);
        node->op = infix->op;
        node->swapped = infix->swapped;
        adopt(parser, node, &node->children, infix->swapped ? right : left);
        adopt(parser, node, &node->children, infix->swapped ? left : right);
        left = node;
        if (level == LEVEL_COMPARE && find_infix(parser, level))
            SYNTAX_ERROR(parser, parser->token.start,
                         "comparisons do not chain; join them by 'and'");
    }
    return left;
}

Node *parse_expression(Parser *parser) {
    return parse_level(parser, LEVEL_OR);
}
