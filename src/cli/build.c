/* opweld build: writes a model or an operator as C, a header and weights. */
#include "api/model.h"
#include "base/file.h"
#include "cli/build_subject.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "standalone/standalone.h"

#include <stdio.h>
#include <string.h>

typedef struct Job {
    const Options *options;
    Invocation invocation;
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
    files[2] = (Output){format_text(context, "%s.weights", build->name), NULL, build->weights.items,
                        build->weights.count};
    raise_unless_ok(context, save_outputs(&(Outputs){files, 3}, job->options->output,
                                          &job->invocation, context->error));
}

static void build_and_save(Context *context, void *state) {
    Job *job = state;
    const Options *options = job->options;
    Standalone *build = &job->build;
    build->name = options->name ? options->name : default_name(context, &job->invocation);
    build->subject = subject_to_build(context, &job->invocation, options);
    build->model = job->invocation.model ? job->invocation.model->model : NULL;
    build->isa = options->target;
    build_standalone(context, build);
    save_files(context, job);
    printf("target: %s\n", build->isa->name);
    for (int i = 0; i < build->weld.sizes.count; i++)
        printf("%s: %s\n", build->weld.sizes.items[i].name,
               describe_range(context, build->ranges[i]));
}

ow_status command_build(const Options *options, ow_error *error) {
    Job job = {options};
    Options bare = *options;
    bare.binding_count = 0;
    Arena arena = {0};
    ow_status status = prepare_invocation(&bare, &job.invocation, error);
    if (status == OW_OK) status = context_run(&arena, error, build_and_save, &job);
    release_standalone(&job.build);
    arena_free(&arena);
    release_invocation(&job.invocation);
    return status;
}
