#include "cli/free_sizes.h"

#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { IMAGE_RANK = 4 };

/* -1 if the input has no extent of that name. */
static int axis_named(const ow_port *port, const char *name) {
    for (int d = 0; name && d < port->rank; d++)
        if (port->size_names[d] && same_text(port->size_names[d], name)) return d;
    return -1;
}

bool is_free_size(const ow_model *model, const char *name) {
    bool is_used = false;
    for (int i = 0; i < ow_model_input_count(model); i++) {
        ow_port port = ow_model_input(model, i);
        if (same_text(port.name, name)) return false;
        is_used |= axis_named(&port, name) >= 0;
    }
    return is_used;
}

ow_status add_free_size(Invocation *invocation, Assignment binding, ow_error *error) {
    char *end;
    errno = 0;
    int64_t extent = strtoll(binding.value, &end, 10);
    if (*end || errno || extent < 0)
        return fail(error, OW_ERR_SHAPE,
                    "%s is a size, and takes a whole number from 0 up, not '%s'", binding.name,
                    binding.value);
    invocation->sizes[invocation->size_count++] = ow_arg_integer(binding.name, extent);
    return OW_OK;
}

static const ow_tensor *given_feed(const Invocation *invocation, const char *name) {
    for (int i = 0; i < invocation->given_count; i++)
        if (same_text(invocation->arguments[i].name, name)) return &invocation->tensors[i];
    return NULL;
}

static int64_t extent_in_feeds(const Invocation *invocation, const char *name) {
    for (int i = 0; invocation->given_count && i < ow_model_input_count(invocation->model); i++) {
        ow_port port = ow_model_input(invocation->model, i);
        int axis = axis_named(&port, name);
        const ow_tensor *feed = axis < 0 ? NULL : given_feed(invocation, port.name);
        if (feed && feed->rank == port.rank) return feed->shape[axis];
    }
    return -1;
}

int64_t given_extent(const Invocation *invocation, const char *name) {
    for (int i = 0; name && i < invocation->size_count; i++)
        if (same_text(invocation->sizes[i].name, name)) return invocation->sizes[i].as.integer;
    return extent_in_feeds(invocation, name);
}

static ow_status check_free_sizes(const Invocation *invocation, ow_error *error) {
    for (int i = 0; i < invocation->size_count; i++) {
        const ow_argument *size = &invocation->sizes[i];
        int64_t fed = extent_in_feeds(invocation, size->name);
        if (fed >= 0 && fed != size->as.integer)
            return fail(error, OW_ERR_SHAPE,
                        "%s is given as %" PRId64 ", but is %" PRId64 " in a feed", size->name,
                        size->as.integer, fed);
    }
    return OW_OK;
}

static bool is_batch(const ow_model *model, const ow_port *port, int axis) {
    const char *name = port->size_names[axis];
    if (!name) return axis < port->rank - 1 && (axis == 0 || port->rank < IMAGE_RANK);
    for (int i = 0; i < ow_model_input_count(model); i++) {
        ow_port other = ow_model_input(model, i);
        if (other.rank > 1 && axis_named(&other, name) == 0 && other.rank >= port->rank)
            return true;
    }
    return strcasestr(name, "batch");
}

static int64_t chosen_extent(const ow_model *model, const ow_port *port, int axis, Choice choice) {
    const char *name = port->size_names[axis];
    if (is_batch(model, port, axis)) return choice.batch;
    return name && strncasecmp(name, "past", strlen("past")) == 0 ? choice.past : choice.length;
}

static ow_status add_declared(Invocation *invocation, ow_port port, Choice choice,
                              ow_error *error) {
    for (int d = 0; d < port.rank; d++) {
        if (port.shape[d] < 0) port.shape[d] = given_extent(invocation, port.size_names[d]);
        if (port.shape[d] >= 0) continue;
        port.shape[d] = chosen_extent(invocation->model, &port, d, choice);
        invocation->has_chosen_sizes = true;
    }
    ow_tensor like = ow_tensor_view(NULL, port.type, port.rank, port.shape);
    return add_drawn(invocation, port.name, &like, error);
}

static bool takes_images(const ow_model *model) {
    for (int i = 0; i < ow_model_input_count(model); i++) {
        ow_port port = ow_model_input(model, i);
        if (port.rank == IMAGE_RANK && port.shape[2] < 0 && !strcasestr(port.name, "past"))
            return true;
    }
    return false;
}

bool usual_choice(const ow_model *model, int attempt, Choice *choice) {
    static const int lengths[] = {224, 128, 64, 48, 32, 256, 512, 16, 8, 4, 3, 2, 1};
    int position = attempt + !takes_images(model);
    if (position >= COUNT_OF(lengths)) return false;
    *choice = (Choice){.batch = 1, .past = 0, .length = lengths[position]};
    return true;
}

static bool is_input(const ow_model *model, const char *name) {
    for (int i = 0; i < ow_model_input_count(model); i++)
        if (same_text(ow_model_input(model, i).name, name)) return true;
    return false;
}

/* The library has the messages for a misspelt name, and for an input of unknown type or rank. */
ow_status complete_feeds(Invocation *invocation, Choice choice, ow_error *error) {
    while (invocation->count > invocation->given_count)
        ow_tensor_release(&invocation->tensors[--invocation->count]);
    TRY(check_free_sizes(invocation, error));
    for (int i = 0; i < invocation->given_count; i++)
        if (!is_input(invocation->model, invocation->arguments[i].name)) return OW_OK;
    for (int i = 0; i < ow_model_input_count(invocation->model); i++) {
        ow_port port = ow_model_input(invocation->model, i);
        if (!port.has_default && port.type && port.rank >= 0 && !given_feed(invocation, port.name))
            TRY(add_declared(invocation, port, choice, error));
    }
    return OW_OK;
}
