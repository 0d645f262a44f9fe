// Gives Lathe's graph the inputs and outputs that other programs expect of a decoder in ONNX.
import { copyFile } from "node:fs/promises";
import { join } from "node:path";
import { InputError } from "../../base/errors.ts";
import { Graph } from "../../base/onnx_graph.ts";
import type { Shape } from "../../model/transformer.ts";
import { DEFAULT_CONTEXT_TOKENS } from "../engine.ts";
import { GRAPH_FILE, paddedHeadWidth, WEIGHTS_FILE } from "./format.ts";
import { paddedRopeTables } from "./rotation.ts";
import { appendAligned } from "./weight_file.ts";

/** The name under which Transformers.js fetches a graph's weights. */
const DATA_FILE = `${GRAPH_FILE}_data`;
const INT32 = { to: 6 };

/** What a program needs to know to run the graph. */
export function portableShape(shape: Shape) {
  const [{ heads, kvHeads }] = shape.layers;
  if (shape.layers.some((layer) => layer.kvHeads !== kvHeads)) {
    throw new InputError(
      "Pruning left this variant's layers with different numbers of heads, and other programs " +
        "give every layer one size of cache: export a variant that is not pruned",
    );
  }
  const shortTokens = shape.rope?.long?.aboveTokens ?? Infinity;
  return {
    heads,
    kvHeads,
    layers: shape.layers.length,
    headWidth: paddedHeadWidth(shape),
    // LongRoPE has two tables and the graph one, which is to be the one that Lathe uses by default.
    contextTokens: Math.min(
      shape.contextTokens,
      shortTokens < DEFAULT_CONTEXT_TOKENS ? Infinity : shortTokens,
    ),
    takesPositions: !shape.rope,
  };
}

/** Writes the graph of the variant in `source`, and its weights, into a folder. */
export async function writePortableOnnx(
  source: string,
  folder: string,
  shape: Shape,
): Promise<void> {
  const { kvHeads, layers, headWidth, contextTokens, takesPositions } = portableShape(shape);
  await copyFile(join(source, WEIGHTS_FILE), join(folder, DATA_FILE));
  using data = await Deno.open(join(folder, DATA_FILE), { write: true });
  const own = Graph.decode(await Deno.readFile(join(source, GRAPH_FILE)));
  const graph = own.emptySibling();
  const byToken = ["batch_size", "sequence_length"];
  const ids = graph.input("input_ids", "int64", byToken);
  const mask = graph.input("attention_mask", "int64", ["batch_size", "total_sequence_length"]);
  const scalar = (value: number) => graph.constant("int64", [], BigInt64Array.of(BigInt(value)));
  const length = (of: string) => graph.op("Shape", [of], { start: 1, end: 2 });
  const held = graph.op("ReduceSum", [mask, graph.integers(1)], { keepdims: 0 });
  const fed: Record<string, string> = {
    tokens: graph.op("Cast", [ids], INT32),
    last: graph.op("Cast", [graph.op("Sub", [held, scalar(1)])], INT32),
    total: graph.op("Cast", [length(mask)], INT32),
    rows: graph.op("Range", [scalar(0), graph.op("Squeeze", [length(ids)]), scalar(1)]),
  };
  if (takesPositions) {
    fed.positions = graph.op("Cast", [graph.input("position_ids", "int64", byToken)], INT32);
  }
  const tables = paddedRopeTables(shape, contextTokens, contextTokens);
  for (const [name, [values, dims]] of Object.entries(tables)) {
    fed[name] = graph.constant("float32", dims, appendAligned(data, [values]));
  }
  const planes = Array.from({ length: layers }, (_, layer) => [
    { own: `keys.${layer}`, usual: `${layer}.key` },
    { own: `values.${layer}`, usual: `${layer}.value` },
  ]).flat();
  const cache = (tokens: string) => ["batch_size", kvHeads, tokens, headWidth];
  for (const { own, usual } of planes) {
    fed[own] = graph.input(`past_key_values.${usual}`, "float32", cache("past_sequence_length"));
  }
  graph.append(own, fed);
  graph.output("logits", "logits", "float32", [...byToken, shape.vocabSize]);
  for (const { own, usual } of planes) {
    graph.output(`present.${usual}`, `next.${own}`, "float32", cache("total_sequence_length"));
  }
  graph.moveWeights(DATA_FILE);
  await Deno.writeFile(join(folder, GRAPH_FILE), graph.encode());
}
