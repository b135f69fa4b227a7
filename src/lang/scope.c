#include "lang/lowering.h"

Binding *look_up(const Lowering *lowering, const char *name) {
    for (int i = lowering->scope.count - 1; i >= 0; i--)
        if (same_text(lowering->scope.items[i]->name, name)) return lowering->scope.items[i];
    return NULL;
}

Binding *bind_name(Lowering *lowering, const char *name) {
    Binding *binding = NEW(lowering->context, Binding);
    binding->name = name;
    PUSH(lowering->context, lowering->scope, binding);
    return binding;
}

Binding *bind_size(Lowering *lowering, const char *name, const Size *size) {
    Binding *binding = bind_name(lowering, name);
    PUSH(lowering->context, binding->sizes, size);
    return binding;
}

const char *quote(const Lowering *lowering, const Node *node) {
    enum { LONGEST = 80 };
    int length = node->end - node->start;
    return format_text(lowering->context, "%.*s%s", length < LONGEST ? length : LONGEST,
                       lowering->definition->source->text + node->start,
                       length > LONGEST ? "..." : "");
}

const char *show_shape(const Lowering *lowering, ow_type type, SizeList shape) {
    int64_t extents[OW_MAX_RANK];
    int rank = shape.count < OW_MAX_RANK ? shape.count : OW_MAX_RANK;
    for (int d = 0; d < rank; d++) extents[d] = shape.items[d]->hint;
    return format_text(lowering->context, "%s", describe_shape(type, rank, extents).text);
}

ow_type named_type(const Lowering *lowering, const char *name) {
    ow_type type = type_named(name);
    return type != OW_AUTO ? type : look_up(lowering, name)->type;
}

void add_check(Lowering *lowering, const Node *node, const Expr *fails, const Expr *value,
               Failure failure) {
    Context *context = lowering->context;
    const Source *source = lowering->definition->source;
    const char *place = source_place(context, source, node->position);
    const char *excerpt = source_excerpt(context, source, node->position);
    failure.before =
        format_text(context, "%s: %s%s", place, failure.before, failure.after ? "" : excerpt);
    if (failure.after) failure.after = format_text(context, "%s%s", failure.after, excerpt);
    PUSH(context, lowering->program->stages,
         check_stage(lowering->program, (SizeList){0}, fails, value, failure));
}
