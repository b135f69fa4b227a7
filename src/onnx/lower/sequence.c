/* Sequences between regions, and from one iteration of a loop to the next.
 *
 * A loop merges the segments of a sequence that it carries, so that its regions repeat. The merged
 * arrays have twice the rows that they need, and later iterations write to that room in place. So
 * appending takes linear time:
 *
 *     [data: f32[8, 3] with 5 rows in use, x: f32[1, 3]]  ->  [the same data with 6 rows in use]
 *
 * Sequences that came from one another share their arrays. The first to extend those takes the
 * room, and the others, which never read past their own rows, make a copy if they grow. */
#include "onnx/trace/sequence.h"

#include "onnx/lower/weld.h"

/* ---- Iterations ---- */

static bool has_rows(Trace *trace, const Array *array, const Array *needed) {
    return surely_at_most(trace, needed->shape.items[0], array->shape.items[0]);
}

static bool can_extend(Trace *trace, Segment first, Segment merged) {
    return first.has_room && !first.data->extender && !first.table == !merged.table &&
           columns_of(trace, first) == columns_of(trace, merged) &&
           has_rows(trace, first.data, merged.data) &&
           (!first.table || has_rows(trace, first.table, merged.table));
}

static Array *with_room(Weld *weld, const char *name, const Array *needed) {
    Trace *trace = &weld->trace;
    const Size *capacity = size_scale(trace->ir, needed->shape.items[0], 2);
    Array like = {needed->type, type_is_half(needed->type),
                  spliced(trace, needed->shape, 0, 1, SHAPE(capacity))};
    return new_result(weld, name, &like);
}

/* Its arrays are handed on as they are. */
static bool lies_in_operands(Segment segment) {
    return segment.data->operand && (!segment.table || segment.table->operand);
}

static Segment merged_for_loop(Weld *weld, const char *name, SegmentList segments) {
    Trace *trace = &weld->trace;
    Segment first = segments.items[0];
    if (segments.count == 1 && lies_in_operands(first)) return first;
    Segment merged = merged_layout(trace, segments);
    bool is_in_place = can_extend(trace, first, merged);
    if (is_in_place) {
        merged.data = duplicate(weld->context, first.data, sizeof(Array));
        merged.table = first.table;
        first.data->extender = trace->node;
    } else {
        merged.data = with_room(weld, name, merged.data);
        widen(weld, merged.data, spliced(trace, merged.data->shape, 0, 1, SHAPE(NULL)));
        if (merged.table) {
            merged.table = with_room(weld, name, merged.table);
            widen(weld, merged.table, SHAPE(NULL, merged.table->shape.items[1]));
        }
    }
    merged.has_room = true;
    fill_merged(trace, merged, segments, is_in_place);
    return merged;
}

/* An extent that has changed in the loop is handed on as a symbol, or is left to the table. */
static void widen_tensors(Weld *weld, Segment *segment, Segment before) {
    Trace *trace = &weld->trace;
    if (list_equals(segment->shape, before.shape)) return;
    if (!segment->table) {
        bool is_new = segment->data->operand->slot >= weld->welding.operand_count;
        const Size *capacity = is_new ? NULL : segment->data->shape.items[0];
        widen(weld, segment->data, spliced(trace, before.shape, 0, 0, SHAPE(capacity)));
        return;
    }
    segment->shape = spliced(trace, segment->shape, 0, 0, SCALAR);
    for (int d = 0; d < segment->shape.count; d++)
        if (d >= before.shape.count || segment->shape.items[d] != before.shape.items[d])
            segment->shape.items[d] = NULL;
}

Array *carried_sequence(Weld *weld, const char *name, Array *array, const Array *before) {
    Trace *trace = &weld->trace;
    Sequence sequence = *array->sequence;
    if (!sequence.segments.count) return array;
    Segment segment = merged_for_loop(weld, name, sequence.segments);
    if (before && before->sequence && before->sequence->segments.count)
        widen_tensors(weld, &segment, before->sequence->segments.items[0]);
    segment.count = size_alias(trace->ir, segment.count);
    segment.used = segment.table ? size_alias(trace->ir, segment.used) : segment.count;
    sequence.segments = (SegmentList){0};
    PUSH(weld->context, sequence.segments, segment);
    return array_of_sequence(trace, sequence);
}

void prepare_captured_sequences(Weld *weld, const GraphNode *loop) {
    EACH(value, loop->captured) {
        const Array *array = (*value)->weight ? NULL : array_of(weld, *value);
        if (!array || !array->sequence || array->sequence->segments.count < 2) continue;
        Sequence sequence = *array->sequence;
        sequence.segments = few_segments(&weld->trace, sequence.segments);
        set_inferred(&weld->inference, *value, array_of_sequence(&weld->trace, sequence));
        weld->facts[(*value)->id].is_constant = false;
    }
}

/* ---- Handing on ---- */

/* A sequence's first part has its type and `is_absent`. Each segment follows as a list of these
 * sizes, its data and any table. */
enum { COUNT, USED, HAS_TABLE, HAS_RANK, HAS_ROOM, FIRST_EXTENT };

ArrayList parts_of_sequence(Trace *trace, const Sequence *sequence) {
    ArrayList parts = {0};
    PUSH(trace->context, parts,
         size_numbers(trace, fixed_sizes(trace, INTEGERS(sequence->type, sequence->is_absent))));
    EACH(segment, sequence->segments) {
        bool has_room = segment->has_room && !segment->data->extender;
        SizeList sizes = list_join(
            trace->context, SHAPE(segment->count, segment->used),
            fixed_sizes(trace, INTEGERS(segment->table != NULL, segment->has_rank, has_room)));
        for (int d = 0; segment->table && d < segment->shape.count; d++)
            PUSH(trace->context, sizes,
                 segment->shape.items[d] ? segment->shape.items[d] : fixed_size(trace, -1));
        PUSH(trace->context, parts, size_numbers(trace, sizes));
        PUSH(trace->context, parts, segment->data);
        if (segment->table) PUSH(trace->context, parts, segment->table);
    }
    return parts;
}

/* All that share an operand get one array, which tells whether its room has been taken. */
static Array *shared_array(const Weld *weld, Array *array) {
    EACH(binding, weld->given)
        if (array->operand && binding->role == ROLE_PART && binding->operand == array->operand &&
            binding->array->type == array->type)
            return binding->array;
    return array;
}

static Segment take_segment(Weld *weld, Array *const **next) {
    Trace *trace = &weld->trace;
    SizeList sizes = sizes_in(trace, *(*next)++);
    Segment segment = {shared_array(weld, *(*next)++), NULL, sizes.items[COUNT], sizes.items[USED]};
    segment.has_rank = sizes.items[HAS_RANK]->hint;
    segment.has_room = sizes.items[HAS_ROOM]->hint && segment.data->operand;
    if (sizes.items[HAS_TABLE]->hint)
        segment.table = *(*next)++;
    else
        segment.shape = spliced(trace, segment.data->shape, 0, 1, SCALAR);
    for (int i = FIRST_EXTENT; i < sizes.count; i++)
        PUSH(weld->context, segment.shape, size_is(sizes.items[i], -1) ? NULL : sizes.items[i]);
    /* This changes no value. It lets proofs know that what is in use lies within the arrays. */
    const Array *rows = segment.table ? segment.table : segment.data;
    segment.count = lesser_size(trace, segment.count, rows->shape.items[0]);
    segment.used = lesser_size(trace, segment.used, segment.data->shape.items[0]);
    return segment;
}

Array *sequence_of_parts(Weld *weld, ArrayList parts) {
    const Size *const *header = parts.items[0]->elements;
    Sequence sequence = {(ow_type)header[0]->hint, .is_absent = header[1]->hint};
    for (Array *const *next = parts.items + 1; next < parts.items + parts.count;)
        PUSH(weld->context, sequence.segments, take_segment(weld, &next));
    return array_of_sequence(&weld->trace, sequence);
}
