/* Operators that write where a tensor of indices says. Each comes down to a position along one
 * axis for every element of the updates. */
#include "onnx/rules/movement.h"

enum { REPLACE, ADD, MULTIPLY, MAXIMUM, MINIMUM, MEAN };

typedef struct Reduction {
    const char *formula;
    ow_type type; /* in which it is done */
} Reduction;

static Reduction reduction_for(Trace *trace, ow_type type) {
    static const char *const formulas[] = {"scatter_replace", "scatter_sum", "scatter_product",
                                           "scatter_max",     "scatter_min", "scatter_mean"};
    int kind = choice_attribute(trace, "reduction", "none add mul max min mean");
    if (kind == MEAN && type == OW_BOOL) refuse(trace, OW_ERR_TYPE, "bool has no mean");
    if (kind == MEAN && type_is_integer(type))
        return (Reduction){"scatter_floored_mean", type_is_signed(type) ? OW_I64 : OW_U64};
    if (kind != REPLACE && type == OW_BOOL)
        return (Reduction){formulas[kind == ADD || kind == MAXIMUM ? MAXIMUM : MINIMUM], OW_U8};
    bool rounds = kind == ADD || kind == MULTIPLY || kind == MEAN;
    return (Reduction){formulas[kind], rounds && type_is_half(type) ? OW_F32 : type};
}

static Array *scatter_elements(Trace *trace) {
    Array *x = required_input(trace, 0), *indices = input_holding(trace, 1, HOLDS_INTEGERS),
          *updates = required_input(trace, 2);
    int axis = normal_axis(trace, integer_attribute(trace, "axis", 0), rank_of(x));
    require_same_type(trace, x, updates);
    agreed_shape(trace, indices->shape, updates->shape, "the shapes of indices and updates");
    Reduction reduction = reduction_for(trace, x->type);
    Array *y = copied(trace, x, reduction.type), *target = part_under(trace, y, indices, axis);
    Array *positions = COMPUTE(trace, OW_I64, indices->shape, "wrapped_indices", indices,
                               size_number(trace, x->shape.items[axis]));
    CALL(trace, reduction.formula, target, positions, updates, integer_argument(trace, axis));
    return cast_to(trace, y, x->type);
}

static Array *scatter_nd(Trace *trace) {
    Array *x = required_input(trace, 0), *indices = input_holding(trace, 1, HOLDS_INTEGERS),
          *updates = required_input(trace, 2);
    require_same_type(trace, x, updates);
    Reduction reduction = reduction_for(trace, x->type);
    Array *y = copied(trace, x, reduction.type);
    if (!is_running(trace)) set_output(trace, 0, bare_array(trace, x->type, x->shape));
    int length = tuple_length(trace, indices, rank_of(x));
    Array *positions = flat_positions(trace, indices, list_slice(x->shape, 0, length));
    agreed_shape(trace, updates->shape, spliced(trace, x->shape, 0, length, positions->shape),
                 "the shapes of updates and of what the indices select");
    const Size *count = size_product(trace->ir, positions->shape);
    const Size *width = product_of(trace, x->shape, length, rank_of(x) - length);
    positions = reshaped(trace, positions, SHAPE(count, fixed_size(trace, 1)));
    CALL(trace, reduction.formula,
         reshaped(trace, y, SHAPE(product_of(trace, x->shape, 0, length), width)),
         broadcast_to(trace, positions, SHAPE(count, width)),
         reshaped(trace, updates, SHAPE(count, width)), integer_argument(trace, 0));
    return cast_to(trace, y, x->type);
}

static Array *first_positions(Trace *trace, const Size *batch) {
    if (!optional_input(trace, 2)) return broadcast_to(trace, zero_of(trace, OW_I64), SHAPE(batch));
    Array *given = input_holding(trace, 2, HOLDS_INTEGERS);
    agreed_shape(trace, given->shape, SHAPE(batch), "the shapes of write_indices and of the batch");
    return given;
}

static Array *tensor_scatter(Trace *trace) {
    Array *cache = required_input(trace, 0), *update = required_input(trace, 1);
    int axis = normal_axis(trace, integer_attribute(trace, "axis", -2), rank_of(cache));
    if (axis == 0) refuse(trace, OW_ERR_SHAPE, "the axis must not be 0, which is the batch");
    require_same_type(trace, cache, update);
    require_rank(trace, update, rank_of(cache), rank_of(cache), "the update");
    const Size *batch = cache->shape.items[0], *room = cache->shape.items[axis];
    const Size *length = update->shape.items[axis];
    agreed_shape(trace, spliced(trace, cache->shape, axis, 1, SCALAR),
                 spliced(trace, update->shape, axis, 1, SCALAR), "the extents beside the axis");
    if (surely_less(trace, room, length))
        refuse(trace, OW_ERR_SHAPE, "the update %s is longer than the cache %s",
               spell_array(trace, update), spell_array(trace, cache));
    bool is_circular = choice_attribute(trace, "mode", "linear circular") == 1;
    Array *positions = COMPUTE(trace, OW_I64, SHAPE(batch, length), "cache_positions",
                               first_positions(trace, batch), size_number(trace, length),
                               is_circular ? size_number(trace, room) : integer_argument(trace, 0));
    Course courses[OW_MAX_RANK] = {{0, 1}};
    courses[axis] = (Course){1, 1};
    Array *y = copied(trace, cache, cache->type);
    CALL(trace, "scatter_replace", y, strided(trace, positions, update->shape, courses), update,
         integer_argument(trace, axis));
    return y;
}

const Rule scatter_rules[] = {{"Scatter", 9, 3, 3, scatter_elements},
                              {"ScatterElements", 11, 3, 3, scatter_elements},
                              {"ScatterND", 11, 3, 3, scatter_nd},
                              {"TensorScatter", 24, 2, 3, tensor_scatter},
                              {NULL}};
