// Compiled for all that this CPU offers, it names the vector paths that both the CPU and the
// compiler have, from the one that is usually fastest.
#ifdef _WIN32
__declspec(dllexport)
#endif
    const char *usable_paths(void) {
  return
#if defined(__AMX_INT8__) && defined(__AVX512VNNI__) && defined(__linux__)
      "amx "
#endif
#ifdef __AVX512VNNI__
      "avx512 "
#endif
#ifdef __AVX512BW__
      "avx512bw "
#endif
#ifdef __AVXVNNI__
      "avxvnni "
#endif
#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
      "avx2 "
#endif
#ifdef __ARM_FEATURE_MATMUL_INT8
      "i8mm "
#endif
#if defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
      "neon "
#endif
      "plain";
}
