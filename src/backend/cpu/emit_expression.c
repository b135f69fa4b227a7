#include "backend/cpu/emitter.h"
#include <inttypes.h>

static const char *operation_form(Emitter *emitter, Operation op, Value left) {
    static const char *const primitives[] = {
        [OP_DIV] = "divide", [OP_MOD] = "modulo", [OP_MIN] = "minimum", [OP_MAX] = "maximum"};
    bool is_float = type_is_float(left.type);
    if (operation_is_logical(op))
        return op == OP_NOT ? "~#0" : op == OP_AND ? "#0 & #1" : "#0 | #1";
    if (op == OP_NEGATE) return is_float ? "-#0" : FORMAT(emitter, "-(vu%d)#0", 8 * left.width);
    if (operation_compares(op) || (is_float && op <= OP_DIV))
        return FORMAT(emitter, "#0 %s #1", operation_name(op));
    if (op <= OP_MUL) /* only unsigned arithmetic wraps in C */
        return FORMAT(emitter, "(vu%d)#0 %s (vu%d)#1", 8 * left.width, operation_name(op),
                      8 * left.width);
    return FORMAT(emitter, "%s_%s(%s)", op <= OP_MAX ? primitives[op] : operation_name(op),
                  lane_type(left), operation_is_unary(op) ? "#0" : "#0, #1");
}

Value emit_operation(Emitter *emitter, Operation op, Value left, Value right) {
    if (op == OP_AND || op == OP_OR) {
        bool follows_left = left.parts && (!right.parts || left.width < right.width);
        int width = follows_left ? left.width : right.width;
        left = resize_mask(emitter, left, width);
        right = resize_mask(emitter, right, width);
    }
    return compute(emitter, operation_compares(op) ? OW_BOOL : left.type,
                   operation_form(emitter, op, left), left, right, (Value){0});
}

const char *dot_form(Emitter *emitter, const Expr *dot) {
    return FORMAT(emitter, "%s((vi32)#0, (vi32)#1, #2)", emitter->dots[dot->bits].primitive);
}

static bool has_lane_pick(const Emitter *emitter, const Expr *expr) {
    EACH(pick, emitter->lane_picks)
        if (expr_uses(expr, pick->index)) return true;
    return false;
}

bool varies(const Emitter *emitter, const Expr *expr) {
    return emitter->vector &&
           (expr_uses(expr, emitter->vector->index) || has_lane_pick(emitter, expr));
}

const Size *lane_stride(Emitter *emitter, const Expr *node) {
    if (has_lane_pick(emitter, node)) return NULL;
    return size_stride(emitter->ir, node->sizes.items[0], emitter->vector->index);
}

/* A remainder by a power of two is the low bits, even of a dividend that wraps. */
static bool takes_low_bits(const Size *size) {
    return size->kind == SIZE_MOD && size_is_constant(size->right) && size->right->hint > 0 &&
           !(size->right->hint & (size->right->hint - 1));
}

static Value emit_size(Emitter *emitter, const Expr *expr) {
    const Size *size = expr->sizes.items[0];
    if (takes_low_bits(size) && varies(emitter, expr)) {
        Value dividend = emit_expr(emitter, expr_size(emitter->ir, expr->type, size->left));
        return compute(emitter, expr->type, "#0 & #1", dividend,
                       constant(emitter, expr->type, (Bits)size->right->hint - 1), (Value){0});
    }
    const Size *step = lane_stride(emitter, expr);
    const char *text = size_text(emitter, size);
    if (step) return ramp(emitter, expr->type, text, size_text(emitter, step));
    return emit_lane_by_lane(emitter, expr->type, text, NULL);
}

void open_pick(Emitter *emitter, const Expr *pick) {
    const Size *index = pick->sizes.items[0];
    const Expr *position = pick->operands[0];
    if (!list_contains(emitter->picked, index)) PUSH(emitter->context, emitter->picked, index);
    if (varies(emitter, position)) {
        bool is_widened = position->kind == EXPR_CAST && position->operands[0]->type == OW_I32;
        Value lanes = emit_expr(emitter, is_widened ? position->operands[0] : position);
        if (emitter->is_partial) lanes = blank_other_lanes(emitter, lanes, OP_ADD, lanes.width);
        PUSH(emitter->context, emitter->lane_picks,
             (LanePick){index, spill(emitter, lanes), lanes.type});
    } else {
        const char *value = emit_scalar(emitter, position);
        LINE(emitter, "%s = %s;", size_text(emitter, index), value);
    }
}

/* Another pick may give the index another value. */
void close_pick(Emitter *emitter, const Expr *pick) {
    const Size *index = pick->sizes.items[0];
    emitter->lane_picks.count -= varies(emitter, pick->operands[0]);
    EACH(known, emitter->known)
        if (known->expr && expr_uses(known->expr, index)) known->expr = NULL;
}

static Value emit_pick(Emitter *emitter, const Expr *pick) {
    open_pick(emitter, pick);
    Value value = emit_expr(emitter, pick->operands[1]);
    close_pick(emitter, pick);
    return value;
}

/* A bound that is a number needs no care for NaN. Where it is a zero, a sum settles the sign. */
static const char *bounding_form(Emitter *emitter, const Expr *expr, Value value) {
    const Expr *bound = expr->operands[1];
    if ((expr->op != OP_MIN && expr->op != OP_MAX) || !type_is_float(expr->type) || !bound ||
        bound->kind != EXPR_CONSTANT)
        return NULL;
    double number = scalar_to_double(bound->type, bound->bits);
    if (expr->op == OP_MAX && bound->bits == 0)
        return FORMAT(emitter, "larger_%s(#1, #0) + #1", lane_type(value));
    if (number == 0 || number != number) return NULL;
    return FORMAT(emitter, "%s_%s(#1, #0)", expr->op == OP_MAX ? "larger" : "smaller",
                  lane_type(value));
}

/* The C compiler divides a vector by a constant with a multiplication. */
Value emit_application(Emitter *emitter, const Expr *expr, Value left, Value right) {
    const char *bounding = bounding_form(emitter, expr, left);
    if (bounding) return compute(emitter, expr->type, bounding, left, right, (Value){0});
    const Expr *divisor = expr->op == OP_DIV || expr->op == OP_MOD ? expr->operands[1] : NULL;
    if (!divisor || divisor->kind != EXPR_CONSTANT || !type_is_integer(expr->type) ||
        (int64_t)divisor->bits <= 0)
        return emit_operation(emitter, expr->op, left, right);
    const char *form = FORMAT(emitter, "divide_by_constant_%s(#0, %" PRId64 ")", lane_type(left),
                              (int64_t)divisor->bits);
    Value quotient = compute1(emitter, expr->type, form, left);
    return expr->op == OP_DIV ? quotient
                              : emit_operation(emitter, OP_SUB, left,
                                               emit_operation(emitter, OP_MUL, quotient, right));
}

static bool has_scalar_form(const Expr *expr);

/* Whether operand `i` is a constant that lets the C compiler use a cheaper instruction. */
static bool needs_literal(const Expr *expr, int i) {
    if (expr->kind != EXPR_APPLY || expr->operands[i]->kind != EXPR_CONSTANT) return false;
    return type_is_integer(expr->type) && expr->op != OP_ADD && expr->op != OP_SUB;
}

/* Zero stays a literal, which takes no load. */
static Value emit_constant(Emitter *emitter, const Expr *expr) {
    if (expr->type == OW_BOOL || expr->bits == 0) return constant(emitter, expr->type, expr->bits);
    return splat(
        emitter, expr->type,
        marked_bits(emitter, scalar_wrap(integer_type(type_size(expr->type), false), expr->bits)));
}

/* A choice between the two sides of its own comparison is one instruction. */
static const char *choosing_form(const Expr *select) {
    const Expr *less = select->operands[0], *yes = select->operands[1], *no = select->operands[2];
    if (!expr_applies(less, OP_LESS) || select->type != OW_F32) return NULL;
    if (less->operands[0] == yes && less->operands[1] == no) return "smaller_f32(#0, #1)";
    return less->operands[0] == no && less->operands[1] == yes ? "larger_f32(#0, #1)" : NULL;
}

static Value emit_new(Emitter *emitter, const Expr *expr) {
    if (expr->kind == EXPR_CONSTANT) return emit_constant(emitter, expr);
    if (expr->kind == EXPR_PICK) return emit_pick(emitter, expr);
    if (!varies(emitter, expr) && has_scalar_form(expr))
        return splat(
            emitter, expr->type,
            FORMAT(emitter, "%s%s", expr->type == OW_BOOL ? "-" : "", emit_scalar(emitter, expr)));
    if (expr->kind == EXPR_CAST && varies(emitter, expr) && can_widen_read(emitter, expr))
        return emit_widened_read(emitter, expr);
    if (expr->kind == EXPR_SELECT && choosing_form(expr)) {
        Value yes = emit_expr(emitter, expr->operands[1]);
        return compute(emitter, OW_F32, choosing_form(expr), yes,
                       emit_expr(emitter, expr->operands[2]), (Value){0});
    }
    if (expr->kind == EXPR_APPLY && expr->bits && expr_applies(expr->operands[0], OP_MUL)) {
        Value left = emit_expr(emitter, expr->operands[0]->operands[0]);
        Value right = emit_expr(emitter, expr->operands[0]->operands[1]);
        return compute(emitter, OW_F32, "multiply_add_f32(#0, #1, #2)", left, right,
                       emit_expr(emitter, expr->operands[1]));
    }
    Value operands[3] = {0};
    for (int i = 0; i < 3 && expr->operands[i]; i++)
        operands[i] = needs_literal(expr, i)
                          ? constant(emitter, expr->operands[i]->type, expr->operands[i]->bits)
                          : emit_expr(emitter, expr->operands[i]);
    switch (expr->kind) {
    case EXPR_SIZE: return emit_size(emitter, expr);
    case EXPR_READ: return emit_read(emitter, expr);
    case EXPR_CAST: return emit_cast(emitter, operands[0], expr->type);
    case EXPR_BITCAST: return compute1(emitter, expr->type, "#0", operands[0]);
    case EXPR_APPLY: return emit_application(emitter, expr, operands[0], operands[1]);
    case EXPR_SELECT: return select_lanes(emitter, operands[0], operands[1], operands[2]);
    case EXPR_DOT:
        return compute(emitter, OW_I32, dot_form(emitter, expr), operands[0], operands[1],
                       constant(emitter, OW_I32, 0));
    default: raise_error(emitter->context, OW_ERR_INTERNAL, "internal error: an early accumulator");
    }
}

static const Known *find_known(const Emitter *emitter, const Expr *expr, bool is_scalar) {
    EACH(known, emitter->known)
        if (known->expr == expr && (known->scalar != NULL) == is_scalar) return known;
    return NULL;
}

Value emit_expr(Emitter *emitter, const Expr *expr) {
    const Known *known = find_known(emitter, expr, false);
    if (known) return known->value;
    Value value = emit_new(emitter, expr);
    PUSH(emitter->context, emitter->known, (Known){expr, value});
    return value;
}

/* ---- Scalar integers ---- */

/* Integers that are the same in all lanes are cheaper in C's own arithmetic, and positions and
 * conditions are needed there. All else is the first lane of a vector. */

/* Whether that needs no vector. */
static bool has_scalar_form(const Expr *expr) {
    if (type_is_float(expr->type) || expr->kind >= EXPR_PICK) return false;
    if (expr->kind == EXPR_APPLY && operation_is_bitwise(expr->op)) return false;
    return !expr->operands[0] || !type_is_float(expr->operands[0]->type);
}

static const char *application_text(Emitter *emitter, const Expr *expr, const char *left,
                                    const char *right) {
    bool is_signed = type_is_signed(expr->type);
    switch (expr->op) {
    case OP_DIV:
    case OP_MOD:
        if (is_signed)
            return FORMAT(emitter, "floor_%s(%s, %s)", expr->op == OP_DIV ? "div" : "mod", left,
                          right);
        return FORMAT(emitter, "%s ? (u64)%s %s %s : 0", right, left, operation_name(expr->op),
                      right);
    case OP_MIN: return FORMAT(emitter, "%s < %s ? %s : %s", left, right, left, right);
    case OP_MAX: return FORMAT(emitter, "%s < %s ? %s : %s", left, right, right, left);
    case OP_NEGATE: return FORMAT(emitter, "-(u64)%s", left);
    case OP_ABS:
        return is_signed ? FORMAT(emitter, "%s < 0 ? -(u64)%s : (u64)%s", left, left, left) : left;
    case OP_NOT: return FORMAT(emitter, "!%s", left);
    case OP_AND: return FORMAT(emitter, "%s & %s", left, right);
    case OP_OR: return FORMAT(emitter, "%s | %s", left, right);
    default: /* only unsigned arithmetic wraps in C */
        return FORMAT(emitter, "%s%s %s %s", operation_compares(expr->op) ? "" : "(u64)", left,
                      operation_name(expr->op), right);
    }
}

static const char *read_text(Emitter *emitter, const Expr *read) {
    if (read->buffer->kind == BUFFER_VARIABLE) return scalar_variable(emitter, read->buffer);
    const char *load = FORMAT(emitter, "load_%s(%s)%s", ow_type_name(stored_type(read->type)),
                              address_text(emitter, read), read->type == OW_BOOL ? " != 0" : "");
    return read->inside
               ? FORMAT(emitter, "%s >= 0 ? %s : 0", size_text(emitter, read->inside), load)
               : load;
}

static const char *own_text(Emitter *emitter, const Expr *expr) {
    const char *operands[3] = {"", "", ""};
    for (int i = 0; i < 3 && expr->operands[i]; i++)
        operands[i] = needs_literal(expr, i)
                          ? FORMAT(emitter, "(%s)0x%" PRIX64, ow_type_name(expr->operands[i]->type),
                                   expr->operands[i]->bits)
                          : emit_scalar(emitter, expr->operands[i]);
    switch (expr->kind) {
    case EXPR_CONSTANT: return marked_bits(emitter, expr->bits);
    case EXPR_SIZE: return size_text(emitter, expr->sizes.items[0]);
    case EXPR_READ: return read_text(emitter, expr);
    case EXPR_CAST:
        return expr->type == OW_BOOL ? FORMAT(emitter, "%s != 0", operands[0]) : operands[0];
    case EXPR_SELECT: return FORMAT(emitter, "%s ? %s : %s", operands[0], operands[1], operands[2]);
    default: return application_text(emitter, expr, operands[0], operands[1]);
    }
}

static const char *first_lane(Emitter *emitter, const Expr *expr) {
    Value value = emit_expr(emitter, expr);
    return FORMAT(emitter, "((vu%d)%s)[0]%s", 8 * value.width, part_name(emitter, value, 0),
                  expr->type == OW_BOOL ? " & 1" : "");
}

const char *emit_scalar(Emitter *emitter, const Expr *expr) {
    const Known *known = find_known(emitter, expr, true);
    if (known) return known->scalar;
    const char *text = has_scalar_form(expr) ? own_text(emitter, expr) : first_lane(emitter, expr);
    ow_type type =
        type_is_integer(expr->type) ? expr->type : integer_type(type_size(expr->type), false);
    const char *name = FORMAT(emitter, "a%d", emitter->value_count++);
    LINE(emitter, "const %s %s = (%s)(%s);", ow_type_name(type), name, ow_type_name(type), text);
    PUSH(emitter->context, emitter->known, (Known){expr, .scalar = name});
    return name;
}

/* ---- Hoisting ---- */

typedef struct Hoister {
    Emitter *emitter;
    LIST(const Buffer *) written;
    Table ready; /* by node: whether it can be computed now */
    int spans;   /* loops over a span, between the hoisted one and the present statement */
} Hoister;

static void find_written(Hoister *hoister, const Stmt *stmt) {
    const Expr *place = stmt->kind == STMT_INTERLEAVE ? stmt->target : stmt->place;
    const Buffer *buffer = stmt->local ? stmt->local : place ? without_picks(place)->buffer : NULL;
    if (buffer && stmt->kind != STMT_PREFETCH)
        PUSH(hoister->emitter->context, hoister->written, buffer);
    EACH(inner, stmt->body) find_written(hoister, *inner);
}

static bool is_determined(const Hoister *hoister, const Expr *expr) {
    const Emitter *emitter = hoister->emitter;
    EACH(index, expr->indices)
        if (!list_contains(emitter->indices, *index)) return false;
    EACH(buffer, hoister->written)
        if (expr->buffer && memory_of(expr->buffer) == *buffer) return false;
    if (hoister->spans && expr->buffer && expr->buffer->kind < BUFFER_LOCAL) return false;
    return expr->kind != EXPR_ACCUMULATOR;
}

/* Computes the largest parts of the expression that are ready, and says if it is so itself. */
static bool hoist_parts(Hoister *hoister, const Expr *expr) {
    Emitter *emitter = hoister->emitter;
    const void **state = table_slot(emitter->context, &hoister->ready, &expr->id, sizeof expr->id);
    if (*state) return *state == expr;
    bool is_ready = is_determined(hoister, expr);
    bool are_ready[3] = {0};
    for (int i = 0; i < 3 && expr->operands[i]; i++)
        is_ready &= are_ready[i] = hoist_parts(hoister, expr->operands[i]);
    for (int i = 0; i < 3 && !is_ready; i++)
        if (are_ready[i] && !needs_literal(expr, i)) emit_expr(emitter, expr->operands[i]);
    *state = is_ready ? (const void *)expr : hoister;
    return is_ready;
}

static void hoist_from(Hoister *hoister, const Expr *root) {
    if (root && hoist_parts(hoister, root)) emit_expr(hoister->emitter, root);
}

static void hoist_body(Hoister *hoister, const Stmt *stmt) {
    hoist_from(hoister, stmt->value);
    hoist_from(hoister, stmt->condition);
    for (const Expr *pick = stmt->place; pick && pick->kind == EXPR_PICK; pick = pick->operands[1])
        hoist_from(hoister, pick->operands[0]);
    EACH(inner, stmt->body) {
        hoister->spans += has_span(*inner);
        hoist_body(hoister, *inner);
        hoister->spans -= has_span(*inner);
    }
}

void hoist_invariants(Emitter *emitter, const Stmt *loop) {
    Hoister hoister = {emitter};
    find_written(&hoister, loop);
    hoist_body(&hoister, loop);
}
