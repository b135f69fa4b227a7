/* What sizes, types, buffers and values are called in a GPU's text. */
#include "backend/gpu/printer.h"

static const char *spell_division(GpuPrinter *printer, const Size *atom, const char *left,
                                  const char *right) {
    bool is_quotient = atom->kind == SIZE_DIV;
    if (atom->left->nonnegative && size_is_constant(atom->right) && atom->right->hint > 0)
        return SPELL(printer, "((%s)(%s) %c %s)", printer->size_type, left, is_quotient ? '/' : '%',
                     right);
    if (atom->right->kind != SIZE_ALIAS || !atom->right->nonnegative)
        return SPELL(printer, "(%s)%s_%s(%s, %s)", printer->size_type,
                     is_quotient ? "divide" : "modulo", printer->signed_type, left, right);
    return SPELL(printer, "%s_%s(%s, %s, %s)", is_quotient ? "quotient" : "residue",
                 atom->left->nonnegative ? printer->size_type : printer->signed_type, left, right,
                 name_inverse(&printer->namer, atom->right));
}

const char *spell_size_operation(SizeNamer *namer, const Size *atom) {
    GpuPrinter *printer = (GpuPrinter *)namer;
    if (atom->kind >= SIZE_ADD) return NULL;
    const char *left = name_size(namer, atom->left);
    const char *right = name_size(namer, atom->right);
    if (atom->kind <= SIZE_MOD) return spell_division(printer, atom, left, right);
    return SPELL(printer, "(%s)%s_%s(%s, %s)", printer->size_type,
                 atom->kind == SIZE_MINIMUM ? "minimum" : "maximum", printer->signed_type, left,
                 right);
}

const char *signed_size(GpuPrinter *printer, const Size *size) {
    return SPELL(printer, "(%s)(%s)", printer->signed_type, name_size(&printer->namer, size));
}

const char *scalar_type(ow_type type) {
    return ow_type_name(type_is_half(type) ? OW_U16 : type);
}

int buffer_number(GpuPrinter *printer, Buffers *list, const Buffer *buffer) {
    for (int i = 0; i < list->count; i++)
        if (list->items[i] == buffer) return i;
    PUSH(printer->context, *list, buffer);
    return list->count - 1;
}

MemorySet memory_bit(GpuPrinter *printer, const Buffer *buffer) {
    if (!buffer || buffer->kind == BUFFER_VARIABLE) return REGISTERS;
    return (MemorySet)2 << buffer_number(printer, &printer->memories, memory_of(buffer)) % 63;
}

const char *new_name(GpuPrinter *printer, const char *prefix) {
    return SPELL(printer, "%s%d", prefix, printer->name_count++);
}

static const void **slot_of(GpuPrinter *printer, int key) {
    return table_slot(printer->context, &printer->by_id, &key, sizeof key);
}

const Named *find_named(GpuPrinter *printer, const Expr *expr) {
    const Named *named = *slot_of(printer, expr->id);
    return named && named->name ? named : NULL;
}

const Named *define_named(GpuPrinter *printer, const Expr *expr, const char *text,
                          MemorySet sources) {
    Named *named = NEW(printer->context, Named);
    *named = (Named){new_name(printer, "a"), sources};
    WRITE(printer, "const %s %s = %s;", scalar_type(expr->type), named->name, text);
    PUSH(printer->context, printer->named, named);
    return *slot_of(printer, expr->id) = named;
}

void forget_named(GpuPrinter *printer, int first, MemorySet stale) {
    for (int i = stale ? 0 : first; i < printer->named.count; i++)
        if (i >= first || (printer->named.items[i]->sources & stale))
            printer->named.items[i]->name = NULL;
    printer->named.count = first;
}

const char *register_name(GpuPrinter *printer, const Expr *place) {
    if (place->buffer)
        return SPELL(printer, "variable%d",
                     buffer_number(printer, &printer->variables, place->buffer));
    const void **name = slot_of(printer, ~place->id);
    return *name ? *name : (*name = new_name(printer, "total"));
}
