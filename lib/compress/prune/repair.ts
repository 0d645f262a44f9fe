import { digest } from "../../base/files.ts";
import { progress } from "../../base/progress.ts";
import type { Sublayer } from "../../model/block.ts";
import { modelSpec, parameterCount, type Transformer } from "../../model/transformer.ts";
import { addTo, type Matrix, matrix, scaleRows, select, subtractOuter } from "../../math/matrix.ts";
import { addProduct, multiply } from "../../math/gemm.ts";
import { sum } from "../../math/stats.ts";
import { damp, invert } from "../../math/cholesky.ts";
import { applyLinear, embed, type Linear, LoadedSublayer } from "../calibrate/forward.ts";
import { Moments, tokenWeights } from "../calibrate/moments.ts";
import { type Calibration, saveHeadInputs, statisticsBytes } from "../calibrate/statistics.ts";
import { type ArrayStore, cachedStore } from "../calibrate/store.ts";
import { cut } from "./cut.ts";
import type { PruningPlan } from "./plan.ts";

/** For each unknown per token: shares of an input's own mean square, and of the median one. */
const RIDGE = { own: 0.25, median: 1.5 };
/** Hidden activations are kept between the fit and its use up to this, and computed twice beyond. */
const KEEP_HIDDEN_BYTES = 256 * 2 ** 20;
/** Short windows run together up to this many tokens, since each product first rounds its weights. */
const STREAM_TOKENS = 512;

/** The residual streams of the whole and of the cut model, for windows that lie end to end. */
interface Stream {
  goal: Matrix;
  actual: Matrix;
  lengths: number[];
}

/**
 * Cuts a model and refits what stays, by least squares. The whole and the cut model run side by side,
 * and each sublayer is fitted to bring the cut model's residual stream back to the whole one's, so it
 * also mends what earlier cuts left. The statistics are those of the repaired model.
 */
export async function repair(
  calibration: Calibration,
  plan: PruningPlan,
): Promise<{ model: Transformer; statistics: ArrayStore }> {
  const { model: whole, windows } = calibration;
  const pruned = cut(whole, plan);
  const key = `${calibration.key}-repair-${digest(plan.layers)}`;
  const statistics = await cachedStore(
    key,
    statisticsBytes(pruned.shape) + 4 * parameterCount(pruned.shape, "matrix"),
    async (store) => {
      const streams = streamsOf(embed(whole, windows));
      const { sublayers } = modelSpec(whole.shape);
      const survivors = modelSpec(pruned.shape).sublayers;
      using bar = progress("Refitting the pruned model", sublayers.length);
      for (const sublayer of sublayers) {
        const original = new LoadedSublayer(whole, sublayer);
        const survivor = survivors.find(({ layer, kind }) =>
          plan.layers[layer].source === sublayer.layer && kind === sublayer.kind
        );
        if (survivor) {
          await refit(original, new LoadedSublayer(pruned, survivor), survivor, streams, store);
        } else for (const stream of streams) await advanceGoal(original, stream);
        bar.advance();
      }
      await saveHeadInputs(pruned, streams.map(({ actual }) => actual), true, store);
    },
  );
  const read = (name: string) => statistics.has(name) ? statistics.load(name) : pruned.read(name);
  return { model: { shape: pruned.shape, read }, statistics };
}

function streamsOf(windows: Matrix[]): Stream[] {
  const groups: Matrix[][] = [];
  for (const window of windows) {
    const last = groups.at(-1);
    if (last && sum(last.map(({ rows }) => rows)) + window.rows <= STREAM_TOKENS) last.push(window);
    else groups.push([window]);
  }
  return groups.map((group) => {
    const lengths = group.map(({ rows }) => rows);
    const goal = matrix(sum(lengths), group[0].columns);
    group.forEach(({ values }, at) =>
      goal.values.set(values, sum(lengths.slice(0, at)) * goal.columns)
    );
    return { goal, actual: select(goal), lengths };
  });
}

/** Moves the whole model's stream past a sublayer, and gives what that read. */
async function advanceGoal(original: LoadedSublayer, { goal, lengths }: Stream): Promise<Matrix> {
  const normed = (await original.norm(goal)).output;
  addTo(goal, await applyLinear(original.output, await original.hiddenOfWindows(normed, lengths)));
  return normed;
}

async function refit(
  original: LoadedSublayer,
  pruned: LoadedSublayer,
  sublayer: Sublayer,
  streams: Stream[],
  store: ArrayStore,
): Promise<void> {
  const width = pruned.output.weight.rows;
  const before = new Regression(width, width);
  for (const stream of streams) {
    const normed = (await pruned.norm(stream.actual)).output;
    await before.add(normed, addTo(await advanceGoal(original, stream), normed, -1));
  }
  await before.inputs.save(store, sublayer.inputs[0].input);
  const correction = await before.solve(pruned.inputs.every(({ bias }) => bias));
  for (const linear of pruned.inputs) {
    const { weight, bias } = linear;
    linear.weight = await multiply(weight, correction.weight, { plus: weight });
    if (bias) linear.bias = await applyLinear({ weight, bias }, correction.bias!);
  }

  const hiddenOf = async ({ actual, lengths }: Stream) =>
    await pruned.hiddenOfWindows((await pruned.norm(actual)).output, lengths);
  const after = new Regression(sublayer.hiddenWidth, width);
  const kept: Matrix[] = [];
  for (const stream of streams) {
    const { goal, actual } = stream;
    const hidden = await hiddenOf(stream);
    const miss = addTo(
      addTo(select(goal), actual, -1),
      await applyLinear(pruned.output, hidden),
      -1,
    );
    await after.add(hidden, miss, tokenWeights(goal));
    if ((kept.length + 1) * streams[0].goal.rows * hidden.columns * 4 <= KEEP_HIDDEN_BYTES) {
      kept.push(hidden);
    }
  }
  await after.inputs.save(store, sublayer.output.input);
  const { weight, bias } = await after.solve(!!pruned.output.bias);
  addTo(pruned.output.weight, weight);
  if (bias) addTo(pruned.output.bias!, bias);
  for (const [at, stream] of streams.entries()) {
    addTo(stream.actual, await applyLinear(pruned.output, kept[at] ?? await hiddenOf(stream)));
  }

  const linears = [...pruned.inputs, pruned.output];
  [...sublayer.inputs, sublayer.output].forEach(({ weight, bias }, i) => {
    store.save(weight.name, linears[i].weight.values);
    if (bias) store.save(bias.name, linears[i].bias!.values);
  });
}

/** Weighted ridge regression, gathered a window at a time. */
class Regression {
  readonly inputs: Moments;
  #outputs: Moments;
  #cross: Matrix;

  constructor(inputWidth: number, outputWidth: number) {
    this.inputs = new Moments(inputWidth, true);
    this.#outputs = new Moments(outputWidth, false);
    this.#cross = matrix(outputWidth, inputWidth);
  }

  async add(x: Matrix, y: Matrix, weights?: Float32Array): Promise<void> {
    await this.inputs.add(x, weights);
    await this.#outputs.add(y, weights);
    const weighted = weights ? scaleRows(select(y), weights) : y;
    await addProduct(this.#cross, weighted, x, { transposeA: true, rounded: true });
  }

  async solve(withBias: boolean): Promise<Linear> {
    const { weight: tokens } = this.inputs;
    const [meanX, meanY] = [this.inputs.mean(), this.#outputs.mean()];
    const gram = this.inputs.gram();
    const cross = addTo(matrix(meanY.length, meanX.length), this.#cross, 1 / tokens);
    if (withBias) {
      subtractOuter(gram, meanX, meanX);
      subtractOuter(cross, meanY, meanX);
    }
    // The fewer tokens there are for each unknown, the more the fit is held to zero.
    const scarcity = gram.rows / tokens;
    const weight = await multiply(
      cross,
      await invert(damp(gram, 0.002 + RIDGE.own * scarcity, RIDGE.median * scarcity)),
    );
    if (!withBias) return { weight };
    const row = (values: Float32Array) => matrix(1, values.length, values);
    return {
      weight,
      bias: await multiply(row(meanX), weight, {
        transposeB: true,
        plus: row(meanY),
        negate: true,
      }),
    };
  }
}
