/* The tree of regions as C. A variant is a function that declines a call or takes its steps, but
 * for those that have been taken once and for all. It ends by naming the next region, so calls are
 * a loop. The functions that it uses are in templates/launch.txt.
 *
 *     static int variant_0(Run *run) {
 *         r[0] = run->sizes[0];
 *         if (0 >= r[0]) return DECLINED;
 *         add_result(run, -1, 8, 0, ...);
 *         ...
 *         launch(run, kernel_0, ...);
 *         return end_with_call(run, 1, ...);
 *     } */
#include "compile/standalone/standalone.h"

#include <inttypes.h>

typedef struct Printer {
    const Standalone *build;
    Context *context;
    Table *kernels;
    const Case *variant;
    const Plan *plan;
    const int64_t *offsets;
    Text text;
    bool *is_computed; /* by register */
    int *numbers;      /* by register: one more than its place in the C array, once it is needed */
    int count;
} Printer;

/* ---- Sizes ---- */

static const char *value_of(Printer *printer, int position) {
    int64_t constant = printer->plan->registers.items[position];
    if (!printer->is_computed[position])
        return constant == INT64_MIN ? "INT64_MIN"
                                     : format_text(printer->context, "%" PRId64, constant);
    if (!printer->numbers[position]) printer->numbers[position] = ++printer->count;
    return format_text(printer->context, "r[%d]", printer->numbers[position] - 1);
}

/* C has no empty lists. */
static const char *list_of_values(Printer *printer, IntList positions) {
    Text list = text_new(printer->context);
    EACH(position, positions) text_add(&list, "%s, ", value_of(printer, *position));
    return format_text(printer->context, "%d, (const int64_t[]){%s0}", positions.count, list.bytes);
}

/* An operand that may not exist is read only if nothing before has overflowed. */
static const char *read_text(Printer *printer, const Instruction *read) {
    ow_type type = printer->plan->buffers.items[read->left].type;
    return format_text(
        printer->context,
        "if (run->overflows) return DECLINED;\n"
        "    %s = (int64_t)(0 %c (uint64_t)%selement_at(t[%d].address + %s, %d, %d));",
        value_of(printer, read->target), read->opcode == OPCODE_READ ? '+' : '-',
        type == OW_BOOL ? "!!" : "", read->left, value_of(printer, read->right), type_size(type),
        type_is_signed(type));
}

static const char *instruction_text(Printer *printer, const Instruction *step) {
    static const char *const opposites[] = {"!=", "==", ">=", ">"};
    static const char *const functions[] = {
        [SIZE_DIV] = "quotient_of",    [SIZE_MOD] = "remainder_of", [SIZE_MINIMUM] = "lesser_of",
        [SIZE_MAXIMUM] = "greater_of", [SIZE_ADD] = "sum_of",       [SIZE_MUL] = "product_of"};
    if (step->opcode >= OPCODE_READ) return read_text(printer, step);
    const char *left = value_of(printer, step->left), *right = value_of(printer, step->right);
    if (step->opcode == OPCODE_GUARD)
        return format_text(printer->context, "if (%s %s %s) return DECLINED;", left,
                           opposites[step->relation], right);
    return format_text(printer->context, "%s = %s(run, %s, %s);", value_of(printer, step->target),
                       functions[step->kind], left, right);
}

/* Puts them before the text so far. Backwards, so that only what is needed is computed. */
static void prepend_instructions(Printer *printer, Text *text, InstructionList instructions) {
    const char **lines = NEW_ARRAY(printer->context, const char *, instructions.count);
    for (int i = instructions.count - 1; i >= 0; i--) {
        const Instruction *step = &instructions.items[i];
        if (step->opcode == OPCODE_GUARD || printer->numbers[step->target])
            lines[i] = instruction_text(printer, step);
    }
    Text whole = text_new(printer->context);
    whole.depth = text->depth;
    for (int i = 0; i < instructions.count; i++)
        if (lines[i]) text_line(&whole, "%s", lines[i]);
    text_add(&whole, "%s", text->bytes);
    *text = whole;
}

/* ---- Steps ---- */

/* The run has no tensors for the constants. */
static int tensor_at(const Plan *plan, int slot) {
    return slot < first_constant(plan) ? slot : slot - plan->constants.count;
}

static const char *address_of(Printer *printer, int slot) {
    const Plan *plan = printer->plan;
    const PlanBuffer *buffer = &plan->buffers.items[slot];
    if (slot < plan->operand_count ? slot >= first_constant(plan) && slot < first_result(plan)
                                   : buffer->space == IN_PREPARED)
        return format_text(printer->context, "weights + %" PRId64, printer->offsets[slot]);
    if (slot < plan->operand_count)
        return format_text(printer->context, "t[%d].address", tensor_at(plan, slot));
    return format_text(printer->context, "work + %s", value_of(printer, buffer->offset));
}

static void print_launch(Printer *printer, Text *text, const Step *step) {
    Text arguments = text_new(printer->context);
    EACH(slot, step->buffers) text_add(&arguments, "%s, ", address_of(printer, *slot));
    EACH(position, step->sizes) text_add(&arguments, "%s, ", value_of(printer, *position));
    const char *tasks = value_of(printer, step->task_count),
               *grain = value_of(printer, step->grain);
    text_line(text, "/* %s */", inert_text(printer->context, step->title));
    text_line(text, "launch(run, kernel_%d, %s, %s, %s, %d,",
              kernel_number(printer->build, printer->kernels, step), tasks, grain,
              value_of(printer, step->work), step->has_votes);
    text_line(text, "       (const long long[]){%s0});", arguments.bytes);
}

static void print_check(Printer *printer, Text *text, const Step *step) {
    Failure failure = step->failure;
    if (failure.vote) {
        text_line(text, "if (!has_failed(%s)) break;", address_of(printer, step->checked));
        text_line(text, "clear_outcome(%s);", address_of(printer, step->checked));
        return;
    }
    const char *message =
        format_text(printer->context, "%s%s%s", failure.before, failure.after ? "..." : "",
                    failure.after ? failure.after : "");
    text_line(text, "if (has_failed(%s))", address_of(printer, step->checked));
    text_line(text, "    return refuse(run->why, %s_%s, \"%s\");", printer->build->capitals,
              failure.status == OW_ERR_INDEX ? "BAD_INDEX" : "BAD_INPUT",
              inert_text(printer->context, message));
}

static void print_steps(Printer *printer, Text *text, const Step *first, const Step *end);

static void print_loop(Printer *printer, Text *text, const Step *loop) {
    const char *index = value_of(printer, loop->index);
    text_line(text, "for (%s = 0; %s < %s; %s++) {", index, index,
              loop->is_endless ? "INT64_MAX" : value_of(printer, loop->trips), index);
    Text body = text_new(printer->context);
    body.depth = text->depth;
    print_steps(printer, &body, loop + 1, step_after(loop));
    prepend_instructions(printer, &body, loop->instructions);
    text_add(text, "%s", body.bytes);
    text_line(text, "}");
}

static void print_steps(Printer *printer, Text *text, const Step *first, const Step *end) {
    for (const Step *step = first; step < end; step = step_after(step)) {
        if (step->phase == ONCE) continue;
        if (step->kind == STEP_LOOP) print_loop(printer, text, step);
        if (step->kind == STEP_CHECK) print_check(printer, text, step);
        if (step->kind == STEP_LAUNCH) print_launch(printer, text, step);
    }
}

/* ---- Variants ---- */

static void print_memory(Printer *printer) {
    const Plan *plan = printer->plan;
    const Step *exit = plan_last_step(plan);
    Text *text = &printer->text;
    if (plan->cache_length >= 0) {
        const char *length = value_of(printer, plan->cache_length);
        text_line(text, "if (%s > %s)", length, value_of(printer, plan->capacity));
        text_line(text, "    return refuse_capacity(run);");
    }
    for (int slot = first_result(plan); slot < plan->operand_count; slot++) {
        const PlanBuffer *buffer = &plan->buffers.items[slot];
        int output = exit->callee ? -1 : exit->buffers.count - 1;
        while (output >= 0 && exit->buffers.items[output] != slot) output--;
        text_line(text, "add_result(run, %d, %d, %s);", output, type_size(buffer->type),
                  list_of_values(printer, buffer->shape));
    }
    bool *is_seen = NEW_ARRAY(printer->context, bool, plan->registers.count);
    text_line(text, "int64_t scratch = 0;");
    EACH(step, plan->steps) {
        if (step->kind != STEP_LAUNCH || step->phase == ONCE || is_seen[step->scratch_bytes])
            continue;
        is_seen[step->scratch_bytes] = true;
        text_line(text, "scratch = greater_of(run, scratch, %s);",
                  value_of(printer, step->scratch_bytes));
    }
    text_line(text, "int status = add_temporaries(run, %s, scratch);",
              value_of(printer, plan->space_bytes[IN_WORKSPACE]));
    text_line(text, "if (status) return status;");
}

static void print_exit(Printer *printer) {
    const Step *exit = plan_last_step(printer->plan);
    Text tensors = text_new(printer->context);
    EACH(slot, exit->buffers) text_add(&tensors, "%d, ", tensor_at(printer->plan, *slot));
    for (int i = 0; !exit->callee && i < exit->sizes.count; i++)
        text_line(&printer->text, "run->lengths[%d] = %s;", i,
                  value_of(printer, exit->sizes.items[i]));
    if (exit->callee)
        text_line(&printer->text, "return end_with_call(run, %d, %s, (const int[]){%s-1});",
                  printer->variant->callee->number, list_of_values(printer, exit->sizes),
                  tensors.bytes);
    else
        text_line(&printer->text, "return end_with_return(run, (const int[]){%s-1});",
                  tensors.bytes);
}

static void print_body(Printer *printer) {
    const Plan *plan = printer->plan;
    Text *text = &printer->text;
    text->depth = 1;
    print_memory(printer);
    text_line(text, "if (!run->is_dry) {");
    text_line(text, "const int64_t weights = run->weights, work = run->temporaries;");
    EACH(step, plan->steps)
        if (step->kind == STEP_CHECK && step->phase != ONCE)
            text_line(text, "clear_outcome(%s);", address_of(printer, step->checked));
    print_steps(printer, text, plan->steps.items, plan_last_step(plan));
    text_line(text, "}");
    print_exit(printer);
    prepend_instructions(printer, text, plan->instructions);
}

static void mark_computed(bool *is_computed, InstructionList instructions) {
    EACH(step, instructions)
        if (step->opcode != OPCODE_GUARD) is_computed[step->target] = true;
}

static void print_variant(Text *text, const Standalone *build, Table *kernels, int number) {
    Context *context = build->context;
    const Case *variant = build->variants.items[number];
    const Plan *plan = variant->made.compiled.plan;
    Printer printer = {build,
                       context,
                       kernels,
                       variant,
                       plan,
                       build->offsets[number],
                       text_new(context),
                       NEW_ARRAY(context, bool, plan->registers.count),
                       NEW_ARRAY(context, int, plan->registers.count)};
    int given = plan->symbol_count - plan->read_count;
    for (int i = 0; i < given; i++) printer.is_computed[i] = true;
    mark_computed(printer.is_computed, plan->instructions);
    EACH(step, plan->steps) {
        if (step->kind == STEP_LOOP) printer.is_computed[step->index] = true;
        mark_computed(printer.is_computed, step->instructions);
    }
    print_body(&printer);
    const char *conditions = describe_case(context, variant);
    text_line(text, "/* Region %d%s%s */", variant->owner->number, *conditions ? ", for " : "",
              inert_text(context, conditions));
    text_line(text, "__attribute__((noinline)) static int variant_%d(Run *run) {", number);
    text_line(text, "const Tensor *t = run->tensors;");
    text_line(text, "int64_t r[%d];", printer.count + 1);
    text_line(text, "run->overflows = 0;");
    for (int i = 0; i < given; i++)
        if (printer.numbers[i]) text_line(text, "%s = run->sizes[%d];", value_of(&printer, i), i);
    text_add(text, "%s", printer.text.bytes);
    text_line(text, "}\n");
}

static void print_last_resort(Text *text, const Standalone *build, const Explored *explored) {
    Context *context = build->context;
    const Element *read = NULL;
    EACH(own, explored->cases)
        if (!read && (*own)->reads.count) read = (*own)->reads.items;
    const char *message =
        read ? format_text(context, "the build does not take these sizes with this value of %s",
                           read->name)
             : "these sizes do not go together, or overflow 64 bits";
    text_line(text, "complaint = \"%s\";", inert_text(context, message));
    text_line(text, "refusal = %s_%s;", build->capitals, read ? "BAD_INPUT" : "BAD_SIZE");
    text_line(text, "break;");
}

static void print_dispatch(Text *text, const Standalone *build) {
    text_line(text, "static %s_status call_region(Run *run) {", build->name);
    text_line(text, "int status = DECLINED, refusal = %s_BAD_INPUT;", build->capitals);
    text_line(text, "const char *complaint = \"the build does not take these sizes and values\";");
    text_line(text, "switch (run->region) {");
    for (int i = 0; i < build->variants.count; i++) {
        const Explored *explored = build->variants.items[i]->owner;
        if (!i || build->variants.items[i - 1]->owner != explored) {
            text_add(text, "    case %d:\n", explored->number);
            for (int faster = i; faster < build->variants.count; faster++)
                if (build->variants.items[faster]->owner == explored &&
                    build->variants.items[faster]->made.is_for_class)
                    text_line(text, "status = variant_%d(run);", faster);
        }
        if (!build->variants.items[i]->made.is_for_class)
            text_line(text, "if (status == DECLINED) status = variant_%d(run);", i);
        if (i + 1 == build->variants.count || build->variants.items[i + 1]->owner != explored)
            print_last_resort(text, build, explored);
    }
    text_line(text, "}");
    text_line(text,
              "return status == DECLINED ? refuse(run->why, (%s_status)refusal, complaint) : "
              "(%s_status)status;",
              build->name, build->name);
    text_line(text, "}\n");
}

/* ---- The caller's structures ---- */

static void print_take_sizes(Text *text, const Standalone *build) {
    text_line(text, "static const char *sizes_into_call(Run *run, const %s_sizes *sizes) {",
              build->name);
    for (int i = 0; i < build->region->sizes.count; i++) {
        const char *size = build->size_names[i],
                   *name = inert_text(build->context, build->region->sizes.items[i].name);
        if (!size) continue;
        Range range = build->ranges[i];
        text_line(text, "if (sizes->%s < %" PRId64 ") return \"%s must be at least %" PRId64 "\";",
                  size, range.least, name, range.least);
        if (range.most < ENDLESS)
            text_line(text,
                      "if (sizes->%s > %" PRId64 ") return \"%s must be at most %" PRId64 "\";",
                      size, range.most, name, range.most);
        text_line(text, "run->sizes[%d] = sizes->%s;", i, size);
    }
    text_line(text, "return NULL;");
    text_line(text, "}\n");
}

static void print_take_inputs(Text *text, const Standalone *build) {
    Context *context = build->context;
    text_line(text, "static void inputs_into_call(Run *run, const %s_inputs *inputs) {",
              build->name);
    EACH(input, build->inputs) {
        Text shape = text_new(context);
        for (int d = 0; d < input->rank; d++) {
            if (input->is_carried && d == input->cache_axis)
                text_add(&shape, "run->sizes[0], ");
            else if (input->symbols[d] < 0)
                text_add(&shape, "%" PRId64 ", ", input->shape[d]);
            else if (input->scales[d]) /* unsigned, as it may overflow before a plan refuses it */
                text_add(&shape,
                         "(int64_t)((uint64_t)run->sizes[%d] * %" PRId64 " + %" PRId64 "), ",
                         input->symbols[d], input->scales[d], input->offsets[d]);
            else
                text_add(&shape, "run->sizes[%d], ", input->symbols[d]);
        }
        const char *place =
            input->is_carried
                ? format_text(context, "run->carried[%d]", (int)(input - build->inputs.items))
                : format_text(context, "%sinputs->%s", input->is_seed ? "&" : "", input->member);
        text_line(text,
                  "add_input(run, %s, %d, \"the input %s is NULL\", %d, %d, "
                  "(const int64_t[]){%s0});",
                  place, input->is_written, input->member, type_size(input->type), input->rank,
                  shape.bytes);
    }
    text_line(text, "}\n");
}

static void print_outputs(Text *text, const Standalone *build) {
    const StandaloneOutput *outputs = build->outputs.items;
    text_line(text, "static void outputs_into_call(Run *run, const %s_outputs *outputs) {",
              build->name);
    for (int i = 0; i < build->outputs.count; i++)
        if (!outputs[i].is_carried)
            text_line(text,
                      "take_output(&run->outputs[%d], outputs->%s, \"the output %s is NULL\");", i,
                      outputs[i].member, outputs[i].member);
    text_line(text, "}\n");
    text_line(text, "static void outputs_from_call(const Run *run, %s_outputs *outputs) {",
              build->name);
    for (int i = 0; i < build->outputs.count; i++)
        if (!outputs[i].is_carried)
            text_line(text, "outputs->%s = (void *)(intptr_t)run->outputs[%d].address;",
                      outputs[i].member, i);
    text_line(text, "}\n");
    text_line(text, "static void shapes_from_call(const Run *run, %s_shapes *shapes) {",
              build->name);
    for (int i = 0; i < build->outputs.count; i++) {
        if (outputs[i].is_carried) continue;
        text_line(text, "memcpy(shapes->%s, run->outputs[%d].shape, sizeof shapes->%s);",
                  outputs[i].member, i, outputs[i].member);
        if (outputs[i].rank_member)
            text_line(text, "shapes->%s = run->outputs[%d].rank;", outputs[i].rank_member, i);
    }
    text_line(text, "}");
}

static const char *extents_text(Context *context, int rank, const int *symbols,
                                const int64_t *shape) {
    Text text = text_new(context);
    for (int d = 0; d < rank; d++) text_add(&text, "{%d, %" PRId64 "}, ", symbols[d], shape[d]);
    return format_text(context, "{%s{0}}", text.bytes);
}

const char *print_carried(const Standalone *build) {
    Context *context = build->context;
    Text text = text_new(context);
    text_line(&text, "#define HAS_CACHES %d\n", build->step != NULL);
    text_line(&text, "static const Carried carried[] = {");
    EACH(input, build->inputs)
        if (input->is_carried)
            text_line(&text, "{%d, %d, %d, %d, %d, %s, %s},", (int)(input - build->inputs.items),
                      input->output, type_size(input->type), input->rank, input->cache_axis,
                      extents_text(context, input->rank, input->symbols, input->shape),
                      extents_text(context, input->rank, input->first_symbols, input->first_shape));
    text_line(&text, "};");
    return text.bytes;
}

const char *print_limits(const Standalone *build) {
    int sizes = build->region->sizes.count, tensors = build->inputs.count, rank = 1;
    EACH(input, build->inputs)
        if (input->rank > rank) rank = input->rank;
    EACH(output, build->outputs)
        if (output->rank > rank) rank = output->rank;
    EACH(variant, build->variants) {
        const Plan *plan = (*variant)->made.compiled.plan;
        int own = plan->operand_count - plan->constants.count;
        EACH(buffer, plan->buffers)
            if (buffer->shape.count > rank) rank = buffer->shape.count;
        if (own > tensors) tensors = own;
        if (plan_last_step(plan)->sizes.count > sizes) sizes = plan_last_step(plan)->sizes.count;
    }
    return format_text(build->context,
                       "#define INPUT_COUNT %d\n#define OUTPUT_COUNT %d\n#define MOST_SIZES %d\n"
                       "#define MOST_TENSORS %d\n#define MOST_RANK %d\n",
                       build->inputs.count, build->outputs.count, sizes + 1, tensors + 1, rank);
}

const char *print_regions(const Standalone *build, Table *numbers) {
    Text text = text_new(build->context);
    text_line(&text, "/* ---- The regions ---- */\n");
    print_embedded(&text, build);
    for (int i = 0; i < build->variants.count; i++) print_variant(&text, build, numbers, i);
    print_dispatch(&text, build);
    print_take_sizes(&text, build);
    print_take_inputs(&text, build);
    print_outputs(&text, build);
    return text.bytes;
}
