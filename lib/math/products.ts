// Matrix products, on ONNX Runtime's threaded kernels.
import "../host/no_telemetry.ts";
import ort from "onnxruntime-node";
import { usableThreads } from "../host/limits.ts";
import { Graph } from "../base/onnx_graph.ts";
import { type Matrix } from "./matrix.ts";

/** An input of a kernel: values and their dimensions, or a list of integers. */
export type Operand = Matrix | [Float32Array, number[]] | { integers: number[] };

const sessions = new Map<string, Promise<ort.InferenceSession>>();

/** Runs a small graph on ONNX Runtime's kernels. `build` is called once for each `key`. */
export async function runKernel(
  key: string,
  operands: Operand[],
  build: (graph: Graph, ...inputs: string[]) => string[],
): Promise<Float32Array[]> {
  const tensors = operands.map((operand) => {
    if (Array.isArray(operand)) return new ort.Tensor(...operand);
    if ("integers" in operand) return new ort.Tensor(BigInt64Array.from(operand.integers, BigInt));
    return new ort.Tensor(operand.values, [operand.rows, operand.columns]);
  });
  if (!sessions.has(key)) {
    const graph = new Graph();
    const inputs = tensors.map(({ type }, index) => graph.input(`in${index}`, type));
    build(graph, ...inputs).forEach((value, index) => graph.output(`out${index}`, value));
    sessions.set(
      key,
      ort.InferenceSession.create(graph.encode(), {
        intraOpNumThreads: usableThreads(),
        enableMemPattern: false,
        logSeverityLevel: 4,
        // Each session has its own threads, and idle ones must not spin on the others' cores.
        extra: { session: { intra_op: { allow_spinning: "0" }, set_denormal_as_zero: "1" } },
      }),
    );
  }
  const session = await sessions.get(key)!;
  const outputs = await session.run(Object.fromEntries(tensors.map((each, i) => [`in${i}`, each])));
  return session.outputNames.map((name) => outputs[name].data as Float32Array);
}

/** Gives back the working memory that kernels keep between calls. */
export async function releaseKernels(): Promise<void> {
  const open = [...sessions.values()];
  sessions.clear();
  for (const session of open) await (await session).release();
}
