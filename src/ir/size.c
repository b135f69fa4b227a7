#include "ir/size.h"
#include "base/scalar.h"
#include <stdlib.h>
#include <string.h>

enum { MOST_PRODUCT_TERMS = 256, MOST_FACTORS = 256, FEW_TERMS = 16 };

bool size_is_constant(const Size *size) {
    return size->terms.count == 0 ||
           (size->terms.count == 1 && size->terms.items[0].factors.count == 0);
}

bool size_is(const Size *size, int64_t constant) {
    return size_is_constant(size) && size->hint == constant;
}

bool size_varies(const Size *size) {
    return size->indices.count > 0;
}

bool size_uses(const Size *size, const Size *index) {
    return list_contains(size->indices, index);
}

static Size *new_atom(Ir *ir, SizeKind kind) {
    Size *atom = NEW(ir->context, Size);
    const Size *self = atom;
    atom->kind = kind;
    atom->id = ir->size_count++;
    Term term = {1, {duplicate(ir->context, &self, sizeof(const Size *)), 1, 0}};
    atom->terms = (TermList){duplicate(ir->context, &term, sizeof term), 1, 0};
    return atom;
}

const Size *size_symbol(Ir *ir, const char *name, int slot, int64_t hint, bool nonnegative) {
    Size *symbol = new_atom(ir, SIZE_SYMBOL);
    symbol->name = name;
    symbol->slot = slot;
    symbol->hint = hint;
    symbol->nonnegative = nonnegative;
    return symbol;
}

static Size *new_index(Ir *ir, const char *name, const Size *extent) {
    Size *index = new_atom(ir, SIZE_INDEX);
    index->name = name;
    index->left = extent;
    index->nonnegative = true;
    index->indices = index->terms.items[0].factors;
    return index;
}

const Size *size_index(Ir *ir, const char *name, const Size *extent) {
    return new_index(ir, name, extent);
}

const Size *size_ruled_index(Ir *ir, const char *name, const Size *extent,
                             const struct TileRule *rule) {
    Size *index = new_index(ir, name, extent);
    index->rule = rule;
    return index;
}

const Size *size_picked_index(Ir *ir, const Size *extent) {
    Size *index = new_index(ir, "picked", extent);
    index->is_picked = true;
    return index;
}

static const Size *new_alias(Ir *ir, const Size *definition, bool is_count) {
    Size *alias = new_atom(ir, SIZE_ALIAS);
    alias->left = definition;
    alias->hint = definition->hint;
    alias->overflows = definition->overflows;
    alias->nonnegative = is_count;
    return alias;
}

const Size *size_alias(Ir *ir, const Size *definition) {
    return new_alias(ir, definition, false);
}

const Size *size_count_alias(Ir *ir, const Size *definition) {
    return new_alias(ir, definition, true);
}

const Size *size_atom(Ir *ir, SizeKind kind, const Size *left, const Size *right) {
    int key[] = {kind, left->id, right->id};
    const void **slot = table_slot(ir->context, &ir->sizes, key, sizeof key);
    if (*slot) return *slot;
    Size *atom = new_atom(ir, kind);
    atom->left = left;
    atom->right = right;
    atom->indices = list_union(ir->context, left->indices, right->indices);
    atom->overflows = !size_compute(kind, left->hint, right->hint, &atom->hint) ||
                      left->overflows || right->overflows;
    if (kind == SIZE_MOD)
        atom->nonnegative = right->nonnegative;
    else if (kind == SIZE_MAXIMUM)
        atom->nonnegative = left->nonnegative || right->nonnegative;
    else
        atom->nonnegative = left->nonnegative && right->nonnegative;
    return *slot = atom;
}

static void absorb_term(Context *context, Size *sum, const Term *term) {
    int64_t value = term->coefficient;
    sum->nonnegative &= value > 0;
    EACH(factor, term->factors) {
        sum->overflows |= __builtin_mul_overflow(value, (*factor)->hint, &value);
        sum->overflows |= (*factor)->overflows;
        sum->nonnegative &= (*factor)->nonnegative;
        sum->indices = list_union(context, sum->indices, (*factor)->indices);
    }
    sum->overflows |= __builtin_add_overflow(sum->hint, value, &sum->hint);
}

/* The terms are sorted, distinct and not zero. */
static const Size *intern_polynomial(Ir *ir, TermList terms) {
    if (terms.count == 1 && terms.items[0].coefficient == 1 && terms.items[0].factors.count == 1)
        return terms.items[0].factors.items[0];
    ir->key.count = 0;
    PUSH(ir->context, ir->key, terms.count);
    EACH(term, terms) {
        PUSH(ir->context, ir->key, term->coefficient);
        PUSH(ir->context, ir->key, term->factors.count);
        EACH(factor, term->factors) PUSH(ir->context, ir->key, (*factor)->id);
    }
    const void **slot =
        table_slot(ir->context, &ir->sizes, ir->key.items, sizeof(int64_t) * (size_t)ir->key.count);
    if (*slot) return *slot;
    Size *sum = NEW(ir->context, Size);
    *sum = (Size){.kind = SIZE_POLYNOMIAL, .id = ir->size_count++, .nonnegative = true};
    sum->terms.items = duplicate(ir->context, terms.items, sizeof(Term) * (size_t)terms.count);
    sum->terms.count = terms.count;
    EACH(term, terms) absorb_term(ir->context, sum, term);
    return *slot = sum;
}

const Size *size_from_term(Ir *ir, Term term) {
    return intern_polynomial(ir, (TermList){&term, term.coefficient != 0, 0});
}

const Size *size_constant(Ir *ir, int64_t value) {
    return size_from_term(ir, (Term){.coefficient = value});
}

static int compare_terms(const void *left_term, const void *right_term) {
    SizeList left = ((const Term *)left_term)->factors;
    SizeList right = ((const Term *)right_term)->factors;
    for (int i = 0; i < left.count && i < right.count; i++)
        if (left.items[i] != right.items[i]) return left.items[i]->id - right.items[i]->id;
    return right.count - left.count;
}

/* Sorts the terms and adds up like ones. NULL if a coefficient overflows. */
static const Size *collect_terms(Ir *ir, TermList terms) {
    qsort(terms.items, (size_t)terms.count, sizeof(Term), compare_terms);
    int kept = 0;
    for (int i = 0; i < terms.count;) {
        Term sum = terms.items[i++];
        for (; i < terms.count && compare_terms(&sum, &terms.items[i]) == 0; i++)
            if (!size_compute(SIZE_ADD, sum.coefficient, terms.items[i].coefficient,
                              &sum.coefficient))
                return NULL;
        if (sum.coefficient != 0) terms.items[kept++] = sum;
    }
    terms.count = kept;
    return intern_polynomial(ir, terms);
}

/* Most sums and products are known already, and so need no memory of the arena. */
static TermList room_for_terms(Ir *ir, Term *room, int count) {
    return (TermList){count <= FEW_TERMS ? room : NEW_ARRAY(ir->context, Term, count)};
}

const Size *size_add(Ir *ir, const Size *left, const Size *right) {
    if (size_is(left, 0)) return right;
    if (size_is(right, 0)) return left;
    Term room[FEW_TERMS];
    TermList terms = room_for_terms(ir, room, left->terms.count + right->terms.count);
    EACH(term, left->terms) terms.items[terms.count++] = *term;
    EACH(term, right->terms) terms.items[terms.count++] = *term;
    const Size *sum = collect_terms(ir, terms);
    return sum ? sum : size_atom(ir, SIZE_ADD, left, right);
}

static SizeList merge_lists(Context *context, SizeList left, SizeList right, bool keep_repeats);

static const Size *multiply_out(Ir *ir, TermList left, TermList right) {
    if (left.count > 1 && right.count > 1 && left.count * right.count > MOST_PRODUCT_TERMS)
        return NULL;
    Term room[FEW_TERMS];
    TermList terms = room_for_terms(ir, room, left.count * right.count);
    EACH(first, left) {
        EACH(second, right) {
            Term *product = &terms.items[terms.count++];
            product->factors = merge_lists(ir->context, first->factors, second->factors, true);
            if (product->factors.count > MOST_FACTORS ||
                !size_compute(SIZE_MUL, first->coefficient, second->coefficient,
                              &product->coefficient))
                return NULL;
        }
    }
    return collect_terms(ir, terms);
}

const Size *size_mul(Ir *ir, const Size *left, const Size *right) {
    if (size_is(left, 1) || size_is(right, 0)) return right;
    if (size_is(right, 1) || size_is(left, 0)) return left;
    const Size *product = multiply_out(ir, left->terms, right->terms);
    return product ? product : size_atom(ir, SIZE_MUL, left, right);
}

const Size *size_offset(Ir *ir, const Size *size, int64_t amount) {
    return size_add(ir, size, size_constant(ir, amount));
}

const Size *size_scale(Ir *ir, const Size *size, int64_t factor) {
    return size_mul(ir, size, size_constant(ir, factor));
}

const Size *size_sub(Ir *ir, const Size *left, const Size *right) {
    return size_add(ir, left, size_scale(ir, right, -1));
}

const Size *size_product(Ir *ir, SizeList factors) {
    const Size *product = size_constant(ir, 1);
    EACH(factor, factors) product = size_mul(ir, product, *factor);
    return product;
}

/* ---- Lists of sizes ---- */

int list_position(SizeList list, const Size *size) {
    for (int i = 0; i < list.count; i++)
        if (list.items[i] == size) return i;
    return -1;
}

bool list_contains(SizeList list, const Size *size) {
    return list_position(list, size) >= 0;
}

bool list_equals(SizeList left, SizeList right) {
    bool same = left.count == right.count;
    for (int i = 0; same && i < left.count; i++) same = left.items[i] == right.items[i];
    return same;
}

static bool has_all(SizeList list, SizeList sizes) {
    EACH(size, sizes)
        if (!list_contains(list, *size)) return false;
    return true;
}

static SizeList merge_lists(Context *context, SizeList left, SizeList right, bool keep_repeats) {
    if (!left.count) return right;
    if (!right.count) return left;
    if (!keep_repeats && has_all(left, right)) return left;
    if (!keep_repeats && has_all(right, left)) return right;
    SizeList merged = {NEW_ARRAY(context, const Size *, left.count + right.count), 0, 0};
    for (int l = 0, r = 0; l < left.count || r < right.count;) {
        bool from_left =
            r == right.count || (l < left.count && left.items[l]->id <= right.items[r]->id);
        const Size *next = from_left ? left.items[l++] : right.items[r++];
        if (keep_repeats || !merged.count || merged.items[merged.count - 1] != next)
            merged.items[merged.count++] = next;
    }
    return merged;
}

SizeList list_union(Context *context, SizeList left, SizeList right) {
    return merge_lists(context, left, right, false);
}

SizeList list_join(Context *context, SizeList first, SizeList second) {
    SizeList joined = {0};
    EACH(size, first) PUSH(context, joined, *size);
    EACH(size, second) PUSH(context, joined, *size);
    return joined;
}

SizeList list_without(Context *context, SizeList list, SizeList unwanted) {
    int wanted = 0;
    EACH(size, list) wanted += !list_contains(unwanted, *size);
    SizeList rest = {wanted ? NEW_ARRAY(context, const Size *, wanted) : NULL, 0, wanted};
    EACH(size, list)
        if (!list_contains(unwanted, *size)) PUSH(context, rest, *size);
    return rest;
}

SizeList list_slice(SizeList list, int start, int count) {
    return (SizeList){count ? list.items + start : NULL, count, 0};
}
