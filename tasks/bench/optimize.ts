import { existsSync, readdirSync } from "node:fs";
import { basename } from "node:path";
import { homePath } from "../../lib/base/paths.ts";
import { denoArguments } from "../../lib/base/subprocess.ts";
import { formatBytes } from "../../lib/base/units.ts";
import { sum } from "../../lib/math/stats.ts";
import type { MainJobResult } from "../../lib/site/benchmarks.ts";
import { benchCommand, publish } from "../cli.ts";
import { childrenOf, residentBytes } from "./shared/processes.ts";

const POLL_MS = 500;

export default benchCommand(
  "optimize",
  "time the main job and its repeat; an empty LATHE_HOME stands for a new machine",
  "bench optimize -- --objective oes",
)
  .argument("[arguments...]", "for optimize, after --")
  .action(async (args, flags) => {
    await publish(
      flags,
      await benchMainJob(args),
      ({ wall_s, repeat_wall_s, peak_memory_bytes: peak, result }) =>
        [
          `${wall_s} s${peak ? ` in ${formatBytes(peak)}` : ""}, and ${repeat_wall_s} s again`,
          ...result.reasons,
        ].join("\n"),
    );
  });

/** Runs `lathe optimize` as a user would, twice. */
async function benchMainJob(args: string[]): Promise<MainJobResult> {
  const fresh = !existsSync(homePath()) || !readdirSync(homePath()).length;
  const [first, repeat] = [await timedRun(args), await timedRun(args)];
  const result = JSON.parse(
    first.stdout,
    (key, value) => value && (key === "path" || key === "report") ? basename(value) : value,
  );
  return {
    arguments: args,
    fresh,
    wall_s: first.seconds,
    repeat_wall_s: repeat.seconds,
    peak_memory_bytes: first.peakBytes || null,
    result,
  };
}

async function timedRun(
  args: string[],
): Promise<{ stdout: string; seconds: number; peakBytes: number }> {
  const startMs = performance.now();
  const child = new Deno.Command(Deno.execPath(), {
    args: denoArguments("tasks/main.ts", "optimize", "--json", ...args),
    stdout: "piped",
  }).spawn();
  let peakBytes = 0;
  const poll = setInterval(
    () => peakBytes = Math.max(peakBytes, familyBytes(child.pid)),
    POLL_MS,
  );
  const [stdout, { code }] = await Promise.all([new Response(child.stdout).text(), child.status]);
  clearInterval(poll);
  if (code) throw new Error(`optimize ended with exit code ${code}`);
  return { stdout, seconds: Math.round((performance.now() - startMs) / 100) / 10, peakBytes };
}

/** Libraries that the processes share count once for each, so this errs high. */
function familyBytes(pid: number): number {
  return residentBytes(pid) + sum(childrenOf(pid).map(familyBytes));
}
