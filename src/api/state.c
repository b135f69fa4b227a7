/* States: the tensors that go from one run of a model to the next.
 *
 * A cache is longer than the part in use, and all of a state's have one capacity. That is a symbol
 * of the plans, so a kernel stores a new token after the old ones, and one variant serves them all:
 *
 *     f32[batch, heads, capacity, width]      past = [:, :, :n]      present = [:, :, :n + 1]
 *
 * Nothing of the state changes until a run has succeeded. Then a cache takes its new length, and
 * any other tensor is replaced by the run's output. */
#include "api/model.h"

#include "base/layout.h"
#include "base/memory.h"
#include "base/progress.h"
#include "runtime/owned.h"
#include "runtime/processor.h"

#include <stdlib.h>
#include <string.h>

/* ---- What is carried ---- */

/* Studying a large graph takes longer than a token, so a model keeps what it has found. */
typedef struct KeptCarry {
    struct KeptCarry *next;
    Arena arena;
    Carry carry;
} KeptCarry;

typedef struct CarrySearch {
    ow_model *model;
    const ow_carry *pairs;
    int count;
    Carry *own;
    const Carry *found;
} CarrySearch;

static int input_named(PortList inputs, const char *start, const char *rest) {
    size_t length = strlen(start);
    for (int i = 0; i < inputs.count; i++) {
        const char *name = inputs.items[i].value->name;
        if (strncmp(name, start, length) == 0 && same_text(name + length, rest)) return i;
    }
    return -1;
}

static void add_pair(Context *context, const Graph *graph, Carry *carry, int output, int input) {
    Port from = graph->outputs.items[output], to = graph->inputs.items[input];
    EACH(earlier, carry->tensors)
        if (earlier->input == input || earlier->output == output)
            raise_error(context, OW_ERR_ARGUMENT, "'%s' is carried twice",
                        (earlier->input == input ? to : from).value->name);
    if (from.declared->is_sequence || from.declared->is_optional || to.declared->is_sequence ||
        to.declared->is_optional)
        raise_error(context, OW_ERR_UNSUPPORTED,
                    "cannot carry '%s' to '%s': a state holds no sequences or optionals",
                    from.value->name, to.value->name);
    if (from.declared->type && to.declared->type && from.declared->type != to.declared->type)
        raise_error(context, OW_ERR_TYPE, "cannot carry '%s', which is %s, to '%s', which is %s",
                    from.value->name, ow_type_name(from.declared->type), to.value->name,
                    ow_type_name(to.declared->type));
    PUSH(context, carry->tensors, (Carried){output, input});
}

static void pair_by_names(Context *context, const Graph *graph, Carry *carry) {
    static const char present[] = "present";
    for (int output = 0; output < graph->outputs.count; output++) {
        const char *name = graph->outputs.items[output].value->name;
        if (strncmp(name, present, strlen(present)) != 0) continue;
        int input = input_named(graph->inputs, "past_key_values", name + strlen(present));
        if (input < 0) input = input_named(graph->inputs, "past", name + strlen(present));
        if (input >= 0) add_pair(context, graph, carry, output, input);
    }
    if (!carry->tensors.count)
        raise_error(context, OW_ERR_ARGUMENT,
                    "the model has no output present* with an input past_key_values*; name the "
                    "outputs to carry, and their inputs");
}

static bool have_same_pairs(const Carry *known, const Carry *other) {
    EACH(carried, other->tensors) {
        const Carried *own = known->by_input[carried->input];
        if (!own || own->output != carried->output) return false;
    }
    return known->tensors.count == other->tensors.count;
}

static void search_carry(Context *context, void *state) {
    CarrySearch *search = state;
    const Graph *graph = search->model->model->graph;
    if (!search->pairs) pair_by_names(context, graph, search->own);
    for (int i = 0; search->pairs && i < search->count; i++) {
        ow_carry pair = search->pairs[i];
        if (!pair.output || !pair.input)
            raise_error(context, OW_ERR_ARGUMENT, "a name of a carried tensor is NULL");
        int output = find_port(context, graph->outputs, "output", pair.output, 0);
        add_pair(context, graph, search->own, output,
                 find_port(context, graph->inputs, "input", pair.input, 0));
    }
    for (const KeptCarry *kept = search->model->carries; kept; kept = kept->next)
        if (have_same_pairs(&kept->carry, search->own)) search->found = &kept->carry;
    if (!search->found) study_carry(context, search->model->network.flat.graph, search->own);
}

ow_status find_carry(ow_model *model, const ow_carry *pairs, int count, const Carry **carry,
                     ow_error *error) {
    KeptCarry *kept = calloc(1, sizeof *kept);
    if (!kept) return fail_to_allocate(error, sizeof *kept);
    CarrySearch search = {model, pairs, count, &kept->carry};
    ow_status status = context_run(&kept->arena, error, search_carry, &search);
    if (status != OW_OK || search.found) {
        *carry = search.found;
        arena_free(&kept->arena);
        free(kept);
        return status;
    }
    *carry = &kept->carry;
    while (!atomic_compare_exchange_weak(&model->carries, &kept->next, kept)) continue;
    return OW_OK;
}

void free_carries(ow_model *model) {
    for (KeptCarry *kept; (kept = model->carries); free(kept)) {
        model->carries = kept->next;
        arena_free(&kept->arena);
    }
}

/* ---- The tensors ---- */

typedef struct Held {
    ow_tensor whole; /* which the state owns; it has no type while there is none */
    ow_tensor part;  /* in use */
} Held;

struct ow_state {
    ow_model *model;
    const Carry *carry;
    atomic_bool is_busy;
    bool has_started;
    int64_t capacity;
    const Device *device; /* that the capacity was chosen for */
    Held held[];          /* as the carry's tensors */
};

bool has_started(const ow_state *state) {
    return state && state->has_started;
}

static Held *held_for(const Feeds *feeds, const Carried *carried) {
    return &feeds->state->held[carried - feeds->carry->tensors.items];
}

const ow_tensor *carried_operand(const Feeds *feeds, int input) {
    return &held_for(feeds, feeds->carry->by_input[input])->whole;
}

static void forget_tensors(ow_state *state) {
    for (int i = 0; i < state->carry->tensors.count; i++) {
        ow_tensor_release(&state->held[i].whole);
        state->held[i] = (Held){0};
    }
    state->has_started = false;
    state->capacity = 0;
}

/* Zeros, as one element that is repeated. NULL for an input with a default. */
static const ow_tensor *first_tensor(Context *context, const Feeds *feeds, const Carried *carried) {
    ow_port port = ow_model_input(feeds->model, carried->input);
    if (port.has_default) return NULL;
    if (!port.type || port.rank < 0)
        raise_error(context, OW_ERR_ARGUMENT,
                    "the model declares no type or shape for '%s', so the first run must feed it",
                    port.name);
    ow_tensor *zeros = NEW(context, ow_tensor);
    *zeros = (ow_tensor){NEW(context, Bits), port.type, port.rank};
    for (int d = 0; d < port.rank; d++) {
        FirstExtent first = carried->first[d];
        const ow_tensor *feed = first.input < 0 ? NULL : feeds->by_input[first.input];
        zeros->shape[d] = feed ? feed->shape[first.axis] : first.extent;
    }
    raise_unless_ok(context, tensor_check(zeros, port.name, &(Span){0}, context->error));
    return zeros;
}

/* The bytes of one position in a cache: in all its rows, or in one. */
static double position_bytes(const ow_tensor *cache, int axis, bool of_all_rows) {
    double bytes = type_size(cache->type);
    for (int d = of_all_rows ? 0 : axis; d < cache->rank; d++)
        if (d != axis) bytes *= (double)cache->shape[d];
    return bytes;
}

/* Moving the caches would stall a token. So the host reserves addresses for a long context, whose
 * pages take memory only as they fill. That costs a page for each row at once, which is too much
 * where a page holds very many positions. There, and on a device, the capacity doubles. */
static int64_t reserved_capacity(const Feeds *feeds) {
    enum { LONG_CONTEXT = 1 << 17 };
    double bytes = 1;
    EACH(carried, feeds->carry->tensors) {
        const ow_tensor *cache = is_cache(carried) ? feeds->by_input[carried->input] : NULL;
        if (!cache) continue;
        if (feeds->location.device ||
            position_bytes(cache, carried->cache_axis, false) < CACHE_LINE)
            return 0;
        bytes += position_bytes(cache, carried->cache_axis, true);
    }
    double most = usable_memory() / bytes;
    return most < LONG_CONTEXT ? (int64_t)most : LONG_CONTEXT;
}

static ow_status create_cache(Location location, ow_tensor *cache, ow_error *error) {
    if (location.device)
        return create_at(location, cache->type, cache->rank, cache->shape, cache, error);
    Span span;
    tensor_set_view(cache, NULL, cache->type, cache->rank, cache->shape);
    TRY(tensor_check(cache, "a cache", &span, error));
    cache->owner = memory_reserve((size_t)span.high + OVERHANG_BYTES, &cache->data);
    return cache->owner ? OW_OK : fail_to_allocate(error, (size_t)span.high);
}

/* Unless it is there already, puts the tensor at the location, and a cache in one of the capacity.
 * The values stay what they were. */
static ow_status settle_tensor(Feeds *feeds, const Carried *carried, int64_t capacity,
                               ow_error *error) {
    Held *held = held_for(feeds, carried);
    const ow_tensor *source = feeds->by_input[carried->input];
    int axis = carried->cache_axis;
    if (source == &held->part && suits_kernels(&held->whole, feeds->location) &&
        (axis < 0 || held->whole.shape[axis] == capacity))
        return OW_OK;
    ow_tensor shaped = ow_tensor_view(NULL, source->type, source->rank, source->shape),
              whole = shaped;
    if (axis >= 0) whole.shape[axis] = capacity;
    TRY(axis >= 0
            ? create_cache(feeds->location, &whole, error)
            : create_at(feeds->location, shaped.type, shaped.rank, shaped.shape, &whole, error));
    ow_tensor part = whole;
    if (axis >= 0) part.shape[axis] = source->shape[axis];
    ow_status status = copy_tensor(&part, source, error);
    ow_tensor_release(status == OW_OK ? &held->whole : &whole);
    TRY(status);
    *held = (Held){whole, part};
    feeds->by_input[carried->input] = &held->part;
    return OW_OK;
}

/* An odd capacity keeps the rows from falling into the same sets of the processor's caches. */
static ow_status settle_tensors(Feeds *feeds, int64_t capacity, ow_error *error) {
    capacity |= 1;
    EACH(carried, feeds->carry->tensors)
        if (feeds->by_input[carried->input]) TRY(settle_tensor(feeds, carried, capacity, error));
    feeds->capacity = feeds->state->capacity = capacity;
    return OW_OK;
}

void supply_carried(Context *context, Feeds *feeds) {
    enum { LEAST_CAPACITY = 256 };
    ow_state *state = feeds->state;
    PortList inputs = feeds->model->model->graph->inputs;
    int64_t needed = feeds->capacity;
    EACH(carried, feeds->carry->tensors) {
        const ow_tensor **input = &feeds->by_input[carried->input];
        if (!*input)
            *input = state->has_started ? &held_for(feeds, carried)->part
                                        : first_tensor(context, feeds, carried);
        if (*input) check_feed(context, &inputs.items[carried->input], *input);
        if (!*input || !is_cache(carried)) continue;
        if ((*input)->shape[carried->cache_axis] > needed)
            needed = (*input)->shape[carried->cache_axis];
    }
    int64_t capacity = state->capacity;
    if (feeds->carry->has_caches &&
        (!capacity || needed > capacity || state->device != feeds->location.device)) {
        capacity = needed < LEAST_CAPACITY / 2 ? LEAST_CAPACITY
                   : needed > INT64_MAX / 4    ? needed
                                               : 2 * needed;
        int64_t reserved = reserved_capacity(feeds);
        state->device = feeds->location.device;
        /* The addresses may be limited too. */
        if (reserved > capacity && settle_tensors(feeds, reserved, context->error) == OW_OK) return;
    }
    raise_unless_ok(context, settle_tensors(feeds, capacity, context->error));
}

/* That of a carried tensor, once the run is kept. */
static int64_t next_extent(const Feeds *feeds, const Carried *carried, int axis) {
    int place = 0;
    while (feeds->outputs.items[place] != carried->output) place++;
    const ow_tensor *result = &feeds->results[place];
    if (!result->owner && axis == carried->cache_axis) return feeds->lengths[place];
    return axis < result->rank ? result->shape[axis] : 0;
}

/* The most that a carried tensor has grown by, whether in place or not. */
static int64_t tokens_added(const Feeds *feeds) {
    int64_t most = 0;
    EACH(size, feeds->sizes) {
        const Carried *carried = feeds->carry->by_input[size->input];
        if (!carried || !grows(feeds->carry, size->input, size->dimension)) continue;
        int64_t added = next_extent(feeds, carried, size->dimension) - size->extent;
        if (added > most) most = added;
    }
    return most;
}

/* As operands, of which only the flags have data. A model that merges its first run with the later
 * ones is fed a flag, which is true for those. */
static const ow_tensor *flags_of_step(Context *context, const Feeds *feeds) {
    static uint8_t truth = 1;
    ow_tensor *flags = NEW_ARRAY(context, ow_tensor, feeds->region->operand_count);
    for (int i = 0; i < feeds->region->operand_count; i++) {
        const ow_tensor *fed = &feeds->operands[i];
        if (fed->type == OW_BOOL && span_of(fed).count == 1)
            flags[i] = ow_tensor_view(&truth, OW_BOOL, fed->rank, fed->shape);
    }
    return flags;
}

/* A prompt is followed by single tokens, whose plan takes as long to make as many of them take to
 * run. So the first token waits for that, and none later does. */
static void plan_step(Context *context, void *state) {
    const Feeds *feeds = state;
    int64_t added = tokens_added(feeds);
    if (!added) return;
    int count = feeds->region->sizes.count;
    int64_t *symbols = duplicate(context, feeds->symbols, sizeof *symbols * (size_t)count);
    int64_t *symbol = symbols + count - feeds->sizes.count;
    EACH(size, feeds->sizes) {
        const Carried *carried = feeds->carry->by_input[size->input];
        bool is_batch = !size->dimension && feeds->by_input[size->input]->rank > 1;
        if (carried)
            *symbol++ = next_extent(feeds, carried, size->dimension);
        else if (grows(feeds->carry, size->input, size->dimension))
            *symbol++ = size->extent + 1;
        else
            *symbol++ = !is_batch && size->extent == added ? 1 : size->extent;
    }
    RegionRun run = {feeds->location, .error = context->error};
    raise_unless_ok(context,
                    prepare_region(&run, feeds->region, symbols, flags_of_step(context, feeds)));
}

ow_status prepare_step(Feeds *feeds, ow_error *error) {
    ow_status status = context_run(&feeds->arena, &(ow_error){0}, plan_step, feeds);
    return status == OW_OK ? OW_OK : check_interruption(error);
}

/* Where a merged encoder and decoder leaves a tensor as it is, it gives one with a batch of 0. */
static bool is_placeholder(const ow_tensor *result, const Held *held) {
    return result->rank > 1 && result->shape[0] == 0 && held->part.rank == result->rank &&
           held->part.shape[0] > 0;
}

void keep_carried(Feeds *feeds) {
    for (int place = 0; place < feeds->outputs.count; place++) {
        const Carried *carried = feeds->carry->by_output[feeds->outputs.items[place]];
        if (!carried) continue;
        Held *held = held_for(feeds, carried);
        ow_tensor *result = &feeds->results[place];
        if (!result->owner) {
            if (is_cache(carried)) held->part.shape[carried->cache_axis] = feeds->lengths[place];
        } else if (feeds->carry->growing[carried->input] & 1 || !is_placeholder(result, held)) {
            ow_tensor_release(&held->whole);
            *held = (Held){*result, *result};
            result->owner = NULL;
        }
    }
    feeds->state->has_started = true;
}

/* ---- The interface ---- */

ow_status ow_model_start(ow_model *model, const ow_carry *carry, int carry_count, ow_state **state,
                         ow_error *error) {
    if (state) *state = NULL;
    if (!model || !state || !is_list(carry, carry_count))
        return fail(error, OW_ERR_ARGUMENT, "ow_model_start: model, carry or state is NULL");
    ow_error unwanted;
    const Carry *found;
    TRY(find_carry(model, carry, carry_count, &found, error ? error : &unwanted));
    size_t bytes = sizeof **state + sizeof(Held) * (size_t)found->tensors.count;
    if (!(*state = calloc(1, bytes))) return fail_to_allocate(error, bytes);
    (*state)->model = model;
    (*state)->carry = found;
    return OW_OK;
}

void ow_state_free(ow_state *state) {
    if (state) forget_tensors(state);
    free(state);
}

ow_carry ow_state_carry(const ow_state *state, int position) {
    if (!state || position < 0 || position >= state->carry->tensors.count) return (ow_carry){NULL};
    const Carried *carried = &state->carry->tensors.items[position];
    return (ow_carry){ow_model_output(state->model, carried->output).name,
                      ow_model_input(state->model, carried->input).name};
}

static ow_status claim_state(ow_state *state, ow_error *error) {
    if (!atomic_exchange(&state->is_busy, true)) return OW_OK;
    return fail(error, OW_ERR_ARGUMENT,
                "another thread is using this state; start one for each thread");
}

ow_status ow_state_reset(ow_state *state, ow_error *error) {
    if (!state) return fail(error, OW_ERR_ARGUMENT, "ow_state_reset: state is NULL");
    TRY(claim_state(state, error));
    forget_tensors(state);
    state->is_busy = false;
    return OW_OK;
}

static ow_status run_state(ow_state *state, Feeds feeds, Profile *profile, ow_tensor *outputs,
                           ow_error *error) {
    if (!state || !is_list(feeds.arguments, feeds.argument_count) ||
        !is_list(feeds.wanted, feeds.wanted_count) || !is_list(outputs, feeds.wanted_count))
        return fail(error, OW_ERR_ARGUMENT, "a run's state, feeds, wanted or outputs is NULL");
    TRY(claim_state(state, error));
    const ow_argument none = {0};
    if (!feeds.wanted) feeds.wanted = &none;
    feeds.model = state->model;
    feeds.carry = state->carry;
    feeds.state = state;
    ow_status status = run_model(feeds, profile, outputs, error);
    if (!state->has_started) forget_tensors(state);
    state->is_busy = false;
    return status;
}

ow_status ow_state_run(ow_state *state, const ow_argument *feeds, int feed_count,
                       const ow_argument *wanted, int wanted_count, ow_tensor *outputs,
                       ow_error *error) {
    return run_state(state, (Feeds){NULL, feeds, feed_count, wanted, wanted_count}, NULL, outputs,
                     error);
}

ow_status ow_state_profile(ow_state *state, const ow_argument *feeds, int feed_count,
                           const ow_argument *wanted, int wanted_count, ow_tensor *outputs,
                           ow_profile_row **rows, int *row_count, ow_error *error) {
    if (rows) *rows = NULL;
    if (row_count) *row_count = 0;
    if (!rows || !row_count)
        return fail(error, OW_ERR_ARGUMENT, "ow_state_profile: rows or row_count is NULL");
    Profile profile = {0};
    ow_status status = run_state(state, (Feeds){NULL, feeds, feed_count, wanted, wanted_count},
                                 &profile, outputs, error);
    return end_profile(&profile, status, rows, row_count);
}
