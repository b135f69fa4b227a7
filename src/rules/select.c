#include "rules/rules.h"

const Rule select_rules[] = {{NULL}};
