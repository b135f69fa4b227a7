/* What the parts of check_definition() share. */
#ifndef OW_LANG_CHECKER_H
#define OW_LANG_CHECKER_H

#include "lang/functions.h"
#include "lang/names.h"

typedef enum NameKind { NAME_SIZE, NAME_RUN, NAME_TYPE, NAME_TENSOR } NameKind;

typedef struct Name {
    NameKind kind;
    bool is_index; /* or a scalar defined from one */
    bool is_writable, is_view, is_scalar;
    bool is_unwritten;       /* a result, so far */
    bool is_size;            /* a scalar defined from sizes and indices, and so far unchanged */
    const Operand *operand;  /* or NULL */
    Statement *last_formula; /* the latest one that wrote it, or NULL */
    int last_nest;           /* the `nest` of that one */
} Name;

typedef struct Checker {
    Context *context;
    Definition *definition;
    Names *operators, *names;
    Names *past;     /* every name so far, in scope or not */
    Table tiles;     /* the limits on each literal dimension */
    Statement *loop; /* the innermost around, or NULL */
    int loop_depth, block_depth;
    int nest;                 /* counts the outermost loops so far */
    const Statement *formula; /* the one whose value is being checked, or NULL */
} Checker;

#define REFUSE(checker, node, ...)                                                                 \
    raise_at((checker)->context, (checker)->definition->source, (node)->position, OW_ERR_SYNTAX,   \
             __VA_ARGS__)

/* Finds the mistakes that do not depend on a call, and completes the calls and statements. */
void check_definition(Context *context, Definition *definition, Names *operators);

/* check.c */
Name *find_name(Checker *checker, const Node *node);
Name *declare_name(Checker *checker, const Node *node, NameKind kind);
Name *expect_name(Checker *checker, const Node *node, NameKind kind);
/* A tensor that is about to be read. */
Name *expect_readable(Checker *checker, const Node *node);
/* A tensor that is about to be written. */
Name *expect_writable(Checker *checker, const Node *node);
const char *text_of(const Checker *checker, const Node *node);

/* check_expression.c */
/* Whether check_extent() or a range would take it. Sets `*varies` if it depends on an index. */
bool looks_like_size(Checker *checker, const Node *node, bool *varies);
void check_extent(Checker *checker, const Node *node);
/* The items from `first` on, which may be runs. */
void check_extents(Checker *checker, NodeList items, int first);
void declare_indices(Checker *checker, NodeList indices);
void check_subscript(Checker *checker, const Node *access, const Node *item);
void check_value(Checker *checker, const Node *node);
/* A list of values, or of lists that are alike. */
void check_table(Checker *checker, const Node *list);
void check_view(Checker *checker, const Node *node);

/* check_expression.c */
/* Whether a node that stands for a whole tensor is a call of an operator. */
bool means_call(Checker *checker, const Node *node);
/* Checks the arguments, and that the operator has so many results. */
const Definition *check_call(Checker *checker, const Node *node, int result_count);

#endif
