import { GGMLFileQuantizationType } from "@huggingface/gguf";
import { digest } from "../../base/files.ts";
import { FAMILIES, type FamilyName } from "../../model/families.ts";
import { fileHash } from "../../model/file_hash.ts";
import { elementCount, type Shape, tensorSpecs } from "../../model/transformer.ts";
import type { WeightType } from "../../model/weights.ts";
import type { GgufFile } from "./file.ts";
import { canonicalPrecision, PRECISION_KEY, storedName, weightType } from "./format.ts";
import { openTriedGguf } from "../llama_cpp/trial.ts";

export interface GgufDescription {
  /** Follows the contents of all splits. */
  id: string;
  precision: string;
  bytes: number;
  parameters: number;
  /** Absent where the architecture is not one of Lathe's families. */
  layout?: { shape: Shape; types: Record<string, WeightType> };
}

/** What a model holds. Refuses one that is damaged, or that llama.cpp does not run. */
export async function describeGguf(path: string): Promise<GgufDescription> {
  const file = await openTriedGguf(path);
  const hashes = [];
  for (const split of file.paths) hashes.push(await fileHash(split));
  const learned = file.tensors.filter(({ name }) => !name.startsWith("rope_"));
  return {
    id: digest(hashes),
    precision: precisionOf(file),
    bytes: file.bytes,
    parameters: learned.reduce((sum, tensor) => sum + elementCount(tensor), 0),
    layout: layoutOf(file),
  };
}

/** The name that the file gives itself, or else the type that most of its weights have. */
export function precisionOf({ metadata, tensors }: GgufFile): string {
  const own = metadata.get(PRECISION_KEY);
  if (typeof own === "string") return own;
  const weightsByType = [...Map.groupBy(tensors, ({ type }) => type.name)]
    .map(([name, group]) => ({ name, count: group.reduce((sum, t) => sum + elementCount(t), 0) }));
  const fileType = metadata.get("general.file_type");
  const declared = typeof fileType === "number" ? GGMLFileQuantizationType[fileType] : undefined;
  return canonicalPrecision(declared ?? weightsByType.sort((a, b) => b.count - a.count)[0].name);
}

function layoutOf(file: GgufFile): GgufDescription["layout"] {
  const family = (Object.keys(FAMILIES) as FamilyName[])
    .find((name) => FAMILIES[name].gguf.architecture === file.architecture);
  if (!family || file.number("expert_count")) return undefined;
  const stored = new Map(file.tensors.map((tensor) => [tensor.name, tensor]));
  const [vocabSize, width] = stored.get("token_embd.weight")!.dims;
  const heads = file.number("attention.head_count")!;
  const layer = {
    heads,
    kvHeads: file.number("attention.head_count_kv") ?? heads,
    mlpWidth: file.number("feed_forward_length")!,
  };
  const shape: Shape = {
    family,
    vocabSize,
    width,
    headWidth: file.number("attention.key_length") ?? width / heads,
    contextTokens: file.number("context_length")!,
    normEpsilon: file.number("attention.layer_norm_rms_epsilon") ??
      file.number("attention.layer_norm_epsilon")!,
    tiedHead: !stored.has("output.weight"),
    ...stored.has("position_embd.weight")
      ? {}
      : { rope: { theta: file.number("rope.freq_base") ?? 10000 } },
    layers: Array.from({ length: file.number("block_count")! }, () => ({ ...layer })),
  };
  const types: Record<string, WeightType> = {};
  for (const spec of tensorSpecs(shape)) {
    const tensor = stored.get(storedName(shape, spec));
    if (!tensor) return undefined;
    types[spec.name] = weightType(tensor.type.name);
  }
  return { shape, types };
}
