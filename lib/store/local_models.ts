// Every model on this machine that Lathe can run, under the name that requests use.
import { createHash } from "node:crypto";
import { existsSync, readdirSync, statSync } from "node:fs";
import { basename, isAbsolute, join } from "node:path";
import { homePath, userPath } from "../base/paths.ts";
import { cachedSnapshots } from "../model/hub_cache.ts";
import { splitRevision } from "../model/hub_id.ts";
import { ADAPTER_CONFIG, has, hasWeights } from "../model/model_folder.ts";
import { choicePath, soundResult } from "../optimize/choice.ts";
import { CHOICE } from "../optimize/target.ts";
import { ollamaGguf, ollamaModels } from "../runtimes/gguf/ollama.ts";
import { ggufsIn } from "../runtimes/gguf/source.ts";
import { type CachedVariant, listVariants } from "../variant/library.ts";
import { factsOf, type ModelFacts } from "./facts.ts";
import { plainName } from "./names.ts";

export interface LocalModel extends ModelFacts {
  name: string;
  aliases: string[];
  /** `hub` is the Hugging Face cache, `pulled` Lathe's store for Ollama's registry, `ollama` Ollama's. */
  store: "choice" | "hub" | "pulled" | "ollama" | "variant";
  /** Its GGUF file or its folder. */
  path: string;
  /** What `findTarget` takes to run it with the best settings that are known. */
  target: string;
  /** An ISO time. */
  modified: string;
  /** 64 hexadecimal digits, which change when the name comes to mean another model. */
  digest: string;
}

type Found = Pick<LocalModel, "name" | "aliases" | "store" | "path"> & { target?: string };

/** What `optimize` chose in one run. */
interface Chosen {
  path: string;
  /** The file of the result, which has the choice's settings and its draft. */
  target: string;
  time: string;
}

/** Of two models with one name, the earlier store's counts. What cannot be read is left out. */
export async function localModels(): Promise<LocalModel[]> {
  const results = homePath("results");
  const files = (existsSync(results) ? readdirSync(results) : []).map((name) =>
    join(results, name)
  );
  const choices = (await all(files.filter((path) => path.endsWith(".json")), chosenIn))
    .sort((a, b) => b.time.localeCompare(a.time));
  const found: Found[] = [
    ...(await all([choicePath()].filter(existsSync), chosenIn)).map(({ path, target }) => (
      { name: CHOICE, aliases: [], store: "choice" as const, path, target }
    )),
    ...hubModels(),
    ...await all(ollamaModels(), async ({ name, manifest, isPulled }) => ({
      name,
      aliases: [],
      store: isPulled ? "pulled" as const : "ollama" as const,
      path: await remembered("ollama", manifest, () => ollamaGguf(manifest, name)),
    })),
  ];
  found.push(...namedVariants(await listVariants(), choices, found.map(({ name }) => name)));
  const models = await all(found, async (each) => {
    const target = each.target ?? choices.find(({ path }) => path === each.path)?.target;
    const { size, mtime } = statSync(each.path);
    const identity = [
      each.path,
      size,
      mtime,
      target && existsSync(target) && statSync(target).mtime,
    ];
    return {
      ...await remembered("facts", each.path, () => factsOf(each.path)),
      ...each,
      target: target ?? each.path,
      modified: mtime.toISOString(),
      digest: createHash("sha256").update(JSON.stringify(identity)).digest("hex"),
    };
  });
  return models.filter(({ name }, at) => models.findIndex((each) => each.name === name) === at);
}

function hubModels(): Found[] {
  return cachedSnapshots().flatMap(({ id, folder }): Found[] => {
    const { repo } = splitRevision(id);
    const isWhole = hasWeights(folder) && has(folder, "tokenizer.json") &&
      !has(folder, ADAPTER_CONFIG);
    // Its variants are to carry the Hub's name, unless a folder here would be taken for that.
    const target = existsSync(userPath(id)) ? folder : id;
    return [
      ...isWhole ? [{ name: id, aliases: [], store: "hub" as const, path: folder, target }] : [],
      ...ggufsIn(folder).map(({ tag, path }) => ({
        name: `${id}:${tag}`,
        aliases: [`${repo}:${tag}`, `${repo}:${basename(path)}`, repo],
        store: "hub" as const,
        path,
      })),
    ];
  });
}

/** `MODEL:q4`. The oldest keeps a name, so that building another changes no answer. */
function namedVariants(variants: CachedVariant[], choices: Chosen[], others: string[]): Found[] {
  const taken = new Set(others.map(plainName));
  const chosen = new Map<string, string>();
  for (const { path } of choices.toReversed()) {
    const variant = variants.find((each) => each.path === path);
    if (variant) chosen.set(variant.model!, variant.id);
  }
  const usable = variants.filter((each) => !each.fault && !each.head_tokens && !each.drafts_for);
  return usable.toReversed().map(({ id, model, path, runtime, precision, prune, ...variant }) => {
    const source = isAbsolute(model!) ? basename(model!) : model!;
    const tagged = (...parts: unknown[]) =>
      `${source}${source.includes(":") ? "-" : ":"}${parts.filter(Boolean).join("-")}`;
    const tag = [
      variant.task && "trained",
      variant.method === "stock" ? "stock" : precision,
      prune && `pruned${Math.round(100 * prune)}`,
      runtime !== "gguf" && runtime,
    ];
    const whole = tagged(...tag, id.slice(-6));
    const name = taken.has(plainName(tagged(...tag))) ? whole : tagged(...tag);
    taken.add(plainName(name));
    const isChoice = chosen.get(model!) === id;
    const isOnly = !variant.task && usable.filter((each) => each.model === model).length === 1;
    const aliases = [id, whole, isChoice && tagged(CHOICE), (isChoice || isOnly) && source];
    return {
      name,
      aliases: aliases.filter((each) => each !== false),
      store: "variant",
      path: path!,
    };
  });
}

function chosenIn(target: string): Promise<Chosen | undefined> {
  return remembered("choice", target, async () => {
    const result = await soundResult(target);
    return result?.choice?.path
      ? { path: result.choice.path, target, time: result.time }
      : undefined;
  });
}

/** The results of those that give one. A damaged model must not hide the others. */
async function all<Item, Result>(
  items: readonly Item[],
  read: (item: Item) => Promise<Result | undefined>,
): Promise<Result[]> {
  const results = await Promise.all(items.map((item) => read(item).catch(() => undefined)));
  return results.filter((result) => result !== undefined);
}

const memory = new Map<string, { stamp: string; value: unknown }>();

/** A server lists its models often, so a file is read again only when it has changed. */
async function remembered<Value>(
  what: string,
  path: string,
  read: () => Promise<Value>,
): Promise<Value> {
  const { size, mtimeMs, ino } = statSync(path);
  const [key, stamp] = [`${what} ${path}`, `${size} ${mtimeMs} ${ino}`];
  if (memory.get(key)?.stamp !== stamp) memory.set(key, { stamp, value: await read() });
  return memory.get(key)!.value as Value;
}
