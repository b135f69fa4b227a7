/* Plans: what the host does for a call. A plan checks its guards, computes its sizes, allocates
 * its temporaries and takes its steps. They are one list, in which a loop is followed by its body.
 * The last step may call another region, whose plans are the branches of a tree. A plan holds no
 * pointer into the other forms, except to the stages that the evaluator runs. */
#ifndef OW_IR_PLAN_H
#define OW_IR_PLAN_H

#include "ir/stages.h"

typedef enum Opcode {
    OPCODE_COMPUTE, /* registers[target] = registers[left] `kind` registers[right] */
    OPCODE_GUARD,   /* the plan is not for this call unless registers[left] `relation`
                       registers[right] */
    OPCODE_READ,    /* registers[target] = the element at the offset registers[right], in bytes, of
                       the operand `left` */
    OPCODE_READ_NEGATED
} Opcode;

typedef struct Instruction {
    Opcode opcode;
    SizeKind kind;
    Relation relation;
    int target, left, right;
} Instruction;

typedef LIST(Instruction) InstructionList;
typedef LIST(int) IntList;

/* Where a temporary lies. */
typedef enum Space {
    IN_WORKSPACE, /* of one call. What depends on sizes alone stays there until they change */
    IN_SCAFFOLD,  /* needed only to make the prepared ones */
    IN_OUTCOMES,  /* side by side at the start of either, so that one transfer reads them all */
    IN_PREPARED   /* made once, for all calls and all plans that need the same; it has no offset */
} Space;

typedef struct PlanBuffer {
    const char *name; /* NULL if the slot is not used */
    ow_type type;
    bool is_used;  /* by a step that is not of the phase ONCE */
    IntList shape; /* the registers of a result's extents */
    int bytes;     /* the register of a temporary's size */
    Space space;
    int offset; /* the register of its place there */
} PlanBuffer;

typedef enum StepKind {
    STEP_LAUNCH,
    STEP_MULTIPLY, /* a product by the device's own library; otherwise like a launch */
    STEP_EVALUATE, /* a stage, on the evaluator */
    STEP_CHECK,    /* one that is a vote ends the loop around it, unless a point has voted */
    STEP_LOOP,     /* repeats the steps that follow it */
    STEP_CALL, /* the last: `callee` goes on, with `sizes` for symbols and `buffers` for operands */
    STEP_RETURN /* the last: `buffers` are the outputs */
} StepKind;

typedef struct Step {
    StepKind kind;
    int scratch_bytes; /* a register, for each thread */

    /* STEP_LAUNCH. The kernel's arguments are the addresses of `buffers`, then `sizes`. */
    const char *source;
    IntList buffers, sizes;
    int task_count, grain, work; /* registers */
    bool has_votes;              /* as in Kernel */
    const char *title;           /* what it computes */
    int traffic, operations;     /* registers: estimates of the bytes to and from memory, and of the
                                    arithmetic */

    /* On a GPU, a launch has `task_count` blocks, and no scratch or grain. Its words are each
     * buffer's offset (see DeviceLaunch), the bits of each of `values`, and then `sizes`. If they
     * are `indirect`, they are put in device memory that goes last among the buffers, at an offset
     * of 0 on OpenCL, and the launch has one unused word. */
    IntList values;            /* the slots of operands that are one number on the host */
    int threads, shared_bytes; /* registers, for each block */
    bool is_indirect;

    const struct Evaluation *evaluation; /* STEP_EVALUATE */

    int checked; /* STEP_CHECK: the buffer that holds the Outcome */
    Failure failure;

    /* STEP_LOOP. The next `body_count` steps, nested loops and their bodies among them, have its
     * phase. They run for each value of the register `index` from 0 up to the register `trips`.
     * Each iteration starts with the `instructions`, which compute the registers that depend on the
     * index. Only the `sizes` of steps do, so threads and memory are known before the loop. */
    int body_count, index, trips;
    bool is_endless; /* only a vote ends it */
    InstructionList instructions;

    struct Region *callee; /* STEP_CALL */

    Phase phase;
    /* On a CPU: `source` without its primitives. Equal ones are one pointer. */
    const char *function;
    /* On a CPU: its text before it came to share a kernel, and how many `sizes` that has added.
     * They tell that steps of different plans do the same. */
    const char *own_text;
    int added_sizes;
} Step;

/* The sum of the kernels' risks that are about the same symbols. */
typedef struct PlanRisk {
    uint64_t small; /* those symbols, as bits */
    int loss;       /* a register that the estimates compute */
    bool grows;     /* from call to call: see Risk */
} PlanRisk;

typedef struct Plan {
    int symbol_count, read_count; /* the last symbols are read, and the call gives the others */
    int operand_count, result_count;
    ConstantList constants;  /* the operands before the results */
    LIST(int64_t) registers; /* the symbols come first; constants are filled in */
    InstructionList instructions;
    LIST(PlanBuffer) buffers;
    LIST(Step) steps;                 /* those of ONCE first, and those of EACH_CALL last */
    int space_bytes[IN_SCAFFOLD + 1]; /* registers; both include the outcomes */
    int64_t outcome_bytes;
    LIST(Instruction) estimates; /* further instructions, which only find_class() needs */
    LIST(PlanRisk) risks;
    int capacity, cache_length; /* registers, as in Exit; or both -1 */
} Plan;

static inline int first_result(const Plan *plan) {
    return plan->operand_count - plan->result_count;
}

static inline int first_constant(const Plan *plan) {
    return first_result(plan) - plan->constants.count;
}

/* Of a region's plan: its call or its return. */
static inline const Step *plan_last_step(const Plan *plan) {
    return &plan->steps.items[plan->steps.count - 1];
}

static inline bool step_computes(const Step *step) {
    return step->kind <= STEP_EVALUATE;
}

/* The next step that is not in this one's body. */
static inline const Step *step_after(const Step *step) {
    return step + 1 + step->body_count;
}

/* Fills the registers after the given symbols. Returns NULL if the plan accepts the call, and else
 * the guard that fails, the operation that overflows or the read whose operand is NULL. `operands`
 * has addresses on the host; without it, the symbols that are read count as given. */
const Instruction *plan_refusal(const Plan *plan, int64_t *registers, const char *const *operands);

typedef struct PlanBuilder {
    Ir *ir;
    Plan *plan;
    Table registers; /* by the id of a size; and by three numbers, the guards so far */
    IntList loops;   /* the steps that are open, outermost first */
    IntList depths;  /* by register: how many of those it takes to know its value */
} PlanBuilder;

/* Starts a plan with the program's buffers and all guards so far; later guards would be lost. */
PlanBuilder plan_start(const Program *program);
/* The register in which the plan computes `size`. */
int plan_register(PlanBuilder *builder, const Size *size);

/* The steps that are added between these two are the body of a loop, and may use its index. */
void plan_open_loop(PlanBuilder *builder, const Size *index, Phase phase);
void plan_close_loop(PlanBuilder *builder);

/* Adds the call or the return, if the program has one. */
void plan_exit(PlanBuilder *builder, const Program *program);

/* plan_memory.c: after the last step, gives each temporary its place. Those that are not needed at
 * the same time share one. */
void plan_memory(PlanBuilder *builder, const Program *program, int alignment);

/* A vector may read this far past the end of a temporary. */
enum { OVERHANG_BYTES = 512 };

/* A deep copy in the arena of another context, without the text of the kernels. */
Plan *plan_copy(Context *context, const Plan *plan);

#endif
