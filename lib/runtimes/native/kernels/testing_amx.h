// The AMX instructions that amx.c uses, in plain C, for tests on a CPU that has only AVX-512.
// Like the CPU, they stop the program when the registers have not been configured.
#include <immintrin.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define __AMX_INT8__ 1
#define syscall(...) 0

static _Thread_local struct {
  uint8_t palette, reserved[15];
  uint16_t row_bytes[16];
  uint8_t rows[16];
} shapes_in_use;
static _Thread_local uint8_t registers[8][16][64];

// For tests, to see that the instructions were reached.
__attribute__((visibility("default"))) _Atomic int64_t emulated_products;

static int rows_of(int tile) {
  if (shapes_in_use.palette != 1 || !shapes_in_use.rows[tile]) abort();
  return shapes_in_use.rows[tile];
}

static void emulate_product(int to, int a, int b, int b_is_signed) {
  int depth = shapes_in_use.row_bytes[a], bytes = shapes_in_use.row_bytes[to];
  if (rows_of(to) != rows_of(a) || 4 * rows_of(b) != depth) abort();
  for (int m = 0; m < rows_of(to); m++) {
    for (int n = 0; n < bytes; n += 4) {
      int32_t sum;
      memcpy(&sum, &registers[to][m][n], 4);
      for (int k = 0; k < depth; k++) {
        uint8_t weight = registers[b][k / 4][n + k % 4];
        sum += (int8_t)registers[a][m][k] * (b_is_signed ? (int8_t)weight : weight);
      }
      memcpy(&registers[to][m][n], &sum, 4);
    }
  }
  emulated_products++;
}

#undef _tile_loadd
#undef _tile_stored
#undef _tile_zero
#undef _tile_dpbsud
#undef _tile_dpbssd
#define _tile_loadconfig(from) memcpy(&shapes_in_use, from, sizeof shapes_in_use)
#define _tile_release() memset(&shapes_in_use, 0, sizeof shapes_in_use)
#define _tile_zero(tile) memset(registers[tile], 0, 64 * rows_of(tile))
#define _tile_loadd(tile, from, stride)                                                            \
  for (int row = 0; row < rows_of(tile); row++)                                                    \
  memcpy(registers[tile][row], (const char *)(from) + row * (stride), shapes_in_use.row_bytes[tile])
#define _tile_stored(tile, to, stride)                                                             \
  for (int row = 0; row < rows_of(tile); row++)                                                    \
  memcpy((char *)(to) + row * (stride), registers[tile][row], shapes_in_use.row_bytes[tile])
#define _tile_dpbsud(to, a, b) emulate_product(to, a, b, 0)
#define _tile_dpbssd(to, a, b) emulate_product(to, a, b, 1)
