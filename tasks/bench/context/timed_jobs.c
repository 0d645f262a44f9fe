// The engine's kernels, with each round's jobs done one after another by the caller, and timed.
#include "../../../lib/math/system.h"
#include "../../../lib/math/pool.c"

static void time_jobs(Pool *pool, int count, Job *job, const void *task);
#define in_parallel time_jobs
#include "../../../lib/runtimes/native/kernels/engine.c"

// This thread's own time, which other programs on its core do not stretch.
EXPORT double cpu_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return 1e9 * time.tv_sec + time.tv_nsec;
}

// For each round: its count of jobs, and the nanoseconds of each.
static int32_t *record;
static int recorded, room;
static bool only_caches;

static void time_jobs(Pool *pool, int count, Job *job, const void *task) {
  (void)pool;
  if (only_caches && job != cache_tokens) return;
  bool records = recorded + count < room;
  if (records) record[recorded++] = count;
  double start_ns = cpu_ns();
  for (int index = 0; index < count; index++) {
    job(task, index);
    double end_ns = cpu_ns();
    if (records) record[recorded++] = end_ns - start_ns;
    start_ns = end_ns;
  }
}

// Gives how many numbers were written to the last buffer.
EXPORT int record_jobs(int32_t *buffer, int length) {
  int count = recorded;
  record = buffer, room = length, recorded = 0;
  return count;
}

// A long context is then filled with no arithmetic.
EXPORT void fill_cache_only(bool only) { only_caches = only; }
