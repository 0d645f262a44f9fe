// The ways in which measurements are kept from a policy, which must then predict them.
import { readJson } from "../../../lib/base/files.ts";
import { shippedPath } from "../../../lib/base/paths.ts";
import { crossValidate } from "../../../lib/math/cross_validation.ts";
import { SYNTHETIC } from "../../../lib/measure/rows.ts";
import { PROBE_MODEL } from "../../../lib/policy/cold_start.ts";
import { partOf, POLICY_PARTS } from "../../../lib/policy/cost_model.ts";
import { type Observation, shapeName } from "../../../lib/policy/features.ts";
import { type Policy, withoutForests } from "../../../lib/policy/policy.ts";
import { Predictor } from "../../../lib/policy/predictor.ts";
import { trainPolicy } from "../../../lib/policy/train.ts";
import type { HeldOutTest, Trial } from "./scores.ts";

export const FOLDS = 6;

/** Each engine is trained on the host that has most of its rows. Lathe's own comes first. */
export function heldOutTests(rows: Observation[]): HeldOutTest[] {
  return POLICY_PARTS.toReversed().flatMap((part) => {
    const [home = [], ...others] = byHost(rows.filter((row) => partOf(row) === part));
    if (new Set(home.map(shapeOf)).size < FOLDS) return [];
    const isReal = ({ variant }: Observation) => variant.method !== SYNTHETIC;
    const after = (training: Observation[]) => {
      const policy = trainPolicy(training);
      return predicts(policy, policy.hosts[0]);
    };
    const shapes = crossValidate(home, shapeOf, after, FOLDS).map(({ predicted }) => predicted);
    const real = home.filter(isReal);
    return [
      { name: "Shapes held out", trials: shapes },
      ...real.length
        ? [{ name: "Real weights", trials: real.map(after(home.filter((row) => !isReal(row)))) }]
        : [],
      ...others.flatMap((other) => coldStart(home, other)),
    ];
  }).filter(({ trials }) => trials.length);
}

/** The policy knows neither this host nor its shapes, and is given only its profile and probes. */
function coldStart(home: Observation[], rows: Observation[]): HeldOutTest[] {
  const probes = rows.filter(({ variant }) => variant.model === PROBE_MODEL);
  const tests = rows.filter((row) => !probes.includes(row));
  const unseen = new Set(rows.map(shapeOf));
  const policy = trainPolicy(home.filter((row) => !unseen.has(shapeOf(row))));
  const { host } = rows[0];
  const name = host.cpu === home[0].host.cpu ? "Other limits" : "Another CPU";
  return [
    { name, trials: tests.map(predicts(policy, host, probes)) },
    { name: `${name}, no probes`, trials: tests.map(predicts(policy, host)) },
  ];
}

/**
 * The few timings of Lathe's engine on the Xeon, which are never trained on. They come without
 * probes, so those of the other models stand in. Some lack the first token or the memory.
 */
export async function xeonTests(all: Observation[]): Promise<HeldOutTest[]> {
  const { host, timings } = await readJson(
    shippedPath("data", "measurements", "held_out_xeon.json"),
  ) as { host: Observation["host"]; timings: (Observation & Observation["variant"])[] };
  const policy = trainPolicy(
    all.filter((row) => partOf(row) === "lathe" && row.host.cpu !== host.cpu),
  );
  const host_load = { other_cpus: 0, busy: false, throttled: false };
  const rows = timings.map((each, at): Observation => ({
    ...each,
    kind: "timing",
    runtime: "gguf",
    host,
    // The models were timed in separate runs, so they share no passing noise.
    time: new Date(3600_000 * timings.findIndex(({ model }) => model === each.model) + at)
      .toISOString(),
    variant: { ...each, runtime: "gguf" },
    measured: { ...each.measured, host_load },
  }));
  const afterOthers = (row: Observation) =>
    predicts(policy, host, rows.filter((other) => shapeOf(other) !== shapeOf(row)))(row);
  return [
    { name: "Another CPU", trials: rows.map(afterOthers) },
    { name: "Another CPU, no probes", trials: rows.map(predicts(policy, host)) },
  ];
}

function predicts(policy: Policy, host: Observation["host"], local: Observation[] = []) {
  const [whole, costModel] = [policy, withoutForests(policy)].map((each) =>
    new Predictor(each, host, local)
  );
  return (row: Observation): Trial => (
    { row, host, predicted: whole.predictCase(row), withoutForest: costModel.predictCase(row) }
  );
}

/** The host with the most rows comes first. */
function byHost(rows: Observation[]): Observation[][] {
  return [...Map.groupBy(rows, ({ host }) => host.key).values()]
    .sort((a, b) => b.length - a.length);
}

function shapeOf({ footprint }: Observation): string {
  return shapeName(footprint);
}
