#include "cli/cursor.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

void skip_spaces(const char **cursor) {
    while (isspace((unsigned char)**cursor)) ++*cursor;
}

bool take_word(const char **cursor, const char *word) {
    skip_spaces(cursor);
    if (strncmp(*cursor, word, strlen(word)) != 0) return false;
    *cursor += strlen(word);
    return true;
}

static ow_status take_extent(const char **cursor, const char *name, int64_t *extent,
                             ow_error *error) {
    char *end;
    errno = 0;
    *extent = strtoll(*cursor, &end, 10);
    if (end == *cursor)
        return fail(error, OW_ERR_SHAPE, "%s: expected an extent at '%.40s'", name, *cursor);
    if (errno == ERANGE)
        return fail(error, OW_ERR_SHAPE, "%s: the extent %.*s overflows 64 bits", name,
                    (int)(end - *cursor), *cursor);
    *cursor = end + (*end == 'L'); /* as Python 2 wrote it */
    return OW_OK;
}

ow_status take_extents(const char **cursor, const char *closing, const char *name,
                       ow_tensor *tensor, ow_error *error) {
    for (tensor->rank = 0; !take_word(cursor, closing);) {
        if (tensor->rank == OW_MAX_RANK)
            return fail(error, OW_ERR_SHAPE, "%s has more than %d dimensions", name, OW_MAX_RANK);
        TRY(take_extent(cursor, name, &tensor->shape[tensor->rank++], error));
        if (take_word(cursor, ",")) continue;
        if (take_word(cursor, closing)) break;
        return fail(error, OW_ERR_SHAPE, "%s: expected ',' or '%s' at '%.40s'", name, closing,
                    *cursor);
    }
    return OW_OK;
}
