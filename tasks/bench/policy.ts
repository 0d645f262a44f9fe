import { userPath } from "../../lib/base/paths.ts";
import { formatPercent } from "../../lib/base/units.ts";
import type { benchPolicy } from "../../lib/bench/policy.ts";
import type { accuracyOf } from "../../lib/bench/policy_scores.ts";
import { TARGETS } from "../../lib/policy/cost_model.ts";
import { benchCommand, publish, table } from "../cli.ts";

export default benchCommand(
  "policy",
  "Test the policy on model shapes and hosts that it was not trained on",
  "bench policy --out policy.json",
)
  .argument(
    "[measurements...]",
    "JSON Lines files or folders (default: those that come with Lathe)",
  )
  .action(async (paths: string[], flags) => {
    const { benchPolicy } = await import("../../lib/bench/policy.ts");
    const { rowsIn, shippedRows } = await import("../../lib/measure/store.ts");
    const result = benchPolicy(await (paths.length ? rowsIn(paths.map(userPath)) : shippedRows()));
    await publish(flags, result, asText);
  });

function asText(result: ReturnType<typeof benchPolicy>): string {
  const { repeat_noise: noise, held_out_shapes: heldOut, training } = result;
  const tests: [string, ReturnType<typeof accuracyOf>][] = [
    ["Held-out shapes", heldOut],
    ["  on onnx", heldOut.onnx],
    ["  on gguf", heldOut.gguf],
    ["Real from synthetic", result.real_from_synthetic],
  ];
  for (const { hardware, with_probes, profile_only } of result.cold_start) {
    tests.push([`Cold start: ${hardware.cpu}, threads ${hardware.threads}`, with_probes]);
    tests.push(["  without probes", profile_only]);
  }
  const percents = (...shares: number[]) => shares.map((share) => formatPercent(share));
  const tables = TARGETS.map((target) => {
    const lines = tests.filter(([, { rows }]) => rows).map(([name, scores]) => {
      const { median_error, p90_error, coverage, median_reach, formula } = scores[target];
      const shares = percents(
        median_error,
        p90_error,
        coverage,
        median_reach,
        formula.median_error,
      );
      return [name, String(scores.rows), ...shares];
    });
    const repeats = percents(noise[target].median_error, noise[target].p90_error);
    return table([
      [target, "Rows", "Median", "p90", "Covered", "Reach", "Formula"],
      ...noise.pairs ? [["Repeat noise", String(noise.pairs), ...repeats, "", "", ""]] : [],
      ...lines,
    ]);
  });
  const times = `Training takes ${training.training_s} s on ${training.rows} rows, and ` +
    `${training.tenfold_training_s} s on ten times as many.`;
  return [...tables, times].join("\n\n");
}
