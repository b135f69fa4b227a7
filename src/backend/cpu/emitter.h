/* What the parts of the C printer share.
 *
 * Every value is held in whole registers, so that compilers never see a vector of an odd width: at
 * 32 lanes on AVX2, a u8 is one register and an f32 is four. A value that is the same in all lanes
 * is one register. A bool is a mask of any width. Half floats are held as u16. */
#ifndef OW_BACKEND_CPU_EMITTER_H
#define OW_BACKEND_CPU_EMITTER_H

#include "backend/cpu/emit.h"
#include "ir/print.h"
#include "ir/simplify.h"

typedef struct Value {
    ow_type type;
    int width; /* bytes in a lane */
    int parts; /* registers; 0 if it is uniform */
    int id;
} Value;

typedef struct Known {
    const Expr *expr;
    Value value;
    const char *scalar; /* instead of the value: see emit_scalar() */
} Known;

/* A picked index that differs from lane to lane. */
typedef struct LanePick {
    const Size *index;
    int parts;    /* the id of the array of its positions */
    ow_type type; /* of those */
} LanePick;

typedef struct Emitter {
    Ir *ir;
    Context *context;
    Text *text;
    Text *helpers; /* the functions that stand before the kernel */
    const Kernel *kernel;
    int vector_bytes;
    SizeNamer namer;
    SizeList indices; /* in scope */
    LIST(Known) known;
    int value_count;
    const Stmt *vector;  /* the vector loop around, or NULL */
    int lanes;           /* of its present step */
    bool is_partial;     /* only the first `count` lanes exist */
    bool is_overlapping; /* all exist, but only the last `count` are new */
    LIST(LanePick) lane_picks;
    SizeList picked;              /* all indices that the kernel picks */
    LIST(const char *) variables; /* the declarations of those in use */
    bool has_window;
    bool streams;                                  /* some store has */
    LIST(const struct Accumulator *) accumulators; /* those open */
    const Dot *dots;                               /* of the vector set */
} Emitter;

#define LINE(emitter, ...) text_line((emitter)->text, __VA_ARGS__)
#define FORMAT(emitter, ...) format_text((emitter)->context, __VA_ARGS__)

/* emit_value.c */
const char *size_text(Emitter *emitter, const Size *size);
/* A constant of up to `most` stays a literal, as the C compiler may unroll or drop a short loop. */
const char *extent_text(Emitter *emitter, const Size *extent, int most);
const char *vector_type(Value value);
/* The type of a lane, as the suffix of primitives. */
const char *lane_type(Value value);
const char *part_name(Emitter *emitter, Value value, int part);
Value new_value(Emitter *emitter, ow_type type, int width, bool is_uniform);
void define_part(Emitter *emitter, Value value, int part, const char *text);
/* Applies C text, in which #0, #1 and #2 stand for the operands, to each register. The operands
 * have one width; those not needed have the type OW_AUTO. */
Value compute(Emitter *emitter, ow_type type, const char *form, Value first, Value second,
              Value third);
Value compute1(Emitter *emitter, ow_type type, const char *form, Value operand);
Value splat(Emitter *emitter, ow_type type, const char *scalar);
Value constant(Emitter *emitter, ow_type type, Bits bits);
/* One that may become an argument: see CONSTANT_MARK. */
const char *marked_bits(Emitter *emitter, Bits bits);
/* start, start + step, ... */
Value ramp(Emitter *emitter, ow_type type, const char *start, const char *step);
/* Puts all lanes in the array partsN, and returns N. */
int spill(Emitter *emitter, Value value);
Value select_lanes(Emitter *emitter, Value mask, Value yes, Value no);

Value emit_cast(Emitter *emitter, Value value, ow_type type);
Value resize_mask(Emitter *emitter, Value mask, int width);

/* emit_expression.c */
bool varies(const Emitter *emitter, const Expr *expr);
/* What a lane adds to a read's offset, or to a size; NULL if that varies. */
const Size *lane_stride(Emitter *emitter, const Expr *node);
Value emit_expr(Emitter *emitter, const Expr *expr);
Value emit_operation(Emitter *emitter, Operation op, Value left, Value right);
/* Likewise, but it makes use of an operand that the expression has as a constant. */
Value emit_application(Emitter *emitter, const Expr *expr, Value left, Value right);
/* The C text that adds the dot of #0 and #1 to #2. */
const char *dot_form(Emitter *emitter, const Expr *dot);
/* From here to close_pick(), the pick's index has its value. */
void open_pick(Emitter *emitter, const Expr *pick);
void close_pick(Emitter *emitter, const Expr *pick);

/* emit_expression.c: a C scalar for what is the same in all lanes: an integer, 0 or 1, or a float's
 * bits. */
const char *emit_scalar(Emitter *emitter, const Expr *expr);

/* Such a loop may be empty, and its reads may then lie outside their tensors. */
static inline bool has_span(const Stmt *loop) {
    return !loop->is_endless && (loop->first || loop->end);
}

/* emit_expression.c: computes now what the loop needs, and neither its indices nor its stores can
 * change. */
void hoist_invariants(Emitter *emitter, const Stmt *loop);

/* emit_variable.c */
Value read_variable(Emitter *emitter, const Expr *read);
void store_variable(Emitter *emitter, const Expr *place, const Expr *stored);
/* The C name of a variable that holds one integer or bool. */
const char *scalar_variable(Emitter *emitter, const Buffer *variable);

/* emit_access.c */
const char *address_text(Emitter *emitter, const Expr *place);
/* How far a vector may read in the place's buffer. */
const char *limit_text(Emitter *emitter, const Expr *place);
/* Whether the lanes of a read are neighbours in memory, with no guard. */
bool is_dense(Emitter *emitter, const Expr *read);
/* The bytes that the vector loop prefetches ahead of a place, if it does so by an outer index. */
const char *distance_ahead(Emitter *emitter, const Expr *place, const char *otherwise);
Value emit_read(Emitter *emitter, const Expr *read);
/* Whether the cast's operand can be read and widened in one step, as emit_widened_read() does. */
bool can_widen_read(Emitter *emitter, const Expr *cast);
Value emit_widened_read(Emitter *emitter, const Expr *cast);
/* Builds a value lane by lane from scalar C text, where `condition` (which may be NULL) holds. */
Value emit_lane_by_lane(Emitter *emitter, ow_type type, const char *element, const char *condition);
/* Memory holds a bool as a byte, and the primitives move unsigned integers. */
static inline ow_type stored_type(ow_type type) {
    return type == OW_BOOL ? OW_U8 : type;
}

/* emit_access.c: computes all that a store, a check or an accumulation will need. */
void prepare_store(Emitter *emitter, const Stmt *stmt);
void emit_vote(Emitter *emitter, const Stmt *vote);
/* A store or a check. */
void emit_store(Emitter *emitter, const Stmt *stmt);

/* emit_shuffle.c: the C text for one register of elements that lie `step` apart, for 2 to 8. */
const char *load_strided(Emitter *emitter, const char *address, int width, int step);
/* A value with `count` times the lanes, in which the channels take turns. */
Value interleave_values(Emitter *emitter, const Value *channels, int count);

/* emit_product.c, emit_transpose.c, emit_accumulate.c */
void emit_product(Emitter *emitter, const Stmt *stmt);
void emit_transpose(Emitter *emitter, const Stmt *stmt);
void emit_interleave(Emitter *emitter, const Stmt *stmt);
void emit_reduce(Emitter *emitter, const Stmt *stmt);
/* Computes what the accumulator really takes: the value, its factors, or the mask that it counts.
 */
void prepare_accumulation(Emitter *emitter, const Stmt *stmt);
/* The identity of `op` in the lanes that do not exist, or have been counted. */
Value blank_other_lanes(Emitter *emitter, Value value, Operation op, int width);
void emit_accumulate(Emitter *emitter, const Stmt *stmt);
void emit_carry(Emitter *emitter, const Stmt *stmt);
/* emit_statement.c */
void emit_block(Emitter *emitter, Block block);

#endif
