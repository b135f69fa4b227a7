/* Help with misspelt names, and with habits from other languages. */
#ifndef OW_LANG_ADVICE_H
#define OW_LANG_ADVICE_H

#include "base/text.h"

/* Start with `wanted` alone, and consider each known name. */
typedef struct Suggestion {
    const char *wanted;
    const char *closest; /* NULL if none is close */
    int distance;
} Suggestion;

void consider_name(Suggestion *suggestion, const char *name);
/* What to write in place of a name from another language; else "; did you mean NAME?"; else "". */
const char *advice_on_name(Context *context, const Suggestion *suggestion);

/* "; " and what to do about finding `word` in place of what was expected; or "". */
const char *advice_on_word(Context *context, const char *expected, const char *word);

/* What to do about a word that touches a number, as in 1.0f. */
const char *advice_on_suffix(Context *context, const char *number, const char *suffix);

/* A whole message if the text starts with a mark from another language, or NULL. */
const char *advice_on_mark(const char *text);

#endif
