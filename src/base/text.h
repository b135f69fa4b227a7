/* Strings in a context's arena. */
#ifndef OW_BASE_TEXT_H
#define OW_BASE_TEXT_H

#include "base/context.h"

#include <stdarg.h>

typedef struct Text {
    Context *context;
    char *bytes;
    size_t length, capacity;
    int depth; /* of indentation, for text_line() */
} Text;

Text text_new(Context *context);
PRINTF_LIKE(2) void text_add(Text *text, const char *format, ...);
void text_add_list(Text *text, const char *format, va_list values);
/* Adds an indented line. One that ends in '{' opens a level; one that starts with '}' closes it. */
PRINTF_LIKE(2) void text_line(Text *text, const char *format, ...);

PRINTF_LIKE(2) char *format_text(Context *context, const char *format, ...);
char *copy_text(Context *context, const char *start, size_t length);
bool same_text(const char *left, const char *right);
/* The ending of a noun that follows the count. */
static inline const char *plural(int64_t count) {
    return count == 1 ? "" : "s";
}
/* Of ASCII, whatever the locale is. */
static inline bool is_letter(int64_t code) {
    return (code | ' ') >= 'a' && (code | ' ') <= 'z';
}

static inline bool is_digit(int64_t code) {
    return code >= '0' && code <= '9';
}

/* `words` has a space before and after each. */
bool has_word(const char *words, const char *word);

#endif
