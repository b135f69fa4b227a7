/* What the forms of one compilation share: their nodes, and the guards that they rest on. */
#ifndef OW_IR_IR_H
#define OW_IR_IR_H

#include "base/table.h"

typedef struct Size Size;
typedef LIST(const Size *) SizeList;

typedef enum Relation { IS_EQUAL, IS_NOT_EQUAL, IS_LESS, IS_AT_MOST } Relation;

/* A fact that held for the call being compiled, and that every call of the result is checked for.
 */
typedef struct Guard {
    const Size *left, *right;
    Relation relation;
} Guard;

/* The last walk and the last rewrite that met an expression, so that those need no tables. */
typedef struct Visit {
    int walk, rewrite;
    const struct Expr *rewritten;
    const struct Expr **nodes; /* those under it, once they have been asked for */
    int node_count;
} Visit;

typedef struct Ir {
    Context *context;
    /* One plan is to serve all sizes: every symbol is at least 1, and choices leave no guards. */
    bool is_general;
    Table sizes, exprs, known_guards; /* equal nodes are one node, so == compares them */
    int size_count, expr_count;
    LIST(Guard) guards;
    LIST(Visit) visits; /* by the id of an expression */
    int walk_count;
    LIST(int64_t) key;                /* room to spell one out */
    LIST(const struct Expr *) walked; /* room to list nodes */
} Ir;

static inline bool relation_holds(int64_t left, Relation relation, int64_t right) {
    switch (relation) {
    case IS_EQUAL: return left == right;
    case IS_NOT_EQUAL: return left != right;
    case IS_LESS: return left < right;
    default: return left <= right;
    }
}

#endif
