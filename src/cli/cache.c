/* opweld cache: shows the kernel cache, or empties it. */
#include "compile/cache.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "runtime/settings.h"

#include <inttypes.h>
#include <stdio.h>

static void show_cache(Context *context, void *state) {
    const Options *options = state;
    Settings *settings = NEW(context, Settings);
    raise_unless_ok(context, read_settings(settings, context->error));
    const char *folder = open_cache(context, settings->cache);
    CacheContents left =
        trim_cache(context, (Cache){folder, options->clears ? -1 : INT64_MAX}, NULL);
    if (options->clears && left.entries)
        raise_error(context, OW_ERR_FILE, "cannot empty %s; is it read-only?", folder);
    if (!options->is_json) {
        printf("folder:   %s\nkernels:  %" PRId64 "\nbytes:    %" PRId64 "\nlimit:    %" PRId64
               "\n",
               folder, left.entries, left.bytes, settings->cache_limit);
        return;
    }
    json_open(NULL, '{');
    json_text("folder", folder);
    json_integer("kernels", left.entries);
    json_integer("bytes", left.bytes);
    json_integer("limit", settings->cache_limit);
    json_close('}');
}

ow_status command_cache(const Options *options, ow_error *error) {
    Arena arena = {0};
    ow_status status = context_run(&arena, error, show_cache, (void *)options);
    arena_free(&arena);
    return status;
}
