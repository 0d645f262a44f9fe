// A pool of threads that share out numbered jobs. Each thread starts on a run of its own, so that
// it reads memory in order, and then takes what others have left. A round ends when its jobs are
// done, whoever did them: nobody waits for a thread that holds no job.
//
// Threads form groups, and mostly look and count within their own. So what a round costs a thread
// does not grow with the pool.
#pragma once
#include <stdatomic.h>

#define MAX_THREADS 1024
#define GROUP_THREADS 8
// A thread stops looking for jobs after so many groups that had none.
#define EMPTY_GROUPS 2
#define LINE_BYTES 64
#ifndef SPIN_NS
// Long enough to span the sampling between two steps.
#define SPIN_NS 500000
#endif
// The caller waits longer than this only for a long job, or for a thread that has lost its core.
#define CALLER_SPIN_NS 100000

typedef void Job(const void *task, int index);
typedef struct Pool Pool;

// A counter in its low bits, and above them the number of the round that it counts for.
typedef _Atomic uint64_t Tally;
#define ROUND (1ull << 24)

typedef struct {
  _Alignas(2 * LINE_BYTES) Tally taken;
  Pool *pool;
  Thread thread;
  // Empty where it may run anywhere.
  CpuSet cpus;
} Worker;

typedef struct {
  _Alignas(2 * LINE_BYTES) Tally done;
  // The last round in which all jobs of its runs were seen to be taken.
  _Alignas(2 * LINE_BYTES) Tally drained;
} ThreadGroup;

// Where threads sleep until a tally changes.
typedef struct {
  _Alignas(2 * LINE_BYTES) atomic_int sleepers;
  Mutex mutex;
  Condition changed;
} Waiters;

struct Pool {
  _Alignas(2 * LINE_BYTES) Tally jobs;
  // Read only by a thread that has taken a job, so that the round cannot end meanwhile.
  Job *job;
  const void *task;
  // How many take part in rounds.
  atomic_int threads;
  int started, spin_ns;
  atomic_bool stopping;
  _Alignas(2 * LINE_BYTES) Tally done;
  _Alignas(2 * LINE_BYTES) Tally resizes;
  Waiters for_jobs, for_done, for_resize;
  ThreadGroup groups[MAX_THREADS / GROUP_THREADS];
  // The caller is the first.
  Worker workers[MAX_THREADS];
};

typedef struct {
  uint64_t start, count;
  int threads;
} Round;

static void sleep_while(Waiters *waiters, Tally *tally, uint64_t seen) {
  lock(&waiters->mutex);
  waiters->sleepers++;
  while (*tally == seen) sleep_on(&waiters->changed, &waiters->mutex);
  waiters->sleepers--;
  unlock(&waiters->mutex);
}

static void wake(Waiters *waiters) {
  if (!waiters->sleepers) return;
  // Whoever has counted itself in is asleep once this is had.
  lock(&waiters->mutex);
  unlock(&waiters->mutex);
  wake_all(&waiters->changed);
}

// A worker offers its core as it spins, since a thread that holds a job may be waiting for it. The
// caller does not: a busy neighbour would keep the core, and no round can start without the caller.
static void await_change(Waiters *waiters, Tally *tally, uint64_t seen, int spin_ns, bool yields) {
  int64_t deadline_ns = 0;
  for (int spins = 1; *tally == seen; spins++) {
    relax();
    if (spins % 256) continue;
    if (!deadline_ns) deadline_ns = now_ns() + spin_ns;
    if (now_ns() >= deadline_ns) return sleep_while(waiters, tally, seen);
    if (yields) yield_core();
  }
}

// Where a thread's run starts.
static int first_job(Round round, int owner) {
  return owner < round.threads ? round.count * owner / round.threads : round.count;
}

// Adds to a tally, which starts each round at zero. Gives what it held, or -1 if that was `limit`
// already. A thread that comes late to a round finds every tally full.
static int add_below(Tally *tally, Round round, int amount, int limit) {
  for (uint64_t seen = *tally;;) {
    uint64_t held = (int64_t)(seen - round.start) < 0 ? 0 : seen - round.start;
    if (held >= (uint64_t)limit) return -1;
    if (atomic_compare_exchange_weak(tally, &seen, round.start + held + amount)) return held;
  }
}

// Does all that is left in a group's runs, starting with the thread's own place. Tells if any was.
static bool drain_group(Pool *pool, Round round, int index, int self) {
  ThreadGroup *group = &pool->groups[index];
  int base = index * GROUP_THREADS, done = 0;
  for (int i = 0; i < GROUP_THREADS && (!i || group->drained != round.start); i++) {
    int owner = base + (self + i) % GROUP_THREADS;
    int first = first_job(round, owner), count = first_job(round, owner + 1) - first;
    Tally *taken = &pool->workers[owner].taken;
    for (int at; count && (at = add_below(taken, round, 1, count)) >= 0; done++) {
      pool->job(pool->task, first + at);
    }
  }
  int finished = done;
  if (round.threads > GROUP_THREADS) {
    if (group->drained != round.start) group->drained = round.start;
    int all = first_job(round, base + GROUP_THREADS) - first_job(round, base);
    finished = done && add_below(&group->done, round, done, all) + done == all ? all : 0;
  }
  if (finished && (pool->done += finished) == round.start + round.count) wake(&pool->for_done);
  return done;
}

// Only the caller looks everywhere, which it must: all of a group's threads may be asleep.
static void do_jobs(Pool *pool, Round round, int self) {
  int groups = (round.threads + GROUP_THREADS - 1) / GROUP_THREADS;
  drain_group(pool, round, self / GROUP_THREADS, self);
  for (int i = 1, empty = 0; i < groups; i++) {
    if (self ? empty == EMPTY_GROUPS : pool->done == round.start + round.count) return;
    // The threads of a group fan out over different others.
    int other =
        (self / GROUP_THREADS + 1 + (i - 1 + self % GROUP_THREADS * EMPTY_GROUPS) % (groups - 1)) %
        groups;
    empty += pool->groups[other].drained == round.start || !drain_group(pool, round, other, self);
  }
}

static THREAD_RESULT work(void *argument) {
  Worker *worker = argument;
  Pool *pool = worker->pool;
  int self = worker - pool->workers;
  bind_thread(&worker->cpus);
  for (;;) {
    uint64_t resizes = pool->resizes, jobs = pool->jobs;
    Round round = {jobs - jobs % ROUND, jobs % ROUND, pool->threads};
    if (pool->stopping) return 0;
    if (self >= round.threads) {
      sleep_while(&pool->for_resize, &pool->resizes, resizes);
      continue;
    }
    // If the round is still the same, so is its count of threads.
    if (pool->jobs == jobs) do_jobs(pool, round, self);
    await_change(&pool->for_jobs, &pool->jobs, jobs, pool->spin_ns, true);
  }
}

static uint64_t next_round(Pool *pool) { return (pool->jobs / ROUND + 1) * ROUND; }

// Calls `job` with each index below `count`, and returns when all are done.
static void in_parallel(Pool *pool, int count, Job *job, const void *task) {
  if (count == 1 || pool->threads == 1) {
    for (int index = 0; index < count; index++) job(task, index);
    return;
  }
  Round round = {next_round(pool), count, pool->threads};
  pool->job = job;
  pool->task = task;
  pool->done = round.start;
  pool->jobs = round.start + count;
  wake(&pool->for_jobs);
  do_jobs(pool, round, 0);
  int spin_ns = pool->spin_ns < CALLER_SPIN_NS ? pool->spin_ns : CALLER_SPIN_NS;
  for (uint64_t done; (done = pool->done) != round.start + count;) {
    await_change(&pool->for_done, &pool->done, done, spin_ns, false);
  }
}

// Later rounds take only the first so many of the threads that were started. The others sleep.
EXPORT void use_threads(Pool *pool, int threads) {
  if (threads == pool->threads) return;
  pool->jobs = next_round(pool);
  pool->threads = threads;
  pool->resizes++;
  wake(&pool->for_resize);
}

EXPORT void stop_pool(Pool *pool) {
  pool->stopping = true;
  pool->jobs = next_round(pool);
  pool->resizes++;
  wake(&pool->for_jobs);
  wake(&pool->for_resize);
  for (int i = 1; i < pool->started; i++) join_thread(pool->workers[i].thread);
  release_memory(pool, sizeof(Pool));
}

// `cpus` may be null, or has a set for each thread. Gives null where the system refuses that many.
EXPORT Pool *start_placed_pool(int threads, const CpuSet *cpus, bool spins_briefly) {
  Pool *pool = reserve_memory(sizeof(Pool));
  if (!pool) return 0;
  pool->for_jobs.mutex = pool->for_done.mutex = pool->for_resize.mutex = (Mutex)MUTEX_INITIALIZER;
  pool->for_jobs.changed = pool->for_done.changed = pool->for_resize.changed =
      (Condition)CONDITION_INITIALIZER;
  pool->threads = threads;
  pool->spin_ns = spins_briefly ? 10000 : SPIN_NS;
  for (pool->started = 1; pool->started < threads; pool->started++) {
    Worker *worker = &pool->workers[pool->started];
    worker->pool = pool;
    if (cpus) worker->cpus = cpus[pool->started];
    if (!start_thread(&worker->thread, work, worker)) return stop_pool(pool), (Pool *)0;
  }
  return pool;
}

EXPORT Pool *start_pool(int threads) { return start_placed_pool(threads, 0, false); }
