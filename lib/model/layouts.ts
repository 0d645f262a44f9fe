// Where files keep the tensors of a model: under what names, and which of them fused.
import { indices, matrix, select, transpose } from "../math/matrix.ts";
import type { Role, TensorSpec } from "./block.ts";
import { FAMILIES } from "./families.ts";
import { modelSpec, type Shape } from "./transformer.ts";

/** Where a checkpoint keeps one of our tensors. */
export interface TensorSource {
  /** Without the base model's prefix, which checkpoints may or may not have. */
  name: string;
  dims: number[];
  /** Where only these rows of it are to be read. */
  rows?: [from: number, to: number];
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
  read: (name: string, rows?: TensorSource["rows"]) => Float32Array,
): Float32Array {
  let whole = new Float32Array();
  for (const [index, { name, rows, extract }] of sources.entries()) {
    const part = extract(read(name, rows));
    if (sources.length === 1) return part;
    if (!index) whole = new Float32Array(sources.length * part.length);
    whole.set(part, index * part.length);
  }
  return whole;
}

function sourceOf(shape: Shape, spec: TensorSpec): TensorSource {
  const { layers, draftLayer, modules, parameters, transposed } = FAMILIES[shape.family].checkpoint;
  const block = spec.layer === undefined || spec.role.startsWith("nextn.")
    ? ""
    : `${spec.layer < shape.layers.length ? `${layers}.${spec.layer}` : draftLayer}.`;
  const name = block + (parameters?.[spec.role] ?? `${modules[spec.role]}.${spec.parameter}`);
  const [rows, ...inner] = spec.dims;
  const [columns = 1] = inner;
  const { firstRow, allRows } = fusedRows(shape, spec, modules);
  if (spec.part) {
    return { name, dims: [allRows, columns], rows: [firstRow, firstRow + rows], extract: (x) => x };
  }
  if (spec.axes.includes("filtered") || spec.axes.includes("values")) {
    const dims = spec.kind === "filter" ? [rows, 1, columns] : spec.dims;
    return { name, dims, extract: (stored) => ofRecurrent(shape, spec, stored) };
  }
  if (isStoredLessOne(shape, spec)) {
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

export function isStoredLessOne(shape: Shape, { role }: TensorSpec): boolean {
  const { normsFromZero = false } = FAMILIES[shape.family].checkpoint;
  return normsFromZero && role.endsWith("norm") && role !== "ssm_norm";
}

/** A checkpoint has the logarithms of the decay rates, and the value heads of a key head together. */
function ofRecurrent(shape: Shape, spec: TensorSpec, stored: Float32Array): Float32Array {
  const values = spec.role === "ssm_a" ? stored.map((log) => -Math.exp(log)) : stored;
  const { keyHeads = 1, valueHeads = 1, headWidth = 0 } = shape.recurrence!.delta ?? {};
  if (keyHeads === valueHeads) return values;
  const [rows, columns] = spec.axes.map((axis, side) => {
    if (axis !== "filtered" && axis !== "values") return undefined;
    const first = axis === "filtered" ? 2 * keyHeads * headWidth : 0;
    const width = (spec.dims[side] - first) / valueHeads;
    const heads = indices(0, valueHeads)
      .map((head) => head % keyHeads * valueHeads / keyHeads + Math.floor(head / keyHeads));
    return indices(0, first)
      .concat(heads.flatMap((head) => indices(first + head * width, first + (head + 1) * width)));
  });
  return select(matrix(spec.dims[0], spec.dims[1] ?? 1, values), rows, columns).values;
}

/** Modules that files may have for a layer that reads another's cache, and that nothing computes. */
export function idleRoles({ layers }: Shape): { layer: number; role: Role }[] {
  return layers.flatMap(({ cacheOf }, layer) =>
    cacheOf === undefined
      ? []
      : (["attn_k", "attn_v", "attn_k_norm"] as const).map((role) => ({ layer, role }))
  );
}

export function idleKeys(shape: Shape): string[] {
  const { layers, modules } = FAMILIES[shape.family].checkpoint;
  return idleRoles(shape).map(({ layer, role }) => `${layers}.${layer}.${modules[role]}.weight`);
}

/** A tensor's place among all the rows of its module, which other inputs of a sublayer may share. */
export function fusedRows(
  shape: Shape,
  { layer, role, dims, part }: TensorSpec,
  modules: Partial<Record<Role, string>> = {},
): { firstRow: number; allRows: number } {
  if (part) return part;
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
