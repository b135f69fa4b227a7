#include "rules/rules.h"

const Rule reduce_rules[] = {{NULL}};
