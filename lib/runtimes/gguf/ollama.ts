// Stores in Ollama's layout: a manifest for each name, and blobs named by their hash. Ollama's own
// is only ever read.
import { existsSync, readdirSync, statSync } from "node:fs";
import { link, mkdir, symlink } from "node:fs/promises";
import { join, relative, sep } from "node:path";
import { z } from "zod";
import { writeAtomically } from "../../base/atomic.ts";
import { InputError, messageOf } from "../../base/errors.ts";
import { digest, readJson } from "../../base/files.ts";
import { homePath, userPath } from "../../base/paths.ts";
import { shellWords } from "../../base/shell.ts";
import { readHeader } from "./header.ts";
import { jinjaOf, MODELFILE, MODELFILE_FORMAT, modelfilePath, prefersJinja } from "./modelfile.ts";

export const REGISTRY_HOST = "registry.ollama.ai";
const DEFAULTS = [REGISTRY_HOST, "library"];
/** Newer stores have another name for the same host. */
const SAME_HOST = /^(registry\.ollama\.ai|ollama\.com)(?=[\\/])/i;
/** `[[host/]namespace/]model[:tag]`. */
const NAME = /^((?:\w[\w.:-]*\/){0,2}\w[\w.-]*)(?::(\w[\w.-]*))?$/;
const BLOB = z.object({ digest: z.string().regex(/^sha256[:-][0-9a-f]{64}$/) });
export const MANIFEST = z.object({
  config: BLOB.extend({ size: z.number().optional() }).optional().catch(undefined),
  layers: z.array(BLOB.extend({
    mediaType: z.string().transform((type) => type.replace("application/vnd.ollama.image.", "")),
    size: z.number(),
  })).nullable().transform((layers) => layers ?? []),
});
/** A name may stand for a manifest for each of Ollama's engines. */
const MANIFEST_LIST = z.object({
  manifests: z.array(BLOB.extend({ runner: z.string().optional() })),
});
const RUNNERS = ["llamacpp", "ggml", undefined];

/** The path of a name's manifest, if a store has one. Letter case does not count, as in Ollama. */
export function findOllamaManifest(name: string): string | undefined {
  const wanted = ollamaNameParts(name)?.join(sep).toLowerCase();
  return wanted && manifests().find(({ key }) => key.toLowerCase() === wanted)?.path;
}

/** A name's host, namespace, model and tag. */
export function ollamaNameParts(name: string): string[] | undefined {
  const [, model, tag = "latest"] = NAME.exec(name.replace(SAME_HOST, REGISTRY_HOST)) ?? [];
  if (!model) return undefined;
  const parts = model.split("/");
  return [...DEFAULTS.slice(0, 3 - parts.length), ...parts, tag];
}

/** Every name in the stores, as Ollama lists it. */
export function ollamaModels(): { name: string; manifest: string; isPulled: boolean }[] {
  return manifests().map(({ key, path }) => {
    const [host, namespace, model, tag] = key.split(sep);
    const owner = host !== DEFAULTS[0]
      ? [host, namespace]
      : namespace !== DEFAULTS[1]
      ? [namespace]
      : [];
    const name = `${[...owner, model].join("/")}:${tag}`;
    return { name, manifest: path, isPulled: path.startsWith(pulledStore() + sep) };
  });
}

/**
 * The GGUF file of a manifest. Names share blobs, so for a model that has more than its file, this is
 * a link in Lathe's home, with the rest beside it.
 */
export async function ollamaGguf(manifest: string, name: string): Promise<string> {
  const fail = (fault: string): never => {
    throw new InputError(`Cannot use Ollama's ${name}: ${fault}`);
  };
  const puller = manifest.startsWith(pulledStore()) ? ["lathe", "models"] : ["ollama"];
  const repair = `\`${shellWords(...puller, "pull", name)}\` fetches it again`;
  const pathOf = ({ digest }: { digest: string }) =>
    join(manifest, "../../../../../blobs", digest.replace(":", "-"));
  const whole = (blob: { digest: string; size?: number }) => {
    const path = pathOf(blob);
    const bytes = statSync(path, { throwIfNoEntry: false })?.size;
    if (bytes === undefined) fail(`${path} is missing; ${repair}`);
    if (bytes !== (blob.size ?? bytes)) {
      fail(`${path} has ${bytes} of its ${blob.size} bytes; ${repair}`);
    }
    return path;
  };
  const top = await readJson(manifest);
  const listed = MANIFEST_LIST.safeParse(top).data?.manifests;
  const child = listed &&
    (RUNNERS.flatMap((runner) => listed.filter((each) => each.runner === runner))
      .map(pathOf).find(existsSync) ?? fail("the store has no GGUF form of it"));
  const { config, layers } = MANIFEST.safeParse(child ? await readJson(child) : top).data ??
    fail(`${manifest} is damaged; ${repair}`);
  const ofType = (type: string) => layers.filter(({ mediaType }) => mediaType === type);
  if (ofType("adapter").length) {
    fail("it has an ADAPTER, which is not in its GGUF file; name the PEFT folder instead");
  }
  const models = ofType("model");
  if (models.length !== 1) {
    fail(`it has ${models.length} GGUF files, not one; cloud and safetensors models have none`);
  }
  const blob = whole(models[0]);

  const last = (type: string) => ofType(type).map(whole).at(-1);
  const text = (path?: string) => path && Deno.readTextFileSync(path);
  const json = (path?: string) => path && readJson(path);
  const { renderer } = Object(await json(config && [pathOf(config)].find(existsSync)));
  const jinja = readHeader(blob).metadata.get("tokenizer.chat_template") as string | undefined;
  if (renderer && !jinja) fail(`only Ollama's own code writes its prompts (RENDERER ${renderer})`);
  const go = text(last("template") ?? last("prompt"));
  const modelfile = MODELFILE.safeParse({
    format: MODELFILE_FORMAT,
    template: go && !renderer && !(jinja && prefersJinja(jinja, go)) ? go : undefined,
    system: text(last("system")),
    messages: await json(last("messages")) ?? undefined,
    params: await json(last("params")) ?? undefined,
  }).data ?? fail(`its MESSAGE or PARAMETER lines are damaged; ${repair}`);
  try {
    if (modelfile.template) jinjaOf(modelfile.template);
  } catch (error) {
    fail(`${messageOf(error)}. To use the GGUF file with nothing of the Modelfile, name ${blob}`);
  }
  if (Object.values(modelfile).filter(Boolean).length === 1) return blob;
  const folder = homePath("ollama", digest(blob, modelfile));
  if (!existsSync(folder)) {
    await writeAtomically(folder, async (scratch) => {
      await mkdir(scratch);
      // Windows allows symbolic links only in developer mode.
      await (Deno.build.os === "windows" ? link : symlink)(blob, join(scratch, "model.gguf"));
      await Deno.writeTextFile(
        modelfilePath(join(scratch, "model.gguf")),
        JSON.stringify(modelfile),
      );
    });
  }
  return join(folder, "model.gguf");
}

export function notInOllama(name: string): InputError {
  const names = ollamaModels().map(({ name }) => name);
  return new InputError(
    `${name} is neither a file nor in Ollama's store (${stores().join(", ")})` +
      `${names.length ? `, which has ${[...new Set(names)].sort().join(", ")}` : ""}: ` +
      `run \`${shellWords("lathe", "models", "pull", name)}\`, or set OLLAMA_MODELS`,
  );
}

/** Where `lathe models pull` puts what comes from Ollama's registry. */
export function pulledStore(): string {
  return homePath("pulled");
}

/** Lathe's, the user's own, and that of the service which Ollama's Linux installer sets up. */
function stores(): string[] {
  const named = Deno.env.get("OLLAMA_MODELS");
  const ollamas = named ? [named] : ["~/.ollama/models", "/usr/share/ollama/.ollama/models"];
  return [pulledStore(), ...ollamas.map(userPath)];
}

/** `key` is `host/namespace/model/tag`. */
function manifests(): { key: string; path: string }[] {
  return stores().flatMap((store) => [join(store, "manifests-v2"), join(store, "manifests")])
    .filter(existsSync).flatMap((root) =>
      readdirSync(root, { recursive: true, withFileTypes: true })
        .filter((entry) => !entry.isDirectory() && !entry.name.startsWith("."))
        .map(({ parentPath, name }) => join(parentPath, name))
        .map((path) => ({ key: relative(root, path).replace(SAME_HOST, REGISTRY_HOST), path }))
        .filter(({ key }) => key.split(sep).length === 4)
    );
}
