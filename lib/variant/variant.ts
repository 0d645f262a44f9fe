import { existsSync, readdirSync, statSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { z } from "zod";
import { DamageError, refuseNewer } from "../base/errors.ts";
import { digest, readStoredJson } from "../base/files.ts";
import { userPath } from "../base/paths.ts";
import { fileHash } from "../model/file_hash.ts";
import type { Layout } from "../model/weights.ts";
import { FORMATS, RUNTIME_NAME, type RuntimeName } from "../runtimes/registry.ts";
import { TASK, type Task } from "../task/task.ts";
import { TRAINED, type Trained } from "../train/course.ts";

/** Only a variant with a task is written as 2, since a Lathe that reads 1 would serve it without. */
const VARIANT_FORMAT = 2;
export const MANIFEST = "variant.json";

/** What to make of a model. */
export interface Recipe {
  runtime: RuntimeName;
  precision: string;
  /** The share of attention and MLP weights to remove. */
  prune: number;
  /** In place of the compiler's own. */
  method?: string;
  /** By tensor, the name of its type, where a search has chosen them. `precision` is then a label. */
  types?: Record<string, string>;
}

/** What is asked for. A format that has room for `contextTokens` comes before one that has less. */
export type Wanted = Partial<Recipe> & { contextTokens?: number };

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
  /** Absent for an encoder, and for a given GGUF file that is not of one of Lathe's families. */
  layout?: Layout;
  /** Where two variants have the same, a tensor that has one type in both has the same bytes. */
  rounding_key?: string;
  /** As a draft, it guesses only among the first so many tokens. */
  head_tokens?: number;
  /** The model that it was made to draft for. It is no use on its own. */
  drafts_for?: string;
  /** What it was trained to do. A client then sends only the user's message. */
  task?: Task;
  trained?: Trained;
}

/** Absent in the first release's variants. */
const FILES = z.record(
  z.string().refine((file) => file === basename(file)),
  z.object({ bytes: z.number(), sha256: z.string() }),
);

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
  format: z.literal([1, VARIANT_FORMAT]),
  files: FILES.optional(),
  rounding_key: z.string().optional(),
  head_tokens: z.int().positive().optional(),
  drafts_for: z.string().optional(),
  task: TASK.optional(),
  trained: TRAINED.optional(),
  /** The ids of the user's prompts that calibration read. */
  calibrated_on: z.array(z.string()).default([]),
  layout: z.custom<Layout>((layout) => Array.isArray((layout as Layout)?.shape?.layers)).optional(),
}).refine(({ runtime, layout }) => FORMATS[runtime].selfDescribing || layout, {
  path: ["layout"],
});

/** Whether a `TARGET` is a variant's folder. */
export function isVariantPath(target: string): boolean {
  return existsSync(join(userPath(target), MANIFEST));
}

/** The folder of a compiled variant, from a `TARGET` that is either it or its GGUF file. */
export function variantFolder(target: string): string | undefined {
  const path = userPath(target);
  return [basename(path) === "model.gguf" ? dirname(path) : path].find(isVariantPath);
}

export type Description = Omit<Variant, "id" | "path"> & { calibrated_on?: string[] };

/**
 * Call it once the other files are written. It holds no path, so that the folder can move. Gives the
 * id: where `id` is only the start of one, the rest is a hash of the files.
 */
export async function writeManifest(
  folder: string,
  { id: start, ...variant }: Description & { id: string },
): Promise<string> {
  const files: z.infer<typeof FILES> = {};
  for (const file of readdirSync(folder).filter((file) => file !== MANIFEST).sort()) {
    const path = join(folder, file);
    files[file] = { bytes: statSync(path).size, sha256: await fileHash(path) };
  }
  const id = start + digest(files).slice(start.length);
  const manifest = { format: variant.task ? VARIANT_FORMAT : 1, id, ...variant, files };
  await Deno.writeTextFile(join(folder, MANIFEST), JSON.stringify(manifest) + "\n");
  return id;
}

/** Does not look at the other files, as `checkVariant` does. */
export async function readManifest(folder: string): Promise<Variant> {
  return (await readStoredVariant(folder)).variant;
}

export async function readStoredVariant(
  folder: string,
): Promise<{ variant: Variant; files?: z.infer<typeof FILES>; calibratedOn: string[] }> {
  const path = join(folder, MANIFEST);
  const remedy = "Repeat the command that made it";
  const stored = await readStoredJson(path, remedy);
  refuseNewer(`${path} has variant format`, stored, VARIANT_FORMAT);
  const { data, error } = MANIFEST_SCHEMA.safeParse(stored);
  if (error) {
    throw new DamageError(path, `it has no valid ${error.issues[0].path[0] as string}`, remedy);
  }
  const { format: _, files, calibrated_on: calibratedOn, ...fields } = data;
  return {
    variant: { ...fields, path: FORMATS[data.runtime].pathIn(folder) },
    files,
    calibratedOn,
  };
}
