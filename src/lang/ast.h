/* Operators as they were written. */
#ifndef OW_LANG_AST_H
#define OW_LANG_AST_H

#include "ir/operation.h"
#include "lang/source.h"

enum { MOST_TYPE_VARIABLES = 16 };

typedef enum NodeKind {
    NODE_NUMBER,
    NODE_NAME,
    NODE_RUN,    /* name... */
    NODE_RANGE,  /* name in children[0]..children[1] */
    NODE_APPLY,  /* an operator, or one of min, max, abs and sqrt */
    NODE_ACCESS, /* name[children] */
    NODE_CAST,   /* name(children[0]) */
    NODE_WHERE,
    NODE_REDUCE, /* op(indices: children[0]) */
    NODE_LOCATE, /* argmin or argmax, likewise */
    NODE_COUNT,
    NODE_HIGHEST,
    NODE_LOWEST,
    NODE_FIT, /* views come last */
    NODE_RESHAPE,
    NODE_BROADCAST,
    NODE_TRANSPOSE
} NodeKind;

typedef struct Node Node;
typedef LIST(const Node *) NodeList;

struct Node {
    NodeKind kind;
    int position;   /* for the caret */
    int start, end; /* of its whole text */
    int depth;
    const char *name;
    Number number;
    Operation op;
    bool swapped; /* a > b is held as b < a */
    NodeList children, indices;
    const Node *pin; /* in a shape: the axis after '@' */
};

static inline const Node *child(const Node *node, int position) {
    return node->children.items[position];
}

static inline bool is_view(const Node *node) {
    return node->kind >= NODE_FIT;
}

typedef enum TypeClass { ANY_TYPE, INTEGER_TYPE, FLOAT_TYPE } TypeClass;

typedef struct TypeVariable {
    const Node *name;
    TypeClass constraint;
    ow_type fallback;
} TypeVariable;

typedef struct Operand {
    const Node *name;
    ow_parameter_kind kind;
    ow_type type;      /* OW_AUTO if it is a type variable, or only a size */
    int type_variable; /* or -1 */
    NodeList shape;
    const Node *fallback; /* the default, a number */
} Operand;

typedef struct Statement {
    const Node *target; /* a name or an access; NULL in a `require` */
    const Node *value;
    const char *message; /* of a `require`, or NULL */
} Statement;

typedef struct Definition {
    const Source *source;
    const Node *name;
    const char *text;
    LIST(TypeVariable) type_variables;
    LIST(Operand) operands;
    int parameter_count;
    LIST(Statement) statements;
} Definition;

typedef LIST(const Definition *) DefinitionList;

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

/* Parses and checks a file, and adds its operators to `definitions`. */
void parse_source(Context *context, const char *name, const char *text, size_t length,
                  DefinitionList *definitions);

/* Finds the mistakes that do not depend on a call: unknown names, and names of the wrong kind. */
void check_definition(Context *context, const Definition *definition);

#endif
