// Hands a variant or the last choice over as a folder, with what another tool needs to run it.
import { existsSync, readdirSync } from "node:fs";
import { copyFile } from "node:fs/promises";
import { basename, isAbsolute, join } from "node:path";
import { writeTextAtomically } from "../base/atomic.ts";
import { InputError } from "../base/errors.ts";
import { userPath } from "../base/paths.ts";
import { embedderIn } from "../embed/target.ts";
import { requireChoice } from "../optimize/choice.ts";
import { writeServing } from "../optimize/serving.ts";
import { CHOICE, findTarget, type Target, targetOf } from "../optimize/target.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { modelfilePath, modelfilesOf, readModelfile } from "../runtimes/gguf/modelfile.ts";
import { FORMATS } from "../runtimes/registry.ts";
import { exportDraft, exportedDraft } from "../variant/draft.ts";
import { checkVariant } from "../variant/integrity.ts";
import { exportTo, soundVariant } from "../variant/library.ts";
import { resolveTarget } from "../variant/target.ts";
import { MANIFEST, readManifest, type Variant } from "../variant/variant.ts";
import { variantFolder, writeManifest } from "../variant/variant.ts";
import { copyLathe, DOCKERFILE, systemdUnit } from "./services.ts";

export type ExportTool = "ollama" | "docker" | "systemd" | "onnx";

/** What an earlier export added to the variant's own files. */
const ADDED = /^(serving\.json|Modelfile|Dockerfile|lathe\.service|draft.*|\..*)$/;

/** @param name `choice`, an exported folder, or as for `models remove`. */
export async function exportFor(
  name: string,
  destination: string,
  tool?: ExportTool,
): Promise<Variant & { files: string[] }> {
  const target = name === CHOICE || existsSync(userPath(name)) ? await findTarget(name) : { name };
  const source = await sourceOf(target);
  if (tool === "ollama" || tool === "onnx") refuseIfUnfit(source, tool);
  if (tool === "onnx") {
    const write = source.task?.kind === "encoder"
      ? (await import("./encoder_folder.ts")).writeEncoderFolder
      : (await import("./onnx_folder.ts")).writeOnnxFolder;
    const path = await exportTo(destination, source.bytes, (into) => write(source, into));
    return { ...source, path, files: readdirSync(path).sort() };
  }
  const { serving, result } = target.serving ? target : await asLastChoice(source) ?? target;
  const files: Record<string, string> = {};
  if (tool === "systemd") files["lathe.service"] = systemdUnit(userPath(destination));
  if (tool === "docker") files.Dockerfile = DOCKERFILE;
  if (tool === "ollama") {
    const { loadGgufTokenizer } = await import("../runtimes/llama_cpp/tokenizer.ts");
    const { modelfile } = await import("./modelfile.ts");
    using tokenizer = await loadGgufTokenizer(source.path);
    const contextTokens = serving?.settings.context_tokens;
    files.Modelfile = modelfile(tokenizer, contextTokens, readModelfile(source.path));
  }

  const folder = await exportTo(destination, source.bytes, (into) => copyVariant(source, into));
  const variant = await readManifest(folder);
  if (serving) await writeServing(folder, serving);
  const draft = result ? result.draft?.path : exportedDraft(source);
  if (draft) await exportDraft(draft, variant);
  for (const [file, text] of Object.entries(files)) {
    await writeTextAtomically(join(folder, file), text);
  }
  if (tool === "docker") await copyLathe(join(folder, "lathe"));
  return { ...variant, files: readdirSync(folder).sort() };
}

function refuseIfUnfit({ runtime, task, method, path, model }: Variant, tool: "ollama" | "onnx") {
  if (task?.kind === "encoder") {
    if (tool === "onnx") return;
    throw new InputError(
      "Ollama cannot run a trained encoder, since it cannot apply the heads that give the " +
        "answers: use --for docker, --for systemd or --for onnx",
    );
  }
  if (runtime === "gguf" && method !== "given" && embedderIn(path)) {
    throw new InputError(
      `Only Lathe reads a compiled embedder or reranker: give the other program ${model} itself`,
    );
  }
  if (tool === "ollama" && runtime !== "gguf") {
    throw new InputError("Ollama runs only GGUF files: compile or optimize with --runtime gguf");
  }
  if (tool === "onnx" && runtime !== "onnx") {
    throw new InputError(
      "--for onnx needs an ONNX variant: compile or optimize with --runtime onnx",
    );
  }
}

async function sourceOf({ name, result }: Target): Promise<Variant> {
  const folder = variantFolder(name);
  if (folder) return (await checkVariant(folder, { thorough: true, allowEdits: true })).variant;
  return await (result ? resolveTarget(name) : soundVariant(name));
}

/** If the variant is the last choice, by whatever name, its settings and its draft go with it. */
async function asLastChoice({ id }: Variant): Promise<Target | undefined> {
  const last = await requireChoice().catch(() => undefined);
  return last && (await resolveTarget(last.choice!.path!)).id === id ? targetOf(last) : undefined;
}

async function copyVariant({ path, model, ...variant }: Variant, into: string): Promise<void> {
  const folder = variantFolder(path);
  if (folder) {
    const own = readdirSync(folder, { withFileTypes: true })
      .filter((file) => !file.isDirectory() && file.name !== MANIFEST && !ADDED.test(file.name));
    // The manifest goes last: without it, a copy that was cut short is not taken for a variant.
    for (const { name } of [...own, { name: MANIFEST }]) {
      await copyFile(join(folder, name), join(into, name));
    }
    return;
  }
  // A GGUF file that Lathe did not make. Its splits become one file.
  const [file, copy] = [openGguf(path), FORMATS.gguf.pathIn(into)];
  const { startCopy } = await import("../runtimes/gguf/retype.ts");
  await (file.paths[1]
    ? startCopy(file, copy, new Map(), variant.precision)
    : copyFile(path, copy));
  for (const beside of modelfilesOf(path)) await copyFile(beside, modelfilePath(copy));
  await writeManifest(into, { ...variant, model: isAbsolute(model) ? basename(model) : model });
}
