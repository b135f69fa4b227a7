/* The weights file: a header of one cache line, then each constant that a run reads, then what has
 * been prepared. Each starts at a cache line, so the file is used as it is. */
#include "base/layout.h"
#include "base/memory.h"
#include "standalone/standalone.h"

#include <string.h>

typedef struct Header {
    char magic[8];
    int64_t bytes; /* of the whole file */
    uint64_t fingerprint;
    char spare[CACHE_LINE - 24];
} Header;

static int64_t add_piece(Standalone *build, const char *start, int64_t length) {
    static const char zeros[CACHE_LINE];
    int64_t offset = build->bytes, gap = -length & (CACHE_LINE - 1);
    if (length) PUSH(build->context, build->weights, (Bytes){start, (size_t)length});
    if (gap) PUSH(build->context, build->weights, (Bytes){zeros, (size_t)gap});
    build->bytes += length + gap;
    return offset;
}

void lay_out_weights(Standalone *build) {
    const Plan *plan = build->plan;
    SharedTensorList constants = build->planned->constants;
    int first = build->weld.input_buffers.count;
    build->constant_offsets = NEW_ARRAY(build->context, int64_t, plan->operand_count);
    add_piece(build, allocate(build->context, sizeof(Header)), sizeof(Header));
    EACH(step, plan->steps) {
        EACH(slot, step->buffers) {
            if (step->phase == ONCE || *slot < first || *slot >= first + constants.count ||
                build->constant_offsets[*slot])
                continue;
            const ow_tensor *tensor = &constants.items[*slot - first]->tensor;
            Span span = span_of(tensor);
            build->constant_offsets[*slot] =
                add_piece(build, pointer_at(tensor->data, span.low), span.high - span.low) -
                span.low;
        }
    }
    build->prepared_offset = add_piece(build, build->planned->prepared,
                                       plan->registers.items[plan->space_bytes[IN_PREPARED]]);
}

/* As the generated code finds it: the sum of the file's 32-bit words, word i times 2i + 1. */
static uint64_t checksum_of(Pieces pieces) {
    uint64_t sum = 0, offset = 0;
    EACH(piece, pieces)
        for (size_t i = 0; i < piece->length; i++, offset++)
            sum += (offset / 4 * 2 + 1) * ((uint64_t)(uint8_t)piece->start[i] << offset % 4 * 8);
    return sum;
}

void sign_weights(Standalone *build, const char *code) {
    uint64_t hash = hash_bytes(code, strlen(code), 1);
    EACH(piece, build->weights) hash = hash_bytes(piece->start, piece->length, hash);
    Header header = {{0}, build->bytes, build->fingerprint = hash};
    memcpy(header.magic, "opweldW1", sizeof header.magic);
    build->weights.items[0].start = duplicate(build->context, &header, sizeof header);
    build->checksum = checksum_of(build->weights);
}
