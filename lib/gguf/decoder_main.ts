// The thread that decoder.ts starts.
import { parentPort, workerData } from "node:worker_threads";
import { DECODE_FUNCTIONS } from "./abi.ts";

const { library, address } = workerData as { library: string; address: bigint };
const { llama_decode, llama_synchronize } = Deno.dlopen(library, DECODE_FUNCTIONS).symbols;
const context = Deno.UnsafePointer.create(address);

parentPort!.on("message", (batch: Uint8Array<ArrayBuffer>) => {
  const status = llama_decode(context, batch);
  // A GPU is still at work when llama_decode returns.
  llama_synchronize(context);
  parentPort!.postMessage(status);
});
