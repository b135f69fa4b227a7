#ifndef OW_CALL_MODULE_H
#define OW_CALL_MODULE_H

#include "base/embedded.h"
#include "compile/variants.h"

struct ow_operator {
    const Definition *definition;
    Variants variants;
    /* The operators that have been derived from this one, as a list. Each owns an arena. */
    ow_operator *_Atomic derived, *sibling;
    Arena arena;
};

struct ow_module {
    Arena arena;
    DefinitionList definitions;
    ow_operator *operators;
    int operator_count;
};

/* One more kind of argument, for models: a tensor of half floats that is only read, and that the
 * operator takes for f32. */
#define ARGUMENT_WIDENED ((ow_argument_kind)0x100)

static inline bool has_tensor(ow_argument argument) {
    return argument.kind == OW_ARGUMENT_TENSOR || argument.kind == ARGUMENT_WIDENED;
}

/* The operators of the files, which `*place` keeps for the life of the process. */
ow_status open_embedded_module(const EmbeddedFile *files, ow_module *_Atomic *place,
                               ow_module **module, ow_error *error);

/* gradient.c */
/* For a name such as "grad(norm)". */
ow_status find_gradient(ow_module *module, const char *name, ow_operator **op, ow_error *error);
void free_operator(ow_operator *op);

/* call.c: ow_call() on the evaluator, with host tensors and every result given. With a budget of
 * operations, it stops when that is spent, and the results are unspecified. */
ow_status evaluate_call(ow_operator *op, const ow_argument *arguments, int argument_count,
                        int64_t *budget, ow_error *error);

/* call.c: ow_call() on the host, with every result given. Where that would need the evaluator, or a
 * cache that it cannot write, this sets `lacks_kernels` and does nothing else. */
ow_status call_if_compiled(ow_operator *op, const ow_argument *arguments, int argument_count,
                           bool *lacks_kernels, ow_error *error);

/* call.c: the types of a call whose tensors need have no data. */
ow_status choose_signature(const ow_operator *op, const ow_argument *arguments, int argument_count,
                           Signature *signature, ow_error *error);

/* call.c: what explaining an operator and a model share. */
bool is_source_form(const char *form);
/* Source is for the kind of device that it names. The other forms are for `device`. */
Target explained_target(const char *form, ow_device device, Target processor);
/* A copy that is to be freed with free(). */
void hand_over_text(Context *context, const char *text, char **copy);

#endif
