// The kernels of Lathe's engine, compiled as one unit. TypeScript checks every size, owns every
// buffer and decides the order of a decoder's calls: only encoder.c knows a model.
#include "../../../math/system.h"
#include "vector.h"
#include "vector_pairs.h"
#include "layout.h"

#include "../../../math/pool.c"
#include "pack.c"
#include "tile.c"
#include "inputs.c"
#include "amx.c"
#include "quantized.c"
#include "bounded.c"
#include "product.c"
#ifndef SAMPLE_BUILD
#include "coarse.c"
#include "norm.c"
#include "slices.c"
#include "recurrent.c"
#include "cache.c"
#include "attention_span.c"
#include "attention.c"
#include "encoder_attention.c"
#include "encoder.c"
#endif

EXPORT const char *vector_path(void) { return VECTOR_PATH; }
