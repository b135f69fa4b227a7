#include "ir/print.h"

#include <inttypes.h>

const char *library_title(Context *context, const LibraryProduct *call) {
    const char *names[PRODUCT_MATRICES];
    for (int i = 0; i < PRODUCT_MATRICES; i++)
        names[i] = format_text(context, "%s%s", buffer_title(context, call->matrices[i].buffer),
                               call->matrices[i].is_transposed ? "^T" : "");
    return format_text(context, "%s = %s * %s", names[2], names[0], names[1]);
}

const char *kernel_title(Context *context, const Kernel *kernel) {
    return format_text(context, "%s%s", group_title(context, kernel->group),
                       kernel->combines   ? " (combines the chunks)"
                       : kernel->library  ? " (multiplies with cuBLAS)"
                       : kernel->prepares ? " (prepares a factor for cuBLAS)"
                       : kernel->packs    ? " (packs a factor)"
                                          : "");
}

static void print_schedule(Text *text, const Kernel *kernel) {
    Text line = text_new(text->context);
    text_line(text, "schedule: %s", describe_schedule(text->context, &kernel->schedule));
    EACH(note, kernel->schedule.tiles)
        text_add(&line, "%s%s %" PRId64 " of %" PRId64, line.length ? ", " : "", note->name,
                 note->tile->hint, note->extent->hint);
    text_line(text, "tiles: %s", line.length ? line.bytes : "one point");
}

static void print_traffic(Text *text, const Kernel *kernel) {
    if (kernel->library) {
        text_line(text, "traffic: %" PRId64 " bytes, for %" PRId64 " operations",
                  kernel->traffic->hint, kernel->operations->hint);
        return;
    }
    const char *threads = kernel->block ? format_text(text->context, " of %" PRId64 " threads",
                                                      kernel->thread_count->hint)
                                        : "";
    text_line(text, "traffic: %" PRId64 " bytes, for %" PRId64 " operations in %" PRId64 " %s%s%s",
              kernel->traffic->hint, kernel->operations->hint, kernel->task_count->hint,
              kernel->block ? "block" : "task", plural(kernel->task_count->hint), threads);
}

static void print_library(Text *text, const Kernel *kernel) {
    const Size *const *extents = kernel->library->extents;
    text_line(text,
              "column-major: %s, %" PRId64 " by %" PRId64 " over %" PRId64 ", a batch of %" PRId64,
              library_title(text->context, kernel->library), extents[0]->hint, extents[1]->hint,
              extents[2]->hint, extents[3]->hint);
}

static void print_locals(Text *text, const Group *group) {
    Text line = text_new(text->context);
    EACH(local, group->locals)
        text_add(&line, "%s%s", line.length ? ", " : "", buffer_title(text->context, *local));
    if (line.length) text_line(text, "keeps in cache: %s", line.bytes);
}

static void print_temporary(Text *text, Ir *ir, const Buffer *buffer) {
    Text shape = text_new(text->context);
    EACH(extent, buffer->shape)
        text_add(&shape, "%s%" PRId64, shape.length ? ", " : "", (*extent)->hint);
    text_line(text, "temporary %s: %s[%s], %" PRId64 " bytes", buffer_title(text->context, buffer),
              ow_type_name(buffer->type), shape.bytes,
              size_scale(ir, size_product(ir, buffer->shape), type_size(buffer->type))->hint);
}

void print_summary(Text *text, const Program *program, KernelList kernels, int first_number) {
    bool *is_outcome = NEW_ARRAY(text->context, bool, program->buffers.count);
    for (int i = 0; i < kernels.count; i++) {
        const Kernel *kernel = kernels.items[i];
        text_line(text, "kernel %d: %s", first_number + i, kernel_title(text->context, kernel));
        text->depth++;
        EACH(index, kernel->loops)
            text_line(text, "runs %" PRId64 " times, in the loop over %s",
                      index_extent(*index)->hint, (*index)->name);
        (kernel->library ? print_library : print_schedule)(text, kernel);
        print_traffic(text, kernel);
        print_locals(text, kernel->group);
        EACH(remark, kernel->schedule.slow) text_line(text, "slow: %s", *remark);
        if (i > 0 && kernel->group != kernels.items[i - 1]->group)
            text_line(text, "not fused with kernel %d: %s", first_number + i - 1,
                      kernel->group->refusal);
        text->depth--;
        StagePointers stages = sweep_stages(text->context, kernel->group->sweeps);
        EACH(stage, stages)
            if ((*stage)->failure) is_outcome[stage_buffer(*stage)->slot] = true;
    }
    if (!kernels.count) text_line(text, "no kernel: there is nothing to compute");
    for (int slot = program->operand_count; slot < program->buffers.count; slot++)
        if (!is_outcome[slot]) print_temporary(text, program->ir, program->buffers.items[slot]);
}
