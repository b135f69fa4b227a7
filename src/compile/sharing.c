/* Gives steps that differ only in constants one kernel, as compiling is most of a first run.
 *
 * Layers of a model, and the steps of an unrolled recurrence, have the same loops but their own
 * offsets, extents and scales. A constant in which such steps differ becomes an argument. One in
 * which they agree stays a literal, so a step that is alone of its form loses nothing.
 *
 *     y[i] = x[i + `64`] * `2`           y[i] = x[i + c0] * 2     with c0 = 64
 *     y[i] = x[i + `128`] * `2`    ->    the same kernel          with c0 = 128 */
#include "compile/sharing.h"

#include "backend/cpu/emit.h"

#include <stdlib.h>
#include <string.h>

typedef struct Member {
    Step *step;
    LIST(int64_t) constants; /* in the order of the template */
} Member;

/* The steps whose templates are equal but for the constants. */
typedef struct Form {
    const Isa *isa;
    LIST(Member) members;
} Form;

/* Returns the template without its constants, which go to the member. */
static Text split_template(Context *context, Context *scratch, Member *member) {
    Text bare = text_new(scratch);
    const char *at = member->step->function;
    for (const char *mark; (mark = strchr(at, CONSTANT_MARK));) {
        char *end;
        PUSH(context, member->constants, (int64_t)strtoull(mark + 1, &end, 0));
        text_add(&bare, "%.*s", (int)(mark + 1 - at), at);
        at = end + 1;
    }
    text_add(&bare, "%s", at);
    return bare;
}

static bool differs(const Form *form, int position) {
    EACH(member, form->members)
        if (member->constants.items[position] != form->members.items->constants.items[position])
            return true;
    return false;
}

/* For each constant, its number among the new arguments, or -1. Constants that are equal to each
 * other in every member share an argument. */
static const int *add_arguments(PlanBuilder *builder, const Form *form) {
    Context *context = builder->ir->context;
    int constants = form->members.items->constants.count, count = 0;
    int *numbers = NEW_ARRAY(context, int, constants);
    int64_t *values = NEW_ARRAY(context, int64_t, form->members.count);
    Table known = {0};
    for (int i = 0; i < constants; i++) {
        numbers[i] = -1;
        if (!differs(form, i)) continue;
        for (int m = 0; m < form->members.count; m++)
            values[m] = form->members.items[m].constants.items[i];
        const void **first =
            table_slot(context, &known, values, sizeof *values * (size_t)form->members.count);
        numbers[i] = *first ? *(const int *)*first : count++;
        if (*first) continue;
        *first = &numbers[i];
        EACH(member, form->members)
            PUSH(context, member->step->sizes,
                 plan_register(builder, size_constant(builder->ir, member->constants.items[i])));
    }
    return numbers;
}

static void share_kernel(PlanBuilder *builder, const Form *form) {
    Context *context = builder->ir->context;
    const Step *model = form->members.items->step;
    int first = model->buffers.count + model->sizes.count;
    const char *function =
        fill_template(context, model->function, add_arguments(builder, form), first);
    const char *source = emit_file(context, function, form->isa);
    EACH(member, form->members) {
        member->step->own_text = member->step->function;
        member->step->added_sizes = member->step->buffers.count + member->step->sizes.count - first;
        member->step->function = function;
        member->step->source = source;
    }
}

void share_kernels(PlanBuilder *builder, const Isa *isa, const Isa *host) {
    Context *context = builder->ir->context;
    LIST(Form *) forms = {0};
    Table known = {0};
    EACH(step, builder->plan->steps) {
        if (!step->function || step->source) continue;
        Form fresh = {step->phase == ONCE ? host : isa};
        Member member = {step};
        Context scratch = scratch_context(context);
        Text key = split_template(context, &scratch, &member);
        text_add(&key, "%s", fresh.isa->name);
        const void **form = table_slot(context, &known, key.bytes, key.length);
        if (!*form) {
            *form = duplicate(context, &fresh, sizeof fresh);
            PUSH(context, forms, (Form *)*form);
        }
        PUSH(context, ((Form *)*form)->members, member);
    }
    EACH(form, forms) share_kernel(builder, *form);
}
