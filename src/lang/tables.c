/* A table is a small tensor whose formula chooses among its entries:
 *
 *     w = [0.25, 0.5, 0.125]   ->   w[k] = where(k < 1, 0.25, where(k < 2, 0.5, 0.125))
 *
 * So no target needs a place for constant data, and a constant subscript folds (fold_tables).
 *
 * A table of literals and sizes that never changes is a constant, and has no type. It is stored
 * once for each type that its places need. */
#include "lang/lowering.h"

enum { MOST_ENTRIES_AS_SIZE = 32 };

/* Among `count` items of a list from `first` on, by halving. `indices` starts with the list's. */
static const Expr *choose(Lowering *lowering, NodeList items, int first, const Size *const *indices,
                          ow_type type) {
    Ir *ir = lowering->ir;
    if (items.count > 1) {
        int half = items.count / 2;
        const Expr *is_low = expr_apply(ir, OP_LESS, expr_size(ir, OW_I64, *indices),
                                        expr_constant(ir, OW_I64, (Bits)first + half));
        const Expr *low = choose(lowering, (NodeList){items.items, half}, first, indices, type);
        const Expr *high = choose(lowering, (NodeList){items.items + half, items.count - half},
                                  first + half, indices, type);
        return expr_select(ir, is_low, low, high);
    }
    const Node *item = items.items[0];
    if (item->kind == NODE_LIST) return choose(lowering, item->children, 0, indices + 1, type);
    return expr_cast(ir, type, lower_value(lowering, item, type));
}

/* Its stage goes to `home`, or before all loops if it depends on nothing there. */
static View *store_table(Lowering *lowering, const Node *name, const Node *list, ow_type type,
                         StageList *home, bool may_change) {
    Ir *ir = lowering->ir;
    SizeList shape = {0};
    for (const Node *row = list; row->kind == NODE_LIST; row = child(row, 0))
        PUSH(lowering->context, shape, size_constant(ir, row->children.count));
    check_shape(lowering, name, type, shape);
    SizeList domain = indices_over(ir, shape);
    Lowering inner = *lowering;
    inner.in_table = true;
    inner.in_sum = false;
    const Expr *value = choose(&inner, list->children, 0, domain.items, type);
    if (!may_change && !expr_find(ir, value, EXPR_LOAD) &&
        list_without(lowering->context, value->indices, domain).count == 0)
        home = &lowering->program->stages;
    Stage stage = temporary_stage(lowering->program, name->name, domain, value);
    PUSH(lowering->context, *home, stage);
    return view_of(lowering, stage.target->buffer, false);
}

static void assign_table(Lowering *lowering, const Node *name, const Node *list,
                         const View *target) {
    ow_type type = infer_type(lowering, list).type;
    const View *table =
        store_table(lowering, name, list, type ? type : target->type, lowering->stages, false);
    bool fits = table->type == target->type && table->shape.count == target->shape.count;
    for (int d = 0; fits && d < table->shape.count; d++)
        fits = guard_holds(lowering->ir, table->shape.items[d], IS_EQUAL, target->shape.items[d]);
    if (!fits)
        reject(lowering, list, table->type == target->type ? OW_ERR_SHAPE : OW_ERR_TYPE,
               "%s is %s, but this table is %s", name->name,
               show_shape(lowering, target->type, target->shape),
               show_shape(lowering, table->type, table->shape));
    copy_view(lowering, target, table);
}

void lower_table(Lowering *lowering, const Statement *statement) {
    const Node *name = statement->targets.items[0], *list = statement->value;
    const Binding *known = look_up(lowering, name->name);
    if (known) {
        assign_table(lowering, name, list, known->view);
        return;
    }
    Typing typing = infer_type(lowering, list);
    const View *view = store_table(lowering, name, list, type_or_default(typing), lowering->stages,
                                   !statement->is_final);
    view->storage->is_default = typing.type == OW_AUTO || typing.is_default;
    view->storage->loss = typing.loss;
    const Constant *constant = statement->is_final ? as_constant(lowering, list) : NULL;
    if (constant) constant->copies[view->type] = view;
    Binding *binding = bind_name(lowering, name->name);
    binding->view = view;
    binding->constant = constant;
}

bool is_constant_table(const Lowering *lowering, const Node *node) {
    bool has_name = node->kind == NODE_NAME || node->kind == NODE_ACCESS;
    const Binding *binding = has_name ? look_up(lowering, node->name) : NULL;
    return binding && binding->constant && binding->constant->copies;
}

const View *table_as(Lowering *lowering, const Node *use, ow_type type) {
    const Binding *binding = look_up(lowering, use->name);
    const Constant *constant = binding->constant;
    check_loss(lowering, use, constant->typing, type);
    if (constant->copies[type]) return constant->copies[type];
    /* The entries count wherever the table does, and not only where this use does. */
    const Storage *storage = binding->view->storage;
    Lowering definer = *lowering;
    definer.scope = constant->scope;
    definer.path = storage->path;
    definer.indices = list_slice(lowering->indices, 0, storage->loop_count);
    definer.loop_count = storage->loop_count;
    return constant->copies[type] =
               store_table(&definer, use, constant->value, type, storage->home, false);
}

/* ---- Entries as sizes ---- */

/* In x[i + dx[k]], a table's entry would be data, and make the read a gather. But a short table of
 * whole numbers is a function of its subscripts that sizes can spell, as a sum of steps:
 *
 *     dx = [-1, 0, 2]   ->   dx[k] = -1 + 1 * clamp(k, 0, 1) + 2 * clamp(k - 1, 0, 1) */

typedef LIST(int64_t) Entries;

static bool list_entries(Context *context, const Node *node, Entries *entries) {
    if (node->kind == NODE_LIST) {
        EACH(item, node->children)
            if (!list_entries(context, *item, entries)) return false;
        return true;
    }
    PUSH(context, *entries, (int64_t)node->number.bits);
    return node->number.type == OW_I64 && number_fits(node->number, OW_I32) &&
           entries->count <= MOST_ENTRIES_AS_SIZE;
}

static const Size *clamped(Ir *ir, const Size *size, int64_t low, int64_t high) {
    return size_min(ir, size_max(ir, size, size_constant(ir, low)), size_constant(ir, high));
}

/* In row-major order. NULL unless each subscript is a literal or a name, and in range. */
static const Size *position_in_table(const Lowering *lowering, const Node *access, SizeList shape) {
    Ir *ir = lowering->ir;
    SizeList subscripts = {0};
    if (access->children.count != shape.count) return NULL;
    EACH(item, access->children) {
        NodeKind kind = (*item)->kind;
        if ((kind != NODE_NUMBER && kind != NODE_NAME) || !is_size(lowering, *item)) return NULL;
        const Size *subscript = kind == NODE_NAME
                                    ? look_up(lowering, (*item)->name)->sizes.items[0]
                                    : size_constant(ir, (int64_t)(*item)->number.bits);
        const Size *last = size_offset(ir, shape.items[subscripts.count], -1);
        if (!guard_nonnegative(ir, subscript) ||
            !guard_nonnegative(ir, size_sub(ir, last, subscript)))
            return NULL;
        PUSH(lowering->context, subscripts, subscript);
    }
    return row_major_position(ir, subscripts, shape);
}

const Size *table_entry_as_size(const Lowering *lowering, const Node *access) {
    Ir *ir = lowering->ir;
    const Binding *table = look_up(lowering, access->name);
    Entries entries = {0};
    if (!is_constant_table(lowering, access) ||
        !list_entries(lowering->context, table->constant->value, &entries) || !entries.items)
        return NULL;
    const Size *position = position_in_table(lowering, access, table->view->shape);
    if (!position) return NULL;
    int64_t lowest = entries.items[0], highest = lowest;
    const Size *entry = size_constant(ir, lowest);
    for (int k = 1; k < entries.count; k++) {
        const Size *is_reached = clamped(ir, size_offset(ir, position, 1 - k), 0, 1);
        entry = size_add(ir, entry,
                         size_scale(ir, is_reached, entries.items[k] - entries.items[k - 1]));
        if (entries.items[k] < lowest) lowest = entries.items[k];
        if (entries.items[k] > highest) highest = entries.items[k];
    }
    return clamped(ir, entry, lowest, highest); /* so that its bounds are exact */
}
