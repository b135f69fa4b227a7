/* A formula reads the values from before its statement, so it cannot be a recurrence:
 *
 *     y[0] = x[0]
 *     y[i in 1..N] = y[i - 1] + x[i]
 *
 * would read zeros from y[1] on. A call fails if a formula reads an element that it writes at
 * another point, and that no earlier store may have written. Like a subscript, such a read is
 * proved harmless or else checked at each point. The message spells the loop that was meant. */
#include "lang/lowering.h"

enum { LONGEST_SPELLING = 400 };

/* How a loop over an index must run so that the elements are written before they are read. */
typedef enum Order { ANY_ORDER = 0, UPWARD = 1, DOWNWARD = 2, NO_ORDER = 3 } Order;

typedef struct EarlyRead {
    const Node *node;
    const Expr *happens;
} EarlyRead;

struct Recurrence {
    const Statement *statement;
    SizeList domain;
    const Access *target;
    SizeList place;        /* the target's subscripts in its buffer */
    const Expr *condition; /* under which a point stores */
    Order *orders;         /* by subscript of the target */
    LIST(EarlyRead) reads;
};

/* The dimension whose subscript is the index plus something that has none of `others`; or -1. */
static int dimension_of(Ir *ir, SizeList place, const Size *index, SizeList others) {
    for (int d = 0; d < place.count; d++) {
        const Size *rest = size_sub(ir, place.items[d], index);
        if (list_without(ir->context, rest->indices, others).count == rest->indices.count) return d;
    }
    return -1;
}

/* Whether the loops around the formula give each of its runs elements of its own, which nothing
 * else in those loops writes later. Otherwise an earlier iteration may have written what it reads.
 */
static bool runs_once(const Lowering *lowering, const Recurrence *recurrence) {
    int first = recurrence->target->view->storage->loop_count;
    if (first == lowering->loop_count) return true;
    if (recurrence->statement->has_later_store) return false;
    if (lowering->caller && lowering->caller->loop_count > first) return false;
    for (int i = first; i < lowering->loop_count; i++)
        if (dimension_of(lowering->ir, recurrence->place, lowering->indices.items[i],
                         lowering->indices) < 0)
            return false;
    return true;
}

static const Expr *at_most(Ir *ir, const Size *left, const Size *right) {
    if (always_at_most(ir, left, right)) return expr_constant(ir, OW_BOOL, 1);
    if (always_at_most(ir, size_offset(ir, right, 1), left)) return expr_constant(ir, OW_BOOL, 0);
    return expr_apply(ir, OP_AT_MOST, expr_size(ir, OW_I64, left), expr_size(ir, OW_I64, right));
}

static const Expr *and_between(Ir *ir, const Expr *condition, const Size *low, const Size *size,
                               const Size *high) {
    const Expr *between = expr_apply(ir, OP_AND, at_most(ir, low, size), at_most(ir, size, high));
    return expr_apply(ir, OP_AND, condition, between);
}

/* Where a point of the formula other than the present one stores to the element. */
static const Expr *is_stored_elsewhere(Ir *ir, const Recurrence *recurrence, SizeList element) {
    const Expr *never = expr_constant(ir, OW_BOOL, 0);
    const Expr *exists = expr_constant(ir, OW_BOOL, 1);
    const Expr *is_present = exists;
    Renaming to_other = {recurrence->domain};
    EACH(index, recurrence->domain) {
        int d = dimension_of(ir, recurrence->place, *index, recurrence->domain);
        if (d < 0) return never;
        const Size *other =
            size_add(ir, *index, size_sub(ir, element.items[d], recurrence->place.items[d]));
        PUSH(ir->context, to_other.to, other);
        exists = and_between(ir, exists, size_constant(ir, 0), other,
                             size_offset(ir, index_extent(*index), -1));
        is_present = and_between(ir, is_present, *index, other, *index);
    }
    /* Points that read each other, as in a transpose, are no recurrence in any order. */
    if (list_equals(rename_all(ir, to_other.to, to_other), recurrence->domain)) return never;
    SizeList place = rename_all(ir, recurrence->place, to_other);
    for (int d = 0; d < place.count; d++)
        exists = and_between(ir, exists, place.items[d], element.items[d], place.items[d]);
    exists = expr_apply(ir, OP_AND, exists, expr_rename(ir, recurrence->condition, to_other));
    return expr_apply(ir, OP_AND, exists, expr_apply(ir, OP_NOT, is_present, NULL));
}

/* Where the element is within the bounds of a store's subscripts. */
static const Expr *may_be_stored(Ir *ir, const Expr *store, SizeList element) {
    const Expr *within = expr_constant(ir, OW_BOOL, 1);
    for (int d = 0; d < element.count; d++) {
        const Size *lowest = size_lowest(ir, store->sizes.items[d]);
        const Size *highest = size_highest(ir, store->sizes.items[d]);
        if (lowest && highest) within = and_between(ir, within, lowest, element.items[d], highest);
    }
    return within;
}

static bool is_nonnegative(Lowering *lowering, const Size *size) {
    return guard_nonnegative(lowering->ir, size) || follows_from_path(lowering, size);
}

/* The first subscript in which a read always differs from the target settles its order. */
static void note_order(Lowering *lowering, const Access *read) {
    Ir *ir = lowering->ir;
    const Recurrence *recurrence = lowering->recurrence;
    SizeList own = recurrence->target->subscripts;
    for (int d = 0; d < own.count; d++) {
        const Size *ahead = read->view == recurrence->target->view
                                ? size_sub(ir, read->subscripts.items[d], own.items[d])
                                : NULL;
        if (ahead && size_is(ahead, 0)) continue;
        Order order = NO_ORDER;
        if (ahead && is_nonnegative(lowering, ahead)) order = DOWNWARD;
        if (ahead && is_nonnegative(lowering, size_scale(ir, ahead, -1))) order = UPWARD;
        recurrence->orders[d] |= order;
        if (order == NO_ORDER || size_is_constant(ahead)) return;
    }
}

void note_read(Lowering *lowering, const Node *node, const Access *access, const Expr *load) {
    Ir *ir = lowering->ir;
    Recurrence *recurrence = lowering->recurrence;
    const Storage *storage = access->view->storage;
    if (!recurrence || storage != recurrence->target->view->storage) return;
    const Expr *happens = is_stored_elsewhere(ir, recurrence, load->sizes);
    const Expr *never = expr_constant(ir, OW_BOOL, 0);
    for (int i = 0; i < storage->stores.count && happens != never; i++) {
        const Expr *is_stored = may_be_stored(ir, storage->stores.items[i], load->sizes);
        happens = expr_apply(ir, OP_AND, happens, expr_apply(ir, OP_NOT, is_stored, NULL));
    }
    if (happens == never) return;
    note_order(lowering, access);
    happens =
        expr_apply(ir, OP_AND, path_since(lowering, NULL), with_picks(lowering, access, happens));
    PUSH(lowering->context, recurrence->reads, (EarlyRead){node, happens});
}

/* Adds the loop over one subscript of the target. False if its range has no spelling. */
static bool spell_loop(Text *text, const Lowering *lowering, const Node *target, const Node *index,
                       Order order) {
    const Node *end = index->kind == NODE_RANGE ? child(index, 1) : NULL;
    EACH(operand, lowering->definition->operands)
        if (!end && same_text(operand->name->name, target->name))
            end = declared_extent(operand, target, index);
    if (!end || order == NO_ORDER || !may_be_index(index)) return false;
    const char *name = index->name;
    const char *from = index->kind == NODE_RANGE ? quote(lowering, child(index, 0)) : "0";
    const char *to = quote(lowering, end);
    if (order == UPWARD) {
        text_add(text, "for %s in %s..%s { ", name, from, to);
        return true;
    }
    text_add(text, "for %s_up in %s..%s { %s = %s - 1 - %s_up", name, from, to, name, to, name);
    text_add(text, same_text(from, "0") ? "; " : " + %s; ", from);
    return true;
}

/* The statement inside loops over the indices that need an order; NULL if there is no such text. */
static const char *spell_loops(const Lowering *lowering, const Recurrence *recurrence) {
    const Node *target = recurrence->statement->targets.items[0];
    const Node *value = recurrence->statement->value;
    if (value->end - target->start > LONGEST_SPELLING ||
        target->children.count != recurrence->target->subscripts.count)
        return NULL;
    Text loops = text_new(lowering->context);
    Text subscripts = text_new(lowering->context);
    Text ends = text_new(lowering->context);
    for (int d = 0; d < target->children.count; d++) {
        const Node *index = child(target, d);
        Order order = recurrence->orders[d];
        if (order && !spell_loop(&loops, lowering, target, index, order)) return NULL;
        if (order) text_add(&ends, " }");
        text_add(&subscripts, "%s%s", d ? ", " : "", order ? index->name : quote(lowering, index));
    }
    return format_text(lowering->context, "%s%s[%s]%.*s%s", loops.bytes, target->name,
                       subscripts.bytes, value->end - target->end,
                       lowering->definition->source->text + target->end, ends.bytes);
}

static void add_checks(Lowering *lowering, const Recurrence *recurrence) {
    const char *loops = spell_loops(lowering, recurrence);
    if (!loops) loops = "a 'for' loop that writes each element before it is read";
    EACH(read, recurrence->reads) {
        const char *message = format_text(
            lowering->context,
            "%s reads an element that nothing has written yet, as a formula reads the values from "
            "before its statement; to read zeros there, store them first; for a recurrence, write "
            "%s",
            quote(lowering, read->node), loops);
        add_check(lowering, read->node, read->happens, expr_constant(lowering->ir, OW_I64, 0),
                  (Failure){OW_ERR_INDEX, message, NULL});
    }
}

const Expr *lower_stored_value(Lowering *lowering, const Statement *statement, SizeList domain,
                               const Access *target) {
    const View *view = target->view;
    Recurrence recurrence = {statement, domain, target};
    if (view->storage->has_gaps && domain.count > 0 && !target->is_void && !target->picked.count) {
        recurrence.place = view_load(lowering, view, target->subscripts, NULL)->sizes;
        recurrence.condition = path_since(lowering, NULL);
        recurrence.orders = NEW_ARRAY(lowering->context, Order, target->subscripts.count);
        if (runs_once(lowering, &recurrence)) lowering->recurrence = &recurrence;
    }
    const Expr *value = lower_value(lowering, statement->value, view->type);
    lowering->recurrence = NULL;
    if (recurrence.reads.count > 0) add_checks(lowering, &recurrence);
    return value;
}
