#include "cli/options.h"

#include "base/text.h"
#include "cli/subject.h"
#include "runtime/processor.h"
#include "runtime/settings.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define misuse(error, ...) fail(error, OW_ERR_ARGUMENT, __VA_ARGS__)

static const char *const command_names[] = {"run",  "explain",   "bench", "fold",  "build",
                                            "warm", "operators", "info",  "cache", "help"};
static const char *const form_names[] = {"summary", "stages", "groups", "loops",
                                         "plan",    "c",      "cuda",   "opencl"};

static const struct option long_options[] = {{"output", required_argument, NULL, 'o'},
                                             {"outputs", required_argument, NULL, 'O'},
                                             {"carry", required_argument, NULL, 'c'},
                                             {"operators", required_argument, NULL, 'p'},
                                             {"emit", required_argument, NULL, 'e'},
                                             {"device", required_argument, NULL, 'd'},
                                             {"threads", required_argument, NULL, 't'},
                                             {"expect", required_argument, NULL, 'x'},
                                             {"rtol", required_argument, NULL, 'r'},
                                             {"atol", required_argument, NULL, 'a'},
                                             {"growth-limit", required_argument, NULL, 'g'},
                                             {"name", required_argument, NULL, 'n'},
                                             {"target", required_argument, NULL, 'T'},
                                             {"json", no_argument, NULL, 'j'},
                                             {"why", no_argument, NULL, 'w'},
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

static ow_status parse_tolerance(const char *option, const char *text, double *tolerance,
                                 ow_error *error) {
    char *end;
    *tolerance = strtod(text, &end);
    if (end != text && !*end && isfinite(*tolerance) && *tolerance >= 0) return OW_OK;
    return misuse(error, "%s takes a number from 0 up, not '%s'", option, text);
}

static ow_status parse_name(const char *text, const char **name, ow_error *error) {
    enum { LONGEST = 64 };
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_') length++;
    *name = text;
    if (isalpha((unsigned char)*text) && !text[length] && length <= LONGEST) return OW_OK;
    return misuse(
        error, "--name takes a letter, and then up to %d letters, digits and underscores, not '%s'",
        LONGEST - 1, text);
}

static ow_status parse_targets(char *text, Options *options, ow_error *error) {
    options->target_count = 0;
    for (const char *name; (name = strsep(&text, ","));) {
        const Isa *isa = find_isa(name);
        if (!isa) return misuse(error, "--target takes " ISA_NAMES ", not '%s'", name);
        if (options->target_count == MOST_TARGETS)
            return misuse(error, "--target takes at most %d sets", MOST_TARGETS);
        options->targets[options->target_count++] = isa;
    }
    return OW_OK;
}

static ow_status take_operators(char *text, Options *options, ow_error *error) {
    if (!*text) return misuse(error, "--operators takes FILE.ow or TYPE=OPERATOR, not ''");
    if (options->operator_count == MOST_OPERATOR_OPTIONS)
        return misuse(error, "--operators may be given at most %d times", MOST_OPERATOR_OPTIONS);
    options->operators[options->operator_count++] = text;
    return OW_OK;
}

static ow_status take_option(int letter, const char *word, Options *options, ow_error *error) {
    switch (letter) {
    case 'h': options->command = COMMAND_HELP; return OW_OK;
    case 'v': options->command = COMMAND_VERSION; return OW_OK;
    case 'd': options->device = optarg; return OW_OK;
    case 't': return parse_threads(optarg, &options->threads, error);
    case 'r': return parse_tolerance("--rtol", optarg, &options->tolerance.relative, error);
    case 'a': return parse_tolerance("--atol", optarg, &options->tolerance.absolute, error);
    case 'g': return parse_bytes("--growth-limit", optarg, &options->growth_limit, error);
    case 'n': return parse_name(optarg, &options->name, error);
    case 'T': return parse_targets(optarg, options, error);
    case 'O': options->outputs = optarg; return OW_OK;
    case 'c': options->carry = optarg; return OW_OK;
    case 'p': return take_operators(optarg, options, error);
    case 'j': options->is_json = true; return OW_OK;
    case 'w': options->says_why = true; return OW_OK;
    case 'x':
        options->expected = optarg;
        return *optarg ? OW_OK : misuse(error, "--expect takes a path, not ''");
    case 'o':
        options->output = optarg;
        return *optarg ? OW_OK : misuse(error, "-o takes a path, not ''");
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

Assignment binding_at(const Options *options, int position) {
    const char *name = options->bindings[position];
    return (Assignment){name, name + strlen(name) + 1};
}

static ow_status take_binding(char *word, Options *options, ow_error *error) {
    char *equals = strchr(word, '=');
    if (!equals || equals == word || !equals[1])
        return misuse(error, "expected NAME=VALUE, not '%s'; quote a value that has spaces", word);
    if (options->binding_count == MOST_BINDINGS && !names_model(options->subject))
        return misuse(error, "more than %d arguments, from '%s' on", MOST_BINDINGS, word);
    *equals = '\0';
    for (int i = 0; i < options->binding_count; i++)
        if (same_text(options->bindings[i], word)) return misuse(error, "%s is given twice", word);
    options->binding_count++;
    return OW_OK;
}

static ow_status check_options_belong(const Options *options, ow_error *error) {
    Command command = options->command;
    if (options->output && command != COMMAND_RUN && command != COMMAND_FOLD &&
        command != COMMAND_BUILD)
        return misuse(error, "only run, fold and build take -o");
    if (options->name && command != COMMAND_BUILD) return misuse(error, "only build takes --name");
    if (options->target_count && command != COMMAND_BUILD && command != COMMAND_WARM)
        return misuse(error, "only build and warm take --target");
    bool plans_ahead =
        command == COMMAND_EXPLAIN || command == COMMAND_BUILD || command == COMMAND_WARM;
    if (options->carry && !plans_ahead)
        return misuse(error, "only explain, build and warm take --carry");
    if (options->outputs && !plans_ahead && command != COMMAND_RUN)
        return misuse(error, "only run, explain, build and warm take --outputs");
    if (options->operator_count && command > COMMAND_WARM)
        return misuse(error, "only run, explain, bench, fold, build and warm take --operators");
    if (options->target_count > 1 && command == COMMAND_BUILD)
        return misuse(error, "build takes one --target");
    if (options->is_json && (command == COMMAND_RUN || command == COMMAND_EXPLAIN ||
                             command == COMMAND_BUILD || command == COMMAND_WARM))
        return misuse(error, "only bench, fold, operators, info and cache take --json");
    if (options->form && command != COMMAND_EXPLAIN)
        return misuse(error, "only explain takes --emit");
    if (options->expected && command != COMMAND_RUN)
        return misuse(error, "only run takes --expect");
    if ((options->tolerance.relative >= 0 || options->tolerance.absolute >= 0) &&
        !options->expected)
        return misuse(error, "--rtol and --atol need --expect");
    if ((options->growth_limit >= 0 || options->says_why) && command != COMMAND_FOLD)
        return misuse(error, "only fold takes --growth-limit and --why");
    return OW_OK;
}

static ow_status take_fold_words(int count, char **words, const Options *options, ow_error *error) {
    if (count == 1) return misuse(error, "fold needs a model");
    if (count > 2)
        return misuse(error, "fold takes one model, not also '%s'; the output comes after -o",
                      words[2]);
    return options->output ? OW_OK : misuse(error, "fold needs -o and a file to write");
}

static ow_status take_topic(int count, char **words, Options *options) {
    options->topic = COMMAND_HELP;
    for (int i = count - 1; i >= 0; i--) {
        int command = find_word(command_names, COUNT_OF(command_names), words[i]);
        if (command >= 0) options->topic = (Command)command;
    }
    return OW_OK;
}

static ow_status take_command(int count, char **words, Options *options, ow_error *error) {
    static const char commands[] =
        "run, explain, bench, fold, build, warm, operators, info or cache";
    if (count == 0) return misuse(error, "expected a command: %s", commands);
    int command = find_word(command_names, COUNT_OF(command_names), words[0]);
    if (command < 0) return misuse(error, "unknown command '%s'; expected %s", words[0], commands);
    options->command = (Command)command;
    if (command == COMMAND_HELP) return take_topic(count - 1, words + 1, options);
    TRY(check_options_belong(options, error));
    if (command == COMMAND_CACHE) {
        options->clears = count > 1 && same_text(words[1], "clear");
        if (count == 1 + options->clears) return OW_OK;
        return misuse(error, "cache takes only the word clear, not '%s'", words[count - 1]);
    }
    if (command == COMMAND_INFO || command == COMMAND_OPERATORS)
        return count == 1 ? OW_OK
                          : misuse(error, "%s takes no arguments, not '%s'", words[0], words[1]);
    options->subject = words[1];
    if (command == COMMAND_FOLD) return take_fold_words(count, words, options, error);
    if (count == 1) return misuse(error, "%s needs an operator or a model", words[0]);
    if (command == COMMAND_BUILD && !options->output)
        return misuse(error, "build needs -o and a folder to write to");
    options->bindings = words + 2;
    for (int i = 2; i < count; i++) TRY(take_binding(words[i], options, error));
    return OW_OK;
}

ow_status parse_options(int count, char **words, Options *options, ow_error *error) {
    *options = (Options){.tolerance = {-1, -1}, .growth_limit = -1};
    for (int letter; (letter = getopt_long(count, words, ":ho:", long_options, NULL)) != -1;) {
        TRY(take_option(letter, words[optind - 1], options, error));
        if (options->command == COMMAND_HELP) return take_topic(count - 1, words + 1, options);
        if (options->command == COMMAND_VERSION) return OW_OK;
    }
    return take_command(count - optind, words + optind, options, error);
}
