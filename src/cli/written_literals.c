#include "cli/written_literals.h"

#include "cli/literal.h"

#include <stdlib.h>

/* Enough for every combination of types of four literals. */
enum { MOST_TRIALS = 40000 };

static const ow_type other_types[] = {OW_F32, OW_F64, OW_I64, OW_I32,  OW_I16, OW_I8,  OW_U64,
                                      OW_U32, OW_U16, OW_U8,  OW_BF16, OW_F16, OW_BOOL};

typedef struct Search {
    Invocation *invocation;
    int count, trials;
    int positions[MOST_BINDINGS];   /* of the literals among the arguments */
    ow_tensor views[MOST_BINDINGS]; /* stand in for them, without data */
} Search;

static ow_type natural_type(const ow_tensor *literal) {
    return literal->type == OW_F64 ? OW_F32 : literal->type;
}

static bool types_are_accepted(Search *search) {
    const Invocation *invocation = search->invocation;
    char *text = NULL;
    ow_status status =
        ow_explain(invocation->op, invocation->arguments, invocation->count, "stages", &text, NULL);
    free(text);
    search->trials++;
    return status != OW_ERR_TYPE;
}

/* Tries types for the literals from `first` on, until the operator accepts them all. */
static bool find_types(Search *search, int first) {
    if (first == search->count) return types_are_accepted(search);
    const ow_tensor *literal = &search->invocation->tensors[search->positions[first]];
    for (int i = -1; i < COUNT_OF(other_types) && search->trials < MOST_TRIALS; i++) {
        ow_type type = i < 0 ? natural_type(literal) : other_types[i];
        if (!literal_fits(literal, type)) continue;
        search->views[first] = ow_tensor_view(NULL, type, literal->rank, literal->shape);
        if (find_types(search, first + 1)) return true;
    }
    return false;
}

ow_status type_written_literals(Invocation *invocation, ow_error *error) {
    Search search = {.invocation = invocation};
    for (int i = 0; i < invocation->count; i++) {
        ow_argument *argument = &invocation->arguments[i];
        if (argument->kind != OW_ARGUMENT_LITERAL || !is_written(invocation->op, argument->name))
            continue;
        *argument = ow_arg_tensor(argument->name, &search.views[search.count]);
        search.positions[search.count++] = i;
    }
    /* If no types will do, the call itself says what is wrong with the natural ones. */
    bool found = search.count > 0 && find_types(&search, 0);
    for (int i = 0; i < search.count; i++) {
        ow_tensor *literal = &invocation->tensors[search.positions[i]];
        invocation->arguments[search.positions[i]].as.tensor = literal;
        TRY(convert_literal(literal, found ? search.views[i].type : natural_type(literal), error));
    }
    return OW_OK;
}
