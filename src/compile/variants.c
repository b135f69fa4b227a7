#include "compile/variants.h"

#include "base/lock.h"
#include "base/memory.h"
#include "base/progress.h"
#include "base/warning.h"
#include "runtime/processor.h"
#include "runtime/workspace.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_VARIANTS = 256 };

/* ---- Making one ---- */

typedef struct Build {
    Lookup *lookup;
    Variant *variant;
    Settings settings;
    Loader loader;
    Arena workspace;
    const Plan *plan; /* in the workspace, with the text of its kernels */
    bool evaluates, lacks_compiler;
    int most_threads; /* in a block on a device */
} Build;

static void drop_plan(Variant *variant) {
    for (int i = 0; variant->kernels && i < variant->executable.plan->steps.count; i++)
        unload_kernel(&variant->kernels[i]);
    variant->kernels = NULL;
    release_bundles(&variant->bundles);
    arena_free(&variant->arena);
}

void release_variant(Variant *variant) {
    if (!variant || atomic_fetch_sub(&variant->users, 1) != 1) return;
    drop_plan(variant);
    free(variant);
}

static Variant *new_variant(Purpose purpose, size_t signature_bytes) {
    static _Atomic uint64_t serials;
    Variant *variant = calloc(1, sizeof *variant + signature_bytes);
    if (!variant) return NULL;
    variant->executable = (Executable){.device = purpose.device, .serial = ++serials};
    variant->users = 1;
    variant->purpose = purpose;
    variant->settings_version = settings_version();
    return variant;
}

static const Target *target_of(Context *context, Build *build) {
    Purpose purpose = build->variant->purpose;
    Target *target = &build->settings.target;
    if (purpose.device) {
        target = NEW(context, Target);
        *target = gpu_target(purpose.device->gpu, &build->settings.target);
        target->gpu.most_threads = build->most_threads;
    } else if (!purpose.is_survey) {
        build->evaluates = build->settings.evaluates || purpose.evaluates || build->lacks_compiler;
        if (build->evaluates) return NULL;
        if (!processor_runs(target->isa))
            raise_error(context, OW_ERR_DEVICE, "this processor does not have %s (OPWELD_ISA)",
                        target->isa->name);
    }
    return target;
}

static void make_plan(Context *context, void *state) {
    Build *build = state;
    build->plan = build->lookup->make_plan(context, build->lookup, target_of(context, build),
                                           &build->variant->usage);
}

static void keep_plan(Context *context, void *state) {
    Build *build = state;
    Executable *executable = &build->variant->executable;
    const Plan *plan = executable->plan = plan_copy(context, build->plan);
    executable->frame_bytes = measure_frame(plan, executable->device);
    executable->code = NEW_ARRAY(context, Code, plan->steps.count);
    if (plan->constants.count || (plan->steps.count && plan->steps.items[0].phase == ONCE))
        executable->resident = NEW_ARRAY(context, DeviceAddress, plan->buffers.count);
    build->variant->kernels = NEW_ARRAY(context, LoadedKernel, plan->steps.count);
}

static void load_kernels(Context *context, void *state) {
    Build *build = state;
    Variant *variant = build->variant;
    build->lacks_compiler = !load_steps(context, build->plan, build->loader, variant->kernels);
    for (int i = 0; i < build->plan->steps.count; i++) {
        const LoadedKernel *kernel = &variant->kernels[i];
        variant->executable.code[i] = build->loader.device ? (Code){.on_device = kernel->on_device}
                                                           : (Code){kernel->function};
    }
}

void adopt_plan(Context *context, const Plan *plan, const int64_t *registers, Loader loader,
                Family *family, Variant **variant) {
    if (!(*variant = new_variant((Purpose){loader.device}, 0)))
        pass_on(context, fail_to_allocate(context->error, sizeof **variant));
    Build build = {.variant = *variant, .loader = loader, .plan = plan};
    raise_unless_ok(context, context_run(&(*variant)->arena, context->error, keep_plan, &build));
    load_kernels(context, &build);
    if (build.lacks_compiler)
        raise_error(context, OW_ERR_COMPILER,
                    "there is no C compiler '%s'; OPWELD_CC chooses another",
                    loader.settings->compiler);
    raise_unless_ok(context, prepare_constants(&family->constants, &(*variant)->executable, plan,
                                               registers, &(*variant)->bundles, context->error));
}

/* A cache that has the general variant need not be writable, nor have a compiler beside it. */
static ow_status load_if_possible(Build *build, ow_error *error) {
    ow_error own;
    ow_status status = context_run(&build->workspace, &own, load_kernels, build);
    if (status == OW_ERR_FILE) TRY(check_interruption(error)); /* which has that status too */
    build->variant->lacks_kernels =
        build->evaluates || build->lacks_compiler || status == OW_ERR_FILE;
    if (status == OW_OK || status == OW_ERR_FILE) return OW_OK;
    return fail(error, status, "%s", own.message);
}

static ow_status run_build(Build *build, ow_error *error) {
    TRY(context_run(&build->workspace, error, make_plan, build));
    if (build->evaluates) arena_adopt(&build->variant->arena, &build->workspace); /* its stages */
    TRY(context_run(&build->variant->arena, error, keep_plan, build));
    if (build->variant->purpose.is_optional) return load_if_possible(build, error);
    TRY(context_run(&build->workspace, error, load_kernels, build));
    if (!build->lacks_compiler) return OW_OK;
    leave_warning("the C compiler '%.200s' was not found, so opweld uses its slow evaluator; "
                  "install gcc or clang, or run pip install \"opweld[cc]\", or set OPWELD_CC to a "
                  "program, without arguments",
                  build->settings.compiler);
    drop_plan(build->variant);
    arena_free(&build->workspace);
    return run_build(build, error);
}

/* The largest block that all the kernels can run, a power of two. */
static int most_threads_of(const Executable *executable) {
    Device *device = executable->device;
    int most = device->gpu.most_threads;
    for (int i = 0; i < executable->plan->steps.count; i++) {
        DeviceKernel *kernel = executable->code[i].on_device;
        int of_kernel = kernel ? device->driver->most_threads(device, kernel) : most;
        while (most > 1 && most > of_kernel) most /= 2;
    }
    return most;
}

/* Only a compiled kernel tells if its registers allow smaller blocks than the device's. */
static ow_status build_to_fit(Build *build, ow_error *error) {
    Device *device = build->variant->purpose.device;
    TRY(read_compile_settings(&build->settings, error));
    build->loader = (Loader){&build->settings, device};
    if (!device) return run_build(build, error);
    for (int fitting = device->gpu.most_threads;; drop_plan(build->variant)) {
        build->most_threads = fitting;
        arena_free(&build->workspace);
        TRY(run_build(build, error));
        fitting = most_threads_of(&build->variant->executable);
        if (fitting >= build->most_threads) return OW_OK;
    }
}

/* ---- Finding one ---- */

static const Instruction *try_variant(Frame *frame, const Variant *variant, const Lookup *lookup) {
    memcpy(frame->registers, lookup->symbols, sizeof(int64_t) * (size_t)lookup->symbol_count);
    return plan_refusal(variant->executable.plan, frame->registers, lookup->operands);
}

static bool is_candidate(const Variant *variant, const Lookup *lookup, unsigned version) {
    return variant->settings_version == version &&
           variant->purpose.device == lookup->purpose.device &&
           variant->purpose.is_survey == lookup->purpose.is_survey &&
           variant->purpose.evaluates == lookup->purpose.evaluates &&
           variant->purpose.is_optional == lookup->purpose.is_optional &&
           memcmp(variant->signature, lookup->signature, lookup->signature_bytes) == 0;
}

/* Returns the slot of an operand that has to be downloaded first, or -1. */
static int search_variants(Frame *frame, const Lookup *lookup) {
    Variants *variants = lookup->variants;
    unsigned version = settings_version();
    for (Variant **link = &variants->first, *variant; (variant = *link); link = &variant->next) {
        if (!is_candidate(variant, lookup, version) ||
            !reserve_frame(frame, variant->executable.frame_bytes))
            continue;
        const Instruction *refusal = try_variant(frame, variant, lookup);
        if (refusal && refusal->opcode >= OPCODE_READ) return refusal->left;
        if (refusal) continue;
        *link = variant->next;
        variant->next = variants->first;
        variants->first = variant;
        variant->users++;
        enter_frame(frame, &variant->executable);
        break;
    }
    return -1;
}

static ow_status look_up_variant(Frame *frame, Lookup *lookup, ow_error *error) {
    for (;;) {
        lock_library();
        int missing = search_variants(frame, lookup);
        unlock_library();
        if (missing < 0) return OW_OK;
        TRY(lookup->download(lookup, missing, error));
    }
}

static void release_list(Variant *first) {
    for (Variant *variant; (variant = first); release_variant(variant)) first = variant->next;
}

/* The least recently used makes way. So do a model's for earlier settings, which hold weights. */
static void add_variant(const Lookup *lookup, Variant *added) {
    Variant *unwanted = NULL;
    int count = 0;
    lock_library();
    added->users++;
    added->next = lookup->variants->first;
    lookup->variants->first = added;
    for (Variant **link = &lookup->variants->first, *variant; (variant = *link);) {
        bool is_stale = lookup->family && variant->settings_version != added->settings_version;
        if (!is_stale && count++ < MOST_VARIANTS) {
            link = &variant->next;
            continue;
        }
        *link = variant->next;
        variant->next = unwanted;
        unwanted = variant;
    }
    unlock_library();
    release_list(unwanted);
}

static ow_status complete_variant(Frame *frame, Build *build, ow_error *error) {
    Lookup *lookup = build->lookup;
    Variant *variant = build->variant;
    TRY(build_to_fit(build, error));
    size_t bytes = variant->executable.frame_bytes;
    if (!reserve_frame(frame, bytes)) return fail_to_allocate(error, bytes);
    if (try_variant(frame, variant, lookup))
        return fail(error, OW_ERR_SHAPE, "the sizes of this call overflow 64 bits");
    if (!lookup->family) return OW_OK;
    variant->executable.region = lookup->variants;
    if (variant->lacks_kernels) return OW_OK;
    return prepare_constants(&lookup->family->constants, &variant->executable, build->plan,
                             frame->registers, &variant->bundles, error);
}

/* Apart, so that a repeated call does not pay for its large stack frame. */
__attribute__((noinline)) static ow_status compile_variant(Frame *frame, Lookup *lookup,
                                                           ow_error *error) {
    Build build = {lookup, new_variant(lookup->purpose, lookup->signature_bytes)};
    if (!build.variant) return fail_to_allocate(error, sizeof *build.variant);
    memcpy(build.variant->signature, lookup->signature, lookup->signature_bytes);
    ow_status status = complete_variant(frame, &build, error);
    bool was_large = build.workspace.total + build.workspace.adopted > (size_t)4 << 20;
    arena_free(&build.workspace);
    if (was_large) return_free_pages();
    if (status != OW_OK) {
        release_variant(build.variant);
        return status;
    }
    enter_frame(frame, &build.variant->executable);
    add_variant(lookup, build.variant);
    return OW_OK;
}

/* One thread plans for a model while the others wait, as they most likely want the same plan. The
 * process's number marks it, since the child of a fork has nobody to wait for. */
static ow_status compile_exclusively(Frame *frame, Lookup *lookup, ow_error *error) {
    atomic_int *planner = &lookup->family->planner;
    for (int own = getpid(); atomic_exchange(planner, own) == own; usleep(1000))
        TRY(check_interruption(error));
    ow_status status = look_up_variant(frame, lookup, error);
    if (status == OW_OK && !frame->executable) status = compile_variant(frame, lookup, error);
    *planner = 0;
    return status;
}

ow_status open_frame(Frame *frame, Lookup *lookup, ow_error *error) {
    start_frame(frame);
    TRY(look_up_variant(frame, lookup, error));
    if (frame->executable) return OW_OK;
    return lookup->family ? compile_exclusively(frame, lookup, error)
                          : compile_variant(frame, lookup, error);
}

void close_frame(Frame *frame) {
    release_variant((Variant *)frame->executable);
    end_frame(frame);
}

void free_variants(Variants *variants) {
    if (variants->first && variants->first->executable.region) free_workspaces(variants);
    release_list(variants->first);
    variants->first = NULL;
}
