#pragma once
#include "../../math/vector.h"

// The nearest value that f16 holds, its subnormals included.
INLINE Floats to_half(Floats x) {
  x = clamp(x, -65504, 65504);
  Floats large = greater((Floats)((Ints)x & 0x7f800000), splat(0x1p-14f)) * 12288;
  return (x + large) - large;
}
