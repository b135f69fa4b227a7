/* Loops, and what ends them early. Every statement stays conditional, as under an `if`, so that the
 * passes need to know nothing of early exits. A vote says when no more work is left:
 *
 *     while a > 1 {            on = true
 *         if a == b { break }  loop { on = on and a > 1;  vote on
 *         a /= 2          ->          on = on and not a == b
 *     }                               a = a / 2 if on }
 *
 * A range from data is such a loop over a counter, and its index is data. In a formula, the indices
 * that the ends depend on become loops around that, so the work follows each row's own length:
 *
 *     y[r] = sum(k in a[r]..b[r]: x[k])   ->   loop r { n = b[r] - a[r];  t = 0;  s = 0
 *                                                       loop { vote t < n
 *                                                              s = s + x[a[r] + t] if t < n
 *                                                              t = t + 1 }
 *                                                       total[r] = s }
 *                                              y[r] = total[r] */
#include "lang/lowering.h"

/* The extent of a loop that only a vote ends. Deep in others it is small, lest estimates overflow.
 */
enum { USUAL_ITERATIONS = 64, FEW_ITERATIONS = 2, MOST_USUAL_DEPTH = 2 };

/* The flags of the innermost `for` or `while`; NULL where its body has no such statement. */
struct Exits {
    const Expr *goes_on;   /* `break` clears it */
    const Expr *completes; /* `continue` clears it, and each iteration sets it */
    bool is_broken;        /* by a statement that a condition on sizes has not left out */
};

static const Expr *new_scalar(Lowering *lowering, const char *name, const Expr *value) {
    return view_load(lowering, store_scalar(lowering, name, value->type, value), (SizeList){0},
                     NULL);
}

/* At all points, whatever the path. */
static void set_scalar(Lowering *lowering, const Expr *scalar, const Expr *value) {
    end_statement(lowering);
    PUSH(lowering->context, *lowering->stages, (Stage){.target = scalar, .value = value});
}

static Stage vote_stage(Lowering *lowering, const Expr *goes_on, Vote vote) {
    return check_stage(lowering->program, lowering->indices, goes_on,
                       expr_constant(lowering->ir, OW_I64, 1),
                       (Failure){OW_ERR_INDEX, "", .vote = vote});
}

/* ---- Loops as stages ---- */

static Loops open_loops(Lowering *lowering, SizeList indices) {
    Loops loops = {indices, lowering->stages};
    end_statement(lowering);
    if (indices.count > 0) lowering->stages = NEW(lowering->context, StageList);
    lowering->loop_count += indices.count;
    return loops;
}

static void close_loops(Lowering *lowering, Loops loops) {
    end_statement(lowering);
    StageList *body = lowering->stages;
    lowering->stages = loops.outer;
    lowering->loop_count -= loops.indices.count;
    if (lowering->loop_count == 0) lowering->output->looped_require = NULL;
    for (int i = loops.indices.count - 1; i >= 0 && body->count > 0; i--) {
        Stage loop = {list_slice(loops.indices, i, 1), .body = *body};
        *body = (StageList){0};
        PUSH(lowering->context, *(i > 0 ? body : loops.outer), loop);
    }
}

/* Makes the indices follow those of the loops, ahead of a formula's others. */
static Loops open_as_loops(Lowering *lowering, SizeList indices) {
    Context *context = lowering->context;
    SizeList loops =
        list_join(context, list_slice(lowering->indices, 0, lowering->loop_count), indices);
    lowering->indices = list_join(context, loops, list_without(context, lowering->indices, loops));
    return open_loops(lowering, indices);
}

static Loops open_endless(Lowering *lowering, const Node *node, const char *name) {
    Ir *ir = lowering->ir;
    int64_t extent =
        lowering->endless_depth++ < MOST_USUAL_DEPTH ? USUAL_ITERATIONS : FEW_ITERATIONS;
    SizeList index = {0};
    PUSH(lowering->context, index, size_index(ir, name, size_constant(ir, extent)));
    Loops loop = open_as_loops(lowering, index);
    check_step_count(lowering, node);
    return loop;
}

static void close_endless(Lowering *lowering, Loops loop) {
    close_loops(lowering, loop);
    lowering->endless_depth--;
    lowering->indices = list_without(lowering->context, lowering->indices, loop.indices);
}

/* ---- Ranges from data ---- */

static bool is_narrow(const Expr *end) {
    if (end->kind == EXPR_CONSTANT) return number_fits((Number){OW_I64, end->bits}, OW_I32);
    return end->kind == EXPR_CAST && type_size(end->operands[0]->type) < 8;
}

const Expr *range_length(Lowering *lowering, DataRange range) {
    Ir *ir = lowering->ir;
    const Expr *zero = expr_constant(ir, OW_I64, 0), *one = expr_constant(ir, OW_I64, 1);
    add_check(lowering, range.items.items[0], expr_apply(ir, OP_EQUAL, range.step, zero), zero,
              (Failure){OW_ERR_INDEX, "the step of a range cannot be 0", NULL});
    const Expr *falls = expr_apply(ir, OP_LESS, range.step, zero);
    const Expr *low = expr_select(ir, falls, range.end, range.start);
    const Expr *high = expr_select(ir, falls, range.start, range.end);
    const Expr *distance = low == zero ? high : expr_apply(ir, OP_SUB, high, low);
    const Expr *stride = expr_apply(ir, OP_ABS, range.step, NULL);
    if (stride == one && (low == zero || (is_narrow(low) && is_narrow(high)))) return distance;
    const Expr *count = distance;
    if (stride != one) { /* the distance and the stride may need all 64 bits */
        const Expr *last = expr_cast(ir, OW_U64, expr_apply(ir, OP_SUB, distance, one));
        last = expr_apply(ir, OP_DIV, last, expr_cast(ir, OW_U64, stride));
        count = expr_apply(ir, OP_ADD, expr_cast(ir, OW_I64, last), one);
    }
    const Expr *most = expr_constant(ir, OW_I64, INT64_MAX);
    count = expr_select(ir, expr_apply(ir, OP_LESS, count, zero), most, count);
    return expr_select(ir, expr_apply(ir, OP_LESS, low, high), count, zero);
}

static const Expr *kept(Lowering *lowering, const char *name, const Expr *value) {
    return expr_find(lowering->ir, value, EXPR_LOAD) ? new_scalar(lowering, name, value) : value;
}

static bool mentions(const Node *node, NodeList names) {
    if (may_be_index(node) && lists_name(names, node)) return true;
    EACH(index, node->indices)
        if (mentions(*index, names)) return true;
    EACH(operand, node->children)
        if (mentions(*operand, names)) return true;
    return false;
}

static SizeList own_indices(const Lowering *lowering, const Expr *value) {
    return list_without(lowering->context, value->indices,
                        list_slice(lowering->indices, 0, lowering->loop_count));
}

/* Computes the reductions that are the same all along the range before it, as in any formula. */
static void hoist_reductions(Lowering *lowering, const Node *node, NodeList names) {
    if (!node->indices.count) {
        for (int i = 0; i < node->children.count; i++)
            if (always_counts(node, i)) hoist_reductions(lowering, child(node, i), names);
        return;
    }
    ow_type type = infer_type(lowering, node).type;
    if (type == OW_AUTO || mentions(node, names)) return;
    const Expr *value = lower_value(lowering, node, type);
    Stage stage =
        temporary_stage(lowering->program, node->name, own_indices(lowering, value), value);
    end_statement(lowering);
    PUSH(lowering->context, *lowering->stages, stage);
    PUSH(lowering->context, lowering->hoisted, (Hoisted){node, stage.target});
}

/* `goes_on` is a flag that ends the loop early, or NULL. */
static RangeLoop open_counted(Lowering *lowering, DataRange range, const Node *formula,
                              const Expr *goes_on, Vote vote) {
    Ir *ir = lowering->ir;
    Context *context = lowering->context;
    const Node *node = range.items.items[0];
    const Expr *zero = expr_constant(ir, OW_I64, 0);
    RangeLoop loop = {enter_scope(lowering, node), lowering->indices, lowering->stages,
                      lowering->hoisted.count, lowering->recurrence};
    lowering->recurrence = NULL;
    const Expr *count =
        expr_select(ir, path_since(lowering, NULL), range_length(lowering, range), zero);
    end_statement(lowering);
    if (domain_is_empty(ir, lowering->indices)) lowering->stages = NEW(context, StageList);
    loop.rows = open_as_loops(lowering, list_union(context, own_indices(lowering, count),
                                                   own_indices(lowering, range.start)));
    const Expr *start = kept(lowering, "start", range.start),
               *step = kept(lowering, "step", range.step);
    count = new_scalar(lowering, "count", count);
    enter_whole_path(lowering, expr_apply(ir, OP_LESS, zero, count));
    if (formula) hoist_reductions(lowering, formula, range.items);
    loop.counter = new_scalar(lowering, node->name, zero);
    loop.iterations = open_endless(lowering, node, node->name);
    const Expr *has_more = expr_apply(ir, OP_LESS, loop.counter, count);
    if (goes_on) has_more = expr_apply(ir, OP_AND, goes_on, has_more);
    PUSH(context, *lowering->stages, vote_stage(lowering, has_more, vote));
    enter_whole_path(lowering, has_more);
    bool falls = step == expr_constant(ir, OW_I64, (Bits)-1);
    const Expr *distance = falls || step == expr_constant(ir, OW_I64, 1)
                               ? loop.counter
                               : expr_apply(ir, OP_MUL, loop.counter, step);
    bind_name(lowering, node->name)->value =
        expr_apply(ir, falls ? OP_SUB : OP_ADD, start, distance);
    return loop;
}

RangeLoop open_range(Lowering *lowering, DataRange range, const Node *formula, Vote vote) {
    return open_counted(lowering, range, formula, NULL, vote);
}

static void end_iteration(Lowering *lowering, RangeLoop loop) {
    Ir *ir = lowering->ir;
    set_scalar(lowering, loop.counter,
               expr_apply(ir, OP_ADD, loop.counter, expr_constant(ir, OW_I64, 1)));
    close_endless(lowering, loop.iterations);
}

/* The formula goes on with its indices, so the loops get new ones. */
static void end_rows(Lowering *lowering, RangeLoop loop) {
    Ir *ir = lowering->ir;
    Renaming renaming = {loop.rows.indices};
    EACH(row, renaming.from)
        PUSH(ir->context, renaming.to, size_index(ir, (*row)->name, index_extent(*row)));
    if (renaming.from.count > 0)
        exprs_rename(ir, stage_roots(ir->context, stage_leaves(ir->context, *lowering->stages)),
                     renaming);
    loop.rows.indices = renaming.to;
    close_loops(lowering, loop.rows);
    lowering->indices = loop.indices;
    lowering->stages = loop.stages;
    lowering->hoisted.count = loop.hoisted_count;
    lowering->recurrence = loop.recurrence;
    leave_scope(lowering, loop.mark);
}

void close_range(Lowering *lowering, RangeLoop loop) {
    end_iteration(lowering, loop);
    end_rows(lowering, loop);
}

/* Kahan's summation: each term takes along what the sum has lost to rounding so far. An infinite
 * sum loses nothing, lest it become NaN. Returns what to add in place of the term.
 *
 *     s = s + x   ->   a = x + residual;  residual = a - ((s + a) - s);  s = s + a */
static const Expr *compensate(Lowering *lowering, RangeLoop loop, Stage first, const Expr *term) {
    Ir *ir = lowering->ir;
    Program *program = lowering->program;
    const Expr *total = first.target, *zero = first.value, *path = path_since(lowering, NULL);
    Stage residual = temporary_stage(program, "residual", first.domain, zero);
    program->buffers.items[residual.target->buffer->slot]->is_residual = true;
    PUSH(ir->context, *loop.iterations.outer, residual);
    Stage addend =
        temporary_stage(program, "addend", first.domain,
                        expr_select(ir, path, expr_apply(ir, OP_ADD, term, residual.target), zero));
    PUSH(ir->context, *lowering->stages, addend);
    const Expr *added = expr_apply(ir, OP_SUB, expr_apply(ir, OP_ADD, total, addend.target), total);
    const Expr *is_finite =
        expr_apply(ir, OP_LESS, expr_apply(ir, OP_ABS, added, NULL),
                   expr_constant(ir, term->type, operation_identity(OP_MIN, term->type)));
    residual.value = expr_select(ir, is_finite, expr_apply(ir, OP_SUB, addend.target, added), zero);
    residual.condition = path;
    PUSH(ir->context, *lowering->stages, residual);
    return addend.target;
}

const Expr *close_reduction(Lowering *lowering, RangeLoop loop, Operation op, const Expr *term) {
    Ir *ir = lowering->ir;
    Context *context = lowering->context;
    Program *program = lowering->program;
    const Expr *identity = expr_constant(ir, term->type, operation_identity(op, term->type));
    SizeList domain = own_indices(lowering, term);
    Stage first = temporary_stage(program, "total", domain, identity);
    const Expr *total = first.target;
    PUSH(context, *loop.iterations.outer, first);
    end_statement(lowering);
    if (op == OP_ADD && type_is_float(term->type)) term = compensate(lowering, loop, first, term);
    PUSH(context, *lowering->stages,
         (Stage){domain, total, expr_apply(ir, op, total, term),
                 .condition = path_since(lowering, NULL)});
    end_iteration(lowering, loop);
    SizeList rows = loop.rows.indices;
    if (rows.count > 0) {
        Stage results =
            temporary_stage(program, "totals", list_join(context, rows, domain), identity);
        /* Within other loops it lasts one iteration, which only a store to all of it can show. */
        if (lowering->loop_count > rows.count)
            PUSH(context, *loop.rows.outer, results);
        else
            program->buffers.items[results.target->buffer->slot]->outlasts_loops = true;
        PUSH(context, *lowering->stages, (Stage){domain, results.target, total});
        total = results.target;
    }
    end_rows(lowering, loop);
    return domain_is_empty(ir, lowering->indices) ? identity : total;
}

/* ---- Statements ---- */

static void lower_iteration(Lowering *lowering, const Statement *loop, Exits *exits) {
    Exits *outer = lowering->exits;
    Mark mark = enter_scope(lowering, loop->value ? loop->value : loop->items.items[0]);
    if (loop->continues) {
        exits->completes =
            new_scalar(lowering, "continue", expr_constant(lowering->ir, OW_BOOL, 1));
        enter_whole_path(lowering, expr_apply(lowering->ir, OP_AND, path_since(lowering, NULL),
                                              exits->completes));
    }
    lowering->exits = exits;
    lower_statements(lowering, loop->body);
    lowering->exits = outer;
    leave_scope(lowering, mark);
}

/* The flag starts as the path, and so takes its place. */
static Exits enter_breakable(Lowering *lowering) {
    Exits exits = {new_scalar(lowering, "loop", path_since(lowering, NULL))};
    enter_whole_path(lowering, exits.goes_on);
    return exits;
}

static void lower_ranges(Lowering *lowering, const Statement *loop, NodeList items, Exits exits);

static void lower_within(Lowering *lowering, const Statement *loop, NodeList items, Exits *exits) {
    if (items.count > 0)
        lower_ranges(lowering, loop, items, *exits);
    else
        lower_iteration(lowering, loop, exits);
}

/* The loop over the first of the items, around those over the others. */
static void lower_ranges(Lowering *lowering, const Statement *loop, NodeList items, Exits exits) {
    Context *context = lowering->context;
    NodeList rest = {items.items + 1, items.count - 1};
    if (loop->breaks && !rest.count) exits = enter_breakable(lowering);
    DataRange range;
    SizeList indices = bind_indices(lowering, ONE(NodeList, items.items), (NodeList){0}, &range);
    if (range.items.count) {
        RangeLoop counted = open_counted(lowering, range, NULL, exits.goes_on, VOTE_WHILE);
        lower_within(lowering, loop, rest, &exits);
        close_range(lowering, counted);
        return;
    }
    Loops loops = open_loops(lowering, indices);
    if (!domain_is_empty(lowering->ir, indices)) lower_within(lowering, loop, rest, &exits);
    if (exits.is_broken && indices.count > 0) {
        StageList body = {0};
        PUSH(context, body, vote_stage(lowering, exits.goes_on, VOTE_BREAK));
        EACH(stage, *lowering->stages) PUSH(context, body, *stage);
        *lowering->stages = body;
    }
    close_loops(lowering, loops);
}

void lower_for(Lowering *lowering, const Statement *loop) {
    Mark mark = enter_scope(lowering, loop->items.items[0]);
    lower_ranges(lowering, loop, loop->items, (Exits){0});
    leave_scope(lowering, mark);
}

void lower_while(Lowering *lowering, const Statement *statement) {
    Mark mark = enter_scope(lowering, statement->value);
    Exits exits = enter_breakable(lowering);
    Loops loop = open_endless(lowering, statement->value, "while");
    const Expr *holds = lower_condition(lowering, statement->value);
    set_scalar(lowering, exits.goes_on, expr_apply(lowering->ir, OP_AND, exits.goes_on, holds));
    PUSH(lowering->context, *lowering->stages, vote_stage(lowering, exits.goes_on, VOTE_WHILE));
    lower_iteration(lowering, statement, &exits);
    close_endless(lowering, loop);
    leave_scope(lowering, mark);
}

void lower_exit(Lowering *lowering, const Statement *statement) {
    Ir *ir = lowering->ir;
    Exits *exits = lowering->exits;
    bool breaks = statement->kind == STATEMENT_BREAK;
    const Expr *flag = breaks ? exits->goes_on : exits->completes;
    const Expr *stays = expr_apply(ir, OP_NOT, path_since(lowering, NULL), NULL);
    set_scalar(lowering, flag, expr_apply(ir, OP_AND, flag, stays));
    exits->is_broken |= breaks;
}
