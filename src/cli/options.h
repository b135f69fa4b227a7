/* The grammar of the command line. Whatever is refused here is wrong usage. */
#ifndef OW_CLI_OPTIONS_H
#define OW_CLI_OPTIONS_H

#include "base/status.h"
#include "ir/target.h"

typedef enum Command {
    COMMAND_RUN,
    COMMAND_EXPLAIN,
    COMMAND_BENCH,
    COMMAND_FOLD,
    COMMAND_BUILD,
    COMMAND_WARM,
    COMMAND_OPERATORS,
    COMMAND_INFO,
    COMMAND_CACHE,
    COMMAND_HELP,
    COMMAND_VERSION
} Command;

/* Of an operator: every operand, and as many types. A model may have any number. */
enum { MOST_BINDINGS = 2 * OW_MAX_OPERANDS };
enum { MOST_TARGETS = 8, MOST_OPERATOR_OPTIONS = 256 };

/* name=value */
typedef struct Assignment {
    const char *name, *value;
} Assignment;

/* A negative one stands for the default of the type. */
typedef struct Tolerance {
    double relative, absolute;
} Tolerance;

typedef struct Options {
    Command command;
    char *subject;   /* "name", "file.ow", "file.ow:name" or "model.onnx" */
    char **bindings; /* see binding_at() */
    int binding_count;
    const char *output, *expected, *device, *form, *name;
    char *outputs, *carry;            /* lists with commas, or NULL */
    const Isa *targets[MOST_TARGETS]; /* NULL if not given */
    int target_count;
    char *operators[MOST_OPERATOR_OPTIONS]; /* "file.ow" or "type=operator" */
    int operator_count;
    int threads; /* 0 if not given */
    Tolerance tolerance;
    int64_t growth_limit; /* -1 if not given */
    bool says_why, is_json, clears;
    Command topic; /* of COMMAND_HELP; itself for all commands */
} Options;

void print_help(Command topic);

/* Cuts the words in place; the options point into them. */
ow_status parse_options(int count, char **words, Options *options, ow_error *error);

Assignment binding_at(const Options *options, int position);

#endif
