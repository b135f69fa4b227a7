#include "rules/rules.h"

const Rule norm_rules[] = {{NULL}};
