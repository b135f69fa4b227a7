#include "rules/rules.h"

void follow_elements(Trace *trace) {
    (void)trace;
}
