import type { Matrix } from "./matrix.ts";
import { runKernel } from "./products.ts";

/** For each row: the KL from the softmax of `baseline` to that of `logits`, in nats. */
export async function klDivergences(baseline: Float32Array, logits: Matrix): Promise<Float32Array> {
  const [kls] = await runKernel(
    "kl",
    [{ ...logits, values: baseline }, logits],
    (graph, ...both) => {
      const [logP, logQ] = both.map((x) => graph.op("LogSoftmax", [x]));
      const terms = graph.op("Mul", [graph.op("Exp", [logP]), graph.op("Sub", [logP, logQ])]);
      return [graph.op("ReduceSum", [terms, graph.integers(1)])];
    },
  );
  return kls.map((kl) => Math.max(0, kl));
}
