import { RequestChannel } from "../../base/channel.ts";
import { messageOf } from "../../base/errors.ts";
import { warnOnce } from "../../base/progress.ts";
import type { Gpu } from "../llama_cpp/gpus.ts";
import { mayHaveGpu } from "./drivers.ts";
import type { GpuReply, GpuRequest } from "./messages.ts";

export type GpuChannel = RequestChannel<GpuRequest, GpuReply>;

export function startGpuProcess(): GpuChannel {
  const child: GpuChannel = new RequestChannel(import.meta.resolve("./main.ts"), "its process");
  if (Deno.env.get("LATHE_DEBUG")) child.onLog = (text) => console.error(text.trimEnd());
  return child;
}

/** The GPUs that llama.cpp can use, with the memory that is free on each now. */
export async function listGpus(): Promise<Gpu[]> {
  if (!mayHaveGpu()) return [];
  await using child = startGpuProcess();
  try {
    return (await child.ask({ list: true })).gpus!;
  } catch (error) {
    warnOnce(`The GPU cannot be used: ${messageOf(error)}`);
    return [];
  }
}

let known: Promise<Gpu[]> | undefined;

/** As `listGpus`, but it looks only once, since a driver takes a second or so to start. */
export async function knownGpus(): Promise<Gpu[]> {
  return mayHaveGpu() ? await (known ??= listGpus()) : [];
}
