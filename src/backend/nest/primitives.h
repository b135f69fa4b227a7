/* The small functions that kernels are written with. */
#ifndef OW_BACKEND_NEST_PRIMITIVES_H
#define OW_BACKEND_NEST_PRIMITIVES_H

#include "base/text.h"

/* The definitions that `functions` needs. NULL ends the names of the tables. */
const char *primitives_for(Context *context, const char *functions, const char *const *tables,
                           int vector_bytes);

#endif
