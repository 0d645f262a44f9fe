// The description of a model's blocks that follows from its shape and its family.
import type {
  Attention,
  Axis,
  DraftHead,
  LayerInputs,
  LinearSpec,
  Mlp,
  ModelSpec,
  NormSpec,
  Role,
  Sublayer,
  TensorSpec,
} from "./block.ts";
import { FAMILIES } from "./families.ts";
import type { LayerShape, Shape } from "./transformer.ts";

/** Gemma 4's table of per-layer embeddings would take 9 GB in f32. */
const TABLE_PARTS = 64;

/** An axis, with its size where the model's or the layer's sizes do not give it. */
type Side = Axis | [Axis, number];

/** Makes the modules of one layer, or those outside all layers, and lists their tensors. */
class Modules {
  readonly family;

  constructor(
    readonly shape: Shape,
    private tensors: Map<string, TensorSpec>,
    private sizes: Partial<Record<Axis, number>>,
    readonly layer?: number,
  ) {
    this.family = FAMILIES[shape.family];
  }

  tensor(role: Role, kind: TensorSpec["kind"], sides: Side[], more?: Partial<TensorSpec>) {
    const { parameter = "weight", experts, name = `${this.#nameOf(role)}.${parameter}` } = more ??
      {};
    const dims = sides.map((side, i) =>
      typeof side === "string" ? this.sizes[side]! * (experts && !i ? experts.count : 1) : side[1]
    );
    const axes = sides.map((side) => typeof side === "string" ? side : side[0]);
    const spec = { name, role, parameter, layer: this.layer, kind, dims, axes, ...more };
    this.tensors.set(name, spec);
    return spec;
  }

  bias(role: Role, side: Side): TensorSpec {
    return this.tensor(role, "vector", [side], { parameter: "bias" });
  }

  norm(role: Role, side: Side = "residual"): NormSpec {
    const type = this.family.norm;
    const weight = this.tensor(role, "vector", [side]);
    const bias = type === "layer" ? this.bias(role, side) : undefined;
    return { site: this.#nameOf(role), type, weight, bias };
  }

  /** The first half of a sublayer. Without a norm, `role` only names the site. */
  widening(role: Role, inputs: [Role, Side][], hasNorm = !this.family.noInputNorms) {
    return {
      layer: this.layer!,
      norm: hasNorm ? this.norm(role) : undefined,
      inputs: inputs.map(([own, side]) => this.#linear(own, [side, "residual"], role)),
    };
  }

  narrowing(role: Role, side: Side, postNorm: Role) {
    return {
      hiddenWidth: typeof side === "string" ? this.sizes[side]! : side[1],
      output: this.#linear(role, ["residual", side], role),
      postNorm: this.family.postNorms && this.norm(postNorm),
    };
  }

  #linear(role: Role, sides: Side[], site: Role): LinearSpec {
    const { experts, biases = this.family.biases } = this.shape;
    const input = this.#nameOf(site);
    return {
      input,
      weight: this.layer === this.shape.layers.length
        ? this.tensor(role, "draft", sides)
        : this.tensor(role, "matrix", sides, { input, ...sides.includes("mlp") && { experts } }),
      bias: biases.includes(role) ? this.bias(role, sides[0]) : undefined,
    };
  }

  #nameOf(role: Role): string {
    return this.layer === undefined ? role : `blk.${this.layer}.${role}`;
  }
}

export function describe(shape: Shape): ModelSpec {
  const { width, experts, recurrence, logitScale: factor } = shape;
  const tensors = new Map<string, TensorSpec>();
  const sizes = { tokens: shape.vocabSize, places: shape.contextTokens, residual: width };

  function modulesOf(own: LayerShape, layer: number): Modules {
    const { heads, kvHeads, mlpWidth: mlp, headWidth: head = shape.headWidth } = own;
    const [queries, keys] = [heads * head, kvHeads * head];
    const ofLayer = { ...sizes, queries, keys, head, mlp, experts: experts?.count };
    return new Modules(shape, tensors, ofLayer, layer);
  }

  function draftHead(own: LayerShape): DraftHead {
    const make = modulesOf(own, shape.layers.length);
    return {
      embeddingNorm: make.norm("nextn.enorm"),
      hiddenNorm: make.norm("nextn.hnorm"),
      projection: make.tensor("nextn.eh_proj", "draft", ["residual", ["residuals", 2 * width]]),
      sublayers: [attention(make, own), plainMlp(make)],
      outputNorm: make.norm("nextn.shared_head_norm"),
    };
  }

  function sublayers(own: LayerShape, layer: number): Sublayer[] {
    const make = modulesOf(own, layer);
    const mixing = own.heads ? attention : recurrence!.delta ? deltaRule : convolution;
    const all: Sublayer[] = [mixing(make, own), plainMlp(make)];
    if (shape.layerInputWidth) all.push(layerInputMlp(make));
    if (make.family.layerGains) {
      all.at(-1)!.gain = make.tensor("layer_output_scale", "vector", [["other", 1]]);
    }
    return all;
  }

  const make = new Modules(shape, tensors, sizes);
  const table: Axis[] = ["tokens", "residual"];
  const asHead = { input: "output_norm" };
  const embedding = make.tensor("token_embd", "embedding", table, shape.tiedHead ? asHead : {});
  return {
    embedding,
    embeddingScale: shape.embeddingScale ?? (make.family.scalesEmbedding ? Math.sqrt(width) : 1),
    positions: shape.rope
      ? undefined
      : make.tensor("position_embd", "positions", ["places", "residual"]),
    layerInputs: layerInputs(make),
    sublayers: shape.layers.flatMap(sublayers),
    outputNorm: { ...make.norm("output_norm"), factor },
    head: shape.tiedHead ? embedding : make.tensor("output", "head", table, asHead),
    draftHead: shape.draftHead && draftHead(shape.layers.find(({ heads }) => heads)!),
    tensors,
  };
}

function attention(make: Modules, own: LayerShape): Attention {
  const { shape, family: { headNorms, normalizesValues, gatesAttention: gated } } = make;
  const { heads, kvHeads, windowTokens, cacheOf } = own;
  const { rope = shape.rope, headWidth = shape.headWidth } = own;
  const queries: Side = gated ? ["other", 2 * heads * headWidth] : "queries";
  const inputs: [Role, Side][] = [["attn_q", queries], ["attn_k", "keys"], ["attn_v", "keys"]];
  const norms: [Role, Axis][] = [["attn_q_norm", "queries"], ["attn_k_norm", "keys"]];
  if (cacheOf !== undefined) inputs.length = norms.length = 1;
  return {
    kind: "attention",
    ...make.widening("attn_norm", inputs),
    headNorms: headNorms
      ? norms.map(([role, all]) => make.norm(role, headNorms === "all" ? all : "head"))
      : [],
    ...{ heads, kvHeads, headWidth, windowTokens, cacheOf, gated },
    normalizesValues: cacheOf === undefined ? normalizesValues : undefined,
    rope: rope ?? undefined,
    scale: shape.attentionScale ?? headWidth ** -0.5,
    temperature: shape.temperature,
    ...make.narrowing("attn_output", "queries", "post_attention_norm"),
  };
}

function deltaRule(make: Modules): Sublayer {
  const { taps, delta } = make.shape.recurrence!;
  const { keyHeads, valueHeads, headWidth } = delta!;
  const filtered: Side = ["filtered", (2 * keyHeads + valueHeads) * headWidth];
  const values: Side = ["values", valueHeads * headWidth];
  const heads: Side = ["values", valueHeads];
  return {
    kind: "delta",
    ...delta!,
    ...make.widening("attn_norm", [
      ["attn_qkv", filtered],
      ["attn_gate", values],
      ["ssm_alpha", heads],
      ["ssm_beta", heads],
    ]),
    filter: make.tensor("ssm_conv1d", "filter", [filtered, ["other", taps]]),
    decayRates: make.tensor("ssm_a", "vector", [heads], { name: `blk.${make.layer}.ssm_a` }),
    stepBias: make.bias("ssm_dt", heads),
    headNorm: make.norm("ssm_norm", ["other", headWidth]),
    ...make.narrowing("ssm_out", values, "post_attention_norm"),
  };
}

function convolution(make: Modules): Sublayer {
  const { width, recurrence } = make.shape;
  const taps: Side = ["other", recurrence!.taps];
  return {
    kind: "convolution",
    ...make.widening("attn_norm", [["shortconv.in_proj", ["filtered", 3 * width]]]),
    filter: make.tensor("shortconv.conv", "filter", [["filtered", width], taps]),
    ...make.narrowing("shortconv.out_proj", ["values", width], "post_attention_norm"),
  };
}

function plainMlp(make: Modules): Mlp {
  const { family: { activation, gated }, shape: { experts } } = make;
  const roles: Role[] = gated ? ["ffn_gate", "ffn_up"] : ["ffn_up"];
  return {
    kind: "mlp",
    ...make.widening("ffn_norm", roles.map((role) => [role, "mlp"])),
    experts: experts &&
      { ...experts, router: make.tensor("ffn_gate_inp", "router", ["experts", "residual"]) },
    activation,
    gated,
    ...make.narrowing("ffn_down", "mlp", "post_ffw_norm"),
  };
}

function layerInputMlp(make: Modules): Mlp {
  const side: Side = ["other", make.shape.layerInputWidth!];
  return {
    kind: "mlp",
    ...make.widening("inp_gate", [["inp_gate", side]], false),
    activation: make.family.activation,
    gated: false,
    readsLayerInput: true,
    ...make.narrowing("proj", side, "post_norm"),
  };
}

function layerInputs(make: Modules): LayerInputs | undefined {
  const { layerInputWidth: width, layers, vocabSize: allRows } = make.shape;
  if (!width) return undefined;
  const all: Side = ["other", width * layers.length];
  const partRows = Math.max(256, Math.ceil(allRows / TABLE_PARTS));
  const table = Array.from({ length: Math.ceil(allRows / partRows) }, (_, index) => {
    const firstRow = index * partRows;
    const rows: Side = ["tokens", Math.min(partRows, allRows - firstRow)];
    const own = { name: `per_layer_token_embd.${index}.weight`, part: { firstRow, allRows } };
    return make.tensor("per_layer_token_embd", "layer_table", [rows, all], own);
  });
  const projection = make.tensor("per_layer_model_proj", "layer_projection", [all, "residual"]);
  return { width, table, projection, norm: make.norm("per_layer_proj_norm", ["other", width]) };
}
