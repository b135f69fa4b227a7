#include "cli/invocation.h"

#include "api/model.h"
#include "base/memory.h"
#include "base/scalar.h"
#include "base/text.h"
#include "cli/free_sizes.h"
#include "cli/literal.h"
#include "cli/node_operators.h"
#include "cli/npy.h"
#include "cli/subject.h"
#include "cli/written_literals.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool is_written(const ow_operator *op, const char *name) {
    if (!op) return false;
    for (int i = 0; i < ow_parameter_count(op) + ow_result_count(op); i++)
        if (same_text(ow_operand_name(op, i), name))
            return ow_operand_kind(op, i) == OW_PARAMETER_MUTABLE ||
                   ow_operand_kind(op, i) == OW_PARAMETER_RESULT;
    return same_text(name, "out");
}

size_t dense_bytes(const ow_tensor *tensor) {
    size_t bytes = (size_t)type_size(tensor->type);
    for (int d = 0; d < tensor->rank; d++) bytes *= (size_t)tensor->shape[d];
    return bytes;
}

static ow_argument literal_argument(const ow_operator *op, const char *name,
                                    const ow_tensor *literal) {
    if (literal->rank > 0 || literal->type == OW_BOOL || is_written(op, name))
        return ow_arg_literal(name, literal);
    Bits bits = scalar_load(literal->type, literal->data);
    if (literal->type == OW_F64) return ow_arg_real(name, scalar_to_double(OW_F64, bits));
    if (literal->type == OW_U64) return ow_arg_unsigned(name, bits);
    return ow_arg_integer(name, (int64_t)bits);
}

ow_status add_drawn(Invocation *invocation, const char *name, const ow_tensor *like,
                    ow_error *error) {
    int position = invocation->count;
    ow_tensor *tensor = &invocation->tensors[position];
    TRY(ow_tensor_create(like->type, like->rank, like->shape, tensor, error));
    memory_clear(tensor->data, dense_bytes(tensor)); /* a size is read before anything is drawn */
    invocation->arguments[position] = ow_arg_tensor(name, tensor);
    invocation->is_drawn[invocation->count++] = true;
    return OW_OK;
}

static ow_status add_shape(Invocation *invocation, Assignment binding, Command command,
                           ow_error *error) {
    if (command == COMMAND_RUN)
        return fail(error, OW_ERR_ARGUMENT,
                    "%s=%s is a shape without data, which only explain and bench take",
                    binding.name, binding.value);
    ow_tensor view;
    TRY(parse_shape(binding.name, binding.value, &view, error));
    if (command == COMMAND_BENCH || invocation->model)
        return add_drawn(invocation, binding.name, &view, error);
    int position = invocation->count++;
    invocation->tensors[position] = view;
    invocation->arguments[position] = ow_arg_tensor(binding.name, &invocation->tensors[position]);
    return OW_OK;
}

static ow_status add_argument(Invocation *invocation, Assignment binding, Command command,
                              ow_error *error) {
    if (command != COMMAND_RUN && is_free_size(invocation->model, binding.name))
        return add_free_size(invocation, binding, error);
    ow_type type = ow_type_from_name(binding.value);
    if (invocation->op && !type && same_text(binding.name, "dtype"))
        return fail(error, OW_ERR_TYPE, "dtype takes a type such as f32 or u8, not '%s'",
                    binding.value);
    if (is_shape(binding.value) && access(binding.value, F_OK) != 0)
        return add_shape(invocation, binding, command, error);
    int position = invocation->count++;
    ow_argument *argument = &invocation->arguments[position];
    ow_tensor *tensor = &invocation->tensors[position];
    *argument = type ? ow_arg_type(binding.name, type) : ow_arg_tensor(binding.name, tensor);
    if (type) return OW_OK;
    if (is_literal(binding.value)) {
        TRY(parse_literal(binding.name, binding.value, tensor, error));
        *argument = literal_argument(invocation->op, binding.name, tensor);
        return OW_OK;
    }
    invocation->paths[position] = binding.value;
    return read_npy(binding.value, tensor, error);
}

/* With room for an operator's results, or for all of a model's inputs. */
static ow_status allocate_arguments(Invocation *invocation, int given, ow_error *error) {
    size_t room = (size_t)given + OW_MAX_OPERANDS + (size_t)ow_model_input_count(invocation->model);
    invocation->arguments = calloc(room, sizeof(ow_argument));
    invocation->tensors = calloc(room, sizeof(ow_tensor));
    invocation->paths = (const char **)calloc(room, sizeof(const char *));
    invocation->is_drawn = calloc(room, sizeof(bool));
    invocation->sizes = calloc(room, sizeof(ow_argument));
    bool has_all = invocation->arguments && invocation->tensors && invocation->paths &&
                   invocation->is_drawn && invocation->sizes;
    return has_all ? OW_OK : fail_to_allocate(error, room * sizeof(ow_tensor));
}

static int count_items(const char *list) {
    int count = 1;
    while ((list = strchr(list, ','))) list++, count++;
    return count;
}

/* "present", or pairs such as "stateN=state". Cuts the list in place. */
static ow_status read_carry(Invocation *invocation, char *list, ow_error *error) {
    if (same_text(list, "present"))
        return find_carry(invocation->model, NULL, 0, &invocation->carry, error);
    int count = count_items(list);
    ow_carry *pairs = calloc((size_t)count, sizeof *pairs);
    if (!pairs) return fail_to_allocate(error, (size_t)count * sizeof *pairs);
    ow_status status = OW_OK;
    for (int i = 0; status == OW_OK && i < count; i++) {
        char *pair = strsep(&list, ",");
        pairs[i].output = strsep(&pair, "=");
        if (!(pairs[i].input = pair))
            status = fail(error, OW_ERR_ARGUMENT,
                          "--carry takes present, or OUTPUT=INPUT, not '%s'", pairs[i].output);
    }
    if (status == OW_OK)
        status = find_carry(invocation->model, pairs, count, &invocation->carry, error);
    free(pairs);
    return status;
}

static ow_status read_wanted(Invocation *invocation, char *list, ow_error *error) {
    int count = list ? count_items(list) : ow_model_output_count(invocation->model);
    if (!(invocation->wanted = calloc((size_t)count + 1, sizeof(ow_argument))))
        return fail_to_allocate(error, (size_t)count * sizeof(ow_argument));
    for (int i = 0; i < count; i++)
        if (list || !invocation->carry || !invocation->carry->by_output[i])
            invocation->wanted[invocation->wanted_count++].name =
                list ? strsep(&list, ",") : ow_model_output(invocation->model, i).name;
    return OW_OK;
}

static ow_status load_model(const Options *options, ow_model **model, ow_error *error) {
    OperatorFiles files = {0};
    ow_status status = read_operator_files(options, &files, error);
    if (status == OW_OK)
        status = ow_model_load_with(options->subject, files.entries, files.count, model, error);
    release_operator_files(&files);
    return status;
}

ow_status prepare_invocation(const Options *options, Invocation *invocation, ow_error *error) {
    if (names_model(options->subject)) {
        invocation->file = options->subject;
        TRY(load_model(options, &invocation->model, error));
        if (options->carry) TRY(read_carry(invocation, options->carry, error));
        TRY(read_wanted(invocation, options->outputs, error));
    } else if (options->outputs || options->carry) {
        return fail(error, OW_ERR_ARGUMENT, "--outputs and --carry are for models");
    } else if (options->operator_count) {
        return fail(error, OW_ERR_ARGUMENT, "--operators is for models");
    } else {
        TRY(open_operator(options->subject, &invocation->own_module, &invocation->op, error));
        if (invocation->own_module) invocation->file = options->subject;
    }
    TRY(allocate_arguments(invocation, options->binding_count, error));
    for (int i = 0; i < options->binding_count; i++)
        TRY(add_argument(invocation, binding_at(options, i), options->command, error));
    invocation->given_count = invocation->count;
    return invocation->op ? type_written_literals(invocation, error) : OW_OK;
}

void release_invocation(Invocation *invocation) {
    for (int i = 0; i < invocation->count; i++) ow_tensor_release(&invocation->tensors[i]);
    if (invocation->own_module) ow_module_free(invocation->own_module);
    ow_model_free(invocation->model);
    free(invocation->arguments);
    free(invocation->tensors);
    free((void *)invocation->paths);
    free(invocation->is_drawn);
    free(invocation->sizes);
    free(invocation->wanted);
}
