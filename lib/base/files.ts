import { createHash } from "node:crypto";
import { InputError, messageOf } from "./errors.ts";
import { formatBytes } from "./units.ts";

export const MAX_TEXT_BYTES = 256 * 2 ** 20;

/** Reads a UTF-8 file that a user brought, without its byte-order mark and with LF line ends. */
export async function readText(path: string, maxBytes = MAX_TEXT_BYTES): Promise<string> {
  const info = await Deno.stat(path).catch((error) => {
    const cause = error instanceof Deno.errors.NotFound ? "no such file" : messageOf(error);
    throw new InputError(`Cannot read ${path}: ${cause}`);
  });
  if (info.isDirectory) throw new InputError(`Cannot read ${path}: it is a folder, not a file`);
  if (info.size > maxBytes) {
    throw new InputError(
      `Cannot read ${path}: it has ${formatBytes(info.size)} and the limit is ${
        formatBytes(maxBytes)
      }`,
    );
  }
  const bytes = await Deno.readFile(path);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes).replace(/\r\n?/g, "\n");
  } catch {
    throw new InputError(`Cannot read ${path}: it is not UTF-8 text; save it as UTF-8`);
  }
}

export async function readJson(path: string, maxBytes?: number): Promise<unknown> {
  const text = await readText(path, maxBytes);
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new InputError(`Cannot read ${path} as JSON: ${messageOf(error)}`);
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
