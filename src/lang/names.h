/* Names in nested scopes, found in constant time. No name hides another. */
#ifndef OW_LANG_NAMES_H
#define OW_LANG_NAMES_H

#include "base/table.h"

typedef struct NameEntry {
    const char *name;
    const void **slot;
} NameEntry;

typedef struct Names {
    Context *context;
    Table table;
    LIST(NameEntry) entries; /* in the order of their adding */
} Names;

Names *names_new(Context *context);
/* NULL if the name is not there. */
void *names_find(Names *names, const char *name);
void names_add(Names *names, const char *name, void *meaning);
/* Forgets all but the first `count`. */
void names_keep(Names *names, int count);

#endif
