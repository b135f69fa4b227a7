/* The signature of a gradient follows from that of its operator:
 *
 *     op norm(x: f32[N, C], gain: f32[C]) -> (y: f32[N, C])
 *     op grad(norm)(x: f32[N, C], gain: f32[C], d_y: f32[N, C]) -> (d_x: f32[N, C], d_gain: f32[C])
 *
 * A `mut` parameter is an input and an output. The gradient only reads it, and has a seed for its
 * new values. */
#include "lang/gradient.h"

#include "lang/advice.h"

enum { GROWTH_OF_A_GRADIENT = 4 };

#define REFUSE_AT(context, definition, node, status, ...)                                          \
    raise_at(context, (definition)->source, (node)->position, status, __VA_ARGS__)

bool may_be_float(const Definition *definition, const Operand *operand) {
    if (operand->type_variable < 0) return type_is_float(operand->type);
    return definition->type_variables.items[operand->type_variable].constraint != INTEGER_TYPE;
}

const Definition *written_operator(const Definition *definition) {
    while (definition->gradient) definition = definition->gradient->of;
    return definition;
}

int tokens_written_out(const Definition *definition) {
    if (!definition->gradient) return definition->token_count;
    int count = tokens_written_out(definition->gradient->of);
    return count > MOST_TOKENS ? count : GROWTH_OF_A_GRADIENT * count;
}

uint32_t operand_bit_named(const Definition *definition, const char *name) {
    for (int i = 0; i < definition->operands.count; i++)
        if (same_text(definition->operands.items[i].name->name, name)) return (uint32_t)1 << i;
    return 0;
}

uint32_t skipped_parameters(const Definition *definition, int unnamed, uint32_t named) {
    const Operand *operands = definition->operands.items;
    uint32_t skipped = 0;
    if (!definition->gradient) return skipped;
    int spare = unnamed;
    for (int i = 0; i < definition->parameter_count; i++)
        spare -= !operands[i].fallback && !(named >> i & 1);
    for (int i = 0; i < definition->parameter_count; i++)
        if (operands[i].fallback && (named >> i & 1 || spare-- <= 0)) skipped |= (uint32_t)1 << i;
    return skipped;
}

/* ---- Which parameters ---- */

static uint32_t float_parameters(const Definition *of, bool are_scalars) {
    uint32_t found = 0;
    for (int i = 0; i < of->parameter_count; i++)
        if (may_be_float(of, &of->operands.items[i]) &&
            (of->operands.items[i].kind == OW_PARAMETER_SCALAR) == are_scalars)
            found |= (uint32_t)1 << i;
    return found;
}

static uint32_t usual_wrt(const Definition *of) {
    uint32_t tensors = float_parameters(of, false);
    return tensors ? tensors : float_parameters(of, true);
}

static uint32_t parameter_named(Context *context, const Definition *of, const char *name) {
    Suggestion suggestion = {name};
    for (int i = 0; i < of->parameter_count; i++) {
        const Operand *parameter = &of->operands.items[i];
        consider_name(&suggestion, parameter->name->name);
        if (!same_text(parameter->name->name, name)) continue;
        if (may_be_float(of, parameter)) return (uint32_t)1 << i;
        REFUSE_AT(context, of, parameter->name, OW_ERR_TYPE,
                  "%s is no float, so it has no gradient", name);
    }
    REFUSE_AT(context, of, of->name, OW_ERR_ARGUMENT, "%s has no parameter %.100s%s",
              of->name->name, name, advice_on_name(context, &suggestion));
}

uint32_t choose_wrt(Context *context, const Definition *of, const char *const *names, int count) {
    uint32_t wrt = count ? 0 : usual_wrt(of);
    for (int i = 0; i < count; i++) wrt |= parameter_named(context, of, names[i]);
    if (!wrt)
        REFUSE_AT(context, of, of->name, OW_ERR_TYPE,
                  "%s has no float parameter, so it has no gradient", of->name->name);
    return wrt;
}

const Node *read_gradient_name(Context *context, const Source *source, const Node *call,
                               const char ***names, int *count) {
    const Node *list = call->children.count == 2 ? child(call, 1) : NULL;
    bool is_valid = call->kind == NODE_CALL && same_text(call->name, "grad") &&
                    !call->indices.count && (call->children.count == 1 || list) &&
                    !child(call, 0)->label;
    if (list)
        is_valid &= list->kind == NODE_LIST && list->children.count > 0 && list->label &&
                    same_text(list->label->name, "wrt");
    *count = list ? list->children.count : 0;
    *names = NEW_ARRAY(context, const char *, *count);
    for (int i = 0; i < *count; i++) {
        is_valid &= child(list, i)->kind == NODE_NAME;
        (*names)[i] = child(list, i)->name;
    }
    if (!is_valid)
        raise_at(context, source, call->position, OW_ERR_SYNTAX,
                 "a gradient is named as in grad(f) or grad(f, wrt = [x, gain])");
    return child(call, 0);
}

/* ---- Signatures ---- */

static const Node *renamed(Context *context, const Node *model, const char *name) {
    Node *node = duplicate(context, model, sizeof *model);
    node->name = name;
    return node;
}

static const Node *zero_at(Context *context, const Node *place) {
    Node zero = {NODE_NUMBER, place->position, place->start,
                 place->end,  .name = "0",     .number = {OW_I64}};
    return duplicate(context, &zero, sizeof zero);
}

static void add_operand(Context *context, Definition *definition, Operand operand) {
    if (definition->operands.count == OW_MAX_OPERANDS)
        REFUSE_AT(context, definition, definition->name, OW_ERR_ARGUMENT,
                  "%s would have more than %d parameters and results; ask for fewer with wrt",
                  definition->name->name, OW_MAX_OPERANDS);
    PUSH(context, definition->operands, operand);
}

/* Adds the gradient of an operand. A name that is taken gets a '_' after it. */
static Operand *add_gradient(Context *context, Definition *definition, Gradient *gradient,
                             int origin, ow_parameter_kind kind, const char *prefix) {
    Operand operand = gradient->of->operands.items[origin];
    const char *name = format_text(context, "%s%s", prefix, operand.name->name);
    while (operand_bit_named(definition, name)) name = format_text(context, "%s_", name);
    operand.name = renamed(context, operand.name, name);
    operand.kind = kind == OW_PARAMETER_TENSOR && !operand.shape.count ? OW_PARAMETER_SCALAR : kind;
    operand.fallback = NULL;
    add_operand(context, definition, operand);
    gradient->origins[definition->operands.count - 1] = origin;
    return &definition->operands.items[definition->operands.count - 1];
}

/* Beside a result, the new values of a `mut` tensor need not count. */
static void add_seeds(Context *context, Definition *definition, Gradient *gradient) {
    const Definition *of = gradient->of;
    for (int i = of->parameter_count; i < of->operands.count; i++)
        if (may_be_float(of, &of->operands.items[i]))
            add_gradient(context, definition, gradient, i, OW_PARAMETER_TENSOR, "d_");
    bool has_results = definition->operands.count > of->parameter_count;
    for (int i = 0; i < of->parameter_count; i++) {
        const Operand *parameter = &of->operands.items[i];
        if (parameter->kind != OW_PARAMETER_MUTABLE || !may_be_float(of, parameter)) continue;
        Operand *seed =
            add_gradient(context, definition, gradient, i, OW_PARAMETER_TENSOR, "d_new_");
        if (has_results) seed->fallback = zero_at(context, seed->name);
    }
    gradient->seed_end = definition->operands.count;
    if (gradient->seed_end == of->parameter_count)
        REFUSE_AT(context, of, of->name, OW_ERR_TYPE,
                  "%s has no float result, so it has no gradient", of->name->name);
}

/* No text can name it. */
static Operand saved_operand(Context *context, const Definition *of, ow_parameter_kind kind) {
    Operand saved = {renamed(context, of->name, "saved sums"), kind, OW_F32, -1};
    PUSH(context, saved.shape, zero_at(context, of->name));
    return saved;
}

static const char *gradient_name(Context *context, const Definition *of, uint32_t wrt) {
    if (wrt == usual_wrt(of)) return format_text(context, "grad(%s)", of->name->name);
    Text names = text_new(context);
    for (int i = 0; i < of->parameter_count; i++)
        if (wrt >> i & 1)
            text_add(&names, "%s%s", names.length ? ", " : "", of->operands.items[i].name->name);
    return format_text(context, "grad(%s, wrt = [%s])", of->name->name, names.bytes);
}

/* As in "(x, gain, d_y) -> (d_x, d_gain)". */
static const char *list_operands(Context *context, const Definition *definition) {
    Text text = text_new(context);
    for (int i = 0; i < definition->operands.count; i++)
        text_add(&text, "%s%s",
                 i == definition->parameter_count ? ") -> ("
                 : i                              ? ", "
                                                  : "(",
                 definition->operands.items[i].name->name);
    return format_text(context, "%s)", text.bytes);
}

Definition *gradient_definition(Context *context, const Definition *of, uint32_t wrt,
                                bool resumes) {
    Gradient *gradient = NEW(context, Gradient);
    Definition *definition = NEW(context, Definition);
    gradient->of = of;
    *definition =
        (Definition){of->source, renamed(context, of->name, gradient_name(context, of, wrt)),
                     .type_variables = of->type_variables, .gradient = gradient};
    for (int i = 0; i < of->parameter_count; i++) {
        Operand parameter = of->operands.items[i];
        if (parameter.kind == OW_PARAMETER_MUTABLE) parameter.kind = OW_PARAMETER_TENSOR;
        add_operand(context, definition, parameter);
        gradient->origins[i] = i;
    }
    add_seeds(context, definition, gradient);
    if (resumes) add_operand(context, definition, saved_operand(context, of, OW_PARAMETER_TENSOR));
    definition->parameter_count = definition->operands.count;
    for (int i = 0; i < of->parameter_count; i++)
        if (wrt >> i & 1) add_gradient(context, definition, gradient, i, OW_PARAMETER_RESULT, "d_");
    definition->text =
        format_text(context, "%s%s", definition->name->name, list_operands(context, definition));
    return definition;
}

Definition *saving_definition(Context *context, const Definition *of) {
    Definition *definition = duplicate(context, of, sizeof *of);
    definition->operands.capacity = 0;
    add_operand(context, definition, saved_operand(context, of, OW_PARAMETER_RESULT));
    definition->saves = true;
    return definition;
}

const Definition *definition_named(Context *context, const Source *source, const Node *name,
                                   Names *operators) {
    if (name->kind == NODE_NAME) {
        const Definition *found = names_find(operators, name->name);
        if (found) return found;
        Suggestion suggestion = {name->name};
        EACH(entry, operators->entries) consider_name(&suggestion, entry->name);
        raise_at(context, source, name->position, OW_ERR_SYNTAX, "unknown operator %s%s",
                 name->name, advice_on_name(context, &suggestion));
    }
    const char **names;
    int count;
    const Definition *of = definition_named(
        context, source, read_gradient_name(context, source, name, &names, &count), operators);
    return gradient_definition(context, of, choose_wrt(context, of, names, count), false);
}

/* ---- Gradients that users write ---- */

static const char *type_of(const Definition *definition, const Operand *operand) {
    static const char *const kinds[] = {
        [OW_PARAMETER_SIZE] = "size", [OW_PARAMETER_SIZES] = "sizes", [OW_PARAMETER_INT] = "int"};
    if (!operand_has_memory(operand)) return kinds[operand->kind];
    if (operand->type_variable < 0) return ow_type_name(operand->type);
    return definition->type_variables.items[operand->type_variable].name->name;
}

static void check_pullback_operand(Context *context, const Definition *pullback,
                                   const Operand *operand, const Definition *model,
                                   const Operand *wanted) {
    if (!same_text(type_of(pullback, operand), type_of(model, wanted)))
        REFUSE_AT(context, pullback, operand->name, OW_ERR_TYPE,
                  "%s must be %s, as it is for the operator", operand->name->name,
                  type_of(model, wanted));
    if (operand->kind == OW_PARAMETER_MUTABLE)
        REFUSE_AT(context, pullback, operand->name, OW_ERR_SYNTAX,
                  "a gradient only reads its parameters, so %s cannot be mut", operand->name->name);
}

/* It has the usual gradient's parameters and results, and may add results for scalars. */
void attach_pullback(Context *context, const Definition *pullback, Definition *of) {
    const Node *title = pullback->name;
    if (!of || of->pullback)
        REFUSE_AT(context, pullback, title, OW_ERR_SYNTAX,
                  of ? "%s has a gradient already" : "this text has no operator %s", title->name);
    uint32_t wrt = choose_wrt(context, of, NULL, 0);
    for (int i = 0; i < of->parameter_count; i++)
        if (operand_bit_named(pullback,
                              format_text(context, "d_%s", of->operands.items[i].name->name)))
            wrt |= float_parameters(of, true) & (uint32_t)1 << i;
    const Definition *model = gradient_definition(context, of, wrt, false);
    const char *wanted = list_operands(context, model);
    if (!same_text(list_operands(context, pullback), wanted))
        REFUSE_AT(context, pullback, title, OW_ERR_SYNTAX, "the gradient of %s must be %s%s",
                  title->name, title->name, wanted);
    for (int i = 0; i < model->operands.count; i++)
        check_pullback_operand(context, pullback, &pullback->operands.items[i], model,
                               &model->operands.items[i]);
    EACH(variable, pullback->type_variables) {
        bool is_known = false;
        EACH(own, of->type_variables) is_known |= same_text(own->name->name, variable->name->name);
        if (!is_known)
            REFUSE_AT(context, pullback, variable->name, OW_ERR_SYNTAX,
                      "the operator %s has no type variable %s", title->name, variable->name->name);
    }
    of->pullback = pullback;
    of->pullback_origins = model->gradient;
}
