// How a GGUF file keeps a described tensor: under what name, fused with what, in what order of rows.
import type { Role, TensorSpec } from "../../model/block.ts";
import { FAMILIES } from "../../model/families.ts";
import { fusedRows } from "../../model/layouts.ts";
import type { Shape } from "../../model/transformer.ts";

/** The tensor of a file that holds one of ours, and the row at which ours starts. */
export function storedAs(
  shape: Shape,
  spec: TensorSpec,
  modules: Partial<Record<Role, string>> = FAMILIES[shape.family].gguf.modules ?? {},
): { name: string; dims: number[]; firstRow: number } {
  const { role, layer, parameter, experts, dims: [, ...inner] } = spec;
  const { firstRow, allRows } = fusedRows(shape, spec, modules);
  const module = modules[role] ?? (spec.part && role);
  const name = module
    ? `${layer === undefined ? "" : `blk.${layer}.`}${module}.${parameter}`
    : spec.name;
  const rows = experts ? [experts.count, allRows / experts.count] : [allRows];
  return { name, dims: [...rows, ...inner], firstRow };
}

/** Where llama.cpp rotates adjacent channels, rows `i` and `i + half` of a head are neighbours. */
export function rowOrder(shape: Shape, { role }: TensorSpec): (row: number) => number {
  const rotated = role === "attn_q" || role === "attn_k";
  if (!rotated || !FAMILIES[shape.family].gguf.interleavesHeads) return (row) => row;
  const half = shape.headWidth / 2;
  return (row) => row - row % shape.headWidth + 2 * (row % half) + Math.floor(row / half) % 2;
}
