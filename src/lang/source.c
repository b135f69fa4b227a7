#include "lang/source.h"

enum {
    EXCERPT_REACH = 120
}; /* bytes to either side, so that a long line leaves the message room */

static bool continues_character(char byte) {
    return (byte & 0xC0) == 0x80;
}

static int line_start(const Source *source, int position) {
    while (position > 0 && source->text[position - 1] != '\n') position--;
    return position;
}

const char *source_place(Context *context, const Source *source, int position) {
    int line = 1;
    int column = 1;
    for (int i = 0; i < position; i++) line += source->text[i] == '\n';
    for (int i = line_start(source, position); i < position; i++)
        column += !continues_character(source->text[i]);
    return format_text(context, "%s:%d:%d", source->name, line, column);
}

const char *source_excerpt(Context *context, const Source *source, int position) {
    const char *text = source->text;
    int start = line_start(source, position);
    if (position - start > EXCERPT_REACH) start = position - EXCERPT_REACH;
    while (start < position && continues_character(text[start])) start++;
    int end = position;
    while (text[end] && text[end] != '\n' && text[end] != '\r' && end - position < EXCERPT_REACH)
        end++;
    while (end > position && continues_character(text[end])) end--;
    Text excerpt = text_new(context);
    text_add(&excerpt, "\n%.*s\n", end - start, text + start);
    for (int i = start; i < position; i++)
        if (!continues_character(text[i])) text_add(&excerpt, text[i] == '\t' ? "\t" : " ");
    text_add(&excerpt, "^");
    return excerpt.bytes;
}

void raise_at(Context *context, const Source *source, int position, ow_status status,
              const char *format, ...) {
    Text message = text_new(context);
    va_list values;
    va_start(values, format);
    text_add_list(&message, format, values);
    va_end(values);
    raise_error(context, status, "%s: %s%s", source_place(context, source, position), message.bytes,
                source_excerpt(context, source, position));
}
