// The speeds of ONNX Runtime's kernels, for a host that cannot build probe.c.
import "./no_telemetry.ts";
import ort from "onnxruntime-node";
import { Graph } from "../base/onnx_graph.ts";
import { ROW_VALUES, SIDE } from "./c_probe.ts";
import type { Speeds } from "./profile.ts";

/** Billions of `work` a second, in the median run. */
async function rate(
  graph: Graph,
  input: ort.Tensor,
  threads: number,
  work: number,
  limitMs: number,
): Promise<number> {
  const session = await ort.InferenceSession.create(graph.encode(), { intraOpNumThreads: threads });
  await session.run({ x: input });
  const timesMs: number[] = [];
  for (
    const endMs = performance.now() + limitMs;
    timesMs.length < 3 || performance.now() < endMs;
  ) {
    const startMs = performance.now();
    await session.run({ x: input });
    timesMs.push(performance.now() - startMs);
  }
  await session.release();
  const medianMs = timesMs.sort((a, b) => a - b)[timesMs.length >> 1];
  return Number((work / medianMs / 1e6).toPrecision(3));
}

/** The binding copies outputs and not inputs, so each graph sums its rows. */
function summed(type: "float32" | "uint8", body: (graph: Graph, x: string) => string): Graph {
  const graph = new Graph();
  graph.output(
    "y",
    graph.op("ReduceSum", [body(graph, graph.input("x", type)), graph.integers(1)]),
  );
  return graph;
}

export async function onnxProbe(
  threads: number,
  stream: Float32Array,
  limitMs: number,
): Promise<Speeds> {
  const square = [SIDE, SIDE];
  const rows = Math.max(SIDE, 64 * threads);
  const operations = 2 * rows * SIDE * SIDE;
  const floats = (count: number) => new Float32Array(count).fill(0.5);
  const product = summed(
    "float32",
    (graph, x) => graph.op("MatMul", [x, graph.constant("float32", square, floats(SIDE * SIDE))]),
  );
  const integerProduct = summed("uint8", (graph, x) => {
    const weights = graph.constant("int8", square, new Int8Array(SIDE * SIDE).fill(1));
    const scale = graph.constant("float32", [], floats(1));
    return graph.op("com.microsoft.MatMulIntegerToFloat", [x, weights, scale, scale]);
  });
  const streamed = new ort.Tensor(stream, [stream.length / ROW_VALUES, ROW_VALUES]);
  const x = new ort.Tensor(floats(rows * SIDE), [rows, SIDE]);
  const bytes = new ort.Tensor(new Uint8Array(rows * SIDE).fill(1), [rows, SIDE]);
  const read = summed("float32", (_, x) => x);
  return {
    bandwidth_gb_per_s: await rate(read, streamed, threads, stream.byteLength, limitMs),
    gflops: await rate(product, x, threads, operations, limitMs),
    int8_gops: await rate(integerProduct, bytes, threads, operations, limitMs),
  };
}
