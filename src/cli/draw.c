#include "cli/draw.h"

#include "base/scalar.h"

#include <string.h>

/* The better half of a linear congruential generator's state. */
static uint32_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 32);
}

/* Floats are positive so that logarithms and roots are defined, and far from being subnormal,
 * which is slow. */
static Bits draw_element(ow_type type, uint64_t choices, uint64_t *state) {
    uint32_t random = next_random(state);
    if (!type_is_float(type)) return random % choices;
    return scalar_from_double(type, (double)((random >> 20) + 1) / 4096);
}

static void draw_tensor(const ow_tensor *tensor, int64_t limit, uint64_t seed) {
    uint64_t choices = tensor->type == OW_BOOL ? 2 : (uint64_t)limit;
    if (type_is_integer(tensor->type) && choices > scalar_highest(tensor->type))
        choices = scalar_highest(tensor->type) + 1;
    char *end = (char *)tensor->data + dense_bytes(tensor);
    for (char *element = tensor->data; element < end; element += type_size(tensor->type))
        scalar_store(tensor->type, element, draw_element(tensor->type, choices, &seed));
}

/* A model's, which is to hide nothing: hidden keys would be skipped. */
static bool is_mask(const Invocation *invocation, int position) {
    return invocation->model && !type_is_float(invocation->tensors[position].type) &&
           strstr(invocation->arguments[position].name, "mask");
}

static void fill_with_ones(const ow_tensor *tensor) {
    char *end = (char *)tensor->data + dense_bytes(tensor);
    for (char *element = tensor->data; element < end; element += type_size(tensor->type))
        scalar_store(tensor->type, element, 1);
}

bool draw_tensors(const Invocation *invocation, int64_t limit) {
    bool has_integers = false;
    for (int i = 0; i < invocation->count; i++) {
        if (!invocation->is_drawn[i]) continue;
        if (is_mask(invocation, i)) {
            fill_with_ones(&invocation->tensors[i]);
            continue;
        }
        draw_tensor(&invocation->tensors[i], limit, (uint64_t)i + 1);
        has_integers |= type_is_integer(invocation->tensors[i].type);
    }
    return has_integers;
}

int64_t next_limit(const Invocation *invocation, int64_t limit) {
    int64_t next = 1;
    for (int i = 0; i < invocation->count; i++) {
        const ow_argument *argument = &invocation->arguments[i];
        bool is_integer = argument->kind == OW_ARGUMENT_INTEGER;
        const int64_t *sizes = is_integer ? &argument->as.integer : invocation->tensors[i].shape;
        for (int d = 0; d < (is_integer ? 1 : invocation->tensors[i].rank); d++)
            if (sizes[d] > next && sizes[d] < limit) next = sizes[d];
    }
    return next;
}
