// Brings a model to this machine, and takes it away again.
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { InputError } from "../base/errors.ts";
import { userPath } from "../base/paths.ts";
import { shellWords } from "../base/shell.ts";
import { openSentenceTransformer } from "../embed/sentence_transformers.ts";
import { readShape } from "../model/checkpoint.ts";
import { type PullOptions, watchDownloads } from "../model/download.ts";
import { findEncoderConfig } from "../model/encoder_checkpoint.ts";
import { cachedSnapshot, listRepo } from "../model/hub.ts";
import { removeFromCache } from "../model/hub_cache.ts";
import { parseHubId } from "../model/hub_id.ts";
import { ADAPTER_CONFIG, CONFIG, folderWithConfig, has } from "../model/model_folder.ts";
import { wholeFolder } from "../model/model_folder.ts";
import { splitPaths } from "../runtimes/gguf/file.ts";
import { downloadGguf, hubTarget, namesFile } from "../runtimes/gguf/source.ts";
import { removeVariants } from "../variant/library.ts";
import { factsOf } from "./facts.ts";
import { type LocalModel, localModels } from "./local_models.ts";
import { named, plainName } from "./names.ts";
import { pullFromRegistry, removeFromRegistryStore } from "./registry.ts";

/** As in Ollama, for a GGUF repository that is named with no tag. */
const USUAL_QUANT = "Q4_K_M";
const ON_HUB = /^(https?:\/\/)?(www\.)?(hf|huggingface)\.co\//i;

/** The name alone says where it comes from, so a mistyped one is never tried somewhere else. */
export async function pullModel(name: string, options: PullOptions = {}): Promise<LocalModel> {
  const path = await watchDownloads(options, () => download(name));
  const fitting = (await localModels()).filter((each) =>
    each.path === path && each.store !== "choice"
  );
  if (fitting.length) return named(fitting, name) ?? fitting[0];
  await factsOf(path);
  throw new InputError(`${name} was fetched, but another local model has its name`);
}

async function download(name: string): Promise<string> {
  const [, repo = name, tag = "latest"] = /^(.+):([\w.-]+)$/.exec(name) ?? [];
  const file = hubTarget(name);
  if (file && (ON_HUB.test(name) ? file.quant !== "latest" : namesFile(file.quant))) {
    return await downloadGguf(file.id, file.quant);
  }
  const id = parseHubId(ON_HUB.test(name) && tag === "latest" ? repo : name);
  if (!id || !(ON_HUB.test(name) || id.includes("/") || cachedSnapshot(id))) {
    return await pullFromRegistry(name);
  }
  const cached = cachedSnapshot(id);
  if (!(cached && has(cached, CONFIG))) {
    const { paths } = await listRepo(id);
    const hasEnding = (ending: string) => paths.some((path) => path.endsWith(ending));
    if (hasEnding(".gguf") && !hasEnding(".safetensors")) {
      return await downloadGguf(id, USUAL_QUANT);
    }
  }
  return await downloadCheckpoint(id);
}

/** One that Lathe cannot run is refused before its weights are fetched. */
async function downloadCheckpoint(id: string): Promise<string> {
  if (existsSync(userPath(id))) {
    throw new InputError(`${id} is a path here: pull from another folder`);
  }
  if (has(await folderWithConfig({ name: id }), ADAPTER_CONFIG)) {
    throw new InputError(
      `${id} is an adapter: \`${shellWords("lathe", "compile", id)}\` merges it`,
    );
  }
  const encoder = await findEncoderConfig(id);
  await (encoder ? openSentenceTransformer(id, encoder) : readShape(id));
  return await wholeFolder({ name: id });
}

/** Takes no variant, and no alias. If any name is unknown, nothing is removed. */
export async function removePulled(names: readonly string[]): Promise<LocalModel[]> {
  const all = (await localModels()).filter(({ store }) => store !== "variant");
  const doomed = new Set(names.map((name) => {
    const model = all.find((each) => plainName(each.name) === plainName(name));
    if (model) return model;
    throw new InputError(`No pulled model has the name "${name}": \`lathe models\` lists them`);
  }));
  for (const model of doomed) await removeModel(model);
  return [...doomed];
}

export async function removeModel({ name, store, path }: LocalModel): Promise<void> {
  if (store === "pulled") return await removeFromRegistryStore(name);
  if (store === "variant") return void await removeVariants([path]);
  if (store === "hub") {
    const files = has(path, CONFIG)
      ? readdirSync(path).filter((file) => file.endsWith(".safetensors")).map((f) => join(path, f))
      : splitPaths(path);
    return await removeFromCache(files);
  }
  throw new InputError(
    store === "ollama"
      ? `Lathe never changes Ollama's store: run \`${shellWords("ollama", "rm", name)}\``
      : `${name} only points to another model: remove that one`,
  );
}
