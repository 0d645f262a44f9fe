import { InputError } from "../base/errors.ts";
import { digest } from "../base/files.ts";
import { optionsIn } from "../base/options.ts";
import { homePath } from "../base/paths.ts";
import { exampleOptionsOf } from "../model/example_options.ts";
import { readInputs } from "../optimize/inputs.ts";
import { OPTIONS, type Options, parseOptions } from "../optimize/options.ts";
import type { Result } from "../optimize/result.ts";
import { targetName } from "../optimize/target.ts";
import { connect, type FleetOptions, type TaskSet } from "./task_set.ts";
import { dispatch } from "./dispatch.ts";
import { FileStore } from "./file_store.ts";
import { mergeRows } from "./merge.ts";
import { FILE_OPTIONS, FLEET_FORMAT, type Task, taskId } from "./messages.ts";
import { describeKind } from "./roster.ts";

interface FleetChoice {
  /** One for each kind of host. The paths in it are those on the worker that it names. */
  results: (Result & { worker: string })[];
  /** The kinds of host that gave no result. */
  failures: { host: string; description: string; error: string }[];
  /** The path of the page that compares the results. */
  report: string;
}

/** Runs `optimize` on one worker of each kind of host, and stores here what they measured. */
export async function optimizeFleet(options: Options, fleet: FleetOptions): Promise<FleetChoice> {
  parseOptions(options);
  await using connection = await connect(fleet);
  const task = await optimizeTask(options, new FileStore(connection));
  const found = new Map<string, FleetChoice["results"][number]>();
  const taskSet: TaskSet = {
    tasks: [task],
    label: () => "optimize",
    needs: () => Promise.resolve([0]),
    async store(kind, answers) {
      for (const { answer: { rows, result, worker } } of answers) {
        await mergeRows(kind, () => rows);
        if (result) found.set(kind, { ...result, worker });
      }
    },
    holds: true,
  };
  const kinds = await dispatch(connection, taskSet, fleet.waitS);
  const failures = kinds.filter(({ key }) => !found.has(key)).map(({ key, host, failures }) => ({
    host: key,
    description: host ? describeKind(host) : key,
    error: failures[0]?.error ?? "No worker of this kind is left: start one, and run this again",
  }));
  if (!found.size) {
    const badInput = kinds.every(({ failures }) => failures[0]?.bad_input);
    throw new (badInput ? InputError : Error)(`No host gave a result: ${failures[0].error}`);
  }
  const results = [...found.values()]
    .sort((a, b) => a.host.cpu.localeCompare(b.host.cpu) || b.host.threads - a.host.threads);
  const report = homePath(
    "reports",
    `fleet-${digest(taskId(task), [...found.keys()].sort())}.html`,
  );
  await (await import("../report/fleet_page.ts")).writeFleetPage(report, results);
  return { results, failures, report };
}

/** The options as they travel: each local file is checked, sent, and named by its contents. */
export async function optimizeTask(options: Options, files: FileStore): Promise<Task> {
  const request = parseOptions(options);
  const { system } = await exampleOptionsOf(request);
  await readInputs({ ...request, system });
  const { model: _, system_file: _file, ...sent } = optionsIn(OPTIONS.shape, {
    ...options,
    system,
  });
  for (const key of FILE_OPTIONS) sent[key] &&= await files.sendFile(sent[key]);
  sent.models = [];
  for (const model of request.models) {
    sent.models.push(await files.sendModel(await targetName(model)));
  }
  if (sent.draft) sent.draft = await files.sendModel(await targetName(sent.draft));
  return { format: FLEET_FORMAT, kind: "optimize", options: sent };
}
