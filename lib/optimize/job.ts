// One piece of a sweep, as it is checked, named and sent.
import { z } from "zod";
import { InputError, refuseNewer } from "../base/errors.ts";
import { digest } from "../base/files.ts";
import { METHODS } from "../compress/method.ts";
import { RUNTIME_NAME } from "../runtimes/registry.ts";
import { checkRecipe, describeRecipe } from "../variant/recipe.ts";
import { MAX_THREADS, SETTINGS } from "../runtimes/engine.ts";
import { WORKLOAD } from "../measure/workload.ts";
import { shapeFromConfig } from "../model/config.ts";

export const JOB_FORMAT = 1;

const name = z.string().min(1).max(1024);

const COMMON = z.strictObject({
  format: z.literal(JOB_FORMAT),
  /** A Hub id or a checkpoint folder. With `config`, only a label. */
  model: name,
  recipe: z.strictObject({ runtime: RUNTIME_NAME, precision: name, prune: z.number() }),
  method: z.enum(METHODS).optional(),
});

const SPEC = z.discriminatedUnion("kind", [
  COMMON.extend({
    kind: z.literal("timing"),
    /** The config.json of a model that is to have synthetic weights. */
    config: z.record(name, z.union([name, z.number(), z.boolean()])).optional(),
    settings: z.strictObject({
      ...SETTINGS.omit({ gpu_layers: true }).shape,
      /** `all` is as many as the host that runs the job can use. */
      threads: z.union([z.int().min(1).max(MAX_THREADS), z.literal("all")]),
    }),
    workloads: z.array(z.strictObject(WORKLOAD.shape)).min(1).max(64),
    effort: z.strictObject({ rounds: z.int().min(1).max(100), seconds: z.number().min(0).max(60) }),
    /** Tells apart jobs that time the same thing again, to find the host's noise. */
    repeat: z.int().min(1).optional(),
  }),
  COMMON.extend({
    /** On the built-in text, against the model's own f32 form. */
    kind: z.literal("quality"),
    max_tokens: z.int().min(32).max(2 ** 20),
  }),
]);

export type JobSpec = z.infer<typeof SPEC>;

/** One piece of a sweep. Plain data, never code, and the same on every host. */
export type Job = JobSpec & { job_id: string };

/** Checks a job, and gives it the id that its contents call for. */
export function makeJob(spec: JobSpec): Job {
  const { data, error } = SPEC.safeParse(spec);
  if (error) {
    throw new InputError(`Bad job: ${error.issues[0].path.join(".")}: ${error.issues[0].message}`);
  }
  data.recipe = checkRecipe(data.recipe);
  if (data.kind === "timing" && data.config) {
    shapeFromConfig(data.config, data.model);
    data.config = Object.fromEntries(Object.entries(data.config).sort());
  }
  return { job_id: digest(data), ...data };
}

/** Checks a job that came from elsewhere. */
export function parseJob(value: unknown): Job {
  const { job_id, ...spec } = (value ?? {}) as Job;
  refuseNewer("The job has format", spec, JOB_FORMAT);
  const job = makeJob(spec);
  if (job.job_id !== job_id) throw new InputError("Bad job: its job_id is not of its contents");
  return job;
}

export function describeJob(job: Job): string {
  const work = job.kind === "timing" ? `threads ${job.settings.threads}` : "quality";
  const engine = job.kind === "timing" && job.settings.engine ? ` on ${job.settings.engine}` : "";
  return `${job.model} ${describeRecipe(job.recipe)}${engine}, ${work}`;
}
