import { digest } from "../../base/files.ts";
import { noteOnce, progress } from "../../base/progress.ts";
import { formatDuration } from "../../base/units.ts";
import { knownHost } from "../../host/profile.ts";
import { overlapped } from "../../math/c_kernels.ts";
import { mean } from "../../math/stats.ts";
import type { LinearSpec } from "../../model/block.ts";
import type { Checkpoint } from "../../model/checkpoint.ts";
import {
  modelSpec,
  parameterCount,
  type Shape,
  type Transformer,
} from "../../model/transformer.ts";
import type { Matrix } from "../../math/matrix.ts";
import { CALIBRATION_VERSION, gradientTokens, LARGE_MODEL_PARAMETERS } from "../method.ts";
import { calibrationOperations, forwardOperations, workSeconds } from "../work.ts";
import { residualOf } from "./carried.ts";
import { embed, LoadedSublayer, readNorm } from "./forward.ts";
import { type Gradients, loadGradients, saveForwardPass, saveGradients } from "./gradients.ts";
import { gramBytes, Moments, tokenWeights } from "./moments.ts";
import { type ArrayStore, cachedStore } from "./store.ts";
import { StoredStreams } from "./streams.ts";

/** What calibration text does to a model. Each part is gathered once, when first asked for. */
export class Calibration {
  readonly key: string;

  /** Without `withGrams` only means are kept, which is all that 8 bits need. */
  constructor(
    readonly model: Checkpoint,
    readonly windows: number[][],
    readonly withGrams: boolean,
  ) {
    this.key = digest(CALIBRATION_VERSION, model.fingerprint, windows, withGrams);
  }

  /** `SITE.mean`, `SITE.square` and `SITE.gram` for every site. */
  async activations(): Promise<ArrayStore> {
    const { model, windows, withGrams } = this;
    const gradients = withGrams ? await this.gradients() : undefined;
    const bytes = withGrams ? statisticsBytes(model.shape) : 0;
    return await cachedStore(`${this.key}-activations`, bytes, async (store) => {
      await this.#announce();
      const { sublayers } = modelSpec(model.shape);
      const count = sublayers.length;
      using bar = progress("Calibrating", count * windows.length);
      const stored = new StoredStreams(store, windows);
      const start = () => embed(model, windows);
      const streams = await stored.run("forward", count, start, async (index, streams) => {
        const sublayer = sublayers[index];
        const loaded = new LoadedSublayer(model, sublayer);
        const input = new Moments(model.shape.width, withGrams);
        const output = new Moments(sublayer.hiddenWidth, withGrams);
        const advance = async (residual: Matrix) => ({
          residual,
          ...await loaded.advance(residual),
        });
        for await (const { residual, normed, hidden, tokens } of overlapped(streams, advance)) {
          const even = new Float32Array(normed.rows).fill(1);
          await input.add(normed, withFirstToken(even, sublayer.inputs, gradients));
          const weights = withFirstToken(tokenWeights(residualOf(model.shape, residual)), [
            sublayer.output,
          ], gradients);
          await output.add(
            hidden,
            tokens ? Float32Array.from(tokens, (at) => weights[at]) : weights,
          );
          bar.advance();
        }
        await input.save(store, sublayer.inputs[0].input);
        await output.save(store, sublayer.output.input);
      });
      await saveHeadInputs(model, streams, withGrams, store);
      stored.discard(`forward-${count}`);
    });
  }

  async gradients(): Promise<Gradients> {
    return loadGradients(await this.#gradientStore());
  }

  /** By site, from the first part of the gradients' pass. The rest of it can follow later. */
  async importance(): Promise<(site: string) => Float32Array | undefined> {
    const store = await this.#gradientStore({ forwardOnly: true });
    return (site) => store.has(`${site}.importance`) ? store.load(`${site}.importance`) : undefined;
  }

  /** Follows all that was gathered. */
  async fingerprint(): Promise<string> {
    const gradients = this.withGrams && (await this.#gradientStore()).fingerprint;
    return digest(this.key, gradients, (await this.activations()).fingerprint);
  }

  #gradientStore({ forwardOnly = false } = {}): Promise<ArrayStore> {
    const { model, windows: all } = this;
    const windows = all.slice(0, Math.ceil(gradientTokens(all.flat().length) / all[0].length));
    return cachedStore(
      `${digest(CALIBRATION_VERSION, model.fingerprint, windows)}-gradients`,
      4 * windows.flat().length * model.shape.width * 2 * model.shape.layers.length,
      async (store) => {
        if (forwardOnly) return void await saveForwardPass(model, windows, store);
        await this.#announce();
        await saveGradients(model, windows, store);
      },
      !forwardOnly,
    );
  }

  async #announce(): Promise<void> {
    const { model: { shape }, windows, withGrams } = this;
    if (parameterCount(shape) <= LARGE_MODEL_PARAMETERS) return;
    const count = withGrams ? calibrationOperations : forwardOperations;
    const time = formatDuration(
      workSeconds(count(shape, windows.flat().length), await knownHost()),
    );
    noteOnce(
      `Calibration takes about ${time}, once. --method quick skips it, and loses more quality.`,
    );
  }
}

/**
 * Every later token attends to a window's first, so an error in its key or value is not averaged
 * away as the others' are. Its gradients say how much more it counts.
 */
function withFirstToken(
  weights: Float32Array,
  readers: LinearSpec[],
  gradients?: Gradients,
): Float32Array {
  const measured = readers.flatMap(({ weight }) => gradients?.firstTokenWeight(weight) ?? []);
  if (measured.length) weights[0] = mean(measured);
  return weights;
}

export async function saveHeadInputs(
  model: Transformer,
  streams: Matrix[],
  withGram: boolean,
  store: ArrayStore,
): Promise<void> {
  const { outputNorm } = modelSpec(model.shape);
  const norm = readNorm(model, outputNorm);
  const moments = new Moments(model.shape.width, withGram);
  for (const residual of streams) await moments.add((await norm(residual)).output);
  await moments.save(store, outputNorm.site);
}

/** On disk, for the activations. */
export function statisticsBytes(shape: Shape): number {
  return modelSpec(shape).sublayers
    .reduce((sum, { hiddenWidth }) => sum + gramBytes(shape.width) + gramBytes(hiddenWidth), 0);
}
