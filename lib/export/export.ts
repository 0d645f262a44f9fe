// Hands a variant or the last choice over as a folder, with what another tool needs to run it.
import { existsSync, readdirSync } from "node:fs";
import { copyFile } from "node:fs/promises";
import { basename, isAbsolute, join } from "node:path";
import { writeTextAtomically } from "../base/atomic.ts";
import { InputError } from "../base/errors.ts";
import { userPath } from "../base/paths.ts";
import { requireChoice } from "../optimize/choice.ts";
import { servingOf, writeServing } from "../optimize/serving.ts";
import { splitPaths } from "../runtimes/gguf/file.ts";
import { FORMATS } from "../runtimes/registry.ts";
import { exportDraft } from "../variant/draft.ts";
import { exportTo, exportVariant, soundVariant } from "../variant/library.ts";
import { resolveTarget } from "../variant/target.ts";
import { readManifest, type Variant, variantFolder, writeManifest } from "../variant/variant.ts";
import { copyLathe, DOCKERFILE, systemdUnit } from "./services.ts";

export type ExportTool = "ollama" | "docker" | "systemd" | "onnx";

/** @param name `choice`, or as for `models remove`. */
export async function exportFor(
  name: string,
  destination: string,
  tool?: ExportTool,
): Promise<Variant & { files: string[] }> {
  const result = name === "choice" ? await requireChoice() : undefined;
  const path = result?.choice?.path ?? name;
  const source = result && !variantFolder(path)
    ? await resolveTarget(path)
    : await soundVariant(path);
  const { runtime } = source;
  if (tool === "ollama" && !FORMATS[runtime].selfDescribing) {
    throw new InputError("Ollama runs only GGUF files: compile or optimize with --runtime gguf");
  }
  if (tool === "onnx") {
    if (FORMATS[runtime].selfDescribing) {
      throw new InputError(
        "--for onnx needs an ONNX variant: compile or optimize with --runtime onnx",
      );
    }
    const { writeOnnxFolder } = await import("./onnx_folder.ts");
    const path = await exportTo(destination, source.bytes, (into) => writeOnnxFolder(source, into));
    return { ...source, path, files: readdirSync(path).sort() };
  }
  const folder = userPath(destination);
  const write = (file: string, text: string) => writeTextAtomically(join(folder, file), text);
  const variant = source.method === "given"
    ? await exportGiven(source, folder)
    : await exportVariant(source.path, folder);
  await addChoice(variant, folder);
  if (tool === "systemd") await write("lathe.service", systemdUnit(folder));
  if (tool === "docker") {
    await write("Dockerfile", DOCKERFILE);
    await copyLathe(join(folder, "lathe"));
  }
  if (tool === "ollama") {
    const { loadGgufTokenizer } = await import("../runtimes/llama_cpp/tokenizer.ts");
    const { modelfile } = await import("./modelfile.ts");
    using tokenizer = await loadGgufTokenizer(variant.path);
    await write("Modelfile", modelfile(tokenizer, result?.choice?.settings.context_tokens));
  }
  return { ...variant, files: readdirSync(folder).sort() };
}

/** If the variant is the last choice, by whatever name, its settings and its draft go with it. */
async function addChoice(exported: Variant, folder: string): Promise<void> {
  const last = await requireChoice().catch(() => undefined);
  if (!last || (await resolveTarget(last.choice!.path!)).id !== exported.id) return;
  await writeServing(folder, servingOf(last));
  if (last.draft && existsSync(last.draft.path)) await exportDraft(last.draft.path, exported);
}

/** A GGUF file that Lathe did not make, and so does not keep in its cache. */
async function exportGiven({ path, model, ...variant }: Variant, folder: string): Promise<Variant> {
  if (splitPaths(path).length > 1) {
    throw new InputError(`Cannot export ${path}: join its splits with llama-gguf-split --merge`);
  }
  await exportTo(folder, variant.bytes, async (into) => {
    await copyFile(path, FORMATS[variant.runtime].pathIn(into));
    await writeManifest(into, { ...variant, model: isAbsolute(model) ? basename(model) : model });
  });
  return await readManifest(folder);
}
