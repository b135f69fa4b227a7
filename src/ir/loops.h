/* Loops: one kernel, as ordered nests over byte offsets.
 *
 * A kernel's sizes are made of its own indices, aliases and constants, so its form is the same
 * for all calls of a class.  */
#ifndef OW_IR_LOOPS_H
#define OW_IR_LOOPS_H

#include "ir/groups.h"

/* The most bytes that one STMT_WINDOW may hold. */
enum { WINDOW_BYTES = 2048 };

/* The part of a vector within which shuffles are cheap. */
enum { PIECE_BYTES = 16 };

/* On a GPU: the threads that run in step, and the bytes of the widest access. */
enum { WARP = 32, WIDEST_ACCESS = 16 };

enum { FILTER_BITS = 16 };

typedef enum StmtKind {
    /* `index` goes from 0 in steps of `size`, which may depend on the index. One that
     * `is_endless` ignores its extent, and `pitch` is the work of an iteration. With `lanes`, the C
     * compiler unrolls it so many times. */
    STMT_LOOP,
    /* `index` takes `lanes` values at a time, then `least_lanes`, and the last time perhaps fewer.
     * If it `aligns`, it starts with as few as bring its first store to a cache line. If it
     * `prefetches` ahead, that is along itself, or by `size` steps of the outer index `from`. */
    STMT_VECTOR,
    /* `indices` go through the points from `from` up to `to`, in row-major order. With no `from`,
     * the points are the kernel's tasks: independent, and shared out among the threads. With an
     * `index`, the body takes a run of points along the last of `indices`, and that is how many. */
    STMT_GRID,
    /* The body runs if `condition` holds, which is the same in all lanes. */
    STMT_IF,
    /* The body runs once, with no vector loop of its own. */
    STMT_POINT,
    /* place = value, where `condition` holds. Neighbouring statements of this and the next three
     * kinds compute all their values before any of them stores. */
    STMT_STORE,
    /* Reports `value` to the Outcome at `place`, where `condition` holds. */
    STMT_CHECK,
    /* Leaves the innermost STMT_LOOP or STMT_RANGE, unless `condition` holds in some lane. One
     * that `is_unanimous` leaves a STMT_VECTOR, unless it holds in all. */
    STMT_VOTE,
    /* Feeds `value` to the accumulator `place`. */
    STMT_ACCUMULATE,
    /* The body fills `local` from its start, and its first `size` bytes go to `place`. What the
     * body stores past them is harmless. Windows that follow each other in memory are joined and
     * written as whole cache lines. */
    STMT_WINDOW,
    /* For each `index`, `size` neighbouring elements from `place` on become a column of `local`,
     * whose rows are `pitch` bytes apart, `lanes` rows at a time. It may write whole vectors past
     * the last row and column. If a row `runs_over` into the next, that is written afterwards. */
    STMT_TRANSPOSE,

    /* For each `index`, of which there are 2 to 8, `size` neighbouring elements from `place` on
     * become a channel of the elements from `target` on. */
    STMT_INTERLEAVE,
    /* Prefetches the `size` bytes from `place` on, or in a vector loop for its lanes. They need not
     * exist. */
    STMT_PREFETCH,
    /* Starts the accumulator `place`, which the body feeds. Afterwards it has one value for each
     * lane if this is inside a vector loop, else one in all. */
    STMT_REDUCE,
    /* Adds `value`, the sum of block number `from` of `to`, pairwise to the earlier blocks' sums.
     * After the last block, `place` has the total. The stack is above it, in steps of `pitch`. */
    STMT_CARRY,
    /* A block of a product, with a tile of sums in registers: see ProductBlock. */
    STMT_PRODUCT,
    /* `target` has `size` keys of a row of `to`, those from `from` on. After the last, `place` has
     * the `pitch` smallest in order. Both need the room that backend/cpu/sort.c gives them. */
    STMT_SORT,
    /* `place` has an i32 for each value of `index`, with that in its low FILTER_BITS. The body runs
     * for those whose other bits are below `to`, in order. The list is used up. Otherwise it
     * is like STMT_LOOP. Any of `indices` is the index `pitch` turns later, or in the last turn. */
    STMT_FILTER,
    /* For the rest of the block, `index` is `size`, or the i64 `value`, which is usually `to`. */
    STMT_LET,

    /* On a GPU, every thread runs the whole body, which has STMT_REDUCE, STMT_LET, the kinds from
     * here on, and STMT_POINT. Only that holds stores, checks and accumulations, all of whose
     * values it computes first. There are no picks. */

    /* `index` goes from `from` in steps of `size`, while it is below `to` or `is_endless`. */
    STMT_RANGE,
    /* Waits for all threads of the block, and then sees what they have stored. */
    STMT_BARRIER,
    /* Gives the threads of a thread group the same total of their accumulators `place`. First,
     * `size` neighbours combine, a power of two up to WARP. Then `to` threads do, which are `pitch`
     * apart and start at `from`. Either part may be NULL. All threads of the block take part. */
    STMT_COMBINE,
    /* In a STMT_POINT: adds the product `value` to the variable `place`, and rounds only once. */
    STMT_MULTIPLY_ADD
} StmtKind;

/* An access of a product. */
typedef struct TileAccess {
    const Expr *read;    /* as the term has it */
    const Expr *place;   /* in the first row and column */
    const Expr *offsets; /* a list of i64 with what each row adds to that, or NULL */
    bool has_lanes;      /* the other columns follow in memory */
} TileAccess;

/* For `size` rows and `lanes` columns, the statement sums the term over its `indices`. The sums go
 * to `local`, row after row; it is block `from` of `to`, and all but the first add to what is
 * there. It may write `height` rows past the last. */
typedef struct ProductBlock {
    const Expr *term;
    LIST(TileAccess) reads;
    SizeList unrolled; /* the planes of words, and the steps of the term's own sum */
    /* Where the sums will go, and what will be added to them, to be prefetched. */
    TileAccess results, addends; /* either may be all NULL */
    /* If not NULL, where a later block is packed from: as many bytes as this one has, to be
     * prefetched. */
    const Expr *unpacked;
    int slide; /* if not 0: the next row of a line reads the left factor so many steps further on */
    const Expr *sums;        /* the first, in `local` */
    int height, last_height; /* the rows that are in registers at a time, and towards the end */
    bool has_all_heights;    /* every even one and 1, so that a few rows are one strip that fits */
} ProductBlock;

typedef struct Stmt Stmt;
typedef LIST(Stmt *) Block;

struct Stmt {
    StmtKind kind;
    Block body;
    const Size *index;
    SizeList indices;
    const Size *from, *to;
    const Size *first, *end; /* if not NULL, STMT_LOOP and STMT_VECTOR take only this span */
    const Size *size, *pitch;
    const Expr *place, *value, *target, *condition;
    const Buffer *local;
    const ProductBlock *product;
    int lanes, least_lanes;
    bool streams;    /* what it writes bypasses the cache */
    bool prefetches; /* what it reads is prefetched */
    bool aligns, is_endless, is_unanimous;
    bool overlaps;  /* a vector loop is at least one vector long, and may repeat lanes */
    bool runs_over; /* a store may write whole vectors past its last lane */
    bool is_short;  /* a sum has too few steps to need pairs, or a transpose has short lines */
    /* A transpose has 2 to 8 rows, and they are interleaved without gaps. */
    bool packed;
};

/* A buffer of the call that a kernel touches. */
typedef struct KernelBuffer {
    const Buffer *buffer;
    const Size *start, *end; /* the offsets of its lowest byte, and past its highest: a vector may
                                read all between */
} KernelBuffer;

/* A batch of column-major matrices. */
typedef struct LibraryMatrix {
    const Buffer *buffer;
    bool is_transposed;
    const Size *start;          /* in bytes */
    const Size *pitch, *stride; /* in elements: between columns as they lie, and between matrices */
} LibraryMatrix;

enum { PRODUCT_EXTENTS = 4, PRODUCT_MATRICES = 3, MATRIX_SIZES = 4 };

/* result = left * right, by a GPU's library. The sizes of its STEP_MULTIPLY are the extents, and
 * then the last MATRIX_SIZES fields of each matrix. */
typedef struct LibraryProduct {
    const Size *extents[PRODUCT_EXTENTS];     /* rows, columns, steps and batches */
    LibraryMatrix matrices[PRODUCT_MATRICES]; /* left, right and result */
} LibraryProduct;

/* What a kernel of a general plan loses at sizes that it was not made for. */
typedef struct Risk {
    const Size *small; /* the extent whose being small is the cause, or NULL */
    const Size *loss;  /* as long as moving about this many bytes; 0 at usual sizes */
    /* If not NULL, the risk counts only if a result is as long as this, like a key-value cache. It
     * then counts however small the loss is, as the next calls will be longer. */
    const Size *growing;
} Risk;

typedef struct Kernel {
    Block body;
    LIST(KernelBuffer) buffers;
    const Size *scratch_bytes; /* for each thread */
    int variable_count;
    const Size *task_count;
    const Size *grain; /* a thread takes a multiple of this many tasks */
    const Size *work; /* as long as moving about this many bytes, to choose the number of threads */

    /* On a GPU, tasks are blocks, and scratch is their shared memory. It starts with 8 bytes for
     * each thread if there is a STMT_COMBINE. */
    const Size *block, *thread; /* indices; NULL on a CPU */
    const Size *thread_count;
    int most_threads;
    bool is_wide;                  /* its sizes need 64 bits */
    const LibraryProduct *library; /* if not NULL, this call takes the place of the body */

    Phase phase;
    SizeList loops; /* the indices of the plan's loops around it, outermost first */
    bool packs;     /* a factor of the group's product, for a later kernel */
    bool prepares;  /* likewise, for a GPU's library, and in each iteration of the loops */
    const Group *group;
    bool combines; /* the chunks of the group's reductions, which the kernel before it made */
    bool is_thin;  /* a few rows times a matrix that comes from memory, whatever the hints say */
    /* Of loops inside it. It then stops at a check that fails, and on a CPU its first size is the
     * address of a Watch, or 0. */
    bool has_votes;
    SizeList uneven; /* the indices that decide how much work a mask leaves */
    const Size *traffic, *operations;
    Schedule schedule;
    LIST(Risk) risks;
} Kernel;

typedef LIST(const Kernel *) KernelList;

static inline bool stmt_is_at_point(const Stmt *stmt) {
    return stmt->kind >= STMT_STORE && stmt->kind <= STMT_ACCUMULATE;
}

#endif
