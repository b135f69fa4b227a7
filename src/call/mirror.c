#include "call/mirror.h"

#include "base/layout.h"
#include "runtime/owned.h"
#include "runtime/transfer.h"

#include <stdlib.h>

enum { KEPT_ALIGNMENT = 16, SPARSE_FACTOR = 4, SPARSE_FROM_BYTES = 4096 };

typedef struct Mirror {
    const ow_tensor *given;
    Location home;
    ow_tensor original; /* at home */
    ow_tensor copy;     /* at the location */
    ow_tensor
        landing; /* at home and laid out like the copy, if the original cannot take it whole */
    bool owns_copy;
} Mirror;

/* Operands that share memory, and the addresses between which they lie. */
typedef struct Region {
    uint32_t members;
    int64_t low, high, element_bytes;
} Region;

#define EACH_BIT(position, bits)                                                                   \
    for (int(position) = 0; (position) < OW_MAX_OPERANDS; (position)++)                            \
        if ((bits)&bit_at(position))

uint32_t operands_elsewhere(const Call *call, Location location) {
    uint32_t found = 0;
    for (int i = 0; i < call->definition->operands.count; i++) {
        if (!goes_by_address(call, i)) continue;
        const ow_tensor *tensor = call->slots[i].tensor;
        bool is_there = location.device ? tensor->device == location.device->kind &&
                                              tensor->device_index == location.device->index
                                        : tensor->device == OW_CPU;
        if (!is_there) found |= bit_at(i);
    }
    return found;
}

static ow_status find_original(const Mirrors *mirrors, int position) {
    const Call *call = mirrors->call;
    const Slot *slot = &call->slots[position];
    Mirror *mirror = &mirrors->items[position];
    mirror->given = slot->tensor;
    OperandClass class = call->signature.operands[position];
    bool is_only_read = !operand_is_written(&call->definition->operands.items[position]) &&
                        !(class.same_as | class.overlaps);
    if (slot->converted)
        tensor_set_view(&mirror->original, slot->converted, class.type, slot->tensor->rank,
                        slot->tensor->shape);
    else if (!is_only_read || !view_current_host_copy(slot->tensor, &mirror->original))
        mirror->original = *slot->tensor;
    return location_of(call, &mirror->original, &mirror->home);
}

static uint32_t sharing_with(const Mirrors *mirrors, int position) {
    uint32_t members = bit_at(position);
    for (uint32_t before = 0; members != before;) {
        before = members;
        EACH_BIT(i, mirrors->mirrored) {
            OperandClass class = mirrors->call->signature.operands[i];
            uint32_t linked = class.same_as | class.overlaps | bit_at(i);
            if (linked & members) members |= linked;
        }
    }
    return members;
}

static Region region_of(const Mirrors *mirrors, uint32_t members) {
    Region region = {members, INT64_MAX, INT64_MIN};
    EACH_BIT(i, members) {
        const ow_tensor *tensor = &mirrors->items[i].original;
        Span span = span_of(tensor);
        int64_t address = (intptr_t)tensor->data;
        if (address + span.low < region.low) region.low = address + span.low;
        if (address + span.high > region.high) region.high = address + span.high;
        region.element_bytes += element_bytes(tensor);
    }
    return region;
}

/* A device packs faster than any gap could be moved. */
static bool is_sparse(Region region, Location home) {
    int64_t bytes = region.high - region.low;
    if (home.device) return bytes > region.element_bytes;
    return bytes > SPARSE_FROM_BYTES && bytes / SPARSE_FACTOR > region.element_bytes;
}

/* Makes `view` like `model`, but `offset` bytes into the memory of `block`. */
static void view_within(ow_tensor *view, const ow_tensor *model, const ow_tensor *block,
                        int64_t offset) {
    *view = *model;
    view->data = pointer_at(block->data, offset);
    view->device = block->device;
    view->device_index = block->device_index;
    view->memory = block->memory;
    view->owner = block->owner;
    view->read_only = false;
}

static ow_status create_like(Location location, const ow_tensor *model, ow_tensor *tensor,
                             ow_error *error) {
    Span span = span_of(model);
    ow_tensor block;
    TRY(create_at(location, OW_U8, 1, (int64_t[]){span.high - span.low}, &block, error));
    view_within(tensor, model, &block, -span.low);
    return OW_OK;
}

static ow_status copy_at_home(Location home, ow_tensor target, ow_tensor source, ow_error *error) {
    drop_repeats(&target);
    drop_repeats(&source);
    if (!home.device) {
        copy_elements(&target, &source);
        return OW_OK;
    }
    Stream stream = ow_get_stream();
    ow_set_stream(home.stream);
    ow_status status = ow_assign(&target, &source, error);
    ow_set_stream(stream);
    return status;
}

/* The copy keeps it apart from the other operands, as if it had been read first. */
static ow_status stage_packed(const Mirrors *mirrors, int position, bool is_needed) {
    Mirror *mirror = &mirrors->items[position];
    ow_error *error = mirrors->call->error;
    OperandClass *class = &mirrors->call->signature.operands[position];
    class->same_as = class->overlaps = 0;
    ow_tensor packed = mirror->original;
    pack_strides(&packed);
    TRY(create_like(mirror->home, &packed, &mirror->landing, error));
    TRY(create_like(mirrors->location, &packed, &mirror->copy, error));
    mirror->owns_copy = true;
    if (!is_needed) return OW_OK;
    TRY(copy_at_home(mirror->home, mirror->landing, mirror->original, error));
    return transfer((Spot){mirrors->location, &mirror->copy},
                    (Spot){mirror->home, &mirror->landing}, element_bytes(&packed), error);
}

static ow_status stage_region(const Mirrors *mirrors, Region region, bool is_needed) {
    const Call *call = mirrors->call;
    Mirror *first = &mirrors->items[__builtin_ctz(region.members)];
    int64_t bytes = region.high - region.low;
    int64_t skew = region.low & (KEPT_ALIGNMENT - 1);
    ow_tensor block;
    TRY(create_at(mirrors->location, OW_U8, 1, (int64_t[]){skew + bytes}, &block, call->error));
    first->owns_copy = true;
    EACH_BIT(i, region.members) {
        Mirror *mirror = &mirrors->items[i];
        view_within(&mirror->copy, &mirror->original, &block,
                    skew + ((intptr_t)mirror->original.data - region.low));
        if (operand_is_written(&call->definition->operands.items[i]) && !fills_span(&mirror->copy))
            TRY(create_like(mirror->home, &mirror->original, &mirror->landing, call->error));
    }
    if (!is_needed) return OW_OK;
    Spot from = {first->home, &first->original, region.low - (intptr_t)first->original.data};
    return transfer((Spot){mirrors->location, &block, skew}, from, bytes, call->error);
}

ow_status mirror_operands(Mirrors *mirrors, uint32_t needed) {
    if (!mirrors->mirrored) return OW_OK;
    size_t count = (size_t)mirrors->call->definition->operands.count;
    mirrors->items = calloc(count, sizeof(Mirror));
    if (!mirrors->items) return fail_to_allocate(mirrors->call->error, count * sizeof(Mirror));
    EACH_BIT(i, mirrors->mirrored) TRY(find_original(mirrors, i));
    for (uint32_t rest = mirrors->mirrored; rest;) {
        int first = __builtin_ctz(rest);
        Region region = region_of(mirrors, sharing_with(mirrors, first));
        rest &= ~region.members;
        if (is_sparse(region, mirrors->items[first].home)) {
            EACH_BIT(i, region.members) TRY(stage_packed(mirrors, i, needed & bit_at(i)));
        } else {
            TRY(stage_region(mirrors, region, needed & region.members));
        }
    }
    EACH_BIT(i, mirrors->mirrored) rebind_tensor(mirrors->call, i, &mirrors->items[i].copy);
    return OW_OK;
}

ow_status write_back(const Mirrors *mirrors, uint32_t written) {
    ow_error *error = mirrors->call->error;
    EACH_BIT(i, mirrors->mirrored & written) {
        const Mirror *mirror = &mirrors->items[i];
        bool lands = mirror->landing.owner != NULL;
        Span span = span_of(&mirror->copy);
        TRY(transfer((Spot){mirror->home, lands ? &mirror->landing : &mirror->original, span.low},
                     (Spot){mirrors->location, &mirror->copy, span.low}, span.high - span.low,
                     error));
        if (lands) TRY(copy_at_home(mirror->home, mirror->original, mirror->landing, error));
    }
    return OW_OK;
}

void end_mirrors(Mirrors *mirrors) {
    if (!mirrors->items) return;
    EACH_BIT(i, mirrors->mirrored) {
        Mirror *mirror = &mirrors->items[i];
        if (mirror->given) mirrors->call->slots[i].tensor = mirror->given;
        if (mirror->owns_copy) ow_tensor_release(&mirror->copy);
        ow_tensor_release(&mirror->landing);
    }
    free(mirrors->items);
}
