import { existsSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { readJson } from "../base/files.ts";
import { userPath } from "../base/paths.ts";
import type { Layout } from "../model/weights.ts";
import { RUNTIME_NAME, type RuntimeName, RUNTIMES } from "../runtimes/registry.ts";

const VARIANT_FORMAT = 1;
export const MANIFEST = "variant.json";

/** What to make of a model. */
export interface Recipe {
  runtime: RuntimeName;
  precision: string;
  /** The share of attention and MLP weights to remove. */
  prune: number;
}

/** A model in a form that an engine loads. Plain JSON. */
export interface Variant extends Recipe {
  /** Follows the contents: equal ids mean equal weights. */
  id: string;
  /** The folder for ONNX, the file for GGUF. */
  path: string;
  /** The Hub id or path that it was made from. */
  model: string;
  /** How it was compressed; `given` for a GGUF file that Lathe did not make. */
  method: string;
  bytes: number;
  parameters: number;
  bits_per_weight: number;
  /** Absent only for a given GGUF file whose architecture is not one of Lathe's families. */
  layout?: Layout;
}

/** What a manifest and a measurement both store of a variant. */
export const VARIANT = z.object({
  id: z.string(),
  model: z.string(),
  runtime: RUNTIME_NAME,
  precision: z.string(),
  prune: z.number(),
  method: z.string(),
  bytes: z.number().positive(),
  parameters: z.number().positive(),
  bits_per_weight: z.number().positive(),
});

const MANIFEST_SCHEMA = VARIANT.loose().extend({
  layout: z.custom<Layout>((layout) => Array.isArray((layout as Layout)?.shape?.layers)).optional(),
}).refine(({ runtime, layout }) => RUNTIMES[runtime].selfDescribing || layout, {
  path: ["layout"],
});

/** Whether a `TARGET` is a variant's folder. */
export function isVariantPath(target: string): boolean {
  return existsSync(join(userPath(target), MANIFEST));
}

/** A manifest holds no path, so that its folder can move to another machine. */
export async function writeManifest(folder: string, variant: Omit<Variant, "path">): Promise<void> {
  const manifest = { format: VARIANT_FORMAT, ...variant };
  await Deno.writeTextFile(join(folder, MANIFEST), JSON.stringify(manifest) + "\n");
}

export async function readManifest(folder: string): Promise<Variant> {
  const path = join(folder, MANIFEST);
  const { format, ...fields } = await readJson(path) as { format?: unknown } ?? {};
  if (format !== VARIANT_FORMAT) {
    throw new InputError(
      `${path} has variant format ${format}, and this Lathe reads ${VARIANT_FORMAT}: upgrade Lathe`,
    );
  }
  const { data, error } = MANIFEST_SCHEMA.safeParse(fields);
  if (error) throw new InputError(`${path} is damaged at ${error.issues[0].path.join(".")}`);
  return { ...data, path: RUNTIMES[data.runtime].pathIn(folder) };
}
