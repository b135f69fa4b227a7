/* Expressions over elements. Types flow down to the literals, sizes and indices. */
#include "lang/lowering.h"
#include <inttypes.h>

static const Expr *lower_number(Lowering *lowering, const Node *node, Number number, ow_type type) {
    if (!number_fits(number, type))
        reject(lowering, node, OW_ERR_TYPE, "%s does not fit %s", describe_number(number).text,
               ow_type_name(type));
    return expr_constant(lowering->ir, type, scalar_cast(number.type, type, number.bits));
}

static const char *describe_misfit(Lowering *lowering, const Node *node, ow_type type) {
    return format_text(lowering->context,
                       " does not fit %s; compute in i64, as %s(%s) would wrap it",
                       ow_type_name(type), ow_type_name(type), quote(lowering, node));
}

/* Checks each value of an i64 that counts. */
static void check_value_fits(Lowering *lowering, const Node *node, const Expr *value,
                             ow_type type) {
    Ir *ir = lowering->ir;
    const Expr *wrapped = expr_cast(ir, OW_I64, expr_cast(ir, type, value));
    add_check(lowering, node, expr_apply(ir, OP_NOT_EQUAL, value, wrapped), value,
              (Failure){OW_ERR_INDEX, "", describe_misfit(lowering, node, type)});
}

/* Like a literal, a size or an index that its place cannot hold needs a cast to wrap. */
static void check_size_fits(Lowering *lowering, const Node *node, ow_type type) {
    Ir *ir = lowering->ir;
    if (!type_is_integer(type) || type_size(type) == 8 || domain_is_empty(ir, lowering->indices))
        return;
    const Size *size = lower_size(lowering, node);
    const Size *bounds[] = {size_lowest(ir, size), size_highest(ir, size)};
    for (int i = 0; i < COUNT_OF(bounds); i++) {
        if (bounds[i] && guard_at_least(ir, bounds[i], (int64_t)scalar_lowest(type)) &&
            guard_at_most(ir, bounds[i], (int64_t)scalar_highest(type)))
            continue;
        if (bounds[i] && !lowering->path && size_is_affine(ir, size))
            reject(lowering, node, OW_ERR_TYPE, "%" PRId64 "%s", bounds[i]->hint,
                   describe_misfit(lowering, node, type));
        check_value_fits(lowering, node, expr_size(ir, OW_I64, size),
                         type); /* it may not reach them */
        return;
    }
}

static bool has_own_type(const Lowering *lowering, const Node *node) {
    return infer_type(lowering, node).type != OW_AUTO;
}

/* As the type that arithmetic on `type` is done in. */
static const Expr *lower_for_arithmetic(Lowering *lowering, const Node *node, ow_type type) {
    if (!type_is_half(type)) return lower_value(lowering, node, type);
    const Expr *value = lower_value(lowering, node, has_own_type(lowering, node) ? type : OW_F32);
    return expr_cast(lowering->ir, OW_F32, value);
}

const Expr *lower_condition(Lowering *lowering, const Node *node) {
    ow_type type = type_or_default(infer_type(lowering, node));
    if (type != OW_BOOL)
        reject(lowering, node, OW_ERR_TYPE, "a condition must be bool, but %s is %s",
               quote(lowering, node), ow_type_name(type));
    return lower_value(lowering, node, OW_BOOL);
}

static const Expr *lower_logic(Lowering *lowering, const Node *node) {
    const Expr *left = lower_condition(lowering, child(node, 0));
    if (node->op == OP_NOT) return expr_apply(lowering->ir, OP_NOT, left, NULL);
    enter_path(lowering, child(node, 0), left, node->op == OP_AND);
    const Expr *right = lower_condition(lowering, child(node, 1));
    leave_path(lowering);
    return expr_apply(lowering->ir, node->op, left, right);
}

static void check_place_is_float(Lowering *lowering, const Node *node, ow_type type) {
    if (type_is_float(type)) return;
    reject(lowering, node, OW_ERR_TYPE,
           "%s is a float, but its place needs %s; cast the other operands to a float, or use %s",
           quote(lowering, node), ow_type_name(type), advise_cast(lowering, node, type));
}

/* Whether it is an operation on sizes that u64 would get wrong if one were negative. */
static bool depends_on_signs(Lowering *lowering, const Node *node) {
    return node->op >= OP_DIV && node->op <= OP_MAX && is_exact_size(lowering, child(node, 0)) &&
           is_exact_size(lowering, child(node, 1));
}

static const Expr *lower_arithmetic(Lowering *lowering, const Node *node, ow_type type);

static const Expr *lower_comparison(Lowering *lowering, const Node *node);

/* Whole numbers of no type are worked out in 64 bits before they take a narrower one. A remainder
 * of them, a `//` or an operation on their bits is whole in any place. */
static const Expr *lower_application(Lowering *lowering, const Node *node, ow_type type) {
    if (operation_compares(node->op)) return lower_comparison(lowering, node);
    if (operation_is_logical(node->op)) return lower_logic(lowering, node);
    Typing typing = infer_type(lowering, node);
    if (typing.type != OW_AUTO) return lower_arithmetic(lowering, node, type);
    if (typing.is_real) {
        check_place_is_float(lowering, node, type);
        return lower_arithmetic(lowering, node, type);
    }
    if (is_size(lowering, node)) check_size_fits(lowering, node, type);
    bool stays_whole = operation_needs_integers(node->op) || (node->floors && !typing.loss.node);
    bool takes_place =
        type == OW_U64 ? !depends_on_signs(lowering, node) : type_is_float(type) && !stays_whole;
    takes_place |= node->derived == DERIVED_INVERT && type_is_integer(type); /* as in x & ~7 */
    ow_type own = takes_place ? type : type_or_default(typing);
    note_quotient(lowering, node, own);
    const Expr *value = lower_arithmetic(lowering, node, own);
    if (takes_place) return value;
    if (value->kind != EXPR_CONSTANT) return expr_cast(lowering->ir, type, value);
    return lower_number(lowering, node, (Number){own, value->bits}, type);
}

static const Expr *lower_cast(Lowering *lowering, const Node *node, ow_type type) {
    const Node *operand = child(node, 0);
    Typing typing = infer_type(lowering, operand);
    ow_type from = typing.type;
    if (typing.is_default) check_loss(lowering, node, typing, type);
    /* Named whole numbers are worked out exactly, and then rounded once. */
    if (from == OW_AUTO && type_is_float(type))
        from = typing.is_default && is_exact_size(lowering, operand) ? OW_I64 : type;
    if (from == OW_AUTO) from = typing.is_real ? OW_F64 : type_or_default(typing);
    return expr_cast(lowering->ir, type, lower_value(lowering, operand, from));
}

static const Expr *lower_bitcast(Lowering *lowering, const Node *node, ow_type type) {
    const Node *operand = child(node, 0);
    ow_type from = type_or_default(infer_type(lowering, operand));
    if (from == OW_BOOL || type == OW_BOOL || type_size(from) != type_size(type))
        reject(lowering, node, OW_ERR_TYPE,
               "bitcast needs two number types of one width, but has %s and %s", ow_type_name(from),
               ow_type_name(type));
    const Expr *value = expr_cast(lowering->ir, from, lower_value(lowering, operand, from));
    return expr_bitcast(lowering->ir, type, value);
}

static const Expr *lower_where(Lowering *lowering, const Node *node, ow_type type) {
    const Expr *condition = lower_condition(lowering, child(node, 0));
    const Expr *branches[2];
    for (int i = 0; i < 2; i++) {
        enter_path(lowering, child(node, 0), condition, i == 0);
        branches[i] = lower_value(lowering, child(node, i + 1), type);
        leave_path(lowering);
    }
    ow_type common = branches[0]->type;
    if (common != branches[1]->type)
        common = type_is_float(type) ? OW_F32 : integer_holding(common, branches[1]->type);
    return expr_select(lowering->ir, condition, expr_cast(lowering->ir, common, branches[0]),
                       expr_cast(lowering->ir, common, branches[1]));
}

static const Expr *lower_size_value(Lowering *lowering, const Node *node, ow_type type) {
    Ir *ir = lowering->ir;
    const Expr *data = may_be_index(node) ? look_up(lowering, node->name)->value : NULL;
    if (data && type_is_integer(type) && type_size(type) < 8)
        check_value_fits(lowering, node, data, type);
    if (data) return expr_cast(ir, type, data);
    check_size_fits(lowering, node, type);
    return expr_cast(ir, type, expr_size(ir, OW_I64, lower_size(lowering, node)));
}

static const Expr *lower_constant(Lowering *lowering, const Node *node, ow_type type) {
    const Binding *binding = look_up(lowering, node->name);
    const Constant *constant = binding->constant;
    if (type == binding->view->type && !lowering->in_table) return lower_load(lowering, node, type);
    check_loss(lowering, node, constant->typing, type);
    if (constant->value->kind == NODE_NUMBER)
        return lower_number(lowering, node, constant->value->number, type);
    if (constant->typing.is_real) check_place_is_float(lowering, node, type);
    if (type_is_float(type) ? is_exact_size(lowering, node)
                            : type != OW_U64 && is_size(lowering, node))
        return lower_size_value(lowering, node, type);
    return expand_constant(lowering, node, type);
}

static const Expr *lower_reduction(Lowering *lowering, const Node *node, ow_type type);

const Expr *lower_value(Lowering *lowering, const Node *node, ow_type type) {
    EACH(hoisted, lowering->hoisted)
        if (hoisted->node == node) return hoisted->value;
    switch (node->kind) {
    case NODE_NUMBER: return lower_number(lowering, node, node->number, type);
    case NODE_HIGHEST:
    case NODE_LOWEST: return lower_number(lowering, node, limit_of(lowering, node), type);
    case NODE_APPLY: return lower_application(lowering, node, type);
    case NODE_CAST: return lower_cast(lowering, node, type);
    case NODE_BITCAST: return lower_bitcast(lowering, node, type);
    case NODE_WHERE: return lower_where(lowering, node, type);
    case NODE_SCALAR_CALL: return lower_scalar_call(lowering, node);
    case NODE_NTH:
    case NODE_ARGNTH: return lower_sorting(lowering, node, type);
    case NODE_REDUCE:
    case NODE_LOCATE: return lower_reduction(lowering, node, type);
    default:
        if (has_own_type(lowering, node) || is_constant_table(lowering, node))
            return lower_load(lowering, node, type);
        if (node->kind == NODE_NAME && look_up(lowering, node->name)->constant)
            return lower_constant(lowering, node, type);
        return lower_size_value(lowering, node, type);
    }
}

/* ---- Operations and functions on numbers of one type ---- */

static bool works_on_bool(const Node *node) {
    if (node->derived) return node->derived == DERIVED_INVERT;
    return node->op == OP_MIN || node->op == OP_MAX ||
           (node->op >= OP_BIT_AND && node->op <= OP_BIT_XOR);
}

static const Expr *apply_to_bool(Ir *ir, Operation op, const Expr *left, const Expr *right) {
    if (!right) return expr_apply(ir, OP_NOT, left, NULL);
    const Expr *both = expr_apply(ir, OP_AND, left, right);
    const Expr *either = expr_apply(ir, OP_OR, left, right);
    if (op == OP_BIT_XOR) return expr_apply(ir, OP_AND, either, expr_apply(ir, OP_NOT, both, NULL));
    return op == OP_MIN || op == OP_BIT_AND ? both : either;
}

static void check_operand_type(Lowering *lowering, const Node *node, ow_type type) {
    Operation op = node->op;
    if (type == OW_BOOL && works_on_bool(node)) return;
    const char *advice;
    if (operation_needs_integers(op) && type_is_float(type)) {
        advice = op == OP_MOD           ? "write a - b * (a // b)"
                 : node->name[0] == '^' ? "for a power, write a ** b"
                                        : "it takes integers";
    } else if (operation_needs_floats(op) && !type_is_float(type)) {
        /* f32 would round the large whole numbers that these give. */
        ow_type real = op >= OP_FLOOR ? OW_F64 : OW_F32;
        advice = format_text(lowering->context, "write %s", advise_operands(lowering, node, real));
    } else if (type == OW_BOOL) {
        advice = "cast each operand, as in i32(a)";
    } else {
        return;
    }
    reject(lowering, node, OW_ERR_TYPE, "'%s' does not work on %s; %s", node->name,
           ow_type_name(type), advice);
}

/* `a // b` as in Python. floor(a / b) would be one too high where the quotient rounds up to a whole
 * number, as 1 / 0.1 does. So the remainder, which is exact, is taken off first. */
static const Expr *floor_quotient(Ir *ir, const Expr *left, const Expr *right) {
    ow_type type = left->type;
    const Expr *zero = expr_constant(ir, type, 0);
    const Expr *rest = expr_apply(ir, OP_FMOD, left, right);
    const Expr *truncated = expr_apply(ir, OP_DIV, expr_apply(ir, OP_SUB, left, rest), right);
    const Expr *is_too_high =
        expr_select(ir, expr_apply(ir, OP_LESS, right, zero), expr_apply(ir, OP_LESS, zero, rest),
                    expr_apply(ir, OP_LESS, rest, zero));
    const Expr *near = expr_apply(ir, OP_SUB, truncated, expr_cast(ir, type, is_too_high));
    /* The nearest whole number, and of two the lower. */
    const Expr *below = expr_apply(ir, OP_FLOOR, near, NULL);
    const Expr *is_too_low =
        expr_apply(ir, OP_LESS, expr_constant(ir, type, scalar_from_double(type, 0.5)),
                   expr_apply(ir, OP_SUB, near, below));
    const Expr *whole = expr_apply(ir, OP_ADD, below, expr_cast(ir, type, is_too_low));
    /* The plain quotient gives a zero its sign, and is the answer for a divisor of zero. */
    const Expr *plain = expr_apply(ir, OP_DIV, left, right);
    whole = expr_select(ir, expr_apply(ir, OP_EQUAL, whole, zero),
                        expr_apply(ir, OP_MUL, plain, zero), whole);
    return expr_select(ir, expr_apply(ir, OP_EQUAL, right, zero), plain, whole);
}

bool is_widened(const Lowering *lowering, ow_type type) {
    return lowering->in_sum && type_is_integer(type) && type_size(type) <= 2;
}

/* The type, of at most 64 bits, that holds every result of an operation on two integers. */
static ow_type exact_type(Operation op, ow_type left, ow_type right) {
    bool is_signed =
        type_is_signed(left) || type_is_signed(right) || op == OP_SUB || op == OP_NEGATE;
    bool grows = op <= OP_MUL || (is_signed && (op == OP_DIV || operation_is_unary(op)));
    if (!grows) return integer_holding(left, right);
    int bytes = type_size(left) > type_size(right) ? type_size(left) : type_size(right);
    return integer_type(bytes < 8 ? 2 * bytes : 8, is_signed);
}

/* By squaring. Inside a sum, each product is as exact as if it were written out. */
static const Expr *integer_power(Ir *ir, const Expr *base, Bits exponent, bool widens) {
    if (exponent < 2) return exponent ? base : expr_constant(ir, base->type, 1);
    bool is_odd = exponent % 2;
    const Expr *left = integer_power(ir, base, is_odd ? exponent - 1 : exponent / 2, widens);
    const Expr *right = is_odd ? base : left;
    ow_type type = widens ? exact_type(OP_MUL, left->type, right->type) : base->type;
    return expr_apply(ir, OP_MUL, expr_cast(ir, type, left), expr_cast(ir, type, right));
}

static const Expr *lower_arithmetic(Lowering *lowering, const Node *node, ow_type type) {
    Ir *ir = lowering->ir;
    Operation op = node->op;
    if (is_integer_power(node, type))
        return integer_power(ir, lower_for_arithmetic(lowering, child(node, 0), type),
                             child(node, 1)->number.bits, is_widened(lowering, type));
    check_operand_type(lowering, node, type);
    int count = node->children.count;
    const Expr *operands[3] = {lower_for_arithmetic(lowering, child(node, 0), type)};
    for (int i = 1; i < count; i++)
        operands[i] = lower_for_arithmetic(lowering, child(node, i), type);
    if (is_widened(lowering, type)) {
        /* A left shift is meant to drop bits, and `~` and popcount to see those of the type. */
        bool wraps = op == OP_SHIFT_LEFT || (count == 1 && operation_is_bitwise(op));
        if (!wraps) type = exact_type(op, operands[0]->type, operands[count > 1]->type);
        if (count == 3) type = integer_holding(type, operands[2]->type);
        for (int i = 0; i < count; i++) operands[i] = expr_cast(ir, type, operands[i]);
    }
    const Expr *left = operands[0], *right = operands[1];
    if (type == OW_BOOL) return apply_to_bool(ir, op, left, right);
    if (node->derived) return apply_derived(lowering, node->derived, operands);
    if (right && node->floors && type_is_float(type)) return floor_quotient(ir, left, right);
    /* `k & 1` gets the schedules that `k % 2` does. */
    if (op == OP_BIT_AND && type == OW_I64 && is_size(lowering, node))
        return expr_apply(ir, OP_MOD, left, expr_constant(ir, type, (Bits)power_of_two_in(node)));
    return expr_apply(ir, op, left, right);
}

/* ---- Comparisons. Those of integers are exact, whatever their types ---- */

static bool fits(Ir *ir, const Expr *value, ow_type type) {
    if (value->kind == EXPR_CONSTANT) return number_fits((Number){value->type, value->bits}, type);
    if (value->kind == EXPR_SIZE && value->type == OW_I64 && type == OW_U64)
        return always_at_most(ir, size_constant(ir, 0), value->sizes.items[0]);
    return holds_all_of(type, value->type);
}

static const Expr *compare_as(Ir *ir, Operation op, ow_type type, const Expr *left,
                              const Expr *right) {
    return expr_apply(ir, op, expr_cast(ir, type, left), expr_cast(ir, type, right));
}

static const Expr *compare_integers(Ir *ir, Operation op, const Expr *left, const Expr *right) {
    static const ow_type narrowest_first[] = {OW_I8,  OW_U8,  OW_I16, OW_U16,
                                              OW_I32, OW_U32, OW_I64, OW_U64};
    if (left->type == right->type) return expr_apply(ir, op, left, right);
    for (int i = 0; i < COUNT_OF(narrowest_first); i++)
        if (fits(ir, left, narrowest_first[i]) && fits(ir, right, narrowest_first[i]))
            return compare_as(ir, op, narrowest_first[i], left, right);
    /* u64 against a signed value: a negative one is smaller, and any other fits u64. */
    bool left_is_signed = type_is_signed(left->type);
    const Expr *signed_side = left_is_signed ? left : right;
    const Expr *negative =
        expr_apply(ir, OP_LESS, signed_side, expr_constant(ir, signed_side->type, 0));
    const Expr *otherwise = compare_as(ir, op, OW_U64, left, right);
    if (op == OP_NOT_EQUAL || (op != OP_EQUAL && left_is_signed))
        return expr_apply(ir, OP_OR, negative, otherwise);
    return expr_apply(ir, OP_AND, expr_apply(ir, OP_NOT, negative, NULL), otherwise);
}

static const Expr *lower_integer(Lowering *lowering, const Node *node, Typing typing) {
    Ir *ir = lowering->ir;
    if (is_size(lowering, node)) return expr_size(ir, OW_I64, lower_size(lowering, node));
    ow_type type = type_or_default(typing);
    const Expr *value = lower_value(lowering, node, type);
    return type == OW_BOOL ? expr_cast(ir, OW_U8, value) : value;
}

static const Expr *lower_real(Lowering *lowering, const Node *node, Typing typing, ow_type common) {
    ow_type type = type_is_float(common) ? common : OW_F64; /* an integer beside a fraction */
    if (typing.type != OW_AUTO) check_loss(lowering, node, typing, type);
    const Expr *value = lower_value(lowering, node, typing.type == OW_AUTO ? type : typing.type);
    return expr_cast(lowering->ir, type_is_half(type) ? OW_F32 : type, value);
}

static const Expr *lower_comparison(Lowering *lowering, const Node *node) {
    Typing left = infer_type(lowering, child(node, 0));
    Typing right = infer_type(lowering, child(node, 1));
    if (is_whole(left) && is_whole(right)) {
        const Expr *first = lower_integer(lowering, child(node, 0), left);
        return compare_integers(lowering->ir, node->op, first,
                                lower_integer(lowering, child(node, 1), right));
    }
    ow_type common = type_or_default(join_types(lowering, node, left, right));
    const Expr *first = lower_real(lowering, child(node, 0), left, common);
    return expr_apply(lowering->ir, node->op, first,
                      lower_real(lowering, child(node, 1), right, common));
}

/* ---- Reductions. argmin and argmax become two plain ones ---- */

static const Expr *lower_term(Lowering *lowering, const Node *node, ow_type type) {
    const Node *body = child(node, 0);
    if (operation_is_logical(node->op)) return lower_condition(lowering, body);
    Typing typing = infer_type(lowering, body);
    bool takes_place = typing.type == OW_AUTO && node->kind == NODE_REDUCE && type != OW_BOOL;
    if (node->derived == DERIVED_MEAN) check_place_is_float(lowering, node, type);
    ow_type own = takes_place ? type : type_or_default(typing);
    const Expr *value = lower_for_arithmetic(lowering, body, own);
    if (accumulates(node) && !type_is_float(own))
        return expr_cast(lowering->ir, type_is_unsigned(own) ? OW_U64 : OW_I64, value);
    return value;
}

/* The indices, and where among their values the ranges that vary hold. */
typedef struct Region {
    SizeList indices;
    const Expr *mask;
} Region;

static Operation reduction_of(Operation op, const Expr *body) {
    if (body->type != OW_BOOL) return op;
    return op == OP_MIN ? OP_AND : op == OP_MAX ? OP_OR : op;
}

static const Expr *reduce(Ir *ir, Operation op, Region region, const Expr *body) {
    op = reduction_of(op, body);
    const Expr *identity = expr_constant(ir, body->type, operation_identity(op, body->type));
    if (domain_is_empty(ir, region.indices)) return identity;
    return expr_reduce(ir, op, region.indices, expr_select(ir, region.mask, body, identity));
}

static void expect_one_index(Lowering *lowering, const Node *node) {
    if (node->indices.count > 1)
        reject(lowering, node, OW_ERR_SYNTAX, "%s takes one index if its range's extent varies",
               node->name);
}

/* Where the search has no place to look. */
static const Expr *is_nothing(Lowering *lowering, const Node *node, Region region) {
    Ir *ir = lowering->ir;
    if (domain_is_empty(ir, region.indices)) return expr_constant(ir, OW_BOOL, 1);
    if (region.mask->kind == EXPR_CONSTANT) return expr_apply(ir, OP_NOT, region.mask, NULL);
    expect_one_index(lowering, node);
    const Node *range = node->indices.items[0];
    bool falls =
        range->children.count == 3 && !guard_at_least(ir, lower_size(lowering, child(range, 2)), 0);
    const Size *start = lower_size(lowering, child(range, falls));
    const Size *end = lower_size(lowering, child(range, !falls));
    if (always_at_most(ir, size_offset(ir, start, 1), end)) return expr_constant(ir, OW_BOOL, 0);
    return expr_apply(ir, OP_AT_MOST, expr_size(ir, OW_I64, end), expr_size(ir, OW_I64, start));
}

static void refuse_nothing(Lowering *lowering, const Node *node, SizeList indices,
                           const Expr *fails) {
    Ir *ir = lowering->ir;
    bool happens = !domain_is_empty(ir, lowering->indices);
    if (!happens && has_range(node->indices.items[0])) return;
    if (fails->kind == EXPR_CONSTANT && fails->bits && !lowering->path)
        reject(lowering, node, OW_ERR_SHAPE, "%s of nothing: its indices range over %s", node->name,
               show_shape(lowering, OW_AUTO, extents_of(ir, indices)));
    if (!happens) return;
    const char *message =
        format_text(lowering->context, "%s of nothing: its range is empty", node->name);
    add_check(lowering, node, fails, expr_constant(ir, OW_I64, 0),
              (Failure){OW_ERR_INDEX, message, NULL});
}

/* The position if it holds the extreme, and else the highest of its type. If there is a NaN, that
 * is the extreme, and equals nothing. */
static const Expr *candidate(Ir *ir, const Expr *body, const Expr *extreme, const Expr *position) {
    if (body->type == OW_BOOL) {
        body = expr_cast(ir, OW_U8, body);
        extreme = expr_cast(ir, OW_U8, extreme);
    }
    const Expr *found = expr_apply(ir, OP_EQUAL, body, extreme);
    if (type_is_float(body->type))
        found = expr_apply(ir, OP_OR, found, expr_apply(ir, OP_NOT_EQUAL, body, body));
    return expr_select(ir, found, position,
                       expr_constant(ir, position->type, scalar_highest(position->type)));
}

/* Positions of 64 bits would halve the lanes of narrower values. */
static ow_type position_type(Ir *ir, const Size *position, ow_type values) {
    const Size *lowest = size_lowest(ir, position), *highest = size_highest(ir, position);
    bool fits = type_size(values) <= 4 && lowest && highest && guard_fits(ir, lowest) &&
                guard_fits(ir, highest) && proved_at_least(ir, lowest, INT32_MIN) &&
                proved_at_most(ir, highest, INT32_MAX);
    return fits ? OW_I32 : OW_I64;
}

/* The first position that holds the extreme. A lone index counts in its own range; several count in
 * row-major order. */
static const Expr *locate(Lowering *lowering, const Node *node, Region region, const Expr *body) {
    Ir *ir = lowering->ir;
    if (body->type == OW_BOOL) body = expr_cast(ir, OW_U8, body);
    const Expr *extreme = reduce(ir, node->op, region, body);
    const Size *position = row_major_position(ir, region.indices, extents_of(ir, region.indices));
    if (node->indices.count == 1 && node->indices.items[0]->kind == NODE_RANGE)
        position = look_up(lowering, node->indices.items[0]->name)->sizes.items[0];
    const Expr *number = expr_size(ir, position_type(ir, position, body->type), position);
    return expr_cast(ir, OW_I64, reduce(ir, OP_MIN, region, candidate(ir, body, extreme, number)));
}

/* What a loop over a range from data reduces. */
typedef struct Pass {
    Operation op;
    ow_type type;        /* the place's; OW_AUTO to count the points */
    const Expr *extreme; /* if not NULL, it looks for this */
} Pass;

static const Expr *reduce_range(Lowering *lowering, const Node *node, DataRange range, Pass pass) {
    Ir *ir = lowering->ir;
    const Expr *term = expr_constant(ir, OW_I64, 1);
    if (!pass.type && range.items.count == 1)
        return expr_apply(ir, OP_MAX, range_length(lowering, range), expr_constant(ir, OW_I64, 0));
    const char *index = range.items.items[0]->name;
    RangeLoop loop = open_range(lowering, range, child(node, 0), VOTE_REDUCE);
    const Path *path = lowering->path;
    NodeList later = {range.items.items + 1, range.items.count - 1};
    Region region = {bind_indices(lowering, later, (NodeList){0}, &range)};
    region.mask = path_since(lowering, path);
    if (range.items.count)
        term = reduce_range(lowering, node, range, pass);
    else if (pass.type)
        term = lower_term(lowering, node, pass.type);
    if (pass.extreme) term = candidate(ir, term, pass.extreme, look_up(lowering, index)->value);
    lowering->path = path;
    return close_reduction(lowering, loop, reduction_of(pass.op, term),
                           reduce(ir, pass.op, region, term));
}

/* Integers are summed exactly, and then take the float type of their place. */
static const Expr *divide_by_count(Lowering *lowering, const Node *node, Region region,
                                   DataRange range, const Expr *total, ow_type type) {
    Ir *ir = lowering->ir;
    const Expr *each = range.items.count ? reduce_range(lowering, node, range, (Pass){OP_ADD})
                                         : expr_constant(ir, OW_I64, 1);
    const Expr *count =
        region.mask->kind == EXPR_CONSTANT && region.mask->bits && !range.items.count
            ? expr_size(ir, OW_I64, count_points(ir, region.indices))
            : reduce(ir, OP_ADD, region, each);
    if (infer_type(lowering, child(node, 0)).subtracts) total = expr_cast(ir, OW_I64, total);
    return expr_apply(ir, OP_DIV, expr_cast(ir, wide_type(type), total),
                      expr_cast(ir, wide_type(type), count));
}

static const Expr *lower_reduction(Lowering *lowering, const Node *node, ow_type type) {
    Ir *ir = lowering->ir;
    Mark mark = enter_scope(lowering, node);
    bool locates = node->kind == NODE_LOCATE;
    /* A search goes through the range itself, and not through a dimension that it subscripts. */
    bool has_own_range = locates && node->indices.count == 1 && has_range(node->indices.items[0]);
    DataRange range;
    Region region = {bind_indices(lowering, node->indices,
                                  has_own_range ? (NodeList){0} : node->children, &range)};
    region.mask = path_since(lowering, mark.path);
    bool was_in_sum = lowering->in_sum;
    lowering->in_sum |= accumulates(node);
    const Expr *body = range.items.count
                           ? reduce_range(lowering, node, range, (Pass){node->op, type})
                           : lower_term(lowering, node, type);
    lowering->in_sum = was_in_sum;
    const Expr *result, *fails = NULL;
    if (!locates) {
        result = reduce(ir, node->op, region, body);
    } else if (range.items.count) {
        expect_one_index(lowering, node);
        result = reduce_range(lowering, node, range, (Pass){OP_MIN, type, body});
        fails =
            expr_apply(ir, OP_AT_MOST, range_length(lowering, range), expr_constant(ir, OW_I64, 0));
    } else {
        result = locate(lowering, node, region, body);
        fails = is_nothing(lowering, node, region);
    }
    if (node->derived == DERIVED_MEAN)
        result = divide_by_count(lowering, node, region, range, result, type);
    leave_scope(lowering, mark);
    if (fails) refuse_nothing(lowering, node, region.indices, fails);
    bool stays_wide = type_is_half(type) || (is_widened(lowering, type) && !accumulates(node));
    return stays_wide ? result : expr_cast(ir, type, result);
}
