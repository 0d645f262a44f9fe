// A variant in the role of a draft: finding it, loading it, and keeping it with an export.
import { existsSync } from "node:fs";
import { cp } from "node:fs/promises";
import { dirname, join } from "node:path";
import { writeAtomically } from "../base/atomic.ts";
import { digest } from "../base/files.ts";
import type { EngineSettings, LoadedModel } from "../runtimes/engine.ts";
import { cachedVariant } from "./cache.ts";
import type { CompileOptions } from "./compile.ts";
import { readyVariant } from "./given.ts";
import { describeRecipe } from "./recipe.ts";
import { loadVariant } from "./target.ts";
import { isVariantPath, type Recipe, type Variant } from "./variant.ts";

/** Inside an export: a compiled variant's folder, or a file that came ready. */
const EXPORTED = { folder: "draft", file: "draft.gguf" };

/** As `resolveTarget`, but a model means its q8 form, which is quick to build and close to it. */
export async function resolveDraft(target: string, options: CompileOptions = {}): Promise<Variant> {
  const recipe: CompileOptions = { precision: "q8", method: "quick", ...options };
  return await readyVariant(target) ?? await (await import("./compile.ts")).compile(target, recipe);
}

/** Loads a draft with a variant's threads and sizes, on whichever engine suits the draft. */
export async function loadDraft(
  draft: Variant,
  variant: Variant,
  settings: EngineSettings,
): Promise<LoadedModel> {
  const { threads, prompt_threads, sequences, context_tokens, cache_tokens, gpu_layers } = settings;
  const common = { threads, prompt_threads, sequences, context_tokens, cache_tokens };
  const own = draft.runtime === variant.runtime ? { ...common, gpu_layers } : common;
  const model = await loadVariant(draft, own);
  if (draft.head_tokens) model.engine.cutHead?.(draft.head_tokens);
  return model;
}

/**
 * A copy of a compiled draft that reads less of its head. Tokenizers number their tokens about in
 * the order of how common they are, so the first ones are nearly all that a draft gets right.
 */
export async function withCutHead(
  { id, path, ...draft }: Variant,
  head_tokens: number,
): Promise<Variant> {
  const copy = await cachedVariant(digest(id, head_tokens), async (folder) => {
    await cp(folderOf(path)!, folder, { recursive: true });
    return { ...draft, head_tokens };
  });
  return { ...copy, model: draft.model };
}

/** As the subject of a sentence. */
export function describeDraft(
  draft: Recipe & Pick<Variant, "model" | "head_tokens" | "drafts_for" | "trained">,
): string {
  const { model, head_tokens, drafts_for, trained } = draft;
  const changes = [
    trained
      ? `trained on ${trained.tokens} tokens of the choice's answers`
      : drafts_for && "given the choice's vocabulary",
    head_tokens && `with its head cut to ${head_tokens} tokens`,
  ].filter(Boolean);
  return `${model} ${describeRecipe(draft)}${changes.length ? `, ${changes.join(", ")},` : ""}`;
}

/** Copies the draft at a path into the folder of an exported variant. */
export async function exportDraft(path: string, exported: Variant): Promise<void> {
  const folder = folderOf(path);
  await writeAtomically(
    join(folderOf(exported.path)!, folder ? EXPORTED.folder : EXPORTED.file),
    (copy) => cp(folder ?? path, copy, { recursive: true, dereference: true }),
  );
}

/** The `TARGET` of the draft that was exported with a variant, if there is one. */
export function exportedDraft({ path }: Variant): string | undefined {
  const folder = folderOf(path);
  return folder && Object.values(EXPORTED).map((name) => join(folder, name)).find(existsSync);
}

function folderOf(path: string): string | undefined {
  return [path, dirname(path)].find((each) => isVariantPath(each));
}
