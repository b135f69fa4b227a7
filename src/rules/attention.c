#include "rules/rules.h"

const Rule attention_rules[] = {{NULL}};
