/* The functions that are part of the language. */
#ifndef OW_LANG_FUNCTIONS_H
#define OW_LANG_FUNCTIONS_H

#include "lang/advice.h"
#include "lang/ast.h"

/* Gives `name(arguments)` its kind. What fits no function is taken for a call of an operator. */
void identify_function(Node *call, bool names_type);

/* Why the function of this name, or the cast, does not take these arguments. NULL if there is no
 * such function. */
const char *misuse_of_function(Context *context, const Node *call, bool names_type);

void consider_functions(Suggestion *suggestion);

#endif
