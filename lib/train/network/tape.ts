// Records operations, which kernels.c then runs in one call.
import type { Struct } from "../../base/c_struct.ts";
import type { Matrix } from "../../math/matrix.ts";
import { Arena, type Rows } from "./arena.ts";
import { type Kernels, OPERATION_BYTES, OPERATIONS } from "./kernels.ts";

type Kind = keyof typeof OPERATIONS;
/** Those that are left out are zero. */
export type Fields<K extends Kind> = (typeof OPERATIONS)[K] extends Struct<infer Name>
  ? Partial<Record<Name, number | boolean>>
  : never;

/** `stride` counts floats, or blocks where it is `quantized`. */
export interface Operand extends Rows {
  stride?: number;
  quantized?: boolean;
}

/** The fields of an operand, whose lines are its rows or, `across`, its columns. */
export function operand(x: Operand, across = false): Fields<"pack"> {
  const { at, rows, columns, stride = columns, quantized = false } = x;
  return { at, rows, columns, stride, quantized, across };
}

const KINDS = Object.keys(OPERATIONS);

export class Tape implements Disposable {
  /** For as long as the network. */
  readonly permanent: Arena;
  /** For one pass, forward and back. */
  readonly pass: Arena;
  /** What a sublayer keeps for its way back. */
  readonly saved: Arena;
  /** For one sublayer. Each uses the same memory, which so stays in the cache. */
  readonly temporary: Arena;

  #runner: Deno.PointerValue;
  #bytes = new Uint8Array(16 * OPERATION_BYTES);
  #count = 0;
  #held: ArrayBufferView[] = [];
  #state: "idle" | "running" | "closed" = "idle";

  constructor(readonly kernels: Kernels, threads: number) {
    this.#runner = kernels.start_runner(threads);
    if (!this.#runner) throw new Error(`Cannot start ${threads} threads for training`);
    [this.permanent, this.pass, this.saved, this.temporary] = Array.from(
      { length: 4 },
      () => new Arena(kernels),
    );
  }

  /** Call it before touching the tape's memory. */
  requireIdle(): void {
    if (this.#state !== "idle") throw new Error(`Cannot use a network that is ${this.#state}`);
  }

  add<K extends Kind>(kind: K, fields: Fields<K>): void {
    this.requireIdle();
    const at = this.#count++ * OPERATION_BYTES;
    if (at === this.#bytes.length) {
      const longer = new Uint8Array(2 * at);
      longer.set(this.#bytes);
      this.#bytes = longer;
    }
    this.#bytes[at] = KINDS.indexOf(kind);
    OPERATIONS[kind].fill(fields, this.#bytes.subarray(at + 8));
  }

  /** The address of an array, which stays good until the tape has run. */
  hold(array: Float32Array | Int32Array): number {
    this.#held.push(array);
    const start = Deno.UnsafePointer.of(array.buffer as ArrayBuffer);
    return Number(Deno.UnsafePointer.value(start)) + array.byteOffset;
  }

  holdRows({ rows, columns, values }: Matrix): Rows {
    if (values.length < rows * columns) {
      throw new RangeError(`${values.length} values cannot fill ${rows}×${columns}`);
    }
    return { at: this.hold(values), rows, columns };
  }

  /** Packs rows as the left side of a product or, `across`, columns as the right. */
  pack(x: Operand, across = false, arena = this.temporary): number {
    const [lines, depth] = across ? [x.columns, x.rows] : [x.rows, x.columns];
    const panel = this.kernels.panel_lines();
    const out = arena.take(
      Math.ceil(lines / panel) * panel * this.kernels.packed_line_bytes(depth),
    );
    this.add("pack", { ...operand(x, across), out });
    return out;
  }

  /** `out = x`, but for what `fields` add to that. */
  combine(x: Rows, out: Rows, fields?: Fields<"combine">): Rows {
    this.add("combine", { x: x.at, out: out.at, count: x.rows * x.columns, ...fields });
    return out;
  }

  /** `out[i] = x[indices[i]]`. */
  gather(x: Operand, indices: Int32Array, out: Rows, fields?: Fields<"gather">): Rows {
    const where = { indices: this.hold(indices), count: indices.length, out: out.at };
    this.add("gather", { ...operand(x), ...where, factor: 1, ...fields });
    return out;
  }

  /** `out[indices[i]] += x[i]`, from zeros unless it `adds`. */
  scatter(x: Operand, indices: Int32Array, out: Operand, adds = false, factor = 1): Rows {
    const where = {
      indices: this.hold(indices),
      out: out.at,
      outStride: out.stride ?? out.columns,
    };
    this.add("scatter", { ...operand(x), ...where, cleared: adds ? 0 : out.rows, factor });
    return out;
  }

  /** Off the main thread. */
  async run(): Promise<void> {
    this.requireIdle();
    this.#state = "running";
    const done = await this.kernels.run_tape_aside(this.#runner, this.#bytes, this.#count);
    if (this.#state === "running") this.#state = "idle";
    else this.#release();
    this.#rewind(done);
    this.requireIdle();
  }

  runSync(): void {
    this.requireIdle();
    this.#rewind(this.kernels.run_tape(this.#runner, this.#bytes, this.#count));
  }

  #rewind(done: boolean): void {
    this.#bytes.fill(0, 0, this.#count * OPERATION_BYTES);
    this.#count = this.#held.length = 0;
    if (!done) throw new Error("Training ran out of memory");
  }

  #release(): void {
    this.kernels.stop_runner(this.#runner);
    for (const arena of [this.permanent, this.pass, this.saved, this.temporary]) {
      arena[Symbol.dispose]();
    }
  }

  /** A run that is under way keeps its memory until it ends. */
  [Symbol.dispose](): void {
    if (this.#state === "idle") this.#release();
    this.#state = "closed";
  }
}
