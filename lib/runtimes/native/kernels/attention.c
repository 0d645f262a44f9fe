// Causal attention over a paged cache: how it is cut into jobs, by heads, by tokens and by spans.

// The most tokens in a call.
#define PASS_TOKENS 512
// The queries of a job share one reading of a head's cache. Their sums take at most so many floats.
#define JOB_FLOATS 10240
#define MAX_QUERIES 128
// A job should be at most this share of a thread's work, or some threads would wait at the end.
#define JOBS_PER_THREAD 4

// Neighbouring tokens of one sequence.
typedef struct {
  int first, count;
} Run;

typedef struct {
  Run tokens;
  // The spans that it sees, and how many the runs before it see.
  int first_span, end_span, spans_before;
} SeeingRun;

// A job is some heads of one key-value head for one run: all of its spans, or only one.
typedef struct {
  const Attention *attention;
  const float *qkv;
  float *output;
  int tokens, job_heads, run_tokens, run_count, span_count;
  SeeingRun runs[PASS_TOKENS];
} AttentionCall;

typedef struct {
  int count;
  // `[query / HELD_QUERIES][word][query % HELD_QUERIES]`
  uint32_t words[JOB_FLOATS];
  float scales[MAX_QUERIES];
  int32_t positions[MAX_QUERIES];
} JobQueries;

INLINE int held_room(int queries) {
  return (queries + HELD_QUERIES - 1) / HELD_QUERIES * HELD_QUERIES;
}

static void read_queries(const AttentionCall *call, Run run, int first_head, JobQueries *to) {
  const Attention *a = call->attention;
  int type = a->cache_type, words = word_count(type, a->head_width);
  to->count = run.count * call->job_heads;
  memset(to->words, 0, held_room(to->count) * words * sizeof(uint32_t));
  memset(to->scales, 0, held_room(to->count) * sizeof(float));
  for (int q = 0; q < to->count; q++) {
    int token = run.first + q / call->job_heads;
    Head head;
    read_head(a, call->qkv, token, first_head + q % call->job_heads, a->query_norm, true, &head);
    float scale = type == F32 ? 1 : round_head(&head, a->head_width, BY_LENGTH, ROUNDED_LENGTH);
    to->scales[q] = scale * a->score_scale * 1.44269504f;
    to->positions[q] = a->positions[token];
    uint32_t *own = to->words + q / HELD_QUERIES * HELD_QUERIES * words + q % HELD_QUERIES;
    const uint32_t *codes = (const uint32_t *)head.codes;
    for (int i = 0; i < words; i++) {
      own[i * HELD_QUERIES] =
          type == F32 ? codes[i] : (codes[2 * i] & 0xffff) | codes[2 * i + 1] << 16;
    }
  }
}

INLINE Queries held_queries(const Attention *a, const JobQueries *all, int first) {
  const uint32_t *words = all->words + first * word_count(a->cache_type, a->head_width);
  return (Queries){MIN(HELD_QUERIES, all->count - first), words, all->scales + first,
                   all->positions + first};
}

static void open_span(const Attention *a, Run run, int head, int index, Span *span) {
  int type = a->cache_type, kv_head = head / (a->heads / a->kv_heads), start = index * SPAN_TOKENS;
  int position = a->positions[run.first],
      filled = a->positions[run.first + run.count - 1] + 1 - start;
  span->start = start;
  span->head_width = a->head_width;
  span->window_tokens = a->window_tokens;
  span->first = MAX(0, position + 1 - a->window_tokens - start) / PAGE_TOKENS;
  span->end = MIN(SPAN_PAGES, tile_count(filled));
  for (int p = span->first; p < 2 * SPAN_PAGES; p++) {
    int page = index * SPAN_PAGES + MIN(p, tile_count(filled) - 1);
    span->pages[p] = head_page(type, a, run.first, kv_head, page);
  }
  if (type == F32) return;
  for (int p = span->first; p < span->end; p++) {
    UNROLLED(line, 4) __builtin_prefetch(span->pages[p + SPAN_PAGES].key_scales + line * 16, 0, 2);
    for (int i = 0; i < PAGE_TOKENS; i += LANES) {
      Floats logs = load(span->pages[p].value_logs + i);
      store(span->inverses + p * PAGE_TOKENS + i, power_of_two(-logs, 6));
    }
  }
  for (int i = filled; i < span->end * PAGE_TOKENS; i++) span->inverses[i] = 0;
}

static void clear_partial(Partial *partial, int head_width) {
  memset(partial, 0, partial_size(head_width) * sizeof(float));
  partial->largest = NO_SCORE;
}

static void write_output(const AttentionCall *call, Run run, int first_head, int query,
                         const Partial *whole) {
  const Attention *a = call->attention;
  int token = run.first + query / call->job_heads, head = first_head + query % call->job_heads;
  float *to = call->output + (token * a->heads + head) * a->head_width;
  for (int i = 0; i < a->head_width; i += LANES) {
    store_up_to(to + i, load(whole->sums + i) / whole->total, a->head_width - i);
  }
}

// Room for HELD_QUERIES partials of any width.
typedef float HeldPartials[HELD_QUERIES * (sizeof(Partial) / sizeof(float) + MAX_HEAD_WIDTH)];

static void attend_run(const void *task, int index) {
  const AttentionCall *call = task;
  const Attention *a = call->attention;
  const SeeingRun *run = &call->runs[index % call->run_count];
  int first_head = index / call->run_count * call->job_heads, width = a->head_width;
  JobQueries all;
  Span span;
  _Alignas(LINE_BYTES) float wholes[JOB_FLOATS];
  _Alignas(LINE_BYTES) HeldPartials parts;
  read_queries(call, run->tokens, first_head, &all);
  for (int q = 0; q < all.count; q++) clear_partial(partial_at(wholes, q, width), width);
  for (int s = run->first_span; s < run->end_span; s++) {
    open_span(a, run->tokens, first_head, s, &span);
    for (int first = 0; first < all.count; first += HELD_QUERIES) {
      Queries held = held_queries(a, &all, first);
      attend_span(a->cache_type, &span, &held, parts);
      for (int q = 0; q < held.count; q++) {
        merge_partial(partial_at(wholes, first + q, width), partial_at(parts, q, width), width);
      }
    }
  }
  for (int q = 0; q < all.count; q++) {
    write_output(call, run->tokens, first_head, q, partial_at(wholes, q, width));
  }
}

// Where `attend_one_span` leaves a query's partial for the job of that index.
INLINE Partial *shared_partial(const AttentionCall *call, int64_t job, int query) {
  const Attention *a = call->attention;
  return partial_at(a->partials, job * call->job_heads * call->run_tokens + query, a->head_width);
}

static void attend_one_span(const void *task, int index) {
  const AttentionCall *call = task;
  const Attention *a = call->attention;
  int first_head = index / call->span_count * call->job_heads, place = index % call->span_count;
  const SeeingRun *run = call->runs + call->run_count - 1;
  while (run->spans_before > place) run--;
  JobQueries all;
  Span span;
  _Alignas(LINE_BYTES) HeldPartials parts;
  read_queries(call, run->tokens, first_head, &all);
  open_span(a, run->tokens, first_head, run->first_span + place - run->spans_before, &span);
  for (int first = 0; first < all.count; first += HELD_QUERIES) {
    Queries held = held_queries(a, &all, first);
    attend_span(a->cache_type, &span, &held, parts);
    memcpy(shared_partial(call, index, first), parts,
           held.count * partial_size(a->head_width) * sizeof(float));
  }
}

// One head of one run.
static void merge_spans(const void *task, int index) {
  const AttentionCall *call = task;
  const SeeingRun *run = &call->runs[index % call->run_count];
  int head = index / call->run_count, width = call->attention->head_width;
  int own = head % call->job_heads;
  int first_job = head / call->job_heads * call->span_count + run->spans_before;
  _Alignas(LINE_BYTES) HeldPartials room;
  Partial *whole = partial_at(room, 0, width);
  for (int q = own; q < run->tokens.count * call->job_heads; q += call->job_heads) {
    clear_partial(whole, width);
    for (int s = 0; s < run->end_span - run->first_span; s++) {
      merge_partial(whole, shared_partial(call, first_job + s, q), width);
    }
    write_output(call, run->tokens, head - own, q, whole);
  }
}

// Cuts the tokens into runs for jobs of at most so many queries. Tells whether the longest job is
// then short enough for so many threads.
static bool cut_into_runs(AttentionCall *call, int queries, int threads) {
  const Attention *a = call->attention;
  int group = a->heads / a->kv_heads;
  for (call->job_heads = MIN(group, queries); group % call->job_heads;) call->job_heads--;
  call->run_tokens = call->run_count = call->span_count = 0;
  int64_t longest = 0, total = 0;
  for (int first = 0, end; first < call->tokens; first = end) {
    int limit = MIN(call->tokens, first + queries / call->job_heads);
    for (end = first + 1; end < limit && a->sequences[end] == a->sequences[first];) end++;
    int from = MAX(0, a->positions[first] + 1 - a->window_tokens), to = a->positions[end - 1];
    SeeingRun run = {
        {first, end - first}, from / SPAN_TOKENS, to / SPAN_TOKENS + 1, call->span_count};
    call->runs[call->run_count++] = run;
    call->span_count += run.end_span - run.first_span;
    call->run_tokens = MAX(call->run_tokens, end - first);
    int64_t work = (int64_t)(to + 1 - from) * held_room((end - first) * call->job_heads);
    longest = MAX(longest, work);
    total += work * (a->heads / call->job_heads);
  }
  return threads == 1 || longest * JOBS_PER_THREAD * threads <= total;
}

// Adds the tokens to the cache, then attends.
EXPORT void attend(Pool *pool, const Attention *a, const float *qkv, float *output, int tokens) {
  if (!a->reads_only) {
    in_parallel(pool, a->kv_heads * tile_count(tokens), cache_tokens, &(CacheCall){a, qkv, tokens});
  }
  AttentionCall call;
  call.attention = a, call.qkv = qkv, call.output = output, call.tokens = tokens;
  int room = JOB_FLOATS / partial_size(a->head_width) / HELD_QUERIES * HELD_QUERIES;
  int queries = MIN(MAX_QUERIES, room), threads = pool->threads;
  // Fewer queries in a job mean more readings of the cache, so spans are shared out if they can be.
  while (!cut_into_runs(&call, queries, threads)) {
    int64_t groups = a->heads / call.job_heads, span_jobs = groups * call.span_count;
    int job_queries = call.job_heads * call.run_tokens;
    bool fits = span_jobs * job_queries * partial_size(a->head_width) <= a->partial_floats;
    if (fits && call.span_count > call.run_count && (span_jobs >= threads || job_queries == 1)) {
      in_parallel(pool, span_jobs, attend_one_span, &call);
      in_parallel(pool, a->heads * call.run_count, merge_spans, &call);
      return;
    }
    if (job_queries <= (groups * call.run_count < threads ? 1 : HELD_QUERIES)) break;
    queries = (job_queries + 1) / 2;
  }
  in_parallel(pool, a->heads / call.job_heads * call.run_count, attend_run, &call);
}
