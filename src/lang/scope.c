/* Names, messages and checks. */
#include "lang/lowering.h"

enum { MOST_NESTING = 500, CALLS_SHOWN = 3 };

/* The lines that follow a message: the excerpt, the nearest calls, and the outermost in full. */
static const char *trace(const Lowering *lowering, const Node *node) {
    Context *context = lowering->context;
    Text text = text_new(context);
    text_add(&text, "%s", source_excerpt(context, lowering->definition->source, node->position));
    for (int depth = 0; lowering->caller; lowering = lowering->caller, depth++) {
        const Source *source = lowering->caller->definition->source;
        int position = lowering->call->position;
        bool is_outermost = !lowering->caller->caller;
        if (depth >= CALLS_SHOWN && !is_outermost) continue;
        text_add(&text, "\n%s: in this call of %s%s", source_place(context, source, position),
                 lowering->call->name,
                 is_outermost ? source_excerpt(context, source, position) : "");
    }
    return text.bytes;
}

static const char *place_of(const Lowering *lowering, const Node *node) {
    return source_place(lowering->context, lowering->definition->source, node->position);
}

void reject(const Lowering *lowering, const Node *node, ow_status status, const char *format, ...) {
    Text message = text_new(lowering->context);
    va_list values;
    va_start(values, format);
    text_add_list(&message, format, values);
    va_end(values);
    if (status != OW_ERR_REQUIRE && status != OW_ERR_INDEX)
        text_add(&message, "%s", comment_advice(lowering->definition->source, node->position));
    raise_error(lowering->context, status, "%s: %s%s", place_of(lowering, node), message.bytes,
                trace(lowering, node));
}

Binding *look_up(const Lowering *lowering, const char *name) {
    return names_find(lowering->scope, name);
}

Binding *bind_name(Lowering *lowering, const char *name) {
    Binding *binding = NEW(lowering->context, Binding);
    names_add(lowering->scope, name, binding);
    return binding;
}

Binding *bind_size(Lowering *lowering, const char *name, const Size *size) {
    Binding *binding = bind_name(lowering, name);
    PUSH(lowering->context, binding->sizes, size);
    return binding;
}

Mark enter_scope(Lowering *lowering, const Node *node) {
    if (++lowering->nesting > MOST_NESTING)
        reject(lowering, node, OW_ERR_SYNTAX,
               "blocks, reductions and calls may together nest at most %d deep", MOST_NESTING);
    return (Mark){lowering->scope->entries.count, lowering->indices.count, lowering->path};
}

void leave_scope(Lowering *lowering, Mark mark) {
    lowering->nesting--;
    names_keep(lowering->scope, mark.names);
    lowering->indices.count = mark.indices;
    lowering->path = mark.path;
}

const char *quote(const Lowering *lowering, const Node *node) {
    return source_quote(lowering->context, lowering->definition->source, node->start, node->end);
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

const void **statement_slot(Lowering *lowering, const void *first, const void *second) {
    intptr_t key[] = {lowering->output->statement_number, (intptr_t)first, (intptr_t)second};
    return table_slot(lowering->context, &lowering->output->seen, key, sizeof key);
}

void add_check(Lowering *lowering, const Node *node, const Expr *fails, const Expr *value,
               Failure failure) {
    Context *context = lowering->context;
    fails = expr_apply(lowering->ir, OP_AND, path_since(lowering, NULL), fails);
    const void **seen = statement_slot(lowering, fails, NULL);
    if (*seen || (fails->kind == EXPR_CONSTANT && !fails->bits)) return;
    *seen = fails;
    const char *rest = trace(lowering, node);
    failure.before = format_text(context, "%s: %s%s", place_of(lowering, node), failure.before,
                                 failure.after ? "" : rest);
    if (failure.after) failure.after = format_text(context, "%s%s", failure.after, rest);
    SizeList loops = list_slice(lowering->indices, 0, lowering->loop_count);
    PUSH(context, lowering->output->checks,
         check_stage(lowering->program, loops, fails, value, failure));
}

void end_statement(Lowering *lowering) {
    Output *output = lowering->output;
    EACH(check, output->checks) PUSH(lowering->context, *lowering->stages, *check);
    output->checks.count = 0;
    output->statement_number = ++output->statement_count;
}
