/* OpenCL lets a device flush f32 subnormals, and miss a quotient by 2.5 ULP. Some that make no
 * better promise are exact all the same, so they are tried. An inexact division is wrong for a
 * large share of all operands, and a small sample finds it. */
#include "runtime/device/opencl_device.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLES = 512, RESULTS = 4 };

typedef struct Sample {
    float left, right, results[RESULTS];
} Sample;

static const char *const operations[RESULTS] = {"sum", "product", "quotient", "square root"};

static const char trial_text[] =
    "typedef struct { long at[1]; } Words;\n"
    "__kernel void kernel_0(__global float *samples, Words words, __local uint4 *shared) {\n"
    "    __global float *sample = samples + 6 * get_global_id(0);\n"
    "    float left = sample[0], right = sample[1];\n"
    "    sample[2] = left + right;\n"
    "    sample[3] = left * right;\n"
    "    sample[4] = left / right;\n"
    "    sample[5] = sqrt(left);\n"
    "}\n";

/* Positive, finite and not zero; one in four is subnormal. */
static float draw(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    uint32_t bits = (uint32_t)(*state >> 30) % (*state >> 62 ? 0x7f7fffff : 0x7fffff) + 1;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static ow_status run_on(Device *device, DeviceKernel *kernel, Sample *samples, ow_error *error) {
    const Driver *driver = device->driver;
    size_t bytes = sizeof *samples * SAMPLES;
    DeviceAddress buffer;
    TRY(driver->allocate(device, bytes, &buffer, error));
    DeviceLaunch launch = {&buffer, 1, &buffer.offset, 1, .blocks = SAMPLES, .threads = 1};
    ow_status status = driver->upload(device, NULL, buffer, samples, bytes, error);
    if (status == OW_OK) status = driver->launch(device, NULL, kernel, &launch, error);
    if (status == OW_OK) status = driver->download(device, NULL, samples, buffer, bytes, error);
    driver->release(device, buffer);
    return status;
}

static ow_status compute(Device *device, Sample *samples, ow_error *error) {
    Binary binary;
    TRY(device->driver->compile(device, trial_text, &binary, error));
    DeviceKernel *kernel;
    ow_status status = device->driver->load(device, binary, &kernel, error);
    free(binary.bytes);
    TRY(status);
    status = run_on(device, kernel, samples, error);
    device->driver->unload(device, kernel);
    return status;
}

ow_status try_arithmetic(Device *device, ow_error *error) {
    Sample samples[SAMPLES];
    uint64_t state = 0;
    for (int i = 0; i < SAMPLES; i++) {
        samples[i] = (Sample){.left = draw(&state)};
        samples[i].right = draw(&state);
    }
    TRY(compute(device, samples, error));
    for (const Sample *sample = samples; sample < samples + SAMPLES; sample++) {
        float left = sample->left, right = sample->right;
        float exact[RESULTS] = {left + right, left * right, left / right, sqrtf(left)};
        for (int i = 0; i < RESULTS; i++)
            if (sample->results[i] != exact[i])
                return fail(error, OW_ERR_DEVICE,
                            "opencl:%d (%s) cannot be used: its f32 arithmetic is not IEEE 754's, "
                            "so results would differ from the CPU's (a %s is %a, not %a)",
                            device->index, device->gpu.name, operations[i],
                            (double)sample->results[i], (double)exact[i]);
    }
    return OW_OK;
}
