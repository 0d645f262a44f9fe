// What calibration text puts into each matrix of a model that only llama.cpp can run.
import { InputError } from "../../base/errors.ts";
import { progress } from "../../base/progress.ts";
import { Moments, rowSquares } from "../../compress/calibrate/moments.ts";
import type { ArrayStore } from "../../compress/calibrate/store.ts";
import { columnSquares } from "../../math/matrix.ts";
import { mean, median } from "../../math/stats.ts";
import type { Graph, WeightUse } from "./graph.ts";

/** A token's input counts as no more than this many times the median's square. */
const LOUDEST = 16;
/** What a window's first token counts for, as a share of all its other tokens together. */
const FIRST_TOKEN_SHARE = 0.25;

/** A tensor that the graph only multiplies by or looks up in, so that any type can hold it. */
export interface GraphMatrix {
  name: string;
  /** Matrices that read the same input share a site. Absent for a table that is only looked up. */
  site?: string;
  isLookedUp: boolean;
}

/** In the order in which the graph reaches them. */
export async function findMatrices(graph: Graph): Promise<GraphMatrix[]> {
  const uses: WeightUse[] = [];
  // One token alone would take the graph for decoding, which may differ.
  await graph.run([0, 1, 2, 3], { wants: (use) => (uses.push(use), false) });
  const usable = [...Map.groupBy(uses, ({ name }) => name).values()]
    .filter((own) => own.every(({ kind }) => kind !== "other"));
  const sites = new Map<bigint, string>();
  return usable.map((own) => {
    const [{ name }] = own;
    const product = own.find(({ kind }) => kind === "product");
    if (product && !sites.has(product.inputId)) sites.set(product.inputId, name);
    const isLookedUp = own.some(({ kind }) => kind === "lookup");
    return { name, site: product && sites.get(product.inputId), isLookedUp };
  });
}

/**
 * Saves the moments of each site that the store lacks. Sites are in the graph's order, and named for
 * a matrix that reads them. Where they outgrow `roomBytes`, the text is run once for each part.
 */
export async function saveSiteMoments(
  graph: Graph,
  sites: { name: string; width: number }[],
  windows: number[][],
  store: ArrayStore,
  roomBytes: number,
): Promise<void> {
  const parts: typeof sites[] = [];
  let leftBytes = -1;
  for (const site of sites.filter(({ name }) => !store.has(`${name}.gram`))) {
    const bytes = 4 * site.width * (site.width + windows[0].length);
    if (bytes > leftBytes) {
      parts.push([]);
      leftBytes = roomBytes;
    }
    parts.at(-1)!.push(site);
    leftBytes -= bytes;
  }
  using bar = progress("Calibrating", parts.length * windows.length);
  for (const part of parts) {
    const moments = new Map(part.map(({ name, width }) => [name, new Moments(width, true)]));
    for (const window of windows) {
      const inputs = new Map<string, ReturnType<WeightUse["input"]>>();
      await graph.run(window, {
        wants: ({ name, kind }) => kind === "product" && moments.has(name) && !inputs.has(name),
        see: ({ name, input }) =>
          inputs.set(name, input()).size < moments.size ? undefined : "stop",
      });
      for (const [name, input] of inputs) {
        await moments.get(name)!.add(input.rows, rowWeights(name, input));
      }
      bar.advance();
    }
    for (const [name, own] of moments) await own.save(store, name);
    await store.commit();
  }
}

/** By matrix of the layers: the sum of each input's squares, which is what llama-imatrix gathers. */
export async function importanceWeights(
  graph: Graph,
  windows: number[][],
): Promise<Map<string, Float32Array>> {
  const sums = new Map<string, Float32Array>();
  using bar = progress("Gathering importance weights", windows.length);
  for (const window of windows) {
    await graph.run(window, {
      wants: ({ name, kind }) => kind === "product" && name.startsWith("blk."),
      see({ name, input }) {
        const before = sums.get(name);
        sums.set(
          name,
          columnSquares([input().rows]).map((square, i) => square + (before?.[i] ?? 0)),
        );
      },
    });
    bar.advance();
  }
  return sums;
}

/**
 * A few tokens have inputs a thousand times the others', and would decide everything. Yet all later
 * tokens attend to a window's first, so errors in it are not averaged away, however quiet it is.
 */
function rowWeights(name: string, input: ReturnType<WeightUse["input"]>): Float32Array {
  const squares = rowSquares(input.rows);
  if (!squares.every(Number.isFinite)) {
    throw new InputError(`The input of ${name} is not finite: the file's weights overflow`);
  }
  const capped = cappedSquares(squares, input.isFirst);
  const firsts = squares.filter((_, row) => input.isFirst(row)).length;
  const first = FIRST_TOKEN_SHARE * mean([...capped]) * squares.length / firsts;
  return squares.map((square, row) =>
    square ? (input.isFirst(row) ? first : capped[row]) / square : 1
  );
}

/** The squares of an input's rows as they are counted, with zero for the first token's. */
export function cappedSquares(
  squares: Float32Array,
  isFirst: (row: number) => boolean,
): Float32Array {
  const cap = LOUDEST * median([...squares]) || Infinity;
  return squares.map((square, row) => isFirst(row) ? 0 : Math.min(square, cap));
}
