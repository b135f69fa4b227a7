/* The shapes of a call's results, without lowering it. */
#ifndef OW_LANG_INFER_SHAPES_H
#define OW_LANG_INFER_SHAPES_H

#include "lang/lower.h"

/* How the caller joins sizes that have no hints to decide by. Each raises an error if the two
 * surely do not fit. */
typedef struct ShapeJoins {
    void *state;
    SizeList (*broadcast)(void *state, SizeList left, SizeList right);
    const Size *(*equal)(void *state, const Size *left, const Size *right, const char *what);
} ShapeJoins;

/* `shapes` has each parameter's shape, or its values if it has no memory, and gets those of the
 * results. They hold for every call that is not refused. False if they depend on an axis that is
 * not a constant. */
bool infer_result_shapes(Ir *ir, const Definition *definition, const Signature *signature,
                         ShapeJoins joins, SizeList *shapes);

#endif
