// An encoder of the BERT family: its shape, and its tensors under GGUF's names.
//
//   x = norm(token_embd[id] + position_embd[place] + token_types[type])
//   x = attn_output_norm(x + attn_output(attention(attn_q(x), attn_k(x), attn_v(x))))
//   x = layer_output_norm(x + ffn_down(activation(ffn_up(x))))
//
// Every norm is a layer norm, every matrix has a bias, and a token attends to its whole sequence.

export interface EncoderLayerShape {
  heads: number;
  mlpWidth: number;
}

/** All that the arithmetic depends on, short of the weights. Plain JSON. */
export interface EncoderShape {
  vocabSize: number;
  width: number;
  headWidth: number;
  /** The most tokens of a sequence. Its first token has row 0 of `position_embd`. */
  positions: number;
  /** Rows of `token_types`. With none, as in DistilBERT, there is no such tensor. */
  tokenTypes: number;
  normEpsilon: number;
  /** GELU by the error function, or by its tanh approximation. */
  activation: "gelu_erf" | "gelu_tanh";
  /** They may differ after pruning. Each has a head and an MLP channel at least. */
  layers: EncoderLayerShape[];
}

export interface EncoderModel {
  shape: EncoderShape;
  /** Returns a fresh array, which the caller may change. */
  read(name: string): Float32Array;
}

export interface EncoderTensor {
  name: string;
  kind: "table" | "matrix" | "vector";
  /** A matrix has a row for each output. */
  dims: number[];
}

export function encoderTensors(shape: EncoderShape): EncoderTensor[] {
  const { width, headWidth, tokenTypes } = shape;
  const table = (name: string, rows: number): EncoderTensor[] =>
    rows ? [{ name: `${name}.weight`, kind: "table", dims: [rows, width] }] : [];
  const withBias = (name: string, ...dims: number[]): EncoderTensor[] => [
    { name: `${name}.weight`, kind: dims.length > 1 ? "matrix" : "vector", dims },
    { name: `${name}.bias`, kind: "vector", dims: [dims[0]] },
  ];
  return [
    table("token_embd", shape.vocabSize),
    table("position_embd", shape.positions),
    table("token_types", tokenTypes),
    withBias("token_embd_norm", width),
    ...shape.layers.flatMap(({ heads, mlpWidth }, layer) => [
      ...["q", "k", "v"].map((part) =>
        withBias(`blk.${layer}.attn_${part}`, heads * headWidth, width)
      ),
      withBias(`blk.${layer}.attn_output`, width, heads * headWidth),
      withBias(`blk.${layer}.attn_output_norm`, width),
      withBias(`blk.${layer}.ffn_up`, mlpWidth, width),
      withBias(`blk.${layer}.ffn_down`, width, mlpWidth),
      withBias(`blk.${layer}.layer_output_norm`, width),
    ]),
  ].flat();
}
