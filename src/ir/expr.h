/* Expressions over elements, shared by stages and loops. They have no effects and never trap. */
#ifndef OW_IR_EXPR_H
#define OW_IR_EXPR_H

#include "ir/operation.h"
#include "ir/simplify.h"

typedef enum BufferKind {
    BUFFER_OPERAND,   /* a parameter or a result */
    BUFFER_TEMPORARY, /* lives for one call */
    BUFFER_LOCAL,     /* in a kernel's scratch memory, with room for whole vectors at its end */
    BUFFER_WINDOW,    /* likewise, but see STMT_WINDOW */
    BUFFER_VARIABLE   /* one number, which a kernel keeps in a register; its slot counts those */
} BufferKind;

/* How often the elements of a buffer change. What changes less often is computed less often. */
typedef enum Phase { EACH_CALL, EACH_SIZE, ONCE } Phase;

typedef struct Buffer {
    BufferKind kind;
    const char *name;
    ow_type type;
    int slot;                     /* among the buffers of a call */
    SizeList shape, strides;      /* strides in bytes */
    const Size *start;            /* of a local in scratch memory */
    const struct Buffer *same_as; /* the output that an input is the very view of, or NULL */
    Phase phase;
    int lane_dimension;   /* if not 0: one more than the dimension that must lie innermost */
    int loop_rank;        /* a temporary's leading dimensions that stand for distributed loops */
    bool holds_tiles;     /* a temporary of a convolution in Winograd's form */
    bool is_transposed;   /* a product's factor, which a map of its own stores best */
    bool outlasts_loops;  /* a temporary that is read after the loop that first stores to it */
    bool is_residual;     /* a temporary with what a sum has lost to rounding: lang/control.c */
    bool overlaps_output; /* in another way */
    int alignment;        /* on a GPU: what divides an operand's address */
    bool is_value;        /* on a GPU: one number, among the kernel's arguments */
} Buffer;

/* The buffer that stands for all that have the same elements. */
static inline const Buffer *memory_of(const Buffer *buffer) {
    return buffer->same_as ? buffer->same_as : buffer;
}

typedef enum ExprKind {
    EXPR_CONSTANT,
    EXPR_SIZE, /* sizes[0], wrapped to an integer type; for `bits`, see expr_choice() */
    EXPR_LOAD, /* in stages: buffer[sizes] */
    EXPR_READ, /* in loops: the element sizes[0] bytes into the buffer */
    EXPR_CAST,
    EXPR_BITCAST, /* between types of one width, of which one is a float and neither is bool */
    EXPR_APPLY,   /* an OP_ADD with `bits` need not round its first operand, which is a product */
    EXPR_SELECT,  /* with `bits`, a mask: see ir/span.h */
    /* operands[1], where the picked index sizes[0] stands for the i64 operands[0], which is within
     * its extent. This is how a subscript depends on data. */
    EXPR_PICK,
    /* Only as the position of a pick, which is then a sort: where the pick's operands[1], an i32 or
     * an i64, takes its sizes[0]-th smallest value. */
    EXPR_RANK,
    /* In stages: operands[0] over the indices `sizes`; `bits` is a ProductKind. A product may have
     * a mask, operands[1], and then takes only the terms for which that holds. */
    EXPR_REDUCE,
    /* The i32 sum of the products of the small integers in two words, by the vector set's Dot
     * number `bits`. In a product, the left word is the one that starts at a narrower element. */
    EXPR_DOT,
    /* Only in a product: operands[1], and the sum of operands[0] over the indices `sizes`. */
    EXPR_BLOCK_SUM,
    /* Only as the whole term of a product: operands[2], which is any function of rows and columns.
     * Two of its loads, operands[0] and operands[1], play the left and the right factor. */
    EXPR_PAIR,
    EXPR_ACCUMULATOR /* after fusion: the result of a reduction by `op`, which varies with `sizes`
                      */
} ExprKind;

/* A sum of `left * right`, or a reduction of an EXPR_PAIR, that gets a schedule of its own. Both
 * factors are made of plain affine loads. Indices that only `left` has are rows.
 * transform/products.h shows the forms of a term. */
typedef enum ProductKind {
    NO_PRODUCT,
    PRODUCT_BY_COLUMNS, /* vectors run along an index that only `right` has */
    PRODUCT_BY_LANES    /* along one of both, as in a depthwise convolution; `right` is constant */
} ProductKind;

typedef struct Expr {
    ExprKind kind;
    ow_type type;
    Operation op;
    Bits bits;
    const Buffer *buffer;
    SizeList sizes;
    const Size *inside; /* if not NULL: where this is negative, a load may be out of range, and its
                           value does not matter */
    const struct Expr *operands[3];
    int id;
    SizeList indices; /* the free ones, by id */
} Expr;

typedef LIST(const Expr *) ExprList;

/* Returns the one node like `model`, simplified. Its id and indices are ignored. */
const Expr *expr_make(Ir *ir, Expr model);

const Expr *expr_constant(Ir *ir, ow_type type, Bits bits);
const Expr *expr_size(Ir *ir, ow_type type, const Size *size);
/* An i64 below `ways` that chooses among formulas, which a CPU is to compute together. The size is
 * an index, perhaps divided by a constant, and perhaps then modulo `ways`. */
const Expr *expr_choice(Ir *ir, const Size *size, int ways);
const Expr *expr_load(Ir *ir, const Buffer *buffer, SizeList subscripts, const Size *inside);
const Expr *expr_read(Ir *ir, const Buffer *buffer, const Size *offset, const Size *inside);
const Expr *expr_cast(Ir *ir, ow_type type, const Expr *operand);
const Expr *expr_bitcast(Ir *ir, ow_type type, const Expr *operand);
/* `right` is NULL for a unary operation. */
const Expr *expr_apply(Ir *ir, Operation op, const Expr *left, const Expr *right);
const Expr *expr_select(Ir *ir, const Expr *condition, const Expr *yes, const Expr *no);
const Expr *expr_reduce(Ir *ir, Operation op, SizeList indices, const Expr *body);

/* A new one each time. */
const Expr *expr_accumulator(Ir *ir, Operation op, ow_type type);
const Expr *expr_pick(Ir *ir, const Size *index, const Expr *position, const Expr *body);

/* The operation on whole numbers, where a bool is 0 or 1; NULL if no size expresses it. */
const Size *apply_to_sizes(Ir *ir, Operation op, const Size *left, const Size *right);

/* The access inside any picks. */
const Expr *without_picks(const Expr *expr);
/* Whether a pick around the expression binds one of its indices. */
bool expr_is_picked(const Expr *expr);
/* Roughly the vector operations of the node alone. */
int expr_cost(const Expr *node);
bool expr_uses(const Expr *expr, const Size *index);
bool expr_uses_any(const Expr *expr, SizeList indices);
/* A load that is always in range, and has affine subscripts. */
bool is_plain_load(Ir *ir, const Expr *expr);

static inline bool expr_applies(const Expr *expr, Operation op) {
    return expr->kind == EXPR_APPLY && expr->op == op;
}

/* The load that moves with the most indices in a product's left (0) or right (1) factor. */
const Expr *term_factor(const Expr *term, int side);
/* The node in the term that multiplies or pairs the two factors. */
const Expr *term_core(const Expr *term);
/* What is summed, without an EXPR_PAIR around it. */
static inline const Expr *term_value(const Expr *term) {
    return term->kind == EXPR_PAIR ? term->operands[2] : term;
}

static inline const Size *read_offset(const Expr *read) {
    return read->sizes.items[0];
}

/* Adds the nodes that the list lacks, each after its operands. */
void expr_collect(Ir *ir, const Expr *root, ExprList *list);
/* The list is shared: it may be added to, but its items must not be changed. */
ExprList expr_nodes(Ir *ir, const Expr *root);
bool exprs_contain(ExprList list, const Expr *node);
/* The first node of a kind, operands first, or NULL. */
const Expr *expr_find(Ir *ir, const Expr *root, ExprKind kind);

/* The first that expr_choice() has made, or NULL. */
const Expr *find_choice(ExprList nodes);
/* The first pick by an EXPR_RANK, or NULL. */
const Expr *find_sort(ExprList nodes);

/* Rebuilds an expression with each node, operands first, passed through `change`. Here and below,
 * a NULL root stays NULL. */
typedef const Expr *ExprChange(Ir *ir, const Expr *node, void *state);
const Expr *expr_rewrite(Ir *ir, const Expr *root, ExprChange *change, void *state);
const Expr *expr_replace(Ir *ir, const Expr *root, const Expr *old, const Expr *replacement);

/* Rebuilds an expression with each size changed. `user` is the node that has it. */
typedef const Size *SizeChange(Ir *ir, const Size *size, const Expr *user, void *state);
const Expr *expr_change_sizes(Ir *ir, const Expr *root, SizeChange *change, void *state);
const Expr *expr_substitute(Ir *ir, const Expr *root, const Size *index, const Size *replacement);

const Expr *expr_rename(Ir *ir, const Expr *root, Renaming renaming);

/* The same, in place, for many expressions. A node that they have in common is visited once. */
typedef LIST(const Expr **) ExprPointers;
void exprs_rewrite(Ir *ir, ExprPointers roots, ExprChange *change, void *state);
void exprs_change_sizes(Ir *ir, ExprPointers roots, SizeChange *change, void *state);
void exprs_rename(Ir *ir, ExprPointers roots, Renaming renaming);

#endif
