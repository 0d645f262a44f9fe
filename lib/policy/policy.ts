// The stored policy: its format, and where it is read from.
import { existsSync } from "node:fs";
import { z } from "zod";
import { writeTextAtomically } from "../base/atomic.ts";
import { InputError, refuseNewer } from "../base/errors.ts";
import { digest, readJson } from "../base/files.ts";
import { homePath, shippedPath } from "../base/paths.ts";
import type { HostSpeeds } from "../host/profile.ts";
import { FOREST, predictForest } from "../math/forest.ts";
import { sum } from "../math/stats.ts";
import { HOST } from "../measure/rows.ts";
import {
  type Case,
  costsOf,
  estimate,
  fittedShare,
  POLICY_PARTS,
  type Target,
  TARGETS,
} from "./cost_model.ts";
import { forestFeatures } from "./features.ts";

/** Format 1 reads as it is: it has no `cpus`, and its forests know fewer features. */
const POLICY_FORMAT = 2;

/** Predicts one target on one runtime. */
const TARGET_MODEL = z.object({
  /** Logarithms of what scales each physical cost. */
  factors: z.record(z.string(), z.number()),
  /** Gives the logarithm of the ratio of the truth to the scaled costs. */
  forest: FOREST.optional(),
  /** How much of the forest's correction held up on shapes that it had not seen. */
  forest_weight: z.number(),
  interval: z.object({ coverage: z.number(), low: z.number(), high: z.number() }),
  /** Relative errors on held-out shapes. */
  median_error: z.number().optional(),
  p90_error: z.number().optional(),
});
export type TargetModel = z.infer<typeof TARGET_MODEL>;

const RUNTIME_POLICY = z.object({
  rows: z.int(),
  shapes: z.int(),
  ranges: z.record(z.string(), z.tuple([z.number(), z.number()])),
  kernels: z.array(z.string()),
  /** Those that ran this engine. If absent, all of the policy's hosts count. */
  cpus: z.array(z.string()).optional(),
  models: z.record(z.enum(TARGETS), TARGET_MODEL),
});
export type RuntimePolicy = z.infer<typeof RUNTIME_POLICY>;

/** Physics alone, with an interval to match. */
export const UNTRAINED: TargetModel = {
  factors: {},
  forest_weight: 0,
  interval: { coverage: 0.9, low: -1, high: 1 },
};

const CONTENTS = z.object({
  /** With their typical speeds, and the time of the last row that each gave. */
  hosts: z.array(HOST.extend({ rows: z.int(), last_time: z.string() })),
  /** One that the first release trained has no part for Lathe's engine. */
  runtimes: z.partialRecord(z.enum(POLICY_PARTS), RUNTIME_POLICY),
});
export type Policy = z.infer<typeof CONTENTS> & { format: number; hash: string };

/** Adds the format and the hash, which follows the contents alone. */
export function withHash(contents: z.infer<typeof CONTENTS>): Policy {
  const ordered = CONTENTS.parse(contents);
  return { format: POLICY_FORMAT, hash: digest(ordered), ...ordered };
}

export function localPolicyPath(): string {
  return homePath("policy.json");
}

/** The policy that `train` last wrote here, or else the one that comes with Lathe. */
export async function currentPolicy(): Promise<{ policy: Policy; source: "local" | "shipped" }> {
  const shipped = await readPolicy(shippedPath("data", "policy.json"));
  if (!existsSync(localPolicyPath())) return { policy: shipped, source: "shipped" };
  const local = await readPolicy(localPolicyPath());
  // It may be older than an engine, or have had no rows of one.
  const trained = Object.entries(local.runtimes).filter(([, { rows }]) => rows);
  const runtimes = { ...shipped.runtimes, ...Object.fromEntries(trained) };
  return { policy: { ...local, runtimes }, source: "local" };
}

/** The cost model alone, to show what the forests add. */
export function withoutForests(policy: Policy): Policy {
  const bare = structuredClone(policy);
  for (const { models } of Object.values(bare.runtimes)) {
    for (const target of TARGETS) delete models[target].forest;
  }
  return bare;
}

export function trainedRows({ runtimes }: Policy): number {
  return sum(Object.values(runtimes).map(({ rows }) => rows));
}

export async function readPolicy(path: string): Promise<Policy> {
  const file = await readJson(path) as Partial<Policy> | null;
  refuseNewer(`${path} has policy format`, file, POLICY_FORMAT);
  const { data, error } = CONTENTS.safeParse(file);
  const policy = data && withHash(data);
  if (policy && file?.format && policy.hash === file.hash) {
    return { ...policy, format: file.format };
  }
  const fault = error ? `at ${error.issues[0].path.join(".") || "the top"}` : "(its hash is wrong)";
  throw new InputError(`The policy ${path} is damaged ${fault}: run \`lathe train\`, or delete it`);
}

export async function writePolicy(path: string, policy: Policy): Promise<void> {
  refuseNewer(`${path} has policy format`, await readJson(path).catch(() => null), POLICY_FORMAT);
  await writeTextAtomically(path, JSON.stringify(policy) + "\n");
}

/** A model's answer before anything is known of the host but its speeds. */
export function applyModel(model: TargetModel, target: Target, each: Case, host: HostSpeeds) {
  const costs = costsOf(target, each, host);
  const { forest, forest_weight, factors } = model;
  const features = Object.values(forestFeatures(each, costs, factors));
  const correction = forest
    ? forest_weight * predictForest(forest, features.slice(0, forest.feature_count))
    : 0;
  const value = estimate(costs, factors) * Math.exp(correction * fittedShare(costs, factors));
  return { costs, value };
}
