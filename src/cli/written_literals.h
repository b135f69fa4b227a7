/* Literals that the operator writes to. They have to become real tensors before the call, so the
 * library cannot give them their parameter's type as it does for the others. */
#ifndef OW_CLI_WRITTEN_LITERALS_H
#define OW_CLI_WRITTEN_LITERALS_H

#include "cli/invocation.h"

/* Gives each its natural type (bool, i64, u64 or f32), or another if the operator needs that. */
ow_status type_written_literals(Invocation *invocation, ow_error *error);

#endif
