import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { buffer } from "node:stream/consumers";
import { DamageError, InputError, messageOf } from "./errors.ts";
import { formatBytesApart } from "./units.ts";

export const MAX_TEXT_BYTES = 256 * 2 ** 20;

/**
 * Reads a UTF-8 file that a user brought, without its byte-order mark and with LF line ends. With
 * `maxCharacters`, it reads only as far as those need.
 */
export async function readText(
  path: string,
  maxBytes = MAX_TEXT_BYTES,
  maxCharacters = Infinity,
): Promise<string> {
  const info = await Deno.stat(path).catch((error) => {
    const cause = error instanceof Deno.errors.NotFound ? "no such file" : messageOf(error);
    throw new InputError(`Cannot read ${path}: ${cause}`);
  });
  if (info.isDirectory) throw new InputError(`Cannot read ${path}: it is a folder, not a file`);
  if (info.size > maxBytes) {
    const [size, limit] = formatBytesApart(info.size, maxBytes);
    throw new InputError(`Cannot read ${path}: it has ${size} and the limit is ${limit}`);
  }
  // No UTF-16 unit takes over three bytes, and neither does the byte-order mark.
  const neededBytes = 3 * (maxCharacters + 2);
  const stream = neededBytes < info.size;
  const bytes = stream
    ? await buffer(createReadStream(path, { end: neededBytes }))
    : await Deno.readFile(path);
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes, { stream });
    return text.replace(/\r\n?/g, "\n").slice(0, maxCharacters);
  } catch {
    throw new InputError(`Cannot read ${path}: it is not UTF-8 text; save it as UTF-8`);
  }
}

export async function readJson(
  path: string,
  maxBytes?: number,
  parse: (text: string) => unknown = JSON.parse,
): Promise<unknown> {
  const text = await readText(path, maxBytes);
  try {
    return parse(text);
  } catch (error) {
    throw new InputError(`Cannot read ${path} as JSON: ${messageOf(error)}`);
  }
}

/** For a file that Lathe wrote. One that is missing or is not JSON gives a `DamageError`. */
export async function readStoredJson(
  path: string,
  remedy: string,
): Promise<Record<string, unknown>> {
  try {
    return { ...JSON.parse(await Deno.readTextFile(path)) };
  } catch (error) {
    if (error instanceof Deno.errors.NotFound) throw new DamageError(path, "it is missing", remedy);
    if (!(error instanceof SyntaxError)) throw error;
    throw new DamageError(path, "it is cut off, or is not JSON", remedy);
  }
}

/** Fills `into` from `offset`. Throws if the file ends first. */
export function readExactly(file: Deno.FsFile, offset: number, into: ArrayBufferView): void {
  const bytes = bytesOf(into);
  file.seekSync(offset, Deno.SeekMode.Start);
  for (let done = 0; done < bytes.length;) {
    const count = file.readSync(bytes.subarray(done));
    if (!count) throw new Error(`The file ends at byte ${offset + done}, before its contents do`);
    done += count;
  }
}

export function writeAll(file: Pick<Deno.FsFile, "writeSync">, data: ArrayBufferView): void {
  const bytes = bytesOf(data);
  for (let done = 0; done < bytes.length;) done += file.writeSync(bytes.subarray(done));
}

export function bytesOf(view: ArrayBufferView): Uint8Array {
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
}

/** A short, stable name for JSON-like values. */
export function digest(...values: unknown[]): string {
  return createHash("sha256").update(JSON.stringify(values)).digest("hex").slice(0, 16);
}
