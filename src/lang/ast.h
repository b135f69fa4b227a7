/* Operators as they were written. */
#ifndef OW_LANG_AST_H
#define OW_LANG_AST_H

#include "ir/operation.h"
#include "lang/source.h"

enum { MOST_TYPE_VARIABLES = 16 };
enum { MOST_TOKENS = 1 << 21 }; /* of an operator, with its calls written out */

typedef enum NodeKind {
    NODE_NUMBER,
    NODE_NAME,
    NODE_RUN,         /* name..., or name... in children[0], which is a run of extents */
    NODE_RANGE,       /* name in children[0]..children[1], and perhaps step children[2] */
    NODE_LIST,        /* [children] */
    NODE_APPLY,       /* an infix or prefix operation, min, max or a maths function */
    NODE_CALL,        /* of an operator */
    NODE_SCALAR_CALL, /* likewise, inside a formula */
    NODE_ACCESS,      /* name[children] */
    NODE_CAST,        /* name(children[0]) */
    NODE_BITCAST,
    NODE_WHERE,
    NODE_REDUCE, /* op(indices: children[0]) */
    NODE_LOCATE, /* argmin or argmax, likewise */
    NODE_NTH,    /* nth(index: value, rank), perhaps with whether the order descends */
    NODE_ARGNTH,
    NODE_COUNT,
    NODE_HIGHEST,
    NODE_LOWEST,
    NODE_FIT, /* views come last */
    NODE_RESHAPE,
    NODE_BROADCAST,
    NODE_TRANSPOSE
} NodeKind;

/* Functions that the IR lacks, and that are made of its operations. A node's `op` is then one with
 * the same rules for types. */
typedef enum Derived {
    NOT_DERIVED,
    DERIVED_RSQRT,
    DERIVED_ATAN2,
    DERIVED_CLAMP,
    DERIVED_POPCOUNT,
    DERIVED_INVERT, /* ~a */
    DERIVED_MEAN
} Derived;

typedef struct Node Node;
typedef struct Definition Definition;
typedef LIST(const Node *) NodeList;

/* A call's arguments in the callee's order. */
typedef struct Callee {
    const Definition *definition;
    const Node **arguments; /* by parameter; NULL where the default serves */
    const Node **types;     /* by type variable; NULL where the call names none */
} Callee;

struct Node {
    NodeKind kind;
    int position;   /* for the caret */
    int start, end; /* of its whole text */
    int depth;
    const char *name;
    Number number;
    Operation op;
    Derived derived;
    bool is_optional; /* a run that was written `N?`, and has at most one dimension */
    bool swapped;     /* a > b is held as b < a */
    bool floors;      /* an OP_DIV that was written `//` */
    NodeList children, indices;
    const Node *pin;   /* in a shape: the axis after '@' */
    const Node *label; /* of a named argument */
    const Callee *callee;
    const Node *gradient; /* of a call such as grad(f)(x): the call grad(f) */
};

static inline const Node *child(const Node *node, int position) {
    return node->children.items[position];
}

static inline bool is_view(const Node *node) {
    return node->kind >= NODE_FIT;
}

static inline bool is_arithmetic(const Node *node) {
    return node->kind == NODE_APPLY && (node->op <= OP_MAX || node->op == OP_NEGATE);
}

/* The power of two by which `a << 3` multiplies, `a >> 3` divides and `a & 7` takes a remainder. 0
 * for any other node. */
static inline int64_t power_of_two_in(const Node *node) {
    if (node->kind != NODE_APPLY || !operation_is_bitwise(node->op) || node->derived ||
        is_letter(node->name[0]) || child(node, 1)->number.type != OW_I64)
        return 0;
    Bits literal = child(node, 1)->number.bits;
    if (node->op >= OP_SHIFT_LEFT) return literal < 63 ? (int64_t)1 << literal : 0;
    bool is_mask = node->op == OP_BIT_AND && literal < INT64_MAX && !(literal & (literal + 1));
    return is_mask ? (int64_t)literal + 1 : 0;
}

/* Whether it makes a size of sizes. */
static inline bool is_size_operation(const Node *node) {
    return is_arithmetic(node) || power_of_two_in(node);
}

/* Whether it is a `sum`, a `mean` or a `prod`. */
static inline bool accumulates(const Node *node) {
    return node->kind == NODE_REDUCE && (node->op == OP_ADD || node->op == OP_MUL);
}

/* Whether an index says its own range, as in `i in 0..n` or `a... in A...`. */
static inline bool has_range(const Node *node) {
    return node->kind == NODE_RANGE || (node->kind == NODE_RUN && node->children.count > 0);
}

/* Whether the child's subscripts must be in range wherever the node's own must. */
static inline bool always_counts(const Node *node, int position) {
    bool is_lazy =
        node->kind == NODE_WHERE || (node->kind == NODE_APPLY && operation_is_logical(node->op));
    return !is_lazy || position == 0;
}

static inline bool may_be_index(const Node *node) {
    return node->kind == NODE_NAME || node->kind == NODE_RUN || node->kind == NODE_RANGE;
}

static inline bool lists_name(NodeList nodes, const Node *node) {
    EACH(other, nodes)
        if (same_text((*other)->name, node->name)) return true;
    return false;
}

typedef enum TypeClass { ANY_TYPE, INTEGER_TYPE, FLOAT_TYPE } TypeClass;

typedef struct TypeVariable {
    const Node *name;
    TypeClass constraint;
    ow_type fallback;
    int widens; /* for `W = wide(T)`, the position of T; else -1 */
} TypeVariable;

typedef struct Operand {
    const Node *name;
    ow_parameter_kind kind;
    ow_type type;      /* OW_AUTO if it is a type variable, or only a size */
    int type_variable; /* or -1 */
    NodeList shape;
    const Node *fallback; /* the default, a number */
} Operand;

/* A computed extent of a parameter that binds a size, as `R + 1` binds R. */
typedef struct SizeEquation {
    int parameter, item;
    const Node *unknown;
} SizeEquation;

typedef enum StatementKind {
    STATEMENT_FORMULA, /* targets[0] = value */
    STATEMENT_VIEW,    /* likewise */
    STATEMENT_CALL,    /* targets = value */
    STATEMENT_REQUIRE, /* require value, "message" */
    STATEMENT_FOR,     /* for items { body } */
    STATEMENT_WHILE,   /* while value { body } */
    STATEMENT_BREAK,   /* its value is the word, as a name */
    STATEMENT_CONTINUE,
    STATEMENT_IF,  /* if value { body } else { otherwise } */
    STATEMENT_TILE /* tile value (items) */
} StatementKind;

typedef struct Statement Statement;
typedef LIST(Statement) StatementList;

struct Statement {
    StatementKind kind;
    NodeList targets, items;
    const Node *value;
    const char *message; /* or NULL */
    StatementList body, otherwise;
    bool is_compound;       /* `t += v`, held as `t = t + v` */
    bool is_final;          /* defines a scalar or table that nothing changes later */
    bool breaks, continues; /* a loop's own body has such a statement */
    bool has_later_store;   /* a later statement in a loop around it writes the same tensor */
};

/* How the operands of a gradient go with those of its operator. The operator's parameters come
 * first. Then come the seeds, which are the gradients of its outputs, and then the results. */
typedef struct Gradient {
    const Definition *of;
    int origins[OW_MAX_OPERANDS]; /* by operand: the one of `of` that it is, or is the gradient of
                                   */
    int seed_end;                 /* a parameter past the seeds takes what a forward call saved */
} Gradient;

struct Definition {
    const Source *source;
    const Node *name;
    const char *text;
    LIST(TypeVariable) type_variables;
    LIST(Operand) operands;
    int parameter_count;
    LIST(SizeEquation) equations; /* once linked; each may use the sizes of those before it */
    StatementList statements;
    NodeList calls;  /* of operators */
    int token_count; /* once linked, with every call written out */
    int call_depth;  /* once linked: 1 if it calls nothing */

    const Gradient *gradient;   /* if it is derived from another; it then has no statements */
    const Definition *pullback; /* once linked: the gradient that its user has written, or NULL */
    const Gradient *pullback_origins;
    bool is_pullback; /* it starts with `grad`, and is no operator */
    bool saves;       /* its last result keeps costly sums for its gradient */
};

typedef LIST(Definition *) DefinitionList;

static inline bool type_is_in_class(ow_type type, TypeClass constraint) {
    if (constraint == INTEGER_TYPE) return type_is_integer(type);
    return constraint == ANY_TYPE || type_is_float(type);
}

static inline bool operand_has_memory(const Operand *operand) {
    return operand->type != OW_AUTO || operand->type_variable >= 0;
}

static inline bool operand_is_written(const Operand *operand) {
    return operand->kind == OW_PARAMETER_MUTABLE || operand->kind == OW_PARAMETER_RESULT;
}

/* The item of an operand's shape that a subscript goes with. NULL if a run may hide that, or if
 * `operand` is NULL. */
static inline const Node *declared_extent(const Operand *operand, const Node *access,
                                          const Node *subscript) {
    const Node *extent = NULL;
    if (!operand || operand->shape.count != access->children.count) return NULL;
    for (int i = 0; i < operand->shape.count; i++) {
        if (operand->shape.items[i]->kind == NODE_RUN || child(access, i)->kind == NODE_RUN)
            return NULL;
        if (child(access, i) == subscript) extent = operand->shape.items[i];
    }
    return extent;
}

/* Parses a file, and adds its operators to `definitions`. */
void parse_source(Context *context, const char *name, const char *text, size_t length,
                  DefinitionList *definitions);

/* Parses the name of an operator, or of a gradient such as grad(f, wrt = [x]). */
const Node *parse_operator_name(Context *context, const Source *source);

/* Finds what each call means, among `definitions` and then `standard`, and the mistakes that do
 * not depend on a call: unknown names, names of the wrong kind, and recursion. Returns the
 * operators among them. */
DefinitionList link_definitions(Context *context, DefinitionList definitions,
                                DefinitionList standard);

#endif
