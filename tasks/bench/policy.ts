import { InputError } from "../../lib/base/errors.ts";
import { userPath } from "../../lib/base/paths.ts";
import { formatPercent } from "../../lib/base/units.ts";
import { thisHost } from "../../lib/host/identity.ts";
import { ownCpuMs } from "../../lib/host/load.ts";
import { crossValidate } from "../../lib/math/cross_validation.ts";
import { rounded } from "../../lib/measure/footprint.ts";
import { isDisturbed, ROW, type Row, SYNTHETIC } from "../../lib/measure/rows.ts";
import { rowsIn, shippedRows } from "../../lib/measure/store.ts";
import { PROBE_MODEL } from "../../lib/policy/cold_start.ts";
import { partOf, TARGETS } from "../../lib/policy/cost_model.ts";
import { type Observation, observations, shapeName } from "../../lib/policy/features.ts";
import { Predictor } from "../../lib/policy/predictor.ts";
import { trainPolicy } from "../../lib/policy/train.ts";
import type { PolicyResult, PolicyScores } from "../../lib/site/benchmarks.ts";
import { benchCommand, publish, table } from "../cli.ts";
import { accuracyOf, type HeldOutTiming, pointOf, repeatNoise } from "./policy/scores.ts";

const FOLDS = 6;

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
    const result = benchPolicy(await (paths.length ? rowsIn(paths.map(userPath)) : shippedRows()));
    await publish(flags, result, asText);
  });

function asText(result: PolicyResult): string {
  const { repeat_noise: noise, held_out_shapes: heldOut, training } = result;
  const tests: [string, PolicyScores][] = [
    ["Held-out shapes", heldOut],
    ["  on onnx", heldOut.onnx],
    ["  on gguf", heldOut.gguf],
    ["Real from synthetic", result.real_from_synthetic],
  ];
  if (result.lathe_engine) tests.push(["Held-out shapes on Lathe's engine", result.lathe_engine]);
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

/**
 * How well policies trained on some of these rows predict the others. The host with the most rows
 * is the training host. Only the training times are measured anew.
 */
function benchPolicy(all: readonly Row[]) {
  const quiet = observations(all).filter(({ measured }) => !isDisturbed(measured));
  const [home, ...rest] = byHost(quiet);
  if (!hasEnoughShapes(home)) {
    throw new InputError(
      `It takes ${FOLDS} model shapes on one host: run \`lathe sweep --synthetic\``,
    );
  }
  const isReal = ({ variant }: Observation) => variant.method !== SYNTHETIC;
  const heldOut = heldOutShapes(home);
  const [own] = byHost(quiet.filter((row) => partOf(row) === "lathe"));
  const real = home.filter(isReal).map(trialsAfter(home.filter((row) => !isReal(row))));
  // A cold start says nothing of an engine that the training host never ran.
  const parts = new Set(home.map(partOf));
  const cold = byHost(rest.flat().filter((row) => parts.has(partOf(row))))
    .map((rows) => coldStart(home, rows));
  const onRuntime = (name: string) => accuracyOf(heldOut.filter(({ row }) => row.runtime === name));
  const { policy, ...training } = timeTraining(all);
  return {
    hardware: policy.hosts.find(({ key }) => key === home[0].host.key),
    policy: policy.hash,
    repeat_noise: repeatNoise(home),
    held_out_shapes: { ...accuracyOf(heldOut), onnx: onRuntime("onnx"), gguf: onRuntime("gguf") },
    lathe_engine: hasEnoughShapes(own)
      ? { hardware: own[0].host, repeat_noise: repeatNoise(own), ...accuracyOf(heldOutShapes(own)) }
      : undefined,
    real_from_synthetic: accuracyOf(real),
    cold_start: cold.map(({ trials: _, ...summary }) => summary),
    training,
    points: {
      held_out_shapes: heldOut.map(pointOf),
      real_from_synthetic: real.map(pointOf),
      cold_start: cold.flatMap(({ trials }) => trials.map(pointOf)),
    },
  };
}

/** The host with the most rows comes first. */
function byHost(rows: Observation[]): Observation[][] {
  return [...Map.groupBy(rows, ({ host }) => host.key).values()]
    .sort((a, b) => b.length - a.length);
}

function hasEnoughShapes(rows: Observation[] = []): boolean {
  return new Set(rows.map(shapeOf)).size >= FOLDS;
}

function heldOutShapes(rows: Observation[]): HeldOutTiming[] {
  return crossValidate(rows, shapeOf, trialsAfter, FOLDS).map(({ predicted }) => predicted);
}

function shapeOf({ footprint }: Observation): string {
  return shapeName(footprint);
}

/** Trains on one host's rows, and predicts on that host. */
function trialsAfter(training: Observation[]): (row: Observation) => HeldOutTiming {
  const policy = trainPolicy(training);
  const predictor = new Predictor(policy, policy.hosts[0]);
  return (row) => ({ row, host: predictor.host, predicted: predictor.predictCase(row) });
}

/** The policy knows neither this host nor its shapes, and is given only its profile and probes. */
function coldStart(home: Observation[], rows: Observation[]) {
  const probes = rows.filter(({ variant }) => variant.model === PROBE_MODEL);
  const tests = rows.filter((row) => !probes.includes(row));
  const unseen = new Set(rows.map(shapeOf));
  const policy = trainPolicy(home.filter((row) => !unseen.has(shapeOf(row))));
  const { host } = rows[0];
  const trialsWith = (local: Observation[]) => {
    const predictor = new Predictor(policy, host, local);
    return tests.map((row): HeldOutTiming => ({
      row,
      host,
      predicted: predictor.predictCase(row),
    }));
  };
  const trials = trialsWith(probes);
  return {
    hardware: host,
    probe_rows: probes.length,
    repeat_noise: repeatNoise(tests),
    with_probes: accuracyOf(trials),
    profile_only: accuracyOf(trialsWith([])),
    trials,
  };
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
    policy: once.policy,
    cpu: thisHost().cpu,
    rows: rows.length,
    training_s: once.seconds,
    tenfold_training_s: tenfold.seconds,
    prediction_ms: rounded((ownCpuMs() - startMs) / cases.length, 2),
  };
}
