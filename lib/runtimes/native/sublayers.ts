// Turns the description of each sublayer into calls of the kernels.
import { sum } from "../../math/stats.ts";
import type {
  Attention,
  LinearSpec,
  Mlp,
  NormSpec,
  Recurrent,
  Sublayer,
} from "../../model/block.ts";
import { type Rope, ropeTables } from "../../model/rope.ts";
import { modelSpec, type Shape, temperatureAt } from "../../model/transformer.ts";
import type { TensorPlace } from "../gguf/layout.ts";
import { PASS_TOKENS } from "./abi.ts";
import { attention } from "./attention.ts";
import type { PagedCache } from "./cache.ts";
import { mixtureOfExperts } from "./experts.ts";
import { type Norm, normalization, type Operation, product, type Rows } from "./operations.ts";
import { recurrence, recurrentSublayers } from "./recurrence.ts";
import type { RecurrentState } from "./recurrent_state.ts";
import { sliceFactors, sliceNorms } from "./slices.ts";
import type { WeightLoader } from "./weights.ts";
import type { Workspace } from "./workspace.ts";

/** What a forward pass is made of. */
export interface Parts {
  shape: Shape;
  places: ReadonlyMap<string, TensorPlace>;
  weights: WeightLoader;
  workspace: Workspace;
  cache: PagedCache;
  state?: RecurrentState;
  contextTokens: number;
}

/** The sublayers that have a cache of their own, in the cache's order. */
export function cacheOwners(shape: Shape): Attention[] {
  const { sublayers, draftHead } = modelSpec(shape);
  return [...sublayers, ...draftHead?.sublayers ?? []].filter((each) => each.kind === "attention")
    .filter(({ cacheOf }) => cacheOf === undefined);
}

const widenedWidth = ({ inputs }: Sublayer) => sum(inputs.map(({ weight }) => weight.dims[0]));

export class Sublayers {
  /** A row for each token of the pass. Sublayers change it in place. */
  readonly residual: Rows;
  /** Each token's per-layer embeddings. The caller fills them before each pass. */
  readonly layerInputs?: Rows;
  readonly #normed: Rows;
  readonly #update: Rows;
  readonly #widened: Rows;
  readonly #ungated?: Rows;
  readonly #hidden: Rows;
  readonly #rotations = new Map<string, { rope: Rope; headWidth: number; cos: Rows; sin: Rows }>();

  constructor(private readonly parts: Parts) {
    const { sublayers, layerInputs } = modelSpec(parts.shape);
    const mixers = sublayers.filter(({ kind }) => kind !== "mlp");
    const widest = Math.max(...mixers.map(widenedWidth));
    [this.residual, this.#normed, this.#update] = [0, 1, 2].map(() => this.rows(parts.shape.width));
    this.#widened = this.rows(widest);
    this.#hidden = this.rows(Math.max(...sublayers.map(({ hiddenWidth }) => hiddenWidth)));
    if (mixers.some((each) => each.kind === "attention" && each.gated)) {
      this.#ungated = this.rows(widest);
    }
    this.layerInputs = layerInputs && this.rows(layerInputs.projection.dims[0]);
  }

  rows(width: number): Rows {
    return this.parts.workspace.floats(PASS_TOKENS * width);
  }

  norm(spec: NormSpec, adds = false): Operation {
    return normalization(this.parts.workspace, this.normOf(spec), adds);
  }

  /** Gives a function that moves the residual stream of so many tokens past the sublayer. */
  plan(sublayer: Sublayer): (tokens: number) => void {
    const [{ residual }, normed, update] = [this, this.#normed, this.#update];
    const before = sublayer.norm && this.norm(sublayer.norm);
    const after = sublayer.postNorm && this.norm(sublayer.postNorm, true);
    const mix = this.#mixing(sublayer, !after);
    const [gain] = sublayer.gain ? this.parts.weights.vector(sublayer.gain) : [1];
    const { width } = this.parts.shape;
    return (tokens) => {
      before?.(residual, normed, tokens);
      mix(before ? normed : residual, after ? update : residual, tokens);
      after?.(update, residual, tokens);
      for (let i = 0; gain !== 1 && i < tokens * width; i++) residual[i] *= gain;
    };
  }

  /** Sets every rotation to the positions of the cache's current pass. */
  rotate(tokens: number): void {
    const { cache, contextTokens } = this.parts;
    for (const { rope, headWidth, cos, sin } of this.#rotations.values()) {
      const tables = ropeTables(
        rope,
        headWidth,
        cache.positions.subarray(0, tokens),
        contextTokens,
      );
      cos.set(tables.cos);
      sin.set(tables.sin);
    }
  }

  #mixing(sublayer: Sublayer, adds: boolean): Operation {
    const { workspace, weights, shape: { width } } = this.parts;
    if (sublayer.kind !== "mlp") {
      const widen = product(workspace, sublayer.inputs.map((input) => this.#matrix(input)));
      const mix = sublayer.kind === "attention"
        ? this.#attention(sublayer)
        : this.#recurrence(sublayer);
      const narrow = product(workspace, [this.#matrix(sublayer.output)], { adds });
      return (input, output, tokens) => {
        widen(input, this.#widened, tokens);
        mix(this.#widened, this.#hidden, tokens);
        narrow(this.#hidden, output, tokens);
      };
    }
    if (!sublayer.experts) return this.#mlp(sublayer, adds);
    const { router, count, used } = sublayer.experts;
    const route = product(workspace, [weights.matrix(router)]);
    const experts = Array.from(
      { length: count },
      (_, expert) => this.#mlp(sublayer, false, expert),
    );
    return mixtureOfExperts({ route, experts, used, width, adds });
  }

  #mlp(sublayer: Mlp, adds: boolean, expert?: number): Operation {
    const [{ workspace, shape }, hidden] = [this.parts, this.#hidden];
    const inputs = sublayer.inputs.map((input) => this.#matrix(input, expert));
    const gate = sublayer.gated ? inputs.shift() : undefined;
    const widen = product(workspace, inputs, { gate, activation: sublayer.activation });
    const width = sublayer.hiddenWidth;
    const own = { rowWidth: shape.layers.length * width, first: sublayer.layer * width, width };
    const weigh = sublayer.readsLayerInput && sliceFactors(workspace, "multiply", own);
    const narrow = product(workspace, [this.#matrix(sublayer.output, expert)], { adds });
    return (input, output, tokens) => {
      widen(input, hidden, tokens);
      weigh?.(this.layerInputs!, hidden, tokens);
      narrow(hidden, output, tokens);
    };
  }

  #attention(sublayer: Attention): Operation {
    const { workspace, cache, shape } = this.parts;
    const { layer, cacheOf, headWidth, hiddenWidth, temperature } = sublayer;
    const rowWidth = widenedWidth(sublayer) - (sublayer.gated ? hiddenWidth : 0);
    const norms = sublayer.headNorms.map((norm) => this.normOf(norm));
    const wideNorms = norms.splice(0, norms[0]?.weight.length > headWidth ? norms.length : 0)
      .map((norm, index) => sliceNorms(workspace, { rowWidth, first: index * hiddenWidth }, norm));
    if (sublayer.normalizesValues) {
      norms.push({ ...norms[0], weight: new Float32Array(headWidth).fill(1) });
    }
    const owner = cacheOwners(shape).findIndex((each) => each.layer === (cacheOf ?? layer));
    const attend = attention(workspace, cache.layers[owner], {
      ...sublayer,
      headNorms: norms,
      rotation: sublayer.rope && this.#rotation(sublayer.rope, headWidth),
      readsOnly: cacheOf !== undefined,
    });
    const plain: Operation = (input, output, tokens) => {
      for (const normalize of wideNorms) normalize(input, tokens);
      for (let token = 0; temperature && token < tokens; token++) {
        const factor = temperatureAt(temperature, cache.positions[token]);
        for (let i = 0; factor !== 1 && i < hiddenWidth; i++) input[token * rowWidth + i] *= factor;
      }
      attend(input, output, tokens);
    };
    return sublayer.gated ? this.#gated(sublayer, plain) : plain;
  }

  #gated(sublayer: Attention, attend: Operation): Operation {
    const { heads: count, headWidth: width } = sublayer;
    const [rowWidth, ungated] = [widenedWidth(sublayer), this.#ungated!];
    const gates = { rowWidth, first: width, step: 2 * width, count, width };
    const gate = sliceFactors(this.parts.workspace, "gate", gates);
    return (input, output, tokens) => {
      for (let start = 0, to = 0; start < tokens * rowWidth; start += rowWidth) {
        for (let head = 0; head <= count; head++) {
          // The keys and values follow the last head.
          const from = start + 2 * head * width;
          const part = input.subarray(from, head < count ? from + width : start + rowWidth);
          ungated.set(part, to);
          to += part.length;
        }
      }
      attend(ungated, output, tokens);
      gate(input, output, tokens);
    };
  }

  #recurrence(sublayer: Recurrent): Operation {
    const { workspace, weights, shape, state } = this.parts;
    return recurrence(
      workspace,
      [state!, recurrentSublayers(shape).indexOf(sublayer)],
      sublayer,
      (spec) => weights.vector(spec),
      sublayer.kind === "delta" ? this.normOf(sublayer.headNorm) : undefined,
    );
  }

  #matrix({ weight, bias }: LinearSpec, expert?: number) {
    return this.parts.weights.matrix(weight, bias, expert);
  }

  normOf({ type, weight, bias, factor = 1 }: NormSpec): Norm {
    const { weights, shape } = this.parts;
    return {
      weight: weights.vector(weight).map((gain) => gain * factor),
      bias: bias && weights.vector(bias),
      epsilon: shape.normEpsilon,
      centers: type === "layer",
    };
  }

  #rotation(rope: Rope, headWidth: number) {
    const pairs = (rope.width ?? headWidth) / 2;
    return this.#rotations.getOrInsertComputed(
      JSON.stringify([rope, headWidth]),
      () => ({ rope, headWidth, cos: this.rows(pairs), sin: this.rows(pairs) }),
    );
  }
}
