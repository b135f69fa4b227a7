#include "backend/gpu/printer.h"

static MemorySet stored_by(GpuPrinter *printer, Block block) {
    MemorySet stored = 0;
    EACH(item, block) {
        const Stmt *stmt = *item;
        stored |= stored_by(printer, stmt->body);
        if (stmt->place) stored |= memory_bit(printer, stmt->place->buffer);
    }
    return stored;
}

static bool has_barrier(Block block) {
    EACH(item, block) {
        const Stmt *stmt = *item;
        if (stmt->kind == STMT_BARRIER || stmt->kind == STMT_COMBINE || has_barrier(stmt->body))
            return true;
    }
    return false;
}

static void find_reads(GpuPrinter *printer, const Stmt *point) {
    ExprList nodes = {0};
    EACH(stmt, point->body) {
        expr_collect(printer->ir, (*stmt)->value, &nodes);
        expr_collect(printer->ir, (*stmt)->condition, &nodes);
    }
    printer->reads = (ExprList){0};
    EACH(node, nodes)
        if ((*node)->buffer && (*node)->buffer->kind != BUFFER_VARIABLE)
            PUSH(printer->context, printer->reads, *node);
}

/* All loads are under way before anything waits for one. */
static void load_early(GpuPrinter *printer, MemorySet except) {
    EACH(read, printer->reads) {
        bool is_ready = !(memory_bit(printer, (*read)->buffer) & except);
        EACH(index, (*read)->indices) is_ready &= list_contains(printer->indices, *index);
        if (is_ready) print_value(printer, *read);
    }
}

static void print_let(GpuPrinter *printer, const Stmt *let) {
    const char *value =
        let->value ? SPELL(printer, "(%s)%s", printer->size_type, print_value(printer, let->value))
                   : name_size(&printer->namer, let->size);
    WRITE(printer, "const %s %s = %s;", printer->size_type, name_size(&printer->namer, let->index),
          value);
    PUSH(printer->context, printer->indices, let->index);
}

static void print_multiply_add(GpuPrinter *printer, const Stmt *stmt) {
    const char *left = print_value(printer, stmt->value->operands[0]);
    const char *right = print_value(printer, stmt->value->operands[1]);
    const char *sum = register_name(printer, stmt->place);
    WRITE(printer, "%s = multiply_add_%s(%s, %s, %s);", sum, scalar_type(stmt->place->type), left,
          right, sum);
}

static void print_point(GpuPrinter *printer, const Stmt *point) {
    find_reads(printer, point);
    load_early(printer, 0);
    EACH(stmt, point->body)
        if ((*stmt)->kind == STMT_LET) print_let(printer, *stmt);
    load_early(printer, 0);
    EACH(stmt, point->body) {
        if ((*stmt)->kind == STMT_BARRIER) WRITE(printer, "BARRIER;");
        if ((*stmt)->kind == STMT_MULTIPLY_ADD) continue;
        if ((*stmt)->value) print_value(printer, (*stmt)->value);
        if ((*stmt)->condition) print_value(printer, (*stmt)->condition);
    }
    print_stores(printer, point->body);
    EACH(stmt, point->body) {
        if ((*stmt)->kind == STMT_ACCUMULATE) print_accumulate(printer, *stmt);
        if ((*stmt)->kind == STMT_MULTIPLY_ADD) print_multiply_add(printer, *stmt);
    }
    forget_named(printer, printer->named.count, stored_by(printer, point->body));
}

static void print_range(GpuPrinter *printer, const Stmt *range) {
    MemorySet stored = stored_by(printer, range->body);
    forget_named(printer, printer->named.count, stored);
    /* A loop that threads share has been written out already, and mostly goes round once. */
    bool is_shared = size_varies(range->from);
    EACH(stmt, range->body) {
        if (is_shared || (*stmt)->kind != STMT_POINT) continue;
        find_reads(printer, *stmt);
        load_early(printer, stored);
    }
    int named = printer->named.count;
    int indices = printer->indices.count;
    const Size *sizes[] = {range->index, range->from, range->to, range->size};
    const char *texts[COUNT_OF(sizes)];
    for (int i = 0; i < COUNT_OF(sizes); i++) texts[i] = name_size(&printer->namer, sizes[i]);
    if (is_shared) WRITE(printer, "#pragma unroll 1");
    bool rejoins = has_barrier(range->body);
    /* No domain is empty. Saying so spares PoCL a copy of all that follows each such loop. */
    bool tests_last = rejoins && size_is(range->from, 0);
    WRITE(printer, "for (%s %s = %s;%s; %s += %s) {", printer->size_type, texts[0], texts[1],
          tests_last ? "" : SPELL(printer, " %s < %s", texts[0], texts[2]), texts[0], texts[3]);
    PUSH(printer->context, printer->indices, range->index);
    print_statements(printer, range->body);
    if (rejoins) WRITE(printer, "REJOIN;");
    if (tests_last) WRITE(printer, "if (%s + (%s) >= %s) break;", texts[0], texts[3], texts[2]);
    WRITE(printer, "}");
    if (rejoins) WRITE(printer, "REJOIN;");
    printer->indices.count = indices;
    forget_named(printer, named, 0);
}

static void print_statement(GpuPrinter *printer, const Stmt *stmt) {
    switch (stmt->kind) {
    case STMT_RANGE: print_range(printer, stmt); break;
    case STMT_LET: print_let(printer, stmt); break;
    case STMT_POINT: print_point(printer, stmt); break;
    case STMT_BARRIER: WRITE(printer, "BARRIER;"); break;
    case STMT_COMBINE: print_combine(printer, stmt); break;
    case STMT_REDUCE:
        open_accumulator(printer, stmt);
        print_statements(printer, stmt->body);
        close_accumulator(printer, stmt);
        break;
    default:
        raise_error(printer->context, OW_ERR_INTERNAL, "internal error: a statement for a CPU");
    }
}

void print_statements(GpuPrinter *printer, Block block) {
    EACH(stmt, block) print_statement(printer, *stmt);
}
