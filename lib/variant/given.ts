import { existsSync } from "node:fs";
import { userPath } from "../base/paths.ts";
import { locateGguf } from "../runtimes/gguf/source.ts";
import type { Variant } from "./variant.ts";

/** A GGUF file that Lathe did not make, as a variant. It stays where it is. */
export async function givenVariant(target: string): Promise<Variant> {
  const path = await locateGguf(target);
  const described = await (await import("../runtimes/gguf/describe.ts")).describeGguf(path);
  return {
    bits_per_weight: 8 * described.bytes / described.parameters,
    ...described,
    path,
    model: existsSync(userPath(target)) ? path : target,
    runtime: "gguf",
    prune: 0,
    method: "given",
  };
}
