/* The schedules of skewed loops (transform/skew.h). Each is one kernel. The first two put that in a
 * loop of the plan, and work out their ranges from its index. */
#ifndef OW_BACKEND_CPU_SKEWED_H
#define OW_BACKEND_CPU_SKEWED_H

#include "backend/cpu/builder.h"
#include "transform/skew.h"

const Kernel *schedule_wavefront(Ir *ir, const Kernel *model, const Wavefront *front,
                                 const Target *target);
const Kernel *schedule_time_tiles(Ir *ir, const Kernel *model, const TimeTiles *tiles,
                                  const Target *target);

const Kernel *schedule_jam(Ir *ir, const Kernel *model, const Jam *jam, const Target *target);

/* time_tiles.c: launches the kernel for each value of `launch`, and returns a task's block. */
Block *add_launches(Builder *builder, const Size *launch, SizeList batch, const Size *task);
/* An index that has the value, which is from 0 up to `bound`, for the rest of the block. */
const Size *add_let(Builder *builder, Block *block, const Size *value, const Size *bound);

/* Half-open. It is empty if `to` is not above `from`. */
typedef struct Interval {
    const Size *from, *to;
} Interval;

static inline const Size *interval_length(Ir *ir, Interval interval) {
    return size_sub(ir, interval.to, interval.from);
}

/* It counts from the interval's start. */
static inline const Size *index_over(Ir *ir, const char *name, Interval interval) {
    return size_index(ir, name, interval_length(ir, interval));
}

static inline Interval interval_moved(Ir *ir, Interval interval, const Size *distance) {
    return (Interval){size_add(ir, interval.from, distance), size_add(ir, interval.to, distance)};
}

static inline Interval intersect(Ir *ir, Interval interval, Interval limits) {
    return (Interval){size_max(ir, interval.from, limits.from),
                      size_min(ir, interval.to, limits.to)};
}

static inline Interval nth_interval(Ir *ir, const Size *number, const Size *length) {
    return (Interval){size_mul(ir, number, length),
                      size_mul(ir, size_offset(ir, number, 1), length)};
}

/* Of `count` shares that are as even as can be. */
static inline Interval nth_share(Ir *ir, const Size *number, const Size *count, const Size *total) {
    Interval scaled = nth_interval(ir, number, total);
    return (Interval){size_div(ir, scaled.from, count), size_div(ir, scaled.to, count)};
}

#endif
