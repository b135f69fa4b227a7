/* The inputs, outputs and sizes of a welded program. */
#include "onnx/infer/apply.h"
#include "onnx/infer/support.h"
#include "onnx/lower/parts.h"

/* Primes, so that nothing is equal to one or a multiple of one by chance. Then round ones, for a
 * model that halves its images and doubles them again. Then a second of sound. */
static const int64_t usual_sizes[] = {131, 37, 11, 256, 64, 16411};
enum { USUAL_BATCH = 5, ODD_SPACING = 6, ROUND_SPACING = 64 };

void start_weld(Weld *weld, Symbols *symbols, Trace *trace) {
    symbols->ir.is_general = true;
    weld->welding = (Welding){NEW(weld->context, Program), weld->subject.generated};
    weld->welding.program->ir = &symbols->ir;
    weld->trace = trace;
    *trace = (Trace){.symbols = symbols, .welding = &weld->welding};
    enter_trace(trace, weld->context, NULL);
}

static int64_t example_for(const Weld *weld, Dimension dimension, bool is_batch) {
    if (!weld->example) return dimension.extent;
    int64_t example = is_batch ? USUAL_BATCH : weld->example;
    for (int i = 0; i < weld->size_symbols.count; i++) {
        if (weld->size_symbols.items[i]->hint != example) continue;
        example += example % 2 ? ODD_SPACING : ROUND_SPACING;
        i = -1;
    }
    return example;
}

static const Size *extent_of_input(Weld *weld, int position, int d) {
    const Shaped *input = &weld->subject.inputs[position];
    Dimension dimension = input->shape[d];
    Ir *ir = weld->trace->ir;
    if (!dimension.name) return size_constant(ir, dimension.extent);
    EACH(symbol, weld->size_symbols) {
        if (!same_text((*symbol)->name, dimension.name)) continue;
        PUSH(weld->context, weld->ties,
             (Tie){weld->sizes.items[(*symbol)->slot], {NULL, position, d}});
        return *symbol;
    }
    const char *name = format_text(weld->context, "%s", dimension.name);
    const Size *symbol = size_symbol(ir, name, weld->sizes.count,
                                     example_for(weld, dimension, d == 0 && input->rank > 1), true);
    PUSH(weld->context, weld->sizes, (FreeSize){name, position, d});
    PUSH(weld->context, weld->size_symbols, symbol);
    return symbol;
}

SizeList shape_of_input(Weld *weld, int position) {
    SizeList shape = {0};
    for (int d = 0; d < weld->subject.inputs[position].rank; d++)
        PUSH(weld->context, shape, extent_of_input(weld, position, d));
    return shape;
}

Array *add_input(Weld *weld, int position) {
    const Shaped *input = &weld->subject.inputs[position];
    Array *array = bare_array(weld->trace, input->type, shape_of_input(weld, position));
    Buffer *buffer = add_operand(weld->welding.program, "", input->type, array->shape);
    buffer->name = input->name;
    PUSH(weld->context, weld->input_buffers, buffer);
    array->formula = whole_buffer(weld->trace->ir, buffer);
    return array;
}

void add_output(Weld *weld, const char *name, Array *array) {
    Buffer *buffer = add_operand(weld->welding.program, "", array->type, array->shape);
    buffer->name = name;
    PUSH(weld->context, weld->outputs, buffer);
    copy_formula(weld->welding.program, whole_buffer(weld->trace->ir, buffer),
                 formula_of(weld->trace, array));
}

static void order_buffers(Weld *weld) {
    Program *program = weld->welding.program;
    BufferList order = {0};
    EACH(buffer, weld->input_buffers) PUSH(weld->context, order, *buffer);
    EACH(buffer, weld->welding.constant_buffers) PUSH(weld->context, order, *buffer);
    EACH(buffer, weld->outputs) PUSH(weld->context, order, *buffer);
    program->symbol_count = weld->sizes.count;
    program->operand_count = order.count;
    program->result_count = weld->outputs.count;
    EACH(buffer, program->buffers)
        if ((*buffer)->kind != BUFFER_OPERAND) PUSH(weld->context, order, *buffer);
    for (int slot = 0; slot < order.count; slot++)
        (program->buffers.items[slot] = order.items[slot])->slot = slot;
}

static void weld_subject(Context *context, void *state) {
    Weld *weld = state;
    weld->context = context;
    (weld->subject.graph ? weld_graph : weld_operator)(weld);
    order_buffers(weld);
}

static ow_status attempt(Context *context, Subject subject, int64_t example, Weld *weld) {
    release_weld(weld);
    *weld = (Weld){.subject = subject, .example = example};
    ow_status status = context_run(context->arena, context->error, weld_subject, weld);
    weld->context = context;
    if (!weld->trace) return status;
    weld->trace->context = weld->trace->ir->context = context;
    weld->gave_up = weld->trace->gave_up;
    return weld->failed ? blame_node(weld->failed, status, context->error) : status;
}

void weld_at_given_sizes(Context *context, Subject subject, Weld *weld) {
    raise_unless_ok(context, attempt(context, subject, 0, weld));
}

void weld_at_usual_sizes(Context *context, Subject subject, Weld *weld) {
    ow_status status = OW_OK;
    for (int i = 0; i < COUNT_OF(usual_sizes); i++) {
        status = attempt(context, subject, usual_sizes[i], weld);
        bool is_about_sizes =
            status == OW_ERR_SHAPE || status == OW_ERR_INDEX || status == OW_ERR_REQUIRE;
        if (!is_about_sizes || !weld->sizes.count) break;
    }
    raise_unless_ok(context, status);
}

void release_weld(Weld *weld) {
    if (weld->trace) release_made(weld->trace);
    weld->trace = NULL;
    end_run(&weld->evaluator);
}
