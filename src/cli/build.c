/* opweld build: writes a model or an operator as C, a header and weights. */
#include "api/model.h"
#include "base/file.h"
#include "base/layout.h"
#include "cli/build_subject.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/output.h"
#include "compile/standalone/standalone.h"

#include <stdio.h>
#include <string.h>

typedef struct Job {
    const Options *options;
    Invocation invocation;
    Network network; /* of an operator */
    GeneratedOperators generated;
    Standalone build;
} Job;

static const char *default_name(Context *context, const Invocation *invocation) {
    if (invocation->op) return identifier_like(context, ow_operator_name(invocation->op));
    const char *name = file_name_of(invocation->file), *ending = strrchr(name, '.');
    return identifier_like(context,
                           ending ? copy_text(context, name, (size_t)(ending - name)) : name);
}

static void save_files(Context *context, const Job *job) {
    const Standalone *build = &job->build;
    Bytes source = {build->source, strlen(build->source)},
          header = {build->header, strlen(build->header)};
    Output *files = NEW_ARRAY(context, Output, 3);
    files[0] = (Output){format_text(context, "%s.c", build->name), NULL, &source, 1};
    files[1] = (Output){format_text(context, "%s.h", build->name), NULL, &header, 1};
    Bytes *pieces = NEW_ARRAY(context, Bytes, build->file.count);
    for (int i = 0; i < build->file.count; i++)
        pieces[i] = (Bytes){build->file.items[i].start, build->file.items[i].length};
    files[2] =
        (Output){format_text(context, "%s.weights", build->name), NULL, pieces, build->file.count};
    raise_unless_ok(context, save_outputs(&(Outputs){files, 3}, job->options->output,
                                          &job->invocation, context->error));
}

/* An input with a value becomes a weight, so that whatever follows from it is folded. */
static void fix_inputs(Context *context, Subject subject) {
    for (int i = 0; i < subject.count; i++) {
        const ow_tensor *value = &subject.values[i];
        if (!value->data) continue;
        SharedTensor *stored = NEW(context, SharedTensor);
        *stored = (SharedTensor){1, NULL, *value, value->type, .is_weight = true};
        Weight *weight = NEW(context, Weight);
        *weight = (Weight){subject.inputs[i].name, .type = value->type,  value->rank,
                           value->shape,           span_of(value).count, .stored = stored};
        subject.network->flat.graph->inputs.items[i].value->weight = weight;
        subject.inputs[i].type = OW_AUTO;
    }
}

static void describe_carried(Standalone *build, Subject subject, const Carried *carried,
                             StandaloneInput *input) {
    input->is_carried = input->is_written = true;
    input->cache_axis = carried->cache_axis;
    while (subject.outputs->items[input->output] != carried->output) input->output++;
    build->outputs.items[input->output].is_carried = true;
    for (int d = 0; d < input->rank; d++) {
        FirstExtent first = carried->first[d];
        Dimension start = !subject.inputs[carried->input].shape[d].name
                              ? subject.inputs[carried->input].shape[d]
                          : first.input < 0 ? (Dimension){first.extent}
                                            : subject.inputs[first.input].shape[first.axis];
        input->first_shape[d] = start.extent;
        input->first_symbols[d] = symbol_named(build->region, start.name);
    }
}

/* The symbols of a run that adds one token to one sample. */
static const int64_t *sizes_of_step(Context *context, const Region *region, Subject subject,
                                    const Carry *carry) {
    enum { LENGTH = 131 };
    int64_t *symbols = NEW_ARRAY(context, int64_t, region->sizes.count);
    symbols[0] = LENGTH + 1;
    for (int i = 0; i < subject.count; i++) {
        for (int d = 0; subject.inputs[i].type && d < subject.inputs[i].rank; d++) {
            int symbol = symbol_named(region, subject.inputs[i].shape[d].name);
            int64_t grown = extent_in_step(carry, i, d, LENGTH);
            if (symbol >= 0) symbols[symbol] = grown < 0 ? 1 : grown;
        }
    }
    return symbols;
}

static void list_inputs(Context *context, Standalone *build, Subject subject) {
    for (int i = 0; i < subject.count; i++) {
        const Shaped *shaped = &subject.inputs[i];
        if (!shaped->type) continue;
        StandaloneInput input = {shaped->name, shaped->type, shaped->rank,
                                 .is_written = is_written(subject.network->op, shaped->name)};
        for (int d = 0; d < shaped->rank; d++) {
            input.shape[d] = shaped->shape[d].extent;
            input.symbols[d] = symbol_named(build->region, shaped->shape[d].name);
            input.scales[d] = shaped->forms[d].scale;
            input.offsets[d] = shaped->forms[d].offset;
        }
        if (shaped->carried) describe_carried(build, subject, shaped->carried, &input);
        PUSH(context, build->inputs, input);
    }
    if (subject.network->flat.seed)
        PUSH(context, build->inputs, (StandaloneInput){"seed", OW_U64, .is_seed = true});
}

static void list_outputs(Context *context, Standalone *build, const Invocation *invocation,
                         Subject subject) {
    const ow_operator *op = invocation->op;
    for (int i = 0; subject.outputs && i < subject.outputs->count; i++)
        PUSH(
            context, build->outputs,
            (StandaloneOutput){ow_model_output(invocation->model, subject.outputs->items[i]).name});
    for (int i = 0; op && i < ow_result_count(op); i++)
        PUSH(context, build->outputs,
             (StandaloneOutput){ow_operand_name(op, ow_parameter_count(op) + i)});
}

static void build_and_save(Context *context, void *state) {
    Job *job = state;
    const Options *options = job->options;
    Standalone *build = &job->build;
    build->name = options->name ? options->name : default_name(context, &job->invocation);
    job->network.generated = &job->generated;
    Subject subject = read_subject(context, &job->invocation, options, &job->network);
    fix_inputs(context, subject);
    build->region =
        first_region(context, subject.network, subject.inputs, subject.count, subject.outputs);
    list_outputs(context, build, &job->invocation, subject);
    list_inputs(context, build, subject);
    build->ranges = open_sizes(context, build->region, subject);
    if (has_caches(subject))
        build->step = sizes_of_step(context, build->region, subject, job->invocation.carry);
    build->isa = options->targets[0];
    build_standalone(context, build);
    save_files(context, job);
    printf("target: %s\n%s", build->isa->name, build->served);
    const char *text;
    for (int code = 0; (text = ow_model_string(job->invocation.model, code)); code++) {
        printf("code %d: ", code);
        print_quoted(text);
        putchar('\n');
    }
}

ow_status command_build(const Options *options, ow_error *error) {
    Job job = {options};
    Arena arena = {0};
    ow_status status = open_subject(options, &job.invocation, error);
    if (status == OW_OK) status = context_run(&arena, error, build_and_save, &job);
    release_standalone(&job.build);
    arena_free(&arena);
    release_network(&job.network);
    free_generated(&job.generated);
    release_invocation(&job.invocation);
    return status;
}
