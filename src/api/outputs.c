/* Which outputs a run gives, and how they reach the caller. */
#include "api/model.h"

#include "base/layout.h"
#include "base/overlap.h"
#include "runtime/owned.h"
#include "runtime/transfer.h"

#include <stdio.h>

static bool share_memory(const ow_tensor *left, const ow_tensor *right) {
    return left && right && on_same_device(left, right) &&
           (left->device != OW_OPENCL || left->memory == right->memory) &&
           find_overlap(left, span_of(left), right, span_of(right)) != OVERLAP_NONE;
}

/* Its shape is checked after the run, which may be the first to know it. */
static void check_target(Context *context, const Feeds *feeds, const ow_argument *wanted,
                         const Declared *declared) {
    const ow_tensor *target = wanted->as.tensor;
    char name[256];
    snprintf(name, sizeof name, "the tensor for the output '%.200s'", wanted->name);
    raise_unless_ok(context, tensor_check_readable(target, name, context->error));
    raise_unless_ok(context, check_owner(target, name, context->error));
    if (declared->type && declared->type != target->type)
        raise_error(context, OW_ERR_TYPE, "%s is %s, but must be %s", name,
                    describe_tensor(target).text, ow_type_name(declared->type));
    if (target->read_only) raise_error(context, OW_ERR_ARGUMENT, "%s is read-only", name);
    if (span_of(target).count && !strides_nest(target))
        raise_error(context, OW_ERR_ARGUMENT, "%s has elements that share memory", name);
    PortList inputs = feeds->model->model->graph->inputs;
    for (int i = 0; i < inputs.count; i++)
        if (share_memory(target, feeds->by_input[i]))
            raise_error(context, OW_ERR_ARGUMENT, "%s overlaps the input '%s'", name,
                        inputs.items[i].value->name);
    for (const ow_argument *other = feeds->wanted; other < wanted; other++)
        if (share_memory(target, other->as.tensor))
            raise_error(context, OW_ERR_ARGUMENT, "%s overlaps that for '%s'", name, other->name);
}

static bool is_carried(const Feeds *feeds, int position) {
    return feeds->carry && feeds->carry->by_output[position];
}

/* Their positions in the graph. */
static IntList find_wanted(Context *context, const Feeds *feeds) {
    PortList ports = feeds->model->model->graph->outputs;
    IntList positions = {0};
    for (int i = 0; !feeds->wanted && i < ports.count; i++)
        if (!is_carried(feeds, i)) PUSH(context, positions, i);
    for (int i = 0, position = -1; feeds->wanted && i < feeds->wanted_count; i++) {
        const ow_argument *wanted = &feeds->wanted[i];
        if (!wanted->name)
            raise_error(context, OW_ERR_ARGUMENT, "an output that is asked for has no name");
        position = find_port(context, ports, "output", wanted->name, position + 1);
        if (wanted->kind != OW_ARGUMENT_TENSOR)
            raise_error(context, OW_ERR_ARGUMENT, "the output '%s' can only be written to a tensor",
                        wanted->name);
        if (is_carried(feeds, position))
            raise_error(context, OW_ERR_ARGUMENT,
                        "the state carries the output '%s', so no run returns it", wanted->name);
        EACH(earlier, positions)
            if (*earlier == position)
                raise_error(context, OW_ERR_ARGUMENT, "the output '%s' is asked for twice",
                            wanted->name);
        if (wanted->as.tensor) check_target(context, feeds, wanted, ports.items[position].declared);
        PUSH(context, positions, position);
    }
    return positions;
}

/* A run gives them in the graph's order, so that the caller's order needs no plan of its own. */
void choose_outputs(Context *context, Feeds *feeds) {
    int count = ow_model_output_count(feeds->model);
    IntList wanted = find_wanted(context, feeds);
    int *asked_as = NEW_ARRAY(context, int, count); /* from 1 on */
    for (int i = 0; i < wanted.count; i++) asked_as[wanted.items[i]] = i + 1;
    feeds->outputs = (IntList){0};
    feeds->places = (IntList){NEW_ARRAY(context, int, wanted.count), wanted.count};
    feeds->targets = NEW_ARRAY(context, const ow_tensor *, count);
    for (int position = 0; position < count; position++) {
        int number = asked_as[position] - 1, place = feeds->outputs.count;
        if (number >= 0) feeds->places.items[number] = place;
        if (number >= 0 && feeds->wanted) feeds->targets[place] = feeds->wanted[number].as.tensor;
        if (number >= 0 || is_carried(feeds, position)) PUSH(context, feeds->outputs, position);
    }
    feeds->lengths = NEW_ARRAY(context, int64_t, feeds->outputs.count);
    feeds->results = NEW_ARRAY(context, ow_tensor, feeds->outputs.count);
}

static ow_status write_to_target(const Feeds *feeds, int place, ow_error *error) {
    const ow_tensor *target = feeds->targets[place];
    ow_tensor *result = &feeds->results[place];
    if (!result->owner) return OW_OK;
    bool agrees = target->rank == result->rank;
    for (int d = 0; agrees && d < result->rank; d++) agrees = target->shape[d] == result->shape[d];
    if (!agrees || target->type != result->type)
        return fail(error, agrees ? OW_ERR_TYPE : OW_ERR_SHAPE,
                    "the tensor for the output '%s' is %s, but must be %s",
                    ow_model_output(feeds->model, feeds->outputs.items[place]).name,
                    describe_tensor(target).text, describe_tensor(result).text);
    TRY(copy_tensor(target, result, error));
    ow_tensor_release(result);
    *result = *target;
    result->owner = NULL;
    return OW_OK;
}

ow_status deliver_outputs(Feeds *feeds, ow_tensor *outputs, ow_error *error) {
    EACH(place, feeds->places) {
        if (feeds->targets[*place])
            TRY(write_to_target(feeds, *place, error));
        else if (feeds->are_on_host && feeds->location.device)
            TRY(bring_to_host(feeds->location, &feeds->results[*place], error));
    }
    EACH(place, feeds->places) {
        *outputs++ = feeds->results[*place];
        feeds->results[*place].owner = NULL;
    }
    return OW_OK;
}
