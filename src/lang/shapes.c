/* Gives the names in an operator's signature their values for one call. */
#include "lang/lowering.h"

#include <inttypes.h>

typedef struct Symbols {
    const int64_t *values;
    int count;
} Symbols;

static SizeList take_symbols(Lowering *lowering, Symbols *symbols, const char *name, int count,
                             bool nonnegative) {
    SizeList taken = {0};
    for (int d = 0; d < count; d++, symbols->count++)
        PUSH(lowering->context, taken,
             size_symbol(lowering->ir, format_text(lowering->context, "%s[%d]", name, d),
                         symbols->count, symbols->values[symbols->count], nonnegative));
    return taken;
}

static void bind_size_parameter(Lowering *lowering, const Operand *operand, int rank,
                                Symbols *symbols) {
    const char *name = operand->name->name;
    if (operand->kind == OW_PARAMETER_SIZES) {
        bind_name(lowering, name)->sizes = take_symbols(lowering, symbols, name, rank, true);
        return;
    }
    int slot = symbols->count++;
    bind_size(lowering, name,
              size_symbol(lowering->ir, name, slot, symbols->values[slot],
                          operand->kind == OW_PARAMETER_SIZE));
}

static Buffer *new_operand_buffer(Lowering *lowering, int slot, OperandClass class,
                                  Symbols *symbols) {
    Context *context = lowering->context;
    const char *name = lowering->definition->operands.items[slot].name->name;
    Buffer *buffer = NEW(context, Buffer);
    *buffer = (Buffer){.kind = BUFFER_OPERAND, .name = name, .type = class.type, .slot = slot};
    buffer->shape =
        take_symbols(lowering, symbols, format_text(context, "%s.shape", name), class.rank, true);
    buffer->strides = take_symbols(lowering, symbols, format_text(context, "%s.strides", name),
                                   class.rank, false);
    return buffer;
}

static const char *show_operand(Lowering *lowering, const Buffer *buffer) {
    return format_text(lowering->context, "%s is %s", buffer->name,
                       show_shape(lowering, buffer->type, buffer->shape));
}

static bool is_parameter(const Lowering *lowering, const char *name) {
    EACH(operand, lowering->definition->operands)
        if (same_text(operand->name->name, name)) return true;
    return false;
}

/* NumPy's rule: align at the end; extents agree, or one of them is 1. */
static bool widen_run(Lowering *lowering, SizeList *run, SizeList other) {
    Ir *ir = lowering->ir;
    SizeList longer = other.count > run->count ? other : *run;
    SizeList shorter = other.count > run->count ? *run : other;
    SizeList wide = {0};
    for (int d = 0, s = shorter.count - longer.count; d < longer.count; d++, s++) {
        const Size *extent = longer.items[d];
        if (s >= 0 && !size_holds(ir, extent, IS_EQUAL, shorter.items[s]) &&
            !size_equals(ir, shorter.items[s], 1)) {
            if (!size_equals(ir, extent, 1)) return false;
            extent = shorter.items[s];
        }
        PUSH(lowering->context, wide, extent);
    }
    *run = wide;
    return true;
}

static void bind_item(Lowering *lowering, const Node *item, const Buffer *buffer,
                      SizeList extents) {
    if ((item->kind != NODE_NAME && item->kind != NODE_RUN) || is_parameter(lowering, item->name))
        return;
    Binding *binding = look_up(lowering, item->name);
    if (!binding) {
        binding = bind_name(lowering, item->name);
        binding->sizes = extents;
        binding->type = buffer->type;
        binding->origin = show_operand(lowering, buffer);
    } else if (item->kind == NODE_RUN && !widen_run(lowering, &binding->sizes, extents)) {
        REJECT(lowering, item, OW_ERR_SHAPE, "the shapes do not broadcast: %s, and %s",
               binding->origin, show_operand(lowering, buffer));
    }
}

static void bind_shape(Lowering *lowering, const Operand *operand, const Buffer *buffer,
                       IntList lengths) {
    for (int i = 0, first = 0; i < lengths.count; first += lengths.items[i++])
        bind_item(lowering, operand->shape.items[i], buffer,
                  list_slice(buffer->shape, first, lengths.items[i]));
}

static void check_extent(Lowering *lowering, const Node *item, const Buffer *buffer,
                         int dimension) {
    const Size *wanted = lower_size(lowering, item);
    if (size_holds(lowering->ir, buffer->shape.items[dimension], IS_EQUAL, wanted)) return;
    const char *origin = item->kind == NODE_NAME ? look_up(lowering, item->name)->origin : NULL;
    const char *reason =
        origin ? format_text(lowering->context, " (%s, as %s)", item->name, origin) : "";
    REJECT(lowering, item, OW_ERR_SHAPE, "%s, but its dimension %d must be %" PRId64 "%s",
           show_operand(lowering, buffer), dimension, wanted->hint, reason);
}

/* The parameter as the operator sees it: with each run at its full extents. */
static View *stretch_parameter(Lowering *lowering, const Operand *operand, const Buffer *buffer,
                               IntList lengths) {
    Ir *ir = lowering->ir;
    View *view = NEW(lowering->context, View);
    int *picks = NEW_ARRAY(lowering->context, int, buffer->shape.count);
    *view = (View){buffer->type,
                   lower_sizes(lowering, operand->shape, 0),
                   segments_of(lowering, operand->shape, 0),
                   NULL,
                   view_of(lowering, buffer),
                   picks};
    bool grows = view->shape.count != buffer->shape.count;
    for (int i = 0, d = 0, end = 0; i < lengths.count; i++) {
        const Node *item = operand->shape.items[i];
        if (item->kind != NODE_RUN) check_extent(lowering, item, buffer, d);
        end += view->segments.items[i];
        for (int pick = end - lengths.items[i]; pick < end; pick++, d++) {
            bool same = size_holds(ir, buffer->shape.items[d], IS_EQUAL, view->shape.items[pick]);
            if (!same && !size_equals(ir, buffer->shape.items[d], 1))
                REJECT(lowering, item, OW_ERR_SHAPE, "%s, which does not broadcast to %s",
                       show_operand(lowering, buffer), show_shape(lowering, OW_AUTO, view->shape));
            picks[d] = same ? pick : -1;
            grows |= !same;
        }
    }
    if (grows && operand->kind == OW_PARAMETER_MUTABLE)
        REJECT(lowering, operand->name, OW_ERR_SHAPE, "%s and is written, so it cannot grow to %s",
               show_operand(lowering, buffer), show_shape(lowering, OW_AUTO, view->shape));
    if (grows) check_shape(lowering, operand->name, buffer->type, view->shape);
    return view;
}

static View *shape_result(Lowering *lowering, const Operand *operand, Buffer *buffer,
                          bool is_given) {
    SizeList shape = lower_sizes(lowering, operand->shape, 0);
    check_shape(lowering, operand->name, buffer->type, shape);
    bool fits = shape.count == buffer->shape.count;
    for (int d = 0; is_given && fits && d < shape.count; d++)
        fits = size_holds(lowering->ir, shape.items[d], IS_EQUAL, buffer->shape.items[d]);
    if (is_given && !fits)
        REJECT(lowering, operand->name, OW_ERR_SHAPE, "the result %s is %s, but its output is %s",
               buffer->name, show_shape(lowering, buffer->type, shape),
               show_shape(lowering, buffer->type, buffer->shape));
    buffer->shape = shape;
    if (!is_given) buffer->strides = row_major_strides(lowering->ir, buffer->type, shape);
    View *view = view_of(lowering, buffer);
    view->segments = segments_of(lowering, operand->shape, 0);
    return view;
}

static void bind_tensors(Lowering *lowering, const Signature *signature, Buffer *const *buffers) {
    const Definition *definition = lowering->definition;
    const Operand *operands = definition->operands.items;
    IntList *lengths = measure_runs(lowering, (const Buffer *const *)buffers);
    for (int i = 0; i < definition->parameter_count; i++)
        if (buffers[i]) bind_shape(lowering, &operands[i], buffers[i], lengths[i]);
    for (int i = 0; i < definition->operands.count; i++) {
        if (!buffers[i]) continue;
        bool is_input = i < definition->parameter_count;
        const View *view =
            is_input
                ? stretch_parameter(lowering, &operands[i], buffers[i], lengths[i])
                : shape_result(lowering, &operands[i], buffers[i], signature->operands[i].is_given);
        Binding *binding = bind_name(lowering, buffers[i]->name);
        binding->view = view;
        binding->is_written = is_input;
    }
}

void bind_operands(Lowering *lowering, const Signature *signature, const int64_t *values) {
    const Definition *definition = lowering->definition;
    for (int i = 0; i < definition->type_variables.count; i++)
        bind_name(lowering, definition->type_variables.items[i].name->name)->type =
            signature->types[i];
    Symbols symbols = {values, 0};
    Buffer *buffers[OW_MAX_OPERANDS] = {0};
    for (int i = 0; i < definition->operands.count; i++) {
        const Operand *operand = &definition->operands.items[i];
        if (operand_has_memory(operand))
            buffers[i] = new_operand_buffer(lowering, i, signature->operands[i], &symbols);
        else
            bind_size_parameter(lowering, operand, signature->operands[i].rank, &symbols);
        PUSH(lowering->context, lowering->program->buffers, buffers[i]);
    }
    lowering->program->symbol_count = symbols.count;
    bind_tensors(lowering, signature, buffers);
}
