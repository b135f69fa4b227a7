/* The values of small integer and bool tensors during inference, as sizes. Sizes do not wrap, so a
 * result that may not fit its type is unknown: a new symbol, which leaves its neighbours known. */
#include "base/scalar.h"
#include "onnx/rules/rules.h"

/* NULL if it is not known. An operation on one operand gets it twice. */
typedef const Size *Arithmetic(Trace *trace, const Size *left, const Size *right);

typedef struct Follower {
    const char *op;
    void (*follow)(Trace *trace, Arithmetic *operation, SizeList result);
    Arithmetic *operation;
} Follower;

static bool is_at_least(Trace *trace, const Size *size, int64_t least) {
    return surely_at_most(trace, fixed_size(trace, least), size);
}

static const Size *if_it_fits(Trace *trace, const Size *size) {
    ow_type type = trace->outputs.items[0]->type;
    if (!size || size->overflows || !is_plain_size(size)) return NULL;
    if (type == OW_I64) return size;
    int64_t highest = type == OW_BOOL ? 1 : (int64_t)scalar_highest(type);
    return is_at_least(trace, size, type_is_signed(type) ? (int64_t)scalar_lowest(type) : 0) &&
                   (type == OW_U64 || surely_at_most(trace, size, fixed_size(trace, highest)))
               ? size
               : NULL;
}

static const Size *add(Trace *trace, const Size *left, const Size *right) {
    return size_add(trace->ir, left, right);
}

static const Size *subtract(Trace *trace, const Size *left, const Size *right) {
    return size_sub(trace->ir, left, right);
}

static const Size *multiply(Trace *trace, const Size *left, const Size *right) {
    return size_mul(trace->ir, left, right);
}

static const Size *negate(Trace *trace, const Size *left, const Size *right) {
    (void)right;
    return size_scale(trace->ir, left, -1);
}

static const Size *magnitude(Trace *trace, const Size *left, const Size *right) {
    return greater_size(trace, left, negate(trace, left, right));
}

/* 1 or -1, by which it is surely not negative; else 0. */
static int sign_of(Trace *trace, const Size *size) {
    return is_at_least(trace, size, 0) ? 1 : -surely_at_most(trace, size, fixed_size(trace, 0));
}

/* ONNX rounds toward zero and sizes round down, which is the same for magnitudes. */
static const Size *toward_zero(Trace *trace, SizeKind kind, const Size *left, const Size *right) {
    Ir *ir = trace->ir;
    int left_sign = sign_of(trace, left), right_sign = sign_of(trace, right);
    if (!left_sign || !right_sign || size_is(right, 0)) return NULL;
    const Size *result =
        size_apply(ir, kind, size_scale(ir, left, left_sign), size_scale(ir, right, right_sign));
    return size_scale(ir, result, kind == SIZE_DIV ? left_sign * right_sign : left_sign);
}

static const Size *divide(Trace *trace, const Size *left, const Size *right) {
    return toward_zero(trace, SIZE_DIV, left, right);
}

static const Size *modulo(Trace *trace, const Size *left, const Size *right) {
    if (integer_attribute(trace, "fmod", 0)) return toward_zero(trace, SIZE_MOD, left, right);
    return size_is(right, 0) ? NULL : size_mod(trace->ir, left, right);
}

static const Size *truth(Trace *trace, bool holds, bool fails) {
    return holds || fails ? fixed_size(trace, holds) : NULL;
}

static bool surely_equal(Trace *trace, const Size *left, const Size *right) {
    return left == right || (trace->welding && !surely_differ(trace, left, right));
}

static const Size *equal(Trace *trace, const Size *left, const Size *right) {
    return truth(trace, surely_equal(trace, left, right), surely_differ(trace, left, right));
}

static const Size *differ(Trace *trace, const Size *left, const Size *right) {
    return truth(trace, surely_differ(trace, left, right), surely_equal(trace, left, right));
}

static const Size *less(Trace *trace, const Size *left, const Size *right) {
    return truth(trace, surely_less(trace, left, right), surely_at_most(trace, right, left));
}

static const Size *at_most(Trace *trace, const Size *left, const Size *right) {
    return truth(trace, surely_at_most(trace, left, right), surely_less(trace, right, left));
}

static const Size *greater(Trace *trace, const Size *size, const Size *bound) {
    return less(trace, bound, size);
}

static const Size *at_least(Trace *trace, const Size *size, const Size *bound) {
    return at_most(trace, bound, size);
}

static const Size *both(Trace *trace, const Size *left, const Size *right) {
    return truth(trace, size_is(left, 1) && size_is(right, 1),
                 size_is(left, 0) || size_is(right, 0));
}

static const Size *either(Trace *trace, const Size *left, const Size *right) {
    return truth(trace, size_is(left, 1) || size_is(right, 1),
                 size_is(left, 0) && size_is(right, 0));
}

static const Size *opposite(Trace *trace, const Size *left, const Size *right) {
    return truth(trace, size_is(left, 0), size_is(right, 1));
}

static const Size *apply(Trace *trace, Arithmetic *operation, const Size *left, const Size *right) {
    return left ? if_it_fits(trace, operation(trace, left, right)) : NULL;
}

/* An input's elements, one for each of the result's. */
static const Size **operand(Trace *trace, int position) {
    sizes_in(trace, required_input(trace, position));
    return broadcast_to(trace, required_input(trace, position), trace->outputs.items[0]->shape)
        ->elements;
}

static void unary(Trace *trace, Arithmetic *operation, SizeList result) {
    const Size **x = operand(trace, 0);
    for (int i = 0; i < result.count; i++) result.items[i] = apply(trace, operation, x[i], x[i]);
}

static void variadic(Trace *trace, Arithmetic *operation, SizeList result) {
    for (int position = 0; position < trace->inputs.count; position++) {
        const Size **x = operand(trace, position);
        for (int i = 0; i < result.count; i++)
            result.items[i] = position ? apply(trace, operation, result.items[i], x[i]) : x[i];
    }
}

/* With one result, the axes do not matter. */
static void reduce(Trace *trace, Arithmetic *operation, SizeList result) {
    SizeList x = sizes_in(trace, required_input(trace, 0));
    for (int i = 0; result.count == 1 && i < x.count; i++)
        *result.items = i ? apply(trace, operation, *result.items, x.items[i]) : x.items[0];
}

static void cast(Trace *trace, Arithmetic *to_bool, SizeList result) {
    ow_type from = required_input(trace, 0)->type, to = trace->outputs.items[0]->type;
    bool widens = type_size(to) > type_size(from) && (type_is_signed(to) || !type_is_signed(from));
    const Size **x = operand(trace, 0), *zero = fixed_size(trace, 0);
    for (int i = 0; i < result.count; i++)
        result.items[i] = to == OW_BOOL ? to_bool(trace, x[i], zero)
                          : widens      ? x[i]
                                        : if_it_fits(trace, x[i]);
}

static void where(Trace *trace, Arithmetic *unused, SizeList result) {
    (void)unused;
    const Size **condition = operand(trace, 0), **yes = operand(trace, 1), **no = operand(trace, 2);
    for (int i = 0; i < result.count; i++)
        if (size_is_constant(condition[i]) || yes[i] == no[i])
            result.items[i] = size_is(condition[i], 0) ? no[i] : yes[i];
}

static void range(Trace *trace, Arithmetic *next, SizeList result) {
    const Size *delta = size_in(trace, required_input(trace, 2));
    result.items[0] = size_in(trace, required_input(trace, 0));
    for (int i = 1; i < result.count; i++)
        result.items[i] = apply(trace, next, result.items[i - 1], delta);
}

/* The count of elements from the node's axis on. */
static int count_from_axis(Trace *trace, const Array *array, int skipped) {
    int first = normal_axis(trace, integer_attribute(trace, "axis", 0), rank_of(array)) + skipped;
    return (int)size_product(trace->ir, list_slice(array->shape, first, rank_of(array) - first))
        ->hint;
}

static void gather(Trace *trace, Arithmetic *unused, SizeList result) {
    (void)unused;
    SizeList x = sizes_in(trace, required_input(trace, 0)),
             indices = sizes_in(trace, required_input(trace, 1));
    int inner = count_from_axis(trace, required_input(trace, 0), 1);
    int extent = count_from_axis(trace, required_input(trace, 0), 0) / inner;
    for (int i = 0; i < result.count; i++) {
        const Size *index = indices.items[i / inner % indices.count];
        if (!size_is_constant(index) || index->hint < -extent || index->hint >= extent) continue;
        int64_t row =
            (int64_t)(i / inner / indices.count) * extent + floor_modulo(index->hint, extent);
        result.items[i] = x.items[row * inner + i % inner];
    }
}

static void concat(Trace *trace, Arithmetic *unused, SizeList result) {
    (void)unused;
    int whole = count_from_axis(trace, trace->outputs.items[0], 0), start = 0;
    EACH(part, trace->inputs) {
        SizeList x = sizes_in(trace, *part);
        int width = count_from_axis(trace, *part, 0);
        for (int i = 0; i < x.count; i++)
            result.items[i / width * whole + start + i % width] = x.items[i];
        start += width;
    }
}

static const Follower followers[] = {{"Concat", concat},
                                     {"Gather", gather},
                                     {"Where", where},
                                     {"Range", range, add},
                                     {"Cast", cast, differ},
                                     {"CastLike", cast, differ},
                                     {"Add", variadic, add},
                                     {"Sub", variadic, subtract},
                                     {"Mul", variadic, multiply},
                                     {"Div", variadic, divide},
                                     {"Mod", variadic, modulo},
                                     {"Min", variadic, lesser_size},
                                     {"Max", variadic, greater_size},
                                     {"Neg", unary, negate},
                                     {"Abs", unary, magnitude},
                                     {"Equal", variadic, equal},
                                     {"Less", variadic, less},
                                     {"LessOrEqual", variadic, at_most},
                                     {"Greater", variadic, greater},
                                     {"GreaterOrEqual", variadic, at_least},
                                     {"And", variadic, both},
                                     {"Or", variadic, either},
                                     {"Xor", variadic, differ},
                                     {"Not", unary, opposite},
                                     {"ReduceProd", reduce, multiply},
                                     {"ReduceSum", reduce, add},
                                     {"ReduceMin", reduce, lesser_size},
                                     {"ReduceMax", reduce, greater_size}};

/* -1 unless sizes can stand for its elements. An unknown u64 may be beyond them. */
static int followed_count(const Array *array) {
    int64_t count = holds_sizes(array->type) ? 1 : -1;
    EACH(extent, array->shape) {
        if (count < 0 || !size_is_constant(*extent) || (*extent)->hint > MOST_FOLLOWED) return -1;
        count *= (*extent)->hint;
        if (count > MOST_FOLLOWED) return -1;
    }
    return (int)count;
}

static bool has_followed_inputs(const Trace *trace) {
    bool any_is_known = false;
    EACH(item, trace->inputs) {
        const Array *array = *item;
        if (!array) continue;
        if (followed_count(array) < 0 || (array->type == OW_U64 && !array->elements)) return false;
        if (trace->welding && !array->elements) return false;
        any_is_known |= array->elements != NULL;
    }
    return any_is_known;
}

void follow_elements(Trace *trace) {
    Array *y = trace->outputs.count ? trace->outputs.items[0] : NULL;
    int count = y && !y->elements ? followed_count(y) : 0;
    if (count <= 0 || !has_followed_inputs(trace)) return;
    const Follower *follower = followers, *end = followers + COUNT_OF(followers);
    while (follower < end && !node_is(trace->node, follower->op)) follower++;
    if (follower == end) return;
    SizeList result = {NEW_ARRAY(trace->context, const Size *, count), count};
    follower->follow(trace, follower->operation, result);
    EACH(element, result) {
        if (!*element && (y->type == OW_U64 || trace->welding)) return;
        if (!*element) *element = size_symbol(trace->ir, "?", 0, 1, false);
    }
    y->elements = result.items;
}
