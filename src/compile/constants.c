/* A prepared tensor is known by its recipe, before it is computed: a hash of the kernels that make
 * it, with their arguments and the constants that they read. Steps that share a temporary belong to
 * one recipe, and run only if the store lacks something that it makes. */
#include "compile/constants.h"

#include "base/lock.h"
#include "base/memory.h"
#include "runtime/pool.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct Key {
    uint64_t halves[2];
} Key;

typedef struct Item {
    Key key;
    int64_t offset, end; /* in its bundle */
    Bundle *bundle;
    DeviceAddress address;
    DeviceBlock *block; /* on a device, if one starts with it */
} Item;

struct Bundle {
    Bundle *next;
    ConstantStore *store;
    int users; /* under the library's lock */
    Device *device;
    char *on_host;
    int count;
    Item items[];
};

typedef struct Recipe {
    int parent; /* the step whose recipe this one has joined, or its own number */
    Key key;
    int temporaries; /* so far */
    bool has_check, is_needed;
    IntList steps;
} Recipe;

/* Of a slot. */
typedef struct Tensor {
    int maker;  /* one more than the first step that has a temporary */
    int number; /* within its recipe, from 1 on */
    Key key;
    const Item *item;
} Tensor;

typedef struct Preparation {
    Context *context;
    ConstantStore *store;
    Executable *executable;
    const Plan *plan;
    const Step *steps; /* with their text */
    int step_count;    /* of the phase ONCE */
    Location location;
    Frame frame;
    Recipe *recipes; /* by step */
    Tensor *tensors; /* by slot */
    BundleList *bundles;
    Bundle *own;
    DeviceBlock *sources; /* on a device: constants that only one recipe needs there */
} Preparation;

/* ---- Recipes ---- */

static void mix(Key *key, const void *bytes, size_t length) {
    for (int i = 0; i < 2; i++)
        key->halves[i] = hash_bytes(bytes, length, key->halves[i] + 1 + (uint64_t)i);
}

static const ConstantOperand *constant_at(const Plan *plan, int slot) {
    return slot < plan->operand_count ? &plan->constants.items[slot - first_constant(plan)] : NULL;
}

static Key key_of_constant(const ConstantOperand *constant) {
    Key key = {{0}};
    int64_t identity[] = {constant->low, constant->high,
                          constant->is_lasting ? (intptr_t)constant->data : 0};
    mix(&key, identity, sizeof identity);
    if (!constant->is_lasting)
        mix(&key, constant->data + constant->low, (size_t)(constant->high - constant->low));
    return key;
}

static Recipe *recipe_of(const Preparation *job, int step) {
    while (job->recipes[step].parent != step) step = job->recipes[step].parent;
    return &job->recipes[step];
}

static IntList slots_of(const Step *step) {
    return step->kind == STEP_CHECK ? ONE(IntList, &step->checked) : step->buffers;
}

static void join_recipes(Preparation *job) {
    for (int number = 0; number < job->step_count; number++) {
        job->recipes[number].parent = number;
        IntList slots = slots_of(&job->steps[number]);
        EACH(slot, slots) {
            if (constant_at(job->plan, *slot)) continue;
            Tensor *tensor = &job->tensors[*slot];
            if (!tensor->maker) tensor->maker = number + 1;
            int root = recipe_of(job, tensor->maker - 1)->parent;
            recipe_of(job, number)->parent = root;
        }
    }
}

static void hash_recipes(Preparation *job) {
    for (int number = 0; number < job->step_count; number++) {
        const Step *step = &job->steps[number];
        Recipe *recipe = recipe_of(job, number);
        PUSH(job->context, recipe->steps, number);
        recipe->has_check |= step->kind == STEP_CHECK;
        const char *text = step->own_text ? step->own_text : step->source;
        if (text) mix(&recipe->key, text, strlen(text));
        for (int i = 0; i < step->sizes.count - step->added_sizes; i++)
            mix(&recipe->key, &job->frame.registers[step->sizes.items[i]], sizeof(int64_t));
        EACH(slot, step->buffers) {
            Tensor *tensor = &job->tensors[*slot];
            if (tensor->maker && !tensor->number) tensor->number = ++recipe->temporaries;
            mix(&recipe->key, &tensor->number, sizeof tensor->number);
            mix(&recipe->key, &tensor->key, sizeof tensor->key);
        }
    }
}

/* What the store has to hold for the slot: nothing if it is -1. */
static int64_t stored_bytes(const Preparation *job, int slot) {
    const Plan *plan = job->plan;
    const PlanBuffer *buffer = &plan->buffers.items[slot];
    if (slot >= plan->operand_count)
        return buffer->space == IN_PREPARED ? job->frame.registers[buffer->bytes] : -1;
    if (slot >= first_result(plan) || !job->location.device || !buffer->is_used) return -1;
    return constant_at(plan, slot)->high - constant_at(plan, slot)->low;
}

static void find_keys(Preparation *job) {
    const Plan *plan = job->plan;
    for (int slot = first_constant(plan); slot < first_result(plan); slot++)
        job->tensors[slot].key = key_of_constant(constant_at(plan, slot));
    join_recipes(job);
    hash_recipes(job);
    for (int slot = plan->operand_count; slot < plan->buffers.count; slot++) {
        Tensor *tensor = &job->tensors[slot];
        if (!tensor->maker) continue;
        int64_t identity[] = {tensor->number, stored_bytes(job, slot)};
        tensor->key = recipe_of(job, tensor->maker - 1)->key;
        mix(&tensor->key, identity, sizeof identity);
    }
}

/* ---- The store ---- */

static void release_bundle(Bundle *bundle) {
    lock_library();
    bool is_last = --bundle->users == 0;
    Bundle **link = &bundle->store->first;
    while (is_last && *link && *link != bundle) link = &(*link)->next;
    if (is_last && *link) *link = bundle->next;
    unlock_library();
    if (!is_last) return;
    for (int i = 0; i < bundle->count; i++) free_block(bundle->items[i].block);
    memory_release(bundle->on_host);
    free(bundle);
}

void release_bundles(BundleList *bundles) {
    for (int i = 0; i < bundles->count; i++) release_bundle(bundles->items[i]);
    free((void *)bundles->items);
    *bundles = (BundleList){0};
}

/* Takes hold of all that the device has, and leaves room for one more. */
static void borrow_bundles(Preparation *job) {
    BundleList *held = job->bundles;
    size_t count = 1;
    lock_library();
    for (const Bundle *bundle = job->store->first; bundle; bundle = bundle->next) count++;
    *held = (BundleList){(Bundle **)malloc(count * sizeof(Bundle *))};
    for (Bundle *bundle = job->store->first; bundle && held->items; bundle = bundle->next)
        if (bundle->device == job->location.device) (held->items[held->count++] = bundle)->users++;
    unlock_library();
    if (!held->items)
        pass_on(job->context, fail_to_allocate(job->context->error, count * sizeof(Bundle *)));
}

static const void **item_slot(Preparation *job, Table *items, const Key *key) {
    return table_slot(job->context, items, key, sizeof *key);
}

static Table list_items(Preparation *job) {
    Table items = {0};
    for (int b = 0; b < job->bundles->count; b++) {
        const Bundle *bundle = job->bundles->items[b];
        for (int i = 0; i < bundle->count; i++)
            *item_slot(job, &items, &bundle->items[i].key) = &bundle->items[i];
    }
    return items;
}

static void return_unused_bundles(Preparation *job) {
    BundleList *held = job->bundles;
    for (int b = held->count - 1; b >= 0; b--) {
        Bundle *bundle = held->items[b];
        bool is_used = false;
        for (int slot = 0; slot < job->plan->buffers.count && !is_used; slot++)
            is_used = job->tensors[slot].item && job->tensors[slot].item->bundle == bundle;
        if (is_used) continue;
        held->items[b] = held->items[--held->count];
        release_bundle(bundle);
    }
}

static int64_t aligned(const Preparation *job, int64_t bytes) {
    int64_t alignment = job->location.device ? GPU_ALIGNMENT : CACHE_LINE;
    return bytes > INT64_MAX / 2 ? bytes : bytes + (-bytes & (alignment - 1));
}

/* A recipe is followed as a whole, so all that it makes goes into the new bundle. */
static void find_items(Preparation *job) {
    const Plan *plan = job->plan;
    Table items = list_items(job);
    for (int slot = first_constant(plan); slot < plan->buffers.count; slot++) {
        Tensor *tensor = &job->tensors[slot];
        if (stored_bytes(job, slot) < 0) continue;
        tensor->item = *item_slot(job, &items, &tensor->key);
        if (!tensor->maker) continue;
        Recipe *recipe = recipe_of(job, tensor->maker - 1);
        recipe->is_needed |= !tensor->item;
        recipe->has_check = false; /* it is passed if the store has the result */
    }
    size_t room = sizeof(Bundle) + sizeof(Item) * (size_t)plan->buffers.count;
    Bundle *own = job->own = calloc(1, room);
    if (!own) pass_on(job->context, fail_to_allocate(job->context->error, room));
    *own = (Bundle){NULL, job->store, 1, job->location.device};
    job->bundles->items[job->bundles->count++] = own;
    int64_t end = 0;
    for (int slot = first_constant(plan); slot < plan->buffers.count; slot++) {
        Tensor *tensor = &job->tensors[slot];
        bool is_made = tensor->maker ? recipe_of(job, tensor->maker - 1)->is_needed : !tensor->item;
        if (stored_bytes(job, slot) < 0 || !is_made) continue;
        int64_t offset = end;
        if (__builtin_add_overflow(end, aligned(job, stored_bytes(job, slot)), &end) ||
            end > INT64_MAX / 2)
            pass_on(job->context, fail_to_allocate(job->context->error, SIZE_MAX));
        own->items[own->count] = (Item){tensor->key, offset, end, own};
        tensor->item = &own->items[own->count++];
    }
}

static ow_status allocate_on_host(Bundle *bundle, ow_error *error) {
    size_t bytes = (size_t)bundle->items[bundle->count - 1].end + OVERHANG_BYTES;
    if (!(bundle->on_host = memory_acquire(bytes))) return fail_to_allocate(error, bytes);
    memory_clear(bundle->on_host, bytes); /* its gaps may be written to a file */
    for (int i = 0; i < bundle->count; i++)
        bundle->items[i].address.offset = (intptr_t)bundle->on_host + bundle->items[i].offset;
    return OW_OK;
}

/* In several blocks, as an OpenCL device may limit each to a quarter of its memory. */
static ow_status allocate_on_device(Bundle *bundle, Location location, ow_error *error) {
    enum { BLOCK_BYTES = 128 << 20 };
    for (Item *item = bundle->items, *end = item + bundle->count; item < end;) {
        Item *first = item, *last = item;
        while (last + 1 < end && last[1].end - first->offset <= BLOCK_BYTES) last++;
        TRY(acquire_block(location, last->end - first->offset, &first->block, error));
        DeviceAddress start = first->block->address;
        for (; item <= last; item++)
            item->address =
                (DeviceAddress){start.memory, start.offset + item->offset - first->offset};
    }
    return OW_OK;
}

/* ---- Filling a bundle ---- */

/* Otherwise each weight would be in memory twice. The file still has the pages. */
static void drop_pages(const ConstantOperand *constant) {
    if (!constant->is_mapped) return;
    const char *start = constant->data + constant->low;
    int64_t into_page = (int64_t)((uintptr_t)start % (uintptr_t)sysconf(_SC_PAGESIZE));
    madvise(pointer_at(start, -into_page), (size_t)(constant->high - constant->low + into_page),
            MADV_DONTNEED);
}

/* Returns the address of its `data`. */
static DeviceAddress upload_constant(Preparation *job, const ConstantOperand *constant,
                                     DeviceAddress to) {
    raise_unless_ok(job->context, upload(job->location, to, constant->data + constant->low,
                                         constant->high - constant->low, job->context->error));
    drop_pages(constant);
    return (DeviceAddress){to.memory, to.offset - constant->low};
}

static void place_tensors(Preparation *job) {
    const Plan *plan = job->plan;
    for (int slot = first_constant(plan); slot < plan->buffers.count; slot++) {
        const Item *item = job->tensors[slot].item;
        const ConstantOperand *constant =
            slot < first_result(plan) ? constant_at(plan, slot) : NULL;
        DeviceAddress address = {NULL, constant ? (intptr_t)constant->data : 0};
        if (item) {
            address = item->address;
            if (constant && item->bundle == job->own) upload_constant(job, constant, address);
            if (constant) address.offset -= constant->low;
        }
        set_address(&job->frame, slot, job->executable->resident[slot] = address);
    }
}

/* Those of a recipe's constants that do not stay on the device. */
static void upload_sources(Preparation *job, IntList slots) {
    int64_t bytes = 0;
    EACH(slot, slots) {
        const ConstantOperand *constant = constant_at(job->plan, *slot);
        if (!job->tensors[*slot].item) bytes += aligned(job, constant->high - constant->low);
    }
    raise_unless_ok(job->context,
                    acquire_block(job->location, bytes, &job->sources, job->context->error));
    DeviceAddress next = job->sources->address;
    EACH(slot, slots) {
        const ConstantOperand *constant = constant_at(job->plan, *slot);
        if (job->tensors[*slot].item) continue;
        set_address(&job->frame, *slot, upload_constant(job, constant, next));
        next.offset += aligned(job, constant->high - constant->low);
    }
}

static bool has_slot(IntList slots, int slot) {
    EACH(known, slots)
        if (*known == slot) return true;
    return false;
}

static void follow_recipe(Preparation *job, const Recipe *recipe) {
    IntList sources = {0};
    EACH(number, recipe->steps)
        EACH(slot, job->steps[*number].buffers)
            if (constant_at(job->plan, *slot) && !has_slot(sources, *slot))
                PUSH(job->context, sources, *slot);
    if (job->location.device) upload_sources(job, sources);
    raise_unless_ok(job->context, run_preparation(&job->frame, job->location, &recipe->steps,
                                                  job->context->error));
    release_block(job->sources); /* the device has finished with it */
    job->sources = NULL;
    /* A kernel that still reads one, as a gather or a rare sum, needs few of its pages. */
    EACH(slot, sources) drop_pages(constant_at(job->plan, *slot));
}

static void prepare(Context *context, void *state) {
    Preparation *job = state;
    Device *device = job->location.device;
    job->context = context;
    while (job->step_count < job->plan->steps.count && job->steps[job->step_count].phase == ONCE)
        job->step_count++;
    job->recipes = NEW_ARRAY(context, Recipe, job->step_count);
    job->tensors = NEW_ARRAY(context, Tensor, job->plan->buffers.count);
    find_keys(job);
    borrow_bundles(job);
    find_items(job);
    Bundle *own = job->own;
    if (own->count)
        raise_unless_ok(context, device ? allocate_on_device(own, job->location, context->error)
                                        : allocate_on_host(own, context->error));
    place_tensors(job);
    for (int step = 0; step < job->step_count; step++)
        if (job->recipes[step].is_needed || job->recipes[step].has_check)
            follow_recipe(job, &job->recipes[step]);
    if (device && own->count) /* other streams will read it */
        raise_unless_ok(context,
                        device->driver->synchronize(device, job->location.stream, context->error));
    lock_library();
    own->next = job->store->first;
    job->store->first = own;
    unlock_library();
    return_unused_bundles(job);
}

ow_status prepare_constants(ConstantStore *store, Executable *executable, const Plan *with_text,
                            const int64_t *registers, BundleList *bundles, ow_error *error) {
    if (!executable->resident) return OW_OK;
    const Plan *plan = executable->plan;
    Preparation job = {NULL,
                       store,
                       executable,
                       plan,
                       with_text->steps.items,
                       .location = location_on(executable->device),
                       .bundles = bundles};
    start_frame(&job.frame);
    if (!reserve_frame(&job.frame, executable->frame_bytes))
        return fail_to_allocate(error, executable->frame_bytes);
    memcpy(job.frame.registers, registers, sizeof *registers * (size_t)plan->registers.count);
    enter_frame(&job.frame, executable);
    Arena arena = {0};
    ow_status status = context_run(&arena, error, prepare, &job);
    arena_free(&arena);
    free_block(job.sources);
    end_frame(&job.frame);
    return status;
}
