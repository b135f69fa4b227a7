#include "rules/rules.h"

const Rule resize_rules[] = {{NULL}};
