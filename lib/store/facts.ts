// What a model's header or config says of it. No weight is read.
import { statSync } from "node:fs";
import { join } from "node:path";
import { readJson } from "../base/files.ts";
import { embedderIn, type EncoderKind, encoderKindOf } from "../embed/target.ts";
import { sum } from "../math/stats.ts";
import { shapeFromConfig } from "../model/config.ts";
import { CONFIG, weightPaths } from "../model/model_folder.ts";
import {
  cacheValuesPerToken,
  elementCount,
  modelSpec,
  parameterCount,
  type Shape,
  stateValues,
} from "../model/transformer.ts";
import { precisionOf } from "../runtimes/gguf/describe.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { readLayout } from "../runtimes/gguf/layout.ts";
import type { RuntimeName } from "../runtimes/registry.ts";
import { readManifest, variantFolder } from "../variant/variant.ts";

export type ModelKind = "language" | EncoderKind;

export interface ModelFacts {
  kind: ModelKind;
  /** For a checkpoint, the format that it is converted to. */
  runtime: RuntimeName;
  precision: string;
  /** Of its weights on disk. */
  bytes: number;
  /** GGUF's architecture, or a checkpoint's `model_type`. */
  family: string;
  parameters?: number;
  /** Absent for an encoder, which keeps no cache. */
  decoder?: {
    vocabSize: number;
    width: number;
    contextTokens: number;
    /** The keys and values of one token, over all layers. */
    cacheValues: number;
    /** What one sequence's recurrent layers remember, whatever its length. */
    stateValues: number;
  };
}

const PRECISIONS: Record<string, string> = { bfloat16: "bf16", float16: "f16" };

/** Takes a GGUF file, a variant's folder or a checkpoint's. Throws for one that Lathe cannot run. */
export async function factsOf(path: string): Promise<ModelFacts> {
  const folder = variantFolder(path);
  if (!folder) return statSync(path).isFile() ? ggufFacts(path) : await checkpointFacts(path);
  const { layout, runtime, precision, bytes, parameters, task, ...variant } = await readManifest(
    folder,
  );
  const facts = layout ? shapeFacts(layout.shape) : ggufFacts(variant.path);
  return { ...facts, ...task && { kind: "language" }, runtime, precision, bytes, parameters };
}

function ggufFacts(path: string): ModelFacts {
  const file = openGguf(path);
  const kind = embedderIn(path)?.kind ?? "language";
  const heads = file.number("attention.head_count") || 1;
  const keyWidth = file.number("attention.key_length") ??
    (file.number("embedding_length") ?? 0) / heads;
  const headValues = keyWidth + (file.number("attention.value_length") ?? keyWidth);
  const kvHeads = file.number("attention.head_count_kv") ?? heads;
  const table = file.tensors.find(({ name }) => name === "token_embd.weight");
  return {
    kind,
    runtime: "gguf",
    precision: precisionOf(file),
    bytes: file.bytes,
    family: file.architecture,
    parameters: sum(file.tensors.map(elementCount)),
    decoder: kind !== "language" ? undefined : {
      vocabSize: table?.dims[0] ?? 0,
      width: table?.dims[1] ?? 0,
      stateValues: stateValuesOf(readLayout(file).layout?.shape),
      contextTokens: file.number("context_length") ?? Infinity,
      cacheValues: (file.number("block_count") ?? 0) * kvHeads * headValues,
    },
  };
}

async function checkpointFacts(folder: string): Promise<ModelFacts> {
  const config = await readJson(join(folder, CONFIG)) as Record<string, string>;
  const kind = encoderKindOf(config);
  return {
    ...kind ? { kind, family: config.model_type } : shapeFacts(shapeFromConfig(config, folder)),
    runtime: "gguf",
    precision: PRECISIONS[config.dtype ?? config.torch_dtype] ?? "f32",
    bytes: sum((await weightPaths(folder, folder)).map((path) => statSync(path).size)),
  };
}

export function shapeFacts(shape: Shape) {
  const { family, vocabSize, width, contextTokens } = shape;
  const cacheValues = cacheValuesPerToken(shape);
  return {
    kind: "language" as const,
    family,
    parameters: parameterCount(shape),
    decoder: { vocabSize, width, contextTokens, cacheValues, stateValues: stateValuesOf(shape) },
  };
}

function stateValuesOf(shape?: Shape): number {
  return shape ? sum(modelSpec(shape).sublayers.map(stateValues)) : 0;
}
