/* Blocks of statements: formulas, branches, and an operator's body. */
#include "lang/lowering.h"

static void lower_block(Lowering *lowering, const Node *owner, StatementList block) {
    Mark mark = enter_scope(lowering, owner);
    lower_statements(lowering, block);
    leave_scope(lowering, mark);
}

/* A condition that reads memory is kept, as the body may change what it read. */
static const Expr *lower_branch_condition(Lowering *lowering, const Node *node) {
    const Expr *condition = lower_condition(lowering, node);
    if (!expr_find(lowering->ir, condition, EXPR_LOAD)) {
        end_statement(lowering);
        return condition;
    }
    return view_load(lowering, store_scalar(lowering, "if", OW_BOOL, condition), (SizeList){0},
                     NULL);
}

static void lower_if(Lowering *lowering, const Statement *statement) {
    const Node *node = statement->value;
    if (is_about_sizes(lowering, node)) {
        Text unused = text_new(lowering->context);
        lower_block(lowering, node,
                    decide(lowering, node, &unused) ? statement->body : statement->otherwise);
        return;
    }
    const Expr *condition = lower_branch_condition(lowering, node);
    for (int i = 0; i < 2; i++) {
        enter_path(lowering, node, condition, i == 0);
        lower_block(lowering, node, i == 0 ? statement->body : statement->otherwise);
        leave_path(lowering);
    }
}

static void name_view(Lowering *lowering, const Statement *statement) {
    const View *view = lower_view(lowering, statement->value);
    bind_name(lowering, statement->targets.items[0]->name)->view = view;
}

static void lower_formula(Lowering *lowering, const Statement *statement);

static void lower_require(Lowering *lowering, const Statement *statement);

void lower_statements(Lowering *lowering, StatementList block) {
    EACH(statement, block) {
        switch (statement->kind) {
        case STATEMENT_FORMULA:
            (statement->value->kind == NODE_LIST ? lower_table : lower_formula)(lowering,
                                                                                statement);
            break;
        case STATEMENT_VIEW: name_view(lowering, statement); break;
        case STATEMENT_CALL: lower_call_statement(lowering, statement); break;
        case STATEMENT_REQUIRE: lower_require(lowering, statement); break;
        case STATEMENT_FOR: lower_for(lowering, statement); break;
        case STATEMENT_WHILE: lower_while(lowering, statement); break;
        case STATEMENT_BREAK:
        case STATEMENT_CONTINUE: lower_exit(lowering, statement); break;
        case STATEMENT_IF: lower_if(lowering, statement); break;
        case STATEMENT_TILE:
            if (!lowering->gradient_depth) lower_tile(lowering, statement);
            break;
        }
        end_statement(lowering);
    }
}

void lower_as_written(Lowering *lowering) {
    const Definition *definition = lowering->definition;
    lower_block(lowering, definition->name, definition->statements);
    for (int i = definition->parameter_count; i < definition->operands.count; i++) {
        Storage *result =
            look_up(lowering, definition->operands.items[i].name->name)->view->storage;
        settle(lowering, result);
        result->has_gaps = false; /* to a caller, its zeros are values like any other */
    }
}

void lower_body(Lowering *lowering) {
    if (lowering->definition->gradient)
        lower_gradient(lowering);
    else if (lowering->definition->pullback && lowering->gradient_depth > 0)
        lower_with_pullback(lowering);
    else
        lower_as_written(lowering);
}

Lowering start_lowering(Program *program, const Definition *definition) {
    Context *context = program->ir->context;
    return (Lowering){program->ir,
                      context,
                      definition,
                      program,
                      NEW(context, Output),
                      names_new(context),
                      .stages = &program->stages};
}

static Lowering bind_call(Ir *ir, const Definition *definition, const Signature *signature,
                          const int64_t *symbols) {
    Program *program = NEW(ir->context, Program);
    program->ir = ir;
    program->operand_count = definition->operands.count;
    program->result_count = definition->operands.count - definition->parameter_count;
    Lowering lowering = start_lowering(program, definition);
    bind_operands(&lowering, signature, symbols);
    return lowering;
}

Program *lower_signature(Ir *ir, const Definition *definition, const Signature *signature,
                         const int64_t *symbols) {
    return bind_call(ir, definition, signature, symbols).program;
}

Program *lower_definition(Ir *ir, const Definition *definition, const Signature *signature,
                          const int64_t *symbols) {
    Lowering lowering = bind_call(ir, definition, signature, symbols);
    Program *program = lowering.program;
    lower_body(&lowering);
    if (definition->saves) program->saved = program->buffers.items[program->operand_count - 1];
    return program;
}

/* ---- Formulas ---- */

enum { MOST_NAMED_PARTS = 200 }; /* a scalar with a longer formula is data, not a size */

static void check_value_type(Lowering *lowering, const Statement *statement, const View *view,
                             Typing typing) {
    const char *name = statement->targets.items[0]->name;
    const char *held = ow_type_name(view->type);
    ow_type found = typing.type;
    if (found == OW_AUTO || found == view->type) return;
    /* A sum of unsigned differences is signed, but may well never be negative. */
    if (view->type == OW_U64 && accumulates(statement->value) && typing.subtracts) return;
    const char *cast = advise_cast(lowering, statement->value, view->type);
    if (view->storage->buffer->kind == BUFFER_OPERAND)
        reject(lowering, statement->value, OW_ERR_TYPE, "%s holds %s, but this is %s; use %s", name,
               held, ow_type_name(found), cast);
    reject(lowering, statement->value, OW_ERR_TYPE,
           "%s holds %s, but this is %s; use %s, or %s(...) where %s is defined", name, held,
           ow_type_name(found), cast, ow_type_name(found), name);
}

/* A tensor's type stays a default until a value with a type of its own is written to it. */
static void note_typing(Storage *storage, Typing typing) {
    storage->is_default &= typing.type == OW_AUTO || typing.is_default;
    bool is_alike = is_whole(typing) != type_is_float(storage->buffer->type);
    if (!storage->loss.node && is_alike) storage->loss = typing.loss;
}

/* Each dimension of a new tensor goes from 0 to the end of its index's range. */
static SizeList shape_of(Lowering *lowering, const Node *target) {
    Ir *ir = lowering->ir;
    SizeList shape = {0};
    EACH(item, target->children) {
        if ((*item)->kind != NODE_RANGE) {
            EACH(index, look_up(lowering, (*item)->name)->sizes)
                PUSH(lowering->context, shape, index_extent(*index));
            continue;
        }
        const Size *end = range_limit(lowering, *item);
        if (!end)
            reject(lowering, *item, OW_ERR_SHAPE,
                   "cannot tell how far the range of %s may go; clip its end with min",
                   (*item)->name);
        PUSH(lowering->context, shape, guard_at_least(ir, end, 0) ? end : size_constant(ir, 0));
    }
    return shape;
}

static const View *define_tensor(Lowering *lowering, const Statement *statement, Mark mark) {
    const Node *target = statement->targets.items[0];
    ow_type type = type_or_default(infer_type(lowering, statement->value));
    SizeList shape = shape_of(lowering, target);
    check_shape(lowering, target, type, shape);
    View *view = new_tensor(lowering, target->name, type, shape);
    view->segments = segments_of(lowering, target->children, 0);
    view->storage->is_default = true;
    view->storage->path = mark.path; /* without the conditions of its own ranges */
    bind_name(lowering, target->name)->view = view;
    return view;
}

static void name_tensor(Lowering *lowering, const Statement *statement, const View *view) {
    Binding *binding = bind_name(lowering, statement->targets.items[0]->name);
    binding->view = view;
    const Node *value = statement->value;
    bool is_narrow = view->type != OW_BOOL && type_size(view->type) < 8;
    binding->is_computed = computes_in(lowering, value, OW_F64) ||
                           (is_narrow && (value->kind == NODE_APPLY || value->kind == NODE_WHERE));
    if (!statement->is_final) return;
    binding->constant = as_constant(lowering, value);
    if (!is_size(lowering, value)) return;
    const Size *size = lower_size(lowering, value);
    if (size_is_within(size, MOST_NAMED_PARTS) &&
        (size_varies(size) || guard_fits(lowering->ir, size)))
        PUSH(lowering->context, binding->sizes, size);
}

static void add_store(Lowering *lowering, SizeList domain, const Access *target, const Expr *value);

/* Returns the element that it stores to. */
static const Expr *store_formula(Lowering *lowering, const Statement *statement, const View *view,
                                 SizeList domain) {
    const Node *target = statement->targets.items[0];
    Typing typing = infer_type(lowering, statement->value);
    check_value_type(lowering, statement, view, typing);
    Access access = lower_access(lowering, target);
    check_distinct(lowering, target, domain, &access);
    const Expr *value = lower_stored_value(lowering, statement, domain, &access);
    add_store(lowering, domain, &access, value);
    note_typing(view->storage, typing);
    return access.is_void ? NULL : view_load(lowering, view, access.subscripts, NULL);
}

/* A loop would read what its earlier iterations have stored, and not the values from before. */
static void refuse_old_values(Lowering *lowering, const Node *target, StageList loop,
                              const Expr *place) {
    StagePointers leaves = stage_leaves(lowering->context, loop);
    EACH(leaf, leaves) {
        ExprList loads = stage_loads(lowering->ir, *leaf);
        EACH(load, loads)
            if ((*load)->buffer == place->buffer && *load != place)
                reject(lowering, target, OW_ERR_SYNTAX,
                       "a formula that stores over a range from data may read %s only where it "
                       "stores; read from a copy of it, or use 'for'",
                       target->name);
    }
}

static const Expr *store_over_range(Lowering *lowering, const Statement *statement,
                                    const View *view, SizeList domain, DataRange range) {
    Context *context = lowering->context;
    RangeLoop loop = open_range(lowering, range, statement->value, VOTE_WHILE);
    NodeList later = {range.items.items + 1, range.items.count - 1};
    domain = list_join(context, list_without(context, domain, loop.rows.indices),
                       bind_indices(lowering, later, (NodeList){0}, &range));
    const Expr *place = range.items.count
                            ? store_over_range(lowering, statement, view, domain, range)
                            : store_formula(lowering, statement, view, domain);
    if (place) refuse_old_values(lowering, statement->targets.items[0], *lowering->stages, place);
    if (place && loop.rows.indices.count)
        refuse_old_values(lowering, statement->targets.items[0], *loop.iterations.outer, place);
    close_range(lowering, loop);
    return place;
}

static void lower_formula(Lowering *lowering, const Statement *statement) {
    const Node *target = statement->targets.items[0];
    const Binding *known = look_up(lowering, target->name);
    Mark mark = enter_scope(lowering, target);
    DataRange range;
    SizeList domain = bind_domain(lowering, target, statement->value, &range);
    if (range.items.count && !known)
        reject(
            lowering, range.items.items[0], OW_ERR_SHAPE,
            "the shape of %s cannot depend on data; define all of it first, before any loop, as in "
            "%s[%s in 0..N] = f32(0)",
            target->name, target->name, range.items.items[0]->name);
    const View *view = known ? known->view : define_tensor(lowering, statement, mark);
    if (range.items.count)
        store_over_range(lowering, statement, view, domain, range);
    else
        store_formula(lowering, statement, view, domain);
    leave_scope(lowering, mark);
    if (!known) name_tensor(lowering, statement, view);
}

/* ---- Stores ---- */

/* Stores. A result or a new tensor starts as zeros, which are stored only if its first store leaves
 * some of them. They go to the list where the tensor came to be; a loop joins that list only when
 * its body is complete, so they come before the outermost loop. */

View *new_tensor(Lowering *lowering, const char *name, ow_type type, SizeList shape) {
    return view_of(lowering, add_temporary(lowering->program, name, type, shape), true);
}

static void note_operand_write(Lowering *lowering);

void settle(Lowering *lowering, Storage *storage) {
    if (!storage->is_unwritten) return;
    storage->is_unwritten = false;
    Ir *ir = lowering->ir;
    const Buffer *buffer = storage->buffer;
    SizeList whole = indices_over(ir, buffer->shape);
    if (domain_is_empty(ir, whole)) return;
    if (buffer->kind == BUFFER_OPERAND) note_operand_write(lowering);
    PUSH(lowering->context, *storage->home,
         (Stage){whole, expr_load(ir, buffer, whole, NULL), expr_constant(ir, buffer->type, 0)});
}

static bool covers(Ir *ir, SizeList domain, const Expr *load) {
    for (int d = 0; d < load->sizes.count; d++) {
        const Size *subscript = load->sizes.items[d];
        bool is_index = list_contains(domain, subscript) &&
                        !list_contains(list_slice(load->sizes, 0, d), subscript);
        if (!is_index && !size_is(subscript, 0)) return false;
        const Size *reach = is_index ? index_extent(subscript) : size_constant(ir, 1);
        if (!guard_holds(ir, reach, IS_EQUAL, load->buffer->shape.items[d])) return false;
    }
    return true;
}

/* A tensor is seen only under the path where it came to be, so its first store needs no condition.
 */
static const Expr *condition_of(Lowering *lowering, SizeList domain, const Access *target,
                                const Expr *load) {
    Ir *ir = lowering->ir;
    Storage *storage = target->view->storage;
    if (storage->is_unwritten && storage->home == lowering->stages &&
        storage->path == lowering->path && covers(ir, domain, load)) {
        storage->is_unwritten = false;
        storage->has_gaps = false;
        return expr_constant(ir, OW_BOOL, 1);
    }
    if (storage->has_gaps) PUSH(lowering->context, storage->stores, load);
    settle(lowering, storage);
    const Expr *path = path_since(lowering, NULL);
    return target->in_range ? expr_apply(ir, OP_AND, path, target->in_range) : path;
}

static void add_store(Lowering *lowering, SizeList domain, const Access *target,
                      const Expr *value) {
    Ir *ir = lowering->ir;
    if (target->is_void || domain_is_empty(ir, domain)) {
        end_statement(lowering);
        return;
    }
    const Expr *load = view_load(lowering, target->view, target->subscripts, NULL);
    const Expr *condition = condition_of(lowering, domain, target, load);
    end_statement(lowering);
    if (condition->kind == EXPR_CONSTANT && !condition->bits) return;
    if (load->buffer->kind == BUFFER_OPERAND) note_operand_write(lowering);
    PUSH(lowering->context, *lowering->stages,
         (Stage){domain, with_picks(lowering, target, load), expr_cast(ir, load->type, value),
                 .condition = condition->kind == EXPR_CONSTANT ? NULL : condition});
}

void copy_view(Lowering *lowering, const View *target, const View *source) {
    SizeList domain = indices_over(lowering->ir, target->shape);
    settle(lowering, source->storage);
    add_store(lowering, domain, &(Access){target, domain},
              view_load(lowering, source, domain, NULL));
}

const View *store_scalar(Lowering *lowering, const char *name, ow_type type, const Expr *value) {
    const View *scalar = new_tensor(lowering, name, type, (SizeList){0});
    add_store(lowering, (SizeList){0}, &(Access){scalar}, value);
    return scalar;
}

/* ---- require ---- */

static _Noreturn void reject_late(const Lowering *lowering, const Node *node, const char *more) {
    reject(lowering, node, OW_ERR_SYNTAX,
           "a 'require' on elements must come before any output is written%s", more);
}

/* Before a stage writes an operand. */
static void note_operand_write(Lowering *lowering) {
    Output *output = lowering->output;
    if (output->looped_require)
        reject_late(output->require_owner, output->looped_require,
                    ", so not in a loop that writes one");
    output->has_written_operand = true;
}

/* The side of a comparison that is worth quoting: integer data. */
static const Node *quotable_side(const Lowering *lowering, const Node *node) {
    if (node->kind != NODE_APPLY || !operation_compares(node->op)) return NULL;
    for (int i = 0; i < 2; i++) {
        const Node *side = child(node, i ^ node->swapped);
        if (type_is_integer(infer_type(lowering, side).type)) return side;
    }
    return NULL;
}

/* `all(i: condition)` is checked at each i, where there is a value to show. */
static void check_elements(Lowering *lowering, const Node *whole, const char *message) {
    Ir *ir = lowering->ir;
    Mark mark = enter_scope(lowering, whole);
    const Node *node = whole;
    for (; node->kind == NODE_REDUCE && node->op == OP_AND; node = child(node, 0)) {
        Mark before = enter_scope(lowering, node);
        DataRange range;
        bind_indices(lowering, node->indices, node->children, &range);
        if (range.items.count) {
            leave_scope(lowering, before);
            break;
        }
        lowering->nesting--;
    }
    const Expr *fails = expr_apply(ir, OP_NOT, lower_condition(lowering, node), NULL);
    const Expr *value = expr_constant(ir, OW_I64, 0);
    Failure failure = {OW_ERR_REQUIRE, message, NULL};
    const Node *side = quotable_side(lowering, node);
    if (side) {
        ow_type type = infer_type(lowering, side).type;
        value = expr_cast(ir, OW_I64, lower_value(lowering, side, type));
        failure.is_unsigned = type == OW_U64;
        failure.before =
            format_text(lowering->context, "%s (%s is ", message, quote(lowering, side));
        failure.after = ")";
    }
    if (!domain_is_empty(ir, lowering->indices)) add_check(lowering, whole, fails, value, failure);
    leave_scope(lowering, mark);
}

static void lower_require(Lowering *lowering, const Statement *statement) {
    const Node *node = statement->value;
    const char *message = statement->message;
    if (!message) message = format_text(lowering->context, "%s must hold", quote(lowering, node));
    if (is_about_sizes(lowering, node)) {
        Text shown = text_new(lowering->context);
        if (decide(lowering, node, &shown)) return;
        if (shown.length) message = format_text(lowering->context, "%s (%s)", message, shown.bytes);
        if (!lowering->path) reject(lowering, node, OW_ERR_REQUIRE, "%s", message);
    }
    check_elements(lowering, node, message);
    Output *output = lowering->output;
    if (output->has_written_operand) reject_late(lowering, node, "");
    if (lowering->loop_count == 0) return;
    output->looped_require = node;
    output->require_owner = lowering;
}
