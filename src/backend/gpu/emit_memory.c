/* Reads and stores. Those whose offsets differ by constants, under one condition, are joined into
 * the widest aligned accesses that they fill. No byte is touched that is not an element's. */
#include "backend/gpu/printer.h"

#include <inttypes.h>

enum { WORD = 4, MOST_DISPLACEMENT = 1 << 20 };

typedef struct Place {
    const Buffer *buffer;
    const Size *base;
    int64_t displacement;
    const void *condition;
} Place;

/* Neighbouring elements, each a read or a store. */
typedef struct Run {
    Place start;
    int bytes;
    int members[WIDEST_ACCESS]; /* positions among the places */
} Run;

typedef LIST(Place) PlaceList;

static Place place_of(Ir *ir, const Expr *access, const void *condition) {
    const Size *offset = read_offset(access);
    if (access->buffer->kind == BUFFER_LOCAL) offset = size_add(ir, offset, access->buffer->start);
    int64_t displacement = 0;
    EACH(term, offset->terms)
        if (!term->factors.count && term->coefficient > -MOST_DISPLACEMENT &&
            term->coefficient < MOST_DISPLACEMENT)
            displacement = term->coefficient;
    return (Place){access->buffer, size_offset(ir, offset, -displacement), displacement, condition};
}

static int base_alignment(Place place) {
    uint64_t bits = WIDEST_ACCESS;
    if (place.buffer->kind == BUFFER_OPERAND)
        bits |= place.buffer->alignment ? (unsigned)place.buffer->alignment : 1;
    EACH(term, place.base->terms) bits |= (uint64_t)term->coefficient;
    return 1 << __builtin_ctzll(bits);
}

static bool fill_run(Run *run, PlaceList places) {
    int size = type_size(run->start.buffer->type);
    unsigned found = 0;
    for (int i = 0; i < places.count; i++) {
        Place place = places.items[i];
        int64_t distance = place.displacement - run->start.displacement;
        if (place.buffer != run->start.buffer || place.base != run->start.base ||
            place.condition != run->start.condition || distance < 0 || distance >= run->bytes ||
            distance % size)
            continue;
        run->members[distance / size] = i;
        found |= 1U << distance / size;
    }
    return __builtin_popcount(found) == run->bytes / size;
}

/* The widest that has the place; with no bytes if even its element is not aligned. */
static Run find_run(Place place, PlaceList places) {
    int size = type_size(place.buffer->type);
    for (int bytes = base_alignment(place); bytes >= size && place.displacement % size == 0;
         bytes /= 2) {
        Run run = {place, bytes};
        run.start.displacement &= -(int64_t)bytes;
        if (fill_run(&run, places)) return run;
    }
    return (Run){place};
}

static const char *pointer_text(GpuPrinter *printer, Place place, int bytes,
                                const char *qualifier) {
    static const char *const units[] = {
        [1] = "Bytes1", [2] = "Bytes2", [4] = "Bytes4", [8] = "Bytes8", [16] = "Bytes16"};
    bool is_shared = place.buffer->kind == BUFFER_LOCAL;
    const char *buffer =
        is_shared ? "shared"
                  : SPELL(printer, "b%d", buffer_number(printer, &printer->pointers, place.buffer));
    return SPELL(printer, "((%s %s%s *)(%s + %s + %" PRId64 "))", is_shared ? "SHARED" : "GLOBAL",
                 qualifier, units[bytes], buffer, signed_size(printer, place.base),
                 place.displacement);
}

/* ---- Reads ---- */

static const char *bytewise_text(GpuPrinter *printer, Place place) {
    Text text = text_new(printer->context);
    for (int byte = 0; byte < type_size(place.buffer->type); byte++, place.displacement++)
        text_add(&text, "%s(u64)*%s << %d", byte ? " | " : "",
                 pointer_text(printer, place, 1, "const "), 8 * byte);
    return text.bytes;
}

/* The bits from byte `at` on. */
static const char *part_text(GpuPrinter *printer, const char *unit, int bytes, int at, int size) {
    if (bytes < WIDEST_ACCESS) return at ? SPELL(printer, "%s >> %d", unit, 8 * at) : unit;
    const char *word = SPELL(printer, "%s.%c", unit, "xyzw"[at / WORD]);
    if (size > WORD)
        return SPELL(printer, "%s | (u64)%s.%c << 32", word, unit, "xyzw"[at / WORD + 1]);
    return part_text(printer, word, WORD, at % WORD, size);
}

static const char *print_load(GpuPrinter *printer, const Expr *read, Run run) {
    Ir *ir = printer->ir;
    const char *load =
        run.bytes ? SPELL(printer, "*%s", pointer_text(printer, run.start, run.bytes, "const "))
                  : bytewise_text(printer, run.start);
    const char *type = run.bytes == WIDEST_ACCESS       ? "uint4"
                       : run.bytes && run.bytes <= WORD ? "u32"
                                                        : "u64";
    if (!read->inside) {
        const char *unit = new_name(printer, "unit");
        WRITE(printer, "const %s %s = %s;", type, unit, load);
        return unit;
    }
    const char *exists =
        print_value(printer, expr_apply(ir, OP_AT_MOST, expr_constant(ir, OW_I64, 0),
                                        expr_size(ir, OW_I64, read->inside)));
    const char *unit = new_name(printer, "unit");
    WRITE(printer, "%s %s = %s;", type, unit,
          run.bytes == WIDEST_ACCESS ? "FOUR_WORDS(0, 0, 0, 0)" : "0");
    WRITE(printer, "if (%s) %s = %s;", exists, unit, load);
    return unit;
}

const Named *print_read(GpuPrinter *printer, const Expr *read) {
    const Buffer *buffer = read->buffer;
    if (buffer->is_value) {
        const char *bits =
            SPELL(printer, "value%d", buffer_number(printer, &printer->values, buffer));
        return define_named(printer, read, element_text(printer, read->type, bits), 0);
    }
    ExprList siblings = {0};
    PlaceList places = {0};
    PUSH(printer->context, siblings, read);
    EACH(other, printer->reads)
        if (*other != read && (*other)->buffer == buffer && (*other)->inside == read->inside)
            PUSH(printer->context, siblings, *other);
    EACH(sibling, siblings) PUSH(printer->context, places, place_of(printer->ir, *sibling, NULL));
    Run run = find_run(place_of(printer->ir, read, NULL), places);
    const char *unit = print_load(printer, read, run);
    int size = type_size(read->type);
    for (int at = 0; at == 0 || at < run.bytes; at += size) {
        const Expr *member = run.bytes ? siblings.items[run.members[at / size]] : read;
        if (find_named(printer, member)) continue;
        const char *bits = part_text(printer, unit, run.bytes, at, size);
        define_named(printer, member, element_text(printer, read->type, bits),
                     memory_bit(printer, buffer));
    }
    return find_named(printer, read);
}

/* ---- Stores ---- */

static const char *stored_bits(GpuPrinter *printer, const Stmt *store) {
    return bits_text(printer, store->value->type, print_value(printer, store->value));
}

/* The run's bytes from `from` up to `to`, as one integer. */
static const char *packed_text(GpuPrinter *printer, Block stores, const Run *run, int from,
                               int to) {
    int size = type_size(run->start.buffer->type);
    const char *type = to - from > WORD ? "u64" : "u32";
    Text text = text_new(printer->context);
    for (int at = from; at < to; at += size) {
        const char *bits = stored_bits(printer, stores.items[run->members[at / size]]);
        if (at % size) bits = SPELL(printer, "(%s >> 32)", bits);
        text_add(&text, "%s(%s)%s", at > from ? " | " : "", type, bits);
        if (at > from) text_add(&text, " << %d", 8 * (at - from));
    }
    return text.bytes;
}

static void print_run(GpuPrinter *printer, Block stores, const Run *run, const Stmt *store) {
    if (!run->bytes) {
        Place place = run->start;
        for (int byte = 0; byte < type_size(store->value->type); byte++, place.displacement++)
            WRITE(printer, "*%s = (u8)(%s >> %d);", pointer_text(printer, place, 1, ""),
                  stored_bits(printer, store), 8 * byte);
        return;
    }
    const char *pointer = pointer_text(printer, run->start, run->bytes, "");
    if (run->bytes < WIDEST_ACCESS) {
        WRITE(printer, "*%s = (u%d)(%s);", pointer, 8 * run->bytes,
              packed_text(printer, stores, run, 0, run->bytes));
        return;
    }
    const char *words[WIDEST_ACCESS / WORD];
    for (int i = 0; i < COUNT_OF(words); i++)
        words[i] = packed_text(printer, stores, run, i * WORD, (i + 1) * WORD);
    WRITE(printer, "*%s = FOUR_WORDS(%s, %s, %s, %s);", pointer, words[0], words[1], words[2],
          words[3]);
}

/* A place that has been stored to loses its buffer. */
static void print_store(GpuPrinter *printer, Block stores, PlaceList places, int position) {
    const Stmt *store = stores.items[position];
    Place place = places.items[position];
    if (place.buffer->kind == BUFFER_VARIABLE) {
        WRITE(printer, "%s = %s;", register_name(printer, store->place),
              print_value(printer, store->value));
        return;
    }
    buffer_number(printer, &printer->written, place.buffer);
    if (store->kind == STMT_CHECK) {
        WRITE(printer, "report(%s, %s);", pointer_text(printer, place, 8, ""),
              print_value(printer, store->value));
        if (printer->kernel->has_votes) WRITE(printer, "return;");
        return;
    }
    Run run = find_run(place, places);
    print_run(printer, stores, &run, store);
    for (int i = 0; i < run.bytes / type_size(place.buffer->type); i++)
        places.items[run.members[i]].buffer = NULL;
}

void print_stores(GpuPrinter *printer, Block block) {
    Block stores = {0};
    PlaceList places = {0};
    EACH(stmt, block) {
        if ((*stmt)->kind != STMT_STORE && (*stmt)->kind != STMT_CHECK) continue;
        PUSH(printer->context, stores, *stmt);
        PUSH(printer->context, places, place_of(printer->ir, (*stmt)->place, (*stmt)->condition));
    }
    const Expr *open = NULL;
    for (int i = 0; i < stores.count; i++) {
        const Expr *condition = stores.items[i]->condition;
        if (!places.items[i].buffer) continue;
        if (condition != open && open) WRITE(printer, "}");
        if (condition != open && condition)
            WRITE(printer, "if (%s) {", print_value(printer, condition));
        open = condition;
        print_store(printer, stores, places, i);
    }
    if (open) WRITE(printer, "}");
}
