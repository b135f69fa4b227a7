/* What each command does once its arguments are ready. */
#ifndef OW_CLI_COMMANDS_H
#define OW_CLI_COMMANDS_H

#include "cli/invocation.h"

/* With a NULL folder, prints the outputs. */
ow_status command_run(const Invocation *invocation, const char *folder, ow_error *error);
ow_status command_explain(const Invocation *invocation, const char *form, ow_error *error);
ow_status command_bench(const Invocation *invocation, ow_error *error);
ow_status command_info(ow_error *error);

#endif
