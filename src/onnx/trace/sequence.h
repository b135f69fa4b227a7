/* Sequences of tensors, and optionals.
 *
 * A sequence is a list of segments, each of which holds neighbouring tensors in ordinary arrays:
 *
 *     SplitToSequence(x: f32[7, n], 3)    data: f32[2, 3, n] and data: f32[1, 1, n], two views of x
 *     [f32[2, 4], f32[3, 4]], merged      data: f32[20], with the table [[0, 2, 4], [8, 3, 4]]
 *
 * Operators only edit that list, so they copy nothing, and fuse like any view. Segments are merged
 * where the list could otherwise grow without end: see lower/sequence.c.
 *
 * An optional that has an element is just that element. */
#ifndef OW_ONNX_TRACE_SEQUENCE_H
#define OW_ONNX_TRACE_SEQUENCE_H

#include "onnx/trace/trace.h"

/* The columns of a table. Extents beyond a tensor's rank are -1. */
enum { START_COLUMN, FIRST_EXTENT_COLUMN };

/* Tensors of one shape are the rows of `data`. Ragged ones lie end to end in a 1-D `data`, and each
 * has a row in `table`. Both arrays may be longer than what is in use. */
typedef struct Segment {
    Array *data, *table;
    const Size *count; /* of tensors */
    const Size *used;  /* of the first axis of `data` */
    SizeList shape;    /* of each tensor, with NULL for an extent that may differ */
    bool has_rank;     /* else they may differ in that too, and `shape` is empty */
    bool has_room;     /* nothing reads the rest of its arrays, unless `data` has an extender */
} Segment;

typedef LIST(Segment) SegmentList;

typedef struct Sequence {
    ow_type type; /* of the elements; OW_AUTO if nothing has told yet */
    SegmentList segments;
    bool is_absent; /* it is no sequence, but an optional with no element */
} Sequence;

Array *array_of_sequence(Trace *trace, Sequence sequence);
Segment segment_of_rows(Trace *trace, Array *rows);
/* `count` tensors, from `first` on. */
Segment part_of_segment(Trace *trace, Segment segment, const Size *first, const Size *count);
Array *tensor_in_segment(Trace *trace, Segment segment, const Size *position);
/* What is in use, as a ragged segment has it. `shift` is added to the starts. */
Array *flat_data_of(Trace *trace, Segment segment);
int columns_of(Trace *trace, Segment segment);
Array *table_of(Trace *trace, Segment segment, int columns, const Size *shift);

/* The segment that would hold all of these. Its arrays have only their shapes. */
Segment merged_layout(Trace *trace, SegmentList segments);
/* Writes the segments to the arrays of their merged layout. With `has_first`, the first is there.
 */
void fill_merged(Trace *trace, Segment merged, SegmentList segments, bool has_first);
Segment merged_segment(Trace *trace, SegmentList segments);
/* The same tensors in at most two segments, as a position from data needs a plan for each. */
SegmentList few_segments(Trace *trace, SegmentList segments);

/* An input of the node. It refuses a sequence, and an optional with no element. */
Array *tensor_input(Trace *trace, int position);

#endif
