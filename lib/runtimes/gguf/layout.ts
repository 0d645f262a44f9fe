// What a GGUF file computes, and where in it each tensor of that description lies.
import { readExactly } from "../../base/files.ts";
import { FAMILIES, fused, QKV } from "../../model/families.ts";
import { idleRoles } from "../../model/layouts.ts";
import { tensorSpecs } from "../../model/transformer.ts";
import type { Layout } from "../../model/weights.ts";
import type { GgufFile } from "./file.ts";
import { weightType } from "./format.ts";
import { printable, type TensorInFile } from "./header.ts";
import { UndescribedError } from "./keys.ts";
import { shapeIn } from "./shape.ts";
import { rowOrder, storedAs } from "./storage.ts";
import { byteCount, type GgmlType } from "./types.ts";

/** A run of whole rows in a file. A vector's rows are its values. */
export interface TensorPlace {
  path: string;
  /** In bytes, from the start of the file. */
  offset: number;
  type: GgmlType;
  rows: number;
  rowBytes: number;
  /** Where, among the run's rows, the file keeps a row of the described tensor. */
  storedRow(row: number): number;
}

export type LayoutReading =
  | { layout: Layout; places: Map<string, TensorPlace>; reason?: undefined }
  | { layout?: undefined; places?: undefined; reason: string };

/**
 * A layout that computes what llama.cpp does with the file, and that uses every tensor that it does. Where
 * there is none, `reason` says why, as a clause such as "its architecture is mamba".
 */
export function readLayout(file: GgufFile): LayoutReading {
  const stored = new Map(file.tensors.map((tensor) => [tensor.name, tensor]));
  const unused = new Set(stored.keys());
  try {
    const shape = shapeIn({
      architecture: file.architecture,
      value: (key) => file.metadata.get(`${file.architecture}.${key}`),
      dims: (name) => stored.get(name)?.dims,
      floats: (name) => unused.delete(name) ? readFloats(stored.get(name)!) : undefined,
    });
    // Any architecture may keep Q, K and V in one tensor or in three.
    const qkv = stored.has(`blk.${shape.layers.findIndex(({ heads }) => heads)}.attn_qkv.weight`)
      ? fused(QKV, "attn_qkv")
      : Object.fromEntries(QKV.map((role) => [role, role]));
    const modules = { ...FAMILIES[shape.family].gguf.modules, ...qkv };
    const places = new Map<string, TensorPlace>();
    for (const spec of tensorSpecs(shape)) {
      const { name, dims, firstRow } = storedAs(shape, spec, modules);
      const tensor = stored.get(name);
      if (!tensor) return { reason: `it lacks ${name}` };
      if (`${tensor.dims}` !== `${dims}`) {
        return {
          reason: `its ${name} is [${tensor.dims}], where its metadata calls for [${dims}]`,
        };
      }
      const { path, offset, type } = tensor;
      const [rows, columns = 1] = spec.dims;
      if (columns % type.blockSize) return { reason: `its ${name} is a vector in ${type.name}` };
      const rowBytes = byteCount(type, columns);
      const place = { path, offset: offset + firstRow * rowBytes, type, rows, rowBytes };
      places.set(spec.name, { ...place, storedRow: rowOrder(shape, spec) });
      unused.delete(name);
    }
    for (const { layer, role } of idleRoles(shape)) unused.delete(`blk.${layer}.${role}.weight`);
    const blocks = file.number("block_count")!;
    for (const name of unused) {
      const layer = Number(/^blk\.(\d+)\./.exec(name)?.[1]);
      const onlyDrafts = layer >= shape.layers.length && layer < blocks;
      if (!onlyDrafts) return { reason: `it has the extra tensor ${printable(name)}` };
    }
    const types = [...places].map(([name, { type }]) => [name, weightType(type.name)]);
    return { layout: { shape, types: Object.fromEntries(types) }, places };
  } catch (error) {
    if (error instanceof UndescribedError) return { reason: error.message };
    throw error;
  }
}

function readFloats({ name, path, offset, type, bytes }: TensorInFile): number[] {
  if (type.name !== "F32") throw new UndescribedError(`its ${name} is ${type.name}, not F32`);
  using file = Deno.openSync(path);
  const values = new Float32Array(bytes / 4);
  readExactly(file, offset, values);
  return [...values];
}
