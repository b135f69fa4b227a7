/* Sizes, shapes and axes in rules. */
#include "ir/bounds.h"
#include "ir/print.h"
#include "onnx/trace/sequence.h"

#include <inttypes.h>

const Size *fixed_size(Trace *trace, int64_t value) {
    return size_constant(trace->ir, value);
}

SizeList fixed_sizes(Trace *trace, IntegerList values) {
    SizeList sizes = {0};
    EACH(value, values) PUSH(trace->context, sizes, fixed_size(trace, *value));
    return sizes;
}

const Size *unknown_extent(Trace *trace) {
    if (trace->welding) refuse(trace, OW_ERR_INTERNAL, "internal error: an extent is not known");
    return size_symbol(trace->ir, "?", 0, 1, true);
}

SizeList unknown_shape(Trace *trace, int rank) {
    SizeList shape = {0};
    for (int d = 0; d < rank; d++) PUSH(trace->context, shape, unknown_extent(trace));
    return shape;
}

int64_t fixed_value(Trace *trace, const Size *size) {
    if (size_is_constant(size)) return size->hint;
    if (!is_running(trace)) give_up(trace);
    if (trace->welding) return guard_value(trace->ir, size);
    /* Arithmetic on constants leaves an operation only where it overflows. */
    refuse(trace, OW_ERR_SHAPE, "a size overflows 64 bits");
}

static const Size *plainer(const Size *left, const Size *right) {
    if (size_is_constant(left) != size_is_constant(right))
        return size_is_constant(left) ? left : right;
    return left->id < right->id ? left : right;
}

void note_agreement(Trace *trace, const Size *left, const Size *right) {
    if (is_running(trace) || left == right) return;
    PUSH(trace->context, trace->symbols->agreed, left);
    PUSH(trace->context, trace->symbols->agreed, right);
}

static const Size *agree(Trace *trace, const Size *left, const Size *right) {
    note_agreement(trace, left, right);
    return plainer(left, right);
}

const Size *agreed_size(Trace *trace, const Size *left, const Size *right, const char *what) {
    if (surely_differ(trace, left, right))
        refuse(trace, OW_ERR_SHAPE, "%s differ: %s and %s", what, spell_size(trace, left),
               spell_size(trace, right));
    return agree(trace, left, right);
}

SizeList agreed_shape(Trace *trace, SizeList left, SizeList right, const char *what) {
    SizeList shape = {0};
    for (int d = 0; d < left.count && left.count == right.count; d++)
        if (!surely_differ(trace, left.items[d], right.items[d]))
            PUSH(trace->context, shape, agree(trace, left.items[d], right.items[d]));
    if (shape.count != left.count || shape.count != right.count)
        refuse(trace, OW_ERR_SHAPE, "%s differ: %s and %s", what, spell_shape(trace, left),
               spell_shape(trace, right));
    return shape;
}

/* Keys of one int lead to a list of members, and longer ones from such a list to its symbol. */
static const void **members_slot(Trace *trace, const Size *size) {
    return table_slot(trace->context, &trace->symbols->broadcasts, &size->id, sizeof size->id);
}

static SizeList members_of(Trace *trace, const Size **size) {
    const SizeList *members = *members_slot(trace, *size);
    return members ? *members : ONE(SizeList, size);
}

/* min(n, k) for k > 0 is n, or else they broadcast only if it is 1. A table sliced by n gives it.
 */
static bool is_capped(const Size *size, const Size *by) {
    if (size->kind != SIZE_MINIMUM || (size->left != by && size->right != by)) return false;
    const Size *cap = size->left == by ? size->right : size->left;
    return size_is_constant(cap) && cap->hint > 0;
}

/* Either may be 1 at run time, so the result is a symbol of its own: one for each set of sizes. */
static const Size *broadcast_symbols(Trace *trace, const Size *left, const Size *right) {
    enum { MOST_MEMBERS = 16 };
    if (is_capped(left, right) || is_capped(right, left))
        return is_capped(left, right) ? right : left;
    Context *context = trace->context;
    SizeList members = list_union(context, members_of(trace, &left), members_of(trace, &right));
    if (members.count > MOST_MEMBERS) return unknown_extent(trace);
    const void **symbol = table_slot(context, &trace->symbols->broadcasts, members.items,
                                     sizeof(const Size *) * (size_t)members.count);
    if (!*symbol) {
        *symbol = unknown_extent(trace);
        *members_slot(trace, *symbol) = duplicate(context, &members, sizeof members);
    }
    return *symbol;
}

/* NULL if they do not broadcast. */
static const Size *broadcast_sizes(Trace *trace, const Size *left, const Size *right) {
    if (left == right || size_is(right, 1)) return left;
    if (size_is(left, 1)) return right;
    if (size_is_constant(left) && size_is_constant(right)) return NULL;
    if (trace->welding) {
        if (guard_holds(trace->ir, left, IS_EQUAL, right)) return plainer(left, right);
        if (guard_equals(trace->ir, right, 1)) return left;
        if (guard_equals(trace->ir, left, 1)) return right;
        /* For the choice of other hints: see compile/specialize.c. */
        surely_differ(trace, left, right);
        surely_differ(trace, right, fixed_size(trace, 1));
        surely_differ(trace, left, fixed_size(trace, 1));
        return NULL;
    }
    if (size_is_constant(left) || size_is_constant(right)) return plainer(left, right);
    return broadcast_symbols(trace, left, right);
}

SizeList broadcast_shapes(Trace *trace, SizeList left, SizeList right) {
    int rank = left.count > right.count ? left.count : right.count;
    const Size *one = fixed_size(trace, 1);
    SizeList shape = {0};
    for (int back = rank; back > 0; back--) {
        const Size *size =
            broadcast_sizes(trace, back <= left.count ? left.items[left.count - back] : one,
                            back <= right.count ? right.items[right.count - back] : one);
        if (!size)
            refuse(trace, OW_ERR_SHAPE, "the shapes %s and %s do not broadcast",
                   spell_shape(trace, left), spell_shape(trace, right));
        PUSH(trace->context, shape, size);
    }
    return shape;
}

int normal_axis(Trace *trace, int64_t axis, int rank) {
    if (axis < -rank || axis >= rank)
        refuse(trace, OW_ERR_SHAPE, "there is no axis %" PRId64 " in rank %d", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

uint32_t axis_set(Trace *trace, IntegerList axes, int rank) {
    if (rank > OW_MAX_RANK)
        refuse(trace, OW_ERR_SHAPE, "the rank would be %d; ranks go up to %d", rank, OW_MAX_RANK);
    uint32_t set = 0;
    EACH(axis, axes) {
        uint32_t bit = (uint32_t)1 << normal_axis(trace, *axis, rank);
        if (set & bit) refuse(trace, OW_ERR_SHAPE, "axis %" PRId64 " is given twice", *axis);
        set |= bit;
    }
    return set;
}

const Size *extent_of(Trace *trace, const Array *array, int64_t axis) {
    return array->shape.items[normal_axis(trace, axis, rank_of(array))];
}

SizeList spliced(Trace *trace, SizeList shape, int axis, int count, SizeList replacement) {
    SizeList result = {0};
    for (int d = 0; d < axis; d++) PUSH(trace->context, result, shape.items[d]);
    EACH(size, replacement) PUSH(trace->context, result, *size);
    for (int d = axis + count; d < shape.count; d++) PUSH(trace->context, result, shape.items[d]);
    return result;
}

/* Operations on symbols share their parts, and can take far more text than memory. */
const char *spell_size(Trace *trace, const Size *size) {
    if (trace->welding) return format_text(trace->context, "%" PRId64, size->hint);
    bool is_short = size_is_constant(size) || size->kind == SIZE_SYMBOL;
    return is_short ? print_size(trace->context, size) : "?";
}

const char *spell_shape(Trace *trace, SizeList shape) {
    Text text = text_new(trace->context);
    for (int d = 0; d < shape.count && d <= OW_MAX_RANK; d++)
        text_add(&text, "%s%s", d ? ", " : "", spell_size(trace, shape.items[d]));
    return format_text(trace->context, "[%s]", text.bytes);
}

const char *spell_array(Trace *trace, const Array *array) {
    if (array->sequence) return array->sequence->is_absent ? "an empty optional" : "a sequence";
    return format_text(trace->context, "%s%s", ow_type_name(array->type),
                       spell_shape(trace, array->shape));
}

void require_rank(Trace *trace, const Array *array, int least, int most, const char *what) {
    if (rank_of(array) >= least && rank_of(array) <= most) return;
    refuse(trace, OW_ERR_SHAPE, "%s must have %srank %d, but is %s", what,
           least == most            ? ""
           : rank_of(array) < least ? "at least "
                                    : "at most ",
           rank_of(array) < least ? least : most, spell_array(trace, array));
}

void require_same_type(Trace *trace, const Array *left, const Array *right) {
    if (left->type != right->type)
        refuse(trace, OW_ERR_TYPE, "the types of %s and %s must be the same",
               spell_array(trace, left), spell_array(trace, right));
}
