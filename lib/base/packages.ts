import map from "../imports.json" with { type: "json" };
import { shippedPath } from "./paths.ts";

/** deno.json names no lock file, since `deno task` would then fetch every package in it. */
export const PROJECT_FLAGS = [
  `--config=${shippedPath("deno.json")}`,
  `--lock=${shippedPath("deno.lock")}`,
];

/**
 * For `import()`, of a large package that few jobs need. Deno fetches every package that an import
 * names in full before the program starts, and one whose name is computed only when it is reached.
 */
export function onDemand(name: keyof typeof map.imports): string {
  return map.imports[name];
}

export function pinnedVersion(name: keyof typeof map.imports): string {
  return map.imports[name].split("@").at(-1)!;
}
