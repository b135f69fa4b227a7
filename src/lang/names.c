#include "lang/names.h"

#include <string.h>

static const void **slot_of(Names *names, const char *name) {
    return table_slot(names->context, &names->table, name, strlen(name));
}

Names *names_new(Context *context) {
    Names *names = NEW(context, Names);
    names->context = context;
    return names;
}

void *names_find(Names *names, const char *name) {
    return (void *)*slot_of(names, name);
}

void names_add(Names *names, const char *name, void *meaning) {
    const void **slot = slot_of(names, name);
    *slot = meaning;
    PUSH(names->context, names->entries, (NameEntry){name, slot});
}

void names_keep(Names *names, int count) {
    while (names->entries.count > count) *names->entries.items[--names->entries.count].slot = NULL;
}
