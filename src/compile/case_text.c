/* Spells the registers of a case's guards as formulas of its sizes. */
#include "compile/explore.h"

#include <inttypes.h>

enum { LONGEST_FORMULA = 400 };

typedef enum Precedence { OF_SUM, OF_PRODUCT, OF_ATOM } Precedence;

static const Instruction *maker_of(const Plan *plan, int position) {
    EACH(step, plan->instructions)
        if (step->opcode == OPCODE_COMPUTE && step->target == position) return step;
    return NULL;
}

/* The register's value if it is a constant, and else 0. */
static int64_t constant_in(const Plan *plan, int position) {
    return plan->registers.items[position];
}

static bool has_minus(const Plan *plan, int position) {
    const Instruction *step = maker_of(plan, position);
    if (step) return step->kind == SIZE_MUL && has_minus(plan, step->left);
    return constant_in(plan, position) < 0 && constant_in(plan, position) != INT64_MIN;
}

static void add_symbol(Text *text, const Case *own, int symbol) {
    if (symbol < given_count(own)) {
        text_add(text, "%s", own->owner->names[symbol]);
        return;
    }
    const Element *read = &own->reads.items[symbol - given_count(own)];
    text_add(text, "%s%s", read->is_negated ? "-" : "", read->name);
}

/* If it `drops_minus`, it is one that has_minus(). */
static void add_formula(Text *text, const Case *own, int position, Precedence around,
                        bool drops_minus) {
    const Plan *plan = own->guards;
    const Instruction *step = maker_of(plan, position);
    if (text->length > LONGEST_FORMULA) {
        text_add(text, "...");
    } else if (position < plan->symbol_count) {
        add_symbol(text, own, position);
    } else if (!step) {
        text_add(text, "%" PRId64, constant_in(plan, position) * (drops_minus ? -1 : 1));
    } else if (step->kind == SIZE_MUL && constant_in(plan, step->left) == (drops_minus ? -1 : 1)) {
        add_formula(text, own, step->right, around == OF_SUM ? OF_PRODUCT : around, false);
    } else if (step->kind == SIZE_MINIMUM || step->kind == SIZE_MAXIMUM) {
        text_add(text, step->kind == SIZE_MINIMUM ? "min(" : "max(");
        add_formula(text, own, step->left, OF_SUM, false);
        text_add(text, ", ");
        add_formula(text, own, step->right, OF_SUM, false);
        text_add(text, ")");
    } else {
        static const char *const signs[] = {
            [SIZE_DIV] = " / ", [SIZE_MOD] = " % ", [SIZE_ADD] = " + ", [SIZE_MUL] = " * "};
        bool is_sum = step->kind == SIZE_ADD, swaps = is_sum && has_minus(plan, step->left);
        int left = swaps ? step->right : step->left, right = swaps ? step->left : step->right;
        bool subtracts = is_sum && has_minus(plan, right);
        Precedence precedence = is_sum ? OF_SUM : OF_PRODUCT;
        text_add(text, "%s", precedence < around ? "(" : "");
        add_formula(text, own, left, precedence, drops_minus);
        text_add(text, "%s", subtracts ? " - " : signs[step->kind]);
        add_formula(text, own, right, is_sum ? OF_PRODUCT : OF_ATOM, subtracts);
        text_add(text, "%s", precedence < around ? ")" : "");
    }
}

static const char *formula_of_register(Context *context, const Case *own, int position) {
    Text text = text_new(context);
    add_formula(&text, own, position, OF_SUM, false);
    return text.bytes;
}

/* The register to which this one adds 1, or -1. */
static int one_less(const Plan *plan, int position) {
    const Instruction *step = maker_of(plan, position);
    return step && step->kind == SIZE_ADD && constant_in(plan, step->right) == 1 ? step->left : -1;
}

const char *describe_guards(Context *context, const Case *own, const bool *chosen) {
    static const char *const signs[] = {"==", "!=", "<", "<="};
    const Plan *plan = own->guards;
    Text text = text_new(context);
    for (int i = 0; i < plan->instructions.count; i++) {
        Instruction guard = plan->instructions.items[i];
        if (!chosen[i] || (own->is_assured && own->is_assured[i])) continue;
        while (guard.relation == IS_LESS || guard.relation == IS_AT_MOST) {
            int *side = guard.relation == IS_LESS ? &guard.right : &guard.left;
            if (one_less(plan, *side) < 0) break;
            *side = one_less(plan, *side);
            guard.relation = guard.relation == IS_LESS ? IS_AT_MOST : IS_LESS;
        }
        text_add(&text, ", %s %s %s", formula_of_register(context, own, guard.left),
                 signs[guard.relation], formula_of_register(context, own, guard.right));
    }
    return text.bytes;
}

const char *describe_callee(Context *context, const Case *own) {
    IntList sizes = plan_last_step(own->guards)->sizes;
    Text text = text_new(context);
    text_add(&text, "region %d", own->callee->number);
    for (int i = 0, count = 0; i < sizes.count; i++) {
        const char *formula = formula_of_register(context, own, sizes.items[i]);
        if (!same_text(formula, own->callee->names[i]))
            text_add(&text, "%s %s = %s", count++ ? "," : " with", own->callee->names[i], formula);
    }
    return text.bytes;
}
