/* The pieces that a GPU's schedules are put together from. */
#ifndef OW_BACKEND_GPU_GRID_H
#define OW_BACKEND_GPU_GRID_H

#include "backend/gpu/schedule.h"
#include "backend/nest/parts.h"
#include "base/text.h"

enum {
    BLOCK_THREADS = 256,
    MOST_BLOCKS = 1 << 22, /* every device can launch these; each then takes several tasks */
    MOST_UNROLLED = 2048   /* nodes, over all the points of a thread tile */
};

/* A kernel in the making. */
typedef struct Grid {
    Ir *ir;
    Program *program;
    const Gpu *gpu;
    Kernel *kernel;
    const Size *most_blocks;
    const Size *blocks; /* a parameter */
    Table aliases, pins, variables;
} Grid;

/* ---- grid.c: the launch and its statements ---- */

Grid start_grid(Program *program, const Gpu *gpu, const Kernel *model);
/* BLOCK_THREADS, or as many as the device has. */
int block_threads(const Gpu *gpu);
/* Into how many chunks to cut a sum, or NULL to leave it whole. It is long enough for `pieces`, and
 * the device has `room` for so many times its blocks. */
const Size *count_chunks(Ir *ir, const Size *pieces, const Size *room);
/* The kernel must go through its tasks in steps of grid->blocks. */
void launch_blocks(Grid *grid, const Size *tasks, const Size *threads);
/* Lists the buffers, and refuses a type that the device lacks. */
const Kernel *finish_grid(Grid *grid);
/* Returns where in shared memory the bytes start. */
const Size *reserve_shared(Grid *grid, const Size *bytes);
Stmt *add_to(Grid *grid, Block *block, Stmt stmt);
Block *add_range(Grid *grid, Block *block, const Size *index, const Size *from, const Size *step);
/* A loop over all values of each dimension. */
Block *add_serial(Grid *grid, Block *block, SizeList dims);

/* The position in a box, whose extents are parameters, of a point's row-major number. */
SizeList unflatten(Grid *grid, Block *block, const Size *number, SizeList extents);

/* ---- parameters.c: the sizes that a kernel takes ---- */

/* A size as an argument of the kernel, so that its text serves a whole class of calls. */
const Size *as_parameter(Grid *grid, const Size *size);
/* For a size that is not negative. If it is at least 1, a multiplication can divide by it. */
const Size *count_parameter(Grid *grid, const Size *size);
SizeList extent_parameters(Grid *grid, SizeList dims);
/* Makes parameters of the stages' sizes, but for steps of one element along the `near` dimensions,
 * or of up to `most_step`. Other strides still show whether they keep `lanes` elements aligned. */
void parameterize_stages(Grid *grid, Nest *nest, SizeList near, int most_step, int lanes);
/* Gives the kernel 64-bit sizes, unless 32 bits are enough for this one. */
void make_room_for(Grid *grid, const Size *size);

/* ---- distribute.c: points over threads ---- */

/* How many neighbours along `lane` make one widest access of the largest operands. 1
 * if none of those steps by one element, or up to `most_step`. */
int widest_lanes(Ir *ir, StagePointers stages, const Size *lane, int most_step);
/* In a general plan, false without a proof, so that chance makes no class of calls. */
bool proved_multiple(Ir *ir, const Size *size, int factor);
/* The most, up to `lanes`, that divide the extent. */
int lanes_dividing(Ir *ir, const Size *extent, int lanes);
/* Likewise, for an access to be aligned along all but the `near` dimensions. */
int lanes_aligning(Ir *ir, const Expr *access, SizeList near, int lanes);
/* The most copies of the stages, up to `copies`, that keep the kernel small. */
int affordable_copies(Ir *ir, StagePointers stages, int lanes, int copies);

/* The threads that share a box: `groups` of `size` members. Neighbouring members get neighbouring
 * vectors of `lanes` points, and each gets `copies` of those at a time. */
typedef struct ThreadSet {
    const Size *group, *groups, *member, *size;
    int copies, lanes;
    bool loops; /* else the box is small enough for one round */
} ThreadSet;

typedef struct Point {
    Renaming position;
    const Size *exists; /* where this is not negative; NULL for always */
    bool guards_all;    /* also the reads that do not move with it */
} Point;

typedef LIST(Point) PointList;

/* The points that one thread takes at a time, and the block in which it does. */
typedef struct ThreadTile {
    Block *block;
    PointList points;
} ThreadTile;

ThreadSet single_thread(Ir *ir);
/* `edge`, which may be NULL, is negative at the points that do not exist. */
ThreadTile distribute(Grid *grid, Block *block, SizeList dims, ThreadSet thread_set,
                      const Size *edge);
/* Distributes the box and adds the stages. If `has_rest`, the one dimension need not be whole
 * vectors. */
void distribute_stages(Grid *grid, Block *block, SizeList dims, ThreadSet thread_set,
                       StagePointers stages, const Size *edge, bool has_rest);

/* Copies of the stages for one point. */
StagePointers at_point(Ir *ir, StagePointers stages, Point point);
/* The value at a point, and 0 where that does not exist. */
const Expr *value_or_zero(Ir *ir, const Expr *value, Point point);
void push_store(Ir *ir, StagePointers *stages, const Expr *target, const Expr *value);
/* The stages at all the points, as one statement. */
Stmt *add_points(Grid *grid, ThreadTile thread_tile, StagePointers stages);
/* The stages as they stand. */
Stmt *add_point(Grid *grid, Block *block, StagePointers stages);
/* The lower of two sizes, either of which may be NULL. */
const Size *both_exist(Ir *ir, const Size *left, const Size *right);

/* ---- tiles.c: tiles over blocks ---- */

typedef struct Tiles {
    SizeList outer, inner; /* indices through the tiles, and within one */
    const Size *edge;      /* see distribute() */
} Tiles;

/* Tiles of about `points`, as long as can be along the last dimension. */
AxisList fill_tiles(Ir *ir, SizeList dims, const Size *points);
/* Rewrites parameterized stages over the axes' tiles, after those have met their constraints. */
Tiles cut_tiles(Grid *grid, Nest *nest, AxisList axes);
/* The loop in which a block takes one tile after another. */
Block *add_tiles(Grid *grid, SizeList outer);
/* Tells the summary how far so many points of the box reach. */
void note_points(Grid *grid, SizeList dims, const Size *points);
/* And that a thread takes `copies` runs of `lanes` neighbours at a time. */
void note_thread_tile(Grid *grid, int copies, int lanes);

/* A map with a block for each tile. `row` is NULL, or the dimension that a read runs along. */
void schedule_tiles(Grid *grid, Nest nest, const Size *row);

/* ---- map.c ---- */

/* For a nest with no reduction. */
void schedule_gpu_map(Grid *grid, Nest nest);

/* ---- schedule.c ---- */

/* For a map or a reduction. */
void schedule_plain_nest(Grid grid, Nest nest, KernelList *kernels);

#endif
