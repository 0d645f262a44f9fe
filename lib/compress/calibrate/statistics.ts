import { digest } from "../../base/files.ts";
import { progress } from "../../base/progress.ts";
import type { Checkpoint } from "../../model/checkpoint.ts";
import { modelSpec, type Shape, type Transformer } from "../../model/transformer.ts";
import type { Matrix } from "../../math/matrix.ts";
import { ALGORITHM_VERSION } from "../method.ts";
import { embed, LoadedSublayer, readNorm } from "./forward.ts";
import { saveGradients } from "./gradients.ts";
import { Moments, tokenWeights } from "./moments.ts";
import { type ArrayStore, cachedStore } from "./store.ts";

/** Sensitivities are averages over whole rows of weights, so a little text settles them. */
const GRADIENT_TOKENS = 2048;

/** What calibration text does to a model. Each part is gathered once, when first asked for. */
export class Calibration {
  readonly key: string;

  /** Without `withGrams` only means are kept, which is all that K-quants and 8 bits need. */
  constructor(
    readonly model: Checkpoint,
    readonly windows: number[][],
    readonly withGrams: boolean,
  ) {
    this.key = digest(ALGORITHM_VERSION, model.fingerprint, windows, withGrams);
  }

  /** `SITE.mean`, `SITE.square` and `SITE.gram` for every site. */
  activations(): Promise<ArrayStore> {
    const { model, windows, withGrams } = this;
    return cachedStore(
      `${this.key}-activations`,
      withGrams ? gramBytes(model.shape) : 0,
      async (store) => {
        const { sublayers } = modelSpec(model.shape);
        using bar = progress("Calibrating", sublayers.length * windows.length);
        const streams = embed(model, windows);
        for (const sublayer of sublayers) {
          const loaded = new LoadedSublayer(model, sublayer);
          const input = new Moments(model.shape.width, withGrams);
          const output = new Moments(sublayer.hiddenWidth, withGrams);
          for (const residual of streams) {
            const { normed, hidden, tokens } = await loaded.advance(residual);
            await input.add(normed);
            const weights = tokenWeights(residual);
            await output.add(
              hidden,
              tokens ? Float32Array.from(tokens, (at) => weights[at]) : weights,
            );
            bar.advance();
          }
          input.save(store, sublayer.norm.site);
          output.save(store, sublayer.output.input);
        }
        await saveHeadInputs(model, streams, withGrams, store);
      },
    );
  }

  /** `TENSOR.gradient` for every matrix and the head, and `embedding.gradient`. */
  gradients(): Promise<ArrayStore> {
    const windows = this.windows.slice(0, Math.ceil(GRADIENT_TOKENS / this.windows[0].length));
    return cachedStore(
      `${this.key}-gradients`,
      0,
      (store) => saveGradients(this.model, windows, store),
    );
  }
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
  for (const residual of streams) await moments.add(norm(residual).output);
  moments.save(store, outputNorm.site);
}

export function gramBytes(shape: Shape): number {
  return modelSpec(shape).sublayers
    .reduce((sum, { hiddenWidth }) => sum + 4 * (shape.width ** 2 + hiddenWidth ** 2), 0);
}
