// Compiles kernels/ for this machine and loads the result.
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { readCString } from "../../base/c_struct.ts";
import { InputError } from "../../base/errors.ts";
import { shippedPath } from "../../base/paths.ts";
import { compileLibrary, CompilerError } from "../../host/c_compiler.ts";
import { FUNCTIONS } from "./abi.ts";

export const KERNELS_SOURCE = fileURLToPath(new URL("kernels/engine.c", import.meta.url));
const KERNELS = {
  source: KERNELS_SOURCE,
  folders: [dirname(KERNELS_SOURCE), shippedPath("lib", "math")],
};

/** The compiler's flags for each vector path, fastest first. */
export const VECTOR_PATHS = {
  avx512: ["-mavx2", "-mfma", "-mf16c", "-mavx512f", "-mavx512bw", "-mavx512vnni"],
  avx512bw: ["-mavx2", "-mfma", "-mf16c", "-mavx512f", "-mavx512bw"],
  avx2: ["-mavx2", "-mfma", "-mf16c"],
  neon: ["-march=armv8.2-a+dotprod"],
  plain: ["-DLANES=1"],
};
export type VectorPath = keyof typeof VECTOR_PATHS;

/** The paths that a CPU can run, by the best that it has. */
const ALSO_RUNS: Record<VectorPath, VectorPath[]> = {
  avx512: ["avx512", "avx512bw", "avx2", "plain"],
  avx512bw: ["avx512bw", "avx2", "plain"],
  avx2: ["avx2", "plain"],
  neon: ["neon", "plain"],
  plain: ["plain"],
};

export type Library = Deno.DynamicLibrary<typeof FUNCTIONS>["symbols"] & { path: VectorPath };

const opened = new Map<string, Library>();

/** Libraries stay open, since threads may run in them. */
export function openLibrary(file: string): Library {
  if (!opened.has(file)) {
    const { symbols } = Deno.dlopen(file, FUNCTIONS);
    opened.set(file, { ...symbols, path: readCString(symbols.vector_path()) as VectorPath });
  }
  return opened.get(file)!;
}

export async function runnablePaths(): Promise<VectorPath[]> {
  return ALSO_RUNS[openLibrary(await compileLibrary(KERNELS)).path];
}

/** By default the best path that the CPU has, unless `LATHE_VECTORS` names another. */
export async function loadLibrary(path = Deno.env.get("LATHE_VECTORS")): Promise<Library> {
  const paths = await runnablePaths();
  if (path && !paths.includes(path as VectorPath)) {
    throw new InputError(`LATHE_VECTORS is "${path}", and this CPU runs ${paths.join(", ")}`);
  }
  const flags = path && path !== paths[0] ? VECTOR_PATHS[path as VectorPath] : undefined;
  return openLibrary(await compileLibrary({ ...KERNELS, flags }));
}

/** Nothing if this machine can build the kernels, and run them at a useful speed. */
export async function whyNoKernels(): Promise<string | undefined> {
  try {
    const isSlow = (await loadLibrary()).path === "plain" && !Deno.env.get("LATHE_VECTORS");
    return isSlow ? "this CPU has neither AVX2 nor Arm's dot-product instructions" : undefined;
  } catch (error) {
    if (error instanceof CompilerError) return error.message;
    throw error;
  }
}
