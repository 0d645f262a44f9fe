// How much an error in each matrix's outputs costs. llama.cpp gives no gradients, so noise is added
// to the outputs of a few matrices at a time, and the KL that it causes is measured.
import { progress } from "../../base/progress.ts";
import { rowSquares } from "../../compress/calibrate/moments.ts";
import { klDivergences } from "../../math/softmax.ts";
import { mean, sum } from "../../math/stats.ts";
import type { Graph, WeightUse } from "./graph.ts";
import { cappedSquares } from "./statistics.ts";

const [PROBE_WINDOWS, PROBE_TOKENS] = [2, 64];
/** Where runs of layers end, as shares of the depth. The first and last layers differ the most. */
const DEPTH_EDGES = [1 / 16, 1 / 2, 15 / 16];
/** Well above the noise of the kernels' own rounding, and low enough for KL to follow the variance. */
const [AIMED_KL, MOST_KL] = [0.03, 0.2];
/** The variance of a simulated error in a weight, over the weights' mean square. */
const [FIRST_LEVEL, MOST_LEVEL] = [0.05, 0.5];

/** One use of a matrix. */
export interface Probe {
  name: string;
  kind: "product" | "lookup";
  weightSquare: number;
}

/** For each probe, `cost` such that errors of variance v in all its outputs add `cost × v / 2` to the KL. */
export async function outputCosts(
  graph: Graph,
  probes: Probe[],
  windows: number[][],
): Promise<Map<Probe, number>> {
  const texts = windows.slice(0, PROBE_WINDOWS).map((window) => window.slice(0, PROBE_TOKENS));
  const expected: Float32Array[] = [];
  for (const text of texts) expected.push((await graph.run(text)).values.slice());

  async function measure(group: Probe[], level: number) {
    const variances = new Map(group.map((probe) => [probe, [] as number[]]));
    const probeOf = (use: WeightUse) =>
      group.find(({ name, kind }) => name === use.name && kind === use.kind);
    const [kls, noise] = [[] as number[], new Noise()];
    for (const [index, text] of texts.entries()) {
      const logits = await graph.run(text, {
        wants: (use) => !!probeOf(use),
        see(use) {
          const probe = probeOf(use)!;
          variances.get(probe)!.push(noise.addTo(use, level * probe.weightSquare));
        },
      });
      kls.push(...klDivergences(expected[index], logits));
    }
    return { kl: mean(kls), variances };
  }

  const layers = 1 + Math.max(...probes.map(layerOf));
  const roles = [...Map.groupBy(probes, roleOf).values()].map((alike) => [
    ...Map.groupBy(
      alike,
      (probe) => DEPTH_EDGES.findIndex((edge) => layerOf(probe) + 0.5 < edge * layers),
    )
      .values(),
  ]);
  using bar = progress("Measuring sensitivity", roles.flat().length);
  const costs = new Map<Probe, number>();
  for (const groups of roles) {
    let level = FIRST_LEVEL;
    for (const group of groups) {
      let { kl, variances } = await measure(group, level);
      if (kl > MOST_KL) ({ kl, variances } = await measure(group, level *= AIMED_KL / kl));
      // Neighbours of one role are taken to lose alike from errors of the same relative size.
      for (const [probe, own] of variances) {
        costs.set(probe, sum(own) ? 2 * kl / group.length / mean(own) : 0);
      }
      level = Math.min(MOST_LEVEL, level * AIMED_KL / kl);
      bar.advance();
    }
  }
  return costs;
}

/** GGUF names the tensors of every architecture `blk.LAYER.ROLE`. */
const LAYER = /^blk\.(\d+)\./;

function layerOf({ name }: Probe): number {
  return Number(LAYER.exec(name)?.[1] ?? 0);
}

function roleOf({ name, kind }: Probe): string {
  return `${name.replace(LAYER, "")} ${kind}`;
}

class Noise {
  #state = 1;

  /** Does to a node's result what errors of this variance in its weights would. Gives its own variance. */
  addTo(use: WeightUse, weightVariance: number): number {
    const { rows, columns, values } = use.output();
    const input = use.kind === "product" ? use.input() : undefined;
    const squares = input
      ? cappedSquares(rowSquares(input.rows), input.isFirst)
      : Float32Array.of(1);
    let state = this.#state;
    for (let row = 0; row < rows; row++) {
      // The experts of one token may all read one row.
      const square = squares[Math.floor(row * squares.length / rows)];
      const scale = Math.sqrt(3 * weightVariance * square) / 2 ** 31;
      for (let at = row * columns, end = at + columns; at < end; at++) {
        state = Math.imul(state, 1664525) + 1013904223 | 0;
        values[at] += scale * state;
      }
    }
    this.#state = state;
    return weightVariance * mean([...squares]);
  }
}
