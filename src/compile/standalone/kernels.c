/* The kernels of a standalone build. The text itself asks for its vector set, so it needs no flags.
 */
#include "backend/cpu/emit.h"
#include "compile/standalone/standalone.h"
#include "runtime/processor.h"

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
static const Isa *needed_set(const Isa *isa, const char *functions) {
    for (const Dot *dot = isa->dots; dot->primitive; dot++)
        if (strstr(functions, dot->primitive)) return isa;
    return find_isa(isa->base);
}

static void print_processor_check(Text *text, const Isa *isa) {
    Text tests = text_new(text->context);
    for (int i = 0; i < FEATURE_WORDS; i++)
        if (isa->features[i]) text_add(&tests, " && !(%#xu & ~words[%d])", isa->features[i], i);
    if (!tests.length) {
        text_add(text, "static int processor_suits(void) { return 1; }\n\n");
        return;
    }
    text_add(text,
             "%s/* Asked once, as a virtual machine is slow to answer. */\n"
             "static int processor_suits(void) {\n"
             "    static int known;\n"
             "    if (__atomic_load_n(&known, __ATOMIC_RELAXED)) return 1;\n"
             "    unsigned words[%d] = {0};\n"
             "    read_features(words);\n"
             "    int suits = 1%s;\n"
             "    __atomic_store_n(&known, suits, __ATOMIC_RELAXED);\n"
             "    return suits;\n}\n\n",
             primitives_for(text->context, "read_features", isa->tables, isa->vector_bytes),
             FEATURE_WORDS, tests.bytes);
}

/* The flags have the form -mFEATURE. */
static void print_target(Text *text, const Isa *isa) {
    Text features = text_new(text->context);
    for (const char *const *flag = isa->flags; *flag; flag++)
        text_add(&features, "%s%s", features.length ? "," : "", *flag + 2);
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
    const Isa *needed = needed_set(isa, functions.bytes);
    text_add(&text, "/* ---- Kernels, for %s ---- */\n\n", needed->name);
    print_processor_check(&text, needed);
    print_target(&text, isa);
    text_add(&text, "%s%s",
             primitives_for(context, functions.bytes, isa->tables, isa->vector_bytes),
             functions.bytes);
    if (*isa->flags)
        text_add(&text, "\n#ifdef __clang__\n#pragma clang attribute pop\n#else\n#pragma GCC "
                        "pop_options\n#endif\n");
    return text.bytes;
}
