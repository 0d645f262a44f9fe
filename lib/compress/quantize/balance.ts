import type { LinearSpec, ModelSpec, NormSpec, Sublayer, TensorSpec } from "../../model/block.ts";
import { modelSpec, type Transformer } from "../../model/transformer.ts";
import type { Weights } from "../../model/weights.ts";
import { type Gram, scaledGram, withDiagonal } from "../../math/gram.ts";
import { addToRows, columnSquares, matrix, scaleColumns, scaleRows } from "../../math/matrix.ts";
import { readMatrix } from "../calibrate/forward.ts";
import type { Gradients } from "../calibrate/gradients.ts";
import { loadGram } from "../calibrate/moments.ts";
import type { ArrayStore } from "../calibrate/store.ts";

/** Keeps a nearly dead channel from being blown up past what f16 scales and caches can hold. */
const MAX_FACTOR = 32;
/**
 * The power that evens out activations and weights fully. Inside the layers a weaker one loses less,
 * since compensation makes up for much of a loud input's error.
 */
const POWERS = { full: 0.25, layers: 0.15 };

/** A model, with what calibration text puts into each of its sites. */
export interface CalibratedModel extends Transformer, Pick<Weights, "embeddingRestore"> {
  /** How many tokens of text were read. */
  readonly tokens: number;
  /** The mean square of each activation. */
  squares(site: string): Float32Array;
  gram(site: string): Gram;
  /** The mean square gradient of each output of a matrix. */
  gradientSquares(spec: TensorSpec): Float32Array;
  /** The Gram matrix of those gradients, where one is kept. */
  gradientGram(spec: TensorSpec): Gram | undefined;
  /** The mean square gradient of each channel of a row that is looked up as an embedding. */
  readonly lookupCosts: Float32Array;
}

/** A site's activations x become `(x - shift) / scale`. */
interface Change {
  scale: Float32Array;
  shift?: Float32Array;
}

/**
 * The same function in weights that quantize better. The kernels round weights and activations by
 * the block, so one loud channel coarsens all its neighbours. Each channel is scaled towards being as
 * loud in the activations as in the weights (SmoothQuant, Xiao et al. 2022), and centred where a bias
 * can take its mean. The inverse folds into whatever wrote the channel, so it costs nothing to run.
 */
export class BalancedModel implements CalibratedModel {
  readonly shape;
  #changes = new Map<string, Change>();
  #spec: ModelSpec;
  #headMean?: Float32Array;

  /**
   * @param restoresEmbedding Whether the runtime can undo a change to a tied table on look-up.
   * @param gradients May be left out where nothing is rounded to fewer than 8 bits.
   */
  constructor(
    private model: Transformer,
    private statistics: ArrayStore,
    readonly tokens: number,
    private restoresEmbedding: boolean,
    private gradients?: Gradients,
  ) {
    this.shape = model.shape;
    this.#spec = modelSpec(model.shape);
  }

  get embeddingRestore(): Weights["embeddingRestore"] {
    if (!this.shape.tiedHead || !this.restoresEmbedding) return undefined;
    const scale = this.#change(this.#spec.outputNorm.site).scale.map((factor) => 1 / factor);
    return { scale, shift: this.#meanOfHead() };
  }

  read(name: string): Float32Array {
    const values = this.model.read(name);
    const { tensors, sublayers, outputNorm, head, positions } = this.#spec;
    const spec = tensors.get(name)!;
    const isBias = spec.parameter === "bias";
    const { width, tiedHead } = this.shape;
    const table = matrix(values.length / width, width, values);
    if (spec === head) {
      if (this.#centresHead()) addToRows(table, this.#meanOfHead(), -1);
      return scaleColumns(table, this.#change(outputNorm.site).scale).values;
    }
    if (spec === positions && tiedHead && !this.restoresEmbedding) {
      return addToRows(table, this.#meanOfHead(), 1).values;
    }
    const owns = (each?: LinearSpec | NormSpec) => spec === each?.weight || spec === each?.bias;
    const norm = [...sublayers.map(({ norm }) => norm), outputNorm].find(owns);
    if (norm) {
      const { scale, shift } = this.#change(norm.site);
      return values.map((value, i) => (value - (isBias && shift ? shift[i] : 0)) / scale[i]);
    }
    const routed = sublayers.find((each) => each.kind === "mlp" && each.experts?.router === spec);
    if (routed) return scaleColumns(table, this.#change(routed.inputs[0].input).scale).values;
    const linear = sublayers.flatMap(({ inputs, output }) => [...inputs, output]).find(owns);
    if (!linear) return values;

    const { scale, shift } = this.#change(linear.input);
    if (!isBias) scaleColumns(matrix(values.length / scale.length, scale.length, values), scale);
    else if (shift) {
      const weight = this.model.read(linear.weight.name);
      for (let at = 0; at < weight.length; at++) {
        values[Math.floor(at / width)] += weight[at] * shift[at % width];
      }
    }
    const divisors = this.#rowDivisors(linear.weight);
    if (divisors) {
      scaleRows(
        matrix(divisors.length, values.length / divisors.length, values),
        divisors.map((each) => 1 / each),
      );
    }
    return values;
  }

  get lookupCosts(): Float32Array {
    return this.gradients!.lookup;
  }

  gradientSquares(spec: TensorSpec): Float32Array {
    const divisors = this.#rowDivisors(spec);
    return this.gradients!.squares(spec).map((square, row) => square * (divisors?.[row] ?? 1) ** 2);
  }

  gradientGram(spec: TensorSpec): Gram | undefined {
    const [gram, divisors] = [this.gradients!.gram(spec), this.#rowDivisors(spec)];
    return gram && divisors ? scaledGram(gram, divisors) : gram;
  }

  squares(site: string): Float32Array {
    const { scale, shift } = this.#change(site);
    const weight = this.#weightPerToken(site);
    return this.#spread(site, shift).map((square, i) => weight * square / scale[i] ** 2);
  }

  gram(site: string): Gram {
    const { scale, shift } = this.#change(site);
    const weight = this.#weightPerToken(site);
    const inverse = scale.map((factor) => Math.sqrt(weight) / factor);
    const gram = loadGram(this.statistics, site, !!shift, inverse);
    const extra = this.#extraSquares(site);
    if (!extra) return gram;
    return withDiagonal(gram, gram.diagonal.map((own, i) => own + extra[i] * inverse[i] ** 2));
  }

  /** Turns a weighted mean into a weighted sum for each token, which is what gradients multiply. */
  #weightPerToken(site: string): number {
    return this.statistics.load(`${site}.weight_per_token`)[0];
  }

  #change(site: string): Change {
    if (!this.#changes.has(site)) this.#changes.set(site, this.#choose(site));
    return this.#changes.get(site)!;
  }

  #choose(site: string): Change {
    const unchanged = { scale: this.statistics.load(`${site}.mean`).fill(1) };

    if (site === this.#spec.outputNorm.site) {
      // A draft head reads this site too, through a norm that no scale passes.
      if ((this.shape.tiedHead && !this.restoresEmbedding) || this.shape.draftHead) {
        return unchanged;
      }
      const head = addToRows(readMatrix(this.model, this.#spec.head), this.#meanOfHead(), -1);
      return { scale: balance(this.#spread(site), columnSquares([head]), POWERS.full) };
    }
    const sublayer = this.#spec.sublayers
      .find(({ inputs, output }) => site === inputs[0].input || site === output.input)!;
    const weightsOf = (linears: LinearSpec[]) =>
      columnSquares(linears.map(({ weight }) => readMatrix(this.model, weight)));
    if (site !== sublayer.output.input) {
      if (!sublayer.norm) return unchanged;
      const shift = sublayer.norm.bias && this.statistics.load(`${site}.mean`);
      return { scale: balance(this.#spread(site, shift), weightsOf(sublayer.inputs)), shift };
    }
    if (!passesScales(sublayer)) return unchanged;
    const pooled = (squares: Float32Array) => {
      const sums = new Float32Array(squares.length);
      squares.forEach((square, channel) => sums[this.#writerOf(sublayer, channel)] += square);
      return squares.map((_, channel) => sums[this.#writerOf(sublayer, channel)]);
    };
    return { scale: balance(pooled(this.#spread(site)), pooled(weightsOf([sublayer.output]))) };
  }

  /** The value or up matrix takes the scales of the hidden channels that it writes. */
  #rowDivisors(spec: TensorSpec): number[] | undefined {
    const sublayer = this.#spec.sublayers.find(({ inputs }) => spec === inputs.at(-1)!.weight);
    if (!sublayer || !passesScales(sublayer)) return undefined;
    const divisors: number[] = [];
    this.#change(sublayer.output.input).scale.forEach((factor, channel) =>
      divisors[this.#writerOf(sublayer, channel)] = factor
    );
    // Experts share their statistics, and so their scales.
    return Array.from({ length: spec.dims[0] }, (_, row) => divisors[row % divisors.length]);
  }

  /** The row of the value or up matrix that writes a hidden channel. Grouped heads share rows. */
  #writerOf(sublayer: Sublayer, channel: number): number {
    if (sublayer.kind !== "attention") return channel;
    const { heads, kvHeads, headWidth } = sublayer;
    const kvHead = Math.floor(channel / headWidth / (heads / kvHeads));
    return kvHead * headWidth + channel % headWidth;
  }

  #spread(site: string, shift?: Float32Array): Float32Array {
    const extra = this.#extraSquares(site);
    return this.statistics.load(`${site}.square`)
      .map((square, i) =>
        Math.max(square - (shift?.[i] ?? 0) ** 2, 1e-6 * square) + (extra?.[i] ?? 0)
      );
  }

  /**
   * The errors of a tied table also count when a row is looked up. Both uses of a row come as often
   * as its token does, so this simply adds to the head's statistics.
   */
  #extraSquares(site: string): Float32Array | undefined {
    const tied = this.shape.tiedHead && site === this.#spec.outputNorm.site;
    return tied ? this.gradients?.lookup : undefined;
  }

  /** Softmax ignores what all rows of the head share, but a cap does not. A tied table must get it back. */
  #centresHead(): boolean {
    if (this.shape.logitCap) return false;
    return !this.shape.tiedHead || this.restoresEmbedding || !!this.#spec.positions;
  }

  #meanOfHead(): Float32Array {
    if (!this.#headMean) {
      const { rows, columns, values } = readMatrix(this.model, this.#spec.head);
      const sums = new Float64Array(columns);
      for (let at = 0; at < values.length; at += columns) {
        for (let i = 0; i < columns; i++) sums[i] += values[at + i];
      }
      this.#headMean = Float32Array.from(sums, (sum) => sum / rows);
    }
    return this.#headMean;
  }
}

/** Whether each hidden channel is linear in one row of the last input, and nothing else reads that. */
function passesScales(sublayer: Sublayer): boolean {
  if (sublayer.kind === "mlp") return sublayer.gated;
  return sublayer.kind === "attention" && sublayer.cacheOf === undefined &&
    !sublayer.normalizesValues;
}

/** At the full power, these minimize (Σ x² / s²)(Σ w² s²), which both rounding errors grow with. */
function balance(
  activationSquares: Float32Array,
  weightSquares: Float32Array,
  power = POWERS.layers,
): Float32Array {
  const scales = activationSquares.map((square, i) =>
    ((square + 1e-20) / (weightSquares[i] + 1e-20)) ** power
  );
  const typical = scales.toSorted()[scales.length >> 1];
  return scales.map((scale) => Math.max(1 / MAX_FACTOR, Math.min(MAX_FACTOR, scale / typical)));
}
