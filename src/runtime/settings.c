#include "runtime/settings.h"

#include "base/lock.h"
#include "base/text.h"
#include "runtime/processor.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef ow_status Reader(Settings *settings, const char *value, ow_error *error);

typedef struct Setting {
    const char *name, *variable;
    Reader *read;
} Setting;

static ow_status read_device(Settings *settings, const char *value, ow_error *error) {
    settings->evaluates = same_text(value, "eval");
    if (settings->evaluates ||
        ow_device_from_name(value, &settings->device, &settings->device_index, NULL) == OW_OK)
        return OW_OK;
    return fail(error, OW_ERR_DEVICE,
                "unknown device '%s' (OPWELD_DEVICE); use cpu, eval, cuda or opencl, or with an "
                "index, cuda:1",
                value);
}

static ow_status read_isa(Settings *settings, const char *value, ow_error *error) {
    const Isa *isa = find_isa(value);
    if (!isa)
        return fail(error, OW_ERR_DEVICE, "unknown vector set '%s' (OPWELD_ISA); use " ISA_NAMES,
                    value);
    settings->target.isa = isa;
    return OW_OK;
}

static ow_status copy_path(char *path, const char *value, ow_error *error) {
    if (snprintf(path, PATH_MAX, "%s", value) < PATH_MAX) return OW_OK;
    return fail(error, OW_ERR_ARGUMENT, "the path '%.60s...' is too long; the most is %d bytes",
                value, PATH_MAX - 1);
}

static ow_status read_compiler(Settings *settings, const char *value, ow_error *error) {
    return copy_path(settings->compiler, value, error);
}

static ow_status read_cache(Settings *settings, const char *value, ow_error *error) {
    return copy_path(settings->cache, value, error);
}

ow_status parse_bytes(const char *name, const char *text, int64_t *bytes, ow_error *error) {
    static const char units[] = "KMG";
    char *end;
    errno = 0;
    int64_t count = strtoll(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    if (end == text || errno || end[unit != NULL] || count < 0 || count > INT64_MAX >> shift)
        return fail(error, OW_ERR_ARGUMENT,
                    "%s takes a number of bytes, as in 0, 4096, 64K or 2G, not '%s'", name, text);
    *bytes = count << shift;
    return OW_OK;
}

static ow_status read_cache_bytes(Settings *settings, const char *value, ow_error *error) {
    settings->sets_cache_bytes = true;
    return parse_bytes("OPWELD_CACHE_BYTES", value, &settings->target.cache_bytes, error);
}

/* Of the first, the second and the last cache, as in "48K,1M,32M". */
static ow_status read_processor_caches(Settings *settings, const char *value, ow_error *error) {
    char texts[3][24], rest;
    int64_t sizes[3];
    bool is_valid =
        sscanf(value, "%23[^,],%23[^,],%23[^,]%c", texts[0], texts[1], texts[2], &rest) == 3;
    for (int i = 0; i < 3 && is_valid; i++)
        is_valid = parse_bytes("", texts[i], &sizes[i], NULL) == OW_OK && sizes[i] >= 4 << 10 &&
                   sizes[i] <= 1 << 30;
    if (!is_valid)
        return fail(
            error, OW_ERR_ARGUMENT,
            "OPWELD_CACHE_SIZES takes three sizes from 4K to 1G, as in 48K,1M,32M, not '%s'",
            value);
    set_cache_sizes(settings, (CacheSizes){sizes[0], sizes[1], sizes[2]});
    return OW_OK;
}

static ow_status read_cache_limit(Settings *settings, const char *value, ow_error *error) {
    return parse_bytes("OPWELD_CACHE_LIMIT", value, &settings->cache_limit, error);
}

static ow_status read_launch_cost(Settings *settings, const char *value, ow_error *error) {
    int64_t *cost = &settings->target.launch_cost;
    if (parse_bytes("", value, cost, NULL) == OW_OK && *cost <= 1 << 30) return OW_OK;
    return fail(error, OW_ERR_ARGUMENT,
                "OPWELD_LAUNCH_COST takes a number of operations from 0 to 1G, not '%s'", value);
}

static ow_status read_fuse(Settings *settings, const char *value, ow_error *error) {
    settings->target.fuses = same_text(value, "on");
    if (settings->target.fuses || same_text(value, "off")) return OW_OK;
    return fail(error, OW_ERR_ARGUMENT, "'%s' is neither on nor off (OPWELD_FUSE)", value);
}

static const Setting known[] = {{"device", "OPWELD_DEVICE", read_device},
                                {"isa", "OPWELD_ISA", read_isa},
                                {"cc", "OPWELD_CC", read_compiler},
                                {"cache", "OPWELD_CACHE", read_cache},
                                {"cache_limit", "OPWELD_CACHE_LIMIT", read_cache_limit},
                                {"cache_bytes", "OPWELD_CACHE_BYTES", read_cache_bytes},
                                {"cache_sizes", "OPWELD_CACHE_SIZES", read_processor_caches},
                                {"launch_cost", "OPWELD_LAUNCH_COST", read_launch_cost},
                                {"fuse", "OPWELD_FUSE", read_fuse}};

static char overrides[COUNT_OF(known)][PATH_MAX];
static atomic_uint version = 1;

ow_status ow_configure(const char *name, const char *value, ow_error *error) {
    for (int i = 0; i < COUNT_OF(known); i++) {
        if (!same_text(known[i].name, name)) continue;
        Settings trial = {0};
        if (value && *value) TRY(known[i].read(&trial, value, error));
        lock_library();
        snprintf(overrides[i], PATH_MAX, "%s", value ? value : "");
        version++;
        unlock_library();
        return OW_OK;
    }
    return fail(error, OW_ERR_ARGUMENT,
                "unknown setting '%s'; there are device, isa, cc, cache, cache_limit, cache_bytes, "
                "cache_sizes, launch_cost and fuse",
                name ? name : "(null)");
}

void set_cache_sizes(Settings *settings, CacheSizes sizes) {
    settings->cache_sizes = sizes;
    settings->target.first_cache_bytes = sizes.first;
    settings->target.second_cache_bytes = sizes.second;
    /* Others share the last cache, and a huge one is hardly faster than memory for one process. */
    if (!settings->sets_cache_bytes)
        settings->target.cache_bytes = (sizes.last < 64 << 20 ? sizes.last : 64 << 20) / 4 * 3;
}

ow_status read_settings(Settings *settings, ow_error *error) {
    *settings = (Settings){.target = {isas, {OW_CPU}, true, .launch_cost = 128 << 10},
                           .compiler = DEFAULT_COMPILER,
                           .cache_limit = 512 << 20};
    set_cache_sizes(settings,
                    (CacheSizes){cache_bytes_at(1), cache_bytes_at(2), cache_bytes_at(3)});
    while (!processor_runs(settings->target.isa)) settings->target.isa++;
    ow_status status = OW_OK;
    lock_library();
    for (int i = 0; i < COUNT_OF(known) && status == OW_OK; i++) {
        const char *value = overrides[i][0] ? overrides[i] : getenv(known[i].variable);
        if (value && *value) status = known[i].read(settings, value, error);
    }
    unlock_library();
    return status;
}

unsigned settings_version(void) {
    return version;
}

/* Apart, so that a repeated call does not pay for its large stack frame. */
__attribute__((noinline)) static ow_status open_chosen_device(Device **device, ow_error *error) {
    Settings settings;
    *device = NULL;
    TRY(read_settings(&settings, error));
    if (settings.device == OW_CPU) return OW_OK;
    return open_device(settings.device, settings.device_index, device, error);
}

ow_status device_for_host_tensors(Device **device, ow_error *error) {
    static _Thread_local struct {
        unsigned version;
        Device *device;
    } chosen;
    unsigned present = version;
    if (chosen.version != present) {
        TRY(open_chosen_device(&chosen.device, error));
        chosen.version = present;
    }
    *device = chosen.device;
    return OW_OK;
}
