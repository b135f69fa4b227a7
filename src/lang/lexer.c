#include "lang/lexer.h"

#include "lang/advice.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool is_in_name(char byte) {
    return is_letter(byte) || byte == '_' || is_digit(byte);
}

static int skip_digits(const char *text, int position) {
    while (is_digit(text[position])) position++;
    return position;
}

static int skip_blanks(const char *text, int position) {
    for (;;) {
        position += (int)strspn(text + position, " \t\r\n\f");
        if (text[position] != '#') return position;
        position += (int)strcspn(text + position, "\r\n");
    }
}

static Number real_number(double value) {
    return (Number){OW_F64, scalar_from_double(OW_F64, value)};
}

static void read_word(Context *context, const Source *source, Token *token) {
    while (is_in_name(source->text[token->end])) token->end++;
    const char *word =
        copy_text(context, source->text + token->start, (size_t)(token->end - token->start));
    if (same_text(word, "true") || same_text(word, "false"))
        token->number = (Number){OW_BOOL, word[0] == 't'};
    if (same_text(word, "inf") || same_text(word, "nan"))
        token->number = real_number(word[0] == 'i' ? INFINITY : NAN);
    token->kind = token->number.type == OW_AUTO ? TOKEN_NAME : TOKEN_NUMBER;
}

/* Returns the exponent at the token's end, and takes it into the token. */
static long read_exponent(const char *text, Token *token) {
    enum { FAR_OUT_OF_RANGE = 10 * MOST_SOURCE_BYTES };
    const char *at = text + token->end;
    if (*at != 'e' && *at != 'E') return 0;
    int digits = token->end + 1 + (at[1] == '+' || at[1] == '-');
    if (!is_digit(text[digits])) return 0;
    token->end = skip_digits(text, digits);
    long exponent = strtol(at + 1, NULL, 10);
    return exponent < -FAR_OUT_OF_RANGE ? -FAR_OUT_OF_RANGE : exponent;
}

/* Of a token whose digits start at `digits`. */
static void read_integer(Context *context, const Source *source, Token *token, int digits,
                         int base) {
    char *end;
    errno = 0;
    Bits value = strtoull(source->text + digits, &end, base);
    token->end = (int)(end - source->text);
    if (errno == ERANGE)
        raise_at(context, source, token->start, OW_ERR_SYNTAX, "%s does not fit 64 bits",
                 source_quote(context, source, token->start, token->end));
    token->number = (Number){value > INT64_MAX ? OW_U64 : OW_I64, value};
}

static void read_decimal(Context *context, const Source *source, Token *token) {
    const char *text = source->text;
    int point = skip_digits(text, token->start);
    bool has_point = text[point] == '.' && text[point + 1] != '.'; /* unlike 0..3 */
    token->end = has_point ? skip_digits(text, point + 1) : point;
    int decimals = has_point ? token->end - point - 1 : 0;
    long exponent = read_exponent(text, token);
    if (token->end > point) {
        /* Without its point, a number reads the same in every locale. */
        const char *digits =
            format_text(context, "%.*s%.*se%ld", point - token->start, text + token->start,
                        decimals, text + point + 1, exponent - decimals);
        token->number = real_number(strtod(digits, NULL));
        return;
    }
    read_integer(context, source, token, token->start, 10);
}

static void read_number(Context *context, const Source *source, Token *token) {
    const char *at = source->text + token->start;
    token->kind = TOKEN_NUMBER;
    if (at[0] == '0' && (at[1] | ' ') == 'x' && strspn(at + 2, "0123456789abcdefABCDEF"))
        read_integer(context, source, token, token->start, 16);
    else if (at[0] == '0' && (at[1] | ' ') == 'b' && strspn(at + 2, "01"))
        read_integer(context, source, token, token->start + 2, 2);
    else
        read_decimal(context, source, token);
    int end = token->end;
    while (is_in_name(source->text[end])) end++;
    if (end == token->end) return;
    const char *suffix = source_quote(context, source, token->end, end);
    if (!has_word(" and or ", suffix))
        raise_at(context, source, token->end, OW_ERR_SYNTAX, "unexpected '%s' after a number; %s",
                 suffix,
                 advice_on_suffix(context, source_quote(context, source, token->start, token->end),
                                  suffix));
}

static void read_string(Context *context, const Source *source, Token *token) {
    const char *inner = source->text + token->start + 1;
    size_t length = strcspn(inner, "\"\n");
    if (inner[length] != '"')
        raise_at(context, source, token->start, OW_ERR_SYNTAX, "this string has no closing quote");
    token->kind = TOKEN_STRING;
    token->end = token->start + (int)length + 2;
    token->text = copy_text(context, inner, length);
}

/* A comment such as `// scale` may well be a valid divisor. So `//` divides only if it is laid out
 * like an operator: between its operands on one line, with as many blanks before it as after. */
static bool looks_like_comment(const char *text, int position) {
    if (strncmp(text + position, "//", 2) != 0) return false;
    int start = position;
    while (start > 0 && (text[start - 1] == ' ' || text[start - 1] == '\t')) start--;
    if (start == 0 || text[start - 1] == '\n') return true;
    const char *rest = text + position + 2;
    int blanks = (int)strspn(rest, " \t");
    return *rest != '=' && (blanks != position - start || strchr("#\r\n", rest[blanks]));
}

static void read_mark(Context *context, const Source *source, Token *token) {
    static const char *const long_marks[] = {"...", "..", "->", "==",  "!=", "<=",  ">=",  "+=",
                                             "-=",  "*=", "/=", "//=", "//", "%=",  "**=", "**",
                                             "&=",  "|=", "^=", "<<=", "<<", ">>=", ">>"};
    const char *at = source->text + token->start;
    const char *advice = advice_on_mark(at);
    if (advice) raise_at(context, source, token->start, OW_ERR_SYNTAX, "%s", advice);
    if (looks_like_comment(source->text, token->start))
        raise_at(context, source, token->start, OW_ERR_SYNTAX,
                 "'//' stands between its operands on one line, with equal space on both sides");
    token->kind = TOKEN_MARK;
    for (int i = 0; i < COUNT_OF(long_marks); i++) {
        if (strncmp(at, long_marks[i], strlen(long_marks[i])) != 0) continue;
        token->end += (int)strlen(long_marks[i]);
        return;
    }
    token->end++;
    if (*at && strchr("()[]{}<>,:;=+-*/%@&|^~?", *at)) return;
    if (*at > ' ' && *at < 127)
        raise_at(context, source, token->start, OW_ERR_SYNTAX, "unexpected character '%c'", *at);
    if (strncmp(at, "\xC2\xA0", 2) == 0)
        raise_at(context, source, token->start, OW_ERR_SYNTAX,
                 "unexpected non-breaking space; use an ordinary one");
    raise_at(context, source, token->start, OW_ERR_SYNTAX,
             "unexpected byte 0x%02X; .ow text is UTF-8, and ASCII outside comments and strings",
             (unsigned char)*at);
}

Token read_token(Context *context, const Source *source, int position) {
    position = skip_blanks(source->text, position);
    const char *at = source->text + position;
    Token token = {.kind = TOKEN_END, .start = position, .end = position};
    if (is_digit(*at) || (*at == '.' && is_digit(at[1])))
        read_number(context, source, &token);
    else if (is_in_name(*at))
        read_word(context, source, &token);
    else if (*at == '"')
        read_string(context, source, &token);
    else if (position < source->length)
        read_mark(context, source, &token);
    if (!token.text) token.text = copy_text(context, at, (size_t)(token.end - position));
    return token;
}
