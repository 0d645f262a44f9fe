// The stored form of a measurement.
import { basename, isAbsolute } from "node:path";
import { z } from "zod";
import { median } from "../math/stats.ts";
import { VARIANT, type Variant } from "../variant/variant.ts";
import type { HostProfile } from "../host/profile.ts";
import { FOOTPRINT, footprintOf } from "./footprint.ts";
import { type FullSettings, SETTINGS } from "../runtimes/engine.ts";
import { WORKLOAD, type Workload } from "./workload.ts";

export const MEASUREMENT_FORMAT = 1;
/** The `method` of a variant with random weights. */
export const SYNTHETIC = "synthetic";

const positive = z.number().positive();
const range = z.tuple([positive, positive]);

const SPEEDS = z.object({ bandwidth_gb_per_s: positive, gflops: positive, int8_gops: positive });
export const HOST = SPEEDS.extend({
  key: z.string().regex(/^[0-9a-f]{16}$/),
  cpu: z.string(),
  os: z.string(),
  arch: z.string(),
  features: z.array(z.string()),
  threads: z.int().min(1),
  cpu_quota: positive.nullable(),
  memory_bytes: positive,
  versions: z.record(z.string(), z.string()),
  one_thread: SPEEDS,
});

const MEASURED = z.object({
  decode_ms_per_token: positive,
  first_token_ms: positive,
  prefill_tokens_per_s: positive,
  /** Over all sequences. */
  decode_tokens_per_s: positive,
  peak_memory_bytes: positive,
  /** The lower and upper quartiles over the rounds. */
  decode_ms_quartiles: range,
  first_token_ms_quartiles: range,
  rounds: z.int().min(1),
  load_ms: positive,
  host_load: z.object({ other_cpus: z.number(), busy: z.boolean(), throttled: z.boolean() }),
});
export type Measured = z.infer<typeof MEASURED>;

const COMMON = z.object({
  format: z.literal(MEASUREMENT_FORMAT),
  time: z.iso.datetime(),
  /** The sweep job that made the row, if one did. */
  job_id: z.string().optional(),
  host: HOST,
  variant: VARIANT,
});

export const ROW = z.discriminatedUnion("kind", [
  COMMON.extend({
    kind: z.literal("timing"),
    /** Absent for a given GGUF file of an unknown architecture. */
    footprint: FOOTPRINT.optional(),
    /** Only the first two releases could run `int8_batches`. */
    settings: SETTINGS.extend({ int8_batches: z.boolean().optional() }),
    workload: WORKLOAD,
    measured: MEASURED,
  }),
  COMMON.extend({
    kind: z.literal("quality"),
    /** Names the text, the window and the baseline. Figures compare only under the same one. */
    evaluation: z.string(),
    quality: z.looseObject({
      perplexity: positive,
      kl: z.number().optional(),
      top1_agreement: z.number().optional(),
    }),
  }),
]);
export type Row = z.infer<typeof ROW>;
export type TimingRow = Extract<Row, { kind: "timing" }>;
export type QualityRow = Extract<Row, { kind: "quality" }>;

export function timingRow(
  host: HostProfile,
  variant: Variant,
  run: { settings: FullSettings; workload: Workload; measured: Measured },
): TimingRow {
  const footprint = variant.layout && footprintOf(variant.layout);
  return { ...common(host, variant), kind: "timing", footprint, ...run };
}

export function qualityRow(
  host: HostProfile,
  variant: Variant,
  evaluation: string,
  quality: { perplexity: number },
): QualityRow {
  return { ...common(host, variant), kind: "quality", evaluation, quality: { ...quality } };
}

/** One profile is a noisy draw, so these are the medians of several of one host. */
export function typicalSpeeds(hosts: readonly Row["host"][]) {
  const typical = (speeds: readonly z.infer<typeof SPEEDS>[]) => ({
    bandwidth_gb_per_s: median(speeds.map((each) => each.bandwidth_gb_per_s)),
    gflops: median(speeds.map((each) => each.gflops)),
    int8_gops: median(speeds.map((each) => each.int8_gops)),
  });
  return { ...typical(hosts), one_thread: typical(hosts.map((each) => each.one_thread)) };
}

export function isDisturbed({ host_load }: Measured): boolean {
  return host_load.busy || host_load.throttled;
}

/** Rows get shared, so they hold no path. */
function common(host: HostProfile, variant: Variant): z.infer<typeof COMMON> {
  const model = isAbsolute(variant.model) ? basename(variant.model) : variant.model;
  return {
    format: MEASUREMENT_FORMAT,
    time: new Date().toISOString(),
    host: HOST.parse(host),
    variant: VARIANT.parse({ ...variant, model }),
  };
}
