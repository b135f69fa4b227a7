/* The header of a standalone build. */
#include "compile/standalone/standalone.h"
#include "ir/print.h"

#include <inttypes.h>

static const char *c_type(ow_type type) {
    static const char *const names[TYPE_COUNT] = {[OW_BOOL] = "uint8_t",
                                                  "uint16_t",
                                                  "uint16_t",
                                                  "float",
                                                  "double",
                                                  "int8_t",
                                                  "int16_t",
                                                  "int32_t",
                                                  "int64_t",
                                                  "uint8_t",
                                                  "uint16_t",
                                                  "uint32_t",
                                                  "uint64_t"};
    return names[type];
}

static const char *describe_input(const Standalone *build, const StandaloneInput *input) {
    Text text = text_new(build->context);
    for (int d = 0; d < input->rank; d++) {
        text_add(&text, "%s", d ? ", " : "");
        if (input->symbols[d] < 0) {
            text_add(&text, "%" PRId64, input->shape[d]);
            continue;
        }
        if (input->scales[d] > 1) text_add(&text, "%" PRId64 " * ", input->scales[d]);
        text_add(&text, "%s", build->region->sizes.items[input->symbols[d]].name);
        if (input->offsets[d]) text_add(&text, " + %" PRId64, input->offsets[d]);
    }
    return inert_text(build->context, text.bytes);
}

/* Whether the formula that one variant has for an extent gives the other's, at the example of that.
 * So `batch` also stands for the 0 of an empty batch. */
static bool gives_extent(Context *context, const Case *one, const Case *other, int output, int d) {
    const Buffer *own = returned_buffer(one, output), *others = returned_buffer(other, output);
    if (d >= own->shape.count || d >= others->shape.count) return false;
    if (size_is_constant(own->shape.items[d]))
        return size_is(others->shape.items[d], own->shape.items[d]->hint);
    if (one->owner->number || other->owner->number) return false;
    const Plan *plan = one->made.compiled.plan, *other_plan = other->made.compiled.plan;
    int64_t *registers = NEW_ARRAY(context, int64_t, plan->registers.count);
    for (int i = 0; i < one->owner->region->sizes.count; i++) registers[i] = other->example[i];
    compute_registers(plan, registers);
    return registers[plan->buffers.items[own->slot].shape.items[d]] ==
           other->made.registers[other_plan->buffers.items[others->slot].shape.items[d]];
}

static const char *describe_output(const Standalone *build, int output) {
    Context *context = build->context;
    Text text = text_new(context);
    for (int d = 0; d < build->outputs.items[output].rank; d++) {
        const Case *first = NULL;
        bool is_known = true;
        EACH(variant, build->variants) {
            if ((*variant)->callee) continue;
            if (!first) first = *variant;
            is_known = is_known && gives_extent(context, first, *variant, output, d);
        }
        text_add(&text, "%s%s", d ? ", " : "",
                 is_known ? print_size(context, returned_buffer(first, output)->shape.items[d])
                          : "*");
    }
    return inert_text(context, text.bytes);
}

/* C has no empty structures. */
static void close_structure(Text *text, const Standalone *build, int members, const char *name) {
    if (!members) text_line(text, "char none;");
    text_line(text, "} %s_%s;\n", build->name, name);
}

static void print_sizes(Text *text, const Standalone *build) {
    int count = build->region->sizes.count;
    for (int i = 0; i < count; i++)
        if (build->size_names[i] && build->ranges[i].most < ENDLESS)
            text_line(text, "#define %s_MOST_%s %" PRId64 "\n", build->capitals,
                      in_capitals(build->context, build->size_names[i]), build->ranges[i].most);
    text_line(text, "typedef struct {");
    int members = 0;
    for (int i = 0; i < count; i++) {
        if (!build->size_names[i]) continue;
        text_line(text, "int64_t %s; /* %s */", build->size_names[i],
                  describe_range(build->context, build->ranges[i]));
        members++;
    }
    close_structure(text, build, members, "sizes");
}

static int carried_count(const Standalone *build) {
    int count = 0;
    EACH(input, build->inputs) count += input->is_carried;
    return count;
}

static void print_inputs(Text *text, const Standalone *build) {
    text_line(text, "typedef struct {");
    EACH(input, build->inputs) {
        if (input->is_carried) continue;
        if (input->is_seed)
            text_line(text, "uint64_t %s; /* the random numbers of a run follow from it */",
                      input->member);
        else
            text_line(text, "%s%s *%s; /* %s[%s] */", input->is_written ? "" : "const ",
                      c_type(input->type), input->member, ow_type_name(input->type),
                      describe_input(build, input));
    }
    close_structure(text, build, build->inputs.count - carried_count(build), "inputs");
}

static void print_outputs(Text *text, const Standalone *build) {
    text_line(text, "typedef struct {");
    EACH(output, build->outputs)
        if (!output->is_carried)
            text_line(text, "%s *%s; /* %s[%s] */", c_type(output->type), output->member,
                      ow_type_name(output->type),
                      describe_output(build, (int)(output - build->outputs.items)));
    close_structure(text, build, build->outputs.count - carried_count(build), "outputs");
    text_line(text, "/* Of the outputs. A scalar counts as a list of one. */");
    text_line(text, "typedef struct {");
    EACH(output, build->outputs) {
        if (output->is_carried) continue;
        text_line(text, "int64_t %s[%d];", output->member, output->rank ? output->rank : 1);
        if (output->rank_member)
            text_line(text, "int %s; /* the extents after so many are 1 */", output->rank_member);
    }
    close_structure(text, build, build->outputs.count - carried_count(build), "shapes");
}

static void print_state(Text *text, const Standalone *build) {
    int rank = 1;
    EACH(input, build->inputs)
        if (input->is_carried && input->rank > rank) rank = input->rank;
    text_line(text, "enum { %s_CARRIED_COUNT = %d, %s_CARRIED_RANK = %d };\n", build->capitals,
              carried_count(build), build->capitals, rank);
    text_add(text, "%s\n", filled_template(build, "header_state.txt"));
}

const char *print_header(const Standalone *build) {
    Text text = text_new(build->context);
    text_add(&text, "%s\n", filled_template(build, "header_start.txt"));
    print_sizes(&text, build);
    text_line(&text, "/* Tensors are row-major, and none that is written overlaps another. */");
    print_inputs(&text, build);
    print_outputs(&text, build);
    text_add(&text, "%s\n", filled_template(build, "header_functions.txt"));
    if (build->has_state)
        print_state(&text, build);
    else
        text_add(&text, "%s\n", filled_template(build, "header_compute.txt"));
    if (!build->reads_data && !build->has_state)
        text_add(&text, "%s\n", filled_template(build, "header_run.txt"));
    text_add(&text, "#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
    return text.bytes;
}
