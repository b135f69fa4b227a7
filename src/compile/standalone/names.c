/* A user's names in generated C. */
#include "base/embedded.h"
#include "compile/standalone/standalone.h"

#include <string.h>

/* Of C and C++, and the macros of compilers and of the headers that the source includes. */
static const char reserved[] = " alignas alignof and asm auto bitand bitor bool break case catch "
                               "char class compl concept const constexpr continue"
                               " default delete do double else enum errno explicit export extern "
                               "false float for friend goto i386 if inline int linux long"
                               " mutable namespace new noexcept not nullptr operator or private "
                               "protected public register requires restrict return short"
                               " signed sizeof static stderr stdin stdout struct switch template "
                               "this throw true try typedef typeid typename typeof"
                               " union unix unsigned using virtual void volatile while xor ";

const char *identifier_like(Context *context, const char *name) {
    enum { LONGEST = 100 };
    Text text = text_new(context);
    bool has_gap = false, has_small = false;
    for (const char *at = name; *at && text.length < LONGEST; at++) {
        bool is_kept = is_letter(*at) || is_digit(*at);
        const char *before = !text.length ? (is_digit(*at) ? "x" : "") : has_gap ? "_" : "";
        if (is_kept) text_add(&text, "%s%c", before, *at);
        has_gap = !is_kept;
        has_small |= *at >= 'a' && *at <= 'z';
    }
    bool may_be_macro = !has_small && text.length > 2;
    if (!text.length) return "x";
    return may_be_macro || has_word(reserved, text.bytes) ? format_text(context, "%s_", text.bytes)
                                                          : text.bytes;
}

const char *in_capitals(Context *context, const char *name) {
    char *capitals = format_text(context, "%s", name);
    for (char *at = capitals; *at; at++)
        if (is_letter(*at)) *at &= ~' ';
    return capitals;
}

static const char *unique_name(Context *context, Table *taken, const char *wish) {
    const char *plain = identifier_like(context, wish), *name = plain;
    for (int number = 2;; number++) {
        const void **slot = table_slot(context, taken, in_capitals(context, name), strlen(name));
        if (!*slot) return *slot = name;
        name = format_text(context, "%s_%d", plain, number);
    }
}

static bool is_fed_size(const Standalone *build, int symbol) {
    EACH(input, build->inputs)
        for (int d = 0; !input->is_carried && d < input->rank; d++)
            if (input->symbols[d] == symbol) return true;
    return !build->has_state;
}

void choose_names(Standalone *build) {
    Context *context = build->context;
    build->capitals = in_capitals(context, build->name);
    Table sizes = {0}, inputs = {0}, outputs = {0};
    build->size_names = NEW_ARRAY(context, const char *, build->region->sizes.count);
    for (int i = 0; i < build->region->sizes.count; i++)
        if (is_fed_size(build, i))
            build->size_names[i] = unique_name(context, &sizes, build->region->sizes.items[i].name);
    EACH(input, build->inputs) input->member = unique_name(context, &inputs, input->name);
    EACH(output, build->outputs) output->member = unique_name(context, &outputs, output->name);
    EACH(output, build->outputs)
        if (output->rank_member)
            output->rank_member =
                unique_name(context, &outputs, format_text(context, "%s_rank", output->member));
}

const char *inert_text(Context *context, const char *text) {
    enum { LONGEST = 300 };
    Text inert = text_new(context);
    for (const char *at = text; *at && *at != '\n' && inert.length < LONGEST; at++) {
        bool is_beside_slash = at[1] == '/' || (at > text && at[-1] == '/');
        bool is_safe =
            *at >= ' ' && *at <= '~' && !strchr("\"\\?", *at) && !(*at == '*' && is_beside_slash);
        text_add(&inert, "%c", is_safe ? *at : '_');
    }
    return inert.bytes;
}

const char *filled_template(const Standalone *build, const char *file) {
    const EmbeddedFile *found = embedded_templates;
    while (!same_text(strrchr(found->name, '/') + 1, file)) found++;
    Text text = text_new(build->context);
    const char *at = found->text;
    for (const char *dollar; (dollar = strchr(at, '$')); at = dollar + strlen("$name"))
        text_add(&text, "%.*s%s", (int)(dollar - at), at,
                 dollar[1] == 'n' ? build->name : build->capitals);
    text_add(&text, "%s", at);
    return text.bytes;
}
