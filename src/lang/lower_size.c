#include "lang/lowering.h"

enum { MOST_SIZE_PARTS = 10000 };

Number limit_of(const Lowering *lowering, const Node *node) {
    ow_type type = named_type(lowering, child(node, 0)->name);
    Bits bits = node->kind == NODE_HIGHEST ? scalar_highest(type) : scalar_lowest(type);
    if (type_is_float(type)) return (Number){OW_F64, scalar_cast(type, OW_F64, bits)};
    return (Number){type == OW_U64 && bits ? OW_U64 : OW_I64, bits};
}

bool is_size(const Lowering *lowering, const Node *node) {
    switch (node->kind) {
    case NODE_NUMBER: return node->number.type == OW_I64;
    case NODE_RANGE:
    case NODE_NAME: return look_up(lowering, node->name)->sizes.count > 0;
    case NODE_ACCESS: return table_entry_as_size(lowering, node) != NULL;
    case NODE_COUNT: return true;
    case NODE_HIGHEST:
    case NODE_LOWEST: return limit_of(lowering, node).type == OW_I64;
    case NODE_APPLY:
        if (!is_size_operation(node)) return false;
        EACH(operand, node->children)
            if (!is_size(lowering, *operand)) return false;
        return true;
    default: return false;
    }
}

static const Size *lower_operation(Lowering *lowering, const Node *node) {
    static const SizeKind kinds[] = {
        [OP_ADD] = SIZE_ADD,     [OP_MUL] = SIZE_MUL,        [OP_DIV] = SIZE_DIV,
        [OP_MOD] = SIZE_MOD,     [OP_MIN] = SIZE_MINIMUM,    [OP_MAX] = SIZE_MAXIMUM,
        [OP_BIT_AND] = SIZE_MOD, [OP_SHIFT_LEFT] = SIZE_MUL, [OP_SHIFT_RIGHT] = SIZE_DIV};
    Ir *ir = lowering->ir;
    const Size *left = lower_size(lowering, child(node, 0));
    if (node->op == OP_NEGATE) return size_scale(ir, left, -1);
    int64_t power = power_of_two_in(node);
    const Size *right = power ? size_constant(ir, power) : lower_size(lowering, child(node, 1));
    note_quotient(lowering, node, OW_I64);
    if (node->op == OP_SUB) return size_sub(ir, left, right);
    const Size *result = size_apply(ir, kinds[node->op], left, right);
    if (node->derived != DERIVED_CLAMP) return result;
    return size_min(ir, result, lower_size(lowering, child(node, 2)));
}

const Size *lower_size(Lowering *lowering, const Node *node) {
    Ir *ir = lowering->ir;
    switch (node->kind) {
    case NODE_NUMBER: return size_constant(ir, (int64_t)node->number.bits);
    case NODE_RANGE:
    case NODE_NAME: {
        const Binding *binding = look_up(lowering, node->name);
        if (!binding)
            reject(lowering, node, OW_ERR_SHAPE, "%s is not known yet at this place", node->name);
        if (binding->sizes.count == 0)
            reject(lowering, node, OW_ERR_SYNTAX,
                   "%s cannot serve as a size: it changes, or its formula overflows or is too long",
                   node->name);
        return binding->sizes.items[0];
    }
    case NODE_COUNT: return size_product(ir, lower_sizes(lowering, node->children, 0));
    case NODE_APPLY: return lower_operation(lowering, node);
    case NODE_ACCESS:
        lower_access(lowering, node); /* holds its indices to the table's extents */
        return table_entry_as_size(lowering, node);
    default: return size_constant(ir, (int64_t)limit_of(lowering, node).bits);
    }
}

bool is_exact_size(Lowering *lowering, const Node *node) {
    if (!is_size(lowering, node)) return false;
    Ir *ir = lowering->ir;
    const Size *size = lower_size(lowering, node);
    const Size *lowest = size_lowest(ir, size);
    const Size *highest = size_highest(ir, size);
    return lowest && highest && guard_fits(ir, lowest) && guard_fits(ir, highest);
}

SizeList lower_sizes(Lowering *lowering, NodeList items, int first) {
    SizeList sizes = {0};
    for (int i = first; i < items.count; i++) {
        const Node *item = items.items[i];
        const Binding *run = item->kind == NODE_RUN ? look_up(lowering, item->name) : NULL;
        if (run) {
            EACH(size, run->sizes) PUSH(lowering->context, sizes, *size);
        } else if (item->kind == NODE_RUN) {
            reject(lowering, item, OW_ERR_SHAPE, "%s... is not known yet at this place",
                   item->name);
        } else {
            PUSH(lowering->context, sizes, lower_size(lowering, item));
        }
    }
    return sizes;
}

IntList segments_of(Lowering *lowering, NodeList items, int first) {
    IntList segments = {0};
    for (int i = first; i < items.count; i++) {
        const Node *item = items.items[i];
        PUSH(lowering->context, segments,
             item->kind == NODE_RUN ? look_up(lowering, item->name)->sizes.count : 1);
    }
    return segments;
}

static bool spend_parts(const Size *size, int *parts) {
    EACH(term, size->terms) {
        *parts -= 1 + term->factors.count;
        if (*parts < 0) return false;
        EACH(factor, term->factors)
            if ((*factor)->right &&
                !(spend_parts((*factor)->left, parts) && spend_parts((*factor)->right, parts)))
                return false;
    }
    return true;
}

bool size_is_within(const Size *size, int parts) {
    return spend_parts(size, &parts);
}

void check_size_length(Lowering *lowering, const Node *node, const Size *size) {
    if (!size_is_within(size, MOST_SIZE_PARTS))
        reject(lowering, node, OW_ERR_SHAPE,
               "written out in the operands' extents, a size or subscript has at most %d parts",
               MOST_SIZE_PARTS);
}

void check_shape(Lowering *lowering, const Node *node, ow_type type, SizeList shape) {
    if (shape.count > OW_MAX_RANK)
        reject(lowering, node, OW_ERR_SHAPE, "%s would have rank %d; the most is %d", node->name,
               shape.count, OW_MAX_RANK);
    int64_t extents[OW_MAX_RANK];
    for (int d = 0; d < shape.count; d++) {
        check_size_length(lowering, node, shape.items[d]);
        guard_at_least(lowering->ir, shape.items[d], 0);
        extents[d] = shape.items[d]->hint;
    }
    ow_tensor example = ow_tensor_view(NULL, type, shape.count, extents);
    ow_error error;
    Span span;
    if (tensor_check(&example, node->name, &span, &error) != OW_OK)
        reject(lowering, node, error.status, "%s", error.message);
}
