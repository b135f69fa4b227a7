/* print_primitives VECTOR_SET NAMES: prints those primitives as the start of a kernel's file. */
#include "backend/cpu/emit.h"
#include "runtime/processor.h"

#include <stdio.h>

static void print(Context *context, void *state) {
    char **words = state;
    for (const Isa *isa = isas; isa->name; isa++)
        if (same_text(isa->name, words[1]))
            puts(emit_file(context, format_text(context, "/* %s */", words[2]), isa));
}

int main(int count, char **words) {
    Arena arena = {0};
    ow_error error;
    return count != 3 || context_run(&arena, &error, print, (void *)words) != OW_OK;
}
