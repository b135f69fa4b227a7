/* The schedule of a whole group. A task is a tile of its shared indices, the innermost of which is
 * the row. It runs each sweep over the tile in turn. */
#ifndef OW_SCHEDULE_ROWS_H
#define OW_SCHEDULE_ROWS_H

#include "schedule/builder.h"

typedef enum PartKind {
    PART_SWEEP,
    PART_LOOP,    /* its nest has the loop's index, and all stages of the body */
    PART_TURN_IN, /* a copy from memory into a local buffer, which is transposed */
    PART_TURN_OUT
} PartKind;

typedef struct Part Part;
typedef LIST(Part) PartList;

struct Part {
    PartKind kind;
    Nest nest; /* over the dimensions that are its own */
    PartList body;
    bool is_across; /* on a GPU: each thread reduces for results of its own */
};

/* A part for each sweep. Adds their stages to `around`. */
typedef Nest NestMaker(Ir *ir, const Sweep *sweep, SizeList shared);
PartList make_parts(Ir *ir, SweepList sweeps, SizeList shared, Nest *around, NestMaker *make_nest);

/* reduce.c: makes `first` store the results of each chunk, which becomes its first dimension, and
 * returns the nest that combines those. */
Nest split_into_chunks(Program *program, Nest *first, const Size *chunks);
/* What the kernel for that second nest starts from. */
Kernel combiner_model(const Kernel *model, const Nest *second);

typedef struct Rows {
    Builder *builder;
    Nest all; /* every stage, over the shared dimensions */
    PartList parts;
    BufferList locals;
    bool has_chunks;  /* the first shared dimension goes through chunks of a reduction */
    bool turns_loops; /* see add_turned_loop() */
    bool is_across;   /* vectors run along the row index: each lane has a row of its own */
    Axis row;
    const Size *points;  /* of the largest sweep, for each row */
    const Nest *fetcher; /* the sweep that fetches the next tile, or NULL */
} Rows;

/* Whether vectors should run along `kept`: it lies closer in memory than the `others`, or those
 * are at most `short_extent` long. `points` is the most that a sweep has for each row. */
bool runs_across(const Nest *nest, const Size *kept, SizeList others, const Size *points,
                 int short_extent);
/* Likewise, beside the nest's reduced dimensions. */
bool reduces_across(const Nest *nest, const Size *kept, int short_extent);

/* The nests are normalised. */
void schedule_rows(Rows *rows);

/* locals.c: lays out the local buffers for a tile, and makes the stages use them so. */
void place_locals(Rows *rows);

/* sweep.c. `around` is the index of the user's loop that the sweep stands in, or NULL. */
void add_sweep(Rows *rows, Block *block, Nest *nest, const Size *around);

/* Whether a store is the only access to memory that is too large for the cache. */
bool is_worth_streaming(const Rows *rows, const Stage *store);

/* fetch.c: the sweep that computes the most, if there are several. While it does, memory would be
 * idle, so its vector loop asks for what the next tile will need. */
const Nest *choose_fetcher(const Rows *rows);
void fetch_next_tile(const Rows *rows, Block *body);

/* turn.c: puts the narrow rows that lanes cross into local buffers. False if there are none. */
bool add_turns(Rows *rows);
/* Whether the parts are loops along the rows, such as scans, with little else. */
bool can_turn_loops(const Rows *rows);
/* Turns a stretch of the rows at a time, so that each lane follows a row through the loop. */
void add_turned_loop(Rows *rows, Block *block, Part *loop);
void add_turn_in(Rows *rows, Block *block, const Nest *copy);
void add_turn_out(Rows *rows, Block *block, const Nest *copy);

/* Extents up to these are too short for vectors of their own. */
enum { SHORT_REDUCTION = 7, NARROW_ROW = 24, MOST_TURNED = 64 /* columns at a time */ };

#endif
