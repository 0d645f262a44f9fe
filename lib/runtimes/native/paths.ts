// The vector paths: the builds of kernels/, one for each set of instructions.
import { fileURLToPath } from "node:url";
import { readCString } from "../../base/c_struct.ts";
import { shippedPath } from "../../base/paths.ts";
import { compileLibrary } from "../../host/c_compiler.ts";
import { FUNCTIONS } from "./abi.ts";

export const kernelsPath = (name: string) =>
  fileURLToPath(new URL(`kernels/${name}`, import.meta.url));
const folders = [kernelsPath(""), shippedPath("lib", "math")];

const AVX2 = ["-mavx2", "-mfma", "-mf16c"];
const AVX512 = [...AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"];

/** The compiler's flags for each. */
export const VECTOR_PATHS = {
  amx: [...AVX512, "-mavx512vnni", "-mamx-tile", "-mamx-int8"],
  avx512: [...AVX512, "-mavx512vnni"],
  avx512bw: AVX512,
  avxvnni: [...AVX2, "-mavxvnni"],
  avx2: AVX2,
  i8mm: ["-march=armv8.2-a+dotprod+i8mm"],
  neon: ["-march=armv8.2-a+dotprod"],
  // It is only a reference, so it should be quick to compile.
  plain: ["-DLANES=1", "-DSMALL_BUILD"],
};
export type VectorPath = keyof typeof VECTOR_PATHS;

export type Library = Deno.DynamicLibrary<typeof FUNCTIONS>["symbols"] & { path: VectorPath };

/** A sample build has only the products. */
const SYMBOLS = Object.fromEntries(
  Object.entries(FUNCTIONS).map(([name, each]) => [name, { ...each, optional: true }]),
) as unknown as typeof FUNCTIONS;

const opened = new Map<string, Library>();

/** Libraries stay open, since threads may run in them. */
export function openLibrary(file: string): Library {
  return opened.getOrInsertComputed(file, () => {
    const { symbols } = Deno.dlopen(file, SYMBOLS);
    return { ...symbols, path: readCString(symbols.vector_path()) as VectorPath };
  });
}

/** Gives the library's file. */
export function buildKernels(path: VectorPath, ...moreFlags: string[]): Promise<string> {
  const flags = [...VECTOR_PATHS[path], ...moreFlags];
  return compileLibrary({ source: kernelsPath("engine.c"), folders, flags });
}

/** The file's name changes with the kernels' sources, the compiler and the CPU. */
export async function probeCpu(): Promise<{ file: string; paths: VectorPath[] }> {
  const file = await compileLibrary({ source: kernelsPath("cpu.c"), folders });
  const probe = Deno.dlopen(file, { usable_paths: { parameters: [], result: "pointer" } });
  const paths = readCString(probe.symbols.usable_paths()).split(" ") as VectorPath[];
  probe.close();
  return { file, paths };
}
