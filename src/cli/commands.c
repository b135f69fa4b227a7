#include "cli/commands.h"

#include "cli/json.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

ow_status command_explain(Invocation *invocation, const char *form, ow_error *error) {
    if (invocation->model) return explain_model(invocation, form, error);
    char *text;
    TRY(ow_explain(invocation->op, invocation->arguments, invocation->count,
                   form ? form : "summary", &text, error));
    fputs(text, stdout);
    free(text);
    return OW_OK;
}

/* One line for each device. Without any, the line says what is missing. */
static void print_devices(ow_device kind) {
    int count = ow_device_count(kind);
    for (int index = 0; index == 0 || index < count; index++) {
        ow_device_info device;
        ow_error reason;
        char label[32];
        snprintf(label, sizeof label, count ? "%s:%d:" : "%s:", ow_device_name(kind), index);
        if (ow_get_device_info(kind, index, &device, &reason) == OW_OK)
            printf("%-12s %s, %.1f GiB%s\n", label, device.name,
                   (double)device.memory_bytes / (1 << 30), device.has_f64 ? "" : ", no f64");
        else
            printf("%-12s none (%s)\n", label, reason.message);
    }
}

static bool has_device(ow_device kind) {
    ow_device_info device;
    for (int index = ow_device_count(kind); index-- > 0;)
        if (ow_get_device_info(kind, index, &device, NULL) == OW_OK) return true;
    return false;
}

static void list_devices(ow_device kind) {
    ow_device_info device;
    json_open(ow_device_name(kind), '[');
    for (int index = 0, count = ow_device_count(kind); index < count; index++) {
        if (ow_get_device_info(kind, index, &device, NULL) != OW_OK) continue;
        json_open(NULL, '{');
        json_integer("index", index);
        json_text("name", device.name);
        json_integer("memory_bytes", device.memory_bytes);
        json_truth("has_f64", device.has_f64);
        json_close('}');
    }
    json_close(']');
}

static ow_status print_as_json(const ow_info *info) {
    json_open(NULL, '{');
    json_text("version", OW_VERSION);
    json_text("compiler", *info->compiler ? info->compiler : NULL);
    json_text("isa", info->isa);
    json_text("device", info->device);
    list_devices(OW_CUDA);
    list_devices(OW_OPENCL);
    json_integer("threads", info->threads);
    json_text("cache", *info->cache ? info->cache : NULL);
    json_integer("cache_bytes", info->cache_bytes);
    json_close('}');
    return OW_OK;
}

ow_status command_info(bool is_json, ow_error *error) {
    ow_info info;
    TRY(ow_get_info(&info, error));
    if (is_json) return print_as_json(&info);
    printf("version:     %s\n", OW_VERSION);
    printf("compiler:    %s\n", *info.compiler ? info.compiler : "none");
    printf("vector set:  %s (available: %s)\n", info.isa, info.isas);
    printf("device:      %s (available: %s%s%s)\n", info.device,
           *info.compiler ? "cpu eval" : "eval", has_device(OW_CUDA) ? " cuda" : "",
           has_device(OW_OPENCL) ? " opencl" : "");
    print_devices(OW_CUDA);
    print_devices(OW_OPENCL);
    printf("threads:     %d\n", info.threads);
    printf("cache:       %s\n", *info.cache ? info.cache : "none");
    printf("streaming:   above %" PRId64 " bytes\n", info.cache_bytes);
    return OW_OK;
}
