// Loads a library of C kernels, and runs one on every core.
import { dirname } from "node:path";
import { Readable } from "node:stream";
import { InputError } from "../base/errors.ts";
import { shippedPath } from "../base/paths.ts";
import { compileLibrary, CompilerError } from "../host/c_compiler.ts";
import { usableThreads } from "../host/limits.ts";
import type { Matrix } from "./matrix.ts";

let threads: number | undefined;

/** Asked once, since the answer takes several reads of files. */
export function kernelThreads(): number {
  return threads ??= usableThreads();
}

/** A matrix stands for its values, and `undefined` for a null pointer. */
type Arguments = (number | ArrayBufferView | Matrix | undefined)[];

export interface Kernel {
  (...values: Arguments): Promise<number>;
  /** On this thread, for work that takes less time than waking another. */
  here(...values: Arguments): number;
}

const PARAMETER_TYPES: Record<string, Deno.NativeType> = { b: "buffer", i: "i32", f: "f32" };

/**
 * Gives a function that builds the library when first called. Its kernels run off the main thread.
 *
 * @param source Below lib/.
 * @param signatures Each kernel's parameters: `b` for a buffer, `i` for an int, `f` for a float.
 */
export function cKernels<Name extends string>(
  source: string,
  signatures: Record<Name, string>,
): () => Promise<Record<Name, Kernel>> {
  const path = shippedPath("lib", source);
  async function load(): Promise<Record<Name, Kernel>> {
    const folders = [dirname(path), shippedPath("lib", "math")];
    const library = await compileLibrary({ source: path, folders }).catch((error) => {
      if (!(error instanceof CompilerError)) throw error;
      throw new InputError(
        `Calibration needs a C compiler, and ${error.message}. --method quick needs none`,
      );
    });
    const kernels = Object.entries<string>(signatures).map(([name, signature]) => {
      const parameters = signature.match(/\w/g)?.map((letter) => PARAMETER_TYPES[letter]) ?? [];
      const bound = (nonblocking: boolean) => {
        const symbol = { parameters, result: "i32", nonblocking } as const;
        const call = Deno.dlopen(library, { [name]: symbol }).symbols[name] as CallableFunction;
        return (...values: Arguments) => call(...values.map(nativeValue));
      };
      return [name, Object.assign(bound(true), { here: bound(false) })];
    });
    return Object.fromEntries(kernels);
  }
  let loaded: ReturnType<typeof load> | undefined;
  return () => loaded ??= load();
}

function nativeValue(value: Arguments[number]) {
  return typeof value === "object" && "rows" in value ? value.values : value ?? null;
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
