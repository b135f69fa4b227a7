/* Dependence distances: how many iterations lie between two accesses to one element. */
#ifndef OW_TRANSFORM_DISTANCE_H
#define OW_TRANSFORM_DISTANCE_H

#include "ir/expr.h"

enum {
    MOST_DISTANCES = 4,
    MOST_PAIRED_ACCESSES = 200 /* of a loop, as all pairs of them are tested */
};

/* By loop: the iteration of the second access, less that of the first. */
typedef struct Dependence {
    bool may_exist;
    bool is_known[MOST_DISTANCES]; /* otherwise it may be anything */
    int64_t distance[MOST_DISTANCES];
} Dependence;

/* Where two loads or stores touch the same element, while the `fixed` indices stay. There are at
 * most MOST_DISTANCES `loops`, and all other indices are free. It leaves no guards. */
Dependence find_dependence(Ir *ir, const Expr *first, const Expr *second, SizeList loops,
                           SizeList fixed);

/* Whether remainders show that the first size, at one end of a dependence, is never the second at
 * its other end. */
bool differ_at_distance(Ir *ir, const Size *first, const Size *second, const Dependence *found,
                        SizeList loops, SizeList fixed);

static inline bool may_meet(Ir *ir, const Expr *first, const Expr *second, SizeList fixed) {
    return find_dependence(ir, first, second, (SizeList){0}, fixed).may_exist;
}

/* The numbers that the difference of two sizes lies between. */
typedef struct Reach {
    int64_t lowest, highest;
    bool wraps; /* modulo the period */
} Reach;

/* Of `subscript - position`, if that is small. The subscript may be clamped, or wrapped around the
 * `period`. */
bool find_reach(Ir *ir, const Size *subscript, const Size *position, const Size *period,
                Reach *reach);

#endif
