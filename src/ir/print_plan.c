#include "ir/print.h"

#include <inttypes.h>

/* Constants are the registers that are neither symbols nor computed. */
static const char *register_text(Context *context, const Plan *plan, int position) {
    bool is_constant = position >= plan->symbol_count;
    EACH(step, plan->instructions)
        is_constant &= step->opcode == OPCODE_GUARD || step->target != position;
    EACH(loop, plan->steps) {
        is_constant &= loop->kind != STEP_LOOP || loop->index != position;
        EACH(step, loop->instructions) is_constant &= step->target != position;
    }
    if (is_constant) return format_text(context, "%" PRId64, plan->registers.items[position]);
    return format_text(context, "r%d", position);
}

static const char *registers_text(Context *context, const Plan *plan, IntList registers) {
    Text text = text_new(context);
    EACH(position, registers)
        text_add(&text, "%s%s", text.length ? ", " : "", register_text(context, plan, *position));
    return text.bytes;
}

static void print_instruction(Text *text, const Plan *plan, const Instruction *step) {
    static const char *const relations[] = {"==", "!=", "<", "<="};
    static const char *const operations[] = {
        [SIZE_DIV] = "/",       [SIZE_MOD] = "%", [SIZE_MINIMUM] = "min",
        [SIZE_MAXIMUM] = "max", [SIZE_ADD] = "+", [SIZE_MUL] = "*"};
    const char *right = register_text(text->context, plan, step->right);
    if (step->opcode >= OPCODE_READ) {
        text_line(text, "r%d = %sread %s at byte %s", step->target,
                  step->opcode == OPCODE_READ ? "" : "-", plan->buffers.items[step->left].name,
                  right);
        return;
    }
    const char *left = register_text(text->context, plan, step->left);
    if (step->opcode == OPCODE_GUARD)
        text_line(text, "guard %s %s %s", left, relations[step->relation], right);
    else
        text_line(text, "r%d = %s %s %s", step->target, left, operations[step->kind], right);
}

/* Its buffers, and then its sizes. */
static const char *arguments_text(Context *context, const Plan *plan, const Step *step) {
    Text names = text_new(context);
    EACH(slot, step->buffers)
        text_add(&names, "%s%s", names.length ? ", " : "", plan->buffers.items[*slot].name);
    if (step->kind == STEP_RETURN) return names.bytes;
    return format_text(context, "%s; %s", names.bytes, registers_text(context, plan, step->sizes));
}

static void print_step(Text *text, const Plan *plan, const Step *step, int number) {
    const char *arguments = arguments_text(text->context, plan, step);
    switch (step->kind) {
    case STEP_LAUNCH:
        text_line(text, "launch kernel_%d(%s), %s tasks", number, arguments,
                  register_text(text->context, plan, step->task_count));
        break;
    case STEP_MULTIPLY: text_line(text, "multiply(%s)", arguments); break;
    case STEP_EVALUATE: text_line(text, "evaluate the next stage"); break;
    case STEP_CHECK:
        text_line(text, "%s %s", step->failure.vote ? "break unless" : "check",
                  plan->buffers.items[step->checked].name);
        break;
    case STEP_LOOP:
        text_line(text, "for r%d in 0..%s {", step->index,
                  step->is_endless ? "" : register_text(text->context, plan, step->trips));
        EACH(instruction, step->instructions) print_instruction(text, plan, instruction);
        break;
    case STEP_CALL: text_line(text, "call(%s)", arguments); break;
    case STEP_RETURN: text_line(text, "return %s", arguments); break;
    }
}

void print_plan(Text *text, const Plan *plan) {
    Context *context = text->context;
    text_line(text, "# the first %d registers hold the call's extents, strides and sizes",
              plan->symbol_count - plan->read_count);
    EACH(step, plan->instructions) print_instruction(text, plan, step);
    for (int slot = first_result(plan); slot < plan->buffers.count; slot++) {
        const PlanBuffer *buffer = &plan->buffers.items[slot];
        if (slot < plan->operand_count)
            text_line(text, "result %s: %s[%s]", buffer->name, ow_type_name(buffer->type),
                      registers_text(context, plan, buffer->shape));
        else
            text_line(text, "allocate %s: %s bytes", buffer->name,
                      register_text(context, plan, buffer->bytes));
    }
    int launches = 0;
    EACH(step, plan->steps) {
        print_step(text, plan, step, launches);
        launches += step_computes(step);
        EACH(loop, plan->steps)
            if (loop->kind == STEP_LOOP && step_after(loop) == step + 1) text_line(text, "}");
    }
}
