#include "base/layout.h"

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
    int first;   /* the dimensions before this one in the order make up a run */
    int64_t run; /* its bytes */
} Walk;

/* A constant length makes the copy one instruction. */
static inline void copy_run(char *to, const char *from, int64_t bytes) {
    switch (bytes) {
    case 1: memcpy(to, from, 1); break;
    case 2: memcpy(to, from, 2); break;
    case 4: memcpy(to, from, 4); break;
    case 8: memcpy(to, from, 8); break;
    default: memcpy(to, from, (size_t)bytes);
    }
}

static void copy_below(const Walk *walk, int level, char *to, const char *from) {
    int d = walk->order.dimensions[level];
    int64_t to_stride = walk->target->strides[d];
    int64_t from_stride = walk->source->strides[d];
    for (int64_t i = 0, extent = walk->target->shape[d]; i < extent; i++) {
        if (level == walk->first)
            copy_run(to + i * to_stride, from + i * from_stride, walk->run);
        else
            copy_below(walk, level - 1, to + i * to_stride, from + i * from_stride);
    }
}

void copy_elements(const ow_tensor *target, const ow_tensor *source) {
    if (element_bytes(target) == 0) return;
    Walk walk = {target, source, order_of(target), 0, type_size(target->type)};
    for (; walk.first < walk.order.count; walk.first++) {
        int d = walk.order.dimensions[walk.first];
        if (target->strides[d] != walk.run || source->strides[d] != walk.run) break;
        walk.run *= target->shape[d];
    }
    if (walk.first == walk.order.count)
        copy_run(target->data, source->data, walk.run);
    else
        copy_below(&walk, walk.order.count - 1, target->data, source->data);
}
