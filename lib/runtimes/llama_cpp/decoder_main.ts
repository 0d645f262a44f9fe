// The thread that decoder.ts starts.
import { parentPort, workerData } from "node:worker_threads";
import { blockingDecoder } from "./blocking_decoder.ts";

const { library, address } = workerData as { library: string; address: bigint };
const decoder = blockingDecoder(library, Deno.UnsafePointer.create(address));

parentPort!.on("message", async (batch: Uint8Array<ArrayBuffer>) => {
  parentPort!.postMessage(await decoder.decode(batch));
});
