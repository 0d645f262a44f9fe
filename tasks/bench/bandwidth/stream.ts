/**
 * The oracle for the profile: threads that each sum their own part of a buffer.
 * Takes threads and MiB, and prints the median GB/s of its passes.
 */
export const STREAM_SOURCE = String.raw`
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PASSES = 9, READS_PER_PASS = 2 };
static uint64_t *words;
static size_t words_each;
static volatile uint64_t sink;

static void *read_part(void *index) {
  for (int read = 0; read < READS_PER_PASS; read++) {
    const uint64_t *part = words + (size_t)index * words_each;
    uint64_t sum = 0;
    for (size_t i = 0; i < words_each; i++) sum += part[i];
    sink = sum;
    /* Or the compiler would keep the first sum. */
    __asm__ volatile("" ::: "memory");
  }
  return NULL;
}

static double now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

static int ascending(const void *a, const void *b) {
  return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

int main(int count, char **args) {
  size_t threads = atoi(args[1]), bytes = (size_t)atoi(args[2]) << 20;
  pthread_t ids[threads];
  double rates[PASSES];
  if (!(words = aligned_alloc(64, bytes))) return 1;
  memset(words, 1, bytes);
  words_each = bytes / 8 / threads;
  for (int pass = 0; pass < PASSES; pass++) {
    double start_ns = now_ns();
    for (size_t i = 0; i < threads; i++) pthread_create(ids + i, NULL, read_part, (void *)i);
    for (size_t i = 0; i < threads; i++) pthread_join(ids[i], NULL);
    rates[pass] = READS_PER_PASS * bytes / (now_ns() - start_ns);
  }
  qsort(rates, PASSES, sizeof *rates, ascending);
  printf("%.1f\n", rates[PASSES / 2]);
}
`;
