#include "ir/stages.h"

#include "base/text.h"
#include "ir/bounds.h"

SizeList row_major_strides(Ir *ir, ow_type type, SizeList shape) {
    SizeList strides = {NEW_ARRAY(ir->context, const Size *, shape.count), shape.count, 0};
    const Size *stride = size_constant(ir, type_size(type));
    for (int d = shape.count - 1; d >= 0; d--) {
        strides.items[d] = stride;
        stride = size_mul(ir, stride, shape.items[d]);
    }
    return strides;
}

const Buffer *add_temporary(Program *program, const char *name, ow_type type, SizeList shape) {
    Ir *ir = program->ir;
    Buffer *buffer = NEW(ir->context, Buffer);
    *buffer = (Buffer){.kind = BUFFER_TEMPORARY,
                       .name = format_text(ir->context, "%s#%d", name, program->buffers.count),
                       .type = type,
                       .slot = program->buffers.count,
                       .shape = shape,
                       .strides = row_major_strides(ir, type, shape)};
    PUSH(ir->context, program->buffers, buffer);
    return buffer;
}

const Size *load_offset(Ir *ir, const Expr *load) {
    const Size *offset = size_constant(ir, 0);
    for (int d = 0; d < load->sizes.count; d++)
        offset = size_add(ir, offset,
                          size_mul(ir, load->sizes.items[d], load->buffer->strides.items[d]));
    return offset;
}

SizeList indices_over(Ir *ir, SizeList shape) {
    SizeList indices = {0};
    EACH(extent, shape) PUSH(ir->context, indices, size_index(ir, "i", *extent));
    return indices;
}

SizeList extents_of(Ir *ir, SizeList indices) {
    SizeList extents = {0};
    EACH(index, indices) PUSH(ir->context, extents, index_extent(*index));
    return extents;
}

bool domain_is_empty(Ir *ir, SizeList indices) {
    EACH(index, indices)
        if (size_equals(ir, index_extent(*index), 0)) return true;
    return false;
}

Stage temporary_stage(Program *program, const char *name, SizeList domain, const Expr *value) {
    const Buffer *buffer =
        add_temporary(program, name, value->type, extents_of(program->ir, domain));
    return (Stage){domain, expr_load(program->ir, buffer, domain, NULL), value, NULL};
}

Stage check_stage(Program *program, SizeList loops, const Expr *fails, const Expr *value,
                  Failure failure) {
    Ir *ir = program->ir;
    SizeList used = list_union(ir->context, fails->indices, value->indices);
    const Buffer *outcome = add_temporary(program, "check", OW_I64, (SizeList){0});
    return (Stage){list_without(ir->context, used, loops),
                   expr_load(ir, outcome, (SizeList){0}, NULL), value,
                   duplicate(ir->context, &failure, sizeof failure), fails};
}
