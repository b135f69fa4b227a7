/* What the two drivers have in common. */
#ifndef OW_RUNTIME_DEVICE_BACKEND_H
#define OW_RUNTIME_DEVICE_BACKEND_H

#include "runtime/device/device.h"

enum { MOST_DEVICES = 64, IDENTITY_BYTES = 1024, LOG_BYTES = 1500 };

/* Called by one thread at a time, and again after a failure. Counting starts the driver, and comes
 * first. It includes devices that are refused when they are opened. */
ow_status count_cuda(int *count, ow_error *error);
ow_status count_opencl(int *count, ow_error *error);
ow_status open_cuda(int index, Device **opened, ow_error *error);
ow_status open_opencl(int index, Device **opened, ow_error *error);

/* Neither driver survives fork(). Once one has been started, a child may not call it. */
void note_start(ow_device kind);
ow_status refuse_if_forked(ow_device kind, ow_error *error);

/* Fails unless the launch is within the device's Gpu, and has at most 2^31 - 1 blocks. */
ow_status check_limits(const Device *device, const DeviceLaunch *launch, ow_error *error);

/* A library's functions are listed once, as X(result, name, version, parameters). The list makes a
 * struct of pointers and the symbols that fill it; a test holds it against the real header. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define AS_POINTER(result, name, version, parameters) result(*name) parameters;
#define AS_SYMBOL(result, name, version, parameters) #name #version,
#define AS_ENUMERATOR(name, value) name = value,
// NOLINTEND(bugprone-macro-parentheses)

/* Fills a struct of pointers. Returns the first symbol that is missing, or NULL. */
const char *find_functions(void *library, const char *const *symbols, int count, void *pointers);

#endif
