/* Borrows the threads of another library's OpenMP. They spin for a while after each of its
 * regions, so beside them, workers of our own would get only part of a core. */
#ifndef OW_RUNTIME_TEAM_H
#define OW_RUNTIME_TEAM_H

/* The type of GOMP_parallel(), which GCC's, LLVM's and Intel's OpenMP all export. */
typedef void TeamStarter(void (*member)(void *), void *state, unsigned threads, unsigned flags);

/* threads.c: calls `work` on this thread, inside one region of that many threads. Meanwhile the
 * others are its only workers. */
void work_with_team(TeamStarter *start, int threads, void (*work)(void *), void *state);

#endif
