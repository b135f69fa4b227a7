#ifndef OW_LANG_DERIVED_H
#define OW_LANG_DERIVED_H

#include "ir/expr.h"

/* `popcount` of an integer, in its own type. */
const Expr *count_ones(Ir *ir, const Expr *value);

#endif
