// Corrects a host's profile by what engines have really reached on it.
import type { HostSpeeds, Speeds } from "../host/profile.ts";
import { fitRidge, predictRidge, type Terms } from "../math/ridge.ts";
import { isDisturbed } from "../measure/rows.ts";
import { type Cost, partOf } from "./cost_model.ts";
import { type Observation, sharesOf } from "./features.ts";
import { applyModel, type Policy, UNTRAINED } from "./policy.ts";

const TIMES = ["decode_ms_per_token", "first_token_ms"] as const;
/** Deviations of a log ratio. On a shared host, a profile's arithmetic varies twofold. */
const DEVIATIONS: Terms = { bandwidth: 0.15, arithmetic: 0.35 };
const ROW_NOISE = 0.2;
const STEPS = 4;

/**
 * A profile is one short draw, on other kernels than an engine's. Its error moves all costs that
 * one speed paces, and also which speed sets the pace, so it is mended before any cost is.
 */
export function correctedSpeeds(
  profile: HostSpeeds,
  rows: readonly Observation[],
  policy: Policy,
): HostSpeeds {
  const quiet = rows.filter(({ measured }) => !isDisturbed(measured));
  let slowdowns: Terms = {};
  for (let step = 0; quiet.length && step < STEPS; step++) {
    const speeds = slowed(profile, slowdowns);
    const linearized = quiet.flatMap((row) =>
      TIMES.filter((time) => row.measured[time]).map((time) => {
        const model = policy.runtimes[partOf(row)]?.models[time] ?? UNTRAINED;
        const { costs, value } = applyModel(model, time, row, speeds);
        const terms = sharesOf(costs, model.factors, paceOf);
        const target = Math.log(row.measured[time] / value) + predictRidge(slowdowns, terms);
        return { terms, target, weight: 1 };
      })
    );
    slowdowns = fitRidge(linearized, (name) => (ROW_NOISE / DEVIATIONS[name]) ** 2, 2 * ROW_NOISE);
  }
  return slowed(profile, slowdowns);
}

function paceOf({ kind }: Cost): string[] {
  return [kind === "stream" || kind === "cache" ? "bandwidth" : "arithmetic"];
}

/** The slowdowns are logarithms. */
function slowed(profile: HostSpeeds, { bandwidth = 0, arithmetic = 0 }: Terms): HostSpeeds {
  const each = (speeds: Speeds): Speeds => ({
    bandwidth_gb_per_s: speeds.bandwidth_gb_per_s / Math.exp(bandwidth),
    gflops: speeds.gflops / Math.exp(arithmetic),
    int8_gops: speeds.int8_gops / Math.exp(arithmetic),
  });
  return { ...each(profile), threads: profile.threads, one_thread: each(profile.one_thread) };
}
