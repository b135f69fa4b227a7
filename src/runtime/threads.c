/* The worker threads, which all callers share.
 *
 * A caller posts its job on a board and starts on it at once. Workers join as they get a core, and
 * the caller takes the shares of those that do not. So it waits only for work that has begun, and a
 * worker that is kept from its core, or was never started, costs no more than its absence. */
#include "runtime/threads.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/status.h"
#include "runtime/team.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_JOBS = 256, SPARE_ADDRESSES = 64 << 20 };

/* An idle worker spins across the gap between two kernels. Then, until it goes to sleep, it offers
 * its core to others, so that it is seldom preempted while it holds a share. */
static const double spin_seconds = 20e-6, yield_seconds = 2e-3;
/* A caller that has waited this long sleeps, which frees its core for the worker that it awaits. */
static const double wait_seconds = 50e-6;

/* A job's state is these flags, plus the number of workers inside. */
enum { TAKEN = 1 << 30, OPEN = 1 << 29, AWAITED = 1 << 28, INSIDE = AWAITED - 1 };

typedef struct Job {
    _Alignas(CACHE_LINE) atomic_int state; /* 0 if this place on the board is free */
    int threads;
    const Launch *launch;
    Share *shares;
    uint64_t float_mode;
} Job;

typedef struct Pool {
    Job board[MOST_JOBS];
    _Alignas(CACHE_LINE) atomic_int postings; /* counts jobs; idle workers watch it */
    atomic_int board_length;                  /* the places that have ever been used */
    _Alignas(CACHE_LINE) atomic_int workers, sleepers, last_number;
    atomic_int wanted; /* workers, by all open jobs together */
    atomic_bool is_growing, is_closed;
    double next_growth; /* the time before which no worker is started */
} Pool;

static Pool own_pool;
static _Thread_local Pool *borrowed_pool; /* if not NULL, this thread posts its jobs there */

/* ---- What the system and the processor provide ---- */

/* For at most so long, unless that is NULL. */
static void sleep_while(atomic_int *word, int value, const struct timespec *limit) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, limit, NULL, 0);
}

static void wake(atomic_int *word, int count) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, count, NULL, NULL, 0);
}

static void relax(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Rounding, and the flushing of subnormals. Workers take the caller's, or a result would depend on
 * which thread computed it. */
static uint64_t float_mode(void) {
    uint64_t mode = 0;
#ifdef __x86_64__
    mode = __builtin_ia32_stmxcsr();
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
#endif
    return mode;
}

static void set_float_mode(uint64_t mode) {
    if (mode == float_mode()) return;
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr((unsigned)mode);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
#endif
}

/* Whether the word changes before the deadline. */
static bool spin_while(atomic_int *word, int value, double deadline) {
    do {
        for (int i = 0; i < 16; i++, relax())
            if (*word != value) return true;
    } while (clock_seconds() < deadline);
    return false;
}

/* ---- A worker ---- */

/* Whether it got any of the work. */
static bool help_with(Job *job, int number) {
    int state = job->state;
    do {
        if (!(state & OPEN)) return false;
    } while (!atomic_compare_exchange_weak(&job->state, &state, state + 1));
    set_float_mode(job->float_mode);
    bool has_helped = join_shares(job->launch, job->shares, job->threads, number);
    if (--job->state == (TAKEN | AWAITED)) wake(&job->state, 1);
    return has_helped;
}

static void await_posting(Pool *pool, int seen, double idle_since) {
    if (spin_while(&pool->postings, seen, idle_since + spin_seconds)) return;
    while (clock_seconds() < idle_since + yield_seconds) {
        sched_yield();
        if (pool->postings != seen) return;
    }
    pool->sleepers++;
    sleep_while(&pool->postings, seen, NULL);
    pool->sleepers--;
}

static void *serve(void *state) {
    Pool *pool = state;
    int number = atomic_fetch_add(&pool->last_number, 1) + 1; /* the share that it prefers */
    for (double idle_since = clock_seconds();;) {
        int seen = pool->postings;
        if (pool->is_closed) return NULL;
        for (int i = 0; i < pool->board_length; i++)
            if (help_with(&pool->board[i], number)) idle_since = clock_seconds();
        await_posting(pool, seen, idle_since);
    }
}

/* ---- Starting workers ---- */

/* Signals to the process are for the program's own threads. Returns the mask from before. */
static sigset_t block_signals(void) {
    static const int about_a_thread[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGPROF};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (int i = 0; i < COUNT_OF(about_a_thread); i++) sigdelset(&blocked, about_a_thread[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    return before;
}

/* It may run wherever the process may, even if the thread that starts it is pinned. */
static bool start_worker(void) {
    pthread_t thread;
    cpu_set_t allowed;
    sigset_t own = block_signals();
    bool is_started = pthread_create(&thread, NULL, serve, &own_pool) == 0;
    pthread_sigmask(SIG_SETMASK, &own, NULL);
    if (is_started && find_processors(&allowed))
        pthread_setaffinity_np(thread, sizeof allowed, &allowed);
    return is_started;
}

/* Under a limit on address space, stacks must not take the last of it. So some is held meanwhile.
 */
static void grow_pool(int count) {
    Pool *pool = &own_pool;
    if (atomic_exchange(&pool->is_growing, true)) return;
    if (clock_seconds() >= pool->next_growth) {
        void *spare = mmap(NULL, SPARE_ADDRESSES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        while (spare != MAP_FAILED && pool->workers < count && start_worker()) pool->workers++;
        if (spare != MAP_FAILED) munmap(spare, SPARE_ADDRESSES);
        if (pool->workers < count) pool->next_growth = clock_seconds() + 1;
    }
    pool->is_growing = false;
}

static void forget_workers(void) {
    own_pool = (Pool){0};
}

/* The child of a fork has none of the parent's threads. */
__attribute__((constructor)) static void start_anew_after_fork(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

/* ---- A caller ---- */

/* NULL if the board is full. */
static Job *take_place(Pool *pool) {
    for (int i = 0; i < MOST_JOBS; i++) {
        if (!atomic_compare_exchange_strong(&pool->board[i].state, &(int){0}, TAKEN)) continue;
        for (int length = pool->board_length; length <= i;)
            if (atomic_compare_exchange_weak(&pool->board_length, &length, i + 1)) break;
        return &pool->board[i];
    }
    return NULL;
}

static void post(Pool *pool, Job *job) {
    int helpers = job->threads - 1, wanted = atomic_fetch_add(&pool->wanted, helpers) + helpers;
    job->state = TAKEN | OPEN;
    pool->postings++;
    int asleep = pool->sleepers, missing = wanted - (pool->workers - asleep);
    if (asleep && missing > 0) wake(&pool->postings, missing < helpers ? missing : helpers);
}

/* Only the caller hears of an interruption, so it polls for the workers that it awaits. */
static void finish(Pool *pool, Job *job) {
    static const struct timespec between_polls = {.tv_nsec = 20000000};
    Watch *watch = job->launch->watch;
    pool->wanted -= job->threads - 1;
    int state = atomic_fetch_sub(&job->state, OPEN) - OPEN;
    double deadline = state & INSIDE ? clock_seconds() + wait_seconds : 0;
    while ((state & INSIDE) && spin_while(&job->state, state, deadline)) state = job->state;
    if (state & INSIDE) job->state |= AWAITED;
    for (state = job->state; state & INSIDE; state = job->state) {
        sleep_while(&job->state, state, watch ? &between_polls : NULL);
        if (watch) watch->poll(watch);
    }
    job->state = 0;
}

void parallel_for(const Launch *launch, int threads) {
    Pool *pool = threads > 1 && borrowed_pool ? borrowed_pool : &own_pool;
    if (pool == &own_pool && pool->workers < threads - 1) grow_pool(threads - 1);
    if (pool->workers < threads - 1) threads = pool->workers + 1;
    Job *job = threads > 1 ? take_place(pool) : NULL;
    if (!job) {
        if (!launch->is_reversed)
            launch->function(launch->arguments, 0, launch->task_count, launch->scratch);
        for (int piece = SHARE_PIECES - 1; launch->is_reversed && piece >= 0; piece--)
            run_pieces(launch, 1, piece, 1, 0);
        return;
    }
    Share shares[threads];
    open_shares(shares, threads);
    job->threads = threads;
    job->launch = launch;
    job->shares = shares;
    job->float_mode = float_mode();
    post(pool, job);
    work_from(launch, shares, threads, 0);
    finish(pool, job);
}

/* ---- Another library's threads ---- */

typedef struct Team {
    Pool pool;
    pthread_t caller;
    void (*work)(void *);
    void *state;
} Team;

static void take_part(void *state) {
    Team *team = state;
    if (!pthread_equal(pthread_self(), team->caller)) {
        uint64_t own_mode = float_mode();
        serve(&team->pool);
        set_float_mode(own_mode);
        return;
    }
    Pool *before = borrowed_pool;
    borrowed_pool = &team->pool;
    team->work(team->state);
    borrowed_pool = before;
    team->pool.is_closed = true;
    team->pool.postings++;
    if (team->pool.sleepers) wake(&team->pool.postings, INT_MAX);
}

void work_with_team(TeamStarter *start, int threads, void (*work)(void *), void *state) {
    Team team = {{.workers = threads - 1}, pthread_self(), work, state};
    if (threads > 1)
        start(take_part, &team, (unsigned)threads, 0);
    else
        take_part(&team);
}
