import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { libraryFile, mainBuildFolder } from "./binaries.ts";
import { blockingDecoder, type Decoder } from "./blocking_decoder.ts";

let mayBlock = false;

/** For a process that has nothing to do but step an engine. It saves two wake-ups a step. */
export function decodeOnThisThread(blocks = true): void {
  mayBlock = blocks;
}

export function startDecoder(context: Deno.PointerValue): Decoder {
  const library = libraryFile(mainBuildFolder(), "llama");
  return (mayBlock ? blockingDecoder : threadDecoder)(library, context);
}

/**
 * Runs a context's steps on one thread of its own. Non-blocking FFI calls take turns among the
 * threads of a pool, which then wake on the core where a ggml thread spins, and stall the step.
 */
function threadDecoder(library: string, context: Deno.PointerValue): Decoder {
  const worker = new Worker(new URL("decoder_main.ts", import.meta.url), {
    workerData: { library, address: Deno.UnsafePointer.value(context) },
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
