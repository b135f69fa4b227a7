#include "runtime/profile.h"

#include <stdio.h>
#include <stdlib.h>

static ow_status add_rows(Profile *profile, const Executable *executable, ow_error *error) {
    size_t count = (size_t)profile->count + (size_t)executable->plan->steps.count + 1;
    ow_profile_row *rows = realloc(profile->rows, count * sizeof *rows);
    if (rows) profile->rows = rows;
    uint64_t *serials = rows ? realloc(profile->serials, count * sizeof *serials) : NULL;
    if (!serials) return fail_to_allocate(error, count * sizeof *rows);
    profile->serials = serials;
    EACH(step, executable->plan->steps) {
        ow_profile_row *row = &rows[profile->count];
        serials[profile->count++] = executable->serial;
        *row = (ow_profile_row){{0}};
        if (step_computes(step) && step->phase == EACH_CALL)
            snprintf(row->title, sizeof row->title, "%s",
                     step->title && *step->title ? step->title : "(evaluated)");
    }
    return OW_OK;
}

ow_status profile_frame(Profile *profile, Frame *frame, ow_error *error) {
    int first = 0;
    while (first < profile->count && profile->serials[first] != frame->executable->serial) first++;
    if (first == profile->count) TRY(add_rows(profile, frame->executable, error));
    frame->rows = profile->rows + first;
    return OW_OK;
}

ow_status end_profile(Profile *profile, ow_status status, ow_profile_row **rows, int *row_count) {
    int count = 0;
    for (int i = 0; status == OW_OK && i < profile->count; i++)
        if (*profile->rows[i].title) profile->rows[count++] = profile->rows[i];
    *rows = status == OW_OK ? profile->rows : NULL;
    *row_count = count;
    if (status != OW_OK) free(profile->rows);
    free(profile->serials);
    return status;
}
