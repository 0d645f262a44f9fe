// Ollama's store, which is only ever read: a manifest for each name, and blobs named by their hash.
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

const DEFAULTS = ["ollama.com", "library"];
/** The same host, as older stores name it. */
const OLD_HOST = /^registry\.ollama\.ai\b/i;
/** `[[host/]namespace/]model[:tag]`. */
const NAME = /^((?:\w[\w.:-]*\/){0,2}\w[\w.-]*)(?::(\w[\w.-]*))?$/;
const BLOB = z.object({ digest: z.string().regex(/^sha256[:-][0-9a-f]{64}$/) });
const MANIFEST = z.object({
  config: BLOB.optional().catch(undefined),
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
  const [, model, tag = "latest"] = NAME.exec(name.replace(OLD_HOST, DEFAULTS[0])) ?? [];
  if (!model) return undefined;
  const parts = model.split("/");
  const wanted = join(...DEFAULTS.slice(0, 3 - parts.length), ...parts, tag).toLowerCase();
  return manifests().find(({ key }) => key.toLowerCase() === wanted)?.path;
}

/**
 * The GGUF file of a manifest. Names share blobs, so for a model that has more than its file, this is
 * a link in Lathe's home, with the rest beside it.
 */
export async function ollamaGguf(manifest: string, name: string): Promise<string> {
  const fail = (fault: string): never => {
    throw new InputError(`Cannot use Ollama's ${name}: ${fault}`);
  };
  const repair = `\`${shellWords("ollama", "pull", name)}\` fetches it again`;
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
      `${names.length ? `, which has ${[...new Set(names)].sort().join(", ")}` : ""}: ` +
      `run \`${shellWords("ollama", "pull", name)}\`, or set OLLAMA_MODELS`,
  );
}

/** The user's own, and that of the service which Ollama's Linux installer sets up. */
function stores(): string[] {
  const named = Deno.env.get("OLLAMA_MODELS");
  return (named ? [named] : ["~/.ollama/models", "/usr/share/ollama/.ollama/models"]).map(userPath);
}

/** `key` is `host/namespace/model/tag`. */
function manifests(): { key: string; path: string }[] {
  return stores().flatMap((store) => [join(store, "manifests-v2"), join(store, "manifests")])
    .filter(existsSync).flatMap((root) =>
      readdirSync(root, { recursive: true, withFileTypes: true })
        .filter((entry) => !entry.isDirectory())
        .map(({ parentPath, name }) => join(parentPath, name))
        .map((path) => ({ key: relative(root, path).replace(OLD_HOST, DEFAULTS[0]), path }))
        .filter(({ key }) => key.split(sep).length === 4)
    );
}
