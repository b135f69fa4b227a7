/* The inputs of a standalone build, from declarations and the command line. */
#ifndef OW_CLI_BUILD_SUBJECT_H
#define OW_CLI_BUILD_SUBJECT_H

#include "cli/invocation.h"
#include "onnx/lower/weld.h"

/* The invocation has no arguments yet. */
Subject subject_to_build(Context *context, const Invocation *invocation, const Options *options);

#endif
