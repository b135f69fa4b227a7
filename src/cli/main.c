/* The opweld command. */
#include "cli/commands.h"

#include "base/progress.h"
#include "base/progress_line.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_WRONG_USAGE = 2, EXIT_DIFFERENT = 3 };

static ow_status invoke(const Options *options, int *differing, ow_error *error) {
    Invocation invocation = {0};
    ow_status status = prepare_invocation(options, &invocation, error);
    if (status == OW_OK && options->command == COMMAND_RUN)
        status = command_run(&invocation, options, differing, error);
    else if (status == OW_OK && options->command == COMMAND_BENCH)
        status = command_bench(&invocation, options->is_json, error);
    else if (status == OW_OK)
        status = command_explain(&invocation, options->form, error);
    release_invocation(&invocation);
    return status;
}

static ow_status dispatch(const Options *options, int *differing, ow_error *error) {
    switch (options->command) {
    case COMMAND_HELP: print_help(options->topic); return OW_OK;
    case COMMAND_VERSION: puts("opweld " OW_VERSION); return OW_OK;
    case COMMAND_OPERATORS: command_operators(options->is_json); return OW_OK;
    case COMMAND_FOLD: return command_fold(options, error);
    case COMMAND_BUILD: return command_build(options, error);
    case COMMAND_WARM: return command_warm(options, error);
    case COMMAND_INFO: return command_info(options->is_json, error);
    case COMMAND_CACHE: return command_cache(options, error);
    default: return invoke(options, differing, error);
    }
}

static ow_status perform(const Options *options, int *differing, ow_error *error) {
    if (options->device) TRY(ow_configure("device", options->device, error));
    if (options->threads) TRY(ow_set_num_threads(options->threads, error));
    TRY(dispatch(options, differing, error));
    if (fflush(stdout) == 0 && !ferror(stdout)) return OW_OK;
    return fail(error, OW_ERR_FILE, "cannot write to standard output: %s", strerror(errno));
}

int main(int count, char **words) {
    Options options;
    ow_error error;
    if (parse_options(count, words, &options, &error) != OW_OK) {
        fprintf(stderr, "opweld: %s\nSee 'opweld --help'.\n", error.message);
        return EXIT_WRONG_USAGE;
    }
    signal(SIGXFSZ, SIG_IGN); /* so that a file size limit is an error, and the draft is removed */
    int differing = 0;
    listen_to_progress((Listener){show_progress_line});
    ow_status status = perform(&options, &differing, &error);
    erase_progress_line();
    for (const char *warning; (warning = ow_take_warning());)
        fprintf(stderr, "opweld: warning: %s\n", warning);
    if (status == OW_OK && !differing) return EXIT_SUCCESS;
    if (status == OW_OK) {
        fprintf(stderr, "opweld: %d %s from %s\n", differing,
                differing == 1 ? "output differs" : "outputs differ", options.expected);
        return EXIT_DIFFERENT;
    }
    fflush(stdout); /* so that the message comes last where both go to one place */
    /* Editors look for file:line:column at the start of the line. */
    fprintf(stderr, "%s%s\n", status == OW_ERR_SYNTAX ? "" : "opweld: ", error.message);
    return EXIT_FAILURE;
}
