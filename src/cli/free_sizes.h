/* A model's free sizes, and the feeds that explain and bench make from its declarations. */
#ifndef OW_CLI_FREE_SIZES_H
#define OW_CLI_FREE_SIZES_H

#include "cli/invocation.h"

/* Whether an input has an extent of that name, and none is called so. */
bool is_free_size(const ow_model *model, const char *name);
ow_status add_free_size(Invocation *invocation, Assignment binding, ow_error *error);

/* What a feed or a binding makes of the size, or -1. `name` may be NULL. */
int64_t given_extent(const Invocation *invocation, const char *name);

/* The extents for sizes that are still free, by what their places and names say of them. */
typedef struct Choice {
    int64_t batch, past, length;
} Choice;

/* From attempt 0, the most usual first; false when none is left. */
bool usual_choice(const ow_model *model, int attempt, Choice *choice);

/* Adds a drawn feed for each input that needs one, in place of those of an earlier call. */
ow_status complete_feeds(Invocation *invocation, Choice choice, ow_error *error);

#endif
