/* What sizes, types, buffers and values are called in a GPU's text. */
#include "backend/gpu/printer.h"
#include <inttypes.h>

static const char *spell_division(GpuPrinter *printer, const Size *atom, const char *left,
                                  const char *right) {
    bool is_quotient = atom->kind == SIZE_DIV;
    if (atom->left->nonnegative && size_is_constant(atom->right) && atom->right->hint > 0)
        return SPELL(printer, "((%s)(%s) %c %s)", printer->size_type, left, is_quotient ? '/' : '%',
                     right);
    if (atom->right->kind != SIZE_ALIAS || !atom->right->nonnegative)
        return SPELL(printer, "(%s)%s_%s(%s, %s)", printer->size_type,
                     is_quotient ? "divide" : "modulo", printer->signed_type, left, right);
    return SPELL(printer, "%s_%s(%s, %s, %s)", is_quotient ? "quotient" : "residue",
                 atom->left->nonnegative ? printer->size_type : printer->signed_type, left, right,
                 name_inverse(&printer->namer, atom->right));
}

const char *spell_size_operation(SizeNamer *namer, const Size *atom) {
    GpuPrinter *printer = (GpuPrinter *)namer;
    if (atom->kind >= SIZE_ADD) return NULL;
    const char *left = name_size(namer, atom->left);
    const char *right = name_size(namer, atom->right);
    if (atom->kind <= SIZE_MOD) return spell_division(printer, atom, left, right);
    return SPELL(printer, "(%s)%s_%s(%s, %s)", printer->size_type,
                 atom->kind == SIZE_MINIMUM ? "minimum" : "maximum", printer->signed_type, left,
                 right);
}

const char *signed_size(GpuPrinter *printer, const Size *size) {
    return SPELL(printer, "(%s)(%s)", printer->signed_type, name_size(&printer->namer, size));
}

const char *scalar_type(ow_type type) {
    return ow_type_name(type_is_half(type) ? OW_U16 : type);
}

int buffer_number(GpuPrinter *printer, Buffers *list, const Buffer *buffer) {
    for (int i = 0; i < list->count; i++)
        if (list->items[i] == buffer) return i;
    PUSH(printer->context, *list, buffer);
    return list->count - 1;
}

MemorySet memory_bit(GpuPrinter *printer, const Buffer *buffer) {
    if (!buffer || buffer->kind == BUFFER_VARIABLE) return REGISTERS;
    return (MemorySet)2 << buffer_number(printer, &printer->memories, memory_of(buffer)) % 63;
}

const char *new_name(GpuPrinter *printer, const char *prefix) {
    return SPELL(printer, "%s%d", prefix, printer->name_count++);
}

static const void **slot_of(GpuPrinter *printer, int key) {
    return table_slot(printer->context, &printer->by_id, &key, sizeof key);
}

const Named *find_named(GpuPrinter *printer, const Expr *expr) {
    const Named *named = *slot_of(printer, expr->id);
    return named && named->name ? named : NULL;
}

const Named *define_named(GpuPrinter *printer, const Expr *expr, const char *text,
                          MemorySet sources) {
    Named *named = NEW(printer->context, Named);
    *named = (Named){new_name(printer, "a"), sources};
    WRITE(printer, "const %s %s = %s;", scalar_type(expr->type), named->name, text);
    PUSH(printer->context, printer->named, named);
    return *slot_of(printer, expr->id) = named;
}

void forget_named(GpuPrinter *printer, int first, MemorySet stale) {
    for (int i = stale ? 0 : first; i < printer->named.count; i++)
        if (i >= first || (printer->named.items[i]->sources & stale))
            printer->named.items[i]->name = NULL;
    printer->named.count = first;
}

const char *register_name(GpuPrinter *printer, const Expr *place) {
    if (place->buffer)
        return SPELL(printer, "variable%d",
                     buffer_number(printer, &printer->variables, place->buffer));
    const void **name = slot_of(printer, ~place->id);
    return *name ? *name : (*name = new_name(printer, "total"));
}

/* ---- Expressions ---- */

const char *bits_text(GpuPrinter *printer, ow_type type, const char *value) {
    if (type == OW_F32 || type == OW_F64)
        return SPELL(printer, "bits_of_%s(%s)", ow_type_name(type), value);
    return SPELL(printer, "(u%d)%s", 8 * type_size(type), value);
}

const char *element_text(GpuPrinter *printer, ow_type type, const char *bits) {
    if (type == OW_BOOL) return SPELL(printer, "(u8)(%s) != 0", bits);
    if (type == OW_F32 || type == OW_F64)
        return SPELL(printer, "%s_of_bits(%s)", ow_type_name(type), bits);
    return SPELL(printer, "(%s)(%s)", scalar_type(type), bits);
}

const char *constant_text(GpuPrinter *printer, ow_type type, Bits bits) {
    if (type == OW_BOOL) return bits ? "true" : "false";
    int size = type_size(type);
    bits = scalar_wrap(integer_type(size, false), bits);
    return element_text(printer, type,
                        SPELL(printer, "0x%" PRIx64 "%s", bits, size == 8 ? "ul" : "u"));
}

/* To nearest even, by way of an f32 that keeps all that this rounding depends on. */
static const char *half_text(GpuPrinter *printer, ow_type from, ow_type to, const char *value) {
    if (from == OW_F64)
        value = SPELL(printer, "shorten_f64(%s)", value);
    else if (from != OW_F32 && type_size(from) > 2)
        value = SPELL(printer, "shorten_%s(%s)", type_is_signed(from) ? "i64" : "u64", value);
    return SPELL(printer, "%s_of_f32((f32)%s)", ow_type_name(to), value);
}

static const char *saturated_text(GpuPrinter *printer, ow_type from, ow_type to,
                                  const char *value) {
    Bits lowest = scalar_lowest(to);
    Bits highest = scalar_highest(to);
    return SPELL(printer, "%s != %s ? (%s)0 : %s <= %s ? %s : %s >= %s ? %s : (%s)%s", value, value,
                 ow_type_name(to), value,
                 constant_text(printer, from, scalar_cast(to, from, lowest)),
                 constant_text(printer, to, lowest), value,
                 constant_text(printer, from, scalar_cast(to, from, highest)),
                 constant_text(printer, to, highest), ow_type_name(to), value);
}

static const char *cast_text(GpuPrinter *printer, ow_type from, ow_type to, const char *value) {
    if (type_is_half(from)) {
        const char *wide = new_name(printer, "a");
        WRITE(printer, "const f32 %s = f32_of_%s(%s);", wide, ow_type_name(from), value);
        return cast_text(printer, OW_F32, to, wide);
    }
    if (to == OW_BOOL) return SPELL(printer, "%s != 0", value);
    if (type_is_half(to)) return half_text(printer, from, to, value);
    if (type_is_float(from) && type_is_integer(to)) return saturated_text(printer, from, to, value);
    return SPELL(printer, "(%s)%s", ow_type_name(to), value);
}

const char *operation_text(GpuPrinter *printer, Operation op, ow_type type, const char *left,
                           const char *right) {
    static const char *const primitives[] = {
        [OP_DIV] = "divide", [OP_MOD] = "modulo", [OP_MIN] = "minimum", [OP_MAX] = "maximum"};
    const char *name = operation_name(op);
    if (op == OP_NOT) return SPELL(printer, "!%s", left);
    if (operation_is_logical(op))
        return SPELL(printer, "%s %s %s", left, op == OP_AND ? "&&" : "||", right);
    if (operation_compares(op) || (type_is_float(type) && op <= OP_DIV))
        return SPELL(printer, "%s %s %s", left, name, right);
    if (op == OP_NEGATE && type_is_float(type)) return SPELL(printer, "-%s", left);
    const char *wrapping =
        type_size(type) == 8 ? "u64" : "u32"; /* only unsigned arithmetic wraps */
    if (op == OP_NEGATE)
        return SPELL(printer, "(%s)(0 - (%s)%s)", ow_type_name(type), wrapping, left);
    if (op <= OP_MUL)
        return SPELL(printer, "(%s)((%s)%s %s (%s)%s)", ow_type_name(type), wrapping, left, name,
                     wrapping, right);
    return SPELL(printer, "%s_%s(%s%s%s)", op <= OP_MAX ? primitives[op] : name, ow_type_name(type),
                 left, right ? ", " : "", right ? right : "");
}

/* `input` is the type of the first operand. */
static const char *node_text(GpuPrinter *printer, const Expr *expr, ow_type input,
                             const char *const *operands) {
    switch (expr->kind) {
    case EXPR_CONSTANT: return constant_text(printer, expr->type, expr->bits);
    case EXPR_SIZE:
        return SPELL(printer, "(%s)%s", ow_type_name(expr->type),
                     signed_size(printer, expr->sizes.items[0]));
    case EXPR_CAST: return cast_text(printer, input, expr->type, operands[0]);
    case EXPR_BITCAST:
        return element_text(printer, expr->type, bits_text(printer, input, operands[0]));
    case EXPR_APPLY: return operation_text(printer, expr->op, input, operands[0], operands[1]);
    case EXPR_SELECT: return SPELL(printer, "%s ? %s : %s", operands[0], operands[1], operands[2]);
    default: return register_name(printer, expr);
    }
}

static const Named *print_node(GpuPrinter *printer, const Expr *expr) {
    const Named *named = find_named(printer, expr);
    if (named) return named;
    if (expr->buffer && expr->buffer->kind != BUFFER_VARIABLE) return print_read(printer, expr);
    MemorySet sources = expr->buffer || expr->kind == EXPR_ACCUMULATOR ? REGISTERS : 0;
    const char *operands[3] = {0};
    for (int i = 0; i < 3 && expr->operands[i]; i++) {
        named = print_node(printer, expr->operands[i]);
        operands[i] = named->name;
        sources |= named->sources;
    }
    ow_type input = expr->operands[0] ? expr->operands[0]->type : OW_AUTO;
    return define_named(printer, expr, node_text(printer, expr, input, operands), sources);
}

const char *print_value(GpuPrinter *printer, const Expr *expr) {
    return print_node(printer, expr)->name;
}
