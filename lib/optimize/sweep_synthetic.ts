import { seededRandom } from "../base/random.ts";
import { leastBytes } from "../compress/quantize/allocate.ts";
import { GGUF_FORMAT } from "../runtimes/gguf/format.ts";
import { shuffled } from "../math/stats.ts";
import type { EngineName, FullSettings } from "../runtimes/engine.ts";
import type { Workload } from "../measure/workload.ts";
import { shapeFromConfig } from "../model/config.ts";
import { parameterCount, type Shape } from "../model/transformer.ts";
import type { RuntimeName } from "../runtimes/registry.ts";
import { possibleLayout, targetBits } from "../variant/recipe.ts";
import type { Recipe } from "../variant/variant.ts";
import { type Job, JOB_FORMAT, type JobSpec, makeJob } from "./job.ts";

/** In millions of parameters. Most are small, since a small model's row is cheap. */
const SIZES = [
  ...[10, 15, 22, 30, 45, 60, 75, 90, 105, 120, 135, 150, 170, 190, 210, 240, 270, 310, 360],
  ...[430, 500, 600, 750, 950, 1200, 1700, 3000],
];
const WIDTHS = [384, 512, 576, 640, 768, 896, 960, 1024, 1280, 1536, 2048, 3072];
const VOCABULARIES = [8192, 32000, 50257, 16384, 49152, 128256, 32000, 50257, 151936];
const FAMILIES = ["gpt2", "llama", "qwen2", "llama", "qwen3", "llama", "mistral"];
const ONNX_PRECISIONS = "q4 q8 f32 q4_b128 q4 q8 f32".split(" ");
const LLAMA_CPP_PRECISIONS = "q4 q8 q4_k_m f16 q6 f32 q4_k_m q5 q3_k_m bpw4.5 q5_k_m q2_k".split(
  " ",
);
/** The search mostly picks solved mixes, and times a stock file and a baseline beside them. */
const LATHE_PRECISIONS = [
  ...["bpw4.5", "q4_k_m", "q8", "bpw5.5", "bf16", "q4", "bpw3.5", "q6", "bpw4.75", "f32"],
  ...["q4_k_m", "bpw4", "q5", "f16", "q3_k_m", "bpw6.5", "q8", "bpw3", "q2_k"],
];
const ATTENTION: Pick<FullSettings, "flash_attention" | "cache_type">[] = [
  { flash_attention: true, cache_type: "f16" },
  { flash_attention: false, cache_type: "f16" },
  { flash_attention: true, cache_type: "q8_0" },
  {},
  { flash_attention: false, cache_type: "f16" },
  { flash_attention: true, cache_type: "f16" },
  { flash_attention: false, cache_type: "f32" },
];
/** Larger models are timed only on all threads. */
const LARGE_MILLIONS = 400;
const MAX_FILE_BYTES = 2e9;
const CONTEXT_TOKENS = 4096;
const DRAWS_BEFORE_WIDENING = 5000;
const REPEAT_EVERY = 6;
/** In repeats, so that the first comes a minute or more after its job. */
const REPEAT_DELAY = 2;
const EFFORT = { rounds: 1, seconds: 0.25 };

interface EnginePlan {
  runtime: RuntimeName;
  /** For each shape, and one fewer for a large one. */
  variants: number;
  maxMillions: number;
  /** Prompt tokens times weights that one thread is asked to get through in a workload. */
  promptWork: number;
  precision(suits: (name: string) => boolean): string;
  settings(): Partial<FullSettings>;
}

/**
 * Timing jobs for models with synthetic weights, spread over depth, width, vocabulary, family,
 * precision, settings and workload. They come shuffled, so that any first part is a fair sample and
 * the host's drift follows no trait. Some are run again later, to show the host's own noise.
 *
 * @param engine Keeps only that engine's jobs.
 */
export function planSyntheticSweep(seed = 1, engine?: EngineName): Job[] {
  const random = seededRandom(seed);
  const cycle = <T>(items: readonly T[]) => {
    let index = Math.floor(random() * items.length);
    return (suits: (item: T) => boolean = () => true): T => {
      while (!suits(items[++index % items.length]));
      return items[index % items.length];
    };
  };
  const [family, vocabulary, attention] = [cycle(FAMILIES), cycle(VOCABULARIES), cycle(ATTENTION)];
  const plans: EnginePlan[] = [{
    runtime: "onnx",
    variants: 2,
    maxMillions: 1200,
    promptWork: 3e10,
    precision: cycle(ONNX_PRECISIONS),
    settings: () => ({}),
  }, {
    runtime: "gguf",
    variants: 2,
    maxMillions: 1200,
    promptWork: 3e10,
    precision: cycle(LLAMA_CPP_PRECISIONS),
    settings: () => ({ ...attention(), engine: "llama.cpp" }),
  }, {
    runtime: "gguf",
    variants: 3,
    maxMillions: Infinity,
    promptWork: 7e10,
    precision: cycle(LATHE_PRECISIONS),
    settings: () => ({ ...random() < 0.25 && { cache_type: "q8_0" }, engine: "lathe" }),
  }];
  const specs = SIZES.flatMap((millions) => {
    const vocabSize = vocabulary((size) => size < 1100 * millions);
    const config = configNear(1e6 * millions, family(), vocabSize, random);
    const shape = shapeFromConfig(config, "a synthetic model");
    const large = millions > LARGE_MILLIONS;
    return plans.filter(({ maxMillions }) => millions <= maxMillions).flatMap((plan) =>
      Array.from({ length: plan.variants - Number(large) }, (): JobSpec => {
        const { runtime } = plan;
        const precision = plan.precision((name) =>
          fits(shape, name, MAX_FILE_BYTES / (large ? 1 : 3))
        );
        // What is pruned away leaves the tables, which a solved mix may then be too small to hold.
        const prune = targetBits(precision) ? 0 : pick([0, 0, 0, 0, 0.2, 0.4], random);
        const threads = !large && random() < 0.25 ? 1 : "all";
        const work = plan.promptWork * (threads === 1 ? 1 : 2);
        const workloads = workloadsWithin(shape, work, random);
        const most = (size: (each: Workload) => number) => Math.max(...workloads.map(size));
        return {
          format: JOB_FORMAT,
          kind: "timing",
          model: `synthetic-${shape.family}-${shape.layers.length}x${shape.width}-${vocabSize}`,
          config,
          recipe: withPossiblePruning(shape, { runtime, precision, prune }),
          settings: {
            threads,
            sequences: most(({ concurrency }) => concurrency),
            context_tokens: 256 *
              Math.ceil(most((each) => each.prompt_tokens + each.output_tokens) / 256),
            ...plan.settings(),
          },
          workloads,
          effort: EFFORT,
        };
      })
    );
  });
  const order = shuffled(specs, random)
    .filter((spec) => !engine || (spec.kind === "timing" && spec.settings.engine === engine));
  return order.flatMap((spec, index) => {
    const earlier = order[index / REPEAT_EVERY - REPEAT_DELAY];
    return earlier ? [spec, { ...earlier, repeat: 1 }] : [spec];
  }).map(makeJob);
}

/** Whether the shape can take this precision, in a file of roughly `bytes` or less. */
function fits(shape: Shape, precision: string, bytes: number): boolean {
  const size = Number(/[\d.]+/.exec(precision)![0]) * parameterCount(shape) / 8;
  return size <= bytes && !(targetBits(precision) && size < 1.05 * leastBytes(shape, GGUF_FORMAT));
}

/** A narrow model's heads and blocks are too few for some shares, and it then stays whole. */
function withPossiblePruning(shape: Shape, recipe: Recipe): Recipe {
  return !recipe.prune || possibleLayout(shape, recipe) ? recipe : { ...recipe, prune: 0 };
}

function pick<T>(items: readonly T[], random: () => number): T {
  return items[Math.floor(random() * items.length)];
}

/** Draws shapes until one has about this many parameters and the proportions of a real model. */
function configNear(parameters: number, family: string, vocabSize: number, random: () => number) {
  for (let draws = 0;; draws++) {
    const width = pick(WIDTHS, random);
    const layers = 2 + Math.floor(random() * 35);
    const heads = width / (width % 128 === 0 && width >= 1024 ? pick([64, 128], random) : 64);
    const ratio = pick([2.7, 3, 4, 5.4], random);
    const config: Record<string, string | number | boolean> = family === "gpt2"
      ? { n_embd: width, n_head: heads, n_layer: layers, n_positions: CONTEXT_TOKENS }
      : {
        hidden_size: width,
        intermediate_size: 256 * Math.round(ratio * width / 256),
        num_hidden_layers: layers,
        num_attention_heads: heads,
        num_key_value_heads: heads / pick([1, 2, 3, 4, 7].filter((n) => heads % n === 0), random),
        head_dim: width / heads,
        max_position_embeddings: CONTEXT_TOKENS,
        tie_word_embeddings: random() < 0.65,
      };
    Object.assign(config, { model_type: family, vocab_size: vocabSize });
    // A small model's layers are such large steps that no shape may come within a tenth.
    const mostSize = 1.1 + 0.1 * Math.floor(draws / DRAWS_BEFORE_WIDENING);
    // Counting is slow, and every layer has more weights than this.
    const isTooLarge = 8 * layers * width ** 2 > mostSize * parameters;
    if (isTooLarge || width / layers < 18 || width / layers > 200) continue;
    const size = parameterCount(shapeFromConfig(config, "a synthetic model")) / parameters;
    if (size >= 1 && size < mostSize) return config;
  }
}

/**
 * Workloads that grow in prompt, and then others that grow in concurrency, so that each run needs
 * only one process. The last of each takes about `work`.
 */
function workloadsWithin(shape: Shape, work: number, random: () => number): Workload[] {
  const between = (low: number, high: number) =>
    Math.round(low * (Math.max(low, high) / low) ** random());
  const weights = parameterCount(shape, "matrix");
  // Attention's products are in floats, and count double.
  const workOf = (tokens: number) =>
    tokens * (weights + 2 * tokens * shape.layers.length * shape.width);
  const longest = (share: number) => {
    let tokens = CONTEXT_TOKENS - 64;
    while (workOf(tokens) > share * work) tokens = Math.floor(0.95 * tokens);
    return tokens;
  };
  const output_tokens = Math.max(
    6,
    Math.min(32, Math.round(between(1e9, 2e9) / parameterCount(shape))),
  );
  const at = (prompt_tokens: number, concurrency = 1) => (
    { prompt_tokens, output_tokens, concurrency }
  );
  const short = between(8, 48);
  const long = Math.max(256, longest(1.5));
  const most = pick([4, 6, 8, 8, 12, 16].filter((n) => n <= Math.max(8, long / 30)), random);
  const prompt = between(short, longest(1.5 / most));
  return [
    ...[short, between(short, long / 8), between(long / 6, long / 2), long].map((tokens) =>
      at(tokens)
    ),
    at(short, between(2, most / 2)),
    at(short, between(most / 2 + 1, most)),
    at(prompt, most),
  ];
}
