/* The pieces that schedules are put together from. */
#ifndef OW_BACKEND_CPU_BUILDER_H
#define OW_BACKEND_CPU_BUILDER_H

#include "backend/cpu/schedule.h"
#include "backend/nest/tiling.h"

enum {
    SHORT_ROW_BYTES = 256, /* such rows are not worth aligning or streaming one by one */
    SHORTEST_RUN = 4,  /* elements; up to so many are gathered, and get no vector of their own */
    AHEAD_BYTES = 2048 /* the distance at which reads are prefetched */
};

typedef struct Builder {
    Ir *ir;
    const Target *target;
    Kernel *kernel;
    bool is_large;
    int local_count;
} Builder;

/* How long the nest takes, as the bytes that could be moved meanwhile, in one iteration of the
 * plan's `loops`. */
const Size *nest_work(const Nest *nest, SizeList loops);
/* Whether much of the kernel's data is not in the cache. */
bool is_large(Ir *ir, const Kernel *kernel, const Target *target);
/* Starts a kernel like `model` that has the buffers of the stages, and as yet no work. */
Builder open_kernel(const Kernel *model, StagePointers stages, Ir *ir, const Target *target);
/* Starts a kernel like `model` for a nest that has not been tiled yet. */
Builder start_kernel(const Kernel *model, const Nest *nest, const Target *target);
/* The kernel reads `replacement`, and no longer `old` unless the `others` do. */
void replace_buffer(Builder *builder, const Buffer *old, const Buffer *replacement,
                    StagePointers others);
/* The block that each task runs. */
Block *add_tasks(Builder *builder, SizeList indices);
/* Enough to hide a task's overhead, and to leave room in the first cache. */
static inline int task_bytes(const Builder *builder) {
    return (int)(builder->target->first_cache_bytes / 2);
}
/* Whether a store of the nest had better bypass the cache. */
bool should_stream(const Builder *builder, const Nest *nest, const Expr *place);

Stmt *add_stmt(Builder *builder, Block *block, Stmt stmt);
/* These return the innermost body; with no index, the block itself. */
Block *add_loop(Builder *builder, Block *block, const Size *index, const Size *step);
Block *add_loops(Builder *builder, Block *block, SizeList indices);
Block *add_branch(Builder *builder, Block *block, const Expr *condition);
/* Stores, checks and accumulations, for one point. */
void add_stages(Builder *builder, Block *block, StagePointers stages);
/* Opens an accumulator for each stage that feeds one. */
Block *add_accumulators(Builder *builder, Block *block, StagePointers stages, bool is_short);

/* Whether the stages use an accumulator where the condition is as `truth` says. */
bool needs_accumulators(Ir *ir, StagePointers stages, const Expr *condition, bool truth);
/* The condition under which the results of the nest's reductions are used; NULL for always. */
const Expr *when_sums_are_used(const Nest *nest);
/* Opens a branch that runs only there. */
Block *skip_unless_needed(Builder *builder, Block *block, const Nest *nest);

/* Gives a local buffer its place in scratch memory. */
void reserve_local(Builder *builder, Buffer *local, const Size *bytes);
const Buffer *add_local(Builder *builder, const char *name, ow_type type, const Size *bytes);
/* The element of a local buffer, counted from its start. */
const Expr *element_of(Ir *ir, const Buffer *local, const Size *position);

/* vectors.c: the lanes at which the narrowest of what varies along `lane` fills a vector. */
int lanes_for(const Builder *builder, StagePointers stages, const Size *lane);
/* Whether narrow elements need not fill a register, as they are only widened from memory and
 * stored. */
bool suits_short_vectors(const Builder *builder, StagePointers stages, const Size *lane);
/* A vector loop over `lane` around the stages. Each step takes at least `unroll` registers. */
Stmt *add_vector_loop(Builder *builder, Block *block, const Size *lane, StagePointers stages,
                      int unroll);
/* A vector loop around one store into a local buffer that has room for whole vectors. */
Stmt *add_local_store(Builder *builder, Block *block, const Size *lane, const Expr *place,
                      const Expr *value, int unroll);
/* Spares the loop a partial vector, if its `length` allows and repeating lanes does no harm. */
void overlap_last_vector(Builder *builder, Stmt *loop, StagePointers stages, const Size *length);
/* After a short row comes the next one, wherever in memory that is. `row` may be NULL. */
void prefetch_by_rows(Builder *builder, Stmt *loop, StagePointers stages, const Size *row,
                      const Size *row_bytes);
/* Makes a vector loop align its store to `buffer`, and stream it if `streams`. */
void align_store(Stmt *loop, const Buffer *buffer, bool streams);

/* tiling.c: tiles of at most `most`, as even as multiples of `multiple` can be. */
const Size *even_tile(Ir *ir, const Size *dim, const Size *most, int multiple);
/* An axis for each dimension: the `chosen` one or a new one, with its constraints met. */
AxisList complete_axes(Ir *ir, SizeList dims, AxisList chosen);
/* Rewrites an abstract nest over tiles of `dims`, which are the axes' dimensions renewed. Adds the
 * indices that go through the tiles to `tiles`, and returns those within a tile. */
SizeList cut_axes(Builder *builder, Nest *nest, SizeList dims, AxisList axes, SizeList *tiles);
/* Chooses axes among the dimensions from `first` on, abstracts the nest, and cuts it. */
Tiling tile_nest(Builder *builder, Nest *nest, int first);

/* tile_inputs.c: at the start of a tile, puts what is cheaper to read from a local buffer there,
 * and makes the nest's innermost stages read it. */
void copy_tile_inputs(Builder *builder, Block *block, const Tiling *tiling, const Nest *nest);

/* In the loop over a tile's rows, prefetches a share of what the transposes in `tile` will read for
 * the next task. Otherwise reading and writing would alternate, each at its own full speed. */
void prefetch_next_tile(Builder *builder, Block *row_body, const Tiling *tiling, Block tile);

/* polyphase.c: at the start of a row, copies what its strided windows read into local buffers. */
void copy_phases(Builder *builder, Block *block, const Axis *lane, Nest *nest);

/* gathers.c: for the normalised nest of a map. */
void linearize_gathers(Nest *nest);

/* risks.c: adds those of a normalised nest to the kernel, in a general plan. The nest lacks the
 * `shared` indices of its group. */
void note_risks(Kernel *kernel, const Nest *nest, SizeList shared, const Target *target);

/* map.c: for a nest whose stores are all plain. */
void schedule_map(Builder *builder, Nest nest);

/* sort.c: for a map over the ranks of one sort. */
const Kernel *schedule_sort(Program *program, const Kernel *model, Nest nest, const Target *target);

/* scatter.c: for a loop that has a scatter_store(). */
const Kernel *schedule_scatter(const Kernel *model, Ir *ir, const Sweep *sweep,
                               const Target *target);

/* reduce.c: whether the stages do little but read and accumulate. On long rows the processor's own
 * prefetcher then does best alone. */
bool only_reads(Ir *ir, StagePointers stages);

/* reduce.c: for any other nest. */
KernelList schedule_reduction(Program *program, const Kernel *model, Nest nest,
                              const Target *target);
/* The points from..to of a grid over `indices`: all of them, or those of one chunk. */
Stmt grid_for_chunk(Ir *ir, SizeList indices, const Size *chunk);

#endif
