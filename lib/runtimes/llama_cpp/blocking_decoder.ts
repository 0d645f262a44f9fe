// A worker imports this. It must not import binaries.ts, or it would miss its first message while
// that module awaits its package.
import { DECODE_FUNCTIONS } from "./abi.ts";

export interface Decoder extends Disposable {
  /** Gives the status of `llama_decode`. One call at a time. */
  decode(batch: Uint8Array<ArrayBuffer>): Promise<number>;
}

export function blockingDecoder(library: string, context: Deno.PointerValue): Decoder {
  const { llama_decode, llama_synchronize } = Deno.dlopen(library, DECODE_FUNCTIONS).symbols;
  return {
    decode(batch) {
      const status = llama_decode(context, batch);
      // A GPU is still at work when llama_decode returns.
      llama_synchronize(context);
      return Promise.resolve(status);
    },
    [Symbol.dispose]() {},
  };
}
