/* What ow_configure() and the environment ask for. */
#ifndef OW_RUNTIME_SETTINGS_H
#define OW_RUNTIME_SETTINGS_H

#include "runtime/device/device.h"

#include <limits.h>

#define DEFAULT_COMPILER "cc"

/* Of a processor's data caches, in bytes. */
typedef struct CacheSizes {
    int64_t first, second, last;
} CacheSizes;

typedef struct Settings {
    bool evaluates;
    ow_device device; /* where host tensors are computed */
    int device_index;
    Target target;
    char compiler[PATH_MAX]; /* as it was named */
    char cache[PATH_MAX];    /* empty for the default */
    int64_t cache_limit;     /* in bytes */
    CacheSizes cache_sizes;  /* that `target` follows */
    bool sets_cache_bytes;   /* but for `target.cache_bytes` */
} Settings;

ow_status read_settings(Settings *settings, ow_error *error);

void set_cache_sizes(Settings *settings, CacheSizes sizes);

/* Changes whenever ow_configure() is called. */
unsigned settings_version(void);

/* Opens the device of the setting; NULL stands for the CPU. It is read once for each version. */
ow_status device_for_host_tensors(Device **device, ow_error *error);

/* With K, M and G as powers of 1024. `name` is for the message. */
ow_status parse_bytes(const char *name, const char *text, int64_t *bytes, ow_error *error);

#endif
