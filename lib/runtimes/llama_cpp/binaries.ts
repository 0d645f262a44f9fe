import { readdirSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";

// Never called. It makes a project that imports Lathe fetch the package that has the libraries.
void (() => import("node-llama-cpp"));

const SYSTEM = { darwin: "mac", windows: "win" }[Deno.build.os as string] ?? Deno.build.os;
const PLATFORM = `${SYSTEM}-${Deno.build.arch === "x86_64" ? "x64" : "arm64"}`;

/**
 * The folder of one of the llama.cpp builds that node-llama-cpp installs, such as `cuda`. Only its
 * libraries are used: importing the package itself would slow every start.
 */
export function buildFolder(flavour?: "cuda" | "cuda-ext" | "vulkan"): string | undefined {
  const suffix = flavour ?? (PLATFORM === "mac-arm64" ? "metal" : undefined);
  const name = `@node-llama-cpp/${PLATFORM}${suffix ? `-${suffix}` : ""}`;
  try {
    const entry = createRequire(import.meta.resolve("node-llama-cpp")).resolve(name);
    const bins = join(dirname(entry), "..", "bins");
    return join(bins, readdirSync(bins)[0]);
  } catch {
    // Each build is an optional dependency, which exists for some platforms only.
    return undefined;
  }
}

export function mainBuildFolder(): string {
  const folder = buildFolder();
  if (!folder) throw new Error(`node-llama-cpp has installed no llama.cpp for ${PLATFORM}`);
  return folder;
}

/** The file of a shared library, whose name may carry a version, as `libllama.v0.4.0.so` does. */
export function libraryFile(folder: string, name: string): string {
  const pattern = new RegExp(String.raw`^(lib)?${name}(\..+)?\.(so|dylib|dll)$`);
  const file = readdirSync(folder).find((each) => pattern.test(each));
  if (!file) throw new Error(`${folder} lacks the library ${name}: install Lathe again`);
  return join(folder, file);
}
