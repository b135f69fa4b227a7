#include "ir/print.h"

#include <inttypes.h>

typedef struct Printer {
    Text *text;
    SizeNamer namer;
} Printer;

static const char *size_text(Printer *printer, const Size *size) {
    return name_size(&printer->namer, size);
}

static const char *sizes_text(Printer *printer, SizeList sizes, bool as_ranges) {
    Text text = text_new(printer->text->context);
    EACH(size, sizes) {
        text_add(&text, "%s%s", size == sizes.items ? "" : ", ", size_text(printer, *size));
        if (as_ranges) text_add(&text, " in 0..%s", size_text(printer, index_extent(*size)));
    }
    return text.bytes;
}

static const char *range_text(Printer *printer, const Size *index) {
    return sizes_text(printer, (SizeList){&index, 1, 0}, true);
}

static const char *expr_text(Printer *printer, const Expr *expr);

static void add_operands(Printer *printer, Text *text, const char *name, const Expr *expr) {
    text_add(text, "%s(", name);
    for (int i = 0; i < 3 && expr->operands[i]; i++)
        text_add(text, "%s%s", i ? ", " : "", expr_text(printer, expr->operands[i]));
    text_add(text, ")");
}

static void add_application(Printer *printer, Text *text, const Expr *expr) {
    const char *name = operation_name(expr->op);
    if (operation_is_unary(expr->op) || expr->op == OP_MIN || expr->op == OP_MAX ||
        expr->op == OP_POW) {
        add_operands(printer, text, name, expr);
        return;
    }
    text_add(text, "(%s %s ", expr_text(printer, expr->operands[0]), name);
    text_add(text, "%s)", expr_text(printer, expr->operands[1]));
}

static const char *expr_text(Printer *printer, const Expr *expr) {
    Text text = text_new(printer->text->context);
    const char *sizes = sizes_text(printer, expr->sizes, expr->kind == EXPR_REDUCE);
    switch (expr->kind) {
    case EXPR_CONSTANT:
        text_add(&text, "%s", describe_number((Number){expr->type, expr->bits}).text);
        break;
    case EXPR_SIZE: text_add(&text, "%s(%s)", ow_type_name(expr->type), sizes); break;
    case EXPR_LOAD: text_add(&text, "%s[%s]", expr->buffer->name, sizes); break;
    case EXPR_READ: text_add(&text, "%s@(%s)", expr->buffer->name, sizes); break;
    case EXPR_CAST: add_operands(printer, &text, ow_type_name(expr->type), expr); break;
    case EXPR_APPLY: add_application(printer, &text, expr); break;
    case EXPR_SELECT: add_operands(printer, &text, "where", expr); break;
    case EXPR_PICK:
        add_operands(printer, &text, format_text(text.context, "pick %s", sizes), expr);
        break;
    case EXPR_REDUCE:
        text_add(&text, "reduce(%s over %s: %s)", operation_name(expr->op), sizes,
                 expr_text(printer, expr->operands[0]));
        break;
    case EXPR_ACCUMULATOR: text_add(&text, "accumulator"); break;
    }
    if (expr->inside) text_add(&text, "{if %s >= 0}", size_text(printer, expr->inside));
    return text.bytes;
}

static void print_stage(Printer *printer, const Stage *stage) {
    const char *kind = stage->failure ? "check" : stage->target ? "stage" : "loop";
    text_line(printer->text, "%s(%s) {", kind, sizes_text(printer, stage->domain, true));
    EACH(inner, stage->body) print_stage(printer, inner);
    if (stage->target) {
        const char *target = expr_text(printer, stage->target);
        const char *value = expr_text(printer, stage->value);
        text_line(printer->text, "%s = %s%s%s", target, value, stage->condition ? " if " : "",
                  stage->condition ? expr_text(printer, stage->condition) : "");
    }
    text_line(printer->text, "}");
}

void print_stages(Text *text, const Program *program) {
    Printer printer = {text, {.context = text->context}};
    EACH(slot, program->buffers) {
        const Buffer *buffer = *slot;
        if (!buffer) continue;
        text_line(text, "%s %s: %s[%s]", buffer->kind == BUFFER_OPERAND ? "operand" : "temporary",
                  buffer->name, ow_type_name(buffer->type),
                  sizes_text(&printer, buffer->shape, false));
    }
    EACH(stage, program->stages) {
        printer.namer.indices = (SizeList){0};
        print_stage(&printer, stage);
    }
}

static void print_head(Printer *printer, const Stmt *stmt) {
    Text *text = printer->text;
    const char *range = stmt->index ? range_text(printer, stmt->index) : "";
    const char *ranges = sizes_text(printer, stmt->indices, true);
    const char *place = stmt->place ? expr_text(printer, stmt->place) : "";
    const char *value = stmt->value ? expr_text(printer, stmt->value) : "";
    const char *size = stmt->size ? size_text(printer, stmt->size) : "";
    const char *streams = stmt->streams ? " streaming" : "";
    switch (stmt->kind) {
    case STMT_LOOP: text_line(text, "for %s step %s {", range, size); break;
    case STMT_VECTOR:
        text_line(text, "vector(%d)%s%s %s {", stmt->lanes, stmt->aligns ? " aligned" : "", streams,
                  range);
        break;
    case STMT_GRID:
        if (stmt->from) {
            const char *from = size_text(printer, stmt->from);
            text_line(text, "for (%s) points %s..%s {", ranges, from, size_text(printer, stmt->to));
        } else {
            text_line(text, "parallel (%s) {", ranges);
        }
        break;
    case STMT_STORE: text_line(text, "%s =%s %s", place, streams, value); break;
    case STMT_WINDOW: text_line(text, "window%s of %s bytes to %s {", streams, size, place); break;
    case STMT_TRANSPOSE:
        text_line(text, "transpose%s%s %s: %s from %s into %s, pitch %s",
                  stmt->packed ? " packed" : "", streams, range, size, place, stmt->local->name,
                  size_text(printer, stmt->pitch));
        break;

    case STMT_INTERLEAVE:
        text_line(text, "interleave%s %s: %s from %s into %s", streams, range, size, place,
                  expr_text(printer, stmt->target));
        break;
    case STMT_PREFETCH: text_line(text, "prefetch %s bytes from %s", size, place); break;
    case STMT_REDUCE: text_line(text, "reduce %s {", operation_name(stmt->op)); break;
    case STMT_ACCUMULATE: text_line(text, "accumulate %s", value); break;
    }
}

static void print_block(Printer *printer, Block block) {
    EACH(stmt, block) {
        print_head(printer, *stmt);
        print_block(printer, (*stmt)->body);
        if ((*stmt)->body.count) text_line(printer->text, "}");
    }
}

void print_kernel(Text *text, const Kernel *kernel) {
    Printer printer = {text, {.context = text->context}};
    text_line(text, "kernel, %d bytes of scratch {", kernel->scratch_bytes);
    print_block(&printer, kernel->body);
    for (int i = 0; i < printer.namer.aliases.count; i++)
        text_line(text, "# s%d is %" PRId64 " in this call", i,
                  printer.namer.aliases.items[i]->hint);
    text_line(text, "}");
}

/* Constants are the registers that are neither symbols nor computed. */
static const char *register_text(Context *context, const Plan *plan, int position) {
    bool is_constant = position >= plan->symbol_count;
    EACH(step, plan->instructions) is_constant &= step->target != position;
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
    const char *left = register_text(text->context, plan, step->left);
    const char *right = register_text(text->context, plan, step->right);
    if (step->target < 0)
        text_line(text, "guard %s %s %s", left, relations[step->relation], right);
    else
        text_line(text, "r%d = %s %s %s", step->target, left, operations[step->kind], right);
}

static void print_launch(Text *text, const Plan *plan, const Step *step, int number) {
    Context *context = text->context;
    Text names = text_new(context);
    EACH(slot, step->buffers)
        text_add(&names, "%s%s", names.length ? ", " : "", plan->buffers.items[*slot].name);
    text_line(text, "launch kernel_%d(%s; %s), %s tasks", number, names.bytes,
              registers_text(context, plan, step->sizes),
              register_text(context, plan, step->task_count));
}

void print_plan(Text *text, const Plan *plan) {
    Context *context = text->context;
    text_line(text, "# the first %d registers hold the call's extents, strides and sizes",
              plan->symbol_count);
    EACH(step, plan->instructions) print_instruction(text, plan, step);
    for (int slot = plan->operand_count - plan->result_count; slot < plan->buffers.count; slot++) {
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
        if (step->kind == STEP_LAUNCH) print_launch(text, plan, step, launches++);
        if (step->kind == STEP_EVALUATE) text_line(text, "evaluate the next stage");
        if (step->kind == STEP_CHECK)
            text_line(text, "check %s", plan->buffers.items[step->checked].name);
    }
}
