/* The time that each kernel takes, over all the plans of a call. */
#ifndef OW_RUNTIME_PROFILE_H
#define OW_RUNTIME_PROFILE_H

#include "runtime/executor.h"

/* All zero is empty. */
typedef struct Profile {
    ow_profile_row *rows; /* one for each step; with no title if it is not to be reported */
    uint64_t *serials;    /* by row: of its plan */
    int count;
} Profile;

/* Gives the frame its rows. A plan that runs again, as a loop's does, has the same ones. */
ow_status profile_frame(Profile *profile, Frame *frame, ow_error *error);
/* Hands over the rows of the kernels if the call has succeeded, and frees the rest. */
ow_status end_profile(Profile *profile, ow_status status, ow_profile_row **rows, int *row_count);

#endif
