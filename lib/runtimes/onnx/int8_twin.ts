// The block kernels are the fastest for one token, where reading the weights is all the work. For
// many tokens the plain int8 product is twice as fast, and it needs one scale for a whole row.
import { dirname, join } from "node:path";
import { readExactly } from "../../base/files.ts";
import { GRAPH_FILE, WEIGHTS_FILE } from "./format.ts";
import { rowQuantizer } from "./int8_rows.ts";
import { type External, Graph } from "../../base/onnx_graph.ts";
import { Session } from "./session.ts";
import { appendAligned } from "./weight_file.ts";

/** Keeps a token whose activations are all zero from dividing by zero. */
const LEAST_PEAK = 1e-20;

/**
 * Writes a variant's graph again, in a temporary folder, with its layers' products in int8.
 * Disposing of the result deletes it, which a session that has loaded it does not mind.
 */
export function writeInt8Twin(folder: string): { path: string } & Disposable {
  const path = join(Deno.makeTempDirSync({ prefix: "lathe-" }), GRAPH_FILE);
  using cleanUp = new DisposableStack();
  cleanUp.defer(() => remove(dirname(path)));
  using source = Deno.openSync(join(folder, WEIGHTS_FILE));
  using target = Deno.createSync(join(dirname(path), WEIGHTS_FILE));
  const read = ({ offset, length }: External) => {
    const bytes = new Uint8Array(length);
    readExactly(source, offset, bytes);
    return bytes;
  };
  const append = (data: ArrayBufferView) => appendAligned(target, [data]);

  const original = Graph.decode(Deno.readFileSync(join(folder, GRAPH_FILE)));
  const byRows = rowQuantizer(saturates(path) ? 63 : 127);
  const twin = original.rewritten((graph, node) => {
    if (node.type !== "MatMulNBits" || node.integers.N % 4) return;
    const [input, codes, scales, , , bias] = node.inputs;
    // The head sees one token of a prompt, so it stays as it is.
    if (original.makerOf(input).inputs.includes("rows")) return;
    const { N: rows, K: columns, bits, block_size: blockSize } = node.integers;
    const { values, rowScales } = byRows({
      ...{ rows, columns, bits, blockSize },
      codes: read(original.placeOf(codes)),
      scales: new Float16Array(read(original.placeOf(original.makerOf(scales).inputs[0])).buffer),
    });
    const weights = graph.constant("int8", [columns, rows], append(values));
    return product(graph, input, [weights, graph.constant("float32", [rows], rowScales)], bias);
  }, (place) => append(read(place)));
  Deno.writeFileSync(path, twin.encode());
  return Object.assign(cleanUp.move(), { path });
}

/** The kernel takes one scale for all tokens, so each is first brought to a peak of 1. */
function product(graph: Graph, input: string, weights: string[], bias: string): string {
  const peak = graph.op("Add", [
    graph.op("ReduceMax", [graph.op("Abs", [input]), graph.integers(2)]),
    graph.constant("float32", [], Float32Array.of(LEAST_PEAK)),
  ]);
  const levelled = graph.op("Div", [input, peak]);
  const raw = graph.op("com.microsoft.DynamicQuantizeMatMul", [levelled, ...weights]);
  const scaled = graph.op("Mul", [raw, peak]);
  return bias ? graph.op("Add", [scaled, bias]) : scaled;
}

/** On x64 without VNNI the kernel adds pairs of products in 16 bits, which 8-bit weights overflow. */
function saturates(scratchPath: string): boolean {
  const size = 16;
  const graph = new Graph();
  graph.output(
    "y",
    graph.op("com.microsoft.DynamicQuantizeMatMul", [
      graph.input("x", "float32"),
      graph.constant("int8", [size, size], new Int8Array(size * size).fill(127)),
      graph.constant("float32", [size], new Float32Array(size).fill(1 / 127)),
    ]),
  );
  Deno.writeFileSync(scratchPath, graph.encode());
  const [x, y] = [1, 0].map((value) => new Float32Array(size * size).fill(value));
  using session = new Session(scratchPath, 1);
  using binding = session.bind({ x: [x, [size, size]] }, { y: [y, [size, size]] });
  binding.run();
  return Math.abs(y[0] - size) > 0.1;
}

function remove(folder: string): void {
  try {
    Deno.removeSync(folder, { recursive: true });
  } catch { /* Windows holds on to a file that is mapped. */ }
}
