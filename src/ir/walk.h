/* One walk over many expressions, in a time that follows the number of their nodes. */
#ifndef OW_IR_WALK_H
#define OW_IR_WALK_H

#include "ir/expr.h"

/* As expr_collect() for each root in turn, which would go through the list each time. */
ExprList exprs_nodes(Ir *ir, ExprList roots);

#endif
