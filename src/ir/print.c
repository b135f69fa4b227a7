#include "ir/print.h"

#include "ir/span.h"

#include <inttypes.h>
#include <string.h>

typedef struct Printer {
    Text *text;
    SizeNamer namer;
    Table lengthy; /* names of the long expressions that have been printed */
    int name_count;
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
        operation_is_function(expr->op)) {
        add_operands(printer, text, name, expr);
        return;
    }
    text_add(text, "(%s %s ", expr_text(printer, expr->operands[0]), name);
    text_add(text, "%s)", expr_text(printer, expr->operands[1]));
}

static const char *spell_out(Printer *printer, const Expr *expr) {
    Text text = text_new(printer->text->context);
    const char *sizes =
        sizes_text(printer, expr->sizes, expr->kind == EXPR_REDUCE || expr->kind == EXPR_BLOCK_SUM);
    switch (expr->kind) {
    case EXPR_CONSTANT:
        if (is_undefined(expr)) return "undefined";
        text_add(&text, "%s", describe_number((Number){expr->type, expr->bits}).text);
        break;
    case EXPR_SIZE: text_add(&text, "%s(%s)", ow_type_name(expr->type), sizes); break;
    case EXPR_LOAD: text_add(&text, "%s[%s]", expr->buffer->name, sizes); break;
    case EXPR_READ: text_add(&text, "%s@(%s)", expr->buffer->name, sizes); break;
    case EXPR_CAST: add_operands(printer, &text, ow_type_name(expr->type), expr); break;
    case EXPR_BITCAST:
        add_operands(printer, &text,
                     format_text(text.context, "bitcast_%s", ow_type_name(expr->type)), expr);
        break;
    case EXPR_APPLY: add_application(printer, &text, expr); break;
    case EXPR_SELECT: add_operands(printer, &text, expr->bits ? "mask" : "where", expr); break;
    case EXPR_PICK:
        add_operands(printer, &text, format_text(text.context, "pick %s", sizes), expr);
        break;
    case EXPR_RANK: text_add(&text, "rank(%s)", sizes); break;
    case EXPR_REDUCE:
        if (expr->operands[1])
            sizes =
                format_text(text.context, "%s if %s", sizes, expr_text(printer, expr->operands[1]));
        text_add(&text, "reduce(%s over %s: %s)", operation_name(expr->op), sizes,
                 expr_text(printer, expr->operands[0]));
        break;
    case EXPR_DOT: add_operands(printer, &text, "dot", expr); break;
    case EXPR_PAIR: add_operands(printer, &text, "pair", expr); break;
    case EXPR_BLOCK_SUM:
        add_operands(printer, &text, format_text(text.context, "block over %s", sizes), expr);
        break;
    case EXPR_ACCUMULATOR:
        text_add(&text, "accumulator%d(%s)", (int)expr->bits, operation_name(expr->op));
        break;
    }
    if (expr->inside) text_add(&text, "{if %s >= 0}", size_text(printer, expr->inside));
    return text.bytes;
}

/* A long part gets a line and a name of its own, as it may be used again and again. */
static const char *expr_text(Printer *printer, const Expr *expr) {
    enum { LONGEST = 200 };
    Context *context = printer->text->context;
    const void **name = table_slot(context, &printer->lengthy, &expr->id, sizeof expr->id);
    if (*name) return *name;
    const char *text = spell_out(printer, expr);
    if (strlen(text) <= LONGEST) return text;
    *name = format_text(context, "e%d", printer->name_count++);
    text_line(printer->text, "let %s = %s", (const char *)*name, text);
    return *name;
}

static const char *condition_text(Printer *printer, const Expr *condition) {
    return condition ? format_text(printer->text->context, " if %s", expr_text(printer, condition))
                     : "";
}

static void print_store(Printer *printer, const Stage *stage) {
    if (stage_vote(stage)) {
        text_line(printer->text, "go on%s", condition_text(printer, stage->condition));
        return;
    }
    const char *target = expr_text(printer, stage->target);
    const char *value = expr_text(printer, stage->value);
    text_line(printer->text, "%s %s %s%s", target, stage_accumulates(stage) ? "takes" : "=", value,
              condition_text(printer, stage->condition));
}

static void print_stage(Printer *printer, const Stage *stage) {
    const char *kind = stage_vote(stage) ? "vote"
                       : stage->failure  ? "check"
                       : stage->target   ? "stage"
                                         : "loop";
    text_line(printer->text, "%s(%s) {", kind, sizes_text(printer, stage->domain, true));
    EACH(inner, stage->body) print_stage(printer, inner);
    if (stage->target) print_store(printer, stage);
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
        printer.lengthy = (Table){0};
        print_stage(&printer, stage);
    }
}

static void print_sweep(Printer *printer, const Sweep *sweep, SizeList shared) {
    Text *text = printer->text;
    text_line(text, "%s(%s) {",
              sweep->body.count ? "loop"
              : sweep->product  ? "product"
                                : "sweep",
              sizes_text(printer, list_without(text->context, sweep->kept, shared), true));
    EACH(inner, sweep->body) print_sweep(printer, inner, shared);
    if (sweep->inner.count)
        text_line(text, "reduce(%s) {", sizes_text(printer, sweep->reduced, true));
    EACH(stage, sweep->inner) print_store(printer, stage);
    if (sweep->inner.count) text_line(text, "}");
    EACH(stage, sweep->outer) print_store(printer, stage);
    text_line(text, "}");
}

void print_group(Text *text, const Group *group) {
    Printer printer = {text, {.context = text->context}};
    const char *loops = sizes_text(&printer, group->loops, true);
    text_line(text, "group(%s)%s%s {", sizes_text(&printer, group->shared, true),
              *loops ? " for each " : "", loops);
    EACH(local, group->locals)
        text_line(text, "local %s: %s[%s]", (*local)->name, ow_type_name((*local)->type),
                  sizes_text(&printer, (*local)->shape, false));
    EACH(sweep, group->sweeps) print_sweep(&printer, sweep, group->shared);
    text_line(text, "}");
}

static void print_head(Printer *printer, const Stmt *stmt) {
    Text *text = printer->text;
    const char *range = !stmt->index             ? ""
                        : stmt->kind == STMT_LET ? size_text(printer, stmt->index)
                                                 : range_text(printer, stmt->index);
    if (stmt->end)
        range = format_text(text->context, "%s in %s..%s", size_text(printer, stmt->index),
                            size_text(printer, stmt->first), size_text(printer, stmt->end));
    const char *ranges = sizes_text(printer, stmt->indices, true);
    const char *place = stmt->place ? expr_text(printer, stmt->place) : "";
    const char *value = stmt->value ? expr_text(printer, stmt->value) : "";
    const char *size = stmt->size ? size_text(printer, stmt->size) : "";
    const char *streams = stmt->streams ? " streaming" : stmt->prefetches ? " fetching" : "";
    const char *condition = condition_text(printer, stmt->condition);
    switch (stmt->kind) {
    case STMT_LOOP:
        if (stmt->is_endless)
            text_line(text, "repeat {");
        else
            text_line(text, "for %s step %s {", range, size);
        break;
    case STMT_VOTE: text_line(text, "go on%s", condition); break;
    case STMT_VECTOR:
        text_line(text, "vector(%d)%s%s %s {", stmt->lanes, stmt->aligns ? " aligned" : "", streams,
                  range);
        break;
    case STMT_GRID:
        if (stmt->from) {
            const char *from = size_text(printer, stmt->from);
            text_line(text, "for (%s) points %s..%s {", ranges, from, size_text(printer, stmt->to));
        } else {
            text_line(text, "parallel (%s)%s%s {", ranges, stmt->index ? " in runs of " : "",
                      stmt->index ? size_text(printer, stmt->index) : "");
        }
        break;
    case STMT_IF: text_line(text, "only%s {", condition); break;
    case STMT_POINT: text_line(text, "point {"); break;
    case STMT_STORE: text_line(text, "%s =%s %s%s", place, streams, value, condition); break;
    case STMT_CHECK: text_line(text, "report %s to %s%s", value, place, condition); break;
    case STMT_CARRY: text_line(text, "%s += %s, pairwise", place, value); break;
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
    case STMT_PREFETCH:
        text_line(text, "prefetch %s%s%s", size, stmt->size ? " bytes from " : "", place);
        break;
    case STMT_PRODUCT:
        text_line(text, "product(%d x %d) of %s rows over (%s): %s into %s", stmt->product->height,
                  stmt->lanes, size, ranges, expr_text(printer, stmt->product->term),
                  stmt->local->name);
        break;
    case STMT_SORT:
        text_line(text, "sort %s keys from %s into %s", size, expr_text(printer, stmt->target),
                  place);
        break;
    case STMT_FILTER:
        text_line(text, "for %s where %s is below %s {", range, place,
                  size_text(printer, stmt->to));
        break;
    case STMT_LET: text_line(text, "let %s = %s", range, stmt->value ? value : size); break;
    case STMT_REDUCE: text_line(text, "reduce %s {", place); break;
    case STMT_ACCUMULATE: text_line(text, "accumulate %s into %s", value, place); break;
    default: break;
    }
}

static void print_gpu_head(Printer *printer, const Stmt *stmt) {
    Text *text = printer->text;
    const Size *sizes[] = {stmt->index, stmt->from, stmt->to, stmt->size, stmt->pitch};
    const char *names[COUNT_OF(sizes)];
    for (int i = 0; i < COUNT_OF(sizes); i++)
        names[i] = sizes[i] ? size_text(printer, sizes[i]) : "1";
    if (stmt->kind == STMT_RANGE)
        text_line(text, "for %s in %s..%s step %s {", names[0], names[1],
                  stmt->is_endless ? "" : names[2], names[3]);
    if (stmt->kind == STMT_BARRIER) text_line(text, "barrier");
    if (stmt->kind == STMT_MULTIPLY_ADD) {
        const char *place = expr_text(printer, stmt->place);
        text_line(text, "%s += %s, fused", place, expr_text(printer, stmt->value));
    }
    if (stmt->kind == STMT_COMBINE)
        text_line(text, "combine %s over %s neighbours, then over %s threads that are %s apart",
                  expr_text(printer, stmt->place), names[3], names[2], names[4]);
}

static void print_block(Printer *printer, Block block) {
    EACH(stmt, block) {
        ((*stmt)->kind < STMT_RANGE ? print_head : print_gpu_head)(printer, *stmt);
        print_block(printer, (*stmt)->body);
        if ((*stmt)->body.count) text_line(printer->text, "}");
    }
}

void print_kernel(Text *text, const Kernel *kernel) {
    Printer printer = {text, {.context = text->context}};
    if (kernel->library) {
        text_line(text, "cuBLAS: %s", library_title(text->context, kernel->library));
        return;
    }
    if (kernel->block) {
        const char *block = size_text(&printer, kernel->block);
        text_line(text,
                  "kernel, block %s of %" PRId64 ", thread %s of %" PRId64 ", %" PRId64
                  " shared bytes {",
                  block, kernel->task_count->hint, size_text(&printer, kernel->thread),
                  kernel->thread_count->hint, kernel->scratch_bytes->hint);
    } else {
        text_line(text, "kernel, %" PRId64 " bytes of scratch {", kernel->scratch_bytes->hint);
    }
    print_block(&printer, kernel->body);
    for (int i = 0; i < printer.namer.aliases.count; i++)
        text_line(text, "# s%d is %" PRId64 " in this call", i,
                  printer.namer.aliases.items[i]->hint);
    text_line(text, "}");
}
