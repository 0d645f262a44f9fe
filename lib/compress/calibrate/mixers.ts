// What lies between the matrices of each kind of sublayer, with its gradient.
import { addTo, indices, type Matrix, matrix, scaleRows, transpose } from "../../math/matrix.ts";
import {
  type Attention,
  type Convolution,
  DELTA_EPSILON,
  type DeltaRule,
  type Mlp,
  type NormSpec,
  type Recurrent,
  type Sublayer,
} from "../../model/block.ts";
import { temperatureAt, type Transformer } from "../../model/transformer.ts";
import { type Carried, layerInput, residualOf, sharedColumns } from "./carried.ts";
import { addToColumns, columnRange, reshaped, sideBySide, times } from "./columns.ts";
import {
  activate,
  attend,
  convolve,
  deltaRule,
  type Differentiable,
  normalize,
} from "./operations.ts";

export type Norm = (x: Matrix) => Promise<Differentiable<Matrix>>;

/** Takes what a sublayer's inputs wrote for one window, which it may change. */
export type Mixer = (widened: Matrix[], carried?: Carried) => Promise<Differentiable<Matrix[]>>;

/** No norm changes nothing. One of the residual stream leaves out what else a stream carries. */
export function readNorm(model: Transformer, norm?: NormSpec): Norm {
  const gain = norm && model.read(norm.weight.name).map((value) => value * (norm.factor ?? 1));
  const bias = norm?.bias && model.read(norm.bias.name);
  return async (given) => {
    const x = norm && norm.weight.axes[0] !== "residual" ? given : residualOf(model.shape, given);
    const { output, back } = gain
      ? await normalize(x, model.shape.normEpsilon, gain, bias)
      : { output: columnRange(x, 0, x.columns), back: (own: Matrix) => Promise.resolve(own) };
    if (x === given) return { output, back };
    return {
      output,
      back: async (own) => addToColumns(matrix(x.rows, given.columns), 0, await back(own)),
    };
  };
}

export function readMixer(model: Transformer, sublayer: Sublayer): Mixer {
  switch (sublayer.kind) {
    case "mlp":
      return mlpMixer(model, sublayer);
    case "attention":
      return sublayer.gated ? gatedAttention(model, sublayer) : attentionMixer(model, sublayer);
    case "convolution":
      return convolutionMixer(model, sublayer);
    case "delta":
      return deltaMixer(model, sublayer);
  }
}

function mlpMixer(model: Transformer, mlp: Mlp): Mixer {
  if (!mlp.readsLayerInput) return (widened) => activate(mlp, widened);
  return async ([gates], carried) => {
    const mixed = await activate(mlp, [gates, await layerInput(model, carried!.stream, mlp.layer)]);
    return { ...mixed, back: async (gradient) => (await mixed.back(gradient)).slice(0, 1) };
  };
}

function attentionMixer(model: Transformer, attention: Attention): Mixer {
  const { layer, cacheOf, temperature, headWidth } = attention;
  const norms = attention.headNorms.map((norm) => readNorm(model, norm));
  if (attention.normalizesValues) {
    norms.push((x) => normalize(x, model.shape.normEpsilon, new Float32Array(headWidth).fill(1)));
  }
  const shared = sharedColumns(model.shape).get(cacheOf ?? layer);
  const starts = shared ? [shared.first, shared.first + shared.count] : [];
  const sharedIn = (x: Matrix) => starts.map((first) => columnRange(x, first, shared!.count));
  const addShared = (x: Matrix, own: Matrix[]) =>
    starts.forEach((first, i) => addToColumns(x, first, own[i]));
  const heat = (q: Matrix) =>
    temperature ? scaleRows(q, indices(0, q.rows).map((at) => temperatureAt(temperature, at))) : q;
  return async (widened, carried) => {
    const heads = await Promise.all(norms.map((norm, i) => norm(widened[i])));
    const [q, ...own] = widened.map((x, i) => heads[i]?.output ?? x);
    if (shared && own.length && !carried!.gradient) addShared(carried!.stream, own);
    const mixed = await attend(attention, [
      heat(q),
      ...own.length ? own : sharedIn(carried!.stream),
    ]);
    async function back(gradient: Matrix): Promise<Matrix[]> {
      const [ofQueries, ...others] = await mixed.back(gradient);
      if (!own.length) addShared(carried!.gradient!, others.splice(0));
      else if (shared) sharedIn(carried!.gradient!).forEach((later, i) => addTo(others[i], later));
      return await Promise.all([heat(ofQueries), ...others].map((x, i) => heads[i]?.back(x) ?? x));
    }
    return { output: mixed.output, back };
  };
}

const sigmoid = (x: number) => 1 / (1 + Math.exp(-x));

function gatedAttention(model: Transformer, attention: Attention): Mixer {
  const { headWidth, hiddenWidth } = attention;
  const plain = attentionMixer(model, attention);
  return async ([both, ...others], carried) => {
    const [queries, gates] = [0, headWidth].map((first) =>
      reshaped(columnRange(reshaped(both, 2 * headWidth), first, headWidth), hiddenWidth)
    );
    gates.values = gates.values.map(sigmoid);
    const mixed = await plain([queries, ...others], carried);
    const output = times(mixed.output, gates);
    async function back(gradient: Matrix): Promise<Matrix[]> {
      const [ofQueries, ...rest] = await mixed.back(times(gradient, gates));
      const ofGates = times(gradient, output);
      gates.values.forEach((gate, i) => ofGates.values[i] *= 1 - gate);
      const byHead = sideBySide([ofQueries, ofGates].map((x) => reshaped(x, headWidth)));
      return [reshaped(byHead, both.columns), ...rest];
    }
    return { output, back };
  };
}

function readFilter(model: Transformer, { filter: { name, dims } }: Recurrent): Matrix {
  return matrix(dims[1], dims[0], transpose(model.read(name), dims[0], dims[1]));
}

function convolutionMixer(model: Transformer, sublayer: Convolution): Mixer {
  const [filter, width] = [readFilter(model, sublayer), sublayer.hiddenWidth];
  return async ([all]) => {
    const [b, c, x] = [0, 1, 2].map((part) => columnRange(all, part * width, width));
    const filtered = await convolve(times(b, x), filter);
    async function back(gradient: Matrix): Promise<Matrix[]> {
      const before = await filtered.back(times(gradient, c));
      return [sideBySide([times(before, x), times(gradient, filtered.output), times(before, b)])];
    }
    return { output: times(c, filtered.output), back };
  };
}

const SILU = { activation: "silu" } as const;

function deltaMixer(model: Transformer, sublayer: DeltaRule): Mixer {
  const { keyHeads, valueHeads, headWidth, hiddenWidth } = sublayer;
  const [filter, headNorm] = [readFilter(model, sublayer), readNorm(model, sublayer.headNorm)];
  const [keyWidth, group] = [keyHeads * headWidth, valueHeads / keyHeads];
  /** Keys have a length of one, and queries of that over the root of their width. */
  const toLength = (x: Matrix, gain: number) =>
    normalize(x, DELTA_EPSILON / headWidth, new Float32Array(headWidth).fill(gain));
  const gatesOf = deltaGates(model, sublayer);
  return async ([qkv, z, steps, rates]) => {
    const filtered = await convolve(qkv, filter);
    const active = await activate(SILU, [filtered.output]);
    const units = await Promise.all(
      [1 / headWidth, headWidth ** -0.5].map((gain, part) =>
        toLength(columnRange(active.output, part * keyWidth, keyWidth), gain)
      ),
    );
    const gates = gatesOf(steps, rates);
    const mixed = await deltaRule([
      ...units.map(({ output }) => sideBySide(Array(group).fill(output))),
      columnRange(active.output, 2 * keyWidth, hiddenWidth),
      gates.output,
    ]);
    const normed = await headNorm(mixed.output);
    const gated = await activate(SILU, [z, normed.output]);
    async function back(gradient: Matrix): Promise<Matrix[]> {
      const [ofZ, ofNormed] = await gated.back(gradient);
      const [ofQ, ofK, ofV, ofGates] = await mixed.back(await normed.back(ofNormed));
      const ofUnits = await Promise.all([ofQ, ofK].map((x, part) =>
        units[part].back(
          indices(0, group).map((copy) => columnRange(x, copy * keyWidth, keyWidth))
            .reduce((sum, each) => addTo(sum, each)),
        )
      ));
      const [ofFiltered] = await active.back(sideBySide([...ofUnits, ofV]));
      return [await filtered.back(ofFiltered), ofZ, ...await gates.back(ofGates)];
    }
    return { output: gated.output, back };
  };
}

/** For each head, the logarithm of its decay and its rate of learning. */
function deltaGates(model: Transformer, { decayRates, stepBias, valueHeads: heads }: DeltaRule) {
  const [decays, biases] = [model.read(decayRates.name), model.read(stepBias.name)];
  const softplus = (x: number) => Math.max(x, 0) + Math.log1p(Math.exp(-Math.abs(x)));
  return ({ rows, values: steps }: Matrix, { values: rates }: Matrix): Differentiable<Matrix[]> => {
    const output = matrix(rows, 2 * heads);
    steps.forEach((step, i) => {
      output.values[2 * i] = decays[i % heads] * softplus(step + biases[i % heads]);
      output.values[2 * i + 1] = sigmoid(rates[i]);
    });
    const back = ({ values: own }: Matrix) =>
      [
        steps.map((step, i) => own[2 * i] * decays[i % heads] * sigmoid(step + biases[i % heads])),
        rates.map((rate, i) => own[2 * i + 1] * sigmoid(rate) * sigmoid(-rate)),
      ].map((values) => matrix(rows, heads, values));
    return { output, back: (gradient) => Promise.resolve(back(gradient)) };
  };
}
