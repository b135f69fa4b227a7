/* Variables, which stay in registers. One that moves with the vector's index has a value for each
 * lane. Of the others, an integer or a bool is a scalar, and a float fills a vector. */
#include "backend/cpu/emitter.h"

static const char *declare_variable(Emitter *emitter, const char *type, const char *name) {
    const char *declaration = FORMAT(emitter, "%s %s = {0};", type, name);
    EACH(known, emitter->variables)
        if (same_text(*known, declaration)) return name;
    PUSH(emitter->context, emitter->variables, declaration);
    return name;
}

const char *scalar_variable(Emitter *emitter, const Buffer *variable) {
    return declare_variable(emitter, ow_type_name(stored_type(variable->type)),
                            FORMAT(emitter, "variable%d", variable->slot));
}

/* A new value that is shaped like it. A mask is as wide as the loop's narrowest lanes. */
static Value like_variable(Emitter *emitter, const Expr *place) {
    int width = place->type == OW_BOOL ? emitter->vector_bytes / emitter->vector->least_lanes
                                       : type_size(place->type);
    return new_value(emitter, place->type, width, !varies(emitter, place));
}

static const char *variable_part(Emitter *emitter, const Expr *place, Value like, int part) {
    return declare_variable(emitter, vector_type(like),
                            FORMAT(emitter, "variable%d_%d", place->buffer->slot, part));
}

Value read_variable(Emitter *emitter, const Expr *read) {
    Value value = like_variable(emitter, read);
    for (int part = 0; part == 0 || part < value.parts; part++)
        define_part(emitter, value, part, variable_part(emitter, read, value, part));
    return value;
}

void store_variable(Emitter *emitter, const Expr *place, const Expr *stored) {
    if (!type_is_float(place->type) && !varies(emitter, place)) {
        const char *scalar = emit_scalar(emitter, stored);
        LINE(emitter, "%s = %s;", scalar_variable(emitter, place->buffer), scalar);
        return;
    }
    Value like = like_variable(emitter, place), value = emit_expr(emitter, stored);
    if (value.type == OW_BOOL) value = resize_mask(emitter, value, like.width);
    for (int part = 0; part == 0 || part < like.parts; part++)
        LINE(emitter, "%s = %s;", variable_part(emitter, place, like, part),
             part_name(emitter, value, part));
}
