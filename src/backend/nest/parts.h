/* A group as nests, one for each sweep or loop, and the choices about reductions that every
 * target makes alike. */
#ifndef OW_BACKEND_NEST_PARTS_H
#define OW_BACKEND_NEST_PARTS_H

#include "backend/nest/tiling.h"

typedef enum PartKind {
    PART_SWEEP,
    PART_LOOP,         /* its nest has the loop's index, and all stages of the body */
    PART_TRANSPOSE_IN, /* a copy from memory into a local buffer, which is transposed */
    PART_TRANSPOSE_OUT
} PartKind;

typedef struct Part Part;
typedef LIST(Part) PartList;

struct Part {
    PartKind kind;
    Nest nest; /* over the dimensions that are its own */
    PartList body;
    bool sums_columns; /* it reduces the rows of its group: see transform/column_sums.c */
    bool is_across;    /* on a GPU: each thread reduces for results of its own */
};

/* A part for each sweep. Adds their stages to `around`. */
typedef Nest NestMaker(Ir *ir, const Sweep *sweep, SizeList shared);
PartList make_parts(Ir *ir, SweepList sweeps, SizeList shared, Nest *around, NestMaker *make_nest);

/* Makes arguments of the extents and strides of the parts, and of the nest that has their stages.
 */
void parameterize_parts(Nest *around, PartList parts);

/* The vote among the stages of a sweep, or NULL. */
Stage *vote_in(const Part *part);
/* Tells the kernel of its group's voting loops. It then ends at any check that it reports, so a
 * vote for a loop of the plan becomes a plain store to its outcome. */
void note_votes(Kernel *kernel, PartList parts);

/* Makes `first` store the results of each chunk, which becomes its first dimension, and
 * returns the nest that combines those. */
Nest split_into_chunks(Program *program, Nest *first, const Size *chunks);
/* What the kernel for that second nest starts from. */
Kernel combiner_model(const Kernel *model, const Nest *second);

/* Whether vectors should run along `kept`: it lies closer in memory than the `others`, or those
 * are at most `short_extent` long. `points` is the most that a sweep has for each row. */
bool runs_across(const Nest *nest, const Size *kept, SizeList others, const Size *points,
                 int short_extent);
/* Likewise, beside the nest's reduced dimensions. */
bool reduces_across(const Nest *nest, const Size *kept, int short_extent);

#endif
