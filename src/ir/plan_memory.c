/* Temporaries share areas, each as large as the largest that it holds. Which do is decided by the
 * hints, and is right at every size. */
#include "ir/plan.h"
#include "ir/simplify.h"

enum { FOR_EVER = INT32_MAX };

typedef struct Lifetime {
    int first, last; /* steps, from 1 on; 0 if it is not used */
    int area;        /* from 1 on */
} Lifetime;

typedef struct Area {
    Space space;
    const Size *bytes;
    int last, offset;
} Area;

typedef LIST(Area) AreaList;

/* `outer` is the outermost loop around the step, or the step itself. A later iteration may need
 * what the step uses, so that lives through the whole loop. */
static void note_use(Plan *plan, const Buffer *buffer, Lifetime *life, const Step *step,
                     const Step *outer) {
    PlanBuffer *own = &plan->buffers.items[buffer->slot];
    own->is_used |= step->phase != ONCE;
    if (buffer->kind == BUFFER_OPERAND) return;
    int number = (int)(outer - plan->steps.items) + 1;
    if (!life->first) life->first = number;
    if (life->last < number + outer->body_count) life->last = number + outer->body_count;
    if (step->phase != buffer->phase) *life = (Lifetime){1, FOR_EVER};
    if (buffer->phase == ONCE) own->space = own->is_used ? IN_PREPARED : IN_SCAFFOLD;
}

static Lifetime *find_lifetimes(Plan *plan, const Program *program) {
    Lifetime *lives = NEW_ARRAY(program->ir->context, Lifetime, plan->buffers.count);
    const Step *outer = plan->steps.items;
    EACH(step, plan->steps) {
        if (step == step_after(outer)) outer = step;
        if (!step_computes(step)) continue;
        EACH(slot, step->buffers)
            note_use(plan, program->buffers.items[*slot], &lives[*slot], step, outer);
    }
    return lives;
}

static void place_outcomes(PlanBuilder *builder, int alignment) {
    Plan *plan = builder->plan;
    EACH(step, plan->steps) {
        if (step->kind != STEP_CHECK) continue;
        PlanBuffer *outcome = &plan->buffers.items[step->checked];
        if (outcome->space == IN_OUTCOMES) continue;
        outcome->space = IN_OUTCOMES;
        outcome->offset = plan_register(builder, size_constant(builder->ir, plan->outcome_bytes));
        plan->outcome_bytes += alignment;
    }
}

/* The smallest that is large enough, or else the largest. */
static bool fits_better(const Area *one, const Area *other, int64_t bytes) {
    int64_t own = one->bytes->hint, others = other->bytes->hint;
    return others < bytes ? own > others : own >= bytes && own < others;
}

static int choose_area(Ir *ir, AreaList *areas, Area wanted, int first) {
    Area *best = NULL;
    if (wanted.last != FOR_EVER)
        EACH(area, *areas)
            if (area->space == wanted.space && area->last < first &&
                (!best || fits_better(area, best, wanted.bytes->hint)))
                best = area;
    if (!best) {
        PUSH(ir->context, *areas, wanted);
        return areas->count - 1;
    }
    best->bytes = size_max(ir, best->bytes, wanted.bytes);
    best->last = wanted.last;
    return (int)(best - areas->items);
}

static void place_areas(PlanBuilder *builder, AreaList areas, Space space, int alignment) {
    Ir *ir = builder->ir;
    const Size *end = size_constant(ir, builder->plan->outcome_bytes);
    bool has_any = false;
    EACH(area, areas) {
        if (area->space != space) continue;
        area->offset = plan_register(builder, end);
        const Size *bytes = round_up(ir, area->bytes, alignment);
        end =
            size_is_constant(end) ? size_add(ir, end, bytes) : size_atom(ir, SIZE_ADD, end, bytes);
        has_any = true;
    }
    builder->plan->space_bytes[space] =
        plan_register(builder, size_offset(ir, end, has_any ? OVERHANG_BYTES : 0));
}

static void place_temporary(PlanBuilder *builder, const Buffer *buffer, Lifetime *life,
                            AreaList *areas) {
    Ir *ir = builder->ir;
    Space space = builder->plan->buffers.items[buffer->slot].space;
    if (buffer->kind == BUFFER_OPERAND || life->area || space > IN_SCAFFOLD) return;
    Area wanted = {space, size_scale(ir, size_product(ir, buffer->shape), type_size(buffer->type)),
                   life->last};
    life->area = choose_area(ir, areas, wanted, life->first) + 1;
}

void plan_memory(PlanBuilder *builder, const Program *program, int alignment) {
    Plan *plan = builder->plan;
    Lifetime *lives = find_lifetimes(plan, program);
    place_outcomes(builder, alignment);
    AreaList areas = {0};
    EACH(step, plan->steps)
        EACH(slot, step->buffers)
            place_temporary(builder, program->buffers.items[*slot], &lives[*slot], &areas);
    place_areas(builder, areas, IN_WORKSPACE, alignment);
    place_areas(builder, areas, IN_SCAFFOLD, alignment);
    int start = plan_register(builder, size_constant(builder->ir, 0));
    for (int slot = plan->operand_count; slot < plan->buffers.count; slot++) {
        PlanBuffer *buffer = &plan->buffers.items[slot];
        if (areas.items && lives[slot].area)
            buffer->offset = areas.items[lives[slot].area - 1].offset;
        else if (buffer->space != IN_OUTCOMES)
            buffer->offset = start;
    }
}
