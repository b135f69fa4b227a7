/* Streams and events. Waiting runs only what it must, so a missing wait shows as wrong values. */
#include "driver.h"

#include <stdlib.h>

/* All that a stream was given up to a moment. */
typedef struct Mark {
    CUstream stream;
    uint64_t moment;
} Mark;

typedef struct Task {
    struct Task *next;
    uint64_t moment;
    Work *work; /* NULL to wait for `awaited` */
    void *state;
    Mark awaited;
} Task;

struct CUstream_st {
    CUstream next;
    CUcontext context;
    bool is_blocking, is_destroyed; /* a blocking one takes turns with the legacy stream */
    Task *first, *last;
};

struct CUevent_st {
    CUcontext context;
    Mark mark;
};

static CUstream streams, legacy[MOST_DEVICES];
static _Thread_local CUstream per_thread[MOST_DEVICES];
static uint64_t now;

static CUstream create(bool is_blocking) {
    CUstream stream = malloc(sizeof *stream);
    *stream = (struct CUstream_st){streams, current_context(), is_blocking};
    return streams = stream;
}

static CUstream resolve(CUstream handle) {
    int device = current_context()->device;
    if (!legacy[device]) legacy[device] = create(false);
    if (!handle || handle == CU_STREAM_LEGACY) return legacy[device];
    if (handle == CU_STREAM_PER_THREAD)
        return per_thread[device] ? per_thread[device] : (per_thread[device] = create(true));
    for (CUstream stream = streams; stream; stream = stream->next)
        if (stream == handle && !stream->is_destroyed && stream->context == current_context())
            return stream;
    misuse(CUDA_ERROR_INVALID_HANDLE, "%p is not a stream of this context", (void *)handle);
    return NULL;
}

#define RESOLVE(stream, handle)                                                                    \
    CUstream stream = resolve(handle);                                                             \
    if (!stream) return CUDA_ERROR_INVALID_HANDLE

static void append(CUstream stream, Task task) {
    Task *added = malloc(sizeof *added);
    *added = task;
    added->moment = ++now;
    if (stream->first)
        stream->last->next = added;
    else
        stream->first = added;
    stream->last = added;
}

static void take_turn(CUstream stream) {
    CUstream shared = legacy[stream->context->device];
    for (CUstream other = streams; other; other = other->next) {
        bool waits = stream == shared ? other->is_blocking && other->context == stream->context
                                      : stream->is_blocking && other == shared;
        if (waits && other->first) append(stream, (Task){.awaited = {other, now}});
    }
}

static void run_until(Mark mark) {
    CUstream stream = mark.stream;
    while (stream && stream->first && stream->first->moment <= mark.moment) {
        Task *task = stream->first;
        CUcontext context = stream->context;
        if (!task->work)
            run_until(task->awaited);
        else if (!context->fault)
            context->fault = task->work(context, task->state);
        stream->first = task->next;
        free(task->state);
        free(task);
    }
}

CUresult enqueue(CUstream handle, Work *work, void *state) {
    CUstream stream = resolve(handle);
    if (!stream) {
        free(state);
        return CUDA_ERROR_INVALID_HANDLE;
    }
    take_turn(stream);
    append(stream, (Task){.work = work, .state = state});
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER(CONTEXT);
    *stream = create(!(flags & CU_STREAM_NON_BLOCKING));
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream handle) {
    ENTER(CONTEXT);
    RESOLVE(stream, handle);
    stream->is_destroyed = true;
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream handle) {
    ENTER(CONTEXT);
    RESOLVE(stream, handle);
    return stream->first ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream handle) {
    ENTER(CONTEXT);
    RESOLVE(stream, handle);
    count("waits", 1);
    run_until((Mark){stream, now});
    return stream->context->fault;
}

/* The stream with the latest work goes first, which is the order least likely to be right by luck.
 */
CUresult cuCtxSynchronize(void) {
    ENTER(CONTEXT);
    count("waits", 1);
    for (;;) {
        CUstream latest = NULL;
        for (CUstream stream = streams; stream; stream = stream->next)
            if (stream->context == current_context() && stream->first &&
                (!latest || stream->last->moment > latest->last->moment))
                latest = stream;
        if (!latest) return current_context()->fault;
        run_until((Mark){latest, now});
    }
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER(CONTEXT);
    (void)flags;
    *event = malloc(sizeof **event);
    **event = (struct CUevent_st){current_context()};
    count("events", 1);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    ENTER(CONTEXT);
    free(event);
    count("events", -1);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
    ENTER(CONTEXT);
    RESOLVE(stream, handle);
    if (event->context != stream->context)
        return misuse(CUDA_ERROR_INVALID_HANDLE, "the event is of another context");
    take_turn(stream);
    event->mark = (Mark){stream, now};
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
    ENTER(CONTEXT);
    RESOLVE(stream, handle);
    if (flags) return misuse(CUDA_ERROR_INVALID_VALUE, "cuStreamWaitEvent with flags");
    append(stream, (Task){.awaited = event->mark});
    return CUDA_SUCCESS;
}
