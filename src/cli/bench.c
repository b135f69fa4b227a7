/* opweld bench: runs an operator or a model many times, and prints each kernel's median time. */
#include "base/clock.h"
#include "base/scalar.h"
#include "base/tensor.h"
#include "cli/commands.h"
#include "cli/draw.h"
#include "cli/free_sizes.h"
#include "cli/json.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LEAST_RUNS = 5, MOST_RUNS = 2000 };
static const double enough_seconds = 0.5;

typedef struct Bench {
    Invocation *invocation;
    int count; /* of the arguments, with the results that follow the invocation's own */
    void *originals[MOST_BINDINGS];     /* of the tensors that a call overwrites */
    ow_tensor results[OW_MAX_OPERANDS]; /* of the first call, and then written again */
    int64_t limit;                      /* of the drawn integers; 0 if there are none */
    ow_profile_row *kernels;            /* of the latest call */
    int kernel_count, runs;
    double (*samples)[MOST_RUNS]; /* for each kernel, their total, and a model's whole run */
} Bench;

static ow_status keep_originals(Bench *bench, ow_error *error) {
    const Invocation *invocation = bench->invocation;
    for (int i = 0; i < invocation->count; i++) {
        const ow_tensor *tensor = &invocation->tensors[i];
        if (!tensor->data || !is_written(invocation->op, invocation->arguments[i].name)) continue;
        size_t bytes = dense_bytes(tensor);
        if (!bytes) continue;
        if (!bench->originals[i]) bench->originals[i] = malloc(bytes);
        if (!bench->originals[i]) return fail_to_allocate(error, bytes);
        memcpy(bench->originals[i], tensor->data, bytes);
    }
    return OW_OK;
}

/* With `rows`, it profiles the model. */
static ow_status run_and_drop(const Invocation *invocation, ow_profile_row **rows, int *row_count,
                              ow_error *error) {
    ow_model *model = invocation->model;
    int count = ow_model_output_count(model);
    ow_tensor *outputs = calloc((size_t)count + 1, sizeof *outputs);
    if (!outputs) return fail_to_allocate(error, (size_t)count * sizeof *outputs);
    ow_status status =
        rows ? ow_model_profile(model, invocation->arguments, invocation->count, outputs, rows,
                                row_count, error)
             : ow_model_run(model, invocation->arguments, invocation->count, outputs, error);
    for (int i = 0; i < count; i++) ow_tensor_release(&outputs[i]);
    free(outputs);
    return status;
}

/* Every call starts from the same values, which would otherwise drift to infinity or to zero. */
static ow_status call_subject(Bench *bench, ow_tensor *results, ow_error *error) {
    const Invocation *invocation = bench->invocation;
    free(bench->kernels);
    if (invocation->model)
        return run_and_drop(invocation, &bench->kernels, &bench->kernel_count, error);
    ow_status status = ow_profile(invocation->op, invocation->arguments, bench->count, results,
                                  &bench->kernels, &bench->kernel_count, error);
    for (int i = 0; i < invocation->count; i++)
        if (bench->originals[i])
            memcpy(invocation->tensors[i].data, bench->originals[i],
                   dense_bytes(&invocation->tensors[i]));
    return status;
}

/* Draws integers from ever smaller ranges, until the operator takes them as subscripts. */
static ow_status call_first(Bench *bench, ow_error *error) {
    ow_status status;
    bench->limit = INT64_MAX;
    do {
        bench->limit = next_limit(bench->invocation, bench->limit);
        if (!draw_tensors(bench->invocation, bench->limit)) bench->limit = 0;
        TRY(keep_originals(bench, error));
        status = call_subject(bench, bench->results, error);
    } while ((status == OW_ERR_INDEX || status == OW_ERR_REQUIRE) && bench->limit > 1);
    return status;
}

/* Chooses the sizes that are still free, until the model takes them. Else the first error stands.
 */
static ow_status run_first(Bench *bench, ow_error *error) {
    Invocation *invocation = bench->invocation;
    ow_status first = OW_OK;
    ow_error later;
    Choice choice;
    for (int i = 0; usual_choice(invocation->model, i, &choice); i++) {
        TRY(complete_feeds(invocation, choice, error));
        ow_status status = call_first(bench, i ? &later : error);
        if (status == OW_OK || !invocation->has_chosen_sizes) return status;
        if (!i) first = status;
    }
    later = *error;
    return fail(error, first,
                "%s\nbench has tried the usual sizes. Give NAME=NUMBER for a size, or a value or a "
                "shape such as x=f32[1,512] for an input.",
                later.message);
}

/* So that no kernel's time includes the page faults of new memory. */
static void reuse_results(Bench *bench) {
    const ow_operator *op = bench->invocation->op;
    for (int i = 0; op && i < ow_result_count(op); i++) {
        const char *name = ow_operand_name(op, ow_parameter_count(op) + i);
        if (bench->results[i].owner)
            bench->invocation->arguments[bench->count++] = ow_arg_tensor(name, &bench->results[i]);
    }
}

static ow_status time_whole_run(const Invocation *invocation, double *seconds, ow_error *error) {
    double start = clock_seconds();
    ow_status status = run_and_drop(invocation, NULL, NULL, error);
    *seconds = clock_seconds() - start;
    return status;
}

static ow_status take_samples(Bench *bench, ow_error *error) {
    ow_tensor views[OW_MAX_OPERANDS];
    int total = bench->kernel_count;
    double deadline = clock_seconds() + enough_seconds;
    while (bench->runs < LEAST_RUNS || (bench->runs < MOST_RUNS && clock_seconds() < deadline)) {
        TRY(call_subject(bench, views, error));
        for (int i = 0; i < total; i++) {
            bench->samples[i][bench->runs] = bench->kernels[i].seconds;
            bench->samples[total][bench->runs] += bench->kernels[i].seconds;
        }
        if (bench->invocation->model)
            TRY(time_whole_run(bench->invocation, &bench->samples[total + 1][bench->runs], error));
        bench->runs++;
    }
    return OW_OK;
}

static int compare_seconds(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void print_rate(int64_t amount, double seconds) {
    if (amount > 0 && seconds > 0)
        printf(" %9.1f", (double)amount / seconds / 1e9);
    else
        printf(" %9s", "-");
}

static double median_of(double *samples, int runs) {
    qsort(samples, (size_t)runs, sizeof *samples, compare_seconds);
    return samples[runs / 2];
}

static void list_feeds(const Invocation *invocation) {
    json_open("feeds", '{');
    for (int i = 0; i < invocation->count; i++)
        json_text(invocation->arguments[i].name, describe_tensor(&invocation->tensors[i]).text);
    json_close('}');
}

static void print_as_json(const Bench *bench, const ow_info *info) {
    json_open(NULL, '{');
    json_text("device", info->device);
    json_integer("calls", bench->runs);
    if (bench->invocation->model) list_feeds(bench->invocation);
    json_open("kernels", '[');
    for (int i = 0; i < bench->kernel_count; i++) {
        json_open(NULL, '{');
        json_text("computes", bench->kernels[i].title);
        json_real("seconds", median_of(bench->samples[i], bench->runs));
        json_integer("bytes", bench->kernels[i].bytes);
        json_integer("operations", bench->kernels[i].operations);
        json_close('}');
    }
    json_close(']');
    json_real("total_seconds", median_of(bench->samples[bench->kernel_count], bench->runs));
    if (bench->invocation->model)
        json_real("run_seconds", median_of(bench->samples[bench->kernel_count + 1], bench->runs));
    json_close('}');
}

static void print_row(const char *label, const ow_profile_row *row, double *samples, int runs) {
    double median = median_of(samples, runs);
    printf("%-6s %12.1f", label, median * 1e6);
    print_rate(row->bytes, median);
    print_rate(row->operations, median);
    printf("%s%s\n", *row->title ? "  " : "", row->title);
}

static void print_chosen_shapes(const Invocation *invocation) {
    enum { MOST_SHOWN = 5 };
    int first = invocation->given_count, count = invocation->count - first;
    fputs("chosen shapes:", stdout);
    for (int i = first; i < first + count && i < first + MOST_SHOWN; i++) {
        const ow_tensor *feed = &invocation->tensors[i];
        printf(
            " %s=%s", invocation->arguments[i].name,
            feed->rank
                ? describe_tensor(feed).text
                : describe_number((Number){feed->type, scalar_load(feed->type, feed->data)}).text);
    }
    if (count > MOST_SHOWN) printf(" and %d more", count - MOST_SHOWN);
    putchar('\n');
}

static void print_table(const Bench *bench, const ow_info *info) {
    const Invocation *invocation = bench->invocation;
    printf("%s on %s: medians of %d calls\n",
           invocation->op ? ow_operator_name(invocation->op) : invocation->file, info->device,
           bench->runs);
    if (invocation->has_chosen_sizes) print_chosen_shapes(invocation);
    if (bench->limit) printf("drawn integers are below %" PRId64 "\n", bench->limit);
    printf("%-6s %12s %9s %9s  %s\n", "kernel", "microseconds", "GB/s", "GFLOP/s", "computes");
    ow_profile_row total = {.title = ""};
    for (int i = 0; i < bench->kernel_count; i++) {
        char label[16];
        snprintf(label, sizeof label, "%d", i);
        print_row(label, &bench->kernels[i], bench->samples[i], bench->runs);
        total.bytes += bench->kernels[i].bytes;
        total.operations += bench->kernels[i].operations;
    }
    print_row("total", &total, bench->samples[bench->kernel_count], bench->runs);
    ow_profile_row whole = {.title = "all of a run, with the work between kernels"};
    if (invocation->model)
        print_row("run", &whole, bench->samples[bench->kernel_count + 1], bench->runs);
}

static ow_status measure(Bench *bench, bool is_json, ow_error *error) {
    TRY((bench->invocation->model ? run_first : call_first)(bench, error));
    reuse_results(bench);
    ow_tensor views[OW_MAX_OPERANDS];
    TRY(call_subject(bench, views, error)); /* given results may take other kernels */
    bench->samples = calloc((size_t)bench->kernel_count + 2, sizeof *bench->samples);
    if (!bench->samples) return fail_to_allocate(error, sizeof *bench->samples);
    TRY(take_samples(bench, error));
    ow_info info;
    TRY(ow_get_info(&info, error));
    (is_json ? print_as_json : print_table)(bench, &info);
    return OW_OK;
}

ow_status command_bench(Invocation *invocation, bool is_json, ow_error *error) {
    Bench bench = {.invocation = invocation, .count = invocation->count};
    ow_status status = measure(&bench, is_json, error);
    for (int i = 0; i < MOST_BINDINGS; i++) free(bench.originals[i]);
    for (int i = 0; i < OW_MAX_OPERANDS; i++) ow_tensor_release(&bench.results[i]);
    free(bench.kernels);
    free(bench.samples);
    return status;
}
