// The program that holds a GPU. llama.cpp aborts when a device is lost, and a driver may crash, so
// no other process loads one. It ends when its input does.
import process from "node:process";
import { answerRequests } from "../../base/channel.ts";
import { writeAll } from "../../base/files.ts";
import { ownCpuMs, ownPeakMemoryBytes } from "../../host/load.ts";
import type { Engine, Feed } from "../engine.ts";
import { decodeOnThisThread } from "../llama_cpp/decoder.ts";
import { loadGguf } from "../llama_cpp/engine.ts";
import { gpuDevices } from "../llama_cpp/gpus.ts";
import type { Cut, GpuReply, GpuRequest, LoadRequest, Sizes } from "./messages.ts";

let engine: Engine;
let logitsFile: Deno.FsFile;

async function load({ path, settings, logitsPath }: LoadRequest): Promise<Sizes> {
  logitsFile = await Deno.open(logitsPath, { write: true });
  ({ engine } = await loadGguf(path, settings));
  const { vocabSize, contextTokens, sequences, stepTokens, gpuShare } = engine;
  return { vocabSize, contextTokens, sequences, stepTokens, gpuShare };
}

async function step(cuts: Cut[], feeds: readonly Feed[]): Promise<void> {
  for (const cut of cuts) {
    if ("fork" in cut) engine.fork(...cut.fork);
    else engine.truncate(...cut.truncate);
  }
  logitsFile.seekSync(0, Deno.SeekMode.Start);
  for (const rows of await engine.step(feeds)) {
    // A GPU sums in 16 bits, and may overflow where the CPU does not. That spoils a whole row.
    if (Number.isNaN(rows.at(-1))) throw new Error("it computes NaN");
    writeAll(logitsFile, rows);
  }
}

async function answer(request: GpuRequest): Promise<GpuReply> {
  if ("list" in request) return { gpus: (await gpuDevices()).map(({ gpu }) => gpu) };
  const sizes = "load" in request ? await load(request.load) : undefined;
  if ("feeds" in request) await step(request.cuts, request.feeds);
  const usage = { cpuMs: ownCpuMs(), peakMemoryBytes: ownPeakMemoryBytes() };
  return { sizes, gpu: { ...engine.gpu!, ...usage } };
}

// A terminal or a service manager signals the whole group, and a server needs time to drain.
for (const signal of ["SIGINT", "SIGTERM"] as const) process.on(signal, () => {});
// Or an abort would try to attach a debugger.
Deno.env.set("GGML_NO_BACKTRACE", "1");
decodeOnThisThread();
await answerRequests(answer);
