import * as fc from "fast-check";
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { basename, join } from "node:path";
import { InputError } from "../../base/errors.ts";
import { tempFolder } from "../../base/testing.ts";
import { prefill } from "../engine.ts";
import { describeGguf } from "../gguf/describe.ts";
import { encodeHeader } from "../gguf/encode.ts";
import { loadGguf } from "./engine.ts";
import { readHeader } from "../gguf/header.ts";
import { SAMPLE_SPLITS, tinyGguf } from "../gguf/testing.ts";

const load = (path) => loadGguf(path, { threads: 1 });
const refusal = (message) => ({ name: "InputError", message });
const after = (bytes, text) => bytes.indexOf(text) + text.length;
const edit = (change) => (bytes) => (change(bytes), bytes);

const FAULTS: [string, (bytes: Buffer) => Uint8Array, RegExp][] = [
  ["no bytes", () => new Uint8Array(), /it is empty/],
  ["a web page", () => Buffer.from("<!doctype html>"), /does not start with "GGUF"/],
  ["an LFS pointer", () => Buffer.from("version https://git-lfs.github.com/spec/v1\n"), /git lfs/],
  ["a cut in the header", (bytes) => bytes.subarray(0, 14), /cut off at byte 14, in its header/],
  ["a cut in the weights", (bytes) => bytes.subarray(0, -1), /cut off at \d+ of \d+ bytes/],
  ["a newer version", edit((bytes) => bytes.writeUInt32LE(4, 4)), /GGUF version 4/],
  ["the other byte order", edit((bytes) => bytes.writeUInt32BE(3, 4)), /big-endian/],
  ["2^60 tensors", edit((bytes) => bytes.writeBigUInt64LE(2n ** 60n, 8)), /6846976 tensors/],
  [
    "a string of 2^60 bytes",
    edit((bytes) => bytes.writeBigUInt64LE(2n ** 60n, after(bytes, "general.name") + 4)),
    /general.name declares 1152921504606846976 bytes/,
  ],
  ["alignment 0", () => encodeHeader({ "general.alignment": ["u32", 0] }, []), /alignment is 0/],
  [
    "an unknown tensor type",
    edit((bytes) => bytes.writeUInt32LE(99, after(bytes, "token_embd.weight") + 20)),
    /token_embd.weight has type 99/,
  ],
  [
    "overlapping tensors",
    edit((bytes) => bytes.writeUInt32LE(0, after(bytes, "blk.0.attn_q.weight") + 24)),
    /attn_q.weight starts at byte 0/,
  ],
  [
    "an unknown architecture",
    edit((bytes) => bytes.write("x", after(bytes, "general.architecture") + 12)),
    /unknown model architecture: 'xlama'/,
  ],
  [
    "a missing tensor",
    edit((bytes) => bytes.write("x", bytes.indexOf("blk.1.ffn_up"))),
    /'blk.1.ffn_up.weight' not found|missing tensor 'blk.1.ffn_up/,
  ],
  ["NaN in the weights", edit((bytes) => bytes.fill(255, bytes.length - 4)), /NaN .* output_norm/],
  // llama.cpp aborts on these.
  [
    "a negative epsilon",
    edit((bytes) => bytes.writeFloatLE(-1, after(bytes, "rms_epsilon") + 4)),
    /layer_norm_rms_epsilon is -1/,
  ],
  [
    "no layers",
    edit((bytes) => bytes.writeUInt32LE(0, after(bytes, "block_count") + 4)),
    /fails the check hparams.n_layer_all > 0/,
  ],
  [
    "a token listed twice",
    edit((bytes) => bytes.write("B", bytes.indexOf("\x01\0\0\0\0\0\0\0A") + 8)),
    /lists a token twice/,
  ],
];

Deno.test("a damaged file is refused by its fault, and the process lives", async (test) => {
  await using folder = await tempFolder();
  const sound = await Deno.readFile(await tinyGguf(folder.path, "llama", "q4"));
  for (const [index, [fault, damage, message]] of FAULTS.entries()) {
    await test.step(fault, async () => {
      const path = join(folder.path, `${index}.gguf`);
      await Deno.writeFile(path, damage(Buffer.from(sound)));
      await assert.rejects(load(path), refusal(message));
    });
  }
  await assert.rejects(load(join(folder.path, "none.gguf")), refusal(/no such file/));
  await assert.rejects(load(folder.path), refusal(/not a file/));
});

Deno.test("readHeader() refuses every cut, and meets changed bytes with no other error", async () => {
  await using folder = await tempFolder();
  const path = await tinyGguf(folder.path, "llama", "q4");
  const sound = await Deno.readFile(path);
  const headerBytes = after(Buffer.from(sound), "output_norm.weight") + 24;
  const lengths = fc.oneof(fc.nat(headerBytes), fc.nat(sound.length - 1));
  await fc.assert(
    fc.property(lengths, (length) => {
      Deno.writeFileSync(path, sound.subarray(0, length));
      assert.throws(() => readHeader(path), InputError);
    }),
    { seed: 1 },
  );
  await fc.assert(
    fc.property(fc.array(fc.tuple(fc.nat(headerBytes), fc.nat(255))), (changes) => {
      const bytes = sound.slice();
      for (const [at, value] of changes) bytes[at] = value;
      Deno.writeFileSync(path, bytes);
      try {
        const stored = readHeader(path).tensors.reduce((sum, tensor) => sum + tensor.bytes, 0);
        assert.ok(stored < bytes.length);
      } catch (error) {
        if (!(error instanceof InputError)) throw error;
      }
    }),
    { seed: 1, numRuns: 300 },
  );
});

Deno.test("the stored splits open from either part, and compute what one file does", async () => {
  await using folder = await tempFolder();
  await using whole = await load(await tinyGguf(folder.path, "llama", "q4"));
  await using split = await load(SAMPLE_SPLITS[1]);
  const tokens = split.tokenizer.encode("the rain");
  assert.deepEqual(await prefill(split.engine, 0, tokens), await prefill(whole.engine, 0, tokens));
  const [first, second] = await Promise.all(SAMPLE_SPLITS.map(describeGguf));
  assert.deepEqual(first, second);
  assert.equal(first.precision, "q4");
});

Deno.test("a split that is missing, cut off, misplaced or renamed is named", async () => {
  await using folder = await tempFolder();
  const [first, second] = SAMPLE_SPLITS.map((path) => join(folder.path, basename(path)));
  await Deno.copyFile(SAMPLE_SPLITS[0], first);
  await assert.rejects(load(first), refusal(/00002-of-00002.gguf is missing.* split 2 of 2/));
  await Deno.writeFile(second, (await Deno.readFile(SAMPLE_SPLITS[1])).subarray(0, 9000));
  await assert.rejects(load(first), refusal(/00002-of-00002.gguf .* cut off/));
  await Deno.copyFile(first, second);
  await assert.rejects(load(first), refusal(/is not split 2 of 2/));
  await Deno.rename(first, join(folder.path, "model.gguf"));
  await assert.rejects(load(join(folder.path, "model.gguf")), refusal(/one of 2 splits/));
});
