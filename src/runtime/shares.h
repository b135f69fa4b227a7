/* How a kernel's tasks are split among threads. Standalone C holds this same text.
 *
 * Each thread has an equal share, so that its data stays in its cache from kernel to kernel. A
 * share goes out by tickets, to whoever asks first: ticket 0 is its head, and each later one a
 * piece of its tail. So a thread that is late loses its share, and a slow one the end of it. */
#ifndef OW_RUNTIME_SHARES_H
#define OW_RUNTIME_SHARES_H

#include <stdint.h>

typedef void KernelFunction(const long long *arguments, long long begin, long long end,
                            char *scratch);

/* A kernel whose loops may never end asks this now and then whether to give up. */
typedef struct Watch {
    int (*poll)(struct Watch *watch);
    int has_stopped;
} Watch;

typedef struct Launch {
    KernelFunction *function;
    const long long *arguments;
    int64_t task_count, grain; /* a run of tasks is a multiple of `grain` long */
    char *scratch;
    int64_t scratch_bytes; /* for each thread */
    int64_t work;          /* in bytes */
    int is_reversed;       /* each share goes from its last piece to its first */
    int is_uneven;         /* the data decide how long a task takes, so a share is all tail */
    Watch *watch;          /* or NULL */
} Launch;

/* It has a cache line to itself. */
typedef struct __attribute__((aligned(64))) Share {
    int next_ticket;
} Share;

enum {
    MOST_THREADS = 1024,
    BYTES_PER_THREAD = 64 << 10,
    SHARE_PIECES = 16,
    TAIL_PIECES = 4,
    BYTES_WORTH_A_TAIL = 1 << 20, /* in a share; a smaller one is all head */
    NEIGHBOURS_HELPED = 8
};

/* How many threads would pay for themselves. */
static inline int useful_threads(int64_t work, int64_t task_count) {
    int64_t count = work / BYTES_PER_THREAD < task_count ? work / BYTES_PER_THREAD : task_count;
    return count < 1 ? 1 : count < MOST_THREADS ? (int)count : MOST_THREADS;
}

static inline int64_t first_task(const Launch *launch, int threads, int piece) {
    int64_t grains = launch->task_count / launch->grain, pieces = (int64_t)threads * SHARE_PIECES;
    return (grains / pieces * piece + grains % pieces * piece / pieces) * launch->grain;
}

/* Returns the next ticket, or -1 if that would be past `last`. */
static inline int take_ticket(Share *share, int last) {
    int ticket = __atomic_load_n(&share->next_ticket, __ATOMIC_RELAXED);
    while (ticket <= last)
        if (__atomic_compare_exchange_n(&share->next_ticket, &ticket, ticket + 1, 0,
                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            return ticket;
    return -1;
}

static inline int tail_of(const Launch *launch, int threads) {
    if (launch->is_uneven) return SHARE_PIECES - 1;
    return launch->work / threads >= BYTES_WORTH_A_TAIL ? TAIL_PIECES : 0;
}

static inline void run_pieces(const Launch *launch, int threads, int first, int count, int seat) {
    int64_t begin = first_task(launch, threads, first);
    int64_t end = first_task(launch, threads, first + count);
    char *scratch = launch->scratch ? launch->scratch + seat * launch->scratch_bytes : 0;
    if (begin < end) launch->function(launch->arguments, begin, end, scratch);
}

static inline void run_ticket(const Launch *launch, int threads, int share, int ticket, int seat) {
    int head = SHARE_PIECES - tail_of(launch, threads), start = share * SHARE_PIECES;
    int first = ticket ? head + ticket - 1 : 0, count = ticket ? 1 : head;
    if (!launch->is_reversed) run_pieces(launch, threads, start + first, count, seat);
    for (int i = 0; launch->is_reversed && i < count; i++)
        run_pieces(launch, threads, start + SHARE_PIECES - 1 - first - i, 1, seat);
}

/* The part of the thread that holds ticket 0 of the share `seat`, and with it that share's scratch.
 * Seat 0 leaves no ticket untaken, so the work gets done even if no other thread comes. */
static inline void work_from(const Launch *launch, Share *shares, int threads, int seat) {
    int tail = tail_of(launch, threads);
    run_ticket(launch, threads, seat, 0, seat);
    for (int i = 0; i < threads && (seat == 0 || i <= NEIGHBOURS_HELPED); i++) {
        int share = (seat + i) % threads, ticket;
        while ((ticket = take_ticket(&shares[share], tail)) >= 0)
            run_ticket(launch, threads, share, ticket, seat);
    }
}

/* Before other threads come. Seat 0 is the caller's. */
static inline void open_shares(Share *shares, int threads) {
    for (int i = 0; i < threads; i++) shares[i].next_ticket = i == 0;
}

/* Another thread's part: it takes the first free seat from `wish` on. False if there is none. */
static inline int join_shares(const Launch *launch, Share *shares, int threads, int wish) {
    for (int i = 0; i < threads; i++) {
        int seat = (wish + i) % threads;
        if (take_ticket(&shares[seat], 0) < 0) continue;
        work_from(launch, shares, threads, seat);
        return 1;
    }
    return 0;
}

#endif
