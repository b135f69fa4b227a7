/* The CUDA stream of a call, and its order with the streams of the arguments' libraries. */
#ifndef OW_PYTHON_STREAMS_H
#define OW_PYTHON_STREAMS_H

#include "arguments.h"

/* Chooses the call's stream, and puts it after the work that is queued for the arguments. */
bool streams_enter(Source *sources, int count, void **stream);
/* Keeps the arguments' libraries from reading or reusing memory before the call has run. */
bool streams_leave(const Source *sources, int count, void *stream);

/* DLPack cannot make a producer's stream wait. So the host waits for a call that writes the array
 * of a library with no known stream, unless ow.stream() has left the order to the caller. */
bool streams_finish_writes(const Source *sources, int count, void *stream);

/* Makes `later` wait for what `earlier` has so far, on that CUDA device. */
bool streams_order(int index, void *earlier, void *later);

/* Makes `stream` this thread's, and returns the one that was. */
void *stream_exchange(void *stream);

extern PyMethodDef stream_functions[];

#endif
