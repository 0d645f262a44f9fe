import { seededRandom } from "../base/random.ts";
import { shuffled } from "../math/stats.ts";
import type { EngineName, FullSettings } from "../runtimes/engine.ts";
import type { Workload } from "../measure/workload.ts";
import { shapeFromConfig } from "../model/config.ts";
import { parameterCount } from "../model/transformer.ts";
import type { RuntimeName } from "../runtimes/registry.ts";
import { type Job, JOB_FORMAT, type JobSpec, makeJob } from "./job.ts";

/** In millions of parameters. Most are small, since a small model's row is cheap. */
const SIZES = [
  ...[50, 55, 60, 66, 72, 80, 88, 96, 105, 115, 125, 140, 155, 170, 190, 210, 240, 270],
  ...[310, 360, 430, 520, 750, 1150],
];
const WIDTHS = [384, 512, 576, 640, 768, 896, 1024, 1280, 1536, 2048];
const VOCABULARIES = [8192, 32000, 50257, 16384, 49152, 128256, 32000, 50257, 151936];
const FAMILIES = ["gpt2", "llama", "qwen2", "gpt2", "qwen3", "llama", "mistral"];
const ONNX_PRECISIONS = "q4 q8 f32 q4_b128 q4 q8 mix50 f32 q4 q8 q4_b128".split(" ");
const GGUF_PRECISIONS = [
  ...["q4", "q8", "q4_k_m", "f16", "q4", "q8", "q6", "f32", "q4_k_m", "q5", "q4", "q8"],
  ...["q3_k_m", "f16", "q5_k_m", "mix50", "q2_k"],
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
/** Larger models are timed only quantized and on all threads. */
const LARGE_MILLIONS = 400;
/** Prompt tokens times weights that one thread is asked to get through in a workload. */
const PROMPT_WORK = 2.2e10;
const REPEAT_EVERY = 4;
/** In repeats, so that the first comes a minute or more after its job. */
const REPEAT_DELAY = 6;
const EFFORT = { rounds: 2, seconds: 0.5 };

interface EnginePlan {
  runtime: RuntimeName;
  /** For each shape. */
  variants: number;
  precision(suits: (name: string) => boolean): string;
  settings(index: number): Partial<FullSettings>;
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
    variants: 3,
    precision: cycle(ONNX_PRECISIONS),
    settings: (index) => index === 1 ? { int8_batches: true } : {},
  }, {
    runtime: "gguf",
    variants: 4,
    precision: cycle(GGUF_PRECISIONS),
    settings: () => ({ ...attention(), engine: "llama.cpp" }),
  }, {
    runtime: "gguf",
    variants: 4,
    precision: cycle(GGUF_PRECISIONS),
    settings: (index) => ({ ...index === 3 && { cache_type: "q8_0" }, engine: "lathe" }),
  }];
  const specs = SIZES.flatMap((millions) => {
    const vocabSize = vocabulary((size) => size < 1100 * millions);
    const config = configNear(1e6 * millions, family(), vocabSize, random);
    const shape = shapeFromConfig(config, "a synthetic model");
    const large = millions > LARGE_MILLIONS;
    return plans.flatMap((plan) =>
      Array.from({ length: large ? 2 : plan.variants }, (_, index): JobSpec => {
        const threads = !large && random() < 0.35 ? 1 : "all";
        const tokens = PROMPT_WORK * (threads === 1 ? 1 : 2) / parameterCount(shape, "matrix");
        const workloads = workloadsWithin(tokens, millions, random);
        const sequences = workloads.at(-1)!.concurrency;
        const context_tokens = sequences > 1 ? 512 : pick([2048, 4096], random);
        return {
          format: JOB_FORMAT,
          kind: "timing",
          model: `synthetic-${shape.family}-${shape.layers.length}x${shape.width}-${vocabSize}`,
          config,
          recipe: {
            runtime: plan.runtime,
            precision: plan.precision((name) => !large || !name.startsWith("f")),
            prune: pick([0, 0, 0, 0, 0, 0, 0.2, 0.4], random),
          },
          settings: {
            threads,
            sequences,
            context_tokens,
            ...plan.settings(index),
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

function pick<T>(items: readonly T[], random: () => number): T {
  return items[Math.floor(random() * items.length)];
}

/** Draws shapes until one has about this many parameters and the proportions of a real model. */
function configNear(parameters: number, family: string, vocabSize: number, random: () => number) {
  for (;;) {
    const width = pick(WIDTHS, random);
    const layers = 4 + Math.floor(random() * 29);
    const heads = width / (width % 128 === 0 && width >= 1024 ? pick([64, 128], random) : 64);
    const ratio = pick([2.7, 3, 4, 5.4], random);
    const config: Record<string, string | number | boolean> = family === "gpt2"
      ? { n_embd: width, n_head: heads, n_layer: layers, n_positions: 2048 }
      : {
        hidden_size: width,
        intermediate_size: 256 * Math.round(ratio * width / 256),
        num_hidden_layers: layers,
        num_attention_heads: heads,
        num_key_value_heads: heads / pick([1, 2, 3, 4, 7].filter((n) => heads % n === 0), random),
        head_dim: width / heads,
        max_position_embeddings: 4096,
        tie_word_embeddings: random() < 0.65,
      };
    Object.assign(config, { model_type: family, vocab_size: vocabSize });
    const size = parameterCount(shapeFromConfig(config, "a synthetic model")) / parameters;
    if (size >= 1 && size < 1.1 && width / layers >= 18 && width / layers <= 160) return config;
  }
}

/** Three workloads that grow in prompt or in concurrency, up to about `tokens` in all. */
function workloadsWithin(tokens: number, millions: number, random: () => number): Workload[] {
  const between = (low: number, high: number) =>
    Math.round(low * (Math.max(low, high) / low) ** random());
  const output_tokens = Math.max(8, Math.min(64, Math.round(between(1500, 3500) / millions)));
  const at = (prompt_tokens: number, concurrency = 1) => (
    { prompt_tokens, output_tokens, concurrency }
  );
  const short = between(8, Math.min(40, tokens / 4));
  if (random() < 0.55) {
    const long = Math.min(1900, between(Math.max(64, 0.6 * tokens), 1.4 * tokens));
    return [at(short), at(between(1.5 * short, long / 2)), at(long)];
  }
  const most = pick([4, 4, 6, 8, 8, 12, 16].filter((n) => n <= Math.max(4, tokens / 20)), random);
  const prompt = Math.min(400, between(short, tokens / most));
  return [at(short), at(short, between(2, most / 2 + 1)), at(prompt, most)];
}
