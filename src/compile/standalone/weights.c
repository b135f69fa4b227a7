/* The weights file: a header of one cache line, then each constant and prepared tensor that a run
 * reads, once for all variants. Each starts at a cache line, so the file is used as it is. A few
 * constants that are no model's weights go into the source instead. */
#include "base/memory.h"
#include "compile/standalone/standalone.h"

#include <string.h>

enum { MOST_EMBEDDED_BYTES = 64 << 10 };

typedef struct Header {
    char magic[8];
    int64_t bytes; /* of the whole file */
    uint64_t fingerprint;
    char spare[CACHE_LINE - 24];
} Header;

typedef struct Layout {
    Standalone *build;
    Table by_address, by_content; /* to offsets */
    int64_t bytes;
    bool has_weight, has_prepared;
} Layout;

static const char zeros[OVERHANG_BYTES];

/* What is `lasting` is known by its address, and else each plan has a copy of its own. */
static int64_t place_piece(Layout *layout, Piece piece, bool is_lasting) {
    Context *context = layout->build->context;
    if (!piece.length) return 0;
    const void **known = is_lasting
                             ? table_slot(context, &layout->by_address, &piece, sizeof piece)
                             : table_slot(context, &layout->by_content, piece.start, piece.length);
    if (!*known) {
        *known = duplicate(context, &layout->bytes, sizeof layout->bytes);
        size_t gap = -piece.length & (CACHE_LINE - 1);
        PUSH(context, layout->build->constants, piece);
        if (gap) PUSH(context, layout->build->constants, (Piece){zeros, gap});
        layout->bytes += (int64_t)(piece.length + gap);
    }
    return *(const int64_t *)*known;
}

static int64_t *place_constants(Layout *layout, const Case *variant) {
    const Plan *plan = variant->made.compiled.plan;
    const DeviceAddress *resident = ((const Variant *)variant->adopted)->executable.resident;
    int64_t *offsets = NEW_ARRAY(layout->build->context, int64_t, plan->buffers.count);
    for (int slot = first_constant(plan); slot < plan->buffers.count; slot++) {
        const PlanBuffer *buffer = &plan->buffers.items[slot];
        if (slot < first_result(plan) && buffer->is_used) {
            ConstantOperand own = plan->constants.items[slot - first_constant(plan)];
            Piece piece = {own.data + own.low, (size_t)(own.high - own.low)};
            offsets[slot] = place_piece(layout, piece, own.is_lasting) - own.low;
        } else if (slot >= plan->operand_count && buffer->space == IN_PREPARED) {
            Piece piece = {pointer_at(NULL, resident[slot].offset),
                           (size_t)variant->made.registers[buffer->bytes]};
            offsets[slot] = place_piece(layout, piece, true);
            layout->has_prepared = true;
        }
    }
    EACH(constant, plan->constants) layout->has_weight |= constant->is_lasting;
    return offsets;
}

void lay_out_weights(Standalone *build) {
    Context *context = build->context;
    Layout layout = {build};
    build->offsets = NEW_ARRAY(context, int64_t *, build->variants.count);
    for (int i = 0; i < build->variants.count; i++)
        build->offsets[i] = place_constants(&layout, build->variants.items[i]);
    if (layout.has_prepared) PUSH(context, build->constants, (Piece){zeros, OVERHANG_BYTES});
    build->embeds_constants =
        !layout.bytes || (!layout.has_weight && layout.bytes <= MOST_EMBEDDED_BYTES);
    PUSH(context, build->file, (Piece){zeros, sizeof(Header)});
    if (!build->embeds_constants)
        EACH(piece, build->constants) PUSH(context, build->file, *piece);
    EACH(piece, build->file) build->bytes += (int64_t)piece->length;
}

void print_embedded(Text *text, const Standalone *build) {
    Pieces pieces = build->embeds_constants ? build->constants : (Pieces){0};
    int count = 0;
    text_add(text, "static const unsigned char constants[] __attribute__((aligned(64))) = {");
    EACH(piece, pieces)
        for (size_t i = 0; i < piece->length; i++)
            text_add(text, "%s%d,", count++ % 24 ? "" : "\n    ", (uint8_t)piece->start[i]);
    text_add(text, "0};\n\n");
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
    EACH(piece, build->file) hash = hash_bytes(piece->start, piece->length, hash);
    Header header = {{0}, build->bytes, build->fingerprint = hash};
    memcpy(header.magic, "opweldW1", sizeof header.magic);
    build->file.items[0].start = duplicate(build->context, &header, sizeof header);
    build->checksum = checksum_of(build->file);
}
