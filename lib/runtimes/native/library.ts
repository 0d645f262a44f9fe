// Loads the kernels that this machine should use.
import { dirname } from "node:path";
import { InputError } from "../../base/errors.ts";
import { warnOnce } from "../../base/progress.ts";
import { CompilerError } from "../../host/c_compiler.ts";
import { chooseKernels, type KernelChoice } from "./choice.ts";
import { buildKernels, type Library, openLibrary, probeCpu, type VectorPath } from "./paths.ts";

export type { Library };

/** All that this CPU has, or the one that `LATHE_VECTORS` names. */
export async function runnablePaths(): Promise<VectorPath[]> {
  const [{ paths }, named] = [await probeCpu(), Deno.env.get("LATHE_VECTORS")];
  return paths.filter((path) => !named || path === named);
}

/** The fastest path that has proved right on this host, unless `LATHE_VECTORS` names another. */
export async function kernelChoice(): Promise<KernelChoice> {
  const { file, paths } = await probeCpu();
  const named = Deno.env.get("LATHE_VECTORS") as VectorPath | undefined;
  if (named && !paths.includes(named)) {
    throw new InputError(`LATHE_VECTORS is "${named}", and this CPU runs ${paths.join(", ")}`);
  }
  const choice = await chooseKernels(named ? [named] : paths, `${file}.${named || "all"}.json`);
  for (const { path, failure } of choice.trials) {
    if (!failure) continue;
    const message = `${path} kernels are not used, since they failed their check here: ${failure}`;
    if (named) throw new InputError(`The ${message}. Unset LATHE_VECTORS`);
    warnOnce(`the ${message}. To check them again, delete ${dirname(file)}`);
  }
  return choice;
}

/** A `path` is loaded without a check, which is for tests. */
export async function loadLibrary(path?: VectorPath): Promise<Library> {
  if (path) return openLibrary(await buildKernels(path));
  const choice = await kernelChoice();
  const library = await loadLibrary(choice.path);
  if (choice.run_tokens) library.set_run_tokens(choice.run_tokens);
  return library;
}

/** Nothing if this machine can build the kernels, and run them at a useful speed. */
export async function whyNoKernels(): Promise<string | undefined> {
  try {
    const { path, trials } = await kernelChoice();
    if (path !== "plain" || Deno.env.get("LATHE_VECTORS")) return undefined;
    return trials.length
      ? "none of its kernels passed their check on this CPU"
      : "this CPU has neither AVX2 nor Arm's dot-product instructions";
  } catch (error) {
    if (error instanceof CompilerError) return error.message;
    throw error;
  }
}
