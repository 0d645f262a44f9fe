import { InputError } from "../../lib/base/errors.ts";
import { userPath } from "../../lib/base/paths.ts";
import { formatPercent } from "../../lib/base/units.ts";
import { thisHost } from "../../lib/host/identity.ts";
import { ownCpuMs } from "../../lib/host/load.ts";
import { rounded } from "../../lib/measure/footprint.ts";
import { isDisturbed, ROW, type Row } from "../../lib/measure/rows.ts";
import { rowsIn, shippedRows } from "../../lib/measure/store.ts";
import { TARGETS } from "../../lib/policy/cost_model.ts";
import { observations } from "../../lib/policy/features.ts";
import { Predictor } from "../../lib/policy/predictor.ts";
import { trainPolicy } from "../../lib/policy/train.ts";
import type { PolicyResult } from "../../lib/site/benchmarks.ts";
import { benchCommand, publish, table } from "../cli.ts";
import { FOLDS, heldOutTests, xeonTests } from "./policy/held_out.ts";
import { pointOf, scoresOf } from "./policy/scores.ts";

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
    const rows = await (paths.length ? rowsIn(paths.map(userPath)) : shippedRows());
    const quiet = observations(rows).filter(({ measured }) => !isDisturbed(measured));
    const tests = [...paths.length ? [] : await xeonTests(quiet), ...heldOutTests(quiet)];
    if (!tests.length) {
      throw new InputError(
        `It takes ${FOLDS} model shapes on one host: run \`lathe sweep --synthetic\``,
      );
    }
    const result: PolicyResult = {
      tests: tests.map(scoresOf),
      training: timeTraining(rows),
      points: tests.find(({ name }) => name === "Shapes held out")?.trials.map(pointOf) ?? [],
    };
    await publish(flags, result, asText);
  });

function asText({ tests, training }: PolicyResult): string {
  const head = ["Rows", "Median", "p90", "No forest", "Its p90", "Formula", "Noise", "Covered"];
  const tables = TARGETS.map((target) =>
    table([
      [target, "Engine", "CPU", ...head],
      ...tests.map(({ name, engine, cpu, [target]: own }) => [
        name,
        engine,
        cpu,
        String(own.rows),
        ...[
          ...[own, own.without_forest].flatMap((each) => [each.median_error, each.p90_error]),
          own.formula.median_error,
          own.repeat_noise?.median_error,
          own.coverage,
        ].map((share) => share === undefined ? "" : formatPercent(share)),
      ]),
    ], 3)
  );
  const times = `Training takes ${training.training_s} s on ${training.rows} rows, and ` +
    `${training.tenfold_training_s} s on ten times as many.`;
  return [...tables, times].join("\n\n");
}

/** From the text of the rows, as `train` does. In CPU time, which other work hardly changes. */
function timeTraining(rows: readonly Row[]) {
  const timed = (copies: number) => {
    // Each copy is of other shapes, so that none is merged away as a repeat.
    const lines = Array.from(
      { length: copies },
      (_, copy) =>
        rows.map((row) =>
          JSON.stringify(row, (key, value) => key === "vocab_size" ? value + copy : value)
        ),
    ).flat();
    const startMs = ownCpuMs();
    const policy = trainPolicy(lines.map((line) => ROW.parse(JSON.parse(line))));
    return { policy, seconds: rounded((ownCpuMs() - startMs) / 1000, 3) };
  };
  const [once, tenfold] = [timed(1), timed(10)];
  const startMs = ownCpuMs();
  const cases = observations(rows);
  const predictor = new Predictor(once.policy, { ...cases[0].host });
  for (const each of cases) predictor.predictCase(each);
  return {
    policy: once.policy.hash,
    cpu: thisHost().cpu,
    rows: rows.length,
    training_s: once.seconds,
    tenfold_training_s: tenfold.seconds,
    prediction_ms: rounded((ownCpuMs() - startMs) / cases.length, 2),
  };
}
