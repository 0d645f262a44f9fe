import { progress } from "../../base/progress.ts";
import { tensorSpecs } from "../../model/transformer.ts";
import { readMatrix } from "../calibrate/forward.ts";
import type { BalancedModel } from "./balance.ts";
import { gptqFactor } from "./gptq.ts";
import { nearestScales } from "./grid.ts";

const GRID = { bits: 4, blockSize: 32 };

/**
 * The KL that rounding each site's matrices to 4 bits is predicted to cost. Rounding adds an error of
 * variance step² / 12 to a weight, the input's cost after compensation carries that to an output, and
 * the output's measured gradient carries it to the predictions.
 */
export async function fourBitCosts(
  model: BalancedModel,
  gradientOf: (tensor: string) => Float32Array,
): Promise<Record<string, number>> {
  const sites = Map.groupBy(tensorSpecs(model.shape), ({ input }) => input);
  using bar = progress("Weighing each matrix", sites.size);
  const result: Record<string, number> = {};
  for (const [site, specs] of sites) {
    bar.advance();
    if (!site) continue;
    result[site] = 0;
    const { costs } = await gptqFactor(model.gram(site));
    if (costs.length % GRID.blockSize) continue;
    const blockCosts = new Float64Array(costs.length / GRID.blockSize);
    costs.forEach((cost, input) => blockCosts[Math.floor(input / GRID.blockSize)] += cost);
    for (const spec of specs) {
      const gradient = model.gradient(spec, gradientOf(spec.name));
      nearestScales(readMatrix(model, spec), GRID).forEach((step, block) => {
        const row = Math.floor(block / blockCosts.length);
        result[site] += gradient[row] * blockCosts[block % blockCosts.length] * step * step / 24;
      });
    }
  }
  return result;
}
