import { existsSync } from "node:fs";
import { InputError } from "../../base/errors.ts";
import { checkOnce } from "../../model/file_hash.ts";
import { refuseZeros } from "../../model/zeros.ts";
import { foreignKey, soundContextTokens } from "./foreign_keys.ts";
import { type Header, printable, readHeader, type TensorInFile, type Value } from "./header.ts";
import { byteCount } from "./types.ts";

const SPLIT = /-(\d{5})-of-(\d{5})(\.gguf)$/i;

/** A model in one file or several, whose headers are sound. */
export interface GgufFile {
  /** Every split, in order. */
  paths: string[];
  bytes: number;
  architecture: string;
  metadata: ReadonlyMap<string, Value>;
  tensors: TensorInFile[];
  /** A value under the architecture's name, such as `block_count`. Of one per layer, the largest. */
  number(key: string): number | undefined;
}

/** The names of all splits of the model that `path` is one of; just `path` if it is not a split. */
export function splitPaths(path: string): string[] {
  const count = Number(SPLIT.exec(path)?.[2]);
  if (!count) return [path];
  const number = (index: number) => String(index + 1).padStart(5, "0");
  return Array.from(
    { length: count },
    (_, index) => path.replace(SPLIT, `-${number(index)}-of-$2$3`),
  );
}

/** Takes a file, or any one of a model's splits. */
export function openGguf(path: string): GgufFile {
  const given = readHeader(path);
  const count = Number(given.metadata.get("split.count") ?? 1);
  const paths = count > 1 ? splitPaths(path) : [path];
  if (count > 1 && paths.length !== count) {
    throw new InputError(
      `${path} is one of ${count} splits, so its name must end like ` +
        `-00001-of-${String(count).padStart(5, "0")}.gguf`,
    );
  }
  const headers = count > 1 ? paths.map(readSplit) : [given];
  const { metadata } = headers[0];
  const tensors = headers.flatMap((header) => header.tensors);
  const fail = (fault: string): never => {
    throw new InputError(`${paths[0]} is not a sound GGUF model: ${fault}`);
  };
  const declared = metadata.get("split.tensors.count");
  if (count > 1 && declared !== tensors.length) {
    fail(`its splits hold ${tensors.length} tensors, not the ${declared} that it declares`);
  }
  if (!tensors.length) fail("it has no tensors");
  const architecture = metadata.get("general.architecture");
  if (typeof architecture !== "string") return fail("it has no general.architecture");
  // llama.cpp loads these without a word, and aborts on a bad epsilon at the first token.
  for (const [key, value] of metadata) {
    if (!key.startsWith(`${architecture}.`) || typeof value !== "number") continue;
    const impossible = Number.isNaN(value) || (key.endsWith("epsilon") && value < 0) ||
      (key === `${architecture}.context_length` && value < 1);
    if (impossible) fail(`${printable(key)} is ${value}`);
  }
  const foreign = foreignKey(architecture, { metadata, tensors });
  if (foreign) {
    throw new InputError(
      `${paths[0]} has the key ${
        printable(foreign)
      }, which asks for arithmetic that no engine here ` +
        `computes: run it with its publisher's program, or take a file that stock llama.cpp runs`,
    );
  }
  const contextTokens = soundContextTokens(architecture, metadata);
  if (contextTokens) metadata.set(`${architecture}.context_length`, contextTokens);
  return {
    paths,
    bytes: headers.reduce((sum, { fileBytes }) => sum + fileBytes, 0),
    architecture,
    metadata,
    tensors,
    number(key) {
      const value = metadata.get(`${architecture}.${key}`);
      const values = typeof value === "object" ? value.items ?? [] : [value];
      const numbers = values.filter((each) => typeof each === "number");
      return numbers.length ? Math.max(...numbers) : undefined;
    },
  };
}

/** As `openGguf`, for a model that is to run. The first time, it reads all the weights. */
export async function openWholeGguf(path: string): Promise<GgufFile> {
  const file = openGguf(path);
  const tensors = file.tensors.filter(({ type }) => !/^I\d/.test(type.name)).map((tensor) => ({
    ...tensor,
    // ggml rounds a K-quant's block of tiny weights to zeros.
    rowBytes: byteCount(tensor.type, tensor.type.blockSize === 256 ? 256 : tensor.dims.at(-1)!),
  }));
  await checkOnce("zeros", file.paths, () => refuseZeros(tensors));
  return file;
}

function readSplit(path: string, index: number, paths: string[]): Header {
  const which = `split ${index + 1} of ${paths.length}`;
  if (!existsSync(path)) throw new InputError(`${path} is missing: the model needs it as ${which}`);
  const header = readHeader(path);
  const { metadata } = header;
  if (metadata.get("split.no") !== index || metadata.get("split.count") !== paths.length) {
    throw new InputError(`${path} is not ${which}, as its name says`);
  }
  return header;
}
