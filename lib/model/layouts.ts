// Where files keep the tensors of a model: under what names, and which of them fused.
import { transpose } from "../math/matrix.ts";
import type { Role, TensorSpec } from "./block.ts";
import { FAMILIES } from "./families.ts";
import { modelSpec, type Shape } from "./transformer.ts";

/** Where a checkpoint keeps one of our tensors. */
export interface TensorSource {
  /** Without the base model's prefix, which checkpoints may or may not have. */
  name: string;
  dims: number[];
  /** Cuts our tensor out of the stored one. */
  extract(stored: Float32Array): Float32Array;
}

export function basePrefix(shape: Shape): string {
  return FAMILIES[shape.family].checkpoint.prefix;
}

/** One, or else one for each expert, whose values go end to end. */
export function sourcesOf(shape: Shape, spec: TensorSpec): TensorSource[] {
  const whole = sourceOf(shape, spec);
  const { count = 1 } = spec.experts ?? {};
  return Array.from({ length: count }, (_, expert) => ({
    ...whole,
    name: whole.name.replace("*", `${expert}`),
    dims: whole.dims.with(0, whole.dims[0] / count),
  }));
}

/** Our tensor, from the stored values of each of its sources. */
export function assemble(
  sources: TensorSource[],
  read: (name: string) => Float32Array,
): Float32Array {
  let whole = new Float32Array();
  for (const [index, { name, extract }] of sources.entries()) {
    const part = extract(read(name));
    if (sources.length === 1) return part;
    if (!index) whole = new Float32Array(sources.length * part.length);
    whole.set(part, index * part.length);
  }
  return whole;
}

function sourceOf(shape: Shape, spec: TensorSpec): TensorSource {
  const { layers, modules, transposed, normsFromZero } = FAMILIES[shape.family].checkpoint;
  const block = spec.layer === undefined ? "" : `${layers}.${spec.layer}.`;
  const name = `${block}${modules[spec.role]}.${spec.parameter}`;
  const [rows, ...inner] = spec.dims;
  const [columns = 1] = inner;
  const { firstRow, allRows } = fusedRows(shape, spec, modules);
  if (normsFromZero && spec.kind === "vector" && spec.parameter === "weight") {
    return { name, dims: spec.dims, extract: (stored) => stored.map((value) => value + 1) };
  }
  if (transposed && spec.kind === "matrix") {
    return {
      name,
      dims: [columns, allRows],
      extract: (stored) => transpose(stored.subarray(firstRow), columns, rows, allRows),
    };
  }
  return {
    name,
    dims: [allRows, ...inner],
    extract: (stored) =>
      rows === allRows ? stored : stored.slice(firstRow * columns, (firstRow + rows) * columns),
  };
}

/** A tensor's place among all the rows of its module, which other inputs of a sublayer may share. */
export function fusedRows(
  shape: Shape,
  { layer, role, dims }: TensorSpec,
  modules: Partial<Record<Role, string>> = {},
): { firstRow: number; allRows: number } {
  let [firstRow, allRows] = [0, 0];
  for (const { inputs } of modelSpec(shape).sublayers.filter((each) => each.layer === layer)) {
    for (const { weight } of inputs) {
      if ((modules[weight.role] ?? weight.role) !== (modules[role] ?? role)) continue;
      if (weight.role === role) firstRow = allRows;
      allRows += weight.dims[0];
    }
  }
  return { firstRow, allRows: allRows || dims[0] };
}
