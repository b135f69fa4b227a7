#include "base/lock.h"

#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void lock_library(void) {
    pthread_mutex_lock(&mutex);
}

void unlock_library(void) {
    pthread_mutex_unlock(&mutex);
}

/* Otherwise a child could inherit the lock from a thread that it does not have. */
__attribute__((constructor)) static void hold_lock_across_fork(void) {
    pthread_atfork(lock_library, unlock_library, unlock_library);
}
