/* Steps through short texts: literals and .npy headers. */
#ifndef OW_CLI_CURSOR_H
#define OW_CLI_CURSOR_H

#include "base/status.h"

void skip_spaces(const char **cursor);

/* Moves past spaces, and past `word` if that comes next. */
bool take_word(const char **cursor, const char *word);

/* Reads "2, 3" up to and past `closing` into the tensor's rank and shape. `name` is for messages.
 */
ow_status take_extents(const char **cursor, const char *closing, const char *name,
                       ow_tensor *tensor, ow_error *error);

#endif
