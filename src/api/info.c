#include "compile/kernels.h"
#include "runtime/location.h"
#include "runtime/processor.h"
#include "runtime/settings.h"

#include <stdio.h>
#include <string.h>

typedef struct Survey {
    Settings settings;
    ow_info *info;
    bool has_kernels; /* in a cache, for the host */
} Survey;

static void find_compiler(Context *context, void *state) {
    Survey *survey = state;
    const Toolchain *toolchain =
        find_toolchain(context, survey->settings.compiler, survey->settings.target.isa);
    if (toolchain)
        snprintf(survey->info->compiler, sizeof survey->info->compiler, "%s", toolchain->path);
}

static void find_cache(Context *context, void *state) {
    Survey *survey = state;
    FolderSearch search = {context, survey->settings.cache};
    while (!survey->has_kernels && next_folder(&search))
        survey->has_kernels = read_cache_sizes(search.folder, &(CacheSizes){0});
    snprintf(survey->info->cache, sizeof survey->info->cache, "%s",
             open_cache(context, survey->settings.cache));
}

ow_status ow_get_info(ow_info *info, ow_error *error) {
    if (!info) return fail(error, OW_ERR_ARGUMENT, "ow_get_info: info is NULL");
    Survey survey = {.info = info};
    TRY(read_compile_settings(&survey.settings, error));
    *info = (ow_info){.cache_bytes = survey.settings.target.cache_bytes,
                      .compilations = compilation_count(),
                      .uploads = upload_count(),
                      .downloads = download_count(),
                      .threads = ow_get_num_threads()};
    Arena arena = {0};
    ow_status status = context_run(&arena, error, find_compiler, &survey);
    context_run(&arena, NULL, find_cache, &survey); /* a call would say what is wrong with it */
    arena_free(&arena);
    ow_device device = survey.settings.device;
    bool evaluates = survey.settings.evaluates ||
                     (device == OW_CPU && !info->compiler[0] && !survey.has_kernels);
    snprintf(info->device, sizeof info->device, "%.15s",
             evaluates ? "eval" : describe_device(device, survey.settings.device_index).text);
    snprintf(info->isa, sizeof info->isa, "%s", survey.settings.target.isa->name);
    for (const Isa *isa = isas; isa->name; isa++) {
        size_t used = strlen(info->isas);
        if (processor_runs(isa))
            snprintf(info->isas + used, sizeof info->isas - used, "%s%s", used ? " " : "",
                     isa->name);
    }
    return status;
}
