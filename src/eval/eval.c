#include "eval/evaluation.h"

#include "base/progress.h"

enum { FAN_IN = 16, SUM_LEVELS = 17, OPERATIONS_BETWEEN_POLLS = 1 << 16 };

typedef struct Machine {
    const int64_t *symbols;
    char *const *buffers;
    int64_t *indices; /* by id */
    Bits (*rows)[ROW];
    int64_t budget;
    int64_t last_poll;          /* the budget when it last asked whether to stop */
    bool has_voted, has_failed; /* at some point of the latest vote, and of any check */
} Machine;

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

/* The lanes of a row: `count` values of the walk's lane, from its present one on. */
typedef struct Row {
    const Walk *walk;
    int count;
} Row;

/* Moves the indices to one lane of the row, which begins at `first`. */
static void go_to_lane(Machine *machine, Row row, int64_t first, int lane) {
    if (row.walk->lane) machine->indices[row.walk->lane->id] = first + lane;
    EACH(pick, row.walk->picks)
        machine->indices[pick->index->id] = (int64_t)machine->rows[pick->row][lane];
}

static int64_t first_lane(const Machine *machine, Row row) {
    return row.walk->lane ? machine->indices[row.walk->lane->id] : 0;
}

static void size_row(Machine *machine, Row row, const Size *size, const Size *step, Bits *values) {
    int64_t first = first_lane(machine, row);
    Bits stride = step ? (Bits)size_value(machine, step) : 0;
    for (int i = 0; i < (step ? 1 : row.count); i++) {
        go_to_lane(machine, row, first, i);
        values[i] = (Bits)size_value(machine, size);
    }
    for (int i = 1; step && i < row.count; i++) values[i] = values[i - 1] + stride;
    go_to_lane(machine, row, first, 0);
}

/* Negative in the lanes where the access is not to happen. */
static void guard_row(Machine *machine, Row row, const Expr *access, Bits *inside) {
    for (int i = 0; i < row.count; i++) inside[i] = 0;
    if (access->inside) size_row(machine, row, access->inside, NULL, inside);
}

static void load_row(Machine *machine, Row row, const Task *task, Bits *values) {
    const Expr *load = task->expr;
    const char *base = machine->buffers[load->buffer->slot];
    if (task->step) {
        scalar_load_row(load->type, base + size_value(machine, task->position),
                        size_value(machine, task->step), values, row.count);
        return;
    }
    Bits inside[ROW];
    size_row(machine, row, task->position, NULL, values);
    guard_row(machine, row, load, inside);
    for (int i = 0; i < row.count; i++)
        values[i] = (int64_t)inside[i] < 0 ? 0 : scalar_load(load->type, base + (int64_t)values[i]);
}

static void compute_row(Machine *machine, Row row, const Task *task) {
    const Expr *expr = task->expr;
    Bits *result = machine->rows[task->row];
    if (expr->kind == EXPR_LOAD) {
        load_row(machine, row, task, result);
        return;
    }
    if (task->position) size_row(machine, row, task->position, task->step, result);
    const Bits *in[3];
    for (int i = 0; i < 3; i++) in[i] = machine->rows[task->operands[i]];
    ow_type from = expr->operands[0] ? expr->operands[0]->type : expr->type;
    if (expr->kind == EXPR_APPLY) {
        operation_apply_row(expr->op, from, in[0], in[expr->operands[1] != NULL], result,
                            row.count);
        return;
    }
    for (int i = 0; i < row.count; i++) {
        switch (expr->kind) {
        case EXPR_SIZE: result[i] = scalar_wrap(expr->type, result[i]); break;
        case EXPR_CAST: result[i] = scalar_cast(from, expr->type, in[0][i]); break;
        case EXPR_BITCAST: result[i] = scalar_bitcast(expr->type, in[0][i]); break;
        case EXPR_SELECT: result[i] = in[0][i] ? in[1][i] : in[2][i]; break;
        case EXPR_PICK: result[i] = in[1][i]; break;
        default: result[i] = expr->bits; break;
        }
    }
}

static Row present_row(const Machine *machine, const Walk *walk) {
    if (!walk->lane) return (Row){walk, 1};
    int64_t left = size_value(machine, index_extent(walk->lane)) - machine->indices[walk->lane->id];
    return (Row){walk, left < ROW ? (int)left : ROW};
}

static void start_walk(Machine *machine, const Walk *walk) {
    EACH(index, walk->indices) machine->indices[(*index)->id] = 0;
}

/* False after the last row, or if the budget is spent. */
static bool next_row(Machine *machine, Row row) {
    const Walk *walk = row.walk;
    machine->budget -= (int64_t)row.count * (walk->tasks.count + 1);
    if (machine->budget < 0) return false;
    for (int d = walk->indices.count - 1; d >= 0; d--) {
        const Size *index = walk->indices.items[d];
        machine->indices[index->id] += index == walk->lane ? ROW : 1;
        if (machine->indices[index->id] < size_value(machine, index_extent(index))) return true;
        machine->indices[index->id] = 0;
    }
    return false;
}

/* Combines as a tree, so that the rounding error of a sum grows with the log of its length. */
static Bits reduce(Machine *machine, const Evaluation *evaluation) {
    const Expr *reduction = evaluation->reduction.expr;
    const Walk *walk = &evaluation->inner;
    Bits identity = operation_identity(reduction->op, reduction->type);
    Bits levels[SUM_LEVELS];
    for (int level = 0; level < SUM_LEVELS; level++) levels[level] = identity;
    uint64_t seen = 0;
    Row row;
    start_walk(machine, walk);
    do {
        row = present_row(machine, walk);
        EACH(task, walk->tasks) compute_row(machine, row, task);
        const Bits *values = machine->rows[evaluation->reduction.operands[0]];
        for (int i = 0; i < row.count; i++) {
            levels[0] = operation_apply(reduction->op, reduction->type, levels[0], values[i]);
            Bits *level = levels;
            for (uint64_t carry = ++seen; carry % FAN_IN == 0; carry /= FAN_IN, level++) {
                level[1] = operation_apply(reduction->op, reduction->type, level[1], level[0]);
                level[0] = identity;
            }
        }
    } while (next_row(machine, row));
    for (int level = 1; seen >= FAN_IN; seen /= FAN_IN, level++)
        levels[0] = operation_apply(reduction->op, reduction->type, levels[level], levels[0]);
    return levels[0];
}

static void reduce_row(Machine *machine, Row row, const Evaluation *evaluation) {
    int64_t first = first_lane(machine, row);
    for (int i = 0; i < row.count; i++) {
        go_to_lane(machine, row, first, i);
        machine->rows[evaluation->reduction.row][i] = reduce(machine, evaluation);
    }
    go_to_lane(machine, row, first, 0);
}

static void report(Machine *machine, Outcome *outcome, int64_t value) {
    outcome->failed = machine->has_failed = true;
    if (value > outcome->highest) outcome->highest = value;
}

static void store_row(Machine *machine, Row row, const Evaluation *evaluation) {
    const Task *target = &evaluation->target;
    char *base = machine->buffers[target->expr->buffer->slot];
    const Bits *values = machine->rows[evaluation->value];
    if (evaluation->condition < 0 && target->step && !evaluation->is_check) {
        scalar_store_row(target->expr->type, base + size_value(machine, target->position),
                         size_value(machine, target->step), values, row.count);
        return;
    }
    int condition = evaluation->condition;
    Bits offsets[ROW] = {0};
    Bits inside[ROW];
    size_row(machine, row, target->position, target->step, offsets);
    guard_row(machine, row, target->expr, inside);
    for (int i = 0; i < row.count; i++) {
        if ((int64_t)inside[i] < 0 || (condition >= 0 && !machine->rows[condition][i])) continue;
        if (evaluation->vote)
            machine->has_voted = true;
        else if (evaluation->is_check)
            report(machine, (Outcome *)(void *)base, (int64_t)values[i]);
        else
            scalar_store(target->expr->type, base + (int64_t)offsets[i], values[i]);
    }
}

static void run_stage(Machine *machine, const Evaluation *evaluation) {
    const Walk *walk = &evaluation->outer;
    Row row;
    start_walk(machine, walk);
    do {
        row = present_row(machine, walk);
        if (evaluation->reduction.expr) reduce_row(machine, row, evaluation);
        EACH(task, walk->tasks) compute_row(machine, row, task);
        store_row(machine, row, evaluation);
    } while (next_row(machine, row));
}

/* After a failed check a loop sees values that mean nothing, and might never end on those. */
static bool may_repeat(Machine *machine) {
    if (machine->last_poll - machine->budget > OPERATIONS_BETWEEN_POLLS) {
        if (check_interruption(NULL) != OW_OK) machine->budget = -1;
        machine->last_poll = machine->budget;
    }
    return machine->budget >= 0 && !machine->has_failed;
}

static void run(Machine *machine, const Evaluation *evaluation);

/* False if a vote ends the loop. */
static bool run_body(Machine *machine, const Evaluation *loop) {
    EACH(inner, loop->body) {
        machine->has_voted = false;
        run(machine, *inner);
        if ((*inner)->is_check && (*inner)->vote && !machine->has_voted) return false;
    }
    return true;
}

static void run(Machine *machine, const Evaluation *evaluation) {
    if (evaluation->target.expr) {
        run_stage(machine, evaluation);
    } else if (evaluation->vote >= VOTE_WHILE) {
        while (may_repeat(machine) && run_body(machine, evaluation)) continue;
    } else {
        Row iteration = {&evaluation->outer, 1};
        start_walk(machine, iteration.walk);
        while (run_body(machine, evaluation) && next_row(machine, iteration)) continue;
    }
}

bool evaluate(const Evaluation *evaluation, const int64_t *symbols, char *const *buffers,
              void *scratch, int64_t *budget) {
    int64_t *indices = (int64_t *)scratch + (ptrdiff_t)evaluation->row_count * ROW;
    Machine machine = {symbols, buffers, indices, scratch, budget ? *budget : INT64_MAX};
    machine.last_poll = machine.budget;
    run(&machine, evaluation);
    if (budget) *budget = machine.budget;
    return machine.budget >= 0;
}
