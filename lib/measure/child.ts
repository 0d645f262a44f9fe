// A program: holds one variant, and times a round whenever its parent asks. It ends with its input.
// Keep its imports few, since its peak memory is reported as the model's.
import process from "node:process";
import { answerRequests } from "../base/channel.ts";
import { loadVariant } from "../variant/target.ts";
import type { Engine } from "../runtimes/engine.ts";
import { field, read } from "../host/limits.ts";
import { ownCpuMs } from "../host/load.ts";
import { prepareRounds, type Round } from "./rounds.ts";
import type { TimingReply, TimingRequest } from "./timed_process.ts";

let engine: Engine;
let round: () => Promise<Round>;

function peakMemoryBytes(): number {
  // On Linux, getrusage would report the parent's peak if that is higher.
  return 1024 * (field(read("/proc/self/status"), "VmHWM:") ?? process.resourceUsage().maxRSS);
}

async function answer(request: TimingRequest): Promise<TimingReply> {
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

await answerRequests(answer);
