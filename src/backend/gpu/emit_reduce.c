/* Accumulators. A long float sum is a cascade of partial sums, so that its error stays small. */
#include "backend/gpu/printer.h"

static bool is_cascade(const Stmt *reduce) {
    return reduce->place->op == OP_ADD && type_is_float(reduce->place->type) && !reduce->is_short;
}

void open_accumulator(GpuPrinter *printer, const Stmt *reduce) {
    const Expr *place = reduce->place;
    const char *name = register_name(printer, place);
    const char *type = scalar_type(place->type);
    WRITE(printer, "%s %s = %s;", type, name,
          constant_text(printer, place->type, operation_identity(place->op, place->type)));
    if (is_cascade(reduce)) WRITE(printer, "Cascade_%s %s_cascade = {0, 0, 0, 0};", type, name);
    PUSH(printer->context, printer->reductions, reduce);
}

void close_accumulator(GpuPrinter *printer, const Stmt *reduce) {
    const char *name = register_name(printer, reduce->place);
    if (is_cascade(reduce))
        WRITE(printer, "%s = cascade_total_%s(%s_cascade);", name, scalar_type(reduce->place->type),
              name);
    printer->reductions.count--;
}

static void feed(GpuPrinter *printer, const Expr *place, const char *value) {
    const char *name = register_name(printer, place);
    WRITE(printer, "%s = %s;", name, operation_text(printer, place->op, place->type, name, value));
}

void print_accumulate(GpuPrinter *printer, const Stmt *stmt) {
    const char *name = register_name(printer, stmt->place);
    const char *value = print_value(printer, stmt->value);
    EACH(reduce, printer->reductions) {
        if ((*reduce)->place != stmt->place) continue;
        if (is_cascade(*reduce))
            WRITE(printer, "%s_cascade = cascade_add_%s(%s_cascade, %s);", name,
                  scalar_type(stmt->place->type), name, value);
        else
            feed(printer, stmt->place, value);
    }
}

/* Each pair adds the same two numbers, so all threads end with the same bits. */
static void combine_neighbours(GpuPrinter *printer, const Stmt *stmt, const char *bits,
                               const char *unit) {
    ow_type type = stmt->place->type;
    /* Even a team of one goes round once, as PoCL copies all that follows a barrier it may skip. */
    WRITE(printer, "for (u32 distance = (u32)(%s) / 2;; distance /= 2) {",
          name_size(&printer->namer, stmt->size));
    WRITE(printer, "const %s other = %s;", scalar_type(type),
          element_text(printer, type,
                       SPELL(printer, "exchange_%s(shared, %s, distance)", unit, bits)));
    WRITE(printer, "if (distance) {");
    feed(printer, stmt->place, "other");
    WRITE(printer, "}");
    WRITE(printer, "if (distance < 2) break;");
    WRITE(printer, "}");
}

static void combine_apart(GpuPrinter *printer, const Stmt *stmt, const char *bits,
                          const char *unit) {
    const Expr *place = stmt->place;
    const char *slots =
        SPELL(printer, "((SHARED Bytes%d *)shared)", same_text(unit, "u64") ? 8 : 4);
    WRITE(printer, "%s[THREAD] = %s;", slots, bits);
    WRITE(printer, "BARRIER;");
    WRITE(printer, "%s = %s;", register_name(printer, place),
          constant_text(printer, place->type, operation_identity(place->op, place->type)));
    WRITE(printer, "#pragma unroll 1");
    WRITE(printer, "for (u32 member = 0; member < (u32)(%s); member++) {",
          name_size(&printer->namer, stmt->to));
    const char *from = name_size(&printer->namer, stmt->from);
    const char *other = SPELL(printer, "%s[%s + member * (%s)]", slots, from,
                              name_size(&printer->namer, stmt->pitch));
    WRITE(printer, "const %s other = %s;", scalar_type(place->type),
          element_text(printer, place->type, other));
    feed(printer, place, "other");
    WRITE(printer, "}");
    WRITE(printer, "BARRIER;");
}

void print_combine(GpuPrinter *printer, const Stmt *stmt) {
    const char *bits = bits_text(printer, stmt->place->type, register_name(printer, stmt->place));
    const char *unit = type_size(stmt->place->type) == 8 ? "u64" : "u32";
    if (stmt->size) combine_neighbours(printer, stmt, bits, unit);
    if (stmt->to) combine_apart(printer, stmt, bits, unit);
}
