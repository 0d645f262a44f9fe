// Tells whether a `TARGET` is an embedding model, and finds what it takes to load it.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { readJson } from "../base/files.ts";
import { userPath } from "../base/paths.ts";
import { cachedSnapshot, completeSnapshot, listRepo } from "../model/hub.ts";
import { CONFIG, folderWithConfig, has, locate, type Location } from "../model/model_folder.ts";
import { noTokenizer, weightPaths, wholeFolder } from "../model/model_folder.ts";
import { precisionOf } from "../runtimes/gguf/describe.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { isGgufTarget, locateGguf } from "../runtimes/gguf/source.ts";
import { POOLING } from "../runtimes/llama_cpp/encoder.ts";
import { isVariantPath } from "../variant/variant.ts";
import { type BertConfig, isBert, parseBertConfig } from "./bert.ts";

/** What sentence-transformers saves beside a checkpoint. */
const MODULES = "modules.json";
const TEXT_SETTINGS = "sentence_bert_config.json";
const TOKENIZER_SETTINGS = "tokenizer_config.json";
const PROMPTS = "config_sentence_transformers.json";

/** Plain JSON, for the process that loads it. */
export interface EmbedderTarget {
  /** The Hub id, or an absolute path. */
  model: string;
  /** A GGUF file, or a checkpoint's folder. */
  path: string;
  runtime: "gguf";
  precision: string;
  /** Whether its vectors are scaled to length 1. */
  normalizes: boolean;
  checkpoint?: SentenceTransformer;
}

export interface SentenceTransformer {
  config: BertConfig;
  weightPaths: string[];
  pooling: number;
  lowercases: boolean;
  readTokens?: number;
  /** Goes before every text. */
  prompt: string;
}

/** Undefined for any other model. */
export async function findEmbedder(target: string): Promise<EmbedderTarget | undefined> {
  if (isVariantPath(userPath(target))) return undefined;
  if (isGgufTarget(target)) return await ggufEmbedder(target);
  const location = locate(target);
  const configFolder = await folderWithConfig(location);
  const json = has(configFolder, CONFIG) && await readJson(join(configFolder, CONFIG));
  if (!isBert(json)) return undefined;
  const config = parseBertConfig(json as Record<string, unknown>, location.name);
  // The small files come first, so that a model is refused before its download.
  const { normalizes, ...steps } = await readModules(await folderWithModules(location), location);
  const path = await wholeFolder(location);
  if (!has(path, "tokenizer.json")) throw noTokenizer(location.name);
  const checkpoint = { config, weightPaths: await weightPaths(path, location.name), ...steps };
  return { model: location.name, path, runtime: "gguf", precision: "f32", normalizes, checkpoint };
}

async function ggufEmbedder(target: string): Promise<EmbedderTarget | undefined> {
  const path = await locateGguf(target);
  const file = openGguf(path);
  const pooling = file.number("pooling_type");
  if (!pooling && !file.architecture.includes("bert")) return undefined;
  const isRanker = file.tensors.some(({ name }) => name === "cls.output.weight");
  if (isRanker || (pooling && !Object.values(POOLING).includes(pooling))) {
    throw new InputError(`${target} ranks or classifies texts, and Lathe serves no such model`);
  }
  const model = existsSync(userPath(target)) ? path : target;
  // GGUF has no key for it, and llama-server normalizes too.
  return { model, path, runtime: "gguf", precision: precisionOf(file), normalizes: true };
}

async function folderWithModules({ name, folder }: Location): Promise<string> {
  if (folder) return folder;
  const cached = cachedSnapshot(name);
  const files = [TEXT_SETTINGS, PROMPTS, TOKENIZER_SETTINGS];
  if (cached && has(cached, MODULES)) {
    return await completeSnapshot(name, cached, ["1_Pooling/config.json", ...files], TEXT_SETTINGS);
  }
  const { paths, download } = await listRepo(name);
  if (!paths.includes(MODULES)) {
    throw new InputError(`${name} has no ${MODULES}, so it is not a sentence-transformers model`);
  }
  // The list of modules comes last: once it is there, so are the files that it names.
  const configs = paths.filter((path) => /^\d+_\w+\/config\.json$/.test(path));
  return await download([...configs, ...files, MODULES]);
}

async function readModules(folder: string, { name }: Location) {
  const refusal = (fault: string) => new InputError(`Cannot embed with ${name}: ${fault}`);
  const read = async <T>(file: string, schema: z.ZodType<T>): Promise<T> => {
    const json = has(folder, file) ? await readJson(join(folder, file)) : undefined;
    const { data, error } = schema.safeParse(json);
    if (!error) return data;
    throw refusal(
      `${file} is ${json ? "malformed" : "missing"}: save the model with sentence-transformers`,
    );
  };
  const modules = await read(MODULES, z.array(z.object({ type: z.string(), path: z.string() })));
  const steps = modules.map(({ type }) => type.split(".").at(-1)).join(", ");
  if (!/^Transformer, Pooling(, Normalize)?$/.test(steps)) {
    throw refusal(`its modules are ${steps}, and Lathe runs Transformer, Pooling and Normalize`);
  }
  const pooler = await read(join(modules[1].path, CONFIG), z.record(z.string(), z.unknown()));
  // Older files have a switch for each mode, such as pooling_mode_mean_tokens.
  const switches = Object.keys(pooler).filter((key) =>
    key.startsWith("pooling_mode_") && pooler[key]
  );
  const mode = `${pooler.pooling_mode ?? switches}`.replace(/pooling_mode_|_tokens?\b/g, "");
  if (!Object.hasOwn(POOLING, mode)) {
    throw refusal(`it pools by ${mode}, and Lathe by one of ${Object.keys(POOLING).join(", ")}`);
  }
  const settings = z.looseObject({}).optional();
  const text = await read(TEXT_SETTINGS, settings);
  const limit = text?.max_seq_length ??
    (await read(TOKENIZER_SETTINGS, settings))?.model_max_length;
  const { prompts, default_prompt_name: promptName } = await read(
    PROMPTS,
    z.object({
      prompts: z.record(z.string(), z.string()).nullish(),
      default_prompt_name: z.string().nullish(),
    }).default({}),
  );
  const prompt = prompts?.[promptName!] ?? "";
  if (prompt && pooler.include_prompt === false) throw refusal("it pools without its prompt");
  return {
    pooling: POOLING[mode as keyof typeof POOLING],
    normalizes: modules.length === 3,
    lowercases: text?.do_lower_case === true,
    readTokens: typeof limit === "number" ? limit : undefined,
    prompt,
  };
}
