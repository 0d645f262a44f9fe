import { pointerTo } from "../../base/c_struct.ts";
import { BATCH } from "./abi.ts";

/** Consecutive tokens of one sequence. */
export interface Run {
  sequence: number;
  /** The position of the first. */
  start: number;
  tokens: readonly number[];
  /** How many of the last get logits. */
  logitRows: number;
}

/** The arrays of a `llama_batch`, reused from step to step. */
export class Batch {
  readonly #arrays: Record<"tokens" | "positions" | "ones" | "sequences", Int32Array>;
  readonly #sequenceLists: BigUint64Array;
  readonly #wanted: Int8Array;
  readonly #struct: Uint8Array<ArrayBuffer>;

  constructor(capacity: number) {
    const [tokens, positions, ones, sequences] = [0, 0, 1, 0]
      .map((value) => new Int32Array(capacity).fill(value));
    const first = Deno.UnsafePointer.value(pointerTo(sequences));
    this.#arrays = { tokens, positions, ones, sequences };
    this.#sequenceLists = new BigUint64Array(capacity).map((_, index) => first + BigInt(4 * index));
    this.#wanted = new Int8Array(capacity);
    this.#struct = BATCH.fill({
      token: pointerTo(tokens),
      pos: pointerTo(positions),
      n_seq_id: pointerTo(ones),
      seq_id: pointerTo(this.#sequenceLists),
      logits: pointerTo(this.#wanted),
    });
  }

  fill(runs: readonly Run[]): Uint8Array<ArrayBuffer> {
    const { tokens, positions, sequences } = this.#arrays;
    let count = 0;
    for (const run of runs) {
      const firstWanted = run.tokens.length - run.logitRows;
      for (let i = 0; i < run.tokens.length; i++, count++) {
        tokens[count] = run.tokens[i];
        positions[count] = run.start + i;
        sequences[count] = run.sequence;
        this.#wanted[count] = Number(i >= firstWanted);
      }
    }
    return BATCH.fill({ n_tokens: count }, this.#struct);
  }
}
