#include "rules/rules.h"

const Rule convolution_rules[] = {{NULL}};
