/* The operators on sequences and optionals. */
#include "onnx/trace/sequence.h"
#include "onnx/rules/movement.h"

/* Each length that a plan reads is a symbol, and has a variant for 0. More stay in a table. */
enum { MOST_READ_LENGTHS = 4 };

static Sequence sequence_input(Trace *trace, int position) {
    const Array *array = required_input(trace, position);
    if (!array->sequence || array->sequence->is_absent)
        refuse(trace, OW_ERR_TYPE, "input %d must be a sequence, but is %s", position,
               spell_array(trace, array));
    return *array->sequence;
}

static const Size *length_of(Trace *trace, Sequence sequence) {
    const Size *length = fixed_size(trace, 0);
    EACH(segment, sequence.segments) length = size_add(trace->ir, length, segment->count);
    return length;
}

/* Inference gives up unless it can prove either answer. */
static bool is_less(Trace *trace, const Size *left, const Size *right) {
    if (surely_less(trace, left, right)) return true;
    if (!is_running(trace) && !surely_at_most(trace, right, left)) give_up(trace);
    return false;
}

/* ---- Making sequences ---- */

/* No segment is empty. Inference need not know that. */
static void add_segment(Trace *trace, Sequence *sequence, Segment segment) {
    if (!size_is(segment.count, 0)) PUSH(trace->context, sequence->segments, segment);
}

static void add_tensor(Trace *trace, Sequence *sequence, Array *tensor) {
    if (sequence->type && sequence->type != tensor->type)
        refuse(trace, OW_ERR_TYPE, "a sequence of %s cannot hold %s", ow_type_name(sequence->type),
               spell_array(trace, tensor));
    sequence->type = tensor->type;
    SizeList shape = spliced(trace, tensor->shape, 0, 0, SHAPE(fixed_size(trace, 1)));
    add_segment(trace, sequence, segment_of_rows(trace, reshaped(trace, tensor, shape)));
}

/* A `dtype` of 0 leaves the type to the first tensor. */
static Array *sequence_empty(Trace *trace) {
    Sequence sequence = {OW_F32};
    if (has_attribute(trace, "dtype"))
        sequence.type =
            required_integer(trace, "dtype") ? any_type_attribute(trace, "dtype") : OW_AUTO;
    return array_of_sequence(trace, sequence);
}

static Array *sequence_construct(Trace *trace) {
    Sequence sequence = {0};
    for (int i = 0; i < trace->inputs.count; i++)
        add_tensor(trace, &sequence, tensor_input(trace, i));
    return array_of_sequence(trace, sequence);
}

/* `count` parts of one length, from `start` on along the axis. */
static void add_equal_parts(Trace *trace, Sequence *sequence, int axis, const Size *start,
                            const Size *count, const Size *length) {
    if (surely_at_most(trace, count, fixed_size(trace, 0))) return;
    Array *x =
        sliced(trace, required_input(trace, 0), axis, start, size_mul(trace->ir, count, length), 1);
    x = reshaped(trace, x, spliced(trace, x->shape, axis, 1, SHAPE(count, length)));
    add_segment(trace, sequence, segment_of_rows(trace, moved_axis(trace, x, axis, 0)));
}

/* The last part may be shorter. */
static void split_evenly(Trace *trace, Sequence *sequence, int axis, const Size *length) {
    Ir *ir = trace->ir;
    const Size *extent = required_input(trace, 0)->shape.items[axis], *zero = fixed_size(trace, 0);
    if (!is_less(trace, zero, length))
        refuse(trace, OW_ERR_SHAPE, "split is %s, but must be positive", spell_size(trace, length));
    const Size *count = size_div(ir, extent, length), *whole = size_mul(ir, count, length);
    add_equal_parts(trace, sequence, axis, zero, count, length);
    if (is_less(trace, whole, extent))
        add_equal_parts(trace, sequence, axis, whole, fixed_size(trace, 1),
                        size_sub(ir, extent, whole));
}

static void split_by_sizes(Trace *trace, Sequence *sequence, int axis, SizeList lengths) {
    const Size *total = fixed_size(trace, 0), *start = total;
    EACH(length, lengths)
        total = size_add(trace->ir, total, require_nonnegative(trace, *length, "a part"));
    agreed_size(trace, total, required_input(trace, 0)->shape.items[axis],
                "the sum of the parts and the extent");
    for (int first = 0, end = 0; first < lengths.count; first = end) {
        const Size *length = lengths.items[first];
        while (end < lengths.count && lengths.items[end] == length) end++;
        add_equal_parts(trace, sequence, axis, start, fixed_size(trace, end - first), length);
        start = size_add(trace->ir, start, size_scale(trace->ir, length, end - first));
    }
}

static void split_by_table(Trace *trace, Sequence *sequence, int axis, Array *lengths) {
    if (!is_running(trace)) give_up(trace);
    Array *x = required_input(trace, 0);
    SizeList block = around_axis(trace, x->shape, axis);
    SizeList row = spliced(trace, x->shape, 0, 0, SHAPE(fixed_size(trace, 0)));
    Segment parts = {flattened(trace, x), .count = lengths->shape.items[0],
                     .shape = spliced(trace, x->shape, axis, 1, SHAPE(NULL)), .has_rank = true};
    parts.used = parts.data->shape.items[0];
    lengths = cast_to(trace, lengths, OW_I64);
    parts.table = COMPUTE(trace, OW_I64, SHAPE(parts.count, fixed_size(trace, row.count)),
                          "table_of_parts", lengths, size_numbers(trace, row),
                          integer_argument(trace, FIRST_EXTENT_COLUMN + axis),
                          size_number(trace, size_mul(trace->ir, block.items[0], block.items[2])));
    if (!size_is(block.items[0], 1) && count_of(x))
        parts.data = COMPUTE(trace, x->type, parts.data->shape, "parts_end_to_end",
                             reshaped(trace, x, block), lengths);
    add_segment(trace, sequence, parts);
}

/* A fill, such as the ones that PyTorch writes for repeat_interleave, needs no table either. */
static void split_by_list(Trace *trace, Sequence *sequence, int axis, Array *lengths) {
    const Expr *element = lengths->formula.element;
    if (lengths->elements || (count_of(lengths) >= 0 && count_of(lengths) <= MOST_READ_LENGTHS)) {
        split_by_sizes(trace, sequence, axis, sizes_in(trace, lengths));
    } else if (element && element->kind == EXPR_CONSTANT) {
        const Size *count = lengths->shape.items[0],
                   *length = fixed_size(trace, (int64_t)element->bits);
        agreed_size(trace, size_mul(trace->ir, count, require_nonnegative(trace, length, "a part")),
                    required_input(trace, 0)->shape.items[axis],
                    "the sum of the parts and the extent");
        add_equal_parts(trace, sequence, axis, fixed_size(trace, 0), count, length);
    } else {
        split_by_table(trace, sequence, axis, lengths);
    }
}

static Array *split_to_sequence(Trace *trace) {
    Array *x = tensor_input(trace, 0);
    int axis = normal_axis(trace, integer_attribute(trace, "axis", 0), rank_of(x));
    Sequence sequence = {x->type};
    Array *split = optional_input(trace, 1) ? tensor_input(trace, 1) : NULL;
    if (split) require_rank(trace, input_holding(trace, 1, HOLDS_INTEGERS), 0, 1, "split");
    const Size *one = fixed_size(trace, 1);
    const Size *length = !split ? one : rank_of(split) ? NULL : size_in(trace, split);
    /* As in ONNX Runtime, `keepdims` counts beside a split of 1 too. */
    if (length && !integer_attribute(trace, "keepdims", 1) && !is_less(trace, one, length) &&
        !is_less(trace, length, one))
        add_segment(trace, &sequence, segment_of_rows(trace, moved_axis(trace, x, axis, 0)));
    else if (length)
        split_evenly(trace, &sequence, axis, length);
    else
        split_by_list(trace, &sequence, axis, required_input(trace, 1));
    return array_of_sequence(trace, sequence);
}

/* ---- Positions ---- */

/* From 0. With `may_be_end`, the length itself is one. */
static const Size *position_in(Trace *trace, Sequence sequence, int input, bool may_be_end) {
    tensor_input(trace, input);
    const Size *given = size_in(trace, input_holding(trace, input, HOLDS_INTEGERS));
    const Size *length = length_of(trace, sequence), *zero = fixed_size(trace, 0);
    bool is_negative = is_less(trace, given, zero);
    if (is_negative ? surely_less(trace, given, size_scale(trace->ir, length, -1))
                    : surely_at_most(trace, size_offset(trace->ir, length, may_be_end), given))
        refuse(trace, OW_ERR_INDEX, "the position %s is outside a sequence of length %s",
               spell_size(trace, given), spell_size(trace, length));
    return is_negative ? size_add(trace->ir, given, length) : given;
}

/* If the position is no fixed distance from either end, each segment would get a plan. */
static Sequence ready_for(Trace *trace, Sequence sequence, const Size *position) {
    if (!size_is_constant(position) &&
        !size_is_constant(size_sub(trace->ir, length_of(trace, sequence), position)))
        sequence.segments = few_segments(trace, sequence.segments);
    return sequence;
}

/* The number of the segment that has the position, which becomes one within that. */
static int find_segment(Trace *trace, SegmentList segments, const Size **position) {
    int number = 0;
    while (number < segments.count - 1 && !is_less(trace, *position, segments.items[number].count))
        *position = size_sub(trace->ir, *position, segments.items[number++].count);
    return number;
}

static Array *sequence_at(Trace *trace) {
    Sequence sequence = sequence_input(trace, 0);
    const Size *position = position_in(trace, sequence, 1, false);
    SegmentList segments = ready_for(trace, sequence, position).segments;
    if (!segments.count) give_up(trace); /* any position has been refused, unless it is unknown */
    int number = find_segment(trace, segments, &position);
    return tensor_in_segment(trace, segments.items[number], position);
}

static void add_part(Trace *trace, Sequence *sequence, Segment segment, const Size *first,
                     const Size *count) {
    if (is_less(trace, fixed_size(trace, 0), count))
        add_segment(trace, sequence, part_of_segment(trace, segment, first, count));
}

/* Puts the tensor before the position, or with NULL takes out the one that is there. */
static Array *edited(Trace *trace, Sequence before, const Size *position, Array *tensor) {
    Sequence after = {before.type};
    SegmentList segments = ready_for(trace, before, position).segments;
    int number = find_segment(trace, segments, &position);
    for (int i = 0; i < segments.count; i++) {
        Segment segment = segments.items[i];
        if (i != number) {
            add_segment(trace, &after, segment);
            continue;
        }
        const Size *rest = size_offset(trace->ir, position, !tensor);
        const Size *rest_count = size_sub(trace->ir, segment.count, rest);
        if (tensor && !is_less(trace, position, segment.count))
            add_segment(trace, &after, segment); /* whole, so that it keeps its room */
        else
            add_part(trace, &after, segment, fixed_size(trace, 0), position);
        if (tensor) add_tensor(trace, &after, tensor);
        add_part(trace, &after, segment, rest, rest_count);
    }
    if (tensor && !segments.count) add_tensor(trace, &after, tensor);
    return array_of_sequence(trace, after);
}

static Array *sequence_insert(Trace *trace) {
    Sequence sequence = sequence_input(trace, 0);
    const Size *position = optional_input(trace, 2) ? position_in(trace, sequence, 2, true)
                                                    : length_of(trace, sequence);
    return edited(trace, sequence, position, tensor_input(trace, 1));
}

static Array *sequence_erase(Trace *trace) {
    Sequence sequence = sequence_input(trace, 0);
    if (!sequence.segments.count) refuse(trace, OW_ERR_INDEX, "the sequence is empty");
    const Size *position = optional_input(trace, 1)
                               ? position_in(trace, sequence, 1, false)
                               : size_offset(trace->ir, length_of(trace, sequence), -1);
    return edited(trace, sequence, position, NULL);
}

static Array *sequence_length(Trace *trace) {
    return array_of_sizes(trace, OW_I64, SCALAR, SHAPE(length_of(trace, sequence_input(trace, 0))));
}

/* ---- ConcatFromSequence ---- */

static Array *joined_rows(Trace *trace, Array *rows, int axis, bool is_new_axis) {
    rows = moved_axis(trace, rows, 0, axis);
    if (is_new_axis) return rows;
    return reshaped(
        trace, rows,
        spliced(trace, rows->shape, axis, 2, SHAPE(product_of(trace, rows->shape, axis, 2))));
}

/* The first tensor's, unless the segment knows all the extents that they must share. */
static SizeList shape_to_join(Trace *trace, Segment segment, int64_t axis, bool is_new_axis) {
    bool is_known = segment.has_rank;
    for (int d = 0; is_known && d < segment.shape.count; d++)
        is_known = segment.shape.items[d] ||
                   (!is_new_axis && d == normal_axis(trace, axis, segment.shape.count));
    return is_known ? segment.shape
                    : tensor_in_segment(trace, segment, fixed_size(trace, 0))->shape;
}

static Array *joined_segment(Trace *trace, Segment segment, int64_t given_axis, bool is_new_axis) {
    const Size *zero = fixed_size(trace, 0);
    SizeList shape = shape_to_join(trace, segment, given_axis, is_new_axis);
    int axis = normal_axis(trace, given_axis, shape.count + is_new_axis);
    if (!segment.table)
        return joined_rows(trace, sliced(trace, segment.data, 0, zero, segment.count, 1), axis,
                           is_new_axis);
    if (!is_running(trace)) give_up(trace);
    Array *table = sliced(trace, segment.table, 0, zero, segment.count, 1);
    Array *data = flat_data_of(trace, segment);
    int column = is_new_axis ? START_COLUMN : FIRST_EXTENT_COLUMN + axis;
    const Size *model = zero; /* whose other extents the result has */
    if (!is_new_axis && shape.items[axis] && surely_at_most(trace, shape.items[axis], zero)) {
        model = size_in(trace, measured(trace, "first",
                                        COMPUTE(trace, OW_U64, SCALAR, "first_filled", table,
                                                integer_argument(trace, column))));
        shape = tensor_in_segment(trace, segment, model)->shape;
    }
    Array *total = measured(trace, "extent",
                            COMPUTE(trace, OW_U64, SCALAR, "joined_extent", table,
                                    integer_argument(trace, column), size_number(trace, model)));
    if (is_new_axis)
        return joined_rows(trace,
                           reshaped(trace, data, spliced(trace, shape, 0, 0, SHAPE(segment.count))),
                           axis, true);
    shape = spliced(trace, shape, axis, 1, SHAPE(size_in(trace, total)));
    SizeList block = around_axis(trace, shape, axis);
    if (!size_is(block.items[0], 1) && count_of(data)) {
        Array *lengths =
            sliced(trace, table, 1, fixed_size(trace, column), fixed_size(trace, 1), 1);
        data = COMPUTE(trace, data->type, block, "parts_side_by_side", data,
                       flattened(trace, lengths), size_number(trace, block.items[0]),
                       size_number(trace, block.items[1]), size_number(trace, block.items[2]));
    }
    return reshaped(trace, data, shape);
}

static Array *concat_from_sequence(Trace *trace) {
    Sequence sequence = sequence_input(trace, 0);
    if (!sequence.segments.count) refuse(trace, OW_ERR_SHAPE, "the sequence is empty");
    ArrayList parts = {0};
    EACH(segment, sequence.segments)
        PUSH(trace->context, parts,
             joined_segment(trace, *segment, required_integer(trace, "axis"),
                            integer_attribute(trace, "new_axis", 0)));
    return apply_as(trace, "", "Concat", trace->opset, parts);
}

/* ---- Optionals ---- */

static Array *absent(Trace *trace) {
    return array_of_sequence(trace, (Sequence){.is_absent = true});
}

static bool is_absent(const Array *array) {
    return !array || (array->sequence && array->sequence->is_absent);
}

static Array *flag_of(Trace *trace, bool is_set) {
    return array_of_sizes(trace, OW_BOOL, SCALAR, SHAPE(fixed_size(trace, is_set)));
}

/* Only a plan may take an optional for its element. A file must keep their types apart. */
static Array *optional(Trace *trace) {
    if (!is_running(trace)) give_up(trace);
    return optional_input(trace, 0) && trace->welding ? required_input(trace, 0) : absent(trace);
}

static Array *optional_has_element(Trace *trace) {
    return flag_of(trace, !is_absent(optional_input(trace, 0)));
}

static Array *optional_get_element(Trace *trace) {
    if (is_absent(required_input(trace, 0)))
        refuse(trace, OW_ERR_ARGUMENT, "the optional has no element");
    return required_input(trace, 0);
}

/* ---- The nodes that opweld adds ---- */

/* What SequenceMap gives its body of an input after the first. The inputs are that one, the
 * position and the length of the first. */
static Array *mapped_input(Trace *trace) {
    if (!required_input(trace, 0)->sequence) return required_input(trace, 0);
    agreed_size(trace, size_in(trace, required_input(trace, 2)),
                length_of(trace, sequence_input(trace, 0)), "the lengths of the sequences");
    return sequence_at(trace);
}

/* From the two inputs that stand for a sequence: see lower/ports.c. */
static Array *unpack_sequence(Trace *trace) {
    Array *data = required_input(trace, 0), *shapes = required_input(trace, 1);
    if (!is_running(trace)) give_up(trace);
    if (is_absent(data) && is_absent(shapes)) return absent(trace);
    if (is_absent(data) || is_absent(shapes))
        refuse(trace, OW_ERR_ARGUMENT, "a sequence needs both its elements and its shapes");
    Segment all = {data, .count = shapes->shape.items[0], .used = data->shape.items[0]};
    int64_t rank = fixed_value(trace, shapes->shape.items[1]);
    if (rank > OW_MAX_RANK)
        refuse(trace, OW_ERR_SHAPE, "the shapes are %s, but ranks go up to %d",
               spell_array(trace, shapes), OW_MAX_RANK);
    all.table =
        COMPUTE(trace, OW_I64, SHAPE(all.count, fixed_size(trace, FIRST_EXTENT_COLUMN + rank)),
                "table_of_shapes", shapes, size_number(trace, all.used));
    Sequence sequence = {data->type};
    add_segment(trace, &sequence, all);
    return array_of_sequence(trace, sequence);
}

/* For an output that has no element. */
static Array *empty_output(Trace *trace, ow_type type) {
    if (!type)
        type = required_integer(trace, "dtype") ? any_type_attribute(trace, "dtype") : OW_F32;
    return bare_array(trace, type, SHAPE(fixed_size(trace, 0)));
}

static Array *pack_sequence(Trace *trace) {
    const Size *zero = fixed_size(trace, 0);
    bool has_element = !wants_output(trace, 2) || !is_absent(required_input(trace, 0));
    Sequence sequence = has_element ? sequence_input(trace, 0) : (Sequence){0};
    if (!is_running(trace)) give_up(trace);
    set_output(trace, 2, flag_of(trace, has_element));
    if (!sequence.segments.count) {
        set_output(trace, 1, bare_array(trace, OW_I64, SHAPE(zero, zero)));
        return empty_output(trace, sequence.type);
    }
    Segment all = merged_segment(trace, sequence.segments);
    int rank = columns_of(trace, all) - FIRST_EXTENT_COLUMN;
    set_output(trace, 1,
               sliced(trace, table_of(trace, all, FIRST_EXTENT_COLUMN + rank, zero), 1,
                      fixed_size(trace, FIRST_EXTENT_COLUMN), fixed_size(trace, rank), 1));
    return flat_data_of(trace, all);
}

static Array *pack_optional(Trace *trace) {
    bool has_element = !is_absent(required_input(trace, 0));
    set_output(trace, 1, flag_of(trace, has_element));
    return has_element ? tensor_input(trace, 0) : empty_output(trace, OW_AUTO);
}

/* SequenceMap runs as a Loop: see lower/expand.c. */
static Array *sequence_map(Trace *trace) {
    give_up(trace);
}

const Rule sequence_rules[] = {{"SequenceEmpty", 11, 0, 0, sequence_empty},
                               {"SequenceConstruct", 11, 1, ANY_NUMBER, sequence_construct},
                               {"SplitToSequence", 11, 1, 2, split_to_sequence},
                               {"SequenceAt", 11, 2, 2, sequence_at},
                               {"SequenceInsert", 11, 2, 3, sequence_insert},
                               {"SequenceErase", 11, 1, 2, sequence_erase},
                               {"SequenceLength", 11, 1, 1, sequence_length},
                               {"ConcatFromSequence", 11, 1, 1, concat_from_sequence},
                               {"SequenceMap", 17, 1, ANY_NUMBER, sequence_map},
                               {"Optional", 15, 0, 1, optional},
                               {"OptionalHasElement", 15, 0, 1, optional_has_element},
                               {"OptionalGetElement", 15, 1, 1, optional_get_element},
                               {NULL}};

const Rule inner_sequence_rules[] = {{"MappedInput", 1, 3, 3, mapped_input},
                                     {"UnpackSequence", 1, 2, 2, unpack_sequence},
                                     {"PackSequence", 1, 1, 1, pack_sequence},
                                     {"PackOptional", 1, 1, 1, pack_optional},
                                     {NULL}};

static bool is_in(const Rule *rule, const Rule *family) {
    while (family->op && family != rule) family++;
    return family->op != NULL;
}

bool takes_sequences(const Rule *rule) {
    return is_in(rule, sequence_rules) || is_in(rule, inner_sequence_rules) ||
           same_text(rule->op, "Identity");
}
