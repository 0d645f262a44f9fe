// The smaller models that could draft for a model: those of known families, and the user's own.
import { join } from "node:path";
import { readJson } from "../base/files.ts";
import { PADDING_TOKENS } from "../generate/speculation/draft_model.ts";
import { sum } from "../math/stats.ts";
import { shapeFromConfig } from "../model/config.ts";
import { cachedSnapshot } from "../model/hub.ts";
import { cachedSnapshots } from "../model/hub_cache.ts";
import { CONFIG, has, hasWeights } from "../model/model_folder.ts";
import { elementCount, parameterCount } from "../model/transformer.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { ollamaGguf, ollamaModels } from "../runtimes/gguf/ollama.ts";
import { ggufsIn } from "../runtimes/gguf/source.ts";
import type { Variant } from "../variant/variant.ts";

export interface Start {
  /** A Hub id or a GGUF file. */
  model: string;
  parameters: number;
  vocabSize: number;
  /** Where models of two families have one vocabulary, the own family's guesses better. */
  family?: string;
  /** Then its head can be cut, since the later half of its vocabulary holds only rare words. */
  isEnglish?: boolean;
}

/** With no sibling, this one is given the model's vocabulary. */
export const DONOR: Start = {
  model: "HuggingFaceTB/SmolLM2-135M-Instruct",
  parameters: 135e6,
  vocabSize: 49152,
  isEnglish: true,
};

/** Found by their vocabulary and not by a name, so that they serve fine-tunes and files too. */
const SIBLINGS: Start[] = [
  DONOR,
  { ...DONOR, model: "HuggingFaceTB/SmolLM2-360M-Instruct", parameters: 362e6 },
  { model: "Qwen/Qwen2.5-0.5B-Instruct", parameters: 494e6, vocabSize: 151936, family: "qwen2" },
  { model: "Qwen/Qwen3-0.6B", parameters: 596e6, vocabSize: 151936, family: "qwen3" },
  { model: "meta-llama/Llama-3.2-1B-Instruct", parameters: 1236e6, vocabSize: 128256 },
  { model: "google/gemma-3-270m-it", parameters: 268e6, vocabSize: 262144 },
  { model: "distilbert/distilgpt2", parameters: 82e6, vocabSize: 50257, isEnglish: true },
];

/** A draft's share of the model's weights. A larger one costs more than its better guesses gain. */
export const SHARE = { best: 0.05, mostOfSibling: 0.17, mostOfDonor: 0.11 };
/** Each counts against a sibling as much as being this many times too large or too small. */
const HANDICAP = { download: 2, otherFamily: 1.5, unknown: 1.5 };

/** The models with a vocabulary of this one's size, the most promising first. Downloads nothing. */
export async function siblingsOf({ parameters, layout, path }: Variant): Promise<Start[]> {
  const { vocabSize, family = "" } = layout?.shape ?? ggufStart(path);
  const handicap = (start: Start) =>
    Math.exp(Math.abs(Math.log(start.parameters / parameters / SHARE.best))) *
    (SIBLINGS.includes(start) ? needsDownload(start) ? HANDICAP.download : 1 : HANDICAP.unknown) *
    (family.startsWith(start.family ?? "") ? 1 : HANDICAP.otherFamily);
  const own = (await localStarts()).filter(({ model }) => !SIBLINGS.some((s) => s.model === model));
  return [...SIBLINGS, ...own]
    .filter((start) => Math.abs(start.vocabSize - vocabSize) <= PADDING_TOKENS)
    .filter((start) => start.parameters <= SHARE.mostOfSibling * parameters)
    .sort((a, b) => handicap(a) - handicap(b));
}

export function needsDownload(start: Start): boolean {
  if (!SIBLINGS.includes(start)) return false;
  const snapshot = cachedSnapshot(start.model);
  return !snapshot || !hasWeights(snapshot);
}

/** What the Hugging Face cache and Ollama hold. Embedders, and what cannot be read, are left out. */
async function localStarts(): Promise<Start[]> {
  const snapshots = cachedSnapshots();
  const files = [
    ...snapshots.flatMap(({ folder }) => ggufsIn(folder)).map(({ path }) => Promise.resolve(path)),
    ...ollamaModels().map(({ manifest, name }) => ollamaGguf(manifest, name)),
  ];
  const settled = await Promise.allSettled([
    ...snapshots.filter(({ folder }) => hasWeights(folder) && !has(folder, "modules.json")).map(
      async ({ id, folder }) => {
        const shape = shapeFromConfig(await readJson(join(folder, CONFIG)), id);
        return { model: id, parameters: parameterCount(shape), vocabSize: shape.vocabSize };
      },
    ),
    ...files.map(async (found) => {
      const path = await found;
      return openGguf(path).number("pooling_type") ? [] : ggufStart(path);
    }),
  ]);
  return settled.flatMap((each) => each.status === "fulfilled" ? each.value : []);
}

function ggufStart(path: string): Start {
  const { tensors, architecture } = openGguf(path);
  const vocabSize = tensors.find(({ name }) => name === "token_embd.weight")?.dims[0] ?? 0;
  return {
    model: path,
    parameters: sum(tensors.map(elementCount)),
    vocabSize,
    family: architecture,
  };
}
