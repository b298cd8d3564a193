/* Kernels that report on the threads that run them. */
#define _GNU_SOURCE
#include <fenv.h>
#include <opdock.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

typedef int (*Probe)(void);
static atomic_int seen;

static int task(int index, TVMParallelGroupEnv* group, void* probe) {
  if (index == group->num_task - 1) seen = probe ? ((Probe)probe)() : group->num_task;
  return TVMBackendParallelBarrier(index, group);
}

/* Each takes the number of tasks, and returns what the last task finds. */
#define ON_LAST_TASK(name, probe)                                                  \
  OPDOCK_EXPORT(name) {                                                            \
    int status = TVMBackendParallelLaunch(task, (void*)probe, (int)args[0].v_int64); \
    *result = opdock_int(seen);                                                    \
    return status;                                                                 \
  }

static int count_cores(void) {
  cpu_set_t own;
  return sched_getaffinity(0, sizeof own, &own) ? -1 : CPU_COUNT(&own);
}

static int fill_stack(void) {
  volatile char tile[3 << 20];
  for (long at = sizeof tile - 1; at >= 0; at -= 1024) tile[at] = 1;
  return tile[sizeof tile - 1];
}

static int is_ordinary(void) {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, NULL, &blocked);
  return fegetround() == FE_TONEAREST && !sigismember(&blocked, SIGSEGV) &&
         sched_getscheduler(0) == SCHED_OTHER;
}

ON_LAST_TASK(tasks, NULL)
ON_LAST_TASK(cores, count_cores)
ON_LAST_TASK(big_frame, fill_stack)
ON_LAST_TASK(ordinary, is_ordinary)

OPDOCK_EXPORT(round_up) { return fesetround(FE_UPWARD); }

#ifdef _OPENMP
OPDOCK_EXPORT(team) {
  long size = 0;
#pragma omp parallel num_threads(2) reduction(+ : size)
  size += 1;
  *result = opdock_int(size);
  return 0;
}
#endif
