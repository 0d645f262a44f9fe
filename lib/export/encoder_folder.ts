// Writes a trained encoder as an ONNX graph, with its heads, its tokenizer and its task.
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { InputError } from "../base/errors.ts";
import { Graph } from "../base/onnx_graph.ts";
import { formatBytes } from "../base/units.ts";
import { readEncoderLayout } from "../runtimes/gguf/encoder_file.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { addEncoder } from "../runtimes/onnx/encoder_graph.ts";
import { GRAPH_FILE } from "../runtimes/onnx/format.ts";
import { headsBeside, tokenizerJsonIn } from "../variant/encoder_source.ts";
import type { Variant } from "../variant/variant.ts";

/** Protobuf's own limit is a little higher. */
const MAX_GRAPH_BYTES = 2e9;

export async function writeEncoderFolder(variant: Variant, folder: string): Promise<void> {
  // f16 weights become f32.
  if ((variant.precision === "f16" ? 2 : 1) * variant.bytes > MAX_GRAPH_BYTES) {
    throw new InputError(
      `An ONNX file holds ${formatBytes(MAX_GRAPH_BYTES)} at most: train with --precision q8`,
    );
  }
  const [file, graph] = [openGguf(variant.path), new Graph()];
  const [shape, heads] = [readEncoderLayout(file).shape!, headsBeside(file)];
  const { states, mask } = addEncoder(graph, file, shape);
  const addHead = (output: string, head: string, input: () => string, axes: string[]) => {
    const [weight, bias] = [heads[`${head}.weight`], heads[`${head}.bias`]];
    if (!weight) return;
    const [matrix, offsets] = [weight, bias].map(({ dims, values }) =>
      graph.constant("float32", dims, values)
    );
    const product = graph.op("MatMul", [input(), graph.op("Transpose", [matrix])]);
    graph.output(output, graph.op("Add", [product, offsets]), "float32", [...axes, bias.dims[0]]);
  };
  // A sum has the direction of the mean.
  const pooled = () => {
    const kept = graph.op("Mul", [states, mask]);
    const sum = graph.op("ReduceSum", [kept, graph.integers(1)], { keepdims: 0 });
    return graph.op("Div", [sum, graph.op("ReduceL2", [sum, graph.integers(1)])]);
  };
  addHead("pooled_scores", "task.pooled", pooled, ["batch_size"]);
  addHead("token_scores", "task.tokens", () => states, ["batch_size", "sequence_length"]);

  await mkdir(join(folder, "onnx"));
  await writeFile(join(folder, "onnx", GRAPH_FILE), graph.encode());
  // A checkpoint's tokenizer may be saved with a length to cut or to pad to.
  const tokenizer = { ...tokenizerJsonIn(file), truncation: null, padding: null };
  await writeFile(join(folder, "tokenizer.json"), JSON.stringify(tokenizer));
  const task = { ...variant.task, maxTokens: shape.positions };
  await writeFile(join(folder, "task.json"), JSON.stringify(task, null, 2) + "\n");
}
