#include "rules/rules.h"

const Rule pool_rules[] = {{NULL}};
