/* Loops and whole kernels. */
#include "backend/cpu/emitter.h"
#include "base/memory.h"

#include <inttypes.h>
#include <string.h>

enum {
    MOST_UNROLLED_ITERATIONS = 4,
    MOST_ADDRESS_SCALE = 8 /* an address multiplies an index by up to this for free */
};

enum { SMALL_PAGE = 4096, PAGES_AHEAD = 8 };

static const char kernel_start[] = "\nvoid kernel_0";

static void emit_body(Emitter *emitter, const Stmt *stmt) {
    int indices = emitter->indices.count;
    int known = emitter->known.count;

    if (stmt->index) PUSH(emitter->context, emitter->indices, stmt->index);
    EACH(index, stmt->indices) PUSH(emitter->context, emitter->indices, *index);
    emit_block(emitter, stmt->body);
    emitter->indices.count = indices;
    emitter->known.count = known;
}

static const char *first_text(Emitter *emitter, const Stmt *loop) {
    return loop->first ? size_text(emitter, loop->first) : "0";
}

static const Size *end_of(const Stmt *loop) {
    return loop->end ? loop->end : index_extent(loop->index);
}

static void emit_endless(Emitter *emitter, const Stmt *loop) {
    LINE(emitter, "for (;;) {");
    LINE(emitter, "if (is_interrupted(&patience, %s, s0)) return;",
         size_text(emitter, loop->pitch));
    emit_body(emitter, loop);
    LINE(emitter, "}");
}

static void emit_loop(Emitter *emitter, const Stmt *loop) {
    const char *index = size_text(emitter, loop->index);
    const char *extent = extent_text(emitter, end_of(loop), MOST_UNROLLED_ITERATIONS);
    if (loop->lanes) LINE(emitter, "#pragma GCC unroll %d", loop->lanes);
    LINE(emitter, "for (i64 %s = %s; %s < %s; %s += %s) {", index, first_text(emitter, loop), index,
         extent, index, size_text(emitter, loop->size));
    emit_body(emitter, loop);
    LINE(emitter, "}");
}

/* Leaves the grid at the run's last point. */
static void emit_run(Emitter *emitter, const Stmt *grid, int id) {
    const Size *last = grid->indices.items[grid->indices.count - 1];
    const char *run = size_text(emitter, grid->index);
    const char *index = size_text(emitter, last);
    LINE(emitter, "const i64 %s = min(left%d, %s - %s);", run, id,
         size_text(emitter, index_extent(last)), index);
    emit_body(emitter, grid);
    LINE(emitter, "%s += %s - 1, left%d -= %s - 1;", index, run, id, run);
}

/* Divides once, for the first point, and then counts like an odometer. */
static void emit_grid(Emitter *emitter, const Stmt *grid) {
    int id = emitter->value_count++;
    const char *from = grid->from ? size_text(emitter, grid->from) : "begin";
    const char *to = grid->to ? size_text(emitter, grid->to) : "end";
    if (grid->from) LINE(emitter, "{"); /* another grid may have the same indices */
    LINE(emitter, "i64 rest%d = %s;", id, from);
    for (int d = grid->indices.count - 1; d >= 0; d--) {
        const char *index = size_text(emitter, grid->indices.items[d]);
        if (d == 0)
            LINE(emitter, "i64 %s = rest%d;", index, id);
        else
            LINE(emitter, "i64 %s = take_digit(&rest%d, %s);", index, id,
                 size_text(emitter, index_extent(grid->indices.items[d])));
    }
    LINE(emitter, "for (i64 left%d = %s - (%s); left%d > 0; left%d--) {", id, to, from, id, id);
    if (grid->index)
        emit_run(emitter, grid, id);
    else
        emit_body(emitter, grid);
    for (int d = grid->indices.count - 1; d >= 0; d--) {
        const char *index = size_text(emitter, grid->indices.items[d]);
        if (d == 0)
            LINE(emitter, "%s++;", index);
        else
            LINE(emitter, "if (!rolls_over(&%s, %s)) continue;", index,
                 size_text(emitter, index_extent(grid->indices.items[d])));
    }
    LINE(emitter, "}");
    if (grid->from) LINE(emitter, "}");
}

static void emit_if(Emitter *emitter, const Stmt *stmt) {
    int known = emitter->known.count;
    LINE(emitter, "if (%s) {", emit_scalar(emitter, stmt->condition));
    emitter->known.count = known;
    emit_body(emitter, stmt);
    LINE(emitter, "}");
}

static void emit_let(Emitter *emitter, const Stmt *let) {
    int known = emitter->known.count;
    const char *value =
        let->value ? emit_scalar(emitter, let->value) : size_text(emitter, let->size);
    emitter->known.count = known;
    LINE(emitter, "const i64 %s = %s;", size_text(emitter, let->index), value);
    PUSH(emitter->context, emitter->indices, let->index);
}

static void emit_sort(Emitter *emitter, const Stmt *sort) {
    const Size *sizes[] = {sort->from, sort->size, sort->to, sort->pitch};
    const char *arguments = address_text(emitter, sort->place);
    arguments = FORMAT(emitter, "%s, %s", arguments, address_text(emitter, sort->target));
    for (int i = 0; i < COUNT_OF(sizes); i++)
        arguments = FORMAT(emitter, "%s, %s", arguments, size_text(emitter, sizes[i]));
    LINE(emitter, "keep_smallest_%s(%s);", ow_type_name(sort->place->type), arguments);
}

/* A short body has a loop of its own for a list that is whole, as that needs no look-up. */
static void emit_filter(Emitter *emitter, const Stmt *filter) {
    const char *list = address_text(emitter, filter->place);
    const char *count = size_text(emitter, index_extent(filter->index));
    int id = emitter->value_count++;
    LINE(emitter, "const i64 kept%d = keep_below(%s, %s, (%s) << %d);", id, list, count,
         size_text(emitter, filter->to), FILTER_BITS);
    if (filter->lanes) {
        LINE(emitter, "if (kept%d == %s) {", id, count);
        emit_loop(emitter, filter);
        LINE(emitter, "} else {");
    }
    LINE(emitter, "for (i64 entry = 0; entry < kept%d; entry++) {", id);
    LINE(emitter, "const i64 %s = load_i32(%s + 4 * entry) & %d;",
         size_text(emitter, filter->index), list, (1 << FILTER_BITS) - 1);
    EACH(later, filter->indices)
        LINE(emitter, "const i64 %s = load_i32(%s + 4 * min(entry + %s, kept%d - 1)) & %d;",
             size_text(emitter, *later), list, size_text(emitter, filter->pitch), id,
             (1 << FILTER_BITS) - 1);
    emit_body(emitter, filter);
    LINE(emitter, "}");
    if (filter->lanes) LINE(emitter, "}");
}

static void emit_window(Emitter *emitter, const Stmt *window) {
    emitter->has_window = true;
    emitter->streams |= window->streams;
    LINE(emitter, "char *window_at = open_window(&window, %s, %d);",
         address_text(emitter, window->place), window->streams);
    emit_block(emitter, window->body);
    LINE(emitter, "close_window(&window, %s, %d);", size_text(emitter, window->size),
         window->streams);
}

static void emit_prefetch(Emitter *emitter, const Expr *place, const Size *bytes) {
    if (place->kind == EXPR_PICK) {
        open_pick(emitter, place);
        emit_prefetch(emitter, place->operands[1], bytes);
        close_pick(emitter, place);
        return;
    }
    const char *address = address_text(emitter, place);
    if (bytes) LINE(emitter, "prefetch_bytes(%s, %s);", address, size_text(emitter, bytes));
    for (int at = 0; !bytes && at < emitter->lanes * type_size(place->type); at += CACHE_LINE)
        LINE(emitter, "__builtin_prefetch(%s + %d);", address, at);
    /* A state's caches have small pages, whose addresses take longer to translate than to read. */
    if (emitter->kernel->is_thin)
        LINE(emitter, "__builtin_prefetch((char *)((u64)(%s + %d) & -%d));", address,
             PAGES_AHEAD * SMALL_PAGE, SMALL_PAGE);
}

/* Whether it stores under a condition at a running count, as in stream compaction. */
static bool appends(Emitter *emitter, const Stmt *store) {
    const Expr *pick = store->place;
    if (emitter->vector || !store->condition || pick->kind != EXPR_PICK ||
        pick->operands[1]->kind != EXPR_READ)
        return false;
    ExprList nodes = expr_nodes(emitter->ir, pick->operands[0]);
    EACH(node, nodes)
        if ((*node)->buffer && (*node)->buffer->kind == BUFFER_VARIABLE) return true;
    return false;
}

/* A branch would often be mispredicted, so what is not wanted is stored in a spare place. */
static void emit_append(Emitter *emitter, const Stmt *store) {
    const char *condition = emit_scalar(emitter, store->condition);
    const char *bits = emit_scalar(emitter, store->value);
    int id = emitter->value_count++;
    open_pick(emitter, store->place);
    LINE(emitter, "char spare%d[8];", id);
    LINE(emitter, "store_u%d(either_place(%s, %s, spare%d), %s);",
         8 * type_size(store->place->type), condition,
         address_text(emitter, store->place->operands[1]), id, bits);
    close_pick(emitter, store->place);
}

/* What is hoisted out of a loop may be stale after it. */
static void emit_hoisted(Emitter *emitter, const Stmt *loop,
                         void (*emit)(Emitter *, const Stmt *)) {
    int known = emitter->known.count;
    if (has_span(loop))
        LINE(emitter, "if (%s < %s) {", first_text(emitter, loop),
             size_text(emitter, end_of(loop)));
    hoist_invariants(emitter, loop);
    emit(emitter, loop);
    if (has_span(loop)) LINE(emitter, "}");
    emitter->known.count = known;
}

static void emit_vector(Emitter *emitter, const Stmt *loop);

static void emit_stmt(Emitter *emitter, const Stmt *stmt) {
    switch (stmt->kind) {
    case STMT_LOOP: emit_hoisted(emitter, stmt, stmt->is_endless ? emit_endless : emit_loop); break;
    case STMT_VOTE: emit_vote(emitter, stmt); break;
    case STMT_VECTOR: emit_hoisted(emitter, stmt, emit_vector); break;
    case STMT_GRID: emit_hoisted(emitter, stmt, emit_grid); break;
    case STMT_IF: emit_if(emitter, stmt); break;
    case STMT_POINT: emit_body(emitter, stmt); break;
    case STMT_STORE: (appends(emitter, stmt) ? emit_append : emit_store)(emitter, stmt); break;
    case STMT_CHECK: emit_store(emitter, stmt); break;
    case STMT_ACCUMULATE: emit_accumulate(emitter, stmt); break;
    case STMT_WINDOW: emit_window(emitter, stmt); break;
    case STMT_TRANSPOSE: emit_transpose(emitter, stmt); break;
    case STMT_INTERLEAVE: emit_interleave(emitter, stmt); break;
    case STMT_PREFETCH: emit_prefetch(emitter, stmt->place, stmt->size); break;
    case STMT_REDUCE: emit_reduce(emitter, stmt); break;
    case STMT_CARRY: emit_carry(emitter, stmt); break;
    case STMT_PRODUCT: emit_product(emitter, stmt); break;
    case STMT_SORT: emit_sort(emitter, stmt); break;
    case STMT_FILTER: emit_hoisted(emitter, stmt, emit_filter); break;
    case STMT_LET: emit_let(emitter, stmt); break;
    default: break; /* only for GPUs */
    }
}

void emit_block(Emitter *emitter, Block block) {
    for (int i = 0, prepared = 0; i < block.count; i++) {
        if (prepared < i) prepared = i;
        for (; prepared < block.count && stmt_is_at_point(block.items[prepared]); prepared++)
            prepare_store(emitter, block.items[prepared]);
        emit_stmt(emitter, block.items[i]);
    }
}

/* A constant divisor stays a literal, for which the C compiler multiplies or shifts. */
static const char *spell_division(SizeNamer *namer, const Size *atom) {
    if (atom->kind != SIZE_DIV && atom->kind != SIZE_MOD) return NULL;
    if (size_is_constant(atom->right))
        return format_text(namer->context, "floor_%s(%s, %s)",
                           atom->kind == SIZE_DIV ? "div" : "mod", name_size(namer, atom->left),
                           print_size(namer->context, atom->right));
    if (atom->kind != SIZE_DIV || atom->right->kind != SIZE_ALIAS) return NULL;
    const char *left = name_size(namer, atom->left);
    const char *right = name_size(namer, atom->right);
    return format_text(namer->context, "floor_div_by(%s, %s, %s)", left, right,
                       name_inverse(namer, atom->right));
}

static const char *spell_number(SizeNamer *namer, int64_t number, bool is_coefficient) {
    if (is_coefficient && number <= MOST_ADDRESS_SCALE)
        return format_text(namer->context, "%" PRId64, number);
    return format_text(namer->context, "%c%" PRId64 "%c", CONSTANT_MARK, number, CONSTANT_MARK);
}

const char *emit_template(Ir *ir, const Kernel *kernel, const Isa *isa, SizeList *sizes) {
    Context scratch = scratch_context(ir->context);
    Text whole = text_new(&scratch), body = text_new(&scratch), *text = &whole;
    body.depth = 1;
    Emitter emitter = {ir,
                       &scratch,
                       &body,
                       text,
                       kernel,
                       isa->vector_bytes,
                       {&scratch, .spell = spell_division, .spell_number = spell_number},
                       .dots = isa->dots};
    if (kernel->has_votes)
        size_text(&emitter, size_alias(ir, size_constant(ir, 0))); /* s0, the watch */
    emit_block(&emitter, kernel->body);
    if (emitter.has_window)
        LINE(&emitter, "write_all(window.to, window.held, window.count, %d);", emitter.streams);
    if (emitter.streams) LINE(&emitter, "stream_fence();");

    int buffers = kernel->buffers.count;
    if (kernel->packs && kernel->phase == ONCE) text_add(text, "\nCOPIES_ONCE");
    text_line(text, "%s(const i64 *arguments, i64 begin, i64 end, char *scratch) {", kernel_start);
    for (int i = 0; i < buffers; i++)
        text_line(text, "char *const b%d = (char *)arguments[%d];", i, i);
    for (int i = 0; i < emitter.namer.aliases.count; i++)
        text_line(text, "const i64 s%d = arguments[%d];", i, buffers + i);
    EACH(divisor, emitter.namer.divisors) {
        const char *name = size_text(&emitter, *divisor);
        text_line(text, "const u64 inverse_%s = inverse(%s);", name, name);
    }
    if (kernel->has_votes) text_line(text, "i64 patience = PATIENCE;");
    EACH(declaration, emitter.variables) text_line(text, "%s", *declaration);
    EACH(index, emitter.picked) text_line(text, "i64 %s;", size_text(&emitter, *index));
    if (emitter.has_window) {
        text_line(text, "char held[WINDOW_ROOM] __attribute__((aligned(64)));");
        text_line(text, "Window window = {held};");
    }
    text_add(text, "%s", body.bytes);
    text_line(text, "}");
    *sizes = list_join(ir->context, emitter.namer.aliases, (SizeList){0});
    return copy_text(ir->context, whole.bytes, whole.length);
}

const char *fill_template(Context *context, const char *template, const int *numbers, int first) {
    const char *at = strchr(strstr(template, kernel_start) + 1, '\n') + 1;
    Text text = text_new(context), body = text_new(context);
    text_add(&text, "%.*s", (int)(at - template), template);
    int declared = 0;
    for (const char *mark; (mark = strchr(at, CONSTANT_MARK));) {
        const char *end = strchr(mark + 1, CONSTANT_MARK);
        int number = numbers ? *numbers++ : -1;
        text_add(&body, "%.*s", (int)(mark - at), at);
        if (number < 0)
            text_add(&body, "%.*s", (int)(end - mark - 1), mark + 1);
        else
            text_add(&body, "c%d", number);
        for (; declared <= number; declared++)
            text_add(&text, "    const i64 c%d = arguments[%d];\n", declared, first + declared);
        at = end + 1;
    }
    text_add(&text, "%s%s", body.bytes, at);
    return text.bytes;
}

void add_kernel(Text *text, const char *function, const char *qualifiers, int number) {
    const char *start = strstr(function, kernel_start);
    text_add(text, "%.*s\n%svoid kernel_%d%s", (int)(start - function), function, qualifiers,
             number, start + strlen(kernel_start));
}

void emit_kernel(Ir *ir, Text *text, const Kernel *kernel, const Isa *isa, int number) {
    const char *template = emit_template(ir, kernel, isa, &(SizeList){0});
    add_kernel(text, fill_template(ir->context, template, NULL, 0), "", number);
}

const char *emit_file(Context *context, const char *functions, const Isa *isa) {
    Text text = text_new(context);
    text_add(&text, "/* Generated by opweld for %s. Needs -ffp-contract=off", isa->base);
    for (const char *const *flag = isa->flags; *flag; flag++) text_add(&text, " %s", *flag);
    text_add(&text, " */\n%s%s", primitives_for(context, functions, isa->tables, isa->vector_bytes),
             functions);
    return text.bytes;
}

/* ---- Vector loops, and their edges ---- */

/* What the last vector of a loop needs, by its most demanding access. */
typedef enum Tail {
    TAIL_RUNS_OVER,    /* there are only local buffers */
    TAIL_CHECKS_READS, /* that is so cheap that every vector may as well do it */
    TAIL_OF_ITS_OWN
} Tail;

static Tail tail_of(Emitter *emitter, const Stmt *loop) {
    Tail tail = TAIL_RUNS_OVER;
    EACH(item, loop->body) {
        const Stmt *stmt = *item;
        if (stmt->kind == STMT_PREFETCH) continue;
        if (!stmt->runs_over) return TAIL_OF_ITS_OWN;
        ExprList nodes = expr_nodes(emitter->ir, stmt->value);
        EACH(node, nodes) {
            if ((*node)->kind == EXPR_PICK) return TAIL_OF_ITS_OWN;
            if (!(*node)->buffer || !expr_uses(*node, loop->index)) continue;
            if (!is_dense(emitter, *node)) return TAIL_OF_ITS_OWN;
            if ((*node)->buffer->kind < BUFFER_LOCAL) tail = TAIL_CHECKS_READS;
        }
    }
    return tail;
}

static void emit_whole_vectors(Emitter *emitter, const Stmt *loop, bool may_run_over) {
    emitter->lanes = may_run_over ? loop->least_lanes : loop->lanes;
    const char *index = size_text(emitter, loop->index);
    LINE(emitter, "for (; %s < length - %d; %s += %d) {", index, may_run_over ? 0 : loop->lanes - 1,
         index, emitter->lanes);
    emit_body(emitter, loop);
    LINE(emitter, "}");
}

static void emit_partial_vectors(Emitter *emitter, const Stmt *loop, const char *end) {
    emitter->lanes = loop->least_lanes;
    const char *index = size_text(emitter, loop->index);
    LINE(emitter, "for (; %s < %s; %s += %d) {", index, end, index, emitter->lanes);
    LINE(emitter, "const i64 count = min(%s - %s, %d);", end, index, emitter->lanes);
    emitter->is_partial = true;
    emit_body(emitter, loop);
    emitter->is_partial = false;
    LINE(emitter, "}");
}

/* The last vector starts early enough to be whole, and `count` of its lanes are new. */
static void emit_overlapping_vectors(Emitter *emitter, const Stmt *loop) {
    const char *index = size_text(emitter, loop->index);
    int lanes = emitter->lanes = loop->least_lanes;
    if (lanes == loop->lanes) {
        LINE(emitter, "if (length & %d) {", lanes - 1);
        LINE(emitter, "const i64 count = length & %d;", lanes - 1);
        LINE(emitter, "%s = length - %d;", index, lanes);
    } else {
        LINE(emitter, "for (; %s < length; %s += %d) {", index, index, lanes);
        LINE(emitter, "const i64 count = min(length - %s, %d);", index, lanes);
        LINE(emitter, "%s += count - %d;", index, lanes);
    }
    emitter->is_overlapping = true;
    emit_body(emitter, loop);
    emitter->is_overlapping = false;
    LINE(emitter, "}");
}

/* One copy of the partial vector serves both edges. */
static void emit_aligned(Emitter *emitter, const Stmt *loop) {
    const Stmt *store = loop->body.items[0];
    const char *address = address_text(emitter, store->place);
    const Size *stride = lane_stride(emitter, store->place); /* longer if channels take turns */
    int size =
        stride && size_is_constant(stride) ? (int)stride->hint : type_size(store->place->type);
    const char *first = first_text(emitter, loop);
    if (store->streams)
        LINE(emitter, "prefetch_edges(%s + (%s), (length - %s) * %d, %d);", address,
             distance_ahead(emitter, store->place, "0"), first, size, loop->lanes * size);
    LINE(emitter, "for (i64 edge = %s + lanes_to_line(%s, %d, length - %s, %d);; edge = length) {",
         first, address, size, first, store->streams);
    emit_partial_vectors(emitter, loop, "edge");
    LINE(emitter, "if (edge == length) break;");
    LINE(emitter, "%s = edge;", size_text(emitter, loop->index));
    emit_whole_vectors(emitter, loop, false);
    LINE(emitter, "}");
}

/* By its form alone, as in min(64, 480 - 64 * k) for 16 lanes. */
static bool is_whole_multiple(const Size *size, int lanes) {
    if (size->kind == SIZE_MINIMUM || size->kind == SIZE_MAXIMUM)
        return is_whole_multiple(size->left, lanes) && is_whole_multiple(size->right, lanes);
    EACH(term, size->terms)
        if (term->coefficient % lanes) return false;
    return true;
}

static void emit_vector(Emitter *emitter, const Stmt *loop) {
    const Size *extent = end_of(loop);
    const char *index = size_text(emitter, loop->index);
    LINE(emitter, "{");
    LINE(emitter, "i64 %s = %s, length = %s;", index, first_text(emitter, loop),
         extent_text(emitter, extent, loop->lanes));
    emitter->vector = loop;
    Tail tail = tail_of(emitter, loop);
    if (tail != TAIL_RUNS_OVER && loop->overlaps) tail = TAIL_OF_ITS_OWN;
    bool has_whole = !loop->is_short &&
                     (tail == TAIL_OF_ITS_OWN || loop->lanes > loop->least_lanes) &&
                     (!size_is_constant(extent) || extent->hint >= loop->lanes);
    bool has_tail = !has_whole || loop->first || !is_whole_multiple(extent, loop->lanes);
    if (has_whole && !loop->aligns) emit_whole_vectors(emitter, loop, false);
    if (loop->aligns)
        emit_aligned(emitter, loop);
    else if (has_tail && tail == TAIL_RUNS_OVER)
        emit_whole_vectors(emitter, loop, true);
    else if (has_tail && loop->overlaps)
        emit_overlapping_vectors(emitter, loop);
    else if (has_tail)
        emit_partial_vectors(emitter, loop, "length");
    emitter->vector = NULL;
    LINE(emitter, "}");
}
