import { writeAll } from "../../base/files.ts";
import type { TensorSpec } from "../../model/block.ts";
import type { Blocks, Grid, Weights } from "../../model/weights.ts";
import { ALIGNMENT_BYTES, WEIGHTS_FILE } from "./format.ts";
import type { External, Graph } from "../../base/onnx_graph.ts";

/** A matrix that is in the file. */
export interface StoredMatrix {
  rows: number;
  columns: number;
  data: External;
  quantized?: Grid & { blocks: number; scales: string };
}

/** Streams weights into the file beside the graph, which protobuf's 2 GB cap does not bind. */
export class WeightFile {
  constructor(private file: Deno.FsFile, private graph: Graph, private weights: Weights) {}

  /** The tensors end to end as one f32 constant, or "" (an omitted input) if the model has none. */
  vector(...specs: (TensorSpec | undefined)[]): string {
    return this.scaledVector(1, ...specs);
  }

  scaledVector(factor: number, ...specs: (TensorSpec | undefined)[]): string {
    if (!specs[0]) return "";
    const values = specs.flatMap((spec) => [...this.weights.read(spec!.name)]);
    return this.graph.constant(
      "float32",
      [values.length],
      Float32Array.from(values, (x) => factor * x),
    );
  }

  /** Stacks the tensors, which must be of one type, so that one kernel call serves them all. */
  async matrix(...specs: TensorSpec[]): Promise<StoredMatrix> {
    const { name: typeName, grid } = this.weights.typeOf(specs[0]);
    const stray = specs.find((spec) => this.weights.typeOf(spec).name !== typeName);
    if (stray) throw new Error(`${stray.name} must have the type of ${specs[0].name}`);
    const rows = specs.reduce((sum, { dims }) => sum + dims[0], 0);
    const columns = specs[0].dims[1];
    if (!grid) {
      const tensors = specs.values().map(({ name }) => this.weights.read(name));
      return { rows, columns, data: appendAligned(this.file, tensors) };
    }
    const parts: Blocks[] = [];
    for (const spec of specs) parts.push((await this.weights.blocks(spec))!);
    const { bits, blockSize } = parts[0];
    const data = appendAligned(this.file, parts.values().map(pack));
    const place = appendAligned(this.file, parts.map(({ scales }) => new Float16Array(scales)));
    const blocks = Math.ceil(columns / blockSize);
    const halves = this.graph.constant("float16", [rows, blocks], place);
    // The runtime folds this cast when it loads the graph.
    const scales = this.graph.op("Cast", [halves], { to: 1 });
    return { rows, columns, data, quantized: { bits, blockSize, blocks, scales } };
  }
}

/** Writes the parts end to end, from the file's next aligned place. */
export function appendAligned(file: Deno.FsFile, parts: Iterable<ArrayBufferView>): External {
  const offset = Math.ceil(file.seekSync(0, Deno.SeekMode.End) / ALIGNMENT_BYTES) * ALIGNMENT_BYTES;
  file.seekSync(offset, Deno.SeekMode.Start);
  for (const part of parts) writeAll(file, part);
  return {
    location: WEIGHTS_FILE,
    offset,
    length: file.seekSync(0, Deno.SeekMode.Current) - offset,
  };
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
