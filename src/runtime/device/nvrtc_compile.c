/* Choosing an NVRTC, and compiling CUDA text with it. */
#include "runtime/device/cuda_device.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ARCHITECTURES = 256 };

/* The same bits as the CPU: no contraction, subnormals kept, IEEE division and square root.
 * Hexadecimal floats are C++17, which is not NVRTC 11's default. */
static const char *const exact_flags[] = {"--fmad=false",     "--ftz=false", "--prec-div=true",
                                          "--prec-sqrt=true", "--std=c++17", "--disable-warnings"};

/* The highest that it knows and that the device can run, or 0. */
static int best_architecture(const NvrtcFunctions *api, int of_device) {
    int known[MOST_ARCHITECTURES], count = 0, best = 0;
    if (api->nvrtcGetNumSupportedArchs(&count) || count > MOST_ARCHITECTURES ||
        api->nvrtcGetSupportedArchs(known))
        return 0;
    for (int i = 0; i < count; i++)
        if (known[i] <= of_device && known[i] > best) best = known[i];
    return best;
}

/* NVRTC opens its builtins by name, which fails in a folder that the loader does not search unless
 * they are loaded already. If they are elsewhere, NVRTC looks for itself. */
static void load_builtins(void *library, const Nvrtc *nvrtc) {
    Dl_info place;
    if (!dladdr(dlsym(library, "nvrtcVersion"), &place)) return;
    const char *slash = strrchr(place.dli_fname, '/');
    if (!slash) return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - place.dli_fname),
             place.dli_fname, nvrtc->major, nvrtc->minor);
    dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

typedef struct Adoption {
    NvrtcNeeds needs;
    Nvrtc *nvrtc;
} Adoption;

static ow_status adopt_nvrtc(void *library, void *adoption, ow_error *error) {
    NvrtcNeeds needs = ((Adoption *)adoption)->needs;
    Nvrtc *nvrtc = ((Adoption *)adoption)->nvrtc;
    static const char *const symbols[] = {NVRTC_FUNCTIONS(AS_SYMBOL)};
    const char *missing = find_functions(library, symbols, COUNT_OF(symbols), &nvrtc->api);
    if (missing) return fail(error, OW_ERR_DEVICE, "it lacks %s, which NVRTC 11.2 has", missing);
    if (nvrtc->api.nvrtcVersion(&nvrtc->major, &nvrtc->minor) != NVRTC_SUCCESS)
        return fail(error, OW_ERR_DEVICE, "it does not tell its version");
    if (nvrtc->major > needs.driver_major)
        return fail(error, OW_ERR_DEVICE, "NVRTC %d.%d is too new for a driver of CUDA %d",
                    nvrtc->major, nvrtc->minor, needs.driver_major);
    int architecture = best_architecture(&nvrtc->api, needs.architecture);
    if (!architecture)
        return fail(error, OW_ERR_DEVICE, "NVRTC %d.%d is too new for sm_%d", nvrtc->major,
                    nvrtc->minor, needs.architecture);
    nvrtc->makes_ptx = architecture != needs.architecture;
    snprintf(nvrtc->architecture_flag, sizeof nvrtc->architecture_flag, "--gpu-architecture=%s_%d",
             nvrtc->makes_ptx ? "compute" : "sm", architecture);
    load_builtins(library, nvrtc);
    return OW_OK;
}

static ow_status fail_without_nvrtc(const char *refusal, int major, ow_error *error) {
    return fail(
        error, OW_ERR_DEVICE,
        "CUDA needs NVRTC, and none was found%s%s%s; install CUDA %d's toolkit or the wheel "
        "nvidia-cuda-nvrtc%s, or set OPWELD_NVRTC to a libnvrtc.so",
        *refusal ? " that suits (" : "", refusal, *refusal ? ")" : "", major,
        major > 12    ? ""
        : major == 12 ? "-cu12"
                      : "-cu11");
}

ow_status find_nvrtc(NvrtcNeeds needs, Nvrtc *nvrtc, ow_error *error) {
    Adoption adoption = {needs, nvrtc};
    ToolkitLibrary wanted = {
        "nvrtc", "nvidia/cuda_nvrtc/lib", ".2", needs.driver_major, adopt_nvrtc, &adoption};
    const char *chosen = getenv("OPWELD_NVRTC");
    if (chosen && !*chosen) chosen = NULL;
    bool is_found;
    TRY(find_in_toolkit(&wanted, chosen, &is_found, error));
    if (is_found) return OW_OK;
    if (!chosen) return fail_without_nvrtc(wanted.refusal, needs.driver_major, error);
    return fail(error, OW_ERR_DEVICE, "cannot use the NVRTC that OPWELD_NVRTC names, %s",
                *wanted.refusal ? wanted.refusal : chosen);
}

void describe_nvrtc(const Nvrtc *nvrtc, char *text, size_t capacity) {
    snprintf(text, capacity, "NVRTC %d.%d %s", nvrtc->major, nvrtc->minor,
             nvrtc->architecture_flag);
    for (int i = 0; i < COUNT_OF(exact_flags); i++) {
        size_t length = strlen(text);
        snprintf(text + length, capacity - length, " %s", exact_flags[i]);
    }
}

/* The length of a log or of PTX counts its final zero. */
static unsigned take(nvrtcProgram program, unsigned (*measure)(nvrtcProgram, size_t *),
                     unsigned (*copy)(nvrtcProgram, char *), Binary *taken) {
    size_t length = 0;
    unsigned code = measure(program, &length);
    if (code) return code;
    char *bytes = calloc(length + 1, 1);
    code = bytes ? copy(program, bytes) : NVRTC_ERROR_OUT_OF_MEMORY;
    if (code)
        free(bytes);
    else
        *taken = (Binary){bytes, length};
    return code;
}

static ow_status report(const Nvrtc *nvrtc, nvrtcProgram program, unsigned code, ow_error *error) {
    const NvrtcFunctions *api = &nvrtc->api;
    Binary log = {0};
    if (program) take(program, api->nvrtcGetProgramLogSize, api->nvrtcGetProgramLog, &log);
    ow_status status = code == NVRTC_ERROR_OUT_OF_MEMORY ? OW_ERR_MEMORY : OW_ERR_COMPILER;
    set_error(error, status, "NVRTC %d.%d failed with %s; OPWELD_NVRTC chooses another%s%.*s",
              nvrtc->major, nvrtc->minor, api->nvrtcGetErrorString(code),
              log.length > 1 ? ":\n" : "", LOG_BYTES, log.bytes ? log.bytes : "");
    free(log.bytes);
    return status;
}

ow_status compile_with_nvrtc(const Nvrtc *nvrtc, const char *text, Binary *binary,
                             ow_error *error) {
    const NvrtcFunctions *api = &nvrtc->api;
    const char *flags[1 + COUNT_OF(exact_flags)] = {nvrtc->architecture_flag};
    memcpy(flags + 1, exact_flags, sizeof exact_flags);
    nvrtcProgram program = NULL;
    unsigned code = api->nvrtcCreateProgram(&program, text, "kernel.cu", 0, NULL, NULL);
    if (code) return report(nvrtc, NULL, code, error);
    code = api->nvrtcCompileProgram(program, COUNT_OF(flags), flags);
    if (!code)
        code = nvrtc->makes_ptx ? take(program, api->nvrtcGetPTXSize, api->nvrtcGetPTX, binary)
                                : take(program, api->nvrtcGetCUBINSize, api->nvrtcGetCUBIN, binary);
    ow_status status = code ? report(nvrtc, program, code, error) : OW_OK;
    api->nvrtcDestroyProgram(&program);
    return status;
}
