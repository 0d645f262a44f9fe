// The integer products of AVX2 and AVX-512, which differ only in width. Each header first defines
// `Register`, `X86()`, `with_signs_of`, the assembly's `REGISTER` and, if it has those, the prefix
// `VNNI`. With intrinsics in place of the assembly, GCC copies each sum between registers.

#ifdef VNNI
#define BYTE_BIAS 128
#define DOT_TOKENS 4

INLINE Ints add_dot(Ints partial, Words codes, const int8_t *inputs, int index, int bits) {
  (void)bits;
  Register four = X86(set1_epi32)(read_word(inputs + 4 * index));
  __asm__(VNNI "vpdpbusd %2, %1, %0" : "+" REGISTER(partial) : REGISTER(codes), REGISTER(four));
  return partial;
}

INLINE Ints dot(Words codes, const int8_t *inputs, int index, int bits) {
  return add_dot((Ints){0}, codes, inputs, index, bits);
}

INLINE Ints add_products(Ints sums, Words weights, uint32_t inputs) {
  Register four = X86(set1_epi32)(inputs);
  __asm__(VNNI "vpdpbusd %2, %1, %0" : "+" REGISTER(sums) : REGISTER(four), REGISTER(weights));
  return sums;
}

INLINE Ints add_half_products(Ints sums, Words pairs, uint32_t inputs) {
  Register two = X86(set1_epi32)(inputs);
  __asm__(VNNI "vpdpwssd %2, %1, %0" : "+" REGISTER(sums) : REGISTER(pairs), REGISTER(two));
  return sums;
}
#else
#define BYTE_BIAS 0
#define DOT_TOKENS 1
#define HALF_SUMS

INLINE Ints add_halves(Ints sums, Register more) {
  __asm__("vpaddw %1, %0, %0" : "+" REGISTER(sums) : REGISTER(more));
  return sums;
}

INLINE Ints dot(Words codes, const int8_t *inputs, int index, int bits) {
  Register weights = (Register)codes, four = X86(set1_epi32)(read_word(inputs + 4 * index));
  // The instruction takes unsigned weights, so a signed one hands its sign to the input.
  if (bits == 8) four = with_signs_of(four, weights), weights = X86(abs_epi8)(weights);
  Ints products = (Ints)X86(maddubs_epi16)(weights, four);
  // Or the compiler regroups the sum, and runs out of registers.
  __asm__ volatile("" : "+" REGISTER(products));
  return products;
}

INLINE Ints add_dot(Ints partial, Words codes, const int8_t *inputs, int index, int bits) {
  return add_halves(partial, (Register)dot(codes, inputs, index, bits));
}

INLINE Ints multiply_pairs(Ints a, Ints b) {
  return (Ints)X86(madd_epi16)((Register)a, (Register)b);
}

INLINE Ints add_products(Ints sums, Words weights, uint32_t inputs) {
  return add_halves(sums, X86(maddubs_epi16)(X86(set1_epi32)(inputs), (Register)weights));
}

INLINE Ints add_half_products(Ints sums, Words pairs, uint32_t inputs) {
  Register products = X86(madd_epi16)((Register)pairs, X86(set1_epi32)(inputs));
  __asm__("vpaddd %1, %0, %0" : "+" REGISTER(sums) : REGISTER(products));
  return sums;
}
#endif
