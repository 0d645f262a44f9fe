import { GGMLFileQuantizationType } from "@huggingface/gguf";
import { digest } from "../../base/files.ts";
import { fileHash } from "../../model/file_hash.ts";
import { elementCount } from "../../model/transformer.ts";
import type { Layout } from "../../model/weights.ts";
import type { GgufFile } from "./file.ts";
import { canonicalPrecision, PRECISION_KEY } from "./format.ts";
import { openTriedGguf } from "../llama_cpp/trial.ts";
import { readLayout } from "./layout.ts";
import { modelfilesOf } from "./modelfile.ts";

export interface GgufDescription {
  /** Follows the contents of all splits. */
  id: string;
  precision: string;
  bytes: number;
  parameters: number;
  /** Absent where Lathe cannot describe the file's arithmetic exactly. */
  layout?: Layout;
}

/** What a model holds. Refuses one that is damaged, or that llama.cpp does not run. */
export async function describeGguf(path: string): Promise<GgufDescription> {
  const file = await openTriedGguf(path);
  const hashes = [];
  for (const each of [...file.paths, ...modelfilesOf(file.paths[0])]) {
    hashes.push(await fileHash(each));
  }
  const learned = file.tensors.filter(({ name }) => !name.startsWith("rope_"));
  return {
    id: digest(hashes),
    precision: precisionOf(file),
    bytes: file.bytes,
    parameters: learned.reduce((sum, tensor) => sum + elementCount(tensor), 0),
    layout: readLayout(file).layout,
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
