/* The operators of a module as a whole. Calls are written out when an operator is compiled, so
 * what that would come to is measured here, before any of it is made. */
#include "lang/checker.h"
#include "lang/gradient.h"

enum { MOST_CALL_DEPTH = 64 };

/* An operator, and the calls that led to it. */
typedef struct Chain {
    Definition *definition;
    const struct Chain *caller;
    int length;
} Chain;

#define REFUSE_CALL(context, chain, call, ...)                                                     \
    raise_at(context, (chain)->definition->source, (call)->position, OW_ERR_SYNTAX, __VA_ARGS__)

static void refuse_recursion(Context *context, const Chain *chain, const Node *call) {
    const Chain *start = chain;
    while (start && start->definition != written_operator(call->callee->definition))
        start = start->caller;
    if (!start) return;
    const char *cycle = call->name;
    for (const Chain *link = chain; link != start->caller; link = link->caller)
        cycle = format_text(context, "%.60s -> %s", link->definition->name->name, cycle);
    REFUSE_CALL(context, chain, call, "an operator cannot call itself (%.600s); use a 'for' loop",
                cycle);
}

static void measure(Context *context, Names *operators, const Chain *chain) {
    Definition *definition = chain->definition;
    int depth = 1;
    EACH(call, definition->calls) {
        const Definition *called = (*call)->callee->definition;
        Definition *callee = names_find(operators, written_operator(called)->name->name);
        refuse_recursion(context, chain, *call);
        if (!callee->call_depth && chain->length < MOST_CALL_DEPTH)
            measure(context, operators, &(Chain){callee, chain, chain->length + 1});
        if (!callee->call_depth || callee->call_depth == MOST_CALL_DEPTH)
            REFUSE_CALL(context, chain, *call, "operators may call one another at most %d deep",
                        MOST_CALL_DEPTH);
        if (callee->call_depth >= depth) depth = callee->call_depth + 1;
        definition->token_count += tokens_written_out(called);
        if (definition->token_count > MOST_TOKENS)
            REFUSE_CALL(context, chain, *call,
                        "with its calls written out, %s is too long: an operator has at most %d "
                        "names, numbers and marks",
                        definition->name->name, MOST_TOKENS);
    }
    definition->call_depth = depth;
}

DefinitionList link_definitions(Context *context, DefinitionList definitions,
                                DefinitionList standard) {
    Names *operators = names_new(context);
    DefinitionList own = {0};
    EACH(definition, definitions) {
        const Node *title = (*definition)->name;
        if ((*definition)->is_pullback) continue;
        if (names_find(operators, title->name))
            raise_at(context, (*definition)->source, title->position, OW_ERR_SYNTAX,
                     "%s is defined twice", title->name);
        names_add(operators, title->name, *definition);
        PUSH(context, own, *definition);
    }
    EACH(definition, definitions)
        if ((*definition)->is_pullback)
            attach_pullback(context, *definition, names_find(operators, (*definition)->name->name));
    EACH(definition, standard)
        if (!names_find(operators, (*definition)->name->name))
            names_add(operators, (*definition)->name->name, *definition);
    EACH(definition, definitions) check_definition(context, *definition, operators);
    EACH(definition, definitions)
        if (!(*definition)->call_depth) measure(context, operators, &(Chain){*definition, NULL, 1});
    EACH(definition, definitions)
        EACH(call, (*definition)->calls)
            if ((*call)->gradient) check_differentiable(context, (*call)->callee->definition);
    return own;
}
