import type { Layout } from "../model/weights.ts";
import { engineOf, type RuntimeName } from "../runtimes/registry.ts";
import type { EngineName, EngineSettings } from "../runtimes/engine.ts";
import { type Host, thisHost } from "../host/identity.ts";
import { type HostSpeeds, knownHost, speedsWith } from "../host/profile.ts";
import { footprintOf, rounded } from "../measure/footprint.ts";
import { isDisturbed, type Row } from "../measure/rows.ts";
import { hostRows } from "../measure/store.ts";
import { checkContext, settingsFor, type Workload } from "../measure/workload.ts";
import {
  effectsOf,
  fitPosterior,
  modelDeviation,
  type Posterior,
  priorVariance,
  Z_90,
} from "./adaptation.ts";
import { type Case, estimate, partOf, readBytes, type Target, TARGETS } from "./cost_model.ts";
import { extentsOf, kernelsOf, type Observation, observations } from "./features.ts";
import { applyModel, currentPolicy, type Policy, trainedRows, UNTRAINED } from "./policy.ts";
import { correctedSpeeds } from "./speeds.ts";

export interface PredictionQuery {
  layout: Layout;
  runtime: RuntimeName;
  settings: EngineSettings;
  workload: Workload;
  /** The layout is a guess at what calibration will prune or mix, so the intervals are wider. */
  estimatedShape?: boolean;
}

/** Each interval is meant to hold nine measurements in ten. */
export interface Prediction {
  decode_ms_per_token: number;
  decode_ms_interval: [number, number];
  first_token_ms: number;
  first_token_ms_interval: [number, number];
  prefill_tokens_per_s: number;
  /** Over all sequences. */
  decode_tokens_per_s: number;
  peak_memory_bytes: number;
  peak_memory_interval: [number, number];
  /** Against all the memory that this process may use. */
  verdict: "fits" | "tight" | "does not fit";
  /** In words, each way in which the question lies outside what the policy was trained on. */
  outside_training: string[];
  /** The policy's hash. */
  policy: string;
}

export interface Provenance {
  hash: string;
  format: number;
  source: string;
  trained_rows: number;
  trained_on_this_host: boolean;
  /** Measurements on this host, probes included, that adapt the policy. */
  local_rows: number;
  host_key: string;
}

export interface ProbeTarget {
  runtime: RuntimeName;
  engine?: EngineName;
}

const MAX_LOCAL_ROWS = 120;
/** Even a host that the policy knows has better and worse days. */
const KNOWN_HOST_UNCERTAINTY = 0.15;
/** The profile runs other kernels than an engine does, and may misjudge a host by half. */
const STRANGE_HOST_UNCERTAINTY = 2.5;
// Deviations of a log ratio. These are judgements, since no row can show them.
const DISTURBED_NOISE = 0.4;
const ESTIMATED_SHAPE_DEVIATION = 0.04;
const UNSEEN_KERNEL_DEVIATION = 0.25;
const DEVIATION_PER_DOUBLING = 0.06;
/** Memory follows from sizes far more surely than time does. */
const MEMORY_DEVIATION_SHARE = 0.3;
const LEAST_MEMORY_OVERHEAD = 1.02;
/** The rest is for the system and for other programs. */
const COMFORTABLE_MEMORY_SHARE = 0.85;

/**
 * The current policy, adapted by all that has been measured on this host.
 *
 * @param probe Engines to time briefly first, unless that has been done on this host.
 */
export async function loadPredictor(
  { probe = [] }: { probe?: readonly ProbeTarget[] } = {},
): Promise<Predictor> {
  const { policy, source } = await currentPolicy();
  if (probe.length) await (await import("./cold_start.ts")).probeHost(probe);
  const host = thisHost();
  const trained = policy.hosts.find(({ key }) => key === host.key);
  const speeds = trained ?? await knownHost();
  return new Predictor(policy, { ...speeds, ...host }, await hostRows(), source);
}

/** One profile is a noisy draw. The policy has many of a CPU that it knows under other limits. */
function speedsOfSameCpu(host: Host, { hosts }: Policy): HostSpeeds | undefined {
  const [same] = hosts.filter(({ cpu, features, threads }) =>
    cpu === host.cpu && `${features}` === `${host.features}` && threads >= host.threads
  ).sort((a, b) => b.rows - a.rows);
  return same && { ...same, ...speedsWith(same, host.threads), threads: host.threads };
}

export class Predictor {
  readonly provenance: Provenance;
  #speeds: HostSpeeds;
  #posteriors: Record<string, Posterior & { uncertainty: number }> = {};

  /** Rows of other hosts, and those that the policy was trained on, are left out. */
  constructor(
    private policy: Policy,
    readonly host: Host & HostSpeeds,
    rows: readonly Row[] = [],
    source = "given",
  ) {
    const trained = policy.hosts.find(({ key }) => key === host.key);
    const familiar = trained ?? speedsOfSameCpu(host, policy);
    // A known CPU may sit in another kind of machine. The rows decide, and without any the first.
    const uncertainties = trained
      ? [KNOWN_HOST_UNCERTAINTY, 1, STRANGE_HOST_UNCERTAINTY]
      : [1, STRANGE_HOST_UNCERTAINTY, ...familiar ? [KNOWN_HOST_UNCERTAINTY] : []];
    const local = observations(rows)
      .filter((row) => row.host.key === host.key && row.time > (trained?.last_time ?? ""))
      .filter(({ settings }) => settings.threads <= host.threads)
      .slice(-MAX_LOCAL_ROWS);
    this.#speeds = familiar ?? correctedSpeeds(host, local, policy);
    for (const target of TARGETS) {
      this.#posteriors[target] = uncertainties.map((uncertainty) =>
        this.#learn(target, local, uncertainty)
      )
        .reduce((best, posterior) => posterior.logEvidence > best.logEvidence ? posterior : best);
    }
    this.provenance = {
      hash: policy.hash,
      format: policy.format,
      source,
      trained_rows: trainedRows(policy),
      trained_on_this_host: Boolean(trained),
      local_rows: local.length,
      host_key: host.key,
    };
  }

  predict({ layout, runtime, settings, workload, estimatedShape }: PredictionQuery): Prediction {
    const stored = settingsFor(settings, workload);
    checkContext(workload, layout.shape.contextTokens);
    const each = { runtime, footprint: footprintOf(layout), settings: stored, workload };
    return this.predictCase(each, estimatedShape);
  }

  /** As `predict`, for what a stored row holds. */
  predictCase(each: Case, estimatedShape = false): Prediction {
    const extrapolations = this.#extrapolations(each);
    const deviation = Math.hypot(
      ...extrapolations.map(({ deviation }) => deviation),
      estimatedShape ? ESTIMATED_SHAPE_DEVIATION : 0,
    );
    const [decode, first, memory] = TARGETS.map((target) => this.#adapted(target, each, deviation));
    const limit = this.host.memory_bytes;
    const tight = memory.interval[1] > COMFORTABLE_MEMORY_SHARE * limit;
    return {
      decode_ms_per_token: decode.value,
      decode_ms_interval: decode.interval,
      first_token_ms: first.value,
      first_token_ms_interval: first.interval,
      prefill_tokens_per_s: rounded(1000 * each.workload.prompt_tokens / first.value),
      decode_tokens_per_s: rounded(1000 * each.workload.concurrency / decode.value),
      peak_memory_bytes: memory.value,
      peak_memory_interval: memory.interval,
      verdict: memory.value > limit ? "does not fit" : tight ? "tight" : "fits",
      outside_training: extrapolations.map(({ reason }) => reason),
      policy: this.policy.hash,
    };
  }

  #learn(target: Target, rows: Observation[], uncertainty: number) {
    const residuals = rows.filter(({ measured }) => measured[target]).map((row) => {
      const { value, effects, model } = this.#unadapted(target, row, uncertainty);
      const disturbed = target !== "peak_memory_bytes" && isDisturbed(row.measured);
      const noise = disturbed ? DISTURBED_NOISE : 0.85 * Math.min(0.2, modelDeviation(model));
      const logRatio = Math.log(row.measured[target] / value);
      return { effects, logRatio, noise: noise + 1e-3, timeMs: Date.parse(row.time) };
    });
    return { ...fitPosterior(residuals), uncertainty };
  }

  #unadapted(target: Target, each: Case, uncertainty: number) {
    const part = this.policy.runtimes[partOf(each)];
    const model = part?.models[target] ?? UNTRAINED;
    const { value, costs } = applyModel(model, target, each, this.#speeds);
    // A CPU that is known from other engines is still new to this one.
    const own = part?.cpus?.includes(this.host.cpu) === false
      ? Math.max(1, uncertainty)
      : uncertainty;
    return { model, value, costs, effects: effectsOf(target, each, costs, model, own) };
  }

  #adapted(target: Target, each: Case, deviation: number) {
    const posterior = this.#posteriors[target];
    const { model, value, costs, effects } = this.#unadapted(target, each, posterior.uncertainty);
    const { logRatio, variance } = posterior.apply(effects);
    const ownDeviation = target === "peak_memory_bytes"
      ? MEMORY_DEVIATION_SHARE * deviation
      : deviation;
    // An unknown host or question widens the calibrated interval, and measurements narrow it.
    const calibrated = priorVariance(effectsOf(target, each, costs, model, KNOWN_HOST_UNCERTAINTY));
    const change = Z_90 ** 2 * (variance - calibrated + ownDeviation ** 2);
    const reach = (end: number) => Math.sqrt(Math.max(end ** 2 + change, end ** 2 / 2));
    // Factors that were fitted on small models must not shrink a large one below what it surely holds.
    const exact = estimate(costs.filter(({ names }) => !names.length), {});
    const least = target === "peak_memory_bytes" ? Math.max(exact, readBytes(each.footprint)) : 0;
    const centre = Math.max(value * Math.exp(logRatio), LEAST_MEMORY_OVERHEAD * least);
    const at = (log: number) => rounded(Math.max(least, centre * Math.exp(log)));
    const { low, high } = model.interval;
    return { value: at(0), interval: [at(-reach(low)), at(reach(high))] as [number, number] };
  }

  #extrapolations(each: Case): { reason: string; deviation: number }[] {
    const part = this.policy.runtimes[partOf(each)];
    if (!part?.rows) {
      return [{
        reason: `${engineOf(each.runtime, each.settings)} was never measured`,
        deviation: 0,
      }];
    }
    const extrapolations = kernelsOf(each).filter((kernel) => !part.kernels.includes(kernel)).map((
      kernel,
    ) => (
      { reason: `${kernel}: never measured`, deviation: UNSEEN_KERNEL_DEVIATION }
    ));
    for (const [name, size] of Object.entries(extentsOf(each))) {
      const [low, high] = part.ranges[name] ?? [size, size];
      const doublings = Math.log2(Math.max(low / size, size / high));
      if (doublings <= 0) continue;
      const [asked, from, to] = [size, low, high].map((each) => each.toLocaleString("en-US"));
      const reason = `${name}: ${asked}, trained from ${from} to ${to}`;
      extrapolations.push({ reason, deviation: DEVIATION_PER_DOUBLING * doublings });
    }
    const { threads, gpu_layers } = each.settings;
    if (threads > this.host.threads) {
      const reason = `threads: ${threads} on ${this.host.threads} usable cores will be slower`;
      extrapolations.push({ reason, deviation: 1 });
    }
    if (gpu_layers !== 0) {
      extrapolations.push({ reason: "GPU: this is for the CPU alone", deviation: 1 });
    }
    return extrapolations;
  }
}
