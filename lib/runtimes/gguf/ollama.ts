// Ollama's store, which is only ever read: a manifest for each name, and blobs named by their hash.
import { existsSync, readdirSync, statSync } from "node:fs";
import { join, relative, sep } from "node:path";
import { z } from "zod";
import { InputError } from "../../base/errors.ts";
import { readJson } from "../../base/files.ts";
import { userPath } from "../../base/paths.ts";
import { warnOnce } from "../../base/progress.ts";

const DEFAULTS = ["registry.ollama.ai", "library"];
/** `[[host/]namespace/]model[:tag]`. */
const NAME = /^((?:\w[\w.:-]*\/){0,2}\w[\w.-]*)(?::(\w[\w.-]*))?$/;
const MANIFEST = z.object({
  layers: z.array(z.object({
    mediaType: z.string().transform((type) => type.replace("application/vnd.ollama.image.", "")),
    digest: z.string().regex(/^sha256[:-][0-9a-f]{64}$/),
    size: z.number(),
  })),
});

/** The path of a name's manifest, if a store has one. Letter case does not count, as in Ollama. */
export function findOllamaManifest(name: string): string | undefined {
  const [, model, tag = "latest"] = NAME.exec(name) ?? [];
  if (!model) return undefined;
  const parts = model.split("/");
  const wanted = join(...DEFAULTS.slice(0, 3 - parts.length), ...parts, tag).toLowerCase();
  return manifests().find(({ key }) => key.toLowerCase() === wanted)?.path;
}

/** The GGUF file of a manifest. Refuses a model that this file alone does not make. */
export async function ollamaBlob(manifest: string, name: string): Promise<string> {
  const fail = (fault: string): never => {
    throw new InputError(`Cannot use Ollama's ${name}: ${fault}`);
  };
  const repair = `\`ollama pull ${name}\` fetches it again`;
  const { layers } = MANIFEST.safeParse(await readJson(manifest)).data ??
    fail(`${manifest} is damaged; ${repair}`);
  const ofType = (type: string) => layers.filter(({ mediaType }) => mediaType === type);
  if (ofType("adapter").length) {
    fail("it has an ADAPTER, which is not in its GGUF file; name the PEFT folder instead");
  }
  const models = ofType("model");
  if (models.length !== 1) {
    fail(`it has ${models.length} GGUF files, not one; cloud and safetensors models have none`);
  }
  const [{ digest, size }] = models;
  const blob = join(manifest, "../../../../../blobs", digest.replace(":", "-"));
  const bytes = statSync(blob, { throwIfNoEntry: false })?.size;
  if (bytes === undefined) fail(`${blob} is missing; ${repair}`);
  if (bytes !== size) fail(`${blob} has ${bytes} of its ${size} bytes; ${repair}`);
  if (ofType("system").length || ofType("messages").length) {
    warnOnce(
      `The SYSTEM and MESSAGE lines of Ollama's ${name} are not used: send them in requests`,
    );
  }
  return blob;
}

export function notInOllama(name: string): InputError {
  const names = manifests().map(({ key }) => {
    const [host, namespace, model, tag] = key.split(sep);
    const owner = host !== DEFAULTS[0]
      ? [host, namespace]
      : namespace !== DEFAULTS[1]
      ? [namespace]
      : [];
    return `${[...owner, model].join("/")}:${tag}`;
  });
  return new InputError(
    `${name} is neither a file nor in Ollama's store (${stores().join(", ")})` +
      `${names.length ? `, which has ${names.sort().join(", ")}` : ""}: ` +
      `run \`ollama pull ${name}\`, or set OLLAMA_MODELS`,
  );
}

/** The user's own, and that of the service which Ollama's Linux installer sets up. */
function stores(): string[] {
  const named = Deno.env.get("OLLAMA_MODELS");
  return (named ? [named] : ["~/.ollama/models", "/usr/share/ollama/.ollama/models"]).map(userPath);
}

/** `key` is `host/namespace/model/tag`. */
function manifests(): { key: string; path: string }[] {
  return stores().map((store) => join(store, "manifests")).filter(existsSync).flatMap((root) =>
    readdirSync(root, { recursive: true, withFileTypes: true })
      .filter((entry) => !entry.isDirectory())
      .map(({ parentPath, name }) => join(parentPath, name))
      .map((path) => ({ key: relative(root, path), path }))
      .filter(({ key }) => key.split(sep).length === 4)
  );
}
