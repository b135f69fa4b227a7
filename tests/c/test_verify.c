/* Each verifier accepts a small sound form, and names the rule after each way of breaking it. */
#include "support.h"

#include "ir/verify.h"

/* target[i] = source[i], in all three forms. */
typedef struct Forms {
    Ir ir;
    const Size *extent;
    Buffer source, target;
    Program program;
    Kernel kernel;
    Stmt grid, vector, store;
    Plan plan;
} Forms;

typedef void Damage(Forms *forms);

static Buffer vector_buffer(Forms *forms, const char *name, int slot) {
    Buffer buffer = {BUFFER_OPERAND, name, OW_F32, slot};
    PUSH(forms->ir.context, buffer.shape, forms->extent);
    buffer.strides = row_major_strides(&forms->ir, OW_F32, buffer.shape);
    return buffer;
}

static void build_stages(Forms *forms) {
    Ir *ir = &forms->ir;
    forms->extent = size_symbol(ir, "N", 0, 100, true);
    forms->source = vector_buffer(forms, "source", 0);
    forms->target = vector_buffer(forms, "target", 1);
    forms->program = (Program){.ir = ir, .symbol_count = 1, .operand_count = 2};
    PUSH(ir->context, forms->program.buffers, &forms->source);
    PUSH(ir->context, forms->program.buffers, &forms->target);
    SizeList domain = indices_over(ir, forms->target.shape);
    PUSH(ir->context, forms->program.stages,
         (Stage){domain, expr_load(ir, &forms->target, domain, NULL),
                 expr_load(ir, &forms->source, domain, NULL)});
}

static void build_kernel(Forms *forms) {
    Ir *ir = &forms->ir;
    const Size *index = size_index(ir, "i", size_alias(ir, forms->extent));
    const Size *offset = size_scale(ir, index, 4);
    forms->store = (Stmt){STMT_STORE, .place = expr_read(ir, &forms->target, offset, NULL),
                          .value = expr_read(ir, &forms->source, offset, NULL)};
    forms->vector = (Stmt){STMT_VECTOR, .index = index, .lanes = 4, .least_lanes = 4};
    forms->grid = (Stmt){STMT_GRID};
    PUSH(ir->context, forms->vector.body, &forms->store);
    PUSH(ir->context, forms->grid.body, &forms->vector);
    PUSH(ir->context, forms->kernel.body, &forms->grid);
    PUSH(ir->context, forms->kernel.buffers, (KernelBuffer){&forms->target});
    PUSH(ir->context, forms->kernel.buffers, (KernelBuffer){&forms->source});
}

static void build_plan(Forms *forms) {
    Ir *ir = &forms->ir;
    PlanBuilder builder = plan_start(&forms->program);
    Step launch = {.kind = STEP_LAUNCH};
    launch.work = plan_register(&builder, size_scale(ir, forms->extent, 8));
    PUSH(ir->context, launch.buffers, 1);
    PUSH(ir->context, builder.plan->steps, launch);
    forms->plan = *builder.plan;
}

static void build_damage_and_verify(Context *context, void *state) {
    Damage *damage = *(Damage **)state;
    Forms forms = {.ir.context = context};
    build_stages(&forms);
    build_kernel(&forms);
    build_plan(&forms);
    if (damage) damage(&forms);
    verify_stages(&forms.program);
    verify_kernel(&forms.ir, &forms.kernel);
    verify_plan(context, &forms.plan);
}

static ow_status verify_after(Damage *damage) {
    Arena arena = {0};
    ow_status status = context_run(&arena, &last_error, build_damage_and_verify, &damage);
    arena_free(&arena);
    return status;
}

#define assert_caught(damage, rule) assert_refused(verify_after(damage), OW_ERR_INTERNAL, rule)

TEST(sound_forms_pass) {
    assert_ok(verify_after(NULL));
}

static void store_another_type(Forms *forms) {
    forms->program.stages.items->value = expr_constant(&forms->ir, OW_I32, 0);
}

static void write_each_element_twice(Forms *forms) {
    PUSH(forms->ir.context, forms->program.stages.items->domain,
         size_index(&forms->ir, "again", size_constant(&forms->ir, 2)));
}

static void use_a_foreign_index(Forms *forms) {
    SizeList foreign = indices_over(&forms->ir, forms->source.shape);
    forms->program.stages.items->value = expr_load(&forms->ir, &forms->source, foreign, NULL);
}

static void drop_the_subscripts(Forms *forms) {
    forms->program.stages.items->value = expr_load(&forms->ir, &forms->source, (SizeList){0}, NULL);
}

static void read_an_unwritten_temporary(Forms *forms) {
    forms->source.kind = BUFFER_TEMPORARY;
}

TEST(broken_stages_are_caught) {
    assert_caught(store_another_type, "stores its own type");
    assert_caught(write_each_element_twice, "writes each element once");
    assert_caught(use_a_foreign_index, "indices are in scope");
    assert_caught(drop_the_subscripts, "ranks agree");
    assert_caught(read_an_unwritten_temporary, "written, then read");
}

static void drop_the_grid(Forms *forms) {
    forms->kernel.body.items[0] = &forms->vector;
}

static void store_outside_the_vector_loop(Forms *forms) {
    forms->grid.body.items[0] = &forms->store;
}

static void loop_over_another_index(Forms *forms) {
    forms->vector.index = size_index(&forms->ir, "j", size_constant(&forms->ir, 4));
}

static void loop_over_a_symbol(Forms *forms) {
    forms->vector.index = size_index(&forms->ir, "j", forms->extent);
}

static void forget_a_buffer(Forms *forms) {
    forms->kernel.buffers.count--;
}

static void keep_a_load_of_a_stage(Forms *forms) {
    forms->store.value = forms->program.stages.items->value;
}

TEST(broken_kernels_are_caught) {
    assert_caught(drop_the_grid, "one grid of tasks");
    assert_caught(store_outside_the_vector_loop, "nest properly");
    assert_caught(loop_over_another_index, "indices are in scope");
    assert_caught(loop_over_a_symbol, "sizes as arguments");
    assert_caught(forget_a_buffer, "buffers exist");
    assert_caught(keep_a_load_of_a_stage, "no parts of stages");
}

static void read_a_register_too_early(Forms *forms) {
    forms->plan.instructions.items->left = forms->plan.instructions.items->target;
}

static void write_a_register_twice(Forms *forms) {
    PUSH(forms->ir.context, forms->plan.instructions, *forms->plan.instructions.items);
}

static void launch_with_a_missing_buffer(Forms *forms) {
    forms->plan.steps.items->buffers.items[0] = forms->plan.buffers.count;
}

TEST(broken_plans_are_caught) {
    assert_caught(read_a_register_too_early, "registers and buffers exist");
    assert_caught(write_a_register_twice, "written once");
    assert_caught(launch_with_a_missing_buffer, "registers and buffers exist");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sound_forms_pass),
        cmocka_unit_test(broken_stages_are_caught),
        cmocka_unit_test(broken_kernels_are_caught),
        cmocka_unit_test(broken_plans_are_caught),
    };
    return RUN_TESTS(tests);
}
