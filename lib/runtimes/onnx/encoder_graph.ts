// An encoder's GGUF file as part of an ONNX graph, with the very weights that the file holds.
import { readExactly } from "../../base/files.ts";
import type { Graph } from "../../base/onnx_graph.ts";
import type { EncoderShape } from "../../model/encoder.ts";
import type { GgufFile } from "../gguf/file.ts";
import type { TensorInFile } from "../gguf/header.ts";
import { dequantize } from "../llama_cpp/quantize.ts";

const FLOAT = { to: 1 };
/** Added to the scores of padding. Its exponential is zero. */
const MASKED = -1e9;

/**
 * Adds the inputs `input_ids` and `attention_mask`, and gives the last hidden states and the mask
 * in floats, each `[batch, tokens, ...]`. Every operator is standard but that for 8-bit matrices.
 */
export function addEncoder(
  graph: Graph,
  file: GgufFile,
  shape: EncoderShape,
): { states: string; mask: string } {
  const { width, headWidth } = shape;
  const stored = new Map(file.tensors.map((tensor) => [tensor.name, tensor]));
  const floats = (name: string) => {
    const tensor = stored.get(name)!;
    return graph.constant("float32", tensor.dims, dequantize(bytesIn(tensor), tensor.type));
  };
  const scalar = (value: number) => graph.constant("float32", [], Float32Array.of(value));
  const integer = (value: number) => graph.constant("int64", [], BigInt64Array.of(BigInt(value)));
  const add = (a: string, b: string) => graph.op("Add", [a, b]);

  function linear(input: string, module: string): string {
    const [weight, bias] = [stored.get(`${module}.weight`)!, floats(`${module}.bias`)];
    if (weight.type.name !== "Q8_0") {
      // The runtime folds this when it loads the graph.
      const transposed = graph.op("Transpose", [floats(weight.name)]);
      return add(graph.op("MatMul", [input, transposed]), bias);
    }
    const [N, K] = weight.dims;
    const sizes = { N, K, bits: 8, block_size: weight.type.blockSize, accuracy_level: 4 };
    const inputs = [input, ...blocksOf(graph, weight), "", "", bias];
    return graph.op("com.microsoft.MatMulNBits", inputs, sizes);
  }

  function tokenRows(ids: string): string {
    const table = stored.get("token_embd.weight")!;
    if (table.type.name !== "Q8_0") return graph.op("Gather", [floats(table.name), ids]);
    const [codes, scales] = blocksOf(graph, table).map((each) => graph.op("Gather", [each, ids]));
    const signed = graph.op("Sub", [graph.op("Cast", [codes], FLOAT), scalar(128)]);
    const rows = graph.op("Mul", [signed, graph.op("Unsqueeze", [scales, graph.integers(-1)])]);
    return graph.op("Reshape", [rows, graph.integers(0, 0, width)]);
  }

  const norm = (input: string, module: string) =>
    graph.op("LayerNormalization", [input, floats(`${module}.weight`), floats(`${module}.bias`)], {
      epsilon: { float: shape.normEpsilon },
    });

  const [ids, given] = ["input_ids", "attention_mask"]
    .map((name) => graph.input(name, "int64", ["batch_size", "sequence_length"]));
  // Counted by the mask, so that padding may be on either side.
  const places = graph.op("Sub", [graph.op("CumSum", [given, integer(1)]), given]);
  const positions = graph.op("Mul", [places, given]);
  let x = add(tokenRows(ids), graph.op("Gather", [floats("position_embd.weight"), positions]));
  if (shape.tokenTypes) x = add(x, graph.op("Gather", [floats("token_types.weight"), integer(0)]));
  x = norm(x, "token_embd_norm");

  const mask = graph.op("Cast", [given], FLOAT);
  const penalty = graph.op("Unsqueeze", [
    graph.op("Mul", [graph.op("Sub", [scalar(1), mask]), scalar(MASKED)]),
    graph.integers(1, 2),
  ]);
  const approximate = shape.activation === "gelu_tanh" ? "tanh" : "none";
  for (const [layer, { heads }] of shape.layers.entries()) {
    const own = (module: string) => `blk.${layer}.${module}`;
    const byHead = (part: string, perm = [0, 2, 1, 3]) => {
      const sizes = graph.integers(0, 0, heads, headWidth);
      return graph.op("Transpose", [graph.op("Reshape", [linear(x, own(part)), sizes])], { perm });
    };
    const products = graph.op("MatMul", [byHead("attn_q"), byHead("attn_k", [0, 2, 3, 1])]);
    const scores = add(graph.op("Mul", [products, scalar(headWidth ** -0.5)]), penalty);
    const mixed = graph.op("MatMul", [graph.op("Softmax", [scores]), byHead("attn_v")]);
    const joined = graph.op("Reshape", [
      graph.op("Transpose", [mixed], { perm: [0, 2, 1, 3] }),
      graph.integers(0, 0, heads * headWidth),
    ]);
    x = norm(add(x, linear(joined, own("attn_output"))), own("attn_output_norm"));
    const hidden = graph.op("Gelu", [linear(x, own("ffn_up"))], { approximate });
    x = norm(add(x, linear(hidden, own("ffn_down"))), own("layer_output_norm"));
  }
  return { states: x, mask: graph.op("Unsqueeze", [mask, graph.integers(2)]) };
}

function bytesIn({ path, offset, bytes }: TensorInFile): Uint8Array<ArrayBuffer> {
  const contents = new Uint8Array(bytes);
  using file = Deno.openSync(path);
  readExactly(file, offset, contents);
  return contents;
}

/** A Q8_0 tensor's codes, plus 128, as `[row, block, column]`, and its scales as `[row, block]`. */
function blocksOf(graph: Graph, tensor: TensorInFile): [codes: string, scales: string] {
  const { dims: [rows, columns], type: { blockSize, blockBytes } } = tensor;
  const from = new DataView(bytesIn(tensor).buffer);
  const scales = new Float32Array(rows * columns / blockSize)
    .map((_, block) => from.getFloat16(block * blockBytes, true));
  const codes = new Uint8Array(rows * columns);
  for (let i = 0; i < codes.length; i++) {
    codes[i] = 128 + from.getInt8(i + 2 * (Math.floor(i / blockSize) + 1));
  }
  return [
    graph.constant("uint8", [rows, columns / blockSize, blockSize], codes),
    graph.constant("float32", [rows, columns / blockSize], scales),
  ];
}
