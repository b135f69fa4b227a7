#ifndef OW_API_MODULE_H
#define OW_API_MODULE_H

#include "runtime/variants.h"

struct ow_operator {
    const Definition *definition;
    Variants variants;
};

struct ow_module {
    Arena arena;
    DefinitionList definitions;
    ow_operator *operators;
    int operator_count;
};

#endif
