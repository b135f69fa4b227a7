/* The type of an expression, from its tensors and casts. */
#include "lang/lowering.h"
#include <math.h>
#include <string.h>

ow_type type_or_default(Typing typing) {
    if (typing.type != OW_AUTO) return typing.type;
    if (typing.is_real) return OW_F32;
    return typing.needs_u64 ? OW_U64 : OW_I64;
}

bool is_whole(Typing typing) {
    return !type_is_float(type_or_default(typing));
}

bool holds_all_of(ow_type wide, ow_type narrow) {
    if (type_is_signed(wide) == type_is_signed(narrow)) return type_size(wide) >= type_size(narrow);
    return type_is_signed(wide) && type_size(wide) > type_size(narrow);
}

ow_type integer_holding(ow_type left, ow_type right) {
    if (holds_all_of(left, right)) return left;
    if (holds_all_of(right, left)) return right;
    int bytes = type_size(type_is_signed(left) ? right : left);
    return bytes < 8 ? integer_type(2 * bytes, true) : OW_I64;
}

/* Equal for expressions that differ only in blanks and needless brackets. */
static uint64_t formula_hash(const Node *node) {
    uint64_t hash = hash_bytes(node->name, strlen(node->name), node->number.bits);
    EACH(operand, node->children) {
        uint64_t part = formula_hash(*operand);
        hash = hash_bytes(&part, sizeof part, hash);
    }
    return hash;
}

/* The type in which two different ones lose least. */
static ow_type common_type(ow_type left, ow_type right) {
    if (left == OW_BOOL || right == OW_BOOL) return left == OW_BOOL ? right : left;
    if (left == OW_F64 || right == OW_F64) return OW_F64;
    return type_is_float(left) || type_is_float(right) ? OW_F32 : integer_holding(left, right);
}

static _Noreturn void refuse_mix(const Lowering *lowering, const Node *node, ow_type left,
                                 ow_type right) {
    ow_type common = common_type(left, right);
    Text advice = text_new(lowering->context);
    bool is_compound = is_arithmetic(node) && strchr(node->name, '=');
    if (is_compound && common != left) {
        text_add(&advice, "define %s as %s", child(node, 0)->name, ow_type_name(common));
        if (type_is_float(left) == type_is_float(right))
            text_add(&advice, ", or use %s", advise_cast(lowering, child(node, 1), left));
    } else {
        text_add(&advice, "write %s", advise_operands(lowering, node, common));
    }
    reject(lowering, node, OW_ERR_TYPE, "cannot mix %s and %s in %s; %s",
           ow_type_name(node->swapped ? right : left), ow_type_name(node->swapped ? left : right),
           quote(lowering, node), advice.bytes);
}

static bool has_stated_type(Typing typing) {
    return typing.type != OW_AUTO && !typing.is_default;
}

Typing join_types(const Lowering *lowering, const Node *node, Typing left, Typing right) {
    if (left.type != OW_AUTO && right.type != OW_AUTO && left.type != right.type)
        refuse_mix(lowering, node, left.type, right.type);
    Typing typing = {left.type != OW_AUTO ? left.type : right.type,
                     .subtracts = left.subtracts || right.subtracts};
    if (has_stated_type(left) || has_stated_type(right)) return typing;
    typing.is_real = left.is_real || right.is_real;
    typing.needs_u64 = left.needs_u64 || right.needs_u64;
    typing.is_default = left.is_default || right.is_default;
    /* A quotient of whole numbers loses nothing in a float formula. */
    if (is_whole(right) == is_whole(typing)) typing.loss = right.loss;
    if (is_whole(left) == is_whole(typing) && left.loss.node) typing.loss = left.loss;
    return typing;
}

static Typing join_children(const Lowering *lowering, const Node *node, int first) {
    Typing typing = infer_type(lowering, child(node, first));
    for (int i = first + 1; i < node->children.count; i++)
        typing = join_types(lowering, node, typing, infer_type(lowering, child(node, i)));
    return typing;
}

bool is_integer_power(const Node *node, ow_type type) {
    if (node->op != OP_POW || node->name[0] != '*' || !type_is_integer(type)) return false;
    const Node *exponent = child(node, 1);
    return exponent->kind == NODE_NUMBER && exponent->number.type == OW_I64 &&
           (int64_t)exponent->number.bits >= 0;
}

static bool is_square(const Node *node, ow_type type) {
    if (is_integer_power(node, type)) return child(node, 1)->number.bits % 2 == 0;
    return node->op == OP_MUL && formula_hash(child(node, 0)) == formula_hash(child(node, 1));
}

static Typing infer_application(const Lowering *lowering, const Node *node) {
    if (operation_compares(node->op) || operation_is_logical(node->op)) return (Typing){OW_BOOL};
    Typing typing = join_children(lowering, node, 0);
    if (is_whole(typing) &&
        (operation_needs_floats(node->op) || operation_needs_integers(node->op)))
        typing.loss = (Loss){0}; /* its operands have one meaning in any place */
    typing.is_real |= operation_needs_floats(node->op) && !is_integer_power(node, typing.type);
    if (is_whole(typing) && !has_stated_type(typing) && !typing.loss.node &&
        may_have_fraction(node))
        typing.loss = (Loss){node, lowering};
    if (type_is_unsigned(typing.type) && type_size(typing.type) <= 2)
        typing.subtracts =
            node->op == OP_SUB || node->op == OP_NEGATE ||
            (typing.subtracts && node->op != OP_ABS && !is_square(node, typing.type));
    return typing;
}

static Typing infer_reduction(const Lowering *lowering, const Node *node) {
    if (operation_is_logical(node->op)) return (Typing){OW_BOOL};
    Typing typing = infer_type(lowering, child(node, 0));
    if (node->derived == DERIVED_MEAN && is_whole(typing)) return (Typing){OW_AUTO, true};
    if (accumulates(node) && typing.type != OW_AUTO && !type_is_float(typing.type))
        typing.type = type_is_unsigned(typing.type) && !typing.subtracts ? OW_U64 : OW_I64;
    return typing;
}

static Typing infer_number(const Lowering *lowering, const Node *node, Number number) {
    if (number.type != OW_F64)
        return (Typing){number.type == OW_BOOL ? OW_BOOL : OW_AUTO,
                        .needs_u64 = number.type == OW_U64};
    double value = scalar_to_double(OW_F64, number.bits);
    bool is_kept =
        isnan(value) || value == scalar_to_double(OW_F32, scalar_from_double(OW_F32, value));
    return (Typing){OW_AUTO, true, .loss = {is_kept ? NULL : node, lowering}};
}

Typing view_typing(const View *view) {
    if (!view->storage->is_default) return (Typing){view->type};
    return (Typing){view->type, .is_default = true, .loss = view->storage->loss};
}

static ow_type scalar_call_type(const Lowering *lowering, const Node *call);

Typing infer_type(const Lowering *lowering, const Node *node) {
    switch (node->kind) {
    case NODE_NUMBER: return infer_number(lowering, node, node->number);
    case NODE_NAME:
    case NODE_ACCESS: {
        const Binding *binding = look_up(lowering, node->name); /* an index may be unbound yet */
        if (!binding || !binding->view) return (Typing){OW_AUTO};
        bool is_constant =
            binding->constant && (node->kind == NODE_NAME || is_constant_table(lowering, node));
        return is_constant ? binding->constant->typing : view_typing(binding->view);
    }
    case NODE_LIST: return join_children(lowering, node, 0);
    case NODE_SCALAR_CALL: return (Typing){scalar_call_type(lowering, node)};
    case NODE_CAST: return (Typing){named_type(lowering, node->name)};
    case NODE_BITCAST: return (Typing){named_type(lowering, child(node, 1)->name)};
    case NODE_WHERE: return join_children(lowering, node, 1);
    case NODE_APPLY: return infer_application(lowering, node);
    case NODE_REDUCE: return infer_reduction(lowering, node);
    case NODE_NTH: return (Typing){type_or_default(infer_type(lowering, child(node, 0)))};
    case NODE_ARGNTH:
    case NODE_LOCATE: return (Typing){OW_I64};
    case NODE_HIGHEST:
    case NODE_LOWEST: return infer_number(lowering, node, limit_of(lowering, node));
    default: return (Typing){OW_AUTO};
    }
}

/* ---- Calls ---- */

/* In a call between operators, a type variable takes the type that the call names; else that of its
 * tensors, of its scalars, or of its output; else its default; else what its numbers need. */

typedef enum Authority { FROM_TENSORS, FROM_SCALARS, FROM_OUTPUTS } Authority;

typedef struct Chooser {
    const Lowering *caller;
    const Node *call;
    const Definition *definition;
    const View *const *given;
    Typing typings[OW_MAX_OPERANDS];
    ow_type variables[MOST_TYPE_VARIABLES];
} Chooser;

static Authority authority_of(const Operand *operand) {
    if (operand->kind == OW_PARAMETER_RESULT) return FROM_OUTPUTS;
    return operand->kind == OW_PARAMETER_SCALAR ? FROM_SCALARS : FROM_TENSORS;
}

/* The operand's argument as it was written; NULL for a result or a default. */
static const Node *argument_of(const Chooser *chooser, int position) {
    bool is_parameter = position < chooser->definition->parameter_count;
    return is_parameter ? chooser->call->callee->arguments[position] : NULL;
}

/* A named whole number stays an integer, as a float type might round it. */
static bool names_integer(const Chooser *chooser, int position) {
    Typing typing = chooser->typings[position];
    return typing.type == OW_AUTO && typing.is_default && !typing.is_real;
}

/* Numbers go along with the first tensor if they can, so that assign(f64 target, 0.1) is exact. */
static ow_type type_for_numbers(const Chooser *chooser, int position, TypeClass constraint) {
    const Node *node = argument_of(chooser, position);
    bool is_real = chooser->typings[position].is_real;
    for (int i = 0; i < chooser->definition->parameter_count; i++) {
        if (!chooser->given[i] ||
            authority_of(&chooser->definition->operands.items[i]) != FROM_TENSORS)
            continue;
        ow_type type = chooser->given[i]->type;
        bool fits = type_is_float(type) ||
                    (node && node->kind == NODE_NUMBER && number_fits(node->number, type));
        if (fits && type != OW_BOOL && type_is_in_class(type, constraint)) return type;
    }
    return constraint == FLOAT_TYPE || (is_real && constraint == ANY_TYPE) ? OW_F32 : OW_I64;
}

static ow_type type_from_operands(const Chooser *chooser, int variable) {
    const Definition *definition = chooser->definition;
    for (Authority authority = FROM_TENSORS; authority <= FROM_OUTPUTS; authority++) {
        for (int i = 0; i < definition->operands.count; i++) {
            const Operand *operand = &definition->operands.items[i];
            if (operand->type_variable == variable && chooser->typings[i].type != OW_AUTO &&
                authority_of(operand) == authority)
                return chooser->typings[i].type;
        }
    }
    const TypeVariable *declared = &definition->type_variables.items[variable];
    ow_type type = OW_AUTO;
    ow_type named = OW_AUTO;
    bool has_fraction = false;
    for (int i = 0; i < definition->parameter_count; i++) {
        if (definition->operands.items[i].type_variable != variable) continue;
        if (names_integer(chooser, i)) named = type_or_default(chooser->typings[i]);
        has_fraction |= chooser->typings[i].is_real;
        ow_type needed = type_for_numbers(chooser, i, declared->constraint);
        if (!type || (type_is_float(needed) && !type_is_float(type))) type = needed;
    }
    if (named && !has_fraction && declared->constraint != FLOAT_TYPE) return named;
    return declared->fallback ? declared->fallback : type;
}

static ow_type choose_variable(const Chooser *chooser, int variable) {
    const TypeVariable *declared = &chooser->definition->type_variables.items[variable];
    const Node *named = chooser->call->callee->types[variable];
    const char *name = declared->name->name;
    ow_type type = named ? named_type(chooser->caller, named->name) : OW_AUTO;
    if (!type && declared->widens >= 0) type = wide_type(chooser->variables[declared->widens]);
    if (!type) type = type_from_operands(chooser, variable);
    if (type == OW_AUTO)
        reject(chooser->caller, chooser->call, OW_ERR_TYPE,
               "nothing gives the type %s; name it in the call, as in %s = f32", name, name);
    if (!type_is_in_class(type, declared->constraint))
        reject(chooser->caller, named ? named : chooser->call, OW_ERR_TYPE,
               "in %s, %s must be %s type, not %s", chooser->call->name, name,
               declared->constraint == INTEGER_TYPE ? "an integer" : "a float", ow_type_name(type));
    return type;
}

/* A float scalar takes any number, rounded. */
static void check_operand(const Chooser *chooser, int position, ow_type type) {
    const Operand *operand = &chooser->definition->operands.items[position];
    ow_type found = chooser->typings[position].type;
    if (found == OW_AUTO || found == type) return;
    if (operand->kind == OW_PARAMETER_SCALAR && type_is_float(type)) return;
    const Node *argument = argument_of(chooser, position);
    if (!argument)
        reject(chooser->caller, chooser->call, OW_ERR_TYPE,
               "the result %s of %s is %s, but its output is %s", operand->name->name,
               chooser->call->name, ow_type_name(type), ow_type_name(found));
    reject(chooser->caller, argument, OW_ERR_TYPE, "%s of %s must be %s, but %s is %s",
           operand->name->name, chooser->call->name, ow_type_name(type),
           quote(chooser->caller, argument), ow_type_name(found));
}

static Typing typing_of(const Chooser *chooser, int position) {
    const Operand *operand = &chooser->definition->operands.items[position];
    const Node *argument = argument_of(chooser, position);
    if (chooser->given[position]) return (Typing){chooser->given[position]->type, false};
    if (argument && operand_has_memory(operand)) return infer_type(chooser->caller, argument);
    return (Typing){OW_AUTO, operand->fallback && operand->fallback->number.type == OW_F64};
}

static void choose_variables(Chooser *chooser) {
    for (int i = 0; i < chooser->definition->operands.count; i++)
        chooser->typings[i] = typing_of(chooser, i);
    for (int i = 0; i < chooser->definition->type_variables.count; i++)
        chooser->variables[i] = choose_variable(chooser, i);
}

static ow_type operand_type(const Chooser *chooser, int position) {
    const Operand *operand = &chooser->definition->operands.items[position];
    return operand->type_variable >= 0 ? chooser->variables[operand->type_variable] : operand->type;
}

static ow_type scalar_call_type(const Lowering *lowering, const Node *call) {
    const Definition *definition = call->callee->definition;
    const View *given[OW_MAX_OPERANDS] = {0};
    Chooser chooser = {lowering, call, definition, given};
    for (int i = 0; i < definition->parameter_count; i++) {
        const Node *argument = argument_of(&chooser, i);
        if (argument && operand_has_memory(&definition->operands.items[i]))
            given[i] = named_tensor(lowering, argument);
    }
    choose_variables(&chooser);
    return operand_type(&chooser, definition->parameter_count);
}

const ow_type *bind_call_types(Lowering *caller, Lowering *callee, const View *const *given) {
    const Definition *definition = callee->definition;
    Chooser chooser = {caller, callee->call, definition, given};
    choose_variables(&chooser);
    for (int i = 0; i < definition->type_variables.count; i++)
        bind_name(callee, definition->type_variables.items[i].name->name)->type =
            chooser.variables[i];
    ow_type *types = NEW_ARRAY(caller->context, ow_type, definition->operands.count);
    for (int i = 0; i < definition->operands.count; i++) {
        types[i] = operand_type(&chooser, i);
        check_operand(&chooser, i, types[i]);
    }
    return types;
}
