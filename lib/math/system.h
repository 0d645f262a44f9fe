// Threads, time and memory, as each operating system spells them.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A bit for each CPU, or for each memory node.
typedef struct {
  uint64_t bits[16];
} CpuSet;

#ifdef _WIN32
#include <windows.h>

#define EXPORT __declspec(dllexport)
#define THREAD_RESULT DWORD WINAPI
typedef HANDLE Thread;
typedef SRWLOCK Mutex;
typedef CONDITION_VARIABLE Condition;
#define MUTEX_INITIALIZER SRWLOCK_INIT
#define CONDITION_INITIALIZER CONDITION_VARIABLE_INIT
#define start_thread(thread, body, argument) (*(thread) = CreateThread(0, 0, body, argument, 0, 0))
#define join_thread(thread) (WaitForSingleObject(thread, INFINITE), CloseHandle(thread))
#define lock AcquireSRWLockExclusive
#define unlock ReleaseSRWLockExclusive
#define sleep_on(condition, mutex) SleepConditionVariableSRW(condition, mutex, INFINITE, 0)
#define wake_all WakeAllConditionVariable
#define yield_core SwitchToThread

static int64_t now_ns(void) {
  LARGE_INTEGER ticks, ticks_per_s;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&ticks_per_s);
  return 1e9 * ticks.QuadPart / ticks_per_s.QuadPart;
}

EXPORT void *reserve_memory(size_t bytes) {
  return VirtualAlloc(0, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

EXPORT void release_memory(void *memory, size_t bytes) {
  (void)bytes;
  VirtualFree(memory, 0, MEM_RELEASE);
}

EXPORT void discard_memory(void *memory, size_t bytes) {
  VirtualFree(memory, bytes, MEM_DECOMMIT);
  VirtualAlloc(memory, bytes, MEM_COMMIT, PAGE_READWRITE);
}

#else
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define THREAD_RESULT void *
typedef pthread_t Thread;
typedef pthread_mutex_t Mutex;
typedef pthread_cond_t Condition;
#define MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#define CONDITION_INITIALIZER PTHREAD_COND_INITIALIZER
#define start_thread(thread, body, argument) !pthread_create(thread, 0, body, argument)
#define join_thread(thread) pthread_join(thread, 0)
#define lock pthread_mutex_lock
#define unlock pthread_mutex_unlock
#define sleep_on pthread_cond_wait
#define wake_all pthread_cond_broadcast
#define yield_core sched_yield

static int64_t now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000ll + time.tv_nsec;
}

// Zeroed memory that takes no room until it is written, or null.
EXPORT void *reserve_memory(size_t bytes) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void *memory = mmap(0, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED) return 0;
#ifdef MADV_HUGEPAGE
  // A step walks all weights, and with small pages it would wait on address translation.
  madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

EXPORT void release_memory(void *memory, size_t bytes) { munmap(memory, bytes); }

// Gives the whole pages among these bytes back to the system. They stay reserved.
EXPORT void discard_memory(void *memory, size_t bytes) {
  uintptr_t page = sysconf(_SC_PAGESIZE), end = ((uintptr_t)memory + bytes) / page * page;
  uintptr_t start = ((uintptr_t)memory + page - 1) / page * page;
#ifdef __APPLE__
  if (start < end) madvise((void *)start, end - start, MADV_FREE);
#else
  if (start < end) madvise((void *)start, end - start, MADV_DONTNEED);
#endif
}
#endif

// Both are advice: the system refuses an empty set, and a sandbox may refuse any.
#ifdef __linux__
#include <sys/syscall.h>

static inline void bind_thread(const CpuSet *cpus) {
  syscall(SYS_sched_setaffinity, 0, sizeof *cpus, cpus);
}

// Pages that are not yet written will come from these nodes in turn, or else from the one.
EXPORT void place_memory(void *memory, size_t bytes, const CpuSet *nodes, bool interleaves) {
  enum { PREFERRED = 1, INTERLEAVE = 3 };
  syscall(SYS_mbind, memory, bytes, interleaves ? INTERLEAVE : PREFERRED, nodes, 8 * sizeof *nodes,
          0);
}
#else
static inline void bind_thread(const CpuSet *cpus) { (void)cpus; }

EXPORT void place_memory(void *memory, size_t bytes, const CpuSet *nodes, bool interleaves) {
  (void)memory, (void)bytes, (void)nodes, (void)interleaves;
}
#endif

#ifdef __x86_64__
#define relax() __builtin_ia32_pause()
#else
#define relax() __asm__ volatile("yield")
#endif
