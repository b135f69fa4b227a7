/* Transposes in registers, for every element width, by one network.
 *
 * Take N elements in a row of registers. Zipping the first half with the second moves position p to
 * 2p mod (N - 1). So after log2(m) rounds, m groups of k elements have become k groups of m, for
 * any k. Unzipping is the way back. Shuffles stay within 16-byte pieces, where they are cheap; each
 * piece of a register does a transpose of its own, and the loads or stores sort the pieces out. */
#include "backend/cpu/emitter.h"

enum {

    MOST_REGISTERS = 16,
    LINES_AHEAD = 8,
    PACKED_AHEAD_BYTES = 4096,
    CHANNEL_AHEAD_BYTES = 1024
};

typedef struct Network {
    Emitter *emitter;
    int size;   /* of an element */
    int side;   /* elements in a piece */
    int pieces; /* in a register */
    int count;
    Value registers[MOST_REGISTERS];
} Network;

static Value define(Network *network, const char *text) {
    Value value =
        new_value(network->emitter, integer_type(network->size, false), network->size, true);
    define_part(network->emitter, value, 0, text);
    return value;
}

static Value shuffle(Network *network, const char *primitive, Value first, Value second) {
    Emitter *emitter = network->emitter;
    const char *form = FORMAT(emitter, "%s_%s(#0, #1)", primitive, lane_type(first));
    return compute(emitter, first.type, form, first, second, (Value){0});
}

static void zip(Network *network, int factor) {
    for (int half = network->count / 2; factor > 1; factor /= 2) {
        Network old = *network;
        for (int i = 0; i < network->count; i++)
            network->registers[i] = shuffle(network, i % 2 ? "zip_high" : "zip_low",
                                            old.registers[i / 2], old.registers[i / 2 + half]);
    }
}

static void unzip(Network *network, int factor) {
    for (int half = network->count / 2; factor > 1; factor /= 2) {
        Network old = *network;
        for (int i = 0; i < network->count; i++) {
            int first = 2 * (i < half ? i : i - half);
            network->registers[i] = shuffle(network, i < half ? "evens" : "odds",
                                            old.registers[first], old.registers[first + 1]);
        }
    }
}

static void store_whole(Network *network, int position, const char *address) {
    LINE(network->emitter, "store_vector(%s, (vu8)%s);", address,
         part_name(network->emitter, network->registers[position], 0));
}

static void store_pieces(Network *network, int position, const char *address, int64_t step) {
    LINE(network->emitter, "store_pieces(%s, %d, (vu8)%s);", address, (int)step,
         part_name(network->emitter, network->registers[position], 0));
}

static const char *local_text(Emitter *emitter, const Stmt *stmt) {
    return address_text(emitter,
                        expr_read(emitter->ir, stmt->local, size_constant(emitter->ir, 0), NULL));
}

static const char *line_text(Emitter *emitter, const Stmt *stmt, const Size *line) {
    return address_text(emitter, expr_substitute(emitter->ir, stmt->place, stmt->index, line));
}

/* An odd number of channels needs two groups of registers, to have halves to zip. */
static int groups_for(int channels) {
    return channels % 2 ? 2 : 1;
}

/* Where a register's first piece lies among interleaved channels. */
static int packed_offset(const Network *network, int position, int channels) {
    return (position / channels * network->pieces * channels + position % channels) * PIECE_BYTES;
}

static void emit_deinterleave(Network *network, const Stmt *stmt, int channels) {
    Emitter *emitter = network->emitter;
    int groups = groups_for(channels);
    int bytes = groups * channels * emitter->vector_bytes;
    network->count = groups * channels;
    LINE(emitter, "for (i64 line = 0, lines = %s; line < lines; line += %d) {",
         size_text(emitter, index_extent(stmt->index)), groups * network->side * network->pieces);
    LINE(emitter, "char spare[%d], *to = %s + line * %d;", bytes, local_text(emitter, stmt),
         network->size);
    LINE(emitter, "const char *from = %s + line * %d;",
         line_text(emitter, stmt, size_constant(emitter->ir, 0)), channels * network->size);
    for (int at = 0; stmt->prefetches && at < bytes; at += 64)
        LINE(emitter, "__builtin_prefetch(from + %d);", PACKED_AHEAD_BYTES + at);
    LINE(emitter, "if (from + %d > %s) from = copy_rest(spare, from, (lines - line) * %d);", bytes,
         limit_text(emitter, stmt->place), channels * network->size);
    for (int i = 0; i < network->count; i++) {
        Text pieces = text_new(emitter->context);
        for (int piece = 0; piece < network->pieces; piece++)
            text_add(&pieces, "%sfrom + %d", piece ? ", " : "",
                     packed_offset(network, i, channels) + piece * channels * PIECE_BYTES);
        network->registers[i] = define(network, FORMAT(emitter, "load_pieces(%s)", pieces.bytes));
    }
    zip(network, groups * network->side);
    for (int i = 0; i < network->count; i++)
        store_whole(
            network, i,
            FORMAT(emitter, "to + %d",
                   i / groups * (int)stmt->pitch->hint + i % groups * emitter->vector_bytes));
    LINE(emitter, "}");
}

static void load_channels(Network *network, const Stmt *stmt, int channels, int groups) {
    Emitter *emitter = network->emitter;
    int step = groups * emitter->vector_bytes;
    for (int channel = 0; channel < channels; channel++) {
        const char *line = FORMAT(emitter, "%s + at",
                                  line_text(emitter, stmt, size_constant(emitter->ir, channel)));
        bool is_local = stmt->place->buffer->kind == BUFFER_LOCAL;
        if (stmt->prefetches && !is_local)
            LINE(emitter, "__builtin_prefetch(%s + %d);", line, CHANNEL_AHEAD_BYTES);
        if (!is_local) {
            LINE(emitter, "const char *from%d = readable(%s, bytes - at, %d, %s, spare + %d);",
                 channel, line, step, limit_text(emitter, stmt->place), channel * step);
            line = FORMAT(emitter, "from%d", channel);
        }
        for (int group = 0; group < groups; group++)
            network->registers[channel * groups + group] =
                define(network, FORMAT(emitter, "load_vector(%s + %d)", line,
                                       group * emitter->vector_bytes));
    }
}

static void store_interleaved(Network *network, const char *primitive, int channels) {
    for (int i = 0; i < network->count; i++)
        LINE(network->emitter, "%s(to + %d, %d, (vu8)%s);", primitive,
             packed_offset(network, i, channels), channels * PIECE_BYTES,
             part_name(network->emitter, network->registers[i], 0));
}

static Network new_network(Emitter *emitter, const Stmt *stmt) {
    int size = type_size(stmt->place->type);
    return (Network){emitter, size, PIECE_BYTES / size, emitter->vector_bytes / PIECE_BYTES};
}

/* The last, partial block goes by way of `spare`. Pieces can be streamed where they are aligned. */
void emit_interleave(Emitter *emitter, const Stmt *stmt) {
    Network network = new_network(emitter, stmt);
    int channels = (int)index_extent(stmt->index)->hint;
    int groups = groups_for(channels);
    int step = groups * emitter->vector_bytes;
    const char *target =
        FORMAT(emitter, "%s + at * %d", address_text(emitter, stmt->target), channels);
    network.count = groups * channels;
    LINE(emitter, "for (i64 at = 0, bytes = (%s) * %d; at < bytes; at += %d) {",
         size_text(emitter, stmt->size), network.size, step);
    LINE(emitter, "char spare[%d], *to = at + %d <= bytes ? %s : spare;", channels * step, step,
         target);
    load_channels(&network, stmt, channels, groups);
    if ((channels & (channels - 1)) == 0)
        zip(&network, channels);
    else
        unzip(&network, groups * network.side);
    if (stmt->streams) {
        LINE(emitter, "if (to != spare && (i64)to %% %d == 0 ) {", PIECE_BYTES);
        store_interleaved(&network, "stream_pieces", channels);
        LINE(emitter, "continue;");
        LINE(emitter, "}");
        LINE(emitter, "prefetch_bytes(to + %d, %d);", PACKED_AHEAD_BYTES, channels * step);
        emitter->streams = true;
    }
    store_interleaved(&network, "store_pieces", channels);
    LINE(emitter, "if (to == spare) copy_rest(%s, spare, (bytes - at) * %d);", target, channels);
    LINE(emitter, "}");
}

/* Points `from` at the next lines. Past the last one, it repeats that. */
static void emit_line_addresses(Emitter *emitter, const Stmt *stmt, int lines) {
    const char *index = size_text(emitter, stmt->index);
    LINE(emitter, "const char *from[%d], *highest = 0;", lines);
    LINE(emitter, "for (i64 i = 0; i < %d; i++) {", lines);
    LINE(emitter, "i64 %s = min(line + i, lines - 1);", index);
    LINE(emitter, "from[i] = %s;", address_text(emitter, stmt->place));
    LINE(emitter, "if (from[i] > highest) highest = from[i];");
    if (stmt->prefetches) {
        LINE(emitter, "%s += %d;", index, lines > LINES_AHEAD ? lines : LINES_AHEAD);
        LINE(emitter, "prefetch_bytes(%s, bytes);", address_text(emitter, stmt->place));
    }
    LINE(emitter, "}");
}

/* With a `stride`, the lines are evenly spaced from `first` on. */
static void emit_square_tile(Network *network, const Stmt *stmt, bool loads_pieces,
                             const char *stride) {
    Emitter *emitter = network->emitter;
    network->count = network->side;
    for (int i = 0; i < network->count; i++) {
        Text lines = text_new(emitter->context);
        for (int piece = 0; piece < (loads_pieces ? network->pieces : 1); piece++)
            text_add(&lines, stride ? "%sfirst + at + %d * (%s)" : "%sfrom[%d] + at%s",
                     piece ? ", " : "", piece * network->side + i, stride ? stride : "");
        network->registers[i] =
            define(network, FORMAT(emitter, "%s(%s)", loads_pieces ? "load_pieces" : "load_vector",
                                   lines.bytes));
    }
    zip(network, network->side);
    for (int i = 0; i < network->count; i++) {
        const char *address = FORMAT(emitter, "to + %d * (%s)", i, size_text(emitter, stmt->pitch));
        if (loads_pieces)
            store_whole(network, i, address);
        else
            store_pieces(network, i, address, (int64_t)network->side * stmt->pitch->hint);
    }
}

/* Short lines would spend more on their addresses than on their elements. Where a whole group lies
 * evenly spaced before the tensor's end, or in a local buffer, they need no care. */
static void emit_short_lines(Network *network, const Stmt *stmt, const Size *stride, int lines) {
    Emitter *emitter = network->emitter;
    int step = stmt->lanes * network->size;
    const char *spacing = size_text(emitter, stride);
    LINE(emitter, "const char *first = %s + line * (%s);",
         line_text(emitter, stmt, size_constant(emitter->ir, 0)), spacing);
    if (stmt->place->buffer->kind != BUFFER_LOCAL)
        LINE(emitter, "if (line + %d <= lines && first + max(%d * (%s), 0) + bytes + %d <= %s)",
             lines, lines - 1, spacing, step, limit_text(emitter, stmt->place));
    LINE(emitter, "{");
    LINE(emitter, "for (i64 at = 0; at < bytes; at += %d, to += %d * (%s)) {", step, stmt->lanes,
         size_text(emitter, stmt->pitch));
    emit_square_tile(network, stmt, true, spacing);
    LINE(emitter, "}");
    LINE(emitter, "continue;");
    LINE(emitter, "}");
}

static void emit_any_lines(Network *network, const Stmt *stmt, int lines) {
    Emitter *emitter = network->emitter;
    int step = stmt->lanes * network->size;
    emit_line_addresses(emitter, stmt, lines);
    LINE(emitter, "char spare[%d];", lines * step);
    LINE(emitter, "const i64 last = %s - highest - %d;", limit_text(emitter, stmt->place), step);
    LINE(emitter, "for (i64 at = 0; at < bytes;) {");
    LINE(emitter, "if (__builtin_expect(at > last, 0))");
    LINE(emitter, "    for (i64 i = 0; i < %d; i++)", lines);
    LINE(emitter, "        from[i] = copy_rest(spare + i * %d, from[i] + at, bytes - at) - at;",
         step);
    LINE(emitter,
         "for (i64 stop = at > last ? bytes : min(last + 1, bytes); at < stop; at += %d) {", step);
    emit_square_tile(network, stmt, stmt->lanes == network->side, NULL);
    LINE(emitter, "to += %d * (%s);", stmt->lanes, size_text(emitter, stmt->pitch));
    LINE(emitter, "}");
    LINE(emitter, "}");
}

static void emit_general(Network *network, const Stmt *stmt) {
    Emitter *emitter = network->emitter;
    bool loads_pieces = stmt->lanes == network->side;
    int lines = network->side * (loads_pieces ? network->pieces : 1);
    const char *extent = size_text(emitter, index_extent(stmt->index));
    const char *start = FORMAT(emitter, "lines = %s, bytes = (%s) * %d", extent,
                               size_text(emitter, stmt->size), network->size);
    if (!stmt->runs_over)
        LINE(emitter, "for (i64 %s, line = 0; line < lines; line += %d) {", start, lines);
    else /* the rows have no padding, so the columns that run over into the next one go first */
        LINE(emitter, "for (i64 %s, line = (lines - 1) & -%d; line >= 0; line -= %d) {", start,
             lines, lines);
    LINE(emitter, "char *to = %s + line * %d;", local_text(emitter, stmt), network->size);
    const Size *stride = size_stride(emitter->ir, read_offset(stmt->place), stmt->index);
    if (stmt->is_short && stride) emit_short_lines(network, stmt, stride, lines);
    if (stmt->place->buffer->kind != BUFFER_LOCAL) emit_any_lines(network, stmt, lines);
    LINE(emitter, "}");
}

void emit_transpose(Emitter *emitter, const Stmt *stmt) {
    Network network = new_network(emitter, stmt);
    if (stmt->packed)
        emit_deinterleave(&network, stmt, (int)stmt->size->hint);
    else
        emit_general(&network, stmt);
}
