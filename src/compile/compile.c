#include "compile/compile.h"

#include "autodiff/autodiff.h"
#include "backend/cpu/carry.h"
#include "backend/cpu/emit.h"
#include "backend/cpu/shifts.h"
#include "backend/cpu/split_loops.h"
#include "backend/gpu/emit.h"
#include "backend/gpu/schedule.h"
#include "backend/nest/review.h"
#include "backend/nest/tiling.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "transform/masks.h"
#include "transform/stencils.h"

#include "compile/steps.h"

static bool has_loops(const Program *program) {
    EACH(stage, program->stages)
        if (!stage->target) return true;
    return false;
}

/* With no target, they are for the evaluator. A welded program has no signature. */
static void prepare_stages(Program *program, const Signature *signature, const Target *target,
                           bool may_widen) {
    bool fuses = target && target->fuses;
    bool fuses_for_cpu = fuses && !is_gpu(target);
    bool is_welded = !signature;
    bool tunes = fuses && !is_welded; /* a model's rules spell their windows plainly already */
    if (!fuses || is_gpu(target)) expand_sorts(program);
    if (is_welded && fuses) share_common_stages(program);
    if (is_welded && fuses) build_in_results(program);
    if (is_welded && fuses) keep_constants_narrow(program);
    if (is_welded) split_dimensions(program);
    for (int slot = 0; signature && slot < program->operand_count; slot++)
        program->has_overlaps |=
            signature->operands[slot].same_as || signature->operands[slot].overlaps;
    verify_stages(program);
    check_tile_rules(program);
    if (is_welded) find_phases(program, target);
    if (is_welded && fuses) forward_copies(program);
    if (tunes) resolve_picks(program->ir, &program->stages);
    if (tunes) split_groups(program);
    if (tunes && fuses_for_cpu) pad_under_conditions(program);
    if (tunes) pad_windows(program);
    if (fuses_for_cpu) apply_winograd(program);
    if (tunes && fuses_for_cpu) rename_temporaries(program);
    if (is_welded && fuses_for_cpu) move_scales(program);
    bool has_products = fuses_for_cpu && find_masks(program, target, false);
    has_products |= fuses && find_products(program, target, false);
    if (fuses) reshape_reductions(program);
    isolate_reductions(program);
    protect_old_values(program);
    bool fuses_loops = fuses && has_loops(program);
    if (fuses_loops) reorder_loops(program);
    if (fuses_loops) distribute_loops(program, may_widen);
    if (signature) protect_inputs(program, signature);
    if (fuses_loops) {
        separate_scatters(program, target);
        hoist_stages(program, target);
        if (is_welded) find_phases(program, target);
        if (tunes) split_groups(program);
        if (tunes) pad_windows(program);
        has_products |= fuses_for_cpu && find_masks(program, target, true);
        has_products |= find_products(program, target, true);
        hoist_stages(program, target); /* the factors that are now stored */
    }
    if (is_welded) find_phases(program, target); /* of the temporaries since */
    if (tunes && fuses_for_cpu) unroll_windows(program);
    if (tunes) join_partial_stores(program);
    bool has_components = fuses && !is_welded && split_components(program);
    if (has_products || has_components || is_welded) order_stages(program);
    if (tunes && fuses_for_cpu && has_products) mask_biases(program);
    if (fuses_for_cpu) spread_masks(program);
    if (has_products) choose_layouts(program);
    verify_stages(program);
}

static Program *make_stages(Ir *ir, const Request *request, const Target *target, bool may_widen) {
    Program *program =
        lower_definition(ir, request->definition, request->signature, request->symbols);
    expand_gradients(program, 0, may_widen);
    prepare_stages(program, request->signature, target, may_widen);
    return program;
}

static Compiled make_groups(Ir *ir, const Request *request, const Target *target, bool may_widen) {
    Program *program = make_stages(ir, request, target, may_widen);
    return (Compiled){program, fuse_stages(program, target)};
}

static bool group_uses(Context *context, const Group *group, const Size *index) {
    StagePointers stages = sweep_stages(context, group->sweeps);
    EACH(stage, stages)
        if (expr_uses((*stage)->target, index) || expr_uses((*stage)->value, index) ||
            ((*stage)->condition && expr_uses((*stage)->condition, index)))
            return true;
    return false;
}

/* The schedules leave the indices of the plan's loops free. Here they become arguments. */
static const Kernel *bind_loop_indices(Ir *ir, const Kernel *scheduled) {
    Context *context = ir->context;
    const Group *group = scheduled->group;
    Kernel *kernel = duplicate(context, scheduled, sizeof *scheduled);
    kernel->loops = kernel->packs ? list_slice(group->loops, 0, group->factor_depth) : group->loops;
    if (kernel->library) return kernel;
    Block *body = kernel->block ? &kernel->body : &kernel->body.items[0]->body, bound = {0};
    EACH(index, kernel->loops) {
        Stmt let = {STMT_LET, .index = *index, .size = size_alias(ir, *index)};
        if (group_uses(context, group, *index))
            PUSH(context, bound, duplicate(context, &let, sizeof let));
    }
    EACH(stmt, *body) PUSH(context, bound, *stmt);
    *body = bound;
    return kernel;
}

static bool share_a_temporary(const Kernel *first, const Kernel *second) {
    EACH(one, first->buffers)
        EACH(other, second->buffers)
            if (one->buffer == other->buffer && one->buffer->kind == BUFFER_TEMPORARY) return true;
    return false;
}

/* A kernel that packs a factor goes before the loops that do not change that factor. One that packs
 * a computed constant follows the kernel that makes it, which frees that memory for the next. */
static void add_in_order(Context *context, KernelList *kernels, const Kernel *kernel) {
    SizeList skipped = list_without(context, kernel->group->loops, kernel->loops);
    int place = kernels->count;
    for (int i = kernels->count - 1; skipped.count && i >= 0; i--)
        if (list_contains(kernels->items[i]->loops, skipped.items[0])) place = i;
    for (int i = 0; kernel->packs && kernel->phase == ONCE && i < kernels->count; i++)
        if (kernels->items[i]->phase == ONCE && share_a_temporary(kernels->items[i], kernel))
            place = i + 1;
    PUSH(context, *kernels, kernel);
    for (int i = kernels->count - 1; i > place; i--) kernels->items[i] = kernels->items[i - 1];
    kernels->items[place] = kernel;
}

/* The passes over a CPU's loops, whichever schedule has built them. */
static const Kernel *refine_loops(Ir *ir, const Kernel *kernel, const Target *target) {
    kernel = split_at_masks(ir, kernel);
    return target->fuses ? carry_in_registers(ir, split_at_shifts(ir, kernel, target)) : kernel;
}

static KernelList make_kernels(Program *program, GroupList groups, const Target *target,
                               const Target *host) {
    KernelList kernels = {0};
    EACH(group, groups) {
        verify_group(program->ir, group);
        KernelList own = is_gpu(target) ? schedule_group_on_gpu(program, group, &target->gpu)
                                        : schedule_group(program, group, target, host);
        EACH(scheduled, own) {
            if (!is_gpu(target)) *scheduled = refine_loops(program->ir, *scheduled, target);
            const Kernel *kernel = bind_loop_indices(program->ir, *scheduled);
            verify_kernel(program->ir, kernel);
            add_in_order(program->ir->context, &kernels, kernel);
        }
    }
    return kernels;
}

Gpu typical_gpu(ow_device dialect) {
    if (dialect == OW_CUDA)
        return (Gpu){OW_CUDA, 1024, 48 << 10, 4096, true, "a CUDA device", .capability = 90};
    return (Gpu){OW_OPENCL, 256, 32 << 10, 1024, true, "an OpenCL device"};
}

Target gpu_target(Gpu gpu, const Target *host) {
    return (Target){.gpu = gpu,
                    .fuses = host->fuses,
                    .second_cache_bytes = 16 << 10,
                    .launch_cost = 2 * host->launch_cost};
}

Compiled compile_call(Context *context, const Request *request, const Target *target) {
    Ir *ir = NEW(context, Ir);
    ir->context = context;
    Compiled compiled = {0};
    if (target) {
        compiled = make_groups(ir, request, target, true);
        if (has_outgrown_loops(compiled.program))
            compiled = make_groups(ir, request, target, false);
        compiled.kernels = make_kernels(compiled.program, compiled.groups, target, target);
        compiled.plan = plan_launches(compiled.program, compiled.kernels, target, target);
    } else {
        compiled.program = make_stages(ir, request, NULL, false);
        compiled.plan = plan_evaluation(compiled.program);
    }
    verify_plan(context, compiled.plan);
    return compiled;
}

Compiled compile_program(Program *program, const Target *target, const Target *host) {
    prepare_stages(program, NULL, target, true);
    Compiled compiled = {program};
    if (target) {
        compiled.groups = fuse_stages(program, target);
        compiled.kernels = make_kernels(program, compiled.groups, target, host);
        compiled.plan = plan_launches(program, compiled.kernels, target, host);
    } else {
        compiled.plan = plan_evaluation(program);
    }
    verify_plan(program->ir->context, compiled.plan);
    return compiled;
}

static const char *source_form(const Target *target) {
    return !is_gpu(target) ? "c" : target->gpu.dialect == OW_CUDA ? "cuda" : "opencl";
}

static const char *print_source(Compiled compiled, const Target *target, int first) {
    Ir *ir = compiled.program->ir;
    Text text = text_new(ir->context);
    for (int i = 0; i < compiled.kernels.count; i++) {
        if (is_gpu(target))
            emit_gpu_kernel(ir, &text, compiled.kernels.items[i], &target->gpu, first + i);
        else
            emit_kernel(ir, &text, compiled.kernels.items[i], target->isa, first + i);
    }
    return text.bytes;
}

const char *source_file(Context *context, const char *functions, const Target *target) {
    return is_gpu(target) ? emit_gpu_file(context, functions, &target->gpu)
                          : emit_file(context, functions, target->isa);
}

const char *explain_compiled(Compiled compiled, const Target *target, const char *form, int first) {
    Context *context = compiled.program->ir->context;
    Text text = text_new(context);
    if (same_text(form, "stages")) {
        print_stages(&text, compiled.program);
    } else if (same_text(form, "summary")) {
        KernelList kernels = review_kernels(compiled.program, compiled.kernels, target);
        print_summary(&text, compiled.program, kernels, first);
    } else if (same_text(form, "groups")) {
        EACH(group, compiled.groups) print_group(&text, group);
    } else if (same_text(form, "loops")) {
        EACH(kernel, compiled.kernels) print_kernel(&text, *kernel);
    } else if (same_text(form, "plan")) {
        print_plan(&text, compiled.plan);
    } else if (same_text(form, source_form(target))) {
        return print_source(compiled, target, first);
    } else {
        raise_error(
            context, OW_ERR_ARGUMENT,
            "unknown form '%s'; use summary, stages, groups, loops, plan, c, cuda or opencl", form);
    }
    return text.bytes;
}

const char *explain_call(Context *context, const Request *request, const Target *target,
                         const char *form) {
    Compiled compiled = compile_call(context, request, same_text(form, "stages") ? NULL : target);
    const char *text = explain_compiled(compiled, target, form, 0);
    return same_text(form, source_form(target)) ? source_file(context, text, target) : text;
}
