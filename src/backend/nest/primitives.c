/* Puts the primitives that a kernel uses before it, from its back end's tables.
 *
 * An entry starts with a line "@ name". A name that ends in $t is a family, with one member for
 * each type, or for those listed after it. The first table of the vector set that has an entry
 * wins. In its text, expand_variable() says what each $word stands for. */
#include "backend/nest/primitives.h"

#include "base/file.h"
#include "base/table.h"
#include "base/types.h"

#include "base/embedded.h"

#include <string.h>

typedef struct Entry {
    const char *name, *types;
    const char *start, *end;
    bool is_family;
} Entry;

typedef struct Library {
    Context *context;
    int vector_bytes;
    LIST(Entry) entries;
    Table seen;
    Text text;
} Library;

static void read_table(Library *library, const char *text) {
    for (const char *at = strstr(text, "\n@ "), *next; at; at = next) {
        const char *name = at + 3;
        const char *line_end = strchr(name, '\n');
        size_t length = strcspn(name, " $\n");
        const char *types = name + strcspn(name, " \n");
        next = strstr(line_end, "\n@ ");
        PUSH(library->context, library->entries,
             (Entry){copy_text(library->context, name, length),
                     format_text(library->context, "%.*s ", (int)(line_end - types), types),
                     line_end + 1, next ? next : strchr(line_end, '\0'), name[length] == '$'});
    }
}

static bool matches(Library *library, const Entry *entry, const char *word, ow_type *type) {
    *type = OW_U8;
    if (entry->name[0] && entry->name[0] != word[0]) return false;
    if (!entry->is_family) return same_text(entry->name, word);
    size_t length = strlen(entry->name);
    if (strncmp(entry->name, word, length) != 0) return false;
    *type = type_named(word + length);
    if (*type < OW_F32) return false;
    return !entry->types[1] ||
           strstr(entry->types, format_text(library->context, " %s ", word + length));
}

/* The lane of two joined vectors that goes to `lane`, or -1 if `pattern` names no shuffle. */
static int shuffled_lane(const char *pattern, int lane, int lanes, int side) {
    int start = lane / side * side;
    int place = lane % side;
    int from_pair = start + place / (side / 2) * lanes + 2 * (place % (side / 2));
    if (same_text(pattern, "zip_low")) return start + place / 2 + place % 2 * lanes;
    if (same_text(pattern, "zip_high")) return start + (side + place) / 2 + place % 2 * lanes;
    if (same_text(pattern, "evens")) return from_pair;
    if (same_text(pattern, "odds")) return from_pair + 1;
    if (same_text(pattern, "evens_first")) return start + 2 * place % side + (2 * place >= side);
    if (same_text(pattern, "spread")) return lane / 2 + lane % 2 * lanes;
    if (same_text(pattern, "spread_high")) return (lanes + lane) / 2 + lane % 2 * lanes;
    if (strncmp(pattern, "partner_", 8) == 0) return lane ^ (pattern[8] - '0');
    if (same_text(pattern, "alternate")) return 2 * lane + (2 * lane >= lanes);
    if (same_text(pattern, "narrow")) return 2 * lane;
    if (same_text(pattern, "reverse")) return lanes - 1 - lane;
    if (same_text(pattern, "high_half")) return lane | lanes / 2;
    if (same_text(pattern, "low_halves")) return lane < lanes / 2 ? lane : lane + lanes / 2;
    return same_text(pattern, "lanes") ? lane : -1;
}

static void expand_list(Library *library, Text *text, const char *name, ow_type type) {
    int lanes = library->vector_bytes / type_size(type);
    for (int lane = 0; lane < lanes; lane++) {
        if (lane) text_add(text, ", ");
        if (same_text(name, "gather"))
            text_add(text, "load_%s(from + %d * step)", ow_type_name(type), lane);
        else
            text_add(text, "%d", shuffled_lane(name, lane, lanes, 16 / type_size(type)));
    }
}

/* The end of the name of x86's instruction that doubles a type's width so many times. */
static const char *extension(Library *library, ow_type type, int doublings) {
    const char *letters = &"bwdq???"[__builtin_ctz((unsigned)type_size(type))];
    return format_text(library->context, "%cx%c%c", type_is_signed(type) ? 's' : 'z', letters[0],
                       letters[doublings]);
}

static void expand_variable(Library *library, Text *text, const char *name, ow_type type) {
    static const char *const c_types[TYPE_COUNT] = {
        [OW_F32] = "float", "double",        "signed char",    "short",    "int",
        "long long",        "unsigned char", "unsigned short", "unsigned", "unsigned long long"};
    int size = type_size(type);
    const char *const variables[][2] = {
        {"t", ow_type_name(type)},
        {"c", c_types[type]},
        {"u", ow_type_name(integer_type(size, false))},
        {"i", ow_type_name(integer_type(size, true))},
        {"wide", ow_type_name(integer_type(size < 8 ? 2 * size : 8, type_is_signed(type)))},
        {"bits", format_text(library->context, "%d", 8 * size)},
        {"bytes", format_text(library->context, "%d", library->vector_bytes)},
        {"extend_2", extension(library, type, 1)},
        {"extend_4", extension(library, type, 2)},
        {"extend_8", extension(library, type, 3)}};
    for (int i = 0; i < COUNT_OF(variables); i++) {
        if (!same_text(variables[i][0], name)) continue;
        text_add(text, "%s", variables[i][1]);
        return;
    }
    expand_list(library, text, name, type);
}

static size_t word_length(const char *text) {
    size_t length = 0;
    while (is_letter(text[length]) || is_digit(text[length]) || text[length] == '_') length++;
    return length;
}

static const char *expand(Library *library, const Entry *entry, ow_type type) {
    Text text = text_new(library->context);
    for (const char *at = entry->start; at < entry->end;) {
        const char *dollar = memchr(at, '$', (size_t)(entry->end - at));
        if (!dollar) dollar = entry->end;
        text_add(&text, "%.*s", (int)(dollar - at), at);
        if (dollar == entry->end) break;
        bool is_number = dollar[1] <= '9'; /* in assembly */
        size_t length = is_number ? 0 : word_length(dollar + 1);
        if (is_number)
            text_add(&text, "$");
        else
            expand_variable(library, &text, copy_text(library->context, dollar + 1, length), type);
        at = dollar + 1 + length;
    }
    return text.bytes;
}

static void include_used(Library *library, const char *text);

static void include(Library *library, const char *word) {
    ow_type type;
    EACH(entry, library->entries) {
        if (!matches(library, entry, word, &type)) continue;
        const char *definition = expand(library, entry, type);
        include_used(library, definition);
        text_add(&library->text, "%s", definition);
        return;
    }
}

static void include_used(Library *library, const char *text) {
    while (*text) {
        size_t length = word_length(text);
        bool is_name = length > 0 && *text > '9';
        const void **seen =
            is_name ? table_slot(library->context, &library->seen, text, length) : NULL;
        if (seen && !*seen) {
            *seen = library;
            include(library, copy_text(library->context, text, length));
        }
        text += length ? length : 1;
    }
}

const char *primitives_for(Context *context, const char *functions, const char *const *tables,
                           int vector_bytes) {
    Library library = {context, vector_bytes, .text = text_new(context)};
    for (const char *const *table = tables; *table; table++) {
        const char *name = format_text(context, "%s.txt", *table);
        for (const EmbeddedFile *file = embedded_primitives; file->name; file++)
            if (same_text(file_name_of(file->name), name)) read_table(&library, file->text);
    }
    include_used(&library, functions);
    return library.text.bytes;
}
