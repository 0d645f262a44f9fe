// Tensors that an earlier variant has rounded already, so that each is rounded to a type only once.
import { readExactly } from "../base/files.ts";
import type { Layout, Weights } from "../model/weights.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { readLayout } from "../runtimes/gguf/layout.ts";
import { isIntact } from "./integrity.ts";
import { listVariants } from "./library.ts";

/** Gives those of `types` that lie in a cached GGUF variant with this `rounding_key`. */
export async function roundedTensors(
  key: string,
  types: Layout["types"],
): Promise<NonNullable<Weights["encoded"]>> {
  const kin = (await listVariants()).filter(({ rounding_key }) => rounding_key === key);
  const files: ReturnType<typeof readLayout>["places"][] = [];
  for (const { path } of kin) {
    if (await isIntact(path!)) files.push(readLayout(openGguf(path!)).places);
  }
  return async ({ name }) => {
    const place = types[name].grid &&
      files.map((places) => places?.get(name)).find((each) => each?.type.name === types[name].name);
    // Another process may have removed the variant since.
    using file = place && await Deno.open(place.path).catch(() => undefined);
    if (!place || !file) return undefined;
    const bytes = new Uint8Array(place.rows * place.rowBytes);
    readExactly(file, place.offset, bytes);
    return bytes;
  };
}
