import type { DataFrame } from "danfojs-node";
import { DISPLAY } from "../report/display.ts";
import { withoutMath } from "../report/markup.ts";
import { type Cell, Table } from "../report/table.ts";

const SHOWN_ROWS = 40;

/**
 * A danfojs-node data frame. From here on every frame shows itself as a table.
 * Columns with a gap are left out, because its `groupby` counts an empty cell as 0.
 */
export async function dataFrame(table: Table): Promise<DataFrame> {
  // Or TensorFlow, which it loads, greets the reader on stderr.
  Deno.env.set("TF_CPP_MIN_LOG_LEVEL", "2");
  const { DataFrame } = await import("danfojs-node");
  // On the base class, which is what its methods give.
  Reflect.set(Object.getPrototypeOf(DataFrame.prototype), DISPLAY, display);
  const records = table.records();
  const columns = Object.keys(records[0] ?? {})
    .filter((name) => records.every((record) => (record[name] ?? "") !== ""));
  return new DataFrame(records.map((record) => columns.map((name) => record[name]!)), { columns });
}

function display(this: DataFrame) {
  const all = this.values as Cell[][];
  const rows = all.slice(0, SHOWN_ROWS)
    .map((cells) => Object.fromEntries(this.columns.map((name, at) => [name, cells[at]])));
  const table = new Table("", rows);
  const rest = all.length > SHOWN_ROWS ? `\nand ${all.length - SHOWN_ROWS} more rows` : "";
  return { "text/html": withoutMath(table.grid() + rest), "text/plain": table + rest };
}
