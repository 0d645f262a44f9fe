import map from "../imports.json" with { type: "json" };
import { shippedPath } from "./paths.ts";

/** deno.json names no lock file, since `deno task` would then fetch every package in it. */
export const PROJECT_FLAGS = [
  `--config=${shippedPath("deno.json")}`,
  `--lock=${shippedPath("deno.lock")}`,
];

export function pinnedVersion(name: keyof typeof map.imports): string {
  return map.imports[name].split("@").at(-1)!;
}
