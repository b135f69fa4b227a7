/* Reads that lie a few elements beside a whole register, as two such registers and a shift.
 *
 * In a stencil, a load that straddles two cache lines costs as much as two. In a wavefront it
 * straddles two stores of the step before, and would have to wait until they reach the cache. */
#include "backend/cpu/emitter.h"
#include "base/memory.h"

enum { FARTHEST_TAP = 2 };

/* How far a read of a local buffer that the loop stores to lies past a register's start. */
static int shift_in_local(const Emitter *emitter, const Expr *read) {
    const Stmt *loop = emitter->vector;
    bool is_stored = false;
    EACH(stmt, loop->body) is_stored |= (*stmt)->place && (*stmt)->place->buffer == read->buffer;
    if (!is_stored || !size_is(index_extent(loop->index), emitter->lanes)) return 0;
    int shift = 0;
    EACH(term, read_offset(read)->terms) {
        int rest = (int)floor_modulo(term->coefficient, emitter->vector_bytes);
        if (!term->factors.count)
            shift = rest;
        else if (rest && term->factors.items[0] != loop->index)
            return 0;
    }
    return shift;
}

/* How far a read lies from the middle of those beside it. That is likely aligned like the store. */
static int shift_in_stencil(const Emitter *emitter, const Expr *read) {
    int64_t size = type_size(read->type), lowest = 0, highest = 0;
    if (!emitter->vector->aligns || emitter->vector_bytes < CACHE_LINE || size < 4) return 0;
    EACH(stmt, emitter->vector->body) {
        ExprList nodes = expr_nodes(emitter->ir, (*stmt)->value);
        EACH(node, nodes) {
            if ((*node)->buffer != read->buffer || (*node)->inside) continue;
            const Size *gap = size_sub(emitter->ir, read_offset(*node), read_offset(read));
            if (!size_is_constant(gap) || gap->hint <= -CACHE_LINE || gap->hint >= CACHE_LINE)
                continue;
            if (gap->hint < lowest) lowest = gap->hint;
            if (gap->hint > highest) highest = gap->hint;
        }
    }
    if ((lowest + highest) % (2 * size) || highest - lowest > 2 * size * FARTHEST_TAP) return 0;
    return (int)(-(lowest + highest) / 2);
}

/* Only a local buffer has room for a register past those of the middle. */
const char *load_shifted(Emitter *emitter, const Expr *read, int part) {
    int bytes = emitter->vector_bytes, size = type_size(read->type);
    if (emitter->is_partial || emitter->is_overlapping || read->inside) return NULL;
    bool is_local = read->buffer->kind == BUFFER_LOCAL;
    int shift = (is_local ? shift_in_local : shift_in_stencil)(emitter, read);
    int first = part - (shift < 0);
    if (!shift || (!is_local && (first < 0 || (first + 2) * bytes > emitter->lanes * size)))
        return NULL;
    const Size *middle = size_offset(emitter->ir, read_offset(read), -shift);
    const char *address = address_text(emitter, expr_read(emitter->ir, read->buffer, middle, NULL));
    Text lanes = text_new(emitter->context);
    for (int at = 0; at < bytes; at += size) text_add(&lanes, ", %d", ((shift + bytes) % bytes + at) / size);
    return FORMAT(emitter, "SHUFFLE((vu%d)load_vector(%s + %d), (vu%d)load_vector(%s + %d)%s)",
                  8 * size, address, first * bytes, 8 * size, address, (first + 1) * bytes,
                  lanes.bytes);
}
