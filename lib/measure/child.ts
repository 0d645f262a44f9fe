// A program: holds one variant, and times a round whenever its parent asks. It ends with its input.
// Keep its imports few, since its peak memory is reported as the model's.
import { answerRequests } from "../base/channel.ts";
import { loadVariant } from "../variant/target.ts";
import type { Engine } from "../runtimes/engine.ts";
import { ownCpuMs, ownPeakMemoryBytes } from "../host/load.ts";
import { prepareRounds, type Round } from "./rounds.ts";
import type { TimingReply, TimingRequest } from "./timed_process.ts";

let engine: Engine;
let round: () => Promise<Round>;

const cpuMs = () => ownCpuMs() + (engine?.gpu?.cpuMs ?? 0);

async function answer(request: TimingRequest): Promise<TimingReply> {
  const startCpuMs = cpuMs();
  if (request.load) ({ engine } = await loadVariant(request.load.variant, request.load.settings));
  if (request.prepare) round = await prepareRounds(engine, request.prepare);
  return {
    round: request.round && await round(),
    contextTokens: engine.contextTokens,
    cpuMs: cpuMs() - startCpuMs,
    peakMemoryBytes: ownPeakMemoryBytes() + (engine.gpu?.peakMemoryBytes ?? 0),
    gpu: engine.gpu,
  };
}

await answerRequests(answer);
