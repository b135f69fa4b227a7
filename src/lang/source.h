/* .ow text, and messages that point into it. */
#ifndef OW_LANG_SOURCE_H
#define OW_LANG_SOURCE_H

#include "base/text.h"

enum { MOST_SOURCE_BYTES = 1 << 20 };

typedef struct Source {
    const char *name;
    const char *text; /* ends in a zero */
    int length;
} Source;

/* "file:line:column" */
const char *source_place(Context *context, const Source *source, int position);
/* The line and a caret under it, each after a line break. */
const char *source_excerpt(Context *context, const Source *source, int position);

PRINTF_LIKE(5)
_Noreturn void raise_at(Context *context, const Source *source, int position, ow_status status,
                        const char *format, ...);

#endif
