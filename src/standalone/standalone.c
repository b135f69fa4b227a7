#include "standalone/standalone.h"

#include "base/embedded.h"
#include "runtime/processor.h"

#include <inttypes.h>

static void weld_subject(Context *context, void *state) {
    Standalone *build = state;
    weld_at_usual_sizes(context, build->subject, &build->weld);
}

static void make_plan(Context *context, Standalone *build, const Settings *settings) {
    ow_status status = context_run(context->arena, context->error, weld_subject, build);
    if (status != OW_OK && build->weld.gave_up)
        raise_error(context, OW_ERR_UNSUPPORTED,
                    "%s; a standalone build cannot have loops, or shapes and branches that depend "
                    "on the elements of inputs",
                    context->error->message);
    if (status != OW_OK && build->weld.sizes.count && status != OW_ERR_MEMORY)
        raise_error(context, status,
                    "%s; that is with examples for the free sizes, which NAME=NUMBER fixes",
                    context->error->message);
    raise_unless_ok(context, status);
    Program *program = build->weld.welding.program;
    build->weld.context = program->ir->context = context;
    Target target = settings->target;
    target.isa = build->isa;
    build->plan = compile_program(program, &target, &settings->target).plan;
}

static void require_free_sizes(const Standalone *build) {
    EACH(symbol, build->weld.size_symbols) {
        Range range = build->ranges[(*symbol)->slot];
        if (range.most == range.least)
            raise_error(build->context, OW_ERR_UNSUPPORTED,
                        "%s cannot stay free, as the code depends on its value or on its being "
                        "equal to another; give %s=NUMBER",
                        (*symbol)->name, (*symbol)->name);
    }
}

static const char *print_source(Standalone *build) {
    Context *context = build->context;
    int *numbers = NEW_ARRAY(context, int, build->plan->steps.count);
    const char *kernels = print_kernels(build, numbers);
    const char *steps = print_steps(build, numbers);
    sign_weights(build, format_text(context, "%s%s", kernels, steps));
    Text text = text_new(context);
    text_add(&text, "%s\n", filled_template(build, "head.txt"));
    text_line(&text, "#define WEIGHTS_BYTES %" PRId64 "LL", build->bytes);
    text_line(&text, "#define FINGERPRINT 0x%016" PRIX64 "ULL", build->fingerprint);
    text_line(&text, "#define CHECKSUM 0x%016" PRIX64 "ULL", build->checksum);
    text_line(&text, "#define NEEDS_WEIGHTS %d", build->weights.count > 1);
    text_add(&text, "\n%s\n%s\n%s\n%s\n%s", kernels, embedded_shares->text,
             filled_template(build, "launch.txt"), steps, filled_template(build, "interface.txt"));
    return text.bytes;
}

void build_standalone(Context *context, Standalone *build) {
    Settings *settings = NEW(context, Settings);
    raise_unless_ok(context, read_settings(settings, context->error));
    if (!build->isa) build->isa = settings->target.isa;
    /* The constants are prepared here, whatever the target is. */
    for (const Isa *isa = isas; !processor_runs(settings->target.isa); isa++)
        settings->target.isa = isa;
    build->context = context;
    make_plan(context, build, settings);
    build->ranges = find_ranges(context, &build->weld, build->plan);
    require_free_sizes(build);
    prepare_plan(&build->weld, build->model, build->plan, settings, ONCE, &build->planned);
    choose_names(build);
    lay_out_weights(build);
    build->header = print_header(build);
    build->source = print_source(build);
}

void release_standalone(Standalone *build) {
    release_planned(build->planned);
    release_weld(&build->weld);
}
