// A pool of threads that share out numbered jobs. Each thread starts on a run of its own, so that
// it reads memory in order, and then takes what others have left. A round ends when its jobs are
// done, whoever did them: nobody waits for a thread that holds no job.
#include <stdatomic.h>

#define MAX_THREADS 1024
#define LINE_BYTES 64
#ifndef SPIN_NS
// Long enough to span the sampling between two steps.
#define SPIN_NS 500000
#endif

typedef void Job(const void *task, int index);
typedef struct Pool Pool;

// A counter in its low half, and in its high half the number of the round that it counts for.
typedef _Atomic uint64_t Tally;

typedef struct {
  _Alignas(2 * LINE_BYTES) Tally taken;
  Pool *pool;
  Thread thread;
} Worker;

struct Pool {
  _Alignas(2 * LINE_BYTES) Tally jobs;
  // Read only by a thread that has taken a job, so that the round cannot end meanwhile.
  Job *job;
  const void *task;
  int threads;
  atomic_bool stopping;
  _Alignas(2 * LINE_BYTES) Tally done;
  _Alignas(2 * LINE_BYTES) atomic_int sleepers;
  Mutex mutex;
  Condition changed;
  // The caller is the first.
  Worker workers[MAX_THREADS];
};

// Spins briefly and then sleeps, until the tally is no longer `seen`. Gives its new value.
static uint64_t await_change(Pool *pool, Tally *tally, uint64_t seen) {
  int64_t deadline_ns = 0;
  for (int spins = 1; *tally == seen; spins++) {
    relax();
    if (spins % 256) continue;
    if (!deadline_ns) deadline_ns = now_ns() + SPIN_NS;
    if (now_ns() < deadline_ns) continue;
    lock(&pool->mutex);
    pool->sleepers++;
    while (*tally == seen) sleep_on(&pool->changed, &pool->mutex);
    pool->sleepers--;
    unlock(&pool->mutex);
  }
  return *tally;
}

static void wake_sleepers(Pool *pool) {
  if (!pool->sleepers) return;
  lock(&pool->mutex);
  wake_all(&pool->changed);
  unlock(&pool->mutex);
}

// The next job of a worker's run, or -1. A thread that comes late to a round finds none.
static int take_job(Pool *pool, int owner, uint64_t jobs) {
  uint64_t round = jobs >> 32 << 32, count = (uint32_t)jobs;
  int first = count * owner / pool->threads, end = count * (owner + 1) / pool->threads;
  Tally *tally = &pool->workers[owner].taken;
  for (uint64_t seen = *tally;;) {
    uint64_t taken = (int64_t)(seen - round) < 0 ? 0 : seen - round;
    if (taken >= (uint64_t)(end - first)) return -1;
    if (atomic_compare_exchange_weak(tally, &seen, round + taken + 1)) return first + taken;
  }
}

static void do_jobs(Pool *pool, int self, uint64_t jobs) {
  int done = 0;
  for (int i = 0; i < pool->threads; i++) {
    int owner = (self + i) % pool->threads;
    for (int index; (index = take_job(pool, owner, jobs)) >= 0; done++)
      pool->job(pool->task, index);
  }
  if (done && (pool->done += done) == jobs && self) wake_sleepers(pool);
}

static THREAD_RESULT work(void *argument) {
  Worker *worker = argument;
  Pool *pool = worker->pool;
  for (uint64_t jobs = 0; jobs = await_change(pool, &pool->jobs, jobs), !pool->stopping;) {
    do_jobs(pool, worker - pool->workers, jobs);
  }
  return 0;
}

// Calls `job` with each index below `count`, and returns when all are done.
static void in_parallel(Pool *pool, int count, Job *job, const void *task) {
  if (count == 1 || pool->threads == 1) {
    for (int index = 0; index < count; index++) job(task, index);
    return;
  }
  uint64_t round = ((pool->jobs >> 32) + 1) << 32, jobs = round + count;
  pool->job = job;
  pool->task = task;
  pool->done = round;
  pool->jobs = jobs;
  wake_sleepers(pool);
  do_jobs(pool, 0, jobs);
  for (uint64_t done = pool->done; done != jobs;) done = await_change(pool, &pool->done, done);
}

EXPORT void stop_pool(Pool *pool) {
  pool->stopping = true;
  pool->jobs += 1ull << 32;
  wake_sleepers(pool);
  for (int i = 1; i < pool->threads; i++) join_thread(pool->workers[i].thread);
  release_memory(pool, sizeof(Pool));
}

// Gives null where the system refuses that many threads.
EXPORT Pool *start_pool(int threads) {
  Pool *pool = reserve_memory(sizeof(Pool));
  if (!pool) return 0;
  pool->mutex = (Mutex)MUTEX_INITIALIZER;
  pool->changed = (Condition)CONDITION_INITIALIZER;
  for (pool->threads = 1; pool->threads < threads; pool->threads++) {
    Worker *worker = &pool->workers[pool->threads];
    worker->pool = pool;
    if (!start_thread(&worker->thread, work, worker)) return stop_pool(pool), (Pool *)0;
  }
  return pool;
}
