#include "eval/eval.h"

#include "ir/simplify.h"

enum { ROW = 128, FAN_IN = 16, SUM_LEVELS = 17 };

/* A node, with what its lanes need worked out beforehand. */
typedef struct Task {
    const Expr *expr;
    const Size *position; /* a load's offset, or the size itself */
    const Size *step;     /* what a lane adds to that; NULL if it varies */
} Task;

/* Nested loops over some indices, and the nodes to compute, operands first. */
typedef struct Sweep {
    SizeList indices;
    const Size *lane; /* the last index, or NULL */
    LIST(Task) tasks;
} Sweep;

struct Evaluation {
    Sweep outer, inner;
    Task target;
    const Expr *value, *reduction;
    int *row_of; /* by the id of a node */
    int row_count;
};

typedef struct Machine {
    const Evaluation *evaluation;
    const int64_t *symbols;
    char *const *buffers;
    int64_t *indices; /* by id */
    Bits (*rows)[ROW];
} Machine;

static Task make_task(Ir *ir, const Expr *expr, const Size *lane) {
    Task task = {.expr = expr};
    if (expr->kind == EXPR_LOAD) task.position = load_offset(ir, expr);
    if (expr->kind == EXPR_SIZE) task.position = expr->sizes.items[0];
    if (task.position && lane && !expr->inside) task.step = size_stride(ir, task.position, lane);
    return task;
}

static void add_tasks(Ir *ir, Evaluation *evaluation, Sweep *sweep, const Expr *expr, bool *seen) {
    if (seen[expr->id]) return;
    seen[expr->id] = true;
    if (!evaluation->row_of[expr->id]) evaluation->row_of[expr->id] = ++evaluation->row_count;
    if (expr->kind == EXPR_REDUCE) return;
    for (int i = 0; i < 3 && expr->operands[i]; i++)
        add_tasks(ir, evaluation, sweep, expr->operands[i], seen);
    PUSH(ir->context, sweep->tasks, make_task(ir, expr, sweep->lane));
}

static Sweep make_sweep(Ir *ir, Evaluation *evaluation, SizeList indices, const Expr *root) {
    Sweep sweep = {indices, indices.count ? indices.items[indices.count - 1] : NULL, {0}};
    add_tasks(ir, evaluation, &sweep, root, NEW_ARRAY(ir->context, bool, ir->expr_count));
    return sweep;
}

static int index_slots(const Evaluation *evaluation) {
    int highest = 0;
    EACH(index, evaluation->outer.indices)
        highest = (*index)->id > highest ? (*index)->id : highest;
    EACH(index, evaluation->inner.indices)
        highest = (*index)->id > highest ? (*index)->id : highest;
    return highest + 1;
}

const Evaluation *prepare_evaluation(Ir *ir, const Stage *stage, int *scratch_bytes) {
    Evaluation *evaluation = NEW(ir->context, Evaluation);
    const Expr *reduction = expr_find(ir, stage->value, EXPR_REDUCE);
    evaluation->value = stage->value;
    evaluation->reduction = reduction;
    evaluation->row_of = NEW_ARRAY(ir->context, int, ir->expr_count);
    evaluation->outer = make_sweep(ir, evaluation, stage->domain, stage->value);
    if (reduction)
        evaluation->inner = make_sweep(ir, evaluation, reduction->sizes, reduction->operands[0]);
    evaluation->target = make_task(ir, stage->target, evaluation->outer.lane);
    *scratch_bytes = (evaluation->row_count * ROW + index_slots(evaluation)) * (int)sizeof(Bits);
    return evaluation;
}

static int64_t size_value(const Machine *machine, const Size *size) {
    if (size->kind == SIZE_SYMBOL) return machine->symbols[size->slot];
    if (size->kind == SIZE_INDEX) return machine->indices[size->id];
    if (size->kind != SIZE_POLYNOMIAL) {
        int64_t result;
        size_compute(size->kind, size_value(machine, size->left), size_value(machine, size->right),
                     &result);
        return result;
    }
    uint64_t sum = 0;
    EACH(term, size->terms) {
        uint64_t product = (uint64_t)term->coefficient;
        EACH(factor, term->factors) product *= (uint64_t)size_value(machine, *factor);
        sum += product;
    }
    return (int64_t)sum;
}

/* The lanes of a row: `count` values of `lane`, from its present one on. */
typedef struct Row {
    const Size *lane;
    int count;
} Row;

static void size_row(Machine *machine, Row row, const Size *size, const Size *step, Bits *values) {
    values[0] = (Bits)size_value(machine, size);
    if (step) {
        Bits stride = (Bits)size_value(machine, step);
        for (int i = 1; i < row.count; i++) values[i] = values[i - 1] + stride;
    } else if (row.lane) {
        for (int i = 1; i < row.count; i++) {
            machine->indices[row.lane->id]++;
            values[i] = (Bits)size_value(machine, size);
        }
        machine->indices[row.lane->id] -= row.count - 1;
    }
}

static Bits *row_of(const Machine *machine, const Expr *expr) {
    return machine->rows[machine->evaluation->row_of[expr->id] - 1];
}

static void load_row(Machine *machine, Row row, const Expr *load, Bits *values) {
    const char *base = machine->buffers[load->buffer->slot];
    Bits inside[ROW] = {0};
    if (load->inside) size_row(machine, row, load->inside, NULL, inside);
    for (int i = 0; i < row.count; i++)
        values[i] = (int64_t)inside[i] < 0 ? 0 : scalar_load(load->type, base + (int64_t)values[i]);
}

static void compute_row(Machine *machine, Row row, const Task *task) {
    const Expr *expr = task->expr;
    Bits *result = row_of(machine, expr);
    if (task->position) size_row(machine, row, task->position, task->step, result);
    if (expr->kind == EXPR_LOAD) {
        load_row(machine, row, expr, result);
        return;
    }
    const Bits *in[3];
    for (int i = 0; i < 3; i++)
        in[i] = expr->operands[i] ? row_of(machine, expr->operands[i]) : result;
    ow_type from = expr->operands[0] ? expr->operands[0]->type : expr->type;
    const Bits *right = expr->operands[1] ? in[1] : in[0];
    for (int i = 0; i < row.count; i++) {
        switch (expr->kind) {
        case EXPR_SIZE: result[i] = scalar_wrap(expr->type, result[i]); break;
        case EXPR_CAST: result[i] = scalar_cast(from, expr->type, in[0][i]); break;
        case EXPR_APPLY: result[i] = operation_apply(expr->op, from, in[0][i], right[i]); break;
        case EXPR_SELECT: result[i] = in[0][i] ? in[1][i] : in[2][i]; break;
        default: result[i] = expr->bits; break;
        }
    }
}

static Row present_row(const Machine *machine, const Sweep *sweep) {
    if (!sweep->lane) return (Row){NULL, 1};
    int64_t left =
        size_value(machine, index_extent(sweep->lane)) - machine->indices[sweep->lane->id];
    return (Row){sweep->lane, left < ROW ? (int)left : ROW};
}

/* False after the last row, with the indices at 0 again. */
static bool next_row(Machine *machine, const Sweep *sweep) {
    for (int d = sweep->indices.count - 1; d >= 0; d--) {
        const Size *index = sweep->indices.items[d];
        machine->indices[index->id] += index == sweep->lane ? ROW : 1;
        if (machine->indices[index->id] < size_value(machine, index_extent(index))) return true;
        machine->indices[index->id] = 0;
    }
    return false;
}

/* Combines as a tree, so that the rounding error of a sum grows with the log of its length. */
static Bits reduce(Machine *machine) {
    const Expr *reduction = machine->evaluation->reduction;
    const Sweep *sweep = &machine->evaluation->inner;
    Bits identity = operation_identity(reduction->op, reduction->type);
    Bits levels[SUM_LEVELS];
    for (int level = 0; level < SUM_LEVELS; level++) levels[level] = identity;
    uint64_t seen = 0;
    do {
        Row row = present_row(machine, sweep);
        EACH(task, sweep->tasks) compute_row(machine, row, task);
        const Bits *values = row_of(machine, reduction->operands[0]);
        for (int i = 0; i < row.count; i++) {
            levels[0] = operation_apply(reduction->op, reduction->type, levels[0], values[i]);
            Bits *level = levels;
            for (uint64_t carry = ++seen; carry % FAN_IN == 0; carry /= FAN_IN, level++) {
                level[1] = operation_apply(reduction->op, reduction->type, level[1], level[0]);
                level[0] = identity;
            }
        }
    } while (next_row(machine, sweep));
    for (int level = 1; seen >= FAN_IN; seen /= FAN_IN, level++)
        levels[0] = operation_apply(reduction->op, reduction->type, levels[level], levels[0]);
    return levels[0];
}

static void reduce_row(Machine *machine, Row row) {
    Bits *results = row_of(machine, machine->evaluation->reduction);
    for (int i = 0; i < row.count; i++) {
        results[i] = reduce(machine);
        if (row.lane) machine->indices[row.lane->id]++;
    }
    if (row.lane) machine->indices[row.lane->id] -= row.count;
}

static void store_row(Machine *machine, Row row) {
    const Task *target = &machine->evaluation->target;
    char *base = machine->buffers[target->expr->buffer->slot];
    const Bits *values = row_of(machine, machine->evaluation->value);
    Bits offsets[ROW] = {0};
    size_row(machine, row, target->position, target->step, offsets);
    for (int i = 0; i < row.count; i++)
        scalar_store(target->expr->type, base + (int64_t)offsets[i], values[i]);
}

void evaluate(const Evaluation *evaluation, const int64_t *symbols, char *const *buffers,
              void *scratch) {
    Machine machine = {evaluation, symbols, buffers,
                       (int64_t *)scratch + (ptrdiff_t)evaluation->row_count * ROW, scratch};
    for (int i = index_slots(evaluation) - 1; i >= 0; i--) machine.indices[i] = 0;
    do {
        Row row = present_row(&machine, &evaluation->outer);
        if (evaluation->reduction) reduce_row(&machine, row);
        EACH(task, evaluation->outer.tasks) compute_row(&machine, row, task);
        store_row(&machine, row);
    } while (next_row(&machine, &evaluation->outer));
}
