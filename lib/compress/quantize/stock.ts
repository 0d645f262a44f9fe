// A model as llama-quantize rounds it with an importance matrix: no balancing, and no compensation.
import { cKernels, onAllCores } from "../../math/c_kernels.ts";
import type { TensorSpec } from "../../model/block.ts";
import type { Transformer } from "../../model/transformer.ts";
import { type Layout, SUPERBLOCK, type Weights } from "../../model/weights.ts";

const kernels = cKernels("compress/quantize/stock.c", { round_as_stock: "b b i i b b b b b b" });

/** @param ofSite The sum of each input's squares. The head gets none, as from llama-imatrix. */
export function stockWeights(
  model: Transformer,
  types: Layout["types"],
  ofSite: (site: string) => Float32Array | undefined,
): Weights {
  const importance = ({ kind, input }: TensorSpec) =>
    kind === "matrix" ? ofSite(input!) : undefined;
  return {
    shape: model.shape,
    read: (name) => model.read(name),
    typeOf: (spec) => types[spec.name],
    importance,
    async blocks(spec) {
      const [{ name, grid }, weights] = [types[spec.name], importance(spec)];
      // ggml's own code is quick enough for the few other tensors.
      if (name !== "Q4_K" || !weights) return undefined;
      const [[rows, columns], values] = [spec.dims, model.read(spec.name)];
      if (weights.length !== columns) {
        throw new RangeError(`Got ${weights.length} importances for rows of ${columns} values`);
      }
      const each = (size: number) => new Float32Array(values.length / size);
      const results = {
        codes: new Int8Array(values.length),
        scales: each(grid!.blockSize),
        mins: each(grid!.blockSize),
        scaleUnits: each(SUPERBLOCK),
        minUnits: each(SUPERBLOCK),
      };
      const { round_as_stock } = await kernels();
      await onAllCores((counter) =>
        round_as_stock(counter, values, rows, columns, weights, ...Object.values(results))
      );
      return { ...grid!, ...results };
    },
  };
}
