/* Gradients, as far as they are known before a call: their signatures, and whether they exist. */
#ifndef OW_LANG_GRADIENT_H
#define OW_LANG_GRADIENT_H

#include "lang/ast.h"
#include "lang/names.h"

/* Sets of parameters are bits, by position. */

/* The parameters with those names, or the usual ones if there are none. */
uint32_t choose_wrt(Context *context, const Definition *of, const char *const *names, int count);
/* Likewise for `call`, which is grad(f, wrt = [...]). Returns its first argument. */
const Node *read_gradient_name(Context *context, const Source *source, const Node *call,
                               const char ***names, int *count);

/* If it `resumes`, its last parameter takes the last result of saving_definition(). */
Definition *gradient_definition(Context *context, const Definition *of, uint32_t wrt, bool resumes);
Definition *saving_definition(Context *context, const Definition *of);

/* The operator or the gradient that a name stands for. */
const Definition *definition_named(Context *context, const Source *source, const Node *name,
                                   Names *operators);

/* Checks a gradient that a user has written against its operator, which may be NULL. */
void attach_pullback(Context *context, const Definition *pullback, Definition *of);

/* differentiable.c: refuses a gradient that would lose a part. Its operator must be linked. */
void check_differentiable(Context *context, const Definition *gradient);
/* Whether the operator has a gradient of its own that only stores zeros. */
bool detaches(const Definition *definition);
/* As bits: the operands whose last values may have a gradient for the parameters in `wrt`. */
uint32_t varied_operands(Context *context, const Definition *definition, uint32_t wrt);

/* A gradient's seeds follow parameters with defaults. So where its `unnamed` arguments are too few
 * for all, they pass over some of those. */
uint32_t skipped_parameters(const Definition *definition, int unnamed, uint32_t named);
/* 0 if it has no such operand. */
uint32_t operand_bit_named(const Definition *definition, const char *name);

/* Whether its type is a float, or is a variable that may stand for one. */
bool may_be_float(const Definition *definition, const Operand *operand);

/* The operator with statements that it is derived from, or itself. */
const Definition *written_operator(const Definition *definition);
/* An estimate, which stops a little past MOST_TOKENS. */
int tokens_written_out(const Definition *definition);

#endif
