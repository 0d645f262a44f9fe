import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { libraryFile, mainBuildFolder } from "./binaries.ts";

export interface Decoder extends Disposable {
  /** Gives the status of `llama_decode`. One call at a time. */
  decode(batch: Uint8Array): Promise<number>;
}

/**
 * Runs a context's steps on one thread of its own. Non-blocking FFI calls take turns among the
 * threads of a pool, which then wake on the core where a ggml thread spins, and stall the step.
 */
export function startDecoder(context: Deno.PointerValue): Decoder {
  const worker = new Worker(new URL("decoder_main.ts", import.meta.url), {
    workerData: {
      library: libraryFile(mainBuildFolder(), "llama"),
      address: Deno.UnsafePointer.value(context),
    },
  });
  let failure: Error | undefined;
  worker.on("error", (error: Error) => failure = error);
  // An idle engine must not keep the process alive.
  worker.unref();
  return {
    async decode(batch) {
      if (failure) throw failure;
      worker.ref();
      try {
        worker.postMessage(batch);
        return (await once(worker, "message"))[0];
      } finally {
        worker.unref();
      }
    },
    [Symbol.dispose]: () => void worker.terminate(),
  };
}
