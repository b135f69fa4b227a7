/* Loops that keep their order, and yet run on vectors and threads once they are skewed. The finders
 * here say what the dependences allow, and backend/cpu chooses the tiles. */
#ifndef OW_TRANSFORM_SKEW_H
#define OW_TRANSFORM_SKEW_H

#include "transform/dependence.h"
#include "transform/distance.h"

/* ---- Wavefronts: two loops, both of which carry dependences ---- */

/* The most rows, or columns, between a point and an element that it touches. */
enum { FARTHEST_NEIGHBOUR = 4 };

/* What the nest writes of one tensor. */
typedef struct Recurrence {
    const Expr *frame; /* its first store: this maps points to elements */
    /* The dimensions that the row and the column subscript. With no column, that is -1, and each
     * row has one element. */
    int dimensions[2];
    int store_count;
    bool is_fresh;     /* no point reads what an element of the nest held before it */
    bool is_transient; /* it is fresh, and other code reads only the last row and column */
} Recurrence;

/* An access to the element that the frame has so many rows and columns further on. */
typedef struct Neighbour {
    const Expr *place;
    int recurrence, rows, columns;
    bool writes;
} Neighbour;

/* The points with equal `column + skew * row` are independent. */
typedef struct Wavefront {
    const Size *row, *column;
    /* A loop around the two, or NULL. Its dependences cross at most 2 * FARTHEST_NEIGHBOUR rows. */
    const Size *pass;
    SizeList batch;   /* independent indices */
    StageList stores; /* of one point. They have no conditions, and read the memory as it was */
    StageList checks; /* these read nothing that the nest writes */
    LIST(Recurrence) recurrences;
    LIST(Neighbour) neighbours;
    int skew;
} Wavefront;

/* `reads` has all of the program's loads, by slot. NULL if the loop is none, or a small one. */
Wavefront *find_wavefront(Ir *ir, const Sweep *loop, SizeList outer, const AccessList *reads);
/* Whether the loop around a wavefront may be its `pass`. */
bool can_pipeline(Ir *ir, const Wavefront *front, const Sweep *loop, SizeList outer);
/* Where the last of the `earlier` sweeps fill a tensor that the nest overwrites, they then fill
 * only its borders. */
void narrow_fills(Ir *ir, SweepList *earlier, const Wavefront *front);
const Neighbour *find_neighbour(const Wavefront *front, const Expr *node);

/* ---- Time tiles: a loop around maps, each of which reads only rows near its own ---- */

/* How far the two ends of a range of rows must move inwards, so that it needs no other rows. */
typedef struct Margins {
    int64_t ends[2]; /* the lower, and the upper */
} Margins;

typedef struct TimedMap {
    const Sweep *sweep;
    const Size *row;   /* its index along the rows, or NULL if it has one row */
    const Size *start; /* the first of those */
    Margins margins;   /* in the first iteration */
} TimedMap;

typedef struct TimeTiles {
    const Size *time, *rows; /* the loop's index, and the number of rows */
    LIST(TimedMap) maps;
    Margins slopes; /* what each iteration adds to the margins */
    int64_t reach;  /* no dependence crosses more rows */
    bool wraps;     /* the first row is next to the last */
} TimeTiles;

enum { FEWEST_STRIPS = 8 };

/* The rows that a strip needs for its seams to stay apart, after so many iterations. */
const Size *strip_rows(Ir *ir, const TimeTiles *tiles, const Size *iterations);

/* ---- Jams: a loop around one map, which folds a term into each element of a matrix ---- */

/* Indices of the map. Rows share a load that moves with the loop and the lanes. */
typedef struct Jam {
    const Size *row, *lane;
} Jam;

/* All but one are NULL. */
typedef struct Skew {
    const Wavefront *wavefront;
    const TimeTiles *time_tiles;
    const Jam *jam;
} Skew;

/* wavefronts.c: replaces the stage's loads of what the `stores` write by their values. */
void forward_stores(Ir *ir, Stage *stage, StageList stores);

/* pivots.c: adds formulas that do what one or two loops around the store would. Its domain has
 * their indices. False if any dependence of theirs does not go through a pivot. */
bool resolve_pivots(Program *program, Stage store, SizeList outer, StageList *stages);

/* double_buffer.c: adds the parts of a formula for a whole tensor that lie outside the box which
 * `place` covers with the `indices`. False if that is no box, or if sizes decide what is empty. */
bool find_borders(Ir *ir, Stage whole, const Expr *place, SizeList indices, StageList *borders);

#endif
