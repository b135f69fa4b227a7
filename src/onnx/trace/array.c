/* Making arrays, and reading the few numbers that steer an operator. */
#include "base/scalar.h"
#include "ir/bounds.h"
#include "onnx/format/onnx.h"
#include "onnx/trace/trace.h"

#include <inttypes.h>

enum { MOST_READ = 1 << 20 };

/* In a program, an extent is at least 1 or is the constant 0. */
static const Size *checked_extent(Trace *trace, const Size *extent) {
    if (!trace->welding || size_is_constant(extent) || guard_at_least(trace->ir, extent, 1))
        return extent;
    return fixed_size(trace, guard_value(trace->ir, extent));
}

Array *bare_array(Trace *trace, ow_type type, SizeList shape) {
    if (shape.count > OW_MAX_RANK)
        refuse(trace, OW_ERR_SHAPE, "the rank would be %d; ranks go up to %d", shape.count,
               OW_MAX_RANK);
    Array *array = NEW(trace->context, Array);
    array->type = type;
    array->shape = (SizeList){NEW_ARRAY(trace->context, const Size *, shape.count), shape.count};
    int64_t bytes = sizeof(Bits);
    for (int d = 0; d < shape.count; d++) {
        const Size *size = array->shape.items[d] = checked_extent(trace, shape.items[d]);
        if (!is_running(trace) && !size_is_constant(size)) continue;
        int64_t extent = trace->welding ? size->hint : fixed_value(trace, size);
        if (extent < 0 || (extent > 0 && __builtin_mul_overflow(bytes, extent, &bytes)))
            refuse(trace, OW_ERR_SHAPE, "the shape %s %s", spell_shape(trace, shape),
                   extent < 0 ? "has a negative extent" : "overflows 64 bits");
    }
    return array;
}

SharedTensor **place_for_stored(Trace *trace) {
    PUSH(trace->context, trace->made, NULL);
    return &trace->made.items[trace->made.count - 1];
}

int64_t count_of(const Array *array) {
    int64_t count = 1;
    bool is_known = true;
    EACH(size, array->shape) {
        is_known &= size_is_constant(*size);
        if (size_is_constant(*size)) count *= (*size)->hint;
    }
    return is_known || !count ? count : -1;
}

static Array *with_storage(Trace *trace, Array *array) {
    if (!is_running(trace)) return array;
    ow_type type = stored_type(array);
    int64_t limit = trace->machine ? trace->machine->most_bytes : 0;
    if (limit && count_of(array) * type_size(type) > limit)
        refuse(trace, OW_ERR_UNSUPPORTED, "%s would take more than %" PRId64 " bytes",
               spell_array(trace, array), limit);
    int64_t extents[OW_MAX_RANK];
    for (int d = 0; d < rank_of(array); d++) extents[d] = fixed_value(trace, array->shape.items[d]);
    SharedTensor **place = place_for_stored(trace);
    raise_unless_ok(trace->context,
                    shared_create(type, rank_of(array), extents, place, trace->context->error));
    array->stored = *place;
    array->stored->type = array->type;
    return array;
}

Array *stored_array(Trace *trace, ow_type type, SizeList shape) {
    return with_storage(trace, bare_array(trace, type, shape));
}

static Array *made_writable(Trace *trace, Array *array) {
    if (trace->welding) {
        Buffer *buffer =
            add_temporary(trace->welding->program, "array", stored_type(array), array->shape);
        buffer->outlasts_loops = true;
        array->formula = whole_buffer(trace->ir, buffer);
        return array;
    }
    return with_storage(trace, array);
}

Array *new_array(Trace *trace, ow_type type, SizeList shape) {
    Array *array = bare_array(trace, type, shape);
    array->is_wide = type_is_half(type);
    return made_writable(trace, array);
}

Array *new_narrow_array(Trace *trace, ow_type type, SizeList shape) {
    return made_writable(trace, bare_array(trace, type, shape));
}

static Bits bits_at(const Array *array, int64_t position) {
    return scalar_load(stored_type(array), tensor_element(&array->stored->tensor, position));
}

/* NULL if one is beyond i64. */
static const Size **read_elements(Trace *trace, const Array *array, int64_t count) {
    const Size **elements = NEW_ARRAY(trace->context, const Size *, count);
    for (int64_t i = 0; i < count; i++) {
        int64_t value = (int64_t)bits_at(array, i);
        if (value < 0 && array->type == OW_U64) return NULL;
        elements[i] = fixed_size(trace, value);
    }
    return elements;
}

static Array *array_with_extents(Trace *trace, ow_type type, int rank, const int64_t *extents) {
    const Size *shape[OW_MAX_RANK];
    for (int d = 0; d < rank; d++) shape[d] = fixed_size(trace, extents[d]);
    return bare_array(trace, type, (SizeList){shape, rank});
}

Array *array_of_stored(Trace *trace, SharedTensor *stored) {
    const ow_tensor *tensor = &stored->tensor;
    Array *array = array_with_extents(trace, stored->type, tensor->rank, tensor->shape);
    array->is_wide = is_wide(stored);
    array->stored = stored;
    if (!trace->machine && holds_sizes(array->type) && count_of(array) <= MOST_FOLLOWED)
        array->elements = read_elements(trace, array, count_of(array));
    return array;
}

bool is_packed_weight(const Weight *weight) {
    return weight->raw.start && weight->count > MOST_FOLLOWED && type_is_narrow(weight->type) &&
           type_bits(weight->type) < 8;
}

/* A formula of the bytes in the file, row by row if each has whole bytes. */
static Array *unpacked(Trace *trace, const Weight *weight, SizeList shape) {
    int bits = type_bits(weight->type), last = shape.count - 1;
    bool has_rows = weight->shape[last] * bits % 8 == 0;
    SizeList fields = has_rows ? shape : SHAPE(fixed_size(trace, weight->count));
    const Size *length = fields.items[fields.count - 1];
    int64_t extents[OW_MAX_RANK];
    for (int d = 0; d < fields.count; d++) extents[d] = fields.items[d]->hint;
    extents[fields.count - 1] = (length->hint * bits + 7) / 8;
    ow_tensor view = ow_tensor_view((void *)weight->raw.start, OW_U8, fields.count, extents);
    SharedTensor **bytes = place_for_stored(trace);
    raise_unless_ok(trace->context, shared_view(NULL, &view, bytes, trace->context->error));
    (*bytes)->is_weight = true;
    Array *packed = array_of_stored(trace, *bytes);
    Array *codes = COMPUTE(trace, OW_U8, fields, bits == 6 ? "unpack_sixes" : "unpack_bytes",
                           packed, integer_argument(trace, bits), size_number(trace, length));
    if (storage_type(weight->type) == OW_I8) codes = lowest_bits(trace, codes, weight->type);
    return reshaped(trace, relabelled(trace, codes, weight->type), shape);
}

Array *array_of_weight(Trace *trace, Weight *weight) {
    /* Opening a large one may take memory. */
    if (!is_running(trace) && weight->type && weight->count > MOST_FOLLOWED)
        return array_with_extents(trace, weight->type, weight->rank, weight->shape);
    if (trace->welding && is_packed_weight(weight))
        return unpacked(
            trace, weight,
            array_with_extents(trace, weight->type, weight->rank, weight->shape)->shape);
    SharedTensor *stored;
    raise_unless_ok(trace->context, open_weight(weight, &stored, trace->context->error));
    return array_of_stored(trace, stored);
}

static Array *array_for(Trace *trace, ow_type type, SizeList shape, int count, bool is_stored) {
    Array *array = bare_array(trace, type, shape);
    array->is_wide = type_is_half(type);
    if (is_stored) with_storage(trace, array);
    if (count_of(array) != count)
        refuse(trace, OW_ERR_INTERNAL, "internal error: %d elements for %s", count,
               spell_array(trace, array));
    return array;
}

static void store_at(Array *array, int64_t position, Number number) {
    ow_type type = stored_type(array);
    char *element = (char *)array->stored->tensor.data + position * type_size(type);
    scalar_store(type, element, scalar_cast(number.type, type, number.bits));
}

Array *array_of_sizes(Trace *trace, ow_type type, SizeList shape, SizeList elements) {
    bool is_followed = !trace->machine && holds_sizes(type) && elements.count <= MOST_FOLLOWED;
    bool has_symbols = false;
    EACH(size, elements) has_symbols |= !size_is_constant(*size);
    Array *array = array_for(trace, type, shape, elements.count, !is_followed || !has_symbols);
    if (is_followed)
        array->elements = duplicate(trace->context, elements.items,
                                    sizeof(const Size *) * (size_t)elements.count);
    for (int i = 0; array->stored && i < elements.count; i++)
        store_at(array, i, (Number){OW_I64, (Bits)fixed_value(trace, elements.items[i])});
    return array;
}

Array *array_of_reals(Trace *trace, ow_type type, SizeList shape, RealList elements) {
    Array *array = array_for(trace, type, shape, elements.count, true);
    for (int i = 0; array->stored && i < elements.count; i++)
        store_at(array, i, (Number){OW_F64, scalar_from_double(OW_F64, elements.items[i])});
    return array;
}

Array *measured_with_next(Trace *trace, const char *label, Array *computed) {
    if (!trace->welding) return computed;
    if (trace->measured_count == trace->measurements.count)
        PUSH(trace->context, trace->measurements, computed);
    Array *array = trace->measurements.items[trace->measured_count++];
    array->label = label;
    return array;
}

bool is_measured(const Trace *trace) {
    return trace->welding && trace->measured_count < trace->measurements.count;
}

Array *measured(Trace *trace, const char *label, Array *computed) {
    bool is_new = trace->welding && trace->measured_count == trace->measurements.count;
    Array *array = measured_with_next(trace, label, computed);
    if (is_new) give_up(trace);
    return array;
}

static int readable_count(Trace *trace, const Array *array) {
    int64_t count = trace->welding ? fixed_value(trace, size_product(trace->ir, array->shape))
                                   : count_of(array);
    if (!is_running(trace) && (count < 0 || count > MOST_FOLLOWED)) give_up(trace);
    if (count > MOST_READ)
        refuse(trace, OW_ERR_SHAPE,
               "%s is too long for a list of sizes, axes or settings; the most is %d",
               spell_array(trace, array), MOST_READ);
    return (int)count;
}

/* A short one keeps them, so that later nodes and regions have the same symbols. */
static const Size **read_operand(Trace *trace, Array *array, int count) {
    const Size **elements = read_formula(trace, array, count);
    for (int i = 0; array->type == OW_U64 && i < count; i++)
        if (elements[i]->hint < 0)
            refuse(trace, OW_ERR_SHAPE, "%s has a value beyond i64", spell_array(trace, array));
    if (count == count_of(array) && count <= MOST_FOLLOWED) array->elements = elements;
    return elements;
}

SizeList sizes_in(Trace *trace, Array *array) {
    if (!holds_sizes(array->type))
        refuse(trace, OW_ERR_TYPE, "%s must hold integers", spell_array(trace, array));
    int count = readable_count(trace, array);
    if (trace->welding && !array->elements && !array->stored)
        return spliced(trace, (SizeList){read_operand(trace, array, count), count}, 0, 0, SCALAR);
    if (!array->elements && array->stored) {
        array->elements = read_elements(trace, array, count);
        if (!array->elements)
            refuse(trace, OW_ERR_SHAPE, "%s has a value beyond i64", spell_array(trace, array));
    }
    if (!array->elements) { /* kept, so that all who read it agree */
        array->elements = NEW_ARRAY(trace->context, const Size *, count);
        for (int i = 0; i < count; i++)
            array->elements[i] = size_symbol(trace->ir, "?", 0, 1, false);
    }
    return spliced(trace, (SizeList){array->elements, count}, 0, 0, SCALAR);
}

static void require_one_element(Trace *trace, const Array *array, int count) {
    if (count != 1)
        refuse(trace, OW_ERR_SHAPE, "%s must have one element", spell_array(trace, array));
}

const Size *size_in(Trace *trace, Array *array) {
    SizeList sizes = sizes_in(trace, array);
    require_one_element(trace, array, sizes.count);
    return sizes.items[0];
}

static IntegerList integers_in(Trace *trace, Array *array) {
    SizeList sizes = sizes_in(trace, array);
    IntegerList values = {0};
    EACH(size, sizes) PUSH(trace->context, values, fixed_value(trace, *size));
    return values;
}

RealList reals_in(Trace *trace, Array *array) {
    int count = readable_count(trace, array);
    RealList values = {0};
    bool is_read = !array->stored && !array->elements;
    if (is_read && count && !trace->welding) give_up(trace);
    const Size **elements = is_read && count ? read_formula(trace, array, count) : array->elements;
    for (int i = 0; i < count; i++) {
        Bits bits = array->stored ? bits_at(array, i) : (Bits)fixed_value(trace, elements[i]);
        PUSH(trace->context, values, scalar_to_double(stored_type(array), bits));
    }
    return values;
}

double real_in(Trace *trace, Array *array) {
    RealList values = reals_in(trace, array);
    require_one_element(trace, array, values.count);
    return values.items[0];
}

IntegerList integers_from(Trace *trace, int position, const char *attribute) {
    Array *array = optional_input(trace, position);
    return array ? integers_in(trace, array) : integers_attribute(trace, attribute);
}
