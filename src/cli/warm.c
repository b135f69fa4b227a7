/* opweld warm: compiles the kernels of all of a model's variants into the cache. */
#include "api/model.h"
#include "cli/build_subject.h"
#include "cli/commands.h"
#include "compile/explore.h"
#include "runtime/processor.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct Warming {
    Exploration exploration; /* first, as its hook gets that address */
    const Options *options;
    Invocation invocation;
    Settings settings;
} Warming;

static void fill_cache(Context *context, Exploration *exploration, Case *own) {
    const Settings *settings = &((Warming *)exploration)->settings;
    if (!load_steps(context, own->made.compiled.plan, (Loader){settings}, NULL))
        raise_error(context, OW_ERR_COMPILER,
                    "there is no C compiler '%s'; OPWELD_CC chooses another", settings->compiler);
}

/* A run has a symbol for each extent that the model leaves free, so one that the command line fixes
 * only narrows the range of that. */
static Region *find_entrance(Context *context, ow_model *model, Subject subject, Range **ranges) {
    Shaped *inputs = duplicate(context, subject.inputs, sizeof(Shaped) * (size_t)subject.count);
    for (int i = 0; i < subject.count; i++) {
        ow_port port = ow_model_input(model, i);
        for (int d = 0; d < inputs[i].rank; d++) {
            const Carried *carried = inputs[i].carried;
            if (d < port.rank && port.shape[d] >= 0) continue;
            if (carried && carried->first[d].is_fixed &&
                carried->first[d].extent == inputs[i].shape[d].extent)
                continue;
            const char *name = name_in_state(carried, d, d < port.rank ? port.size_names[d] : NULL);
            inputs[i].shape[d].name =
                name ? name : format_text(context, "%s_%d", inputs[i].name, d);
        }
    }
    Region *region = first_region(context, subject.network, inputs, subject.count, subject.outputs);
    *ranges = open_sizes(context, region, subject);
    for (int i = 0; i < subject.count; i++) {
        for (int d = 0; d < inputs[i].rank; d++) {
            Dimension given = subject.inputs[i].shape[d];
            int symbol = symbol_named(region, inputs[i].shape[d].name);
            if (symbol >= 0 && !given.name) (*ranges)[symbol] = (Range){given.extent, given.extent};
        }
    }
    return region;
}

static void warm_target(Context *context, Warming *warming, Subject subject, Region *region,
                        Range *ranges) {
    Settings *settings = &warming->settings;
    const ow_tensor **feeds = NEW_ARRAY(context, const ow_tensor *, region->operand_count);
    for (int i = 0, slot = 0; i < subject.count; i++)
        if (subject.inputs[i].type) feeds[slot++] = &subject.values[i];
    Exploration *exploration = &warming->exploration;
    *exploration = (Exploration){region,
                                 ranges,
                                 feeds,
                                 &settings->target,
                                 &settings->target,
                                 .warms = true,
                                 .adopt = fill_cache};
    explore(context, exploration);
    require_free_sizes(context, exploration);
    adopt_classes(context, exploration);
}

static void warm(Context *context, void *state) {
    Warming *warming = state;
    const Options *options = warming->options;
    Settings *settings = &warming->settings;
    raise_unless_ok(context, read_compile_settings(settings, context->error));
    if (!warming->invocation.model)
        raise_error(context, OW_ERR_ARGUMENT, "warm takes a model; run an operator to compile it");
    if (settings->device != OW_CPU || settings->evaluates)
        raise_error(context, OW_ERR_UNSUPPORTED, "warm compiles only for the device cpu");
    Subject subject = read_subject(context, &warming->invocation, options, NULL);
    Range *ranges;
    Region *region = find_entrance(context, warming->invocation.model, subject, &ranges);
    for (int t = 0; t == 0 || t < options->target_count; t++) {
        if (options->target_count) settings->target.isa = options->targets[t];
        const Isa *isa = settings->target.isa;
        Exploration *exploration = &warming->exploration;
        /* A processor that has dot instructions too takes other kernels for integer products. */
        for (const Isa *own = isas; own <= isa; own++) {
            if (own != isa && !same_text(own->base, isa->name)) continue;
            settings->target.isa = own;
            warm_target(context, warming, subject, region, ranges);
        }
        printf("target: %s\n%s", settings->target.isa->name,
               describe_served(context, exploration, served_ranges(context, exploration)));
    }
    printf("cache: %s\n", open_cache(context, settings->cache));
}

ow_status command_warm(const Options *options, ow_error *error) {
    Warming warming = {.options = options};
    Arena arena = {0};
    ow_status status = open_subject(options, &warming.invocation, error);
    if (status == OW_OK) status = context_run(&arena, error, warm, &warming);
    arena_free(&arena);
    release_invocation(&warming.invocation);
    return status;
}
