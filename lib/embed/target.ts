// Tells whether a `TARGET` embeds or ranks texts, and finds the file to load.
import { existsSync } from "node:fs";
import { userPath } from "../base/paths.ts";
import { findEncoderConfig, isEncoderConfig } from "../model/encoder_checkpoint.ts";
import { precisionOf } from "../runtimes/gguf/describe.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { isGgufTarget, locateGguf } from "../runtimes/gguf/source.ts";
import type { EngineName } from "../runtimes/registry.ts";
import { checkVariant } from "../variant/integrity.ts";
import { readManifest, variantFolder } from "../variant/variant.ts";
import { isCrossEncoder } from "./sentence_transformers.ts";
import { hasTokenTypes, usageOf } from "./usage.ts";

export type EncoderKind = "embedding" | "reranking";

/** Plain JSON, for the process that loads it. */
export interface EmbedderTarget {
  kind: EncoderKind;
  /** The Hub id, or an absolute path. */
  model: string;
  /** A GGUF file. */
  path: string;
  runtime: "gguf";
  precision: string;
}

/** Undefined for any other model, and for an encoder with a task. A checkpoint is compiled. */
export async function findEmbedder(target: string): Promise<EmbedderTarget | undefined> {
  const folder = variantFolder(target);
  if (folder) {
    const { layout, task, runtime, path, model } = await readManifest(folder);
    if (layout || task || runtime !== "gguf") return undefined;
    await checkVariant(folder);
    return embedderIn(path, model);
  }
  if (isGgufTarget(target)) {
    const path = await locateGguf(target);
    return embedderIn(path, existsSync(userPath(target)) ? path : target);
  }
  if (!await findEncoderConfig(target)) return undefined;
  const { path, model } = await (await import("./compile.ts")).compileEmbedder(target);
  return embedderIn(path, model);
}

/** What a GGUF file is for. Undefined for a language model. */
export function embedderIn(path: string, model = path): EmbedderTarget | undefined {
  const file = openGguf(path);
  const usage = usageOf(file);
  const kind = usage?.ranking ? "reranking" : "embedding";
  return usage && { kind, model, path, runtime: "gguf", precision: precisionOf(file) };
}

/** What a checkpoint is for, by its config.json. Undefined for a language model. */
export function encoderKindOf(config: unknown): EncoderKind | undefined {
  if (!isEncoderConfig(config)) return undefined;
  return isCrossEncoder(Object(config)) ? "reranking" : "embedding";
}

/** llama.cpp gives every token the first type, so it cannot run every reranker. */
export async function embedderEngine(
  { path }: Pick<EmbedderTarget, "path">,
  asked?: EngineName,
): Promise<EngineName> {
  const file = openGguf(path);
  const needsOwn = usageOf(file)!.ranking && hasTokenTypes(file);
  return await (await import("../runtimes/encoder.ts")).encoderEngineFor(
    file,
    needsOwn ? "lathe" : asked,
  );
}
