import { existsSync, readdirSync, readFileSync } from "node:fs";
import { basename } from "node:path";
import { homePath, shippedPath } from "../base/paths.ts";
import { type Host, thisHost } from "../host/identity.ts";
import type { Result } from "../optimize/result.ts";

const POLL_MS = 500;

export interface MainJobResult {
  format: 1;
  hardware: Host;
  arguments: string[];
  /** Whether `LATHE_HOME` was empty, as on a new machine. */
  fresh: boolean;
  wall_s: number;
  repeat_wall_s: number;
  /** Of the command and its children together, sampled twice a second. Null off Linux. */
  peak_memory_bytes: number | null;
  /** With its paths cut to their last part. */
  result: Result;
}

/** Runs `lathe optimize` as a user would, twice. */
export async function benchMainJob(args: string[]): Promise<MainJobResult> {
  const fresh = !existsSync(homePath()) || !readdirSync(homePath()).length;
  const [first, repeat] = [await timedRun(args), await timedRun(args)];
  const result = JSON.parse(
    first.stdout,
    (key, value) => value && (key === "path" || key === "report") ? basename(value) : value,
  );
  return {
    format: 1,
    hardware: thisHost(),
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
    args: [
      "run",
      "-A",
      "-c",
      shippedPath("deno.json"),
      shippedPath("tasks", "main.ts"),
      "optimize",
      "--json",
      ...args,
    ],
    stdout: "piped",
  }).spawn();
  let peakBytes = 0;
  const poll = setInterval(
    () => peakBytes = Math.max(peakBytes, residentBytes(child.pid)),
    POLL_MS,
  );
  const [stdout, { code }] = await Promise.all([new Response(child.stdout).text(), child.status]);
  clearInterval(poll);
  if (code) throw new Error(`optimize ended with exit code ${code}`);
  return { stdout, seconds: Math.round((performance.now() - startMs) / 100) / 10, peakBytes };
}

/** Libraries that the processes share count once for each, so this errs high. */
function residentBytes(pid: number): number {
  try {
    const own = 1024 *
      Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1] ?? 0);
    const children = readdirSync("/proc").filter((name) =>
      /^\d+$/.test(name) && parentOf(name) === pid
    );
    return children.reduce((sum, child) => sum + residentBytes(Number(child)), own);
  } catch {
    return 0;
  }
}

function parentOf(pid: string): number | undefined {
  try {
    return Number(/\) \S (\d+)/.exec(readFileSync(`/proc/${pid}/stat`, "utf8"))?.[1]);
  } catch {
    // It has ended since the listing.
    return undefined;
  }
}
