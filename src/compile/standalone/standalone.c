/* Explores the regions, prepares the constants of their variants, and puts the files together. */
#include "compile/standalone/standalone.h"

#include "base/embedded.h"
#include "runtime/processor.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct Held {
    struct Held *next;
    Variant *variant;
} Held;

static void prepare_variant(Context *context, Exploration *exploration, Case *own) {
    Standalone *build = (void *)((char *)exploration - offsetof(Standalone, exploration));
    Held *held = calloc(1, sizeof *held);
    if (!held) pass_on(context, fail_to_allocate(context->error, sizeof *held));
    held->next = build->held;
    build->held = held;
    adopt_plan(context, own->made.compiled.plan, own->made.registers,
               (Loader){&build->settings, .least = ONCE}, build->region->family, &held->variant);
    own->adopted = held->variant;
}

static void explore_regions(Context *context, Standalone *build) {
    Settings *settings = &build->settings;
    raise_unless_ok(context, read_settings(settings, context->error));
    if (!build->isa) build->isa = settings->target.isa;
    /* The constants are prepared here, whatever the target is. */
    for (const Isa *isa = isas; !processor_runs(settings->target.isa); isa++)
        settings->target.isa = isa;
    Target *target = duplicate(context, &settings->target, sizeof *target);
    target->isa = build->isa;
    /* They have no data, and only tell which operands are feeds. */
    const ow_tensor **feeds = NEW_ARRAY(context, const ow_tensor *, build->inputs.count);
    for (int i = 0; i < build->inputs.count; i++) feeds[i] = NEW(context, ow_tensor);
    build->exploration = (Exploration){
        build->region,           build->ranges,           feeds, target, &settings->target,
        .favoured = build->step, .adopt = prepare_variant};
    explore(context, &build->exploration);
    require_free_sizes(context, &build->exploration);
}

const Buffer *returned_buffer(const Case *variant, int position) {
    return variant->made.compiled.program->exit->operands.items[position];
}

static void note_outputs(Standalone *build, const Case *variant) {
    EACH(output, build->outputs) {
        const Buffer *buffer = returned_buffer(variant, (int)(output - build->outputs.items));
        if (output->type && output->type != buffer->type)
            raise_error(build->context, OW_ERR_TYPE, "the output '%s' may be %s or %s",
                        output->name, ow_type_name(output->type), ow_type_name(buffer->type));
        if (output->type && output->rank != buffer->shape.count) output->rank_member = "";
        if (output->rank < buffer->shape.count) output->rank = buffer->shape.count;
        output->type = buffer->type;
    }
}

/* A region that only leads to errors has no variant left, and one that only such lead to is not
 * reached. */
static void list_variants(Standalone *build) {
    Context *context = build->context;
    LIST(const Explored *) reached = {0};
    bool *is_reached = NEW_ARRAY(context, bool, build->exploration.regions.count);
    PUSH(context, reached, build->exploration.regions.items[0]);
    is_reached[0] = true;
    for (int i = 0; i < reached.count; i++) {
        EACH(item, reached.items[i]->cases) {
            Case *own = *item;
            if (own->error) continue;
            PUSH(context, build->variants, own);
            build->reads_data |= own->reads.count > 0;
            if (!own->callee) note_outputs(build, own);
            if (!own->callee || is_reached[own->callee->number]) continue;
            is_reached[own->callee->number] = true;
            PUSH(context, reached, own->callee);
        }
    }
    EACH(output, build->outputs)
        if (!output->type)
            raise_error(context, OW_ERR_MODEL, "no run of the model comes to an end");
    EACH(input, build->inputs) {
        if (!input->is_carried) continue;
        const StandaloneOutput *output = &build->outputs.items[input->output];
        if (output->type != input->type || output->rank != input->rank || output->rank_member)
            raise_error(context, OW_ERR_TYPE,
                        "cannot carry '%s' to '%s', which has another type or rank", output->name,
                        input->name);
        build->has_state = true;
    }
}

static const char *print_source(Standalone *build) {
    Context *context = build->context;
    Table numbers = {0};
    const char *kernels = print_kernels(build, &numbers);
    const char *regions = print_regions(build, &numbers);
    sign_weights(build, format_text(context, "%s%s", kernels, regions));
    Text text = text_new(context);
    text_add(&text, "%s\n", filled_template(build, "head.txt"));
    text_line(&text, "#define WEIGHTS_BYTES %" PRId64 "LL", build->bytes);
    text_line(&text, "#define FINGERPRINT 0x%016" PRIX64 "ULL", build->fingerprint);
    text_line(&text, "#define CHECKSUM 0x%016" PRIX64 "ULL", build->checksum);
    text_line(&text, "#define NEEDS_WEIGHTS %d", !build->embeds_constants);
    text_add(&text, "%s\n%s\n%s\n%s\n%s\n%s", print_limits(build), kernels, embedded_shares->text,
             filled_template(build, "launch.txt"), regions,
             filled_template(build, "interface.txt"));
    if (build->has_state)
        return format_text(context, "%s\n%s\n%s", text.bytes, print_carried(build),
                           filled_template(build, "interface_state.txt"));
    text_add(&text, "\n%s", filled_template(build, "interface_compute.txt"));
    if (!build->reads_data) text_add(&text, "\n%s", filled_template(build, "interface_run.txt"));
    return text.bytes;
}

void build_standalone(Context *context, Standalone *build) {
    build->context = context;
    explore_regions(context, build);
    list_variants(build);
    build->ranges = served_ranges(context, &build->exploration);
    build->served = describe_served(context, &build->exploration, build->ranges);
    choose_names(build);
    lay_out_weights(build);
    build->header = print_header(build);
    build->source = print_source(build);
}

void release_standalone(Standalone *build) {
    for (Held *held; (held = build->held); free(held)) {
        build->held = held->next;
        release_variant(held->variant);
    }
}
