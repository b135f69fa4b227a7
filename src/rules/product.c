#include "rules/rules.h"

const Rule product_rules[] = {{NULL}};
