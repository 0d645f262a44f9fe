// llama.cpp's libraries, from the packages that node-llama-cpp publishes for each system.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { pinnedVersion } from "../../base/packages.ts";

const SYSTEM = { darwin: "mac", windows: "win" }[Deno.build.os as string] ?? Deno.build.os;
const PLATFORM = `${SYSTEM}-${Deno.build.arch === "x86_64" ? "x64" : "arm64"}`;
const MAIN_BUILD = PLATFORM === "mac-arm64" ? "mac-arm64-metal" : PLATFORM;
const GPU_FLAVOURS = ["cuda", "cuda-ext", "vulkan"] as const;

export const BUILDS = [
  ...["linux-arm64", "mac-arm64-metal", "mac-x64", "win-arm64"],
  ...["linux-x64", "win-x64"].flatMap((
    cpu,
  ) => [cpu, ...GPU_FLAVOURS.map((gpu) => `${cpu}-${gpu}`)]),
];

export function packageOf(build: string): string {
  return `npm:@node-llama-cpp/${build}@${pinnedVersion("node-llama-cpp")}`;
}

/** Deno fetches the package at its first import. node-llama-cpp itself would bring every build. */
async function buildFolder(build: string): Promise<string | undefined> {
  if (!BUILDS.includes(build)) return undefined;
  const { binsDir } = (await import(packageOf(build))).getBinsDir();
  return join(binsDir, readdirSync(binsDir)[0]);
}

const mainFolder = await buildFolder(MAIN_BUILD);

export function mainBuildFolder(): string {
  if (!mainFolder) throw new Error(`node-llama-cpp has no llama.cpp for ${PLATFORM}`);
  return mainFolder;
}

export function gpuBuildFolder(flavour: typeof GPU_FLAVOURS[number]): Promise<string | undefined> {
  return buildFolder(`${PLATFORM}-${flavour}`);
}

/** The file of a shared library, whose name may carry a version, as `libllama.v0.4.0.so` does. */
export function libraryFile(folder: string, name: string): string {
  const pattern = new RegExp(String.raw`^(lib)?${name}(\..+)?\.(so|dylib|dll)$`);
  const file = readdirSync(folder).find((each) => pattern.test(each));
  if (!file) throw new Error(`${folder} lacks the library ${name}: install Lathe again`);
  return join(folder, file);
}
