#include "call/module.h"

#include "base/file.h"
#include "lang/advice.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Parse {
    ow_module *module;
    const char *text;
    size_t length;
    const char *name;
    const EmbeddedFile *files; /* in place of a text */
} Parse;

static ow_module *_Atomic standard;

static void parse_module(Context *context, void *state) {
    const Parse *parse = state;
    DefinitionList definitions = {0};
    if (parse->text) parse_source(context, parse->name, parse->text, parse->length, &definitions);
    for (const EmbeddedFile *file = parse->files; file && file->name; file++)
        parse_source(context, file->name, file->text, strlen(file->text), &definitions);
    ow_module *module = parse->module;
    definitions = link_definitions(context, definitions,
                                   parse->files == embedded_operators ? (DefinitionList){0}
                                                                      : standard->definitions);
    module->definitions = definitions;
    module->operators = NEW_ARRAY(context, ow_operator, definitions.count);
    EACH(definition, definitions)
        module->operators[module->operator_count++].definition = *definition;
}

static ow_status new_module(Parse parse, ow_module **module, ow_error *error) {
    parse.module = calloc(1, sizeof *parse.module);
    if (!parse.module) return fail_to_allocate(error, sizeof *parse.module);
    ow_status status = context_run(&parse.module->arena, error, parse_module, &parse);
    if (status == OW_OK)
        *module = parse.module;
    else
        ow_module_free(parse.module);
    return status;
}

ow_status ow_compile(const char *text, size_t length, const char *file_name, ow_module **module,
                     ow_error *error) {
    if (module) *module = NULL;
    if (!text || !module) return fail(error, OW_ERR_ARGUMENT, "ow_compile: text or module is NULL");
    ow_module *loaded;
    TRY(ow_standard_module(&loaded, error));
    return new_module((Parse){NULL, text, length, file_name ? file_name : "<string>"}, module,
                      error);
}

ow_status ow_compile_file(const char *path, ow_module **module, ow_error *error) {
    if (module) *module = NULL;
    if (!path) return fail(error, OW_ERR_ARGUMENT, "ow_compile_file: path is NULL");
    char *text;
    size_t length;
    TRY(read_file(path, MOST_SOURCE_BYTES + 1, &text, &length, error));
    const char *kind = foreign_kind(text, length);
    if (!kind && starts_like_onnx(text, length)) kind = "an ONNX model";
    ow_status status = kind ? fail(error, OW_ERR_FILE, "%s is not .ow text, but %s", path, kind)
                            : ow_compile(text, length, path, module, error);
    free(text);
    return status;
}

ow_status open_embedded_module(const EmbeddedFile *files, ow_module *_Atomic *place,
                               ow_module **module, ow_error *error) {
    if (!*place) {
        ow_module *fresh = NULL;
        ow_module *none = NULL;
        if (place != &standard) TRY(ow_standard_module(module, error));
        TRY(new_module((Parse){.files = files}, &fresh, error));
        if (!atomic_compare_exchange_strong(place, &none, fresh)) ow_module_free(fresh);
    }
    *module = *place;
    return OW_OK;
}

ow_status ow_standard_module(ow_module **module, ow_error *error) {
    if (!module) return fail(error, OW_ERR_ARGUMENT, "ow_standard_module: module is NULL");
    return open_embedded_module(embedded_operators, &standard, module, error);
}

void ow_module_free(ow_module *module) {
    if (!module || module == standard) return;
    for (int i = 0; i < module->operator_count; i++) free_operator(&module->operators[i]);
    arena_free(&module->arena);
    free(module);
}

int ow_operator_count(const ow_module *module) {
    return module ? module->operator_count : 0;
}

ow_operator *ow_operator_at(ow_module *module, int position) {
    return position >= 0 && position < ow_operator_count(module) ? &module->operators[position]
                                                                 : NULL;
}

ow_status ow_operator_find(ow_module *module, const char *name, ow_operator **op, ow_error *error) {
    if (op) *op = NULL;
    if (!module || !name || !op)
        return fail(error, OW_ERR_ARGUMENT, "ow_operator_find: module, name or op is NULL");
    for (int i = 0; i < module->operator_count && !*op; i++)
        if (same_text(ow_operator_name(&module->operators[i]), name)) *op = &module->operators[i];
    if (*op) return OW_OK;
    if (strchr(name, '(')) return find_gradient(module, name, op, error);
    Suggestion suggestion = {name};
    EACH(definition, module->definitions) consider_name(&suggestion, (*definition)->name->name);
    if (suggestion.closest)
        return fail(error, OW_ERR_ARGUMENT, "there is no operator '%s'; did you mean %s?", name,
                    suggestion.closest);
    char names[1024] = "";
    for (int i = 0; i < module->operator_count; i++)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", i ? ", " : "",
                 ow_operator_name(&module->operators[i]));
    return fail(error, OW_ERR_ARGUMENT, "there is no operator '%s'; there are: %s", name, names);
}

const char *ow_operator_name(const ow_operator *op) {
    return op ? op->definition->name->name : NULL;
}

const char *ow_operator_source(const ow_operator *op) {
    return op ? op->definition->text : NULL;
}

int ow_parameter_count(const ow_operator *op) {
    return op ? op->definition->parameter_count : 0;
}

int ow_result_count(const ow_operator *op) {
    return op ? op->definition->operands.count - op->definition->parameter_count : 0;
}

static const Operand *operand_at(const ow_operator *op, int position) {
    bool exists = op && position >= 0 && position < op->definition->operands.count;
    return exists ? &op->definition->operands.items[position] : NULL;
}

const char *ow_operand_name(const ow_operator *op, int position) {
    const Operand *operand = operand_at(op, position);
    return operand ? operand->name->name : NULL;
}

ow_parameter_kind ow_operand_kind(const ow_operator *op, int position) {
    const Operand *operand = operand_at(op, position);
    return operand ? operand->kind : OW_PARAMETER_RESULT;
}
