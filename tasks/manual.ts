// `deno task manual` rewrites the tables of flags and keys in docs/.
import { readdirSync } from "node:fs";
import { shippedPath } from "../lib/base/paths.ts";
import { type Definitions, withFreshTables } from "../lib/manual/tables.ts";

const DEFINITIONS: Definitions = {
  command: async (name) => (await import(import.meta.resolve(`./${name}.ts`))).default,
  schema: async (file, name) => (await import(import.meta.resolve(`../${file}`)))[name],
  source: (file) => Deno.readTextFileSync(shippedPath(file)),
};

/** What each page whose tables are out of date should hold, by its path. */
export async function stalePages(): Promise<Map<string, string>> {
  const stale = new Map<string, string>();
  for (const name of readdirSync(shippedPath("docs"))) {
    const path = shippedPath("docs", name);
    const page = await Deno.readTextFile(path);
    const fresh = await withFreshTables(page, DEFINITIONS);
    if (fresh !== page) stale.set(path, fresh);
  }
  return stale;
}

if (import.meta.main) {
  for (const [path, page] of await stalePages()) {
    await Deno.writeTextFile(path, page);
    console.log(`Wrote ${path}`);
  }
}
