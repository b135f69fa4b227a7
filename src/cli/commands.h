/* What each command does once its arguments are ready. */
#ifndef OW_CLI_COMMANDS_H
#define OW_CLI_COMMANDS_H

#include "cli/invocation.h"

/* `differing` counts the outputs that are not as --expect has them. */
ow_status command_run(const Invocation *invocation, const Options *options, int *differing,
                      ow_error *error);
ow_status command_explain(Invocation *invocation, const char *form, ow_error *error);
ow_status explain_model(Invocation *invocation, const char *form, ow_error *error);
ow_status command_bench(Invocation *invocation, bool is_json, ow_error *error);
ow_status command_fold(const Options *options, ow_error *error);
ow_status command_build(const Options *options, ow_error *error);
ow_status command_warm(const Options *options, ow_error *error);
void command_operators(bool is_json);
ow_status command_info(bool is_json, ow_error *error);
ow_status command_cache(const Options *options, ow_error *error);

#endif
