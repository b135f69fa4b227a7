/* Scalar replacement. Where an iteration reads what the last one stored, it would wait for the way
 * through memory, as the C compiler cannot tell tensors apart. So a variable has the value too:
 *
 *                                                 last = c[0]
 *     for j { c[j + 1] = min(c[j], p[j]) }   ->   for j { c[j + 1] = last = min(last, p[j]) }
 *
 * An element that all iterations store, such as a running count, is a case of that. */
#include "backend/cpu/carry.h"

#include "backend/cpu/builder.h"
#include "backend/cpu/voting.h"

enum { MOST_STATEMENTS = 32 };

/* Whether it is a loop of steps of 1 around nothing but stores and checks. */
static bool is_scalar_loop(const Stmt *loop) {
    if (loop->kind != STMT_LOOP || loop->is_endless || !size_is(loop->size, 1)) return false;
    int count = 0;
    EACH(point, loop->body) {
        if ((*point)->kind != STMT_POINT) return false;
        EACH(stmt, (*point)->body)
            if ((*stmt)->kind != STMT_STORE && (*stmt)->kind != STMT_CHECK) return false;
        count += (*point)->body.count;
    }
    return count <= MOST_STATEMENTS;
}

/* Whether the store always happens, and is the only one to its tensor. */
static bool can_be_carried(const Stmt *loop, const Stmt *store) {
    const Expr *place = store->place;
    if (store->kind != STMT_STORE || store->condition || place->kind != EXPR_READ ||
        place->inside || place->buffer->kind > BUFFER_LOCAL || place->type == OW_BOOL ||
        type_is_half(place->type))
        return false;
    EACH(point, loop->body)
        EACH(other, (*point)->body)
            if (*other != store &&
                memory_of(without_picks((*other)->place)->buffer) == memory_of(place->buffer))
                return false;
    return true;
}

static bool reads(Ir *ir, Block points, const Expr *read) {
    EACH(point, points) {
        EACH(stmt, (*point)->body)
            if (exprs_contain(expr_nodes(ir, (*stmt)->value), read)) return true;
    }
    return false;
}

static void replace_reads(Ir *ir, Block points, const Expr *read, const Expr *variable) {
    EACH(point, points) {
        EACH(item, (*point)->body) {
            Stmt *stmt = *item;
            stmt->value = expr_replace(ir, stmt->value, read, variable);
            stmt->condition = expr_replace(ir, stmt->condition, read, variable);
            if (stmt->place->kind == EXPR_PICK)
                stmt->place = expr_replace(ir, stmt->place, read, variable);
        }
    }
}

/* where(c, n + step, n) becomes n + c * step, which the C compiler makes no branch of. */
static const Expr *count_without_branch(Ir *ir, const Expr *value, const Expr *count) {
    const Expr *sum = value->operands[1];
    if (value->kind != EXPR_SELECT || value->operands[2] != count ||
        !type_is_integer(count->type) ||
        !(expr_applies(sum, OP_ADD) || expr_applies(sum, OP_SUB)) || sum->operands[0] != count)
        return value;
    const Expr *times = expr_cast(ir, count->type, value->operands[0]);
    return expr_apply(ir, sum->op, count, expr_apply(ir, OP_MUL, times, sum->operands[1]));
}

/* Of the store at that point of the loop. The variable's first value goes to `before`. */
static void carry_store(Builder *builder, Block *before, Stmt *loop, int point, Stmt *store) {
    Ir *ir = builder->ir;
    const Expr *read =
        expr_substitute(ir, store->place, loop->index, size_offset(ir, loop->index, -1));
    Block readers = {loop->body.items, read == store->place ? loop->body.count : point + 1};
    if (!reads(ir, readers, read)) return;
    const Expr *variable = add_variable(builder, read->type, NULL);
    const Size *first = loop->first ? loop->first : size_constant(ir, 0);
    const Size *end = loop->end ? loop->end : index_extent(loop->index);
    const Expr *runs =
        expr_apply(ir, OP_LESS, expr_size(ir, OW_I64, first), expr_size(ir, OW_I64, end));
    add_copy(builder, add_branch(builder, before, runs), variable,
             expr_substitute(ir, read, loop->index, first));
    replace_reads(ir, readers, read, variable);
    store->value = count_without_branch(ir, store->value, variable);
    add_stmt(builder, &loop->body.items[point]->body,
             (Stmt){STMT_STORE, .place = variable, .value = store->value});
}

/* Returns a copy, as loops that have been split share statements. */
static Block carry_in_block(Builder *builder, Block block) {
    Block result = {0};
    EACH(original, block) {
        Stmt stmt = **original;
        if (stmt.kind != STMT_VECTOR) stmt.body = carry_in_block(builder, stmt.body);
        int points = is_scalar_loop(&stmt) ? stmt.body.count : 0;
        for (int point = 0; point < points; point++) {
            Block stores = stmt.body.items[point]->body;
            EACH(store, stores)
                if (can_be_carried(&stmt, *store))
                    carry_store(builder, &result, &stmt, point, *store);
        }
        PUSH(builder->ir->context, result, duplicate(builder->ir->context, &stmt, sizeof stmt));
    }
    return result;
}

const Kernel *carry_in_registers(Ir *ir, const Kernel *scheduled) {
    Builder builder = {ir, .kernel = duplicate(ir->context, scheduled, sizeof *scheduled)};
    builder.kernel->body = carry_in_block(&builder, scheduled->body);
    return builder.kernel;
}
