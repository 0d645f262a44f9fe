// A model's shape, which is stored, and the description of its blocks that follows from it.
import type {
  Axis,
  Experts,
  LinearSpec,
  ModelSpec,
  NormSpec,
  Role,
  Sublayer,
  TensorSpec,
} from "./block.ts";
import { FAMILIES, type FamilyName } from "./families.ts";
import type { Rope } from "./rope.ts";

export interface LayerShape {
  heads: number;
  kvHeads: number;
  /** With experts, that of one. */
  mlpWidth: number;
  /** A token attends to this many tokens at most, itself included. */
  windowTokens?: number;
  /** In place of the model's. `null` is no rotation. */
  rope?: Rope | null;
}

/** All that the arithmetic and its cost depend on, short of the weights. Plain JSON. */
export interface Shape {
  family: FamilyName;
  vocabSize: number;
  width: number;
  headWidth: number;
  contextTokens: number;
  normEpsilon: number;
  /** The output head is the token embedding, and has no tensor of its own. */
  tiedHead: boolean;
  /** Absent where positions are learned. */
  rope?: Rope;
  /** Default: one over the square root of `headWidth`. */
  attentionScale?: number;
  experts?: Experts;
  /** With experts: the width of a plain MLP, which files state though no layer has one. */
  denseMlpWidth?: number;
  /** In place of the family's list of the matrices that have a bias. */
  biases?: Role[];
  layers: LayerShape[];
}

/** A shape with weights that are read on demand, so memory follows a tensor and not the model. */
export interface Transformer {
  shape: Shape;
  /** Returns a fresh array, which the caller may change. */
  read(name: string): Float32Array;
}

const described = new WeakMap<Shape, ModelSpec>();

/** The result is shared among callers, and must not be changed. */
export function modelSpec(shape: Shape): ModelSpec {
  if (!described.has(shape)) described.set(shape, describe(shape));
  return described.get(shape)!;
}

function describe(shape: Shape): ModelSpec {
  const family = FAMILIES[shape.family];
  const { width, headWidth, experts, biases = family.biases } = shape;
  const tensors = new Map<string, TensorSpec>();
  const sizes = { tokens: shape.vocabSize, places: shape.contextTokens, residual: width };

  /** Makes the modules of one layer, or those outside all layers. */
  function modules(sizes: Partial<Record<Axis, number>>, layer?: number) {
    const nameOf = (role: Role) => layer === undefined ? role : `blk.${layer}.${role}`;
    function tensor(
      role: Role,
      kind: TensorSpec["kind"],
      axes: Axis[],
      more?: Partial<TensorSpec>,
    ) {
      const { parameter = "weight", experts } = more ?? {};
      const dims = axes.map((axis, i) => sizes[axis]! * (experts && !i ? experts.count : 1));
      const name = `${nameOf(role)}.${parameter}`;
      return tensors.set(name, { name, role, parameter, layer, kind, dims, axes, ...more })
        .get(name)!;
    }
    const bias = (role: Role, axis: Axis) => tensor(role, "vector", [axis], { parameter: "bias" });
    const norm = (role: Role, axis: Axis = "residual"): NormSpec => ({
      site: nameOf(role),
      type: family.norm,
      weight: tensor(role, "vector", [axis]),
      bias: family.norm === "layer" ? bias(role, axis) : undefined,
    });
    const linear = (role: Role, axes: Axis[], input = nameOf(role)): LinearSpec => ({
      input,
      weight: tensor(role, "matrix", axes, { input, ...axes.includes("mlp") && { experts } }),
      bias: biases.includes(role) ? bias(role, axes[0]) : undefined,
    });
    return { tensor, norm, linear };
  }

  function sublayers(own: LayerShape, layer: number): Sublayer[] {
    const { heads, kvHeads, mlpWidth: mlp, windowTokens, rope = shape.rope } = own;
    const [queries, keys] = [heads * headWidth, kvHeads * headWidth];
    const { tensor, norm, linear } = modules(
      { ...sizes, queries, keys, head: headWidth, mlp, experts: experts?.count },
      layer,
    );
    const widening = (role: Role, ...inputs: [Role, Axis][]) => {
      const first = norm(role);
      const linears = inputs.map(([role, axis]) => linear(role, [axis, "residual"], first.site));
      return { layer, norm: first, inputs: linears };
    };
    const { activation, gated, headNorms, postNorms } = family;
    return [{
      kind: "attention",
      ...widening("attn_norm", ["attn_q", "queries"], ["attn_k", "keys"], ["attn_v", "keys"]),
      headNorms: headNorms ? [norm("attn_q_norm", "head"), norm("attn_k_norm", "head")] : [],
      heads,
      kvHeads,
      headWidth,
      rope: rope ?? undefined,
      scale: shape.attentionScale ?? headWidth ** -0.5,
      windowTokens,
      hiddenWidth: queries,
      output: linear("attn_output", ["residual", "queries"]),
      postNorm: postNorms && norm("post_attention_norm"),
    }, {
      kind: "mlp",
      ...gated
        ? widening("ffn_norm", ["ffn_gate", "mlp"], ["ffn_up", "mlp"])
        : widening("ffn_norm", ["ffn_up", "mlp"]),
      experts: experts &&
        { ...experts, router: tensor("ffn_gate_inp", "router", ["experts", "residual"]) },
      activation,
      gated,
      hiddenWidth: mlp,
      output: linear("ffn_down", ["residual", "mlp"]),
      postNorm: postNorms && norm("post_ffw_norm"),
    }];
  }

  const { tensor, norm } = modules(sizes);
  const table: Axis[] = ["tokens", "residual"];
  const asHead = { input: "output_norm" };
  const embedding = tensor("token_embd", "embedding", table, shape.tiedHead ? asHead : {});
  return {
    embedding,
    embeddingScale: family.scalesEmbedding ? Math.sqrt(width) : 1,
    positions: shape.rope
      ? undefined
      : tensor("position_embd", "positions", ["places", "residual"]),
    sublayers: shape.layers.flatMap(sublayers),
    outputNorm: norm("output_norm"),
    head: shape.tiedHead ? embedding : tensor("output", "head", table, asHead),
    tensors,
  };
}

export function tensorSpecs(shape: Shape): TensorSpec[] {
  return [...modelSpec(shape).tensors.values()];
}

export function elementCount({ dims }: { dims: readonly number[] }): number {
  return dims.reduce((product, size) => product * size, 1);
}

export function parameterCount(shape: Shape, kind?: TensorSpec["kind"]): number {
  return tensorSpecs(shape)
    .filter((spec) => kind === undefined || spec.kind === kind)
    .reduce((sum, spec) => sum + elementCount(spec), 0);
}

/** The tensor that turns the last hidden state into logits. */
export function headName(shape: Shape): string {
  return modelSpec(shape).head.name;
}

/** Key and value entries that each token of context adds to the cache. */
export function cacheValuesPerToken(shape: Shape): number {
  return shape.layers.reduce((sum, { kvHeads }) => sum + 2 * kvHeads * shape.headWidth, 0);
}
