// Loads a library of C kernels, and runs one on every core.
import { dirname } from "node:path";
import { Readable } from "node:stream";
import { shippedPath } from "../base/paths.ts";
import { note } from "../base/progress.ts";
import { compileLibrary, CompilerError } from "../host/c_compiler.ts";
import { usableThreads } from "../host/limits.ts";

let told = false;
let threads: number | undefined;

/** Asked once, since the answer takes several reads of files. */
export function kernelThreads(): number {
  return threads ??= usableThreads();
}

/**
 * Gives a function that builds the library when first called. That gives nothing where there is no
 * compiler, and its caller then takes a slower way.
 *
 * @param source Below lib/.
 */
export function cKernels<const Symbols extends Deno.ForeignLibraryInterface>(
  source: string,
  symbols: Symbols,
): () => Promise<Deno.DynamicLibrary<Symbols>["symbols"] | undefined> {
  const path = shippedPath("lib", source);
  async function load() {
    try {
      const folders = [dirname(path), shippedPath("lib", "math")];
      return Deno.dlopen(await compileLibrary({ source: path, folders }), symbols).symbols;
    } catch (error) {
      if (!(error instanceof CompilerError)) throw error;
      if (!told) note(`Calibration will be slower and lose more, since ${error.message}`);
      told = true;
    }
  }
  let loaded: ReturnType<typeof load> | undefined;
  return () => loaded ??= load();
}

/**
 * The results of `work`, in order. Two items are under way at once, so that the kernels of one keep
 * the cores busy during the other's JavaScript.
 */
export function overlapped<Item, Result>(
  items: Iterable<Item>,
  work: (item: Item) => Promise<Result>,
): AsyncIterable<Result> {
  const concurrency = Math.min(2, kernelThreads());
  return Readable.from(items).map(work, { concurrency, highWaterMark: 0 } as object);
}

/** The threads draw their tasks from `counter`, so results do not depend on how many there are. */
export function onAllCores<T>(kernel: (counter: Int32Array) => Promise<T>): Promise<T[]> {
  const counter = new Int32Array(new ArrayBuffer(128));
  return Promise.all(Array.from({ length: kernelThreads() }, () => kernel(counter)));
}
