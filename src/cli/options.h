/* The grammar of the command line. Whatever is refused here is wrong usage. */
#ifndef OW_CLI_OPTIONS_H
#define OW_CLI_OPTIONS_H

#include "base/status.h"

typedef enum Command {
    COMMAND_RUN,
    COMMAND_EXPLAIN,
    COMMAND_BENCH,
    COMMAND_INFO,
    COMMAND_HELP,
    COMMAND_VERSION
} Command;

/* Every operand, and as many types. */
enum { MOST_BINDINGS = 2 * OW_MAX_OPERANDS };

/* name=value */
typedef struct Binding {
    const char *name, *value;
} Binding;

typedef struct Options {
    Command command;
    char *operator_name; /* "name", "file.ow" or "file.ow:name" */
    Binding bindings[MOST_BINDINGS];
    int binding_count;
    const char *folder, *device, *form; /* NULL if not given */
    int threads;                        /* 0 if not given */
} Options;

extern const char help_text[];

/* Cuts the words in place; the options point into them. */
ow_status parse_options(int count, char **words, Options *options, ow_error *error);

#endif
