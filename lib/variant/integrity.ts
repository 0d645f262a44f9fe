// Holds a variant's files against its manifest, so that a damaged one is never taken for good.
import { existsSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { discard } from "../base/atomic.ts";
import { DamageError } from "../base/errors.ts";
import { note } from "../base/progress.ts";
import { sum } from "../math/stats.ts";
import { fileHash } from "../model/file_hash.ts";
import { TOKENIZER_FILES } from "../model/tokenizer.ts";
import { MANIFEST, readStoredVariant, type Variant, variantFolder } from "./variant.ts";

export interface CheckOptions {
  /** Reads every byte. Otherwise a large file is hashed only when its size or its dates change. */
  thorough?: boolean;
  /** Lets the tokenizer's files differ, as after a user has changed the chat template. */
  allowEdits?: boolean;
}

/** Throws a `DamageError`. Variants of the first release have no checksums, only a total size. */
export async function checkVariant(
  folder: string,
  { thorough, allowEdits }: CheckOptions = {},
): Promise<{ variant: Variant; checked: "checksum" | "size" }> {
  const { variant, files } = await readStoredVariant(folder);
  const fail = (file: string, fault: string): never => {
    throw new DamageError(join(folder, file), fault, remedyFor(variant));
  };
  const sizeOf = (file: string) => statSync(join(folder, file), { throwIfNoEntry: false })?.size;
  if (!files) {
    const own = readdirSync(folder).filter((file) =>
      ![MANIFEST, ...TOKENIZER_FILES].includes(file)
    );
    const bytes = sum(own.map((file) => sizeOf(file) ?? 0));
    if (bytes < variant.bytes) {
      fail("", `its weights have ${bytes} of their ${variant.bytes} bytes`);
    }
    return { variant, checked: "size" };
  }
  for (const [file, { bytes, sha256 }] of Object.entries(files)) {
    const found = sizeOf(file) ?? fail(file, "it is missing");
    if (allowEdits && found && TOKENIZER_FILES.includes(file)) continue;
    if (found !== bytes) fail(file, `it has ${found} bytes, not ${bytes}`);
    if (await fileHash(join(folder, file), { fresh: thorough }) !== sha256) {
      fail(file, "it does not match its checksum");
    }
  }
  return { variant, checked: "checksum" };
}

/** Whether the cache has a sound variant in `folder`. A damaged one is removed, to be built again. */
export async function isCached(folder: string): Promise<boolean> {
  if (!existsSync(folder)) return false;
  const damage = await damageOf(folder);
  if (!damage) return true;
  note(`${damage.finding}. Building it again`);
  await discard(folder);
  return false;
}

/** Whether the `path` of a variant, which may be a given file, can still be loaded as it was. */
export async function isIntact(path: string): Promise<boolean> {
  const folder = variantFolder(path);
  return existsSync(path) && (folder ? !await damageOf(folder) : statSync(path).isFile());
}

function damageOf(folder: string): Promise<DamageError | void> {
  return checkVariant(folder).then(() => {}, (error) => {
    if (error instanceof DamageError) return error;
    throw error;
  });
}

function remedyFor({ model, runtime, precision, prune }: Variant): string {
  return `Repeat the \`lathe optimize\` or \`lathe compile\` that made it (${model}, ${runtime} ` +
    `${precision}${prune ? `, pruned by ${prune}` : ""}), and export it again if it is a copy`;
}
