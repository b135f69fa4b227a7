/* The kernels of a standalone build. The text itself asks for its vector set, so it needs no flags.
 */
#include "backend/cpu/emit.h"
#include "compile/standalone/standalone.h"

#include <string.h>

static const void **number_slot(const Standalone *build, Table *numbers, const Step *step) {
    return table_slot(build->context, numbers, step->function, strlen(step->function));
}

int kernel_number(const Standalone *build, Table *numbers, const Step *step) {
    return *(const int *)*number_slot(build, numbers, step);
}

static void print_functions(Text *text, const Standalone *build, Table *numbers) {
    Context *context = build->context;
    int count = 0;
    EACH(variant, build->variants) {
        EACH(step, (*variant)->made.compiled.plan->steps) {
            if (step->kind != STEP_LAUNCH || step->phase == ONCE) continue;
            const void **number = number_slot(build, numbers, step);
            if (*number) continue;
            *number = duplicate(context, &count, sizeof count);
            add_kernel(text, step->function,
                       format_text(context, "/* %s */\nstatic ", inert_text(context, step->title)),
                       count++);
        }
    }
}

/* A build with no integer products runs on all processors of the base set. */
static bool needs_dots(const Isa *isa, const char *functions) {
    for (const Dot *dot = isa->dots; dot->primitive; dot++)
        if (strstr(functions, dot->primitive)) return !same_text(isa->name, isa->base);
    return false;
}

/* The flags have the form -mFEATURE. */
static void print_target(Text *text, const Isa *isa, bool has_dots) {
    Text features = text_new(text->context);
    if (has_dots)
        text_add(text, "%s",
                 primitives_for(text->context, "has_dots", isa->tables, isa->vector_bytes));
    text_add(text, "static int processor_suits(void) {\n    return 1");
    for (const char *const *flag = isa->flags; *flag; flag++) {
        text_add(&features, "%s%s", features.length ? "," : "", *flag + 2);
        /* Not every compiler can ask for F16C, which all processors with FMA have. */
        if (!same_text(*flag, "-mf16c"))
            text_add(text, "\n        && __builtin_cpu_supports(\"%s\")", *flag + 2);
    }
    text_add(text, "%s;\n}\n\n", has_dots ? " && has_dots()" : "");
    if (!features.length) return;
    text_add(text,
             "#ifdef __clang__\n#pragma clang attribute push(__attribute__((target(\"%s\"))), "
             "apply_to = function)\n"
             "#else\n#pragma GCC push_options\n#pragma GCC target(\"%s\")\n#endif\n\n",
             features.bytes, features.bytes);
}

const char *print_kernels(const Standalone *build, Table *numbers) {
    Context *context = build->context;
    const Isa *isa = build->isa;
    Text functions = text_new(context), text = text_new(context);
    print_functions(&functions, build, numbers);
    bool has_dots = needs_dots(isa, functions.bytes);
    text_add(&text, "/* ---- Kernels, for %s ---- */\n\n", has_dots ? isa->name : isa->base);
    print_target(&text, isa, has_dots);
    text_add(&text, "%s%s",
             primitives_for(context, functions.bytes, isa->tables, isa->vector_bytes),
             functions.bytes);
    if (*isa->flags)
        text_add(&text, "\n#ifdef __clang__\n#pragma clang attribute pop\n#else\n#pragma GCC "
                        "pop_options\n#endif\n");
    return text.bytes;
}
