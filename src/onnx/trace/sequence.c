/* Reading, cutting and merging the segments of a sequence. */
#include "onnx/trace/sequence.h"

Array *array_of_sequence(Trace *trace, Sequence sequence) {
    if (trace->machine)
        refuse(trace, OW_ERR_UNSUPPORTED, "a sequence or an optional cannot be a constant");
    Array *array = bare_array(trace, OW_AUTO, SCALAR);
    array->sequence = duplicate(trace->context, &sequence, sizeof sequence);
    return array;
}

Array *tensor_input(Trace *trace, int position) {
    Array *array = required_input(trace, position);
    if (array->sequence)
        refuse(trace, OW_ERR_TYPE, "input %d must be a tensor, but is %s", position,
               spell_array(trace, array));
    return array;
}

Segment segment_of_rows(Trace *trace, Array *rows) {
    const Size *count = rows->shape.items[0];
    return (Segment){rows, NULL, count, count, spliced(trace, rows->shape, 0, 1, SCALAR), true};
}

static Array *rows_between(Trace *trace, Array *array, const Size *first, const Size *count) {
    return sliced(trace, array, 0, first, count, 1);
}

static Array *leading_rows(Trace *trace, Array *array, const Size *count) {
    return rows_between(trace, array, fixed_size(trace, 0), count);
}

int columns_of(Trace *trace, Segment segment) {
    return segment.table ? (int)fixed_value(trace, segment.table->shape.items[1])
                         : FIRST_EXTENT_COLUMN + segment.shape.count;
}

Array *flat_data_of(Trace *trace, Segment segment) {
    Array *rows = leading_rows(trace, segment.data, segment.used);
    return reshaped(trace, rows, SHAPE(size_product(trace->ir, rows->shape)));
}

Array *table_of(Trace *trace, Segment segment, int columns, const Size *shift) {
    const Size *width = fixed_size(trace, columns);
    Array *table = segment.table;
    if (table) {
        table = leading_rows(trace, table, segment.count);
    } else {
        SizeList row = spliced(trace, segment.shape, 0, 0, SHAPE(fixed_size(trace, 0)));
        table = broadcast_to(trace, size_numbers(trace, row),
                             SHAPE(segment.count, fixed_size(trace, row.count)));
    }
    const Size *step =
        segment.table ? fixed_size(trace, 0) : size_product(trace->ir, segment.shape);
    return COMPUTE(trace, OW_I64, SHAPE(segment.count, width), "shifted_table", table,
                   size_number(trace, shift), size_number(trace, step), size_number(trace, width));
}

/* ---- One tensor ---- */

/* Its start is one too high, as a symbol that is 0 would need a variant of its own. */
static Array *measured_row(Trace *trace, Segment segment, const Size *position) {
    if (!is_running(trace)) give_up(trace);
    const Size *one = fixed_size(trace, 1);
    Segment own = {.table = rows_between(trace, segment.table, position, one), .count = one};
    return measured(trace, "place", table_of(trace, own, columns_of(trace, segment), one));
}

static const Size *entry_of(Trace *trace, Array *row, int column) {
    const Size *entry =
        size_in(trace, sliced(trace, row, 1, fixed_size(trace, column), fixed_size(trace, 1), 1));
    return size_offset(trace->ir, entry, column == START_COLUMN ? -1 : 0);
}

static SizeList shape_in_row(Trace *trace, Segment segment, Array *row) {
    SizeList shape = {0};
    int most =
        segment.has_rank ? segment.shape.count : columns_of(trace, segment) - FIRST_EXTENT_COLUMN;
    for (int d = 0; d < most; d++) {
        const Size *extent = segment.has_rank ? segment.shape.items[d] : NULL;
        if (!extent) extent = entry_of(trace, row, FIRST_EXTENT_COLUMN + d);
        if (!segment.has_rank && surely_less(trace, extent, fixed_size(trace, 0))) break;
        PUSH(trace->context, shape, extent);
    }
    return shape;
}

/* The guard also moves the hints to where a tensor lies within the data. */
static void require_within(Trace *trace, Segment segment, const Size *end) {
    if (surely_less(trace, segment.used, end))
        refuse(trace, OW_ERR_SHAPE, "a tensor reaches outside its sequence");
}

Array *tensor_in_segment(Trace *trace, Segment segment, const Size *position) {
    if (!segment.table)
        return reshaped(trace, rows_between(trace, segment.data, position, fixed_size(trace, 1)),
                        segment.shape);
    Array *row = measured_row(trace, segment, position);
    SizeList shape = shape_in_row(trace, segment, row);
    const Size *start = entry_of(trace, row, START_COLUMN), *count = size_product(trace->ir, shape);
    require_within(trace, segment, size_add(trace->ir, start, count));
    return reshaped(trace, rows_between(trace, segment.data, start, count), shape);
}

/* ---- Parts ---- */

/* Along the first axis of the data. The position may be the count. */
static const Size *start_at(Trace *trace, Segment segment, const Size *position) {
    if (!segment.table || size_is(position, 0)) return position;
    if (position == segment.count) return segment.used;
    const Size *start = entry_of(trace, measured_row(trace, segment, position), START_COLUMN);
    require_within(trace, segment, start);
    return start;
}

/* A leading part keeps the arrays, so that a loop hands it on with no copy. */
Segment part_of_segment(Trace *trace, Segment segment, const Size *first, const Size *count) {
    Ir *ir = trace->ir;
    if (count == segment.count) return segment;
    const Size *start = start_at(trace, segment, first);
    Segment part = segment;
    part.count = count;
    part.used = size_sub(ir, start_at(trace, segment, size_add(ir, first, count)), start);
    part.has_room = false;
    if (size_is(first, 0)) return part;
    part.data = rows_between(trace, segment.data, start, part.used);
    if (!segment.table) return part;
    part.table = rows_between(trace, segment.table, first, count);
    part.table = table_of(trace, part, columns_of(trace, segment), size_scale(ir, start, -1));
    return part;
}

/* ---- Merging ---- */

static const Size *element_count(Trace *trace, Segment segment) {
    if (segment.table) return segment.used;
    return size_mul(trace->ir, segment.count, size_product(trace->ir, segment.shape));
}

/* Extents count as the same only if their formulas are, so that no guard depends on it. */
Segment merged_layout(Trace *trace, SegmentList segments) {
    const Size *zero = fixed_size(trace, 0);
    Segment first = segments.items[0];
    Segment merged = {.count = zero, .used = zero, .has_rank = true};
    merged.shape = spliced(trace, first.shape, 0, 0, SCALAR);
    bool is_ragged = false;
    int columns = 0;
    EACH(segment, segments) {
        merged.count = size_add(trace->ir, merged.count, segment->count);
        merged.used = size_add(trace->ir, merged.used, element_count(trace, *segment));
        merged.has_rank &= segment->has_rank && segment->shape.count == first.shape.count;
        is_ragged |= segment->table || !list_equals(segment->shape, first.shape);
        if (columns_of(trace, *segment) > columns) columns = columns_of(trace, *segment);
        for (int d = 0; merged.has_rank && d < first.shape.count; d++)
            if (segment->shape.items[d] != first.shape.items[d]) merged.shape.items[d] = NULL;
    }
    ow_type type = first.data->type;
    if (!is_ragged)
        return segment_of_rows(
            trace, bare_array(trace, type, spliced(trace, first.shape, 0, 0, SHAPE(merged.count))));
    if (!merged.has_rank) merged.shape = SCALAR;
    merged.data = bare_array(trace, type, SHAPE(merged.used));
    merged.table = bare_array(trace, OW_I64, SHAPE(merged.count, fixed_size(trace, columns)));
    return merged;
}

static void write_rows(Trace *trace, Array *target, const Size *first, Array *rows) {
    if (count_of(rows))
        CALL(trace, "assign", rows_between(trace, target, first, rows->shape.items[0]), rows);
}

void fill_merged(Trace *trace, Segment merged, SegmentList segments, bool has_first) {
    const Size *count = fixed_size(trace, 0), *used = count;
    EACH(segment, segments) {
        Array *data = merged.table ? flat_data_of(trace, *segment)
                                   : leading_rows(trace, segment->data, segment->used);
        if (!has_first || segment != segments.items) {
            write_rows(trace, merged.data, used, data);
            if (merged.table)
                write_rows(trace, merged.table, count,
                           table_of(trace, *segment, columns_of(trace, merged), used));
        }
        count = size_add(trace->ir, count, segment->count);
        used = size_add(trace->ir, used, data->shape.items[0]);
    }
}

Segment merged_segment(Trace *trace, SegmentList segments) {
    if (segments.count == 1) return segments.items[0];
    Segment merged = merged_layout(trace, segments);
    merged.data = new_array(trace, merged.data->type, merged.data->shape);
    if (merged.table) merged.table = new_array(trace, OW_I64, merged.table->shape);
    fill_merged(trace, merged, segments, false);
    return merged;
}

/* A first one of any length stays as it is. It may be what a loop has gathered so far. */
SegmentList few_segments(Trace *trace, SegmentList segments) {
    if (segments.count < 2) return segments;
    SegmentList few = {0};
    if (!size_is_constant(segments.items[0].count)) PUSH(trace->context, few, segments.items[0]);
    SegmentList rest = {segments.items + few.count, segments.count - few.count};
    PUSH(trace->context, few, merged_segment(trace, rest));
    return few;
}
