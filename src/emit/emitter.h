/* What the parts of the C printer share.
 *
 * Every value is held in whole registers, so that compilers never see a vector of an odd width: at
 * 32 lanes on AVX2, a u8 is one register and an f32 is four. A value that is the same in all lanes
 * is one register. A bool is a mask of any width. Half floats are held as u16. */
#ifndef OW_EMIT_EMITTER_H
#define OW_EMIT_EMITTER_H

#include "emit/emit.h"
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
} Known;

typedef struct Emitter {
    Ir *ir;
    Context *context;
    Text *text;
    const Kernel *kernel;
    int vector_bytes;
    SizeNamer namer;
    SizeList indices; /* in scope */
    LIST(Known) known;
    int value_count;
    const Stmt *vector; /* the vector loop around, or NULL */
    bool is_partial;    /* only the first `count` lanes exist */
    bool has_window;
    bool streams; /* some store has */
    struct Accumulator *accumulator;
} Emitter;

#define LINE(emitter, ...) text_line((emitter)->text, __VA_ARGS__)
#define FORMAT(emitter, ...) format_text((emitter)->context, __VA_ARGS__)

/* value.c */
const char *size_text(Emitter *emitter, const Size *size);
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
/* start, start + step, ... */
Value ramp(Emitter *emitter, ow_type type, const char *start, const char *step);
Value select_lanes(Emitter *emitter, Value mask, Value yes, Value no);

/* cast.c */
Value emit_cast(Emitter *emitter, Value value, ow_type type);
Value resize_mask(Emitter *emitter, Value mask, int width);

/* expression.c */
Value emit_expr(Emitter *emitter, const Expr *expr);
Value emit_operation(Emitter *emitter, Operation op, Value left, Value right);
/* Computes now what the statements need and the indices in scope already determine. */
void hoist_invariants(Emitter *emitter, Block block);

/* access.c */
const char *address_text(Emitter *emitter, const Expr *place);
/* How far a vector may read in the place's buffer. */
const char *limit_text(Emitter *emitter, const Expr *place);
/* Whether the lanes of a read are neighbours in memory, with no guard. */
bool is_dense(Emitter *emitter, const Expr *read);
/* The bytes that the vector loop fetches ahead of a place, if it does so by an outer index. */
const char *distance_ahead(Emitter *emitter, const Expr *place, const char *otherwise);
Value emit_read(Emitter *emitter, const Expr *read);
/* Whether the cast's operand can be read and widened in one step, as emit_widened_read() does. */
bool can_widen_read(Emitter *emitter, const Expr *cast);
Value emit_widened_read(Emitter *emitter, const Expr *cast);
/* Builds a value lane by lane from scalar C text, where `condition` (which may be NULL) holds. */
Value emit_lane_by_lane(Emitter *emitter, ow_type type, const char *element, const char *condition);
void emit_store(Emitter *emitter, const Stmt *store);

/* transpose.c, accumulate.c, statement.c */
void emit_transpose(Emitter *emitter, const Stmt *stmt);
void emit_interleave(Emitter *emitter, const Stmt *stmt);
void emit_reduce(Emitter *emitter, const Stmt *stmt);
void emit_accumulate(Emitter *emitter, const Stmt *stmt);
void emit_block(Emitter *emitter, Block block);

#endif
