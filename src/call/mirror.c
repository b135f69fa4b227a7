#include "call/mirror.h"

#include "base/layout.h"
#include "runtime/owned.h"
#include "runtime/transfer.h"

#include <stdlib.h>

enum { KEPT_ALIGNMENT = 16, SPARSE_FACTOR = 4, SPARSE_FROM_BYTES = 4096 };

typedef struct Mirror {
    const ow_tensor *given;
    Site home;
    ow_tensor original; /* at home */
    ow_tensor copy;     /* at the site */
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

uint32_t operands_elsewhere(const Call *call, Site site) {
    uint32_t found = 0;
    for (int i = 0; i < call->definition->operands.count; i++) {
        if (!goes_by_address(call, i)) continue;
        const ow_tensor *tensor = call->slots[i].tensor;
        bool is_there = site.device ? tensor->device == site.device->kind &&
                                          tensor->device_index == site.device->index
                                    : tensor->device == OW_CPU;
        if (!is_there) found |= bit_at(i);
    }
    return found;
}

static ow_status find_original(const Staging *staging, int position) {
    const Call *call = staging->call;
    const Slot *slot = &call->slots[position];
    Mirror *mirror = &staging->mirrors[position];
    mirror->given = slot->tensor;
    OperandClass class = call->signature.operands[position];
    bool is_only_read = !operand_is_written(&call->definition->operands.items[position]) &&
                        !(class.same_as | class.overlaps);
    if (slot->converted)
        tensor_set_view(&mirror->original, slot->converted, class.type, slot->tensor->rank,
                        slot->tensor->shape);
    else if (!is_only_read || !view_current_host_copy(slot->tensor, &mirror->original))
        mirror->original = *slot->tensor;
    return site_of(call, &mirror->original, &mirror->home);
}

static uint32_t sharing_with(const Staging *staging, int position) {
    uint32_t members = bit_at(position);
    for (uint32_t before = 0; members != before;) {
        before = members;
        EACH_BIT(i, staging->staged) {
            OperandClass class = staging->call->signature.operands[i];
            uint32_t linked = class.same_as | class.overlaps | bit_at(i);
            if (linked & members) members |= linked;
        }
    }
    return members;
}

static Region region_of(const Staging *staging, uint32_t members) {
    Region region = {members, INT64_MAX, INT64_MIN};
    EACH_BIT(i, members) {
        const ow_tensor *tensor = &staging->mirrors[i].original;
        Span span = span_of(tensor);
        int64_t address = (intptr_t)tensor->data;
        if (address + span.low < region.low) region.low = address + span.low;
        if (address + span.high > region.high) region.high = address + span.high;
        region.element_bytes += element_bytes(tensor);
    }
    return region;
}

/* A device packs faster than any gap could be moved. */
static bool is_sparse(Region region, Site home) {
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

static ow_status create_like(Site site, const ow_tensor *model, ow_tensor *tensor,
                             ow_error *error) {
    Span span = span_of(model);
    ow_tensor block;
    TRY(create_at(site, OW_U8, 1, (int64_t[]){span.high - span.low}, &block, error));
    view_within(tensor, model, &block, -span.low);
    return OW_OK;
}

static ow_status copy_at_home(Site home, ow_tensor target, ow_tensor source, ow_error *error) {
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
static ow_status stage_packed(const Staging *staging, int position, bool is_needed) {
    Mirror *mirror = &staging->mirrors[position];
    ow_error *error = staging->call->error;
    OperandClass *class = &staging->call->signature.operands[position];
    class->same_as = class->overlaps = 0;
    ow_tensor packed = mirror->original;
    pack_strides(&packed);
    TRY(create_like(mirror->home, &packed, &mirror->landing, error));
    TRY(create_like(staging->site, &packed, &mirror->copy, error));
    mirror->owns_copy = true;
    if (!is_needed) return OW_OK;
    TRY(copy_at_home(mirror->home, mirror->landing, mirror->original, error));
    return transfer((Spot){staging->site, &mirror->copy}, (Spot){mirror->home, &mirror->landing},
                    element_bytes(&packed), error);
}

static ow_status stage_region(const Staging *staging, Region region, bool is_needed) {
    const Call *call = staging->call;
    Mirror *first = &staging->mirrors[__builtin_ctz(region.members)];
    int64_t bytes = region.high - region.low;
    int64_t skew = region.low & (KEPT_ALIGNMENT - 1);
    ow_tensor block;
    TRY(create_at(staging->site, OW_U8, 1, (int64_t[]){skew + bytes}, &block, call->error));
    first->owns_copy = true;
    EACH_BIT(i, region.members) {
        Mirror *mirror = &staging->mirrors[i];
        view_within(&mirror->copy, &mirror->original, &block,
                    skew + ((intptr_t)mirror->original.data - region.low));
        if (operand_is_written(&call->definition->operands.items[i]) && !fills_span(&mirror->copy))
            TRY(create_like(mirror->home, &mirror->original, &mirror->landing, call->error));
    }
    if (!is_needed) return OW_OK;
    Spot from = {first->home, &first->original, region.low - (intptr_t)first->original.data};
    return transfer((Spot){staging->site, &block, skew}, from, bytes, call->error);
}

ow_status stage_operands(Staging *staging, uint32_t needed) {
    if (!staging->staged) return OW_OK;
    size_t count = (size_t)staging->call->definition->operands.count;
    staging->mirrors = calloc(count, sizeof(Mirror));
    if (!staging->mirrors) return fail_to_allocate(staging->call->error, count * sizeof(Mirror));
    EACH_BIT(i, staging->staged) TRY(find_original(staging, i));
    for (uint32_t rest = staging->staged; rest;) {
        int first = __builtin_ctz(rest);
        Region region = region_of(staging, sharing_with(staging, first));
        rest &= ~region.members;
        if (is_sparse(region, staging->mirrors[first].home)) {
            EACH_BIT(i, region.members) TRY(stage_packed(staging, i, needed & bit_at(i)));
        } else {
            TRY(stage_region(staging, region, needed & region.members));
        }
    }
    EACH_BIT(i, staging->staged) rebind_tensor(staging->call, i, &staging->mirrors[i].copy);
    return OW_OK;
}

ow_status write_back(const Staging *staging, uint32_t written) {
    ow_error *error = staging->call->error;
    EACH_BIT(i, staging->staged & written) {
        const Mirror *mirror = &staging->mirrors[i];
        bool lands = mirror->landing.owner != NULL;
        Span span = span_of(&mirror->copy);
        TRY(transfer((Spot){mirror->home, lands ? &mirror->landing : &mirror->original, span.low},
                     (Spot){staging->site, &mirror->copy, span.low}, span.high - span.low, error));
        if (lands) TRY(copy_at_home(mirror->home, mirror->original, mirror->landing, error));
    }
    return OW_OK;
}

void end_staging(Staging *staging) {
    if (!staging->mirrors) return;
    EACH_BIT(i, staging->staged) {
        Mirror *mirror = &staging->mirrors[i];
        if (mirror->given) staging->call->slots[i].tensor = mirror->given;
        if (mirror->owns_copy) ow_tensor_release(&mirror->copy);
        ow_tensor_release(&mirror->landing);
    }
    free(staging->mirrors);
}
