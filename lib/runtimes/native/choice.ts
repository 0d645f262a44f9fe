// Chooses a host's vector path: the fastest of those that give what plain C gives.
import { writeTextAtomically } from "../../base/atomic.ts";
import { RequestChannel } from "../../base/channel.ts";
import { messageOf } from "../../base/errors.ts";
import { note } from "../../base/progress.ts";
import { buildKernels, type VectorPath } from "./paths.ts";

/** A path must be this much faster to pass one that is usually faster, or noise would choose. */
const CLEAR_GAIN = 1.15;
/** A trial takes a fraction of a second. */
const TRIAL_LIMIT_MS = 60_000;
/** A trial that was stopped from outside says nothing of its path. */
const STOPPED = /SIGINT|SIGTERM|SIGHUP|was killed/;
const CONTEXT = "The trial of the engine's kernels stopped";

/** A prompt's product on one thread, at the best count of tokens to go by a tile at a time. */
export interface PathSpeed {
  gops: number;
  run_tokens: number;
}

export interface PathTrial extends Partial<PathSpeed> {
  path: VectorPath;
  failure?: string;
}

export interface KernelChoice extends Pick<PathTrial, "path" | "run_tokens"> {
  trials: PathTrial[];
}

/** By the libraries' files. A check gives what was wrong or null, and a race gives speeds. */
export type TrialRequest =
  | { check: string; reference: string; isSample: boolean }
  | { race: string[] };

/** Takes the paths in their usual order of speed. The choice is made once, and kept in `file`. */
export async function chooseKernels(
  paths: VectorPath[],
  file: string,
  build = buildKernels,
): Promise<KernelChoice> {
  const stored = () => Deno.readTextFile(file).then(JSON.parse).catch(() => undefined);
  const known: KernelChoice | undefined = await stored();
  if (known) return known;
  // Processes that start together would all compile, and spoil each other's timings.
  using lock = await Deno.create(`${file}.lock`);
  await lock.lock(true).catch(() => {});
  const meanwhile: KernelChoice | undefined = await stored();
  if (meanwhile) return meanwhile;
  note("Compiling and checking the engine's kernels for this CPU, which is done once");
  const choice = await tryPaths(paths.filter((path) => path !== "plain"), build);
  await writeTextAtomically(file, JSON.stringify(choice) + "\n");
  return choice;
}

/** Small samples of all paths race. The winner is then built whole, and all its kernels checked. */
async function tryPaths(paths: VectorPath[], build: typeof buildKernels): Promise<KernelChoice> {
  const plain = build("plain");
  const samples = new Map(paths.map((path) => [path, build(path, "-DSAMPLE_BUILD")]));
  // The first nearly always wins, and its build takes longest.
  await Promise.allSettled([plain, ...samples.values(), paths.length && build(paths[0])]);
  const reference = await plain;
  async function failureOf(built: Promise<string>, isSample: boolean): Promise<string | undefined> {
    try {
      return await ask<string | null>({ check: await built, reference, isSample }) ?? undefined;
    } catch (error) {
      if (STOPPED.test(messageOf(error))) throw error;
      return messageOf(error).replace(`${CONTEXT}: `, "");
    }
  }
  const trials: PathTrial[] = await Promise.all(
    paths.map(async (path) => ({ path, failure: await failureOf(samples.get(path)!, true) })),
  );
  const right = () => trials.filter(({ failure }) => !failure);
  const race = await Promise.all(right().map(({ path }) => samples.get(path)!));
  const speeds = await ask<PathSpeed[]>({ race });
  right().forEach((trial, index) => Object.assign(trial, speeds[index]));
  while (right().length) {
    const best = right().reduce((best, each) => each.gops! > CLEAR_GAIN * best.gops! ? each : best);
    best.failure = await failureOf(build(best.path), false);
    if (!best.failure) return { path: best.path, run_tokens: best.run_tokens, trials };
  }
  return { path: "plain", trials };
}

async function ask<Reply>(request: TrialRequest, mayRetry = true): Promise<Reply> {
  const program = import.meta.resolve("./trial.ts");
  await using child = new RequestChannel<TrialRequest, Reply>(program, CONTEXT);
  const limit = AbortSignal.timeout(TRIAL_LIMIT_MS);
  // Time also passes while a machine is suspended.
  return await child.ask(request, limit)
    .catch((error) =>
      limit.aborted && mayRetry ? ask<Reply>(request, false) : Promise.reject(error)
    );
}
