#include "cli/options.h"

#include "base/text.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define misuse(error, ...) fail(error, OW_ERR_ARGUMENT, __VA_ARGS__)

const char help_text[] =
    "usage: opweld run OPERATOR [NAME=VALUE ...] [-o FOLDER]\n"
    "       opweld explain OPERATOR [NAME=VALUE ...] [--emit FORM]\n"
    "       opweld bench OPERATOR [NAME=VALUE ...]\n"
    "       opweld info\n"
    "\n"
    "commands:\n"
    "  run        run an operator, and print or write its results\n"
    "  explain    print a call's kernels and tiles, and why they do not fuse\n"
    "  bench      time each kernel of a call\n"
    "  info       print the compiler, the vector set, the devices and the cache\n"
    "\n"
    "OPERATOR is a standard operator such as one_hot, FILE.ow:NAME, or a FILE.ow with one\n"
    "operator. VALUE is a .npy file, a number, true, false, a list such as [[1,2],[3,4]], or a\n"
    "type such as f16. explain and bench also take a shape such as f32[64,1000].\n"
    "\n"
    "options:\n"
    "  -o, --output FOLDER   write each result and mut tensor as FOLDER/NAME.npy\n"
    "  --emit FORM           summary (the default), stages, groups, loops, plan, c, cuda or "
    "opencl\n"
    "  --device DEVICE       cpu, eval (no compiler), cuda, opencl, or with an index, cuda:1\n"
    "  --threads COUNT       use at most this many threads\n"
    "  -h, --help            print this text\n"
    "  --version             print the version\n"
    "\n"
    "examples:\n"
    "  opweld run equal_count x=[1,2,3] y=[1,0,3]\n"
    "  opweld run one_hot indices=labels.npy depth=10 dtype=f16 -o out\n"
    "  opweld run ops.ow:blur x=x.npy -o out\n"
    "  opweld explain assign target=f16[64,1000] source=f32[1000] --emit c\n"
    "  opweld bench ops.ow:row_range x=f32[64,1000]\n";

static const char *const command_names[] = {"run", "explain", "bench", "info", "help"};
static const char *const form_names[] = {"summary", "stages", "groups", "loops",
                                         "plan",    "c",      "cuda",   "opencl"};

static const struct option long_options[] = {{"output", required_argument, NULL, 'o'},
                                             {"emit", required_argument, NULL, 'e'},
                                             {"device", required_argument, NULL, 'd'},
                                             {"threads", required_argument, NULL, 't'},
                                             {"help", no_argument, NULL, 'h'},
                                             {"version", no_argument, NULL, 'v'},
                                             {0}};

static int find_word(const char *const *words, int count, const char *word) {
    while (count-- > 0 && !same_text(words[count], word)) continue;
    return count;
}

static ow_status parse_threads(const char *text, int *threads, ow_error *error) {
    char *end;
    long count = strtol(text, &end, 10);
    if (*end || count < 1 || count > INT_MAX)
        return misuse(error, "--threads takes a whole number from 1 up, not '%s'", text);
    *threads = (int)count;
    return OW_OK;
}

static ow_status take_option(int letter, const char *word, Options *options, ow_error *error) {
    switch (letter) {
    case 'h': options->command = COMMAND_HELP; return OW_OK;
    case 'v': options->command = COMMAND_VERSION; return OW_OK;
    case 'd': options->device = optarg; return OW_OK;
    case 't': return parse_threads(optarg, &options->threads, error);
    case 'o':
        options->folder = optarg;
        return *optarg ? OW_OK : misuse(error, "-o takes a folder, not ''");
    case 'e':
        options->form = optarg;
        if (find_word(form_names, COUNT_OF(form_names), optarg) >= 0) return OW_OK;
        return misuse(
            error, "--emit takes summary, stages, groups, loops, plan, c, cuda or opencl, not '%s'",
            optarg);
    case ':': return misuse(error, "%s needs a value", word);
    default:
        if (optopt && strncmp(word, "--", 2) != 0)
            return misuse(error, "unknown option '-%c'", optopt);
        return misuse(error, "unknown option '%s'", word);
    }
}

static ow_status take_binding(char *word, Options *options, ow_error *error) {
    char *equals = strchr(word, '=');
    if (!equals || equals == word || !equals[1])
        return misuse(error, "expected NAME=VALUE, not '%s'; quote a value that has spaces", word);
    if (options->binding_count == MOST_BINDINGS)
        return misuse(error, "more than %d arguments, from '%s' on", MOST_BINDINGS, word);
    *equals = '\0';
    for (int i = 0; i < options->binding_count; i++)
        if (same_text(options->bindings[i].name, word))
            return misuse(error, "%s is given twice", word);
    options->bindings[options->binding_count++] = (Binding){word, equals + 1};
    return OW_OK;
}

static ow_status take_command(int count, char **words, Options *options, ow_error *error) {
    if (count == 0) return misuse(error, "expected a command: run, explain, bench or info");
    int command = find_word(command_names, COUNT_OF(command_names), words[0]);
    if (command < 0)
        return misuse(error, "unknown command '%s'; there are run, explain, bench and info",
                      words[0]);
    options->command = (Command)command;
    if (command == COMMAND_HELP) return OW_OK;
    if (options->folder && command != COMMAND_RUN) return misuse(error, "only run takes -o");
    if (options->form && command != COMMAND_EXPLAIN)
        return misuse(error, "only explain takes --emit");
    if (command == COMMAND_INFO)
        return count == 1 ? OW_OK : misuse(error, "info takes no arguments, not '%s'", words[1]);
    if (count == 1) return misuse(error, "%s needs an operator", words[0]);
    options->operator_name = words[1];
    for (int i = 2; i < count; i++) TRY(take_binding(words[i], options, error));
    return OW_OK;
}

ow_status parse_options(int count, char **words, Options *options, ow_error *error) {
    *options = (Options){0};
    for (int letter; (letter = getopt_long(count, words, ":ho:", long_options, NULL)) != -1;) {
        TRY(take_option(letter, words[optind - 1], options, error));
        if (options->command == COMMAND_HELP || options->command == COMMAND_VERSION) return OW_OK;
    }
    return take_command(count - optind, words + optind, options, error);
}
