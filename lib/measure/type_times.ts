// What a weight of each type costs on Lathe's engine here. Unpacking can outweigh the bytes saved.
import { writeTextAtomically } from "../base/atomic.ts";
import { digest } from "../base/files.ts";
import { homePath } from "../base/paths.ts";
import { thisHost } from "../host/identity.ts";
import { watchLoad } from "../host/load.ts";
import { indices } from "../math/matrix.ts";
import { mean, quantile, sum } from "../math/stats.ts";
import type { TensorSpec } from "../model/block.ts";
import { elementCount, tensorSpecs } from "../model/transformer.ts";
import type { Layout, WeightType } from "../model/weights.ts";
import { gridTypes, weightType } from "../runtimes/gguf/format.ts";
import { ggmlType } from "../runtimes/gguf/types.ts";
import { PASS_TOKENS } from "../runtimes/native/abi.ts";
import { loadLibrary } from "../runtimes/native/library.ts";
import { Matrix } from "../runtimes/native/matrix.ts";
import { product } from "../runtimes/native/operations.ts";
import { Workspace } from "../runtimes/native/workspace.ts";
import manifest from "../../package.json" with { type: "json" };

/** By the name of a type: the milliseconds of a step, for each weight. */
export type TypeTimes = Record<string, number>;

/** The types take turns, and together outgrow the caches, as a model's layers do. */
const [ROWS, COLUMNS] = [16384, 2048];
const ROUNDS = 24;
/** As f16, two of these bytes make an ordinary scale. */
const FILLER = 0x2c;
/** What a tensor counts for that a step hardly reads, since it still takes memory. */
const LEAST_SHARE = 0.1;

/**
 * The mean over steps of each count of tokens. It is kept, so that the next search arrives at the
 * same variants, unless the host was busy.
 */
export async function typeTimes(
  threads: number,
  stepTokens: readonly number[],
  { remeasure = false } = {},
): Promise<TypeTimes> {
  const key = digest(manifest.version, threads, stepTokens, Deno.env.get("LATHE_VECTORS"));
  const path = homePath("hosts", `${thisHost().key}.types-${key}.json`);
  const kept = await Deno.readTextFile(path).then(JSON.parse).catch(() => undefined);
  if (!remeasure && gridTypes(COLUMNS).every(({ name }) => kept?.[name] > 0)) return kept;
  const loadSince = watchLoad();
  const times = await timeTypes(threads, stepTokens.map((count) => Math.min(count, PASS_TOKENS)));
  if (!loadSince(threads, 0).busy) await writeTextAtomically(path, JSON.stringify(times));
  return times;
}

async function timeTypes(threads: number, stepTokens: number[]): Promise<TypeTimes> {
  using workspace = new Workspace(await loadLibrary(), threads);
  const most = Math.max(...stepTokens);
  const [input, output] = [workspace.floats(most * COLUMNS).fill(1), workspace.floats(most * ROWS)];
  const lanes = gridTypes(COLUMNS).map(({ name }) => {
    const matrix = new Matrix(workspace, ggmlType(name), ROWS, COLUMNS);
    matrix.fill(0, new Uint8Array(matrix.rowBytes).fill(FILLER), new Int32Array(ROWS));
    return { name, run: product(workspace, [matrix]), ms: stepTokens.map((): number[] => []) };
  });
  for (const _ of indices(0, ROUNDS)) {
    for (const [at, tokens] of stepTokens.entries()) {
      for (const { run, ms } of lanes) {
        const startMs = performance.now();
        run(input, output, tokens);
        ms[at].push(performance.now() - startMs);
      }
    }
  }
  // Other work only ever adds time.
  const usual = (ms: number[]) => quantile(ms, 0.25) / (ROWS * COLUMNS);
  return boundByMemory(
    Object.fromEntries(lanes.map(({ name, ms }) => [name, mean(ms.map(usual))])),
  );
}

/**
 * No type is read faster, byte for byte, than the widest. A smaller matrix can seem to be, as part of
 * it stays in a cache, and then a few percent of noise would decide between types of unequal size.
 */
export function boundByMemory(times: TypeTimes): TypeTimes {
  const types = Object.keys(times).map(weightType).sort((a, b) =>
    b.bitsPerWeight - a.bitsPerWeight
  );
  const msPerBit = times[types[0].name] / types[0].bitsPerWeight;
  return Object.fromEntries(
    types.map(({ name, bitsPerWeight }) => [name, Math.max(times[name], msPerBit * bitsPerWeight)]),
  );
}

/** A tensor's part of a step. Norms, biases and the like count as nothing. */
export function tensorMs(times: TypeTimes, spec: TensorSpec, type: WeightType): number {
  const share = !spec.input ? 0 : spec.experts ? spec.experts.used / spec.experts.count : 1;
  return type.grid ? Math.max(LEAST_SHARE, share) * elementCount(spec) * times[type.name] : 0;
}

/** The products of a step, unless some matrix has a type that was not timed. */
export function productsMs(times: TypeTimes, { shape, types }: Layout): number | undefined {
  const specs = tensorSpecs(shape);
  if (specs.some(({ kind, name }) => kind === "matrix" && !times[types[name].name])) return;
  return sum(specs.map((spec) => tensorMs(times, spec, types[spec.name])));
}
