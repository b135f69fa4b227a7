/* What the parts of lower.h share. They may rely on check_definition(). */
#ifndef OW_LANG_LOWERING_H
#define OW_LANG_LOWERING_H

#include "ir/bounds.h"
#include "ir/plan.h"
#include "ir/print.h"
#include "ir/simplify.h"
#include "lang/lower.h"

/* A buffer, or a way of looking at another view. */
typedef struct View {
    ow_type type;
    SizeList shape;
    IntList segments; /* how many dimensions each item of its declaration has */
    const Buffer *buffer;
    const struct View *base;
    /* For each dimension of the base, the one here that subscripts it, or -1 for subscript 0.
     * NULL pairs the elements in row-major order instead. */
    const int *picks;
} View;

typedef struct Binding {
    const char *name;
    SizeList sizes;     /* a size or an index has one; a run has any number */
    ow_type type;       /* a type variable's; or that of the tensor that a size was taken from */
    const char *origin; /* that tensor, for messages */
    bool spans_whole;   /* an index whose range comes from the dimensions that it subscripts */
    bool is_written;
    const View *view;
} Binding;

/* The conditions under which an expression counts. */
typedef struct Path {
    const struct Path *outer;
    const Expr *condition;
    SizeList facts; /* sizes that it makes nonnegative */
} Path;

typedef struct Lowering {
    Ir *ir;
    Context *context;
    const Definition *definition;
    Program *program;
    LIST(Binding *) scope;
    SizeList indices; /* those in scope */
    const Path *path;
    bool has_written_output;
} Lowering;

#define REJECT(lowering, node, status, ...)                                                        \
    raise_at((lowering)->context, (lowering)->definition->source, (node)->position, status,        \
             __VA_ARGS__)

/* scope.c */
Binding *look_up(const Lowering *lowering, const char *name);
Binding *bind_name(Lowering *lowering, const char *name);
Binding *bind_size(Lowering *lowering, const char *name, const Size *size);
const char *quote(const Lowering *lowering, const Node *node);
const char *show_shape(const Lowering *lowering, ow_type type, SizeList shape);
ow_type named_type(const Lowering *lowering, const char *name);
/* Adds a stage that fails the call if `fails` holds wherever the indices in scope
 * go. If `after` is not NULL, the message goes on with the outcome and `after`. */
void add_check(Lowering *lowering, const Node *node, const Expr *fails, const Expr *value,
               Failure failure);

/* lower_size.c */
bool is_size(const Lowering *lowering, const Node *node);
Number limit_of(const Lowering *lowering, const Node *node);
const Size *lower_size(Lowering *lowering, const Node *node);
/* The items from `first` on, with runs spread out. */
SizeList lower_sizes(Lowering *lowering, NodeList items, int first);
/* How many sizes each of those items has. */
IntList segments_of(Lowering *lowering, NodeList items, int first);
/* Refuses a shape that no tensor can have. */
void check_shape(Lowering *lowering, const Node *node, ow_type type, SizeList shape);

/* runs.c: the number of dimensions of each item in each operand's shape. */
IntList *measure_runs(Lowering *lowering, const Buffer *const *given);

/* shapes.c: binds the type variables, the operands and the sizes in their shapes. */
void bind_operands(Lowering *lowering, const Signature *signature, const int64_t *values);

/* views.c */
View *view_of(Lowering *lowering, const Buffer *buffer);
const View *lower_view(Lowering *lowering, const Node *node);
const Expr *view_load(Lowering *lowering, const View *view, SizeList subscripts,
                      const Size *inside);
const Size *row_major_position(Ir *ir, SizeList subscripts, SizeList shape);

/* ranges.c: binds indices to the ranges that the accesses in `users` give them. */
SizeList bind_indices(Lowering *lowering, NodeList nodes, NodeList users);
void check_subscript_count(const Lowering *lowering, const Node *access, const View *view,
                           int count, bool may_have_more);

/* access.c */
const Expr *lower_access(Lowering *lowering, const Node *node);
/* Until leave_path(), what is lowered counts only where `condition` is `truth`. */
void enter_path(Lowering *lowering, const Node *node, const Expr *condition, bool truth);
void leave_path(Lowering *lowering);
/* The condition, and all those that the present expression stands under. */
const Expr *on_path(Lowering *lowering, const Expr *condition);

/* typing.c */
typedef struct Typing {
    ow_type type; /* OW_AUTO: literals, sizes and indices alone, which their place gives a type */
    bool is_real; /* such an expression is not a whole number */
} Typing;

Typing infer_type(const Lowering *lowering, const Node *node);
Typing join_types(const Lowering *lowering, const Node *node, Typing left, Typing right);
ow_type type_or_default(Typing typing);

/* lower_value.c. `type` is what infer_type() says, or else the place's. A half float may come
 * back as f32, not yet rounded. */
const Expr *lower_value(Lowering *lowering, const Node *node, ow_type type);
const Expr *lower_condition(Lowering *lowering, const Node *node);
/* As the type that arithmetic on `type` is done in. */
const Expr *lower_for_arithmetic(Lowering *lowering, const Node *node, ow_type type);

/* lower_compare.c, lower_reduce.c */
const Expr *lower_comparison(Lowering *lowering, const Node *node);
const Expr *lower_reduction(Lowering *lowering, const Node *node, ow_type type);

#endif
