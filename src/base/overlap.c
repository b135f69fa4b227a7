#include "base/overlap.h"

#include "base/layout.h"

#include <stdlib.h>

enum { SEARCH_STEPS = 1 << 14 };

/* Any multiple of `stride`, from 0 to `most` times. */
typedef struct Move {
    int64_t stride, most;
} Move;

typedef struct Moves {
    Move items[2 * OW_MAX_RANK + 2]; /* by falling stride, no two alike */
    int count;
} Moves;

static void add_move(Moves *moves, int64_t stride, int64_t most) {
    if (stride == 0 || most == 0) return;
    int place = 0;
    while (place < moves->count && moves->items[place].stride > stride) place++;
    if (place < moves->count && moves->items[place].stride == stride) {
        moves->items[place].most += most;
        return;
    }
    for (int i = moves->count++; i > place; i--) moves->items[i] = moves->items[i - 1];
    moves->items[place] = (Move){stride, most};
}

static void add_moves(Moves *moves, const ow_tensor *tensor) {
    for (int d = 0; d < tensor->rank; d++)
        if (tensor->shape[d] > 1) add_move(moves, llabs(tensor->strides[d]), tensor->shape[d] - 1);
    add_move(moves, 1, type_size(tensor->type) - 1);
}

static int64_t common_divisor(int64_t left, int64_t right) {
    return right ? common_divisor(right, left % right) : left;
}

/* Quick refusal: the large moves only make multiples of their common divisor, and the small ones
 * may be too short to make up the remainder. */
static bool remainder_is_reachable(const Move *moves, int count, int64_t distance, int64_t reach) {
    int64_t divisor = 0;
    for (int i = 0; i < count; i++) {
        divisor = common_divisor(moves[i].stride, divisor);
        reach -= moves[i].stride * moves[i].most;
        if (divisor && distance % divisor > reach) return false;
    }
    return true;
}

/* Whether the moves, which go as far as `reach` together, may add up to `distance`. */
static bool may_reach(const Move *moves, int count, int64_t distance, int64_t reach, int *steps) {
    if (count == 0) return distance == 0;
    if (!remainder_is_reachable(moves, count, distance, reach)) return false;
    int64_t rest = reach - moves->stride * moves->most;
    int64_t times = distance / moves->stride < moves->most ? distance / moves->stride : moves->most;
    for (; times >= 0 && distance - times * moves->stride <= rest; times--) {
        if (--*steps < 0) return true;
        if (may_reach(moves + 1, count - 1, distance - times * moves->stride, rest, steps))
            return true;
    }
    return false;
}

Overlap find_overlap(const ow_tensor *left, Span left_span, const ow_tensor *right,
                     Span right_span) {
    if (left_span.count == 0 || right_span.count == 0) return OVERLAP_NONE;
    if (!on_same_device(left, right)) return OVERLAP_NONE;
    if (left->device == OW_OPENCL && left->memory != right->memory) return OVERLAP_NONE;
    /* A shared byte lies some moves above left's first byte and some below right's last one. */
    int64_t distance = (int64_t)((uintptr_t)right->data - (uintptr_t)left->data) + right_span.high -
                       1 - left_span.low;
    int64_t reach = left_span.high - left_span.low + right_span.high - right_span.low - 2;
    if (distance < 0 || distance > reach) return OVERLAP_NONE;
    if (left->data == right->data && have_same_layout(left, right)) return OVERLAP_SAME;
    Moves moves = {.count = 0};
    add_moves(&moves, left);
    add_moves(&moves, right);
    int steps = SEARCH_STEPS;
    return may_reach(moves.items, moves.count, distance, reach, &steps) ? OVERLAP_SOME
                                                                        : OVERLAP_NONE;
}

bool strides_nest(const ow_tensor *tensor) {
    for (int d = 0; d < tensor->rank; d++) {
        if (tensor->shape[d] < 2) continue;
        int64_t stride = llabs(tensor->strides[d]);
        int64_t covered = type_size(tensor->type);
        for (int other = 0; other < tensor->rank; other++)
            if (other != d && tensor->shape[other] > 1 && llabs(tensor->strides[other]) <= stride)
                covered += llabs(tensor->strides[other]) * (tensor->shape[other] - 1);
        if (stride < covered) return false;
    }
    return true;
}
