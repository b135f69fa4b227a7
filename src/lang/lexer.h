/* .ow text as tokens. Line breaks mean nothing, and '#' starts a comment. */
#ifndef OW_LANG_LEXER_H
#define OW_LANG_LEXER_H

#include "base/scalar.h"
#include "lang/source.h"

typedef enum TokenKind { TOKEN_END, TOKEN_NAME, TOKEN_NUMBER, TOKEN_STRING, TOKEN_MARK } TokenKind;

typedef struct Token {
    TokenKind kind;
    int start, end;
    const char *text; /* without a string's quotes */
    Number number;    /* i64, u64 if that is too small, f64 or bool */
} Token;

/* The first token from `position` on. */
Token read_token(Context *context, const Source *source, int position);

#endif
