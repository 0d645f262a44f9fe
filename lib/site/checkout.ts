import { realpathSync } from "node:fs";
import { sep } from "node:path";
import { shippedPath } from "../base/paths.ts";

/** Only someone who works inside Lathe's own folder expects a command to write there. */
export function isInCheckout(): boolean {
  return (realpathSync(Deno.cwd()) + sep).startsWith(realpathSync(shippedPath()) + sep);
}
