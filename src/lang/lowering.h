/* What the parts of lower.h share. They may rely on link_definitions(). */
#ifndef OW_LANG_LOWERING_H
#define OW_LANG_LOWERING_H

#include "ir/bounds.h"
#include "ir/plan.h"
#include "ir/print.h"
#include "ir/simplify.h"
#include "lang/lower.h"
#include "lang/names.h"

/* The conditions under which an expression or a statement counts. */
typedef struct Path {
    const struct Path *outer;
    const Expr *condition;
    const Expr *whole; /* with those of the outer paths */
    SizeList facts;    /* sizes that the condition makes nonnegative */
} Path;

typedef struct Lowering Lowering;

/* A part of a formula that the default types would change: a `/` of whole numbers, which i64
 * floors, or a literal that f32 rounds. */
typedef struct Loss {
    const Node *node; /* NULL for none */
    const Lowering *owner;
} Loss;

typedef struct Typing {
    ow_type type;   /* OW_AUTO: literals, sizes and indices alone, which their place gives a type */
    bool is_real;   /* such an expression is not a whole number */
    bool needs_u64; /* it has a literal that i64 cannot hold */
    bool is_default; /* it has a name that is i64 or f32 only for want of another type */
    bool subtracts;  /* so it may be negative, even if its type is unsigned */
    Loss loss;       /* none once a declared type or a cast has taken part */
} Typing;

/* A buffer, and where it came to be. */
typedef struct Storage {
    const Buffer *buffer;
    StageList *home;
    const Path *path;
    bool is_unwritten; /* it stands for zeros, but no stage has put them there */
    bool has_gaps;     /* no one store has computed all of it */
    ExprList stores;   /* the targets of those that may have computed a part */
    int loop_count;    /* of the loops around its home */
    bool is_default;   /* as in the Typing of what has been written to it */
    Loss loss;
} Storage;

/* A storage, or a way of looking at another view. */
typedef struct View {
    ow_type type;
    SizeList shape;
    IntList segments; /* how many dimensions each item of its declaration has */
    Storage *storage;
    const struct View *base;
    /* For each dimension of the base, the one here that subscripts it, or -1 for subscript 0.
     * NULL pairs the elements in row-major order instead. */
    const int *axes;
    int depth;                     /* of bases */
    const struct Formula *formula; /* with no base: if not NULL, how it lies in its storage */
} View;

/* A scalar or a table that reads no data, has no type of its own and never changes. */
typedef struct Constant {
    const Node *value;
    Typing typing;
    Names *scope;        /* of the names in its value */
    int parts;           /* of its value, with other constants written out */
    const View **copies; /* of a table, by type; NULL for a scalar */
} Constant;

typedef struct Binding {
    SizeList sizes;     /* a size or an index has one; a run has any number */
    ow_type type;       /* a type variable's; or that of the tensor that a size was taken from */
    const char *origin; /* that tensor, for messages */
    bool spans_whole;   /* an index whose range comes from the dimensions that it subscripts */
    const Expr *value;  /* the i64 that the index of a range from data stands for */
    const View *view;   /* a scalar that names a size has both */
    const Constant *constant; /* its view then holds it in its default type */
    bool is_computed; /* a tensor defined by arithmetic, which a wider type might have changed */
} Binding;

typedef struct Recurrence Recurrence;
typedef struct Exits Exits;

/* A reduction that has been computed before the range from data that it stands in. */
typedef struct Hoisted {
    const Node *node;
    const Expr *value;
} Hoisted;

/* What an operator shares with those that it calls. */
typedef struct Output {
    StageList checks;                      /* waiting for the statement that they guard */
    int statement_number, statement_count; /* the present one's, and the highest so far */
    Table seen;                            /* the checks and picks of each statement */
    bool has_written_operand;
    const Node *looped_require; /* one on elements within the present loops, and its operator */
    const Lowering *require_owner;
    Table tile_limits;
} Output;

/* One for the operator, and one for each call within it. */
struct Lowering {
    Ir *ir;
    Context *context;
    const Definition *definition;
    Program *program;
    Output *output;
    Names *scope;
    const Lowering *caller;
    const Node *call;   /* in the caller */
    StageList *stages;  /* where new ones go */
    SizeList indices;   /* those in scope */
    int loop_count;     /* how many of them, from the first, belong to loops */
    int nesting;        /* of blocks and calls */
    int endless_depth;  /* of the loops that only a vote ends */
    int gradient_depth; /* how many times the present statements are going to be differentiated */
    Exits *exits;       /* of the innermost loop */
    LIST(Hoisted) hoisted;
    const Path *path;
    bool in_range;   /* whose ends may read a longer tensor, as with `start[r]..start[r + 1]` */
    bool in_sum;     /* or in a `prod` */
    bool in_table;   /* where constants are written out, so that it has no loads */
    Table quotients; /* see note_quotient() */
    Recurrence *recurrence; /* while a formula that may be one is lowered */
};

/* scope.c */
typedef struct Mark {
    int names, indices;
    const Path *path;
} Mark;

/* Raises an error at a node, and names the calls that led there. */
PRINTF_LIKE(4)
_Noreturn void reject(const Lowering *lowering, const Node *node, ow_status status,
                      const char *format, ...);
Binding *look_up(const Lowering *lowering, const char *name);
Binding *bind_name(Lowering *lowering, const char *name);
Binding *bind_size(Lowering *lowering, const char *name, const Size *size);
/* Leaving drops the names, indices and conditions that came after the mark. */
Mark enter_scope(Lowering *lowering, const Node *node);
void leave_scope(Lowering *lowering, Mark mark);
const char *quote(const Lowering *lowering, const Node *node);
const char *show_shape(const Lowering *lowering, ow_type type, SizeList shape);
ow_type named_type(const Lowering *lowering, const char *name);
/* Fails the call if `fails` holds anywhere on the present path. If `after` is not NULL, the
 * message goes on with the value and `after`. */
void add_check(Lowering *lowering, const Node *node, const Expr *fails, const Expr *value,
               Failure failure);
/* A place to keep something about a pair of nodes until the statement ends. */
const void **statement_slot(Lowering *lowering, const void *first, const void *second);
/* Adds the waiting checks to the stages. */
void end_statement(Lowering *lowering);

/* paths.c */
/* Until the path is put back, what is lowered counts only where `condition` is `truth`. */
void enter_path(Lowering *lowering, const Node *node, const Expr *condition, bool truth);
/* Likewise, where `from <= to`. */
void enter_bound(Lowering *lowering, const Size *from, const Size *to, SizeList facts);
/* Likewise, for a condition that implies the present path. */
void enter_whole_path(Lowering *lowering, const Expr *condition);
void leave_path(Lowering *lowering);
/* The conditions entered since the path was `outer`, as one. */
const Expr *path_since(const Lowering *lowering, const Path *outer);
/* Whether the path makes the size nonnegative. */
bool follows_from_path(Lowering *lowering, const Size *goal);
/* Whether a condition is on sizes alone, so that decide() takes it. */
bool is_about_sizes(Lowering *lowering, const Node *node);
/* Leaves guards, and writes the condition out with its values as far as it gets. */
bool decide(Lowering *lowering, const Node *node, Text *shown);

/* lower_size.c */
bool is_size(const Lowering *lowering, const Node *node);
Number limit_of(const Lowering *lowering, const Node *node);
const Size *lower_size(Lowering *lowering, const Node *node);
/* Whether the node is a size that is known to stay within 64 bits. */
bool is_exact_size(Lowering *lowering, const Node *node);
/* The items from `first` on, with runs spread out. */
SizeList lower_sizes(Lowering *lowering, NodeList items, int first);
/* How many sizes each of those items has. */
IntList segments_of(Lowering *lowering, NodeList items, int first);
/* Whether the size, written out, has at most so many parts. Names let it double with each line. */
bool size_is_within(const Size *size, int parts);
void check_size_length(Lowering *lowering, const Node *node, const Size *size);
/* Refuses a shape that no tensor can have. */
void check_shape(Lowering *lowering, const Node *node, ow_type type, SizeList shape);

/* shapes.c */
/* Binds the tensor and scalar parameters, and the sizes in their shapes. */
void bind_parameters(Lowering *lowering, const View *const *given);
/* `output` is the tensor that is to take the result, or NULL. */
SizeList result_shape(Lowering *lowering, const Operand *result, ow_type type, const View *output);
void bind_result(Lowering *lowering, const Operand *result, const View *view);

/* operands.c: binds the type variables and the operands of the outermost operator. */
void bind_operands(Lowering *lowering, const Signature *signature, const int64_t *values);

/* views.c */
View *view_of(Lowering *lowering, const Buffer *buffer, bool is_unwritten);
View *new_view(Lowering *lowering, const View *base, SizeList shape, const int *axes);
const View *lower_view(Lowering *lowering, const Node *node);
const Expr *view_load(Lowering *lowering, const View *view, SizeList subscripts,
                      const Size *inside);
const Size *row_major_position(Ir *ir, SizeList subscripts, SizeList shape);

/* ranges.c */
/* A range from data that is to be a loop of its own. It is the first of the items, which are the
 * ranges that have yet to be bound. Its ends and its step are i64. */
typedef struct DataRange {
    NodeList items;
    const Expr *start, *end, *step;
} DataRange;

/* Binds indices to their own ranges, or to those that the accesses in `users` give, up to the first
 * range that is such a loop. If there is none, `rest` gets no items. */
SizeList bind_indices(Lowering *lowering, NodeList nodes, NodeList users, DataRange *rest);
/* What all values of a range that has been bound are below; NULL if that is not known. */
const Size *range_limit(Lowering *lowering, const Node *range);
void check_step_count(Lowering *lowering, const Node *node);
void check_subscript_count(const Lowering *lowering, const Node *access, const View *view,
                           int count, bool may_have_more);

/* access.c */
typedef struct Access {
    const View *view;
    SizeList subscripts;
    const Size *inside; /* negative where a subscript without data is out of range; or NULL */
    SizeList picked;    /* the subscripts that depend on data, and their values */
    ExprList positions;
    const Expr *in_range; /* where the path does not see to it already; NULL for everywhere */
    bool is_void;         /* no element is ever reached */
} Access;

/* Proves, guards or checks each subscript. */
Access lower_access(Lowering *lowering, const Node *node);
const Expr *with_picks(Lowering *lowering, const Access *access, const Expr *load);
/* `type` matters only to a table. */
const Expr *lower_load(Lowering *lowering, const Node *node, ow_type type);

/* lower.c */
View *new_tensor(Lowering *lowering, const char *name, ow_type type, SizeList shape);
/* Before a read, and at the end: stores the zeros that an unwritten storage stands for. */
void settle(Lowering *lowering, Storage *storage);
void copy_view(Lowering *lowering, const View *target, const View *source);
const View *store_scalar(Lowering *lowering, const char *name, ow_type type, const Expr *value);

/* typing.c */
Typing infer_type(const Lowering *lowering, const Node *node);
Typing join_types(const Lowering *lowering, const Node *node, Typing left, Typing right);
/* `a ** 3`, where a has that type. */
bool is_integer_power(const Node *node, ow_type type);
ow_type type_or_default(Typing typing);
bool is_whole(Typing typing);
/* Of two integer types. */
bool holds_all_of(ow_type wide, ow_type narrow);
/* The narrowest integer type that holds all of two others; i64 if there is none. */
ow_type integer_holding(ow_type left, ow_type right);
/* That of an element of the view. */
Typing view_typing(const View *view);

/* ambiguity.c: text that could mean two numbers. */
/* Whether it is a `/`, other than one of two literals that leaves no remainder. */
bool may_have_fraction(const Node *node);
/* Refuses to convert a value to `type` if its default type has lost what `type` would keep. */
void check_loss(const Lowering *lowering, const Node *use, Typing typing, ow_type type);
/* Refuses a `/` of whole numbers if the operator has it in both an integer and a float place. */
void note_quotient(Lowering *lowering, const Node *node, ow_type type);

/* constants.c */
/* NULL if the value reads data, or has a type of its own. */
const Constant *as_constant(Lowering *lowering, const Node *value);
/* Its value, as if that were written at `use`. */
const Expr *expand_constant(Lowering *lowering, const Node *use, ow_type type);

/* tables.c */
void lower_table(Lowering *lowering, const Statement *statement);
/* Whether the name or the access is of a table that is a constant. */
bool is_constant_table(const Lowering *lowering, const Node *node);
/* Such a table, with its entries as if they were written in a place of this type. */
const View *table_as(Lowering *lowering, const Node *use, ow_type type);
/* The entry that an access reads, if that can be had as a size; else NULL. */
const Size *table_entry_as_size(const Lowering *lowering, const Node *access);

/* strides.c: the indices of a formula's target. */
SizeList bind_domain(Lowering *lowering, const Node *target, const Node *value, DataRange *rest);
/* Refuses a formula of which two points would store to one element. */
void check_distinct(Lowering *lowering, const Node *target, SizeList domain, const Access *access);

/* derived.c: of operands that have one type, which is not a half float. */
const Expr *apply_derived(const Lowering *lowering, Derived function, const Expr *const *operands);

/* scalar_call.c */
const Expr *lower_scalar_call(Lowering *lowering, const Node *call);

/* cast_advice.c: what to write instead, for messages. */
/* Whether the node can be computed in a wider type, from operands of that type. */
bool computes_in(const Lowering *lowering, const Node *node, ow_type type);
/* The value as `type`, and what that may lose. */
const char *advise_cast(const Lowering *lowering, const Node *value, ow_type type);
/* The operation with its operands as `type`. */
const char *advise_operands(const Lowering *lowering, const Node *node, ow_type type);

/* recurrence.c */
/* Lowers the value of a formula, and checks that it reads no element too early. */
const Expr *lower_stored_value(Lowering *lowering, const Statement *statement, SizeList domain,
                               const Access *target);
void note_read(Lowering *lowering, const Node *node, const Access *access, const Expr *load);

/* lower_value.c. `type` is what infer_type() says, or else the place's. A half float may come
 * back as f32, not yet rounded, and inside a sum a narrow integer may come back wider. */
const Expr *lower_value(Lowering *lowering, const Node *node, ow_type type);
const Expr *lower_condition(Lowering *lowering, const Node *node);

/* Whether arithmetic on the type is widened here, so that it never wraps. */
bool is_widened(const Lowering *lowering, ow_type type);

/* lower.c */
Lowering start_lowering(Program *program, const Definition *definition);
/* The statements of the operator, whose operands are bound. */
void lower_body(Lowering *lowering);
/* Likewise, whatever gradient it has. */
void lower_as_written(Lowering *lowering);

/* sorting.c: `nth` or `argnth`. */
const Expr *lower_sorting(Lowering *lowering, const Node *node, ow_type type);

void lower_statements(Lowering *lowering, StatementList block);

/* control.c */
/* Loops whose stages are being added, and the list that they will join. */
typedef struct Loops {
    SizeList indices;
    StageList *outer;
} Loops;

/* The loop over a range from data, in those over its rows, and what they have put aside. */
typedef struct RangeLoop {
    Mark mark;
    SizeList indices;
    StageList *stages;
    int hoisted_count;
    Recurrence *recurrence;
    Loops rows, iterations;
    const Expr *counter;
} RangeLoop;

void lower_for(Lowering *lowering, const Statement *loop);
void lower_while(Lowering *lowering, const Statement *statement);
/* `break` or `continue`. */
void lower_exit(Lowering *lowering, const Statement *statement);
/* Until it is closed, stages go into a loop over the range, which `formula` is to be lowered in. */
RangeLoop open_range(Lowering *lowering, DataRange range, const Node *formula, Vote vote);
void close_range(Lowering *lowering, RangeLoop loop);
/* Closes it, and returns the reduction of the term over it. */
const Expr *close_reduction(Lowering *lowering, RangeLoop loop, Operation op, const Expr *term);
/* How many values the range has. It may be negative, and is highest(i64) if they are too many. */
const Expr *range_length(Lowering *lowering, DataRange range);

/* lower_gradient.c: each takes the place of an operator's statements. */
void lower_gradient(Lowering *lowering);
/* Of an operator that is going to be differentiated, and has a gradient of its user's. */
void lower_with_pullback(Lowering *lowering);

/* lower_tile.c */
void lower_tile(Lowering *lowering, const Statement *statement);

/* lower_call.c */
/* For an operator that is written out in the place of `call`. Nothing is bound in it yet. */
Lowering *start_callee(const Lowering *caller, const Node *call, const Definition *definition);
void lower_call_statement(Lowering *lowering, const Statement *statement);
/* The tensor that an argument names; NULL if it is anything else. */
const View *named_tensor(const Lowering *lowering, const Node *argument);
/* Of an operator with one result. */
const View *lower_call(Lowering *lowering, const Node *call);

/* typing.c: the type of each operand. `given` has the whole tensors among them, outputs too. */
const ow_type *bind_call_types(Lowering *caller, Lowering *callee, const View *const *given);

#endif
