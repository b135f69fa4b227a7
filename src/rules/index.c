#include "rules/rules.h"

const Rule index_rules[] = {{NULL}};
