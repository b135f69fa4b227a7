/* opweld fold: folds a model, and prints what changed. */
#include "base/text.h"
#include "cli/commands.h"

#include "cli/json.h"
#include "cli/node_operators.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static int label_width(const ow_fold_report *report) {
    enum { WIDEST = 48 };
    size_t width = strlen("operator");
    for (int i = 0; i < report->operator_count; i++)
        if (strlen(report->operators[i].op) > width) width = strlen(report->operators[i].op);
    return width < WIDEST ? (int)width : WIDEST;
}

static void print_row(int width, const char *label, int64_t before, int64_t after) {
    printf("%-*s %12" PRId64 " %12" PRId64, width, label, before, after);
    if (after != before) printf(" %+12" PRId64, after - before);
    putchar('\n');
}

static void print_table(const ow_fold_report *report) {
    int width = label_width(report);
    printf("%-*s %12s %12s %12s\n", width, "operator", "before", "after", "change");
    for (int i = 0; i < report->operator_count; i++) {
        const ow_operator_tally *tally = &report->operators[i];
        print_row(width, tally->op, tally->before, tally->after);
    }
    putchar('\n');
    print_row(width, "nodes", report->nodes_before, report->nodes_after);
    print_row(width, "weights", report->weights_before, report->weights_after);
    print_row(width, "bytes", report->bytes_before, report->bytes_after);
}

static void print_kept(const ow_fold_report *report, bool says_why) {
    int count = report->kept_count, failures = 0;
    if (!count && !says_why) return;
    for (int i = 0; i < count; i++) failures += report->kept[i].failed;
    printf("\n%d constant node%s stayed", count, plural(count));
    if (failures) printf(", of which %d failed to fold", failures);
    puts(!says_why ? "; --why gives the reasons" : count ? ":" : "");
    for (int i = 0; says_why && i < count; i++) {
        const ow_kept_node *kept = &report->kept[i];
        printf("  %s%s: %s\n", kept->node, kept->failed ? " failed" : "", kept->reason);
    }
}

static void add_change(const char *key, int64_t before, int64_t after) {
    json_open(key, '{');
    json_integer("before", before);
    json_integer("after", after);
    json_close('}');
}

static void print_as_json(const ow_fold_report *report) {
    json_open(NULL, '{');
    add_change("nodes", report->nodes_before, report->nodes_after);
    add_change("weights", report->weights_before, report->weights_after);
    add_change("bytes", report->bytes_before, report->bytes_after);
    json_open("operators", '{');
    for (int i = 0; i < report->operator_count; i++)
        add_change(report->operators[i].op, report->operators[i].before,
                   report->operators[i].after);
    json_close('}');
    json_open("kept", '[');
    for (int i = 0; i < report->kept_count; i++) {
        json_open(NULL, '{');
        json_text("node", report->kept[i].node);
        json_text("reason", report->kept[i].reason);
        json_truth("failed", report->kept[i].failed);
        json_close('}');
    }
    json_close(']');
    json_close('}');
}

ow_status command_fold(const Options *options, ow_error *error) {
    ow_fold_options settings = {options->growth_limit < 0 ? OW_DEFAULT_GROWTH_LIMIT
                                                          : options->growth_limit};
    ow_fold_report *report;
    OperatorFiles files = {0};
    ow_status status = read_operator_files(options, &files, error);
    if (status == OW_OK)
        status = ow_fold_with(options->subject, options->output, &settings, files.entries,
                              files.count, &report, error);
    release_operator_files(&files);
    TRY(status);
    if (options->is_json) {
        print_as_json(report);
    } else {
        print_table(report);
        print_kept(report, options->says_why);
    }
    ow_fold_report_free(report);
    return OW_OK;
}
