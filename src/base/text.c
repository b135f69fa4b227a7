#include "base/text.h"

#include <stdio.h>
#include <string.h>

Text text_new(Context *context) {
    enum { FIRST_CAPACITY = 48 };
    return (Text){
        .context = context, .bytes = allocate(context, FIRST_CAPACITY), .capacity = FIRST_CAPACITY};
}

static void reserve(Text *text, size_t added) {
    if (added < text->capacity - text->length) return;
    size_t wanted = 2 * text->length + added + 1;
    text->bytes = enlarge(text->context, text->bytes, text->capacity, text->length, wanted);
    text->capacity = wanted;
}

static void append(Text *text, const char *start, size_t length) {
    reserve(text, length);
    memcpy(text->bytes + text->length, start, length);
    text->bytes[text->length += length] = '\0';
}

static void add_formatted(Text *text, const char *format, va_list values) {
    va_list attempt;
    va_copy(attempt, values);
    size_t room = text->capacity - text->length;
    size_t added = (size_t)vsnprintf(text->bytes + text->length, room, format, attempt);
    va_end(attempt);
    if (added >= room) {
        reserve(text, added);
        vsnprintf(text->bytes + text->length, added + 1, format, values);
    }
    text->length += added;
}

/* Most formats only join strings, and vsnprintf() is slow to measure one that does not fit. */
void text_add_list(Text *text, const char *format, va_list values) {
    const char *mark;
    for (; *(mark = strchrnul(format, '%')) && mark[1] == 's'; format = mark + 2) {
        const char *string = va_arg(values, const char *);
        append(text, format, (size_t)(mark - format));
        append(text, string, strlen(string));
    }
    if (*mark)
        add_formatted(text, format, values);
    else
        append(text, format, (size_t)(mark - format));
}

void text_add(Text *text, const char *format, ...) {
    va_list values;
    va_start(values, format);
    text_add_list(text, format, values);
    va_end(values);
}

void text_line(Text *text, const char *format, ...) {
    if (format[0] == '}') text->depth--;
    for (int i = 0; i < text->depth; i++) append(text, "    ", 4);
    va_list values;
    va_start(values, format);
    text_add_list(text, format, values);
    va_end(values);
    if (text->length && text->bytes[text->length - 1] == '{') text->depth++;
    text_add(text, "\n");
}

char *format_text(Context *context, const char *format, ...) {
    Text text = text_new(context);
    va_list values;
    va_start(values, format);
    text_add_list(&text, format, values);
    va_end(values);
    return text.bytes;
}

char *copy_text(Context *context, const char *start, size_t length) {
    return memcpy(allocate(context, length + 1), start, length);
}

bool same_text(const char *left, const char *right) {
    return left && right && strcmp(left, right) == 0;
}

bool has_word(const char *words, const char *word) {
    size_t length = strlen(word);
    for (const char *at = words + 1; length && (at = strstr(at, word)); at++)
        if (at[-1] == ' ' && at[length] == ' ') return !strchr(word, ' ');
    return false;
}
