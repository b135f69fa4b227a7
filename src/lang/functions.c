#include "lang/functions.h"

typedef struct Function {
    const char *name;
    bool has_indices;
    NodeKind kind;
    Operation op;
    int least, most; /* arguments */
    Derived derived;
} Function;

enum { MANY = 2 * OW_MAX_RANK };

static const Function functions[] = {
    {"sum", true, NODE_REDUCE, OP_ADD, 1, 1},
    {"prod", true, NODE_REDUCE, OP_MUL, 1, 1},
    {"mean", true, NODE_REDUCE, OP_ADD, 1, 1, DERIVED_MEAN},
    {"min", true, NODE_REDUCE, OP_MIN, 1, 1},
    {"max", true, NODE_REDUCE, OP_MAX, 1, 1},
    {"all", true, NODE_REDUCE, OP_AND, 1, 1},
    {"any", true, NODE_REDUCE, OP_OR, 1, 1},
    {"argmin", true, NODE_LOCATE, OP_MIN, 1, 1},
    {"argmax", true, NODE_LOCATE, OP_MAX, 1, 1},
    {"nth", true, NODE_NTH, OP_ADD, 2, 3},
    {"argnth", true, NODE_ARGNTH, OP_ADD, 2, 3},
    {"min", false, NODE_APPLY, OP_MIN, 2, 2},
    {"max", false, NODE_APPLY, OP_MAX, 2, 2},
    {"clamp", false, NODE_APPLY, OP_MAX, 3, 3, DERIVED_CLAMP},
    {"rsqrt", false, NODE_APPLY, OP_SQRT, 1, 1, DERIVED_RSQRT},
    {"atan2", false, NODE_APPLY, OP_ATAN, 2, 2, DERIVED_ATAN2},
    {"popcount", false, NODE_APPLY, OP_BIT_XOR, 1, 1, DERIVED_POPCOUNT},
    {"where", false, NODE_WHERE, OP_ADD, 3, 3},
    {"bitcast", false, NODE_BITCAST, OP_ADD, 2, 2},
    {"count", false, NODE_COUNT, OP_ADD, 1, MANY},
    {"highest", false, NODE_HIGHEST, OP_ADD, 1, 1},
    {"lowest", false, NODE_LOWEST, OP_ADD, 1, 1},
    {"fit", false, NODE_FIT, OP_ADD, 1, MANY},
    {"reshape", false, NODE_RESHAPE, OP_ADD, 1, MANY},
    {"broadcast", false, NODE_BROADCAST, OP_ADD, 1, MANY},
    {"transpose", false, NODE_TRANSPOSE, OP_ADD, 1, MANY}};

/* Its kind is NODE_CALL if no function has the name. */
static Function find_function(const Node *call, bool names_type) {
    Operation op;
    if (names_type) return (Function){"a cast", false, NODE_CAST, OP_ADD, 1, 1};
    if (operation_named(call->name, &op)) {
        int count = operation_is_unary(op) ? 1 : 2;
        return (Function){call->name, false, NODE_APPLY, op, count, count};
    }
    Function found = {.kind = NODE_CALL};
    for (const Function *known = functions; known < functions + COUNT_OF(functions); known++)
        if (same_text(known->name, call->name) &&
            (!found.name || known->has_indices == (call->indices.count > 0)))
            found = *known;
    return found;
}

static bool has_labels(NodeList arguments) {
    EACH(argument, arguments)
        if ((*argument)->label) return true;
    return false;
}

static bool takes_count(Function function, const Node *call) {
    return call->children.count >= function.least && call->children.count <= function.most;
}

void identify_function(Node *call, bool names_type) {
    Function function = find_function(call, names_type);
    bool fits = function.has_indices == (call->indices.count > 0) && takes_count(function, call) &&
                !has_labels(call->children) && !has_labels(call->indices);
    call->kind = fits ? function.kind : NODE_CALL;
    call->op = function.op;
    call->derived = fits ? function.derived : NOT_DERIVED;
}

const char *misuse_of_function(Context *context, const Node *call, bool names_type) {
    Function function = find_function(call, names_type);
    if (function.kind == NODE_CALL) return NULL;
    if (call->indices.count > 0 && !function.has_indices)
        return format_text(context, "%s is not a reduction", call->name);
    bool is_extreme = (function.op == OP_MIN || function.op == OP_MAX) && !function.derived;
    bool is_lone = call->children.count == 1 || has_labels(call->children);
    if (function.has_indices && function.least == 2 && !has_labels(call->children))
        return format_text(context, "%s takes an index, a value and a rank, as in %s(i: x[i], 0)",
                           call->name, call->name);
    if (call->indices.count == 0 && (function.has_indices || (is_extreme && is_lone)))
        return format_text(context, "%s needs indices, as in %s(i: x[i])", call->name, call->name);
    if (takes_count(function, call))
        return format_text(context, "%s takes no named arguments", function.name);
    return format_text(context, "%s takes %d%s argument%s, not %d", function.name, function.least,
                       function.most == MANY ? " to 64" : "", function.most > 1 ? "s" : "",
                       call->children.count);
}

void consider_functions(Suggestion *suggestion) {
    for (int i = 0; i < COUNT_OF(functions); i++) consider_name(suggestion, functions[i].name);
    for (Operation op = OP_ABS; operation_is_function(op); op++)
        consider_name(suggestion, operation_name(op));
    for (ow_type type = OW_BOOL; type <= OW_U64; type++)
        consider_name(suggestion, ow_type_name(type));
}
