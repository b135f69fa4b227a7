/* The two ends of a region's program: what it is given, and what it hands on.
 *
 * A region is known by the description of its bindings: their values, types, shapes and followed
 * elements. Sizes keep their formulas, over symbols that are numbered as they appear. So the callee
 * still knows that one extent is twice another, and callers that hand on the same share a callee:
 *
 *     the caller has   x: f32[n, 2 * t], k = [t - 1]      and passes n and t
 *     the callee sees  x: f32[s0, 2 * s1], k = [s1 - 1]
 *
 * A cache's operand has the state's capacity along one axis, and its array is the part in use. */
#include "base/layout.h"
#include "base/lock.h"
#include "onnx/infer/apply.h"
#include "onnx/lower/carry.h"
#include "onnx/lower/weld.h"

#include <string.h>

enum { NONE = -1, SEEN_BEFORE = -2 };

/* The description of a binding starts with these. */
enum {
    WORD_VALUE,
    WORD_ROLE,
    WORD_TYPE,
    WORD_IS_WIDE,
    WORD_IS_FEED,
    WORD_CARRIED,
    WORD_IS_CACHE,
    WORD_SLOT,
    WORD_COUNT
};

typedef struct NetworkRegion {
    Region region; /* first, as trials point to that */
    Network *network;
    IntegerList words;
    LIST(const char *) names; /* of the bindings */
} NetworkRegion;

/* ---- Writing a description ---- */

typedef struct Writer {
    Context *context;
    const Region *caller; /* which names the symbols */
    NetworkRegion made;
    Exit exit;
    Table sizes; /* to their numbers, in the order in which they are completed */
    int64_t size_count;
} Writer;

static void put(Writer *writer, int64_t word) {
    PUSH(writer->context, writer->made.words, word);
}

static void put_symbol(Writer *writer, const Size *size) {
    const Region *caller = writer->caller;
    FreeSize own = {size->name ? size->name : "a size that changes in a loop"};
    if (size->kind == SIZE_SYMBOL && size->slot < caller->sizes.count)
        own = caller->sizes.items[size->slot];
    put(writer, SIZE_SYMBOL);
    put(writer, own.is_batch);
    PUSH(writer->context, writer->made.region.sizes, own);
    PUSH(writer->context, writer->exit.sizes, size);
}

static void put_size(Writer *writer, const Size *size) {
    const void **known = table_slot(writer->context, &writer->sizes, &size->id, sizeof size->id);
    if (*known) {
        put(writer, SEEN_BEFORE);
        put(writer, *(const int64_t *)*known);
        return;
    }
    if (size->kind == SIZE_SYMBOL || size->kind == SIZE_ALIAS) {
        put_symbol(writer, size);
    } else if (size->kind == SIZE_POLYNOMIAL) {
        put(writer, SIZE_POLYNOMIAL);
        put(writer, size->terms.count);
        EACH(term, size->terms) {
            put(writer, term->coefficient);
            put(writer, term->factors.count);
            EACH(factor, term->factors) put_size(writer, *factor);
        }
    } else {
        put(writer, size->kind);
        put_size(writer, size->left);
        put_size(writer, size->right);
    }
    *known = duplicate(writer->context, &writer->size_count, sizeof writer->size_count);
    writer->size_count++;
}

static void put_sizes(Writer *writer, SizeList sizes) {
    put(writer, sizes.count);
    EACH(size, sizes) put_size(writer, *size);
}

static int slot_in_callee(Writer *writer, const Buffer *operand) {
    if (!operand) return NONE;
    for (int slot = 0; slot < writer->exit.operands.count; slot++)
        if (writer->exit.operands.items[slot] == operand) return slot;
    PUSH(writer->context, writer->exit.operands, operand);
    return writer->made.region.operand_count++;
}

static bool hands_on_cache(const Binding *binding) {
    return binding->array->cache && binding->operand == binding->array->cache->buffer;
}

static void put_binding(Writer *writer, const Binding *binding) {
    const Array *array = binding->array;
    int64_t words[WORD_COUNT] = {[WORD_VALUE] = binding->value,
                                 [WORD_ROLE] = binding->role,
                                 [WORD_TYPE] = array->type,
                                 [WORD_IS_WIDE] = array->is_wide,
                                 [WORD_IS_FEED] = binding->is_feed,
                                 [WORD_CARRIED] = (intptr_t)binding->carried,
                                 [WORD_IS_CACHE] = hands_on_cache(binding),
                                 [WORD_SLOT] = slot_in_callee(writer, binding->operand)};
    for (int i = 0; i < WORD_COUNT; i++) put(writer, words[i]);
    put_sizes(writer, binding->shape);
    put_sizes(writer, (SizeList){array->elements, array->elements ? (int)count_of(array) : 0});
    PUSH(writer->context, writer->made.names, binding->name);
}

static void lower_region(Context *context, Trial *trial);

static void keep_region(Context *context, void *state) {
    Writer *writer = state;
    const NetworkRegion *made = &writer->made;
    Network *network = made->network;
    const void **slot = table_slot(context, &network->descriptions, made->words.items,
                                   sizeof(int64_t) * (size_t)made->words.count);
    if (!*slot) {
        NetworkRegion *kept = NEW(context, NetworkRegion);
        *kept = (NetworkRegion){{.family = &network->family,
                                 .operand_count = made->region.operand_count,
                                 .lower = lower_region},
                                network};
        EACH(word, made->words) PUSH(context, kept->words, *word);
        EACH(name, made->names) PUSH(context, kept->names, format_text(context, "%s", *name));
        EACH(size, made->region.sizes)
            PUSH(context, kept->region.sizes,
                 (FreeSize){format_text(context, "%s", size->name), size->is_batch});
        PUSH(context, network->regions, &kept->region);
        *slot = kept;
    }
    writer->exit.callee = (Region *)*slot;
}

static Exit describe_call(Context *context, Network *network, const Region *caller, IntList outputs,
                          const Size *capacity, BindingList bindings) {
    Writer writer = {context, caller, {.network = network}};
    put(&writer, outputs.count);
    EACH(position, outputs) put(&writer, *position);
    bool has_caches = false;
    EACH(binding, bindings) has_caches |= hands_on_cache(binding);
    put_sizes(&writer, (SizeList){&capacity, has_caches});
    EACH(binding, bindings) put_binding(&writer, binding);
    lock_library();
    ow_status status = context_run(&network->arena, context->error, keep_region, &writer);
    unlock_library();
    raise_unless_ok(context, status);
    return writer.exit;
}

/* ---- The first region ---- */

typedef struct Namer {
    Ir ir;
    Region sizes;
    Table symbols;
} Namer;

static const Size *new_symbol(Namer *namer, FreeSize size) {
    PUSH(namer->ir.context, namer->sizes.sizes, size);
    return size_symbol(&namer->ir, size.name, namer->sizes.sizes.count - 1, 1, true);
}

static const Size *extent_of_input(Namer *namer, const Shaped *input, int axis) {
    const char *name = input->shape[axis].name;
    if (!name) return size_constant(&namer->ir, input->shape[axis].extent);
    const void **known = table_slot(namer->ir.context, &namer->symbols, name, strlen(name));
    if (!*known) *known = new_symbol(namer, (FreeSize){name, !axis && input->rank > 1});
    Linear form = input->forms[axis];
    if (!form.scale) return *known;
    return size_offset(&namer->ir, size_scale(&namer->ir, *known, form.scale), form.offset);
}

static Binding bind_input(Namer *namer, const Shaped *input, int value) {
    Context *context = namer->ir.context;
    Array *array = NEW(context, Array);
    array->type = input->type;
    for (int d = 0; d < input->rank; d++)
        PUSH(context, array->shape, extent_of_input(namer, input, d));
    if (!input->type) {
        *array = (Array){OW_I64, .elements = array->shape.items};
        PUSH(context, array->shape, size_constant(&namer->ir, input->rank));
        return (Binding){value, 0, input->name, array, array->shape};
    }
    Binding binding = {value, 0, input->name, array, array->shape, NEW(context, Buffer), true};
    binding.carried = input->carried;
    if (is_cache(input->carried))
        array->cache = duplicate(context, &(StateCache){binding.operand}, sizeof(StateCache));
    return binding;
}

Region *first_region(Context *context, Network *network, const Shaped *inputs, int count,
                     const IntList *outputs) {
    Namer namer = {{context}};
    FlatGraph flat = network->flat;
    const Size *capacity = new_symbol(&namer, (FreeSize){"capacity"});
    BindingList bindings = {0};
    for (int i = 0; i < count; i++)
        if (network->op || inputs[i].type)
            PUSH(context, bindings,
                 bind_input(&namer, &inputs[i],
                            network->op ? i : flat.graph->inputs.items[i].value->id));
    if (flat.seed)
        PUSH(context, bindings,
             bind_input(&namer, &(Shaped){flat.seed->name, OW_U64}, flat.seed->id));
    IntList all = {0};
    while (!outputs && !network->op && all.count < flat.graph->outputs.count)
        PUSH(context, all, all.count);
    return describe_call(context, network, &namer.sizes, outputs ? *outputs : all, capacity,
                         bindings)
        .callee;
}

void release_network(Network *network) {
    EACH(region, network->regions) free_variants(&(*region)->variants);
    arena_free(&network->arena);
}

/* ---- Reading a description ---- */

typedef struct Reader {
    Weld *weld;
    const int64_t *next;
    const Size **symbols; /* those that are still to come */
    SizeList sizes;
} Reader;

static const Size *take_size(Reader *reader);

static const Size *take_polynomial(Reader *reader) {
    Ir *ir = reader->weld->trace.ir;
    const Size *sum = size_constant(ir, 0);
    for (int64_t terms = *reader->next++; terms > 0; terms--) {
        const Size *term = size_constant(ir, *reader->next++);
        for (int64_t factors = *reader->next++; factors > 0; factors--)
            term = size_mul(ir, term, take_size(reader));
        sum = size_add(ir, sum, term);
    }
    return sum;
}

static const Size *take_size(Reader *reader) {
    int64_t kind = *reader->next++;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it has been seen, so there are some. */
    if (kind == SEEN_BEFORE) return reader->sizes.items[*reader->next++];
    const Size *size;
    if (kind == SIZE_SYMBOL) {
        reader->next++;
        size = *reader->symbols++;
    } else if (kind == SIZE_POLYNOMIAL) {
        size = take_polynomial(reader);
    } else {
        const Size *left = take_size(reader);
        size = size_apply(reader->weld->trace.ir, (SizeKind)kind, left, take_size(reader));
    }
    PUSH(reader->weld->context, reader->sizes, size);
    return size;
}

static SizeList take_sizes(Reader *reader) {
    SizeList sizes = {0};
    for (int64_t count = *reader->next++; count > 0; count--)
        PUSH(reader->weld->context, sizes, take_size(reader));
    return sizes;
}

static void give_operand(Weld *weld, Array *array, const Buffer *operand) {
    array->operand = operand;
    array->formula = whole_buffer(weld->trace.ir, operand);
}

static Buffer *operand_like(Weld *weld, const char *name, const Array *array) {
    Buffer *buffer = add_operand(weld->welding.program, "", stored_type(array), array->shape);
    buffer->name = name;
    return buffer;
}

/* Values that share a cache share its array too, as only one of them may be extended. */
static Array *take_cache(Weld *weld, const char *name, Array *array, int slot,
                         const Carried *carried) {
    EACH(earlier, weld->given)
        if (earlier->operand && earlier->operand->slot == slot) return earlier->array;
    int axis = carried->cache_axis;
    Array whole = {array->type,
                   .shape = spliced(&weld->trace, array->shape, axis, 1, SHAPE(weld->capacity))};
    StateCache cache = {operand_like(weld, name, &whole), axis, carried->growers};
    view_cache(&weld->trace, array, duplicate(weld->context, &cache, sizeof cache));
    return array;
}

static Binding take_binding(Reader *reader, const char *name) {
    Weld *weld = reader->weld;
    const int64_t *words = reader->next;
    reader->next += WORD_COUNT;
    ow_type type = (ow_type)words[WORD_TYPE];
    int slot = (int)words[WORD_SLOT];
    SizeList shape = take_sizes(reader), elements = take_sizes(reader);
    Array *array = elements.count ? array_of_sizes(&weld->trace, type, shape, elements)
                                  : bare_array(&weld->trace, type, shape);
    array->is_wide = words[WORD_IS_WIDE];
    Program *program = weld->welding.program;
    const Carried *carried = pointer_at(NULL, words[WORD_CARRIED]);
    if (words[WORD_IS_CACHE]) {
        array = take_cache(weld, name, array, slot, carried);
    } else if (slot != NONE) {
        if (slot == program->buffers.count) operand_like(weld, name, array);
        give_operand(weld, array, program->buffers.items[slot]);
    }
    return (Binding){(int)words[WORD_VALUE],
                     (int)words[WORD_ROLE],
                     name,
                     array,
                     array->shape,
                     array->cache ? array->cache->buffer : array->operand,
                     words[WORD_IS_FEED],
                     carried};
}

static void enter_region(Weld *weld) {
    const NetworkRegion *own = (NetworkRegion *)weld->trial->region;
    Program *program = NEW(weld->context, Program);
    program->ir = &weld->inference.symbols.ir;
    weld->welding = (Welding){program, weld->network->generated, .trial = weld->trial,
                              .gpu = weld->trial->gpu, .operand_count = own->region.operand_count};
    weld->trace = (Trace){.symbols = &weld->inference.symbols, .welding = &weld->welding};
    enter_trace(&weld->trace, weld->context, NULL);
    Reader reader = {weld, own->words.items, start_trial(weld->trial, program).items};
    for (int64_t count = *reader.next++; count > 0; count--)
        PUSH(weld->context, weld->outputs, (int)*reader.next++);
    SizeList capacity = take_sizes(&reader);
    if (capacity.count) weld->capacity = capacity.items[0];
    EACH(name, own->names) PUSH(weld->context, weld->given, take_binding(&reader, *name));
}

/* ---- Ending a region ---- */

Array *new_result(Weld *weld, const char *name, const Array *like) {
    Array *result = bare_array(&weld->trace, like->type, like->shape);
    result->is_wide = like->is_wide;
    Buffer *buffer = operand_like(weld, name, result);
    PUSH(weld->context, weld->results, buffer);
    give_operand(weld, result, buffer);
    return result;
}

static const Buffer *store_result(Weld *weld, const char *name, Array *array, bool is_wide) {
    Array like = {array->type, is_wide, array->shape};
    const Array *result = new_result(weld, name, &like);
    copy_formula(weld->welding.program, result->formula, formula_of(&weld->trace, array));
    return result->operand;
}

/* How the operand came to the region. All zero for a result. */
static Binding origin_of(const Weld *weld, const Buffer *operand) {
    EACH(binding, weld->given)
        if (operand && binding->operand == operand) return *binding;
    return (Binding){0};
}

static bool lies_in_file(const Model *model, const char *start) {
    if (!model) return false;
    EACH(mapping, model->mappings)
        if ((uintptr_t)start - (uintptr_t)mapping->bytes.start < mapping->bytes.length)
            return !mapping->bytes.is_allocated;
    return false;
}

/* What the weld has made goes with it, so the program gets a copy. */
static ConstantOperand describe_constant(Weld *weld, const SharedTensor *stored) {
    Span span = span_of(&stored->tensor);
    const char *start = pointer_at(stored->tensor.data, span.low);
    bool is_mapped = lies_in_file(weld->network->model, start);
    if (!stored->is_weight) start = duplicate(weld->context, start, (size_t)(span.high - span.low));
    return (ConstantOperand){start - span.low, span.low, span.high, stored->is_weight, is_mapped};
}

/* Puts the buffers in the order of a plan's: inputs, constants, results and temporaries. */
static void finish_program(Weld *weld, Exit exit) {
    Context *context = weld->context;
    Program *program = weld->welding.program;
    exit.capacity = weld->capacity;
    exit.cache_length = weld->welding.cache_length;
    program->exit = duplicate(context, &exit, sizeof exit);
    EACH(stored, weld->welding.constants)
        PUSH(context, program->constants, describe_constant(weld, *stored));
    BufferList order = {0};
    for (int slot = 0; slot < weld->welding.operand_count; slot++)
        PUSH(context, order, program->buffers.items[slot]);
    EACH(buffer, weld->welding.constant_buffers) PUSH(context, order, *buffer);
    EACH(buffer, weld->results) PUSH(context, order, *buffer);
    program->operand_count = order.count;
    program->result_count = weld->results.count;
    EACH(buffer, program->buffers)
        if ((*buffer)->kind != BUFFER_OPERAND) PUSH(context, order, *buffer);
    for (int slot = 0; slot < order.count; slot++)
        (program->buffers.items[slot] = order.items[slot])->slot = slot;
}

/* Bindings may share an operand if the callee sees them with one shape. */
static const Buffer *operand_for(Weld *weld, Table *shapes, const Binding *binding) {
    Array *array = binding->array;
    if (!array->operand) array->operand = store_result(weld, binding->name, array, array->is_wide);
    const void **seen =
        table_slot(weld->context, shapes, (const void *)&array->operand, sizeof(Buffer *));
    if (!*seen) *seen = &binding->shape;
    if (list_equals(*(const SizeList *)*seen, binding->shape)) return array->operand;
    return store_result(weld, binding->name, array, array->is_wide);
}

void end_with_call(Weld *weld, BindingList bindings) {
    Table shapes = {0};
    EACH(binding, bindings) {
        const Array *array = binding->array;
        if (array->cache && !array->extender && !array->elements)
            binding->operand = array->cache->buffer;
        else if (!array->elements && count_of(array) != 0 &&
                 (array->stored || array->formula.element))
            binding->operand = operand_for(weld, &shapes, binding);
        Binding origin = origin_of(weld, binding->operand);
        binding->is_feed = origin.is_feed;
        binding->carried = origin.carried;
    }
    finish_program(weld, describe_call(weld->context, weld->network, weld->trial->region,
                                       weld->outputs, weld->capacity, bindings));
}

/* An output that an earlier region has stored is returned as it is. So is a state's own tensor, if
 * the state is to keep it. */
void end_with_return(Weld *weld, BindingList outputs) {
    Exit exit = {NULL};
    EACH(output, outputs) {
        Array *array = output->array;
        ow_type *types = weld->network->output_types;
        if (types) types[exit.operands.count] = array->type;
        bool is_wide = types && array->is_wide;
        const Buffer *operand = array->cache ? array->cache->buffer : array->operand;
        Binding origin = origin_of(weld, operand);
        bool is_ready =
            operand && is_wide == array->is_wide &&
            (!origin.is_feed || (origin.carried && origin.carried->output == output->value));
        EACH(earlier, exit.operands) is_ready &= *earlier != operand;
        PUSH(weld->context, exit.operands,
             is_ready ? operand : store_result(weld, output->name, array, is_wide));
        if (weld->capacity)
            PUSH(weld->context, exit.sizes,
                 is_ready && array->cache ? array->shape.items[array->cache->axis]
                                          : fixed_size(&weld->trace, NONE));
    }
    finish_program(weld, exit);
}

static void weld_region(Context *context, void *state) {
    Weld *weld = state;
    weld->context = weld->inference.context = context;
    enter_region(weld);
    (weld->network->op ? weld_operator : weld_main_graph)(weld);
}

static void lower_region(Context *context, Trial *trial) {
    Weld *weld = NEW(context, Weld);
    *weld = (Weld){.network = ((NetworkRegion *)trial->region)->network, .trial = trial};
    ow_status status = context_run(context->arena, context->error, weld_region, weld);
    release_made(&weld->trace);
    arena_free(&weld->tables);
    weld->inference.symbols.ir.context = context;
    raise_unless_ok(context, status);
}
