/* Schedules for products: see ProductKind.
 *
 * The columns are split into panels of a few vectors, and the sum into blocks. A block of a panel
 * of the right factor is packed, so that it lies in the L1 cache in the order of its use. All rows
 * then go past it, and add to a local tile. What follows the sum is a map over that tile. */
#ifndef OW_BACKEND_CPU_PRODUCT_H
#define OW_BACKEND_CPU_PRODUCT_H

#include "backend/cpu/rows.h"

/* A read that moves along the columns: the right factor, or its codes and their scales. */
typedef struct Panels {
    const Expr *source;
    const Buffer *packed; /* if not NULL, it has all of the source, panel after panel */
} Panels;

typedef struct Product {
    Builder *builder;
    Nest *nest;
    SizeList rows;    /* kept dimensions that the right factor lacks */
    SizeList batches; /* the others, but for the columns */
    /* The column is (panel * panels_abreast + member) * lanes + lane. So many neighbouring panels
     * take each block of the sum together; if that is only one, `member` is NULL. */
    const Size *panel, *member, *lane;
    int panels_abreast;
    int lanes, height, last_height;
    /* If not 0, a constraint asks for tiles of so many columns, each with a narrow last panel. */
    int64_t odd_width;
    LIST(Panels) rights;
    SizeList planes,
        block; /* the steps that pick a word's codes, and those of the term's own sum */
    /* The right factor of each block is decoded into a local buffer, and not in registers. */
    bool decodes_ahead;
    bool may_skip;   /* it takes all rows of a tile of a group that has a mask */
    bool is_running; /* its steps are the rows of a group's tile, and its sums outlast the tile */
} Product;

static inline const Expr *product_term(const Product *product) {
    return product->nest->inner.items[0]->value;
}

/* The condition under which a term counts; NULL for always. */
static inline const Expr *term_mask(const Nest *nest) {
    return nest->inner.items[0]->condition;
}

/* Whether the right factor is the same in every call, and in every iteration of the plan's loops.
 */
static inline bool has_constant_factor(const Product *product) {
    EACH(right, product->rights)
        if (right->source->buffer->phase != ONCE) return false;
    return !product->builder->kernel->group->factor_depth;
}

/* Whether it is packed before one of those loops, or once for all calls. */
static inline bool is_packed_ahead(const Product *product) {
    const Group *group = product->builder->kernel->group;
    return has_constant_factor(product) || group->factor_depth < group->loops.count;
}

/* Such a product is a recurrence's: its rows are the batch, and may well be one. */
static inline bool is_in_loop(const Product *product) {
    return product->builder->kernel->group->loops.count > 0;
}

/* product_tile.c: sorts out the dimensions of an abstract nest, and splits its columns into panels.
 * `row` is NULL, or an index from outside the nest that is to be its first kind of row. */
Product shape_product(Builder *builder, Nest *nest, const Size *row);
/* The tile nearest to `usual` that the dimension's `tile` constraint, if any, allows. */
const Size *ruled_tile(Ir *ir, const Size *dim, const Size *usual);
const Size *index_of_pieces(Ir *ir, const char *name, const Size *extent, int piece);
/* Where a step of the sum lies in a packed panel of that type, in bytes. */
const Size *packed_offset(const Product *product, SizeList steps, ow_type type);

typedef struct RowRange {
    const Size *from, *to, *most; /* to - from <= most */
} RowRange;

enum { BLOCK_STEPS = 256, BAND_ROWS = 96 };

/* How the sum is tiled. */
typedef struct Blocks {
    SizeList loops;    /* go through the blocks */
    SizeList steps;    /* within one */
    Renaming renaming; /* of the dimension that is split, if any */
    const Size *most;  /* steps in a block */
} Blocks;

/* product.c: with `has_all_panels` it loops over the panels; else that index is in scope. */
void add_product_rows(const Product *product, Block *block, RowRange range, bool has_all_panels);
/* For one that `is_running`: the `task` clears its sums, each `tile` adds to them, and what is put
 * into `last` uses them. */
void add_running_product(const Product *product, Block *task, Block *tile, Block *last);
Block *add_row_loop(const Product *product, Block *block, RowRange range);
const Size *row_in_range(const Product *product, RowRange range);
/* Packs the right factor of one block, and completes `sums`, the statement that multiplies by it.
 * `parts` has the reads that move with the rows. */
Stmt multiply_block(const Product *product, Block *block, Blocks blocks, Stmt sums,
                    ProductBlock parts);

/* product_mask.c: the condition of a mask outside which the sums are not used, or NULL. */
const Expr *result_mask(const Nest *nest);
/* Finds the columns that such a mask shows to the rows. Returns whether a panel has any. */
const Expr *add_panel_test(const Product *product, Block *block, RowRange range,
                           const Expr *condition);
/* Gives a hidden panel what is left of its `epilogue`, and opens a branch for the others. */
Block *skip_masked_panel(const Product *product, Block *block, const Expr *is_shown,
                         const Expr *condition, Block epilogue);
/* The rows to which the mask on the terms, if any, leaves a step. */
RowRange shown_rows(const Product *product, Block *block);
void clear_sums(const Product *product, Block *block, const Expr *sums, const Size *rows);
/* The blocks of a sum that has a term_mask(). */
void add_masked_sums(const Product *product, Block *block, RowRange range, Stmt sums,
                     ProductBlock parts);

/* product_pack.c: copies the `source` into a panel, for all `steps`. Spare lanes get zeros. */
void add_packing(const Product *product, Block *block, const Expr *source, SizeList steps,
                 const Expr *panel);
/* Those of the indices that the read has, and then those of the term's own sum. */
SizeList steps_of(const Product *product, const Expr *read, SizeList indices);
/* The indices of a packed read, but for its lanes. */
SizeList packed_order(const Product *product, const Expr *source);
/* A kernel that packs all of a read, and a constant one only once. It sets `packed`. NULL if an
 * earlier kernel has packed the same. */
const Kernel *pack_whole(Program *program, const Kernel *model, const Product *product,
                         Panels *right, const Target *host);

/* product_skip.c: a condition with no span, outside which a product's sums are not used; or NULL.
 */
const Expr *searched_mask(const Nest *nest);
/* These open a branch that runs unless such a condition, which may be NULL, hides the present
 * panel, or the present block adds nothing. */
Block *skip_hidden_panel(const Product *product, Block *block, const Expr *is_used);
Block *skip_zero_block(const Product *product, Block *block, Blocks blocks);

/* product_tasks.c: a product that is a kernel of its own. */
KernelList schedule_product(Program *program, const Kernel *model, Nest nest, const Target *target,
                            const Target *host);
/* And those among the parts of a group. The first puts a dimension that is a row of each last. */
bool lead_with_rows(Rows *rows);
const Size *tile_for_products(const Rows *rows);
void add_product_part(Rows *rows, Block *block, Nest *nest);
/* For a product that sums down the group's rows. The blocks are as for add_running_product(). */
void add_column_product(Rows *rows, Nest *nest, Block *task, Block *tile, Block *last);

#endif
