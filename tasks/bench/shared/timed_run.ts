// Runs a command of Lathe's as a user would, and watches what it takes.
import { loadavg } from "node:os";
import { denoArguments } from "../../../lib/base/subprocess.ts";
import { mean, sum } from "../../../lib/math/stats.ts";
import { childrenOf, cpuMs, residentBytes } from "./processes.ts";

const POLL_MS = 500;

/** Libraries that its processes share count once for each, so `peakBytes` errs high. */
export async function timedRun(command: string, args: string[]) {
  const startMs = performance.now();
  const child = new Deno.Command(Deno.execPath(), {
    args: denoArguments("tasks/main.ts", command, "--json", ...args),
    stdout: "piped",
  }).spawn();
  let [peakBytes, usedMs] = [0, 0];
  const loads = [loadavg()[0]];
  const poll = setInterval(() => {
    const family = familyOf(child.pid);
    peakBytes = Math.max(peakBytes, sum(family.map(residentBytes)));
    usedMs = Math.max(usedMs, sum(family.map(cpuMs)));
    loads.push(loadavg()[0]);
  }, POLL_MS);
  const [stdout, { code }] = await Promise.all([new Response(child.stdout).text(), child.status]);
  clearInterval(poll);
  if (code) throw new Error(`${command} ended with exit code ${code}`);
  const seconds = Math.round((performance.now() - startMs) / 100) / 10;
  return { stdout, seconds, cpuSeconds: usedMs / 1000, peakBytes, load: mean(loads) };
}

function familyOf(pid: number): number[] {
  return [pid, ...childrenOf(pid).flatMap(familyOf)];
}
