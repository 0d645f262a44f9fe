// Reads what sentence-transformers does around a checkpoint's encoder, to embed or to rank.
import { join } from "node:path";
import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { readJson } from "../base/files.ts";
import { type EncoderCheckpoint, openEncoderCheckpoint } from "../model/encoder_checkpoint.ts";
import { cachedSnapshot, completeSnapshot, listRepo } from "../model/hub.ts";
import { CONFIG, has, locate, type Location } from "../model/model_folder.ts";
import { POOLING, type Pooling } from "../runtimes/encoder_engine.ts";
import type { Heads } from "../variant/encoder_source.ts";
import { type Ranking, RANKING_HEADS, type Usage } from "./usage.ts";

/** What sentence-transformers saves beside a checkpoint. */
const MODULES = "modules.json";
const TEXT_SETTINGS = "sentence_bert_config.json";
const TOKENIZER_SETTINGS = "tokenizer_config.json";
const PROMPTS = "config_sentence_transformers.json";

/** By `model_type`: the two layers of a classifier, and what is between them. */
const CLASSIFIERS: Record<string, [string, Ranking["hidden"], string]> = {
  bert: ["pooler.dense", "tanh", "classifier"],
  distilbert: ["pre_classifier", "relu", "classifier"],
};
const ROBERTA_CLASSIFIER = ["classifier.dense", "tanh", "classifier.out_proj"] as const;

export interface SentenceTransformer {
  checkpoint: EncoderCheckpoint;
  usage: Usage;
  tokenizerJson: object;
  heads?: Heads;
}

/** Whether an encoder's config.json is that of a classifier with one output. */
export function isCrossEncoder({ architectures, id2label }: Record<string, unknown>): boolean {
  return /ForSequenceClassification/.test(`${architectures}`) &&
    Object.keys(Object(id2label)).length === 1;
}

export async function openSentenceTransformer(
  model: string,
  config: Record<string, unknown>,
): Promise<SentenceTransformer> {
  const location = locate(model);
  const ranks = isCrossEncoder(config);
  // The small files come first, so that a model is refused before its download.
  const read = reader(await folderWithModules(location, !ranks), location.name);
  const steps = await (ranks ? readRanking(read, config) : readPooling(read));
  const { prompts, default_prompt_name: promptName } = await read(
    PROMPTS,
    z.object({
      prompts: z.record(z.string(), z.string()).nullish(),
      default_prompt_name: z.string().nullish(),
    }).default({}),
  );
  const prompt = prompts?.[promptName!] ?? "";
  const { poolsPrompt, ...usage } = steps;
  if (prompt && !poolsPrompt) throw read.refusal("it pools without its prompt");

  const checkpoint = await openEncoderCheckpoint(model);
  const text = await read(TEXT_SETTINGS, SETTINGS);
  const limit = text?.max_seq_length ??
    (await reader(checkpoint.folder, location.name)(TOKENIZER_SETTINGS, SETTINGS))
      ?.model_max_length;
  const readTokens = Math.min(checkpoint.shape.positions, Number(limit) || Infinity);
  const { tokenizerJson } = checkpoint;
  const normalizers = [{ type: "Lowercase" }, Object(tokenizerJson).normalizer].filter(Boolean);
  return {
    checkpoint,
    usage: { ...usage, readTokens, prompt },
    tokenizerJson: text?.do_lower_case === true
      ? { ...tokenizerJson, normalizer: { type: "Sequence", normalizers } }
      : tokenizerJson,
    heads: ranks ? rankingHeads(checkpoint) : undefined,
  };
}

async function folderWithModules({ name, folder }: Location, isNeeded: boolean): Promise<string> {
  if (folder) return folder;
  const cached = cachedSnapshot(name);
  const files = [TEXT_SETTINGS, PROMPTS, TOKENIZER_SETTINGS];
  if (cached && !isNeeded) return await completeSnapshot(name, cached, [...files, MODULES], "");
  if (cached && has(cached, MODULES)) {
    return await completeSnapshot(name, cached, ["1_Pooling/config.json", ...files], TEXT_SETTINGS);
  }
  const { paths, download } = await listRepo(name);
  if (isNeeded && !paths.includes(MODULES)) {
    throw new InputError(`${name} has no ${MODULES}, so it is not a sentence-transformers model`);
  }
  // The list of modules comes last: once it is there, so are the files that it names.
  const configs = paths.filter((path) => /^\d+_\w+\/config\.json$/.test(path));
  return await download([...configs, ...files, MODULES]);
}

const SETTINGS = z.looseObject({}).optional();
const MODULE_LIST = z.array(z.object({ type: z.string(), path: z.string() }));
type Steps = Omit<Usage, "readTokens" | "prompt"> & { poolsPrompt: boolean };
type Reader = ReturnType<typeof reader>;

function reader(folder: string, name: string) {
  const refusal = (fault: string) => new InputError(`Cannot use ${name}: ${fault}`);
  const read = async <T>(file: string, schema: z.ZodType<T>): Promise<T> => {
    const json = has(folder, file) ? await readJson(join(folder, file)) : undefined;
    const { data, error } = schema.safeParse(json);
    if (!error) return data;
    throw refusal(
      `${file} is ${json ? "malformed" : "missing"}: save the model with sentence-transformers`,
    );
  };
  return Object.assign(read, { refusal });
}

const className = (path: unknown) => `${path}`.split(".").at(-1)!;

async function readPooling(read: Reader): Promise<Steps> {
  const modules = await read(MODULES, MODULE_LIST);
  const steps = modules.map(({ type }) => className(type)).join(", ");
  if (!/^Transformer, Pooling(, Normalize)?$/.test(steps)) {
    throw read.refusal(
      `its modules are ${steps}, and Lathe runs Transformer, Pooling and Normalize`,
    );
  }
  const pooler = await read(join(modules[1].path, CONFIG), z.record(z.string(), z.unknown()));
  // Older files have a switch for each mode, such as pooling_mode_mean_tokens.
  const switches = Object.keys(pooler).filter((key) =>
    key.startsWith("pooling_mode_") && pooler[key]
  );
  const mode = `${pooler.pooling_mode ?? switches}`.replace(/pooling_mode_|_tokens?\b/g, "");
  const modes = Object.keys(POOLING).filter((each) => each !== "none");
  if (!modes.includes(mode)) {
    throw read.refusal(`it pools by ${mode}, and Lathe by one of ${modes.join(", ")}`);
  }
  const poolsPrompt = pooler.include_prompt !== false;
  return { pooling: mode as Pooling, normalizes: modules.length === 3, poolsPrompt };
}

async function readRanking(read: Reader, config: Record<string, unknown>): Promise<Steps> {
  const [, more] = await read(MODULES, MODULE_LIST.default([]));
  if (more) throw read.refusal(`it has a ${className(more.type)} module after its classifier`);
  // Each release of the library has kept it in another place.
  const named = (await read(PROMPTS, SETTINGS))?.activation_fn ??
    Object(config.sentence_transformers).activation_fn ??
    config.sbert_ce_default_activation_function ?? "Sigmoid";
  const score = className(named).toLowerCase();
  if (score !== "identity" && score !== "sigmoid" && score !== "tanh") {
    throw read.refusal(`its activation is ${named}, and not Identity, Sigmoid or Tanh`);
  }
  const [, hidden] = classifierOf(config);
  return { pooling: "cls", normalizes: false, poolsPrompt: true, ranking: { hidden, score } };
}

function classifierOf(config: Record<string, unknown>) {
  return CLASSIFIERS[config.model_type as string] ?? ROBERTA_CLASSIFIER;
}

function rankingHeads({ config, shape: { width }, readStored }: EncoderCheckpoint): Heads {
  const [first, , last] = classifierOf(config);
  const layer = (name: string, source: string, rows: number) =>
    Object.entries({ weight: [rows, width], bias: [rows] }).map((
      [part, dims],
    ) => [`${name}.${part}`, { dims, values: readStored(`${source}.${part}`, dims) }]);
  return Object.fromEntries([
    ...layer(RANKING_HEADS.hidden, first, width),
    ...layer(RANKING_HEADS.score, last, 1),
  ]);
}
