import { tensorSpecs, type Transformer } from "../../model/transformer.ts";
import { indices, matrix, select } from "../../math/matrix.ts";
import { type Plan, prunedShape } from "./plan.ts";

/** Where a tensor of the pruned model comes from. Rows or columns that are left out all stay. */
function origin(
  { shape }: Transformer,
  plan: Plan,
  name: string,
): { name: string; rows?: number[]; columns?: number[] } {
  const [prefix, layer, module, kind] = name.split(".");
  if (prefix !== "blk") return { name };
  const { source, kvHeads, channels } = plan.layers[Number(layer)];
  const group = shape.layers[source].heads / shape.layers[source].kvHeads;
  const spans = (width: number) =>
    kvHeads.flatMap((head) => indices(head * width, (head + 1) * width));
  const [queries, keys] = [spans(group * shape.headWidth), spans(shape.headWidth)];
  const rows = {
    attn_q: queries,
    attn_k: keys,
    attn_v: keys,
    ffn_gate: channels,
    ffn_up: channels,
  };
  const columns = kind === "weight" ? { attn_output: queries, ffn_down: channels } : {};
  return {
    name: `blk.${source}.${module}.${kind}`,
    rows: rows[module as keyof typeof rows],
    columns: columns[module as keyof typeof columns],
  };
}

/** The model without what the plan removes, and with the weights that stay unchanged. */
export function cut(model: Transformer, plan: Plan): Transformer {
  const rowCounts = new Map(tensorSpecs(model.shape).map(({ name, dims }) => [name, dims[0]]));
  return {
    shape: prunedShape(model.shape, plan),
    read(prunedName) {
      const { name, rows, columns } = origin(model, plan, prunedName);
      const values = model.read(name);
      if (!rows && !columns) return values;
      const rowCount = rowCounts.get(name)!;
      return select(matrix(rowCount, values.length / rowCount, values), rows, columns).values;
    },
  };
}
