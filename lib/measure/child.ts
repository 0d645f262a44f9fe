// A program: holds one variant, and times a round whenever its parent asks. It ends with its input.
// Keep its imports few, since its peak memory is reported as the model's.
import process from "node:process";
import { createInterface } from "node:readline";
import { InputError, messageOf } from "../base/errors.ts";
import { loadVariant } from "../variant/target.ts";
import type { Engine } from "../runtimes/engine.ts";
import { field, read } from "../host/limits.ts";
import { ownCpuMs } from "../host/load.ts";
import { prepareRounds, type Round } from "./rounds.ts";
import type { Reply, Request } from "./timed_process.ts";

let engine: Engine;
let round: () => Promise<Round>;

function peakMemoryBytes(): number {
  // On Linux, getrusage would report the parent's peak if that is higher.
  return 1024 * (field(read("/proc/self/status"), "VmHWM:") ?? process.resourceUsage().maxRSS);
}

async function answer(request: Request): Promise<Reply> {
  const startCpuMs = ownCpuMs();
  if (request.load) ({ engine } = await loadVariant(request.load.variant, request.load.settings));
  if (request.prepare) round = await prepareRounds(engine, request.prepare);
  return {
    round: request.round && await round(),
    contextTokens: engine.contextTokens,
    cpuMs: ownCpuMs() - startCpuMs,
    peakMemoryBytes: peakMemoryBytes(),
  };
}

for await (const line of createInterface({ input: process.stdin })) {
  const reply = await answer(JSON.parse(line))
    .catch((error) => ({ error: messageOf(error), badInput: error instanceof InputError }));
  // Native libraries may print too, so a reply has a line and a mark of its own.
  console.log(`\n${Deno.args[0]}${JSON.stringify(reply)}`);
}
Deno.exit();
