/* The time that each kernel of a call takes. */
#ifndef OW_RUNTIME_PROFILE_H
#define OW_RUNTIME_PROFILE_H

#include "compile/variants.h"

typedef struct Profile {
    ow_profile_row *rows; /* the caller's to free, whatever happens */
    int count;
} Profile;

/* The memory comes first, as a call that fails must have written nothing. */
ow_status begin_profile(Profile *profile, Frame *frame, ow_error *error);
/* Returns the status of the run. */
ow_status end_profile(Profile *profile, Frame *frame, ow_status status);

#endif
