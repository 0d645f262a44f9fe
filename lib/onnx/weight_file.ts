import { writeAll } from "../base/files.ts";
import type { TensorSpec } from "../model/transformer.ts";
import { tensorSpecs } from "../model/transformer.ts";
import type { Blocks, Grid, Weights } from "../model/weights.ts";
import { WEIGHTS_FILE } from "./format.ts";
import type { External, Graph } from "./proto.ts";

const ALIGNMENT_BYTES = 64;

/** A matrix that is in the file. */
export interface StoredMatrix {
  rows: number;
  columns: number;
  data: External;
  quantized?: Grid & { scales: string };
}

/** One of the tensors that a stored matrix stacks, with its rows in `rowOrder` if that is given. */
export interface Part {
  name: string;
  rowOrder?: number[];
}

/** Streams weights into the file beside the graph, which protobuf's 2 GB cap does not bind. */
export class WeightFile {
  #specs: Map<string, TensorSpec>;
  #sizeBytes = 0;

  constructor(private file: Deno.FsFile, private graph: Graph, private weights: Weights) {
    this.#specs = new Map(tensorSpecs(weights.shape).map((spec) => [spec.name, spec]));
  }

  /** The parts end to end as one f32 constant, or "" (an omitted input) if the model has none. */
  vector(...parts: Part[]): string {
    if (!this.#specs.has(parts[0].name)) return "";
    const values = parts.flatMap(({ name, rowOrder }) => [
      ...reorder(this.weights.read(name), rowOrder),
    ]);
    return this.graph.constant("float32", [values.length], Float32Array.from(values));
  }

  /** Stacks the parts, which must be of one type, so that one kernel call serves them all. */
  async matrix(...parts: Part[]): Promise<StoredMatrix> {
    const specs = parts.map(({ name }) => this.#specs.get(name)!);
    const { name: typeName, grid } = this.weights.typeOf(specs[0]);
    const scales: Float16Array[] = [];
    const offset = this.#align();
    for (const [index, spec] of specs.entries()) {
      if (this.weights.typeOf(spec).name !== typeName) {
        throw new Error(`${spec.name} must have the type of ${specs[0].name}`);
      }
      const { rowOrder } = parts[index];
      if (!grid) {
        this.#append(reorder(this.weights.read(spec.name), rowOrder));
        continue;
      }
      const blocks = await this.weights.blocks(spec);
      if (!blocks) throw new Error(`${spec.name} was not quantized`);
      this.#append(reorder(pack(blocks), rowOrder));
      scales.push(new Float16Array(reorder(blocks.scales, rowOrder)));
    }
    const rows = specs.reduce((sum, { dims }) => sum + dims[0], 0);
    const columns = specs[0].dims[1];
    const matrix = { rows, columns, data: this.#since(offset) };
    if (!grid) return matrix;

    const scalesOffset = this.#align();
    for (const part of scales) this.#append(part);
    const dims = [rows, columns / grid.blockSize];
    const halves = this.graph.constant("float16", dims, this.#since(scalesOffset));
    // The runtime folds this cast when it loads the graph.
    return {
      ...matrix,
      quantized: { ...grid, scales: this.graph.op("Cast", [halves], { to: 1 }) },
    };
  }

  #append(data: ArrayBufferView): void {
    writeAll(this.file, data);
    this.#sizeBytes += data.byteLength;
  }

  #align(): number {
    this.#append(
      new Uint8Array((ALIGNMENT_BYTES - this.#sizeBytes % ALIGNMENT_BYTES) % ALIGNMENT_BYTES),
    );
    return this.#sizeBytes;
  }

  #since(offset: number): External {
    return { location: WEIGHTS_FILE, offset, length: this.#sizeBytes - offset };
  }
}

/** Unsigned codes about the kernels' default zero point; at 4 bits, the low nibble comes first. */
function pack({ bits, codes }: Blocks): Uint8Array {
  const bytes = new Uint8Array(codes.length * bits / 8);
  if (bits === 8) { for (let i = 0; i < bytes.length; i++) bytes[i] = codes[i] + 128; }
  else {for (let i = 0; i < bytes.length; i++) {
      bytes[i] = codes[2 * i] + 8 | codes[2 * i + 1] + 8 << 4;
    }}
  return bytes;
}

function reorder<T extends Float32Array | Uint8Array>(matrix: T, rowOrder?: number[]): T {
  if (!rowOrder) return matrix;
  const result = matrix.slice() as T;
  const stride = matrix.length / rowOrder.length;
  rowOrder.forEach((from, to) =>
    result.set(matrix.subarray(from * stride, (from + 1) * stride), to * stride)
  );
  return result;
}
