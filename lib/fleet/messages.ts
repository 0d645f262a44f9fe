// The messages between coordinators and workers, and the checks on those that come in.
import { z } from "zod";
import { InputError, messageOf, refuseNewer } from "../base/errors.ts";
import { digest } from "../base/files.ts";
import { HOST, ROW } from "../measure/rows.ts";
import { parseHubId } from "../model/hub_id.ts";
import { describeJob, type Job, parseJob } from "../optimize/job.ts";
import { OPTIONS, type Options } from "../optimize/options.ts";
import { type Result, RESULT_FORMAT } from "../optimize/result.ts";

export const FLEET_FORMAT = 1;

/** The name of a file or folder in the object store. */
const STORED = /^sha256:[0-9a-f]{64}$/;
export const FILE_OPTIONS = ["text", "prompts", "calibration", "requests", "schema"] as const;

/** They travel as the user gave them, and the job itself reads them. */
const SENT_OPTIONS = z.custom<Options>().superRefine((options, context) => {
  for (
    const { message, path }
      of OPTIONS.omit({ model: true, system_file: true }).safeParse(options).error?.issues ?? []
  ) {
    context.addIssue({ code: "custom", message, path });
  }
});

const format = z.literal(FLEET_FORMAT);
const id = z.string().regex(/^[0-9a-f]{16}$/);
const line = z.string().max(2000).transform((text) => text.replace(/\p{Cc}+/gu, " "));

/** What a worker is asked to do. Each model or file in it is on the Hub or in the object store. */
export type Task =
  & { format: typeof FLEET_FORMAT }
  & (
    /** The rows get `job_id`, which is that of the job as it was planned, with its local path. */
    | { kind: "sweep"; job_id: string; job: Job }
    | { kind: "optimize"; options: Options }
  );

const TASK = z.discriminatedUnion("kind", [
  z.strictObject({ format, kind: z.literal("sweep"), job_id: id, job: z.unknown() }),
  z.strictObject({ format, kind: z.literal("optimize"), options: SENT_OPTIONS }),
]);

const OUTCOME = z.looseObject({ model: z.string(), precision: z.string(), threads: z.int() });
const RESULT = z.looseObject({
  format: z.literal(RESULT_FORMAT),
  host: HOST.loose(),
  choice: OUTCOME.nullable(),
  baseline: OUTCOME,
  variants: z.array(OUTCOME),
  frontier: z.array(OUTCOME),
  reasons: z.array(line),
  warnings: z.array(line),
}).transform((result) => result as unknown as Result);

const JOB_RESULT = z.object({
  format,
  job_id: id,
  worker: line,
  tries: z.int().min(1),
  rows: z.array(ROW),
  result: RESULT.optional(),
  /** Present if the job was given up. */
  error: line.optional(),
  bad_input: z.boolean().optional(),
});
export type JobResult = z.infer<typeof JOB_RESULT>;
export type Output = Pick<JobResult, "rows" | "result">;

/** What a worker says of itself every second. */
const ANNOUNCEMENT = z.object({
  format,
  id: z.uuid(),
  name: line,
  host: HOST,
  /** The id of the task that it runs, and the last that it said of it. */
  busy: z.object({ task: id, doing: line }).optional(),
});
export type Announcement = z.infer<typeof ANNOUNCEMENT>;

export function taskId(task: Task): string {
  return digest(task);
}

export function describeTask(task: Task): string {
  const text = task.kind === "sweep"
    ? describeJob(task.job)
    : `optimize ${task.options.models?.join(" ") ?? ""}`;
  return text.replace(/(sha256:\w{8})\w+/g, "$1").trim();
}

export function parseTask(text: string): Task {
  const data = parse(TASK, "job", text);
  const task: Task = data.kind === "sweep" ? { ...data, job: parseJob(data.job) } : data;
  if (!filesOf(task).every((file) => STORED.test(file))) {
    throw new InputError("Bad job: a file must be in the object store, and never a path");
  }
  if (!modelsOf(task).every((model) => STORED.test(model) || isOnHub(model))) {
    throw new InputError(
      "Bad job: a model must be on the Hub or in the object store, never a path",
    );
  }
  return task;
}

/** An answer that cannot be used becomes a failure, or its job would be waited for without end. */
export function readJobResult(taskKey: { kind: string; task: string }, text: string): JobResult {
  try {
    const answer = parse(JOB_RESULT, "result", text);
    const hosts = [...answer.rows, ...answer.result ? [answer.result] : []].map(({ host }) => host);
    if (hosts.every(({ key }) => key === taskKey.kind)) return answer;
    return { ...answer, error: "The worker's CPU or memory limits have changed: start it again" };
  } catch (fault) {
    const error = messageOf(fault);
    return {
      format: FLEET_FORMAT,
      job_id: taskKey.task,
      worker: "a worker",
      tries: 1,
      rows: [],
      error,
    };
  }
}

export function parseAnnouncement(text: string): Announcement {
  return parse(ANNOUNCEMENT, "announcement", text);
}

/** The names of all that a task needs from the object store. */
export function storedIn(task: Task): string[] {
  return [...modelsOf(task), ...filesOf(task)].filter((name) => STORED.test(name));
}

function filesOf(task: Task): string[] {
  return task.kind === "optimize" ? FILE_OPTIONS.flatMap((key) => task.options[key] ?? []) : [];
}

/** The model of a job with synthetic weights is only a label. */
function modelsOf(task: Task): string[] {
  if (task.kind === "optimize") return [task.options.models ?? [], task.options.draft || []].flat();
  return task.job.kind === "timing" && task.job.config ? [] : [task.job.model];
}

/** `owner/name`, or `owner/name:quant`. */
export function isOnHub(model: string): boolean {
  const id = model.replace(/(?<=\/.+):[\w.-]+$/, "");
  return parseHubId(id) === id;
}

export function parse<T>(schema: z.ZodType<T>, what: string, text: string): T {
  let value;
  try {
    value = JSON.parse(text);
  } catch {
    throw new InputError(`Bad ${what}: it is not JSON`);
  }
  refuseNewer(`The ${what} has fleet format`, value, FLEET_FORMAT);
  const { data, error } = schema.safeParse(value);
  if (!error) return data;
  throw new InputError(
    `Bad ${what}: ${error.issues[0].path.join(".")}: ${error.issues[0].message}`,
  );
}
