// A program: finds this host's speeds. It has its own process so that its large buffer and its
// threads end with it.
import { answerRequests } from "../base/channel.ts";
import { CompilerError } from "./c_compiler.ts";
import { loadCProbe, type Probe, ROW_VALUES } from "./c_probe.ts";
import { availableMemoryBytes } from "./limits.ts";
import { watchLoad } from "./load.ts";
import type { Probed, ProbeRequest, Speeds } from "./profile.ts";

const PASSES = 3;

/** A pass is so short that one stall spoils it. Bandwidth is shared, so its best is not typical. */
function typical(passes: Speeds[]): Speeds {
  const sorted = (name: keyof Speeds) => passes.map((speeds) => speeds[name]).sort((a, b) => a - b);
  return {
    bandwidth_gb_per_s: sorted("bandwidth_gb_per_s")[PASSES >> 1],
    gflops: sorted("gflops")[PASSES - 1],
    int8_gops: sorted("int8_gops")[PASSES - 1],
  };
}

/** ONNX Runtime is larger than all other packages together, so it is the last resort. */
async function loadProbe(): Promise<Probe> {
  try {
    return await loadCProbe();
  } catch (error) {
    if (!(error instanceof CompilerError)) throw error;
    return (await import(import.meta.resolve("./onnx_probe.ts"))).onnxProbe;
  }
}

await answerRequests(async ({ threads, cacheBytes }: ProbeRequest): Promise<Probed> => {
  const probe = await loadProbe();
  // Far more than the last cache holds, but never a threat to a small container.
  const wantedBytes = Math.min(2 ** 30, Math.max(2 ** 28, 16 * cacheBytes));
  const rows = Math.ceil(Math.min(wantedBytes, availableMemoryBytes() / 4) / 4 / ROW_VALUES);
  const stream = new Float32Array(Math.max(16, rows) * ROW_VALUES).fill(1);
  const loadSince = watchLoad();
  const all: Speeds[] = [];
  const alone: Speeds[] = [];
  for (let pass = 0; pass < PASSES; pass++) {
    all.push(await probe(threads, stream, 25));
    alone.push(threads === 1 ? all[pass] : await probe(1, stream, 10));
  }
  return { ...typical(all), one_thread: typical(alone), load: loadSince(threads) };
});
