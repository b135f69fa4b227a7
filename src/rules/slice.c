#include "rules/rules.h"

const Rule slice_rules[] = {{NULL}};
