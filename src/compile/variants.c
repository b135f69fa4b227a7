#include "compile/variants.h"

#include "base/lock.h"
#include "base/warning.h"
#include "compile/cache.h"
#include "runtime/processor.h"
#include "runtime/settings.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_VARIANTS = 256 };

typedef struct Build {
    const Request *request;
    Variant *variant;
    Settings settings;
    Arena workspace;
    const Plan *plan; /* in the workspace */
    bool evaluates, lacks_compiler;
    Phase least;
    int most_threads; /* in a block on a device */
} Build;

static void drop_plan(Variant *variant) {
    for (int i = 0; variant->kernels && i < variant->plan->steps.count; i++)
        unload_kernel(&variant->kernels[i]);
    variant->kernels = NULL;
    arena_free(&variant->arena);
}

static void free_variant(Variant *variant) {
    drop_plan(variant);
    free(variant);
}

void release_variant(Variant *variant) {
    if (variant && atomic_fetch_sub(&variant->users, 1) == 1) free_variant(variant);
}

static const Plan *plan_for_host(Context *context, Build *build) {
    const Target *target = &build->settings.target;
    build->evaluates =
        build->settings.evaluates || build->variant->purpose.evaluates || build->lacks_compiler;
    if (!build->evaluates && !processor_runs(target->isa))
        raise_error(context, OW_ERR_DEVICE, "this processor does not have %s (OPWELD_ISA)",
                    target->isa->name);
    return compile_call(context, build->request, build->evaluates ? NULL : target).plan;
}

static void make_plan(Context *context, void *state) {
    Build *build = state;
    Purpose purpose = build->variant->purpose;
    if (purpose.is_survey) {
        build->plan = find_usage(context, build->request, &build->variant->usage);
    } else if (purpose.device) {
        Target *target = NEW(context, Target);
        *target = gpu_target(purpose.device->gpu, build->settings.target.fuses);
        target->gpu.most_threads = build->most_threads;
        build->plan = compile_call(context, build->request, target).plan;
    } else {
        build->plan = plan_for_host(context, build);
    }
}

static size_t host_frame_bytes(const Plan *plan) {
    int words = 0;
    EACH(step, plan->steps)
        if (step->buffers.count + step->sizes.count > words)
            words = step->buffers.count + step->sizes.count;
    return sizeof(int64_t) * (size_t)(words + plan->registers.count + plan->buffers.count);
}

static void keep_plan(Context *context, void *state) {
    Build *build = state;
    Variant *variant = build->variant;
    const Plan *plan = variant->plan = plan_copy(context, build->plan);
    variant->frame_bytes =
        variant->purpose.device ? device_frame_bytes(plan) : host_frame_bytes(plan);
    variant->kernels = NEW_ARRAY(context, LoadedKernel, plan->steps.count);
}

static void load_kernels(Context *context, void *state) {
    Build *build = state;
    Loader loader = {&build->settings, build->variant->purpose.device, build->least};
    build->lacks_compiler = !load_steps(context, build->plan, loader, build->variant->kernels);
}

void adopt_plan(Context *context, const Plan *plan, const Settings *settings, Phase least,
                Variant **variant) {
    if (!(*variant = calloc(1, sizeof **variant)))
        pass_on(context, fail_to_allocate(context->error, sizeof **variant));
    (*variant)->users = 1;
    Build build = {.variant = *variant, .settings = *settings, .plan = plan, .least = least};
    raise_unless_ok(context, context_run(&(*variant)->arena, context->error, keep_plan, &build));
    load_kernels(context, &build);
    if (build.lacks_compiler) /* a model can still run on the evaluator */
        raise_error(context, least == EACH_CALL ? OW_ERR_UNSUPPORTED : OW_ERR_COMPILER,
                    "there is no C compiler '%s'; OPWELD_CC chooses another", settings->compiler);
}

static ow_status run_build(Build *build, ow_error *error) {
    TRY(read_compile_settings(&build->settings, error));
    TRY(context_run(&build->workspace, error, make_plan, build));
    if (build->evaluates) { /* the evaluator needs the stages */
        build->variant->arena = build->workspace;
        build->workspace = (Arena){0};
    }
    TRY(context_run(&build->variant->arena, error, keep_plan, build));
    TRY(context_run(&build->workspace, error, load_kernels, build));
    if (!build->lacks_compiler) return OW_OK;
    leave_warning("the C compiler '%.200s' was not found, so opweld uses its slow evaluator; "
                  "install gcc or clang, or set OPWELD_CC to a program, without arguments",
                  build->settings.compiler);
    drop_plan(build->variant);
    return run_build(build, error);
}

/* Only a compiled kernel tells if its registers allow smaller blocks than the device's. */
static ow_status build_to_fit(Build *build, ow_error *error) {
    const Device *device = build->variant->purpose.device;
    if (!device) return run_build(build, error);
    for (int fitting = device->gpu.most_threads;; drop_plan(build->variant)) {
        build->most_threads = fitting;
        TRY(run_build(build, error));
        fitting = most_threads_of(build->variant);
        if (fitting >= build->most_threads) return OW_OK;
    }
}

static size_t signature_bytes(const Request *request) {
    return offsetof(Signature, operands) +
           sizeof(OperandClass) * (size_t)request->definition->operands.count;
}

static bool reserve(Frame *frame, size_t bytes) {
    if (bytes <= frame->capacity) return true;
    int64_t *larger = malloc(bytes);
    if (!larger) return false;
    if (frame->registers != frame->small) free(frame->registers);
    frame->registers = larger;
    frame->capacity = bytes;
    return true;
}

static bool accepts(Frame *frame, const Variant *variant, const Request *request) {
    memcpy(frame->registers, request->symbols, sizeof(int64_t) * (size_t)request->symbol_count);
    return plan_accepts(variant->plan, frame->registers);
}

static Variant *look_up_variant(Frame *frame, Variants *variants, const Request *request,
                                Purpose purpose) {
    unsigned version = settings_version();
    for (Variant **link = &variants->first, *variant; (variant = *link); link = &variant->next) {
        if (variant->settings_version != version || variant->purpose.device != purpose.device ||
            variant->purpose.is_survey != purpose.is_survey ||
            variant->purpose.evaluates != purpose.evaluates ||
            memcmp(&variant->signature, request->signature, signature_bytes(request)) != 0 ||
            !reserve(frame, variant->frame_bytes) || !accepts(frame, variant, request))
            continue;
        *link = variant->next;
        variant->next = variants->first;
        variant->users++;
        return variants->first = variant;
    }
    return NULL;
}

static void add_variant(Variants *variants, Variant *variant) {
    lock_library();
    variant->users++;
    variant->next = variants->first;
    variants->first = variant;
    Variant **link = &variants->first;
    for (int count = 0; *link && count < MOST_VARIANTS; count++) link = &(*link)->next;
    Variant *oldest = *link;
    *link = NULL;
    unlock_library();
    release_variant(oldest);
}

/* Apart, so that a repeated call does not pay for its large stack frame. */
__attribute__((noinline)) static ow_status compile_variant(Frame *frame, Variants *variants,
                                                           const Request *request, Purpose purpose,
                                                           ow_error *error) {
    Variant *variant = frame->variant = calloc(1, sizeof *variant);
    if (!variant) return fail_to_allocate(error, sizeof *variant);
    variant->users = 1;
    variant->purpose = purpose;
    variant->settings_version = settings_version();
    memcpy(&variant->signature, request->signature, signature_bytes(request));
    Build build = {.request = request, .variant = variant};
    ow_status status = build_to_fit(&build, error);
    arena_free(&build.workspace);
    TRY(status);
    if (!reserve(frame, variant->frame_bytes)) return fail_to_allocate(error, variant->frame_bytes);
    if (!accepts(frame, variant, request))
        return fail(error, OW_ERR_SHAPE, "the sizes of this call of %s overflow 64 bits",
                    request->definition->name->name);
    add_variant(variants, variant);
    return OW_OK;
}

static void start_frame(Frame *frame) {
    frame->registers = frame->small;
    frame->capacity = sizeof frame->small;
    frame->seconds = NULL;
}

static void divide_frame(Frame *frame) {
    const Plan *plan = frame->variant->plan;
    frame->buffers = (char **)(void *)(frame->registers + plan->registers.count);
    frame->addresses = (DeviceAddress *)(void *)frame->buffers;
    frame->arguments = frame->registers + plan->registers.count + plan->buffers.count;
}

ow_status open_frame_of(Frame *frame, Variant *variant, const int64_t *symbols, bool *fits,
                        ow_error *error) {
    start_frame(frame);
    frame->variant = variant;
    variant->users++;
    *fits = false;
    if (!reserve(frame, variant->frame_bytes)) return fail_to_allocate(error, variant->frame_bytes);
    *fits = accepts(frame, variant,
                    &(Request){.symbols = symbols, .symbol_count = variant->plan->symbol_count});
    divide_frame(frame);
    return OW_OK;
}

ow_status open_frame(Frame *frame, Variants *variants, const Request *request, Purpose purpose,
                     ow_error *error) {
    start_frame(frame);
    lock_library();
    frame->variant = look_up_variant(frame, variants, request, purpose);
    unlock_library();
    if (!frame->variant) TRY(compile_variant(frame, variants, request, purpose, error));
    divide_frame(frame);
    return OW_OK;
}

void close_frame(Frame *frame) {
    release_variant(frame->variant);
    if (frame->registers != frame->small) free(frame->registers);
}

void free_variants(Variants *variants) {
    for (Variant *variant; (variant = variants->first); release_variant(variant))
        variants->first = variant->next;
}
