import { FAMILIES } from "../../model/families.ts";
import { siteOf, type Sublayer, sublayersOf } from "../../model/sublayers.ts";
import { headName, type Transformer } from "../../model/transformer.ts";
import type { Weights } from "../../model/weights.ts";
import {
  addToRows,
  columnSquares,
  type Matrix,
  matrix,
  scaleColumns,
  scaleRows,
} from "../../math/matrix.ts";
import { readLinear } from "../calibrate/forward.ts";
import { loadGram } from "../calibrate/moments.ts";
import type { ArrayStore } from "../calibrate/store.ts";

/** Keeps a nearly dead channel from being blown up past what f16 scales and caches can hold. */
const MAX_FACTOR = 32;

/** A model, with what calibration text puts into each of its sites. */
export interface CalibratedModel extends Transformer, Pick<Weights, "embeddingRestore"> {
  /** The mean square of each activation. */
  squares(site: string): Float32Array;
  gram(site: string): Matrix;
}

/** A site's activations x become `(x - shift) / scale`. */
interface Change {
  scale: Float32Array;
  shift?: Float32Array;
}

/**
 * The same function in weights that quantize better. The kernels round weights and activations by
 * the block, so one loud channel coarsens all its neighbours. Each channel is scaled until it is as
 * loud in the activations as in the weights (SmoothQuant, Xiao et al. 2022), and centred where a bias
 * can take its mean. The inverse folds into whatever wrote the channel, so it costs nothing to run.
 */
export class BalancedModel implements CalibratedModel {
  readonly shape;
  #changes = new Map<string, Change>();
  #sublayers: Sublayer[];
  #headMean?: Float32Array;

  /**
   * @param restoresEmbedding Whether the runtime can undo a change to a tied table on look-up.
   * @param embeddingGradient For a tied table, whose errors also count when a row is looked up. Both
   * uses of a row come as often as its token does, so this simply adds to the head's statistics.
   */
  constructor(
    private model: Transformer,
    private statistics: ArrayStore,
    private restoresEmbedding: boolean,
    private embeddingGradient?: Float32Array,
  ) {
    this.shape = model.shape;
    this.#sublayers = sublayersOf(model.shape);
  }

  get embeddingRestore(): Weights["embeddingRestore"] {
    if (!this.shape.tiedHead || !this.restoresEmbedding) return undefined;
    const scale = this.#change("output_norm").scale.map((factor) => 1 / factor);
    return { scale, shift: this.#meanOfHead() };
  }

  read(name: string): Float32Array {
    const values = this.model.read(name);
    const module = name.replace(/\.(weight|bias)$/, "");
    const isBias = name.endsWith(".bias");
    const { width, tiedHead } = this.shape;
    const table = matrix(values.length / width, width, values);
    if (name === headName(this.shape)) {
      if (this.#centresHead()) addToRows(table, this.#meanOfHead(), -1);
      return scaleColumns(table, this.#change("output_norm").scale).values;
    }
    if (module === "position_embd" && tiedHead && !this.restoresEmbedding) {
      return addToRows(table, this.#meanOfHead(), 1).values;
    }
    if (/(attn|ffn|output)_norm$/.test(module)) {
      const { scale, shift } = this.#change(module);
      return values.map((value, i) => (value - (isBias && shift ? shift[i] : 0)) / scale[i]);
    }
    const sublayer = this.#sublayers.find(({ inputs, output }) =>
      [...inputs, output].includes(module)
    );
    if (!sublayer) return values;

    const { scale, shift } = this.#change(siteOf(name));
    if (!isBias) scaleColumns(matrix(values.length / scale.length, scale.length, values), scale);
    else if (shift) {
      const weight = this.model.read(`${module}.weight`);
      for (let at = 0; at < weight.length; at++) {
        values[Math.floor(at / width)] += weight[at] * shift[at % width];
      }
    }
    const divisors = this.#rowDivisors(module);
    if (divisors) {
      scaleRows(
        matrix(divisors.length, values.length / divisors.length, values),
        divisors.map((each) => 1 / each),
      );
    }
    return values;
  }

  /** A matrix's mean square gradients after the change, given those from before it. */
  gradient(name: string, before: Float32Array): Float32Array {
    const divisors = this.#rowDivisors(name.replace(/\.weight$/, ""));
    return divisors ? before.map((square, row) => square * divisors[row] ** 2) : before;
  }

  squares(site: string): Float32Array {
    const { scale, shift } = this.#change(site);
    return this.#spread(site, shift).map((square, i) => square / scale[i] ** 2);
  }

  gram(site: string): Matrix {
    const { scale, shift } = this.#change(site);
    const inverse = scale.map((factor) => 1 / factor);
    const gram = loadGram(this.statistics, site, !!shift);
    this.#extraSquares(site)?.forEach((square, i) => gram.values[i * (gram.rows + 1)] += square);
    return scaleRows(scaleColumns(gram, inverse), inverse);
  }

  #change(site: string): Change {
    if (!this.#changes.has(site)) this.#changes.set(site, this.#choose(site));
    return this.#changes.get(site)!;
  }

  #choose(site: string): Change {
    const family = FAMILIES[this.shape.family];
    const unchanged = { scale: this.statistics.load(`${site}.mean`).fill(1) };

    if (site === "output_norm") {
      if (this.shape.tiedHead && !this.restoresEmbedding) return unchanged;
      const head = addToRows(this.#head(), this.#meanOfHead(), -1);
      return { scale: balance(this.#spread(site), columnSquares([head])) };
    }
    const sublayer = this.#sublayers.find(({ norm, output }) => site === norm || site === output)!;
    const weightsOf = (modules: string[]) =>
      columnSquares(modules.map((module) => readLinear(this.model, module).weight));
    if (site === sublayer.norm) {
      const shift = family.norm === "layer" ? this.statistics.load(`${site}.mean`) : undefined;
      return { scale: balance(this.#spread(site, shift), weightsOf(sublayer.inputs)), shift };
    }
    // GELU is not linear, so nothing before it can take a scale.
    if (sublayer.kind === "ffn" && family.mlp === "gelu") return unchanged;
    const pooled = (squares: Float32Array) => {
      const sums = new Float32Array(squares.length);
      squares.forEach((square, channel) => sums[this.#writerOf(sublayer, channel)] += square);
      return squares.map((_, channel) => sums[this.#writerOf(sublayer, channel)]);
    };
    return { scale: balance(pooled(this.#spread(site)), pooled(weightsOf([site]))) };
  }

  /** The value or up matrix takes the scales of the hidden channels that it writes. */
  #rowDivisors(module: string): number[] | undefined {
    const sublayer = this.#sublayers.find(({ inputs }) => module === inputs.at(-1));
    if (!sublayer) return undefined;
    const divisors: number[] = [];
    this.#change(sublayer.output).scale.forEach((factor, channel) =>
      divisors[this.#writerOf(sublayer, channel)] = factor
    );
    return divisors;
  }

  /** The row of the value or up matrix that writes a hidden channel. Grouped heads share rows. */
  #writerOf({ kind, layer }: Sublayer, channel: number): number {
    if (kind === "ffn") return channel;
    const { headWidth } = this.shape;
    const kvHead = Math.floor(channel / headWidth / (layer.heads / layer.kvHeads));
    return kvHead * headWidth + channel % headWidth;
  }

  #spread(site: string, shift?: Float32Array): Float32Array {
    const extra = this.#extraSquares(site);
    return this.statistics.load(`${site}.square`)
      .map((square, i) =>
        Math.max(square - (shift?.[i] ?? 0) ** 2, 1e-6 * square) + (extra?.[i] ?? 0)
      );
  }

  #extraSquares(site: string): Float32Array | undefined {
    return site === "output_norm" ? this.embeddingGradient : undefined;
  }

  /** Softmax ignores what all rows of the head share. A tied table must get it back somewhere. */
  #centresHead(): boolean {
    return !this.shape.tiedHead || this.restoresEmbedding || !this.shape.rope;
  }

  #head(): Matrix {
    return matrix(this.shape.vocabSize, this.shape.width, this.model.read(headName(this.shape)));
  }

  #meanOfHead(): Float32Array {
    if (!this.#headMean) {
      const { rows, columns, values } = this.#head();
      const sums = new Float64Array(columns);
      for (let at = 0; at < values.length; at += columns) {
        for (let i = 0; i < columns; i++) sums[i] += values[at + i];
      }
      this.#headMean = Float32Array.from(sums, (sum) => sum / rows);
    }
    return this.#headMean;
  }
}

/** The scales that minimize (Σ x² / s²)(Σ w² s²), which both rounding errors grow with. */
function balance(activationSquares: Float32Array, weightSquares: Float32Array): Float32Array {
  const scales = activationSquares.map((square, i) =>
    ((square + 1e-20) / (weightSquares[i] + 1e-20)) ** 0.25
  );
  const typical = scales.toSorted()[scales.length >> 1];
  return scales.map((scale) => Math.max(1 / MAX_FACTOR, Math.min(MAX_FACTOR, scale / typical)));
}
