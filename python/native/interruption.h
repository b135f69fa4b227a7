/* Ctrl-C while the library works without the GIL. */
#ifndef OW_PYTHON_INTERRUPTION_H
#define OW_PYTHON_INTERRUPTION_H

#include "errors.h"

/* These two release and take the GIL. Between them, work that may never end stops if a signal's
 * handler raises. */
void begin_long_work(void);
void end_long_work(void);
/* Must follow those. If it returns true, it has set the handler's exception. */
bool was_interrupted(void);

/* Once, as the module loads. */
void watch_for_signals(void);

#endif
