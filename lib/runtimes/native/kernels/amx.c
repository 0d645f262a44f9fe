// A group's integer sums on Intel's AMX, for sixteen tokens or more. They are the integers that the
// vector instructions give, so a token's result does not depend on which of the two it met.
#if defined(__AMX_INT8__) && defined(__linux__) && LANES == 16
#include <sys/syscall.h>
#include <unistd.h>

#undef VECTOR_PATH
#define VECTOR_PATH "amx"
#define AMX_TOKENS 16

static bool may_use_amx;

// Linux wants to be asked, since the registers lengthen each thread's saved state.
__attribute__((constructor)) static void request_amx(void) {
  enum { ARCH_REQ_XCOMP_PERM = 0x1023, XFEATURE_XTILEDATA = 18 };
  may_use_amx = !syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA);
}

// GCC's intrinsics do not say which memory they read and write.
#define MEMORY_IS_USED(pointer) __asm__ volatile("" ::"r"(pointer) : "memory")

INLINE void start_amx(void) {
  static const _Alignas(64) struct {
    uint8_t palette, reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  MEMORY_IS_USED(&shapes);
  _tile_loadconfig(&shapes);
}

// Each code times its sub-scale, as an unsigned low byte and a signed high one.
typedef struct {
  __m512i low[GROUP_COLUMNS / 4], high[GROUP_COLUMNS / 4];
} ScaledCodes;

INLINE void scale_codes(Format format, const uint8_t *block, int b, int vector,
                        const Scales *scales, ScaledCodes *to) {
  const __mmask64 odd_bytes = 0xaaaaaaaaaaaaaaaa;
  Words codes[BLOCK_WORDS];
  read_codes(format, block, vector, codes);
  UNROLLED(i, BLOCK_WORDS) {
    Words sub = (Words)scales->sub_scales[format.sub.count == 16 ? 2 * b + i / 4 : b] & 255;
    sub |= sub << 16;
    __m512i even = _mm512_maddubs_epi16((__m512i)codes[i], (__m512i)sub);
    __m512i odd = _mm512_maddubs_epi16((__m512i)codes[i], (__m512i)(sub << 8));
    int word = b * BLOCK_WORDS + i;
    to->low[word] = _mm512_mask_blend_epi8(odd_bytes, even, _mm512_slli_epi16(odd, 8));
    to->high[word] = _mm512_mask_blend_epi8(odd_bytes, _mm512_srli_epi16(even, 8), odd);
  }
}

// Sets `dots`. Registers 0 to 3 hold sums, 4 and 5 inputs, and 6 and 7 weights.
static void multiply_scaled_codes(const ScaledCodes codes[TILE_VECTORS], const InputGroup *inputs,
                                  int tokens, Ints dots[][TILE_VECTORS]) {
  MEMORY_IS_USED(codes);
  for (int next = 0; next < tokens; next += 2 * AMX_TOKENS) {
    // The last sixteen overlap those before, so that nothing is read past the end.
    int firsts[] = {MIN(next, tokens - AMX_TOKENS), MIN(next + AMX_TOKENS, tokens - AMX_TOKENS)};
    bool has_second = firsts[1] > firsts[0];
    for (int v = 0; v < TILE_VECTORS; v++) {
      _tile_zero(0);
      _tile_zero(1);
      _tile_zero(2);
      _tile_zero(3);
      UNROLLED(k, GROUP_COLUMNS / 64) {
        _tile_loadd(4, inputs[firsts[0]].codes + 64 * k, sizeof *inputs);
        _tile_loadd(6, codes[v].low + 16 * k, 64);
        _tile_dpbsud(0, 4, 6);
        _tile_loadd(7, codes[v].high + 16 * k, 64);
        _tile_dpbssd(1, 4, 7);
        if (!has_second) continue;
        _tile_loadd(5, inputs[firsts[1]].codes + 64 * k, sizeof *inputs);
        _tile_dpbsud(2, 5, 6);
        _tile_dpbssd(3, 5, 7);
      }
      Words low[2][AMX_TOKENS], high[2][AMX_TOKENS];
      _tile_stored(0, low[0], 64);
      _tile_stored(1, high[0], 64);
      if (has_second) {
        _tile_stored(2, low[1], 64);
        _tile_stored(3, high[1], 64);
      }
      MEMORY_IS_USED(low);
      MEMORY_IS_USED(high);
      for (int i = 0; i <= has_second; i++) {
        UNROLLED(t, AMX_TOKENS) dots[firsts[i] + t][v] = (Ints)(low[i][t] + (high[i][t] << 8));
      }
    }
  }
}
#endif
