/* Loops: one kernel, as ordered nests over byte offsets.
 *
 * A kernel's sizes are made of its own indices, aliases and constants, so its form is the same
 * for all calls of a class.  */
#ifndef OW_IR_LOOPS_H
#define OW_IR_LOOPS_H

#include "ir/expr.h"

/* The most bytes that one STMT_WINDOW may hold. */
enum { WINDOW_BYTES = 2048 };

typedef enum StmtKind {
    /* `index` goes from 0 in steps of `size`, which may depend on the index. */
    STMT_LOOP,
    /* `index` takes `lanes` values at a time, and the last time perhaps fewer. If it `aligns`, it
     * starts with as few as bring its store to a cache line. If it `streams`, it fetches ahead:
     * along itself, or by `size` steps of the outer index `from`. */
    STMT_VECTOR,
    /* `indices` go through the points from `from` up to `to`, in row-major order. With no `from`,
     * the points are the kernel's tasks: independent, and shared out among the threads. */
    STMT_GRID,
    /* place = value */
    STMT_STORE,
    /* The body fills `local` from its start, and its first `size` bytes go to `place`. What the
     * body stores past them is harmless. Windows that follow each other in memory are joined and
     * written as whole cache lines. */
    STMT_WINDOW,
    /* For each `index`, `size` neighbouring elements from `place` on become a column of `local`,
     * whose rows are `pitch` bytes apart, `lanes` rows at a time. It may write whole vectors past
     * the last row and column. */
    STMT_TRANSPOSE,

    /* For each `index`, of which there are 2 to 8, `size` neighbouring elements from `place` on
     * become a channel of the elements from `target` on. */
    STMT_INTERLEAVE,
    /* Asks for the `size` bytes from `place` on, which need not exist. */
    STMT_PREFETCH,
    /* Starts an accumulator for `op`, which the body feeds. Afterwards it is `place`: one value
     * for each lane if this is inside a vector loop, else one in all. */
    STMT_REDUCE,
    STMT_ACCUMULATE
} StmtKind;

typedef struct Stmt Stmt;
typedef LIST(Stmt *) Block;

struct Stmt {
    StmtKind kind;
    Block body;
    const Size *index;
    SizeList indices;
    const Size *from, *to;
    const Size *size, *pitch;
    const Expr *place, *value, *target;
    const Buffer *local;
    Operation op;
    int lanes;
    /* The data is too large for the cache: a store or a window bypasses it, and reads fetch ahead.
     */
    bool streams;
    bool aligns;
    /* A transpose has 2 to 8 rows, and they are interleaved without gaps. */
    bool packed;
};

/* A buffer of the call that a kernel touches. */
typedef struct KernelBuffer {
    const Buffer *buffer;
    const Size *end; /* the offset past its highest byte, up to which a vector may read */
} KernelBuffer;

typedef struct Kernel {
    Block body;
    LIST(KernelBuffer) buffers;
    int scratch_bytes; /* for each thread */
    const Size *task_count;
    const Size *grain; /* a thread takes a multiple of this many tasks */
    const Size *work;  /* about the bytes that it moves, to choose the number of threads */
} Kernel;

#endif
