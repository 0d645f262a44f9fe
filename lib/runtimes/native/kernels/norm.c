// RMS norm and layer norm.

typedef struct {
  const float *weight;
  // May be null.
  const float *bias;
  int64_t width;
  float epsilon;
  // A layer norm takes the mean out first.
  bool centers;
  // Whether to add to what the output holds.
  bool adds;
} Norm;

static void normalize_row(const Norm *norm, const float *input, float *output) {
  int width = norm->width;
  float mean = 0;
  if (norm->centers) {
    Floats sums = {0};
    for (int i = 0; i < width; i += LANES) sums += load_up_to(input + i, width - i);
    mean = sum_of_lanes(sums) / width;
  }
  Floats squares = {0};
  int whole = width / LANES * LANES;
  for (int i = 0; i < whole; i += LANES) {
    Floats centered = load(input + i) - mean;
    squares = multiply_add(centered, centered, squares);
  }
  float total = sum_of_lanes(squares);
  for (int i = whole; i < width; i++) total += (input[i] - mean) * (input[i] - mean);

  float scale = 1 / sqrtf(total / width + norm->epsilon);
  for (int i = 0; i < width; i += LANES) {
    int left = width - i;
    Floats value =
        (load_up_to(input + i, left) - mean) * scale * load_up_to(norm->weight + i, left);
    if (norm->bias) value += load_up_to(norm->bias + i, left);
    if (norm->adds) value += load_up_to(output + i, left);
    store_up_to(output + i, value, left);
  }
}

typedef struct {
  const Norm *norm;
  const float *input;
  float *output;
  int tokens, jobs;
} NormCall;

static void normalize_rows(const void *task, int index) {
  const NormCall *call = task;
  int64_t width = call->norm->width;
  for (int t = call->tokens * index / call->jobs; t < call->tokens * (index + 1) / call->jobs;
       t++) {
    normalize_row(call->norm, call->input + t * width, call->output + t * width);
  }
}

EXPORT void normalize(Pool *pool, const Norm *norm, const float *input, float *output, int tokens) {
  int jobs = tokens * norm->width < LEAST_SHARED_VALUES ? 1 : MIN(tokens, pool->threads);
  in_parallel(pool, jobs, normalize_rows, &(NormCall){norm, input, output, tokens, jobs});
}
