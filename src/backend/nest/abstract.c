#include "backend/nest/nest.h"

#include <stdlib.h>

const Size *as_argument(Ir *ir, const Size *size) {
    return size_is_constant(size) ? size : size_alias(ir, size);
}

static const Size *abstract_size(Ir *ir, const Size *size, const Buffer *buffer, Table *known);

static const Size *abstract_atom(Ir *ir, const Size *atom, Table *known) {
    if (atom->kind == SIZE_INDEX) return atom;
    const void **done = table_slot(ir->context, known, &atom->id, sizeof atom->id);
    if (*done) return *done;
    const Size *left = abstract_size(ir, atom->left, NULL, known);
    bool divides = (atom->kind == SIZE_DIV || atom->kind == SIZE_MOD) && !size_varies(atom->right);
    return *done = size_atom(ir, atom->kind, left,
                             divides ? as_argument(ir, atom->right)
                                     : abstract_size(ir, atom->right, NULL, known));
}

/* `buffer` is NULL unless the part is of an offset. The accesses to one buffer share their strides,
 * and offsets that differ by a literal share an argument, so that a window takes few registers. */
static const Size *abstract_coefficient(Ir *ir, SizePart part, const Buffer *buffer, Table *known) {
    static const int64_t steps[] = {1, -1, 2};
    int element_bytes = buffer ? type_size(buffer->type) : 0;
    for (int i = 0; element_bytes && part.variable->kind == SIZE_INDEX && i < COUNT_OF(steps); i++)
        if (guard_equals(ir, part.coefficient, steps[i] * element_bytes))
            return size_constant(ir, steps[i] * element_bytes);
    const Size *size = part.coefficient, *symbolic = size;
    if (size_is_constant(size) || (ir->is_general && (!buffer || buffer->kind != BUFFER_TEMPORARY)))
        return as_argument(ir, size);
    EACH(term, size->terms)
        if (!term->factors.count && !size_varies(part.variable) && !ir->is_general &&
            term->coefficient > -NO_LIMIT && term->coefficient < NO_LIMIT)
            symbolic = size_sub(ir, size, size_from_term(ir, *term));
    int key[] = {buffer ? buffer->slot : -1, symbolic->id, size_varies(part.variable)};
    const void **first = table_slot(ir->context, known, key, sizeof key);
    if (!*first) *first = size_alias(ir, size);
    const Size *alias = *first;
    return size_add(ir, alias, size_sub(ir, size, alias->left));
}

static int compare_parts(const void *left, const void *right) {
    return ((const SizePart *)left)->variable->id - ((const SizePart *)right)->variable->id;
}

/* Aliases are made in the order of the dimensions, so equal classes give equal text. */
static const Size *abstract_size(Ir *ir, const Size *size, const Buffer *buffer, Table *known) {
    const Size *sum = size_constant(ir, 0);
    SizeParts parts = size_parts(ir, size);
    if (parts.count) qsort(parts.items, (size_t)parts.count, sizeof(SizePart), compare_parts);
    EACH(part, parts) {
        const Size *product = abstract_coefficient(ir, *part, buffer, known);
        EACH(factor, part->variable->terms.items[0].factors)
            product = size_mul(ir, product, abstract_atom(ir, *factor, known));
        sum = size_add(ir, sum, product);
    }
    return sum;
}

static const Size *abstract_use(Ir *ir, const Size *size, const Expr *user, void *known) {
    bool is_offset = user->kind == EXPR_READ && size != user->inside;
    return abstract_size(ir, size, is_offset ? user->buffer : NULL, known);
}

void parameterize_extents(Nest *nest, const Size *literal) {
    Ir *ir = nest->ir;
    SizeList renewed = {0};
    EACH(dim, nest->dims) {
        const Size *extent = index_extent(*dim);
        extent =
            *dim == literal ? size_constant(ir, guard_value(ir, extent)) : as_argument(ir, extent);
        PUSH(ir->context, renewed, size_ruled_index(ir, (*dim)->name, extent, (*dim)->rule));
    }
    exprs_rename(ir, stage_roots(ir->context, nest_stages(nest)), (Renaming){nest->dims, renewed});
    nest->dims = renewed;
}

void parameterize_strides(Nest *nest) {
    nest_change_sizes(nest, abstract_use, &(Table){0});
}
