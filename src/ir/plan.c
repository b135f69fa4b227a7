#include "ir/plan.h"

#include "base/text.h"

#include <string.h>

const Instruction *plan_refusal(const Plan *plan, int64_t *registers, const char *const *operands) {
    if (plan->registers.count)
        memcpy(registers + plan->symbol_count, plan->registers.items + plan->symbol_count,
               sizeof *registers * (size_t)(plan->registers.count - plan->symbol_count));
    EACH(step, plan->instructions) {
        int64_t right = registers[step->right];
        if (step->opcode == OPCODE_GUARD) {
            if (!relation_holds(registers[step->left], step->relation, right)) return step;
        } else if (step->opcode == OPCODE_COMPUTE) {
            if (!size_compute(step->kind, registers[step->left], right, &registers[step->target]))
                return step;
        } else if (operands) {
            if (!operands[step->left]) return step;
            Bits bits =
                scalar_load(plan->buffers.items[step->left].type, operands[step->left] + right);
            registers[step->target] = (int64_t)(step->opcode == OPCODE_READ ? bits : 0 - bits);
        }
    }
    return NULL;
}

static int new_register(PlanBuilder *builder, int64_t value) {
    PUSH(builder->ir->context, builder->plan->registers, value);
    PUSH(builder->ir->context, builder->depths, 0);
    return builder->plan->registers.count - 1;
}

/* The instruction goes into the innermost loop whose index it depends on. */
static int compute(PlanBuilder *builder, SizeKind kind, const Size *left, const Size *right) {
    Instruction instruction = {OPCODE_COMPUTE, kind, .left = plan_register(builder, left)};
    instruction.right = plan_register(builder, right);
    instruction.target = new_register(builder, 0);
    int *depths = builder->depths.items;
    int depth = depths[instruction.left];
    if (depth < depths[instruction.right]) depth = depths[instruction.right];
    depths[instruction.target] = depth;
    InstructionList *list =
        depth ? &builder->plan->steps.items[builder->loops.items[depth - 1]].instructions
              : &builder->plan->instructions;
    PUSH(builder->ir->context, *list, instruction);
    return instruction.target;
}

static const void **known_register(PlanBuilder *builder, const Size *size) {
    return table_slot(builder->ir->context, &builder->registers, &size->id, sizeof size->id);
}

/* Goes term by term and factor by factor, so that sizes which begin alike share instructions. */
static int compute_polynomial(PlanBuilder *builder, const Size *size) {
    Ir *ir = builder->ir;
    Term last = size->terms.items[size->terms.count - 1];
    if (size->terms.count > 1) {
        const Size *sum = size_from_term(ir, size->terms.items[0]);
        for (int i = 1; i < size->terms.count - 1; i++) {
            const Size *before = sum, *term = size_from_term(ir, size->terms.items[i]);
            sum = size_add(ir, before, term);
            const void **known = known_register(builder, sum);
            if (*known) continue;
            int position = compute(builder, SIZE_ADD, before, term);
            *known = duplicate(ir->context, &position, sizeof position);
        }
        return compute(builder, SIZE_ADD, sum, size_from_term(ir, last));
    }
    const Size *factor = last.factors.items[--last.factors.count];
    return compute(builder, SIZE_MUL, size_from_term(ir, last), factor);
}

int plan_register(PlanBuilder *builder, const Size *size) {
    if (size->kind == SIZE_SYMBOL) return size->slot;
    if (size->kind == SIZE_ALIAS) return plan_register(builder, size->left);
    Context *context = builder->ir->context;
    const void **known = known_register(builder, size);
    if (*known) return *(const int *)*known;
    if (size->kind == SIZE_INDEX)
        raise_error(context, OW_ERR_INTERNAL, "internal error: an index outside its loop");
    int position;
    if (size_is_constant(size))
        position = new_register(builder, size->hint);
    else if (size->kind == SIZE_POLYNOMIAL)
        position = compute_polynomial(builder, size);
    else
        position = compute(builder, size->kind, size->left, size->right);
    *known = duplicate(context, &position, sizeof position);
    return position;
}

static IntList plan_registers(PlanBuilder *builder, SizeList sizes) {
    IntList registers = {0};
    EACH(size, sizes) PUSH(builder->ir->context, registers, plan_register(builder, *size));
    return registers;
}

static PlanBuffer describe_buffer(PlanBuilder *builder, const Buffer *buffer, bool is_result) {
    Ir *ir = builder->ir;
    if (!buffer) return (PlanBuffer){0};
    PlanBuffer described = {.name = buffer->name, .type = buffer->type};
    if (buffer->kind == BUFFER_TEMPORARY)
        described.bytes = plan_register(
            builder, size_scale(ir, size_product(ir, buffer->shape), type_size(buffer->type)));
    else if (is_result)
        described.shape = plan_registers(builder, buffer->shape);
    return described;
}

static void add_guard(PlanBuilder *builder, Guard guard) {
    Instruction check = {OPCODE_GUARD, .relation = guard.relation};
    check.left = plan_register(builder, guard.left);
    check.right = plan_register(builder, guard.right);
    /* An alias has the register of what it stands for, so guards on several may be the same. */
    int key[] = {check.left, (int)check.relation, check.right};
    const void **known = table_slot(builder->ir->context, &builder->registers, key, sizeof key);
    if (*known) return;
    *known = builder;
    if (check.left != check.right || check.relation == IS_LESS || check.relation == IS_NOT_EQUAL)
        PUSH(builder->ir->context, builder->plan->instructions, check);
}

static void add_read(PlanBuilder *builder, Reading reading) {
    int offset = plan_register(builder, size_constant(builder->ir, reading.offset));
    PUSH(builder->ir->context, builder->plan->instructions,
         (Instruction){reading.is_negated ? OPCODE_READ_NEGATED : OPCODE_READ,
                       .target = reading.symbol->slot, reading.operand->slot, offset});
}

PlanBuilder plan_start(const Program *program) {
    Ir *ir = program->ir;
    PlanBuilder builder = {.ir = ir, .plan = NEW(ir->context, Plan)};
    Plan *plan = builder.plan;
    *plan = (Plan){program->symbol_count, program->readings.count, program->operand_count,
                   program->result_count, program->constants,      .capacity = -1,
                   .cache_length = -1};
    for (int i = 0; i < plan->symbol_count; i++) new_register(&builder, 0);
    int guard = 0;
    EACH(reading, program->readings) {
        while (guard < reading->guard_count) add_guard(&builder, ir->guards.items[guard++]);
        add_read(&builder, *reading);
    }
    while (guard < ir->guards.count) add_guard(&builder, ir->guards.items[guard++]);
    for (int slot = 0; slot < program->buffers.count; slot++)
        PUSH(ir->context, plan->buffers,
             describe_buffer(&builder, program->buffers.items[slot], slot >= first_result(plan)));
    return builder;
}

void plan_open_loop(PlanBuilder *builder, const Size *index, Phase phase) {
    Context *context = builder->ir->context;
    Step loop = {STEP_LOOP, .trips = plan_register(builder, index_extent(index)),
                 .title = index->name, .phase = phase};
    loop.index = new_register(builder, 0);
    PUSH(context, builder->loops, builder->plan->steps.count);
    PUSH(context, builder->plan->steps, loop);
    builder->depths.items[loop.index] = builder->loops.count;
    *known_register(builder, index) = duplicate(context, &loop.index, sizeof loop.index);
}

void plan_close_loop(PlanBuilder *builder) {
    int position = builder->loops.items[--builder->loops.count];
    builder->plan->steps.items[position].body_count = builder->plan->steps.count - position - 1;
}

void plan_exit(PlanBuilder *builder, const Program *program) {
    const Exit *exit = program->exit;
    if (!exit) return;
    if (exit->cache_length) {
        builder->plan->capacity = plan_register(builder, exit->capacity);
        builder->plan->cache_length = plan_register(builder, exit->cache_length);
    }
    Step step = {exit->callee ? STEP_CALL : STEP_RETURN, .callee = exit->callee,
                 .sizes = plan_registers(builder, exit->sizes)};
    EACH(operand, exit->operands) PUSH(builder->ir->context, step.buffers, (*operand)->slot);
    PUSH(builder->ir->context, builder->plan->steps, step);
}

#define COPY_ITEMS(context, list)                                                                  \
    ((list).items = duplicate(context, (list).items, sizeof *(list).items * (size_t)(list).count), \
     (list).capacity = 0)

static const char *copy_string(Context *context, const char *string) {
    return string ? copy_text(context, string, strlen(string)) : NULL;
}

static void copy_constant(Context *context, ConstantOperand *constant) {
    if (constant->is_lasting) return;
    const char *copy = duplicate(context, constant->data + constant->low,
                                 (size_t)(constant->high - constant->low));
    constant->data = copy - constant->low;
}

Plan *plan_copy(Context *context, const Plan *plan) {
    Plan *copy = duplicate(context, plan, sizeof *plan);
    COPY_ITEMS(context, copy->constants);
    EACH(constant, copy->constants) copy_constant(context, constant);
    COPY_ITEMS(context, copy->registers);
    COPY_ITEMS(context, copy->instructions);
    COPY_ITEMS(context, copy->buffers);
    COPY_ITEMS(context, copy->steps);
    COPY_ITEMS(context, copy->estimates);
    COPY_ITEMS(context, copy->risks);
    EACH(buffer, copy->buffers) {
        buffer->name = copy_string(context, buffer->name);
        COPY_ITEMS(context, buffer->shape);
    }
    EACH(step, copy->steps) {
        step->source = step->function = step->own_text = NULL;
        step->title = copy_string(context, step->title);
        step->failure.before = copy_string(context, step->failure.before);
        step->failure.after = copy_string(context, step->failure.after);
        COPY_ITEMS(context, step->buffers);
        COPY_ITEMS(context, step->sizes);
        COPY_ITEMS(context, step->values);
        COPY_ITEMS(context, step->instructions);
    }
    return copy;
}
