// A program: runs the tasks of one worker, one at a time.
import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { dirname, sep } from "node:path";
import { answerRequests } from "../base/channel.ts";
import { homePath, userPath } from "../base/paths.ts";
import { showProgress } from "../base/progress.ts";
import { resolveTarget } from "../variant/target.ts";
import { hostRows } from "../measure/store.ts";
import { choicePath } from "../optimize/choice.ts";
import { type JobMemo, runJob } from "../optimize/job_run.ts";
import type { Options } from "../optimize/options.ts";
import { FILE_OPTIONS, type Output } from "./messages.ts";
import type { Order } from "./runner.ts";

const memo: JobMemo = {};

async function run({ task, paths }: Order): Promise<Output> {
  const local = (name: string) => Object.hasOwn(paths, name) ? paths[name] : name;
  if (task.kind === "sweep") {
    const rows = await runJob({ ...task.job, model: local(task.job.model) }, memo);
    return { rows: rows.map((row) => ({ ...row, job_id: task.job_id })) };
  }
  const options = { ...task.options, models: task.options.models?.map(local) };
  for (const key of [...FILE_OPTIONS, "draft" as const]) options[key] &&= local(options[key]);
  // A worker may also serve, and its own choice is not the sender's to replace.
  if (existsSync(choicePath())) options.save = false;
  return await choose(options, Object.values(paths));
}

async function choose(options: Options, received: string[]): Promise<Output> {
  const result = await (await import("../report/reported_choice.ts")).optimizeAndReport(options);
  const ids = new Set<string>();
  for (const { path } of result.variants) ids.add((await resolveTarget(path!)).id);
  const rows = (await hostRows()).filter((row) => !row.job_id && ids.has(row.variant.id));
  // What was sent goes by the name that the user knows. Only `path` says where it lies here.
  const shorten = (key: string, value: unknown) =>
    typeof value === "string" && key !== "path"
      ? received.reduce((text, path) => text.replaceAll(dirname(path) + sep, ""), value)
      : value;
  return { rows, result: JSON.parse(JSON.stringify(result), shorten) };
}

// A Hub id is also a relative path. In an empty folder it can only be a Hub id.
for (const name of ["LATHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]) {
  const path = Deno.env.get(name);
  if (path) Deno.env.set(name, userPath(path));
}
await mkdir(homePath("fleet", "empty"), { recursive: true });
Deno.chdir(homePath("fleet", "empty"));
showProgress(true);
await answerRequests(run);
