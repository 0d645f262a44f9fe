import { digest } from "../../base/files.ts";
import { encodeHeader, type Metadata } from "./encode.ts";
import { readHeader } from "./header.ts";

/** A copy of a file, beside it, with some keys added or changed. */
export async function withKeys(path: string, keys: Metadata): Promise<string> {
  const [{ spans, tensors }, bytes] = [readHeader(path), await Deno.readFile(path)];
  const kept = [...spans].filter(([key]) => !(key in keys)).map(([, at]) => bytes.subarray(...at));
  const copy = `${path}-${digest(keys)}.gguf`;
  await Deno.writeFile(copy, encodeHeader(keys, tensors, kept));
  await Deno.writeFile(copy, bytes.subarray(tensors[0].offset), { append: true });
  return copy;
}
