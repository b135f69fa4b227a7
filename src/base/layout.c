#include "base/layout.h"

#include "base/scalar.h"

#include "base/overlap.h"

#include <stdlib.h>
#include <string.h>

/* The dimensions that lead to other elements, from the shortest stride on. */
typedef struct Order {
    int dimensions[OW_MAX_RANK], count;
} Order;

static Order order_of(const ow_tensor *tensor) {
    Order order = {.count = 0};
    for (int d = 0; d < tensor->rank; d++) {
        if (tensor->shape[d] < 2 || tensor->strides[d] == 0) continue;
        int place = order.count++;
        for (; place > 0; place--) {
            int before = order.dimensions[place - 1];
            if (llabs(tensor->strides[before]) < llabs(tensor->strides[d])) break;
            order.dimensions[place] = before;
        }
        order.dimensions[place] = d;
    }
    return order;
}

Span span_of(const ow_tensor *tensor) {
    Span span;
    tensor_check(tensor, "", &span, NULL);
    return span;
}

int64_t element_bytes(const ow_tensor *tensor) {
    int64_t bytes = type_size(tensor->type);
    for (int d = 0; d < tensor->rank; d++)
        if (tensor->strides[d] != 0 || tensor->shape[d] == 0) bytes *= tensor->shape[d];
    return bytes;
}

bool fills_span(const ow_tensor *tensor) {
    Span span = span_of(tensor);
    return span.count == 0 ||
           (span.high - span.low == span.count * type_size(tensor->type) && strides_nest(tensor));
}

bool have_same_layout(const ow_tensor *left, const ow_tensor *right) {
    if (left->rank != right->rank) return false;
    for (int d = 0; d < left->rank; d++) {
        if (left->shape[d] != right->shape[d]) return false;
        if (left->shape[d] > 1 && left->strides[d] != right->strides[d]) return false;
    }
    return type_size(left->type) == type_size(right->type);
}

void drop_repeats(ow_tensor *tensor) {
    for (int d = 0; d < tensor->rank; d++)
        if (tensor->strides[d] == 0 && tensor->shape[d] > 1) tensor->shape[d] = 1;
}

void pack_strides(ow_tensor *tensor) {
    Order order = order_of(tensor);
    int64_t stride = type_size(tensor->type);
    for (int i = 0; i < order.count; i++) {
        tensor->strides[order.dimensions[i]] = stride;
        stride *= tensor->shape[order.dimensions[i]];
    }
}

typedef struct Walk {
    const ow_tensor *target, *source;
    Order order;
    int first;     /* the dimensions before this one in the order make up a run */
    int64_t run;   /* its bytes */
    int64_t strip; /* how far to go along that dimension */
} Walk;

static inline void copy_runs(char *to, const char *from, int64_t to_stride, int64_t from_stride,
                             int64_t count, size_t bytes) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * to_stride, from + i * from_stride, bytes);
}

static void copy_below(const Walk *walk, int level, char *to, const char *from) {
    int d = walk->order.dimensions[level];
    int64_t to_stride = walk->target->strides[d];
    int64_t from_stride = walk->source->strides[d];
    if (level > walk->first) {
        for (int64_t i = 0, extent = walk->target->shape[d]; i < extent; i++)
            copy_below(walk, level - 1, to + i * to_stride, from + i * from_stride);
        return;
    }
    switch (walk->run) { /* a constant length makes the copy one instruction */
    case 1: copy_runs(to, from, to_stride, from_stride, walk->strip, 1); break;
    case 2: copy_runs(to, from, to_stride, from_stride, walk->strip, 2); break;
    case 4: copy_runs(to, from, to_stride, from_stride, walk->strip, 4); break;
    case 8: copy_runs(to, from, to_stride, from_stride, walk->strip, 8); break;
    default: copy_runs(to, from, to_stride, from_stride, walk->strip, (size_t)walk->run);
    }
}

/* A source that lies crosswise is read in strips, so that its lines stay in the cache. */
static void copy_strips(Walk *walk) {
    enum { STRIP = 32, LINE_BYTES = 64 };
    const ow_tensor *target = walk->target, *source = walk->source;
    int d = walk->order.dimensions[walk->first];
    int64_t extent = target->shape[d];
    bool is_crosswise = walk->run < LINE_BYTES && llabs(source->strides[d]) > LINE_BYTES;
    for (int64_t start = 0; start < extent; start += walk->strip) {
        walk->strip = is_crosswise && extent - start > STRIP ? STRIP : extent - start;
        copy_below(walk, walk->order.count - 1,
                   pointer_at(target->data, start * target->strides[d]),
                   pointer_at(source->data, start * source->strides[d]));
    }
}

static void cast_elements(const ow_tensor *target, const ow_tensor *source) {
    for (int64_t i = 0, count = span_of(target).count; i < count; i++) {
        Bits bits = scalar_load(source->type, tensor_element(source, i));
        scalar_store(target->type, tensor_element(target, i),
                     scalar_cast(source->type, target->type, bits));
    }
}

void copy_elements(const ow_tensor *target, const ow_tensor *source) {
    if (element_bytes(target) == 0) return;
    if (target->type != source->type) {
        cast_elements(target, source);
        return;
    }
    Walk walk = {target, source, order_of(target), 0, type_size(target->type)};
    for (; walk.first < walk.order.count; walk.first++) {
        int d = walk.order.dimensions[walk.first];
        if (target->strides[d] != walk.run || source->strides[d] != walk.run) break;
        walk.run *= target->shape[d];
    }
    if (walk.first == walk.order.count)
        memcpy(target->data, source->data, (size_t)walk.run);
    else
        copy_strips(&walk);
}

bool is_row_major(const ow_tensor *tensor) {
    ow_tensor dense;
    tensor_set_view(&dense, NULL, tensor->type, tensor->rank, tensor->shape);
    return have_same_layout(tensor, &dense) || span_of(tensor).count == 0;
}
