/* The library's one lock. It is held briefly, never nested, and survives fork(). */
#ifndef OW_BASE_LOCK_H
#define OW_BASE_LOCK_H

void lock_library(void);
void unlock_library(void);

#endif
