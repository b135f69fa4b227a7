/* How a nest is cut into tasks. A task is a tile of up to three dimensions: vectors run along the
 * lanes, and slabs and rows are the loops around them. */
#ifndef OW_BACKEND_NEST_TILING_H
#define OW_BACKEND_NEST_TILING_H

#include "backend/nest/nest.h"
#include "ir/loops.h"
#include "ir/target.h"

enum { MOST_CHANNELS = 8 }; /* up to here, an extent is narrow and may have a kernel of its own */

enum { SHORT_SIDE = 32 }; /* of a transposed tile, which is then long on its other side */

enum { LANE_MULTIPLE = 64 }; /* whole vectors and cache lines of every type */

enum { MOST_STAGED = 1024 }; /* elements along a side of a transposed tile */

typedef enum Pattern {
    /* The accesses agree on the innermost dimension. */
    PATTERN_PLAIN,
    /* A read runs along the rows: its tile is transposed into a local buffer first. */
    PATTERN_TRANSPOSED,
    /* The store's innermost extent is narrow. That dimension becomes the rows, which are
     * computed one by one and then interleaved. */
    PATTERN_INTERLEAVED
} Pattern;

typedef struct Axis {
    const Size *dim;   /* NULL if the nest has too few */
    const Size *tile;  /* the extent of a full tile */
    int most;          /* a bound on that, where local buffers need one */
    const Size *group; /* if not NULL: so many tiles in a row are neighbours along this axis */
    const Size *local; /* the index within the tile */
    int lanes;         /* on a GPU, if above 1: what divides the tile and the extent */
    bool is_bounded;   /* local buffers rely on `most` */
    bool has_vectors;
    bool is_chosen; /* by the schedule; the others have tiles of 1, unless a constraint says
                       otherwise */
} Axis;

typedef struct Tiling {
    Pattern pattern;
    Axis slab, row, lane;

    SizeList tiles; /* indices that go through the tiles */
    SizeList slabs; /* those within a tile, outside its rows */
} Tiling;

/* patterns.c: chooses the pattern and the axes among the dimensions from `first` on, of which there
 * is at least one. It may join dimensions. */
Tiling choose_pattern(Nest *nest, int first);
/* Whether the read moves along `lane` by other than one element or none. */
bool crosses(Ir *ir, const Expr *read, const Size *lane);
bool is_narrow(Ir *ir, const Size *dim);
/* The place of a map's one store; NULL for any other nest. */
const Expr *only_target(const Nest *nest);
/* The first read that runs along the rows and not the lanes, or NULL. */
const Expr *transposed_read(const Nest *nest, const Tiling *tiling);
int widest_element(const Nest *nest, const Size *lane);
/* Tells the summary how a dimension is cut. */
void note_tile(Context *context, Kernel *kernel, const Size *dim, const Size *tile);

typedef LIST(Axis *) AxisList;

/* constraints.c: a copy of the group whose indices have the names and the `tile` constraints of the
 * dimensions that they subscript. */
Group label_indices(const Program *program, const Group *group);
/* Refuses `tile` constraints on different tensors that one statement cannot meet at once. */
void check_tile_rules(const Program *program);
bool has_rules(SizeList dims);
/* Changes the automatic tiles, outermost first, to meet their dimensions' constraints. */
void obey_rules(Ir *ir, AxisList axes);

#endif
