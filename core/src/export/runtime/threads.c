/* Spreads the blocks of a kernel over threads: the caller's, or a pool of the library's own. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "runtime.h"

/* Kernels follow each other faster than a thread wakes, so a helper polls this long before it sleeps. */
enum { PATIENCE_NANOSECONDS = 300000, LOOKS_BETWEEN_CLOCKS = 64 };

static struct pool {
  /* Set while one caller has the helpers. Any other runs its blocks alone. */
  atomic_bool is_taken;
  int started;
  void (*work)(void *);
  void *data;
  atomic_bool is_open;
  atomic_uint posted;
  atomic_int working, sleeping;
  pthread_mutex_t bed;
  pthread_cond_t alarm;
} pool;

/* The child of a fork has none of the helpers, and starts its own. */
static void empty_pool(void) {
  pool = (struct pool){.bed = PTHREAD_MUTEX_INITIALIZER, .alarm = PTHREAD_COND_INITIALIZER};
}

static int cores;

__attribute__((constructor)) static void prepare_pool(void) {
  cores = (int)optask_max_int(sysconf(_SC_NPROCESSORS_ONLN), 1);
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  empty_pool();
  pthread_atfork(NULL, NULL, empty_pool);
}

int optask_cores(void) { return cores; }

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void relax(void) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

static void await_news(unsigned seen) {
  for (int64_t since = nanoseconds(); nanoseconds() - since < PATIENCE_NANOSECONDS; sched_yield())
    for (int look = 0; look < LOOKS_BETWEEN_CLOCKS; look++, relax())
      if (pool.posted != seen) return;
  pthread_mutex_lock(&pool.bed);
  pool.sleeping++;
  while (pool.posted == seen) pthread_cond_wait(&pool.alarm, &pool.bed);
  pool.sleeping--;
  pthread_mutex_unlock(&pool.bed);
}

static void *help(void *unused) {
  for (;;) {
    unsigned seen = pool.posted;
    pool.working++;
    if (pool.is_open) pool.work(pool.data);
    pool.working--;
    await_news(seen);
  }
  return unused;
}

/* One that the system refuses costs only parallelism. Signals are left to the program's own threads. */
static void start_helpers(int count) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (pthread_t helper; pool.started < count && !pthread_create(&helper, NULL, help, NULL); pool.started++)
    pthread_detach(helper);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* The caller never waits for a helper to turn up, only for one that has. */
static void with_helpers(void (*work)(void *), void *data, unsigned threads, unsigned flags) {
  (void)flags;
  if (atomic_exchange(&pool.is_taken, true)) {
    work(data);
    return;
  }
  if (pool.started < (int)threads - 1) start_helpers((int)threads - 1);
  pool.work = work;
  pool.data = data;
  pool.is_open = true;
  pool.posted++;
  if (pool.sleeping) {
    pthread_mutex_lock(&pool.bed);
    pthread_cond_broadcast(&pool.alarm);
    pthread_mutex_unlock(&pool.bed);
  }
  work(data);
  pool.is_open = false;
  for (unsigned look = 1; pool.working; look++) look % 1024 ? relax() : (void)sched_yield();
  pool.is_taken = false;
}

/* Each thread starts on its own run of blocks, so that it tends to find its data in its own cache. */
typedef struct {
  _Alignas(128) _Atomic int64_t next;
  int64_t end;
} share;

typedef struct {
  const optask_run *run;
  optask_block *kernel;
  void **arguments;
  const char *kinds;
  share *shares;
  int threads;
  atomic_int arrived;
} launch;

static void run_blocks(void *data) {
  launch *job = data;
  int thread = job->arrived++, count = (int)strlen(job->kinds);
  if (thread >= job->threads) return;
  char *tiles = job->run->tiles + thread * job->run->tile_stride;
  void *arguments[count + 1];
  for (int at = 0; at < count; at++)
    arguments[at] = job->kinds[at] == 't' ? tiles + (intptr_t)job->arguments[at] : job->arguments[at];
  for (int turn = 0; turn < job->threads; turn++) {
    share *own = &job->shares[(thread + turn) % job->threads];
    for (int64_t block; own->next < own->end && (block = own->next++) < own->end;)
      job->kernel(arguments, block);
  }
#ifdef __x86_64__
  /* Streaming stores are ordered by nothing else. */
  __builtin_ia32_sfence();
#endif
}

int optask_spread(optask_run *r, optask_block *kernel, int64_t blocks, void **arguments, const char *kinds) {
  if (blocks > INT32_MAX) return optask_refuse(r, OPTASK_INVALID, "a kernel would need too many blocks");
  /* OpenMP ends threads when a team shrinks, so all take part or none. */
  int threads = blocks > 1 ? r->threads : 1;
  share shares[threads];
  for (int thread = 0; thread < threads; thread++) {
    atomic_init(&shares[thread].next, blocks * thread / threads);
    shares[thread].end = blocks * (thread + 1) / threads;
  }
  launch job = {r, kernel, arguments, kinds, shares, threads, 0};
  if (threads == 1)
    run_blocks(&job);
  else
    (r->call->parallel ? r->call->parallel : with_helpers)(run_blocks, &job, threads, 0);
  return OPTASK_OK;
}
