#include "ir/print.h"

#include <inttypes.h>

static void add_size(Text *text, SizeNamer *namer, const Size *size);

static int position_in(Context *context, SizeList *list, const Size *atom) {
    for (int i = 0; i < list->count; i++)
        if (list->items[i] == atom) return i;
    PUSH(context, *list, atom);
    return list->count - 1;
}

static void add_operation(Text *text, SizeNamer *namer, const Size *atom) {
    static const char *const forms[][3] = {
        [SIZE_DIV] = {"floor_div(", ", ", ")"}, [SIZE_MOD] = {"floor_mod(", ", ", ")"},
        [SIZE_MINIMUM] = {"min(", ", ", ")"},   [SIZE_MAXIMUM] = {"max(", ", ", ")"},
        [SIZE_ADD] = {"((", ") + (", "))"},     [SIZE_MUL] = {"((", ") * (", "))"}};
    text_add(text, "%s", forms[atom->kind][0]);
    add_size(text, namer, atom->left);
    text_add(text, "%s", forms[atom->kind][1]);
    add_size(text, namer, atom->right);
    text_add(text, "%s", forms[atom->kind][2]);
}

static void add_atom(Text *text, SizeNamer *namer, const Size *atom) {
    const char *spelled = namer && namer->spell && atom->right ? namer->spell(namer, atom) : NULL;
    if (spelled) {
        text_add(text, "%s", spelled);
    } else if (atom->right) {
        add_operation(text, namer, atom);
    } else if (namer && atom->kind == SIZE_INDEX) {
        text_add(text, "k%d", position_in(text->context, &namer->indices, atom));
    } else if (namer && atom->kind == SIZE_ALIAS) {
        text_add(text, "s%d", position_in(text->context, &namer->aliases, atom));
    } else if (atom->kind == SIZE_ALIAS) {
        text_add(text, "(%s)", print_size(text->context, atom->left));
    } else {
        text_add(text, "%s", atom->name);
    }
}

static void add_term(Text *text, SizeNamer *namer, const Term *term, bool is_first) {
    int64_t coefficient = term->coefficient;
    bool subtracts = coefficient < 0 && coefficient != INT64_MIN;
    if (subtracts) coefficient = -coefficient;
    if (!is_first) text_add(text, subtracts ? " - " : " + ");
    if (is_first && subtracts) text_add(text, "-");
    bool shows_coefficient = coefficient != 1 || term->factors.count == 0;
    if (coefficient == INT64_MIN)
        text_add(text, "(-%" PRId64 " - 1)", INT64_MAX);
    else if (shows_coefficient && namer && namer->spell_number)
        text_add(text, "%s", namer->spell_number(namer, coefficient, term->factors.count > 0));
    else if (shows_coefficient)
        text_add(text, "%" PRId64, coefficient);
    for (int i = 0; i < term->factors.count; i++) {
        if (i > 0 || shows_coefficient) text_add(text, " * ");
        add_atom(text, namer, term->factors.items[i]);
    }
}

static void add_size(Text *text, SizeNamer *namer, const Size *size) {
    if (size->terms.count == 0) text_add(text, "0");
    EACH(term, size->terms) add_term(text, namer, term, term == size->terms.items);
}

const char *name_size(SizeNamer *namer, const Size *size) {
    Text text = text_new(namer->context);
    add_size(&text, namer, size);
    return text.bytes;
}

const char *name_inverse(SizeNamer *namer, const Size *divisor) {
    position_in(namer->context, &namer->divisors, divisor);
    return format_text(namer->context, "inverse_%s", name_size(namer, divisor));
}

const char *print_size(Context *context, const Size *size) {
    Text text = text_new(context);
    add_size(&text, NULL, size);
    return text.bytes;
}

static void find_symbols(Context *context, const Size *size, SizeList *seen) {
    EACH(term, size->terms) {
        EACH(factor, term->factors) {
            const Size *atom = *factor;
            if (list_contains(*seen, atom)) continue;
            PUSH(context, *seen, atom);
            if (atom->left) find_symbols(context, atom->left, seen);
            if (atom->right) find_symbols(context, atom->right, seen);
        }
    }
}

const char *show_symbols(Context *context, const Size *size) {
    SizeList atoms = {0};
    find_symbols(context, size, &atoms);
    Text text = text_new(context);
    EACH(atom, atoms)
        if ((*atom)->kind == SIZE_SYMBOL)
            text_add(&text, "%s%s is %" PRId64, text.length ? ", " : " (where ", (*atom)->name,
                     (*atom)->hint);
    if (text.length) text_add(&text, ")");
    return text.bytes;
}
